//! Batching of device maps and collectives. Those over the mapped axis become ordinary ops.

use super::Batch;
use super::value::{Value, choose, stacked};
use crate::rows::take;
use std::sync::Arc;
use traxel_ir::{Axis, BinaryOp, Builder, Collective, DType, Error, Literal, Op, Pmap};
use traxel_ir::{ReduceOp, Result, Var};

impl Batch {
    pub(super) fn pmap(&self, b: &mut Builder, pmap: &Pmap, args: &[Value]) -> Result<Vec<Value>> {
        let operand = |(arg, &mapped): (&Value, &bool)| {
            if mapped {
                arg.rows(b)
            } else {
                (arg.var, arg.axis)
            }
        };
        let (args, axes): (Vec<_>, Vec<_>) = args.iter().zip(&pmap.mapped).map(operand).unzip();
        let name = self.name.clone().filter(|name| pmap.digit(name).is_none());
        let (body, axes) = Batch {
            name,
            size: self.size,
        }
        .open(&pmap.body, &axes)?
        .finish();
        let results = b.apply(
            Op::Pmap(Pmap {
                body: Arc::new(body),
                ..pmap.clone()
            }),
            &args,
        );
        Ok(Value::zip(results, axes.into_iter().map(stacked)))
    }

    pub(super) fn collective(
        &self,
        b: &mut Builder,
        op: &Collective,
        axis: &Axis,
        args: &[Value],
    ) -> Result<Value> {
        if !self.owns(axis) {
            return Ok(over_another_axis(b, op, axis, args[0]));
        }
        let size = self.size;
        if axis.size() != size {
            let title = format!(
                "a collective over {} instances is in a vmap of {size}",
                axis.size()
            );
            return Err(Error::mismatch(title));
        }
        Ok(match op {
            Collective::Index => Value::batched(b.iota(DType::I32, &[size], 0), 0),
            Collective::Reduce(op) => Value::shared(self.reduce(b, *op, args[0])),
            Collective::Gather => Value::shared(args[0].at(b, 0, size)),
            Collective::ReduceScatter => Value::batched(self.reduce(b, ReduceOp::Sum, args[0]), 0),
            // `[sender, receiver, ...]`, in which the receivers are now the instances.
            Collective::AllToAll => Value::batched(args[0].at(b, 0, size), 1),
            Collective::Permute(pairs) => self.permute(b, pairs, args[0]),
        })
    }

    /// The instances' values combined.
    pub(super) fn reduce(&self, b: &mut Builder, op: ReduceOp, x: Value) -> Var {
        match (x.axis, op) {
            (Some(axis), _) => b.reduce(op, x.var, &[axis]),
            (None, _) if self.size == 0 => b.full_like(x.var, op.identity(b.ty(x.var).dtype)),
            (None, ReduceOp::Sum) => b.binary_scalar(BinaryOp::Mul, x.var, self.size),
            (None, ReduceOp::Max | ReduceOp::Min) => x.var,
            (None, ReduceOp::Prod) => unreachable!("no collective takes products"),
        }
    }

    fn permute(&self, b: &mut Builder, pairs: &[(usize, usize)], x: Value) -> Value {
        if pairs.is_empty() {
            return Value::shared(b.full(&x.instance_type(b), 0));
        }
        let mut sources = vec![0; self.size];
        let mut receives = vec![false; self.size];
        for &(from, to) in pairs {
            sources[to] = from as i32;
            receives[to] = true;
        }
        let received = match x.axis {
            None => x,
            Some(axis) => {
                let sources = Op::Constant(Literal::from_slice(&sources, &[self.size, 1]));
                let sources = b.emit(sources, &[]);
                Value::batched(take(b, x.var, axis, sources), 0)
            }
        };
        if pairs.len() == self.size {
            return received;
        }
        let receives = b.emit(
            Op::Constant(Literal::from_slice(&receives, &[self.size])),
            &[],
        );
        let zeros = Value::shared(b.full(&x.instance_type(b), 0));
        choose(b, receives, received, zeros)
    }
}

/// Such a collective has a batched operand, or it would have been copied.
fn over_another_axis(b: &mut Builder, op: &Collective, axis: &Axis, x: Value) -> Value {
    let (x, result_axis) = match op {
        Collective::Index | Collective::Reduce(_) | Collective::Permute(_) => (x.var, x.axis),
        Collective::Gather => (x.var, stacked(x.axis)),
        Collective::ReduceScatter => x.rows(b),
        Collective::AllToAll => {
            let (x, row_axis) = x.rows(b);
            (x, stacked(row_axis))
        }
    };
    let var = b.emit(
        Op::Collective {
            op: op.clone(),
            axis: axis.clone(),
        },
        &[x],
    );
    Value {
        var,
        axis: result_axis,
    }
}
