//! Transposes that move the last axis. XLA's read one element at a time.

use std::ops::Range;

use crate::machine::TASK_ELEMENTS;
use crate::matrix::{parts, transpose};
use crate::rectangles::tasks;
use crate::simd::{Block, LANES, Math, Work, fetch};
use crate::{Batch, Kernel, Machine, floats, floats_mut};

/// The most rows of a task, all of which it writes at once.
const HEIGHT: usize = 64;
/// How many sixteens of columns ahead both arrays are asked for.
const AHEAD: usize = 4;

crate::settings! {
    /// `x -> [batch, rows, columns]`, of elements with 32 bits. The strides are those of `x`, in
    /// which the rows are side by side.
    pub struct Transpose {
        pub batch: Batch,
        pub rows: usize,
        pub columns: Batch,
    }
}

impl Kernel for Transpose {
    const NAME: &str = "traxel_transpose";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let source = floats(args[0]);
        let result = floats_mut(results[0]);
        let shape = [self.rows, self.columns.count()];
        assert_eq!(result.len(), self.batch.count() * shape[0] * shape[1]);
        let height = self.rows.min(HEIGHT);
        let width = (TASK_ELEMENTS / height).next_multiple_of(LANES);
        let together = TASK_ELEMENTS / (shape[0] * shape[1]);
        let tasks = tasks(result, shape, [height, width], together);
        machine.each(tasks.into_iter(), |mut task| {
            let starts = self.columns.offsets(task.columns.clone());
            let mut order = Vec::from_iter(parts(starts.len(), LANES));
            order.sort_by_key(|columns| starts[columns.start]);
            let mut result = task.take_result();
            for (item, result) in (task.item..).zip(result.chunks_mut(task.rows.len())) {
                machine.isa.run(Squares {
                    source: &source[self.batch.offset(item) + task.rows.start..],
                    starts: &starts,
                    order: &order,
                    result,
                });
            }
        });
    }
}

/// Fills each column of `result` with the elements of `source` from that column's start on.
struct Squares<'a, 'r> {
    source: &'a [f32],
    starts: &'a [usize],
    /// Sixteen columns at a time, in the order in which they are stored.
    order: &'a [Range<usize>],
    result: &'a mut [&'r mut [f32]],
}

impl Work for Squares<'_, '_> {
    #[inline(always)]
    fn run<M: Math>(self, math: M) {
        let mut blocks = [Block::default(); LANES];
        for (index, columns) in self.order.iter().enumerate() {
            let starts = &self.starts[columns.clone()];
            let later = self.order.get(index + AHEAD).unwrap_or(columns);
            for (band, rows) in self.result.chunks_mut(LANES).enumerate() {
                let source = &self.source[band * LANES..];
                for &start in &self.starts[later.clone()] {
                    fetch(source, start);
                }
                transpose(
                    math,
                    #[inline(always)]
                    |column| math.read(&source[starts[column.min(starts.len() - 1)]..]),
                    &mut blocks,
                    1,
                );
                for (row, block) in rows.iter_mut().zip(&blocks) {
                    fetch(row, later.start);
                    math.write(math.load(block), &mut row[columns.clone()]);
                }
            }
        }
    }
}
