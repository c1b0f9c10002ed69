//! Tells the compiler what a plan will run on, and hands its module to XLA.

use super::backend::{client, libraries, lowering_options};
use super::{Plan, debugs_nans, job, proof};
use crate::{DType, Driver, Error, ErrorKind, Gpu, Result};
use traxel_compiler::{Form, Lowered, Target};
use traxel_hlo::HloModuleProto;
use traxel_ir::{Mesh, Program, Type};
use traxel_lowering::{Libraries, Module, Options, XlaValue};
use traxel_runtime::{Client, CompileOptions};

/// What a plan is compiled for. By default that is the process's own devices.
#[derive(Clone, Default)]
pub(crate) struct Machine {
    /// Set if the plan is only inspected, for GPUs that need not be there.
    pub gpu: Option<Gpu>,
    /// Set once it is settled which of a GPU's libraries are called. Until then, all that can be.
    pub libraries: Option<Libraries>,
}

impl Machine {
    /// GPUs of this model, or with `None` the process's own devices.
    pub fn of(gpu: Option<Gpu>) -> Machine {
        Machine {
            gpu,
            libraries: None,
        }
    }

    pub fn with_libraries(&self, libraries: Libraries) -> Machine {
        Machine {
            libraries: Some(libraries),
            ..*self
        }
    }

    fn options(&self) -> Options {
        let libraries = self
            .libraries
            .clone()
            .unwrap_or_else(|| libraries(self.gpu));
        let mut options = lowering_options().libraries(libraries);
        if self.gpu.is_some() {
            options = options.target(traxel_lowering::Target::Gpu);
        }
        options
    }

    /// This starts the driver only for a plan that crosses hosts.
    pub fn target(&self, plan: &Plan) -> Result<Target> {
        let hosts = plan.hosts();
        Ok(Target {
            options: self.options(),
            debug_nans: debugs_nans(),
            spans_hosts: hosts > 1 && (self.gpu.is_some() || client()?.spans_hosts(hosts)),
            link: job::link(),
        })
    }

    pub fn lower(&self, plan: &Plan) -> Result<Lowered> {
        plan.lower(&self.target(plan)?)
    }

    /// How XLA is to compile a module for these devices.
    pub fn compile_options(&self, module: &Module, devices: &[usize]) -> CompileOptions {
        let mut options = self.plain_options(devices).hosts(module.hosts());
        if let Some(free_results) = module.free_results() {
            options = options.partitioned(free_results);
        }
        options
    }

    /// The options for a module that is neither partitioned nor on several hosts.
    pub fn plain_options(&self, devices: &[usize]) -> CompileOptions {
        let mut options = CompileOptions::default().devices(devices);
        for (name, value) in self.options().xla_options() {
            options = match value {
                XlaValue::Bool(value) => options.xla_option(name, value),
                XlaValue::Text(value) => options.xla_option(name, value),
            };
        }
        options
    }

    /// The plan's HLO after XLA's passes.
    pub fn optimized_hlo(&self, plan: &Plan) -> Result<String> {
        if self.gpu.is_some() {
            return self.compile_for_gpu(plan, traxel_runtime::optimized_hlo_on);
        }
        self.compile_with(plan, Client::optimized_hlo)
    }

    /// The plan's module as XLA's passes leave it, for the devices that are there.
    pub fn optimized_module(&self, plan: &Plan) -> Result<HloModuleProto> {
        self.compile_with(plan, Client::optimized_module)
    }

    fn compile_with<T>(
        &self,
        plan: &Plan,
        compiler: fn(&Client, &[u8], &CompileOptions) -> Result<T>,
    ) -> Result<T> {
        let client = client()?;
        let module = proof::lower(plan, self)?.module;
        check_devices(plan)?;
        let options = self.compile_options(&module, plan.placement.mesh.devices());
        compiler(client, &module.to_proto(), &options)
    }

    /// The most memory that each planned GPU would hold during a launch. With several GPUs it also
    /// gives the compiled module.
    pub fn planned(&self, plan: &Plan) -> Result<(u64, Option<HloModuleProto>)> {
        let (memory, module) = self.compile_for_gpu(plan, traxel_runtime::plan_on)?;
        Ok((super::memory::peak_bytes(memory), module))
    }

