//! The devices and hosts that share each batch, as a mesh.

use traxel_hosts::Hosts;
use traxel_tracer::sharding::{Mesh, Rules, Sharding, device_put, from_local, shard_map};
use traxel_tracer::{Jit, Result, Tensor, Tree, axis_index, jit, pmean};

use super::optimizer::Exchange;
use super::{Mode, TrainOptions, VariableUpdate};

/// The axis over a host's devices.
const BATCH: &str = "batch";

/// The axes of the mesh, which together share each batch.
pub(super) const AXES: [&str; 2] = ["hosts", BATCH];

#[derive(Clone, Debug)]
pub(super) struct Workers {
    /// Where a step runs. With a parameter server, that is on this host alone.
    pub mesh: Mesh,
    /// This host's devices.
    pub local: Mesh,
    pub hosts: Hosts,
    /// It is `ParameterServer` also if a program cannot reach the other hosts.
    pub update: VariableUpdate,
    /// Eager ops are fastest on arrays that are on no mesh.
    is_eager: bool,
}

impl Workers {
    pub fn new(options: &TrainOptions) -> Result<Self> {
        let TrainOptions { devices, hosts, .. } = options;
        let mesh_of = |hosts: Hosts| hosts.mesh([(BATCH, devices.len())])?.on(devices.clone());
        let update = match hosts.are_reachable()? {
            true => options.variable_update,
            false => VariableUpdate::ParameterServer,
        };
        let local = mesh_of(Hosts::alone())?;
        let has_server = update == VariableUpdate::ParameterServer;
        Ok(Self {
            mesh: if has_server {
                local.clone()
            } else {
                mesh_of(*hosts)?
            },
            local,
            hosts: *hosts,
            update,
            is_eager: options.mode == Mode::Eager,
        })
    }

    /// The number of devices on each host.
    pub fn devices(&self) -> usize {
        self.local.size()
    }

    /// The number of devices on all hosts together.
    pub fn size(&self) -> usize {
        self.devices() * self.hosts.count()
    }

    /// Whether a step stops halfway for the host, and so cannot be part of a longer program.
    pub fn has_server(&self) -> bool {
        self.update == VariableUpdate::ParameterServer
    }

    /// How a step that is one program joins the gradients.
    pub fn exchange(&self) -> Exchange {
        match self.update {
            _ if self.mesh.size() == 1 => Exchange::None,
            VariableUpdate::Replicated | VariableUpdate::ParameterServer => Exchange::Across,
            VariableUpdate::Sharded | VariableUpdate::FullySharded => Exchange::Sliced,
        }
    }

    /// Whether each device keeps only its slices of the weights between steps.
    pub fn slices_weights(&self) -> bool {
        self.update == VariableUpdate::FullySharded && self.size() > 1
    }

    /// The name by which a step's collectives reach this host's other devices, if there are any.
    pub fn axis(&self) -> Option<&'static str> {
        (self.devices() > 1).then_some(BATCH)
    }

    /// Inside a step: which of this host's devices this is.
    pub fn local_index(&self) -> Tensor {
        self.axis().map_or(Tensor::scalar(0), axis_index)
    }

    /// Inside a step: which of the [`size`](Self::size) shares of the batch this device has.
    pub fn index(&self) -> Tensor {
        let each = self.devices() as i32;
        // With no rank compiled in, all hosts have one program, which XLA tunes alike for all.
        if self.mesh.hosts() > 1 {
            return self.local_index() + axis_index(AXES[0]) * each;
        }
        self.local_index() + self.hosts.rank() as i32 * each
    }

    /// Inside a step: the mean over the devices of the mesh.
    pub fn mean<T: Tree>(&self, values: T) -> T {
        if self.mesh.size() > 1 {
            pmean(&values, AXES)
        } else {
            values
        }
    }

    /// The sharding of an array that every device has whole.
    pub fn whole(&self) -> Sharding {
        self.mesh.sharding(())
    }

    /// The sharding of a training batch.
    pub fn rows(&self) -> Sharding {
        self.mesh.sharding(AXES)
    }

    pub fn place<T: Tree + Clone>(&self, values: &T, rules: impl Into<Rules>) -> T {
        if self.is_eager {
            values.clone()
        } else {
            device_put(values, rules)
        }
    }

    /// This host's share of a training batch, on its devices.
    pub fn place_share<T: Tree + Clone>(&self, share: &T) -> T {
        if self.is_eager {
            share.clone()
        } else {
            from_local(share, self.rows())
        }
    }

    /// The compiled program in which each device runs `f` on its own blocks.
    pub fn program<A: Tree + 'static, O: Tree + 'static>(
        &self,
        name: &str,
        f: impl Fn(A) -> O + Send + Sync + 'static,
        arguments: impl Into<Rules>,
        results: impl Into<Rules>,
    ) -> Jit<A, O> {
        if self.is_eager {
            return jit(f).name(name).boxed();
        }
        jit(shard_map(f, arguments.into(), results.into()))
            .name(name)
            .boxed()
    }
}
