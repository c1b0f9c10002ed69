//! Sorts rows of 32-bit numbers, or finds their largest. NaN is the largest, and -0 equals 0.
//!
//! A key and its position make one integer, so that equal keys keep their order.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::machine::task_rows;
use crate::simd::LANES;
use crate::{Kernel, Machine};

crate::settings! {
    /// The type of what is compared.
    pub enum Key { F32, I32, U32 }
}

impl Key {
    /// A number that is in the same order as the keys with these bits.
    #[inline(always)]
    fn rank(self, bits: u32) -> u32 {
        const SIGN: u32 = 1 << 31;
        match self {
            Key::U32 => bits,
            Key::I32 => bits ^ SIGN,
            Key::F32 if bits & !SIGN > f32::INFINITY.to_bits() => u32::MAX,
            Key::F32 if bits >= SIGN => SIGN - (bits & !SIGN),
            Key::F32 => SIGN + bits,
        }
    }
}

fn entry(rank: u32, position: usize) -> u64 {
    u64::from(rank) << 32 | position as u64
}

crate::settings! {
    /// `(keys, values...) -> the same`, each in the order in which the keys' rows ascend.
    pub struct Sort {
        pub length: usize,
        pub key: Key,
    }
}

impl Kernel for Sort {
    const NAME: &str = "traxel_sort";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let size = task_rows(8 * self.length) * self.length;
        let mut parts: Vec<_> = results
            .iter_mut()
            .map(|y| cast_slice_mut::<_, u32>(y).chunks_mut(size))
            .collect();
        let starts = (0..args[0].len() / 4).step_by(size);
        let tasks =
            starts.map(|start| (start, parts.iter_mut().filter_map(Iterator::next).collect()));
        machine.each_with(
            tasks,
            Vec::new,
            |order, (first, mut results): (_, Vec<_>)| {
                for start in (0..results[0].len()).step_by(self.length) {
                    let row = |index: usize| {
                        &cast_slice::<_, u32>(args[index])[first + start..][..self.length]
                    };
                    order.clear();
                    order.extend(
                        row(0)
                            .iter()
                            .enumerate()
                            .map(|(i, &x)| entry(self.key.rank(x), i)),
                    );
                    order.sort_unstable();
                    for (index, sorted) in results.iter_mut().enumerate() {
                        let row = row(index);
                        sorted[start..]
                            .iter_mut()
                            .zip(&*order)
                            .for_each(|(y, &at)| *y = row[at as u32 as usize]);
                    }
                }
            },
        );
    }
}

crate::settings! {
    /// `(keys) -> i32[rows, count]`: the positions of each row's largest, from the largest down.
    pub struct TopK {
        pub length: usize,
        pub key: Key,
        pub count: usize,
    }
}

impl Kernel for TopK {
    const NAME: &str = "traxel_top_k";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let &TopK { length, count, .. } = self;
        let rows = task_rows(self.length);
        let (keys, positions) = (cast_slice(args[0]), cast_slice_mut::<_, u32>(results[0]));
        let tasks = positions
            .chunks_mut(rows * count)
            .zip(keys.chunks(rows * length));
        machine.each_with(tasks, Vec::new, |best, (positions, keys)| {
            for (positions, row) in positions.chunks_mut(count).zip(keys.chunks(length)) {
                machine.isa.loops(
                    #[inline(always)]
                    || self.gather(row, best),
                );
                best.sort_unstable();
                positions
                    .iter_mut()
                    .zip(&*best)
                    .for_each(|(position, &it)| *position = it as u32);
            }
        });
    }
}

impl TopK {
    /// Leaves in `best` the largest and some more, by their inverted ranks.
    #[inline(always)]
    fn gather(&self, row: &[u32], best: &mut Vec<u64>) {
        best.clear();
        // Once `count` keys are this large, a later one must be larger.
        let mut bar = None;
        for (keys, first) in row.chunks(2 * LANES).zip((0..).step_by(2 * LANES)) {
            let mut most = 0;
            for &key in keys {
                most = most.max(self.key.rank(key));
            }
            if Some(most) <= bar {
                continue;
            }
            let ranks = keys.iter().map(|&key| self.key.rank(key)).zip(first..);
            best.extend(
                ranks
                    .filter(|it| Some(it.0) > bar)
                    .map(|(rank, at)| entry(!rank, at)),
            );
            if best.len() >= 2 * self.count {
                bar = Some(!(*best.select_nth_unstable(self.count - 1).1 >> 32) as u32);
                best.truncate(self.count);
            }
        }
    }
}
