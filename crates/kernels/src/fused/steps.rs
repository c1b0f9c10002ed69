//! Takes one task's rows through the steps.

use std::cell::Cell;
use std::ops::Range;

use super::assemble::{KEPT, UNIFORM};
use super::{Code, Fused, GROUP, Source, Step, TILE, Tile};
use crate::functions::{exp, larger, log, logistic, smaller, tanh, to_bf16};
use crate::matrix::parts;
use crate::simd::{Block, LANES, Math, Work};

/// A block that a step may both read and write.
type Cells = [Cell<f32>; LANES];

pub struct Worker<'a> {
    pub fused: &'a Fused,
    pub steps: &'a [Step],
    pub sources: &'a [Source],
    pub operands: &'a [&'a [u8]],
    /// The operands that are whole matrices, with the bytes in an element.
    pub matrices: &'a [(&'a [u8], usize)],
    pub memory: &'a [Cells],
    /// For each step that adds up a long row, the sum so far.
    pub sums: &'a mut [f64],
    pub rows: Range<usize>,
    pub results: Vec<&'a mut [u8]>,
    pub totals: &'a mut [f64],
}

/// A tile's blocks of one value. If all its elements are the same, it has only the first group.
#[derive(Clone, Copy)]
pub struct Register<'a> {
    blocks: &'a [Cells; TILE],
    mask: usize,
}

impl<'a> Register<'a> {
    #[inline(always)]
    fn group(self, index: usize) -> &'a [Cells; GROUP] {
        &self.blocks.as_chunks().0[index & self.mask & (TILE / GROUP - 1)]
    }

    #[inline(always)]
    pub fn get(self, index: usize) -> Block {
        get(&self.group(index / GROUP)[index % GROUP])
    }

    #[inline(always)]
    pub fn set(self, index: usize, block: Block) {
        set(&self.blocks[index & (TILE - 1)], block);
    }
}

#[inline(always)]
fn get(cells: &Cells) -> Block {
    let mut block = Block::default();
    for (x, cell) in block.0.iter_mut().zip(cells) {
        *x = cell.get();
    }
    block
}

#[inline(always)]
fn set(cells: &Cells, block: Block) {
    for (cell, x) in cells.iter().zip(block.0) {
        cell.set(x);
    }
}

#[inline(always)]
fn int(x: f32) -> i32 {
    x.to_bits() as i32
}

#[inline(always)]
fn word(x: i32) -> f32 {
    f32::from_bits(x as u32)
}

#[inline(always)]
fn flag(holds: bool) -> f32 {
    if holds { 1.0 } else { 0.0 }
}

#[inline(always)]
fn merged(mut x: Block, y: Block, combine: impl Fn(f32, f32) -> f32) -> Block {
    for lane in 0..LANES {
        x.0[lane] = combine(x.0[lane], y.0[lane]);
    }
    x
}

impl Work for Worker<'_> {
    #[inline(always)]
    fn run<M: Math>(mut self, math: M) {
        for band in parts(self.rows.len(), self.fused.band) {
            let band = self.rows.start + band.start..self.rows.start + band.end;
            let mut at = 0;
            let mut is_matrix = false;
            // Each step asks for a share of the next band, so that memory is busy while they work.
            let Fused { width, share, .. } = *self.fused;
            let end = if share == 0 {
                0
            } else {
                self.rows.end.min(band.end + band.len()) * width
            };
            let mut next = band.end * width;
            while let Some(stage) = self.steps.get(at) {
                let steps = at + 1..at + 1 + stage.to;
                if !steps.is_empty() {
                    let mut upcoming = Some(self.fused.tile(&band, is_matrix, [0, 0]));
                    while let Some(tile) = upcoming {
                        upcoming = self.fused.after(&band, &tile);
                        for index in steps.clone() {
                            self.step(math, index, &tile);
                            if is_matrix && next < end {
                                self.fetch(next..next + share);
                                next += share;
                            }
                        }
                    }
                }
                (at, is_matrix) = (steps.end, !is_matrix);
            }
        }
    }
}

