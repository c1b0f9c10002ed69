//! A product on one thread, from parts of the factors that stay in the cache.

use super::{Gathered, Matrix, Pack, Panels, Tiles, panel_width, parts};
use crate::Format;
use crate::scratch::Scratch;
use crate::simd::{Block, Isa, LANES};

/// The part of the right factor that is packed at once.
const DEPTH: usize = 256;
const COLUMNS: usize = 384;
/// The rows of the left factor that are packed at once.
const ROWS: usize = 48;

/// One thread's memory for products.
pub struct Multiplier {
    pub isa: Isa,
    left: Scratch<Block>,
    right: Scratch<Block>,
    starts: Vec<usize>,
    offsets: Vec<usize>,
}

/// Sets `numbers` to the first multiples of `step`.
fn multiples(numbers: &mut Vec<usize>, count: usize, step: usize) -> &[usize] {
    if numbers.len() != count || numbers.get(1) != Some(&step) {
        numbers.clear();
        numbers.extend((0..count).map(|index| index * step));
    }
    numbers
}

impl Multiplier {
    pub fn new(isa: Isa) -> Self {
        let [left, right] = [ROWS * (DEPTH / LANES + 1), DEPTH * COLUMNS / LANES].map(Scratch::new);
        Multiplier { isa, left, right, starts: Vec::new(), offsets: Vec::new() }
    }

    /// As [`Multiplier::multiply`], but it packs nothing that it can read in place. That pays if the
    /// factors are small, or the right one is read only once.
    pub fn multiply_in_place(
        &mut self,
        left: Matrix,
        right: Matrix,
        result: &mut [&mut [f32]],
        adds: bool,
    ) {
        let ([depth, columns], stride) = (right.shape, right.strides[0]);
        let column = right.start % stride.max(1);
        let all: &[f32] =
            if right.format == Format::F32 { bytemuck::cast_slice(right.bytes) } else { &[] };
        let rows = all.get(right.start - column..).and_then(|rows| rows.get(..depth * stride));
        let is_whole =
            right.strides[1] == 1 && columns.is_multiple_of(LANES) && column + columns <= stride;
        let Some(rows) = rows.filter(|_| is_whole && left.format == Format::F32) else {
            return self.multiply(left, right, result, adds);
        };
        let starts = multiples(&mut self.starts, result.len(), left.strides[0]);
        let offsets = multiples(&mut self.offsets, depth, left.strides[1]);
        let (left, mut first) = (Gathered { values: left.elements(), starts, offsets }, 0);
        while first < columns {
            let width = panel_width(self.isa, columns - first);
            let (right, end) = (
                Panels::within(rows, stride, column + first, width),
                columns - (columns - first) % (width * LANES),
            );
            self.isa.run(Tiles { left, right, result, columns: first..end, adds });
            first = end;
        }
    }

    /// Writes `left · right` to the start of each row of `result`, or `adds` it.
    pub fn multiply(&mut self, left: Matrix, right: Matrix, result: &mut [&mut [f32]], adds: bool) {
        let ([rows, depth], columns) = (left.shape, right.shape[1]);
        assert!(right.shape[0] == depth && result.len() == rows);
        // Columns that are far apart would push each other out of the cache.
        let is_usable = left.format == Format::F32
            && (left.strides[1] == 1 || left.strides[1] * depth.min(DEPTH) <= 1 << 15);
        for columns in parts(columns, COLUMNS) {
            let width = panel_width(self.isa, columns.len());
            for inner in parts(depth, depth.div_ceil(depth.div_ceil(DEPTH))) {
                let (adds, depth) = (adds || inner.start > 0, inner.len());
                let matrix = right.rows(inner.clone()).columns(columns.clone());
                let panels =
                    &mut self.right[..columns.len().div_ceil(width * LANES) * width * depth];
                self.isa.run(Pack { matrix, blocks: panels, width });
                for (rows, result) in parts(rows, ROWS).zip(result.chunks_mut(ROWS)) {
                    let matrix = left.rows(rows).columns(inner.clone());
                    let (values, strides) = if is_usable {
                        (matrix.elements(), matrix.strides)
                    } else {
                        // It keeps its order. With an odd number of blocks, its lines spread over the cache.
                        let is_by_rows = matrix.strides[1] == 1;
                        let matrix = if is_by_rows { matrix } else { matrix.transposed() };
                        let width = matrix.shape[1].div_ceil(LANES) | 1;
                        self.isa.run(Pack { matrix, blocks: &mut self.left, width });
                        (
                            bytemuck::cast_slice(&self.left),
                            if is_by_rows { [width * LANES, 1] } else { [1, width * LANES] },
                        )
                    };
                    let starts = multiples(&mut self.starts, result.len(), strides[0]);
                    let offsets = multiples(&mut self.offsets, depth, strides[1]);
                    let (left, columns) = (Gathered { values, starts, offsets }, columns.clone());
                    self.isa.run(Tiles {
                        left,
                        right: Panels::packed(panels, width),
                        result,
                        columns,
                        adds,
                    });
                }
            }
        }
    }
}
