//! Which block of an array each device of a mesh holds.

use super::{HOSTS, Mesh, repeated};
use crate::{Dims, Error, Result, Type};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// For each axis of an array, the axes of a [`Mesh`] that shard it. Along the mesh's other axes,
/// devices hold copies.
///
/// It prints as its spec: `(data, ..)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sharding {
    mesh: Mesh,
    spec: Arc<[Vec<Arc<str>>]>,
    /// The size of the last axis that is sharded, if the number of blocks does not divide it. The
    /// blocks are then those of the array padded with zeros.
    uneven_size: Option<usize>,
}

impl Sharding {
    pub(super) fn new(mesh: &Mesh, mut spec: Vec<Vec<Arc<str>>>) -> Sharding {
        // An axis of one device shards nothing, so shardings that differ only in it are equal.
        for names in &mut spec {
            names.retain(|name| mesh.digit(name).is_none_or(|(_, size)| size > 1));
        }
        while spec.pop_if(|names| names.is_empty()).is_some() {}
        Sharding {
            mesh: mesh.clone(),
            spec: spec.into(),
            uneven_size: None,
        }
    }

    /// The mesh whose devices hold the blocks.
    pub fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    /// The shape of each device's block of an array of this shape, with any padding.
    pub fn block_shape(&self, shape: &[usize]) -> Vec<usize> {
        let counts = self.counts(shape.len());
        shape
            .iter()
            .zip(counts)
            .map(|(size, count)| size.div_ceil(count))
            .collect()
    }

    /// Whether each device holds the whole array.
    pub fn is_replicated(&self) -> bool {
        self.spec.is_empty()
    }

    /// Whether other hosts hold blocks that this host lacks.
    pub fn spans_hosts(&self) -> bool {
        self.mesh.hosts() > 1 && self.uses(HOSTS)
    }
}

/// For traxel's own crates.
#[doc(hidden)]
impl Sharding {
    /// The axes of the mesh that shard this axis of the array, from the slowest.
    pub fn names(&self, axis: usize) -> &[Arc<str>] {
        self.spec.get(axis).map_or(&[], Vec::as_slice)
    }

    pub fn uses(&self, name: &str) -> bool {
        self.spec.iter().flatten().any(|used| **used == *name)
    }

    /// The sharding of an array with `count` more axes in front, which stay whole.
    pub fn after(&self, count: usize) -> Sharding {
        let whole_axes = vec![Vec::new(); count];
        Sharding::new(&self.mesh, [&whole_axes, &*self.spec].concat())
    }

    /// The same spec on another mesh, without the axes that the other mesh lacks.
    pub fn on(&self, mesh: &Mesh) -> Sharding {
        let mut spec = self.spec.to_vec();
        for names in &mut spec {
            names.retain(|name| mesh.digit(name).is_some());
        }
        let moved = Sharding::new(mesh, spec);
        let uneven_size = self.uneven_size.filter(|_| moved.spec == self.spec);
        Sharding {
            uneven_size,
            ..moved
        }
    }

    /// This sharding for arrays whose last sharded axis has this size, whether or not the number of
    /// blocks divides it.
    pub fn for_size(&self, size: usize) -> Sharding {
        let count = self.counts(self.spec.len()).last().copied().unwrap_or(1);
        Sharding {
            uneven_size: (!size.is_multiple_of(count)).then_some(size),
            ..self.clone()
        }
    }

    /// The axis that is padded and its size without the padding, if there is one.
    pub fn uneven_axis(&self) -> Option<(usize, usize)> {
        self.uneven_size.map(|size| (self.spec.len() - 1, size))
    }

    /// The sharding of the padded array.
    pub fn even(&self) -> Sharding {
        Sharding {
            uneven_size: None,
            ..self.clone()
        }
    }

    /// Whether a program on `mesh` can take an array that is laid out so, without moving it.
    pub fn fits(&self, mesh: &Mesh) -> bool {
        self.mesh == *mesh || (self.is_replicated() && self.mesh.devices() == mesh.devices())
    }

