//! A convolution in which each channel keeps to itself, so that a pixel's channels are one vector.

use std::ops::Range;

use super::runs::Run;
use super::{Convolution, Role};
use crate::Machine;
use crate::matrix::parts;
use crate::scratch::Scratch;
use crate::simd::{LANES, Math, Work};
use crate::sums::add_up;

/// The elements of the output that go through all the taps while they are in the nearest cache.
const BLOCK: usize = 1 << 12;
/// The blocks in one task.
const BLOCKS: usize = 8;

pub fn compute(
    conv: &Convolution,
    machine: Machine,
    first: &[f32],
    second: &[f32],
    result: &mut [f32],
) {
    let ([inputs, outputs], channels) = (conv.pixels(), conv.groups);
    let (block, all) = (BLOCK.div_ceil(channels), conv.batch * outputs);
    // A task's output pixels, and the part of the result that only it writes.
    let (pixels, size) = match conv.role {
        Role::Output => (BLOCKS * block, BLOCKS * block * channels),
        Role::Input => {
            let images = (BLOCKS * block).div_ceil(outputs);
            (images * outputs, images * inputs * channels)
        }
        Role::Kernel => ((BLOCKS * block).max(all.div_ceil(256)), result.len()),
    };
    let fill = |result: &mut [f32]| {
        let tasks = parts(all, pixels).zip(result.chunks_mut(size)).enumerate();
        machine.each_with(tasks, Vec::new, |runs, (task, (pixels, result))| {
            result.fill(0.0);
            for part in parts(pixels.len(), block) {
                let part: Range<usize> = pixels.start + part.start..pixels.start + part.end;
                conv.runs(part, 0..conv.taps(), runs);
                machine.isa.run(Runs {
                    role: conv.role,
                    channels,
                    runs,
                    first,
                    second,
                    result,
                    start: task * size,
                });
            }
        });
    };
    if conv.role != Role::Kernel {
        return fill(result);
    }
    let mut sums = Scratch::new(all.div_ceil(pixels) * size);
    fill(&mut sums);
    add_up(machine, &sums, result);
}

struct Runs<'a> {
    role: Role,
    channels: usize,
    runs: &'a [Run],
    first: &'a [f32],
    second: &'a [f32],
    result: &'a mut [f32],
    /// Where this part of an image starts in the whole.
    start: usize,
}

impl Work for Runs<'_> {
    #[inline(always)]
    fn run<M: Math>(mut self, math: M) {
        for run in self.runs {
            for channel in (0..self.channels / LANES * LANES).step_by(LANES) {
                self.add(math, run, channel, LANES);
            }
            if let rest @ 1.. = self.channels % LANES {
                self.add(math, run, self.channels - rest, rest);
            }
        }
    }
}

impl Runs<'_> {
    /// For `width` channels from `channel` on.
    #[inline(always)]
    fn add<M: Math>(&mut self, math: M, run: &Run, channel: usize, width: usize) {
        let channels = self.channels;
        let [tap, mut input, mut output] =
            [run.tap, run.input, run.output].map(|at| at * channels + channel);
        if self.role == Role::Kernel {
            let mut sum = math.zero();
            for _ in 0..run.count {
                sum = math.add_times(
                    sum,
                    math.read(&self.first[input..][..width]),
                    math.read(&self.second[output..][..width]),
                );
                (input, output) = (input + run.stride * channels, output + channels);
            }
            let sums = &mut self.result[tap..][..width];
            return math.write(math.add_scaled(sum, 1.0, math.read(sums)), sums);
        }
        let mut ends = [(input, run.stride * channels), (output, channels)];
        if self.role == Role::Input {
            ends.reverse();
        }
        let ([(from, from_step), (to, to_step)], weights) =
            (ends, math.read(&self.second[tap..][..width]));
        for index in 0..run.count {
            let values = math.read(&self.first[from + index * from_step..][..width]);
            let sums = &mut self.result[to + index * to_step - self.start..][..width];
            math.write(math.add_times(math.read(sums), weights, values), sums);
        }
    }
}
