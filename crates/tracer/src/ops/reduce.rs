//! Ops that combine the elements along some axes.

use super::arguments::sorted_axes;
use super::binary::{binary, compare, select};
use super::create::iota;
use super::layout::{count, reshape, sizes, spread};
use super::promote::{as_floats, cast, require};
use super::{IntoAxes, emit, op, refuse};
use crate::{DType, Result, Tensor};
use traxel_ir::{BinaryOp, CompareOp, Dims, Op, ReduceOp, dims_except};

/// The primitive, over ascending axes.
pub(super) fn reduce(op: ReduceOp, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    if axes.is_empty() {
        Ok(x.clone())
    } else {
        emit(
            Op::Reduce {
                op,
                axes: axes.into(),
            },
            &[x],
        )
    }
}

/// A sum or product in `x`'s type, which 16-bit floats round to only once.
pub(super) fn accumulate(op: ReduceOp, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    if axes.is_empty() {
        return Ok(x.clone());
    }
    cast(
        &reduce(op, &cast(x, x.dtype().widened())?, axes)?,
        x.dtype(),
    )
}

/// `x` in the type of its sum: `bool` and narrow integers have 32 bits.
pub(super) fn widened(x: &Tensor) -> Result<Tensor> {
    match x.dtype() {
        DType::Bool | DType::I8 | DType::I16 => cast(x, DType::I32),
        DType::U8 | DType::U16 => cast(x, DType::U32),
        dtype => cast(x, dtype),
    }
}

fn extreme(op: ReduceOp, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    if let Some(axis) = axes.iter().find(|&&axis| x.shape()[axis] == 0) {
        let problem = format!("axis {axis} is empty, so it has no extreme");
        return refuse(
            problem,
            "check the sizes, or `pad` the axis with a starting value",
        );
    }
    require(op.domain(), x.dtype())?;
    reduce(op, x, axes)
}

/// Repeats a reduction of `x` along the axes that it removed.
pub(super) fn restore(reduced: &Tensor, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    spread(reduced, x.shape(), &dims_except(x.rank(), axes))
}

/// The row-major position, within `axes`, of the first extreme or NaN.
fn position(op: ReduceOp, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let mut found = compare(CompareOp::Eq, x, &restore(&extreme(op, x, axes)?, x, axes)?)?;
    if x.dtype().is_float() {
        found = binary(BinaryOp::Or, &found, &x.is_nan())?;
    }
    let within = sizes(x, axes);
    let positions = spread(
        &reshape(&iota(&[count(&within)], 0)?, &within)?,
        x.shape(),
        axes,
    )?;
    reduce(
        ReduceOp::Min,
        &select(&found, &positions, &i32::MAX.into())?,
        axes,
    )
}

fn mean(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    Ok(reduce(ReduceOp::Sum, x, axes)? / count(&sizes(x, axes)))
}

/// `x` less its mean. A second pass takes out the first one's rounding, which is all that a
/// constant row has.
fn centred(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let nearly = x - restore(&mean(&x.stop_gradient(), axes)?, x, axes)?;
    Ok(&nearly - restore(&mean(&nearly, axes)?, x, axes)?)
}

/// What a sum of squared deviations is divided by.
fn freedom(x: &Tensor, axes: &[usize], ddof: usize) -> f64 {
    let freedom = count(&sizes(x, axes))
        .checked_sub(ddof)
        .filter(|&freedom| freedom > 0);
    freedom.map_or(f64::NAN, |n| n as f64)
}

fn variance(x: &Tensor, axes: &[usize], ddof: usize) -> Result<Tensor> {
    Ok(reduce(ReduceOp::Sum, &centred(x, axes)?.power(), axes)? / freedom(x, axes, ddof))
}

/// The root of the sum of squares over `divisor`. Its derivative at 0 is 0.
pub(super) fn root_of_squares(x: &Tensor, axes: &[usize], divisor: Tensor) -> Result<Tensor> {
    // A power of 2 changes no digit, and brings the squares into range.
    let step = if x.dtype().real() == DType::F64 {
        2f64.powi(600)
    } else {
        2f64.powi(80)
    };
    let limit = step.sqrt();
    let largest = reduce(ReduceOp::Max, &x.stop_gradient().abs(), axes)?;
    let one = largest.ones_like();
    let scale = largest.greater(limit).select(
        &one / step,
        largest.less(1.0 / limit).select(&one * step, one),
    );
    let squares = reduce(
        ReduceOp::Sum,
        &(x * restore(&scale, x, axes)?).power(),
        axes,
    )? / divisor;
    let is_zero = squares.equal(0);
    Ok(is_zero.select(0, is_zero.select(1, squares).sqrt()) / scale)
}

