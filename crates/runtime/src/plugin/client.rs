//! A plugin as a driver: the calls that make buffers and executables.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::accelerators::no_device;
use super::buffer::{Event, PluginBuffer};
use super::connection::Connection;
use super::executable::PluginExecutable;
use super::ffi::*;
use super::ffi_extension::is_for_gpus;
use super::library::Api;
use super::named_values::Value;
use super::registration::register_handlers;
use super::{compile_options, cuda};
use crate::backend::{
    Backend, DeviceMemory, HostBytes, Loader, RawBuffer, RawExecutable, downcast,
};
use crate::error::{invalid_module, unavailable};
use crate::shape::Shape;
use crate::signature::Signature;
use crate::{ClientOptions, CompileOptions, DeviceInfo, Error, Platform, Profiler, Result};

pub struct PluginClient {
    connection: Arc<Connection>,
    platform: Platform,
    version: String,
    identity: String,
    devices: Vec<DeviceInfo>,
    hosts: Vec<Vec<usize>>,
    has_custom_calls: bool,
    for_cuda: Option<cuda::Compiler>,
    machine: Option<cuda::Machine>,
}

impl PluginClient {
    pub fn new(path: &Path, options: &ClientOptions) -> Result<Self> {
        let api = Api::open(path)?;
        let is_cuda = is_for_gpus(api) && options.platform.is_none_or(|it| it == Platform::Cuda);
        let machine = is_cuda.then(|| cuda::Machine::check(path)).transpose()?;
        let on_cpu = [(
            "cpu_device_count",
            Value::Int(options.cpu_devices.unwrap_or(1) as i64),
        )];
        // A plugin refuses another platform's options, so one whose platform is not known gets
        // none.
        let mut connection = match (&machine, options.platform) {
            (Some(machine), _) => {
                Connection::new(api, &machine.client_options(api, options.all_gpus)?)
                    .map_err(|error| no_device(Platform::Cuda, error))?
            }
            _ if is_for_gpus(api) => return Err(wrong_platform(path, "cuda", options.platform)),
            (_, Some(Platform::Cpu)) => Connection::new(api, &on_cpu)?,
            (_, Some(other)) => Connection::new(api, &[]).map_err(|it| no_device(other, it))?,
            (_, None) => Connection::new(api, &[])?,
        };
        let (name, build) = connection.platform()?;
        if options.platform.is_none() && name == "cpu" {
            connection = Connection::new(api, &on_cpu)?;
        }
        let platform = match (name.parse(), options.platform) {
            (Ok(found), wanted) if wanted.is_none_or(|wanted| wanted == found) => found,
            (_, wanted) => return Err(wrong_platform(path, &name, wanted)),
        };
        let devices = connection
            .devices
            .iter()
            .map(|&device| Ok(connection.describe(device)?.1));
        let build = build.split_whitespace().collect::<Vec<_>>().join(" ");
        let devices: Vec<_> = devices.collect::<Result<_>>()?;
        // The CPU plugin reports no version of its own, and hashing its file would take too long.
        let file = path
            .metadata()
            .map(|file| (file.len(), file.modified().ok()))
            .ok();
        let kinds: BTreeSet<_> = devices.iter().map(|device| &device.kind).collect();
        let hosts = connection.hosts()?;
        let libraries = machine.as_ref().map(cuda::Machine::identity);
        let compiler = format!("{:?}", (&name, &build, path, file, kinds, libraries));
        let for_cuda = is_cuda.then(|| cuda::Compiler::new(path).keeping_timings(api, &compiler));
        Ok(Self {
            platform,
            version: format!("PJRT API {} ({build})", api.version()),
            identity: format!("{compiler} {:?}", (hosts.len() > 1).then_some(&devices)),
            for_cuda: for_cuda.transpose()?,
            machine,
            hosts,
            devices,
            has_custom_calls: register_handlers(api, platform),
            connection: Arc::new(connection),
        })
    }

    fn encode(&self, options: &CompileOptions) -> Vec<u8> {
        let own = [Vec::from_iter(self.devices.iter().map(|device| device.id))];
        let hosts = if options.hosts > 1 {
            &self.hosts[..]
        } else {
            &own
        };
        compile_options::encode(
            options,
            hosts
                .iter()
                .flat_map(|ids| options.devices.iter().map(|&at| ids[at])),
        )
    }

    fn load(&self, module: &[u8], options: &CompileOptions) -> Result<PluginExecutable> {
        super::release_idle_memory();
        match &self.for_cuda {
            Some(compiler) => compiler.compile(options, |options| self.load_once(module, options)),
            None => self.load_once(module, options),
        }
    }

    fn load_once(&self, module: &[u8], options: &CompileOptions) -> Result<PluginExecutable> {
        let program = program(module);
        let encoded = self.encode(options);
        let args = PJRT_Client_Compile_Args {
            client: self.connection.client,
            program: &program,
            compile_options: encoded.as_ptr(),
            compile_options_size: encoded.len(),
            ..Default::default()
        };
        // SAFETY: the program and options outlive the call, and the executable is handed to us.
        unsafe {
            let loaded = self
                .connection
                .api
                .call("compile the program", args)?
                .executable;
            PluginExecutable::new(self.connection.clone(), loaded, &options.devices)
        }
    }
}

