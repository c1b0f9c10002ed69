//! The product of rounded rows and the codes, as whole numbers.
//!
//! A lane multiplies two numbers of 16 bits at once, and a mask gives it two codes. A group's sum
//! is exact, and only that is turned into a float.

use bytemuck::cast;

use super::rounded::{Band, Group, round};
use super::{AHEAD, QuantizedProduct, Weights, Word};
use crate::Machine;
use crate::formats::{Stored, with_stored};
use crate::rectangles::tasks;
use crate::simd::{Block, LANES, Math, Work, fetch};

/// The rows of the highest band, with many registers and with few. A lower one has `LOW` or 1.
const HIGH: usize = 12;
const LOW: usize = 4;
/// The least products in a task.
const TASK_PRODUCTS: usize = 1 << 15;
/// The bytes of codes that stay in the cache while a task's bands go by.
const TASK_BYTES: usize = 1 << 18;
/// A task's columns are a multiple of this, which suits every band.
const COLUMNS: usize = 4 * LANES;

/// Computes a rectangle of the result.
pub type IntegerTiles = fn(Rectangle);

/// Some bands of rows, times the tiles from `first` on.
pub struct Rectangle<'a, 'r> {
    weights: Weights<'a>,
    first: usize,
    /// From the first band's on.
    groups: &'a [Group],
    result: &'a mut [&'r mut [f32]],
}

/// The bands that so many rows are cut into.
fn bands(rows: usize, is_wide: bool) -> impl Iterator<Item = Band> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let height = match rows - start {
            0 => return None,
            HIGH.. if is_wide => HIGH,
            LOW.. => LOW,
            _ => 1,
        };
        start += height;
        Some(start - height..start)
    })
}

impl Weights<'_> {
    pub fn integer_product(self, machine: Machine, x: &[f32], result: &mut [f32]) {
        let &QuantizedProduct {
            inputs,
            outputs,
            group,
            ..
        } = self.settings;
        let rows = x.len() / inputs;
        let bands = Vec::from_iter(bands(rows, machine.isa.is_wide()));
        let groups = round(machine, self.settings, x, &bands);
        let compute = |[row, column]: [usize; 2], result: &mut [&mut [f32]]| {
            let rectangle = Rectangle {
                weights: self,
                first: column / LANES,
                groups: &groups[row * inputs / group..],
                result,
            };
            match machine.isa.integers {
                Some(tiles) => tiles(rectangle),
                None => machine.isa.run(rectangle),
            }
        };
        let tile @ [_, width] = self.rectangle(machine, rows);
        if rows == 1 {
            // Listing a task's rows would be a good part of its time.
            let tasks = result.chunks_mut(width).zip((0..).step_by(width));
            return machine.each(tasks, |(row, column)| compute([0, column], &mut [row]));
        }
        let tasks = tasks(result, [rows, outputs], tile, 1);
        machine.each(tasks.into_iter(), |mut task| {
            let corner = [task.rows.start, task.columns.start];
            compute(corner, &mut task.take_result());
        });
    }

    /// A task's rows and columns.
    fn rectangle(self, machine: Machine, rows: usize) -> [usize; 2] {
        let &QuantizedProduct {
            inputs,
            outputs,
            bits,
            ..
        } = self.settings;
        let wanted = 8 * machine.threads.count();
        let least = TASK_PRODUCTS.div_ceil(rows * inputs);
        let most = TASK_BYTES * 8 / (inputs * bits);
        let width = outputs.div_ceil(wanted).min(most).max(least);
        let width = width.next_multiple_of(COLUMNS);
        let down = wanted.div_ceil(outputs.div_ceil(width));
        [rows.div_ceil(down).next_multiple_of(HIGH), width]
    }
}

impl Work for Rectangle<'_, '_> {
    #[inline(always)]
    fn run<M: Math>(self, math: M) {
        self.compute(
            math,
            #[inline(always)]
            |sums, x, y| math.add_pairs(sums, x, y),
        );
    }
}

/// `IntegerTiles` by AVX-512's `vpdpwssd`.
///
/// # Safety
/// The processor must have these features.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512vnni")]
#[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt")]
pub fn avx512_integer_tiles(rectangle: Rectangle) {
    use std::arch::x86_64::_mm512_dpwssd_epi32;
    let simd = pulp::x86::V4::try_new().expect("it has AVX-512");
    rectangle.compute(crate::simd::Registers::<_, 1>(simd), |sums, x, y| {
        cast(_mm512_dpwssd_epi32(cast(sums), cast(x), cast(y)))
    });
}

/// As [`Math::add_pairs`].
trait AddPairs<M: Math>: Copy + Fn(M::Vector, M::Vector, M::Vector) -> M::Vector {}

impl<M: Math, F: Copy + Fn(M::Vector, M::Vector, M::Vector) -> M::Vector> AddPairs<M> for F {}

impl Rectangle<'_, '_> {
    #[inline(always)]
    fn compute<M: Math>(self, math: M, add: impl AddPairs<M>) {
        match self.weights.settings.bits {
            4 => self.in_bands::<M, 4>(math, add),
            _ => self.in_bands::<M, 8>(math, add),
        }
    }

