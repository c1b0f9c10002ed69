//! Reductions that pass over NaNs.

use super::promote::as_floats;
use super::reduce::{reductions, restore, root_of_squares};
use crate::{Result, Tensor};

/// `x` with `value` for each NaN.
fn filled(x: &Tensor, value: f64) -> Tensor {
    if x.dtype().is_inexact() {
        x.is_nan().select(value, x)
    } else {
        x.clone()
    }
}

/// `reduce` with `filler` for each NaN, and `nothing` where all are NaN.
fn of_some(
    x: &Tensor,
    axes: &[usize],
    filler: f64,
    nothing: impl Into<Tensor>,
    reduce: impl Fn(Tensor) -> Tensor,
) -> Result<Tensor> {
    let y = reduce(filled(x, filler));
    Ok(if x.dtype().is_float() {
        x.is_nan().all(axes).select(nothing, y)
    } else {
        y
    })
}

/// The mean of `terms` where `x` is a number.
fn mean(terms: &Tensor, x: &Tensor, axes: &[usize]) -> Tensor {
    x.is_nan().select(0, terms).sum(axes) / (!x.is_nan()).sum(axes)
}

/// The numbers less their mean, and 0 for each NaN. A second pass takes out the first one's
/// rounding.
fn centred(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let less_mean = |terms: Tensor| -> Result<Tensor> {
        let mean = restore(&filled(&mean(&terms, x, axes), 0.0), x, axes)?;
        Ok(x.is_nan().select(0, terms - mean))
    };
    less_mean(less_mean(filled(x, 0.0))?)
}

const INFINITY: f64 = f64::INFINITY;

reductions! {
    /// The sum of the elements that are not NaN.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// let x = Tensor::from(vec![1f32, f32::NAN, 3.0]);
    /// assert_eq!(x.nansum(..).item::<f32>()?, 4.0);
    /// assert_eq!(x.nanmean(..).item::<f32>()?, 2.0);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    nansum(x, axes) Ok(filled(x, 0.0).sum(axes));
    /// The product of the elements that are not NaN.
    nanprod(x, axes) Ok(filled(x, 1.0).prod(axes));
    /// The largest element that is not NaN, or NaN if there is none.
    nanmax(x, axes) of_some(x, axes, -INFINITY, f64::NAN, |x| x.max(axes));
    /// The smallest element that is not NaN, or NaN if there is none.
    nanmin(x, axes) of_some(x, axes, INFINITY, f64::NAN, |x| x.min(axes));
    /// The index of the largest element that is not NaN, or -1 if there is none.
    nanargmax(x, axes) of_some(x, axes, -INFINITY, -1, |x| x.argmax(axes));
    /// The index of the smallest element that is not NaN, or -1 if there is none.
    nanargmin(x, axes) of_some(x, axes, INFINITY, -1, |x| x.argmin(axes));
    /// The mean of the elements that are not NaN.
    nanmean(x, axes) as_floats(x, |x| Ok(mean(x, x, axes)));
    /// The variance of the elements that are not NaN.
    nanvar(x, axes) as_floats(x, |x| Ok(mean(&centred(x, axes)?.power(), x, axes)));
    /// The standard deviation of the elements that are not NaN.
    nanstd(x, axes) as_floats(x, |x| {
        root_of_squares(&centred(x, axes)?, axes, (!x.is_nan()).sum(axes))
    });
}
