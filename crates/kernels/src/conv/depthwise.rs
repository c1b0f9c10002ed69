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
        let span = self.left.span();
        for top in (0..self.result.len()).step_by(ROWS) {
            for channel in (0..channels / LANES * LANES).step_by(LANES) {
                self.band(math, [top, span], channel, LANES);
            }
            if let rest @ 1.. = channels % LANES {
                self.band(math, [top, span], channels - rest, rest);
            }
        }
    }
}

impl Channels<'_, '_> {
    /// For `width` channels from `channel` on.
    #[inline(always)]
    fn band<M: Math>(&mut self, math: M, [top, span]: [usize; 2], channel: usize, width: usize) {
        let rows = self.left.rows::<ROWS>(top, channel, span + width - 1);
        let mut sums = [[math.zero()]; ROWS];
        let stride = self.right.len() / self.left.offsets.len();
        for (index, &offset) in self.left.offsets.iter().enumerate() {
            let weights = math.read(&self.right[index * stride + channel..][..width]);
            for ([sum], row) in sums.iter_mut().zip(rows) {
                *sum = math.add_times(*sum, weights, math.read(&row[offset..][..width]));
            }
        }
        for (row, [block]) in self.result[top..].iter_mut().zip(&math.store_all(sums)) {
            math.put(math.load(block), &mut row[channel..][..width], self.adds);
        }
    }
}
