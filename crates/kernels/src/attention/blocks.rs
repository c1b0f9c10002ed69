//! What both passes of attention do with a block: its products, and its mask.

use std::ops::Range;

use super::Attention;
use crate::matrix::{Matrix, Multiplier, Pack, parts};
use crate::scratch::Scratch;
use crate::simd::{Block, Isa, LANES};

/// The size of a block of scores.
pub const QUERIES: usize = 64;
const KEYS: usize = 96;

/// The score of a key that a query does not see.
const HIDDEN: f32 = f32::NEG_INFINITY;

/// A number for each query of a block.
pub type Line = [f32; QUERIES];

/// One head's mask, from its first element on.
#[derive(Clone, Copy)]
pub enum Mask<'a> {
    /// Not zero where a query may look.
    Flags(&'a [u8]),
    /// What is added to the scores. Minus infinity hides a key.
    Bias(&'a [f32]),
}

/// One head's operands.
pub struct Head<'a> {
    pub sizes: &'a Attention,
    pub queries: &'a [f32],
    pub keys: &'a [f32],
    pub values: &'a [f32],
    pub mask: Mask<'a>,
    pub scale: f32,
}

/// One thread's memory.
pub struct Worker {
    pub multiplier: Multiplier,
    /// These have a line for each key.
    pub scores: Scratch<Line>,
    pub slopes: Scratch<Line>,
    /// And these one for each element of a vector.
    pub queries: Scratch<Line>,
    pub cotangents: Scratch<Line>,
    pub sums: Scratch<Line>,
}

impl Worker {
    pub fn new(sizes: &Attention, isa: Isa) -> Worker {
        let size = sizes.key_size.max(sizes.value_size);
        let [scores, slopes, queries, cotangents, sums] =
            [KEYS, KEYS, size, size, size].map(Scratch::new);
        Worker {
            multiplier: Multiplier::new(isa),
            scores,
            slopes,
            queries,
            cotangents,
            sums,
        }
    }
}

/// The first `count` numbers of each line, as a matrix.
pub fn matrix(lines: &[Line], count: usize) -> Matrix<'_> {
    Matrix::of(lines.as_flattened(), QUERIES).columns(0..count)
}

/// Sets `lines` to the columns of `rows`.
pub fn transpose_in(isa: Isa, rows: Matrix, lines: &mut [Line]) {
    let blocks: &mut [Block] = bytemuck::cast_slice_mut(&mut lines[..rows.shape[1]]);
    isa.run(Pack {
        matrix: rows.transposed(),
        blocks,
        width: QUERIES / LANES,
    });
}

/// Sets the rows of `result` to the columns of `lines`, by way of `spare`.
#[inline(always)]
pub fn transpose_out(isa: Isa, lines: &[Line], result: &mut [f32], spare: &mut [Line]) {
    let size = lines.len();
    for part in parts(size, QUERIES) {
        transpose_in(
            isa,
            matrix(&lines[part.clone()], result.len() / size),
            spare,
        );
        for (row, line) in result.chunks_mut(size).zip(&*spare) {
            row[part.clone()].copy_from_slice(&line[..part.len()]);
        }
    }
}

/// Writes `left · right` to the lines of `result`, or `adds` it. Only whole vectors are computed.
pub fn multiply(
    multiplier: &mut Multiplier,
    left: Matrix,
    right: &[Line],
    count: usize,
    result: &mut [Line],
    adds: bool,
) {
    let mut result: Vec<_> = result[..left.shape[0]]
        .iter_mut()
        .map(|line| &mut line[..])
        .collect();
    let right = matrix(&right[..left.shape[1]], count.next_multiple_of(LANES));
    multiplier.multiply_in_place(left, right, &mut result, adds);
}

impl Head<'_> {
    /// Whether the mask shows any of a block's scores, and whether it leaves them all as they are.
    #[inline(always)]
    fn survey(&self, queries: &Range<usize>, keys: &Range<usize>) -> (bool, bool) {
        let [down, across] = self.sizes.mask_strides;
        let mut any = 0;
        let mut all = 1;
        for query in queries.clone().take(if down == 0 { 1 } else { QUERIES }) {
            let first = query * down + keys.start * across;
            let row = first..first + (keys.len() - 1) * across + 1;
            match self.mask {
                Mask::Flags(flags) => {
                    for flag in &flags[row] {
                        (any, all) = (any | flag, all & flag);
                    }
                }
                Mask::Bias(bias) => {
                    for &term in &bias[row] {
                        any |= u8::from(term != HIDDEN);
                        all &= u8::from(term == 0.0);
                    }
                }
            }
        }
        (any != 0, all != 0)
    }

    /// Applies the mask to one key's scores.
    #[inline(always)]
    fn apply_mask(&self, line: &mut Line, queries: &Range<usize>, key: usize) {
        let [down, across] = self.sizes.mask_strides;
        let biased = |score: f32, term: f32| if term == HIDDEN { HIDDEN } else { score + term };
        match self.mask {
            Mask::Flags(flags) if down == 0 => {
                if flags[key * across] == 0 {
                    line.fill(HIDDEN);
                }
            }
            Mask::Flags(flags) => {
                for (score, query) in line.iter_mut().zip(queries.clone()) {
                    *score = if flags[query * down + key * across] != 0 {
                        *score
                    } else {
                        HIDDEN
                    };
                }
            }
            Mask::Bias(bias) if down == 0 => {
                let term = bias[key * across];
                for score in line {
                    *score = biased(*score, term);
                }
            }
            Mask::Bias(bias) => {
                for (score, query) in line.iter_mut().zip(queries.clone()) {
                    *score = biased(*score, bias[query * down + key * across]);
                }
            }
        }
    }

    /// The blocks of keys in the band of one of these queries.
    pub fn blocks(&self, queries: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let [low, high] = self.sizes.band;
        let [first, end] = [queries.start as isize + low, queries.end as isize + high]
            .map(|at| at.clamp(0, self.sizes.keys as isize) as usize);
        parts(end.saturating_sub(first), KEYS).map(move |it| first + it.start..first + it.end)
    }

    /// Fills `worker.scores` from `worker.queries`, unless all are masked. A masked one is minus
    /// infinity.
    #[inline(always)]
    pub fn score(&self, worker: &mut Worker, queries: &Range<usize>, keys: &Range<usize>) -> bool {
        let [low, high] = self.sizes.band;
        let (shows_any, changes_none) = self.survey(queries, keys);
        if !shows_any {
            return false;
        }
        let left = Matrix::of(self.keys, self.sizes.key_size).rows(keys.clone());
        multiply(
            &mut worker.multiplier,
            left,
            &worker.queries,
            queries.len(),
            &mut worker.scores,
            false,
        );
        for (key, line) in keys.clone().zip(&mut *worker.scores) {
            for score in &mut *line {
                *score *= self.scale;
            }
            let [first, end] = [-high, 1 - low].map(|by| {
                (key as isize + by - queries.start as isize).clamp(0, QUERIES as isize) as usize
            });
            if first > 0 || end < QUERIES {
                for (lane, score) in line.iter_mut().enumerate() {
                    *score = if (lane as u32 >= first as u32) & ((lane as u32) < end as u32) {
                        *score
                    } else {
                        HIDDEN
                    };
                }
            }
            if !changes_none {
                self.apply_mask(line, queries, key);
            }
        }
        true
    }
}
