//! Inside a step: sums and slices over all of a team's devices. Each leaf goes by itself, as soon as it is ready.
//!
//! A leaf is flattened, padded with zeros, and cut into a slice for each device. The devices of a host join theirs first,
//! so that a link between hosts carries each number once.

use traxel_tracer::job::HOSTS;
use traxel_tracer::{Tensor, Tree, all_gather, pmean, psum_scatter, tree};

use super::Team;

/// One leaf as `[parts, ...]`.
fn rows(leaf: &Tensor, parts: usize) -> Tensor {
    let width = leaf.size().div_ceil(parts);
    leaf.flatten(0).pad([(0, parts * width - leaf.size())], 0).reshape([parts, width])
}

/// Undoes [`rows`].
fn whole(rows: &Tensor, shape: &[usize]) -> Tensor {
    rows.flatten(0).slice(0, ..shape.iter().product::<usize>()).reshape(shape)
}

impl Team {
    /// The axes that have more than one device, from the inner, with their sizes.
    fn axes(&self) -> impl DoubleEndedIterator<Item = (&'static str, usize)> {
        let all = self.axis().map(|axis| (axis, self.devices.len())).into_iter();
        all.chain([(HOSTS, self.hosts.count())]).filter(|axis| axis.1 > 1)
    }

    /// The mean over all the devices, of values too small to cut up.
    pub(super) fn mean_of_few<T: Tree>(&self, values: T) -> T {
        self.axes().fold(values, |values, (axis, _)| pmean(&values, axis))
    }

    /// The mean over all the devices.
    pub(super) fn mean<T: Tree>(&self, values: T) -> T {
        let [(inner, count), _] = Vec::from_iter(self.axes())[..] else {
            return self.mean_of_few(values);
        };
        tree::map(&values, |leaf| {
            let slice = pmean(&psum_scatter(&rows(leaf, count), inner), HOSTS) / count as f64;
            whole(&all_gather(&slice, inner), leaf.shape())
        })
    }

    /// This device's slice.
    pub(super) fn slice(&self, leaf: &Tensor) -> Tensor {
        rows(leaf, self.size()).index(self.index())
    }

    /// This device's slice of the mean.
    pub(super) fn slice_of_mean(&self, leaf: &Tensor) -> Tensor {
        let width = leaf.size().div_ceil(self.size());
        let sizes = Vec::from_iter(self.axes().rev().map(|axis| axis.1).chain([width]));
        let grid = rows(leaf, self.size()).reshape(sizes);
        let sum =
            self.axes().fold(grid, |grid, (axis, _)| psum_scatter(&grid.move_axis(-2, 0), axis));
        sum / self.size() as f64
    }

    /// The leaf of this shape, from each device's slice.
    pub(super) fn gather(&self, slice: &Tensor, shape: &[usize]) -> Tensor {
        let gather = |part: Tensor, (axis, _)| all_gather(&part, axis).move_axis(0, -2);
        whole(&self.axes().rev().fold(slice.clone(), gather), shape)
    }
}
