//! Adds up the parts that tasks have made of one result.

use crate::Machine;
use crate::machine::TASK_ELEMENTS;

/// Sets `totals` to the sum of the few like arrays in `parts`, taken in order.
pub fn add_up(machine: Machine, parts: &[f32], totals: &mut [f32]) {
    let size = totals.len();
    machine.each(
        totals.chunks_mut(TASK_ELEMENTS).enumerate(),
        |(task, totals)| {
            totals.copy_from_slice(&parts[task * TASK_ELEMENTS..][..totals.len()]);
            machine.isa.loops(
                #[inline(always)]
                || {
                    for part in parts.chunks(size).skip(1) {
                        for (total, term) in totals.iter_mut().zip(&part[task * TASK_ELEMENTS..]) {
                            *total += term;
                        }
                    }
                },
            );
        },
    );
}
