//! What can be told of an attention's mask from the ops that make it.

use traxel_ir::{BinaryOp, Builder, Class, CompareOp, DType, Op, Var};

/// No sum of positions that are this small wraps.
pub(super) const FARTHEST: isize = 1 << 24;
/// The most ops in a row that are looked behind.
const DEPTH: usize = 8;

/// Whether `x` is known to be the same all along an axis.
pub(super) fn is_even(b: &Builder, x: Var, axis: usize) -> bool {
    is_even_along(b, x, Some(axis), DEPTH)
}

fn is_even_along(b: &Builder, x: Var, axis: Option<usize>, depth: usize) -> bool {
    let Some(axis) = axis.filter(|&axis| b.ty(x).shape[axis] > 1) else {
        return true;
    };
    if let Some((source, [axis, _])) = unmoved(b, x, [Some(axis), None]) {
        return is_even_along(b, source, axis, depth);
    }
    let Some((op, args)) = b.origin(x).filter(|_| depth > 0) else {
        return false;
    };
    if let Op::Iota { axis: counted, .. } = op {
        return *counted != axis;
    }
    matches!(op.class(), Class::Elementwise)
        && args
            .iter()
            .all(|&x| is_even_along(b, x, Some(axis), depth - 1))
}

/// Whether a mask is known to hold for the first keys and for no others, as `position < length`
/// does.
pub(super) fn is_prefix(b: &Builder, mask: Var) -> bool {
    is_prefix_along(b, mask, [None, Some(b.ty(mask).rank() - 1)], DEPTH)
}

fn is_prefix_along(b: &Builder, x: Var, axes: Axes, depth: usize) -> bool {
    if let Some((source, axes)) = unmoved(b, x, axes) {
        return is_prefix_along(b, source, axes, depth);
    }
    let Some((op, args)) = b.origin(x).filter(|_| depth > 0) else {
        return false;
    };
    if let Op::Binary(BinaryOp::And) = op {
        return args.iter().all(|&x| is_prefix_along(b, x, axes, depth - 1));
    }
    let Op::Compare(comparison) = op else {
        return false;
    };
    let [position, length] = match comparison {
        CompareOp::Lt | CompareOp::Le => [args[0], args[1]],
        CompareOp::Gt | CompareOp::Ge => [args[1], args[0]],
        CompareOp::Eq | CompareOp::Ne => return false,
    };
    matches!(affine(b, position, axes, DEPTH), Some([0, 1, _]))
        && is_even_along(b, length, axes[1], DEPTH)
}

/// The least and the most by which a key in `mask` is after its query, and any other conditions.
pub(super) fn band_of(b: &mut Builder, mask: Var) -> ([isize; 2], Option<Var>) {
    let shape = b.shape(mask);
    let rank = b.ty(mask).rank();
    let mut band = [-(shape[rank - 2] as isize), shape[rank - 1] as isize];
    let rest = without_band(b, mask, [Some(rank - 2), Some(rank - 1)], &mut band, DEPTH);
    (band, rest)
}

/// Undoes [`band_of`].
pub(super) fn within(b: &mut Builder, band: [isize; 2], rest: Var) -> Var {
    let shape = b.shape(rest);
    let [query, key] = [2, 1].map(|back| b.iota(DType::I32, &shape, shape.len() - back));
    let offsets = b.sub(key, query);
    let mut mask = rest;
    for (op, end) in [CompareOp::Ge, CompareOp::Le].into_iter().zip(band) {
        let inside = b.compare_scalar(op, offsets, end as i32);
        mask = b.binary(BinaryOp::And, mask, inside);
    }
    mask
}

/// Which of an array's axes count the queries and the keys.
type Axes = [Option<usize>; 2];

