//! Sixteen channels as one value, in as many registers as the processor needs for that.
//!
//! Code that uses these must be inlined into [`Work::run`], or it loses the processor's features.
//! That is why loops here are written out, and not passed to iterators as closures.

use std::any::Any;

use bytemuck::{Pod, Zeroable, cast};
use pulp::{Arch, Simd, WithSimd};

use crate::matrix::{PairTiles, scalar_pair_tiles};
use crate::quantized::IntegerTiles;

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

    /// Writes its first values to fewer than sixteen, or `adds` them. It takes pieces of fixed
    /// sizes, since a store under a mask is a call here.
    #[inline(always)]
    pub fn put_few(&self, mut values: &mut [f32], adds: bool) {
        let mut own = &self.0[..];
        for size in [8, 4, 2, 1] {
            let Some(piece) = values.split_off_mut(..size) else {
                continue;
            };
            for (value, &own) in piece.iter_mut().zip(&own[..size]) {
                *value = if adds { *value + own } else { own };
            }
            own = &own[size..];
        }
    }

    /// Combines its values in pairs.
    #[inline(always)]
    pub fn fold(mut self, combine: impl Fn(f32, f32) -> f32) -> f32 {
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                self.0[lane] = combine(self.0[lane], self.0[lane + half]);
            }
        }
        self.0[0]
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

/// Asks for the cache line of `values[index]` ahead of its use. The index may be out of bounds.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn fetch<T>(values: &[T], index: usize) {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        let line = values.as_ptr().wrapping_add(index).cast();
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line);
    }
}

/// A set of vector instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Isa {
    arch: Arch,
    /// Whether a block is one register, so that there are enough for sums of two blocks' width.
    is_wide: bool,
    /// How it multiplies pairs of `bf16`, if it can.
    pub(crate) pairs: Option<PairTiles>,
    /// How it multiplies quantised weights, if it has one instruction for [`Math::add_pairs`].
    pub(crate) integers: Option<IntegerTiles>,
}

impl Isa {
    fn of(arch: Arch) -> Isa {
        struct Lanes;
        impl WithSimd for Lanes {
            type Output = usize;
            fn with_simd<S: Simd>(self, _: S) -> usize {
                S::F32_LANES
            }
        }
        Isa {
            arch,
            is_wide: matches!(arch.dispatch(Lanes), 1 | LANES),
            pairs: None,
            integers: None,
        }
    }

    /// The same, with a way to multiply pairs of `bf16`. To call one that needs more features takes
    /// `unsafe`, so the runtime brings it.
    pub fn with_pairs(self, pairs: PairTiles) -> Isa {
        Isa {
            pairs: Some(pairs),
            ..self
        }
    }

    /// The same, with a way to multiply whole numbers, which the runtime brings too.
    pub fn with_integers(self, integers: IntegerTiles) -> Isa {
        Isa {
            integers: Some(integers),
            ..self
        }
    }

    /// The widest.
    pub fn best() -> Isa {
        Isa::of(Arch::new())
    }

    /// The widest whose vectors have at most 256 bits.
    pub fn narrow() -> Isa {
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = pulp::x86::V3::try_new() {
            return Isa::of(Arch::V3(simd));
        }
        Isa::best()
    }

    /// Every one, for tests. The last has no vectors, and takes the tiles and the pairs that
    /// AVX-512 does, so that any processor can test those.
    pub fn all() -> [Isa; 3] {
        let scalar = Isa::of(Arch::Scalar).with_pairs(scalar_pair_tiles);
        [Isa::best(), Isa::narrow(), scalar]
    }

    /// Whether it has vectors and fused multiply-adds, without which XLA's kernels are faster.
    pub fn is_fast(self) -> bool {
        !matches!(self.arch, Arch::Scalar)
    }

    pub(crate) fn is_wide(self) -> bool {
        self.is_wide
    }