/// `m + log(sum(exp(x - m)))`, where `m` is the maximum if that is finite, so nothing overflows.
fn logsumexp(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let most = reduce(ReduceOp::Max, &x.stop_gradient(), axes)?;
    let shift = select(&most.is_finite(), &most, &0.into())?;
    Ok(reduce(ReduceOp::Sum, &(x - restore(&shift, x, axes)?).exp(), axes)?.log() + shift)
}

impl Tensor {
    /// Resolves the axes for `f`, and puts them back with size 1 if they are to be kept.
    #[track_caller]
    pub(super) fn reduction(
        &self,
        name: &'static str,
        axes: impl IntoAxes,
        f: impl FnOnce(&Tensor, &[usize]) -> Result<Tensor>,
    ) -> Tensor {
        op(name, &[self], || {
            let gone = sorted_axes(&axes, self.rank())?;
            let result = f(self, &gone)?.with_weak(false);
            if !axes.keep() {
                return Ok(result);
            }
            let size = |axis| {
                if gone.contains(&axis) {
                    1
                } else {
                    self.shape()[axis]
                }
            };
            reshape(&result, &(0..self.rank()).map(size).collect::<Dims>())
        })
    }

    /// The variance with `ddof` fewer degrees of freedom: 1 gives the unbiased estimate.
    #[track_caller]
    pub fn var_ddof(&self, axes: impl IntoAxes, ddof: usize) -> Tensor {
        self.reduction("var_ddof", axes, |x, axes| {
            as_floats(x, |x| variance(x, axes, ddof))
        })
    }
}

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident($x:ident, $axes:ident) $body:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, axes: impl crate::IntoAxes) -> Tensor {
                self.reduction(stringify!($name), axes, |$x, $axes| $body)
            }
        )*}
    };
}
pub(super) use reductions;

reductions! {
    /// The sum. `bool` and integers of under 32 bits give `i32` or `u32`.
    ///
    /// ```
    /// use traxel::{Keep, Tensor};
    ///
    /// let x = Tensor::new(&[1, 2, 3, 4, 5, 6], [2, 3]);
    /// assert_eq!(x.sum(..).item::<i32>()?, 21);
    /// assert_eq!(x.sum(0).to_vec::<i32>()?, [5, 7, 9]);
    /// assert_eq!(x.sum(Keep(-1)).shape(), [2, 1]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    sum(x, axes) accumulate(ReduceOp::Sum, &widened(x)?, axes);
    /// The product. `bool` and integers of under 32 bits give `i32` or `u32`.
    prod(x, axes) accumulate(ReduceOp::Prod, &widened(x)?, axes);
    /// The largest element, or NaN if there is one. Ties share the derivative equally.
    max(x, axes) extreme(ReduceOp::Max, x, axes);
    /// The smallest element, or NaN if there is one. Ties share the derivative equally.
    min(x, axes) extreme(ReduceOp::Min, x, axes);
    /// Whether any element is not zero.
    any(x, axes) reduce(ReduceOp::Max, &cast(x, DType::Bool)?, axes);
    /// Whether no element is zero.
    all(x, axes) reduce(ReduceOp::Min, &cast(x, DType::Bool)?, axes);
    /// The `i32` index of the first largest element or NaN. Several axes count in row-major order.
    argmax(x, axes) position(ReduceOp::Max, x, axes);
    /// The `i32` index of the first smallest element or NaN. Several axes count in row-major order.
    argmin(x, axes) position(ReduceOp::Min, x, axes);
    /// The mean, as floats.
    mean(x, axes) as_floats(x, |x| mean(x, axes));
    /// The variance: the mean squared distance from the mean.
    var(x, axes) as_floats(x, |x| variance(x, axes, 0));
    /// The standard deviation: the square root of [`Tensor::var`].
    std(x, axes) as_floats(x, |x| {
        root_of_squares(&centred(x, axes)?, axes, freedom(x, axes, 0).into())
    });
    /// The Euclidean norm: the square root of the sum of squares, without overflow. Its derivative
    /// at 0 is 0.
    norm(x, axes) as_floats(x, |x| root_of_squares(x, axes, 1.into()));
    /// `log(sum(exp(x)))`, without overflow.
    logsumexp(x, axes) as_floats(x, |x| logsumexp(x, axes));
}
