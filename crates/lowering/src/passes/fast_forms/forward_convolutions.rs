//! Turns the gradients of a convolution into forward convolutions of rearranged operands.
//!
//! The CPU back end has a fast kernel only for channels-last images and `[window..., in, out]`
//! kernels. It puts other convolutions in that form in the entry computation alone, so inside a
//! loop they fall to a scalar loop nest that is orders of magnitude slower.

use crate::sliding::Slide;
use traxel_ir::{Builder, Conv, ConvAxis, ConvRole, Dims, Op, Padding, Var, Window};

pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let Op::Conv(conv) = op else { return None };
    let n = conv.axes.len();
    Some(vec![match conv.role {
        ConvRole::Output => return None,
        ConvRole::Input => {
            let kernel = b.reverse(args[1], &(0..n).collect::<Dims>());
            let kernel = swap_with_channels(b, kernel, n, conv.groups);
            forward(b, conv, args[0], kernel)
        }
        // The sum runs over the batch, so batch and input channels change places.
        ConvRole::Kernel => {
            let images = swap_with_channels(b, args[0], 0, conv.groups);
            let kernel = b.move_axis(args[1], 0, n);
            let gradient = forward(b, conv, images, kernel);
            b.move_axis(gradient, 0, n)
        }
    }])
}

/// `[..., m, ..., groups * c]` as `[..., c, ..., groups * m]`, where `m` is at `axis`.
fn swap_with_channels(b: &mut Builder, x: Var, axis: usize, groups: usize) -> Var {
    let mut shape = b.shape(x);
    let last = shape.len() - 1;
    let m = shape[axis];
    let c = shape[last] / groups;
    let split = if groups == 1 {
        x
    } else {
        b.reshape(x, &[&shape[..last], &[groups, c]].concat())
    };
    let rank = b.ty(split).rank();
    let mut permutation: Dims = (0..rank).collect();
    permutation.swap(axis, rank - 1);
    let swapped = b.transpose(split, &permutation);
    shape[axis] = c;
    shape[last] = groups * m;
    b.reshape(swapped, &shape)
}

/// Slides `kernel` over `x` in the way that computes `conv`'s role.
fn forward(b: &mut Builder, conv: &Conv, mut x: Var, kernel: Var) -> Var {
    let mut axes = Vec::new();
    for (index, axis) in (1..).zip(&conv.axes) {
        let mut slide = Slide::of(axis, conv.role);
        if slide.low < 0 || slide.high < 0 {
            // The IR's windows have no negative padding.
            let (padding, range) = slide.detach(b.shape(x)[index]);
            let mut paddings = vec![Padding::default(); b.ty(x).rank()];
            paddings[index] = padding;
            let padded = b.pad(x, paddings, 0);
            x = b.slice_axis(padded, index, range);
        }
        let Slide {
            size,
            stride,
            window_dilation: dilation,
            base_dilation,
            low,
            high,
        } = slide;
        let window = Window {
            size,
            stride,
            dilation,
            low: low as usize,
            high: high as usize,
        };
        axes.push(ConvAxis {
            input: b.shape(x)[index],
            input_dilation: base_dilation,
            window,
        });
    }
    let conv = Conv {
        role: ConvRole::Output,
        axes,
        groups: conv.groups,
        precision: Default::default(),
    };
    b.emit(Op::Conv(conv.into()), &[x, kernel])
}
