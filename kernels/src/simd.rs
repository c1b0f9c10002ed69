//! Sixteen channels as one value, in as many registers as the processor needs for that.
//!
//! Code that uses these must be inlined into [`Work::run`], or it loses the processor's features.
//! That is why loops here are written out, and not passed to iterators as closures.

use bytemuck::{Pod, Zeroable};
use pulp::{Arch, Simd, WithSimd};

pub const LANES: usize = 16;

/// Sixteen channels in memory: one cache line.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Block(pub [f32; LANES]);

impl Block {
    /// The first sixteen of `values`, with zeros for those that it lacks.
    #[inline(always)]
    pub fn read(values: &[f32]) -> Block {
        match values.first_chunk() {
            Some(whole) => Block(*whole),
            None => Block::read_few(values),
        }
    }

    /// Inlined, this and the usual case would be merged into one call of `memcpy`.
    #[inline(never)]
    fn read_few(values: &[f32]) -> Block {
        let mut block = Block::default();
        block.0[..values.len()].copy_from_slice(values);
        block
    }

    #[inline(never)]
    fn write_few(&self, values: &mut [f32]) {
        values.copy_from_slice(&self.0[..values.len()]);
    }

    /// Writes as many of its values as there is room for.
    #[inline(always)]
    pub fn write(&self, values: &mut [f32]) {
        match values.first_chunk_mut() {
            Some(whole) => *whole = self.0,
            None => self.write_few(values),
        }
    }
}

/// A set of vector instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(Arch);

impl Isa {
    /// The widest.
    pub fn best() -> Isa {
        Isa(Arch::new())
    }

    /// The widest whose vectors have at most 256 bits.
    pub fn narrow() -> Isa {
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = pulp::x86::V3::try_new() {
            return Isa(Arch::V3(simd));
        }
        Isa::best()
    }

    /// Every one, for tests.
    pub fn all() -> Vec<Isa> {
        vec![Isa::best(), Isa::narrow(), Isa(Arch::Scalar)]
    }

    /// Whether it has vectors and fused multiply-adds, without which XLA's kernels are faster.
    pub fn is_fast(self) -> bool {
        !matches!(self.0, Arch::Scalar)
    }

    /// Whether a block is one register, so that there are enough for sums of two blocks' width.
    pub(crate) fn is_wide(self) -> bool {
        struct Lanes;
        impl WithSimd for Lanes {
            type Output = usize;
            fn with_simd<S: Simd>(self, _: S) -> usize {
                S::F32_LANES
            }
        }
        self.0.dispatch(Lanes) == LANES
    }

    pub(crate) fn run(self, work: impl Work) {
        struct Dispatch<W>(W);
        impl<W: Work> WithSimd for Dispatch<W> {
            type Output = ();
            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) {
                match S::F32_LANES {
                    16 => self.0.run(Registers::<S, 1>(simd)),
                    8 => self.0.run(Registers::<S, 2>(simd)),
                    4 => self.0.run(Registers::<S, 4>(simd)),
                    _ => self.0.run(Registers::<S, 16>(simd)),
                }
            }
        }
        self.0.dispatch(Dispatch(work));
    }
}

/// Code that is compiled once for each set of instructions.
pub trait Work {
    fn run<M: Math>(self, math: M);
}

/// Arithmetic on a block in registers.
pub trait Math: Copy {
    /// As [`Isa::is_wide`].
    const WIDE: bool;
    type Vector: Copy;

    fn load(self, block: &Block) -> Self::Vector;
    fn store(self, vector: Self::Vector) -> Block;
    /// `sum + scale * vector`.
    fn add_scaled(self, sum: Self::Vector, scale: f32, vector: Self::Vector) -> Self::Vector;

    #[inline(always)]
    fn zero(self) -> Self::Vector {
        self.load(&Block::default())
    }

    #[inline(always)]
    fn store_all<const ROWS: usize, const WIDTH: usize>(
        self,
        vectors: [[Self::Vector; WIDTH]; ROWS],
    ) -> [[Block; WIDTH]; ROWS] {
        let mut blocks = [[Block::default(); WIDTH]; ROWS];
        for (block, vector) in blocks.as_flattened_mut().iter_mut().zip(vectors.as_flattened()) {
            *block = self.store(*vector);
        }
        blocks
    }

    /// `sums += rows · panel`. The sums stay in registers.
    #[inline(always)]
    fn add_product<const ROWS: usize, const WIDTH: usize>(
        self,
        sums: &mut [[Self::Vector; WIDTH]; ROWS],
        mut rows: [&[f32]; ROWS],
        panel: &[[Block; WIDTH]],
    ) {
        for row in &mut rows {
            *row = &row[..panel.len()];
        }
        for (k, blocks) in panel.iter().enumerate() {
            for (sums, row) in sums.iter_mut().zip(rows) {
                for (sum, block) in sums.iter_mut().zip(blocks) {
                    *sum = self.add_scaled(*sum, row[k], self.load(block));
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Registers<S, const COUNT: usize>(S);

impl<S: Simd, const COUNT: usize> Math for Registers<S, COUNT> {
    const WIDE: bool = COUNT == 1;
    type Vector = [S::f32s; COUNT];

    #[inline(always)]
    fn load(self, block: &Block) -> Self::Vector {
        bytemuck::cast(*block)
    }

    #[inline(always)]
    fn store(self, vector: Self::Vector) -> Block {
        bytemuck::cast(vector)
    }

    #[inline(always)]
    fn add_scaled(self, mut sum: Self::Vector, scale: f32, vector: Self::Vector) -> Self::Vector {
        for (sum, part) in sum.iter_mut().zip(vector) {
            *sum = self.0.mul_add_e_f32s(self.0.splat_f32s(scale), part, *sum);
        }
        sum
    }
}
