//! The choices a caller makes: which driver and platform, and how to compile.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use traxel_base::Variable;

use crate::error::bad_input;
use crate::{Error, Result};

/// The way XLA gets into the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Driver {
    /// A PJRT plugin, opened at run time.
    Plugin,
    /// The library that the `xla` crate links. Needs the cargo feature `xla-rs`.
    XlaRs,
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Plugin => "plugin",
            Self::XlaRs => "xla-rs",
        })
    }
}

impl FromStr for Driver {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "plugin" => Ok(Self::Plugin),
            "xla-rs" => Ok(Self::XlaRs),
            _ => Err(bad_input(
                format!("there is no driver named `{name}`"),
                "use `plugin` or `xla-rs`",
            )),
        }
    }
}

/// The kind of hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Platform {
    /// The host's processors.
    Cpu,
    /// NVIDIA GPUs.
    Cuda,
    /// Google TPUs.
    Tpu,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Tpu => "tpu",
        })
    }
}

impl FromStr for Platform {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda),
            "tpu" => Ok(Self::Tpu),
            _ => Err(bad_input(
                format!("there is no platform named `{name}`"),
                "use `cpu`, `cuda` or `tpu`",
            )),
        }
    }
}

/// Where a [`Client`](crate::Client) runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ClientOptions {
    driver: Option<Driver>,
    pub(crate) platform: Option<Platform>,
    pub(crate) cpu_devices: Option<usize>,
    pub(crate) all_gpus: bool,
}

impl ClientOptions {
    /// The default is `TRAXEL_DRIVER`, else the plugin.
    pub fn driver(self, driver: Driver) -> Self {
        Self {
            driver: Some(driver),
            ..self
        }
    }

    /// The default is `TRAXEL_PLATFORM`, else what the plugin in `TRAXEL_PLUGIN` drives, else the
    /// CPU.
    pub fn platform(self, platform: Platform) -> Self {
        Self {
            platform: Some(platform),
            ..self
        }
    }

    /// How many virtual devices the CPU platform has; one by default. Other platforms ignore it.
    pub fn cpu_devices(self, count: usize) -> Self {
        Self {
            cpu_devices: Some(count),
            ..self
        }
    }

    /// Whether an MPI rank opens all its host's GPUs, and not only its share.
    pub fn all_gpus(self, all_gpus: bool) -> Self {
        Self { all_gpus, ..self }
    }

    /// The platform, if the caller or the environment names one.
    pub fn named_platform(&self) -> Option<Platform> {
        self.chosen_platform().ok().flatten()
    }

    pub(crate) fn chosen_platform(&self) -> Result<Option<Platform>> {
        if self.platform.is_some() {
            return Ok(self.platform);
        }
        Variable::Platform.parse(
            "a platform",
            "set it to `cpu`, `cuda` or `tpu`, or unset it",
        )
    }

    pub(crate) fn chosen_driver(&self) -> Result<Driver> {
        if let Some(driver) = self.driver {
            return Ok(driver);
        }
        let named =
            Variable::Driver.parse("a driver", "set it to `plugin` or `xla-rs`, or unset it")?;
        Ok(named.unwrap_or(Driver::Plugin))
    }
}

/// The value of one of XLA's debug options.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OptionValue {
    /// For a switch.
    Bool(bool),
    /// For a number.
    Int(i64),
    /// For text, or the name of an enum's value.
    String(String),
}

impl From<bool> for OptionValue {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<i32> for OptionValue {
    fn from(value: i32) -> Self {
        Self::Int(value.into())
    }
}

impl From<&str> for OptionValue {
    fn from(value: &str) -> Self {
        Self::String(value.to_owned())
    }
}

impl From<String> for OptionValue {
    fn from(value: String) -> Self {
        Self::String(value)
    }
}

/// How one module is compiled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct CompileOptions {
    pub(crate) devices: Vec<usize>,
    pub(crate) hosts: usize,
    /// Set for partitions.
    pub(crate) free_results: Option<Vec<bool>>,
    pub(crate) xla_options: BTreeMap<String, OptionValue>,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self {
            devices: vec![0],
            hosts: 1,
            free_results: None,
            xla_options: BTreeMap::new(),
        }
    }
}

impl CompileOptions {
    /// Runs one replica on each of these devices, in this order. The default is `[0]`.
    pub fn devices(self, devices: &[usize]) -> Self {
        Self {
            devices: devices.to_vec(),
            ..self
        }
    }

    /// Runs as many on the same devices of each of so many hosts. See
    /// [`Client::spans_hosts`](crate::Client::spans_hosts).
    pub fn hosts(self, hosts: usize) -> Self {
        Self { hosts, ..self }
    }

    /// Has XLA cut the module up among the devices, and choose the sharding of each result that is
    /// flagged.
    pub fn partitioned(self, free_results: &[bool]) -> Self {
        Self {
            free_results: Some(free_results.into()),
            ..self
        }
    }

    /// Sets one of XLA's debug options, such as `xla_cpu_enable_fast_math`, for this compilation.
    /// A name that the driver's version of XLA does not know fails the compilation.
    pub fn xla_option(mut self, name: impl Into<String>, value: impl Into<OptionValue>) -> Self {
        self.xla_options.insert(name.into(), value.into());
        self
    }

    /// Has a GPU's compiler time every op itself, and not divide that among the job's processes.
    pub(crate) fn apart(self) -> Self {
        self.xla_option("xla_gpu_shard_autotuning", false)
    }

    /// Adds to an option that is a list. XLA ignores the entries that it does not know, so any
    /// version accepts them.
    pub(crate) fn listing(self, name: &str, entry: &str) -> Self {
        let list = match self.xla_options.get(name) {
            Some(OptionValue::String(others)) => format!("{others},{entry}"),
            _ => entry.to_owned(),
        };
        self.xla_option(name, list)
    }
}
