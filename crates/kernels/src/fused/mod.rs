//! Any elementwise ops and reductions on matrices of one shape, in one pass over memory.
//!
//! Softmax, norms, losses and their gradients are all of this kind. XLA stores whatever it reduces,
//! and makes a pass for each reduction. Here a few rows go through every step while they are in the
//! nearest cache. A step covers about a thousand elements, so choosing it costs little.

mod assemble;
mod memory;
mod steps;

pub use assemble::{Assembler, Value};

use std::cell::Cell;
use std::ops::Range;

use bytemuck::checked::cast_slice;
use bytemuck::{CheckedBitPattern, NoUninit};

use crate::functions::{larger, smaller};
use crate::scratch::Scratch;
use crate::simd::LANES;
use crate::{Batch, Kernel, Machine, floats_mut};
use steps::Worker;

/// The most blocks that one step covers.
const TILE: usize = 64;
/// An elementwise step takes this many at a time, and so may write past a tile's last.
const GROUP: usize = 4;

/// What a step does. Every lane has 32 bits: a flag is the float 0 or 1, and a `bf16` is widened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u64)]
#[allow(missing_docs)]
#[rustfmt::skip]
pub enum Code {
    /// Starts this many steps. Stages take turns, from one on values with an element for each row
    /// to one on matrices.
    Stage,
    /// These lead from and to memory, and repeat each row's element along it.
    Load, Constant, Store, Spread,
    Neg, Abs, Not, Exp, Log, Sqrt, Rsqrt, Tanh, Logistic, ToBf16, FromInt,
    Add, Sub, Mul, Div, Max, Min,
    Eq, Ne, Lt, Le, IntEq, IntNe, IntLt, IntLe, Select,
    /// Along each row.
    RowSum, RowMax, RowMin, RowIntMax, RowIntMin,
    /// Down each column.
    ColumnSum, ColumnMax, ColumnMin,
}

/// `to` and `from` are places in a thread's memory, except where `code` takes a number.
#[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct Step {
    code: Code,
    to: usize,
    from: [usize; 3],
}

crate::settings! {
    /// How an element is stored. A word is an `f32` or an `i32`.
    pub enum Element { Word, Bf16, F16, Flag }
}

crate::settings! {
    /// Where an operand's rows start, and the distance between their elements: 0 or 1.
    #[derive(PartialEq)]
    pub struct Source {
        pub element: Element,
        pub rows: Batch,
        pub step: usize,
    }
}

crate::settings! {
    /// `(steps, sources, operands...) -> (results by rows..., totals of columns...)`. An
    /// [`Assembler`] makes it, and the first two operands.
    pub struct Fused {
        rows: usize,
        width: usize,
        /// How many rows each total of columns covers, and how many such results there are.
        group: usize,
        totals: usize,
        /// The rows that go through all the stages together, and those of one task.
        band: usize,
        task: usize,
        /// The most rows and columns in a tile.
        tile: [usize; 2],
        /// The elements of the next band that each step on matrices asks for.
        share: usize,
        /// The blocks of a thread's memory.
        memory: usize,
    }
}

impl Kernel for Fused {
    const NAME: &str = "traxel_fused";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let (steps, sources) = (cast_slice::<_, Step>(args[0]), cast_slice(args[1]));
        let &Fused {
            rows,
            width,
            group,
            task,
            ..
        } = self;
        let (by_rows, totals) = results.split_at_mut(results.len() - self.totals);
        let size = (self.totals * width).max(1);
        let count = group.div_ceil(task);
        let mut partial = Scratch::<f64>::new(rows / group * count * size);

        let ranges = (0..rows / group * count).map(|index| {
            let first = index / count * group;
            let start = index % count * task;
            first + start..first + group.min(start + task)
        });
        let mut rest: Vec<_> = by_rows
            .iter_mut()
            .map(|y| (y.len() / rows, &mut **y))
            .collect();
        let tasks = ranges.zip(partial.chunks_mut(size)).map(|(rows, totals)| {
            let parts = rest
                .iter_mut()
                .filter_map(|(bytes, y)| y.split_off_mut(..rows.len() * *bytes));
            (parts.collect::<Vec<_>>(), rows, totals)
        });
        let operands = &args[2..];
        let is_whole = |it: &Source| it.step == 1 && it.rows.stride() == Some(width);
        let mut matrices: Vec<_> = (operands.iter().zip(sources).filter(|it| is_whole(it.1)))
            .map(|(&bytes, _)| (bytes, bytes.len() / (rows * width)))
            .collect();
        matrices.sort_by_key(|it| it.0.as_ptr());
        matrices.dedup_by_key(|it| it.0.as_ptr());
        let start = || (Scratch::new(self.memory * LANES), vec![0.0; steps.len()]);
        machine.each_with(tasks, start, |(memory, sums), (results, rows, totals)| {
            let memory = Cell::from_mut(&mut memory[..])
                .as_slice_of_cells()
                .as_chunks()
                .0;
            machine.isa.run(Worker {
                fused: self,
                steps,
                sources,
                operands,
                matrices: &matrices,
                memory,
                sums,
                rows,
                results,
                totals,
            });
        });

        for step in steps {
            let combine: fn(f64, f64) -> f64 = match step.code {
                Code::ColumnSum => |x, y| x + y,
                Code::ColumnMax => |x, y| larger(x as f32, y as f32).into(),
                Code::ColumnMin => |x, y| smaller(x as f32, y as f32).into(),
                _ => continue,
            };
            let groups = floats_mut(totals[step.to]).chunks_mut(width);
            for (totals, partial) in groups.zip(partial.chunks(count * size)) {
                for (total, start) in totals.iter_mut().zip(step.to * width..) {
                    let terms = partial[start..].iter().step_by(size).copied();
                    *total = terms.reduce(combine).expect("a group has a task") as f32;
                }
            }
        }
    }
}

/// What one step covers: whole rows, or a part of one. In a stage on values with an element for
/// each row, those elements lie side by side.
#[derive(Clone)]
struct Tile {
    rows: Range<usize>,
    columns: Range<usize>,
    is_matrix: bool,
    /// The first row's place in its band, and the tile's in a value that is kept between stages.
    row: usize,
    start: usize,
    /// The blocks in each row, and in all.
    across: usize,
    count: usize,
}

impl Fused {
    /// The one that starts at this row of the band, and this column.
    #[inline(always)]
    fn tile(&self, band: &Range<usize>, is_matrix: bool, [row, column]: [usize; 2]) -> Tile {
        let ([height, length], width) = if is_matrix {
            (self.tile, self.width)
        } else {
            ([band.len(), 1], 1)
        };
        let rows = band.start + row..band.end.min(band.start + row + height);
        let columns = column..width.min(column + length);
        let across = columns.len().div_ceil(LANES);
        let count = if is_matrix {
            rows.len() * across
        } else {
            rows.len().div_ceil(LANES)
        };
        let start = row * self.width.div_ceil(LANES) + column / LANES;
        Tile {
            rows,
            columns,
            is_matrix,
            row,
            start,
            across,
            count,
        }
    }

    #[inline(always)]
    fn after(&self, band: &Range<usize>, last: &Tile) -> Option<Tile> {
        let is_in_row = last.columns.end < self.width;
        let place = if is_in_row {
            [last.row, last.columns.end]
        } else {
            [last.row + last.rows.len(), 0]
        };
        if last.is_matrix && place[0] < band.len() {
            Some(self.tile(band, true, place))
        } else {
            None
        }
    }
}
