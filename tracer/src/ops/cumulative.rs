//! Running sums, products and extremes, in linear work and logarithmic depth.

use super::binary::binary;
use super::join::concat;
use super::layout::{reshape, resized};
use super::promote::{cast, kind, numeric};
use super::slice::slice;
use super::{Step, op, resolve_axis};
use crate::{Result, Tensor};
use traxel_ir::BinaryOp;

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

/// A scan in `x`'s type, but with `i32` for `bool`, and 16-bit floats rounded only once.
fn accumulate(op: BinaryOp, x: &Tensor, axis: usize) -> Result<Tensor> {
    let (dtype, _) = numeric(kind(x));
    cast(&scan(op, &cast(x, dtype.widened())?, axis)?, dtype)
}

macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident $scan:ident $op:ident;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, axis: isize) -> Tensor {
                op(stringify!($name), &[self], || {
                    $scan(BinaryOp::$op, self, resolve_axis(axis, self.rank())?)
                })
            }
        )*}
    };
}

methods! {
    /// The sum of the elements up to and including each, along `axis`. `bool` gives `i32`.
    cumsum accumulate Add;
    /// The product of the elements up to and including each, along `axis`. `bool` gives `i32`.
    cumprod accumulate Mul;
    /// The largest of the elements up to and including each, along `axis`.
    cummax scan Max;
    /// The smallest of the elements up to and including each, along `axis`.
    cummin scan Min;
}
