//! Computes a convolution whose windows do not overlap, and its gradients, as matrix products.
//!
//! That is a window of one element, or one as large as its stride, as in a vision transformer. As a
//! convolution, the kernel's gradient would have a window the size of the image, and the input's
//! would multiply the zeros that a stride leaves.

use super::matmul::product;
use traxel_ir::{Builder, ConvAxis, ConvRole, Dims, Op, Padding, Range, Var};

fn is_disjoint(axis: &ConvAxis) -> bool {
    let window = &axis.window;
    let fills_stride = window.size == window.stride && window.dilation == 1;
    let is_plain = axis.input_dilation == 1 && window.low == 0 && window.high == 0;
    is_plain && (window.size == 1 || fills_stride)
}

pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let Op::Conv(conv) = op else { return None };
    let axes = &conv.axes[..];
    if conv.groups != 1 || !axes.iter().all(is_disjoint) {
        return None;
    }
    // The convolution's kernel reads weights in PyTorch's layout, which a product could not.
    let is_transposed = matches!(b.origin(args[1]), Some((Op::Transpose(_), _)));
    if conv.role == ConvRole::Output && is_transposed && axes.iter().any(|it| it.window.size > 1) {
        return None;
    }
    let as_rows = |b: &mut Builder, x: Var| {
        let shape = b.shape(x);
        let (&columns, rows) = shape.split_last().expect("it has channels");
        b.reshape(x, &[rows.iter().product(), columns])
    };
    let batch = b.shape(args[0])[0];
    let first = match conv.role {
        ConvRole::Input => as_rows(b, args[0]),
        ConvRole::Output | ConvRole::Kernel => patches(b, args[0], axes),
    };
    let second = as_rows(b, args[1]);
    let outputs = b.shape(second)[1];
    let windows = Dims::from_iter(axes.iter().map(|it| it.window.size));
    let taps: usize = windows.iter().product();
    Some(vec![match conv.role {
        ConvRole::Output => {
            let result = product(b, [first, second], None, [1, 0]);
            let positions = Dims::from_iter(axes.iter().map(ConvAxis::output));
            b.reshape(result, &[&[batch], &positions[..], &[outputs]].concat())
        }
        ConvRole::Kernel => {
            let result = product(b, [first, second], None, [0, 0]);
            let inputs = b.shape(first)[1] / taps;
            b.reshape(result, &[&windows[..], &[inputs, outputs]].concat())
        }
        ConvRole::Input => {
            let result = product(b, [first, second], None, [1, 1]);
            let inputs = b.shape(second)[0] / taps;
            images(b, result, axes, [batch, inputs])
        }
    }])
}

/// The covered pixels' shape with each axis as its positions and its taps, and the order of those
/// axes that puts all the positions first. The last axis's taps and the channels stay together.
fn tiling(axes: &[ConvAxis], [batch, channels]: [usize; 2]) -> (Dims, Dims) {
    let mut shape = Dims::from_slice(&[batch]);
    shape.extend(axes.iter().flat_map(|it| [it.output(), it.window.size]));
    *shape.last_mut().expect("it has taps") *= channels;
    let positions = (1..shape.len()).step_by(2);
    let taps = (2..shape.len()).step_by(2);
    (
        shape,
        [0].into_iter().chain(positions).chain(taps).collect(),
    )
}

/// The pixels along an axis that are under some window.
fn covered(axis: &ConvAxis) -> Range {
    let step = axis.window.stride / axis.window.size;
    Range {
        start: 0,
        end: (axis.output() * axis.window.size - 1) * step + 1,
        step,
    }
}

/// A row for each window.
fn patches(b: &mut Builder, images: Var, axes: &[ConvAxis]) -> Var {
    let whole = b.shape(images);
    let mut ranges = Range::whole(&whole);
    for (range, axis) in ranges[1..].iter_mut().zip(axes) {
        *range = covered(axis);
    }
    let mut x = b.slice(images, ranges);
    if axes.iter().any(|it| it.window.size > 1) {
        let (shape, order) = tiling(axes, [whole[0], whole[axes.len() + 1]]);
        x = b.reshape(x, &shape);
        x = b.transpose(x, &order);
    }
    let rows = whole[0] * axes.iter().map(ConvAxis::output).product::<usize>();
    b.reshape(x, &[rows, b.ty(x).count() / rows])
}

/// The reverse of [`patches`], with zeros for the pixels that no window covers.
fn images(b: &mut Builder, mut x: Var, axes: &[ConvAxis], [batch, channels]: [usize; 2]) -> Var {
    if axes.iter().any(|it| it.window.size > 1) {
        let (shape, order) = tiling(axes, [batch, channels]);
        x = b.reshape(x, &Dims::from_iter(order.iter().map(|&axis| shape[axis])));
        let mut inverse = Dims::from_iter(0..order.len());
        inverse.sort_by_key(|&axis| order[axis]);
        x = b.transpose(x, &inverse);
    }
    let sizes = Dims::from_iter(axes.iter().map(|axis| covered(axis).count()));
    x = b.reshape(x, &[&[batch], &sizes[..], &[channels]].concat());
    let spread = axes.iter().map(|axis| Padding {
        low: 0,
        high: axis.input - covered(axis).end,
        interior: covered(axis).step - 1,
    });
    let none = [Padding::default()];
    b.pad(x, none.into_iter().chain(spread).chain(none).collect(), 0)
}
