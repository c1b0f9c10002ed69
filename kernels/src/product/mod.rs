//! Batches of matrix products of any shape, divided among threads.

use std::ops::Range;

use crate::Format;
use crate::matrix::{MOST_ROWS, Matrix, Multiplier, by_columns, by_rows, parts};
use crate::scratch::Scratch;
use crate::{Kernel, Machine, floats_mut};

/// The multiplications that make a task worth another thread's while.
const TASK_WORK: usize = 1 << 19;
/// The same for a thin product, which waits for memory.
const TASK_READS: usize = 1 << 15;
/// The most parts of one thin product's sum.
const MOST_PARTS: usize = 16;

crate::settings! {
    /// Up to four batch axes, with an array's stride along each. Those not used come last, with size 1.
    #[derive(PartialEq)]
    pub struct Batch {
        pub sizes: [usize; 4],
        pub strides: [usize; 4],
    }
}

impl Batch {
    pub(crate) fn count(&self) -> usize {
        self.sizes.iter().product()
    }

    /// The distance from each item to the next, if there is only one axis.
    #[inline(always)]
    pub(crate) fn stride(&self) -> Option<usize> {
        (self.sizes[1] == 1).then_some(self.strides[0])
    }

    /// Where the item with this row-major index starts.
    #[inline(always)]
    pub(crate) fn offset(&self, mut index: usize) -> usize {
        if let Some(stride) = self.stride() {
            return index * stride;
        }
        let mut offset = 0;
        for (&size, stride) in self.sizes.iter().zip(self.strides).rev().filter(|it| *it.0 > 1) {
            offset += index % size * stride;
            index /= size;
        }
        offset
    }
}

crate::settings! {
    /// A batch of matrices as they are stored. One of the two strides is 1.
    pub struct Factor {
        pub format: Format,
        pub batch: Batch,
        pub shape: [usize; 2],
        pub strides: [usize; 2],
    }
}

crate::settings! {
    /// `(left, right) -> f32[batch, rows, columns]`.
    pub struct Product {
        pub left: Factor,
        pub right: Factor,
    }
}

