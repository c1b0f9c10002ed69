//! Attention's gradient, which computes each block of scores again.

use std::ops::Range;

use super::blocks::{
    Head, Line, QUERIES, Worker, drop_out, matrix, multiply, transpose_in, transpose_out,
};
use super::softmax::Softmax;
use crate::functions::bounded_exp;
use crate::matrix::{Matrix, parts};

/// Rounding a larger logarithm of a sum of powers would put the shares off by over 4 in a million.
const LARGEST_LOG: f32 = 128.0;

/// The cotangents of some queries, and of their rows of the mask.
pub struct ByQueries<'a> {
    pub first: usize,
    pub queries: &'a mut [f32],
    pub mask: Option<&'a mut [f32]>,
}

/// The cotangents of some keys, and of their values.
pub struct ByKeys<'a> {
    pub first: usize,
    pub keys: &'a mut [f32],
    pub values: &'a mut [f32],
}

/// What a task computes. Each sum has the same order in all three.
pub enum Wanted<'a> {
    All(ByQueries<'a>, ByKeys<'a>),
    Queries(ByQueries<'a>),
    Keys(ByKeys<'a>),
}

impl Head<'_> {
    /// The softmax of the queries in `worker`. It comes from their `logs` if those have the digits,
    /// and otherwise from one more pass over the scores.
    #[inline(always)]
    fn softmax(&self, worker: &mut Worker, queries: &Range<usize>, logs: &[f32]) -> Softmax {
        if logs.iter().all(|log| log.abs() <= LARGEST_LOG) {
            let mut most = [0.0; QUERIES];
            most[..logs.len()].copy_from_slice(logs);
            return Softmax {
                most,
                total: [1.0; QUERIES],
            };
        }
        let mut softmax = Softmax::new();
        for keys in self.blocks(queries) {
            if self.score(worker, queries, &keys) {
                softmax.add(&mut worker.scores[..keys.len()]);
            }
        }
        softmax
    }

    /// What each query's shares lose, so that they still add up to 1. It needs the cotangents in
    /// `worker`.
    #[inline(always)]
    fn mean_slopes(&self, worker: &mut Worker, result: Matrix) -> Line {
        transpose_in(worker.multiplier.isa, result, &mut worker.sums);
        let results = &worker.sums[..self.sizes.value_size];
        let mut mean = [0.0; QUERIES];
        for (result, cotangent) in results.iter().zip(&*worker.cotangents) {
            for lane in 0..QUERIES {
                mean[lane] = result[lane].mul_add(cotangent[lane], mean[lane]);
            }
        }
        mean
    }

    /// Turns a block's scores into the shares that are kept, and sets its slopes to the scores'
    /// cotangents.
    #[inline(always)]
    fn slopes(
        &self,
        worker: &mut Worker,
        [queries, keys]: [&Range<usize>; 2],
        [most, weight, mean]: [&Line; 3],
    ) {
        multiply(
            &mut worker.multiplier,
            Matrix::of(self.values, self.sizes.value_size).rows(keys.clone()),
            &worker.cotangents,
            queries.len(),
            &mut worker.slopes,
            false,
        );
        if let Some(kept) = &self.kept {
            worker.read(kept, queries, keys);
            drop_out(&mut worker.slopes[..keys.len()], &worker.terms);
        }
        let shares = &mut worker.scores[..keys.len()];
        for (shares, slopes) in shares.iter_mut().zip(&mut *worker.slopes) {
            for lane in 0..QUERIES {
                shares[lane] = bounded_exp(shares[lane] - most[lane]) * weight[lane];
                slopes[lane] = shares[lane] * (slopes[lane] - mean[lane]);
            }
        }
        if self.kept.is_some() {
            drop_out(shares, &worker.terms);
        }
    }

    /// Takes the slopes of so many keys back through any soft cap, and through the scale.
    #[inline(always)]
    fn unscore(&self, worker: &mut Worker, keys: usize) {
        for (slopes, tanhs) in worker.slopes[..keys].iter_mut().zip(&*worker.tanhs) {
            if self.soft_cap.is_some() {
                for lane in 0..QUERIES {
                    slopes[lane] *= (-tanhs[lane]).mul_add(tanhs[lane], 1.0);
                }
            }
            for slope in slopes {
                *slope *= self.scale;
            }
        }
    }

    #[inline(always)]
    pub fn backward(
        &self,
        worker: &mut Worker,
        [result, logs, cotangent]: [&[f32]; 3],
        wanted: Wanted,
    ) {
        let key_size = self.sizes.key_size;
        let size = self.sizes.value_size;
        let isa = worker.multiplier.isa;
        let (mut by_queries, by_keys) = match wanted {
            Wanted::All(queries, keys) => (Some(queries), Some(keys)),
            Wanted::Queries(queries) => (Some(queries), None),
            Wanted::Keys(keys) => (None, Some(keys)),
        };
        let mut own_queries = 0..logs.len();
        if let Some(ByQueries {
            first,
            queries,
            mask,
        }) = &mut by_queries
        {
            own_queries = *first..*first + queries.len() / key_size;
            mask.iter_mut().for_each(|it| it.fill(0.0));
        }
        let mut own_keys = 0..self.sizes.keys;
        let mut by_keys = by_keys.map(
            |ByKeys {
                 first,
                 keys,
                 values,
             }| {
                own_keys = first..first + keys.len() / key_size;
                [(keys, key_size), (values, size)].map(|(all, size)| {
                    all.fill(0.0);
                    Vec::from_iter(all.chunks_mut(size))
                })
            },
        );

        for places in parts(own_queries.len(), QUERIES) {
            let queries = own_queries.start + places.start..own_queries.start + places.end;
            let count = queries.len();
            let [own, result, slopes] =
                [(self.queries, key_size), (result, size), (cotangent, size)]
                    .map(|(all, size)| Matrix::of(all, size).rows(queries.clone()));
            transpose_in(isa, own, &mut worker.queries);
            transpose_in(isa, slopes, &mut worker.cotangents);
            let mean = self.mean_slopes(worker, result);
            let Softmax { most, total } = self.softmax(worker, &queries, &logs[queries.clone()]);
            let weight = total.map(|total| if total == 0.0 { 0.0 } else { total.recip() });
            if let Some([_, by_values]) = &mut by_keys {
                for (query, _) in queries.clone().zip(total).filter(|it| it.1 == 0.0) {
                    self.add_blind(query, cotangent, &own_keys, by_values);
                }
            }
            worker.sums[..key_size].fill([0.0; QUERIES]);
            for block in self.blocks(&queries) {
                let keys = block.start.max(own_keys.start)..block.end.min(own_keys.end);
                if keys.is_empty() || !self.score_part(worker, &queries, [&block, &keys]) {
                    continue;
                }
                self.slopes(worker, [&queries, &keys], [&most, &weight, &mean]);
                if let Some(by_mask) = by_queries.as_mut().and_then(|it| it.mask.as_mut()) {
                    let rows = by_mask.chunks_mut(self.sizes.keys).skip(places.start);
                    for (lane, row) in rows.take(count).enumerate() {
                        for (term, slopes) in row[keys.clone()].iter_mut().zip(&*worker.slopes) {
                            *term = slopes[lane];
                        }
                    }
                }
                self.unscore(worker, keys.len());
                if let Some([by_keys, by_values]) = &mut by_keys {
                    let rows = keys.start - own_keys.start..keys.end - own_keys.start;
                    for (lines, right, sums) in [
                        (&worker.scores, slopes, by_values),
                        (&worker.slopes, own, by_keys),
                    ] {
                        let left = matrix(&lines[..keys.len()], count);
                        let sums = &mut sums[rows.clone()];
                        worker
                            .multiplier
                            .multiply_in_place(left, right, sums, true, count);
                    }
                }
                if by_queries.is_none() {
                    continue;
                }
                multiply(
                    &mut worker.multiplier,
                    Matrix::of(self.keys, key_size).rows(keys).transposed(),
                    &worker.slopes,
                    count,
                    &mut worker.sums,
                    true,
                );
            }
            if let Some(ByQueries { queries, .. }) = &mut by_queries {
                let rows = &mut queries[places.start * key_size..places.end * key_size];
                transpose_out(isa, &worker.sums[..key_size], rows, &mut worker.scores);
            }
        }
    }

    /// A query that sees no key gives the values' mean, so each value gets a part of its cotangent.
    #[inline(always)]
    fn add_blind(
        &self,
        query: usize,
        cotangent: &[f32],
        keys: &Range<usize>,
        by_values: &mut [&mut [f32]],
    ) {
        let terms = &cotangent[query * self.sizes.value_size..];
        let share = (self.sizes.keys as f32).recip();
        for key in self.kept_keys(query).filter(|key| keys.contains(key)) {
            for (sum, term) in by_values[key - keys.start].iter_mut().zip(terms) {
                *sum += term * share;
            }
        }
    }
}
