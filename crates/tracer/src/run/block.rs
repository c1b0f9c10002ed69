//! A box of an array's elements, and where its bytes are among the whole's.

use std::ops::Range;
use std::sync::Arc;
use traxel_ir::{Dims, Sharding, Type};

/// A block of an array on a device.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Place {
    /// With none, it is all of the array. Along one axis it may reach past the end, into padding.
    ranges: Option<Arc<[Range<usize>]>>,
    pub device: usize,
}

impl Place {
    pub const fn whole(device: usize) -> Place {
        Place {
            ranges: None,
            device,
        }
    }

    /// One for each of this host's devices in the sharding's mesh.
    pub fn all(sharding: &Sharding, shape: &[usize]) -> Vec<Place> {
        let mesh = sharding.mesh();
        let is_sharded = sharding.block_shape(shape) != shape;
        let mut places = Vec::new();
        for (position, &device) in (mesh.first_position()..).zip(mesh.devices()) {
            let ranges = is_sharded.then(|| sharding.block(position, shape).into());
            places.push(Place { ranges, device });
        }
        places
    }

    pub fn is_whole(&self) -> bool {
        self.ranges.is_none()
    }

    pub fn has_block_of(&self, other: &Place) -> bool {
        self.ranges == other.ranges
    }

    pub fn ranges(&self, whole: &Type) -> Vec<Range<usize>> {
        self.ranges.as_deref().map_or_else(
            || whole.shape.iter().map(|&size| 0..size).collect(),
            Vec::from,
        )
    }

    pub fn ty(&self, whole: &Type) -> Type {
        whole.with_shape(&self.ranges(whole).iter().map(Range::len).collect::<Dims>())
    }

    /// The ranges without the padding.
    fn within(&self, whole: &Type) -> Vec<Range<usize>> {
        let pairs = self.ranges(whole).into_iter().zip(&whole.shape);
        pairs
            .map(|(range, &size)| range.start.min(size)..range.end.min(size))
            .collect()
    }

    /// How many of its elements are not padding.
    pub fn count(&self, whole: &Type) -> usize {
        self.within(whole).iter().map(Range::len).product()
    }

    pub fn is_padded(&self, whole: &Type) -> bool {
        self.ranges.is_some() && self.count(whole) < self.ty(whole).count()
    }

    /// The stretches of the whole's bytes that it is made of, in order. They start at equal
    /// distances in the block, and any padding follows each.
    pub fn runs(&self, whole: &Type) -> Vec<Range<usize>> {
        let ranges = self.within(whole);
        let mut runs = Vec::from_iter(Some(0..1));
        let last_cut = (0..whole.rank()).rfind(|&axis| ranges[axis].len() < whole.shape[axis]);
        let outer = last_cut.map_or(0, |axis| axis + 1);
        for (axis, (range, &size)) in ranges.iter().zip(&whole.shape).take(outer).enumerate() {
            let length = if axis + 1 == outer {
                range.len().max(1)
            } else {
                1
            };
            let within = |run: &Range<usize>| {
                let first = run.start * size;
                range
                    .clone()
                    .step_by(length)
                    .map(move |index| first + index..first + index + length)
            };
            runs = runs.iter().flat_map(within).collect();
        }
        let unit = whole.shape[outer..].iter().product::<usize>() * whole.dtype.size();
        runs.into_iter()
            .map(|run| run.start * unit..run.end * unit)
            .collect()
    }
}