    fn compile_for_gpu<T>(
        &self,
        plan: &Plan,
        compiler: fn(Gpu, &[u8], &CompileOptions) -> Result<T>,
    ) -> Result<T> {
        let gpu = self
            .gpu
            .ok_or_else(|| Error::internal("no GPU is planned for"))?;
        let compile = |module: &Module| {
            let devices: Vec<_> = (0..module.devices()).collect();
            compiler(
                gpu,
                &module.to_proto(),
                &self.compile_options(module, &devices),
            )
        };
        let module = self.lower(plan)?.module;
        compile(&module).or_else(|error| {
            let again = |machine: &Machine| machine.compile_for_gpu(plan, compiler);
            proof::without_libraries(plan, self, &module, &error, again)
                .unwrap_or_else(|| Err(self.blame(plan, error, compile)))
        })
    }

    /// What to report of a failure to compile.
    ///
    /// Our shardings are written for GSPMD, which XLA plans to drop. So if the simplest program
    /// fails on this mesh too, it is the plugin that cannot partition.
    pub fn blame<T>(
        &self,
        plan: &Plan,
        error: Error,
        compile: impl Fn(&Module) -> Result<T>,
    ) -> Error {
        let is_partitioned = matches!(plan.placement.form, Form::Partitioned);
        if error.kind() != ErrorKind::Runtime || !is_partitioned {
            return error;
        }
        let simplest = simplest_plan(&plan.placement.mesh.local());
        if simplest
            .and_then(|plan| compile(&self.lower(&plan)?.module))
            .is_ok()
        {
            return error;
        }
        Error::unsupported("this PJRT plugin cannot partition a program over a mesh")
            .note(error.to_string())
            .help(
                "use the plugin from `traxel plugin install`, and unset TRAXEL_PLUGIN; or make \
                 the program one `shard_map`",
            )
    }
}

/// Doubles a vector that has one element on each device.
fn simplest_plan(mesh: &Mesh) -> Result<Plan> {
    let vector = Type::new(DType::F32, &[mesh.size()]);
    let program = Program::build([vector], |b, x| Ok(vec![b.add(x[0], x[0])]))?;
    Plan::new("simplest", &program, &[Some(mesh.rows())])
}

/// Whether the driver has XLA's partitioner.
pub(crate) fn can_partition() -> Result<bool> {
    Ok(client()?.driver() != Driver::XlaRs)
}

/// Refuses a plan whose devices this process lacks.
pub(crate) fn check_devices(plan: &Plan) -> Result<()> {
    let mesh = &plan.placement.mesh;
    let needed = highest_device(mesh).saturating_add(1);
    let available = client()?.devices().len();
    if plan.placement.is_committed || needed <= available || needed != mesh.size() {
        return check_mesh(mesh);
    }
    let title = format!(
        "`{}` needs {needed} devices, but there are {available}",
        plan.name
    );
    let mut error = Error::new(ErrorKind::Input, title);
    if plan.instances() != needed {
        error = error.note(
            "nested maps need the product of their sizes, and maps side by side a common multiple",
        );
    }
    Err(error.help(format!(
        "map over a shorter axis, use `vmap`, or on the CPU start with \
         `configure(Config::new().cpu_devices({needed}))`"
    )))
}

/// Refuses a mesh whose devices this process lacks.
pub(super) fn check_mesh(mesh: &Mesh) -> Result<()> {
    let highest = highest_device(mesh);
    let available = client()?.devices().len();
    if highest < available {
        return Ok(());
    }
    let needed = highest.saturating_add(1);
    let title = match needed == mesh.devices().len() {
        true => format!("the mesh ({mesh}) needs {needed} devices, but there are {available}"),
        false => format!("there is no device {highest}: there are {available}, numbered from 0"),
    };
    Err(Error::new(ErrorKind::Input, title).help(format!(
        "use fewer devices, or on the CPU start with \
         `configure(Config::new().cpu_devices({needed}))`"
    )))
}

fn highest_device(mesh: &Mesh) -> usize {
    mesh.devices().iter().copied().max().unwrap_or(0)
}
