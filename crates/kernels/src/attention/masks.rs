//! What is added to the scores, or hides them, read a block at a time.

use std::ops::Range;

use super::blocks::{Line, QUERIES, transpose_in};
use crate::matrix::Matrix;
use crate::simd::Isa;

/// The score of a key that a query does not see.
pub const HIDDEN: f32 = f32::NEG_INFINITY;

#[derive(Clone, Copy)]
pub enum Elements<'a> {
    /// Not zero where a query may look.
    Flags(&'a [u8]),
    /// What is added to the scores. Minus infinity hides a key.
    Bias(&'a [f32]),
}

/// One head's mask.
#[derive(Clone, Copy)]
pub struct Mask<'a> {
    pub elements: Elements<'a>,
    /// Along its queries and its keys. The last is 0 or 1.
    pub strides: [usize; 2],
}

#[inline(always)]
fn as_term(flag: u8) -> f32 {
    if flag != 0 { 0.0 } else { HIDDEN }
}

impl Mask<'_> {
    /// One element, as what is added to a score.
    #[inline(always)]
    pub fn term(&self, query: usize, key: usize) -> f32 {
        let at = query * self.strides[0] + key * self.strides[1];
        match self.elements {
            Elements::Flags(flags) => as_term(flags[at]),
            Elements::Bias(bias) => bias[at],
        }
    }

    /// Where a query's elements for these keys are.
    #[inline(always)]
    fn row(&self, query: usize, keys: &Range<usize>) -> Range<usize> {
        let [down, across] = self.strides;
        let first = query * down + keys.start * across;
        first..first + (keys.len() - 1) * across + 1
    }

    /// Whether it shows any of a block's scores, and whether it leaves them all as they are.
    #[inline(always)]
    pub fn survey(&self, queries: &Range<usize>, keys: &Range<usize>) -> (bool, bool) {
        let mut any = 0;
        let mut all = 1;
        let rows = if self.strides[0] == 0 { 1 } else { QUERIES };
        for query in queries.clone().take(rows) {
            match self.elements {
                Elements::Flags(flags) => {
                    for flag in &flags[self.row(query, keys)] {
                        (any, all) = (any | flag, all & flag);
                    }
                }
                Elements::Bias(bias) => {
                    for &term in &bias[self.row(query, keys)] {
                        any |= u8::from(term != HIDDEN);
                        all &= u8::from(term == 0.0);
                    }
                }
            }
        }
        (any != 0, all != 0)
    }

    /// Sets `terms` to a block's, with a line for each key, by way of `spare`.
    #[inline(always)]
    pub fn read(
        &self,
        isa: Isa,
        [queries, keys]: [&Range<usize>; 2],
        [terms, spare]: [&mut [Line]; 2],
    ) {
        if self.strides[0] == 0 {
            for (line, key) in terms.iter_mut().zip(keys.clone()) {
                line.fill(self.term(0, key));
            }
            return;
        }
        let rows = &mut spare.as_flattened_mut()[..queries.len() * keys.len()];
        for (row, query) in rows.chunks_mut(keys.len()).zip(queries.clone()) {
            match self.elements {
                _ if self.strides[1] == 0 => row.fill(self.term(query, 0)),
                Elements::Bias(bias) => row.copy_from_slice(&bias[self.row(query, keys)]),
                Elements::Flags(flags) => {
                    for (term, &flag) in row.iter_mut().zip(&flags[self.row(query, keys)]) {
                        *term = as_term(flag);
                    }
                }
            }
        }
        transpose_in(isa, Matrix::of(rows, keys.len()), terms);
    }
}
