//! Shards the leaves of a tree by their shapes alone, as ZeRO and FSDP do.

use super::{Mesh, Rules};
use crate::trace::{self, attempt};
use crate::tree::Mask;
use crate::{AxisNames, Result, Tensor, Tree, all_gather, axis_index, pmean, psum_scatter, tree};
use std::collections::{BTreeMap, BTreeSet};
use traxel_ir::Names;

/// A way to give each device an equal slice of every float leaf of a tree.
///
/// A leaf is sliced along its first axis that the number of devices divides. If there is none, it
/// is sliced along its longest axis, and the last slices are padded with zeros. A leaf whose axes
/// are all shorter than the number of devices stays whole.
///
/// [`Slices::rules`] places a tree so. The other methods are for use inside a
/// [`shard_map`](super::shard_map), and know each leaf by its path.
///
/// ```
/// use traxel::sharding::{Mesh, Slices, device_put, shard_map};
/// use traxel::{Config, DType, Tensor};
///
/// traxel::configure(Config::new().cpu_devices(2))?;
/// let mesh = Mesh::new([("data", 2)])?;
/// let weight = Tensor::ones([3, 8], DType::F32);
/// let slices = Slices::new(&weight, "data");
/// let placed = device_put(&weight, slices.rules(&mesh));
/// assert_eq!(placed.sharding(), Some(&mesh.sharding((.., "data"))));
///
/// let total = |slice: Tensor| slices.gather(&slice).sum(..);
/// let total = shard_map(total, slices.rules(&mesh), mesh.sharding(()))(placed);
/// assert_eq!(total.item::<f32>()?, 24.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Slices {
    axes: Vec<String>,
    /// The whole shape of each float leaf, by its path.
    shapes: BTreeMap<String, Vec<usize>>,
}

/// How one leaf is sliced.
struct Split<'a> {
    /// The leaf's axis that is sliced.
    axis: usize,
    /// The size of that axis in the whole leaf.
    size: usize,
    /// The named axes that have more than one device, the slowest first, with their sizes.
    named: Vec<(&'a str, usize)>,
}

impl Split<'_> {
    fn devices(&self) -> usize {
        self.named.iter().map(|(_, size)| size).product()
    }

    /// The size of the sliced axis in each slice.
    fn length(&self) -> usize {
        self.size.div_ceil(self.devices())
    }

    /// The whole leaf, with zeros at the end so that the slices fill it.
    fn padded(&self, leaf: &Tensor) -> Tensor {
        let missing = self.length() * self.devices() - self.size;
        if missing == 0 {
            return leaf.clone();
        }
        let widths = (0..leaf.rank()).map(|axis| (0, if axis == self.axis { missing } else { 0 }));
        leaf.pad(widths.collect::<Vec<_>>(), 0)
    }
}

impl Slices {
    /// Slices of a tree with the shapes of `whole`, one for each device along these named axes.
    pub fn new(whole: &impl Tree, axes: impl AxisNames) -> Slices {
        let leaves = tree::named_leaves(whole).into_iter();
        let floats = leaves.filter(|(_, leaf)| leaf.dtype().is_inexact());
        Slices {
            axes: axes.to_names().into_iter().map(String::from).collect(),
            shapes: floats
                .map(|(path, leaf)| (path, leaf.shape().to_vec()))
                .collect(),
        }
    }

    /// The names of the axes, which collectives such as [`psum`](crate::psum) take.
    pub fn axes(&self) -> &[String] {
        &self.axes
    }

    /// The rules that lay the tree out so on a mesh, for `device_put` and `shard_map`.
    pub fn rules(&self, mesh: &Mesh) -> Rules {
        let size = |name: &String| mesh.digit(name).map_or(1, |(_, size)| size);
        let devices = self.axes.iter().map(size).product();
        let mut groups = BTreeMap::<_, BTreeSet<String>>::new();
        for (path, shape) in &self.shapes {
            if let Some(axis) = sliced_axis(shape, devices) {
                groups
                    .entry((axis, shape[axis]))
                    .or_default()
                    .insert(path.clone());
            }
        }
        let mut rules = Rules::new(mesh);
        for ((axis, size), paths) in groups {
            let mut spec = vec![Vec::new(); axis];
            spec.push(self.axes.iter().map(|name| name.as_str().into()).collect());
            let leaves = Mask::by(move |path, _| paths.contains(path));
            rules = rules.with_sharding(leaves, mesh.sharding(Names(spec)).for_size(size));
        }
        rules
    }

    /// Whether the leaf with this path is sliced, and not whole on every device.
    pub fn is_sliced(&self, path: &str) -> bool {
        self.split(path).is_ok_and(|split| split.is_some())
    }