/// The factors of each product of a batch.
type Items<'a> = &'a (dyn Fn(usize) -> [Matrix<'a>; 2] + Sync);

impl Kernel for Product {
    const NAME: &str = "traxel_product";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let [left, right] = [0, 1].map(|side| {
            let Factor { format, batch, shape, strides } = [self.left, self.right][side];
            let first = Matrix::new(args[side], format, shape, strides);
            move |item| first.offset(batch.offset(item))
        });
        // A column is stored as a row is.
        let is_column = self.right.shape[1] == 1;
        let items = |i| match is_column {
            true => [right(i).transposed(), left(i).transposed()],
            false => [left(i), right(i)],
        };
        let ([left, right], result) = (items(0), floats_mut(results[0]));
        let ([rows, depth], columns) = (left.shape, right.shape[1]);
        assert_eq!(result.len(), self.left.batch.count() * rows * columns);
        if rows > MOST_ROWS || rows > 1 && depth * columns < 1024 {
            in_tiles(machine, &items, result);
        } else if right.strides[0] == 1 && depth > 1 {
            let width = TASK_READS.div_ceil(depth).next_multiple_of(16);
            let tasks =
                tasks(result, [rows, columns], [rows, width], TASK_READS / (depth * columns));
            machine.each_with(tasks, Vec::new, |spare, mut task| {
                for (item, result) in (task.item..).zip(task.result.chunks_mut(rows)) {
                    let [left, right] = items(item);
                    by_columns(
                        machine.isa,
                        left,
                        right.columns(task.columns.clone()),
                        result,
                        spare,
                    );
                }
            });
        } else {
            in_parts(machine, &items, result);
        }
    }
}

fn in_tiles(machine: Machine, items: Items, result: &mut [f32]) {
    let ([rows, depth], columns) = (items(0)[0].shape, items(0)[1].shape[1]);
    // Each task packs its part of both factors, so tiles are only as small as the threads need.
    let wanted = (result.len().saturating_mul(depth) / TASK_WORK).clamp(1, 8);
    let mut counts = [rows.div_ceil(1536), columns.div_ceil(768)];
    let tile = |[down, across]: [usize; 2]| [rows.div_ceil(down), columns.div_ceil(across)];
    while counts[0] * counts[1] * (result.len() / (rows * columns)) < wanted {
        let [height, width] = tile(counts);
        match (height >= 48, width >= 64) {
            (true, _) if height > width && width < 256 => counts[0] *= 2,
            (_, true) => counts[1] *= 2,
            (true, _) => counts[0] *= 2,
            _ => break,
        }
    }
    let [height, width] = tile(counts);
    // A tiny product costs more than its multiplications.
    let together = TASK_WORK / (rows * columns).saturating_mul(depth).max(4096);
    let tile = [height.next_multiple_of(12), width.next_multiple_of(32)];
    let start = || Multiplier::new(machine.isa);
    machine.each_with(
        tasks(result, [rows, columns], tile, together),
        start,
        |multiplier, mut task| {
            for (item, result) in (task.item..).zip(task.result.chunks_mut(task.rows.len())) {
                let [left, right] = items(item);
                let (left, right) =
                    (left.rows(task.rows.clone()), right.columns(task.columns.clone()));
                multiplier.multiply(left, right, result, false);
            }
        },
    );
}

/// Each task sums some of the right factor's rows.
fn in_parts(machine: Machine, items: Items, result: &mut [f32]) {
    let ([rows, depth], columns) = (items(0)[0].shape, items(0)[1].shape[1]);
    let (size, reads) = (rows * columns, depth * columns);
    let wanted = (reads / TASK_READS).min(MOST_PARTS / (result.len() / size)).max(1);
    let part = depth.div_ceil(wanted).next_multiple_of(8);
    let (count, together) = (depth.div_ceil(part), (TASK_READS / reads.max(256)).max(1));
    let sum_parts = |sums: &mut [f32]| {
        let tasks = sums.chunks_mut(together * size).enumerate();
        machine.each_with(tasks, Vec::new, |spare, (task, sums)| {
            for (index, sums) in (task * together..).zip(sums.chunks_mut(size)) {
                let ([left, right], start) = (items(index / count), index % count * part);
                let inner = start..depth.min(start + part);
                by_rows(machine.isa, left.columns(inner.clone()), right.rows(inner), sums, spare);
            }
        });
    };
    if count == 1 {
        return sum_parts(result);
    }
    let mut sums = Scratch::new(result.len() * count);
    sum_parts(&mut sums);
    for (totals, sums) in result.chunks_mut(size).zip(sums.chunks(count * size)) {
        crate::sums::add_up(machine, sums, totals);
    }
}

/// The same rectangle of one or more results in a row.
struct Task<'a> {
    item: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    result: Vec<&'a mut [f32]>,
}

/// Cuts results of this shape into tiles. Where a tile is a whole one, a task has several `together`.
fn tasks(
    result: &mut [f32],
    [rows, columns]: [usize; 2],
    [height, width]: [usize; 2],
    together: usize,
) -> Box<dyn Iterator<Item = Task<'_>> + Send + '_> {
    if height >= rows && width >= columns {
        let groups = result.chunks_mut(together.max(1) * rows * columns).enumerate();
        return Box::new(groups.map(move |(index, group)| {
            let result = group.chunks_mut(columns).collect();
            Task { item: index * together.max(1), rows: 0..rows, columns: 0..columns, result }
        }));
    }
    let bands = result.chunks_mut(rows * columns).enumerate().flat_map(move |(item, result)| {
        parts(rows, height).zip(result.chunks_mut(height * columns)).map(move |band| (item, band))
    });
    Box::new(bands.flat_map(move |(item, (rows, band))| {
        let mut pieces: Vec<_> =
            band.chunks_mut(columns).map(|row| row.chunks_mut(width)).collect();
        parts(columns, width).map(move |columns| {
            let result = pieces.iter_mut().filter_map(Iterator::next).collect();
            Task { item, rows: rows.clone(), columns, result }
        })
    }))
}
