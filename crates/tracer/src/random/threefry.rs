//! The Threefry-2x32 cipher with 20 rounds, which turns a key and a counter into random bits.
//!
//! From Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).

use crate::{DType, Tensor, trace};

/// The rotations of four rounds. Even and odd groups of four take turns.
const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
/// Makes the third word of the key schedule.
const PARITY: u32 = 0x1BD1_1BDA;

/// Encrypts each pair of `u32` in `counter` under `key`, which is `u32[2]`.
pub(super) fn encrypt(key: &Tensor, [high, low]: [Tensor; 2]) -> [Tensor; 2] {
    if trace::finds_only_shapes() {
        return [&high, &low].map(|counter| counter.stand_in(Clone::clone));
    }
    let [first, second] = [0usize, 1].map(|i| key.slice(0, i..i + 1).reshape(SCALAR));
    let third = &first ^ &second ^ PARITY;
    let schedule = [first, second, third];
    let mut x = high + &schedule[0];
    let mut y = low + &schedule[1];
    for group in 0..5 {
        for rotation in ROTATIONS[group % 2] {
            x += &y;
            y = ((&y << rotation) | (&y >> (32 - rotation))) ^ &x;
        }
        x += &schedule[(group + 1) % 3];
        y += &schedule[(group + 2) % 3] + (group as u32 + 1);
    }
    [x, y]
}

const SCALAR: [usize; 0] = [];

/// The high and low words of each number below `count`.
pub(super) fn counters(count: usize) -> [Tensor; 2] {
    if u32::try_from(count).is_ok() {
        return [
            Tensor::zeros([count], DType::U32),
            Tensor::iota([count], 0, DType::U32),
        ];
    }
    let numbers = Tensor::iota([count], 0, DType::U64);
    [(&numbers >> 32).cast(DType::U32), numbers.cast(DType::U32)]
}
