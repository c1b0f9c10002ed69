//! Views of matrices in any float format, and their products on one thread.

mod pack;
mod thin;
mod tiles;

pub use thin::{MOST_ROWS, by_columns, by_rows};
pub use tiles::Multiplier;

use std::ops::Range;

use bytemuck::Pod;

use crate::simd::{Block, LANES, Math};

crate::settings! {
    /// How floats are stored. They are always multiplied and added as `f32`.
    pub enum Format { F32, F16, Bf16 }
}

/// Rows and columns at any strides, of which one must be 1.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    bytes: &'a [u8],
    format: Format,
    start: usize,
    pub shape: [usize; 2],
    pub strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    pub fn new(bytes: &'a [u8], format: Format, shape: [usize; 2], strides: [usize; 2]) -> Self {
        assert!(strides.contains(&1));
        Matrix { bytes, format, start: 0, shape, strides }
    }

    /// `values` in rows of `columns`.
    pub fn of(values: &'a [f32], columns: usize) -> Self {
        let shape = [values.len() / columns, columns];
        Matrix::new(bytemuck::cast_slice(values), Format::F32, shape, [columns, 1])
    }

    /// The like matrix that starts this many elements later.
    pub fn offset(self, elements: usize) -> Self {
        Matrix { start: self.start + elements, ..self }
    }

    pub fn transposed(self) -> Self {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        Matrix { shape: [columns, rows], strides: [across, down], ..self }
    }

    pub fn rows(self, rows: Range<usize>) -> Self {
        Matrix { shape: [rows.len(), self.shape[1]], ..self.offset(rows.start * self.strides[0]) }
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
    (0..count).step_by(size).map(move |start| start..count.min(start + size))
}

/// An element in one of the formats.
trait Stored: Pod {
    fn widen(self) -> f32;

    /// The first sixteen of `values`, with zeros for those that it lacks.
    #[inline(always)]
    fn read<M: Math>(math: M, values: &[Self]) -> M::Vector {
        let mut block = Block::default();
        match values.first_chunk::<LANES>() {
            Some(whole) => {
                block.0 = std::array::from_fn(
                    #[inline(always)]
                    |lane| whole[lane].widen(),
                )
            }
            None => block.0.iter_mut().zip(values).for_each(|(wide, x)| *wide = x.widen()),
        }
        math.load(&block)
    }
}

impl Stored for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn read<M: Math>(math: M, values: &[f32]) -> M::Vector {
        math.read(values)
    }
}

#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(transparent)]
struct Bf16(u16);

impl Stored for Bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }
}

#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(transparent)]
struct F16(u16);

impl Stored for F16 {
    /// Without branches, so that it vectorises, and without a subnormal `f32`, which XLA flushes.
    #[inline(always)]
    fn widen(self) -> f32 {
        let (sign, size) = (u32::from(self.0 & 0x8000) << 16, u32::from(self.0 & 0x7fff));
        let bias = if size >= 0x7c00 { 255 - 31 } else { 127 - 15 };
        let subnormal = (size as i32 as f32 / 16_777_216.0).to_bits();
        f32::from_bits(sign | if size < 0x400 { subnormal } else { (size << 13) + (bias << 23) })
    }
}

/// Evaluates `$body` with `$T` as the element type of `$matrix`.
macro_rules! with_stored {
    ($matrix:expr, $T:ident => $body:expr) => {
        match $matrix.format {
            super::Format::F32 => {
                type $T = f32;
                $body
            }
            super::Format::F16 => {
                type $T = super::F16;
                $body
            }
            super::Format::Bf16 => {
                type $T = super::Bf16;
                $body
            }
        }
    };
}

use with_stored;
