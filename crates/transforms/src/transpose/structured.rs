//! The transposes of ops that move or combine elements.

use super::Step;
use crate::tiles::Tiles;
use traxel_ir::{Builder, CompareOp, Conv, DType, Dims, Dot, Op, Padding, Range, ReduceOp, Result};
use traxel_ir::{ScatterOp, Type, Var, Window};

/// The permutation that undoes `order`.
pub(super) fn inverse(order: &[usize]) -> Dims {
    let mut inverse: Dims = (0..order.len()).collect();
    inverse.sort_by_key(|&i| order[i]);
    inverse
}

/// Zeros of `shape`, with `x` where a slice by `ranges` would read.
pub(super) fn unslice(b: &mut Builder, x: Var, ranges: &[Range], shape: &[usize]) -> Var {
    let padding = ranges.iter().zip(shape).map(|(range, size)| {
        let interior = if range.count() > 1 { range.step - 1 } else { 0 };
        let open = Padding {
            low: range.start,
            high: 0,
            interior,
        };
        Padding {
            high: size - open.apply(range.count()),
            ..open
        }
    });
    b.pad(x, padding.collect(), 0)
}

impl Step<'_> {
    pub(super) fn pad(&mut self, padding: &[Padding], ct: Var) {
        let shape = &self.ty(0).shape;
        let ranges = padding.iter().zip(shape).map(|(padding, &size)| Range {
            start: padding.low,
            end: padding.apply(size) - padding.high,
            step: padding.interior + 1,
        });
        self.give(0, |b| b.slice(ct, ranges.collect()));
        self.give(1, |b| {
            let inside = b.full(&Type::new(DType::Bool, shape), 0);
            let outside = b.pad(inside, padding.to_vec(), 1);
            let terms = b.mask(outside, ct);
            b.reduce(ReduceOp::Sum, terms, &(0..shape.len()).collect::<Dims>())
        });
    }

    pub(super) fn concat(&mut self, axis: usize, ct: Var) {
        let mut start = 0;
        for operand in 0..self.instruction.args.len() {
            let range = Range::new(start, start + self.ty(operand).shape[axis]);
            self.give(operand, |b| b.slice_axis(ct, axis, range));
            start = range.end;
        }
    }

    /// Scatters into the sum so far, so that reading one row in each step of a loop costs one row.
    pub(super) fn gather(&mut self, axes: &[usize], ct: Var) -> Result<()> {
        let indices = self.known(1)?;
        let so_far = self.take(0);
        let op = Op::Scatter {
            op: ScatterOp::Add,
            axes: axes.into(),
        };
        let ct = self.b.convert(ct, self.b.ty(so_far).dtype);
        self.give(0, |b| b.emit(op, &[so_far, indices, ct]));
        Ok(())
    }

    pub(super) fn scatter(&mut self, op: ScatterOp, axes: &[usize], ct: Var) -> Result<()> {
        let x = self.ty(0);
        let indices = self.known(1)?;
        let updates = self.ty(2);
        let (batch, sizes) = updates.shape.split_at(updates.rank() - x.rank());
        let read = |b: &mut Builder, x| {
            b.emit(
                Op::Gather {
                    axes: axes.into(),
                    sizes: sizes.into(),
                },
                &[x, indices],
            )
        };
        let write = |b: &mut Builder, x, blocks| {
            b.emit(
                Op::Scatter {
                    op,
                    axes: axes.into(),
                },
                &[x, indices, blocks],
            )
        };
        let blocks: usize = batch.iter().product();
        self.give(2, |b| {
            let all = read(b, ct);
            if op == ScatterOp::Add || blocks <= 1 {
                return all;
            }
            // Blocks may overlap. Writing each one's number shows which of them is left.
            let numbers = b.iota(DType::I32, &[blocks], 0);
            let numbers = b.reshape(numbers, batch);
            let numbers = b.broadcast(numbers, &updates.shape, &(0..batch.len()).collect::<Dims>());
            let blank = b.full(&x.with_dtype(DType::I32), 0);
            let written = write(b, blank, numbers);
            let left = read(b, written);
            let wins = b.compare(CompareOp::Eq, left, numbers);
            b.mask(wins, all)
        });
        self.give(0, |b| {
            if op == ScatterOp::Add {
                return ct;
            }
            let zeros = b.full(updates, 0);
            write(b, ct, zeros)
        });
        Ok(())
    }

    /// Each element gets the sum over the windows that hold it.
    pub(super) fn sum_pool(&mut self, windows: &[Window], ct: Var) {
        let shape = &self.ty(0).shape;
        let positions = self.b.shape(ct);
        if positions.contains(&0) {
            return;
        }
        let padded: Dims = windows
            .iter()
            .zip(shape)
            .map(|(w, size)| w.low + size + w.high)
            .collect();
        self.give(0, |b| {
            let sums = if let Some(tiles) = Tiles::new(windows, &positions) {
                let repeated = tiles.repeat(b, ct);
                let covered = b.reshape(repeated, &tiles.covered);
                let ranges = Range::whole(&tiles.covered);
                unslice(b, covered, &ranges, &padded)
            } else {
                let padding = windows
                    .iter()
                    .zip(&positions)
                    .zip(&padded)
                    .map(|((w, n), size)| {
                        let high = size - ((n - 1) * w.stride + 1);
                        Padding {
                            low: w.span() - 1,
                            high,
                            interior: w.stride - 1,
                        }
                    });
                let starts = b.pad(ct, padding.collect(), 0);
                let dense = windows.iter().map(|w| Window {
                    stride: 1,
                    low: 0,
                    high: 0,
                    ..*w
                });
                b.emit(
                    Op::Pool {
                        op: ReduceOp::Sum,
                        windows: dense.collect(),
                    },
                    &[starts],
                )
            };
            let inside = windows
                .iter()
                .zip(shape)
                .map(|(w, size)| Range::new(w.low, w.low + size));
            b.slice(sums, inside.collect())
        });
    }

    /// Contracts the cotangent with the known operand over that one's free axes.
    pub(super) fn dot(&mut self, dot: &Dot, ct: Var) -> Result<()> {
        let (side, factor) = self.factor()?;
        let other = 1 - side;
        let free = [0, 1].map(|side| dot.free(side, self.ty(side).rank()));
        let batch = dot.batch[0].len();
        let start = batch + if other == 1 { free[0].len() } else { 0 };
        let mut product = Dot {
            batch: [(0..batch).collect(), dot.batch[other].clone()],
            contract: [
                (start..start + free[other].len()).collect(),
                free[other].clone(),
            ],
            precision: dot.precision,
        };
        // The axes that were contracted come back in the order that the known operand has them.
        let restored: Dims = inverse(&dot.contract[other])
            .iter()
            .map(|&pair| dot.contract[side][pair])
            .collect();
        let mut order = [&dot.batch[side][..], &free[side], &restored].concat();
        let swapped = [&dot.batch[side][..], &restored, &free[side]].concat();
        let mut operands = [ct, factor];
        if !order.is_sorted() && swapped.is_sorted() {
            order = swapped;
            operands.reverse();
            product.batch.reverse();
            product.contract.reverse();
        }
        self.give(side, |b| {
            let result = b.emit(Op::Dot(product.into()), &operands);
            b.transpose(result, &inverse(&order))
        });
        Ok(())
    }

    pub(super) fn conv(&mut self, conv: &Conv, ct: Var) -> Result<()> {
        let (side, factor) = self.factor()?;
        let role = conv.role.operands()[side];
        let operands = role
            .operands()
            .map(|role| if role == conv.role { ct } else { factor });
        self.give(side, |b| {
            b.emit(
                Op::Conv(
                    Conv {
                        role,
                        ..conv.clone()
                    }
                    .into(),
                ),
                &operands,
            )
        });
        Ok(())
    }
}
