//! A total over rows. Each band of rows adds into its own part, and the parts are then combined in
//! order, so the result does not depend on the threads.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

use traxel_fused::{Access, Combine, Compiled};
use traxel_kernels::{Machine, Part, Scratch, combine_parts};

pub struct Partials<'a> {
    combine: Combine,
    access: &'a Access,
    width: usize,
    parts: Vec<Part>,
    memory: Scratch<u8>,
    start: usize,
}

impl<'a> Partials<'a> {
    pub fn new(compiled: &'a Compiled, (combine, access): (Combine, usize)) -> Partials<'a> {
        let access = &compiled.fused.accesses[access];
        let width = compiled.fused.width;
        let mut length = 0;
        let mut parts = Vec::new();
        for rows in compiled.tasks.windows(&access.layout) {
            let start = length;
            length += rows.len() * padded(width);
            parts.push(Part { rows, start });
        }
        let mut memory = Scratch::<u8>::new(length * combine.partial_size());
        Partials {
            combine,
            access,
            width,
            parts,
            start: memory.as_mut_ptr().expose_provenance(),
            memory,
        }
    }

    /// The position of the result among the call's arrays.
    pub fn array(&self) -> usize {
        self.access.array
    }

    /// Where a band adds an element of the matrix.
    pub fn address(&self, band: usize, row: usize, column: usize) -> usize {
        self.within(band, self.access.layout.offset(row) / self.width, column)
    }

    /// Where a band has an element of the total.
    fn within(&self, band: usize, row: usize, column: usize) -> usize {
        let part = &self.parts[band];
        let index = part.start + (row - part.rows.start) * padded(self.width) + column;
        self.start + index * self.combine.partial_size()
    }

    /// Sets some of a band's columns to the total of nothing.
    ///
    /// # Safety
    /// Nothing else may be using them.
    pub unsafe fn clear(&self, band: usize, columns: Range<usize>) {
        let length = padded(columns.len());
        let nothing = f32::from_bits(self.combine.identity());
        for row in self.parts[band].rows.clone() {
            let start = with_exposed_provenance_mut::<u8>(self.within(band, row, columns.start));
            // SAFETY: the caller's promise. A row is aligned, and has room for the padding.
            unsafe {
                if self.combine == Combine::Sum {
                    std::slice::from_raw_parts_mut(start.cast(), length).fill(f64::from(nothing));
                } else {
                    std::slice::from_raw_parts_mut(start.cast(), length).fill(nothing);
                }
            }
        }
    }

    pub fn finish(self, machine: Machine, result: &mut [f32]) {
        let combine = match self.combine {
            Combine::Sum => traxel_kernels::Combine::Sum,
            Combine::Max => traxel_kernels::Combine::Max,
            Combine::Min => traxel_kernels::Combine::Min,
            other => unreachable!("{other:?} is taken only along a row"),
        };
        let widths = [self.width, padded(self.width)];
        combine_parts(machine, combine, &self.memory, &self.parts, widths, result);
    }
}

fn padded(width: usize) -> usize {
    width.next_multiple_of(16)
}
