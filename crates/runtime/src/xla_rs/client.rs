//! The `xla` crate's client, with the options and reports that it lacks added through XLA's flags.

use std::collections::BTreeMap;

use traxel_base::Variable;
use xla::{PjRtClient, PjRtLoadedExecutable, XlaComputation};

use super::executable::XlaExecutable;
use super::{buffer, buffer_assignment, failed, flags, guards, handlers, hlo};
use crate::backend::{Backend, HostBytes, RawBuffer, RawExecutable, downcast};
use crate::dump::Dump;
use crate::error::unavailable;
use crate::plugin::find_accelerator;
use crate::shape::Shape;
use crate::signature::Signature;
use crate::{ClientOptions, CompileOptions, DeviceInfo, OptionValue, Platform, Result};

pub struct XlaClient {
    client: PjRtClient,
    platform: Platform,
    devices: Vec<DeviceInfo>,
    has_custom_calls: bool,
}

impl XlaClient {
    pub fn new(options: &ClientOptions) -> Result<Self> {
        let platform = options.platform.unwrap_or(Platform::Cpu);
        let client = match platform {
            Platform::Cpu => cpu(options.cpu_devices.unwrap_or(1))?,
            Platform::Cuda | Platform::Tpu => flags::unchanged(|| accelerator(platform))?,
        };
        let devices = client.addressable_devices().into_iter();
        let devices = devices.map(|device| DeviceInfo {
            id: device.id(),
            kind: device.kind(),
        });
        let has_custom_calls = platform == Platform::Cpu && handlers::register();
        Ok(Self {
            devices: devices.collect(),
            client,
            platform,
            has_custom_calls,
        })
    }

    fn load(&self, module: &[u8], options: &CompileOptions) -> Result<PjRtLoadedExecutable> {
        flags::with(&guards::guard(module, options).xla_options, || {
            let computation = XlaComputation::from_proto(&hlo::parse(module)?);
            let loaded = self
                .client
                .compile_replicated(&computation, options.devices.len());
            loaded.map_err(failed("compile the program"))
        })
    }
}

fn cpu(devices: usize) -> Result<PjRtClient> {
    let count = (
        "xla_force_host_platform_device_count".to_owned(),
        OptionValue::Int(devices as i64),
    );
    flags::with(&BTreeMap::from([count]), || {
        PjRtClient::cpu().map_err(failed("start"))
    })
}

fn accelerator(platform: Platform) -> Result<PjRtClient> {
    let installed = crate::installed_plugin(platform).map(|_| find_accelerator(platform));
    let named = Variable::Plugin.get().map(|path| Ok(path.into()));
    let client = match named.or(installed).transpose()? {
        Some(path) => PjRtClient::plugin(&platform.to_string(), path),
        None if platform == Platform::Tpu => PjRtClient::tpu(1),
        // Up to this share of the GPU's memory, taken as it is needed.
        None => PjRtClient::gpu(0.9, false),
    };
    let found = client
        .map_err(|error| failed("start")(error).to_string())
        .and_then(|client| match client.platform_name() {
            name if name == platform.to_string() => Ok(client),
            name => Err(format!("it found only {name}")),
        });
    found.map_err(|cause| {
        unavailable(
            format!("the xla-rs driver cannot use {platform}: {cause}"),
            format!(
                "check that the machine has one, run `traxel plugin install {platform}` and use \
                 the driver `plugin`; an xla-rs built from TensorFlow's wheel loads no plugins"
            ),
        )
    })
}

/// Whether the user has asked XLA for a dump of their own.
fn user_dumps(options: &CompileOptions) -> bool {
    options
        .xla_options
        .keys()
        .any(|name| name.starts_with("xla_dump"))
        || std::env::var("XLA_FLAGS").is_ok_and(|flags| flags.contains("xla_dump"))
}

impl Backend for XlaClient {
    fn platform(&self) -> Platform {
        self.platform
    }

    fn version(&self) -> String {
        let build = self.client.platform_version();
        format!(
            "xla-rs 0.5 ({})",
            build.split_whitespace().collect::<Vec<_>>().join(" ")
        )
    }

    fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    fn has_custom_calls(&self) -> bool {
        self.has_custom_calls
    }

    fn upload(&self, shape: &Shape, from: HostBytes, device: usize) -> Result<Box<dyn RawBuffer>> {
        let bytes = from.bytes;
        let element_type = buffer::element_type(shape.element_type);
        let device = &self.client.addressable_devices()[device];
        let made =
            self.client
                .buffer_from_host_raw_bytes(element_type, bytes, &shape.dims, Some(device));
        Ok(Box::new(
            made.map_err(failed("copy an array to the device"))?,
        ))
    }

    fn copy(
        &self,
        raw: &dyn RawBuffer,
        shape: &Shape,
        device: usize,
    ) -> Result<Box<dyn RawBuffer>> {
        Ok(Box::new(buffer::copy(
            &self.client,
            downcast(raw),
            shape.element_type,
            device,
        )?))
    }

    fn compile(
        &self,
        module: &[u8],
        signature: &Signature,
        options: &CompileOptions,
    ) -> Result<Box<dyn RawExecutable>> {
        // Memory statistics come from a dump, and a compilation can dump to only one place.
        if user_dumps(options) {
            self.load(module, options)?;
        }
        let dump = Dump::new()?;
        let loaded = self.load(module, &dump.capture(options))?;
        let plan = dump.read("after_optimizations-buffer-assignment.txt");
        let memory = plan.and_then(|plan| buffer_assignment::memory(&plan));
        Ok(Box::new(XlaExecutable::new(
            loaded,
            signature,
            &options.devices,
            memory,
        )))
    }

    fn dry_run(&self, module: &[u8], options: &CompileOptions) -> Result<()> {
        self.load(module, options).map(drop)
    }
}
