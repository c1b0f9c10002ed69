//! A value with the place of its batch axis, and the ways to move that axis.

use traxel_ir::{Builder, Dims, Type, Var};

/// What stands for one value of every instance.
#[derive(Clone, Copy)]
pub(super) struct Value {
    pub var: Var,
    /// `None` if all instances share it.
    pub axis: Option<usize>,
}

impl Value {
    pub fn shared(var: Var) -> Value {
        Value { var, axis: None }
    }

    pub fn batched(var: Var, axis: usize) -> Value {
        Value {
            var,
            axis: Some(axis),
        }
    }

    pub fn zip(vars: Vec<Var>, axes: impl IntoIterator<Item = Option<usize>>) -> Vec<Value> {
        vars.into_iter()
            .zip(axes)
            .map(|(var, axis)| Value { var, axis })
            .collect()
    }

    /// The type that one instance sees.
    pub fn instance_type(self, b: &Builder) -> Type {
        let ty = b.ty(self.var);
        match self.axis {
            Some(axis) => ty.without_axis(axis),
            None => ty.clone(),
        }
    }

    /// The array with its batch axis at `axis`, repeated if it had none.
    pub fn at(self, b: &mut Builder, axis: usize, size: usize) -> Var {
        match self.axis {
            Some(from) => b.move_axis(self.var, from, axis),
            None => b.repeat(self.var, axis, size),
        }
    }

    /// Each value at its axis. Only a shared one may be given `None`.
    pub fn place_all(
        b: &mut Builder,
        values: &[Value],
        axes: &[Option<usize>],
        size: usize,
    ) -> Vec<Var> {
        let place = |(value, axis): (&Value, &Option<usize>)| match *axis {
            Some(axis) => value.at(b, axis, size),
            None => value.var,
        };
        values.iter().zip(axes).map(place).collect()
    }

    /// For an op that takes rows: the array with the instances' own leading axis in front, and
    /// the batch axis of one row.
    pub fn rows(self, b: &mut Builder) -> (Var, Option<usize>) {
        match self.axis {
            Some(0) => (b.move_axis(self.var, 0, 1), Some(0)),
            axis => (self.var, axis.map(|axis| axis - 1)),
        }
    }
}

/// The batch axis of a stack of rows that have theirs at `axis`.
pub(super) fn stacked(axis: Option<usize>) -> Option<usize> {
    axis.map(|axis| axis + 1)
}

pub(super) fn vars_of(values: &[Value]) -> Vec<Var> {
    values.iter().map(|value| value.var).collect()
}

pub(super) fn axes_of(values: &[Value]) -> Vec<Option<usize>> {
    values.iter().map(|value| value.axis).collect()
}

/// Where an instance's `axis` is, once the batch axis is inserted at `batch`.
pub(super) fn shift(axis: usize, batch: usize) -> usize {
    axis + usize::from(axis >= batch)
}

pub(super) fn shift_all(axes: &[usize], batch: usize) -> Dims {
    axes.iter().map(|&axis| shift(axis, batch)).collect()
}

/// `on_true` for the instances whose flag is set, else `on_false`. `flags` is `bool[size]`.
pub(super) fn choose(b: &mut Builder, flags: Var, on_true: Value, on_false: Value) -> Value {
    let axis = on_true.axis.or(on_false.axis).unwrap_or(0);
    let size = b.shape(flags)[0];
    let [on_true, on_false] = [on_true, on_false].map(|value| value.at(b, axis, size));
    let flags = b.broadcast(flags, &b.shape(on_true), &[axis]);
    Value::batched(b.select(flags, on_true, on_false), axis)
}