    pub(crate) fn run(self, work: impl Work) {
        struct Dispatch<W>(W);
        impl<W: Work> WithSimd for Dispatch<W> {
            type Output = ();
            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) {
                // As conditions that are constant, so that only one branch is compiled.
                if const { S::F32_LANES == 16 } {
                    self.0.run(Registers::<S, 1>(simd));
                } else if const { S::F32_LANES == 8 } {
                    self.0.run(Registers::<S, 2>(simd));
                } else if const { S::F32_LANES == 4 } {
                    self.0.run(Registers::<S, 4>(simd));
                } else {
                    self.0.run(Registers::<S, 16>(simd));
                }
            }
        }
        self.arch.dispatch(Dispatch(work));
    }

    /// Runs plain loops, which the compiler vectorises by itself. They must be `#[inline(always)]`.
    pub(crate) fn loops(self, loops: impl FnOnce()) {
        self.arch.dispatch(loops);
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
    /// The first sixteen of `values`, with zeros for those that it lacks.
    fn read(self, values: &[f32]) -> Self::Vector;
    /// Writes as many of the vector's values as there is room for.
    fn write(self, vector: Self::Vector, values: &mut [f32]);
    /// `sum + x * y`.
    fn add_times(self, sum: Self::Vector, x: Self::Vector, y: Self::Vector) -> Self::Vector;

    /// `sum + scale * vector`.
    #[inline(always)]
    fn add_scaled(self, sum: Self::Vector, scale: f32, vector: Self::Vector) -> Self::Vector {
        self.add_times(sum, self.splat(scale), vector)
    }

    /// `x * y`.
    #[inline(always)]
    fn times(self, x: Self::Vector, y: Self::Vector) -> Self::Vector {
        let [mut x, y] = [self.store(x), self.store(y)];
        for lane in 0..LANES {
            x.0[lane] *= y.0[lane];
        }
        self.load(&x)
    }

    /// For lanes that hold an `i32` in `sums`, and two `i16`s in the others: `sums` plus the
    /// products of both.
    #[inline(always)]
    fn add_pairs(self, sums: Self::Vector, x: Self::Vector, y: Self::Vector) -> Self::Vector {
        self.load(&added_pairs(
            &(),
            self.store(sums),
            self.store(x),
            self.store(y),
        ))
    }

    fn splat(self, value: f32) -> Self::Vector;
    /// The values of two vectors, in turns.
    fn weave(self, first: Self::Vector, second: Self::Vector) -> [Self::Vector; 2];
    /// Sixteen `f16`s, if the processor can widen them.
    fn widen_halves(self, halves: [u16; LANES]) -> Option<Self::Vector>;
    /// Of its values.
    fn sum(self, vector: Self::Vector) -> f32;

    /// [Writes](Math::write) the vector, or `adds` it.
    #[inline(always)]
    fn put(self, vector: Self::Vector, values: &mut [f32], adds: bool) {
        self.write(
            if adds {
                self.add_scaled(vector, 1.0, self.read(values))
            } else {
                vector
            },
            values,
        );
    }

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
        for (block, vector) in blocks
            .as_flattened_mut()
            .iter_mut()
            .zip(vectors.as_flattened())
        {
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
pub struct Registers<S, const COUNT: usize>(pub S);

impl<S: Simd, const COUNT: usize> Math for Registers<S, COUNT> {
    const WIDE: bool = COUNT == 1 || COUNT == LANES;
    type Vector = [S::f32s; COUNT];

    #[inline(always)]
    fn load(self, block: &Block) -> Self::Vector {
        cast(*block)
    }

    #[inline(always)]
    fn store(self, vector: Self::Vector) -> Block {
        cast(vector)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Vector {
        [self.0.splat_f32s(value); COUNT]
    }

    #[inline(always)]
    fn weave(self, first: Self::Vector, second: Self::Vector) -> [Self::Vector; 2] {
        let [first, second] = woven(&self.0, self.store(first), self.store(second));
        [self.load(&first), self.load(&second)]
    }

    #[inline(always)]
    fn add_pairs(self, sums: Self::Vector, x: Self::Vector, y: Self::Vector) -> Self::Vector {
        self.load(&added_pairs(
            &self.0,
            self.store(sums),
            self.store(x),
            self.store(y),
        ))
    }

    #[inline(always)]
    fn widen_halves(self, halves: [u16; LANES]) -> Option<Self::Vector> {
        Some(self.load(&widened(&self.0, halves)?))
    }

    #[inline(always)]
    fn sum(self, vector: Self::Vector) -> f32 {
        let mut sum = vector[0];
        for &part in &vector[1..] {
            sum = self.0.add_f32s(sum, part);
        }
        self.0.reduce_sum_f32s(sum)
    }

    #[inline(always)]
    fn read(self, values: &[f32]) -> Self::Vector {
        if let Some(whole) = values.first_chunk::<LANES>() {
            return cast(*whole);
        }
        let mut vector = self.splat(0.0);
        for (index, part) in vector.iter_mut().enumerate() {
            *part = self
                .0
                .partial_load_f32s(&values[values.len().min(index * S::F32_LANES)..]);
        }
        vector
    }

    #[inline(always)]
    fn write(self, vector: Self::Vector, values: &mut [f32]) {
        if let Some(whole) = values.first_chunk_mut::<LANES>() {
            *whole = cast(vector);
            return;
        }
        for (index, part) in vector.into_iter().enumerate() {
            let start = values.len().min(index * S::F32_LANES);
            self.0.partial_store_f32s(&mut values[start..], part);
        }
    }

    #[inline(always)]
    fn add_times(self, mut sum: Self::Vector, x: Self::Vector, y: Self::Vector) -> Self::Vector {
        for index in 0..COUNT {
            sum[index] = self.0.mul_add_e_f32s(x[index], y[index], sum[index]);
        }
        sum
    }
}

/// [`Math::weave`]. The compiler does not find the shuffles by itself, and `pulp` has no such op.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn woven(simd: &dyn Any, first: Block, second: Block) -> [Block; 2] {
    #[cfg(target_arch = "x86_64")]
    if let Some(&pulp::x86::V4 { avx512f, .. }) = simd.downcast_ref() {
        const LOW: [u32; LANES] = [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23];
        const HIGH: [u32; LANES] = [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31];
        return [
            cast(avx512f._mm512_permutex2var_ps(cast(first), cast(LOW), cast(second))),
            cast(avx512f._mm512_permutex2var_ps(cast(first), cast(HIGH), cast(second))),
        ];
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(&pulp::x86::V3 { avx, .. }) = simd.downcast_ref() {
        let [first, second]: [[_; 2]; 2] = [cast(first), cast(second)];
        let mut both = [Block::default(); 2];
        for half in 0..2 {
            let low = avx._mm256_unpacklo_ps(first[half], second[half]);
            let high = avx._mm256_unpackhi_ps(first[half], second[half]);
            both[half] = cast([
                avx._mm256_permute2f128_ps::<0x20>(low, high),
                avx._mm256_permute2f128_ps::<0x31>(low, high),
            ]);
        }
        return both;
    }
    let mut pairs = [[0.0; 2]; LANES];
    for lane in 0..LANES {
        pairs[lane] = [first.0[lane], second.0[lane]];
    }
    cast(pairs)
}

/// [`Math::add_pairs`].
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn added_pairs(simd: &dyn Any, sums: Block, x: Block, y: Block) -> Block {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = simd.downcast_ref::<pulp::x86::V4>() {
        let products = simd.avx512bw._mm512_madd_epi16(cast(x), cast(y));
        return cast(simd.avx512f._mm512_add_epi32(cast(sums), products));
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(&pulp::x86::V3 { avx2, .. }) = simd.downcast_ref() {
        let [mut sums, x, y]: [[_; 2]; 3] = [cast(sums), cast(x), cast(y)];
        for half in 0..2 {
            let products = avx2._mm256_madd_epi16(x[half], y[half]);
            sums[half] = avx2._mm256_add_epi32(sums[half], products);
        }
        return cast(sums);
    }
    let mut sums: [i32; LANES] = cast(sums);
    let [x, y]: [[[i16; 2]; LANES]; 2] = [cast(x), cast(y)];
    for lane in 0..LANES {
        for half in 0..2 {
            sums[lane] += i32::from(x[lane][half]) * i32::from(y[lane][half]);
        }
    }
    cast(sums)
}

/// [`Math::widen_halves`]. Subnormal `f16`s are kept, whatever XLA has the processor flush.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn widened(simd: &dyn Any, halves: [u16; LANES]) -> Option<Block> {
    #[cfg(target_arch = "x86_64")]
    if let Some(&pulp::x86::V4 { avx512f, .. }) = simd.downcast_ref() {
        return Some(cast(avx512f._mm512_cvtph_ps(cast(halves))));
    }
    None
}
