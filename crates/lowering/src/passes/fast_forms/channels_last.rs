//! Keeps images with their channels last between convolutions.
//!
//! A model that is written with its channels first transposes before and after each convolution.
//! This does the ops in between on the array as the convolution left it, so the transposes cancel.

use std::collections::HashMap;
use traxel_ir::{Builder, Class, ConvRole, Op, Padding, Program, Range, Result, Var, simplify};

pub(super) fn rewrite(program: &Program) -> Result<Program> {
    let has_convolution = program.find(&|op| matches!(op, Op::Conv(_)).then_some(()));
    if has_convolution.is_none() {
        return Ok(program.clone());
    }
    let mut has_moved = false;
    let rewritten = in_body(program, &mut has_moved)?;
    Ok(match has_moved {
        true => simplify(&rewritten),
        false => program.clone(),
    })
}

fn in_body(program: &Program, has_moved: &mut bool) -> Result<Program> {
    let mut layouts = Layouts::new();
    Program::build(program.param_types(), |b, params| {
        b.translate(program, params.iter().copied(), |b, instruction, args| {
            let op = instruction.op.map_programs(|it| in_body(it, has_moved))?;
            let results = b.apply(op.clone(), &args);
            let [result] = results[..] else {
                return Ok(results);
            };
            let shape = b.shape(result);
            let Some(layout) = moved(b, &layouts, &op, &args, &shape) else {
                return Ok(results);
            };
            let layout = layout.joined(b);
            let result = layout.value(b, &shape);
            *has_moved |= !matches!(op, Op::Transpose(_));
            // What a reduction leaves is small, and should not decide another op's layout.
            if !layout.order().is_sorted() && !matches!(op, Op::Reduce { .. }) {
                layouts.insert(result, layout);
            }
            Ok(vec![result])
        })
    })
}

/// The values that are rearrangements of others.
type Layouts = HashMap<Var, Layout>;

/// How a value's elements lie in another array.
#[derive(Clone)]
struct Layout {
    stored: Var,
    /// For each of the value's axes, the axes of `stored` that make it up, outermost first.
    axes: Vec<Vec<usize>>,
}

/// The layout of `op`'s result, of this shape, if it can be computed on arrays as they are stored.
fn moved(
    b: &mut Builder,
    layouts: &Layouts,
    op: &Op,
    args: &[Var],
    shape: &[usize],
) -> Option<Layout> {
    if shape.contains(&0) || args.iter().any(|&x| b.ty(x).count() == 0) {
        return None;
    }
    if let Op::Transpose(order) = op {
        let layout = layouts
            .get(&args[0])
            .cloned()
            .or(of_image(b, args[0], order))?;
        let axes = order.iter().map(|&at| layout.axes[at].clone()).collect();
        return Some(Layout { axes, ..layout });
    }
    if let Op::Gather { axes, sizes } = op {
        return layouts.get(&args[0])?.gathered(b, args, axes, sizes);
    }
    let layout = args.iter().find_map(|x| layouts.get(x))?;
    let alike = |stored| Layout {
        stored,
        axes: layout.axes.clone(),
    };
    if let Class::Elementwise = op.class() {
        let args = Vec::from_iter(args.iter().map(|&x| layout.store(b, layouts, x)));
        return Some(alike(b.emit(op.clone(), &args)));
    }
    if let Op::Concat(axis) = *op {
        let [along] = layout.axes[axis][..] else {
            return None;
        };
        let parts = Vec::from_iter(args.iter().map(|&x| layout.store(b, layouts, x)));
        return Some(alike(b.concat(&parts, along)));
    }
    if let Op::Slice(ranges) = op {
        let whole = Range::whole(&b.shape(args[0]));
        let stored = Range::whole(&b.shape(layout.stored));
        let ranges = layout.per_stored_axis(ranges, &whole, stored)?;
        return Some(alike(b.slice(layout.stored, ranges)));
    }
    if let Op::Pad(padding) = op {
        let none = |rank| vec![Padding::default(); rank];
        let stored = none(b.ty(layout.stored).rank());
        let padding = layout.per_stored_axis(padding, &none(shape.len()), stored)?;
        return Some(alike(b.emit(Op::Pad(padding), &[layout.stored, args[1]])));
    }
    if let Op::Reduce { op, axes } = op {
        let mut gone = Vec::from_iter(axes.iter().flat_map(|&at| layout.axes[at].clone()));
        gone.sort_unstable();
        let lowered = |at: &usize| at - gone.partition_point(|other| other < at);
        let kept = (0..layout.axes.len()).filter(|at| !axes.contains(at));
        let kept = kept.map(|at| layout.axes[at].iter().map(lowered).collect());
        return Some(Layout {
            axes: kept.collect(),
            stored: b.reduce(*op, layout.stored, &gone),
        });
    }
    if let Op::Broadcast { axes, .. } = op {
        return Some(layout.repeated(b, shape, axes));
    }
    matches!(op, Op::Reshape(_)).then(|| layout.reshaped(b, shape))?
}

