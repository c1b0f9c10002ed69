//! A product in tiles whose sums stay in registers. Matrix products, convolutions and attention
//! all come down to it.

use std::ops::Range;

use crate::simd::{Block, Isa, LANES, Math, Work, fetch};

/// A matrix whose element at `[i, k]` is `values[starts[i] + offsets[k]]`.
#[derive(Clone, Copy)]
pub struct Gathered<'a> {
    pub values: &'a [f32],
    pub starts: &'a [usize],
    /// The last is the largest.
    pub offsets: &'a [usize],
    /// They come in runs of this many that are side by side.
    pub run: usize,
}

impl<'a> Gathered<'a> {
    #[inline(always)]
    pub fn span(self) -> usize {
        self.offsets[self.offsets.len() - 1] + 1
    }

    /// The rows from `top` on, with the last for those that it lacks. Since they have one length,
    /// an offset is checked once for all.
    #[inline(always)]
    pub fn rows<const ROWS: usize>(
        self,
        top: usize,
        skip: usize,
        length: usize,
    ) -> [&'a [f32]; ROWS] {
        let mut rows = [self.values; ROWS];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = &row[self.starts[(self.starts.len() - 1).min(top + index)] + skip..][..length];
        }
        rows
    }
}

/// A right factor, in panels of `width` blocks across.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    /// From the first panel on, in rows that are `stride` apart.
    values: &'a [f32],
    stride: usize,
    width: usize,
    /// Whether the next panel comes after all the rows, and not beside this one.
    is_packed: bool,
}

impl<'a> Panels<'a> {
    /// What [`Pack`](super::Pack) has written.
    pub fn packed(blocks: &'a [Block], width: usize) -> Self {
        Panels {
            values: bytemuck::cast_slice(blocks),
            stride: width * LANES,
            width,
            is_packed: true,
        }
    }

    /// A matrix as it is. Its last panel is read whole.
    pub fn within(values: &'a [f32], stride: usize, width: usize) -> Self {
        Panels {
            values,
            stride,
            width,
            is_packed: false,
        }
    }
}

/// The blocks across a panel of a right factor with this many columns.
pub fn panel_width(isa: Isa, columns: usize) -> usize {
    match columns.div_ceil(LANES) {
        _ if !isa.is_wide() => 1,
        blocks @ 1..=4 => blocks,
        blocks @ (5 | 6 | 9) => blocks.min(3),
        _ => 4,
    }
}

/// Writes `left · right` to some columns of each row of `result`, or `adds` it.
pub struct Tiles<'a, 'r> {
    pub left: Gathered<'a>,
    pub right: Panels<'a>,
    pub result: &'a mut [&'r mut [f32]],
    pub columns: Range<usize>,
    pub adds: bool,
    /// Whether `left` and `result` may be outside the cache, so that it pays to ask for them ahead.
    pub are_far: bool,
}

impl Work for Tiles<'_, '_> {
    #[inline(always)]
    fn run<M: Math>(self, math: M) {
        match self.right.width {
            4 if M::WIDE => self.bands::<M, 6, 4, 4>(math),
            3 if M::WIDE => self.bands::<M, 8, 4, 3>(math),
            2 if M::WIDE => self.bands::<M, 8, 4, 2>(math),
            _ if M::WIDE => self.bands::<M, 16, 8, 1>(math),
            _ => self.bands::<M, 6, 4, 1>(math),
        }
    }
}

/// Adds a multiple of the blocks at `at` to each row of `sums`.
#[inline(always)]
fn add_line<M: Math, const ROWS: usize, const WIDTH: usize>(
    math: M,
    sums: &mut [[M::Vector; WIDTH]; ROWS],
    scales: [f32; ROWS],
    values: &[f32],
    at: usize,
) {
    let mut vectors = [math.zero(); WIDTH];
    let line = values[at..at + WIDTH * LANES].as_chunks::<LANES>().0;
    for (vector, block) in vectors.iter_mut().zip(line) {
        *vector = math.read(block);
    }
    for (sums, scale) in sums.iter_mut().zip(scales) {
        for (sum, vector) in sums.iter_mut().zip(vectors) {
            *sum = math.add_scaled(*sum, scale, vector);
        }
    }
}

impl Tiles<'_, '_> {
    /// In bands of `ROWS`, with those of `FEW` where they fit the last rows better.
    #[inline(always)]
    fn bands<M: Math, const ROWS: usize, const FEW: usize, const WIDTH: usize>(mut self, math: M) {
        let mut top = 0;
        while top < self.result.len() {
            let left = self.result.len() - top;
            top += match left <= FEW || left > ROWS && left <= 2 * FEW {
                true => self.band::<M, FEW, WIDTH>(math, top),
                false => self.band::<M, ROWS, WIDTH>(math, top),
            };
        }
    }