    fn digits(&self, axis: usize) -> impl Iterator<Item = (usize, usize)> {
        self.names(axis)
            .iter()
            .filter_map(|name| self.mesh.digit(name))
    }

    /// The number of blocks along each axis.
    pub fn counts(&self, rank: usize) -> Dims {
        (0..rank)
            .map(|axis| self.digits(axis).map(|(_, size)| size).product())
            .collect()
    }

    /// The type of an array whose blocks have the type `block`.
    pub fn whole(&self, block: &Type) -> Type {
        let sizes = block.shape.iter().zip(self.counts(block.rank()));
        let mut shape: Dims = sizes.map(|(size, count)| size * count).collect();
        if let Some((axis, size)) = self.uneven_axis()
            && block.shape.get(axis) == Some(&size.div_ceil(self.counts(axis + 1)[axis]))
        {
            shape[axis] = size;
        }
        block.with_shape(&shape)
    }

    /// The type of each block of an array of the type `whole`.
    pub fn block_type(&self, whole: &Type) -> Type {
        whole.with_shape(&self.block_shape(&whole.shape))
    }

    /// Which block along each axis the device at this position in the mesh has.
    pub fn block_index(&self, position: usize, rank: usize) -> Dims {
        let next = |index, (stride, size)| index * size + position / stride % size;
        (0..rank)
            .map(|axis| self.digits(axis).fold(0, next))
            .collect()
    }

    /// The elements that the device at this position in the mesh has. Those past the end are
    /// padding.
    pub fn block(&self, position: usize, shape: &[usize]) -> Vec<Range<usize>> {
        let indices = self.block_index(position, shape.len());
        let sides = self.block_shape(shape).into_iter().zip(indices);
        sides
            .map(|(size, index)| index * size..(index + 1) * size)
            .collect()
    }

    /// Refuses an array that cannot be sharded so. `path` is what the user calls the array.
    pub fn check(&self, ty: &Type, path: &str) -> Result<()> {
        let refuse = |note: String, help: &str| {
            let title = format!("`{path}`, which is {ty}, cannot be sharded as {self}");
            Err(Error::mismatch(title).note(note).help(help))
        };
        let names: Vec<_> = self.spec.iter().flatten().collect();
        if let Some(name) = names.iter().find(|name| self.mesh.digit(name).is_none()) {
            let note = format!("the mesh ({}) has no axis {name:?}", self.mesh);
            let help = "name one of its axes, or write `..` for an axis that stays whole";
            return refuse(note, help);
        }
        if let Some(name) = repeated(&names, |name| name) {
            let note = format!("{name:?} stands twice");
            return refuse(
                note,
                "let each axis of the mesh shard only one axis of the array",
            );
        }
        let rank = ty.rank();
        if self.spec.len() > rank {
            let note = format!(
                "the spec has {} axes, and the array {rank}",
                self.spec.len()
            );
            return refuse(
                note,
                "give this leaf a rule of its own; `()` leaves it whole",
            );
        }
        for (axis, (size, count)) in ty.shape.iter().zip(self.counts(rank)).enumerate() {
            if let Some((uneven, expected)) = self.uneven_axis()
                && uneven == axis
            {
                if *size != expected {
                    let note = format!("axis {axis} has size {size}, and not {expected}");
                    return refuse(note, "make the `Slices` from this tree");
                }
            } else if !size.is_multiple_of(count) {
                let note = format!("axis {axis} has size {size}, which {count} does not divide");
                let help = "pad that axis, shard another, or give this leaf a rule of its own";
                return refuse(note, help);
            }
        }
        Ok(())
    }
}

impl fmt::Display for Sharding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |names: &Vec<Arc<str>>| match &names[..] {
            [] => "..".to_owned(),
            [only] => only.escape_debug().to_string(),
            all => format!("[{}]", all.join(", ").escape_debug()),
        };
        let axes: Vec<_> = self.spec.iter().map(show).collect();
        let padding = if self.uneven_size.is_some() {
            " with padding"
        } else {
            ""
        };
        write!(f, "({}){padding}", axes.join(", "))
    }
}
