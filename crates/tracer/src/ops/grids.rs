//! Values on grids: finding a place in one, reading between its points, and making one.

use super::layout::spread;
use super::promote::{exact_type, inexact_type, promote_types};
use super::{op, op_n, refuse, resolve_axis};
use crate::{DType, Result, Tensor, scan};

/// Where among equal elements a value goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Before the equal elements.
    Left,
    /// After the equal elements.
    Right,
}

/// Bisection, a bit of the answer at a time. NaN is larger than every number, as in a sort.
fn search(sorted: &Tensor, values: &Tensor, side: Side) -> Result<Tensor> {
    let size = sorted.shape()[resolve_axis(-1, sorted.rank())?];
    let start = Tensor::zeros(values.shape(), DType::I32);
    if size == 0 {
        return Ok(start);
    }
    // An integer beside a float would be rounded to the float's type.
    let is_mixed = sorted.dtype().is_integer() != values.dtype().is_integer();
    let widened = |x: &Tensor| {
        if is_mixed {
            x.cast(exact_type(&[sorted, values]))
        } else {
            x.clone()
        }
    };
    let sorted = &widened(sorted);
    let values = &widened(values);
    let is_below = |x: &Tensor, y: &Tensor| x.less(y) | (y.is_nan() & !x.is_nan());
    let step = |count: Tensor, bit: Tensor| {
        let more = &count + (1 << bit);
        let last = more.minimum(size) - 1;
        let last = if sorted.rank() == 1 {
            sorted.index(last)
        } else {
            sorted.take_along_axis(&last, -1)
        };
        let comes_first = if side == Side::Left {
            is_below(&last, values)
        } else {
            !is_below(values, &last)
        };
        (
            (more.less_equal(size) & comes_first).select(more, count),
            (),
        )
    };
    Ok(scan(
        start,
        Tensor::arange(size.ilog2() as usize + 1).flip(0),
        step,
    )
    .0)
}

fn interp(x: &Tensor, points: &Tensor, values: &Tensor) -> Result<Tensor> {
    if points.rank() != 1 || points.size() == 0 || values.shape().last() != Some(&points.size()) {
        let help = "give a vector of ascending points, and values whose last axis is as long";
        return refuse("the points and their values do not match", help);
    }
    let dtype = inexact_type(&[x, points, values]);
    let places = exact_type(&[x, points]);
    let last = points.size() - 1;
    let [x, points] = [x, points].map(|it| it.cast(promote_types(places, dtype.real())));
    let above = search(&points, &x, Side::Right)?.maximum(1).minimum(last);
    let ends = [(&above - 1).maximum(0), above];
    let [left, right] = ends.each_ref().map(|at| points.index(at));
    let [low, high] = ends.each_ref().map(|at| values.cast(dtype).take(at, -1));
    // With clipping, the derivative at each end would be halved.
    let before = x.less(points.index(0));
    let after = x.greater(points.index(-1));
    let width = right - &left;
    let inside = (&before | &after).select(&left, x);
    let share = width
        .equal(0)
        .select(0, (inside - left) / width.equal(0).select(1, &width));
    let [low, high] = [low, high].map(|it| it.cast(dtype.widened()));
    let between = &low + share.cast(dtype.real().widened()) * (&high - &low);
    Ok(after.select(high, between).cast(dtype))
}

impl Tensor {
    /// For each of `values`, the `i32` place in this ascending vector where it would go. With
    /// leading axes, each row is searched for the same row of `values`.
    ///
    /// ```
    /// use traxel::ops::Side;
    /// use traxel::Tensor;
    ///
    /// let sorted = Tensor::from(vec![10, 20, 30]);
    /// let values = Tensor::from(vec![20, 25]);
    /// assert_eq!(sorted.searchsorted(&values, Side::Left).to_vec::<i32>()?, [1, 2]);
    /// assert_eq!(sorted.searchsorted(&values, Side::Right).to_vec::<i32>()?, [2, 2]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn searchsorted(&self, values: impl Into<Tensor>, side: Side) -> Tensor {
        let values = values.into();
        op("searchsorted", &[self, &values], || {
            search(self, &values, side)
        })
    }

    /// Linear interpolation at each element, between the ascending `points` and their `values`. It
    /// is constant beyond the ends. Any leading axes of `values` come first.
    #[track_caller]
    pub fn interp(&self, points: &Tensor, values: &Tensor) -> Tensor {
        op("interp", &[self, points, values], || {
            interp(self, points, values)
        })
    }

    /// Each element less the one before it along `axis`, `times` over. For `bool`, where they
    /// differ.
    #[track_caller]
    pub fn diff(&self, times: usize, axis: isize) -> Tensor {
        op("diff", &[self], || {
            let size = self.shape()[resolve_axis(axis, self.rank())?];
            Ok((0..times.min(size)).fold(self.clone(), |x, _| {
                let later = x.slice(axis, 1..);
                let earlier = x.slice(axis, ..-1);
                if x.dtype() == DType::Bool {
                    later ^ earlier
                } else {
                    later - earlier
                }
            }))
        })
    }
}

#[track_caller]
fn grid<const N: usize>(name: &'static str, vectors: [&Tensor; N], swaps: bool) -> [Tensor; N] {
    op_n(name, &vectors, || {
        if vectors.iter().any(|x| x.rank() != 1) {
            return refuse("expected vectors", "flatten each first");
        }
        let axis = |i: usize| if swaps && N > 1 && i < 2 { 1 - i } else { i };
        let shape = Vec::from_iter((0..N).map(|i| vectors[axis(i)].size()));
        let all = (0..N)
            .map(|i| spread(vectors[i], &shape, &[axis(i)]))
            .collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|i| all[i].clone()))
    })
}

/// Each coordinate at every point of a grid. As in NumPy, the first varies along the columns, and
/// the second along the rows.
///
/// ```
/// use traxel::{Tensor, meshgrid};
///
/// let [x, y] = meshgrid([&Tensor::from(vec![1, 2]), &Tensor::from(vec![10, 20, 30])]);
/// assert_eq!(x.shape(), [3, 2]);
/// assert_eq!((x + y).to_vec::<i32>()?, [11, 12, 21, 22, 31, 32]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn meshgrid<const N: usize>(vectors: [&Tensor; N]) -> [Tensor; N] {
    grid("meshgrid", vectors, true)
}

/// [`meshgrid`], where vector `i` varies along axis `i`.
#[track_caller]
pub fn meshgrid_ij<const N: usize>(vectors: [&Tensor; N]) -> [Tensor; N] {
    grid("meshgrid_ij", vectors, false)
}
