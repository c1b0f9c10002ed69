//! The flags that say where a command runs, and `traxel devices`, which shows what they find.

use anyhow::Result;
use traxel::devices::{Backend, Driver, Platform};
use traxel::{Config, Kernels, Precision};

use crate::bad_flags;
use crate::output::{Device, Event, Output};
use crate::parsers::{PRECISIONS, one_of, positive};

/// More than any machine has, and few enough to list.
const MAX_DEVICES: usize = 1 << 16;

#[derive(clap::Args)]
#[command(next_help_heading = "Devices")]
pub struct DeviceFlags {
    /// cpu, cuda or tpu [default: TRAXEL_PLATFORM, else what TRAXEL_PLUGIN drives, else cpu]
    #[arg(long)]
    pub platform: Option<Platform>,
    /// plugin or xla-rs [default: TRAXEL_DRIVER, else plugin]
    #[arg(long)]
    driver: Option<Driver>,
    /// How many devices share each batch; on a CPU they are virtual [default: 1]
    #[arg(long, value_name = "N", value_parser = positive, allow_negative_numbers = true)]
    devices: Option<usize>,
    /// Which devices, such as 0,2
    #[arg(
        long,
        value_name = "IDS",
        value_delimiter = ',',
        allow_negative_numbers = true
    )]
    device_ids: Vec<u16>,
    /// How a CPU computes convolutions [default: the fastest]
    #[arg(long, value_name = "HOW")]
    convolutions: Option<Method>,
    /// How far f32 may be rounded in products and convolutions [default: f32, or tf32 for quantised weights]
    #[arg(long, value_parser = one_of(PRECISIONS))]
    pub precision: Option<Precision>,
    /// Make a GPU give the same bits in every run, which is slower
    #[arg(long, value_name = "BOOL", num_args = 0..=1)]
    #[arg(require_equals = true, default_missing_value = "true")]
    deterministic: Option<bool>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Method {
    /// traxel's kernels, with gradients that round a little more
    Winograd,
    /// traxel's kernel, as plain sums
    Direct,
    /// XLA alone, with none of traxel's kernels
    Xla,
}

impl DeviceFlags {
    /// The devices to run on.
    pub fn ids(&self) -> Result<Vec<usize>> {
        match (self.devices, self.device_ids.len()) {
            (Some(count @ MAX_DEVICES..), _) => Err(bad_flags(
                format!("there are not {count} devices"),
                "lower --devices; a CPU has up to 256",
            )),
            (count, 0) => Ok((0..count.unwrap_or(1)).collect()),
            (Some(count), listed) if count != listed => Err(bad_flags(
                format!("--devices is {count}, but --device-ids lists {listed}"),
                "pass only one of the two",
            )),
            _ => Ok(self.device_ids.iter().map(|&id| id.into()).collect()),
        }
    }

    pub fn is_deterministic(&self) -> bool {
        self.deterministic == Some(true)
    }

    /// Records the choice for the driver's first use, and starts nothing.
    pub fn configure(&self) -> Result<()> {
        let mut config = Config::new()
            .cpu_devices(self.highest()? + 1)
            .all_gpus(!self.device_ids.is_empty())
            .precision(self.precision.unwrap_or_default())
            .deterministic(self.is_deterministic());
        if let Some(driver) = self.driver {
            config = config.driver(driver);
        }
        if let Some(platform) = self.platform {
            config = config.platform(platform);
        }
        if let Some(method) = self.convolutions {
            config = config.kernels(match method {
                Method::Winograd => Kernels::All,
                Method::Direct => Kernels::NoWinograd,
                Method::Xla => Kernels::Off,
            });
        }
        Ok(traxel::configure(config)?)
    }

    /// Starts the driver, and checks that it has the devices.
    pub fn connect(&self) -> Result<Backend> {
        let backend = traxel::backend()?;
        let highest = self.highest()?;
        let platform = backend.platform();
        let count = backend.devices().len();
        if highest >= count {
            return Err(bad_flags(
                format!("there is no device {highest}: {platform} has {count}, numbered from 0"),
                "`traxel devices` lists them",
            ));
        }
        Ok(backend)
    }

    /// Whether the flags and the variables leave programs on the CPU. It starts no driver.
    pub fn names_no_accelerator(&self) -> bool {
        let named = self.platform.or_else(|| Config::new().named_platform());
        named.is_none_or(|platform| platform == Platform::Cpu)
    }

    fn highest(&self) -> Result<usize> {
        Ok(self.ids()?.into_iter().max().unwrap_or(0))
    }
}

pub fn run(flags: &DeviceFlags, output: Output) -> Result<()> {
    flags.configure()?;
    let backend = flags.connect()?;
    let devices = backend.devices().iter().enumerate();
    output.emit(&Event::Devices {
        platform: backend.platform().to_string(),
        driver: backend.driver().to_string(),
        version: backend.version(),
        devices: devices
            .map(|(id, device)| Device {
                id,
                kind: device.kind.clone(),
            })
            .collect(),
    })
}
