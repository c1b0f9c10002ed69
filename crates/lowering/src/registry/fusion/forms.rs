//! Rewrites a large reduction so that it goes along the last axis alone, or along others only, and
//! leaves the rest of its axes to a small one. A pool becomes elementwise ops on slices.

use super::{GOOD_WIDTH, LEAST_ELEMENTS, LEAST_WIDTH};
use std::collections::HashSet;
use traxel_ir::{Builder, Class, DType, Op, Padding, Range, ReduceOp, Var, Window};

/// A lone row of more than this many elements is cut up, for the threads.
const LONG_ROW: usize = 1 << 16;
/// A reshape is taken back through at most this many ops in a row.
const DEPTH: usize = 5;
/// The most elements in a window of a pool that is written out.
const MOST_TAPS: usize = 25;

/// The values whose extremes are taken. Each must be computed only once: a copy could differ in its
/// last bit, and then nowhere equal its largest, or exceed it. A like value of another body is only
/// stored needlessly.
pub(super) type Pinned = HashSet<Var>;

pub(super) fn rule(
    b: &mut Builder,
    pinned: &mut Pinned,
    op: &Op,
    args: &[Var],
) -> Option<Vec<Var>> {
    if let &Op::Iota { ref ty, axis } = op
        && ty.rank() > 1
        && ty.count() >= LEAST_ELEMENTS
    {
        // The kernel reads the short one.
        let short = b.iota(ty.dtype, &[ty.shape[axis]], 0);
        return Some(vec![b.broadcast(short, &ty.shape, &[axis])]);
    }
    if let Op::Pool { op, windows } = op {
        return Some(vec![pooled(b, *op, windows, args[0])?]);
    }
    let &Op::Reduce { op, ref axes } = op else {
        return None;
    };
    // A product's overflows depend on its order.
    if op == ReduceOp::Prod {
        return None;
    }
    let mut x = args[0];
    let mut shape = b.shape(args[0]).to_vec();
    if b.ty(x).count() < LEAST_ELEMENTS {
        return None;
    }
    if op != ReduceOp::Sum {
        pinned.extend([x, b.unmoved(x)]);
    }
    // As in a group norm, a short last axis waits until a long one that lies apart from it is gone.
    let joined = axes
        .iter()
        .rev()
        .zip((0..shape.len()).rev())
        .take_while(|it| *it.0 == it.1)
        .count();
    let (early, late) = axes.split_at(axes.len() - joined);
    let size = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product::<usize>();
    if joined > 0
        && size(late) < GOOD_WIDTH
        && size(early) >= GOOD_WIDTH
        && let Some(partial) = rule(
            b,
            pinned,
            &Op::Reduce {
                op,
                axes: early.into(),
            },
            args,
        )
    {
        let late: Vec<_> = late.iter().map(|axis| axis - early.len()).collect();
        return Some(vec![b.reduce(op, partial[0], &late)]);
    }
    let kept: Vec<_> = (0..shape.len())
        .filter(|axis| !axes.contains(axis))
        .map(|axis| shape[axis])
        .collect();
    let mut is_gone: Vec<_> = (0..shape.len()).map(|axis| axes.contains(&axis)).collect();

    // The last axis takes in its neighbours, while it would leave much of a vector idle.
    while let [.., before, last] = shape[..] {
        let rank = shape.len();
        let are_alike = is_gone[rank - 2] == is_gone[rank - 1];
        let is_short = last < GOOD_WIDTH && !last.is_multiple_of(16);
        if !(before == 1 || last == 1 || are_alike && is_short) {
            break;
        }
        is_gone.remove(if last == 1 { rank - 1 } else { rank - 2 });
        shape.splice(rank - 2.., [before * last]);
    }
    if let [length @ (LONG_ROW..)] = shape[..]
        && let Some(width) = (256..=4096)
            .rev()
            .find(|&width| length.is_multiple_of(width))
    {
        shape = vec![length / width, width];
        is_gone = vec![is_gone[0]; 2];
    }
    let last = shape.len() - 1;
    if shape[last] < LEAST_WIDTH {
        return None;
    }

    x = reshaped(b, pinned, x, &shape, DEPTH);
    if is_gone[last] {
        x = b.reduce(op, x, &[last]);
    }
    let others = Vec::from_iter((0..last).filter(|&axis| is_gone[axis]));
    x = b.reduce(op, x, &others);
    Some(vec![b.reshape(x, &kept)])
}

