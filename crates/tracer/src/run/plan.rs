//! A program with all that decides how it is compiled, and its way down to HLO.

use super::backend::{client, libraries, lowering_options};
use super::job;
use super::portable::{PortableModule, TARGETS};
use crate::trace::rewriting;
use crate::{DType, Error, ErrorKind, Gpu, Result};
use std::sync::Arc;
use traxel_hlo::HloModuleProto;
use traxel_ir::{
    Check, Message, Names, Op, Program, Sharding, Type, inline_calls, simplify, strip,
};
use traxel_lowering::{Libraries, Module, Options, Target, XlaValue};
use traxel_runtime::CompileOptions;
use traxel_transforms::{check_nans, checks_as_results, exchange, hosts_in, on_rows, partition};

#[derive(Clone)]
pub(crate) struct Plan {
    pub name: Arc<str>,
    pub program: Program,
    /// For each parameter, whether its memory may be reused; empty if none may.
    pub donated: Vec<bool>,
    /// Set if the program is one instance of a `pmap`.
    pub mapping: Option<Mapping>,
    /// For each parameter, its sharding if it has one; empty if none has.
    pub shardings: Vec<Option<Sharding>>,
    /// Likewise for the results that XLA may not choose for.
    pub pinned: Vec<Option<Sharding>>,
    /// With no mesh, the devices to use; by default the first ones.
    pub devices: Option<Vec<usize>>,
    /// Set if it is only inspected, for GPUs that need not be there.
    pub gpu: Option<Gpu>,
    /// Set once it is settled which of a GPU's libraries it calls. Until then, all that it can.
    pub libraries: Option<Libraries>,
}

#[derive(Clone)]
pub(crate) struct Mapping {
    pub name: Option<Arc<str>>,
    pub size: usize,
    /// For each parameter, whether each instance gets its own row, and not the whole.
    pub params: Vec<bool>,
    /// For each result, whether the instances' are stacked, and not all the same.
    pub results: Vec<bool>,
}

impl Plan {
    /// Runs `program` on the first device.
    pub fn new(name: &str, program: Program) -> Plan {
        let (donated, mapping, shardings, pinned, devices, gpu, libraries) = Default::default();
        let name = name.into();
        Plan { name, program, donated, mapping, shardings, pinned, devices, gpu, libraries }
    }

    fn options(&self) -> Options {
        let libraries = self.libraries.clone().unwrap_or_else(|| libraries(self.gpu));
        let options = lowering_options().libraries(libraries);
        if self.gpu.is_some() { options.target(Target::Gpu) } else { options }
    }

    /// How many instances of the program run.
    pub fn instances(&self) -> u64 {
        self.mapping.as_ref().map_or(1, |mapping| mapping.size as u64)
    }

    /// The program as written, without what only transforms need.
    pub fn simplified(&self) -> Program {
        rewriting("simplify", || simplify(&strip(&self.program)))
    }

    /// The same, with each call's body in its place.
    pub fn in_primitives(&self) -> Program {
        rewriting("simplify", || simplify(&inline_calls(&strip(&self.program))))
    }

    /// One replica's program, after the passes for the target. On a mesh it is the whole, before XLA cuts it up.
    pub fn rewritten(&self) -> Result<Program> {
        if let Some((plan, _)) = self.unchecked()? {
            return plan.rewritten();
        }
        let (program, options) = self.for_devices()?;
        options.rewrite(&program)
    }

    /// If it has checks: the plan whose last results are the operands of one that stands for them all.
    pub(super) fn unchecked(&self) -> Result<Option<(Plan, Check)>> {
        // What a linear op computes is in sight only once it is stripped.
        let may_check = |op: &Op| matches!(op, Op::Check(_) | Op::CustomLinear(_)).then_some(());
        if self.program.find(&may_check).is_none() {
            return Ok(None);
        }
        let Some((program, check)) = checks_as_results(&strip(&self.program))? else {
            return Ok(None);
        };
        let mut plan = Plan { program, ..self.clone() };
        if let Some(mapping) = &mut plan.mapping {
            mapping.results.resize(plan.program.results().len(), true);
        }
        Ok(Some((plan, check)))
    }

    fn hoisted(&self) -> Result<Program> {
        let program = self.simplified();
        rewriting("hoist", || traxel_transforms::hoist_products(&program))
    }

