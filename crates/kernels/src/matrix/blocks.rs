//! A product on one thread, from parts of the factors that stay in the cache.

use std::ops::Range;

use super::{Gathered, Matrix, Pack, Panels, Tiles, panel_width, parts};
use crate::Format;
use crate::scratch::Scratch;
use crate::simd::{Block, Isa, LANES};

/// The part of the right factor that is packed at once.
const DEPTH: usize = 256;
const COLUMNS: usize = 384;
/// The rows of the left factor that are packed at once.
const ROWS: usize = 96;
/// A right factor that spans more elements than this is read in place only so many rows at a time,
/// since the processor reads ahead in no more.
pub const NEAR: usize = 1 << 15;
const STREAMS: usize = 32;

/// One thread's memory for products.
pub struct Multiplier {
    pub isa: Isa,
    left: Scratch<Block>,
    right: Scratch<Block>,
    places: Places,
}

/// Where a matrix's rows start, and how far along them its columns are.
#[derive(Default)]
struct Places([Vec<usize>; 2]);

impl Places {
    fn of<'a>(&'a mut self, matrix: Matrix<'a>) -> Gathered<'a> {
        for ((numbers, count), step) in self.0.iter_mut().zip(matrix.shape).zip(matrix.strides) {
            if numbers.len() != count || numbers.get(1) != Some(&step) {
                numbers.clear();
                numbers.extend((0..count).map(|index| index * step));
            }
        }
        let run = if matrix.strides[1] == 1 {
            matrix.shape[1]
        } else {
            1
        };
        Gathered {
            values: matrix.elements(),
            starts: &self.0[0],
            offsets: &self.0[1],
            run,
        }
    }
}

impl Multiplier {
    pub fn new(isa: Isa) -> Self {
        let [left, right] = [DEPTH * (ROWS / LANES + 1), DEPTH * COLUMNS / LANES].map(Scratch::new);
        Multiplier {
            isa,
            left,
            right,
            places: Places::default(),
        }
    }

    /// As [`Multiplier::multiply`], but it packs nothing that it can read in place. That pays if
    /// the factors are small, or the left one has few rows.
    pub fn multiply_in_place(
        &mut self,
        left: Matrix,
        right: Matrix,
        result: &mut [&mut [f32]],
        adds: bool,
    ) {
        let [depth, columns] = right.shape;
        let stride = right.strides[0];
        // A row's last block runs on into whatever follows it.
        let reach = (depth - 1) * stride + columns.next_multiple_of(LANES);
        let are_floats = [left.format, right.format] == [Format::F32; 2];
        if !are_floats || right.strides[1] != 1 {
            return self.multiply(left, right, result, adds);
        }
        let values = right.elements::<f32>();
        let whole = if reach <= values.len() {
            columns
        } else {
            columns - columns % LANES
        };
        let together = if reach <= NEAR {
            depth
        } else {
            STREAMS.max(2 * result.len()).max(NEAR / 4 / stride.max(1))
        };
        for inner in parts(depth, together) {
            let left = self.places.of(left.columns(inner.clone()));
            let adds = adds || inner.start > 0;
            let mut first = 0;
            while first < whole {
                let blocks = (whole - first).div_ceil(LANES);
                let width = panel_width(self.isa, whole - first);
                let right = Panels::within(&values[inner.start * stride + first..], stride, width);
                let end = whole.min(first + (blocks - blocks % width) * LANES);
                self.isa.run(Tiles {
                    left,
                    right,
                    result,
                    columns: first..end,
                    adds,
                });
                first = end;
            }
        }
        if whole < columns {
            self.multiply_columns(left, right, result, whole..columns, adds);
        }
    }

    /// Writes `left · right` to the start of each row of `result`, or `adds` it.
    pub fn multiply(&mut self, left: Matrix, right: Matrix, result: &mut [&mut [f32]], adds: bool) {
        for columns in parts(right.shape[1], COLUMNS) {
            self.multiply_columns(left, right, result, columns, adds);
        }
    }

    fn multiply_columns(
        &mut self,
        left: Matrix,
        right: Matrix,
        result: &mut [&mut [f32]],
        columns: Range<usize>,
        adds: bool,
    ) {
        let pairs = (self.isa.pairs, left.transposed().paired(), right.paired());
        let (pair_tiles, left, right) = match pairs {
            (Some(tiles), Some(left), Some(right)) => (Some(tiles), left.transposed(), right),
            _ => (None, left, right),
        };
        let [rows, depth] = left.shape;
        let width = panel_width(self.isa, columns.len());
        assert!(right.shape[0] == depth && result.len() == rows);
        // Columns that are far apart would push each other out of the cache.
        let is_usable = left.format == Format::F32
            && (left.strides[1] == 1 || left.strides[1] * depth.min(DEPTH) <= 1 << 15);
        for inner in parts(depth, depth.div_ceil(depth.div_ceil(DEPTH))) {
            let adds = adds || inner.start > 0;
            let depth = inner.len();
            let matrix = right.rows(inner.clone()).columns(columns.clone());
            let panels = &mut self.right[..columns.len().div_ceil(width * LANES) * width * depth];
            self.isa.run(Pack {
                matrix,
                blocks: panels,
                width,
            });
            for (rows, result) in parts(rows, ROWS).zip(result.chunks_mut(ROWS)) {
                let matrix = left.rows(rows).columns(inner.clone());
                let matrix = if is_usable {
                    matrix
                } else {
                    // It keeps its order. With an odd number of blocks, its lines spread over the
                    // cache.
                    let is_by_rows = matrix.strides[1] == 1;
                    let lines = if is_by_rows {
                        matrix
                    } else {
                        matrix.transposed()
                    };
                    let width = lines.shape[1].div_ceil(LANES) | 1;
                    self.isa.run(Pack {
                        matrix: lines,
                        blocks: &mut self.left,
                        width,
                    });
                    let strides = if is_by_rows {
                        [width * LANES, 1]
                    } else {
                        [1, width * LANES]
                    };
                    Matrix::new(
                        bytemuck::cast_slice(&self.left),
                        Format::F32,
                        matrix.shape,
                        strides,
                    )
                };
                let left = self.places.of(matrix);
                let right = Panels::packed(panels, width);
                let tiles = Tiles {
                    left,
                    right,
                    result,
                    columns: columns.clone(),
                    adds,
                };
                match pair_tiles {
                    Some(run) => run(tiles),
                    None => self.isa.run(tiles),
                }
            }
        }
    }
}
