//! Who shares a batch, and who applies the update.

use traxel_tracer::{
    DType, Error, ErrorKind, Result, Tensor, Tree, axis_index, device_put, job, pmean, shard,
};

use super::Hosts;

/// The axis over which a host's devices share a batch.
pub(super) const AXIS: &str = "batch";

/// Who applies the update. The weights come out the same, to rounding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum VariableUpdate {
    /// Gradients are all-reduced, and every device updates its own copy.
    #[default]
    Replicated,
    /// Gradients are summed on the first host, whose first device alone updates the weights and
    /// holds the optimiser's state. The weights come back.
    ParameterServer,
    /// Gradients are reduce-scattered, each device updates a slice of the weights and holds the
    /// optimiser's state for that alone, and the slices are all-gathered.
    Sharded,
    /// As `Sharded`, and between steps each device keeps only its slice of the weights too. A step gathers them first.
    FullySharded,
}

/// The devices of this host, the other hosts, and how they update the weights.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Team {
    pub(crate) devices: Vec<usize>,
    pub(crate) hosts: Hosts,
    pub(crate) update: VariableUpdate,
}

/// This host's share of a batch, dealt out to its devices by [`Team::place`].
#[derive(Clone, Debug)]
pub struct Placed<B>(pub(crate) B);

impl Default for Team {
    fn default() -> Self {
        Self { devices: vec![0], hosts: Hosts::alone(), update: VariableUpdate::Replicated }
    }
}

impl Team {
    /// Device 0 alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// This host's devices. Every host must have as many.
    pub fn devices(self, devices: &[usize]) -> Self {
        Self { devices: devices.to_vec(), ..self }
    }

    /// The hosts that take part; by default this one alone.
    pub fn hosts(self, hosts: Hosts) -> Self {
        Self { hosts, ..self }
    }

    /// Who applies the update; every device by default.
    pub fn variable_update(self, update: VariableUpdate) -> Self {
        Self { update, ..self }
    }

    /// The number of devices on all hosts together.
    pub fn size(&self) -> usize {
        self.devices.len() * self.hosts.count()
    }

    /// The name by which a step's collectives reach this host's devices. Device 0 alone runs
    /// under `jit`, and has none.
    pub fn axis(&self) -> Option<&'static str> {
        (self.devices != [0]).then_some(AXIS)
    }

    /// Inside a step: which of the [`size`](Team::size) shares of the batch this device has.
    pub fn index(&self) -> Tensor {
        let each = self.devices.len() as i32;
        // With no rank compiled in, all hosts have one program, which XLA tunes alike for all.
        if self.hosts.count() > 1 && !self.needs_the_host() {
            return self.local_index() + axis_index(job::HOSTS) * each;
        }
        self.local_index() + self.hosts.rank() as i32 * each
    }

    /// Starts to copy this host's share of a batch to its devices, each of which gets an equal
    /// block of every leaf's rows. Any thread can do that while a step runs.
    #[track_caller]
    pub fn place<B: Tree>(&self, batch: &B) -> Placed<B> {
        Placed(if self.axis().is_some() {
            shard(batch, &self.devices)
        } else {
            device_put(batch, 0)
        })
    }

    /// A placeholder for what [`Team::place`] makes of a leaf with `rows` for each device.
    pub(crate) fn placed_shape(&self, rows: usize, rest: &[usize], dtype: DType) -> Tensor {
        let devices = self.axis().map(|_| self.devices.len());
        Tensor::placeholder([devices.as_slice(), &[rows], rest].concat(), dtype)
    }

    pub(crate) fn local_index(&self) -> Tensor {
        self.axis().map_or(Tensor::scalar(0), axis_index)
    }

    /// Inside a step: the mean over this host's devices.
    pub(super) fn local_mean<T: Tree>(&self, values: T) -> T {
        if self.axis().is_some() { pmean(&values, AXIS) } else { values }
    }

    /// Whether a step stops halfway for the host, and so cannot be part of a longer program.
    pub(crate) fn needs_the_host(&self) -> bool {
        // If the driver cannot start, the first launch says so.
        let is_cut_off = || self.hosts.count() > 1 && job::is_reachable().is_ok_and(|it| !it);
        self.update == VariableUpdate::ParameterServer || is_cut_off()
    }

    /// Whether each device updates a slice.
    pub(super) fn is_sharded(&self) -> bool {
        self.update != VariableUpdate::Replicated && self.size() > 1 && !self.needs_the_host()
    }

    /// Whether it keeps no more than that.
    pub(crate) fn is_fully_sharded(&self) -> bool {
        self.update == VariableUpdate::FullySharded && self.is_sharded()
    }

    pub(crate) fn check(&self) -> Result<()> {
        let devices = &self.devices;
        if devices.is_empty() || (0..devices.len()).any(|i| devices[..i].contains(&devices[i])) {
            let title = format!("cannot train on the devices {devices:?}");
            return Err(Error::new(ErrorKind::Input, title)
                .help("name at least one device, and each only once"));
        }
        Ok(())
    }
}