    /// The program as it runs on each replica, and how many replicas there are.
    fn replicated(&self, program: &Program) -> Result<(Program, usize)> {
        let outer = self.mapping.as_ref().map(|mapping| (mapping.name.as_deref(), mapping.size));
        let uniform: Vec<_> =
            self.mapping.iter().flat_map(|m| &m.params).map(|mapped| !mapped).collect();
        rewriting("replicate", || traxel_transforms::replicate(program, outer, &uniform))
    }

    /// Whether it has collectives over hosts that XLA's own do not reach.
    pub fn calls_out(&self) -> Result<bool> {
        Ok(match hosts_in(&self.program) {
            Some(count @ 2..) => self.gpu.is_none() && !client()?.spans_hosts(count),
            hosts => hosts.is_some(),
        })
    }

    /// The program with no map left in it, and how many devices and hosts it is to be lowered for.
    fn for_devices(&self) -> Result<(Program, Options)> {
        let (program, mesh) = (self.hoisted()?, self.mesh());
        let checked =
            |program| if super::debugs_nans() { check_nans(&program) } else { Ok(program) };
        let calls_out = self.calls_out()?;
        let options = self.options().hosts(hosts_in(&program).filter(|_| !calls_out).unwrap_or(1));
        let finish = |program, replicas| match calls_out {
            true => rewriting("exchange", || exchange(&program, replicas, job::link())),
            false => Ok(program),
        };
        if let Some(mesh) = mesh.as_ref().filter(|mesh| mesh.size() > 1) {
            let options =
                options.replicas(mesh.size()).partitioned(self.partitioning(&program, mesh));
            let (program, finish) = (checked(program)?, |local| finish(local, mesh.size()));
            return Ok((rewriting("partition", || partition(&program, mesh, &finish))?, options));
        }
        let (program, replicas) = self.replicated(&program)?;
        if let Some(mesh) = mesh.filter(|_| replicas > 1) {
            let title = format!("a map over {replicas} devices does not fit the mesh ({mesh})");
            return Err(Error::mismatch(title).help("move the arguments to a mesh of that many"));
        }
        Ok((finish(checked(program)?, replicas)?, options.replicas(replicas)))
    }

    pub fn ir(&self) -> String {
        self.simplified().display(&self.name).to_string()
    }

    pub fn lower(&self) -> Result<Module> {
        if let Some((plan, _)) = self.unchecked()? {
            return plan.lower();
        }
        let (mut program, options) = self.for_devices()?;
        if let Some(Mapping { params, results, .. }) = &self.mapping {
            program = on_rows(&program, params, results)?;
        }
        let mut donated = self.donated.clone();
        donated.resize(program.params().len(), false);
        let _span = tracing::info_span!(target: "traxel", "lower", name = &*self.name).entered();
        traxel_lowering::lower(&program, &options.name(&self.name).donate(&donated))
    }

    /// How to compile its module for these devices.
    pub(super) fn compile_options(&self, module: &Module, devices: &[usize]) -> CompileOptions {
        let options = compile_options_for(&self.options(), devices).hosts(module.hosts());
        module.free_results().into_iter().fold(options, CompileOptions::partitioned)
    }

    /// Modules for one device that any XLA can run: they donate nothing, and call no kernel of ours.
    /// Their last results are the operands of a check with these messages, if there are any.
    pub fn lower_plainly(&self) -> Result<(Vec<PortableModule>, Vec<Message>)> {
        if let Some((plan, check)) = self.unchecked()? {
            return Ok((plan.lower_plainly()?.0, check.0.to_vec()));
        }
        let (program, replicas) = self.replicated(&self.hoisted()?)?;
        let refusal =
            Error::unsupported("a function with a pmap, a print or a callback cannot be exported")
                .help("export the function that one device runs, without them");
        if replicas > 1 || program.has_effects() || hosts_in(&program).is_some() {
            return Err(refusal);
        }
        let flag = |(name, value)| match value {
            XlaValue::Bool(value) => format!("--{name}={value}"),
            XlaValue::Text(value) => format!("--{name}={value}"),
        };
        let lower = |(name, target): (&str, _)| {
            let options = Options::new(target).name(&self.name).without_lines();
            let module = traxel_lowering::lower(&program, &options)?;
            if !module.callbacks().is_empty() {
                return Err(refusal.clone().note("a `CustomOp` is a callback too"));
            }
            let (proto, text) = (module.to_proto(), module.to_text());
            let flags = options.xla_options().into_iter().map(flag).collect();
            Ok(PortableModule { target: name.into(), proto, text, flags })
        };
        Ok((TARGETS.into_iter().map(lower).collect::<Result<_>>()?, Vec::new()))
    }

