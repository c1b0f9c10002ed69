//! GGML's quantised types. A block of any of them is codes, with a scale and perhaps an offset for
//! each group of 16 or 32.

use half::f16;
use traxel_tracer::Quantization::{self, Int4, Int5, Int6, Int8};

/// The most weights in a block, and the most groups.
const MOST_WEIGHTS: usize = 256;
const MOST_GROUPS: usize = 16;

/// A weight is `scale * (code - zero) + offset`, where `zero` is `2^(bits - 1)`.
pub(super) struct Decoded {
    pub codes: [u8; MOST_WEIGHTS],
    pub scales: [f32; MOST_GROUPS],
    pub offsets: [f32; MOST_GROUPS],
}

impl Decoded {
    pub const EMPTY: Decoded = Decoded {
        codes: [0; MOST_WEIGHTS],
        scales: [0.0; MOST_GROUPS],
        offsets: [0.0; MOST_GROUPS],
    };

    /// Sets a group whose weight is `scale * step + lowest`, for steps from 0, and whose codes are
    /// those steps moved so that `middle` is the zero.
    fn set_group(&mut self, group: usize, scale: f32, lowest: f32, middle: u8) {
        self.scales[group] = scale;
        self.offsets[group] = lowest + scale * f32::from(middle);
    }

    fn set_codes(&mut self, count: usize, code: impl Fn(usize) -> u8) {
        for (index, own) in self.codes[..count].iter_mut().enumerate() {
            *own = code(index);
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Format {
    /// The weights and the bytes of a block.
    pub weights: usize,
    pub bytes: usize,
    /// What holds its codes. Those of 2 and 3 bits take 4.
    pub quantization: Quantization,
    pub group: usize,
    pub has_offsets: bool,
    pub decode: fn(&[u8], &mut Decoded),
}

impl Format {
    /// What a block takes in a `Quantized`.
    pub fn loaded_bytes(&self) -> usize {
        let factors = self.weights / self.group * (1 + usize::from(self.has_offsets));
        self.weights * self.quantization.bits() / 8 + factors * size_of::<f16>()
    }

    /// By GGML's number for it.
    pub fn of(kind: u32) -> Option<Format> {
        let format = |weights, bytes, quantization, group, has_offsets, decode| Format {
            weights,
            bytes,
            quantization,
            group,
            has_offsets,
            decode,
        };
        Some(match kind {
            2 => format(32, 18, Int4, 32, false, q4_0),
            3 => format(32, 20, Int4, 32, true, q4_1),
            6 => format(32, 22, Int5, 32, false, q5_0),
            7 => format(32, 24, Int5, 32, true, q5_1),
            8 => format(32, 34, Int8, 32, false, q8_0),
            10 => format(256, 84, Int4, 16, true, q2_k),
            11 => format(256, 110, Int4, 16, false, q3_k),
            12 => format(256, 144, Int4, 32, true, q4_k),
            13 => format(256, 176, Int5, 32, true, q5_k),
            14 => format(256, 210, Int6, 16, false, q6_k),
            _ => return None,
        })
    }
}

fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

/// The field of so many `bits` at `index`. Each `run` of bytes holds `run` consecutive fields in its
/// lowest bits, the next `run` above those, and so on.
#[inline(always)]
fn field(bytes: &[u8], bits: usize, run: usize, index: usize) -> u8 {
    let layers = 8 / bits;
    let byte = bytes[index / (run * layers) * run + index % run];
    byte >> (index / run % layers * bits) & ((1 << bits) - 1)
}

fn q4_0(block: &[u8], out: &mut Decoded) {
    out.scales[0] = half(block, 0);
    out.set_codes(32, |it| field(&block[2..], 4, 16, it));
}

fn q4_1(block: &[u8], out: &mut Decoded) {
    out.set_group(0, half(block, 0), half(block, 2), 8);
    out.set_codes(32, |it| field(&block[4..], 4, 16, it));
}

/// From 4 bytes of fifth bits, and then the lower four.
fn five_bits(bytes: &[u8], out: &mut Decoded) {
    let step = |it| field(bytes, 1, 1, it) << 4 | field(&bytes[4..], 4, 16, it);
    out.set_codes(32, step);
}

fn q5_0(block: &[u8], out: &mut Decoded) {
    out.scales[0] = half(block, 0);
    five_bits(&block[2..], out);
}

fn q5_1(block: &[u8], out: &mut Decoded) {
    out.set_group(0, half(block, 0), half(block, 2), 16);
    five_bits(&block[4..], out);
}

fn q8_0(block: &[u8], out: &mut Decoded) {
    out.scales[0] = half(block, 0);
    out.set_codes(32, |it| block[2 + it] ^ 128);
}

fn q2_k(block: &[u8], out: &mut Decoded) {
    for (group, factors) in block[..16].iter().enumerate() {
        let scale = half(block, 80) * f32::from(factors & 15);
        let lowest = -half(block, 82) * f32::from(factors >> 4);
        out.set_group(group, scale, lowest, 2);
    }
    out.set_codes(256, |it| field(&block[16..], 2, 32, it) + (8 - 2));
}

fn q3_k(block: &[u8], out: &mut Decoded) {
    for group in 0..16 {
        let factor = field(&block[104..], 2, 4, group) << 4 | field(&block[96..], 4, 8, group);
        out.scales[group] = half(block, 108) * (f32::from(factor) - 32.0);
    }
    let step = |it| field(block, 1, 32, it) << 2 | field(&block[32..], 2, 32, it);
    out.set_codes(256, |it| step(it) + (8 - 4));
}

/// The groups of Q4_K and Q5_K, whose scales and minima each have a factor of 6 bits.
fn six_bit_groups(block: &[u8], middle: u8, out: &mut Decoded) {
    let packed = &block[4..16];
    for group in 0..8 {
        let [scale, least] = [0, 1].map(|side| match group {
            0..4 => packed[4 * side + group] & 63,
            _ => packed[4 * side + group - 4] >> 6 << 4 | packed[group + 4] >> (4 * side) & 15,
        });
        let scale = half(block, 0) * f32::from(scale);
        out.set_group(group, scale, -half(block, 2) * f32::from(least), middle);
    }
}

fn q4_k(block: &[u8], out: &mut Decoded) {
    six_bit_groups(block, 8, out);
    out.set_codes(256, |it| field(&block[16..], 4, 32, it));
}

fn q5_k(block: &[u8], out: &mut Decoded) {
    six_bit_groups(block, 16, out);
    let step = |it| field(&block[16..], 1, 32, it) << 4 | field(&block[48..], 4, 32, it);
    out.set_codes(256, step);
}

fn q6_k(block: &[u8], out: &mut Decoded) {
    for (scale, &factor) in out.scales.iter_mut().zip(&block[192..208]) {
        *scale = half(block, 208) * f32::from(factor as i8);
    }
    let step = |it| field(&block[128..], 2, 32, it) << 4 | field(block, 4, 64, it);
    out.set_codes(256, step);
}