    /// A placeholder for the whole leaf, of which `slice` is this device's slice.
    pub fn whole_like(&self, path: &str, slice: &Tensor) -> Tensor {
        match self.shapes.get(path) {
            Some(shape) => slice.stand_in(|ty| ty.with_shape(shape)),
            None => slice.clone(),
        }
    }

    /// This device's slice of each whole leaf.
    #[track_caller]
    pub fn own<T: Tree>(&self, whole: &T) -> T {
        self.each_leaf(whole, |leaf, split| match split {
            Some(split) => own(leaf, &split),
            None => leaf.clone(),
        })
    }

    /// This device's slice of the mean of each whole leaf over the devices: a reduce-scatter.
    ///
    /// A leaf that is not [trained](tree::trained) is only sliced, since its gradient is zero.
    #[track_caller]
    pub fn mean<T: Tree>(&self, whole: &T) -> T {
        let mut trained = tree::trained(whole).into_iter();
        self.each_leaf(whole, |leaf, split| {
            match (split, trained.next() == Some(true)) {
                (Some(split), true) => own_mean(leaf, &split),
                (Some(split), false) => own(leaf, &split),
                (None, true) => pmean(leaf, self.axes()),
                (None, false) => leaf.clone(),
            }
        })
    }

    /// Each whole leaf, from all the devices' slices: an all-gather.
    #[track_caller]
    pub fn gather<T: Tree>(&self, slices: &T) -> T {
        self.each_leaf(slices, |slice, split| match split {
            Some(split) => gather(slice, &split),
            None => slice.clone(),
        })
    }

    #[track_caller]
    fn each_leaf<T: Tree>(
        &self,
        tree: &T,
        mut f: impl FnMut(&Tensor, Option<Split>) -> Tensor,
    ) -> T {
        trace::at(trace::here(), || {
            tree::map_named(tree, |path, leaf| {
                attempt(&[leaf], || Ok(f(leaf, self.split(path)?)))
            })
        })
    }

    fn split(&self, path: &str) -> Result<Option<Split<'_>>> {
        let mut named = Vec::new();
        for name in &self.axes {
            let size = trace::named_axis(name)?.size();
            if size > 1 {
                named.push((name.as_str(), size));
            }
        }
        let devices = named.iter().map(|(_, size)| size).product();
        let Some(shape) = self.shapes.get(path).filter(|_| devices > 1) else {
            return Ok(None);
        };
        Ok(sliced_axis(shape, devices).map(|axis| Split {
            axis,
            size: shape[axis],
            named,
        }))
    }
}

fn sliced_axis(shape: &[usize], devices: usize) -> Option<usize> {
    if shape.contains(&0) {
        return None;
    }
    let longest = (0..shape.len()).rev().max_by_key(|&axis| shape[axis]);
    let even = shape.iter().position(|size| size.is_multiple_of(devices));
    even.or(longest.filter(|&axis| shape[axis] > devices))
}

/// `shape`, with these sizes in place of that of `axis`.
fn with_sizes(shape: &[usize], axis: usize, sizes: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let before = shape.iter().copied().take(axis);
    let after = shape.iter().copied().skip(axis + 1);
    before.chain(sizes).chain(after).collect()
}

fn own(leaf: &Tensor, split: &Split) -> Tensor {
    let mut index = Tensor::scalar(0);
    for &(name, size) in &split.named {
        index = index * size as i32 + axis_index(name);
    }
    let length = split.length();
    split
        .padded(leaf)
        .dynamic_slice_in_dim(index * length as i32, length, split.axis as isize)
}

/// The fastest axis goes first, so that a link between hosts carries each number once.
fn own_mean(leaf: &Tensor, split: &Split) -> Tensor {
    let sizes = split
        .named
        .iter()
        .map(|(_, size)| *size)
        .chain([split.length()]);
    let shape = with_sizes(leaf.shape(), split.axis, sizes);
    let mut sum = split
        .padded(&leaf.cast(leaf.dtype().widened()))
        .reshape(shape);
    for (depth, (name, _)) in split.named.iter().enumerate().rev() {
        sum = psum_scatter(&sum.move_axis((split.axis + depth) as isize, 0), name);
    }
    (sum / split.devices() as f64).cast(leaf.dtype())
}

/// The slowest axis goes first, for the same reason as in [`own_mean`].
fn gather(slice: &Tensor, split: &Split) -> Tensor {
    let mut whole = slice.clone();
    for (depth, (name, _)) in split.named.iter().enumerate() {
        whole = all_gather(&whole, name).move_axis(0, (split.axis + depth) as isize);
    }
    let padded = with_sizes(
        slice.shape(),
        split.axis,
        [split.length() * split.devices()],
    );
    whole
        .reshape(padded)
        .slice(split.axis as isize, ..split.size)
}
