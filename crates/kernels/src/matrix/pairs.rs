//! Products of `bf16` on a processor that multiplies a pair of them in each lane.
//!
//! Two neighbours along the sum are taken as one word. The factors are then packed and tiled as
//! those of `f32` are, at half the depth, and only the multiplication differs.

use super::{Matrix, Tiles};
use crate::Format;
use crate::simd::{Block, LANES, Math, Work};

/// Computes tiles whose elements are pairs.
pub type PairTiles = fn(Tiles);

impl<'a> Matrix<'a> {
    /// The matrix in which each two rows of this one are a row of pairs, if it can be read so.
    pub(super) fn paired(self) -> Option<Matrix<'a>> {
        let [rows, columns] = self.shape;
        let [down, across] = self.strides;
        if self.format != Format::Bf16 || !rows.is_multiple_of(2) {
            return None;
        }
        let shape = [rows / 2, columns];
        if across == 1 {
            return Some(Matrix {
                shape,
                strides: [2 * down, 1],
                partner: Some(down),
                ..self
            });
        }
        // Down a column, each pair is a word already.
        let is_aligned = across.is_multiple_of(2) && self.start.is_multiple_of(2);
        is_aligned.then(|| Matrix {
            bytes: &self.bytes[..self.bytes.len() / 4 * 4],
            format: Format::F32,
            start: self.start / 2,
            shape,
            strides: [1, across / 2],
            partner: None,
        })
    }
}

/// The arithmetic of `math`, but for a `multiply` of its own: `(sum, x, y) -> sum + x · y`.
#[derive(Clone, Copy)]
struct Paired<M, F> {
    math: M,
    multiply: F,
}

impl<M: Math, F: Copy + Fn(Block, Block, Block) -> Block> Math for Paired<M, F> {
    const WIDE: bool = M::WIDE;
    type Vector = M::Vector;

    #[inline(always)]
    fn add_times(self, sum: M::Vector, x: M::Vector, y: M::Vector) -> M::Vector {
        let Paired { math, multiply } = self;
        math.load(&multiply(math.store(sum), math.store(x), math.store(y)))
    }

    #[inline(always)]
    fn put(self, vector: M::Vector, values: &mut [f32], adds: bool) {
        self.math.put(vector, values, adds);
    }

    #[inline(always)]
    fn load(self, block: &Block) -> M::Vector {
        self.math.load(block)
    }

    #[inline(always)]
    fn store(self, vector: M::Vector) -> Block {
        self.math.store(vector)
    }

    #[inline(always)]
    fn read(self, values: &[f32]) -> M::Vector {
        self.math.read(values)
    }

    #[inline(always)]
    fn write(self, vector: M::Vector, values: &mut [f32]) {
        self.math.write(vector, values);
    }

    #[inline(always)]
    fn splat(self, value: f32) -> M::Vector {
        self.math.splat(value)
    }

    #[inline(always)]
    fn weave(self, first: M::Vector, second: M::Vector) -> [M::Vector; 2] {
        self.math.weave(first, second)
    }

    #[inline(always)]
    fn widen_halves(self, halves: [u16; LANES]) -> Option<M::Vector> {
        self.math.widen_halves(halves)
    }

    #[inline(always)]
    fn sum(self, vector: M::Vector) -> f32 {
        self.math.sum(vector)
    }
}

/// `PairTiles` by AVX-512's `vdpbf16ps`.
///
/// # Safety
/// The processor must have these features.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512bf16")]
#[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt")]
pub fn avx512_pair_tiles(tiles: Tiles) {
    use bytemuck::cast;
    use std::arch::x86_64::_mm512_dpbf16_ps;
    let simd = pulp::x86::V4::try_new().expect("it has AVX-512");
    tiles.run(Paired {
        math: crate::simd::Registers::<_, 1>(simd),
        multiply: |sum, x, y| cast(_mm512_dpbf16_ps(cast(sum), cast(x), cast(y))),
    });
}

/// [`PairTiles`] with no vectors, so that any processor can test how pairs are packed.
pub fn scalar_pair_tiles(tiles: Tiles) {
    let multiply = |mut sum: Block, x: Block, y: Block| {
        for (lane, sum) in sum.0.iter_mut().enumerate() {
            for shift in [0, 16] {
                let half = |it: Block| f32::from_bits(it.0[lane].to_bits() << shift & 0xffff_0000);
                *sum += half(x) * half(y);
            }
        }
        sum
    };
    tiles.run(Paired {
        math: crate::simd::Registers::<_, 16>(pulp::Scalar::new()),
        multiply: &multiply as &dyn Fn(Block, Block, Block) -> Block,
    });
}
