//! The derivative of a maximum or minimum pool, in ordinary ops.
//!
//! XLA's select-and-scatter is slow on a CPU and has no derivative of its own. Here each window's
//! winner is a small index, and the tangent is a masked sum, whose transpose fuses into one loop.

use super::{Dual, sum};
use crate::tiles::Tiles;
use traxel_ir::{BinaryOp, Builder, CompareOp, DType, Dims, Padding, Range, ReduceOp, Type};
use traxel_ir::{Call, CallKind, Op, Program, Scan, UnaryOp, Var, Window};

/// Up to this many elements, a chain of selects over strided slices beats a reduction.
const SMALL_WINDOW: usize = 16;
/// Beyond this many, a chain takes seconds to compile, and a loop takes its place.
const LONGEST_CHAIN: usize = 27;

/// The tangent of `y`, the pool of `x`: that of each window's first extreme. As in JAX, a NaN
/// takes over from the elements before it, and gives way to the next one.
pub(super) fn extreme(
    b: &mut Builder,
    op: ReduceOp,
    windows: &[Window],
    x: Dual,
    y: Var,
) -> Option<Var> {
    let t = x
        .tangent
        .filter(|_| b.ty(y).count() > 0 && b.ty(x.primal).count() > 0)?;
    let args = [x.primal, t];
    let positions = b.shape(y);
    // Where windows overlap, that loop would find each winner many times over, so there is a
    // kernel.
    if let [batch @ .., rows, columns, Window::UNIT] = windows
        && batch.iter().all(|window| *window == Window::UNIT)
        && Tiles::new(windows, &positions).is_none()
    {
        let body = Program::build(b.types(&args), |b, params| {
            Ok(Vec::from_iter(of_winners(
                b,
                op,
                windows,
                [params[0], params[1]],
                &positions,
            )))
        });
        let kind = CallKind::PoolTangent {
            op,
            windows: [*rows, *columns].into(),
            transposed: false,
        };
        let body = body.expect("building cannot fail").into();
        return Some(b.emit(
            Op::Call(Call {
                name: "pool_tangent",
                kind,
                body,
            }),
            &args,
        ));
    }
    of_winners(b, op, windows, args, &positions)
}

fn of_winners(
    b: &mut Builder,
    op: ReduceOp,
    windows: &[Window],
    [x, t]: [Var; 2],
    positions: &[usize],
) -> Option<Var> {
    let padding = windows.iter().map(|w| Padding {
        low: w.low,
        high: w.high,
        interior: 0,
    });
    let inside = inside(b, windows, &b.shape(x));
    // So padding at the start gives way even to an infinity.
    let x = b.pad(x, padding.clone().collect(), f64::NAN);
    let t = b.pad(t, padding.collect(), 0);
    let size = windows.iter().map(|window| window.size).product();
    let dtype = if size < 256 { DType::U8 } else { DType::I32 };
    let pool = Pool {
        op,
        windows,
        positions,
        size,
        dtype,
        inside,
    };

    let Some(tiles) = Tiles::new(windows, pool.positions) else {
        if size > LONGEST_CHAIN && b.shape(t).iter().all(|&size| i32::try_from(size).is_ok()) {
            return Some(pool.gathered(b, x, t));
        }
        let winners = pool.winners(b, x);
        let mut total = None;
        for offset in 0..size {
            let wins = b.compare_scalar(CompareOp::Eq, winners, offset);
            let elements = pool.elements(b, t, offset);
            let term = b.mask(wins, elements);
            total = sum(b, total, Some(term));
        }
        return total;
    };

    let offsets = tiles.offsets(b, dtype);
    let winners = if size <= SMALL_WINDOW {
        pool.winners(b, x)
    } else {
        pool.tile_winners(b, x, &tiles)
    };
    let winners = tiles.repeat(b, winners);
    let wins = b.compare(CompareOp::Eq, winners, offsets);
    let elements = tiles.cut(b, t);
    let terms = b.mask(wins, elements);
    Some(b.reduce(ReduceOp::Sum, terms, &tiles.within))
}

