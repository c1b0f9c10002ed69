//! Attention's gradient, which computes each block of scores again.

use super::BLIND;
use super::blocks::{Head, QUERIES, Worker, matrix, multiply, transpose_in, transpose_out};
use crate::functions::bounded_exp;
use crate::matrix::{Matrix, parts};

impl Head<'_> {
    #[inline(always)]
    pub fn backward(
        &self,
        worker: &mut Worker,
        [result, logs, cotangent]: [&[f32]; 3],
        [by_queries, by_keys, by_values]: [&mut [f32]; 3],
    ) {
        let (key_size, size, isa) =
            (self.sizes.key_size, self.sizes.value_size, worker.multiplier.isa);
        by_keys.fill(0.0);
        by_values[..size].fill(0.0);
        for (cotangent, _) in cotangent.chunks(size).zip(logs).filter(|it| *it.1 == BLIND) {
            by_values
                .iter_mut()
                .zip(cotangent)
                .for_each(|(sum, x)| *sum += x / self.sizes.keys as f32);
        }
        (1..self.sizes.keys).for_each(|key| by_values.copy_within(..size, key * size));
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
            let (count, mut log, mut mean) = (queries.len(), [0.0; QUERIES], [0.0; QUERIES]);
            log[..count].copy_from_slice(&logs[queries.clone()]);
            for (result, cotangent) in worker.sums[..size].iter().zip(&*worker.cotangents) {
                for lane in 0..QUERIES {
                    mean[lane] = result[lane].mul_add(cotangent[lane], mean[lane]);
                }
            }
            worker.sums[..key_size].fill([0.0; QUERIES]);
            for keys in self.blocks(&queries) {
                if !self.score(worker, &queries, &keys) {
                    continue;
                }
                let Worker { multiplier, scores, slopes, cotangents, sums, .. } = worker;
                multiply(
                    multiplier,
                    Matrix::of(self.values, size).rows(keys.clone()),
                    cotangents,
                    count,
                    slopes,
                    false,
                );
                let (shares, slopes) = (&mut scores[..keys.len()], &mut slopes[..keys.len()]);
                for (shares, slopes) in shares.iter_mut().zip(&mut *slopes) {
                    for lane in 0..QUERIES {
                        shares[lane] = bounded_exp(shares[lane] * self.scale - log[lane]);
                        slopes[lane] = shares[lane] * (slopes[lane] - mean[lane]) * self.scale;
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
            transpose_out(isa, &worker.sums[..key_size], by_queries, &mut worker.scores);
        }
    }
}
