//! The products in `f32`, which turn the codes into floats.

use std::ops::Range;

use super::{AHEAD, QuantizedProduct, Weights, Word};
use crate::Machine;
use crate::formats::{Stored, with_stored};
use crate::matrix::{Matrix, Multiplier, packed_shape, parts};
use crate::rectangles::tasks;
use crate::scratch::Scratch;
use crate::simd::{Block, LANES, Math, Work, fetch};

/// The weights that make a task for a few rows.
const TASK_WEIGHTS: usize = 1 << 16;
/// The tiles that a row goes through together, each with sums of its own.
const TOGETHER: usize = 4;
/// The most rows in a task, and the least if the threads need more tasks.
const MOST_ROWS: usize = 768;
const LEAST_ROWS: usize = 96;

/// The code at `index` of each word, times `2^(bits * index)` within its half of the word. Leaving
/// it there saves a shift.
#[inline(always)]
fn raised<M: Math, const BITS: usize>(math: M, word: &Word, index: usize) -> M::Vector {
    let half = index * BITS / 16 * 16;
    let mask = ((1 << BITS) - 1) << (index * BITS % 16);
    let mut block = Block::default();
    for lane in 0..LANES {
        block.0[lane] = (word[lane] >> half & mask) as i32 as f32;
    }
    math.load(&block)
}

/// What undoes the factor of [`raised`].
#[inline(always)]
fn lowering(bits: usize, index: usize) -> f32 {
    1.0 / (1 << (index * bits % 16)) as f32
}

impl Weights<'_> {
    /// A group's scales, and the weights that its code 0 stands for.
    #[inline(always)]
    fn line<M: Math, T: Stored, const BITS: usize>(self, math: M, group: usize) -> [M::Vector; 2] {
        let scales: &[T] = bytemuck::cast_slice(self.scales);
        fetch(scales, (group + AHEAD / 2) * LANES);
        let scales = T::read(math, &scales[group * LANES..][..LANES]);
        let offsets = match self.offsets {
            Some(all) => T::read(math, &bytemuck::cast_slice(all)[group * LANES..][..LANES]),
            None => math.zero(),
        };
        let zero = (1 << (BITS - 1)) as f32;
        [scales, math.add_scaled(offsets, -zero, scales)]
    }

    pub fn thin_product(self, machine: Machine, x: &[f32], result: &mut [f32]) {
        let &QuantizedProduct {
            inputs,
            outputs,
            bits,
            group,
            ..
        } = self.settings;
        let factors: [f32; 8] = std::array::from_fn(|index| lowering(bits, index));
        let mut lowered = x.to_vec();
        for values in lowered.as_chunks_mut::<8>().0 {
            *values = std::array::from_fn(|index| values[index] * factors[index]);
        }
        let total = |values: &[f32]| {
            let folded = |it| Block::read(it).fold(|x, y| x + y);
            values.chunks(LANES).map(folded).sum::<f32>()
        };
        let totals = Vec::from_iter(x.chunks(group).map(total));

        let rows = x.len() / inputs;
        let width = TASK_WEIGHTS
            .div_ceil(inputs)
            .next_multiple_of(TOGETHER * LANES);
        let tasks = tasks(result, [rows, outputs], [rows, width], 1);
        machine.each(tasks.into_iter(), |mut task| {
            let rows = lowered.chunks(inputs).zip(totals.chunks(inputs / group));
            for (result, (lowered, totals)) in task.take_result().into_iter().zip(rows) {
                machine.isa.run(Row {
                    weights: self,
                    first: task.columns.start / LANES,
                    lowered,
                    totals,
                    result,
                });
            }
        });
    }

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

/// One row of `x` times the tiles from `first` on.
struct Row<'a> {
    weights: Weights<'a>,
    first: usize,
    /// The row, with each element times its [`lowering`].
    lowered: &'a [f32],
    /// The row's sum over each group.
    totals: &'a [f32],
    result: &'a mut [f32],
}

