//! The sizes of a random program's arrays.

use super::generator::Generator;
use crate::Dims;

/// The sizes near which XLA, a pass or a kernel changes its method: vector widths, tiles, the
/// windows of tree reductions, the parts of long sums, and work that is split among threads.
const THRESHOLDS: [usize; 15] = [
    4,
    8,
    8,
    16,
    16,
    32,
    32,
    48,
    64,
    128,
    192,
    256,
    1024,
    2048,
    1 << 16,
];

impl Generator<'_> {
    pub(super) fn is_large(&self) -> bool {
        self.options.large.is_some()
    }

    /// The size of an axis, in an array that has `beside` elements for each index along it.
    pub(super) fn size(&mut self, beside: usize) -> usize {
        let Some(elements) = self.options.large else {
            return self.rng.size();
        };
        let room = (elements / beside.max(1)).max(1);
        let fitting = THRESHOLDS.partition_point(|&size| size < room);
        match self.rng.below(8) {
            0 | 1 => self.rng.choose(&[1, 1, 2, 3]).min(room),
            2 | 3 => room - self.rng.below(room / 2 + 1),
            _ if fitting == 0 => room,
            _ => self.rng.choose(&THRESHOLDS[..fitting]) + self.rng.below(3) - 1,
        }
    }

    /// Random sizes for `rank` axes, in an array whose other axes have `beside` elements.
    pub(super) fn sizes(&mut self, rank: usize, mut beside: usize) -> Dims {
        let size = |_| Some(self.size(beside)).inspect(|size| beside *= size);
        let sizes: Dims = (0..rank).filter_map(size).collect();
        // The first had the most room.
        if self.is_large() {
            self.rng
                .permutation(rank)
                .iter()
                .map(|&i| sizes[i])
                .collect()
        } else {
            sizes
        }
    }

    pub(super) fn shape(&mut self) -> Dims {
        let ranks = if self.is_large() {
            [1, 2, 2, 2, 3, 4]
        } else {
            [0, 1, 1, 2, 2, 3]
        };
        let rank = self.rng.choose(&ranks);
        let mut shape = self.sizes(rank, 1);
        if self.options.awkward && rank > 0 && self.rng.one_in(12) {
            shape[self.rng.below(rank)] = 0;
        }
        shape
    }
}
