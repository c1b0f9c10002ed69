//! Any convolution and its gradients, as matrix products that read their left factor from a slab.
//!
//! In the input's gradient, the pixels that lie a stride apart are under the same taps. Each such
//! phase is a plain convolution of the output with those taps alone, backwards.

use std::ops::Range;

use super::depthwise::Channels;
use super::slab::{Part, Slab, cut, lattice, pixels};
use super::{Axis, Convolution, Role};
use crate::Machine;
use crate::matrix::{Gathered, Matrix, Pack, Panels, Tiles, panel_width, parts};
use crate::scratch::Scratch;
use crate::simd::{Block, LANES};
use crate::sums::add_up;

/// The least pixels, and the least elements, that go through each panel while it is in the cache.
const PIXELS: usize = 96;
const ELEMENTS: usize = 1 << 13;
/// The elements of a kernel's gradient that one task adds to, and how many tasks there should be.
const SUMS: usize = 1 << 16;
const TASKS: usize = 64;
/// The most rows of a panel that the pixels go through at a time.
const DEPTH: usize = 1024;

impl Convolution {
    fn is_depthwise(&self) -> bool {
        self.inputs == 1 && self.outputs == 1
    }

    /// With the batch as a first one.
    fn all_axes(&self) -> [Axis; 4] {
        let batch = Axis {
            input: self.batch,
            output: self.batch,
            window: 1,
            stride: 1,
            dilation: 1,
            low: 0,
        };
        [batch, self.axes[0], self.axes[1], self.axes[2]]
    }

    /// A depthwise one does little with each pixel, so its slabs must overlap less.
    fn part_pixels(&self, channels: usize) -> usize {
        PIXELS.max(
            if self.is_depthwise() {
                4 * ELEMENTS
            } else {
                ELEMENTS
            } / channels,
        )
    }

    /// Each tap after its phase, in the order in which the products take them.
    fn ordered_taps(&self) -> Vec<([usize; 4], usize)> {
        let phase = |mut tap: usize| {
            let mut phase = [0; 4];
            for (phase, axis) in phase.iter_mut().zip(self.all_axes()).rev() {
                (*phase, tap) = (
                    tap % axis.window * axis.dilation % axis.stride,
                    tap / axis.window,
                );
            }
            phase
        };
        if self.role == Role::Output {
            return (0..self.taps()).map(|tap| ([0; 4], tap)).collect();
        }
        let mut taps: Vec<_> = (0..self.taps())
            .rev()
            .map(|tap| (phase(tap), tap))
            .collect();
        taps.sort_by_key(|tap| tap.0);
        taps
    }
}

impl Axis {
    /// The windows at these positions alone.
    fn within(&self, range: &Range<usize>) -> Axis {
        Axis {
            output: range.len(),
            low: self.low - (range.start * self.stride) as isize,
            ..*self
        }
    }

    /// The phase of the input's pixel `first`, and the windows over the output that give the
    /// gradients of it and of those in step with it, up to `end`.
    fn backwards(&self, first: usize, end: usize) -> (usize, Axis) {
        let at = first as isize + self.low;
        let stride = self.stride as isize;
        let reaches = (0..self.window)
            .rev()
            .map(|tap| at - (tap * self.dilation) as isize);
        let under: Vec<_> = reaches
            .filter(|reach| reach % stride == 0)
            .map(|reach| reach / stride)
            .collect();
        let dilation = if let [first, second, ..] = under[..] {
            (second - first) as usize
        } else {
            1
        };
        let output = (end - first).div_ceil(self.stride);
        let low = -under.first().unwrap_or(&0);
        (
            at.rem_euclid(stride) as usize,
            Axis {
                input: self.output,
                output,
                window: under.len(),
                stride: 1,
                dilation,
                low,
            },
        )
    }
}

/// Sets `offsets` to those of every channel under every tap.
fn spread(taps: &[usize], channels: usize, offsets: &mut Vec<usize>) {
    offsets.clear();
    taps.iter()
        .for_each(|&tap| offsets.extend(tap..tap + channels));
}

/// Packs a matrix that has a row for each tap of each input, in the order of taps and then inputs.
fn pack_by_taps(machine: Machine, matrix: Matrix, taps: usize, panel: &mut [Block]) {
    // About so many rows at a time are long runs to read, and stay in the cache.
    const ROWS: usize = 1024;
    let inputs = matrix.shape[0] / taps;
    let together = ROWS.div_ceil(taps).next_multiple_of(LANES).min(inputs);
    let width = panel.len() / matrix.shape[0];
    let mut blocks = Scratch::<Block>::new(together * taps * width);
    for some in parts(inputs, together) {
        let rows = some.start * taps..some.end * taps;
        machine.isa.run(Pack {
            matrix: matrix.rows(rows.clone()),
            blocks: &mut blocks[..rows.len() * width],
            width,
        });
        for (row, packed) in rows.zip(blocks.chunks(width)) {
            let place = row % taps * inputs + row / taps;
            panel[place * width..][..width].copy_from_slice(packed);
        }
    }
}

