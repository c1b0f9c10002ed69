//! Random ops that move or combine the elements of arrays.

use super::generator::{Generator, LIMIT, Value, vars};
use crate::{BinaryOp, Conv, ConvAxis, ConvRole, Dims, Domain, Dot, Op, Padding, Range, ReduceOp};
use crate::{ScatterOp, Var, Window, dims_except};

impl Generator<'_> {
    pub(super) fn movement(&mut self) -> Option<()> {
        let mut args = vec![self.any(Domain::Any, false)?];
        let ty = self.ty(args[0]);
        let rng = &mut *self.rng;
        let op = match rng.below(7) {
            0 => {
                let axis = rng.below(ty.rank() + 1);
                let shape = ty.with_axis(axis, self.size(ty.count())).shape;
                Op::Broadcast {
                    axes: dims_except(shape.len(), &[axis]),
                    shape,
                }
            }
            1 if rng.one_in(2) => Op::Reshape([ty.count()][..].into()),
            1 => Op::Reshape(
                rng.permutation(ty.rank())
                    .iter()
                    .map(|&i| ty.shape[i])
                    .collect(),
            ),
            2 => Op::Transpose(rng.permutation(ty.rank())),
            3 => Op::Reverse(rng.axes(ty.rank())),
            4 => {
                let range = |&size: &usize| {
                    let start = rng.below(size / 2 + 1);
                    let end = size - rng.below((size - start) / 2 + 1);
                    Range {
                        start,
                        end,
                        step: 1 + rng.below(2),
                    }
                };
                Op::Slice(ty.shape.iter().map(range).collect())
            }
            5 => {
                let padding = |_| Padding {
                    low: rng.below(2),
                    high: rng.below(3),
                    interior: rng.below(2),
                };
                let op = Op::Pad((0..ty.rank()).map(padding).collect());
                args.push(self.operand(&ty.with_shape(&[]), false));
                op
            }
            _ => {
                let axis = self.axis_of(args[0])?;
                for _ in 0..=self.rng.below(2) {
                    let row = ty.without_axis(axis);
                    let part = row.with_axis(axis, self.size(row.count()));
                    args.insert(self.rng.below(2), self.operand(&part, false));
                }
                Op::Concat(axis)
            }
        };
        self.offer_op(op, &args)
    }

    fn axis_of(&mut self, x: Value) -> Option<usize> {
        let rank = self.ty(x).rank();
        (rank > 0).then(|| self.rng.below(rank))
    }

    /// The indices, indexed axes and sizes of a `batch` of blocks of `x`.
    fn blocks(&mut self, x: Value, batch: &[usize]) -> (Value, Dims, Dims) {
        let shape = self.ty(x).shape;
        let mut axes = self.rng.permutation(shape.len());
        if !self.rng.one_in(12) {
            axes.truncate(1 + self.rng.below(2));
        } else {
            axes.clear();
        }
        let mut sizes: Dims = shape
            .iter()
            .map(|&size| size - self.rng.below(size.max(1)))
            .collect();
        let Some(elements) = self.options.large else {
            return (self.indices(&[batch, &[axes.len()]].concat()), axes, sizes);
        };
        if self.rng.one_in(2) {
            sizes.clone_from(&shape);
            for &axis in axes.iter() {
                sizes[axis] = shape[axis].min(1);
            }
        }
        while sizes.iter().chain(batch).product::<usize>() > elements {
            let Some(size) = sizes.iter_mut().max().filter(|size| **size > 1) else {
                break;
            };
            *size /= 2;
        }
        let longest = axes
            .iter()
            .fold(0, |longest, &axis| shape[axis].max(longest));
        (
            self.starts(&[batch, &[axes.len()]].concat(), longest),
            axes,
            sizes,
        )
    }

    fn batch(&mut self) -> Dims {
        let rank = self.rng.below(3);
        self.sizes(rank, 2)
    }

    pub(super) fn gather(&mut self) -> Option<()> {
        let x = self.any(Domain::Any, false)?;
        let batch = self.batch();
        let (indices, axes, sizes) = self.blocks(x, &batch);
        self.offer_op(Op::Gather { axes, sizes }, &[x, indices])
    }

    pub(super) fn scatter(&mut self) -> Option<()> {
        let op = self.rng.choose(&[
            ScatterOp::Set,
            ScatterOp::Add,
            ScatterOp::Max,
            ScatterOp::Min,
        ]);
        let x = self.any(op.binary().map_or(Domain::Any, BinaryOp::domain), false)?;
        let mut batch = self.batch();
        if op == ScatterOp::Set {
            // One block at most, since overlapping ones have no specified result.
            for size in batch.iter_mut() {
                *size = 1.min(*size);
            }
        }
        let (indices, axes, sizes) = self.blocks(x, &batch);
        let updates = self.operand(
            &self.ty(x).with_shape(&[&batch[..], &sizes].concat()),
            false,
        );
        let args = [x, indices, updates];
        if op != ScatterOp::Add {
            return self.offer_op(Op::Scatter { op, axes }, &args);
        }
        let sum = self.b.emit(Op::Scatter { op, axes }, &vars(&args));
        self.offer_sum(
            sum,
            1 + batch.iter().product::<usize>(),
            &[Value {
                exact: x.exact && updates.exact,
                ..x
            }],
        )
    }

    /// Offers `result`, in which `op` combined up to `terms` elements of `x`.
    fn offer_combined(&mut self, op: ReduceOp, x: Value, result: Var, terms: usize) -> Option<()> {
        let floor = match op {
            ReduceOp::Sum => return self.offer_sum(result, terms, &[x]),
            ReduceOp::Prod => return self.offer_rounded(result, LIMIT.powi(terms as i32)),
            ReduceOp::Max => -LIMIT,
            ReduceOp::Min => LIMIT,
        };
        // The extreme of no elements is infinite.
        let float = self.ty(x).dtype.is_float();
        let finite = if float {
            self.b.binary_scalar(op.binary(), result, floor)
        } else {
            result
        };
        self.offer(finite, x.exact);
        Some(())
    }

    pub(super) fn reduce(&mut self) -> Option<()> {
        let op = self.rng.choose(ReduceOp::ALL);
        let x = self.any(op.domain(), false)?;
        let shape = self.ty(x).shape;
        let axes = self.rng.axes(shape.len());
        let terms = axes.iter().map(|&axis| shape[axis]).product();
        // A longer product could overflow `f16`.
        if op == ReduceOp::Prod && terms > 12 {
            return None;
        }
        let result = self.b.emit(Op::Reduce { op, axes }, &[x.var]);
        self.offer_combined(op, x, result, terms)
    }

    fn window(&mut self) -> Window {
        let mut draw = |choices: &[usize]| self.rng.choose(choices);
        let size = draw(&[1, 2, 2, 3]);
        let stride = draw(&[1, 1, 2]);
        let dilation = draw(&[1, 1, 1, 2]);
        Window {
            size,
            stride,
            dilation,
            low: draw(&[0, 0, 1, 2]),
            high: draw(&[0, 1, 1]),
        }
    }

    pub(super) fn pool(&mut self) -> Option<()> {
        let op = self
            .rng
            .choose(&[ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min]);
        let x = self.any(op.domain(), false)?;
        let rank = self.ty(x).rank();
        let window = |_| {
            if self.rng.one_in(3) {
                Window::UNIT
            } else {
                self.window()
            }
        };
        let mut windows: Vec<_> = (0..rank).map(window).collect();
        if self.is_large() {
            for window in windows.iter_mut().skip(2) {
                *window = Window::UNIT;
            }
            windows = self
                .rng
                .permutation(rank)
                .iter()
                .map(|&axis| windows[axis])
                .collect();
            if let Some(axis) = self.axis_of(x).filter(|_| self.rng.one_in(2)) {
                let size = self.rng.choose(&[4, 5, 16, 17, 32, 33, 70]);
                windows[axis].size = size;
                windows[axis].stride = size / self.rng.choose(&[1, 1, 2]);
            }
        }
        let terms = windows.iter().map(|window| window.size).product();
        let result = self.b.emit(Op::Pool { op, windows }, &[x.var]);
        self.offer_combined(op, x, result, terms)
    }

    pub(super) fn sort(&mut self) -> Option<()> {
        let mut args = vec![self.any(Domain::Any, true)?];
        let axis = self.axis_of(args[0])?;
        for _ in 0..self.rng.below(3) {
            let ty = self
                .ty(args[0])
                .with_dtype(self.rng.choose(&self.options.dtypes));
            args.push(self.operand(&ty, false));
        }
        self.offer_op(Op::Sort(axis), &args)
    }

    pub(super) fn dot(&mut self) -> Option<()> {
        let x = self.any(Domain::Number, false)?;
        let ty = self.ty(x);
        let mut paired = self.rng.permutation(ty.rank());
        paired.retain(|_| !self.rng.one_in(3));
        let free = self.rng.below(2);
        let places = self.rng.permutation(paired.len() + free);
        let mut shape = self.sizes(places.len(), 1);
        if self.is_large() && free > 0 {
            // The work is the first operand's size times this.
            shape[places[paired.len()]] = self.size(ty.count() / 16).min(129);
        }
        let mut dot = Dot::default();
        let mut terms = 1;
        for (&left, &right) in paired.iter().zip(&places) {
            shape[right] = ty.shape[left];
            let pairs = if self.rng.one_in(3) {
                &mut dot.batch
            } else {
                terms *= shape[right];
                &mut dot.contract
            };
            pairs[0].push(left);
            pairs[1].push(right);
        }
        let y = self.operand(&ty.with_shape(&shape), false);
        let product = self.b.emit(Op::Dot(Box::new(dot)), &[x.var, y.var]);
        self.offer_sum(product, terms, &[x, y])
    }

    pub(super) fn conv(&mut self) -> Option<()> {
        let like = self.any(Domain::Float, false)?;
        let ty = self.ty(like);
        let (axes, [batch, groups, inputs, outputs]) = self.conv_sizes();
        let role = self
            .rng
            .choose(&[ConvRole::Output, ConvRole::Input, ConvRole::Kernel]);
        let operands = role.operands().map(|role| {
            let along = |size: fn(&ConvAxis) -> usize| axes.iter().map(size).collect::<Vec<_>>();
            let shape = match role {
                ConvRole::Input => [vec![batch], along(|a| a.input), vec![groups * inputs]],
                ConvRole::Kernel => [
                    along(|a| a.window.size),
                    vec![inputs],
                    vec![groups * outputs],
                ],
                ConvRole::Output => [vec![batch], along(ConvAxis::output), vec![groups * outputs]],
            };
            self.operand(&ty.with_shape(&shape.concat()), false)
        });
        let taps: usize = axes.iter().map(|axis| axis.window.size).product();
        let terms = match role {
            ConvRole::Output => taps * inputs,
            ConvRole::Input => taps * outputs,
            ConvRole::Kernel => batch * axes.iter().map(ConvAxis::output).product::<usize>(),
        };
        let result = self.b.emit(
            Op::Conv(Box::new(Conv {
                role,
                axes,
                groups,
                precision: Default::default(),
            })),
            &vars(&operands),
        );
        if self.is_large() {
            return self.offer_sum(result, terms, &operands);
        }
        self.offer_rounded(result, f64::INFINITY)
    }

    /// The spatial axes, then the batch, the groups, and each group's inputs and outputs.
    fn conv_sizes(&mut self) -> (Vec<ConvAxis>, [usize; 4]) {
        let spatial = 1 + self.rng.below(2);
        let axis = |_| {
            let input_dilation = self.rng.choose(&[1, 1, 1, 2]);
            ConvAxis {
                input: 1 + self.rng.size(),
                input_dilation,
                window: self.window(),
            }
        };
        let mut axes: Vec<_> = (0..spatial).map(axis).collect();
        let mut counts = [(); 4].map(|()| 1 + self.rng.below(2));
        if !self.is_large() {
            return (axes, counts);
        }
        axes.resize(self.rng.choose(&[1, 2, 2, 2, 2, 3]), axes[0]);
        let is_usual = self.rng.one_in(2);
        let longest = [200, 17, 6][axes.len() - 1];
        for axis in &mut axes {
            axis.input = 1 + self.rng.below(longest);
            if is_usual {
                let window = Window {
                    size: 3,
                    stride: 1,
                    dilation: 1,
                    ..axis.window
                };
                axis.input_dilation = 1;
                axis.window = window;
            }
        }
        let groups = if is_usual {
            1
        } else {
            self.rng.choose(&[1, 1, 2, 9])
        };
        let mut channels = || {
            self.rng
                .choose(&[1usize, 3, 7, 8, 9, 15, 16, 17, 33, 48])
                .div_ceil(groups)
        };
        counts[1..].copy_from_slice(&[groups, channels(), channels()]);
        (axes, counts)
    }
}
