//! Ops that extend or rotate an array with copies of its elements, or with a constant.

use super::join::concat;
use super::layout::{reshape, resized, reverse, spread};
use super::promote::cast;
use super::reduce::widened;
use super::slice::slice;
use super::{IntoShape, emit, op, refuse, resolve_axis};
use crate::{Result, Tensor};
use traxel_ir::{Op, Padding, Scalar, dims_except};

/// How [`Tensor::pad_with`] continues an axis. The examples pad `a b c` by two at its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PadMode {
    /// `a b c c c`.
    Edge,
    /// `a b c b a`.
    Reflect,
    /// `a b c c b`.
    Symmetric,
    /// `a b c a b`.
    Wrap,
}

/// `times` copies along `axis`: of each element if `each`, else of the whole.
fn copies(x: &Tensor, axis: usize, times: usize, each: bool) -> Result<Tensor> {
    if times == 1 {
        return Ok(x.clone());
    }
    let new = axis + usize::from(each);
    let apart = x.ty().with_axis(new, times).shape;
    let apart = spread(x, &apart, &dims_except(apart.len(), &[new]))?;
    reshape(&apart, &resized(x, axis, x.shape()[axis] * times))
}

fn paddings(x: &Tensor, widths: &[(usize, usize)]) -> Result<Vec<Padding>> {
    let padding = |&(low, high): &(usize, usize)| Padding {
        low,
        high,
        interior: 0,
    };
    match widths {
        [all] => Ok(vec![padding(all); x.rank()]),
        _ if widths.len() == x.rank() => Ok(widths.iter().map(padding).collect()),
        _ => refuse(
            format!(
                "{} pairs of widths do not fit rank {}",
                widths.len(),
                x.rank()
            ),
            "give `(before, after)` for each axis, or one pair for all",
        ),
    }
}

/// The `width` elements that follow `x` along `axis`, or that come `before` it.
fn margin(x: &Tensor, axis: usize, mode: PadMode, width: usize, before: bool) -> Result<Tensor> {
    let mirrored = || reverse(x, &[axis]);
    let mode = if x.shape()[axis] == 1 {
        PadMode::Wrap
    } else {
        mode
    };
    // One period of what lies beyond that end.
    let period = match (mode, before) {
        _ if width == 0 => return slice(x, axis, ..0),
        (PadMode::Wrap, _) => x.clone(),
        (PadMode::Edge, true) => slice(x, axis, ..1)?,
        (PadMode::Edge, false) => slice(x, axis, -1..)?,
        (PadMode::Symmetric, true) => concat(&[x, &mirrored()?], axis)?,
        (PadMode::Symmetric, false) => concat(&[&mirrored()?, x], axis)?,
        (PadMode::Reflect, true) => concat(
            &[&slice(x, axis, ..-1)?, &slice(&mirrored()?, axis, ..-1)?],
            axis,
        )?,
        (PadMode::Reflect, false) => concat(
            &[&slice(&mirrored()?, axis, 1..)?, &slice(x, axis, 1..)?],
            axis,
        )?,
    };
    let periods = copies(&period, axis, width.div_ceil(period.shape()[axis]), false)?;
    let start = if before {
        periods.shape()[axis] - width
    } else {
        0
    };
    slice(&periods, axis, start..start + width)
}

impl Tensor {
    /// Surrounds it with `value`, a scalar that is cast to its type. `widths` has
    /// `(before, after)` for each axis, or one pair for all.
    ///
    /// ```
    /// use traxel::ops::PadMode;
    /// use traxel::Tensor;
    ///
    /// let x = Tensor::from(vec![1, 2, 3]);
    /// assert_eq!(x.pad([(1, 2)], 0).to_vec::<i32>()?, [0, 1, 2, 3, 0, 0]);
    /// assert_eq!(x.pad_with([(0, 2)], PadMode::Reflect).to_vec::<i32>()?, [1, 2, 3, 2, 1]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn pad(&self, widths: impl AsRef<[(usize, usize)]>, value: impl Into<Tensor>) -> Tensor {
        let value = value.into();
        op("pad", &[self, &value], || {
            let paddings = paddings(self, widths.as_ref())?;
            if value.rank() > 0 {
                return refuse(
                    "the value to pad with is not a scalar",
                    "join arrays with `concatenate`",
                );
            }
            if paddings
                .iter()
                .all(|padding| *padding == Padding::default())
            {
                return Ok(self.clone());
            }
            emit(Op::Pad(paddings), &[self, &cast(&value, self.dtype())?])
        })
    }

    /// Pads it with its own elements. `widths` has `(before, after)` for each axis, or one pair for
    /// all.
    #[track_caller]
    pub fn pad_with(&self, widths: impl AsRef<[(usize, usize)]>, mode: PadMode) -> Tensor {
        op("pad_with", &[self], || {
            let mut x = self.clone();
            for (axis, Padding { low, high, .. }) in
                paddings(self, widths.as_ref())?.into_iter().enumerate()
            {
                if (low, high) == (0, 0) {
                    continue;
                }
                if x.shape()[axis] == 0 {
                    let problem = format!("axis {axis} has no elements to pad with");
                    return refuse(problem, "pad it with a constant, using `pad`");
                }
                let before = margin(&x, axis, mode, low, true)?;
                x = concat(&[&before, &x, &margin(&x, axis, mode, high, false)?], axis)?;
            }
            Ok(x)
        })
    }

    /// Repeats the whole array along each axis. `times` lines up with the last axes, and adds
    /// leading ones if it is longer.
    #[track_caller]
    pub fn tile(&self, times: impl IntoShape) -> Tensor {
        op("tile", &[self], || {
            let times = times.into_shape()?;
            let added = vec![1; times.len().saturating_sub(self.rank())];
            let x = reshape(self, &[&added[..], self.shape()].concat())?;
            let mut axes = (x.rank() - times.len()..).zip(times);
            axes.try_fold(x, |x, (axis, times)| copies(&x, axis, times, false))
        })
    }

    /// Repeats each element `times` times along `axis`.
    #[track_caller]
    pub fn repeat(&self, times: usize, axis: isize) -> Tensor {
        op("repeat", &[self], || {
            copies(self, resolve_axis(axis, self.rank())?, times, true)
        })
    }

    /// Moves the elements `shift` places along `axis`; those that fall off one end enter at the
    /// other. `shift` is an integer, or a scalar tensor of one.
    #[track_caller]
    pub fn roll(&self, shift: impl Into<Tensor>, axis: isize) -> Tensor {
        let shift = shift.into();
        op("roll", &[self, &shift], || {
            let along = resolve_axis(axis, self.rank())?;
            if shift.rank() > 0 || !shift.dtype().is_integer() {
                return refuse(
                    "the shift is not one integer",
                    "roll each axis by a scalar integer",
                );
            }
            let size = self.shape()[along];
            if size < 2 {
                return Ok(self.clone());
            }
            if let Some(Scalar::Int(shift)) = shift.exact() {
                let cut = (-shift).rem_euclid(size as i128) as usize;
                return concat(
                    &[&slice(self, along, cut..)?, &slice(self, along, ..cut)?],
                    along,
                );
            }
            let start = Tensor::from(size) - widened(&shift)? % size;
            Ok(concat(&[self, self], along)?.dynamic_slice_in_dim(start, size, axis))
        })
    }
}
