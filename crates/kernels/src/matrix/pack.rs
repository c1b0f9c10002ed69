//! Copies a matrix into blocks of `f32` along its rows, widening and transposing it as needed.

use super::{Matrix, Stored, with_stored};
use crate::formats::Bf16;
use crate::simd::{Block, LANES, Math, Work, fetch};

/// How many rows ahead are asked for.
const AHEAD: usize = 8;

/// Blocks lie in panels that are `width` wide, each with all the rows. Zeros fill a row's last
/// block.
pub struct Pack<'a> {
    pub matrix: Matrix<'a>,
    pub blocks: &'a mut [Block],
    pub width: usize,
}

impl Work for Pack<'_> {
    #[inline(always)]
    fn run<M: Math>(self, math: M) {
        match self.matrix.partner {
            Some(partner) => self.weave(partner),
            None => with_stored!(self.matrix, T => self.copy::<M, T>(math)),
        }
    }
}

impl Pack<'_> {
    /// Joins each `bf16` of a row with its partner, as one word.
    #[inline(always)]
    fn weave(self, partner: usize) {
        let Pack {
            matrix,
            blocks,
            width,
        } = self;
        let [rows, columns] = matrix.shape;
        let down = matrix.strides[0];
        let halves: &[u16] = bytemuck::cast_slice(matrix.elements::<Bf16>());
        let word = |low: u16, high: u16| f32::from_bits(u32::from(high) << 16 | u32::from(low));
        for row in 0..rows {
            let (lows, last_lows) = halves[row * down..][..columns].as_chunks::<LANES>();
            let (highs, last_highs) =
                halves[row * down + partner..][..columns].as_chunks::<LANES>();
            let mut place = row * width;
            let mut side = 0;
            for (lows, highs) in lows.iter().zip(highs) {
                fetch(lows, AHEAD / 2 * down);
                fetch(highs, AHEAD / 2 * down);
                for lane in 0..LANES {
                    blocks[place + side].0[lane] = word(lows[lane], highs[lane]);
                }
                side += 1;
                if side == width {
                    (place, side) = (place + rows * width, 0);
                }
            }
            if !last_lows.is_empty() {
                let mut block = Block::default();
                for lane in 0..last_lows.len() {
                    block.0[lane] = word(last_lows[lane], last_highs[lane]);
                }
                blocks[place + side] = block;
            }
        }
    }

    #[inline(always)]
    fn copy<M: Math, T: Stored>(self, math: M) {
        let Pack {
            matrix,
            blocks,
            width,
        } = self;
        let Matrix {
            shape: [rows, columns],
            strides: [down, across],
            ..
        } = matrix;
        let elements = matrix.elements::<T>();
        let span = width * LANES;
        if across == 1 {
            // A row at a time, which is the order that the processor reads ahead in.
            for row in 0..rows {
                let mut place = row * width;
                let (whole, rest) = elements[row * down..][..columns].as_chunks::<LANES>();
                let mut side = 0;
                for values in whole {
                    fetch(values, AHEAD * down);
                    blocks[place + side] = math.store(T::read(math, values));
                    side += 1;
                    if side == width {
                        (place, side) = (place + rows * width, 0);
                    }
                }
                if !rest.is_empty() {
                    blocks[place + side] = math.store(T::read(math, rest));
                }
            }
            return;
        }
        for (panel, start) in blocks
            .chunks_mut(rows * width)
            .zip((0..columns).step_by(span))
        {
            let end = columns.min(start + span);
            for (side, left) in (start..end).step_by(LANES).enumerate() {
                for (top, panel) in (0..rows)
                    .step_by(LANES)
                    .zip(panel.chunks_mut(LANES * width))
                {
                    let corner = &elements[left * across + top..];
                    let blocks = &mut panel[side..];
                    if left + LANES <= end && top + LANES <= rows {
                        transpose(
                            math,
                            #[inline(always)]
                            |column| {
                                // The processor does not read ahead in so many columns at once.
                                fetch(corner, (column + LANES) * across);
                                T::read(math, &corner[column * across..][..LANES])
                            },
                            blocks,
                            width,
                        );
                        continue;
                    }
                    transpose(
                        math,
                        #[inline(always)]
                        |column| match left + column < end {
                            true => T::read(math, &corner[column * across..][..rows - top]),
                            false => math.zero(),
                        },
                        blocks,
                        width,
                    );
                }
            }
        }
    }
}

/// Writes the transpose of sixteen rows of sixteen, at every `step` of `blocks` while they last.
///
/// Four perfect shuffles make it. Each pass does two of them, on four rows that stay in registers.
#[inline(always)]
pub fn transpose<M: Math>(
    math: M,
    row: impl Fn(usize) -> M::Vector,
    blocks: &mut [Block],
    step: usize,
) {
    let mut halfway = [[math.zero(); 4]; 4];
    for first in 0..4 {
        let rows = [row(first), row(first + 4), row(first + 8), row(first + 12)];
        halfway[first] = shuffled_twice(math, rows);
    }
    for first in 0..4 {
        let [a, b, c, d] = &halfway;
        let four = shuffled_twice(math, [a[first], b[first], c[first], d[first]]);
        for index in 0..4 {
            if let Some(block) = blocks.get_mut((4 * first + index) * step) {
                *block = math.store(four[index]);
            }
        }
    }
}

#[inline(always)]
fn shuffled_twice<M: Math>(math: M, [a, b, c, d]: [M::Vector; 4]) -> [M::Vector; 4] {
    let [[a, b], [c, d]] = [math.weave(a, c), math.weave(b, d)];
    let [[a, b], [c, d]] = [math.weave(a, c), math.weave(b, d)];
    [a, b, c, d]
}
