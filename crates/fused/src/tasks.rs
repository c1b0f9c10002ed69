//! Divides the matrix into rectangles, one for each task. They do not depend on the number of
//! threads, so no sum does.

use std::ops::Range;

use crate::{Fused, Layout};

/// The instructions that make a task worth another thread's while.
const LEAST_WORK: usize = 1 << 13;
const MOST_TASKS: usize = 256;
/// A task's columns come in multiples of this.
const COLUMNS: usize = 256;
/// The least rows that a task should put into each row of its own totals.
const LEAST_TERMS: usize = 32;

/// Bands of rows, each cut into the same ranges of columns.
#[derive(Clone, Debug)]
pub struct Tasks {
    rows: usize,
    width: usize,
    height: usize,
    length: usize,
    /// From a multiple of this, so many rows are a stride apart in every access.
    pub(crate) run: usize,
    /// From a multiple of this, so many runs are too.
    sweep: usize,
}

/// What one call of the function does: so many runs of so many rows, from the first row on.
#[allow(missing_docs)]
pub struct Sweep {
    pub first: usize,
    pub rows: usize,
    pub runs: usize,
}

impl Tasks {
    /// For a loop that takes `cost` instructions for each row.
    pub(crate) fn new(fused: &Fused, cost: usize) -> Tasks {
        let &Fused { rows, width, .. } = fused;
        let work = rows.saturating_mul(cost);
        let wanted = (work / LEAST_WORK).clamp(1, MOST_TASKS);
        // A power of two divides evenly among the usual numbers of threads.
        let wanted = 1 << wanted.ilog2();
        let layouts = fused.accesses.iter().map(|access| &access.layout);
        let innermost = layouts.clone().filter_map(|it| Some(it.rows.first()?.0));
        let run = innermost.fold(rows, greatest_common_divisor);
        let runs = layouts.map(|layout| layout.of_runs(run).0);
        let mut tasks = Tasks {
            rows,
            width,
            height: rows.div_ceil(wanted),
            length: width,
            run,
            sweep: runs.fold(rows / run, greatest_common_divisor),
        };
        for (_, access) in fused.totals() {
            let layout = &fused.accesses[access].layout;
            let most = (rows / LEAST_TERMS).max(2 * tasks.window(layout, 0..rows).len());
            while tasks.windows(layout).map(|it| it.len()).sum::<usize>() > most {
                tasks.height *= 2;
            }
        }
        if fused.has_free_columns() {
            let across = wanted.div_ceil(tasks.down());
            tasks.length = width.div_ceil(across).next_multiple_of(COLUMNS).min(width);
        }
        tasks
    }

    /// How many bands there are.
    pub fn down(&self) -> usize {
        self.rows.div_ceil(self.height)
    }

    /// How many tasks each band has.
    pub fn across(&self) -> usize {
        self.width.div_ceil(self.length)
    }

    /// A band's rows.
    pub fn rows(&self, band: usize) -> Range<usize> {
        band * self.height..self.rows.min((band + 1) * self.height)
    }

    /// The columns of a band's nth task.
    pub fn columns(&self, index: usize) -> Range<usize> {
        index * self.length..self.width.min((index + 1) * self.length)
    }

    /// The calls that do a band's rows.
    pub fn sweeps(&self, band: usize) -> impl Iterator<Item = Sweep> {
        let Range { mut start, end } = self.rows(band);
        let &Tasks { run, sweep, .. } = self;
        std::iter::from_fn(move || {
            let first = start;
            let rows = (run - first % run).min(end - first);
            let runs = match rows == run {
                true => (sweep - first / run % sweep).min((end - first) / run),
                false => 1,
            };
            start += rows * runs;
            (rows > 0).then_some(Sweep { first, rows, runs })
        })
    }

    /// For each band, the rows of a total that it may add to.
    pub fn windows(&self, total: &Layout) -> impl Iterator<Item = Range<usize>> {
        (0..self.down()).map(|band| self.window(total, self.rows(band)))
    }

    fn window(&self, total: &Layout, rows: Range<usize>) -> Range<usize> {
        let [first, last] = total.bounds(rows);
        first / self.width..last / self.width + 1
    }
}

fn greatest_common_divisor(x: usize, y: usize) -> usize {
    if y == 0 {
        x
    } else {
        greatest_common_divisor(y, x % y)
    }
}
