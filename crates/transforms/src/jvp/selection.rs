//! The derivatives of ops that choose among elements by their values.

use super::{Dual, pair, primals};
use traxel_ir::{BinaryOp, Builder, CompareOp, DType, Op, ReduceOp, ScatterOp, Var, dims_except};

/// The tangent of `y`, an extreme of `x` over `axes`: the mean over the elements that attain it.
pub(super) fn reduce_extreme(b: &mut Builder, axes: &[usize], x: Dual, y: Var) -> Option<Var> {
    let ty = b.ty(x.primal).clone();
    let t = x.tangent.filter(|_| ty.count() > 0)?;
    let kept = dims_except(ty.rank(), axes);
    let extreme = b.broadcast(y, &ty.shape, &kept);
    let wins = b.compare(CompareOp::Eq, x.primal, extreme);
    let ones = b.convert(wins, ty.dtype.widened());
    let winners = b.reduce(ReduceOp::Sum, ones, axes);
    let one = b.full_like(winners, 1);
    let share = b.div(one, winners);
    let share = b.convert(share, ty.dtype);
    // A NaN has no winners, and passes on to all. Left to 0 / 0, XLA would simplify it away.
    let is_nan = b.compare(CompareOp::Ne, y, y);
    let nan = b.full_like(y, f64::NAN);
    let rest = b.mask(is_nan, nan);
    let [share, rest] = [share, rest].map(|x| b.broadcast(x, &ty.shape, &kept));
    let shares = b.select(wins, share, rest);
    let terms = b.mul(t, shares);
    Some(b.reduce(ReduceOp::Sum, terms, axes))
}

/// The tangent of `y`, a scatter by maximum or minimum. The old element and the updates that
/// attain the result share it equally.
pub(super) fn scatter_extreme(b: &mut Builder, axes: &[usize], args: &[Dual], y: Var) -> Var {
    let x = args[0];
    let indices = args[1].primal;
    let updates = args[2];
    let ty = b.ty(y).clone();
    let blocks = b.shape(updates.primal);
    let gather = Op::Gather {
        axes: axes.into(),
        sizes: blocks[blocks.len() - ty.rank()..].into(),
    };
    let scatter = |b: &mut Builder, op, x, updates| {
        b.emit(
            Op::Scatter {
                op,
                axes: axes.into(),
            },
            &[x, indices, updates],
        )
    };
    let [before, after] = [x.primal, y].map(|x| b.emit(gather.clone(), &[x, indices]));
    let [held, won] = [before, updates.primal].map(|x| b.compare(CompareOp::Eq, x, after));
    // An element that no update reaches is kept even if it is a NaN.
    let everywhere = b.full(&ty.with_dtype(DType::Bool), 1);
    let kept = scatter(b, ScatterOp::Set, everywhere, held);

    let [old, new] = [kept, won].map(|wins| b.convert(wins, ty.dtype.widened()));
    let winners = scatter(b, ScatterOp::Add, old, new);
    let winners = b.binary_scalar(BinaryOp::Max, winners, 1);
    let [old, new] = [(kept, x), (won, updates)].map(|(wins, x)| {
        let t = x.tangent_or_zeros(b);
        let t = b.widen(t);
        b.mask(wins, t)
    });
    let total = scatter(b, ScatterOp::Add, old, new);
    let mean = b.div(total, winners);
    b.convert(mean, ty.dtype)
}

/// Sorts each element's row-major position along with it, and gathers the tangents from there.
pub(super) fn sort(b: &mut Builder, axis: usize, args: &[Dual]) -> Vec<Dual> {
    let shape = b.shape(args[0].primal);
    let count = b.ty(args[0].primal).count();
    let positions = b.iota(DType::I32, &[count], 0);
    let positions = b.reshape(positions, &shape);
    let sorted = b.apply(Op::Sort(axis), &[primals(args), vec![positions]].concat());
    let origins = b.reshape(sorted[args.len()], &[count, 1]);
    let tangents = args.iter().map(|x| {
        let flat = b.reshape(x.tangent.filter(|_| count > 0)?, &[count]);
        let gather = Op::Gather {
            axes: [0][..].into(),
            sizes: [1][..].into(),
        };
        let moved = b.emit(gather, &[flat, origins]);
        Some(b.reshape(moved, &shape))
    });
    pair(&sorted, tangents.collect())
}
