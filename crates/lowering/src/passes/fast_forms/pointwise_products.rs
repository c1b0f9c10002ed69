//! Computes a convolution with a window of one element, and its gradients, as matrix products.
//!
//! As a convolution, the kernel's gradient would have a window the size of the image, and the
//! input's would multiply the zeros that a stride leaves.

use super::matmul::product;
use traxel_ir::{Builder, ConvAxis, ConvRole, Op, Padding, Range, Var};

pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let Op::Conv(conv) = op else { return None };
    let is_point = |ConvAxis {
                        input_dilation,
                        window,
                        ..
                    }: &ConvAxis| {
        (*input_dilation, window.size, window.low, window.high) == (1, 1, 0, 0)
    };
    if conv.groups != 1 || !conv.axes.iter().all(is_point) {
        return None;
    }
    let axes = &conv.axes;
    let mut first = args[0];
    if conv.role != ConvRole::Input {
        let mut ranges = Range::whole(&b.shape(first));
        for (range, axis) in ranges[1..].iter_mut().zip(axes) {
            range.step = axis.window.stride;
        }
        first = b.slice(first, ranges);
    }
    let pixels = b.shape(first)[..=axes.len()].to_vec();
    let matrices = [first, args[1]].map(|x| {
        let shape = b.shape(x);
        b.reshape(
            x,
            &[shape[..=axes.len()].iter().product(), shape[axes.len() + 1]],
        )
    });
    let (contract, leading) = match conv.role {
        ConvRole::Output => ([1, 0], pixels),
        ConvRole::Input => ([1, 1], pixels),
        ConvRole::Kernel => (
            [0, 0],
            [vec![1; axes.len()], vec![b.shape(matrices[0])[1]]].concat(),
        ),
    };
    let result = product(b, matrices, None, contract);
    let result = b.reshape(result, &[leading, vec![b.shape(result)[1]]].concat());
    if conv.role != ConvRole::Input {
        return Some(vec![result]);
    }
    let spread = axes.iter().map(|ConvAxis { input, window, .. }| Padding {
        low: 0,
        high: (input - 1) % window.stride,
        interior: window.stride - 1,
    });
    let none = [Padding::default()];
    Some(vec![b.pad(
        result,
        none.into_iter().chain(spread).chain(none).collect(),
        0,
    )])
}
