//! Computes a forward convolution as a matrix of patches times the kernel, where the CPU's
//! convolution kernel is slower than that or would not be used. Elsewhere that kernel wins,
//! because it never stores the patches.

use super::matmul::product;
use traxel_ir::{
    BinaryOp, Builder, ConvAxis, ConvRole, DType, Dims, Op, Padding, Range, Type, Var,
};

/// The most elements that the padded images or their patches may have. This bounds the memory
/// that the rewrite adds, and keeps indices within `i32`.
const MAX_ELEMENTS: usize = 1 << 28;

pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let Op::Conv(conv) = op else { return None };
    if conv.role != ConvRole::Output {
        return None;
    }
    let images = b.ty(args[0]).clone();
    let kernel = b.shape(args[1]);
    let n = conv.axes.len();
    let groups = conv.groups;
    let taps: usize = kernel[..n].iter().product();
    let inputs = kernel[n];
    let outputs = kernel[n + 1] / groups;

    let has_no_kernel = images.dtype == DType::F64 || n > 3;
    // XLA then swaps the operands and reverses the window, a form that has no fast kernel.
    let outgrows_image = groups == 1 && taps > images.shape[1..=n].iter().product();
    // As in a network's first layer, where pixels are too short for the kernel's vector loads.
    let patches_are_small = taps > 1 && taps * inputs <= 2 * outputs;
    if !(has_no_kernel || outgrows_image || patches_are_small) || !fits(&images, &conv.axes) {
        return None;
    }

    let patches = patches(b, args[0], &conv.axes);
    let rows = b.shape(patches)[0];
    let result = if groups == 1 {
        let patches = b.reshape(patches, &[rows, taps * inputs]);
        let kernel = b.reshape(args[1], &[taps * inputs, outputs]);
        product(b, [patches, kernel], None, [1, 0])
    } else {
        let patches = b.reshape(patches, &[rows, taps, groups, inputs]);
        let patches = b.move_axis(patches, 2, 0);
        let patches = b.reshape(patches, &[groups, rows, taps * inputs]);
        let kernel = b.reshape(args[1], &[taps * inputs, groups, outputs]);
        let by_group = product(b, [patches, kernel], Some([0, 1]), [2, 0]);
        b.move_axis(by_group, 0, 1)
    };
    let positions: Vec<_> = conv.axes.iter().map(|axis| axis.output()).collect();
    Some(vec![b.reshape(
        result,
        &[&images.shape[..1], &positions, &kernel[n + 1..]].concat(),
    )])
}

fn padding(axis: &ConvAxis) -> Padding {
    Padding {
        low: axis.window.low,
        high: axis.window.high,
        interior: axis.input_dilation - 1,
    }
}

fn fits(images: &Type, axes: &[ConvAxis]) -> bool {
    let rest = images.shape[0] * images.shape[axes.len() + 1];
    let fits = |size: fn(&ConvAxis) -> usize| {
        axes.iter().map(size).fold(rest, usize::saturating_mul) <= MAX_ELEMENTS
    };
    fits(|axis| padding(axis).apply(axis.input))
        && fits(|axis| axis.output().saturating_mul(axis.window.span()))
}

/// `[batch * positions, taps..., channels]`, by one gather however large the window is.
fn patches(b: &mut Builder, images: Var, axes: &[ConvAxis]) -> Var {
    let none = [Padding::default()];
    let padded = b.pad(
        images,
        none.into_iter()
            .chain(axes.iter().map(padding))
            .chain(none)
            .collect(),
        0,
    );
    let mut shape = b.shape(padded);
    let n = axes.len();
    let channels = shape[n + 1];
    let grid: Dims = [shape[0]]
        .into_iter()
        .chain(axes.iter().map(ConvAxis::output))
        .chain([1])
        .collect();
    let spans = || axes.iter().map(|axis| axis.window.span());
    let mut sizes: Dims = [1].into_iter().chain(spans()).collect();
    let mut strides: Dims = [1]
        .into_iter()
        .chain(axes.iter().map(|axis| axis.window.stride))
        .collect();

    // With the last spatial axis and the channels merged, the copy runs in longer stretches.
    shape.pop();
    for dims in [&mut shape, &mut sizes, &mut strides] {
        dims[n] *= channels;
    }
    let merged = b.reshape(padded, &shape);
    let start = |axis| {
        let position = b.iota(DType::I32, &grid, axis);
        b.binary_scalar(BinaryOp::Mul, position, strides[axis])
    };
    let starts: Vec<Var> = (0..=n).map(start).collect();
    let starts = b.concat(&starts, n + 1);
    let blocks = b.emit(
        Op::Gather {
            axes: (0..=n).collect(),
            sizes,
        },
        &[merged, starts],
    );

    let shape: Dims = [grid.iter().product()]
        .into_iter()
        .chain(spans())
        .chain([channels])
        .collect();
    let blocks = b.reshape(blocks, &shape);
    let mut taps = Range::whole(&shape);
    for (taps, axis) in taps[1..].iter_mut().zip(axes) {
        taps.step = axis.window.dilation;
    }
    b.slice(blocks, taps)
}