    /// Computes `ROWS` rows from `top` on, or all that are left, and says so.
    #[inline(always)]
    fn band<M: Math, const ROWS: usize, const WIDTH: usize>(
        &mut self,
        math: M,
        top: usize,
    ) -> usize {
        let Gathered {
            values: left,
            starts,
            offsets,
            run,
        } = self.left;
        let rows = self.left.rows::<ROWS>(top, 0, self.left.span());
        let are_adjacent = starts[top..]
            .first_chunk::<ROWS>()
            .is_some_and(|own| own.iter().copied().eq(own[0]..own[0] + ROWS));
        let Panels {
            values,
            stride,
            is_packed,
            ..
        } = self.right;
        let mut column = 0;
        let mut first = self.columns.start;
        let last = values
            .len()
            .checked_sub(WIDTH * LANES)
            .expect("it has a panel");
        while first < self.columns.end {
            let mut sums = [[math.zero(); WIDTH]; ROWS];
            let mut at = column;
            if self.are_far {
                self.fetch_ahead::<ROWS, WIDTH>(top, first);
            }
            // Each loop has few checks and pointers, which would hold the multiplications up. With
            // narrow vectors even the count does, so those take four packed lines at a time.
            let fours = |at: usize, count: usize| match !M::WIDE && stride == WIDTH * LANES {
                true => {
                    let blocks = values[at..][..count * stride].as_chunks::<LANES>().0;
                    blocks.as_chunks::<WIDTH>().0.as_chunks::<4>().0
                }
                false => &[],
            };
            if are_adjacent {
                let left = &left[starts[top]..];
                let end = left.len().checked_sub(ROWS).expect("it has these rows");
                // A closure can have an attribute in a tuple, and not straight after `=`.
                let (fours, scales) = (
                    fours(at, offsets.len()),
                    #[inline(always)]
                    |offset: usize| {
                        assert!(offset <= end);
                        *left[offset..].first_chunk().expect("it has these rows")
                    },
                );
                for (lines, offsets) in fours.iter().zip(offsets.as_chunks::<4>().0) {
                    for k in 0..4 {
                        add_line(
                            math,
                            &mut sums,
                            scales(offsets[k]),
                            lines[k].as_flattened(),
                            0,
                        );
                    }
                }
                at += 4 * fours.len() * stride;
                for &offset in &offsets[4 * fours.len()..] {
                    assert!(at <= last);
                    add_line(math, &mut sums, scales(offset), values, at);
                    at += stride;
                }
            } else {
                for &offset in offsets.iter().step_by(run) {
                    let mut own = rows;
                    for row in &mut own {
                        *row = &row[offset..][..run];
                    }
                    let fours = fours(at, run);
                    let mut quads = [&[][..]; ROWS];
                    for (quads, row) in quads.iter_mut().zip(own) {
                        *quads = &row.as_chunks::<4>().0[..fours.len()];
                    }
                    for (index, lines) in fours.iter().enumerate() {
                        for k in 0..4 {
                            let scales = std::array::from_fn(
                                #[inline(always)]
                                |row| quads[row][index][k],
                            );
                            add_line(math, &mut sums, scales, lines[k].as_flattened(), 0);
                        }
                    }
                    at += 4 * fours.len() * stride;
                    for index in 4 * fours.len()..run {
                        assert!(at <= last);
                        let scales = std::array::from_fn(
                            #[inline(always)]
                            |row| own[row][index],
                        );
                        add_line(math, &mut sums, scales, values, at);
                        at += stride;
                    }
                }
            }
            self.put(math, sums, top, first);
            first += WIDTH * LANES;
            column = if is_packed {
                at
            } else {
                column + WIDTH * LANES
            };
        }
        ROWS
    }

    /// Asks for a tile's part of the result, and for a share of the next band of `left`.
    #[inline(always)]
    fn fetch_ahead<const ROWS: usize, const WIDTH: usize>(&self, top: usize, first: usize) {
        for row in self.result[top..].iter().take(ROWS) {
            for block in 0..WIDTH {
                fetch(row, first + block * LANES);
            }
        }
        let Gathered {
            values,
            starts,
            offsets,
            run,
        } = self.left;
        if run < offsets.len() {
            return;
        }
        let tile = (first - self.columns.start) / (WIDTH * LANES);
        let tiles = self.columns.len().div_ceil(WIDTH * LANES);
        for start in starts
            .iter()
            .skip(top + ROWS)
            .take(ROWS)
            .skip(tile)
            .step_by(tiles)
        {
            for block in 0..=run.div_ceil(LANES) {
                fetch(values, start + offsets[0] + block * LANES);
            }
        }
    }

    #[inline(always)]
    fn put<M: Math, const ROWS: usize, const WIDTH: usize>(
        &mut self,
        math: M,
        sums: [[M::Vector; WIDTH]; ROWS],
        top: usize,
        first: usize,
    ) {
        // A copy, because indexing the sums by a variable would keep them in memory.
        for (row, blocks) in self.result[top..].iter_mut().zip(&math.store_all(sums)) {
            let values = &mut row[first..self.columns.end];
            if let Some(whole) = values.as_chunks_mut::<LANES>().0.first_chunk_mut::<WIDTH>() {
                for (values, block) in whole.iter_mut().zip(blocks) {
                    math.put(math.load(block), values, self.adds);
                }
                continue;
            }
            let (whole, rest) = values.as_chunks_mut::<LANES>();
            for (values, block) in whole.iter_mut().zip(blocks) {
                math.put(math.load(block), values, self.adds);
            }
            blocks[whole.len()].put_few(rest, self.adds);
        }
    }
}
