//! Turns values into steps, and gives each value its place in a thread's memory.

use super::{Code, Fused, GROUP, Source, Step, TILE};
use crate::machine::task_rows;
use crate::simd::LANES;

/// A place is the number of a block, with these two bits after it: the value has room for a whole
/// band, so that later stages can read it; it has one group of blocks, which stands for all.
pub const KEPT: usize = 1;
pub const UNIFORM: usize = 2;

/// The blocks of a band, if its rows are short enough. Several such values fit the nearest cache.
const BAND: usize = 2 * TILE;
/// Each task keeps its own totals of columns, so there are at most this many.
const MOST_TOTALS: usize = 64;
const AMPLE_TASKS: usize = 32;
const BANDS: usize = 16;
/// A longer row would leave the cache before its turn, if it were asked for ahead.
const MOST_AHEAD: usize = 1 << 16;

/// What a step gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value(usize);

struct Entry {
    stage: usize,
    code: Code,
    operands: Vec<Value>,
    /// What a code takes that is not a value: a constant's bits, or the number of an array.
    number: usize,
}

/// Makes a [`Fused`]. Values in odd stages are matrices, and those in even ones have an element for
/// each row. A total along rows is ready in the next stage.
pub struct Assembler {
    shape: [usize; 2],
    group: usize,
    entries: Vec<Entry>,
    sources: Vec<Source>,
    results: [usize; 2],
}

impl Assembler {
    /// For matrices of this shape, whose columns are totalled over each `group` of rows.
    pub fn new(shape: [usize; 2], group: usize) -> Assembler {
        Assembler {
            shape,
            group,
            entries: Vec::new(),
            sources: Vec::new(),
            results: [0; 2],
        }
    }

    fn push(&mut self, stage: usize, code: Code, operands: &[Value], number: usize) -> Value {
        self.entries.push(Entry {
            stage,
            code,
            operands: operands.into(),
            number,
        });
        Value(self.entries.len() - 1)
    }

    /// The next operand of the kernel.
    pub fn load(&mut self, stage: usize, source: Source) -> Value {
        self.sources.push(source);
        self.push(stage, Code::Load, &[], self.sources.len() - 1)
    }

    /// These bits in every lane.
    pub fn constant(&mut self, stage: usize, bits: u32) -> Value {
        self.push(stage, Code::Constant, &[], bits as usize)
    }

    /// Any other step. A `Store` makes the next result by rows, and a total of columns the next of
    /// those.
    pub fn apply(&mut self, stage: usize, code: Code, operands: &[Value]) -> Value {
        let counter = usize::from(code != Code::Store);
        let number = self.results[counter];
        self.results[counter] += usize::from(writes_result(code));
        self.push(stage, code, operands, number)
    }

    /// The kernel, and its first two operands.
    pub fn finish(self) -> (Fused, [Vec<u64>; 2]) {
        let Assembler {
            shape: [rows, width],
            group,
            ref entries,
            ..
        } = self;
        let blocks = width.div_ceil(LANES);
        let band = (BAND / blocks).clamp(1, group);
        let mut last_uses = vec![0; entries.len()];
        let mut is_kept = vec![false; entries.len()];
        for (index, entry) in entries.iter().enumerate() {
            for &Value(operand) in &entry.operands {
                last_uses[operand] = index;
                is_kept[operand] |= entries[operand].stage != entry.stage;
            }
        }

        let mut places = vec![0; entries.len()];
        let mut free = Vec::new();
        let mut memory = 0usize;
        // The odd block keeps tiles from lying a multiple of 4 KiB apart, which stalls their loads.
        let mut fresh = |blocks: usize| {
            let room = (blocks + GROUP - 1) | 1;
            memory += room;
            (memory - room) << 2
        };
        let mut steps = Vec::new();
        for stage in 0..=entries.iter().map(|entry| entry.stage).max().unwrap_or(0) {
            let own: Vec<_> = entries
                .iter()
                .enumerate()
                .filter(|it| it.1.stage == stage)
                .collect();
            steps.push(Step {
                code: Code::Stage,
                to: own.len(),
                from: [0; 3],
            });
            for (
                index,
                &Entry {
                    code,
                    ref operands,
                    number,
                    ..
                },
            ) in own
            {
                let mut from = [number; 3];
                for (from, &Value(operand)) in from.iter_mut().zip(operands) {
                    *from = places[operand];
                    let is_tile = stage % 2 == 1 && !is_kept[operand] && *from & UNIFORM == 0;
                    if is_tile && last_uses[operand] == index && !free.contains(from) {
                        free.push(*from);
                    }
                }
                let repeats =
                    code == Code::Spread || code == Code::Load && self.sources[number].step == 0;
                places[index] = match code {
                    _ if writes_result(code) => number,
                    Code::Constant => fresh(1) | UNIFORM,
                    _ if stage % 2 == 0 || is_along_rows(code) => fresh(band.div_ceil(LANES)),
                    _ if is_kept[index] => fresh(band * blocks) | KEPT,
                    _ if repeats && TILE / blocks <= 1 => fresh(1) | UNIFORM,
                    _ => free.pop().unwrap_or_else(|| fresh(TILE)),
                };
                steps.push(Step {
                    code,
                    to: places[index],
                    from,
                });
            }
        }

        let totals = self.results[1];
        let least = if totals > 0 {
            (rows / MOST_TOTALS).max(LANES)
        } else {
            1
        };
        // A task's first band is not asked for ahead, so it has many where there are enough.
        let ample = (rows / AMPLE_TASKS).min(BANDS * band);
        let task = task_rows(width)
            .max(least)
            .max(ample)
            .next_multiple_of(band);
        let on_matrices = entries.iter().filter(|it| it.stage % 2 == 1).count();
        let turns = (on_matrices * (band * blocks).div_ceil(TILE)).max(1);
        let share = if width <= MOST_AHEAD {
            (band * blocks).div_ceil(turns) * LANES
        } else {
            0
        };
        let tile = [
            (TILE / blocks).max(1),
            blocks.div_ceil(blocks.div_ceil(TILE)) * LANES,
        ];
        let fused = Fused {
            rows,
            width,
            group,
            totals,
            band,
            task,
            tile,
            share,
            memory: memory + TILE,
        };
        (
            fused,
            [
                bytemuck::cast_slice(&steps).into(),
                bytemuck::cast_slice(&self.sources).into(),
            ],
        )
    }
}

fn writes_result(code: Code) -> bool {
    matches!(
        code,
        Code::Store | Code::ColumnSum | Code::ColumnMax | Code::ColumnMin
    )
}

fn is_along_rows(code: Code) -> bool {
    use Code::*;
    matches!(code, RowSum | RowMax | RowMin | RowIntMax | RowIntMin)
}
