//! A program with its placement. The choice between replicas and XLA's partitioner is made here.

use crate::placement::{Form, Mapping, Placement};
use crate::{region, rewriting};
use std::sync::Arc;
use traxel_ir::{
    Call, CallKind, Error, Manual, Mesh, Op, Program, Result, Sharding, Type, inline_calls,
    simplify, strip,
};
use traxel_transforms::{crosses_hosts, hosts_in, mesh_of, on_rows, width};

/// The axis along which devices run the same instance, so that a nested `pmap` can divide them.
const COPIES: &str = "(copies)";

/// A program, with all that decides its module but the target.
#[derive(Clone)]
pub struct Plan {
    /// What its module and errors call it.
    pub name: Arc<str>,
    /// The program, in the form that its placement has, without what only transforms need.
    pub program: Program,
    /// For each parameter, whether its memory may be reused. Those not listed are not donated.
    pub donated: Vec<bool>,
    /// Where it runs.
    pub placement: Placement,
}

impl Plan {
    /// The plan for a program over whole arrays. It runs on its arguments' mesh, else on the mesh
    /// that it names, else on the first devices.
    ///
    /// `given` has the sharding of each argument that has one, and may be empty. They must all
    /// [fit](Sharding::fits) one mesh.
    pub fn new(name: &str, program: &Program, given: &[Option<Sharding>]) -> Result<Plan> {
        let Some(mesh) = choose_mesh(program, given) else {
            let program = strip(program);
            let mesh = Mesh::new([(COPIES, devices_needed(&program)?)])?;
            return Ok(Plan::on_every_device(name, program, mesh, false));
        };
        let mut params = vec![mesh.sharding(()); program.params().len()];
        for (param, sharding) in params.iter_mut().zip(given) {
            if let Some(sharding) = sharding {
                *param = sharding.on(&mesh);
            }
        }
        if let Some(manual) = region::as_one_region(program, &mesh, &params)? {
            return Ok(Plan::of_region(name, manual, &mesh, &mesh));
        }
        if params.iter().any(Sharding::spans_hosts) {
            return Err(crosses_hosts(&format!("an argument of `{name}`")));
        }
        // XLA's partitioner takes no padding.
        for param in params
            .iter_mut()
            .filter(|param| param.uneven_axis().is_some())
        {
            *param = mesh.sharding(());
        }
        let program = strip(program);
        let shards = |op: &Op| needs_partitioner(op, &mesh).then_some(());
        if params.iter().all(Sharding::is_replicated) && program.find(&shards).is_none() {
            return Ok(Plan::on_every_device(name, program, mesh, true));
        }
        let results = vec![None; program.results().len()];
        let form = Form::Partitioned;
        let placement = Placement {
            mesh,
            form,
            params,
            results,
            is_committed: true,
        };
        Ok(Plan {
            name: name.into(),
            program,
            donated: Vec::new(),
            placement,
        })
    }

    /// The plan for a `pmap`: a `shard_map` of `instance` on a mesh of one axis.
    ///
    /// Its results are not committed to that mesh, which the user has never named.
    pub fn mapped(name: &str, instance: &Program, mapping: &Mapping) -> Result<Plan> {
        if mapping.size == 0 {
            return Err(Error::mismatch("pmap needs at least one instance"));
        }
        let instance = strip(instance);
        let axis = mapping.name.as_deref().unwrap_or_default();
        let axes = [(axis, mapping.size), (COPIES, devices_needed(&instance)?)];
        let mut mesh = Mesh::new(axes)
            .map_err(|error| error.help("map over a shorter axis, or use `vmap`"))?;
        if let Some(listed) = &mapping.devices {
            let needed = mesh.size();
            let count = listed.len();
            if count != needed {
                let title = format!("`{name}` needs {needed} devices, but its list has {count}");
                let help = "list one for each instance, nested maps included";
                return Err(Error::mismatch(title).help(help));
            }
            mesh = mesh.on(listed.iter().copied())?;
        }
        let sharding = |&is_mapped: &bool| mesh.sharding(is_mapped.then_some(axis));
        let manual = Manual {
            local: on_rows(&instance, &mapping.params, &mapping.results)?,
            operands: mapping.params.iter().map(sharding).collect(),
            results: mapping.results.iter().map(sharding).collect(),
        };
        let mut plan = Plan::of_region(name, manual, &mesh, &Mesh::new([axes[0]])?);
        plan.placement.is_committed = false;
        Ok(plan)
    }

