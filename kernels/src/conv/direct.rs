//! A convolution as a matrix product whose rows are pointers into the image, so no patch is copied.

use super::Conv;
use crate::Machine;
use crate::scratch::Scratch;
use crate::simd::{Block, LANES, Math, Work};

/// The output pixels of one task, which go through each panel while it is in the cache.
const TASK_PIXELS: usize = 96;

pub fn output(conv: &Conv, machine: Machine, input: &[f32], kernel: &[f32], output: &mut [f32]) {
    match machine.isa.is_wide() && conv.outputs > LANES {
        true => in_panels::<2>(conv, machine, input, kernel, output),
        false => in_panels::<1>(conv, machine, input, kernel, output),
    }
}

/// A panel is the part of the kernel for `WIDTH` blocks of output channels.
fn in_panels<const WIDTH: usize>(
    conv: &Conv,
    machine: Machine,
    input: &[f32],
    kernel: &[f32],
    output: &mut [f32],
) {
    let length = kernel.len() / conv.outputs;
    let mut panels = Scratch::<[Block; WIDTH]>::new(conv.outputs.div_ceil(WIDTH * LANES) * length);
    machine.each(panels.chunks_mut(length).enumerate(), |(index, panel)| {
        for (blocks, row) in panel.iter_mut().zip(kernel.chunks(conv.outputs)) {
            for (block, at) in blocks.iter_mut().zip(index * WIDTH..) {
                *block = Block::read(row.get(at * LANES..).unwrap_or_default());
            }
        }
    });
    let panels = &panels.chunks(length).collect::<Vec<_>>();
    let zeros = &vec![0.0; conv.inputs];
    machine.each(output.chunks_mut(TASK_PIXELS * conv.outputs).enumerate(), |(task, output)| {
        machine.isa.run(Pixels { conv, input, zeros, panels, first: task * TASK_PIXELS, output });
    });
}

struct Pixels<'a, const WIDTH: usize> {
    conv: &'a Conv,
    input: &'a [f32],
    /// A pixel of padding.
    zeros: &'a [f32],
    panels: &'a [&'a [[Block; WIDTH]]],
    first: usize,
    output: &'a mut [f32],
}

impl<const WIDTH: usize> Work for Pixels<'_, WIDTH> {
    #[inline(always)]
    fn run<M: Math>(self, math: M) {
        if M::WIDE { self.in_rows::<M, 12>(math) } else { self.in_rows::<M, 6>(math) }
    }
}

impl<const WIDTH: usize> Pixels<'_, WIDTH> {
    /// For each tap of the window, the input pixel under it for each output pixel of the task.
    fn under_taps(&self, count: usize) -> Vec<&[f32]> {
        let Conv { axes: [rows, columns], inputs, .. } = *self.conv;
        let mut pixels = vec![self.zeros; rows.window * columns.window * TASK_PIXELS];
        let (line_size, end) = (columns.input * inputs, self.first + count);
        for line in self.first / columns.output..end.div_ceil(columns.output) {
            let (image, row, start) =
                (line / rows.output, line % rows.output, line * columns.output);
            let (from, to) = (start.max(self.first), end.min(start + columns.output));
            for (down, taps) in pixels.chunks_mut(columns.window * TASK_PIXELS).enumerate() {
                let Some(y) = rows.under(row, down) else { continue };
                let input = &self.input[(image * rows.input + y) * line_size..][..line_size];
                for (across, pixels) in taps.as_chunks_mut::<TASK_PIXELS>().0.iter_mut().enumerate()
                {
                    let pixels = &mut pixels[from - self.first..to - self.first];
                    for (pixel, column) in pixels.iter_mut().zip(from - start..) {
                        if let Some(x) = columns.under(column, across) {
                            *pixel = &input[x * inputs..][..inputs];
                        }
                    }
                }
            }
        }
        pixels
    }

    #[inline(always)]
    fn in_rows<M: Math, const ROWS: usize>(mut self, math: M) {
        let Conv { inputs, outputs, .. } = *self.conv;
        let output = std::mem::take(&mut self.output);
        let under_taps = self.under_taps(output.len() / outputs);
        for (panel, first) in self.panels.iter().zip((0..).step_by(WIDTH * LANES)) {
            for (group, output) in output.chunks_mut(ROWS * outputs).enumerate() {
                let mut sums = [[math.zero(); WIDTH]; ROWS];
                for (pixels, panel) in
                    under_taps.chunks_exact(TASK_PIXELS).zip(panel.chunks_exact(inputs))
                {
                    math.add_product(&mut sums, pixels.as_chunks().0[group], panel);
                }
                // A copy, because indexing the sums by a variable would keep them in memory.
                let blocks = math.store_all(sums);
                for (pixel, blocks) in output.chunks_mut(outputs).zip(&blocks) {
                    for (channels, block) in pixel[first..].chunks_mut(LANES).zip(blocks) {
                        block.write(channels);
                    }
                }
            }
        }
    }
}
