//! Keeps a NaN in a maximum or minimum that spans devices.
//!
//! The CPU's all-reduce keeps or drops one depending on which device holds it.

use traxel_ir::{Builder, Collective, CompareOp, DType, Op, ReduceOp, ScatterOp, Var};

/// Gathers the replicas' floats, and reduces locally.
pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let Op::Collective {
        op: Collective::Reduce(op),
        axis,
    } = op
    else {
        return None;
    };
    if !matches!(op, ReduceOp::Max | ReduceOp::Min) || !b.ty(args[0]).dtype.is_float() {
        return None;
    }
    let all = b.emit(
        Op::Collective {
            op: Collective::Gather,
            axis: axis.clone(),
        },
        args,
    );
    Some(vec![b.reduce(*op, all, &[0])])
}

/// On a mesh the partitioner adds the all-reduce, so the NaNs are traced beside the op.
pub(super) fn sharded_nans(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let any = if let Op::Reduce {
        op: ReduceOp::Max | ReduceOp::Min,
        axes,
    } = op
    {
        Op::Reduce {
            op: ReduceOp::Max,
            axes: axes.clone(),
        }
    } else if let Op::Scatter {
        op: ScatterOp::Max | ScatterOp::Min,
        axes,
    } = op
    {
        Op::Scatter {
            op: ScatterOp::Max,
            axes: axes.clone(),
        }
    } else {
        return None;
    };
    if !b.ty(args[0]).dtype.is_float() {
        return None;
    }
    let flags = Vec::from_iter(args.iter().map(|&x| {
        if !b.ty(x).dtype.is_float() {
            return x;
        }
        let is_nan = b.compare(CompareOp::Ne, x, x);
        b.convert(is_nan, DType::U8)
    }));
    let y = b.emit(op.clone(), args);
    let flags = b.emit(any, &flags);
    let is_nan = b.compare_scalar(CompareOp::Gt, flags, 0);
    let nans = b.full(&b.ty(y).clone(), f64::NAN);
    Some(vec![b.emit(Op::Select, &[is_nan, nans, y])])
}