impl<'a> Worker<'a> {
    #[inline(always)]
    pub fn register(&self, place: usize, tile: &Tile) -> Register<'a> {
        let start = (place >> 2) + if place & KEPT != 0 { tile.start } else { 0 };
        let blocks = self.memory[start..]
            .first_chunk()
            .expect("the memory ends with a spare tile");
        Register {
            blocks,
            mask: if place & UNIFORM != 0 { 0 } else { TILE - 1 },
        }
    }

    /// One row's element of a value that has no more.
    #[inline(always)]
    pub fn element(&self, place: usize, row: usize) -> &'a Cell<f32> {
        &self.memory[(place >> 2) + row / LANES][row % LANES]
    }

    #[inline(always)]
    fn step<M: Math>(&mut self, math: M, index: usize, tile: &Tile) {
        let step = &self.steps[index];
        macro_rules! map {
            (|$($x:ident),*| $y:expr) => {{
                let to = self.register(step.to, tile);
                let mut places = step.from.iter();
                $(let $x = self.register(*places.next().expect("at most three"), tile);)*
                for index in 0..tile.count.div_ceil(GROUP) {
                    $(let $x = $x.group(index);)*
                    for (part, cells) in to.group(index).iter().enumerate() {
                        $(let $x = get(&$x[part]);)*
                        let mut block = Block::default();
                        for lane in 0..LANES {
                            $(let $x = $x.0[lane];)*
                            block.0[lane] = $y;
                        }
                        set(cells, block);
                    }
                }
            }};
        }
        match step.code {
            Code::Stage => unreachable!("stages do not nest"),
            Code::Load => self.load(math, step, tile),
            Code::Store => self.store(step, tile),
            Code::Constant => self.fill(step.to, tile, 0, f32::from_bits(step.from[0] as u32)),
            Code::Spread => {
                for row in 0..tile.rows.len() {
                    self.fill(
                        step.to,
                        tile,
                        row,
                        self.element(step.from[0], tile.row + row).get(),
                    );
                }
            }
            Code::Neg => map!(|x| -x),
            Code::Abs => map!(|x| x.abs()),
            Code::Not => map!(|x| 1.0 - x),
            Code::Exp => map!(|x| exp(x)),
            Code::Log => map!(|x| log(x)),
            Code::Sqrt => map!(|x| x.sqrt()),
            Code::Rsqrt => map!(|x| 1.0 / x.sqrt()),
            Code::Tanh => map!(|x| tanh(x)),
            Code::Logistic => map!(|x| logistic(x)),
            Code::ToBf16 => map!(|x| to_bf16(x)),
            Code::FromInt => map!(|x| int(x) as f32),
            Code::Add => map!(|x, y| x + y),
            Code::Sub => map!(|x, y| x - y),
            Code::Mul => map!(|x, y| x * y),
            Code::Div => map!(|x, y| x / y),
            Code::Max => map!(|x, y| larger(x, y)),
            Code::Min => map!(|x, y| smaller(x, y)),
            Code::Eq => map!(|x, y| flag(x == y)),
            Code::Ne => map!(|x, y| flag(x != y)),
            Code::Lt => map!(|x, y| flag(x < y)),
            Code::Le => map!(|x, y| flag(x <= y)),
            Code::IntEq => map!(|x, y| flag(int(x) == int(y))),
            Code::IntNe => map!(|x, y| flag(int(x) != int(y))),
            Code::IntLt => map!(|x, y| flag(int(x) < int(y))),
            Code::IntLe => map!(|x, y| flag(int(x) <= int(y))),
            Code::Select => map!(|holds, x, y| if int(holds) != 0 { x } else { y }),
            Code::RowSum => self.along_rows(index, tile, -0.0, |x, y| x + y),
            Code::RowMax => self.along_rows(index, tile, f32::NEG_INFINITY, larger),
            Code::RowMin => self.along_rows(index, tile, f32::INFINITY, smaller),
            Code::RowIntMax => {
                self.along_rows(index, tile, word(i32::MIN), |x, y| word(int(x).max(int(y))))
            }
            Code::RowIntMin => {
                self.along_rows(index, tile, word(i32::MAX), |x, y| word(int(x).min(int(y))))
            }
            Code::ColumnSum => {
                self.down_columns(step, tile, |x, y| x + y, |total, x| total + f64::from(x))
            }
            Code::ColumnMax => self.down_columns(step, tile, larger, |total, x| {
                larger(total as f32, x).into()
            }),
            Code::ColumnMin => self.down_columns(step, tile, smaller, |total, x| {
                smaller(total as f32, x).into()
            }),
        }
    }

    /// Sets one of a tile's rows to `value`.
    #[inline(always)]
    pub fn fill(&self, place: usize, tile: &Tile, row: usize, value: f32) {
        let count = if place & UNIFORM != 0 {
            GROUP
        } else {
            tile.across
        };
        let to = self.register(place, tile);
        for index in 0..count {
            to.set(row * tile.across + index, Block([value; LANES]));
        }
    }

    /// A sum is taken in `f32` within a tile, and in `f64` from tile to tile.
    #[inline(always)]
    fn along_rows(
        &mut self,
        index: usize,
        tile: &Tile,
        identity: f32,
        combine: impl Fn(f32, f32) -> f32 + Copy,
    ) {
        let step = &self.steps[index];
        let from = self.register(step.from[0], tile);
        let last = tile.across - 1;
        let used = (tile.columns.len() - last * LANES) as u32;
        for row in 0..tile.rows.len() {
            let first = row * tile.across;
            let mut lanes = from.get(first + last);
            for lane in 0..LANES {
                lanes.0[lane] = if (lane as u32) < used {
                    lanes.0[lane]
                } else {
                    identity
                };
            }
            for four in 0..last / 4 {
                let at = if from.mask == 0 { 0 } else { first + 4 * four };
                let [a, b, c, d] = from.blocks[at..]
                    .first_chunk()
                    .expect("they are in the tile");
                let low = merged(get(a), get(b), combine);
                let high = merged(get(c), get(d), combine);
                lanes = merged(lanes, merged(low, high, combine), combine);
            }
            for at in last / 4 * 4..last {
                lanes = merged(lanes, from.get(first + at), combine);
            }
            let total = lanes.fold(combine);
            let element = self.element(step.to, tile.row + row);
            let sum = &mut self.sums[index];
            *sum = if tile.columns.start == 0 { -0.0 } else { *sum } + f64::from(total);
            element.set(match step.code {
                _ if tile.columns.start == 0 => total,
                Code::RowSum => *sum as f32,
                _ => combine(element.get(), total),
            });
        }
    }

    /// The same holds here.
    #[inline(always)]
    fn down_columns(
        &mut self,
        step: &Step,
        tile: &Tile,
        combine: impl Fn(f32, f32) -> f32 + Copy,
        gather: impl Fn(f64, f32) -> f64,
    ) {
        let from = self.register(step.from[0], tile);
        let is_first = tile.rows.start == self.rows.start;
        let totals = &mut self.totals[step.to * self.fused.width..][tile.columns.clone()];
        for (column, totals) in totals.chunks_mut(LANES).enumerate() {
            let mut lanes = from.get(column);
            for row in 1..tile.rows.len() {
                lanes = merged(lanes, from.get(row * tile.across + column), combine);
            }
            match totals.first_chunk_mut::<LANES>() {
                Some(totals) if !is_first => {
                    for lane in 0..LANES {
                        totals[lane] = gather(totals[lane], lanes.0[lane]);
                    }
                }
                _ => {
                    for (total, x) in totals.iter_mut().zip(lanes.0) {
                        *total = if is_first {
                            x.into()
                        } else {
                            gather(*total, x)
                        };
                    }
                }
            }
        }
    }
}
