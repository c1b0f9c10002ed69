//! The gradient by the kernel: at each point, the input's windows against the output's tiles.

use std::ops::Range;

use super::transforms::{KERNEL, TILE, WINDOW, transform, transposed};
use super::{Images, Points, SIDE, SPAN};
use crate::Machine;
use crate::conv::Conv;
use crate::matrix::parts;
use crate::scratch::Scratch;
use crate::simd::{Block, LANES, Math, Work};

/// The tiles that are transformed and multiplied together. With the sums, they take under 1 MiB.
const TILES: usize = 64;
/// The most blocks of input channels, and of output channels, in one task.
const BLOCKS: usize = 4;
/// With fewer pairs of channel ranges than this, the tiles are divided too.
const TASKS: usize = 64;

pub fn kernel_gradient(
    conv: &Conv,
    machine: Machine,
    input: &[f32],
    output: &[f32],
    kernel: &mut [f32],
) {
    let from = Images::input(conv);
    let to = Images::output(conv);
    let ranges = |blocks| {
        (0..blocks)
            .step_by(BLOCKS)
            .map(move |first| first..blocks.min(first + BLOCKS))
    };
    let pairs: Vec<_> = ranges(from.blocks())
        .flat_map(|i| ranges(to.blocks()).map(move |o| [i.clone(), o]))
        .collect();
    let count = conv.batch * to.tile_counts().iter().product::<usize>();
    let shares = TASKS.div_ceil(pairs.len()).min(count.div_ceil(8 * TILES));
    let tasks: Vec<_> = parts(count, count.div_ceil(shares))
        .flat_map(|share| pairs.iter().map(move |blocks| (share.clone(), blocks)))
        .collect();

    let each = pairs[0][0].len() * LANES * pairs[0][1].len();
    let mut results = Scratch::new(tasks.len() * each);
    machine.each(
        tasks.iter().zip(results.chunks_mut(each)),
        |((share, blocks), taps)| {
            machine.isa.run(Task {
                conv,
                input,
                output,
                share: share.clone(),
                blocks,
                taps,
            });
        },
    );
    // Added in the order of the tasks, so that the sums do not depend on the threads.
    let mut rows = Vec::from_iter((0..conv.inputs).map(|_| Vec::with_capacity(9)));
    for (index, row) in kernel.chunks_mut(conv.outputs).enumerate() {
        rows[index % conv.inputs].push(row);
    }
    machine.each(rows.into_iter().enumerate(), |(channel, mut rows)| {
        rows.iter_mut().for_each(|row| row.fill(0.0));
        for ((_, [ins, outs]), taps) in tasks.iter().zip(results.chunks(each)) {
            if !ins.contains(&(channel / LANES)) {
                continue;
            }
            let own = &taps[(channel - ins.start * LANES) * outs.len()..];
            for (block, taps) in outs.clone().zip(own) {
                for (row, terms) in rows.iter_mut().zip(taps.as_flattened()) {
                    let sums = row[block * LANES..].iter_mut();
                    sums.zip(&terms.0).for_each(|(sum, x)| *sum += x);
                }
            }
        }
    });
}

struct Task<'a> {
    conv: &'a Conv,
    input: &'a [f32],
    output: &'a [f32],
    /// The numbers of its tiles.
    share: Range<usize>,
    /// Of input channels, and of output channels.
    blocks: &'a [Range<usize>; 2],
    /// The result, as `[input channel, block]`.
    taps: &'a mut [[[Block; 3]; 3]],
}

impl Work for Task<'_> {
    #[inline(always)]
    fn run<M: Math>(self, math: M) {
        let Task {
            conv,
            input,
            output,
            share,
            blocks: [ins, outs],
            taps,
        } = self;
        let from = Images::input(conv);
        let to = Images::output(conv);
        let channels = (ins.len() * LANES).min(conv.inputs - ins.start * LANES);
        // Windows and tiles are `[block, tile]`, and sums `[input channel, block]`.
        let mut scratch = [
            ins.len() * TILES,
            outs.len() * TILES,
            ins.len() * LANES * outs.len(),
        ]
        .map(Scratch::<Points>::new);
        let [windows, tiles, sums] = scratch.each_mut().map(|scratch| &mut **scratch);
        sums.fill(Points::default());

        let before = conv.axes.map(|axis| axis.low as usize);
        let mut window = Points::default();
        let mut square = [[Block::default(); SIDE]; SIDE];
        for places in to.tiles(share).chunks(TILES) {
            for (index, &place) in places.iter().enumerate() {
                for (slot, block) in ins.clone().enumerate() {
                    from.read(input, place, before, block, &mut window);
                    transform(math, &WINDOW, &window, &mut windows[slot * TILES + index]);
                }
                for (slot, block) in outs.clone().enumerate() {
                    to.read(output, place, [0, 0], block, &mut square);
                    transform(math, &TILE, &square, &mut tiles[slot * TILES + index]);
                }
            }
            let product = Product {
                count: places.len(),
                channels,
                windows,
                tiles,
                sums,
            };
            match (M::WIDE, outs.len() % 2) {
                (true, 0) => product.add::<M, 8, 2>(math),
                (true, _) => product.add::<M, 8, 1>(math),
                (false, _) => product.add::<M, 4, 1>(math),
            }
        }
        for (taps, points) in taps[..channels * outs.len()].iter_mut().zip(&*sums) {
            transform(math, &const { transposed(KERNEL) }, points, taps);
        }
    }
}

/// The sums over `count` tiles, for the first `channels` input channels.
struct Product<'a> {
    count: usize,
    channels: usize,
    windows: &'a [Points],
    tiles: &'a [Points],
    sums: &'a mut [Points],
}

impl Product<'_> {
    #[inline(always)]
    fn add<M: Math, const ROWS: usize, const WIDTH: usize>(self, math: M) {
        let tiles = self.tiles.as_chunks::<TILES>().0;
        for point in 0..SPAN * SPAN {
            for (column, blocks) in tiles.as_chunks::<WIDTH>().0.iter().enumerate() {
                for first in (0..self.channels).step_by(ROWS) {
                    let windows = &self.windows.as_chunks::<TILES>().0[first / LANES];
                    let at = |row: usize, side| (first + row) * tiles.len() + column * WIDTH + side;
                    let mut sums = [[math.zero(); WIDTH]; ROWS];
                    for (tile, window) in windows[..self.count].iter().enumerate() {
                        let scales = &window.as_flattened()[point].0.as_chunks::<ROWS>().0
                            [first % LANES / ROWS];
                        for (sums, &scale) in sums.iter_mut().zip(scales) {
                            for (sum, tiles) in sums.iter_mut().zip(blocks) {
                                *sum = math.add_scaled(
                                    *sum,
                                    scale,
                                    math.load(&tiles[tile].as_flattened()[point]),
                                );
                            }
                        }
                    }
                    for (row, sums) in sums.iter().enumerate() {
                        for (side, &sum) in sums.iter().enumerate() {
                            let total = &mut self.sums[at(row, side)].as_flattened_mut()[point];
                            *total = math.store(math.add_scaled(math.load(total), 1.0, sum));
                        }
                    }
                }
            }
        }
    }
}
