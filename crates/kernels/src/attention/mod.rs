//! Attention and its gradient in blocks, so that the scores are never stored and masked blocks are
//! skipped: Dao and others, "FlashAttention" (2022).
//!
//! A block of scores has a row for each key and a lane for each query. So nothing is combined
//! across lanes, and only the queries are ever packed.

mod backward;
mod blocks;
mod few;
mod forward;
mod masks;
mod softmax;

pub use few::FEW_QUERIES;

use crate::sums::add_up;
use crate::{Batch, Kernel, Machine, floats, floats_mut};
use backward::{ByKeys, ByQueries, Wanted};
use blocks::{Head, KEYS, QUERIES, Worker};
use masks::{Elements, Mask};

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
        /// 1 for dropout. The operand before any cotangent is then `bool[heads, queries, keys]`,
        /// and only the shares that it flags are kept.
        pub drops: usize,
        /// The factor of the scores.
        pub scale: f64,
        /// Unless it is 0, each scaled score becomes `soft_cap * tanh(score / soft_cap)`.
        pub soft_cap: f64,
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
        let kept = (self.drops == 1).then(|| args[if results.len() == 2 { 4 } else { 6 }]);
        let head = |head| Head {
            sizes: self,
            queries: part(0, head, queries * key_size),
            keys: part(1, head / group, keys * key_size),
            values: part(2, head / group, keys * value_size),
            mask: Mask {
                elements: match self.additive {
                    0 => Elements::Flags(&args[3][self.masks.offset(head)..]),
                    _ => Elements::Bias(&floats(args[3])[self.masks.offset(head)..]),
                },
                strides: self.mask_strides,
            },
            kept: kept.map(|flags| Mask {
                elements: Elements::Flags(&flags[head * queries * keys..]),
                strides: [keys, 1],
            }),
            scale: self.scale as f32,
            soft_cap: (self.soft_cap != 0.0).then_some(self.soft_cap as f32),
        };
        let start = || Worker::new(self, machine.isa);
        match results {
            [result, logs] if queries < FEW_QUERIES && kept.is_none() => {
                self.for_few(machine, head, floats_mut(result), floats_mut(logs));
            }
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
                // A head's parts need its scores twice, so it is cut only if threads would idle.
                let is_cut = 2 * by_queries.len() <= machine.threads.count();
                let heads = by_queries.zip(by_keys.parts().zip(by_values.parts()));
                let tasks = heads
                    .enumerate()
                    .flat_map(|(index, (queries, (keys, values)))| {
                        let all = self.wanted([queries, keys, values], by_mask.next(), is_cut);
                        all.into_iter().map(move |wanted| (index, wanted))
                    });
                machine.each_with(tasks, start, |worker, (index, wanted)| {
                    let [result, cotangent] =
                        [4, 6 + self.drops].map(|i| part(i, index, queries * value_size));
                    let given = [result, part(5, index, queries), cotangent];
                    machine.isa.loops(
                        #[inline(always)]
                        || head(index).backward(worker, given, wanted),
                    );
                });
                by_keys.add_up(machine);
                by_values.add_up(machine);
            }
            _ => panic!("attention has two results, and its gradient three or four"),
        }
    }
}

impl Attention {
    /// The tasks for one head's cotangents: one for all, or one for each block of them.
    fn wanted<'a>(
        &self,
        [queries, keys, values]: [&'a mut [f32]; 3],
        mask: Option<&'a mut [f32]>,
        is_cut: bool,
    ) -> Vec<Wanted<'a>> {
        let [height, width] = match is_cut {
            true => [QUERIES, KEYS],
            false => [self.queries, self.keys],
        };
        let mut masks = mask
            .into_iter()
            .flat_map(|it| it.chunks_mut(height * self.keys));
        let queries = queries
            .chunks_mut(height * self.key_size)
            .zip((0..).step_by(height));
        let queries = queries.map(|(queries, first)| ByQueries {
            first,
            queries,
            mask: masks.next(),
        });
        let values = values.chunks_mut(width * self.value_size);
        let keys = keys
            .chunks_mut(width * self.key_size)
            .zip(values)
            .zip((0..).step_by(width));
        let keys = keys.map(|((keys, values), first)| ByKeys {
            first,
            keys,
            values,
        });
        if !is_cut {
            return queries
                .zip(keys)
                .map(|(queries, keys)| Wanted::All(queries, keys))
                .collect();
        }
        // Under a causal mask the first keys and the last queries have the most to do.
        let mut all = Vec::from_iter(queries.map(Wanted::Queries));
        all.reverse();
        all.splice(..0, keys.map(Wanted::Keys));
        all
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
        machine.each(groups, |(sums, parts)| add_up(machine, parts, sums));
    }
}
