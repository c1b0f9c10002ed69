//! Adds rows into a table, as an embedding's gradient and a segment sum do.

use std::ops::Range;

use crate::machine::TASK_ELEMENTS;
use crate::matrix::parts;
use crate::scratch::Scratch;
use crate::simd::{LANES, fetch};
use crate::sums::add_up;
use crate::{Kernel, Machine, floats, floats_mut};

const MOST_TASKS: usize = 8;
/// A task that takes rows here and there needs each to be long enough to be read ahead in.
const LENGTH_A_TASK: usize = 32;
/// How many elements ahead the updates are asked for.
const AHEAD: usize = 1 << 10;

crate::settings! {
    /// `(i32[count], bool[count], f32[count, length], table) -> table`. It adds the rows that are
    /// flagged, at clamped indices. With no table, it starts from zeros.
    pub struct AddRows {
        pub length: usize,
    }
}

impl Kernel for AddRows {
    const NAME: &str = "traxel_add_rows";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let (indices, updates) = (bytemuck::cast_slice::<_, i32>(args[0]), floats(args[2]));
        let table = floats_mut(results[0]);
        let length = self.length;
        let size = table.len();
        let last = table.len() / length - 1;
        // Adds some of the updates to the part of a table from the element `first` on.
        let add = |part: &mut [f32], first: usize, some: Range<usize>| {
            match args.get(3).filter(|_| some.start == 0) {
                Some(table) => part.copy_from_slice(&floats(table)[first..][..part.len()]),
                None => part.fill(0.0),
            }
            machine.isa.loops(
                #[inline(always)]
                || {
                    for at in some.filter(|&at| args[1][at] != 0) {
                        let row = last.min(indices[at].max(0) as usize);
                        let start = (row * length).wrapping_sub(first);
                        let Some(sums) = part.get_mut(start..).and_then(|it| it.get_mut(..length))
                        else {
                            continue;
                        };
                        let terms = &updates[at * length..][..length];
                        let (whole, rest) = sums.as_chunks_mut::<LANES>();
                        for (index, (sums, block)) in whole
                            .iter_mut()
                            .zip(terms.as_chunks::<LANES>().0)
                            .enumerate()
                        {
                            fetch(terms, index * LANES + AHEAD);
                            *sums = std::array::from_fn(
                                #[inline(always)]
                                |lane| sums[lane] + block[lane],
                            );
                        }
                        for (sum, term) in rest.iter_mut().zip(&terms[whole.len() * LANES..]) {
                            *sum += term;
                        }
                    }
                },
            );
        };

        // A small table is made several times over, each from a share of the updates.
        let copies = (updates.len() / (4 * size).max(TASK_ELEMENTS)).min(MOST_TASKS);
        if copies > 1 {
            let shares = parts(indices.len(), indices.len().div_ceil(copies));
            let mut tables = Scratch::new(shares.clone().count() * size);
            let tasks = tables.chunks_mut(size).zip(shares);
            machine.each(tasks, |(table, share)| add(table, 0, share));
            return add_up(machine, &tables, table);
        }
        // Otherwise each task goes through all the indices, and takes those in its part.
        let count = (updates.len().max(size) / TASK_ELEMENTS).min(length / LENGTH_A_TASK);
        let most = MOST_TASKS.max(machine.threads.count());
        let size = (last + 1).div_ceil(count.clamp(1, most)) * length;
        machine.each(
            table.chunks_mut(size).zip((0..).step_by(size)),
            |(part, first)| {
                add(part, first, 0..indices.len());
            },
        );
    }
}
