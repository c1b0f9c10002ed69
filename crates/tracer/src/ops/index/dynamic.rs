//! Slices of a fixed size whose starts are tensors.

use super::blocks::{rows, wrapped};
use super::update::storable;
use crate::ops::layout::resized;
use crate::ops::{IntoShape, emit, op, refuse, resolve_axis};
use crate::{Result, Tensor};
use traxel_ir::{Dims, Op, ScatterOp, show_dims};

/// The axes along which a block of `sizes` can move, and the row of its starts along them.
/// There is no row if the block is all of `x`.
fn locate(x: &Tensor, starts: &[Tensor], sizes: &[usize]) -> Result<Option<(Dims, Tensor)>> {
    if starts.len() != x.rank() {
        let problem = format!("{} starts do not fit rank {}", starts.len(), x.rank());
        return refuse(problem, "give a start for each axis");
    }
    if sizes.len() != x.rank()
        || sizes
            .iter()
            .zip(x.shape().iter())
            .any(|(part, all)| part > all)
    {
        let problem = format!(
            "a block of {} does not fit in {:?}",
            show_dims(sizes),
            x.shape()
        );
        return refuse(
            problem,
            "give it the same rank, and no size above the tensor's",
        );
    }
    let mut axes = Dims::new();
    let mut columns = Vec::new();
    for (axis, start) in starts.iter().enumerate() {
        if start.rank() > 0 {
            let problem = format!("the start along axis {axis} has shape {:?}", start.shape());
            return refuse(
                problem,
                "give scalars; for many blocks, use `vmap` or `index`",
            );
        }
        let column = wrapped(start, x.shape()[axis])?;
        if sizes[axis] < x.shape()[axis] {
            axes.push(axis);
            columns.push(column);
        }
    }
    Ok(if axes.is_empty() {
        None
    } else {
        Some((axes, rows(&columns, &[])?))
    })
}

fn read(x: &Tensor, starts: &[Tensor], sizes: Dims) -> Result<Tensor> {
    let Some((axes, row)) = locate(x, starts, &sizes)? else {
        return Ok(x.clone());
    };
    emit(Op::Gather { axes, sizes }, &[x, &row])
}

fn write(x: &Tensor, starts: &[Tensor], block: &Tensor) -> Result<Tensor> {
    let block = storable(block, x.dtype())?;
    let Some((axes, row)) = locate(x, starts, block.shape())? else {
        return Ok(block);
    };
    Ok(emit(
        Op::Scatter {
            op: ScatterOp::Set,
            axes,
        },
        &[x, &row, &block],
    )?
    .with_weak(false))
}

/// `start` along one axis, and 0 along the others.
fn along(x: &Tensor, axis: usize, start: &Tensor) -> Vec<Tensor> {
    (0..x.rank())
        .map(|i| if i == axis { start.clone() } else { 0.into() })
        .collect()
}

impl Tensor {
    /// The block of shape `sizes` that begins at `starts`, a scalar for each axis. A negative
    /// start counts from the end, and the block then moves as far as it must to fit.
    #[track_caller]
    pub fn dynamic_slice(
        &self,
        starts: impl IntoIterator<Item: Into<Tensor>>,
        sizes: impl IntoShape,
    ) -> Tensor {
        let starts: Vec<Tensor> = starts.into_iter().map(Into::into).collect();
        let operands: Vec<_> = [self].into_iter().chain(&starts).collect();
        op("dynamic_slice", &operands, || {
            read(self, &starts, sizes.into_shape()?)
        })
    }

    /// A slice along one axis whose start may be a traced value. A negative start counts from the
    /// end, and the slice then moves as far as it must to fit.
    ///
    /// ```
    /// use traxel::{Tensor, jit};
    ///
    /// let pair = jit(|start: Tensor| Tensor::arange(5).dynamic_slice_in_dim(start, 2, 0));
    /// assert_eq!(pair.call(Tensor::scalar(1))?.to_vec::<i32>()?, [1, 2]);
    /// assert_eq!(pair.call(Tensor::scalar(9))?.to_vec::<i32>()?, [3, 4]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn dynamic_slice_in_dim(
        &self,
        start: impl Into<Tensor>,
        size: usize,
        axis: isize,
    ) -> Tensor {
        let start = start.into();
        op("dynamic_slice_in_dim", &[self, &start], || {
            let axis = resolve_axis(axis, self.rank())?;
            read(self, &along(self, axis, &start), resized(self, axis, size))
        })
    }

    /// This with `block` in the place that [`Tensor::dynamic_slice`] would read.
    #[track_caller]
    pub fn dynamic_update_slice(
        &self,
        block: &Tensor,
        starts: impl IntoIterator<Item: Into<Tensor>>,
    ) -> Tensor {
        let starts: Vec<Tensor> = starts.into_iter().map(Into::into).collect();
        let operands: Vec<_> = [self, block].into_iter().chain(&starts).collect();
        op("dynamic_update_slice", &operands, || {
            write(self, &starts, block)
        })
    }

    /// [`Tensor::dynamic_update_slice`] along one axis.
    #[track_caller]
    pub fn dynamic_update_slice_in_dim(
        &self,
        block: &Tensor,
        start: impl Into<Tensor>,
        axis: isize,
    ) -> Tensor {
        let start = start.into();
        op(
            "dynamic_update_slice_in_dim",
            &[self, block, &start],
            || {
                write(
                    self,
                    &along(self, resolve_axis(axis, self.rank())?, &start),
                    block,
                )
            },
        )
    }
}
