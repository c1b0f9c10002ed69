//! The type of a value: an element type and a static shape.

use crate::{DType, Error, Result};
use smallvec::SmallVec;
use std::fmt;

/// A shape, or a list of axes.
pub type Dims = SmallVec<[usize; 4]>;

/// An element type and a shape. Prints as `f32[64,10]`.
#[derive(Clone, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Type {
    pub dtype: DType,
    pub shape: Dims,
}

impl Type {
    /// The type of arrays of `dtype` with this shape.
    pub fn new(dtype: DType, shape: &[usize]) -> Type {
        Type {
            dtype,
            shape: shape.into(),
        }
    }

    /// The type of one element.
    pub fn scalar(dtype: DType) -> Type {
        Type::new(dtype, &[])
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements. Saturates: see [`Type::bytes`].
    pub fn count(&self) -> usize {
        self.shape
            .iter()
            .fold(1, |count, &size| size.saturating_mul(count))
    }

    /// The size in memory, or `None` if XLA's signed 64-bit arithmetic would overflow on it.
    pub fn bytes(&self) -> Option<usize> {
        let mut sizes = self.shape.iter();
        let bound = sizes.try_fold(self.dtype.size(), |n, &size| n.checked_mul(size.max(1)))?;
        (bound < 1 << 62).then(|| self.count() * self.dtype.size())
    }

    /// [`Type::bytes`], with an error for the user in place of `None`.
    pub fn addressable_bytes(&self) -> Result<usize> {
        self.bytes().ok_or_else(|| {
            Error::mismatch(format!("{self} is too large to address"))
                .help("check the sizes: one may have wrapped around below zero")
        })
    }

    /// The same shape with another element type.
    pub fn with_dtype(&self, dtype: DType) -> Type {
        Type::new(dtype, &self.shape)
    }

    /// The same element type with another shape.
    pub fn with_shape(&self, shape: &[usize]) -> Type {
        Type::new(self.dtype, shape)
    }

    /// This type with an axis of `size` inserted before `axis`.
    pub fn with_axis(&self, axis: usize, size: usize) -> Type {
        let mut ty = self.clone();
        ty.shape.insert(axis, size);
        ty
    }

    /// This type with `axis` removed.
    pub fn without_axis(&self, axis: usize) -> Type {
        let mut ty = self.clone();
        ty.shape.remove(axis);
        ty
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, show_dims(&self.shape))
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// `[2,3]`: how shapes and axes are written everywhere.
pub fn show_dims<T: ToString>(dims: &[T]) -> String {
    format!(
        "[{}]",
        dims.iter().map(T::to_string).collect::<Vec<_>>().join(",")
    )
}

/// The axes below `rank` that are not in `excluded`, in order.
pub fn dims_except(rank: usize, excluded: &[usize]) -> Dims {
    (0..rank).filter(|axis| !excluded.contains(axis)).collect()
}