/// The plain layout of an array that is about to be put in this `order`, if it is an image: what a
/// convolution or a pool gives, or features that have been computed and whose channels go first.
fn of_image(b: &Builder, x: Var, order: &[usize]) -> Option<Layout> {
    let (op, _) = b.origin(x)?;
    let is_convolved = matches!(op, Op::Conv(conv) if conv.role != ConvRole::Kernel);
    let is_computed = |(op, _): (&Op, _)| matches!(op.class(), Class::Elementwise);
    let are_features = matches!(order, [0, channels, pixels @ ..]
            if !pixels.is_empty() && pixels.iter().copied().eq(1..*channels))
        && b.origin(b.unmoved(x)).is_some_and(is_computed);
    (is_convolved || are_features || matches!(op, Op::Pool { .. })).then(|| Layout {
        stored: x,
        axes: (0..b.ty(x).rank()).map(|axis| vec![axis]).collect(),
    })
}

/// The positions that would sort `numbers`.
fn sorting(numbers: &[usize]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..numbers.len());
    order.sort_by_key(|&at| numbers[at]);
    order
}

impl Layout {
    /// The stored axes in the order of the value's.
    fn order(&self) -> Vec<usize> {
        self.axes.concat()
    }

    fn value(&self, b: &mut Builder, shape: &[usize]) -> Var {
        let transposed = b.transpose(self.stored, &self.order());
        b.reshape(transposed, shape)
    }

    /// Another value, stored as this one is. Its size may differ along an axis of one part.
    fn store(&self, b: &mut Builder, layouts: &Layouts, x: Var) -> Var {
        let shape = b.shape(x);
        let mut sizes = b.shape(self.stored);
        for (parts, &size) in self.axes.iter().zip(&shape) {
            if let [only] = parts[..] {
                sizes[only] = size;
            }
        }
        if let Some(own) = layouts.get(&x)
            && own.axes == self.axes
            && b.shape(own.stored) == sizes
        {
            return own.stored;
        }
        // Only the small array behind a broadcast is rearranged.
        let mut small = x;
        let mut order = self.order();
        if let Some((Op::Broadcast { axes, .. }, &[source])) = b.origin(x) {
            small = source;
            order = Vec::from_iter(axes.iter().flat_map(|&axis| self.axes[axis].clone()));
        }
        let split = b.reshape(small, &Vec::from_iter(order.iter().map(|&at| sizes[at])));
        let sorted = sorting(&order);
        let transposed = b.transpose(split, &sorted);
        let places = Vec::from_iter(sorted.iter().map(|&at| order[at]));
        b.broadcast(transposed, &sizes, &places)
    }

    /// `stored`, with each of `settings` that differs from `plain` at its own stored axis.
    fn per_stored_axis<T: Copy + PartialEq>(
        &self,
        settings: &[T],
        plain: &[T],
        mut stored: Vec<T>,
    ) -> Option<Vec<T>> {
        for axis in (0..settings.len()).filter(|&axis| settings[axis] != plain[axis]) {
            let [only] = self.axes[axis][..] else {
                return None;
            };
            stored[only] = settings[axis];
        }
        Some(stored)
    }