    /// The most that each device of this model would hold during a launch, and if there are several the compiled module.
    pub fn planned_on(&self, gpu: Gpu) -> Result<(u64, Option<HloModuleProto>)> {
        let (memory, hlo) = self.compile_for(gpu, traxel_runtime::plan_on)?;
        Ok((super::memory::peak_bytes(memory), hlo))
    }

    fn compile_for<T>(
        &self,
        gpu: Gpu,
        with: fn(Gpu, &[u8], &CompileOptions) -> Result<T>,
    ) -> Result<T> {
        let plan = Plan { gpu: Some(gpu), ..self.clone() };
        let compile = |plan: &Plan, module: &Module| {
            let options = plan.compile_options(module, &Vec::from_iter(0..module.devices()));
            with(gpu, &module.to_proto(), &options)
        };
        let module = plan.lower()?;
        compile(&plan, &module).or_else(|error| {
            let again = |plan: &Plan| plan.compile_for(gpu, with);
            let again = super::proof::without_libraries((&plan, &module), &error, again);
            again.unwrap_or_else(|| Err(plan.blame(error, compile)))
        })
    }

    /// What to report of a failure to compile. Our shardings are for GSPMD, which XLA is to drop.
    /// So if the simplest program fails on this mesh too, it is the plugin that cannot partition.
    pub(super) fn blame<T>(
        &self,
        error: Error,
        compile: impl Fn(&Plan, &Module) -> Result<T>,
    ) -> Error {
        let is_from_xla = error.kind() == ErrorKind::Runtime;
        let Some(mesh) = self.mesh().filter(|mesh| is_from_xla && mesh.size() > 1) else {
            return error;
        };
        let compiles = |shardings| {
            let rows = Type::new(DType::F32, &[mesh.size()]);
            let program = Program::build([rows], |b, x| Ok(vec![b.add(x[0], x[0])]))?;
            let plan = Plan { shardings, gpu: self.gpu, ..Plan::new("simplest", program) };
            compile(&plan, &plan.lower()?)
        };
        let all_axes = Names(vec![mesh.axes().iter().map(|axis| axis.0.clone()).collect()]);
        if compiles(vec![Some(mesh.sharding(all_axes))]).is_ok() {
            return error;
        }
        Error::unsupported("this PJRT plugin cannot partition a program over a mesh")
            .note(error.to_string())
            .help("use the plugin from `traxel plugin install`, and unset TRAXEL_PLUGIN; or use `pmap`")
    }

    pub fn optimized_hlo(&self) -> Result<String> {
        if let Some(gpu) = self.gpu {
            return self.compile_for(gpu, traxel_runtime::optimized_hlo_on);
        }
        let (client, module) = (client()?, super::proof::lower(self)?);
        let options = self.compile_options(&module, &self.choose_devices(module.devices())?);
        client.optimized_hlo(&module.to_proto(), &options)
    }

    /// The module as XLA's passes leave it, for the devices that are there.
    pub fn optimized_module(&self) -> Result<HloModuleProto> {
        let client = client()?;
        let module = super::proof::lower(self)?;
        let options = self.compile_options(&module, &self.choose_devices(module.devices())?);
        client.optimized_module(&module.to_proto(), &options)
    }

    /// How many devices it runs on.
    pub fn devices_needed(&self) -> Result<usize> {
        self.mesh()
            .map_or_else(|| Ok(self.replicated(&self.simplified())?.1), |mesh| Ok(mesh.size()))
    }

    /// Whether there are enough devices to compile it for.
    pub fn has_devices(&self) -> Result<bool> {
        let available = client()?.devices().len();
        let are_there =
            self.mesh().is_none_or(|mesh| mesh.devices().iter().all(|&it| it < available));
        Ok(are_there && self.devices_needed()? <= available)
    }
}

pub(super) fn compile_options(devices: &[usize]) -> Result<CompileOptions> {
    client().map(|_| compile_options_for(&lowering_options(), devices))
}

fn compile_options_for(lowered_with: &Options, devices: &[usize]) -> CompileOptions {
    let mut options = CompileOptions::default().devices(devices);
    for (name, value) in lowered_with.xla_options() {
        options = match value {
            XlaValue::Bool(value) => options.xla_option(name, value),
            XlaValue::Text(value) => options.xla_option(name, value),
        };
    }
    options
}
