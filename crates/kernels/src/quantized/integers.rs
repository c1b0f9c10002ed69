//! The product of rounded rows and the codes, as whole numbers.
//!
//! A lane multiplies two numbers of 16 bits at once, and a mask gives it two codes. A group's sum
//! is exact, and only that is turned into a float.

use bytemuck::cast;

use super::codes::{Run, floated, run_length, with_bits};
use super::rounded::{Band, Group, round};
use super::{AHEAD, QuantizedProduct, Weights};
use crate::Machine;
use crate::rectangles::tasks;
use crate::simd::{Block, LANES, Math, Work, fetch};

/// The rows of the highest band, with one instruction for `add_pairs` and without. A lower one has
/// `LOW`, 2 or 1.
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
    /// How many rows of a band make up one of the result.
    digits: usize,
    /// From the first band's on.
    groups: &'a [Group],
    result: &'a mut [&'r mut [f32]],
}

/// The bands that so many rows are cut into.
fn bands(rows: usize, has_high: bool) -> impl Iterator<Item = Band> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let height = match rows - start {
            0 => return None,
            HIGH.. if has_high => HIGH,
            LOW.. => LOW,
            2.. => 2,
            1 => 1,
        };
        start += height;
        Some(start - height..start)
    })
}

impl Weights<'_> {
    /// With each element of `x` in one or two `digits`.
    pub fn integer_product(self, machine: Machine, x: &[f32], digits: usize, result: &mut [f32]) {
        let &QuantizedProduct {
            inputs,
            outputs,
            group,
            ..
        } = self.settings;
        let rows = x.len() / inputs;
        let bands = Vec::from_iter(bands(digits * rows, machine.isa.integers.is_some()));
        let groups = round(machine, self.settings, x, digits, &bands);
        let compute = |[row, column]: [usize; 2], result: &mut [&mut [f32]]| {
            let rectangle = Rectangle {
                weights: self,
                first: column / LANES,
                digits,
                groups: &groups[digits * row * inputs / group..],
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
        self.compute::<M, false>(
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
    rectangle.compute::<_, true>(crate::simd::Registers::<_, 1>(simd), |sums, x, y| {
        cast(_mm512_dpwssd_epi32(cast(sums), cast(x), cast(y)))
    });
}

/// As [`Math::add_pairs`].
trait AddPairs<M: Math>: Copy + Fn(M::Vector, M::Vector, M::Vector) -> M::Vector {}

impl<M: Math, F: Copy + Fn(M::Vector, M::Vector, M::Vector) -> M::Vector> AddPairs<M> for F {}

impl Rectangle<'_, '_> {
    #[inline(always)]
    fn compute<M: Math, const HAS_HIGH: bool>(self, math: M, add: impl AddPairs<M>) {
        with_bits!(self.weights.settings.bits, BITS => self.in_bands::<M, BITS, HAS_HIGH>(math, add))
    }

    #[inline(always)]
    fn in_bands<M: Math, const BITS: usize, const HAS_HIGH: bool>(
        mut self,
        math: M,
        add: impl AddPairs<M>,
    ) {
        for band in bands(self.digits * self.result.len(), HAS_HIGH) {
            match band.len() {
                HIGH if HAS_HIGH => self.band::<M, BITS, HIGH, 2>(math, add, band.start),
                LOW if HAS_HIGH => self.band::<M, BITS, LOW, 2>(math, add, band.start),
                LOW => self.band::<M, BITS, LOW, 1>(math, add, band.start),
                // Memory is fastest when it is read in one run.
                2 => self.band::<M, BITS, 2, 1>(math, add, band.start),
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
            let rows = self.result[top / self.digits..].iter_mut();
            for (row, digits) in rows.zip(sums.chunks(self.digits)) {
                let blocks = row[start * LANES..].chunks_exact_mut(LANES);
                for (side, block) in blocks.take(TILES).enumerate() {
                    for (digit, sums) in digits.iter().enumerate() {
                        math.put(math.load(&sums[side]), block, digit > 0);
                    }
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
        let size = self.settings.group.min(2 * LANES);
        let runs = size / run_length(BITS);
        let count = size * BITS / 32;
        let mut all = [&[][..]; TILES];
        for side in 0..TILES {
            all[side] = self.words(tiles[side]);
        }
        let length = all[0].len();
        let mut sums = self.offset_sums(math, groups, tiles);
        for (group, rows) in groups.iter().enumerate() {
            let first = group * count;
            // Past a tile's end comes the one that takes its place.
            let ahead = AHEAD + usize::from(first + AHEAD >= length) * (TILES - 1) * length;
            let mut words = all;
            for words in &mut words {
                *words = &words[first..][..count];
            }
            let mut whole = [[math.zero(); TILES]; ROWS];
            for row in 0..ROWS {
                whole[row] = [math.splat(cast(rows[row].start)); TILES];
            }
            for index in 0..runs {
                let mut own = [Run::<BITS>::new(words[0], runs, index); TILES];
                for side in 1..TILES {
                    own[side] = Run::new(words[side], runs, index);
                }
                for words in words {
                    fetch(words, ahead + index);
                    if matches!(BITS, 5 | 6) {
                        fetch(words, ahead + runs + index * (BITS - 4) / 4);
                    }
                }
                for pair in 0..Run::<BITS>::PAIRS {
                    let mut codes = [math.zero(); TILES];
                    for side in 0..TILES {
                        codes[side] = math.load(&cast(own[side].pair(pair)));
                    }
                    for row in 0..ROWS {
                        let x = rows[row].pairs[index * Run::<BITS>::PAIRS + pair];
                        let x = math.splat(cast(x));
                        for side in 0..TILES {
                            whole[row][side] = add(whole[row][side], codes[side], x);
                        }
                    }
                }
            }
            let scales = self.of_tiles(math, self.scales, tiles, [group, groups.len()]);
            for row in 0..ROWS {
                for side in 0..TILES {
                    let steps = floated(math, cast(math.store(whole[row][side])));
                    let term = math.times(steps, scales[side]);
                    let sum = math.load(&sums[row][side]);
                    sums[row][side] = math.store(math.add_scaled(sum, rows[row].step, term));
                }
            }
        }
        sums
    }

    /// What the offsets give a band's results in these tiles.
    #[inline(always)]
    fn offset_sums<M: Math, const ROWS: usize, const TILES: usize>(
        self,
        math: M,
        groups: &[[Group; ROWS]],
        tiles: [usize; TILES],
    ) -> [[Block; TILES]; ROWS] {
        let mut sums = [[math.zero(); TILES]; ROWS];
        if let Some(all) = self.offsets {
            for (group, rows) in groups.iter().enumerate() {
                let offsets = self.of_tiles(math, all, tiles, [group, groups.len()]);
                for row in 0..ROWS {
                    for side in 0..TILES {
                        let sum = &mut sums[row][side];
                        *sum = math.add_scaled(*sum, rows[row].total, offsets[side]);
                    }
                }
            }
        }
        math.store_all(sums)
    }

    /// [`of_group`](Self::of_group) for each tile, which has so many `groups`.
    #[inline(always)]
    fn of_tiles<M: Math, const TILES: usize>(
        self,
        math: M,
        all: &[u8],
        tiles: [usize; TILES],
        [group, groups]: [usize; 2],
    ) -> [M::Vector; TILES] {
        let mut vectors = [math.zero(); TILES];
        for side in 0..TILES {
            vectors[side] = self.of_group(math, all, tiles[side] * groups + group);
        }
        vectors
    }
}
