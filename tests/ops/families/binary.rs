//! Operators, and elementwise functions of several tensors.

use crate::case::{Op, op};
use traxel::Tensor;

#[allow(clippy::erasing_op, reason = "a tensor times zero has a type and NaNs")]
pub fn ops() -> Vec<Op> {
    vec![
        op("add", |[x, y]| x + y),
        op("add/scalars", |[x]| (x + 2, 0.5 + x)),
        op("sub", |[x, y]| x - y),
        op("sub/scalars", |[x]| (x - 0.1, 1 - x)),
        op("mul", |[x, y]| x * y),
        op("mul/scalars", |[x]| (x * 0, 1.0 * x)),
        op("div", |[x, y]| x / y),
        op("div/scalars", |[x]| (x / 3, 2 / x, x / 0)),
        op("rem", |[x, y]| x % y),
        op("rem/scalars", |[x]| (x % -3, x % 0, 5 % x)),
        op("floor_divide", |[x, y]| x.floor_divide(y)),
        op("fmod", |[x, y]| x.fmod(y)),
        op("floor_divide/by zero", |[x]| x.floor_divide(0)),
        op("maximum", |[x, y]| x.maximum(y)),
        op("minimum", |[x, y]| x.minimum(y)),
        op("atan2", |[x, y]| x.atan2(y)),
        op("equal", |[x, y]| x.equal(y)),
        op("not_equal", |[x, y]| x.not_equal(y)),
        op("less", |[x, y]| x.less(y)),
        op("less_equal", |[x, y]| x.less_equal(y)),
        op("greater", |[x, y]| x.greater(y)),
        op("greater_equal", |[x, y]| x.greater_equal(y)),
        op("and", |[x, y]| x & y),
        op("or", |[x, y]| x | y),
        op("xor", |[x, y]| x ^ y),
        op("shl", |[x, y]| x << y),
        op("shr", |[x, y]| x >> y),
        op("logical_and", |[x, y]| x.logical_and(y)),
        op("logical_or", |[x, y]| x.logical_or(y)),
        op("logical_xor", |[x, y]| x.logical_xor(y)),
        op("select", |[c, x, y]| c.select(x, y)),
        op("select/scalars", |[c, x]| {
            (c.select(x, 0.5), c.select(1, 0) * x)
        }),
        op("clip", |[x, low, high]| x.clip(low, high)),
        op("clip/scalars", |[x]| x.clip(0, 3)),
        op("add/assign", |[x, y]| assigned(x.clone(), y)),
    ]
}

fn assigned(mut x: Tensor, y: &Tensor) -> Tensor {
    x += y;
    x *= 2;
    x -= y;
    x /= y;
    x
}
