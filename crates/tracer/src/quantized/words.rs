//! Packs a group's codes into words, as `Quantized::from_parts` describes them.

use super::Quantization;
use crate::{DType, Tensor, concatenate};

const WORD_BITS: usize = 32;

/// Some of the bits of each code, which have words of their own.
struct Plane {
    bits: usize,
    /// The bits of a code below them.
    below: usize,
}

impl Plane {
    fn mask(&self) -> u32 {
        (1 << self.bits) - 1
    }

    /// Where each of a word's codes starts, as `[codes, 1]`.
    fn shifts(&self) -> Tensor {
        let bits = self.bits as u32;
        let index = Tensor::iota([WORD_BITS / self.bits, 1], 0, DType::U32);
        if self.below == 0 {
            return index * bits;
        }
        let within_half = (&index >> 3u32) * 4u32 + (&index & 3u32);
        within_half * bits + (index & 4u32) * 4u32
    }
}

impl Quantization {
    /// The words that so many codes take.
    pub(super) fn words(self, codes: usize) -> usize {
        (codes / 16).saturating_mul(self.bits()) / 2
    }

    fn planes(self) -> impl Iterator<Item = Plane> {
        let low = self.bits() / 4 * 4;
        let planes = [(low, 0), (self.bits() - low, low)];
        let planes = planes.map(|(bits, below)| Plane { bits, below });
        planes.into_iter().filter(|it| it.bits > 0)
    }

    /// From codes `u32[tiles, groups, group, lanes]` to each group's words.
    pub(super) fn packed(self, codes: &Tensor) -> Tensor {
        let [tiles, groups, group, lanes] = codes.dims();
        let words = |plane: Plane| {
            let per_word = WORD_BITS / plane.bits;
            let fields = (codes >> plane.below as u32) & plane.mask();
            let fields = fields.reshape([tiles, groups, group / per_word, per_word, lanes]);
            (fields << plane.shifts()).sum(3)
        };
        concatenate(Vec::from_iter(self.planes().map(words)), 2)
    }

    /// Undoes [`packed`](Self::packed).
    pub(super) fn unpacked(self, words: &Tensor) -> Tensor {
        let [tiles, groups, count, lanes] = words.dims();
        let group = count * WORD_BITS / self.bits();
        let fields = |plane: Plane| {
            let [first, count] = [plane.below, plane.bits].map(|bits| group * bits / WORD_BITS);
            let own = words.slice(2, first..first + count).expand_dims(3);
            let fields = ((own >> plane.shifts()) & plane.mask()) << plane.below as u32;
            fields.reshape([tiles, groups, group, lanes])
        };
        let codes = self.planes().map(fields).reduce(|low, high| low | high);
        codes.expect("a code has bits")
    }
}
