//! Adds up the parts that tasks have made of one result.

use std::ops::Range;

use bytemuck::{Pod, cast_slice};

use crate::functions::{larger, smaller};
use crate::machine::TASK_ELEMENTS;
use crate::simd::LANES;
use crate::{Combine, Machine, Scratch};

/// Sets `totals` to the sum of the few like arrays in `parts`, taken in order.
pub fn add_up(machine: Machine, parts: &[f32], totals: &mut [f32]) {
    let size = totals.len();
    let length = (2 * TASK_ELEMENTS)
        .div_ceil(parts.len() / size)
        .next_multiple_of(LANES);
    machine.each(totals.chunks_mut(length).enumerate(), |(task, totals)| {
        totals.copy_from_slice(&parts[task * length..][..totals.len()]);
        machine.isa.loops(
            #[inline(always)]
            || {
                for part in parts.chunks(size).skip(1) {
                    for (total, term) in totals.iter_mut().zip(&part[task * length..]) {
                        *total += term;
                    }
                }
            },
        );
    });
}

/// Some rows of a total, as one task has them.
pub struct Part {
    /// Which rows.
    pub rows: Range<usize>,
    /// The element of the tasks' memory at which they start.
    pub start: usize,
}

/// Sets `totals` from its parts, taken in order. A sum's parts are `f64`s. The `widths` are those
/// of a row in `totals` and in `memory`.
pub fn combine_parts(
    machine: Machine,
    combine: Combine,
    memory: &[u8],
    parts: &[Part],
    widths: [usize; 2],
    totals: &mut [f32],
) {
    let parts = Parts {
        machine,
        parts,
        widths,
    };
    match combine {
        Combine::Sum => parts.fold(cast_slice(memory), totals, -0.0f64, |x, y| x + y),
        Combine::Product => parts.fold(cast_slice(memory), totals, 1f32, |x, y| x * y),
        Combine::Max => parts.fold(cast_slice(memory), totals, f32::NEG_INFINITY, larger),
        Combine::Min => parts.fold(cast_slice(memory), totals, f32::INFINITY, smaller),
    }
}

struct Parts<'a> {
    machine: Machine<'a>,
    parts: &'a [Part],
    widths: [usize; 2],
}

impl Parts<'_> {
    fn fold<T: Pod + Sync + Into<f64>>(
        &self,
        memory: &[T],
        totals: &mut [f32],
        nothing: T,
        combine: impl Fn(T, T) -> T + Sync,
    ) {
        let [width, stride] = self.widths;
        let terms = self.parts.iter().map(|it| it.rows.len()).sum::<usize>() * width;
        let length = (TASK_ELEMENTS * totals.len() / terms).max(256);
        let tasks = totals.chunks_mut(length).zip((0..).step_by(length));
        let start = || Scratch::<T>::new(length);
        self.machine
            .each_with(tasks, start, |so_far, (own, first)| {
                let end = first + own.len();
                self.machine.isa.loops(
                    #[inline(always)]
                    || {
                        so_far[..own.len()].fill(nothing);
                        for Part { rows, start } in self.parts {
                            for row in
                                rows.start.max(first / width)..rows.end.min(end.div_ceil(width))
                            {
                                let from = first.max(row * width);
                                let to = end.min((row + 1) * width);
                                let terms = &memory[start + (row - rows.start) * stride..];
                                let terms = &terms[from - row * width..];
                                for (x, &y) in
                                    so_far[from - first..to - first].iter_mut().zip(terms)
                                {
                                    *x = combine(*x, y);
                                }
                            }
                        }
                        for (total, &x) in own.iter_mut().zip(&**so_far) {
                            *total = x.into() as f32;
                        }
                    },
                );
            });
    }
}
