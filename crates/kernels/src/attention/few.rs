//! Attention's result for a few queries, as in decoding, where a lane for each would be idle.
//!
//! A task is one head's segment of keys, of which it reads only the part that is not hidden. The
//! segments are then combined in order.

use std::ops::Range;

use super::blocks::Head;
use super::masks::HIDDEN;
use super::{Attention, BLIND};
use crate::Machine;
use crate::functions::{bounded_exp, larger, tanh};
use crate::matrix::{Matrix, by_columns, by_rows, parts};
use crate::scratch::Scratch;
use crate::simd::{Block, Isa, LANES};

/// With fewer queries than this, attention is computed here.
pub const FEW_QUERIES: usize = 8;
const SEGMENT: usize = 256;

/// What a query has from one segment, beside its sum of values.
#[derive(Clone, Copy)]
struct Powers {
    /// Its largest score.
    most: f32,
    /// Its sum of powers, each over that of the largest. It is 0 if the query has seen no key.
    total: f32,
}

const UNSEEN: Powers = Powers {
    most: BLIND,
    total: 0.0,
};

impl Attention {
    pub(super) fn for_few<'a>(
        &self,
        machine: Machine,
        head: impl Fn(usize) -> Head<'a> + Sync,
        result: &mut [f32],
        logs: &mut [f32],
    ) {
        let (queries, size) = (self.queries, self.value_size);
        let segments = self.keys.div_ceil(SEGMENT);
        let mut powers = vec![UNSEEN; logs.len() * segments];
        let mut sums = Scratch::new(powers.len() * size);
        let tasks = (powers.chunks_mut(queries)).zip(sums.chunks_mut(queries * size));
        let work = |spare: &mut _, (task, (powers, sums)): (usize, (_, _))| {
            let first = task % segments * SEGMENT;
            let keys = first..self.keys.min(first + SEGMENT);
            machine.isa.loops(
                #[inline(always)]
                || head(task / segments).segment(machine.isa, spare, keys, powers, sums),
            );
        };
        machine.each_with(tasks.enumerate(), Vec::new, work);

        for (row, (result, log)) in result.chunks_mut(size).zip(logs).enumerate() {
            let (index, query) = (row / queries, row % queries);
            let places = (0..segments).map(|it| (index * segments + it) * queries + query);
            let own = places.map(|at| (powers[at], &sums[at * size..][..size]));
            *log = combine(own, result).unwrap_or_else(|| {
                result.copy_from_slice(&head(index).mean_value(query));
                BLIND
            });
        }
    }
}

/// Writes a query's result from its segments. If it has seen a key, gives the logarithm of its sum
/// of powers.
fn combine<'a>(
    segments: impl Iterator<Item = (Powers, &'a [f32])> + Clone,
    result: &mut [f32],
) -> Option<f32> {
    let seen = segments.filter(|(powers, _)| powers.total != 0.0);
    let most = seen.clone().map(|(it, _)| it.most).reduce(larger)?;
    let mut total = 0.0;
    result.fill(0.0);
    for (powers, sums) in seen {
        let fade = (powers.most - most).exp();
        total += fade * powers.total;
        for (result, sum) in result.iter_mut().zip(sums) {
            *result += fade * sum;
        }
    }
    result.iter_mut().for_each(|it| *it /= total);
    Some(most + total.ln())
}

impl Head<'_> {
    /// The part of these keys that lies between the first and the last that a query sees, to within
    /// a vector.
    #[inline(always)]
    fn visible(&self, keys: Range<usize>) -> Option<Range<usize>> {
        let queries = 0..self.sizes.queries;
        let band = self.band(&queries);
        let keys = keys.start.max(band.start)..keys.end.min(band.end);
        if keys.is_empty() || !self.mask.survey(&queries, &keys).0 {
            return None;
        }
        let mut shown: Option<Range<usize>> = None;
        for part in parts(keys.len(), LANES) {
            let part = keys.start + part.start..keys.start + part.end;
            if self.mask.survey(&queries, &part).0 {
                shown = Some(shown.map_or(part.start, |it| it.start)..part.end);
            }
        }
        shown
    }

    /// Sets each query's `powers`, and its `sums` of values that those weigh.
    #[inline(always)]
    fn segment(
        &self,
        isa: Isa,
        spare: &mut Vec<Block>,
        keys: Range<usize>,
        powers: &mut [Powers],
        sums: &mut [f32],
    ) {
        let Some(keys) = self.visible(keys) else {
            return;
        };
        let &Attention {
            key_size,
            value_size,
            ..
        } = self.sizes;
        let mut lines = [[HIDDEN; SEGMENT]; FEW_QUERIES];
        let lines = &mut lines[..powers.len()];
        let mut scores = Vec::from_iter(lines.iter_mut().map(|line| &mut line[..keys.len()]));
        let columns = Matrix::of(self.keys, key_size).rows(keys.clone());
        let queries = Matrix::of(self.queries, key_size);
        by_columns(isa, queries, columns.transposed(), &mut scores, spare);

        for (query, (line, powers)) in lines.iter_mut().zip(powers).enumerate() {
            self.finish_scores(query, &keys, &mut line[..keys.len()]);
            *powers = exponentiate(&mut line.as_chunks_mut().0[..keys.len().div_ceil(LANES)]);
        }
        let shares = Matrix::of(lines.as_flattened(), SEGMENT).columns(0..keys.len());
        let values = Matrix::of(self.values, value_size).rows(keys);
        let mut sums = Vec::from_iter(sums.chunks_mut(value_size));
        by_rows(isa, shares, values, &mut sums, spare);
    }

    /// Scales, caps and masks a query's products with these keys.
    #[inline(always)]
    fn finish_scores(&self, query: usize, keys: &Range<usize>, scores: &mut [f32]) {
        for score in &mut *scores {
            *score *= self.scale;
        }
        if let Some(cap) = self.soft_cap {
            for score in &mut *scores {
                *score = tanh(*score / cap) * cap;
            }
        }
        let own = query..query + 1;
        if !self.mask.survey(&own, keys).1 {
            for (score, key) in scores.iter_mut().zip(keys.clone()) {
                let term = self.mask.term(query, key);
                *score = if term == HIDDEN {
                    HIDDEN
                } else {
                    *score + term
                };
            }
        }
        let band = self.band(&own);
        let [first, end] = [band.start, band.end].map(|at| at.clamp(keys.start, keys.end));
        scores[..first - keys.start].fill(HIDDEN);
        scores[end - keys.start..].fill(HIDDEN);
    }
}

/// Turns scores into their powers.
#[inline(always)]
fn exponentiate(scores: &mut [[f32; LANES]]) -> Powers {
    let mut most = Block([BLIND; LANES]);
    for block in &*scores {
        for lane in 0..LANES {
            most.0[lane] = larger(most.0[lane], block[lane]);
        }
    }
    let most = most.fold(larger);
    let mut total = Block::default();
    for block in scores {
        for lane in 0..LANES {
            block[lane] = bounded_exp(block[lane] - most);
            total.0[lane] += block[lane];
        }
    }
    Powers {
        most,
        total: total.fold(|x, y| x + y),
    }
}