/// The output from the input, or the input's gradient from the output.
pub fn image(
    conv: &Convolution,
    machine: Machine,
    source: &[f32],
    kernel: &[f32],
    mut result: &mut [f32],
) {
    let &Convolution {
        groups,
        inputs,
        outputs,
        ..
    } = conv;
    let is_output = conv.role == Role::Output;
    let axes = conv.all_axes();
    let taps = conv.ordered_taps();
    let [from, to] = if is_output {
        [inputs, outputs]
    } else {
        [outputs, inputs]
    };
    let steps = axes.map(|axis| {
        if is_output {
            1
        } else {
            axis.stride.min(axis.input)
        }
    });

    // A depthwise kernel is one wide panel.
    let (width, matrices, columns) = match conv.is_depthwise() {
        true => (groups.div_ceil(LANES), 1, groups),
        false => (panel_width(machine.isa, to), groups, to),
    };
    let length = taps.len() * from * width;
    let across = columns.div_ceil(width * LANES);
    let mut panels = Scratch::<Block>::new(matrices * across * length);
    machine.each(panels.chunks_mut(length).enumerate(), |(index, panel)| {
        let group = index / across;
        let first = index % across * width * LANES;
        if conv.outputs_first == 1 {
            let start = group * outputs + first;
            let own = start..start + (columns - first).min(width * LANES);
            let matrix = Matrix::of(kernel, inputs * taps.len()).rows(own);
            return pack_by_taps(machine, matrix.transposed(), taps.len(), panel);
        }
        for (blocks, (_, tap)) in panel.chunks_mut(from * width).zip(&taps) {
            let all = Matrix::of(kernel, groups * outputs).rows(tap * inputs..(tap + 1) * inputs);
            let own = if matrices == 1 {
                all
            } else {
                all.columns(group * outputs..(group + 1) * outputs)
            };
            let matrix = if is_output || conv.is_depthwise() {
                own
            } else {
                own.transposed()
            };
            machine.isa.run(Pack {
                matrix: matrix.columns(first..columns.min(first + width * LANES)),
                blocks,
                width,
            });
        }
    });

    let sizes = axes.map(|axis| if is_output { axis.output } else { axis.input });
    let all = cut(
        sizes,
        conv.part_pixels(groups * to) * steps.iter().product::<usize>(),
    );
    // With few parts, the panels are divided too.
    let count = matrices * across;
    let together = count.div_ceil((2 * machine.threads.count()).div_ceil(all.len()));
    let start = |panel: usize| panel / across * columns + panel % across * width * LANES;
    let tasks = all.into_iter().flat_map(|part| {
        let result = result.split_off_mut(..pixels(&part) * groups * to);
        let result = result.expect("the result has its size");
        let mut rests = match together == count {
            true => vec![result],
            false => result.chunks_mut(groups * to).collect(),
        };
        parts(count, together).map(move |own| {
            let channels = start(own.end) - start(own.start);
            let result = match together == count {
                true => std::mem::take(&mut rests),
                false => {
                    Vec::from_iter(rests.iter_mut().flat_map(|it| it.split_off_mut(..channels)))
                }
            };
            (part.clone(), own, result)
        })
    });
    machine.each_with(
        tasks,
        <(Slab, Vec<usize>)>::default,
        |(slab, offsets), (part, own, result): (Part, _, Vec<&mut [f32]>)| {
            let channels = start(own.end) - start(own.start);
            let mut all = Vec::from_iter(result.into_iter().flat_map(|it| it.chunks_mut(channels)));
            let counts: [usize; 4] = std::array::from_fn(|axis| steps[axis].min(part[axis].len()));
            for mut index in 0..counts.iter().product() {
                let mut phase = [0; 4];
                let mut windows = axes;
                let mut places = [(0, 0); 4];
                let mut first = 0;
                let mut size = 1;
                for axis in (0..4).rev() {
                    let range = &part[axis];
                    let skipped = index % counts[axis];
                    (phase[axis], windows[axis]) = match is_output {
                        true => (0, axes[axis].within(range)),
                        false => axes[axis].backwards(range.start + skipped, range.end),
                    };
                    places[axis] = (windows[axis].output, steps[axis] * size);
                    (index, first, size) = (
                        index / counts[axis],
                        first + skipped * size,
                        size * range.len(),
                    );
                }
                lattice(places, offsets);
                let result = &mut offsets
                    .iter()
                    .map(|at| std::mem::take(&mut all[first + at]))
                    .collect::<Vec<_>>()[..];
                if windows.iter().any(|axis| axis.window == 0) {
                    result.iter_mut().for_each(|pixel| pixel.fill(0.0));
                    continue;
                }
                slab.fill(source, groups * from, windows);
                spread(&slab.taps, from, offsets);
                // The taps of a line may be side by side too.
                let line = windows[3].window * from;
                let is_one_run = line <= DEPTH && offsets[line - 1] - offsets[0] == line - 1;
                let run = if is_one_run { line } else { from };
                let skipped = taps.partition_point(|tap| tap.0 < phase) * from * width;
                for index in own.clone() {
                    let left = Gathered {
                        values: &slab.values()[index / across * from..],
                        starts: &slab.windows,
                        offsets,
                        run,
                    };
                    let panel = &panels[index * length + skipped..][..offsets.len() * width];
                    if conv.is_depthwise() {
                        machine.isa.run(Channels {
                            left,
                            right: bytemuck::cast_slice(panel),
                            result,
                            adds: false,
                        });
                        continue;
                    }
                    let [first, end] = [index, index + 1].map(|it| start(it) - start(own.start));
                    for inner in parts(offsets.len(), (DEPTH / run).max(1) * run) {
                        machine.isa.run(Tiles {
                            left: Gathered {
                                offsets: &offsets[inner.clone()],
                                ..left
                            },
                            right: Panels::packed(&panel[inner.start * width..], width),
                            result,
                            columns: first..end,
                            adds: inner.start > 0,
                            are_far: false,
                        });
                    }
                }
            }
        },
    );
}

