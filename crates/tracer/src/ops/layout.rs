//! Ops that give the same elements another shape or order of axes.

use super::arguments::{resolve_axes, sorted_axes};
use super::{IntoAxes, IntoShape, NewShape, emit, op, refuse, resolve_axis};
use crate::{Result, Tensor};
use traxel_ir::{Dims, Op, dims_except, show_dims};

/// The sizes of these axes.
pub(super) fn sizes(x: &Tensor, axes: &[usize]) -> Dims {
    axes.iter().map(|&axis| x.shape()[axis]).collect()
}

/// The number of elements in a shape. Saturates.
pub(super) fn count(shape: &[usize]) -> usize {
    shape
        .iter()
        .fold(1, |count, &size| size.saturating_mul(count))
}

/// `x`'s shape with another size along one axis.
pub(super) fn resized(x: &Tensor, axis: usize, size: usize) -> Dims {
    x.shape()
        .iter()
        .enumerate()
        .map(|(i, &old)| if i == axis { size } else { old })
        .collect()
}

pub(super) fn reshape(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    if **x.shape() == *shape {
        return Ok(x.clone());
    }
    x.ty().with_shape(shape).addressable_bytes()?;
    emit(Op::Reshape(shape.into()), &[x])
}

pub(super) fn transpose(x: &Tensor, permutation: &[usize]) -> Result<Tensor> {
    if permutation.is_sorted() {
        return Ok(x.clone());
    }
    emit(Op::Transpose(permutation.into()), &[x])
}

pub(super) fn reverse(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let axes: Dims = axes
        .iter()
        .copied()
        .filter(|&axis| x.shape()[axis] > 1)
        .collect();
    if axes.is_empty() {
        Ok(x.clone())
    } else {
        emit(Op::Reverse(axes), &[x])
    }
}

/// Repeats `x` to fill `shape`, in which its own axes become `axes`.
pub(super) fn spread(x: &Tensor, shape: &[usize], axes: &[usize]) -> Result<Tensor> {
    if **x.shape() == *shape {
        return Ok(x.clone());
    }
    x.ty().with_shape(shape).addressable_bytes()?;
    emit(
        Op::Broadcast {
            shape: shape.into(),
            axes: axes.into(),
        },
        &[x],
    )
}

/// NumPy's broadcast: axes line up from the last, and those of size 1 stretch.
pub(super) fn broadcast(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let mut pairs = x.shape().iter().rev().zip(shape.iter().rev());
    if x.rank() > shape.len() || pairs.any(|(&from, &to)| from != to && from != 1) {
        let problem = format!("cannot broadcast {:?} to {}", x.shape(), show_dims(shape));
        return refuse(
            problem,
            "counting from the last axis, each size must match or be 1",
        );
    }
    let added = shape.len() - x.rank();
    let kept: Dims = (0..x.rank())
        .filter(|&i| x.shape()[i] == shape[added + i])
        .collect();
    let axes: Dims = kept.iter().map(|axis| added + axis).collect();
    spread(&reshape(x, &sizes(x, &kept))?, shape, &axes)
}

/// The shape to which all of these broadcast.
pub(crate) fn common_shape<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Result<Dims> {
    shapes.into_iter().try_fold(Dims::new(), |a, b| {
        let (long, short) = if a.len() > b.len() {
            (&a[..], b)
        } else {
            (b, &a[..])
        };
        let mut shape = Dims::from(long);
        for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if *size == 1 {
                *size = other;
            } else if other != 1 && other != *size {
                let problem = format!("cannot broadcast {} with {}", show_dims(&a), show_dims(b));
                let help = "counting from the last axis, sizes must match or be 1; `expand_dims` \
                            adds an axis";
                return refuse(problem, help);
            }
        }
        Ok(shape)
    })
}

/// The shape of `total` elements that `given` asks for.
fn infer_shape(given: &[i128], total: usize) -> Result<Dims> {
    let unknown = given.iter().filter(|&&size| size == -1).count();
    if unknown > 1 || given.iter().any(|&size| size < -1) {
        let problem = format!("{} is not a shape", show_dims(given));
        return refuse(
            problem,
            "at most one size may be -1, and no other may be negative",
        );
    }
    let known = count(
        &given
            .iter()
            .map(|size| size.unsigned_abs() as usize)
            .collect::<Dims>(),
    );
    if unknown == 1 && known == 0 {
        let problem = format!("cannot infer the -1 in {}", show_dims(given));
        return refuse(
            problem,
            "beside a size of 0 any size would do, so write it out",
        );
    }
    let size = |&size: &i128| {
        if size == -1 {
            total / known
        } else {
            size as usize
        }
    };
    let shape: Dims = given.iter().map(size).collect();
    if count(&shape) != total {
        let problem = format!("cannot put {total} elements in shape {}", show_dims(given));
        return refuse(
            problem,
            "the sizes must multiply to the same number; -1 infers one",
        );
    }
    Ok(shape)
}

