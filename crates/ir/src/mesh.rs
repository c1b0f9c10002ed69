//! Devices in a grid, and how an array is cut among them.

use crate::{Dims, Error, ErrorKind, Result, Type};
use std::fmt;
use std::ops::{Range, RangeFull};
use std::sync::Arc;

/// More devices than any machine has, and few enough to list.
const MOST_DEVICES: usize = 1 << 16;

/// Devices in a grid with named axes. It prints as `data=2, model=4`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mesh(Arc<Grid>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Grid {
    axes: Vec<(Arc<str>, usize)>,
    devices: Vec<usize>,
}

impl Mesh {
    /// The first devices, with the last axis running fastest. They need exist only when something runs on them.
    ///
    /// # Errors
    /// If an axis has size 0, or two have one name.
    pub fn new<'a>(axes: impl IntoIterator<Item = (&'a str, usize)>) -> Result<Mesh> {
        let axes = Vec::from_iter(axes.into_iter().map(|(name, size)| (Arc::from(name), size)));
        let refuse = |title: String, help| Err(Error::new(ErrorKind::Input, title).help(help));
        if let Some((name, _)) = repeated(&axes, |axis| &axis.0) {
            return refuse(format!("the mesh has two axes named {name:?}"), "rename one");
        }
        let size = axes.iter().fold(1, |all: usize, axis| all.saturating_mul(axis.1));
        if !(1..=MOST_DEVICES).contains(&size) {
            let title = format!("a mesh has from 1 to {MOST_DEVICES} devices, and not {size}");
            return refuse(title, "check the sizes of its axes");
        }
        Ok(Mesh(Grid { axes, devices: (0..size).collect() }.into()))
    }

    /// The same grid of these devices.
    ///
    /// # Errors
    /// If there are not as many, or one stands twice.
    pub fn on(&self, devices: impl IntoIterator<Item = usize>) -> Result<Mesh> {
        let devices = Vec::from_iter(devices.into_iter().take(self.size() + 1));
        if devices.len() != self.size() || repeated(&devices, |device| device).is_some() {
            let title = format!("the mesh ({self}) cannot be made of the devices {devices:?}");
            let help = format!("list {} of them, each once", self.size());
            return Err(Error::new(ErrorKind::Input, title).help(help));
        }
        Ok(Mesh(Grid { axes: self.0.axes.clone(), devices }.into()))
    }

    /// Its devices, in row-major order.
    pub fn devices(&self) -> &[usize] {
        &self.0.devices
    }

    /// How many devices it has.
    pub fn size(&self) -> usize {
        self.0.devices.len()
    }

    /// A way to cut arrays among its devices. The spec is checked against each array that it is used for.
    pub fn sharding(&self, spec: impl IntoSpec) -> Sharding {
        // An axis of one device cuts nothing, so shardings that differ only in it are equal.
        let mut spec = spec.into_spec();
        let cuts = |name: &Arc<str>| self.digit(name).is_none_or(|(_, size)| size > 1);
        spec.iter_mut().for_each(|names| names.retain(cuts));
        while spec.pop_if(|names| names.is_empty()).is_some() {}
        Sharding { mesh: self.clone(), spec: spec.into() }
    }

    #[doc(hidden)]
    pub fn axes(&self) -> &[(Arc<str>, usize)] {
        &self.0.axes
    }

    /// The distance in its list between neighbours along an axis, and the axis's size.
    #[doc(hidden)]
    pub fn digit(&self, name: &str) -> Option<(usize, usize)> {
        let at = self.axes().iter().position(|axis| *axis.0 == *name)?;
        Some((self.axes()[at + 1..].iter().map(|axis| axis.1).product(), self.axes()[at].1))
    }

    /// The sharding that gives each device the block with these indices, if there is one.
    #[doc(hidden)]
    pub fn sharding_of(&self, blocks: &[Vec<usize>]) -> Option<Sharding> {
        let along = |axis: usize| {
            let step = |name: &str| self.digit(name).and_then(|(stride, _)| blocks.get(stride));
            let steps = self.axes().iter().filter_map(|it| Some((step(&it.0)?[axis], &it.0)));
            let mut steps = Vec::from_iter(steps.filter(|it| it.0 > 0));
            steps.sort();
            steps.into_iter().rev().map(|it| it.1.clone()).collect()
        };
        let rank = blocks[0].len();
        let found = self.sharding(Names((0..rank).map(along).collect()));
        let agrees = |at: usize| found.block_index(at, rank)[..] == blocks[at];
        (0..self.size()).all(agrees).then_some(found)
    }
}

fn repeated<T, K: Eq + std::hash::Hash>(all: &[T], key: impl Fn(&T) -> &K) -> Option<&T> {
    let mut seen = std::collections::HashSet::new();
    all.iter().find(|it| !seen.insert(key(it)))
}

impl fmt::Display for Mesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes = self.axes().iter().map(|(name, size)| format!("{}={size}", name.escape_debug()));
        f.write_str(&Vec::from_iter(axes).join(", "))?;
        if self.devices().iter().copied().eq(0..self.size()) {
            return Ok(());
        }
        write!(f, " on {:?}", self.devices())
    }
}

/// For each axis of an array, the axes of a [`Mesh`] that cut it. Along the mesh's others, devices hold copies.
///
/// It prints as its spec: `(data, ..)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sharding {
    mesh: Mesh,
    spec: Arc<[Vec<Arc<str>>]>,
}

impl Sharding {
    /// Its mesh.
    pub fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    /// The shape of each device's block of an array of this shape.
    pub fn block_shape(&self, shape: &[usize]) -> Vec<usize> {
        shape.iter().zip(self.counts(shape.len())).map(|(size, count)| size / count).collect()
    }
}

