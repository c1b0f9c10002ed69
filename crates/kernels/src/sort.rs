//! Sorts rows of 32-bit numbers, or finds their largest. NaN is the largest, and -0 equals 0.
//!
//! A key and its position make one integer, so that equal keys keep their order.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::machine::{TASK_ELEMENTS, task_rows};
use crate::scratch::Scratch;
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

/// Among how many threads to divide each of so many rows, if a thread needs `least` of its keys.
fn threads_for_row(machine: Machine, [rows, length]: [usize; 2], least: usize) -> usize {
    let threads = machine.threads.count();
    if 2 * rows > threads {
        1
    } else {
        threads.min(length / least).max(1)
    }
}

/// Sets `sorted` to the values at the entries' positions.
fn arrange(sorted: &mut [u32], values: &[u32], order: &[u64]) {
    for (y, &entry) in sorted.iter_mut().zip(order) {
        *y = values[entry as u32 as usize];
    }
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
        let rows = args[0].len() / 4 / self.length;
        let threads = threads_for_row(machine, [rows, self.length], TASK_ELEMENTS / 2);
        if threads > rows {
            for first in (0..rows).map(|row| row * self.length) {
                let row = first..first + self.length;
                let args = args.iter().map(|x| &cast_slice(x)[row.clone()]);
                let results = results
                    .iter_mut()
                    .map(|y| &mut cast_slice_mut(y)[row.clone()]);
                self.long_row(machine, threads, &Vec::from_iter(args), results.collect());
            }
            return;
        }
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
                        arrange(&mut sorted[start..], row(index), order);
                    }
                }
            },
        );
    }
}

impl Sort {
    /// Each thread sorts a run of the keys, and then merges one range of values from all the runs.
    fn long_row(
        &self,
        machine: Machine,
        threads: usize,
        args: &[&[u32]],
        mut results: Vec<&mut [u32]>,
    ) {
        /// How many samples of each run tell where the ranges should end.
        const SAMPLES: usize = 128;
        let size = self.length.div_ceil(threads);
        let mut entries = Scratch::<u64>::new(self.length);
        let runs = entries.chunks_mut(size).zip((0..).step_by(size));
        machine.each(runs, |(run, first)| {
            for (own, position) in run.iter_mut().zip(first..) {
                *own = entry(self.key.rank(args[0][position]), position);
            }
            run.sort_unstable();
        });

        let mut samples = Vec::from_iter(entries.iter().step_by(size / SAMPLES + 1).copied());
        samples.sort_unstable();
        let ends = (1..threads).map(|range| samples[range * samples.len() / threads]);
        let mut runs = Vec::from_iter(entries.chunks(size));
        let ranges = ends.chain([u64::MAX]).map(|end| {
            let pieces = Vec::from_iter(
                runs.iter_mut()
                    .filter_map(|run| run.split_off(..run.partition_point(|&entry| entry <= end))),
            );
            let count = pieces.iter().map(|piece| piece.len()).sum();
            let results = results.iter_mut().filter_map(|y| y.split_off_mut(..count));
            (pieces, Vec::from_iter(results))
        });
        machine.each(ranges, |(pieces, results)| {
            let mut order = pieces.concat();
            // This sort merges the runs that it finds.
            order.sort();
            for (sorted, values) in results.into_iter().zip(args) {
                arrange(sorted, values, &order);
            }
        });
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
        let (keys, positions) = (cast_slice(args[0]), cast_slice_mut::<_, u32>(results[0]));
        let write = |positions: &mut [u32], best: &mut [u64]| {
            best.sort_unstable();
            for (position, &entry) in positions.iter_mut().zip(&*best) {
                *position = entry as u32;
            }
        };
        let rows = keys.len() / length;
        let threads = threads_for_row(machine, [rows, length], TASK_ELEMENTS.max(64 * count));
        if threads > rows {
            let size = length.div_ceil(threads);
            for (positions, row) in positions.chunks_mut(count).zip(keys.chunks(length)) {
                let mut bests = vec![Vec::new(); threads];
                let parts = row.chunks(size).zip((0..).step_by(size)).zip(&mut bests);
                machine.each(parts, |((keys, first), best)| {
                    machine.isa.loops(
                        #[inline(always)]
                        || self.gather(keys, first, best),
                    );
                });
                write(positions, &mut bests.concat());
            }
            return;
        }
        let rows = task_rows(length);
        let tasks = positions
            .chunks_mut(rows * count)
            .zip(keys.chunks(rows * length));
        machine.each_with(tasks, Vec::new, |best, (positions, keys)| {
            for (positions, row) in positions.chunks_mut(count).zip(keys.chunks(length)) {
                machine.isa.loops(
                    #[inline(always)]
                    || self.gather(row, 0, best),
                );
                write(positions, best);
            }
        });
    }
}

impl TopK {
    /// Leaves in `best` the largest and some more, by their inverted ranks. The keys start at
    /// the position `first`.
    #[inline(always)]
    fn gather(&self, row: &[u32], first: usize, best: &mut Vec<u64>) {
        best.clear();
        // Once `count` keys are this large, a later one must be larger.
        let mut bar = None;
        for (keys, first) in row.chunks(2 * LANES).zip((first..).step_by(2 * LANES)) {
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
