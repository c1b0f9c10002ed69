//! Models that are written with their channels first, as PyTorch's are.

use super::Sheet;
use traxel_ir::{Conv, ConvAxis, ConvRole, DType, Op, Padding, Range, ReduceOp, Var};

/// A convolution of `[batch, channels, spatial...]` by a kernel of `[outputs, inputs, window...]`.
pub fn convolve(s: &mut Sheet, x: Var, axes: &[ConvAxis], [groups, outputs]: [usize; 2]) -> Var {
    let mut shape = vec![groups * outputs, s.b.shape(x)[1] / groups];
    shape.extend(axes.iter().map(|axis| axis.window.size));
    let last = shape.len() - 1;
    let kernel = s.small(DType::F32, &shape);
    let kernel =
        s.b.transpose(kernel, &Vec::from_iter((2..=last).chain([1, 0])));
    let image = s.b.move_axis(x, 1, last);
    let conv = Conv {
        role: ConvRole::Output,
        axes: axes.into(),
        groups,
        precision: Default::default(),
    };
    let y = s.b.emit(Op::Conv(conv.into()), &[image, kernel]);
    s.b.move_axis(y, last, 1)
}

/// One convolution. Channels are counted within one group.
pub fn one_convolution(
    s: &mut Sheet,
    axes: &[ConvAxis],
    [batch, groups, inputs, outputs]: [usize; 4],
) {
    let mut shape = vec![batch, groups * inputs];
    shape.extend(axes.iter().map(|axis| axis.input));
    let x = s.small(DType::F32, &shape);
    let y = convolve(s, x, axes, [groups, outputs]);
    s.results.push(y);
}

/// A convolution, and then random ops on its result.
pub fn random_ops(s: &mut Sheet) {
    let [batch, height, width] = [(); 3].map(|()| [1, 2, 3, 4, 6][s.below(5)]);
    let x = s.small(DType::F32, &[batch, 2, height, width]);
    let axes = [height, width].map(|size| super::products::axis(size, 3, 1, 1));
    let mut values = vec![convolve(s, x, &axes, [1, 6])];
    for _ in 0..8 {
        let y = random_op(s, &values);
        s.results.push(y);
        if s.b.ty(y).rank() > 0 && s.b.ty(y).count() < 1000 {
            values.push(y);
        }
    }
}

/// An op on the last of `values`.
fn random_op(s: &mut Sheet, values: &[Var]) -> Var {
    let x = values[values.len() - 1];
    let shape = s.b.shape(x);
    let axis = s.below(shape.len());
    let some_axes = Vec::from_iter((0..shape.len()).filter(|_| s.below(2) == 0));
    let alike = values.iter().copied().find(|&it| s.b.shape(it) == shape);
    match s.below(13) {
        0 => {
            let sizes = Vec::from_iter(some_axes.iter().map(|&axis| shape[axis]));
            let small = s.small(DType::F32, &sizes);
            let repeated = s.b.broadcast(small, &shape, &some_axes);
            s.b.sub(repeated, x)
        }
        1 => s.b.add(x, alike.unwrap()),
        2 => s.b.reduce(ReduceOp::Max, x, &some_axes),
        3 => {
            let place = s.below(shape.len() + 1);
            s.b.repeat(x, place, 2)
        }
        4 => s.b.move_axis(x, axis, shape.len() - 1),
        5 => {
            s.b.slice_axis(x, axis, Range::new(shape[axis] / 2, shape[axis]))
        }
        6 => {
            let mut padding = vec![Padding::default(); shape.len()];
            padding[axis].low = 1;
            s.b.pad(x, padding, 3)
        }
        7 => {
            let mut other = shape.clone();
            other[axis] = 1 + s.below(3);
            let other = s.small(DType::F32, &other);
            s.b.concat(&[other, x, alike.unwrap()], axis)
        }
        8 => {
            let mut sizes = shape.clone();
            sizes[axis] = 1 + s.below(shape[axis].min(2));
            let starts = s.indices(&[2, -1, 1], &[3, 1]);
            let axes = [axis][..].into();
            s.b.emit(Op::Gather { axes, sizes }, &[x, starts])
        }
        9 => {
            let features = s.small(DType::F32, &shape);
            let features = s.b.add(features, features);
            s.b.move_axis(features, shape.len() - 1, 1.min(shape.len() - 1))
        }
        _ => {
            let mut left = s.b.ty(x).count();
            let mut sizes = Vec::new();
            while left > 1 || sizes.is_empty() {
                let divisors = Vec::from_iter((1..=left).filter(|&it| left.is_multiple_of(it)));
                sizes.push(divisors[s.below(divisors.len())]);
                left /= sizes[sizes.len() - 1];
            }
            s.b.reshape(x, &sizes)
        }
    }
}
