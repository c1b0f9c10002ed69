//! A few rows times a matrix, which is read once, in the order that it is stored in.

use super::pack::Pack;
use super::{Matrix, Stored, with_stored};
use crate::simd::{Block, Isa, LANES, Math, Work, fetch};

/// With more rows than this, packing the matrix pays.
pub const MOST_ROWS: usize = 4;

/// `left`'s rows as blocks of `f32`, and how many each has.
fn packed(isa: Isa, left: Matrix, blocks: &mut Vec<Block>) -> usize {
    let width = left.shape[1].div_ceil(LANES);
    blocks.resize(left.shape[0] * width, Block::default());
    isa.run(Pack {
        matrix: left,
        blocks,
        width,
    });
    width
}

/// `left · right`, as a weighted sum of `right`'s rows, which must be contiguous.
pub fn by_rows(
    isa: Isa,
    left: Matrix,
    right: Matrix,
    result: &mut [&mut [f32]],
    spare: &mut Vec<Block>,
) {
    let stride = packed(isa, left, spare) * LANES;
    result.iter_mut().for_each(|row| row.fill(0.0));
    isa.run(Rows {
        left: bytemuck::cast_slice(spare),
        stride,
        right,
        result,
    });
}

/// `left · right`, as inner products with `right`'s columns, which must be contiguous.
pub fn by_columns(
    isa: Isa,
    left: Matrix,
    right: Matrix,
    result: &mut [&mut [f32]],
    spare: &mut Vec<Block>,
) {
    packed(isa, left, spare);
    isa.run(Columns {
        left: spare,
        right,
        result,
    });
}

struct Rows<'a, 'r> {
    left: &'a [f32],
    stride: usize,
    right: Matrix<'a>,
    result: &'a mut [&'r mut [f32]],
}

impl Work for Rows<'_, '_> {
    #[inline(always)]
    fn run<M: Math>(mut self, math: M) {
        let depth = self.right.shape[0];
        let mut top = 0;
        while top < depth {
            top += with_stored!(self.right, T => match depth - top {
                4.. => self.add::<M, T, 4>(math, top),
                _ => self.add::<M, T, 1>(math, top),
            });
        }
    }
}

impl Rows<'_, '_> {
    /// Adds `COUNT` rows from `top` on, and says so.
    #[inline(always)]
    fn add<M: Math, T: Stored, const COUNT: usize>(&mut self, math: M, top: usize) -> usize {
        let columns = self.right.shape[1];
        let elements = self.right.elements::<T>();
        let mut rows = [elements; COUNT];
        let stride = self.right.strides[0];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = &row[(top + index) * stride..][..columns];
        }
        for (sums, weights) in self.result.iter_mut().zip(self.left.chunks(self.stride)) {
            let weights: [f32; COUNT] = *weights[top..].first_chunk().expect("the depths agree");
            let (whole, rest) = sums.as_chunks_mut::<LANES>();
            let mut blocks = [&[][..]; COUNT];
            for (blocks, row) in blocks.iter_mut().zip(rows) {
                *blocks = &row.as_chunks::<LANES>().0[..whole.len()];
            }
            // The next rows are asked for in the order in which they lie, which is the fastest.
            let (mut next_row, mut next_column) = (COUNT * stride, 0);
            for (index, sums) in whole.iter_mut().enumerate() {
                let mut sum = math.read(sums);
                for line in (0..COUNT * LANES).step_by(size_of::<Block>() / size_of::<T>()) {
                    fetch(rows[0], next_row + next_column + line);
                }
                next_column += COUNT * LANES;
                if next_column >= columns {
                    (next_row, next_column) = (next_row + stride, 0);
                }
                for (row, weight) in blocks.iter().zip(weights) {
                    sum = math.add_scaled(sum, weight, T::read(math, &row[index]));
                }
                math.write(sum, sums);
            }
            if !rest.is_empty() {
                let mut sum = math.read(rest);
                for (row, weight) in rows.iter().zip(weights) {
                    sum = math.add_scaled(sum, weight, T::read(math, &row[columns - rest.len()..]));
                }
                math.write(sum, rest);
            }
        }
        COUNT
    }
}

struct Columns<'a, 'r> {
    left: &'a [Block],
    right: Matrix<'a>,
    result: &'a mut [&'r mut [f32]],
}

impl Work for Columns<'_, '_> {
    #[inline(always)]
    fn run<M: Math>(self, math: M) {
        with_stored!(self.right, T => self.products::<M, T>(math))
    }
}

impl Columns<'_, '_> {
    #[inline(always)]
    fn products<M: Math, T: Stored>(self, math: M) {
        const COUNT: usize = 4;
        let [depth, count] = self.right.shape;
        let elements = self.right.elements::<T>();
        for first in (0..count).step_by(COUNT) {
            let mut columns = [elements; COUNT];
            for (index, column) in columns.iter_mut().enumerate() {
                *column =
                    &column[(count - 1).min(first + index) * self.right.strides[1]..][..depth];
            }
            for (result, row) in self
                .result
                .iter_mut()
                .zip(self.left.chunks(depth.div_ceil(LANES)))
            {
                let mut sums = [math.zero(); COUNT];
                let (whole, rest) = row.split_at(depth / LANES);
                let mut blocks = [&[][..]; COUNT];
                for (blocks, column) in blocks.iter_mut().zip(columns) {
                    *blocks = &column.as_chunks::<LANES>().0[..whole.len()];
                }
                for (index, block) in whole.iter().enumerate() {
                    for (sum, column) in sums.iter_mut().zip(blocks) {
                        fetch(
                            column.as_flattened(),
                            index * LANES + COUNT * self.right.strides[1],
                        );
                        let values = T::read(math, &column[index]);
                        *sum = math.add_times(*sum, math.load(block), values);
                    }
                }
                if let [block] = rest {
                    for (sum, column) in sums.iter_mut().zip(columns) {
                        *sum = math.add_times(
                            *sum,
                            math.load(block),
                            T::read(math, &column[whole.len() * LANES..]),
                        );
                    }
                }
                let mut totals = [0.0; COUNT];
                for (total, sum) in totals.iter_mut().zip(sums) {
                    *total = math.sum(sum);
                }
                result[first..]
                    .iter_mut()
                    .zip(totals)
                    .for_each(|(to, total)| *to = total);
            }
        }
    }
}
