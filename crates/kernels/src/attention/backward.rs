//! Attention's gradient, which computes each block of scores again.

use std::ops::Range;

use super::blocks::{Head, QUERIES, Worker, matrix, multiply, transpose_in, transpose_out};
use super::softmax::Softmax;
use crate::functions::bounded_exp;
use crate::matrix::{Matrix, parts};

/// Rounding a larger logarithm of a sum of powers would put the shares off by over 4 in a million.
const LARGEST_LOG: f32 = 128.0;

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

    #[inline(always)]
    pub fn backward(
        &self,
        worker: &mut Worker,
        [result, logs, cotangent]: [&[f32]; 3],
        [by_queries, by_keys, by_values]: [&mut [f32]; 3],
        mut by_mask: Option<&mut [f32]>,
    ) {
        let key_size = self.sizes.key_size;
        let size = self.sizes.value_size;
        let isa = worker.multiplier.isa;
        by_keys.fill(0.0);
        by_values.fill(0.0);
        if let Some(by_mask) = &mut by_mask {
            by_mask.fill(0.0);
        }
        // A query that sees no key gives the values' mean, so every value gets this from those.
        let mut from_blind = vec![0.0; size];
        let mut by_keys: Vec<_> = by_keys.chunks_mut(key_size).collect();
        let mut by_values: Vec<_> = by_values.chunks_mut(size).collect();

        for (queries, by_queries) in
            parts(logs.len(), QUERIES).zip(by_queries.chunks_mut(QUERIES * key_size))
        {
            let [own, result, cotangent] =
                [(self.queries, key_size), (result, size), (cotangent, size)]
                    .map(|(all, size)| Matrix::of(all, size).rows(queries.clone()));
            transpose_in(isa, own, &mut worker.queries);
            transpose_in(isa, cotangent, &mut worker.cotangents);
            transpose_in(isa, result, &mut worker.sums);
            // `mean` is what each query's shares lose, so that they still add up to 1.
            let count = queries.len();
            let mut mean = [0.0; QUERIES];
            for (result, cotangent) in worker.sums[..size].iter().zip(&*worker.cotangents) {
                for lane in 0..QUERIES {
                    mean[lane] = result[lane].mul_add(cotangent[lane], mean[lane]);
                }
            }
            let Softmax { most, total } = self.softmax(worker, &queries, &logs[queries.clone()]);
            let weight = total.map(|total| if total == 0.0 { 0.0 } else { total.recip() });
            for lane in (0..count).filter(|&lane| total[lane] == 0.0) {
                for (sum, cotangent) in from_blind.iter_mut().zip(&*worker.cotangents) {
                    *sum += cotangent[lane] / self.sizes.keys as f32;
                }
            }
            worker.sums[..key_size].fill([0.0; QUERIES]);
            for keys in self.blocks(&queries) {
                if !self.score(worker, &queries, &keys) {
                    continue;
                }
                let Worker {
                    multiplier,
                    scores,
                    slopes,
                    cotangents,
                    sums,
                    ..
                } = worker;
                multiply(
                    multiplier,
                    Matrix::of(self.values, size).rows(keys.clone()),
                    cotangents,
                    count,
                    slopes,
                    false,
                );
                let shares = &mut scores[..keys.len()];
                let slopes = &mut slopes[..keys.len()];
                for (shares, slopes) in shares.iter_mut().zip(&mut *slopes) {
                    for lane in 0..QUERIES {
                        shares[lane] = bounded_exp(shares[lane] - most[lane]) * weight[lane];
                        slopes[lane] = shares[lane] * (slopes[lane] - mean[lane]) * self.scale;
                    }
                }
                if let Some(by_mask) = &mut by_mask {
                    let rows = by_mask.chunks_mut(self.sizes.keys).skip(queries.start);
                    for (lane, row) in rows.take(count).enumerate() {
                        for (term, slopes) in row[keys.clone()].iter_mut().zip(&*slopes) {
                            *term = slopes[lane] / self.scale;
                        }
                    }
                }
                multiplier.multiply_in_place(
                    matrix(shares, count),
                    cotangent,
                    &mut by_values[keys.clone()],
                    true,
                );
                multiplier.multiply_in_place(
                    matrix(slopes, count),
                    own,
                    &mut by_keys[keys.clone()],
                    true,
                );
                multiply(
                    multiplier,
                    Matrix::of(self.keys, key_size).rows(keys).transposed(),
                    slopes,
                    count,
                    sums,
                    true,
                );
            }
            transpose_out(
                isa,
                &worker.sums[..key_size],
                by_queries,
                &mut worker.scores,
            );
        }
        for by_value in by_values {
            by_value
                .iter_mut()
                .zip(&from_blind)
                .for_each(|(sum, term)| *sum += term);
        }
    }
}
