//! A product on one thread, from parts of the factors that stay in the cache.

use std::ops::Range;

use super::{Gathered, Matrix, Pack, Panels, Tiles, panel_width, parts};
use crate::Format;
use crate::scratch::Scratch;
use crate::simd::{Block, Isa, LANES};

/// With so many elements in the left factor and the result, they are not in the nearest caches.
const FAR: usize = 1 << 18;
/// The rows of the left factor that are packed at once.
const ROWS: usize = 96;
/// A right factor that spans more elements than this is read in place only so many rows at a time,
/// since the processor reads ahead in no more.
pub const NEAR: usize = 1 << 15;
const STREAMS: usize = 32;

/// The rows and columns of the right factor that are packed at once. The processors that have wide
/// vectors have larger caches.
pub fn packed_shape(isa: Isa) -> [usize; 2] {
    if isa.is_wide() {
        [512, 256]
    } else {
        [256, 384]
    }
}

fn are_far(left: Matrix, right: Matrix) -> bool {
    left.shape[0] * (left.shape[1] + right.shape[1]) >= FAR
}

/// The elements that are read of a right factor. A row's last block runs on into what follows it.
fn reach(right: Matrix) -> usize {
    (right.shape[0] - 1) * right.strides[0] + right.shape[1].next_multiple_of(LANES)
}

/// How many of `right`'s rows to read in place at a time, for a left factor with so many.
pub fn step_in_place(rows: usize, right: Matrix) -> usize {
    if reach(right) <= NEAR {
        return right.shape[0];
    }
    STREAMS
        .max(2 * rows)
        .max(NEAR / 4 / right.strides[0].max(1))
}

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
        let [depth, columns] = packed_shape(isa);
        let [left, right] = [depth * (ROWS / LANES + 1), depth * columns / LANES].map(Scratch::new);
        Multiplier {
            isa,
            left,
            right,
            places: Places::default(),
        }
    }

    /// As [`Multiplier::multiply`], but it packs nothing that it can read in place. That pays if
    /// the factors are small, or the left one has few rows. It reads `step` rows of the right one
    /// at a time.
    pub fn multiply_in_place(
        &mut self,
        left: Matrix,
        right: Matrix,
        result: &mut [&mut [f32]],
        adds: bool,
        step: usize,
    ) {
        let [depth, columns] = right.shape;
        let stride = right.strides[0];
        let are_floats = [left.format, right.format] == [Format::F32; 2];
        if !are_floats || right.strides[1] != 1 {
            return self.multiply(left, right, result, adds);
        }
        let values = right.elements::<f32>();
        let whole = if reach(right) <= values.len() {
            columns
        } else {
            columns - columns % LANES
        };
        let are_far = are_far(left, right);
        for inner in parts(depth, step) {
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
                    are_far,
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
        for columns in parts(right.shape[1], packed_shape(self.isa)[1]) {
            // A last panel that would leave much of the work idle is a narrower one.
            let blocks = columns.len().div_ceil(LANES);
            let width = panel_width(self.isa, columns.len());
            let idle = blocks.next_multiple_of(width) - blocks;
            let middle = match 8 * idle > blocks {
                true => columns.start + blocks / width * width * LANES,
                false => columns.end,
            };
            for own in [columns.start..middle, middle..columns.end] {
                if !own.is_empty() {
                    self.multiply_columns(left, right, result, own, adds);
                }
            }
        }
    }

    /// As [`Multiplier::multiply`], for `f32`s and a right factor of at most the [`packed_shape`].
    /// `pack` writes that, in panels of the width that it is given.
    pub fn multiply_by(
        &mut self,
        left: Matrix,
        result: &mut [&mut [f32]],
        adds: bool,
        pack: impl FnOnce(&mut [Block], usize),
    ) {
        let columns = result[0].len();
        let width = panel_width(self.isa, columns);
        let panels = &mut self.right[..columns.div_ceil(width * LANES) * width * left.shape[1]];
        pack(panels, width);
        self.isa.run(Tiles {
            left: self.places.of(left),
            right: Panels::packed(panels, width),
            result,
            columns: 0..columns,
            adds,
            are_far: left.shape[0] * (left.shape[1] + columns) >= FAR,
        });
    }

    fn multiply_columns(
        &mut self,
        left: Matrix,
        right: Matrix,
        result: &mut [&mut [f32]],
        columns: Range<usize>,
        adds: bool,
    ) {
        let [most, _] = packed_shape(self.isa);
        let are_far = are_far(left, right);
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
            && (left.strides[1] == 1 || left.strides[1] * depth.min(most) <= 1 << 15);
        for inner in parts(depth, depth.div_ceil(depth.div_ceil(most))) {
            let adds = adds || inner.start > 0;
            let depth = inner.len();
            let matrix = right.rows(inner.clone()).columns(columns.clone());
            let panels = &mut self.right[..columns.len().div_ceil(width * LANES) * width * depth];
            self.isa.run(Pack {
                matrix,
                blocks: panels,
                width,
            });
            let height = if is_usable { rows } else { ROWS };
            for (rows, result) in parts(rows, height).zip(result.chunks_mut(height)) {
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
                    are_far,
                };
                match pair_tiles {
                    Some(run) => run(tiles),
                    None => self.isa.run(tiles),
                }
            }
        }
    }
}