/// If `x` only repeats an array or changes its axes of size 1: that array, and its axes.
fn unmoved(b: &Builder, x: Var, axes: Axes) -> Option<(Var, Axes)> {
    let (op, &[source]) = b.origin(x)? else {
        return None;
    };
    let long_axes = |x: Var| {
        b.shape(x)
            .into_iter()
            .enumerate()
            .filter(|&(_, size)| size > 1)
    };
    let long_sizes = |x: Var| long_axes(x).map(|(_, size)| size);
    // An axis of `x`, and the same axis of `source`.
    let pairs: Vec<_> = if let Op::Broadcast { axes, .. } = op {
        axes.iter().copied().zip(0..).collect()
    } else if matches!(op, Op::Reshape(_)) && long_sizes(x).eq(long_sizes(source)) {
        let both = long_axes(x).zip(long_axes(source));
        both.map(|((outer, _), (inner, _))| (outer, inner))
            .collect()
    } else {
        return None;
    };
    let in_source = |axis: Option<usize>| {
        let (_, inner) = pairs.iter().find(|(outer, _)| Some(*outer) == axis)?;
        Some(*inner)
    };
    Some((source, axes.map(in_source)))
}

/// Narrows `band` by the conditions in the mask `x` that are bands, and gives any others.
fn without_band(
    b: &mut Builder,
    x: Var,
    axes: Axes,
    band: &mut [isize; 2],
    depth: usize,
) -> Option<Var> {
    let is_all = |b: &Builder, x: Var, flag| {
        b.constant(x)
            .is_some_and(|it| it.bytes().iter().all(|&byte| byte == flag))
    };
    if is_all(b, x, 1) {
        return None;
    }
    let Some((op, args)) = b.origin(x).filter(|_| depth > 0) else {
        return Some(x);
    };
    let op = op.clone();
    let args = args.to_vec();
    if let Some((source, axes)) = unmoved(b, x, axes) {
        return without_band(b, source, axes, band, depth - 1).map(|rest| b.emit(op, &[rest]));
    }
    if op == Op::Binary(BinaryOp::And) || op == Op::Select && is_all(b, args[2], 0) {
        let rests: Vec<_> = args[..2]
            .iter()
            .filter_map(|&x| without_band(b, x, axes, band, depth - 1))
            .collect();
        return rests
            .into_iter()
            .reduce(|x, y| b.binary(BinaryOp::And, x, y));
    }
    let Op::Compare(op) = op else { return Some(x) };
    let (sign, strict) = match op {
        CompareOp::Lt | CompareOp::Le => (1, op == CompareOp::Lt),
        CompareOp::Gt | CompareOp::Ge => (-1, op == CompareOp::Gt),
        CompareOp::Eq | CompareOp::Ne => return Some(x),
    };
    // It holds where this is at most 0.
    match combined(b, &args, axes, -1, DEPTH).map(|terms| terms.map(|term| term * sign)) {
        Some([-1, 1, rest]) => band[1] = band[1].min(-rest - isize::from(strict)),
        Some([1, -1, rest]) => band[0] = band[0].max(rest + isize::from(strict)),
        _ => return Some(x),
    }
    None
}

/// The integers `x` as a multiple of the query's position, one of the key's, and a constant.
fn affine(b: &Builder, x: Var, axes: Axes, depth: usize) -> Option<[isize; 3]> {
    if !matches!(b.ty(x).dtype, DType::I32 | DType::I64) || depth == 0 {
        return None;
    }
    if let Some((source, axes)) = unmoved(b, x, axes) {
        return affine(b, source, axes, depth - 1);
    }
    let (op, args) = b.origin(x)?;
    let [query, key, rest] = if let &Op::Iota { axis, .. } = op
        && axes.contains(&Some(axis))
    {
        let [query, key] = axes.map(|it| isize::from(it == Some(axis)));
        [query, key, 0]
    } else if let Op::Constant(literal) = op
        && literal.ty().count() == 1
    {
        [0, 0, literal.get(0).to_f64() as isize]
    } else if let Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub)) = op {
        let sign = if *op == BinaryOp::Add { 1 } else { -1 };
        combined(b, args, axes, sign, depth - 1)?
    } else {
        return None;
    };
    let is_small = query.abs().max(key.abs()) <= 1 && (-FARTHEST..=FARTHEST).contains(&rest);
    is_small.then_some([query, key, rest])
}

/// The first of two, plus `sign` times the second.
fn combined(
    b: &Builder,
    args: &[Var],
    axes: Axes,
    sign: isize,
    depth: usize,
) -> Option<[isize; 3]> {
    let x = affine(b, args[0], axes, depth)?;
    let y = affine(b, args[1], axes, depth)?;
    Some([0, 1, 2].map(|term| x[term] + sign * y[term]))
}
