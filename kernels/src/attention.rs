//! Attention and its gradient in blocks, so that the scores are never stored and masked blocks are
//! skipped: Dao and others, "FlashAttention" (2022).

use std::ops::Range;

use crate::matrix::{Matrix, Multiplier, parts};
use crate::rows::{exponentiate, larger, largest, sum_of};
use crate::scratch::Scratch;
use crate::simd::exp;
use crate::{Batch, Kernel, Machine, floats, floats_mut};

/// The size of a block of scores.
const QUERIES: usize = 192;
const KEYS: usize = 128;
/// The logarithm of the sum of powers for a query that sees no key. It gets the values' mean.
const BLIND: f32 = f32::MIN;

crate::settings! {
    /// `(queries, keys, values, mask) -> (result, logs)`, where `logs` has the logarithm of each
    /// query's sum of powers. Given those two and the result's cotangent as well, it gives the
    /// cotangents of the first three. All but the mask are `f32[heads, positions, size]`.
    pub struct Attention {
        pub queries: usize,
        pub keys: usize,
        pub key_size: usize,
        pub value_size: usize,
        /// Where each head's mask is, and the distance between its rows.
        pub masks: Batch,
        pub mask_stride: usize,
    }
}

/// One head's operands.
struct Head<'a> {
    queries: Matrix<'a>,
    keys: Matrix<'a>,
    values: Matrix<'a>,
    mask: &'a [u8],
    mask_stride: usize,
    scale: f32,
}

/// One thread's memory.
struct Worker {
    multiplier: Multiplier,
    scores: Scratch<f32>,
    slopes: Scratch<f32>,
}

fn rows(values: &mut [f32], length: usize, range: Range<usize>) -> Vec<&mut [f32]> {
    values[range.start * length..range.end * length].chunks_mut(length).collect()
}

impl Kernel for Attention {
    const NAME: &str = "traxel_attention";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let &Attention { queries, keys, key_size, value_size, .. } = self;
        let part =
            |index: usize, head: usize, size: usize| &floats(args[index])[head * size..][..size];
        let head = |head| Head {
            queries: Matrix::of(part(0, head, queries * key_size), key_size),
            keys: Matrix::of(part(1, head, keys * key_size), key_size),
            values: Matrix::of(part(2, head, keys * value_size), value_size),
            mask: &args[3][self.masks.offset(head)..],
            mask_stride: self.mask_stride,
            scale: (key_size as f64).sqrt().recip() as f32,
        };
        let start = || {
            let [scores, slopes] = [QUERIES * KEYS; 2].map(Scratch::new);
            Worker { multiplier: Multiplier::new(machine.isa), scores, slopes }
        };
        match results {
            [result, logs] => {
                let heads = floats_mut(result)
                    .chunks_mut(queries * value_size)
                    .zip(floats_mut(logs).chunks_mut(queries));
                let tasks = heads.enumerate().flat_map(|(index, (result, logs))| {
                    let blocks =
                        result.chunks_mut(QUERIES * value_size).zip(logs.chunks_mut(QUERIES));
                    // Under a causal mask the last have the most to do.
                    blocks.enumerate().rev().map(move |block| (index, block))
                });
                machine.each_with(tasks, start, |worker, (index, (block, (result, logs)))| {
                    machine.isa.loops(
                        #[inline(always)]
                        || {
                            head(index).forward(worker, block * QUERIES, result, logs);
                        },
                    );
                });
            }
            [by_queries, by_keys, by_values] => {
                let by_queries = floats_mut(by_queries).chunks_mut(queries * key_size);
                let by_keys = floats_mut(by_keys).chunks_mut(keys * key_size);
                let by_values = floats_mut(by_values).chunks_mut(keys * value_size);
                let tasks = by_queries.zip(by_keys).zip(by_values).enumerate();
                machine.each_with(tasks, start, |worker, (index, ((queries, keys), values))| {
                    let [result, cotangent] =
                        [4, 6].map(|i| part(i, index, self.queries * value_size));
                    let logs = part(5, index, self.queries);
                    machine.isa.loops(
                        #[inline(always)]
                        || {
                            head(index).backward(
                                worker,
                                [result, logs, cotangent],
                                [queries, keys, values],
                            );
                        },
                    );
                });
            }
            _ => panic!("attention has two results, and its gradient three"),
        }
    }
}

