//! The products of a convolution in which each channel keeps to itself, so that its left factor's
//! elements are whole pixels.

use crate::matrix::Gathered;
use crate::simd::{LANES, Math, Work};

/// Windows of 3x3, 5x5 and 7x7 all leave at most one of these idle.
const ROWS: usize = 5;

/// Writes `left · right` to each channel of `result`, or `adds` it. `right` has a row for each
/// offset.
pub struct Channels<'a, 'r> {
    pub left: Gathered<'a>,
    pub right: &'a [f32],
    pub result: &'a mut [&'r mut [f32]],
    pub adds: bool,
}

impl Work for Channels<'_, '_> {
    #[inline(always)]
    fn run<M: Math>(mut self, math: M) {
        let channels = self.result[0].len();
        for top in (0..self.result.len()).step_by(ROWS) {
            let mut done = 0;
            while done < channels {
                done += match channels - done {
                    64.. if M::WIDE => self.band::<M, 4>(math, top, done, 0, 4 * LANES),
                    32.. if M::WIDE => self.band::<M, 2>(math, top, done, 0, 2 * LANES),
                    LANES.. => self.band::<M, 1>(math, top, done, 0, LANES),
                    // Whole vectors are far faster to read, so the last repeats some channels.
                    rest if done > 0 => self.band::<M, 1>(math, top, done, LANES - rest, LANES),
                    rest => self.band::<M, 1>(math, top, 0, 0, rest),
                };
            }
        }
    }
}

impl Channels<'_, '_> {
    /// Computes `width` channels, of which `repeated` come before the `first`. Gives how many are new.
    #[inline(always)]
    fn band<M: Math, const WIDTH: usize>(
        &mut self,
        math: M,
        top: usize,
        first: usize,
        repeated: usize,
        width: usize,
    ) -> usize {
        let channel = first - repeated;
        let span = self.left.span() + width - 1;
        let rows = self.left.rows::<ROWS>(top, channel, span);
        let mut sums = [[math.zero(); WIDTH]; ROWS];
        let stride = self.right.len() / self.left.offsets.len();
        for (index, &offset) in self.left.offsets.iter().enumerate() {
            let weights = &self.right[index * stride + channel..][..width];
            for (sums, row) in sums.iter_mut().zip(rows) {
                let pixel = &row[offset..][..width];
                for (block, sum) in sums.iter_mut().enumerate() {
                    let weights = math.read(&weights[block * LANES..]);
                    *sum = math.add_times(*sum, weights, math.read(&pixel[block * LANES..]));
                }
            }
        }
        for (row, blocks) in self.result[top..].iter_mut().zip(&math.store_all(sums)) {
            if repeated > 0 && self.adds {
                let terms = &blocks[0].0[repeated..];
                row[first..]
                    .iter_mut()
                    .zip(terms)
                    .for_each(|(sum, x)| *sum += x);
                continue;
            }
            let values = &mut row[channel..][..width];
            for (index, block) in blocks.iter().enumerate() {
                math.put(math.load(block), &mut values[index * LANES..], self.adds);
            }
        }
        width - repeated
    }
}
