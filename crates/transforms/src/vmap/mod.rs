//! Vectorisation: one program that does the work of many instances of another.
//!
//! Each value is either shared by all instances or has a batch axis somewhere. A rule leaves that
//! axis where it finds it whenever the op allows, so that few transposes and broadcasts are added.

mod collectives;
mod control;
mod custom;
mod indexing;
mod products;
mod ragged;
mod shapes;
mod value;

use crate::checks::{first_failure, has_checks};
use std::sync::Arc;
use traxel_ir::{
    Axis, Builder, Error, Host, HostFunction, Instruction, Op, Program, Range, Result, Type, Window,
};
use value::{Value, axes_of, shift, shift_all, vars_of};

/// The program that runs `size` instances of `program`, and where each result's batch axis is.
///
/// Parameter `i` gains an axis of `size` at `in_axes[i]`. `None`, in or out, is a value that all
/// instances share. Collectives over `name` become ordinary ops.
pub fn vmap(
    program: &Program,
    size: usize,
    name: Option<&str>,
    in_axes: &[Option<usize>],
) -> Result<(Program, Vec<Option<usize>>)> {
    let params = program.param_types();
    if params.len() != in_axes.len() {
        let axes = in_axes.len();
        let params = params.len();
        return Err(Error::mismatch(format!(
            "vmap has {axes} axes for {params} arguments"
        )));
    }
    for (ty, axis) in params.iter().zip(in_axes) {
        if let Some(axis) = axis.filter(|&axis| axis > ty.rank()) {
            return Err(Error::mismatch(format!(
                "vmap cannot put axis {axis} into {ty}"
            )));
        }
    }
    Ok(Batch {
        size,
        name: name.map(Arc::from),
    }
    .open(program, in_axes)?
    .finish())
}

/// The axis being mapped.
#[derive(Clone)]
struct Batch {
    size: usize,
    name: Option<Arc<str>>,
}

/// A batched program whose results' axes can still be chosen.
struct Open {
    b: Builder,
    results: Vec<Value>,
    size: usize,
}

impl Open {
    /// Leaves the batch axes where they are.
    fn finish(self) -> (Program, Vec<Option<usize>>) {
        (
            self.b.finish(vars_of(&self.results)),
            axes_of(&self.results),
        )
    }

    /// Puts the batch axes at `axes`, which may be `None` only for shared results.
    fn finish_at(mut self, axes: &[Option<usize>]) -> Program {
        let results = Value::place_all(&mut self.b, &self.results, axes, self.size);
        self.b.finish(results)
    }
}

/// Whether `op`, or any op in the programs that it runs, passes `test`.
fn holds(op: &Op, test: &impl Fn(&Op) -> bool) -> bool {
    op.find(&|op| test(op).then_some(())).is_some()
}

impl Batch {
    fn ty(&self, ty: &Type, axis: Option<usize>) -> Type {
        match axis {
            Some(axis) => ty.with_axis(axis, self.size),
            None => ty.clone(),
        }
    }

    fn open(&self, program: &Program, axes: &[Option<usize>]) -> Result<Open> {
        let mut b = Builder::new();
        let params = program.params().iter().zip(axes);
        let args: Vec<_> = params
            .map(|(&param, &axis)| Value {
                var: b.param(self.ty(program.ty(param), axis)),
                axis,
            })
            .collect();
        let results = self.inline(&mut b, program, &args)?;
        Ok(Open {
            b,
            results,
            size: self.size,
        })
    }

    fn inline(&self, b: &mut Builder, program: &Program, args: &[Value]) -> Result<Vec<Value>> {
        b.translate(program, args.iter().copied(), |b, instruction, args| {
            self.instruction(b, program, instruction, &args)
                .map_err(|error| error.at(&b.source))
        })
    }

    fn owns(&self, axis: &Axis) -> bool {
        matches!(axis, Axis::Named { name, .. } if Some(name) == self.name.as_ref())
    }

    /// Whether running `op` involves a collective over this axis.
    fn is_used_by(&self, op: &Op) -> bool {
        let Some(name) = &self.name else { return false };
        if let Op::Collective { axis, .. } = op {
            return self.owns(axis);
        }
        // A map that binds the same name hides this axis.
        if matches!(op, Op::Pmap(pmap) if pmap.digit(name).is_some()) {
            return false;
        }
        let mut inside = op
            .programs()
            .into_iter()
            .flat_map(|body| body.instructions());
        inside.any(|instruction| self.is_used_by(&instruction.op))
    }

    /// Whether `op` can tell the instances apart even when they give it the same operands.
    fn may_be_seen_by(&self, op: &Op) -> bool {
        let may_use_name = |op: &Op| {
            matches!(op, Op::Collective { axis, .. } if self.owns(axis))
                || matches!(op, Op::Custom(_) | Op::CustomLinear(_))
        };
        op.has_effects() || (self.name.is_some() && holds(op, &may_use_name))
    }

