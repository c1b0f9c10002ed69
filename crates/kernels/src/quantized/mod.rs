//! Products by a matrix in 4 to 8 bits, which is read as it is stored.
//!
//! The matrix is in tiles of 16 outputs, so a word of codes is a vector, and a tile is one run of
//! memory. `traxel_tracer::Quantized` describes the arrays.

mod codes;
mod floats;
mod integers;
mod rounded;

pub use integers::IntegerTiles;
#[cfg(target_arch = "x86_64")]
pub use integers::avx512_integer_tiles;

use crate::formats::{Stored, with_stored};
use crate::simd::{LANES, Math, fetch};
use crate::{Format, Kernel, Machine, floats, floats_mut};

/// With more rows of digits than this, dequantising a part for them all is as fast, unless the
/// processor has one instruction for the whole numbers.
const FEW_ROWS: usize = 12;
/// How many words ahead a tile is asked for.
const AHEAD: usize = 32;

/// Sixteen outputs' codes, for some consecutive inputs.
type Word = [u32; LANES];

crate::settings! {
    /// `(x, codes, scales, offsets) -> x · weights`, or `x · weightsᵀ` if it is `transposed`. The
    /// offsets may be left out.
    pub struct QuantizedProduct {
        pub inputs: usize,
        pub outputs: usize,
        /// 4, 5, 6 or 8.
        pub bits: usize,
        /// The inputs that share a scale: 16 or 32.
        pub group: usize,
        /// That of the scales and the offsets.
        pub format: Format,
        pub transposed: usize,
        /// 1 if `x` may be rounded to 16 bits, with a scale for each group.
        pub rounds: usize,
    }
}

#[derive(Clone, Copy)]
struct Weights<'a> {
    settings: &'a QuantizedProduct,
    codes: &'a [Word],
    scales: &'a [u8],
    offsets: Option<&'a [u8]>,
}

impl Kernel for QuantizedProduct {
    const NAME: &str = "traxel_quantized_product";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        assert!(matches!(
            (self.bits, self.group),
            (4 | 6 | 8, 16 | 32) | (5, 32)
        ));
        let weights = Weights {
            settings: self,
            codes: bytemuck::cast_slice(args[1]),
            scales: args[2],
            offsets: args.get(3).copied(),
        };
        let x = floats(args[0]);
        let result = floats_mut(results[0]);
        let digits = 2 - self.rounds;
        let is_few = digits * x.len() <= FEW_ROWS * self.inputs;
        let is_whole = match digits {
            1 => is_few || machine.isa.integers.is_some(),
            _ => is_few && x.iter().fold(true, |all, it| all & it.is_finite()),
        };
        if self.transposed == 1 {
            weights.transposed_product(machine, x, result);
        } else if is_whole {
            weights.integer_product(machine, x, digits, result);
        } else {
            weights.product(machine, x, result);
        }
    }
}

impl<'a> Weights<'a> {
    /// The words of a tile.
    #[inline(always)]
    fn words(self, tile: usize) -> &'a [Word] {
        let count = self.settings.inputs * self.settings.bits / 32;
        &self.codes[tile * count..][..count]
    }

    /// Those of the scales, or of the offsets, that a group has. The groups of all tiles count.
    #[inline(always)]
    fn of_group<M: Math>(self, math: M, all: &[u8], group: usize) -> M::Vector {
        with_stored!(self.settings, T => {
            let all: &[[T; LANES]] = bytemuck::cast_slice(all);
            fetch(all, group + AHEAD / 2);
            T::read(math, &all[group])
        })
    }
}