/// A pool of small windows that leave the last axis alone, as an op on a slice for each tap.
fn pooled(b: &mut Builder, op: ReduceOp, windows: &[Window], x: Var) -> Option<Var> {
    let ty = b.ty(x).clone();
    let taps = windows
        .iter()
        .try_fold(1usize, |taps, it| taps.checked_mul(it.size))?;
    let is_large = ty.count() >= LEAST_ELEMENTS && *ty.shape.last()? >= LEAST_WIDTH;
    let is_known = matches!(ty.dtype, DType::F32 | DType::Bf16 | DType::F16);
    let mut sizes = windows.iter().zip(&ty.shape);
    let has_room = sizes.all(|(it, size)| it.low.max(it.high) < it.size && it.span() <= *size);
    if !is_large || !is_known || !has_room || taps > MOST_TAPS || *windows.last()? != Window::UNIT {
        return None;
    }
    let padding = windows.iter().map(|it| Padding {
        low: it.low,
        high: it.high,
        interior: 0,
    });
    let x = b.pad(x, padding.collect(), op.identity(ty.dtype));
    let padded = b.shape(x);
    let mut total = None;
    for mut tap in 0..taps {
        let mut ranges = Range::whole(&padded);
        for (range, window) in ranges.iter_mut().zip(windows).rev() {
            range.start = tap % window.size * window.dilation;
            range.end = range.end - window.span() + range.start + 1;
            range.step = window.stride;
            tap /= window.size;
        }
        let term = b.slice(x, ranges);
        total = Some(total.map_or(term, |so_far| b.binary(op.binary(), so_far, term)));
    }
    total
}

/// `x` in another shape. Elementwise ops are done in that one, so that their results need not be
/// stored.
fn reshaped(b: &mut Builder, pinned: &Pinned, x: Var, shape: &[usize], depth: usize) -> Var {
    let is_free = depth > 0 && !pinned.contains(&x);
    let changes_width = b.ty(x).shape.last() != shape.last();
    if is_free
        && changes_width
        && let Some((op, args)) = b.origin(x)
    {
        let op = op.clone();
        let args = args.to_vec();
        if let Class::Elementwise = op.class() {
            // A value that is compared, perhaps with one of its own elements, is computed only
            // once.
            let depth = if matches!(op, Op::Compare(_)) {
                0
            } else {
                depth - 1
            };
            let args: Vec<_> = args
                .iter()
                .map(|&x| reshaped(b, pinned, x, shape, depth))
                .collect();
            return b.emit(op, &args);
        }
        if let Op::Broadcast { axes, .. } = &op
            && let Some(rows) = repeated(b, args[0], axes, &b.shape(x), shape)
        {
            return rows;
        }
    }
    b.reshape(x, shape)
}

/// `small`, on these axes of `whole`, in a `shape` that joins the last axes of that. It is repeated
/// in memory only along those.
fn repeated(
    b: &mut Builder,
    small: Var,
    axes: &[usize],
    whole: &[usize],
    shape: &[usize],
) -> Option<Var> {
    let (&width, leading) = shape.split_last()?;
    let (before, within) = axes.split_at(axes.partition_point(|&axis| axis < leading.len()));
    if !whole.starts_with(leading) || within.is_empty() || before.len() >= leading.len() {
        return None;
    }
    let sizes: Vec<_> = before.iter().map(|&axis| shape[axis]).collect();
    let moved = within
        .iter()
        .map(|axis| axis - leading.len() + before.len());
    let places: Vec<_> = (0..before.len()).chain(moved).collect();
    let rows = b.broadcast(small, &[&sizes, &whole[leading.len()..]].concat(), &places);
    let rows = b.reshape(rows, &[&sizes[..], &[width]].concat());
    Some(b.broadcast(rows, shape, &[before, &[leading.len()]].concat()))
}
