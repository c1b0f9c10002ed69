//! What can be told of an attention's mask from the ops that make it.

use traxel_ir::{BinaryOp, Builder, CompareOp, DType, Op, Var};

/// No sum of positions that are this small wraps.
pub(super) const FARTHEST: isize = 1 << 24;
/// The most ops in a row that are looked behind.
const DEPTH: usize = 8;

/// Whether `x` is known to be the same all along an axis.
pub(super) fn is_even(b: &Builder, x: Var, axis: usize) -> bool {
    is_even_along(b, x, Some(axis), DEPTH)
}

fn is_even_along(b: &Builder, x: Var, axis: Option<usize>, depth: usize) -> bool {
    let Some(axis) = axis.filter(|&axis| b.ty(x).shape[axis] > 1) else { return true };
    if let Some((source, [axis, _])) = unmoved(b, x, [Some(axis), None]) {
        return is_even_along(b, source, axis, depth);
    }
    match b.origin(x).filter(|_| depth > 0) {
        Some((&Op::Iota { axis: own, .. }, _)) => own != axis,
        Some((
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Convert(_),
            args,
        )) => args.iter().all(|&x| is_even_along(b, x, Some(axis), depth - 1)),
        _ => false,
    }
}

/// Whether a mask is known to hold for the first keys and for no others, as `position < length` does.
pub(super) fn is_prefix(b: &Builder, mask: Var) -> bool {
    is_prefix_along(b, mask, [None, Some(b.ty(mask).rank() - 1)], DEPTH)
}

fn is_prefix_along(b: &Builder, x: Var, axes: Axes, depth: usize) -> bool {
    if let Some((source, axes)) = unmoved(b, x, axes) {
        return is_prefix_along(b, source, axes, depth);
    }
    match b.origin(x).filter(|_| depth > 0) {
        Some((Op::Binary(BinaryOp::And), args)) => {
            args.iter().all(|&x| is_prefix_along(b, x, axes, depth - 1))
        }
        Some((Op::Compare(CompareOp::Lt | CompareOp::Le), &[position, length]))
        | Some((Op::Compare(CompareOp::Gt | CompareOp::Ge), &[length, position])) => {
            matches!(affine(b, position, axes, DEPTH), Some([0, 1, _]))
                && is_even_along(b, length, axes[1], DEPTH)
        }
        _ => false,
    }
}

/// The least and the most by which a key in `mask` is after its query, and any other conditions.
pub(super) fn band_of(b: &mut Builder, mask: Var) -> ([isize; 2], Option<Var>) {
    let (shape, rank) = (b.shape(mask), b.ty(mask).rank());
    let mut band = [-(shape[rank - 2] as isize), shape[rank - 1] as isize];
    let rest = without_band(b, mask, [Some(rank - 2), Some(rank - 1)], &mut band, DEPTH);
    (band, rest)
}

/// Undoes [`band_of`].
pub(super) fn within(b: &mut Builder, band: [isize; 2], rest: Var) -> Var {
    let shape = b.shape(rest);
    let [query, key] = [2, 1].map(|back| b.iota(DType::I32, &shape, shape.len() - back));
    let offsets = b.sub(key, query);
    [CompareOp::Ge, CompareOp::Le].into_iter().zip(band).fold(rest, |mask, (op, end)| {
        let inside = b.compare_scalar(op, offsets, end as i32);
        b.binary(BinaryOp::And, mask, inside)
    })
}

/// Which of an array's axes count the queries and the keys.
type Axes = [Option<usize>; 2];

/// If `x` only repeats an array or changes its axes of size 1: that array, and its axes.
fn unmoved(b: &Builder, x: Var, axes: Axes) -> Option<(Var, Axes)> {
    let (op, &[source]) = b.origin(x)? else { return None };
    let long = |x: Var| b.shape(x).into_iter().enumerate().filter(|it| it.1 > 1);
    let pairs: Vec<_> = match op {
        Op::Broadcast { axes, .. } => axes.iter().copied().zip(0..).collect(),
        Op::Reshape(_) if long(x).map(|it| it.1).eq(long(source).map(|it| it.1)) => {
            long(x).zip(long(source)).map(|(outer, inner)| (outer.0, inner.0)).collect()
        }
        _ => return None,
    };
    Some((
        source,
        axes.map(|axis| pairs.iter().find(|pair| Some(pair.0) == axis).map(|pair| pair.1)),
    ))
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
        b.constant(x).is_some_and(|it| it.bytes().iter().all(|&byte| byte == flag))
    };
    if is_all(b, x, 1) {
        return None;
    }
    let Some((op, args)) =
        b.origin(x).filter(|_| depth > 0).map(|(op, args)| (op.clone(), args.to_vec()))
    else {
        return Some(x);
    };
    if let Some((source, axes)) = unmoved(b, x, axes) {
        return without_band(b, source, axes, band, depth - 1).map(|rest| b.emit(op, &[rest]));
    }
    if op == Op::Binary(BinaryOp::And) || op == Op::Select && is_all(b, args[2], 0) {
        let rests: Vec<_> =
            args[..2].iter().filter_map(|&x| without_band(b, x, axes, band, depth - 1)).collect();
        return rests.into_iter().reduce(|x, y| b.binary(BinaryOp::And, x, y));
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
    (matches!(b.ty(x).dtype, DType::I32 | DType::I64) && depth > 0).then_some(())?;
    if let Some((source, axes)) = unmoved(b, x, axes) {
        return affine(b, source, axes, depth - 1);
    }
    let along =
        |axis| axes.contains(&Some(axis)).then(|| axes.map(|it| isize::from(it == Some(axis))));
    let terms = match b.origin(x)? {
        (&Op::Iota { axis, .. }, _) => along(axis).map(|[query, key]| [query, key, 0]),
        (Op::Constant(it), _) if it.ty().count() == 1 => Some([0, 0, it.get(0).to_f64() as isize]),
        (Op::Binary(BinaryOp::Add), args) => combined(b, args, axes, 1, depth - 1),
        (Op::Binary(BinaryOp::Sub), args) => combined(b, args, axes, -1, depth - 1),
        _ => None,
    };
    terms.filter(|[query, key, rest]| {
        query.abs().max(key.abs()) <= 1 && (-FARTHEST..=FARTHEST).contains(rest)
    })
}

/// The first of two, plus `sign` times the second.
fn combined(
    b: &Builder,
    args: &[Var],
    axes: Axes,
    sign: isize,
    depth: usize,
) -> Option<[isize; 3]> {
    let (x, y) = (affine(b, args[0], axes, depth)?, affine(b, args[1], axes, depth)?);
    Some([0, 1, 2].map(|term| x[term] + sign * y[term]))
}
