//! Batches of matrix products of any shape, divided among threads.

use crate::matrix::{
    MOST_ROWS, Matrix, Multiplier, NEAR, Pack, Tiny, by_columns, by_rows, packed_shape,
    step_in_place,
};
use crate::rectangles::tasks;
use crate::scratch::Scratch;
use crate::simd::{Block, LANES};
use crate::{Batch, Format, Kernel, Machine, floats_mut};

/// The multiplications that make a task worth another thread's while.
pub const TASK_WORK: usize = 1 << 19;
/// The same for a thin product, which waits for memory.
const TASK_READS: usize = 1 << 15;
/// The most elements in a result whose sums are made in parts.
const MOST_SUMS: usize = 1 << 18;
/// The most parts, and the most if together they would have over so many elements.
const MOST_PARTS: usize = 64;
const FEW_PARTS: usize = 8;
const FEW_SUMS: usize = 1 << 16;
/// So few rows do not repay a copy of the right factor.
const FEW_ROWS: usize = 48;

crate::settings! {
    /// A batch of matrices as they are stored. One of the two strides is 1.
    pub struct Factor {
        pub format: Format,
        pub batch: Batch,
        pub shape: [usize; 2],
        pub strides: [usize; 2],
    }
}

impl Factor {
    /// The batch's first matrix.
    pub(crate) fn first(self, bytes: &[u8]) -> Matrix<'_> {
        Matrix::new(bytes, self.format, self.shape, self.strides)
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
        let factors = [self.left.first(args[0]), self.right.first(args[1])];
        let batches = [self.left.batch, self.right.batch];
        let count = batches[0].count();
        let result = floats_mut(results[0]);
        assert_eq!(
            result.len(),
            count * self.left.shape[0] * self.right.shape[1]
        );
        if Tiny::suits(factors) && factors[1].shape[1] > 1 && count > 1 {
            return all_tiny(machine, factors, batches, result);
        }
        let items = |item| [0, 1].map(|side| factors[side].offset(batches[side].offset(item)));
        multiply(machine, &items, result);
    }
}

