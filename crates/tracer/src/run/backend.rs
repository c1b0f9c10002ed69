//! The one client of the process, started on first use.

use crate::{DeviceInfo, DeviceOp, Driver, Error, ErrorKind, Gpu, Platform, Precision, Result};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use traxel_base::{Variable, notice};
use traxel_lowering::{Kernels, Libraries, Target};
use traxel_runtime::{Client, ClientOptions, has_fast_kernels, slow_build_note};

/// Where programs run. Pass it to [`configure`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Config {
    client: ClientOptions,
    kernels: Option<Kernels>,
    precision: Precision,
    deterministic: bool,
    without_cudnn: bool,
    debug_nans: bool,
}

impl Config {
    /// The defaults: one CPU device.
    pub fn new() -> Config {
        Config::default()
    }

    /// The default is `TRAXEL_DRIVER`, else the plugin, whichever cargo features are on.
    pub fn driver(self, driver: Driver) -> Config {
        Config {
            client: self.client.driver(driver),
            ..self
        }
    }

    /// The default is `TRAXEL_PLATFORM`, else what the plugin in `TRAXEL_PLUGIN` drives, else the
    /// CPU.
    pub fn platform(self, platform: Platform) -> Config {
        Config {
            client: self.client.platform(platform),
            ..self
        }
    }

    /// How many virtual devices the CPU platform has, for `pmap`.
    pub fn cpu_devices(self, count: usize) -> Config {
        Config {
            client: self.client.cpu_devices(count),
            ..self
        }
    }

    /// Makes an MPI rank open all its host's GPUs. By default it opens only its share of them,
    /// and numbers those from 0.
    pub fn all_gpus(self, all_gpus: bool) -> Config {
        Config {
            client: self.client.all_gpus(all_gpus),
            ..self
        }
    }

    /// Which of traxel's kernels the CPU uses. The default is [`Kernels::All`], or [`Kernels::Off`]
    /// in a build that does not optimise them and on a processor without AVX2 or NEON. Naming
    /// `Kernels::Off` also keeps a GPU from calling cuSOLVER.
    pub fn kernels(self, kernels: Kernels) -> Config {
        Config {
            kernels: Some(kernels),
            ..self
        }
    }

    /// The precision of products and convolutions outside
    /// [`with_precision`](crate::with_precision).
    pub fn precision(self, precision: Precision) -> Config {
        Config { precision, ..self }
    }

    /// Makes a GPU give the same bits in every run, as a CPU does, at some cost in speed. A run
    /// that must resume exactly needs it.
    pub fn deterministic(self, deterministic: bool) -> Config {
        Config {
            deterministic,
            ..self
        }
    }

    /// Whether a GPU's attention in `f16` or `bf16` goes to cuDNN, which stores no scores. By
    /// default it does, on an A100 or a later GPU.
    pub fn cudnn_attention(self, cudnn_attention: bool) -> Config {
        Config {
            without_cudnn: !cudnn_attention,
            ..self
        }
    }

    /// Makes the first op that gives a NaN fail, and name its line, in compiled programs and
    /// derivatives too. They run many times slower. `TRAXEL_DEBUG_NANS=1` does the same.
    pub fn debug_nans(self, debug_nans: bool) -> Config {
        Config { debug_nans, ..self }
    }

    /// The platform that [`Config::platform`] or else `TRAXEL_PLATFORM` names, if either does. This
    /// starts no driver.
    pub fn named_platform(&self) -> Option<Platform> {
        self.client.named_platform()
    }
}

static CONFIG: Mutex<Option<Config>> = Mutex::new(None);
/// The configured precision's place in `PRECISIONS`, which every call reads and so needs no lock
/// for.
static PRECISION: AtomicUsize = AtomicUsize::new(0);
const PRECISIONS: [Precision; 3] = [Precision::F32, Precision::Tf32, Precision::Bf16];
static DEBUG_NANS: AtomicBool = AtomicBool::new(false);
static CLIENT: OnceLock<Client> = OnceLock::new();

/// Chooses where programs run. Call it before the first op; after that it accepts only the
/// configuration already in use. It starts nothing: [`backend`] or the first op does.
pub fn configure(config: Config) -> Result<()> {
    let mut current = CONFIG.lock();
    if CLIENT.get().is_some() && current.clone().unwrap_or_default() != config {
        return Err(Error::new(
            ErrorKind::Input,
            "traxel has already started with other settings",
        )
        .help("call `configure` once, before the first op, `compile` or `explain`"));
    }
    PRECISION.store(config.precision as usize, Relaxed);
    DEBUG_NANS.store(config.debug_nans, Relaxed);
    *current = Some(config);
    Ok(())
}