impl Work for Row<'_> {
    #[inline(always)]
    fn run<M: Math>(mut self, math: M) {
        let settings = self.weights.settings;
        let tiles = self.result.len() / LANES;
        let mut tile = 0;
        while tile < tiles {
            let is_whole = tiles - tile >= TOGETHER;
            tile += with_stored!(settings, T => match (settings.bits, is_whole) {
                (4, true) => self.tiles::<M, T, 4, TOGETHER>(math, tile),
                (4, false) => self.tiles::<M, T, 4, 1>(math, tile),
                (_, true) => self.tiles::<M, T, 8, TOGETHER>(math, tile),
                (_, false) => self.tiles::<M, T, 8, 1>(math, tile),
            });
        }
    }
}

impl Row<'_> {
    /// Computes `COUNT` of its tiles from `tile` on, and says so.
    #[inline(always)]
    fn tiles<M: Math, T: Stored, const BITS: usize, const COUNT: usize>(
        &mut self,
        math: M,
        tile: usize,
    ) -> usize {
        let weights = self.weights;
        let per_word = 32 / BITS;
        let per_group = weights.settings.group / per_word;
        let groups = self.totals.len();
        let first = self.first + tile;
        let mut words = [&[][..]; COUNT];
        for side in 0..COUNT {
            words[side] = weights.words(first + side);
        }
        let length = words[0].len();
        let mut sums = [math.zero(); COUNT];
        for (group, &total) in self.totals.iter().enumerate() {
            // With one sum for each tile, every multiplication would wait for the last.
            let mut own = [[math.zero(); 2]; COUNT];
            for at in group * per_group..(group + 1) * per_group {
                let x = &self.lowered[at * per_word..][..per_word];
                // Past a tile's end comes the one that takes its place.
                let ahead = at + AHEAD + usize::from(at + AHEAD >= length) * (COUNT - 1) * length;
                for side in 0..COUNT {
                    fetch(words[side], ahead);
                    let word = &words[side][at];
                    for index in 0..per_word {
                        let codes = raised::<M, BITS>(math, word, index);
                        let sum = &mut own[side][index % 2];
                        *sum = math.add_scaled(*sum, x[index], codes);
                    }
                }
            }
            for side in 0..COUNT {
                let position = (first + side) * groups + group;
                let [scales, lowest] = weights.line::<M, T, BITS>(math, position);
                let both = math.add_scaled(own[side][0], 1.0, own[side][1]);
                sums[side] = math.add_scaled(sums[side], total, lowest);
                sums[side] = math.add_times(sums[side], both, scales);
            }
        }
        for side in 0..COUNT {
            math.write(sums[side], &mut self.result[(tile + side) * LANES..]);
        }
        COUNT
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
        let settings = self.weights.settings;
        with_stored!(settings, T => match settings.bits {
            4 => self.write::<M, T, 4>(math),
            _ => self.write::<M, T, 8>(math),
        })
    }
}

impl Dequantize<'_> {
    #[inline(always)]
    fn write<M: Math, T: Stored, const BITS: usize>(self, math: M) {
        let Dequantize { weights, width, .. } = self;
        let &QuantizedProduct { inputs, group, .. } = weights.settings;
        let per_word = 32 / BITS;
        let first_tile = self.outputs.start / LANES;
        for side in 0..self.outputs.len() / LANES {
            let tile = first_tile + side;
            let words = weights.words(tile);
            let mut place = side / width * width * self.inputs.len() + side % width;
            for start in self.inputs.clone().step_by(group) {
                let position = (tile * inputs + start) / group;
                let [scales, lowest] = weights.line::<M, T, BITS>(math, position);
                for at in start / per_word..(start + group) / per_word {
                    fetch(words, at + words.len());
                    for index in 0..per_word {
                        let scales = math.add_scaled(math.zero(), lowering(BITS, index), scales);
                        let codes = raised::<M, BITS>(math, &words[at], index);
                        self.blocks[place] = math.store(math.add_times(lowest, codes, scales));
                        place += width;
                    }
                }
            }
        }
    }
}
