//! Batches of matrix products of any shape, divided among threads.

mod tasks;

use crate::matrix::{MOST_ROWS, Matrix, Multiplier, NEAR, Pack, Tiny, by_columns, by_rows};
use crate::scratch::Scratch;
use crate::simd::{Block, LANES};
use crate::{Batch, Format, Kernel, Machine, floats_mut};
use tasks::tasks;

/// The multiplications that make a task worth another thread's while.
const TASK_WORK: usize = 1 << 19;
/// The same for a thin product, which waits for memory.
const TASK_READS: usize = 1 << 15;
/// The most parts of one product's sum, and the most elements in a result that is made in parts.
const MOST_PARTS: usize = 16;
const MOST_SUMS: usize = 1 << 18;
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
            let Factor {
                format,
                batch,
                shape,
                strides,
            } = [self.left, self.right][side];
            let first = Matrix::new(args[side], format, shape, strides);
            move |item| first.offset(batch.offset(item))
        });
        let factors = [left(0), right(0)];
        if Tiny::suits(factors) && factors[1].shape[1] > 1 && self.left.batch.count() > 1 {
            let batches = [self.left.batch, self.right.batch];
            return all_tiny(machine, factors, batches, floats_mut(results[0]));
        }
        // A column is stored as a row is.
        let is_column = self.right.shape[1] == 1;
        let items = |i| match is_column {
            true => [right(i).transposed(), left(i).transposed()],
            false => [left(i), right(i)],
        };
        let [left, right] = items(0);
        let result = floats_mut(results[0]);
        let [rows, depth] = left.shape;
        let columns = right.shape[1];
        assert_eq!(result.len(), self.left.batch.count() * rows * columns);
        let is_lone = result.len() == rows * columns;
        let reads = depth * columns;
        let is_thin = rows == 1 || rows <= MOST_ROWS && reads >= 1024;
        let is_by_columns = right.strides[0] == 1 && depth > 1;
        if is_thin && is_by_columns {
            as_inner_products(machine, &items, result);
        } else if is_thin && (rows == 1 || right.format != Format::F32) {
            // A power of two divides evenly among the usual numbers of threads.
            let parts = reads
                .div_ceil(4 * TASK_READS)
                .max((reads / TASK_READS).min(2));
            let counts = [
                parts.next_power_of_two(),
                (TASK_READS / reads.max(256)).max(1),
            ];
            in_parts(
                machine,
                &items,
                result,
                counts,
                Vec::new,
                |spare, [left, right], sums| by_rows(machine.isa, left, right, sums, spare),
            );
        } else if is_lone && rows <= FEW_ROWS && is_by_columns && columns >= 4 * rows {
            turned(machine, left, right, result);
        } else if is_lone && depth >= 4 * rows.max(columns).max(128) && result.len() <= MOST_SUMS {
            let counts = [(depth / rows.max(columns).max(256)).min(MOST_PARTS / 2), 1];
            let start = || Multiplier::new(machine.isa);
            let multiply = method(left, right);
            in_parts(
                machine,
                &items,
                result,
                counts,
                start,
                |multiplier, [left, right], sums| {
                    let result = &mut sums.chunks_mut(columns).collect::<Vec<_>>();
                    multiply(multiplier, left, right, result, false);
                },
            );
        } else {
            in_tiles(machine, &items, result);
        }
    }
}

/// How to multiply any part of these factors.
fn method(
    left: Matrix,
    right: Matrix,
) -> fn(&mut Multiplier, Matrix, Matrix, &mut [&mut [f32]], bool) {
    let is_near = |Matrix { shape, strides, .. }| {
        (shape[0] - 1) * strides[0] + (shape[1] - 1) * strides[1] < NEAR - LANES
    };
    match left.shape[0] <= FEW_ROWS || is_near(right) && (left.strides[1] == 1 || is_near(left)) {
        true => Multiplier::multiply_in_place,
        false => Multiplier::multiply,
    }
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
}

fn in_tiles(machine: Machine, items: Items, result: &mut [f32]) {
    let [left, right] = items(0);
    let [rows, depth] = left.shape;
    let columns = right.shape[1];
    // A task may pack its part of both factors, so tiles are only as small as the threads need.
    // With few rows, a tile's width decides the order of its sums, and must not depend on them.
    let most = if rows <= FEW_ROWS {
        8
    } else {
        2 * machine.threads.count()
    };
    let wanted = (result.len().saturating_mul(depth) / TASK_WORK).clamp(1, most);
    let mut counts = [rows.div_ceil(1536), columns.div_ceil(768)];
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
    let multiply = method(left, right);
    let tasks = tasks(result, [rows, columns], tile, together);
    machine.each_with(tasks, start, |multiplier, mut task| {
        for (item, result) in (task.item..).zip(task.result.chunks_mut(task.rows.len())) {
            let [left, right] = items(item);
            let left = left.rows(task.rows.clone());
            let right = right.columns(task.columns.clone());
            multiply(multiplier, left, right, result, false);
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
    machine.each_with(tasks, start, |(multiplier, sums), task| {
        let mut lines: Vec<_> = sums
            .chunks_mut(width * LANES)
            .take(task.columns.len())
            .collect();
        let large = right.columns(task.columns).transposed();
        multiplier.multiply_in_place(large, small, &mut lines, false);
        for (index, row) in task.result.into_iter().enumerate() {
            row.iter_mut()
                .zip(&lines)
                .for_each(|(sum, line)| *sum = line[index]);
        }
    });
}

/// Cuts each sum into about `wanted` parts. A task has this many of them `together`.
fn in_parts<S>(
    machine: Machine,
    items: Items,
    result: &mut [f32],
    [wanted, together]: [usize; 2],
    start: impl Fn() -> S + Sync,
    multiply: impl Fn(&mut S, [Matrix; 2], &mut [f32]) + Sync,
) {
    let [rows, depth] = items(0)[0].shape;
    let columns = items(0)[1].shape[1];
    let size = rows * columns;
    let wanted = wanted.min(MOST_PARTS / (result.len() / size)).max(1);
    let part = depth.div_ceil(wanted).next_multiple_of(8);
    let count = depth.div_ceil(part);
    let sum_parts = |sums: &mut [f32]| {
        let tasks = sums.chunks_mut(together * size).enumerate();
        machine.each_with(tasks, &start, |state, (task, sums)| {
            for (index, sums) in (task * together..).zip(sums.chunks_mut(size)) {
                let [left, right] = items(index / count);
                let start = index % count * part;
                let inner = start..depth.min(start + part);
                multiply(
                    state,
                    [left.columns(inner.clone()), right.rows(inner)],
                    sums,
                );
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
