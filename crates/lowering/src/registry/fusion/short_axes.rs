//! Writes out a short last axis, such as a point's coordinates, as one array for each index.
//!
//! It does so for a sum of terms that are made from smaller arrays by broadcasting, as pairwise
//! distances are. The axis before the short one then fills the vectors, and no term is stored.

use super::{LEAST_ELEMENTS, LEAST_WIDTH};
use std::collections::HashMap;
use traxel_ir::{Builder, Class, Dims, Op, Program, Range, ReduceOp, Result, Var};

/// The terms come through at most this many ops in a row.
const DEPTH: usize = 32;

pub(super) fn unroll(program: &Program) -> Result<Program> {
    program.rewrite(&mut |b, op, args| Ok(sum(b, op, args)))
}

fn sum(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let Op::Reduce {
        op: ReduceOp::Sum,
        axes,
    } = op
    else {
        return None;
    };
    let ty = b.ty(args[0]).clone();
    let [.., width, short @ 2..LEAST_WIDTH] = ty.shape[..] else {
        return None;
    };
    if width < LEAST_WIDTH || ty.count() / short < LEAST_ELEMENTS {
        return None;
    }
    let mut parts = split(b, args[0], DEPTH, &mut HashMap::new())?;
    let (others, is_summed) = match axes.split_last() {
        Some((&last, others)) if last + 1 == ty.rank() => (others, true),
        _ => (&axes[..], false),
    };
    if is_summed {
        let total = parts.into_iter().reduce(|x, y| b.add(x, y))?;
        return Some(vec![b.reduce(ReduceOp::Sum, total, others)]);
    }
    let last = ty.rank() - 1 - others.len();
    for part in &mut parts {
        let total = b.reduce(ReduceOp::Sum, *part, others);
        *part = b.repeat(total, last, 1);
    }
    Some(vec![b.concat(&parts, last)])
}

/// `x` at each index of its last axis, if it is elementwise ops on broadcasts.
fn split(
    b: &mut Builder,
    x: Var,
    depth: usize,
    done: &mut HashMap<Var, Vec<Var>>,
) -> Option<Vec<Var>> {
    if let Some(parts) = done.get(&x) {
        return Some(parts.clone());
    }
    let (op, args) = b.origin(x)?;
    let (op, args) = (op.clone(), args.to_vec());
    let whole = b.shape(x);
    let (&count, shape) = whole.split_last()?;
    let parts = if let Op::Broadcast { axes, .. } = &op {
        let part = |index| broadcast_part(b, args[0], axes, shape, index);
        (0..count).map(part).collect()
    } else if let Class::Elementwise = op.class() {
        let depth = depth.checked_sub(1)?;
        let operands = args.iter().map(|&x| split(b, x, depth, done));
        let operands = operands.collect::<Option<Vec<_>>>()?;
        let part = |index| {
            let args = Vec::from_iter(operands.iter().map(|parts| parts[index]));
            b.emit(op.clone(), &args)
        };
        Vec::from_iter((0..count).map(part))
    } else {
        return None;
    };
    done.insert(x, parts.clone());
    Some(parts)
}

/// What a broadcast of `source` has at one index of its last axis. The other axes have this `shape`.
fn broadcast_part(
    b: &mut Builder,
    source: Var,
    axes: &[usize],
    shape: &[usize],
    index: usize,
) -> Var {
    let Some((_, others)) = axes.split_last().filter(|it| *it.0 == shape.len()) else {
        return b.broadcast(source, shape, axes);
    };
    let sizes = Dims::from_iter(others.iter().map(|&axis| shape[axis]));
    let column = b.slice_axis(source, others.len(), Range::new(index, index + 1));
    let column = b.reshape(column, &sizes);
    b.broadcast(column, shape, others)
}
