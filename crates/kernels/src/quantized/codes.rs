//! Takes codes out of their words, two to a lane.

use bytemuck::cast;

use super::Word;
use crate::simd::{LANES, Math};

/// Evaluates `$body` with the constant `$BITS` for so many `$bits`.
macro_rules! with_bits {
    ($bits:expr, $BITS:ident => $body:expr) => {
        with_bits!($bits, $BITS => $body, 4 5 6 8)
    };
    ($bits:expr, $BITS:ident => $body:expr, $($each:literal)*) => {
        match $bits {
            $($each => {
                const $BITS: usize = $each;
                $body
            })*
            _ => unreachable!("the kernel has checked its bits"),
        }
    };
}

pub(super) use with_bits;

/// The inputs of a run: those whose lowest bits share a word.
pub const fn run_length(bits: usize) -> usize {
    if bits == 8 { 4 } else { 8 }
}

/// The codes of a run of inputs.
#[derive(Clone, Copy)]
pub struct Run<const BITS: usize> {
    low: Word,
    /// The bits above the lowest 4, at the bottom of each half.
    high: Word,
}

impl<const BITS: usize> Run<BITS> {
    pub const PAIRS: usize = run_length(BITS) / 2;
    const LOW: usize = 16 / Self::PAIRS;
    const HIGH: usize = BITS - Self::LOW;

    /// The one at `index` of a group that has these words, and so many `runs`.
    #[inline(always)]
    pub fn new(words: &[Word], runs: usize, index: usize) -> Self {
        let mut high = [0; LANES];
        if Self::HIGH > 0 {
            let before = index * Self::PAIRS * Self::HIGH;
            high = words[runs + before / 16];
            for lane in 0..LANES {
                high[lane] >>= before % 16;
            }
        }
        Run {
            low: words[index],
            high,
        }
    }

    /// The codes at `index` and at `index + PAIRS`, in the halves of each lane.
    #[inline(always)]
    pub fn pair(&self, index: usize) -> Word {
        let mask = |bits: usize| ((1 << bits) - 1) * 0x1_0001;
        let mut pairs = [0; LANES];
        for lane in 0..LANES {
            let low = self.low[lane] >> (index * Self::LOW) & mask(Self::LOW);
            let high = self.high[lane] >> (index * Self::HIGH) & mask(Self::HIGH);
            pairs[lane] = high << Self::LOW | low;
        }
        pairs
    }
}

/// The floats for lanes that hold an `i32`.
#[inline(always)]
pub fn floated<M: Math>(math: M, whole: Word) -> M::Vector {
    let mut floats = [0.0; LANES];
    for lane in 0..LANES {
        floats[lane] = whole[lane] as i32 as f32;
    }
    math.load(&cast(floats))
}
