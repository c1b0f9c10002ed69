//! The gradients of 3x3 convolutions by Winograd's F(2x2, 3x3), with four ninths of the products.
//!
//! Images are cut into tiles of 2x2. Each tile becomes 4x4 points, and at each point the sum over
//! channels, or over tiles, is a matrix product. Larger tiles would need fewer products, but each
//! pixel would then be made from some outside its own window, which cancel only to rounding.

mod input;
mod kernel;
mod transforms;

pub use input::input_gradient;
pub use kernel::kernel_gradient;

use std::ops::{Deref, DerefMut, Range};

use bytemuck::{Pod, Zeroable};

use crate::conv::Conv;
use crate::simd::{Block, LANES, fetch};

/// The side of a tile, and of the window that it depends on.
const SIDE: usize = 2;
const SPAN: usize = 4;
/// How many tiles ahead the pixels are asked for.
const AHEAD: usize = 3;

/// A transformed tile, for one block of channels.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Points {
    square: [[Block; SPAN]; SPAN],
    /// With an odd size, one point of many tiles spreads over all the sets of the cache.
    gap: Block,
}

impl Deref for Points {
    type Target = [[Block; SPAN]; SPAN];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.square
    }
}

impl DerefMut for Points {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.square
    }
}

/// Whether it has 3x3 windows with no stride or dilation, and at most 2 of padding.
pub fn suits(conv: &Conv) -> bool {
    conv.axes.iter().all(|axis| {
        let high = (axis.output + 2) as isize - axis.input as isize - axis.low;
        let is_plain = (axis.window, axis.stride, axis.dilation) == (3, 1, 1);
        is_plain
            && axis.input >= 3
            && [axis.low, high]
                .iter()
                .all(|padding| (0..=2).contains(padding))
    })
}

/// An image's number, and a tile's first row and column.
type Tile = [usize; 3];

/// The sizes of a batch of NHWC images.
#[derive(Clone, Copy)]
struct Images {
    height: usize,
    width: usize,
    channels: usize,
}

impl Images {
    fn input(conv: &Conv) -> Images {
        Images {
            height: conv.axes[0].input,
            width: conv.axes[1].input,
            channels: conv.inputs,
        }
    }

    fn output(conv: &Conv) -> Images {
        Images {
            height: conv.axes[0].output,
            width: conv.axes[1].output,
            channels: conv.outputs,
        }
    }

    /// The elements of one.
    fn size(self) -> usize {
        self.height * self.width * self.channels
    }

    fn blocks(self) -> usize {
        self.channels.div_ceil(LANES)
    }

    /// The tiles down one image, and across it.
    fn tile_counts(self) -> [usize; 2] {
        [self.height, self.width].map(|size| size.div_ceil(SIDE))
    }

    /// The tiles with these numbers, which run through the whole batch.
    fn tiles(self, numbers: Range<usize>) -> Vec<Tile> {
        let [down, across] = self.tile_counts();
        let rows = numbers.start / across..numbers.end.div_ceil(across);
        let row = |row: usize| (0..across).map(move |x| [row / down, row % down * SIDE, x * SIDE]);
        let all = rows.flat_map(row).skip(numbers.start % across);
        all.take(numbers.len()).collect()
    }

    /// The element at which a row of tiles starts, by its number in the whole batch.
    fn row_start(self, row: usize) -> usize {
        let [down, _] = self.tile_counts();
        row / down * self.size() + row % down * SIDE * self.width * self.channels
    }

    /// Where a pixel's channels from block `block` on are, if the pixel is inside the image.
    #[inline(always)]
    fn place(self, [image, y, x]: Tile, block: usize) -> Option<Range<usize>> {
        if y >= self.height || x >= self.width {
            return None;
        }
        let start = ((image * self.height + y) * self.width + x) * self.channels;
        Some(start + block * LANES..start + self.channels)
    }

    /// One block of channels of the square that starts `before` a tile, with zeros outside.
    #[inline(always)]
    fn read<const N: usize>(
        self,
        values: &[f32],
        [image, y, x]: Tile,
        before: [usize; 2],
        block: usize,
        square: &mut [[Block; N]; N],
    ) {
        for (i, row) in square.iter_mut().enumerate() {
            for (j, pixel) in row.iter_mut().enumerate() {
                let at = [
                    image,
                    (y + i).wrapping_sub(before[0]),
                    (x + j).wrapping_sub(before[1]),
                ];
                *pixel = match self.place(at, block) {
                    Some(channels) => {
                        // The columns before these belong to an earlier tile too.
                        if j + SIDE >= N {
                            fetch(values, channels.start + AHEAD * SIDE * self.channels);
                        }
                        Block::read(&values[channels])
                    }
                    None => Block::default(),
                };
            }
        }
    }
}