/// Fills `result` with the products of a batch, in the way that suits their shape.
pub fn multiply<'a>(
    machine: Machine,
    factors: &(dyn Fn(usize) -> [Matrix<'a>; 2] + Sync),
    result: &mut [f32],
) {
    // A column is stored as a row is.
    let is_column = factors(0)[1].shape[1] == 1;
    let items = |item| {
        let [left, right] = factors(item);
        match is_column {
            true => [right.transposed(), left.transposed()],
            false => [left, right],
        }
    };
    let [left, right] = items(0);
    let [rows, depth] = left.shape;
    let columns = right.shape[1];
    let is_lone = result.len() == rows * columns;
    let reads = depth * columns;
    let is_thin = rows == 1 || rows <= MOST_ROWS && reads >= 1024;
    let is_by_columns = right.strides[0] == 1 && (depth > 1 || right.strides[1] != 1);
    if is_thin && is_by_columns {
        as_inner_products(machine, &items, result);
    } else if is_thin && (rows == 1 || right.format != Format::F32) {
        let wanted = (reads.div_ceil(4 * TASK_READS)).max((reads / TASK_READS).min(2));
        in_parts(machine, &items, result, wanted, as_weighted_rows);
    } else if is_lone && rows <= FEW_ROWS && is_by_columns && columns >= 4 * rows {
        turned(machine, left, right, result);
    } else if is_lone && depth >= 4 * rows.max(columns).max(128) && result.len() <= MOST_SUMS {
        let wanted = depth / rows.max(columns).max(512);
        in_parts(machine, &items, result, wanted, in_tiles);
    } else {
        in_tiles(machine, &items, result);
    }
}

/// Whether any part of these factors is better read where it lies than packed.
fn are_read_in_place(left: Matrix, right: Matrix) -> bool {
    let is_near = |Matrix { shape, strides, .. }| {
        (shape[0] - 1) * strides[0] + (shape[1] - 1) * strides[1] < NEAR - LANES
    };
    left.shape[0] <= FEW_ROWS || is_near(right) && (left.strides[1] == 1 || is_near(left))
}

fn all_tiny(machine: Machine, factors: [Matrix; 2], batches: [Batch; 2], result: &mut [f32]) {
    let [rows, depth] = factors[0].shape;
    let together = TASK_WORK / 4 / (rows * depth * LANES);
    let tasks = result.chunks_mut(together * rows * factors[1].shape[1]);
    machine.each(tasks.enumerate(), |(task, result)| {
        machine.isa.run(Tiny {
            factors,
            batches,
            first: task * together,
            result,
        });
    });
}

fn as_inner_products(machine: Machine, items: Items, result: &mut [f32]) {
    let [rows, depth] = items(0)[0].shape;
    let columns = items(0)[1].shape[1];
    let width = TASK_READS.div_ceil(depth).next_multiple_of(16);
    let tasks = tasks(
        result,
        [rows, columns],
        [rows, width],
        TASK_READS / (depth * columns),
    );
    machine.each_with(tasks, Vec::new, |spare, mut task| {
        for (item, result) in (task.item..).zip(task.take_result().chunks_mut(rows)) {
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
}

fn as_weighted_rows(machine: Machine, items: Items, result: &mut [f32]) {
    let [rows, depth] = items(0)[0].shape;
    let columns = items(0)[1].shape[1];
    let reads = depth * columns;
    // Whole rows are the best to read ahead in, so they are cut only for threads that would idle.
    let count = result.len() / (rows * columns);
    let across = (machine.threads.count().div_ceil(count)).min(reads / TASK_READS);
    let width = columns.div_ceil(across.max(1)).next_multiple_of(128);
    let together = TASK_READS / reads.max(256);
    let tasks = tasks(result, [rows, columns], [rows, width], together);
    machine.each_with(tasks, Vec::new, |spare, mut task| {
        for (item, result) in (task.item..).zip(task.take_result().chunks_mut(rows)) {
            let [left, right] = items(item);
            let right = right.columns(task.columns.clone());
            by_rows(machine.isa, left, right, result, spare);
        }
    });
}

fn in_tiles(machine: Machine, items: Items, result: &mut [f32]) {
    let [left, right] = items(0);
    let [rows, depth] = left.shape;
    let columns = right.shape[1];
    // A task may pack its part of both factors, so tiles are only as small as the threads need.
    let least = if rows <= FEW_ROWS { 8 } else { 1 };
    let most = least.max(2 * machine.threads.count());
    let wanted = (result.len().saturating_mul(depth) / TASK_WORK).clamp(1, most);
    let mut counts = [
        rows.div_ceil(1536),
        columns.div_ceil(packed_shape(machine.isa)[1]),
    ];
    let tile = |[down, across]: [usize; 2]| [rows.div_ceil(down), columns.div_ceil(across)];
    while counts[0] * counts[1] * (result.len() / (rows * columns)) < wanted {
        let [height, width] = tile(counts);
        match (height > FEW_ROWS, width >= 128) {
            (true, _) if height > width && width < 256 => counts[0] *= 2,
            (_, true) => counts[1] *= 2,
            (true, _) => counts[0] *= 2,
            _ => break,
        }
    }
    let [height, width] = tile(counts);
    // A tiny product costs more than its multiplications.
    let together = TASK_WORK / (rows * columns).saturating_mul(depth).max(4096);
    let tile = [height.next_multiple_of(6), width.next_multiple_of(64)];
    let start = || Multiplier::new(machine.isa);
    // It is chosen for the whole, so that the order of a sum does not depend on the tiles.
    let step = are_read_in_place(left, right).then(|| step_in_place(rows, right));
    let tasks = tasks(result, [rows, columns], tile, together);
    machine.each_with(tasks, start, |multiplier, mut task| {
        for (item, result) in (task.item..).zip(task.take_result().chunks_mut(task.rows.len())) {
            let [left, right] = items(item);
            let left = left.rows(task.rows.clone());
            let right = right.columns(task.columns.clone());
            match step {
                Some(step) => multiplier.multiply_in_place(left, right, result, false, step),
                None => multiplier.multiply(left, right, result, false),
            }
        }
    });
}

/// As the transpose of `rightᵀ · leftᵀ`, so that only the small factor is copied.
fn turned(machine: Machine, left: Matrix, right: Matrix, result: &mut [f32]) {
    let [rows, depth] = left.shape;
    let columns = right.shape[1];
    let width = rows.div_ceil(LANES);
    let mut small = Scratch::<Block>::new(depth * width);
    machine.isa.run(Pack {
        matrix: left.transposed(),
        blocks: &mut small,
        width,
    });
    let small = Matrix::of(bytemuck::cast_slice(&small), width * LANES);
    let share = TASK_WORK.div_ceil(rows * depth).next_multiple_of(24);
    let start = || {
        (
            Multiplier::new(machine.isa),
            Scratch::<f32>::new(share * width * LANES),
        )
    };
    let tasks = tasks(result, [rows, columns], [rows, share], 1);
    machine.each_with(tasks, start, |(multiplier, sums), mut task| {
        let mut lines: Vec<_> = sums
            .chunks_mut(width * LANES)
            .take(task.columns.len())
            .collect();
        let large = right.columns(task.columns.clone()).transposed();
        let step = step_in_place(share, small);
        multiplier.multiply_in_place(large, small, &mut lines, false, step);
        for (index, row) in task.take_result().into_iter().enumerate() {
            row.iter_mut()
                .zip(&lines)
                .for_each(|(sum, line)| *sum = line[index]);
        }
    });
}

/// Cuts each sum into about `wanted` parts, which `multiply` takes as a batch.
fn in_parts(
    machine: Machine,
    items: Items,
    result: &mut [f32],
    wanted: usize,
    multiply: fn(Machine, Items, &mut [f32]),
) {
    let [rows, depth] = items(0)[0].shape;
    let size = rows * items(0)[1].shape[1];
    let most = (MOST_PARTS / (result.len() / size)).min(FEW_PARTS.max(FEW_SUMS / result.len()));
    // A power of two divides evenly among the usual numbers of threads.
    let wanted = wanted.next_power_of_two().min(1 << most.max(1).ilog2());
    let part = depth.div_ceil(wanted).next_multiple_of(8);
    let count = depth.div_ceil(part);
    if count == 1 {
        return multiply(machine, items, result);
    }
    let parts = |index: usize| {
        let [left, right] = items(index / count);
        let start = index % count * part;
        let inner = start..depth.min(start + part);
        [left.columns(inner.clone()), right.rows(inner)]
    };
    let mut sums = Scratch::new(result.len() * count);
    multiply(machine, &parts, &mut sums);
    for (totals, sums) in result.chunks_mut(size).zip(sums.chunks(count * size)) {
        crate::sums::add_up(machine, sums, totals);
    }
}
