//! Running sums, products and extremes, in linear work and logarithmic depth.

use super::binary::binary;
use super::join::concat;
use super::layout::{reshape, resized};
use super::promote::{cast, convert, kind, numeric};
use super::slice::slice;
use super::{Step, op, resolve_axis};
use crate::trace::attempt;
use crate::transforms::call;
use crate::{Result, Tensor};
use traxel_ir::{BinaryOp, CallKind, ReduceOp};

/// Combines neighbours in pairs and scans those, which gives the results at odd positions. Each
/// even position is then one step from the odd one before it.
fn scan(op: BinaryOp, x: &Tensor, axis: usize) -> Result<Tensor> {
    let size = x.shape()[axis];
    if size < 2 {
        return Ok(x.clone());
    }
    let (pairs, every_other) = (size / 2, |start, end| slice(x, axis, Step(start..end, 2)));
    let odd = scan(op, &binary(op, &every_other(0, size - 1)?, &every_other(1, size)?)?, axis)?;
    let even = binary(op, &slice(&odd, axis, ..(size - 1) / 2)?, &every_other(2, size)?)?;
    let even = concat(&[&slice(x, axis, ..1)?, &even], axis)?;

    let column = odd.ty().with_axis(axis + 1, 1).shape;
    let columns = [&reshape(&slice(&even, axis, ..pairs)?, &column)?, &reshape(&odd, &column)?];
    let woven = reshape(&concat(&columns, axis + 1)?, &resized(x, axis, 2 * pairs))?;
    concat(&[&woven, &slice(&even, axis, pairs..)?], axis)
}

/// [`scan`] as one op, in at least 32 bits if `x` is a float.
fn running(op: ReduceOp, x: &Tensor, axis: usize) -> Result<Tensor> {
    let call_kind = CallKind::Running { op, after: x.rank() - 1 - axis, reverse: false };
    let wide =
        if x.dtype().widened() == x.dtype() { x.clone() } else { cast(x, x.dtype().widened())? };
    let y = call("running", call_kind, wide, |x| attempt(&[&x], || scan(op.binary(), &x, axis)));
    convert(&y, kind(x))
}

/// A scan in `x`'s type, but with `i32` for `bool`, and 16-bit floats rounded only once.
fn accumulate(op: ReduceOp, x: &Tensor, axis: usize) -> Result<Tensor> {
    let (dtype, _) = numeric(kind(x));
    running(op, &cast(x, dtype)?, axis)
}

macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident $scan:ident $op:ident;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, axis: isize) -> Tensor {
                op(stringify!($name), &[self], || {
                    $scan(ReduceOp::$op, self, resolve_axis(axis, self.rank())?)
                })
            }
        )*}
    };
}

methods! {
    /// The sum of the elements up to and including each, along `axis`. `bool` gives `i32`.
    cumsum accumulate Sum;
    /// The product of the elements up to and including each, along `axis`. `bool` gives `i32`.
    cumprod accumulate Prod;
    /// The largest of the elements up to and including each, along `axis`.
    cummax running Max;
    /// The smallest of the elements up to and including each, along `axis`.
    cummin running Min;
}
