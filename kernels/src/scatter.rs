//! Adds rows into a table, as an embedding's gradient and a segment sum do.

use crate::machine::TASK_ELEMENTS;
use crate::{Kernel, Machine, floats, floats_mut};

/// Each task goes through all the indices, and takes those in its part of the table.
const MOST_TASKS: usize = 8;
/// A task takes rows here and there, so each must be long enough to be read ahead in.
const LENGTH_A_TASK: usize = 32;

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
        let (table, length) = (floats_mut(results[0]), self.length);
        let count = (updates.len().max(table.len()) / TASK_ELEMENTS).min(length / LENGTH_A_TASK);
        let last = table.len() / length - 1;
        let size = (last + 1).div_ceil(count.clamp(1, MOST_TASKS)) * length;
        machine.each(table.chunks_mut(size).zip((0..).step_by(size)), |(part, first)| {
            match args.get(3) {
                Some(table) => part.copy_from_slice(&floats(table)[first..][..part.len()]),
                None => part.fill(0.0),
            }
            machine.isa.loops(
                #[inline(always)]
                || {
                    let rows = indices.iter().zip(updates.chunks_exact(length)).zip(args[1]);
                    for ((&index, terms), _) in rows.filter(|it| *it.1 != 0) {
                        let start = (last.min(index.max(0) as usize) * length).wrapping_sub(first);
                        for (sum, term) in
                            part.get_mut(start..).unwrap_or_default().iter_mut().zip(terms)
                        {
                            *sum += term;
                        }
                    }
                },
            );
        });
    }
}
