//! The gradient by the input: the convolution from the output back, with the kernel reversed.

use std::ops::Range;

use super::transforms::{KERNEL, TILE, WINDOW, transform, transposed};
use super::{Images, Points, SIDE, SPAN};
use crate::Machine;
use crate::conv::Conv;
use crate::matrix::parts;
use crate::scratch::Scratch;
use crate::simd::{Block, LANES, Math, Work};

/// The tiles that are transformed and multiplied together.
const TILES: usize = 48;
const FEWEST_TILES: usize = 12;
/// The most blocks in the transformed kernel, of which only a part exists at once: 4.5 MiB.
const KERNEL_BLOCKS: usize = 4608 * SPAN * SPAN;

pub fn input_gradient(
    conv: &Conv,
    machine: Machine,
    output: &[f32],
    kernel: &[f32],
    input: &mut [f32],
) {
    match machine.isa.is_wide() && conv.inputs > LANES {
        true => in_panels::<2>(conv, machine, output, kernel, input),
        false => in_panels::<1>(conv, machine, output, kernel, input),
    }
}

/// A panel is the transformed kernel for `WIDTH` blocks of input channels, as `[point, output]`.
fn in_panels<const WIDTH: usize>(
    conv: &Conv,
    machine: Machine,
    output: &[f32],
    kernel: &[f32],
    input: &mut [f32],
) {
    let from = Images::output(conv);
    let to = Images::input(conv);
    let length = SPAN * SPAN * from.blocks() * LANES;
    let count = to.blocks().div_ceil(WIDTH);
    let at_once = (KERNEL_BLOCKS / (length * WIDTH)).clamp(1, count);
    let mut panels = Scratch::<[Block; WIDTH]>::new(at_once * length);
    // A task has some rows of tiles. Each reads all the panels, so small tasks are a last resort.
    let [down, across] = to.tile_counts();
    let rows = conv.batch * down;
    let wanted = (rows * across / machine.threads.count()).clamp(FEWEST_TILES, 4 * TILES);
    let height = rows.div_ceil(rows.div_ceil(wanted.div_ceil(across)));
    for first in (0..count).step_by(at_once) {
        let panels = &mut panels[..at_once.min(count - first) * length];
        machine.each(panels.chunks_mut(length).enumerate(), |(index, panel)| {
            machine.isa.run(Panel {
                conv,
                kernel,
                first: (first + index) * WIDTH * LANES,
                panel,
            });
        });
        let mut rest = &mut *input;
        let tasks = parts(rows, height).map(|rows| {
            let size = to.row_start(rows.end) - to.row_start(rows.start);
            (rows, rest.split_off_mut(..size).expect("it has its size"))
        });
        let scratch = || [from.blocks(), WIDTH].map(|blocks| Scratch::new(TILES * blocks));
        machine.each_with(tasks, scratch, |scratch, (rows, input)| {
            machine.isa.run(Tiles {
                conv,
                output,
                panels,
                first: first * WIDTH,
                rows,
                input,
                scratch,
            });
        });
    }
}

struct Panel<'a, const WIDTH: usize> {
    conv: &'a Conv,
    kernel: &'a [f32],
    /// Its first input channel.
    first: usize,
    panel: &'a mut [[Block; WIDTH]],
}

impl<const WIDTH: usize> Work for Panel<'_, WIDTH> {
    #[inline(always)]
    fn run<M: Math>(self, math: M) {
        let Conv {
            inputs, outputs, ..
        } = *self.conv;
        let rows = self.panel.len() / (SPAN * SPAN);
        let mut transformed = [Points::default(); LANES];
        for start in (0..outputs).step_by(LANES) {
            for side in 0..WIDTH {
                // The taps reversed, with input channels along each block.
                let mut taps = [[[Block::default(); 3]; 3]; LANES];
                for (tap, matrix) in self.kernel.chunks(inputs * outputs).rev().enumerate() {
                    let channels = matrix.chunks(outputs).skip(self.first + side * LANES);
                    for (lane, row) in (0..LANES).zip(channels) {
                        for (taps, weight) in taps.iter_mut().zip(Block::read(&row[start..]).0) {
                            taps[tap / 3][tap % 3].0[lane] = weight;
                        }
                    }
                }
                for (taps, points) in taps.iter().zip(&mut transformed) {
                    transform(math, &KERNEL, taps, points);
                }
                for (point, panel) in self.panel.chunks_mut(rows).enumerate() {
                    for (row, points) in panel[start..].iter_mut().zip(&transformed) {
                        row[side] = points.as_flattened()[point];
                    }
                }
            }
        }
    }
}