pub(crate) fn precision() -> Precision {
    PRECISIONS[PRECISION.load(Relaxed)]
}

pub(crate) fn debugs_nans() -> bool {
    static ASKED: LazyLock<bool> = LazyLock::new(|| Variable::DebugNans.is_on());
    *ASKED || DEBUG_NANS.load(Relaxed)
}

/// The driver, platform and devices in use.
#[derive(Clone, Copy, Debug)]
pub struct Backend(&'static Client);

/// Starts the driver, unless it has started. The first start ever downloads the CPU plugin.
pub fn backend() -> Result<Backend> {
    client().map(Backend)
}

impl Backend {
    /// How XLA got into the process.
    pub fn driver(&self) -> Driver {
        self.0.driver()
    }

    /// The kind of hardware.
    pub fn platform(&self) -> Platform {
        self.0.platform()
    }

    /// The driver's version of XLA, for people to read.
    pub fn version(&self) -> String {
        self.0.version()
    }

    /// The devices. Other calls name one by its index here.
    pub fn devices(&self) -> &'static [DeviceInfo] {
        self.0.devices()
    }

    /// The most bytes that a device has held, if that is known. For a CPU it is the most that this
    /// whole process has held.
    pub fn peak_memory(&self, device: usize) -> Option<u64> {
        self.0.peak_memory(device)
    }

    /// Starts to record the ops that the devices run, if the plugin has a profiler. Those for GPUs
    /// and TPUs do, and the CPU's does not.
    pub fn profile(&self) -> Result<Option<Profiler>> {
        Ok(self.0.profile()?.map(Profiler))
    }
}

/// A recording from [`Backend::profile`], which runs until this is finished or dropped.
pub struct Profiler(traxel_runtime::Profiler);

impl std::fmt::Debug for Profiler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Profiler").finish_non_exhaustive()
    }
}

impl Profiler {
    /// Ends the recording.
    pub fn finish(self) -> Result<Vec<DeviceOp>> {
        self.0.finish()
    }
}

/// Whether the driver has started, or could without a download.
pub(crate) fn is_at_hand() -> bool {
    CLIENT.get().is_some() || config().client.needs_no_download()
}

fn config() -> Config {
    CONFIG.lock().clone().unwrap_or_default()
}

pub(super) fn client() -> Result<&'static Client> {
    if let Some(client) = CLIENT.get() {
        return Ok(client);
    }
    let config = CONFIG.lock();
    if let Some(client) = CLIENT.get() {
        return Ok(client);
    }
    let Config {
        client: options,
        kernels,
        ..
    } = config.clone().unwrap_or_default();
    let client = Client::new(&options)?;
    let wants_kernels = client.platform() == Platform::Cpu && kernels != Some(Kernels::Off);
    if wants_kernels && let Some(note) = slow_build_note() {
        notice(note);
    }
    Ok(CLIENT.get_or_init(|| client))
}

/// Starts no client, so that programs can be printed with no driver at hand.
pub(super) fn current_target() -> Target {
    match CLIENT
        .get()
        .map(Client::platform)
        .or_else(|| config().client.named_platform())
    {
        Some(Platform::Cpu) | None => Target::Cpu,
        Some(Platform::Tpu) => Target::Tpu,
        Some(_) => Target::Gpu,
    }
}

/// What to lower for.
pub(super) fn lowering_options() -> traxel_lowering::Options {
    let native = has_fast_kernels() && CLIENT.get().is_none_or(Client::has_custom_calls);
    let fastest = if native { Kernels::All } else { Kernels::Off };
    let Config {
        kernels,
        deterministic,
        ..
    } = config();
    traxel_lowering::Options::new(current_target())
        .kernels(kernels.unwrap_or(fastest))
        .deterministic(deterministic)
}

/// Those that a program may call on GPUs of this model, or else on the client's.
pub(super) fn libraries(gpu: Option<Gpu>) -> Libraries {
    let Config {
        kernels,
        without_cudnn,
        ..
    } = config();
    let capability = match (gpu, CLIENT.get()) {
        (None, Some(client)) => client.compute_capability(),
        // A program that is only printed is shown as for an H100.
        _ => Some(gpu.unwrap_or(Gpu::H100).compute_capability()),
    };
    // A search for NaNs looks at each plain op.
    capability
        .filter(|_| !debugs_nans())
        .map_or_else(Libraries::default, |capability| Libraries {
            cudnn: !without_cudnn,
            cusolver: kernels != Some(Kernels::Off),
            capability,
            ..Libraries::default()
        })
}