    fn instruction(
        &self,
        b: &mut Builder,
        program: &Program,
        instruction: &Instruction,
        args: &[Value],
    ) -> Result<Vec<Value>> {
        let op = &instruction.op;
        let size = self.size;
        let batched = args.iter().any(|arg| arg.axis.is_some());
        if !batched && !self.may_be_seen_by(op) {
            let results = b.apply(op.clone(), &vars_of(args));
            return Ok(results.into_iter().map(Value::shared).collect());
        }
        // A gather cannot take one row of none, nor a convolution have no groups.
        if size == 0 && matches!(op, Op::Gather { .. } | Op::Scatter { .. } | Op::Conv(_)) {
            return Ok(self.zeros(b, &program.types(&instruction.results)));
        }
        // The loop that an inner `vmap` made of a callback comes here too, so that nested maps
        // call it in row-major order.
        let only_calls_host = op.has_effects() && instruction.results.is_empty() && !has_checks(op);
        if only_calls_host && !self.is_used_by(op) {
            return self.one_by_one(b, op, args);
        }

        // The batch axis of the first operand that has one.
        let axis = args.iter().find_map(|arg| arg.axis).unwrap_or(0);
        let aligned = |b: &mut Builder, op: Op, result_axis: usize| {
            let args: Vec<_> = args.iter().map(|arg| arg.at(b, axis, size)).collect();
            b.apply(op, &args)
                .into_iter()
                .map(|var| Value::batched(var, result_axis))
                .collect()
        };
        Ok(match op {
            Op::Constant(_) | Op::Iota { .. } => unreachable!("{} has no operands", op.name()),
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Convert(_)
            | Op::Complex
            | Op::Real
            | Op::Imag
            | Op::Bitcast(_)
            | Op::StopGradient => aligned(b, op.clone(), axis),

            Op::Broadcast { shape, axes } => {
                vec![self.broadcast(b, args[0].var, axis, shape, axes)]
            }
            Op::Reshape(shape) => vec![self.reshape(b, args[0].var, axis, shape)],
            Op::Transpose(permutation) => {
                let mut permutation = shift_all(permutation, axis);
                permutation.insert(axis, axis);
                aligned(b, Op::Transpose(permutation), axis)
            }
            Op::Reverse(axes) => aligned(b, Op::Reverse(shift_all(axes, axis)), axis),
            Op::Slice(ranges) => aligned(
                b,
                Op::Slice(inserted(ranges, axis, Range::new(0, size))),
                axis,
            ),
            Op::Pad(padding) => vec![self.pad(b, args[0], args[1], padding)],
            Op::Concat(along) => aligned(b, Op::Concat(shift(*along, axis)), axis),
            Op::Gather { axes, sizes } => vec![self.gather(b, args[0], args[1], axes, sizes)],
            Op::Scatter { op, axes } => {
                vec![self.scatter(b, [args[0], args[1], args[2]], *op, axes)]
            }

            Op::Reduce { op, axes } => {
                let removed = axes.iter().filter(|&&reduced| reduced < axis).count();
                aligned(
                    b,
                    Op::Reduce {
                        op: *op,
                        axes: shift_all(axes, axis),
                    },
                    axis - removed,
                )
            }
            Op::Pool { op, windows } => {
                let windows = inserted(windows, axis, Window::UNIT);
                aligned(b, Op::Pool { op: *op, windows }, axis)
            }
            Op::Sort(along) => aligned(b, Op::Sort(shift(*along, axis)), axis),
            Op::Dot(dot) => vec![products::dot(b, dot, [args[0], args[1]])],
            Op::Conv(conv) => vec![self.conv(b, conv, [args[0], args[1]])],
            Op::Fft(_) => {
                let x = args[0].at(b, 0, size);
                vec![Value::batched(b.emit(op.clone(), &[x]), 0)]
            }

            Op::Scan(scan) => self.scan(b, scan, args)?,
            Op::While(loop_) => self.while_loop(b, loop_, args)?,
            Op::Cond(branches) => self.cond(b, branches, args)?,
            Op::Call(call) => self.call(b, call, args)?,
            Op::Checkpoint(checkpoint) => self.checkpoint(b, checkpoint, args)?,
            Op::Custom(custom) => self.custom(b, custom, args)?,
            Op::CustomLinear(linear) => self.custom_linear(b, linear, args)?,
            Op::Host(Host {
                function:
                    HostFunction {
                        batching: Some(rule),
                        ..
                    },
                ..
            }) => {
                let args: Vec<_> = args.iter().map(|arg| arg.at(b, 0, size)).collect();
                Value::zip(b.inline(&rule(size)?, &args), std::iter::repeat(Some(0)))
            }
            Op::Check(_) => {
                let rows: Vec<_> = args.iter().map(|arg| arg.at(b, 0, size)).collect();
                let first = first_failure(b, &rows);
                b.apply(op.clone(), &first);
                Vec::new()
            }
            Op::Callback(_) | Op::Host(_) => self.one_by_one(b, op, args)?,
            Op::Pmap(pmap) => self.pmap(b, pmap, args)?,
            Op::Collective { op, axis } => vec![self.collective(b, op, axis, args)?],
        })
    }

    /// Zeros of each type for every instance.
    fn zeros(&self, b: &mut Builder, types: &[Type]) -> Vec<Value> {
        types
            .iter()
            .map(|ty| Value::batched(b.full(&ty.with_axis(0, self.size), 0), 0))
            .collect()
    }
}

fn inserted<T: Clone>(items: &[T], index: usize, item: T) -> Vec<T> {
    [&items[..index], &[item], &items[index..]].concat()
}