#[doc(hidden)]
impl Sharding {
    /// The axes of the mesh that cut this axis, from the slowest.
    pub fn names(&self, axis: usize) -> &[Arc<str>] {
        self.spec.get(axis).map_or(&[], Vec::as_slice)
    }

    pub fn uses(&self, name: &str) -> bool {
        self.spec.iter().flatten().any(|it| **it == *name)
    }

    pub fn is_replicated(&self) -> bool {
        self.spec.is_empty()
    }

    /// The same for an array with so many more axes in front, which are not cut.
    pub fn after(&self, count: usize) -> Sharding {
        self.mesh.sharding(Names([&vec![Vec::new(); count], &*self.spec].concat()))
    }

    fn digits(&self, axis: usize) -> impl Iterator<Item = (usize, usize)> {
        self.names(axis).iter().filter_map(|name| self.mesh.digit(name))
    }

    /// The number of blocks along each axis.
    pub fn counts(&self, rank: usize) -> Dims {
        (0..rank).map(|axis| self.digits(axis).map(|it| it.1).product()).collect()
    }

    /// The type of an array whose blocks have this one.
    pub fn whole(&self, block: &Type) -> Type {
        let sizes = block.shape.iter().zip(self.counts(block.rank()));
        block.with_shape(&sizes.map(|(size, count)| size * count).collect::<Dims>())
    }

    /// Which block along each axis the device at this position in the mesh has.
    pub fn block_index(&self, position: usize, rank: usize) -> Dims {
        let next = |index, (stride, size)| index * size + position / stride % size;
        (0..rank).map(|axis| self.digits(axis).fold(0, next)).collect()
    }

    /// That block's elements.
    pub fn block(&self, position: usize, shape: &[usize]) -> Vec<Range<usize>> {
        let sides =
            self.block_shape(shape).into_iter().zip(self.block_index(position, shape.len()));
        sides.map(|(size, index)| index * size..(index + 1) * size).collect()
    }

    /// Refuses an array that it cannot cut. `path` is what the user calls that.
    pub fn check(&self, ty: &Type, path: &str) -> Result<()> {
        let refuse = |note: String, help: &str| {
            let title = format!("`{path}`, which is {ty}, cannot be sharded as {self}");
            Err(Error::mismatch(title).note(note).help(help))
        };
        let names = Vec::from_iter(self.spec.iter().flatten());
        if let Some(name) = names.iter().find(|name| self.mesh.digit(name).is_none()) {
            let note = format!("the mesh ({}) has no axis {name:?}", self.mesh);
            return refuse(
                note,
                "name one of its axes, or write `..` for an axis that stays whole",
            );
        }
        if let Some(name) = repeated(&names, |name| name) {
            return refuse(
                format!("{name:?} stands twice"),
                "let an axis of the mesh cut only one",
            );
        }
        if self.spec.len() > ty.rank() {
            let note =
                format!("the spec has {} axes, and the array {}", self.spec.len(), ty.rank());
            return refuse(note, "give this leaf a rule of its own; `()` leaves it whole");
        }
        let counts = self.counts(ty.rank());
        match (0..ty.rank()).find(|&axis| !ty.shape[axis].is_multiple_of(counts[axis])) {
            Some(axis) => refuse(
                format!(
                    "axis {axis} has size {}, which {} does not divide",
                    ty.shape[axis], counts[axis]
                ),
                "pad that axis, cut another, or give this leaf a rule of its own",
            ),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Sharding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |names: &Vec<Arc<str>>| match &names[..] {
            [] => "..".to_owned(),
            [only] => only.escape_debug().to_string(),
            all => format!("[{}]", all.join(", ").escape_debug()),
        };
        write!(f, "({})", Vec::from_iter(self.spec.iter().map(show)).join(", "))
    }
}

/// What cuts one axis of an array: the name of a mesh's axis, an array of several, or `..` or `None` for nothing.
pub trait SpecAxis {
    #[doc(hidden)]
    fn names(self) -> Vec<Arc<str>>;
}

impl SpecAxis for &str {
    fn names(self) -> Vec<Arc<str>> {
        vec![self.into()]
    }
}

impl SpecAxis for Option<&str> {
    fn names(self) -> Vec<Arc<str>> {
        self.into_iter().map(Arc::from).collect()
    }
}

impl SpecAxis for RangeFull {
    fn names(self) -> Vec<Arc<str>> {
        Vec::new()
    }
}

impl<const N: usize> SpecAxis for [&str; N] {
    fn names(self) -> Vec<Arc<str>> {
        self.map(Arc::from).into()
    }
}

/// A partition spec: a tuple or a `Vec` with a [`SpecAxis`] for each of an array's leading axes, or the first
/// axis's alone. `()` cuts none.
pub trait IntoSpec {
    #[doc(hidden)]
    fn into_spec(self) -> Vec<Vec<Arc<str>>>;
}

/// A spec, as traxel's own crates make one.
pub struct Names(pub Vec<Vec<Arc<str>>>);

impl IntoSpec for Names {
    fn into_spec(self) -> Vec<Vec<Arc<str>>> {
        self.0
    }
}

impl<A: SpecAxis> IntoSpec for A {
    fn into_spec(self) -> Vec<Vec<Arc<str>>> {
        vec![self.names()]
    }
}

impl<A: SpecAxis> IntoSpec for Vec<A> {
    fn into_spec(self) -> Vec<Vec<Arc<str>>> {
        self.into_iter().map(A::names).collect()
    }
}

macro_rules! tuples {
    ($(($($name:ident $index:tt),*))*) => {$(
        impl<$($name: SpecAxis),*> IntoSpec for ($($name,)*) {
            fn into_spec(self) -> Vec<Vec<Arc<str>>> {
                vec![$(self.$index.names()),*]
            }
        }
    )*};
}

tuples!(() (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
