//! Slices whose bounds are known while tracing, with Python's rules.

use super::arguments::Integer;
use super::layout::reverse;
use super::{emit, op, refuse, resolve_axis};
use crate::{Result, Tensor};
use std::ops::{self, RangeFull};
use traxel_ir::{Dims, Op, Range};

/// A part of an axis: a range such as `2..5`, `..-1` or `..`, or a [`Step`].
///
/// As in Python, a negative bound counts from the end, and a bound beyond an end stops there.
pub trait Span {
    #[doc(hidden)]
    fn bounds(&self) -> Bounds;
}

/// A range and a step, like Python's `start:end:step`. `Step(.., -1)` goes backwards.
#[derive(Clone, Copy, Debug)]
pub struct Step<R>(pub R, pub isize);

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    start: Option<i128>,
    end: Option<i128>,
    inclusive: bool,
    step: i128,
}

macro_rules! ranges {
    ($($type:ident |$r:ident| $start:expr, $end:expr, $inclusive:literal;)*) => {$(
        impl<T: Integer> Span for ops::$type<T> {
            fn bounds(&self) -> Bounds {
                let $r = self;
                let start = $start.map(T::wide);
                let end = $end.map(T::wide);
                Bounds { start, end, inclusive: $inclusive, step: 1 }
            }
        }
    )*};
}

ranges! {
    Range |r| Some(r.start), Some(r.end), false;
    RangeFrom |r| Some(r.start), None, false;
    RangeTo |r| None, Some(r.end), false;
    RangeInclusive |r| Some(*r.start()), Some(*r.end()), true;
    RangeToInclusive |r| None, Some(r.end), true;
}

impl Span for RangeFull {
    fn bounds(&self) -> Bounds {
        Bounds {
            start: None,
            end: None,
            inclusive: false,
            step: 1,
        }
    }
}

impl<R: Span> Span for Step<R> {
    fn bounds(&self) -> Bounds {
        let bounds = self.0.bounds();
        Bounds {
            step: bounds.step.saturating_mul(self.1.wide()),
            ..bounds
        }
    }
}

/// The elements of one axis that a slice takes, and in which order.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub range: Range,
    pub reversed: bool,
}

impl Cut {
    pub fn new(start: usize, end: usize) -> Cut {
        Cut {
            range: Range::new(start, end),
            reversed: false,
        }
    }

    pub fn is_contiguous(&self) -> bool {
        self.range.step == 1 && !self.reversed
    }
}

impl Bounds {
    pub(super) fn cut(self, size: usize) -> Result<Cut> {
        if self.step == 0 {
            return refuse(
                "a slice cannot have step 0",
                "step by 1, or by -1 to go backwards",
            );
        }
        let size = size.wide();
        let sign = self.step.signum();
        let (first, past) = if sign > 0 { (0, size) } else { (size - 1, -1) };
        let place = |bound: i128, shift: i128| {
            let wrapped = if bound < 0 { bound + size } else { bound };
            (wrapped + shift).clamp(first.min(past), first.max(past))
        };
        let start = self.start.map_or(first, |start| place(start, 0));
        let end = self.end.map_or(past, |end| {
            place(end, if self.inclusive { sign } else { 0 })
        });
        let length = ((end - start) * sign).max(0) as u128;
        let step = self.step.unsigned_abs();
        Ok(match length.div_ceil(step) {
            0 => Cut::new(0, 0),
            1 => Cut::new(start as usize, start as usize + 1),
            count => {
                let reach = ((count - 1) * step) as usize;
                let start = start as usize - if sign > 0 { 0 } else { reach };
                let range = Range {
                    start,
                    end: start + reach + 1,
                    step: step as usize,
                };
                Cut {
                    range,
                    reversed: sign < 0,
                }
            }
        })
    }
}

/// Slices every axis.
pub(super) fn cut(x: &Tensor, cuts: &[Cut]) -> Result<Tensor> {
    let ranges: Vec<_> = cuts.iter().map(|cut| cut.range).collect();
    let whole = ranges
        .iter()
        .map(Range::count)
        .eq(x.shape().iter().copied());
    let part = if whole {
        x.clone()
    } else {
        emit(Op::Slice(ranges), &[x])?
    };
    reverse(
        &part,
        &(0..cuts.len())
            .filter(|&axis| cuts[axis].reversed)
            .collect::<Dims>(),
    )
}

/// Slices one axis.
pub(super) fn slice(x: &Tensor, axis: usize, span: impl Span) -> Result<Tensor> {
    x.check()?;
    let mut cuts: Vec<_> = x.shape().iter().map(|&size| Cut::new(0, size)).collect();
    cuts[axis] = span.bounds().cut(x.shape()[axis])?;
    cut(x, &cuts)
}

impl Tensor {
    /// The part of one axis in `span`, such as `2..5`, `-3..` or `Step(.., 2)`.
    ///
    /// ```
    /// use traxel::{Step, Tensor};
    ///
    /// let x = Tensor::arange(6);
    /// assert_eq!(x.slice(0, 2..5).to_vec::<i32>()?, [2, 3, 4]);
    /// assert_eq!(x.slice(0, -2..).to_vec::<i32>()?, [4, 5]);
    /// assert_eq!(x.slice(0, Step(.., -2)).to_vec::<i32>()?, [5, 3, 1]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn slice(&self, axis: isize, span: impl Span) -> Tensor {
        op("slice", &[self], || {
            slice(self, resolve_axis(axis, self.rank())?, span)
        })
    }
}