impl Head<'_> {
    #[inline(always)]
    fn mask(&self, query: usize, keys: &Range<usize>) -> &[u8] {
        &self.mask[query * self.mask_stride..][keys.clone()]
    }

    /// Fills `worker.scores` for those from the first to the last of `queries` that see one of
    /// `keys`, and says which they are. A masked score is minus infinity.
    #[inline(always)]
    fn score(
        &self,
        worker: &mut Worker,
        mut queries: Range<usize>,
        keys: &Range<usize>,
    ) -> Option<Range<usize>> {
        let sees =
            |&query: &usize| self.mask(query, keys).iter().fold(0, |any, flag| any | flag) != 0;
        let first = queries.find(sees)?;
        let queries = first..queries.rfind(sees).unwrap_or(first) + 1;
        let mut scores = rows(&mut worker.scores, keys.len(), 0..queries.len());
        let right = self.keys.rows(keys.clone()).transposed();
        worker.multiplier.multiply(self.queries.rows(queries.clone()), right, &mut scores, false);
        for (query, scores) in queries.clone().zip(scores) {
            for (score, &flag) in scores.iter_mut().zip(self.mask(query, keys)) {
                *score = if flag != 0 { *score * self.scale } else { f32::NEG_INFINITY };
            }
        }
        Some(queries)
    }

    /// For the queries from `first` on.
    #[inline(always)]
    fn forward(&self, worker: &mut Worker, first: usize, result: &mut [f32], logs: &mut [f32]) {
        let [count, size] = self.values.shape;
        // Each query's largest score so far, and its sum of powers beside that.
        let mut states = vec![(BLIND, 0.0); logs.len()];
        result.fill(0.0);
        for keys in parts(count, KEYS) {
            let Some(seeing) = self.score(worker, first..first + logs.len(), &keys) else {
                continue;
            };
            let own = seeing.start - first..seeing.end - first;
            let (mut sums, scores) =
                (rows(result, size, own.clone()), &mut worker.scores[..own.len() * keys.len()]);
            for ((scores, sums), (most, total)) in
                scores.chunks_mut(keys.len()).zip(&mut sums).zip(&mut states[own])
            {
                let before = std::mem::replace(most, larger(*most, largest(scores)));
                let fade = exp(before - *most);
                *total = *total * fade + exponentiate(scores, *most);
                for sum in sums.iter_mut() {
                    *sum *= fade;
                }
            }
            worker.multiplier.multiply(
                Matrix::of(scores, keys.len()),
                self.values.rows(keys),
                &mut sums,
                true,
            );
        }
        for ((sums, log), (most, total)) in result.chunks_mut(size).zip(logs).zip(states) {
            let mut share = total.recip();
            *log = most + total.ln();
            if total == 0.0 {
                let ones = vec![1.0; count];
                worker.multiplier.multiply(
                    Matrix::of(&ones, count),
                    self.values,
                    &mut [&mut *sums],
                    false,
                );
                (share, *log) = ((count as f32).recip(), BLIND);
            }
            for sum in sums {
                *sum *= share;
            }
        }
    }

    #[inline(always)]
    fn backward(
        &self,
        worker: &mut Worker,
        [result, logs, cotangent]: [&[f32]; 3],
        mut gradients: [&mut [f32]; 3],
    ) {
        let ([count, size], key_size) = (self.values.shape, self.keys.shape[1]);
        gradients.iter_mut().for_each(|gradient| gradient.fill(0.0));
        let [by_queries, by_keys, by_values] = gradients;
        // What each query's shares lose, so that they still add up to 1.
        let mut means = Vec::with_capacity(logs.len());
        for ((result, cotangent), &log) in result.chunks(size).zip(cotangent.chunks(size)).zip(logs)
        {
            means.push(sum_of([result, cotangent], |x, y| x * y));
            if log == BLIND {
                by_values[..size]
                    .iter_mut()
                    .zip(cotangent)
                    .for_each(|(sum, x)| *sum += x / count as f32);
            }
        }
        (1..count).for_each(|key| by_values.copy_within(..size, key * size));

        for keys in parts(count, KEYS) {
            for queries in parts(logs.len(), QUERIES) {
                let Some(queries) = self.score(worker, queries, &keys) else { continue };
                let Worker { multiplier, scores, slopes } = worker;
                let cotangent = Matrix::of(cotangent, size).rows(queries.clone());
                let mut lines = rows(slopes, keys.len(), 0..queries.len());
                multiplier.multiply(
                    cotangent,
                    self.values.rows(keys.clone()).transposed(),
                    &mut lines,
                    false,
                );
                for (query, (shares, slopes)) in
                    queries.clone().zip(scores.chunks_mut(keys.len()).zip(lines))
                {
                    let (log, mean) = (logs[query], means[query]);
                    for (share, slope) in shares.iter_mut().zip(slopes) {
                        *share = exp(*share - log);
                        *slope = *share * (*slope - mean) * self.scale;
                    }
                }
                let used = queries.len() * keys.len();
                let [shares, slopes] =
                    [&scores[..used], &slopes[..used]].map(|x| Matrix::of(x, keys.len()));
                let mut add = |left, right, mut sums: Vec<&mut [f32]>| {
                    multiplier.multiply(left, right, &mut sums, true)
                };
                add(shares.transposed(), cotangent, rows(by_values, size, keys.clone()));
                add(
                    slopes.transposed(),
                    self.queries.rows(queries.clone()),
                    rows(by_keys, key_size, keys.clone()),
                );
                add(slopes, self.keys.rows(keys.clone()), rows(by_queries, key_size, queries));
            }
        }
    }
}
