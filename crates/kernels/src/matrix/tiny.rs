//! Many products whose rows are one vector each. Setting tiles up would cost more than they do.

use super::Matrix;
use crate::simd::{Block, LANES, Math, Work};
use crate::{Batch, Format};

/// The most rows, and the longest sum.
const MOST: usize = 32;
/// So many rows are summed side by side.
const ROWS: usize = 4;

/// Fills `result` with the products of a batch, from the item `first` on.
pub struct Tiny<'a> {
    /// The batch's first factors, and where the others are from there.
    pub factors: [Matrix<'a>; 2],
    pub batches: [Batch; 2],
    pub first: usize,
    pub result: &'a mut [f32],
}

impl Tiny<'_> {
    pub fn suits([left, right]: [Matrix; 2]) -> bool {
        let are_floats = [left.format, right.format] == [Format::F32; 2];
        are_floats && left.shape[0].max(left.shape[1]) <= MOST && right.shape[1] <= LANES
    }
}

impl Work for Tiny<'_> {
    #[inline(always)]
    fn run<M: Math>(self, math: M) {
        let [left, right] = self.factors;
        let [rows, depth] = left.shape;
        let columns = right.shape[1];
        let [down, across] = left.strides;
        let span = (depth - 1) * across + 1;
        let mut lines = [Block::default(); MOST];
        let lines = &mut lines[..depth];
        for index in 0..self.result.len() / (rows * columns) {
            let item = self.first + index;
            let x = &left.elements::<f32>()[self.batches[0].offset(item)..];
            let y = &right.elements::<f32>()[self.batches[1].offset(item)..];
            for (k, line) in lines.iter_mut().enumerate() {
                let values = &y[k * right.strides[0]..];
                if right.strides[1] == 1 {
                    // The lanes past the last column take whatever follows it.
                    *line = math.store(math.read(values));
                    continue;
                }
                for column in 0..columns {
                    line.0[column] = values[column * right.strides[1]];
                }
            }
            let mut top = 0;
            while top < rows {
                let mut own = [x; ROWS];
                for (row, own) in own.iter_mut().enumerate() {
                    *own = &x[(rows - 1).min(top + row) * down..][..span];
                }
                let mut sums = [math.zero(); ROWS];
                for (k, line) in lines.iter().enumerate() {
                    for row in 0..ROWS {
                        sums[row] =
                            math.add_scaled(sums[row], own[row][k * across], math.load(line));
                    }
                }
                // A row runs on into the next one, which is written after it.
                for row in 0..ROWS {
                    if top + row < rows {
                        let start = (index * rows + top + row) * columns;
                        math.write(sums[row], &mut self.result[start..]);
                    }
                }
                top += ROWS;
            }
        }
    }
}
