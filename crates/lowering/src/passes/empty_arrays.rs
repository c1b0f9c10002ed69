//! Takes arrays without elements away from the ops that compute on them.
//!
//! XLA rejects some of these (a window of size 0, a row of no indices) and its kernels are little
//! tested on the rest. Later passes and emission can then assume that sizes are positive.

use traxel_ir::{Builder, DType, Dims, Op, Type, Var, infer};

pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let operands = b.types(args);
    let types = match op {
        // These pass empty arrays along, have bodies that may still matter, or cannot be lowered.
        Op::Scan(_) | Op::While(_) | Op::Cond(_) | Op::Checkpoint(_) | Op::Custom(_) => {
            return None;
        }
        Op::Call(_) | Op::CustomLinear(_) | Op::Callback(_) | Op::Host(_) | Op::Pmap(_) => {
            return None;
        }
        _ => infer(op, &operands.iter().collect::<Vec<_>>()).ok()?,
    };
    let (ty, is_empty) = (&types[0], |ty: &Type| ty.count() == 0);
    if is_empty(ty) {
        return Some(types.iter().map(|ty| b.full(ty, 0)).collect());
    }
    if !operands.iter().any(is_empty) {
        return None;
    }
    Some(vec![match op {
        Op::Reduce { op, .. } | Op::Pool { op, .. } => b.full(ty, op.identity(ty.dtype)),
        Op::Dot(_) | Op::Conv(_) => b.full(ty, 0),
        Op::Pad(_) => b.broadcast(args[1], &ty.shape, &[]),
        Op::Concat(axis) => {
            let parts: Vec<Var> = args.iter().copied().filter(|&x| !is_empty(b.ty(x))).collect();
            b.concat(&parts, *axis)
        }
        Op::Scatter { .. } if is_empty(&operands[2]) => args[0],
        Op::Gather { sizes, .. } => {
            let (x, indices, axes) = with_indexed_axis(b, args[0], args[1]);
            let sizes = [1].iter().chain(sizes).copied().collect();
            let blocks = b.emit(Op::Gather { axes, sizes }, &[x, indices]);
            b.reshape(blocks, &ty.shape)
        }
        Op::Scatter { op, .. } => {
            let (x, indices, axes) = with_indexed_axis(b, args[0], args[1]);
            let updates =
                b.reshape(args[2], &operands[2].with_axis(operands[1].rank() - 1, 1).shape);
            let updated = b.emit(Op::Scatter { op: *op, axes }, &[x, indices, updates]);
            b.reshape(updated, &ty.shape)
        }
        _ => return None,
    }])
}

/// For rows of no indices: `x` with a new leading axis, and rows that hold a 0 for that axis.
fn with_indexed_axis(b: &mut Builder, x: Var, indices: Var) -> (Var, Var, Dims) {
    let mut rows = b.shape(indices);
    rows.pop();
    rows.push(1);
    let x = b.reshape(x, &b.ty(x).with_axis(0, 1).shape);
    (x, b.full(&Type::new(DType::I32, &rows), 0), [0][..].into())
}
