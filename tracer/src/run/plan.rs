//! A program with all that decides how it is compiled, and its way down to HLO.

use super::backend::{client, from_runtime, lowering_options};
use super::portable::{PortableModule, TARGETS};
use crate::trace::rewriting;
use crate::{Error, ErrorKind, Gpu, Result};
use std::sync::Arc;
use traxel_ir::{Program, inline_calls, simplify, strip};
use traxel_lowering::{Module, Options, Target, XlaValue};
use traxel_runtime::CompileOptions;

#[derive(Clone)]
pub(crate) struct Plan {
    pub name: Arc<str>,
    pub program: Program,
    /// For each parameter, whether its memory may be reused; empty if none may.
    pub donated: Vec<bool>,
    /// Set if the program is one instance of a `pmap`.
    pub mapping: Option<Mapping>,
    /// The devices to use; by default the first ones.
    pub devices: Option<Vec<usize>>,
    /// Set if it is only inspected, for GPUs that need not be there.
    pub gpu: Option<Gpu>,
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
        let (donated, mapping, devices, gpu) = Default::default();
        Plan { name: name.into(), program, donated, mapping, devices, gpu }
    }

    fn options(&self) -> Options {
        self.gpu.iter().fold(lowering_options(), |options, _| options.target(Target::Gpu))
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

    /// One replica's program, after the passes for the target.
    pub fn rewritten(&self) -> Result<Program> {
        let passes = self.options().passes();
        passes.iter().try_fold(self.replicated()?.0, |program, pass| pass.run(&program))
    }

    /// The program as it runs on each replica, and how many replicas there are.
    fn replicated(&self) -> Result<(Program, usize)> {
        let program = self.simplified();
        let program = rewriting("hoist", || traxel_transforms::hoist_products(&program))?;
        let outer = self.mapping.as_ref().map(|mapping| (mapping.name.as_deref(), mapping.size));
        let uniform: Vec<_> =
            self.mapping.iter().flat_map(|m| &m.params).map(|mapped| !mapped).collect();
        rewriting("replicate", || traxel_transforms::replicate(&program, outer, &uniform))
    }

    pub fn ir(&self) -> String {
        self.simplified().display(&self.name).to_string()
    }

    /// The module, and its number of replicas.
    pub fn lower(&self) -> Result<(Module, usize)> {
        let (mut program, replicas) = self.replicated()?;
        if super::debugs_nans() {
            program = traxel_transforms::check_nans(&program)?;
        }
        let mut donated = self.donated.clone();
        donated.resize(program.params().len(), false);
        let options = self.options().name(&self.name).replicas(replicas).donate(&donated);
        let _span = tracing::info_span!(target: "traxel", "lower", name = &*self.name).entered();
        Ok((traxel_lowering::lower(&program, &options)?, replicas))
    }

    /// Modules for one device that any XLA can run: they donate nothing, and call no kernel of ours.
    pub fn lower_plainly(&self) -> Result<Vec<PortableModule>> {
        let (program, replicas) = self.replicated()?;
        let refusal =
            Error::unsupported("a function with a pmap, a print or a callback cannot be exported")
                .help("export the function that one device runs, without them");
        if replicas > 1 || program.has_effects() {
            return Err(refusal);
        }
        let flag = |(name, value)| match value {
            XlaValue::Bool(value) => format!("--{name}={value}"),
            XlaValue::Text(value) => format!("--{name}={value}"),
        };
        let lower = |(name, target): (&str, _)| {
            let options = Options::new(target).name(&self.name);
            let module = traxel_lowering::lower(&program, &options)?;
            if !module.callbacks().is_empty() {
                return Err(refusal.clone().note("a `CustomOp` is a callback too"));
            }
            let (proto, text) = (module.to_proto(), module.to_text());
            let flags = options.xla_options().into_iter().map(flag).collect();
            Ok(PortableModule { target: name.into(), proto, text, flags })
        };
        TARGETS.into_iter().map(lower).collect()
    }

    /// The most that each device of this model would hold during a launch.
    pub fn peak_bytes_on(&self, gpu: Gpu) -> Result<u64> {
        self.compile_for(gpu, traxel_runtime::memory_on).map(super::memory::peak_bytes)
    }

    fn compile_for<T>(
        &self,
        gpu: Gpu,
        compile: fn(Gpu, &[u8], &CompileOptions) -> traxel_runtime::Result<T>,
    ) -> Result<T> {
        let plan = Plan { gpu: Some(gpu), ..self.clone() };
        let (module, replicas) = plan.lower()?;
        let options = compile_options_for(&plan.options(), &Vec::from_iter(0..replicas));
        compile(gpu, &module.to_proto(), &options).map_err(from_runtime)
    }

    pub fn optimized_hlo(&self) -> Result<String> {
        if let Some(gpu) = self.gpu {
            return self.compile_for(gpu, traxel_runtime::optimized_hlo_on);
        }
        let (client, (module, replicas)) = (client()?, self.lower()?);
        let options = compile_options(&self.choose_devices(replicas)?)?;
        client.optimized_hlo(&module.to_proto(), &options).map_err(from_runtime)
    }

    /// Whether there are enough devices to compile it for.
    pub fn has_devices(&self) -> Result<bool> {
        Ok(self.replicated()?.1 <= client()?.devices().len())
    }

    /// The device of each replica.
    pub(super) fn choose_devices(&self, replicas: usize) -> Result<Vec<usize>> {
        let (name, available) = (&self.name, client()?.devices().len());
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
