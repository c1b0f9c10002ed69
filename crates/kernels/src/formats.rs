//! The ways that elements are stored, and reading them as `f32`.

use bytemuck::Pod;

use crate::simd::{Block, LANES, Math};

crate::settings! {
    /// How floats are stored. They are always multiplied and added as `f32`.
    pub enum Format { F32, F16, Bf16 }
}

/// An element in one of the formats.
pub trait Stored: Pod {
    fn widen(self) -> f32;

    /// Sixteen at once, if the processor has an instruction for that.
    #[inline(always)]
    fn widen_all<M: Math>(_: M, _: &[Self; LANES]) -> Option<M::Vector> {
        None
    }

    /// The first sixteen of `values`, with zeros for those that it lacks.
    #[inline(always)]
    fn read<M: Math>(math: M, values: &[Self]) -> M::Vector {
        if let Some(whole) = values.first_chunk()
            && let Some(vector) = Self::widen_all(math, whole)
        {
            return vector;
        }
        let mut block = Block::default();
        match values.first_chunk::<LANES>() {
            Some(whole) => {
                block.0 = std::array::from_fn(
                    #[inline(always)]
                    |lane| whole[lane].widen(),
                )
            }
            None => block
                .0
                .iter_mut()
                .zip(values)
                .for_each(|(wide, x)| *wide = x.widen()),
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
pub struct Bf16(u16);

impl Stored for Bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }
}

#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct F16(u16);

impl Stored for F16 {
    #[inline(always)]
    fn widen_all<M: Math>(math: M, values: &[F16; LANES]) -> Option<M::Vector> {
        math.widen_halves(bytemuck::cast(*values))
    }

    /// Without branches, so that it vectorises, and without a subnormal `f32`, which XLA flushes.
    #[inline(always)]
    fn widen(self) -> f32 {
        let sign = u32::from(self.0 & 0x8000) << 16;
        let size = u32::from(self.0 & 0x7fff);
        let bias = if size >= 0x7c00 { 255 - 31 } else { 127 - 15 };
        let subnormal = (size as i32 as f32 / 16_777_216.0).to_bits();
        f32::from_bits(
            sign | if size < 0x400 {
                subnormal
            } else {
                (size << 13) + (bias << 23)
            },
        )
    }
}

/// Evaluates `$body` with `$T` as the element type of `$matrix`.
macro_rules! with_stored {
    ($matrix:expr, $T:ident => $body:expr) => {
        match $matrix.format {
            $crate::Format::F32 => {
                type $T = f32;
                $body
            }
            $crate::Format::F16 => {
                type $T = $crate::formats::F16;
                $body
            }
            $crate::Format::Bf16 => {
                type $T = $crate::formats::Bf16;
                $body
            }
        }
    };
}

pub(crate) use with_stored;