    /// A gather's blocks, each stored as its operand is, as a resize takes them.
    fn gathered(
        &self,
        b: &mut Builder,
        args: &[Var],
        axes: &[usize],
        sizes: &[usize],
    ) -> Option<Layout> {
        let stored = b.shape(self.stored).to_vec();
        let sizes = self.per_stored_axis(sizes, &b.shape(args[0]), stored)?;
        let only = |&axis: &usize| <[usize; 1]>::try_from(&self.axes[axis][..]).ok();
        let axes = axes.iter().map(only).collect::<Option<Vec<_>>>()?.concat();
        let gather = Op::Gather {
            axes: axes.into(),
            sizes: sizes.into(),
        };
        let batch = b.ty(args[1]).rank() - 1;
        let after_batch = |parts: &Vec<usize>| parts.iter().map(|at| at + batch).collect();
        let block = self.axes.iter().map(after_batch);
        Some(Layout {
            stored: b.emit(gather, &[self.stored, args[1]]),
            axes: (0..batch).map(|axis| vec![axis]).chain(block).collect(),
        })
    }

    /// The layout that has stored axes of these sizes. Each is given for its own axis of the value,
    /// with a key that says where it goes.
    fn of_parts(
        parts: &[Vec<([usize; 2], usize)>],
        stored: impl FnOnce(&[([usize; 2], usize)]) -> Var,
    ) -> Layout {
        let mut sorted = parts.concat();
        sorted.sort_unstable();
        let place = |part: &_| sorted.partition_point(|other| other < part);
        let axes = parts.iter().map(|it| it.iter().map(place).collect());
        Layout {
            axes: axes.collect(),
            stored: stored(&sorted),
        }
    }

    fn reshaped_to(&self, b: &mut Builder, parts: &[Vec<([usize; 2], usize)>]) -> Layout {
        Layout::of_parts(parts, |sorted| {
            b.reshape(self.stored, &Vec::from_iter(sorted.iter().map(|it| it.1)))
        })
    }

    /// The same with the fewest stored axes, so that equal layouts compare as equal.
    fn joined(&self, b: &mut Builder) -> Layout {
        let sizes = b.shape(self.stored);
        let mut parts = Vec::new();
        for own in &self.axes {
            let long = Vec::from_iter(own.iter().copied().filter(|&at| sizes[at] > 1));
            let touch = |&first: &usize, &second: &usize| {
                first < second && sizes[first + 1..second].iter().all(|&size| size == 1)
            };
            let part = |run: &[usize]| ([run[0], 0], run.iter().map(|&at| sizes[at]).product());
            parts.push(long.chunk_by(touch).map(part).collect());
        }
        self.reshaped_to(b, &parts)
    }

    /// The same elements in another shape, if its axes split the stored ones evenly.
    fn reshaped(&self, b: &mut Builder, shape: &[usize]) -> Option<Layout> {
        let sizes = b.shape(self.stored);
        let mut pending = Vec::from_iter(self.order().iter().rev().map(|&at| (at, sizes[at])));
        let mut parts = vec![Vec::new(); shape.len()];
        for (axis, mut wanted) in shape.iter().copied().enumerate() {
            while wanted > 1 {
                let (stored, left) = pending.pop()?;
                let taken = wanted.min(left);
                if !wanted.max(left).is_multiple_of(taken) {
                    return None;
                }
                parts[axis].push(([stored, axis], taken));
                wanted /= taken;
                if taken < left {
                    pending.push((stored, left / taken));
                }
            }
        }
        Some(self.reshaped_to(b, &parts))
    }

    /// A broadcast to `shape`. Each new axis is stored right after the axis before it.
    fn repeated(&self, b: &mut Builder, shape: &[usize], kept: &[usize]) -> Layout {
        let sizes = b.shape(self.stored);
        let mut parts = Vec::new();
        let mut previous = 0;
        for (axis, &size) in shape.iter().enumerate() {
            let Some(own) = kept.iter().position(|&at| at == axis) else {
                parts.push(vec![([previous, axis + 1], size)]);
                continue;
            };
            let own = &self.axes[own];
            parts.push(own.iter().map(|&at| ([at + 1, 0], sizes[at])).collect());
            previous = own.last().map_or(previous, |last| last + 1);
        }
        Layout::of_parts(&parts, |sorted| {
            let old = (0..sorted.len()).filter(|&at| sorted[at].0[1] == 0);
            let sizes = Vec::from_iter(sorted.iter().map(|it| it.1));
            b.broadcast(self.stored, &sizes, &Vec::from_iter(old))
        })
    }
}
