//! Devices in a grid with named axes, on one host or on several.

mod sharding;
mod spec;

pub use sharding::Sharding;
pub use spec::{IntoSpec, Names, SpecAxis};

use crate::{Error, ErrorKind, Result};
use std::collections::HashSet;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

/// The name of the axis over the processes of a job.
pub const HOSTS: &str = "hosts";

/// More devices than any machine has, and few enough to list.
const MOST_DEVICES: usize = 1 << 16;

/// Devices in a grid with named axes. It prints as `data=2, model=4`.
///
/// A mesh from `Hosts::mesh` has a first axis named `"hosts"`, over the processes of a job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mesh(Arc<Grid>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Grid {
    axes: Vec<(Arc<str>, usize)>,
    /// Those of this host.
    devices: Vec<usize>,
    /// This host's index along the first axis, if that axis is over several hosts.
    rank: Option<usize>,
}

impl Mesh {
    /// A mesh of the first devices, with the last axis running fastest. The devices need exist only
    /// when something runs on them.
    ///
    /// # Errors
    /// If an axis has size 0, or two axes have the same name.
    pub fn new<'a>(axes: impl IntoIterator<Item = (&'a str, usize)>) -> Result<Mesh> {
        let axes: Vec<_> = axes
            .into_iter()
            .map(|(name, size)| (Arc::from(name), size))
            .collect();
        if let Some((name, _)) = repeated(&axes, |axis| &axis.0) {
            let title = format!("the mesh has two axes named {name:?}");
            return Err(Error::new(ErrorKind::Input, title).help("rename one"));
        }
        let size = axes
            .iter()
            .map(|axis| axis.1)
            .fold(1, usize::saturating_mul);
        if !(1..=MOST_DEVICES).contains(&size) {
            let title = format!("a mesh has from 1 to {MOST_DEVICES} devices, and not {size}");
            return Err(Error::new(ErrorKind::Input, title).help("check the sizes of its axes"));
        }
        let devices = (0..size).collect();
        Ok(Grid {
            axes,
            devices,
            rank: None,
        }
        .into())
    }

    /// The same grid, made of these devices of each host.
    ///
    /// # Errors
    /// If the grid needs another number of devices, or one is listed twice.
    pub fn on(&self, devices: impl IntoIterator<Item = usize>) -> Result<Mesh> {
        let needed = self.devices().len();
        let devices: Vec<_> = devices.into_iter().take(needed + 1).collect();
        if devices.len() != needed || repeated(&devices, |device| device).is_some() {
            let title = format!("the mesh ({self}) cannot be made of the devices {devices:?}");
            let help = format!("list {needed} of them, each only once");
            return Err(Error::new(ErrorKind::Input, title).help(help));
        }
        Ok(Grid {
            devices,
            ..Grid::clone(&self.0)
        }
        .into())
    }

    /// This host's devices, in row-major order.
    pub fn devices(&self) -> &[usize] {
        &self.0.devices
    }

    /// The number of devices, on all hosts together.
    pub fn size(&self) -> usize {
        self.0.devices.len() * self.hosts()
    }

    /// The number of hosts that the mesh spans.
    pub fn hosts(&self) -> usize {
        match self.0.rank {
            Some(_) => self.0.axes[0].1,
            None => 1,
        }
    }

    /// A way to shard arrays over the mesh. The spec is checked against each array that it is used
    /// for.
    pub fn sharding(&self, spec: impl IntoSpec) -> Sharding {
        Sharding::new(self, spec.into_spec())
    }
}

/// For traxel's own crates.
#[doc(hidden)]
impl Mesh {
    /// The mesh with no axes, which is one device.
    pub fn of_device(device: usize) -> Mesh {
        Grid {
            axes: Vec::new(),
            devices: vec![device],
            rank: None,
        }
        .into()
    }

    /// This mesh on each of `count` hosts, as the host `rank` sees it.
    pub fn across_hosts(&self, rank: usize, count: usize) -> Result<Mesh> {
        let own_axes = self.axes().iter().map(|(name, size)| (&**name, *size));
        let axes = Mesh::new([(HOSTS, count)].into_iter().chain(own_axes))?
            .axes()
            .to_vec();
        let rank = (count > 1).then_some(rank);
        Ok(Grid {
            axes,
            devices: self.devices().into(),
            rank,
        }
        .into())
    }

    /// The part of the mesh that is on this host.
    pub fn local(&self) -> Mesh {
        if self.hosts() == 1 {
            return self.clone();
        }
        Grid {
            axes: self.axes()[1..].into(),
            devices: self.devices().into(),
            rank: None,
        }
        .into()
    }

    /// The position of this host's first device in the whole grid.
    pub fn first_position(&self) -> usize {
        self.0.rank.unwrap_or(0) * self.devices().len()
    }

    pub fn axes(&self) -> &[(Arc<str>, usize)] {
        &self.0.axes
    }

    /// The sharding that gives each device one row of an array.
    pub fn rows(&self) -> Sharding {
        let names = self.axes().iter().map(|axis| axis.0.clone()).collect();
        self.sharding(Names(vec![names]))
    }

    /// The distance between the positions of neighbours along an axis, and the axis's size.
    pub fn digit(&self, name: &str) -> Option<(usize, usize)> {
        let index = self.axes().iter().position(|axis| *axis.0 == *name)?;
        let stride = self.axes()[index + 1..].iter().map(|axis| axis.1).product();
        Some((stride, self.axes()[index].1))
    }

    /// The sharding that gives each device the block with these indices, if there is one.
    pub fn sharding_of(&self, blocks: &[Vec<usize>]) -> Option<Sharding> {
        let rank = blocks[0].len();
        let mut spec = Vec::new();
        for axis in 0..rank {
            // A mesh axis shards this one if the first device's neighbour has another block.
            let mut steps = Vec::new();
            for (name, _) in self.axes() {
                let neighbour = self.digit(name).and_then(|(stride, _)| blocks.get(stride));
                if let Some(block) = neighbour.filter(|block| block[axis] > 0) {
                    steps.push((block[axis], name.clone()));
                }
            }
            steps.sort();
            spec.push(steps.into_iter().rev().map(|(_, name)| name).collect());
        }
        let found = self.sharding(Names(spec));
        let agrees = |position: usize| found.block_index(position, rank)[..] == blocks[position];
        (0..self.size()).all(agrees).then_some(found)
    }
}

impl From<Grid> for Mesh {
    fn from(grid: Grid) -> Mesh {
        Mesh(grid.into())
    }
}

/// The first item whose key an earlier item has.
fn repeated<T, K: Eq + Hash>(all: &[T], key: impl Fn(&T) -> &K) -> Option<&T> {
    let mut seen = HashSet::new();
    all.iter().find(|item| !seen.insert(key(item)))
}

impl fmt::Display for Mesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.axes().is_empty() {
            return write!(f, "device {}", self.devices()[0]);
        }
        let show = |(name, size): &(Arc<str>, usize)| format!("{}={size}", name.escape_debug());
        let axes: Vec<_> = self.axes().iter().map(show).collect();
        f.write_str(&axes.join(", "))?;
        if self.devices().iter().copied().eq(0..self.devices().len()) {
            return Ok(());
        }
        write!(f, " on {:?}", self.devices())
    }
}
