//! Adds rows into a table, as an embedding's gradient and a segment sum do.

use std::ops::Range;

use crate::machine::TASK_ELEMENTS;
use crate::matrix::parts;
use crate::scratch::Scratch;
use crate::simd::{LANES, fetch};
use crate::sums::add_up;
use crate::{Kernel, Machine, floats, floats_mut};

const MOST_COPIES: usize = 8;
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
        let copies = (updates.len() / (4 * size).max(TASK_ELEMENTS)).clamp(1, MOST_COPIES);
        let shares = parts(indices.len(), indices.len().div_ceil(copies));
        // A task goes through all of a share's indices, and takes those in its part of the table.
        let cheap = (length / LENGTH_A_TASK).min(MOST_COPIES / copies);
        let threads = machine.threads.count().min(length / 4 * copies);
        let wanted = cheap.max(threads.div_ceil(copies));
        let most = (updates.len() / copies).max(size) / TASK_ELEMENTS;
        let part = (last + 1).div_ceil(wanted.min(most).max(1)) * length;
        let add_all = |tables: &mut [f32]| {
            let copies = tables.chunks_mut(size).zip(shares.clone());
            let tasks = copies.flat_map(|(table, share)| {
                let parts = table.chunks_mut(part).zip((0..).step_by(part));
                parts.map(move |part| (part, share.clone()))
            });
            machine.each(tasks, |((part, first), share)| add(part, first, share));
        };
        if copies == 1 {
            return add_all(table);
        }
        let mut tables = Scratch::new(shares.clone().count() * size);
        add_all(&mut tables);
        add_up(machine, &tables, table);
    }
}
