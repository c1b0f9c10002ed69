//! The products of many rows in `f32`, for which a part of the matrix at a time is dequantised.

use std::ops::Range;

use super::codes::{Run, floated, run_length, with_bits};
use super::{QuantizedProduct, Weights};
use crate::Machine;
use crate::matrix::{Matrix, Multiplier, packed_shape, parts};
use crate::rectangles::tasks;
use crate::scratch::Scratch;
use crate::simd::{Block, LANES, Math, Work, fetch};

/// The most rows in a task, and the least if the threads need more tasks.
const MOST_ROWS: usize = 768;
const LEAST_ROWS: usize = 96;

impl Weights<'_> {
    /// The rectangles of a result with so many columns. Each task dequantises for itself.
    fn tile(machine: Machine, rows: usize, columns: usize) -> [usize; 2] {
        let wanted = 2 * machine.threads.count();
        let width = columns.div_ceil(wanted.max(columns.div_ceil(packed_shape(machine.isa)[1])));
        let width = width.next_multiple_of(4 * LANES);
        let down = wanted.div_ceil(columns.div_ceil(width));
        let down = down.min(rows / LEAST_ROWS).max(rows.div_ceil(MOST_ROWS));
        [rows.div_ceil(down).next_multiple_of(6), width]
    }

    pub fn product(self, machine: Machine, x: &[f32], result: &mut [f32]) {
        let &QuantizedProduct {
            inputs, outputs, ..
        } = self.settings;
        let left = Matrix::of(x, inputs);
        let rows = left.shape[0];
        let tile = Weights::tile(machine, rows, outputs);
        let [most, _] = packed_shape(machine.isa);
        let depth = inputs.div_ceil(inputs.div_ceil(most)).next_multiple_of(32);
        let tasks = tasks(result, [rows, outputs], tile, 1);
        let start = || Multiplier::new(machine.isa);
        machine.each_with(tasks, start, |multiplier, mut task| {
            let result = &mut task.take_result();
            for inner in parts(inputs, depth) {
                let left = left.rows(task.rows.clone()).columns(inner.clone());
                multiplier.multiply_by(left, result, inner.start > 0, |blocks, width| {
                    machine.isa.run(Dequantize {
                        weights: self,
                        inputs: inner.clone(),
                        outputs: task.columns.clone(),
                        blocks,
                        width,
                    });
                });
            }
        });
    }

    pub fn transposed_product(self, machine: Machine, x: &[f32], result: &mut [f32]) {
        /// The outputs that are dequantised at once.
        const DEPTH: usize = 256;
        let &QuantizedProduct {
            inputs, outputs, ..
        } = self.settings;
        let left = Matrix::of(x, outputs);
        let rows = left.shape[0];
        let tile = Weights::tile(machine, rows, inputs);
        // With an odd number of blocks, its lines spread over the cache.
        let width = (DEPTH / LANES) | 1;
        let tasks = tasks(result, [rows, inputs], tile, 1);
        let start = || (Multiplier::new(machine.isa), Scratch::new(tile[1] * width));
        machine.each_with(tasks, start, |(multiplier, blocks), mut task| {
            let result = &mut task.take_result();
            for inner in parts(outputs, DEPTH) {
                machine.isa.run(Dequantize {
                    weights: self,
                    inputs: task.columns.clone(),
                    outputs: inner.clone(),
                    blocks,
                    width,
                });
                let part = Matrix::of(bytemuck::cast_slice(blocks), width * LANES);
                let part = part.rows(0..task.columns.len()).columns(0..inner.len());
                let left = left.rows(task.rows.clone()).columns(inner.clone());
                multiplier.multiply(left, part.transposed(), result, inner.start > 0);
            }
        });
    }
}

/// Writes a part of the matrix in panels that are `width` blocks wide, as `Pack` would.
struct Dequantize<'a> {
    weights: Weights<'a>,
    /// Whole groups.
    inputs: Range<usize>,
    /// Whole tiles.
    outputs: Range<usize>,
    blocks: &'a mut [Block],
    width: usize,
}

impl Work for Dequantize<'_> {
    #[inline(always)]
    fn run<M: Math>(self, math: M) {
        with_bits!(self.weights.settings.bits, BITS => self.write::<M, BITS>(math))
    }
}

impl Dequantize<'_> {
    #[inline(always)]
    fn write<M: Math, const BITS: usize>(self, math: M) {
        let Dequantize { weights, width, .. } = self;
        let &QuantizedProduct { inputs, group, .. } = weights.settings;
        let runs = group / run_length(BITS);
        let first_tile = self.outputs.start / LANES;
        for side in 0..self.outputs.len() / LANES {
            let tile = first_tile + side;
            let all = weights.words(tile);
            let mut place = side / width * width * self.inputs.len() + side % width;
            for start in self.inputs.clone().step_by(group) {
                let own = start * BITS / 32..(start + group) * BITS / 32;
                own.clone().for_each(|at| fetch(all, at + all.len()));
                let words = &all[own];
                let position = (tile * inputs + start) / group;
                let scales = weights.of_group(math, weights.scales, position);
                let offsets = match weights.offsets {
                    Some(offsets) => weights.of_group(math, offsets, position),
                    None => math.zero(),
                };
                let lowest = math.add_scaled(offsets, -(1 << (BITS - 1)) as f32, scales);
                for index in 0..runs {
                    let run = Run::<BITS>::new(words, runs, index);
                    for half in [0, 16] {
                        for pair in 0..Run::<BITS>::PAIRS {
                            let mut codes = run.pair(pair);
                            for code in &mut codes {
                                *code = *code >> half & 0xffff;
                            }
                            let weight = math.add_times(lowest, floated(math, codes), scales);
                            self.blocks[place] = math.store(weight);
                            place += width;
                        }
                    }
                }
            }
        }
    }
}
