//! Compiles for a GPU that is only described, with the CUDA plugin and no client.

#![allow(unsafe_code)]

use std::path::PathBuf;
use std::sync::OnceLock;

use traxel_base::{Variable, home};
use traxel_hlo::HloModuleProto;

use super::accelerators::CUDA_COMPILER;
use super::executable::memory_of;
use super::ffi::*;
use super::ffi_extension::is_for_gpus;
use super::library::Api;
use super::named_values::{self, Value};
use super::registration::register_handlers;
use super::{compile_options, cuda};
use crate::dump::Dump;
use crate::{CompileOptions, Gpu, MemoryStats, Platform, Result};

/// The memory that each device would need for a module on `gpu`. With several devices, also the
/// module as XLA's passes leave it.
pub fn plan_on(
    gpu: Gpu,
    module: &[u8],
    options: &CompileOptions,
) -> Result<(MemoryStats, Option<HloModuleProto>)> {
    // A radix sort asks the device for the size of its scratch memory.
    let options = options
        .clone()
        .xla_option("xla_gpu_enable_cub_radix_sort", false);
    if options.hosts * options.devices.len() == 1 {
        return Ok((compile(gpu, module, &options)?, None));
    }
    let dump = Dump::new()?;
    let memory = compile(gpu, module, &dump.capture_proto(&options))?;
    Ok((memory, Some(dump.optimized_module()?)))
}

/// A module as XLA's passes for `gpu` leave it.
pub fn optimized_hlo_on(gpu: Gpu, module: &[u8], options: &CompileOptions) -> Result<String> {
    let dump = Dump::new()?;
    // A radix sort fails only later, when the module has been dumped.
    let outcome = compile(gpu, module, &dump.capture(options));
    dump.optimized_hlo()
        .or_else(|error| outcome.and(Err(error)))
}

/// Any CUDA plugin at hand will do. Else the part that compiles is downloaded.
fn compiler() -> Result<&'static (Api, cuda::Compiler)> {
    static COMPILER: OnceLock<(Api, cuda::Compiler)> = OnceLock::new();
    if let Some(compiler) = COMPILER.get() {
        return Ok(compiler);
    }
    let path = match Variable::Plugin.get().map(PathBuf::from) {
        Some(named) if is_for_gpus(Api::open(&named)?) => named,
        _ => {
            let home = home()?;
            let own = cuda::installed_in(&home).or_else(|| CUDA_COMPILER.installed_in(&home));
            own.or_else(cuda::of_jax)
                .map_or_else(|| CUDA_COMPILER.install(&home), Ok)?
        }
    };
    let api = Api::open(&path)?;
    register_handlers(api, Platform::Cuda);
    Ok(COMPILER.get_or_init(|| (api, cuda::Compiler::new(&path))))
}

fn compile(gpu: Gpu, module: &[u8], options: &CompileOptions) -> Result<MemoryStats> {
    let (api, compiler) = compiler()?;
    let once = |options: &CompileOptions| compile_once(*api, gpu, module, options);
    compiler.compile(options, once)
}

fn compile_once(
    api: Api,
    gpu: Gpu,
    module: &[u8],
    options: &CompileOptions,
) -> Result<MemoryStats> {
    let name = "gpu";
    // A machine holds eight at most, so more are on several.
    let count = options.hosts * options.devices.len();
    let each_host = Some(options.devices.len())
        .filter(|it| !it.is_multiple_of(8))
        .unwrap_or(8);
    let description = [
        ("target_config", Value::Text(gpu.target_config())),
        (
            "topology",
            Value::Text(format!("1x{}x{}", count / each_host, each_host)),
        ),
    ];
    let description = named_values::encode(&description);
    let args = PJRT_TopologyDescription_Create_Args {
        topology_name: name.as_ptr(),
        topology_name_size: name.len(),
        create_options: description.as_ptr(),
        num_options: description.len(),
        ..Default::default()
    };
    // SAFETY: the name and the options outlive the call.
    let topology = unsafe { api.call("describe the GPU", args) }?.topology;
    let encoded = compile_options::encode(options, 0..count);
    let program = program(module);
    let args = PJRT_Compile_Args {
        topology,
        program: &program,
        compile_options: encoded.as_ptr(),
        compile_options_size: encoded.len(),
        ..Default::default()
    };
    // SAFETY: the program and options outlive the call. The topology and the executable are handed
    // to us, and each is destroyed after its last use.
    unsafe {
        let memory = api
            .call("compile the program for the GPU", args)
            .and_then(|made| {
                let executable = made.executable;
                let memory = memory_of(api, executable);
                let args = PJRT_Executable_Destroy_Args {
                    executable,
                    ..Default::default()
                };
                api.call("free a program", args).and(memory)
            });
        let args = PJRT_TopologyDescription_Destroy_Args {
            topology,
            ..Default::default()
        };
        api.call("free the GPU's description", args).and(memory)
    }
}
