//! Takes a very long sum in parts, where XLA may add its terms one by one.
//!
//! It does so in a product with at most three rows or columns, and in a scatter. The error then
//! grows with the length, to 6% of a sum of 25 million squares in `f32`.

use std::cmp::Reverse;
use traxel_ir::{Builder, DType, Dims, Dot, Op, Padding, ReduceOp, ScatterOp, Var};

/// A part has from this many terms to four times as many.
const PART: usize = 256;
/// With more rows and columns than this, XLA's own kernel adds in blocks.
const THIN: usize = 3;
/// The longest sum that is left whole if both sides are thin, and so the product is cheap.
const LONGEST_IN_TINY: usize = 1 << 11;
/// The longest sum that is left whole if one side is wide. Splitting may copy that side, and no
/// layer is this long.
const LONGEST_IN_THIN: usize = 1 << 16;
/// From this many blocks, a scatter adds in `f64`. Past 2^24, a count in `f32` would stall.
const MANY_BLOCKS: usize = 1 << 20;

pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    // Parts in 16 bits would each be rounded.
    let ty = b.ty(*args.first()?).clone();
    if !matches!(ty.dtype.real(), DType::F32 | DType::F64) {
        return None;
    }
    if let Op::Dot(dot) = op {
        return Some(vec![product(b, dot, [args[0], args[1]])?]);
    }
    let (
        Op::Scatter {
            op: ScatterOp::Add,
            axes,
        },
        &[x, indices, updates],
    ) = (op, args)
    else {
        return None;
    };
    let blocks = b.ty(indices).count() / axes.len().max(1);
    // Otherwise converting the array would cost more than the scatter.
    let is_dense = b.ty(updates).count() >= ty.count();
    if ty.dtype.real() != DType::F32 || blocks < MANY_BLOCKS || !is_dense {
        return None;
    }
    let [x, updates] = [x, updates].map(|x| b.convert(x, ty.dtype.double()));
    let sums = b.emit(op.clone(), &[x, indices, updates]);
    Some(vec![b.convert(sums, ty.dtype)])
}

/// Makes batch axes of all that is contracted but one part, and then sums over those.
fn product(b: &mut Builder, dot: &Dot, mut operands: [Var; 2]) -> Option<Var> {
    let shapes = operands.map(|x| b.shape(x));
    let count = |side: usize, axes: &[usize]| axes.iter().map(|&i| shapes[side][i]).product();
    let thin = [0, 1].map(|side| THIN >= count(side, &dot.free(side, shapes[side].len())));
    let longest = if thin == [true; 2] {
        LONGEST_IN_TINY
    } else {
        LONGEST_IN_THIN
    };
    if thin == [false; 2] || longest >= count(0, &dot.contract[0]) {
        return None;
    }

    let mut pairs: Vec<_> = dot.contract[0]
        .iter()
        .zip(&dot.contract[1])
        .map(|(&i, &j)| [i, j])
        .collect();
    pairs.sort_by_key(|pair| Reverse(shapes[0][pair[0]]));
    let mut split = Dot {
        contract: Default::default(),
        ..dot.clone()
    };
    let mut terms = 1;
    let add = |lists: &mut [Dims; 2], pair: [usize; 2]| {
        lists[0].push(pair[0]);
        lists[1].push(pair[1]);
    };
    let size = shapes[0][pairs[0][0]];
    if size > 4 * PART {
        terms = (PART..=4 * PART)
            .rev()
            .find(|&part| size.is_multiple_of(part))
            .unwrap_or(4 * PART);
        for side in 0..2 {
            let axis = pairs[0][side];
            operands[side] = in_parts(b, operands[side], axis, terms);
            let others = pairs
                .iter_mut()
                .map(|pair| &mut pair[side])
                .chain(&mut split.batch[side]);
            for other in others.filter(|other| **other > axis) {
                *other += 1;
            }
        }
        add(&mut split.contract, pairs[0].map(|axis| axis + 1));
    }
    for pair in pairs {
        if terms < PART {
            terms *= b.shape(operands[0])[pair[0]];
            add(&mut split.contract, pair);
        } else {
            add(&mut split.batch, pair);
        }
    }
    let parts: Dims = (dot.batch[0].len()..split.batch[0].len()).collect();
    let sums = b.emit(Op::Dot(split.into()), &operands);
    Some(b.reduce(ReduceOp::Sum, sums, &parts))
}

/// `x` with `axis` as two, the second of size `part`. Zeros fill the last part.
fn in_parts(b: &mut Builder, x: Var, axis: usize, part: usize) -> Var {
    let mut shape = b.shape(x);
    let mut padding = vec![Padding::default(); shape.len()];
    padding[axis].high = shape[axis].next_multiple_of(part) - shape[axis];
    shape[axis] = shape[axis].div_ceil(part);
    shape.insert(axis + 1, part);
    let padded = b.pad(x, padding, 0);
    b.reshape(padded, &shape)
}
