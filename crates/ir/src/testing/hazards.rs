//! Random forms that compilers merge, run in place or hand to a kernel, and so may get wrong.

use super::generator::{Generator, Value, vars};
use crate::{BinaryOp, DType, Dims, Domain, Literal, Op, Range, ReduceOp, Scalar, ScatterOp, Type};

impl Generator<'_> {
    /// Starts along an axis of about `size`, some of them out of range. Some are constants.
    pub(super) fn starts(&mut self, shape: &[usize], size: usize) -> Value {
        let ty = Type::new(DType::I32, shape);
        let start = |_| Scalar::Int(self.rng.below(size + 4) as i128 - 2);
        let starts: Vec<_> = (0..ty.count()).map(start).collect();
        let mut var = self
            .b
            .emit(Op::Constant(Literal::from_scalars(ty, starts)), &[]);
        if !self.rng.one_in(3) {
            let offsets = self.indices(shape).var;
            var = self.b.add(var, offsets);
        }
        Value { var, exact: true }
    }

    fn apply(&mut self, op: Op, args: &[Value]) -> Value {
        let var = self.b.emit(op, &vars(args));
        Value {
            var,
            exact: args.iter().all(|arg| arg.exact),
        }
    }

    /// `x` in another shape or layout, which may share its memory.
    fn alias(&mut self, x: Value) -> Value {
        let ty = self.ty(x);
        let op = match self.rng.below(5) {
            0 => Op::Reshape(ty.with_axis(self.rng.below(ty.rank() + 1), 1).shape),
            1 => Op::Reshape([ty.count()][..].into()),
            2 => Op::Transpose(self.rng.permutation(ty.rank())),
            _ => return x,
        };
        self.apply(op, &[x])
    }

    /// One place in an array of `shape`: the axes with a start, those starts, and a block's sizes.
    fn place(&mut self, shape: &[usize]) -> (Dims, Value, Dims) {
        let mut axes = self.rng.permutation(shape.len());
        axes.truncate(1 + self.rng.below(2));
        let mut sizes = Dims::from(shape);
        let mut room = 0;
        for &axis in &axes {
            let cut = if self.rng.one_in(2) {
                1
            } else {
                self.rng.below(shape[axis])
            };
            sizes[axis] = (shape[axis] - cut).max(1);
            room = room.max(cut);
        }
        let starts = self.starts(&[axes.len()], room);
        (axes, starts, sizes)
    }

    fn with_elements(&mut self) -> Option<Value> {
        self.any(Domain::Any, false)
            .filter(|&x| self.ty(x).count() > 0 && self.ty(x).rank() > 0)
    }

    /// Writes a block that comes from an array back into it, somewhere else.
    pub(super) fn overlapping_update(&mut self) -> Option<()> {
        let x = self.with_elements()?;
        let target = self.alias(x);
        let shape = self.ty(target).shape;
        let (axes, starts, sizes) = self.place(&shape);
        let mut block = match self.rng.below(3) {
            0 => Value {
                var: self.resize(x.var, &sizes),
                ..x
            },
            1 => self.apply(Op::Slice(Range::whole(&sizes)), &[target]),
            _ => {
                let from = self.starts(&[axes.len()], 3);
                self.apply(
                    Op::Gather {
                        axes: axes.clone(),
                        sizes,
                    },
                    &[target, from],
                )
            }
        };
        if self.rng.one_in(4) {
            let axes = self.rng.axes(shape.len());
            block = self.apply(Op::Reverse(axes), &[block]);
        }
        let op = self
            .rng
            .choose(&[ScatterOp::Set, ScatterOp::Set, ScatterOp::Max]);
        let updated = self.apply(Op::Scatter { op, axes }, &[target, starts, block]);
        let result = self.alias(updated);
        self.pool.push(result);
        Some(())
    }

    /// Reads or writes a block of a block, or of an array that is joined to itself as in a roll.
    pub(super) fn nested_slice(&mut self) -> Option<()> {
        let mut x = self.with_elements()?;
        if self.rng.one_in(3) {
            let axis = self.rng.below(self.ty(x).rank());
            x = self.apply(Op::Concat(axis), &[x, x]);
        }
        let (outer_axes, outer_starts, sizes) = self.place(&self.ty(x).shape);
        let (axes, starts, inner_sizes) = self.place(&sizes);
        let block = self.apply(
            Op::Gather {
                axes: outer_axes.clone(),
                sizes,
            },
            &[x, outer_starts],
        );
        if self.rng.one_in(2) {
            return self.offer_op(
                Op::Gather {
                    axes,
                    sizes: inner_sizes,
                },
                &[block, starts],
            );
        }
        let part = self.operand(&self.ty(x).with_shape(&inner_sizes), false);
        let block = self.apply(
            Op::Scatter {
                op: ScatterOp::Set,
                axes,
            },
            &[block, starts, part],
        );
        self.offer_op(
            Op::Scatter {
                op: ScatterOp::Set,
                axes: outer_axes,
            },
            &[x, outer_starts, block],
        )
    }

    /// Sums down the columns of a matrix less a row, times another, as batch norm's gradient does.
    pub(super) fn column_sums(&mut self) -> Option<()> {
        let dtype = self.any_type(Domain::Float)?.dtype;
        let columns = self.size(64);
        let rows = self.options.large? / columns / self.rng.choose(&[1, 1, 2, 3]);
        let ty = Type::new(dtype, &[rows, columns]);
        let [x, y, row] = [&ty, &ty, &ty.without_axis(0)].map(|ty| self.operand(ty, true));
        let centre = self.b.broadcast(row.var, &ty.shape, &[1]);
        let centred = self.b.sub(x.var, centre);
        let terms = self.b.binary(BinaryOp::Mul, centred, y.var);
        let sums = self.b.reduce(ReduceOp::Sum, terms, &[0]);
        // In 16 bits the terms are rounded or not, as the compiler pleases.
        self.offer_sum(
            sums,
            2 * rows,
            &[
                x,
                Value {
                    exact: dtype.size() > 2,
                    ..y
                },
            ],
        )
    }
}