impl Tensor {
    /// The same elements, in row-major order, with another shape. One size may be -1.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// let x = Tensor::arange(6).reshape([2, -1]);
    /// assert_eq!(x.shape(), [2, 3]);
    /// assert_eq!(x.t().to_vec::<i32>()?, [0, 3, 1, 4, 2, 5]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn reshape(&self, shape: impl NewShape) -> Tensor {
        op("reshape", &[self], || {
            reshape(self, &infer_shape(&shape.sizes()?, self.size())?)
        })
    }

    /// Merges the axes from `start` on into one. `flatten(0)` is NumPy's `ravel`.
    #[track_caller]
    pub fn flatten(&self, start: isize) -> Tensor {
        op("flatten", &[self], || {
            let (kept, merged) = self
                .shape()
                .split_at(resolve_axis(start, self.rank().max(1))?);
            reshape(self, &[kept, &[count(merged)]].concat())
        })
    }

    /// Reorders the axes: axis `i` of the result is axis `permutation[i]` of this.
    #[track_caller]
    pub fn transpose(&self, permutation: impl IntoAxes) -> Tensor {
        op("transpose", &[self], || {
            let axes = resolve_axes(&permutation, self.rank())?;
            let rank = self.rank();
            if axes.len() != rank {
                let problem = format!("{} does not order all {rank} axes", show_dims(&axes));
                return refuse(problem, "list every axis, or exchange two with `swap_axes`");
            }
            transpose(self, &axes)
        })
    }

    /// Reverses the order of the axes, like NumPy's `.T`.
    #[track_caller]
    pub fn t(&self) -> Tensor {
        op("t", &[self], || {
            transpose(self, &(0..self.rank()).rev().collect::<Dims>())
        })
    }

    /// Exchanges two axes.
    #[track_caller]
    pub fn swap_axes(&self, a: isize, b: isize) -> Tensor {
        op("swap_axes", &[self], || {
            let mut order: Dims = (0..self.rank()).collect();
            order.swap(resolve_axis(a, self.rank())?, resolve_axis(b, self.rank())?);
            transpose(self, &order)
        })
    }

    /// Moves one axis, and leaves the others in order.
    #[track_caller]
    pub fn move_axis(&self, from: isize, to: isize) -> Tensor {
        op("move_axis", &[self], || {
            let from = resolve_axis(from, self.rank())?;
            let mut order = dims_except(self.rank(), &[from]);
            order.insert(resolve_axis(to, self.rank())?, from);
            transpose(self, &order)
        })
    }

    /// Adds axes of size 1, at these positions of the result.
    #[track_caller]
    pub fn expand_dims(&self, axes: impl IntoAxes) -> Tensor {
        op("expand_dims", &[self], || {
            let mut shape = self.ty().shape.clone();
            for axis in sorted_axes(&axes, self.rank() + axes.list(0).len())? {
                if axis > shape.len() {
                    return refuse("`..` does not say where axes go", "list their positions");
                }
                shape.insert(axis, 1);
            }
            reshape(self, &shape)
        })
    }

    /// Removes these axes, which have size 1. With `..`, removes every axis of size 1.
    #[track_caller]
    pub fn squeeze(&self, axes: impl IntoAxes) -> Tensor {
        op("squeeze", &[self], || {
            let mut gone = resolve_axes(&axes, self.rank())?;
            // Only `..` lists fewer axes at a lower rank.
            if axes.list(0).is_empty() {
                gone.retain(|axis| self.shape()[*axis] == 1);
            }
            if let Some(&axis) = gone.iter().find(|&&axis| self.shape()[axis] != 1) {
                let problem = format!("axis {axis} has size {}, not 1", self.shape()[axis]);
                return refuse(problem, "to drop a longer axis, index it or reduce over it");
            }
            reshape(self, &sizes(self, &dims_except(self.rank(), &gone)))
        })
    }

    /// Repeats it to fill `shape`: axes line up from the last, and those of size 1 stretch.
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl IntoShape) -> Tensor {
        op("broadcast_to", &[self], || {
            broadcast(self, &shape.into_shape()?)
        })
    }

    /// Reverses the order of elements along these axes.
    #[track_caller]
    pub fn flip(&self, axes: impl IntoAxes) -> Tensor {
        op("flip", &[self], || {
            reverse(self, &sorted_axes(&axes, self.rank())?)
        })
    }
}
