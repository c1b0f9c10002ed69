//! What both passes of attention do with a block: its products, and its scores.

use std::ops::Range;

use super::Attention;
use super::masks::{HIDDEN, Mask};
use crate::functions::tanh;
use crate::matrix::{Matrix, Multiplier, NEAR, Pack, parts};
use crate::scratch::Scratch;
use crate::simd::{Block, Isa, LANES};

/// The size of a block of scores.
pub const QUERIES: usize = 64;
pub const KEYS: usize = 96;

/// A number for each query of a block.
pub type Line = [f32; QUERIES];

/// One head's operands.
pub struct Head<'a> {
    pub sizes: &'a Attention,
    pub queries: &'a [f32],
    pub keys: &'a [f32],
    pub values: &'a [f32],
    pub mask: Mask<'a>,
    /// With dropout, it hides the shares that are dropped.
    pub kept: Option<Mask<'a>>,
    pub scale: f32,
    pub soft_cap: Option<f32>,
}

/// One thread's memory.
pub struct Worker {
    pub multiplier: Multiplier,
    /// These have a line for each key.
    pub scores: Scratch<Line>,
    pub slopes: Scratch<Line>,
    pub terms: Scratch<Line>,
    /// With a soft cap, each score as a share of it.
    pub tanhs: Scratch<Line>,
    spare: Scratch<Line>,
    /// And these one for each element of a vector.
    pub queries: Scratch<Line>,
    pub cotangents: Scratch<Line>,
    pub sums: Scratch<Line>,
}

impl Worker {
    pub fn new(sizes: &Attention, isa: Isa) -> Worker {
        let size = sizes.key_size.max(sizes.value_size);
        let [scores, slopes, terms, tanhs, spare] = [KEYS; 5].map(Scratch::new);
        let [queries, cotangents, sums] = [size; 3].map(Scratch::new);
        Worker {
            multiplier: Multiplier::new(isa),
            scores,
            slopes,
            terms,
            tanhs,
            spare,
            queries,
            cotangents,
            sums,
        }
    }

    /// Sets `terms` to a block of the mask.
    #[inline(always)]
    pub fn read(&mut self, mask: &Mask, queries: &Range<usize>, keys: &Range<usize>) {
        let lines = [&mut *self.terms, &mut *self.spare];
        mask.read(self.multiplier.isa, [queries, keys], lines);
    }
}

/// Zeroes the numbers whose terms are hidden.
#[inline(always)]
pub fn drop_out(lines: &mut [Line], terms: &[Line]) {
    for (line, terms) in lines.iter_mut().zip(terms) {
        for lane in 0..QUERIES {
            line[lane] = if terms[lane] == HIDDEN {
                0.0
            } else {
                line[lane]
            };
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
    multiplier.multiply_in_place(left, right, &mut result, adds, NEAR / QUERIES);
}

impl Head<'_> {
    /// The keys whose values go into the mean that a query gives if it sees no key.
    pub fn kept_keys(&self, query: usize) -> impl Iterator<Item = usize> {
        let is_kept = move |&key: &usize| self.kept.is_none_or(|it| it.term(query, key) != HIDDEN);
        (0..self.sizes.keys).filter(is_kept)
    }

    /// The keys in the band of one of these queries.
    pub fn band(&self, queries: &Range<usize>) -> Range<usize> {
        let [low, high] = self.sizes.band;
        let [first, end] = [queries.start as isize + low, queries.end as isize + high]
            .map(|at| at.clamp(0, self.sizes.keys as isize) as usize);
        first..end
    }

    /// The same in blocks.
    pub fn blocks(&self, queries: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let band = self.band(queries);
        parts(band.len(), KEYS).map(move |it| band.start + it.start..band.start + it.end)
    }

    /// Fills `worker.scores` from `worker.queries`, unless all are masked. A masked one is minus
    /// infinity.
    #[inline(always)]
    pub fn score(&self, worker: &mut Worker, queries: &Range<usize>, keys: &Range<usize>) -> bool {
        self.score_part(worker, queries, [keys, keys])
    }

    /// The same for some `keys` of a `block`, which are skipped only if all of that is.
    #[inline(always)]
    pub fn score_part(
        &self,
        worker: &mut Worker,
        queries: &Range<usize>,
        [block, keys]: [&Range<usize>; 2],
    ) -> bool {
        let [low, high] = self.sizes.band;
        let (shows_any, changes_none) = self.mask.survey(queries, block);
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
        let lines = worker.scores.iter_mut().zip(&mut *worker.tanhs);
        for (key, (line, tanhs)) in keys.clone().zip(lines) {
            for score in &mut *line {
                *score *= self.scale;
            }
            if let Some(cap) = self.soft_cap {
                let reciprocal = cap.recip();
                for lane in 0..QUERIES {
                    tanhs[lane] = tanh(line[lane] * reciprocal);
                    line[lane] = tanhs[lane] * cap;
                }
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
        }
        if !changes_none {
            worker.read(&self.mask, queries, keys);
            for (line, terms) in worker.scores[..keys.len()].iter_mut().zip(&*worker.terms) {
                for lane in 0..QUERIES {
                    let sum = line[lane] + terms[lane];
                    line[lane] = if terms[lane] == HIDDEN { HIDDEN } else { sum };
                }
            }
        }
        true
    }
}
