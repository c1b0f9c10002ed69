//! A product in tiles whose sums stay in registers, from parts of the factors that stay in the cache.

use super::pack::Pack;
use super::{Format, Matrix, parts};
use crate::scratch::Scratch;
use crate::simd::{Block, Isa, LANES, Math, Work};

/// The part of the right factor that is packed at once.
const DEPTH: usize = 256;
const COLUMNS: usize = 192;
/// The rows of the left factor that are packed at once.
const ROWS: usize = 48;
/// A packed row's blocks. With an odd number, the rows spread over the sets of the cache.
const ROW_BLOCKS: usize = DEPTH / LANES + 1;

/// One thread's memory for products.
pub struct Multiplier {
    isa: Isa,
    left: Scratch<Block>,
    right: Scratch<Block>,
}

impl Multiplier {
    pub fn new(isa: Isa) -> Self {
        let [left, right] = [ROWS * ROW_BLOCKS, DEPTH * COLUMNS / LANES].map(Scratch::new);
        Multiplier { isa, left, right }
    }

    /// Writes `left · right` to the start of each row of `result`, or `adds` it.
    pub fn multiply(&mut self, left: Matrix, right: Matrix, result: &mut [&mut [f32]], adds: bool) {
        let ([rows, depth], columns) = (left.shape, right.shape[1]);
        assert!(right.shape[0] == depth && result.len() == rows);
        // Twelve rows that are a multiple of 4 KiB apart would push each other out of the cache.
        let collides =
            self.isa.is_wide() && left.strides[0].is_multiple_of(1024) && columns > 2 * LANES;
        let is_usable = left.format == Format::F32 && left.strides[1] == 1 && !collides;
        for columns in parts(columns, COLUMNS) {
            let width = if self.isa.is_wide() && columns.len() > LANES { 2 } else { 1 };
            for inner in parts(depth, depth.div_ceil(depth.div_ceil(DEPTH))) {
                let (adds, depth) = (adds || inner.start > 0, inner.len());
                let matrix = right.rows(inner.clone()).columns(columns.clone());
                let panels =
                    &mut self.right[..columns.len().div_ceil(width * LANES) * width * depth];
                self.isa.run(Pack { matrix, blocks: panels, width });
                for (rows, result) in parts(rows, ROWS).zip(result.chunks_mut(ROWS)) {
                    let matrix = left.rows(rows).columns(inner.clone());
                    let (left, stride) = if is_usable {
                        (matrix.elements(), matrix.strides[0])
                    } else {
                        self.isa.run(Pack { matrix, blocks: &mut self.left, width: ROW_BLOCKS });
                        (bytemuck::cast_slice(&self.left), ROW_BLOCKS * LANES)
                    };
                    let columns = [columns.start, columns.end];
                    self.isa.run(Tiles {
                        left,
                        stride,
                        panels,
                        width,
                        depth,
                        result,
                        columns,
                        adds,
                    });
                }
            }
        }
    }
}

struct Tiles<'a, 'r> {
    left: &'a [f32],
    stride: usize,
    panels: &'a [Block],
    width: usize,
    depth: usize,
    result: &'a mut [&'r mut [f32]],
    columns: [usize; 2],
    adds: bool,
}

impl Work for Tiles<'_, '_> {
    #[inline(always)]
    fn run<M: Math>(mut self, math: M) {
        let mut top = 0;
        while top < self.result.len() {
            top += match (M::WIDE && self.width == 2, self.result.len() - top) {
                (true, 9..=12 | 17..) => self.band::<M, 12, 2>(math, top),
                (true, 5..) => self.band::<M, 8, 2>(math, top),
                (true, _) => self.band::<M, 4, 2>(math, top),
                (false, 5..) if M::WIDE => self.band::<M, 8, 1>(math, top),
                (false, 5..) => self.band::<M, 6, 1>(math, top),
                (false, _) => self.band::<M, 4, 1>(math, top),
            };
        }
    }
}

impl Tiles<'_, '_> {
    /// Computes `ROWS` rows from `top` on, or all that are left, and says so.
    #[inline(always)]
    fn band<M: Math, const ROWS: usize, const WIDTH: usize>(
        &mut self,
        math: M,
        top: usize,
    ) -> usize {
        let (last, [start, end]) = (self.result.len() - 1, self.columns);
        let mut rows = [self.left; ROWS];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = &row[last.min(top + index) * self.stride..];
        }
        let panels = self.panels.as_chunks::<WIDTH>().0.chunks_exact(self.depth);
        for (panel, first) in panels.zip((start..).step_by(WIDTH * LANES)) {
            let mut sums = [[math.zero(); WIDTH]; ROWS];
            math.add_product(&mut sums, rows, panel);
            // A copy, because indexing the sums by a variable would keep them in memory.
            for (row, blocks) in self.result[top..].iter_mut().zip(&math.store_all(sums)) {
                for (values, block) in row[first..end].chunks_mut(LANES).zip(blocks) {
                    let mut sum = math.load(block);
                    if self.adds {
                        sum = math.add_scaled(sum, 1.0, math.read(values));
                    }
                    math.write(sum, values);
                }
            }
        }
        ROWS
    }
}
