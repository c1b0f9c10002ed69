//! Collectives over hosts as calls from the program, for a platform that has none of its own
//! between processes.

mod pieces;
mod rounds;

use rounds::in_rounds;
use traxel_ir::{
    Axis, Builder, Collective, DType, HostFunction, Op, Program, Range, ReduceOp, Result, Var,
};

/// What the hosts do with a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Transfer {
    /// [`Collective::Gather`], of any types.
    Gather,
    /// [`Collective::ReduceScatter`], of `f32`.
    SumScatter,
    /// The sum, of `f32`.
    Sum,
}

/// How a program reaches the other hosts. The first operand of each function is the replica's
/// number, and a replica talks only to its like.
pub trait Link {
    /// This host's place among them.
    fn rank(&self) -> usize;
    /// Starts to send its other operands. Its result is an `i32[1]`, which stays 0.
    fn start(&self, transfer: Transfer) -> HostFunction;
    /// Waits for the replica's oldest transfers, one for each count, and gives so many results of
    /// each.
    fn finish(&self, transfers: Vec<(Transfer, usize)>) -> HostFunction;
}

/// The number of hosts that a program's collectives span, if it has any such.
pub fn hosts_in(program: &Program) -> Option<usize> {
    program.find(&|op| {
        let Op::Collective {
            axis: Axis::Hosts { size },
            ..
        } = op
        else {
            return None;
        };
        Some(*size)
    })
}

/// One replica's `program`, with no [`Axis::Hosts`]. A host that is alone needs no link.
pub fn exchange(program: &Program, replicas: usize, link: Option<&dyn Link>) -> Result<Program> {
    let program = program.rewrite(&mut |b, op, args| {
        let Op::Collective {
            op,
            axis: axis @ Axis::Hosts { .. },
        } = op
        else {
            return Ok(None);
        };
        Ok(Some(vec![by_transfers(
            b,
            op,
            axis,
            args,
            link.map_or(0, Link::rank),
        )]))
    })?;
    match link {
        Some(link) => in_rounds(&program, replicas, link),
        None => Ok(program),
    }
}

/// Any collective, by those that are a [`Transfer`].
fn by_transfers(b: &mut Builder, op: &Collective, axis: &Axis, args: &[Var], rank: usize) -> Var {
    let across = |b: &mut Builder, op, x| {
        b.emit(
            Op::Collective {
                op,
                axis: axis.clone(),
            },
            &[x],
        )
    };
    let all = |b: &mut Builder| match axis.size() {
        1 => b.repeat(args[0], 0, 1),
        _ => across(b, Collective::Gather, args[0]),
    };
    let row = |b: &mut Builder, x, along, index: usize| {
        let row = b.slice_axis(
            x,
            along,
            Range {
                start: index,
                end: index + 1,
                step: 1,
            },
        );
        b.reshape(row, &b.ty(x).without_axis(along).shape)
    };
    let adds = |b: &Builder| axis.size() > 1 && b.ty(args[0]).dtype.widened() == DType::F32;
    match op {
        Collective::Index => b.scalar(DType::I32, rank),
        Collective::Reduce(ReduceOp::Sum) | Collective::ReduceScatter if adds(b) => {
            let wide = b.widen(args[0]);
            let sum = across(b, op.clone(), wide);
            b.convert(sum, b.ty(args[0]).dtype)
        }
        Collective::Gather => all(b),
        Collective::Reduce(op) => {
            let all = all(b);
            b.reduce(*op, all, &[0])
        }
        Collective::AllToAll | Collective::ReduceScatter => {
            let all = all(b);
            let own = row(b, all, 1, rank);
            if *op == Collective::AllToAll {
                own
            } else {
                b.reduce(ReduceOp::Sum, own, &[0])
            }
        }
        Collective::Permute(pairs) => {
            let source = pairs
                .iter()
                .find(|pair| pair.1 == rank)
                .map_or(axis.size(), |pair| pair.0);
            let all = all(b);
            let zeros = b.full(&b.ty(args[0]).with_axis(0, 1), 0);
            let all = b.concat(&[all, zeros], 0);
            row(b, all, 0, source)
        }
    }
}

fn transfer(op: &Op) -> Option<Transfer> {
    let Op::Collective {
        op,
        axis: Axis::Hosts { .. },
    } = op
    else {
        return None;
    };
    Some(match op {
        Collective::Gather => Transfer::Gather,
        Collective::ReduceScatter => Transfer::SumScatter,
        _ => Transfer::Sum,
    })
}
