//! Attention and its gradient in blocks, so that the scores are never stored and masked blocks are
//! skipped: Dao and others, "FlashAttention" (2022).
//!
//! A block of scores has a row for each key and a lane for each query. So nothing is combined
//! across lanes, and only the queries are ever packed.

mod backward;
mod blocks;
mod forward;
mod softmax;

use crate::{Batch, Kernel, Machine, floats, floats_mut};
use blocks::{Head, Mask, QUERIES, Worker};

/// The logarithm of the sum of powers for a query that sees no key. It gets the values' mean.
const BLIND: f32 = f32::MIN;

crate::settings! {
    /// `(queries, keys, values, mask) -> (result, logs)`, where `logs` has the logarithm of each
    /// query's sum of powers. Given those two and the result's cotangent as well, it gives the
    /// cotangents of the first three, or of all four. All but the mask are `f32[heads, positions,
    /// size]`.
    pub struct Attention {
        pub queries: usize,
        pub keys: usize,
        pub key_size: usize,
        pub value_size: usize,
        /// How many heads of queries in a row share a head of keys and values.
        pub group: usize,
        /// Where each head's mask is, and the distances along its queries and its keys. The last is
        /// 0 or 1.
        pub masks: Batch,
        pub mask_strides: [usize; 2],
        /// The least and the most by which a key's position may exceed that of a query that sees
        /// it.
        pub band: [isize; 2],
        /// 1 if the mask is of `f32`s that are added to the scores, and 0 if it is of bools.
        pub additive: usize,
    }
}

impl Kernel for Attention {
    const NAME: &str = "traxel_attention";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let &Attention {
            queries,
            keys,
            key_size,
            value_size,
            group,
            ..
        } = self;
        let part =
            |index: usize, head: usize, size: usize| &floats(args[index])[head * size..][..size];
        let head = |head| Head {
            sizes: self,
            queries: part(0, head, queries * key_size),
            keys: part(1, head / group, keys * key_size),
            values: part(2, head / group, keys * value_size),
            mask: match self.additive {
                0 => Mask::Flags(&args[3][self.masks.offset(head)..]),
                _ => Mask::Bias(&floats(args[3])[self.masks.offset(head)..]),
            },
            scale: (key_size as f64).sqrt().recip() as f32,
        };
        let start = || Worker::new(self, machine.isa);
        match results {
            [result, logs] => {
                let heads = floats_mut(result)
                    .chunks_mut(queries * value_size)
                    .zip(floats_mut(logs).chunks_mut(queries));
                let tasks = heads.enumerate().flat_map(|(index, (result, logs))| {
                    let blocks = result
                        .chunks_mut(QUERIES * value_size)
                        .zip(logs.chunks_mut(QUERIES));
                    // Under a causal mask the last have the most to do.
                    blocks.enumerate().rev().map(move |block| (index, block))
                });
                machine.each_with(tasks, start, |worker, (index, (block, (result, logs)))| {
                    machine.isa.loops(
                        #[inline(always)]
                        || head(index).forward(worker, block * QUERIES, result, logs),
                    );
                });
            }
            [by_queries, by_keys, by_values, by_mask @ ..] => {
                let by_queries = floats_mut(by_queries).chunks_mut(queries * key_size);
                let mut by_keys = Shared::new(floats_mut(by_keys), keys * key_size, group);
                let mut by_values = Shared::new(floats_mut(by_values), keys * value_size, group);
                let by_mask = by_mask
                    .iter_mut()
                    .flat_map(|it| floats_mut(it).chunks_mut(queries * keys));
                let mut by_mask = Vec::from_iter(by_mask).into_iter();
                let tasks = by_queries.zip(by_keys.parts()).zip(by_values.parts());
                let tasks = tasks.map(|task| (task, by_mask.next())).enumerate();
                machine.each_with(
                    tasks,
                    start,
                    |worker, (index, (((by_queries, by_keys), by_values), by_mask))| {
                        let [result, cotangent] =
                            [4, 6].map(|i| part(i, index, queries * value_size));
                        let given = [result, part(5, index, queries), cotangent];
                        machine.isa.loops(
                            #[inline(always)]
                            || {
                                head(index).backward(
                                    worker,
                                    given,
                                    [by_queries, by_keys, by_values],
                                    by_mask,
                                )
                            },
                        );
                    },
                );
                by_keys.add_up(machine);
                by_values.add_up(machine);
            }
            _ => panic!("attention has two results, and its gradient three or four"),
        }
    }
}

/// The cotangent of keys or values. Each head of queries writes a part of its own, so that the
/// heads of a group need not wait for one another, and the parts are then added in order.
struct Shared<'a> {
    sums: &'a mut [f32],
    /// Empty if no head is shared.
    parts: Vec<f32>,
    size: usize,
    group: usize,
}

impl<'a> Shared<'a> {
    fn new(sums: &'a mut [f32], size: usize, group: usize) -> Self {
        let parts = vec![0.0; if group > 1 { sums.len() * group } else { 0 }];
        Shared {
            sums,
            parts,
            size,
            group,
        }
    }

    fn parts(&mut self) -> std::slice::ChunksMut<'_, f32> {
        if self.group > 1 {
            &mut self.parts[..]
        } else {
            &mut *self.sums
        }
        .chunks_mut(self.size)
    }

    fn add_up(self, machine: Machine) {
        let groups = self
            .sums
            .chunks_mut(self.size)
            .zip(self.parts.chunks(self.size * self.group));
        machine.each(groups, |(sums, parts)| {
            sums.copy_from_slice(&parts[..self.size]);
            for part in parts.chunks(self.size).skip(1) {
                sums.iter_mut().zip(part).for_each(|(sum, x)| *sum += x);
            }
        });
    }
}
