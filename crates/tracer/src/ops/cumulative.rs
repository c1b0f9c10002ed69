//! Running sums, products and extremes, in linear work and logarithmic depth.

use super::binary::binary;
use super::join::concat;
use super::layout::{reshape, resized};
use super::promote::{cast, convert, kind, numeric};
use super::slice::slice;
use super::{Step, op, refuse, resolve_axis};
use crate::trace::{self, attempt};
use crate::transforms::{call, fuse};
use crate::{Result, Tensor, Tree, tree};
use std::ops::Range;
use traxel_ir::{CallKind, ReduceOp};

type Combine<'a> = &'a dyn Fn(Vec<Tensor>, Vec<Tensor>) -> Result<Vec<Tensor>>;

/// Combines neighbours in pairs and scans those, which gives the results at odd positions. Each
/// even position is then one step from the odd one before it.
fn scan(combine: Combine, xs: Vec<Tensor>, axis: usize) -> Result<Vec<Tensor>> {
    let size = xs[0].shape()[axis];
    if size < 2 {
        return Ok(xs);
    }
    let cut = |xs: &[Tensor], range: Range<usize>, step| -> Result<Vec<_>> {
        xs.iter()
            .map(|x| slice(x, axis, Step(range.clone(), step)))
            .collect()
    };
    let odd = scan(
        combine,
        combine(cut(&xs, 0..size - 1, 2)?, cut(&xs, 1..size, 2)?)?,
        axis,
    )?;
    let even = combine(cut(&odd, 0..(size - 1) / 2, 1)?, cut(&xs, 2..size, 2)?)?;
    let weave = |((x, even), odd): ((&Tensor, Tensor), Tensor)| {
        let even = concat(&[&slice(x, axis, ..1)?, &even], axis)?;
        let pairs = size / 2;
        let column = odd.ty().with_axis(axis + 1, 1).shape;
        let columns = [
            &reshape(&slice(&even, axis, ..pairs)?, &column)?,
            &reshape(&odd, &column)?,
        ];
        let woven = reshape(&concat(&columns, axis + 1)?, &resized(x, axis, 2 * pairs))?;
        concat(&[&woven, &slice(&even, axis, pairs..)?], axis)
    };
    xs.iter().zip(even).zip(odd).map(weave).collect()
}

/// Running totals along `axis` by `combine(earlier, later)`, which must be associative. It is given
/// many pairs at once, along that axis, so the depth is logarithmic.
///
/// ```
/// use traxel::{Tensor, associative_scan};
///
/// let largest = associative_scan(Tensor::from(vec![2, 1, 5, 3]), 0, |a, b| a.maximum(b));
/// assert_eq!(largest.to_vec::<i32>()?, [2, 2, 5, 5]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn associative_scan<T: Tree>(xs: T, axis: isize, combine: impl Fn(T, T) -> T) -> T {
    let source = trace::here();
    let inherited = trace::inherited();
    let combine = |earlier, later| trace::at(inherited.clone(), || combine(earlier, later));
    let totals = |xs: T| {
        let leaves = tree::flatten(&xs);
        let Some(first) = leaves.first() else {
            return xs;
        };
        let pairs = |earlier: Vec<Tensor>, later| {
            let both = tree::flatten(&combine(
                tree::rebuild(&xs, earlier.clone()),
                tree::rebuild(&xs, later),
            ));
            both.iter().try_for_each(Tensor::check)?;
            if both
                .iter()
                .map(Tensor::ty)
                .eq(earlier.iter().map(Tensor::ty))
            {
                return Ok(both);
            }
            refuse(
                "associative_scan's function changes a shape or a type",
                "make it give what each of its arguments is",
            )
        };
        let axis = leaves
            .iter()
            .try_for_each(Tensor::check)
            .and_then(|()| resolve_axis(axis, first.rank()));
        let totals = axis.and_then(|axis| {
            match leaves
                .iter()
                .find(|x| x.shape().get(axis) != Some(&first.shape()[axis]))
            {
                Some(other) => {
                    let problem =
                        format!("{} and {} differ in axis {axis}", first.ty(), other.ty());
                    refuse(problem, "give associative_scan leaves of one length")
                }
                None => trace::at(source.clone(), || scan(&pairs, leaves.clone(), axis)),
            }
        });
        trace::shaped_like(&xs, totals.map_err(|error| error.at(&source)))
    };
    fuse(xs, totals)
}

/// [`scan`] as one op, in at least 32 bits if `x` is a float.
fn running(op: ReduceOp, x: &Tensor, axis: usize) -> Result<Tensor> {
    let call_kind = CallKind::Running {
        op,
        after: x.rank() - 1 - axis,
        reverse: false,
    };
    let wide = if x.dtype().widened() == x.dtype() {
        x.clone()
    } else {
        cast(x, x.dtype().widened())?
    };
    let combine = |x: Vec<Tensor>, y: Vec<Tensor>| Ok(vec![binary(op.binary(), &x[0], &y[0])?]);
    let totals = |x: Tensor| {
        attempt(&[&x], || {
            Ok(scan(&combine, vec![x.clone()], axis)?.remove(0))
        })
    };
    let y = call("running", call_kind, wide, totals);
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
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// assert_eq!(Tensor::from(vec![1, 2, 3]).cumsum(0).to_vec::<i32>()?, [1, 3, 6]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    cumsum accumulate Sum;
    /// The product of the elements up to and including each, along `axis`. `bool` gives `i32`.
    cumprod accumulate Prod;
    /// The largest of the elements up to and including each, along `axis`.
    cummax running Max;
    /// The smallest of the elements up to and including each, along `axis`.
    cummin running Min;
}
