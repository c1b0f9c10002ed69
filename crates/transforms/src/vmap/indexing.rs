//! Batching of gathers and scatters.
//!
//! Where the indices are shared, a block simply spans the batch axis. Where each instance has its
//! own, its number becomes one more index, into the array's batch axis.

use super::value::{Value, shift_all};
use super::{Batch, inserted};
use traxel_ir::{Builder, DType, Dims, Op, ScatterOp, Var};

/// Batched indices with the batch axis anywhere but last, where the rows are; and that axis.
fn keep_rows_last(b: &mut Builder, indices: Var, axis: usize) -> (Var, usize) {
    if axis + 1 == b.ty(indices).rank() {
        (b.move_axis(indices, axis, 0), 0)
    } else {
        (indices, axis)
    }
}

/// `indices` with the instance's number at the start of each row.
fn numbered(b: &mut Builder, indices: Var, axis: usize) -> Var {
    let mut shape = b.shape(indices);
    let last = shape.len() - 1;
    shape[last] = 1;
    let numbers = b.iota(DType::I32, &shape, axis);
    b.concat(&[numbers, indices], last)
}

/// The axes that [`numbered`] indices point along, in an array batched at `batch`.
fn numbered_axes(axes: &[usize], batch: usize) -> Dims {
    inserted(&shift_all(axes, batch), 0, batch).into()
}

impl Batch {
    pub(super) fn gather(
        &self,
        b: &mut Builder,
        x: Value,
        indices: Value,
        axes: &[usize],
        sizes: &[usize],
    ) -> Value {
        let x_axis = x.axis.unwrap_or(0);
        let leading = b.ty(indices.var).rank() - 1;
        let Some(axis) = indices.axis else {
            let sizes = inserted(sizes, x_axis, self.size).into();
            let op = Op::Gather {
                axes: shift_all(axes, x_axis),
                sizes,
            };
            return Value::batched(b.emit(op, &[x.var, indices.var]), leading + x_axis);
        };
        let (indices, axis) = keep_rows_last(b, indices.var, axis);
        if x.axis.is_none() {
            let op = Op::Gather {
                axes: axes.into(),
                sizes: sizes.into(),
            };
            return Value::batched(b.emit(op, &[x.var, indices]), axis);
        }
        let indices = numbered(b, indices, axis);
        let axes = numbered_axes(axes, x_axis);
        let sizes = inserted(sizes, x_axis, 1).into();
        let blocks = b.emit(Op::Gather { axes, sizes }, &[x.var, indices]);
        let shape = b.ty(blocks).without_axis(leading + x_axis).shape;
        Value::batched(b.reshape(blocks, &shape), axis)
    }

    pub(super) fn scatter(
        &self,
        b: &mut Builder,
        [x, indices, updates]: [Value; 3],
        op: ScatterOp,
        axes: &[usize],
    ) -> Value {
        let leading = b.ty(indices.var).rank() - 1;
        let (x_axis, axes, indices, updates) = match indices.axis {
            None => {
                let in_block = updates.axis.and_then(|axis| axis.checked_sub(leading));
                let x_axis = x.axis.or(in_block).unwrap_or(0);
                let updates = updates.at(b, leading + x_axis, self.size);
                (x_axis, shift_all(axes, x_axis), indices.var, updates)
            }
            Some(axis) => {
                let x_axis = x.axis.unwrap_or(0);
                let (indices, axis) = keep_rows_last(b, indices.var, axis);
                let updates = updates.at(b, axis, self.size);
                let shape = b.ty(updates).with_axis(leading + x_axis, 1).shape;
                let updates = b.reshape(updates, &shape);
                (
                    x_axis,
                    numbered_axes(axes, x_axis),
                    numbered(b, indices, axis),
                    updates,
                )
            }
        };
        let x = x.at(b, x_axis, self.size);
        Value::batched(
            b.emit(Op::Scatter { op, axes }, &[x, indices, updates]),
            x_axis,
        )
    }
}