    /// A plan in which each device computes everything, on whole arrays.
    fn on_every_device(name: &str, program: Program, mesh: Mesh, is_committed: bool) -> Plan {
        let whole = mesh.sharding(());
        let placement = Placement {
            form: Form::Replicas {
                instances: Mesh::of_device(0),
            },
            params: vec![whole.clone(); program.params().len()],
            results: vec![Some(whole); program.results().len()],
            mesh,
            is_committed,
        };
        Plan {
            name: name.into(),
            program,
            donated: Vec::new(),
            placement,
        }
    }

    fn of_region(name: &str, manual: Manual, mesh: &Mesh, instances: &Mesh) -> Plan {
        let placement = Placement {
            mesh: mesh.clone(),
            form: Form::Replicas {
                instances: instances.clone(),
            },
            params: manual.operands,
            results: manual.results.into_iter().map(Some).collect(),
            is_committed: true,
        };
        Plan {
            name: name.into(),
            program: strip(&manual.local),
            donated: Vec::new(),
            placement,
        }
    }

    /// How many times this host runs the program in a call, not counting mere copies.
    pub fn instances(&self) -> usize {
        match &self.placement.form {
            Form::Replicas { instances } => instances.devices().len(),
            Form::Partitioned => 1,
        }
    }

    /// The number of hosts that its collectives may span.
    pub fn hosts(&self) -> usize {
        let spanned = match &self.placement.form {
            Form::Replicas { instances } => instances.hosts(),
            Form::Partitioned => 1,
        };
        spanned.max(hosts_in(&self.program).unwrap_or(1))
    }

    /// The types of the whole arrays that it takes.
    pub fn param_types(&self) -> Vec<Type> {
        let pairs = self
            .program
            .param_types()
            .into_iter()
            .zip(&self.placement.params);
        pairs
            .map(|(ty, sharding)| self.whole(ty, Some(sharding)))
            .collect()
    }

    /// The types of the whole arrays that it gives.
    pub fn result_types(&self) -> Vec<Type> {
        let pairs = self
            .program
            .result_types()
            .into_iter()
            .zip(&self.placement.results);
        pairs
            .map(|(ty, sharding)| self.whole(ty, sharding.as_ref()))
            .collect()
    }

    fn whole(&self, ty: Type, sharding: Option<&Sharding>) -> Type {
        match (&self.placement.form, sharding) {
            (Form::Replicas { .. }, Some(sharding)) => sharding.whole(&ty),
            _ => ty,
        }
    }

    /// The program as written, simplified.
    pub fn simplified(&self) -> Program {
        rewriting("simplify", || simplify(&self.program))
    }

    /// The simplified program, with each call's body in the call's place.
    pub fn in_primitives(&self) -> Program {
        rewriting("simplify", || simplify(&inline_calls(&self.program)))
    }

    /// The simplified program as text.
    pub fn ir(&self) -> String {
        self.simplified().display(&self.name).to_string()
    }
}

/// The mesh of a sharded argument. If every argument is whole, it is the mesh that the program
/// names, as long as that has their devices.
fn choose_mesh(program: &Program, given: &[Option<Sharding>]) -> Option<Mesh> {
    let given = || given.iter().flatten();
    if let Some(sharded) = given().find(|sharding| !sharding.is_replicated()) {
        return Some(sharded.mesh().clone());
    }
    // A constraint that keeps an array whole says less than any other op that names a mesh.
    let named = program
        .find(&|op| mesh_of(op).filter(|mesh| needs_partitioner(op, mesh)))
        .or_else(|| program.find(&mesh_of));
    match (given().next(), named) {
        (Some(first), Some(named)) if first.fits(&named) => Some(named),
        (Some(first), _) => Some(first.mesh().clone()),
        (None, named) => named,
    }
}

/// Whether an op shards something, or names a mesh of other devices, which partitioning refuses.
fn needs_partitioner(op: &Op, mesh: &Mesh) -> bool {
    if let Op::Call(Call {
        kind: CallKind::Sharded { sharding, .. },
        ..
    }) = op
    {
        return !sharding.is_replicated() || !sharding.fits(mesh);
    }
    // A `shard_map` on one device is a map of one instance, which any replica can run.
    mesh_of(op).is_some_and(|named| named.size() > 1 || named.devices() != mesh.devices())
}

/// How many devices the maps in a program need. Those that nothing uses do not count.
fn devices_needed(program: &Program) -> Result<usize> {
    if width(program).is_ok_and(|width| width == 1) {
        return Ok(1);
    }
    width(&rewriting("simplify", || simplify(program)))
}