struct Tiles<'a, const WIDTH: usize> {
    conv: &'a Conv,
    output: &'a [f32],
    panels: &'a [[Block; WIDTH]],
    /// The first block of input channels that the panels give.
    first: usize,
    /// Some rows of tiles, and their part of the input's gradient.
    rows: Range<usize>,
    input: &'a mut [f32],
    /// For the windows, as `[block, tile]`, and for their products with a panel, as `[tile,
    /// block]`.
    scratch: &'a mut [Scratch<Points>; 2],
}

impl<const WIDTH: usize> Work for Tiles<'_, WIDTH> {
    #[inline(always)]
    fn run<M: Math>(self, math: M) {
        let Tiles {
            conv,
            output,
            panels,
            first,
            rows,
            input,
            scratch: [windows, products],
        } = self;
        let from = Images::output(conv);
        let to = Images::input(conv);
        let before = conv.axes.map(|axis| 2 - axis.low as usize);
        let mut window = Points::default();
        let mut result = [[Block::default(); SIDE]; SIDE];
        let [_, across] = to.tile_counts();
        let start = to.row_start(rows.start);
        for tiles in to
            .tiles(rows.start * across..rows.end * across)
            .chunks(TILES)
        {
            for (index, &tile) in tiles.iter().enumerate() {
                for block in 0..from.blocks() {
                    from.read(output, tile, before, block, &mut window);
                    transform(math, &WINDOW, &window, &mut windows[block * TILES + index]);
                }
            }
            let panels = panels.chunks(SPAN * SPAN * from.blocks() * LANES);
            for (panel, first) in panels.zip((first..).step_by(WIDTH)) {
                match M::WIDE {
                    true => multiply::<M, 12, WIDTH>(math, tiles.len(), windows, panel, products),
                    false => multiply::<M, 6, WIDTH>(math, tiles.len(), windows, panel, products),
                }
                for (&[image, y, x], products) in tiles.iter().zip(products.chunks(WIDTH)) {
                    for (block, points) in (first..to.blocks()).zip(products) {
                        transform(math, &const { transposed(TILE) }, points, &mut result);
                        for (i, pixel) in result.as_flattened().iter().enumerate() {
                            if let Some(at) = to.place([image, y + i / SIDE, x + i % SIDE], block) {
                                pixel.write(&mut input[at.start - start..at.end - start]);
                            }
                        }
                    }
                }
            }
        }
    }
}

/// At each point, the windows of `count` tiles times the panel.
#[inline(always)]
fn multiply<M: Math, const ROWS: usize, const WIDTH: usize>(
    math: M,
    count: usize,
    windows: &[Points],
    panel: &[[Block; WIDTH]],
    products: &mut [Points],
) {
    let products = products
        .as_chunks_mut::<WIDTH>()
        .0
        .as_chunks_mut::<ROWS>()
        .0;
    for (point, panel) in (0..SPAN * SPAN).zip(panel.chunks(panel.len() / (SPAN * SPAN))) {
        for (group, products) in products[..count.div_ceil(ROWS)].iter_mut().enumerate() {
            let mut sums = [[math.zero(); WIDTH]; ROWS];
            for (windows, panel) in windows
                .as_chunks::<TILES>()
                .0
                .iter()
                .zip(panel.as_chunks::<LANES>().0)
            {
                let mut rows = [&[][..]; ROWS];
                for (row, points) in rows.iter_mut().zip(&windows.as_chunks::<ROWS>().0[group]) {
                    *row = &points.as_flattened()[point].0;
                }
                math.add_product(&mut sums, rows, panel);
            }
            for (points, sum) in products
                .as_flattened_mut()
                .iter_mut()
                .zip(sums.as_flattened())
            {
                points.as_flattened_mut()[point] = math.store(*sum);
            }
        }
    }
}
