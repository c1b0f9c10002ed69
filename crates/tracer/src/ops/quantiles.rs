//! Quantiles, which interpolate linearly between the sorted elements.

use super::arguments::sorted_axes;
use super::layout::{count, reshape, sizes, transpose};
use super::promote::as_floats;
use super::{IntoAxes, op, refuse};
use crate::{DType, Result, Tensor};
use traxel_ir::dims_except;

fn quantile(x: &Tensor, q: &Tensor, axes: &impl IntoAxes, skips_nans: bool) -> Result<Tensor> {
    let gone = sorted_axes(axes, x.rank())?;
    let kept = dims_except(x.rank(), &gone);
    let length = count(&sizes(x, &gone));
    if length == 0 {
        return refuse(
            "there are no elements to take a quantile of",
            "check the sizes",
        );
    }
    let rows = reshape(
        &transpose(x, &[&kept[..], &gone].concat())?,
        &[count(&sizes(x, &kept)), length],
    )?;
    let sorted = rows.sort(1);
    let shares = q.cast(x.dtype()).flatten(0);
    let numbers = (!rows.is_nan()).sum(1).expand_dims(1);
    let place = &shares * (&numbers - 1);
    let below = place.floor().cast(DType::I32);
    let weight = &place - place.floor();
    let at = |index: Tensor| sorted.take_along_axis(&index.minimum(&numbers - 1).maximum(0), 1);
    let low = at(below.clone());
    let high = at(below + 1);
    // An infinite neighbour that has no weight must not give NaN.
    let high = (weight.equal(0) & high.is_infinite()).select(0, high);
    let has_value = if skips_nans {
        numbers.greater(0)
    } else {
        numbers.equal(length)
    };
    let is_share = shares.greater_equal(0) & shares.less_equal(1);
    let values = (has_value & is_share).select(low * (1 - &weight) + high * weight, f64::NAN);
    let size = |axis| {
        if gone.contains(&axis) {
            axes.keep().then_some(1)
        } else {
            Some(x.shape()[axis])
        }
    };
    reshape(
        &values.t(),
        &Vec::from_iter(
            q.shape()
                .iter()
                .copied()
                .chain((0..x.rank()).filter_map(size)),
        ),
    )
}

impl Tensor {
    /// The values below which the fractions `q` of the elements lie, with `q`'s axes first. NaN
    /// among the elements, or a fraction outside 0 to 1, gives NaN.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// let x = Tensor::from(vec![40f32, 10.0, 30.0, 20.0]);
    /// assert_eq!(x.quantile(0.25, ..).item::<f32>()?, 17.5);
    /// assert_eq!(x.median(..).item::<f32>()?, 25.0);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn quantile(&self, q: impl Into<Tensor>, axes: impl IntoAxes) -> Tensor {
        let q = q.into();
        op("quantile", &[self, &q], || {
            as_floats(self, |x| quantile(x, &q, &axes, false))
        })
    }

    /// [`Tensor::quantile`] of the elements that are not NaN.
    #[track_caller]
    pub fn nanquantile(&self, q: impl Into<Tensor>, axes: impl IntoAxes) -> Tensor {
        let q = q.into();
        op("nanquantile", &[self, &q], || {
            as_floats(self, |x| quantile(x, &q, &axes, true))
        })
    }

    /// The middle element, or the mean of the two.
    #[track_caller]
    pub fn median(&self, axes: impl IntoAxes) -> Tensor {
        self.quantile(0.5, axes)
    }

    /// [`Tensor::median`] of the elements that are not NaN.
    #[track_caller]
    pub fn nanmedian(&self, axes: impl IntoAxes) -> Tensor {
        self.nanquantile(0.5, axes)
    }
}
