//! The derivative of a maximum or minimum pool, in ordinary ops.
//!
//! XLA's select-and-scatter is slow on a CPU and has no derivative of its own. Here each window's
//! winner is a small index, and the tangent is a masked sum, whose transpose fuses into one loop.

use super::{Dual, sum};
use crate::tiles::Tiles;
use traxel_ir::{BinaryOp, Builder, CompareOp, DType, Dims, Padding, Range, ReduceOp, Type};
use traxel_ir::{UnaryOp, Var, Window};

/// Up to this many elements, a chain of selects over strided slices beats a reduction.
const SMALL_WINDOW: usize = 16;

/// The tangent of `y`, the pool of `x`: that of each window's first extreme. As in JAX, a NaN
/// takes over from the elements before it, and gives way to the next one.
pub(super) fn extreme(
    b: &mut Builder,
    op: ReduceOp,
    windows: &[Window],
    x: Dual,
    y: Var,
) -> Option<Var> {
    let t = x.tangent.filter(|_| b.ty(y).count() > 0 && b.ty(x.primal).count() > 0)?;
    let padding = windows.iter().map(|w| Padding { low: w.low, high: w.high, interior: 0 });
    let inside = inside(b, windows, &b.shape(x.primal));
    // So padding at the start gives way even to an infinity.
    let (x, t) =
        (b.pad(x.primal, padding.clone().collect(), f64::NAN), b.pad(t, padding.collect(), 0));
    let size = windows.iter().map(|window| window.size).product();
    let dtype = if size < 256 { DType::U8 } else { DType::I32 };
    let pool = Pool { op, windows, positions: &b.shape(y), size, dtype, inside };

    let Some(tiles) = Tiles::new(windows, pool.positions) else {
        let winners = pool.winners(b, x);
        return (0..size).fold(None, |total, offset| {
            let wins = b.compare_scalar(CompareOp::Eq, winners, offset);
            let elements = pool.elements(b, t, offset);
            let term = b.mask(wins, elements);
            sum(b, total, Some(term))
        });
    };

    let offsets = tiles.offsets(b, dtype);
    let winners =
        if size <= SMALL_WINDOW { pool.winners(b, x) } else { pool.tile_winners(b, x, &tiles) };
    let winners = tiles.repeat(b, winners);
    let wins = b.compare(CompareOp::Eq, winners, offsets);
    let elements = tiles.cut(b, t);
    let terms = b.mask(wins, elements);
    Some(b.reduce(ReduceOp::Sum, terms, &tiles.within))
}

/// Which elements of a padded array of this shape are not padding, if any are.
fn inside(b: &mut Builder, windows: &[Window], shape: &[usize]) -> Option<Var> {
    let padded: Dims = windows.iter().zip(shape).map(|(w, size)| w.low + size + w.high).collect();
    let along = |axis: usize| {
        let Window { low, high, .. } = windows[axis];
        let line = (low + high > 0).then(|| b.full(&Type::new(DType::Bool, &[shape[axis]]), 1))?;
        let line = b.pad(line, vec![Padding { low, high, interior: 0 }], 0);
        Some(b.broadcast(line, &padded, &[axis]))
    };
    let masks: Vec<_> = (0..shape.len()).filter_map(along).collect();
    masks.into_iter().reduce(|x, y| b.binary(BinaryOp::And, x, y))
}

struct Pool<'a> {
    op: ReduceOp,
    windows: &'a [Window],
    /// The result's shape.
    positions: &'a [usize],
    /// The number of elements in a window.
    size: usize,
    /// A type that holds a window's size.
    dtype: DType,
    inside: Option<Var>,
}

impl Pool<'_> {
    /// Every window's element at a row-major `offset`.
    fn elements(&self, b: &mut Builder, padded: Var, offset: usize) -> Var {
        let mut inner = self.size;
        let ranges = self.windows.iter().zip(self.positions).map(|(window, positions)| {
            inner /= window.size;
            let start = offset / inner % window.size * window.dilation;
            Range { start, end: start + (positions - 1) * window.stride + 1, step: window.stride }
        });
        b.slice(padded, ranges.collect())
    }

    /// The offset of every window's first extreme.
    fn winners(&self, b: &mut Builder, padded: Var) -> Var {
        let at_least = if self.op == ReduceOp::Max { CompareOp::Ge } else { CompareOp::Le };
        let mut best = self.elements(b, padded, 0);
        let mut winners = b.full(&b.ty(best).with_dtype(self.dtype), 0);
        for offset in 1..self.size {
            let next = self.elements(b, padded, offset);
            let mut holds = b.compare(at_least, best, next);
            if let Some(inside) = self.inside {
                let inside = self.elements(b, inside, offset);
                let is_padding = b.unary(UnaryOp::Not, inside);
                holds = b.binary(BinaryOp::Or, holds, is_padding);
            }
            let challenger = b.full_like(winners, offset);
            winners = b.select(holds, winners, challenger);
            best = b.select(holds, best, next);
        }
        winners
    }

    /// The same by reductions: the first extreme after a tile's last NaN, or else that NaN.
    fn tile_winners(&self, b: &mut Builder, padded: Var, tiles: &Tiles) -> Var {
        let (elements, offsets) = (tiles.cut(b, padded), tiles.offsets(b, self.dtype));
        let is_number = b.compare(CompareOp::Eq, elements, elements);
        let mut is_nan = b.unary(UnaryOp::Not, is_number);
        if let Some(inside) = self.inside {
            let inside = tiles.cut(b, inside);
            is_nan = b.binary(BinaryOp::And, is_nan, inside);
        }
        let ends = b.binary_scalar(BinaryOp::Add, offsets, 1);
        let ends = b.mask(is_nan, ends);
        let start = b.reduce(ReduceOp::Max, ends, &tiles.within);
        let starts = tiles.repeat(b, start);
        let follows = b.compare(CompareOp::Ge, offsets, starts);
        let competes = b.binary(BinaryOp::And, follows, is_number);

        let worst = b.full_like(elements, self.op.identity(b.ty(elements).dtype));
        let rivals = b.select(competes, elements, worst);
        let extremes = b.reduce(self.op, rivals, &tiles.within);
        let extremes = tiles.repeat(b, extremes);
        let attains = b.compare(CompareOp::Eq, elements, extremes);
        let wins = b.binary(BinaryOp::And, attains, follows);
        let none = b.full_like(offsets, self.size);
        let candidates = b.select(wins, offsets, none);
        let first = b.reduce(ReduceOp::Min, candidates, &tiles.within);
        let (found, last_nan) = (
            b.compare_scalar(CompareOp::Lt, first, self.size),
            b.binary_scalar(BinaryOp::Sub, start, 1),
        );
        b.select(found, first, last_nan)
    }
}
