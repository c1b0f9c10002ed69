//! Takes arrays without elements away from the ops that compute on them.
//!
//! XLA rejects some of these (a window of size 0, a row of no indices) and its kernels are little
//! tested on the rest. Later passes and emission can then assume that sizes are positive.

use traxel_ir::{Builder, Class, DType, Dims, Op, Type, Var, infer};

pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    // These pass empty arrays along, have bodies that may still matter, or cannot be lowered.
    if matches!(op.class(), Class::Control(_) | Class::Host) || matches!(op, Op::CustomLinear(_)) {
        return None;
    }
    let operands = b.types(args);
    let types = infer(op, &operands.iter().collect::<Vec<_>>()).ok()?;
    let result = &types[0];
    if is_empty(result) {
        return Some(types.iter().map(|ty| b.full(ty, 0)).collect());
    }
    if !operands.iter().any(is_empty) {
        return None;
    }
    let replacement = match op.class() {
        Class::Movement => movement(b, op, args, result)?,
        Class::Reduction => reduction(b, op, args, result)?,
        Class::Contraction => b.full(result, 0),
        // With an empty operand, these have an empty result or were left alone above.
        Class::Source
        | Class::Elementwise
        | Class::Reinterpret
        | Class::Sort
        | Class::Derivative
        | Class::Control(_)
        | Class::Host
        | Class::Collective => return None,
    };
    Some(vec![replacement])
}

fn is_empty(ty: &Type) -> bool {
    ty.count() == 0
}

/// A pad, a concatenation or a gather that has an empty operand and a result with elements.
fn movement(b: &mut Builder, op: &Op, args: &[Var], result: &Type) -> Option<Var> {
    if let Op::Pad(_) = op {
        return Some(b.broadcast(args[1], &result.shape, &[]));
    }
    if let Op::Concat(axis) = op {
        let parts: Vec<Var> = args
            .iter()
            .copied()
            .filter(|&x| !is_empty(b.ty(x)))
            .collect();
        return Some(b.concat(&parts, *axis));
    }
    let Op::Gather { sizes, .. } = op else {
        return None;
    };
    let (x, indices, axes) = with_indexed_axis(b, args[0], args[1]);
    let sizes = [1].iter().chain(sizes).copied().collect();
    let blocks = b.emit(Op::Gather { axes, sizes }, &[x, indices]);
    Some(b.reshape(blocks, &result.shape))
}

/// A reduction, a pool or a scatter that has an empty operand and a result with elements.
fn reduction(b: &mut Builder, op: &Op, args: &[Var], result: &Type) -> Option<Var> {
    if let Op::Reduce { op, .. } | Op::Pool { op, .. } = op {
        return Some(b.full(result, op.identity(result.dtype)));
    }
    let (&Op::Scatter { op, .. }, &[x, indices, updates]) = (op, args) else {
        return None;
    };
    if is_empty(b.ty(updates)) {
        return Some(x);
    }
    let batch_rank = b.ty(indices).rank() - 1;
    let (x, indices, axes) = with_indexed_axis(b, x, indices);
    let updates = b.reshape(updates, &b.ty(updates).with_axis(batch_rank, 1).shape);
    let updated = b.emit(Op::Scatter { op, axes }, &[x, indices, updates]);
    Some(b.reshape(updated, &result.shape))
}

/// For rows of no indices: `x` with a new leading axis, and rows that hold a 0 for that axis.
fn with_indexed_axis(b: &mut Builder, x: Var, indices: Var) -> (Var, Var, Dims) {
    let mut rows = b.shape(indices);
    rows.pop();
    rows.push(1);
    let x = b.reshape(x, &b.ty(x).with_axis(0, 1).shape);
    (x, b.full(&Type::new(DType::I32, &rows), 0), [0][..].into())
}