    #[inline(always)]
    fn in_bands<M: Math, const BITS: usize>(mut self, math: M, add: impl AddPairs<M>) {
        for band in bands(self.result.len(), M::WIDE) {
            match (band.len(), M::WIDE) {
                (HIGH, true) => self.band::<M, BITS, HIGH, 2>(math, add, band.start),
                (LOW, true) => self.band::<M, BITS, LOW, 4>(math, add, band.start),
                (LOW, false) => self.band::<M, BITS, LOW, 1>(math, add, band.start),
                // Memory is fastest when it is read in one run.
                _ => self.band::<M, BITS, 1, 1>(math, add, band.start),
            }
        }
    }

    /// The band from the row `top` on, `TILES` at a time.
    #[inline(always)]
    fn band<M: Math, const BITS: usize, const ROWS: usize, const TILES: usize>(
        &mut self,
        math: M,
        add: impl AddPairs<M>,
        top: usize,
    ) {
        let settings = self.weights.settings;
        let count = settings.inputs / settings.group;
        let groups = &self.groups[top * count..].as_chunks::<ROWS>().0[..count];
        let all = self.result[0].len() / LANES;
        for start in (0..all).step_by(TILES) {
            // The last tile stands in for any that are missing.
            let mut tiles = [0; TILES];
            for side in 0..TILES {
                tiles[side] = self.first + (start + side).min(all - 1);
            }
            let sums = (self.weights).sums::<M, BITS, ROWS, TILES>(math, add, groups, tiles);
            for (row, sums) in self.result[top..].iter_mut().zip(&sums) {
                let blocks = row[start * LANES..].as_chunks_mut::<LANES>().0;
                for (block, sum) in blocks.iter_mut().zip(sums) {
                    *block = sum.0;
                }
            }
        }
    }
}

impl Weights<'_> {
    /// A band's results in these tiles.
    #[inline(always)]
    fn sums<M: Math, const BITS: usize, const ROWS: usize, const TILES: usize>(
        self,
        math: M,
        add: impl AddPairs<M>,
        groups: &[[Group; ROWS]],
        tiles: [usize; TILES],
    ) -> [[Block; TILES]; ROWS] {
        let per_word = 16 / BITS;
        let per_group = (self.settings.group / 2).min(LANES) / per_word;
        let mut words = [&[][..]; TILES];
        for side in 0..TILES {
            words[side] = self.words(tiles[side]);
        }
        let length = words[0].len();
        let mut sums = [[Block::default(); TILES]; ROWS];
        for (index, rows) in groups.iter().enumerate() {
            let mut whole = [[math.zero(); TILES]; ROWS];
            for row in 0..ROWS {
                whole[row] = [math.splat(cast(rows[row].start)); TILES];
            }
            for word in 0..per_group {
                let at = index * per_group + word;
                // Past a tile's end comes the one that takes its place.
                let ahead = at + AHEAD + usize::from(at + AHEAD >= length) * (TILES - 1) * length;
                for side in 0..TILES {
                    fetch(words[side], ahead);
                }
                for pair in 0..per_word {
                    let mut codes = [math.zero(); TILES];
                    for side in 0..TILES {
                        codes[side] = paired::<M, BITS>(math, &words[side][at], pair);
                    }
                    for row in 0..ROWS {
                        let x = math.splat(cast(rows[row].pairs[word * per_word + pair]));
                        for side in 0..TILES {
                            whole[row][side] = add(whole[row][side], codes[side], x);
                        }
                    }
                }
            }
            let mut positions = tiles;
            for position in &mut positions {
                *position = *position * groups.len() + index;
            }
            let scales = self.of_groups(math, self.scales, positions);
            for row in 0..ROWS {
                for side in 0..TILES {
                    let steps = math.times(floated(math, whole[row][side]), scales[side]);
                    let sum = math.load(&sums[row][side]);
                    sums[row][side] = math.store(math.add_scaled(sum, rows[row].step, steps));
                }
            }
            if let Some(offsets) = self.offsets {
                let offsets = self.of_groups(math, offsets, positions);
                for row in 0..ROWS {
                    for side in 0..TILES {
                        let sum = math.load(&sums[row][side]);
                        let sum = math.add_scaled(sum, rows[row].total, offsets[side]);
                        sums[row][side] = math.store(sum);
                    }
                }
            }
        }
        sums
    }

    /// Those of the scales, or of the offsets, that these groups have.
    #[inline(always)]
    fn of_groups<M: Math, const TILES: usize>(
        self,
        math: M,
        all: &[u8],
        groups: [usize; TILES],
    ) -> [M::Vector; TILES] {
        let mut vectors = [math.zero(); TILES];
        with_stored!(self.settings, T => {
            let all: &[[T; LANES]] = bytemuck::cast_slice(all);
            for side in 0..TILES {
                fetch(all, groups[side] + AHEAD / 2);
                vectors[side] = T::read(math, &all[groups[side]]);
            }
        });
        vectors
    }
}

/// The codes at `index` in both halves of each word.
#[inline(always)]
fn paired<M: Math, const BITS: usize>(math: M, word: &Word, index: usize) -> M::Vector {
    let mask = ((1 << BITS) - 1) * 0x1_0001;
    let mut pairs = *word;
    for lane in 0..LANES {
        pairs[lane] = word[lane] >> (index * BITS) & mask;
    }
    math.load(&cast(pairs))
}

/// The floats for lanes that hold whole numbers.
#[inline(always)]
fn floated<M: Math>(math: M, whole: M::Vector) -> M::Vector {
    let mut block = math.store(whole);
    for lane in 0..LANES {
        block.0[lane] = block.0[lane].to_bits() as i32 as f32;
    }
    math.load(&block)
}