/// Here a row of the left factor is a channel under a tap, and the sum is over the pixels.
pub fn kernel_gradient(
    conv: &Convolution,
    machine: Machine,
    input: &[f32],
    mut output: &[f32],
    kernel: &mut [f32],
) {
    let &Convolution {
        groups,
        inputs,
        outputs,
        ..
    } = conv;
    let axes = conv.all_axes();
    let channels = groups * outputs;
    let width = panel_width(machine.isa, outputs);
    let all = cut(
        axes.map(|axis| axis.output),
        conv.part_pixels(channels).max(2 * PIXELS),
    )
    .into_iter()
    .map(|part| {
        let output = output.split_off(..pixels(&part) * channels);
        (part, output.expect("the output has its size"))
    });
    let (all, rows): (Vec<_>, _) = (all.collect(), kernel.len() / channels);
    let height = rows
        .div_ceil(rows.div_ceil((SUMS / channels).max(2 * PIXELS)))
        .next_multiple_of(12);
    // With few tasks for the kernel's rows, the pixels are divided too.
    let size = kernel.len();
    let wanted = (TASKS / rows.div_ceil(height)).min(all.len().div_ceil(2));
    let shares = all.chunks(all.len().div_ceil(wanted.max(1)));
    let add = |sums: &mut [f32]| {
        let tasks = shares
            .clone()
            .zip(sums.chunks_mut(size))
            .flat_map(|(share, sums)| {
                parts(rows, height)
                    .zip(sums.chunks_mut(height * channels))
                    .map(move |band| (share, band))
            });
        machine.each_with(
            tasks,
            <(Slab, Vec<usize>, Vec<Block>)>::default,
            |(slab, starts, panel), (share, (rows, sums))| {
                let result = &mut sums.chunks_mut(channels).collect::<Vec<_>>()[..];
                for (index, (part, output)) in share.iter().enumerate() {
                    slab.fill(
                        input,
                        groups * inputs,
                        std::array::from_fn(|axis| axes[axis].within(&part[axis])),
                    );
                    spread(&slab.taps, inputs, starts);
                    let adds = index > 0;
                    let starts = &starts[rows.clone()];
                    let left = |group: usize| Gathered {
                        values: &slab.values()[group * inputs..],
                        starts,
                        offsets: &slab.windows,
                        run: 1,
                    };
                    if conv.is_depthwise() {
                        machine.isa.run(Channels {
                            left: left(0),
                            right: output,
                            result,
                            adds,
                        });
                        continue;
                    }
                    panel.resize(pixels(part) * width, Block::default());
                    for (group, own) in (0..groups)
                        .flat_map(|group| parts(outputs, width * LANES).map(move |it| (group, it)))
                    {
                        let columns = group * outputs + own.start..group * outputs + own.end;
                        machine.isa.run(Pack {
                            matrix: Matrix::of(output, channels).columns(columns.clone()),
                            blocks: panel,
                            width,
                        });
                        machine.isa.run(Tiles {
                            left: left(group),
                            right: Panels::packed(panel, width),
                            result,
                            columns,
                            adds,
                            are_far: false,
                        });
                    }
                }
            },
        );
    };
    if shares.len() == 1 {
        return add(kernel);
    }
    let mut sums = Scratch::new(shares.len() * size);
    add(&mut sums);
    add_up(machine, &sums, kernel);
}
