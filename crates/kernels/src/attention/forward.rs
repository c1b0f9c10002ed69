//! Attention's result, a block of keys at a time.

use super::BLIND;
use super::blocks::{Head, QUERIES, Worker, drop_out, multiply, transpose_in, transpose_out};
use super::softmax::Softmax;
use crate::matrix::Matrix;

impl Head<'_> {
    /// For the queries from `first` on.
    #[inline(always)]
    pub fn forward(&self, worker: &mut Worker, first: usize, result: &mut [f32], logs: &mut [f32]) {
        let queries = first..first + logs.len();
        let size = self.sizes.value_size;
        let isa = worker.multiplier.isa;
        let values = Matrix::of(self.values, size);
        transpose_in(
            isa,
            Matrix::of(self.queries, self.sizes.key_size).rows(queries.clone()),
            &mut worker.queries,
        );
        let mut softmax = Softmax::new();
        worker.sums[..size].fill([0.0; QUERIES]);
        for keys in self.blocks(&queries) {
            if !self.score(worker, &queries, &keys) {
                continue;
            }
            let fade = softmax.add(&mut worker.scores[..keys.len()]);
            if let Some(kept) = &self.kept {
                worker.read(kept, &queries, &keys);
                drop_out(&mut worker.scores[..keys.len()], &worker.terms);
            }
            for line in &mut worker.sums[..size] {
                for lane in 0..QUERIES {
                    line[lane] *= fade[lane];
                }
            }
            multiply(
                &mut worker.multiplier,
                values.rows(keys).transposed(),
                &worker.scores,
                queries.len(),
                &mut worker.sums,
                true,
            );
        }
        let Softmax { most, total } = softmax;
        for line in &mut worker.sums[..size] {
            for lane in 0..QUERIES {
                line[lane] /= total[lane];
            }
        }
        transpose_out(isa, &worker.sums[..size], result, &mut worker.scores);

        let mut mean = None;
        for (lane, (log, row)) in logs.iter_mut().zip(result.chunks_mut(size)).enumerate() {
            *log = most[lane] + total[lane].ln();
            if total[lane] == 0.0 {
                *log = BLIND;
                row.copy_from_slice(mean.get_or_insert_with(|| self.mean_value(first + lane)));
                // With dropout, each query has its own.
                mean.take_if(|_| self.kept.is_some());
            }
        }
    }

    pub fn mean_value(&self, query: usize) -> Vec<f32> {
        let mut sums = vec![0.0; self.sizes.value_size];
        for key in self.kept_keys(query) {
            let value = &self.values[key * sums.len()..];
            sums.iter_mut()
                .zip(value)
                .for_each(|(sum, &x)| *sum += f64::from(x));
        }
        sums.into_iter()
            .map(|sum| (sum / self.sizes.keys as f64) as f32)
            .collect()
    }
}
