//! Convolutions of `f32` over up to three axes, and their gradients.
//!
//! XLA's copy every patch of an image before they multiply it, and need whole transposed arrays for
//! a gradient. These take channels-last images in blocks that stay in the cache.

mod depthwise;
mod direct;
mod slab;
mod winograd;

use crate::scratch::Scratch;
use crate::{Kernel, Machine, floats, floats_mut};

/// With fewer channels, most of each vector would be idle.
const MIN_CHANNELS: usize = 8;
/// With fewer 4x4 tiles in the batch, transforming the kernel costs more than it saves.
const MIN_TILES: usize = 16;

/// How a window slides along one axis.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub window: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The zeros before the input. Those after it follow from `output`.
    pub low: isize,
}

crate::settings! {
    /// The array that is computed, from the other two: `(input, kernel) -> output`,
    /// `(output, kernel) -> input` or `(input, output) -> kernel`.
    pub enum Role { Output, Input, Kernel }
}

crate::settings! {
    /// A convolution or one of its gradients. Axes that are not used come first, with sizes of 1.
    pub struct Convolution {
        pub role: Role,
        pub batch: usize,
        pub axes: [Axis; 3],
        pub groups: usize,
        /// The input's channels in one group, and the output's.
        pub inputs: usize,
        pub outputs: usize,
        /// 1 if the strides are those between the input's elements, and not the window's positions.
        pub transposed: usize,
        /// 1 if a gradient may be computed by Winograd's method.
        pub winograd: usize,
        /// 1 if the kernel is stored as `[outputs, inputs, taps]`. Only the output is computed so.
        pub outputs_first: usize,
    }
}

/// A convolution over two axes, with no groups.
#[derive(Clone, Copy, Debug)]
struct Conv {
    batch: usize,
    axes: [Axis; 2],
    inputs: usize,
    outputs: usize,
}

impl Kernel for Convolution {
    const NAME: &str = "traxel_conv";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let first = floats(args[0]);
        let second = floats(args[1]);
        let result = floats_mut(results[0]);
        if self.transposed == 0 {
            return self.compute(machine, first, second, result);
        }
        // It is the gradient of a strided convolution whose kernel is reversed, and so skips the
        // zeros.
        let axes = self.axes.map(|axis| {
            let low = ((axis.window - 1) * axis.dilation) as isize - axis.low;
            Axis {
                input: axis.output,
                output: axis.input,
                low,
                ..axis
            }
        });
        let mut plain = Convolution {
            axes,
            inputs: self.outputs,
            outputs: self.inputs,
            ..*self
        };
        let mut kernel = Scratch::new(self.taps() * self.inputs * self.groups * self.outputs);
        if self.role == Role::Kernel {
            plain.compute(machine, second, first, &mut kernel);
            return plain.reverse(&kernel, result);
        }
        plain.role = if self.role == Role::Input {
            Role::Output
        } else {
            Role::Input
        };
        self.reverse(second, &mut kernel);
        plain.compute(machine, first, &kernel, result);
    }
}

impl Convolution {
    fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.window).product()
    }

    /// The kernel with its taps backwards, and each group's inputs and outputs exchanged.
    fn reverse(&self, kernel: &[f32], reversed: &mut [f32]) {
        let Convolution {
            groups,
            inputs,
            outputs,
            ..
        } = *self;
        let size = inputs * groups * outputs;
        for (from, to) in kernel.chunks(size).zip(reversed.chunks_mut(size).rev()) {
            for (index, row) in to.chunks_mut(inputs).enumerate() {
                let column = from[index % groups * outputs + index / groups..].iter();
                row.iter_mut()
                    .zip(column.step_by(groups * outputs))
                    .for_each(|(y, x)| *y = *x);
            }
        }
    }

    /// By the fastest method that suits it.
    fn compute(&self, machine: Machine, first: &[f32], second: &[f32], result: &mut [f32]) {
        let Convolution {
            role,
            batch,
            axes: [depth, rows, columns],
            groups,
            inputs,
            outputs,
            ..
        } = *self;
        let conv = Conv {
            batch,
            axes: [rows, columns],
            inputs,
            outputs,
        };
        let is_flat = [depth.input, depth.output, depth.window] == [1; 3] && depth.low == 0;
        let is_usual = is_flat && groups == 1 && outputs >= MIN_CHANNELS;
        let tiles = batch * rows.input.div_ceil(4) * columns.input.div_ceil(4);
        let in_tiles =
            is_usual && self.winograd == 1 && tiles >= MIN_TILES && winograd::suits(&conv);
        match role {
            // Forward results steer ReLUs and pools by their exact zeros and ties, so they are
            // never left to Winograd's method.
            Role::Input if in_tiles && self.transposed == 0 => {
                winograd::input_gradient(&conv, machine, first, second, result);
            }
            Role::Kernel if in_tiles => {
                winograd::kernel_gradient(&conv, machine, first, second, result)
            }
            Role::Kernel => direct::kernel_gradient(self, machine, first, second, result),
            Role::Output | Role::Input => direct::image(self, machine, first, second, result),
        }
    }
}