/// Which elements of a padded array of this shape are not padding, if any are.
fn inside(b: &mut Builder, windows: &[Window], shape: &[usize]) -> Option<Var> {
    let padded: Dims = windows
        .iter()
        .zip(shape)
        .map(|(w, size)| w.low + size + w.high)
        .collect();
    let along = |axis: usize| {
        let Window { low, high, .. } = windows[axis];
        let line = (low + high > 0).then(|| b.full(&Type::new(DType::Bool, &[shape[axis]]), 1))?;
        let line = b.pad(
            line,
            vec![Padding {
                low,
                high,
                interior: 0,
            }],
            0,
        );
        Some(b.broadcast(line, &padded, &[axis]))
    };
    let masks: Vec<_> = (0..shape.len()).filter_map(along).collect();
    masks
        .into_iter()
        .reduce(|x, y| b.binary(BinaryOp::And, x, y))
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
        let ranges = self
            .windows
            .iter()
            .zip(self.positions)
            .map(|(window, positions)| {
                inner /= window.size;
                let start = offset / inner % window.size * window.dilation;
                Range {
                    start,
                    end: start + (positions - 1) * window.stride + 1,
                    step: window.stride,
                }
            });
        b.slice(padded, ranges.collect())
    }

    /// Whether the best element so far stays so, beside the next.
    fn holds(&self, b: &mut Builder, best: Var, next: Var, inside: Option<Var>) -> Var {
        let at_least = if self.op == ReduceOp::Max {
            CompareOp::Ge
        } else {
            CompareOp::Le
        };
        let holds = b.compare(at_least, best, next);
        let Some(inside) = inside else { return holds };
        let is_padding = b.unary(UnaryOp::Not, inside);
        b.binary(BinaryOp::Or, holds, is_padding)
    }

    /// How far the elements at these offsets are from their windows' first, along each axis.
    fn distances(&self, b: &mut Builder, offsets: Var) -> Vec<Var> {
        let mut inner = self.size;
        let along = |window: &Window| {
            inner /= window.size;
            let tap = b.binary_scalar(BinaryOp::Div, offsets, inner);
            let tap = b.binary_scalar(BinaryOp::Rem, tap, window.size);
            b.binary_scalar(BinaryOp::Mul, tap, window.dilation)
        };
        self.windows.iter().map(along).collect()
    }

    /// The tangent, gathered from where a loop over the offsets finds the winners.
    fn gathered(&self, b: &mut Builder, padded: Var, tangent: Var) -> Var {
        let rank = self.windows.len();
        let offsets = b.iota(DType::I32, &[self.size, 1], 0);
        let nan = b.full(&b.ty(padded).with_shape(self.positions), f64::NAN);
        let first = b.full(&Type::new(DType::I32, self.positions), 0);
        let arrays: Vec<_> = [padded].into_iter().chain(self.inside).collect();
        let operands = [&arrays[..], &[nan, first, offsets]].concat();
        let mut types = b.types(&operands);
        types[operands.len() - 1] = Type::new(DType::I32, &[1]);
        let body = Program::build(types, |b, params| {
            let (arrays, &[best, winners, offset]) = params.split_last_chunk().expect("three more");
            let distances = self.distances(b, offset);
            let starts = b.concat(&distances, 0);
            let reach =
                |(window, positions): (&Window, &usize)| (positions - 1) * window.stride + 1;
            let sizes: Dims = self.windows.iter().zip(self.positions).map(reach).collect();
            let mut arrays = arrays.iter().map(|&x| {
                let block = b.emit(
                    Op::Gather {
                        axes: (0..rank).collect(),
                        sizes: sizes.clone(),
                    },
                    &[x, starts],
                );
                self.elements(b, block, 0)
            });
            let next = arrays.next().expect("the array");
            let inside = arrays.next();
            let holds = self.holds(b, best, next, inside);
            let offset = b.reshape(offset, &[]);
            let challenger = b.broadcast(offset, self.positions, &[]);
            Ok(vec![
                b.select(holds, best, next),
                b.select(holds, winners, challenger),
            ])
        });
        let body = body.expect("building cannot fail").into();
        let constants = arrays.len();
        let scan = Scan {
            body,
            constants,
            carries: 2,
            length: self.size,
            reverse: false,
            unroll: 1,
        };
        let winners = b.apply(Op::Scan(scan), &operands)[1];
        let column = [self.positions, &[1]].concat();

        let winners = b.reshape(winners, &column);
        let mut places = self.distances(b, winners);
        for (axis, place) in places.iter_mut().enumerate() {
            let position = b.iota(DType::I32, &column, axis);
            let start = b.binary_scalar(BinaryOp::Mul, position, self.windows[axis].stride);
            *place = b.add(start, *place);
        }
        let places = b.concat(&places, rank);
        let elements = b.emit(
            Op::Gather {
                axes: (0..rank).collect(),
                sizes: vec![1; rank].into(),
            },
            &[tangent, places],
        );
        b.reshape(elements, self.positions)
    }

    /// The offset of every window's first extreme.
    fn winners(&self, b: &mut Builder, padded: Var) -> Var {
        let mut best = self.elements(b, padded, 0);
        let mut winners = b.full(&b.ty(best).with_dtype(self.dtype), 0);
        for offset in 1..self.size {
            let next = self.elements(b, padded, offset);
            let inside = self.inside.map(|inside| self.elements(b, inside, offset));
            let holds = self.holds(b, best, next, inside);
            let challenger = b.full_like(winners, offset);
            winners = b.select(holds, winners, challenger);
            best = b.select(holds, best, next);
        }
        winners
    }

    /// The offset of every tile's winner, by reductions: the first extreme after a tile's last NaN,
    /// or else that NaN.
    fn tile_winners(&self, b: &mut Builder, padded: Var, tiles: &Tiles) -> Var {
        let elements = tiles.cut(b, padded);
        let offsets = tiles.offsets(b, self.dtype);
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
        let found = b.compare_scalar(CompareOp::Lt, first, self.size);
        let last_nan = b.binary_scalar(BinaryOp::Sub, start, 1);
        b.select(found, first, last_nan)
    }
}