fn wrong_platform(path: &Path, found: &str, wanted: Option<Platform>) -> Error {
    let wanted = wanted.map_or("cpu, cuda or tpu".to_owned(), |platform| {
        platform.to_string()
    });
    unavailable(
        format!(
            "{} is a plugin for {found}, not for {wanted}",
            path.display()
        ),
        format!("set TRAXEL_PLUGIN to a plugin for {wanted}"),
    )
}

impl Backend for PluginClient {
    fn platform(&self) -> Platform {
        self.platform
    }

    fn version(&self) -> String {
        self.version.clone()
    }

    fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    fn has_custom_calls(&self) -> bool {
        self.has_custom_calls
    }

    fn hosts(&self) -> usize {
        let are_alike = self.hosts.iter().all(|ids| ids.len() == self.devices.len());
        if are_alike { self.hosts.len() } else { 1 }
    }

    fn copy(&self, buffer: &dyn RawBuffer, _: &Shape, device: usize) -> Result<Box<dyn RawBuffer>> {
        let buffer = downcast::<PluginBuffer>(buffer).handle;
        let dst_device = self.connection.devices[device];
        let args = PJRT_Buffer_CopyToDevice_Args {
            buffer,
            dst_device,
            ..Default::default()
        };
        // SAFETY: the buffer and the device are alive, and the copy is handed to us.
        unsafe {
            let copy = self
                .connection
                .api
                .call("copy between devices", args)?
                .dst_buffer;
            Ok(Box::new(PluginBuffer::new(self.connection.clone(), copy)))
        }
    }

    fn upload(&self, shape: &Shape, from: HostBytes, device: usize) -> Result<Box<dyn RawBuffer>> {
        let connection = &self.connection;
        // Bytes that are only lent are first copied aside, on this thread. On the CPU that is the
        // whole upload.
        let owner = from.owner.filter(|_| self.platform != Platform::Cpu);
        let dims: Vec<_> = shape.dims.iter().map(|&dim| dim as i64).collect();
        let args = PJRT_Client_BufferFromHostBuffer_Args {
            client: connection.client,
            data: from.bytes.as_ptr(),
            r#type: buffer_type(shape.element_type),
            dims: dims.as_ptr(),
            num_dims: dims.len(),
            host_buffer_semantics: match owner {
                Some(_) => IMMUTABLE_UNTIL_TRANSFER_COMPLETES,
                None => IMMUTABLE_ONLY_DURING_CALL,
            },
            device: connection.devices[device],
            ..Default::default()
        };
        // SAFETY: the bytes have the shape's size. They are read only during the call, or else
        // their owner is kept until the event. The event and the buffer are handed to us.
        unsafe {
            let made = connection.api.call("copy an array to the device", args)?;
            let read = Event::new(connection.clone(), made.done_with_host_buffer);
            if let Some(owner) = owner {
                read.keep_until_then(owner.clone());
            }
            Ok(Box::new(PluginBuffer::new(connection.clone(), made.buffer)))
        }
    }

    fn compile(
        &self,
        module: &[u8],
        signature: &Signature,
        options: &CompileOptions,
    ) -> Result<Box<dyn RawExecutable>> {
        let executable = self.load(module, options)?;
        if executable.outputs != signature.results.len() {
            return Err(invalid_module("its root does not match its signature"));
        }
        Ok(Box::new(executable))
    }

    fn dry_run(&self, module: &[u8], options: &CompileOptions) -> Result<()> {
        self.load(module, options).map(drop)
    }

    fn device_memory(&self, device: usize) -> DeviceMemory {
        let device = self.connection.devices[device];
        let args = PJRT_Device_MemoryStats_Args {
            device,
            ..Default::default()
        };
        // SAFETY: the device lives as long as the client.
        let stats = unsafe { self.connection.api.call("measure memory", args) };
        let bytes = |is_set: bool, bytes: i64| is_set.then_some(bytes.max(0) as u64);
        stats.map_or_else(
            |_| DeviceMemory::default(),
            |stats| DeviceMemory {
                free: bytes(
                    stats.bytes_limit_is_set,
                    stats.bytes_limit - stats.bytes_in_use,
                ),
                peak: bytes(stats.peak_bytes_in_use_is_set, stats.peak_bytes_in_use),
            },
        )
    }

    fn capability(&self) -> Option<[i32; 2]> {
        self.machine.as_ref()?.capability()
    }

    fn cusolver(&self) -> Option<Result<[i32; 3]>> {
        self.machine.as_ref().map(cuda::Machine::cusolver)
    }

    fn loader(&self) -> Option<&dyn Loader> {
        Some(self)
    }

    fn profile(&self) -> Result<Option<Profiler>> {
        super::profiler::start(self.connection.api)
    }
}

impl Loader for PluginClient {
    fn identity(&self) -> &str {
        &self.identity
    }

    fn reload(&self, bytes: &[u8], options: &CompileOptions) -> Result<Box<dyn RawExecutable>> {
        let encoded = self.encode(options);
        let args = PJRT_Executable_DeserializeAndLoad_Args {
            client: self.connection.client,
            serialized_executable: bytes.as_ptr(),
            serialized_executable_size: bytes.len(),
            overridden_serialized_compile_options: encoded.as_ptr(),
            overridden_serialized_compile_options_size: encoded.len(),
            ..Default::default()
        };
        // SAFETY: the bytes and options outlive the call, and the executable is handed to us.
        unsafe {
            let loaded = self
                .connection
                .api
                .call("load a program", args)?
                .loaded_executable;
            Ok(Box::new(PluginExecutable::new(
                self.connection.clone(),
                loaded,
                &options.devices,
            )?))
        }
    }
}
