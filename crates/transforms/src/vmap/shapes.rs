//! Batching of the ops that change a shape and need more than their axes renumbered.

use super::value::{Value, shift_all};
use super::{Batch, inserted};
use traxel_ir::{Builder, DType, Op, Padding, Var, dims_except};

impl Batch {
    pub(super) fn broadcast(
        &self,
        b: &mut Builder,
        x: Var,
        axis: usize,
        shape: &[usize],
        axes: &[usize],
    ) -> Value {
        // Straight after the axis that it follows in `x`, so that the axes still ascend.
        let to = axes[..axis].last().map_or(0, |before| before + 1);
        let axes = inserted(&shift_all(axes, to), axis, to);
        Value::batched(b.broadcast(x, &inserted(shape, to, self.size), &axes), to)
    }

    pub(super) fn reshape(&self, b: &mut Builder, x: Var, axis: usize, shape: &[usize]) -> Value {
        // The batch axis can stay if the reshape merges no axes across it.
        let count = |sizes: &[usize]| b.ty(x).with_shape(sizes).count();
        let before = count(&b.ty(x).shape[..axis]);
        let (x, to) = match (0..=shape.len()).find(|&to| count(&shape[..to]) == before) {
            Some(to) => (x, to),
            None => (b.move_axis(x, axis, 0), 0),
        };
        Value::batched(b.reshape(x, &inserted(shape, to, self.size)), to)
    }

    pub(super) fn pad(&self, b: &mut Builder, x: Value, fill: Value, padding: &[Padding]) -> Value {
        let axis = x.axis.unwrap_or(0);
        let batched_padding = inserted(padding, axis, Padding::default());
        if fill.axis.is_none() {
            return Value::batched(b.emit(Op::Pad(batched_padding), &[x.var, fill.var]), axis);
        }
        // `Pad` takes one scalar, so each instance's own is selected in afterwards.
        let inside = b.full(&x.instance_type(b).with_dtype(DType::Bool), 1);
        let inside = b.pad(inside, padding.to_vec(), 0);
        let x = x.at(b, axis, self.size);
        let padded = b.pad(x, batched_padding, 0);
        let shape = b.shape(padded);
        let inside = b.broadcast(inside, &shape, &dims_except(shape.len(), &[axis]));
        let fill = b.broadcast(fill.var, &shape, &[axis]);
        Value::batched(b.select(inside, padded, fill), axis)
    }
}
