//! Tensors made from a shape and a rule.

use super::layout::{broadcast, spread};
use super::promote::{cast, constant, inexact, require};
use super::{IntoShape, op, refuse, resolve_axis};
use crate::{DType, Result, Tensor, trace};
use traxel_ir::{Domain, Op, Scalar, Type};

pub(super) fn filled(shape: &[usize], value: impl Into<Scalar>, dtype: DType) -> Result<Tensor> {
    spread(&constant(value, dtype), shape, &[])
}

/// An `i32` array in which each element is its own index along `axis`.
pub(super) fn iota(shape: &[usize], axis: usize) -> Result<Tensor> {
    countable(shape[axis])?;
    let ty = Type::new(DType::I32, shape);
    ty.addressable_bytes()?;
    trace::apply(Op::Iota { ty, axis }, &[])
}

/// Fails unless an `i32` can index an axis of `size`.
pub(super) fn countable(size: usize) -> Result<()> {
    if i32::try_from(size).is_ok() {
        return Ok(());
    }
    let help = "indices are 32-bit: check the size, or split the axis in two";
    refuse(format!("an axis of size {size} is too long to index"), help)
}

impl Tensor {
    /// An array of zeros.
    #[track_caller]
    pub fn zeros(shape: impl IntoShape, dtype: DType) -> Tensor {
        op("zeros", &[], || filled(&shape.into_shape()?, 0, dtype))
    }

    /// An array of ones.
    #[track_caller]
    pub fn ones(shape: impl IntoShape, dtype: DType) -> Tensor {
        op("ones", &[], || filled(&shape.into_shape()?, 1, dtype))
    }

    /// An array filled with `value`, which is cast to `dtype` and broadcast.
    ///
    /// ```
    /// use traxel::{DType, Tensor};
    ///
    /// assert_eq!(Tensor::full([3], 7, DType::I32).to_vec::<i32>()?, [7, 7, 7]);
    /// assert_eq!(Tensor::zeros([2, 3], DType::F32).shape(), [2, 3]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn full(shape: impl IntoShape, value: impl Into<Tensor>, dtype: DType) -> Tensor {
        let value = value.into();
        op("full", &[&value], || {
            broadcast(&cast(&value, dtype)?, &shape.into_shape()?)
        })
    }

    /// Zeros of this shape, type and sharding.
    #[track_caller]
    pub fn zeros_like(&self) -> Tensor {
        self.full_like(0)
    }

    /// Ones of this shape, type and sharding.
    #[track_caller]
    pub fn ones_like(&self) -> Tensor {
        self.full_like(1)
    }

    /// An array of this shape, type and sharding, filled with `value`.
    #[track_caller]
    pub fn full_like(&self, value: impl Into<Tensor>) -> Tensor {
        let value = value.into();
        op("full_like", &[self, &value], || {
            let full = broadcast(&cast(&value, self.dtype())?, self.shape())?;
            Ok(self.laid_alike(&full)?.with_weak(self.is_weak()))
        })
    }

    /// Zeros of type `dtype`, with this tensor's shape and sharding: the `f32` optimiser state of a
    /// `bf16` weight, for example.
    #[track_caller]
    pub fn zeros_as(&self, dtype: DType) -> Tensor {
        op("zeros", &[self], || {
            self.laid_alike(&filled(self.shape(), 0, dtype)?)
        })
    }

    fn laid_alike(&self, other: &Tensor) -> Result<Tensor> {
        self.sharding()
            .map_or_else(|| Ok(other.clone()), |it| crate::sharding::put(other, it))
    }

    /// `0, 1, ..., count - 1`, as `i32`.
    #[track_caller]
    pub fn arange(count: usize) -> Tensor {
        op("arange", &[], || iota(&[count], 0))
    }

    /// `count` evenly spaced values from `start` to `end`, both included. Integers round down.
    ///
    /// ```
    /// use traxel::{DType, Tensor};
    ///
    /// let x = Tensor::linspace(0.0, 1.0, 5, DType::F32);
    /// assert_eq!(x.to_vec::<f32>()?, [0.0, 0.25, 0.5, 0.75, 1.0]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn linspace(start: f64, end: f64, count: usize, dtype: DType) -> Tensor {
        op("linspace", &[], || {
            require(Domain::Number, dtype)?;
            let float = inexact((dtype.real(), false)).0.widened();
            let index = iota(&[count], 0)?;
            let last = count.saturating_sub(1).max(1);
            let share = cast(&index, float)? / last;
            let values = index
                .equal(last)
                .select(end, start * (1 - &share) + end * share);
            cast(
                &if dtype.is_inexact() {
                    values
                } else {
                    values.floor()
                },
                dtype,
            )
        })
    }

    /// An array in which each element is its own index along `axis`.
    #[track_caller]
    pub fn iota(shape: impl IntoShape, axis: isize, dtype: DType) -> Tensor {
        op("iota", &[], || {
            let ty = Type::new(dtype, &shape.into_shape()?);
            let axis = resolve_axis(axis, ty.rank())?;
            require(Domain::Real, dtype)?;
            ty.addressable_bytes()?;
            trace::apply(Op::Iota { ty, axis }, &[])
        })
    }
}
