//! Views of matrices in any float format, and their products on one thread.

mod blocks;
mod pack;
mod pairs;
mod thin;
mod tiles;
mod tiny;

pub use blocks::{Multiplier, NEAR, packed_shape, step_in_place};
pub use pack::{Pack, transpose};
#[cfg(target_arch = "x86_64")]
pub use pairs::avx512_pair_tiles;
pub use pairs::{PairTiles, scalar_pair_tiles};
pub use thin::{MOST_ROWS, by_columns, by_rows};
pub use tiles::{Gathered, Panels, Tiles, panel_width};
pub use tiny::Tiny;

use std::ops::Range;

use crate::formats::{Format, Stored, with_stored};

/// Rows and columns at any strides, of which one must be 1.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    bytes: &'a [u8],
    pub format: Format,
    start: usize,
    pub shape: [usize; 2],
    pub strides: [usize; 2],
    /// If an element is a pair of `bf16`s that lie apart: the distance to the second.
    partner: Option<usize>,
}

impl<'a> Matrix<'a> {
    pub fn new(bytes: &'a [u8], format: Format, shape: [usize; 2], strides: [usize; 2]) -> Self {
        assert!(strides.contains(&1));
        Matrix {
            bytes,
            format,
            start: 0,
            shape,
            strides,
            partner: None,
        }
    }

    /// `values` in rows of `columns`.
    pub fn of(values: &'a [f32], columns: usize) -> Self {
        let shape = [values.len() / columns, columns];
        Matrix::new(
            bytemuck::cast_slice(values),
            Format::F32,
            shape,
            [columns, 1],
        )
    }

    /// The like matrix that starts this many elements later.
    pub fn offset(self, elements: usize) -> Self {
        Matrix {
            start: self.start + elements,
            ..self
        }
    }

    pub fn transposed(self) -> Self {
        let [rows, columns] = self.shape;
        let [down, across] = self.strides;
        Matrix {
            shape: [columns, rows],
            strides: [across, down],
            ..self
        }
    }

    pub fn rows(self, rows: Range<usize>) -> Self {
        Matrix {
            shape: [rows.len(), self.shape[1]],
            ..self.offset(rows.start * self.strides[0])
        }
    }

    pub fn columns(self, columns: Range<usize>) -> Self {
        self.transposed().rows(columns).transposed()
    }

    /// Its elements from the first on.
    #[inline(always)]
    fn elements<T: Stored>(self) -> &'a [T] {
        &bytemuck::cast_slice(self.bytes)[self.start..]
    }
}

/// The ranges of at most `size` that make up `0..count`.
pub fn parts(count: usize, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..count)
        .step_by(size)
        .map(move |start| start..count.min(start + size))
}
