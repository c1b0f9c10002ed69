//! Which devices a program runs on, and which block of each parameter and result each of them has.

use super::backend::client;
use super::plan::Plan;
use crate::{Error, ErrorKind, Result, Tensor};
use traxel_ir::{Builder, Call, CallKind, Mesh, Op, Program, Sharding};
use traxel_lowering::Partitioning;

/// Each operand's sharding, or none if none has one. `name` gives what the user calls the one of a number.
pub(crate) fn shardings_of<'a>(
    operands: impl Iterator<Item = &'a Tensor> + Clone,
    name: impl Fn(usize) -> String,
) -> Result<Vec<Option<Sharding>>> {
    let mut meshes =
        operands.clone().enumerate().filter_map(|(at, x)| Some((at, x.sharding()?.mesh())));
    let Some((first, mesh)) = meshes.next() else { return Ok(Vec::new()) };
    if let Some((at, other)) = meshes.find(|(_, other)| *other != mesh) {
        let [first, at] = [first, at].map(name);
        return Err(Error::mismatch(format!("{at} is on another mesh than {first}"))
            .note(format!("{at} is on ({other}), and {first} on ({mesh})"))
            .help("move one of them with `sharding::device_put`"));
    }
    Ok(operands.map(|x| x.sharding().cloned()).collect())
}

/// How a `pmap` of so many instances cuts a mapped array, among its first so many devices.
pub(super) fn rows(instances: usize, devices: usize) -> Result<Sharding> {
    Ok(Mesh::new([("row", instances), ("copy", devices / instances)])?.sharding("row"))
}

impl Plan {
    /// That of its arguments, or else the first that it names. A `pmap` has its own devices.
    pub fn mesh(&self) -> Option<Mesh> {
        let given = || self.shardings.iter().flatten().next().map(|it| it.mesh().clone());
        let named = || self.program.find(&traxel_transforms::mesh_of);
        self.mapping.is_none().then(|| given().or_else(named))?
    }

    /// What is known of `program`'s layout on a mesh before XLA sees it. An array with no sharding is whole on every device.
    pub(super) fn partitioning(&self, program: &Program, mesh: &Mesh) -> Partitioning {
        let of_param =
            |at| self.shardings.get(at).cloned().flatten().unwrap_or_else(|| mesh.sharding(()));
        let (params, origins) = (
            Vec::from_iter((0..program.params().len()).map(of_param)),
            Builder::from(program.clone()),
        );
        let of_result = |(at, &y): (usize, _)| match origins.origin(y) {
            _ if self.pinned.get(at).is_some_and(Option::is_some) => self.pinned[at].clone(),
            None => program.params().iter().position(|&x| x == y).map(|at| params[at].clone()),
            Some((op, _)) => {
                let Op::Call(Call { kind: CallKind::Sharded { sharding, rank }, .. }) = op else {
                    return None;
                };
                (*rank == program.ty(y).rank()).then(|| sharding.clone())
            }
        };
        Partitioning {
            results: program.results().iter().enumerate().map(of_result).collect(),
            params,
        }
    }

    /// The device of each replica.
    pub(super) fn choose_devices(&self, replicas: usize) -> Result<Vec<usize>> {
        let (name, available) = (&self.name, client()?.devices().len());
        if let Some(mesh) = self.mesh() {
            super::backend::check_devices(&mesh)?;
            return Ok(mesh.devices().into());
        }
        match &self.devices {
            Some(listed) if listed.len() == replicas => Ok(listed.clone()),
            Some(listed) => {
                let title =
                    format!("`{name}` needs {replicas} devices, but its list has {}", listed.len());
                Err(Error::mismatch(title).help("list one for each instance, nested maps included"))
            }
            None if replicas <= available => Ok((0..replicas).collect()),
            None => {
                let title = format!("`{name}` needs {replicas} devices, but there are {available}");
                let mut error = Error::new(ErrorKind::Input, title);
                if self.mapping.as_ref().is_none_or(|mapping| mapping.size != replicas) {
                    error = error.note("nested maps need the product of their sizes, and maps side by side a common multiple");
                }
                Err(error.help(format!(
                    "map over a shorter axis, use `vmap`, or on the CPU start with \
                     `configure(Config::new().cpu_devices({replicas}))`"
                )))
            }
        }
    }
}
