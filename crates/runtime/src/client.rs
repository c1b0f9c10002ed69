//! The connection to a platform's devices: uploads data and compiles modules.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use tracing::field::Empty;
use traxel_base::memory;
use traxel_hlo::HloModuleProto;

use crate::backend::{DeviceInfo, HostBytes, RawExecutable};
use crate::cache::{Agreement, Cache, Key, Stamp, agree};
use crate::dump::Dump;
use crate::error::{bad_input, bad_request};
use crate::in_flight::Window;
use crate::peers::PEERS;
use crate::session::Session;
use crate::signature::Signature;
use crate::{
    Buffer, ClientOptions, CompileOptions, DType, Driver, Error, Executable, Platform, Profiler,
    Result, log, nvidia, plugin,
};

/// XLA starts threads for each virtual device, and aborts when the system refuses one.
const MAX_CPU_DEVICES: usize = 256;

/// A platform's devices, through one driver. Clones share them.
#[derive(Clone)]
pub struct Client(Arc<Session>);

impl ClientOptions {
    /// Whether a client could start without a download.
    pub fn needs_no_download(&self) -> bool {
        let uses_plugin = matches!(self.chosen_driver(), Ok(Driver::Plugin));
        !uses_plugin || plugin::is_at_hand(self.named_platform().unwrap_or(Platform::Cpu))
    }
}

impl Client {
    /// Starts a client. The plugin driver downloads the CPU plugin the first time.
    pub fn new(options: &ClientOptions) -> Result<Self> {
        if let Some(count) = options
            .cpu_devices
            .filter(|n| !(1..=MAX_CPU_DEVICES).contains(n))
        {
            return Err(bad_input(
                format!("cannot make {count} CPU devices"),
                format!("ask for 1 to {MAX_CPU_DEVICES}"),
            ));
        }
        memory::user_limit()?;
        let mut options = options.clone();
        options.platform = options.chosen_platform()?;
        let driver = options.chosen_driver()?;
        let cache = Cache::from_environment()?;
        let _span = tracing::info_span!(target: "traxel", "start", %driver).entered();
        let backend = match driver {
            Driver::Plugin => plugin::connect(&options)?,
            #[cfg(feature = "xla-rs")]
            Driver::XlaRs => crate::xla_rs::connect(&options)?,
            #[cfg(not(feature = "xla-rs"))]
            Driver::XlaRs => {
                return Err(crate::error::unavailable(
                    "this build of traxel does not have the xla-rs driver",
                    "run `scripts/setup-xla-rs` and build with `--features xla-rs`, or use the \
                     driver `plugin`",
                ));
            }
        };
        if cache.is_some() && backend.loader().is_none() {
            log(format_args!(
                "the {driver} driver cannot use the compile cache"
            ));
        }
        let is_hidden = std::env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|it| it.is_empty());
        let is_unasked = options.platform.is_none() && backend.platform() == Platform::Cpu;
        if is_unasked && !is_hidden && nvidia::is_listed_in("/dev".as_ref()) {
            eprintln!(
                "note: this runs on the CPU, and the machine has an NVIDIA GPU. To use it, pass \
                 `--platform cuda` or set TRAXEL_PLATFORM=cuda; naming `cpu` hides this note"
            );
        }
        Ok(Self(Arc::new(Session {
            driver,
            window: Window::default(),
            backend,
            cache,
        })))
    }

    /// The driver in use.
    pub fn driver(&self) -> Driver {
        self.0.driver
    }

    /// The platform in use.
    pub fn platform(&self) -> Platform {
        self.0.backend.platform()
    }

    /// What the driver knows of its version of XLA, for people to read.
    pub fn version(&self) -> String {
        self.0.backend.version()
    }

    /// Whether programs can call traxel's own code: host callbacks, and the kernels.
    pub fn has_custom_calls(&self) -> bool {
        self.0.backend.has_custom_calls()
    }

    /// The compute capability of its oldest NVIDIA GPU, if the driver can tell.
    pub fn compute_capability(&self) -> Option<[i32; 2]> {
        self.0.backend.capability()
    }

    /// Makes programs able to call cuSOLVER, and gives its version.
    pub fn load_cusolver(&self) -> Result<[i32; 3]> {
        self.0.backend.cusolver().unwrap_or_else(|| {
            Err(
                Error::unsupported(format!("the {} driver cannot call cuSOLVER", self.driver()))
                    .help("use the driver `plugin`"),
            )
        })
    }

    /// What any process has [remembered](Client::remember) of a topic, with this plugin, these
    /// kinds of device and these libraries.
    pub fn recall(&self, topic: &str) -> Option<Vec<u8>> {
        let (cache, key) = self.entry_for(topic)?;
        cache.read(&key)
    }

    /// Keeps a finding about this machine in the compile cache, if there is one.
    pub fn remember(&self, topic: &str, finding: &[u8]) {
        if let Some((cache, key)) = self.entry_for(topic) {
            cache.write(&key, finding);
        }
    }

    fn entry_for(&self, topic: &str) -> Option<(&Cache, Key)> {
        let about = format!("{} {topic}", self.0.backend.loader()?.identity());
        Some((
            self.0.cache.as_ref()?,
            Key::new(&about, &[], &CompileOptions::default())?,
        ))
    }

    /// The devices that this process can use. Other calls name one by its index here.
    pub fn devices(&self) -> &[DeviceInfo] {
        self.0.backend.devices()
    }

    /// Whether XLA's own collectives reach the same devices of so many processes.
    pub fn spans_hosts(&self, count: usize) -> bool {
        count == 1 || self.0.backend.hosts() == count
    }

    /// Copies a row-major array to a device.
    pub fn upload(
        &self,
        element_type: DType,
        dims: &[usize],
        bytes: &[u8],
        device: usize,
    ) -> Result<Buffer> {
        Buffer::upload(
            &self.0,
            element_type,
            dims,
            HostBytes { bytes, owner: None },
            device,
        )
    }

    /// Copies a part of shared bytes to a device. An accelerator reads them after this has
    /// returned.
    pub fn upload_shared(
        &self,
        element_type: DType,
        dims: &[usize],
        (whole, part): (&Arc<[u8]>, Range<usize>),
        device: usize,
    ) -> Result<Buffer> {
        let outside = || bad_request("the part to upload lies outside its array");
        let bytes = whole.get(part).ok_or_else(outside)?;
        let from = HostBytes {
            bytes,
            owner: Some(whole),
        };
        Buffer::upload(&self.0, element_type, dims, from, device)
    }

    /// Compiles a serialised `HloModuleProto` that takes arrays and returns a tuple of arrays.
    /// A module that any process has compiled before comes from the cache on disk.
    pub fn compile(&self, module: &[u8], options: &CompileOptions) -> Result<Executable> {
        let mut signature = self.check_compilation(module, options)?;
        let span =
            tracing::info_span!(target: "traxel", "compile", name = signature.name, cached = Empty);
        let (raw, cached) = span.in_scope(|| self.load_or_compile(module, &signature, options))?;
        span.record("cached", cached);
        if options.free_results.is_some() {
            signature = signature.partitioned(&raw.compiled_module()?, options.devices.len())?;
        }
        Ok(Executable::new(
            raw,
            cached,
            signature,
            options.devices.clone(),
            self.0.clone(),
        ))
    }

    /// The executable, and whether it came from the cache.
    fn load_or_compile(
        &self,
        module: &[u8],
        signature: &Signature,
        options: &CompileOptions,
    ) -> Result<(Box<dyn RawExecutable>, bool)> {
        let Session { backend, cache, .. } = &*self.0;
        let entry = cache
            .as_ref()
            .zip(backend.loader())
            .and_then(|(cache, loader)| {
                Some((cache, loader, Key::new(loader.identity(), module, options)?))
            });
        let loaded = entry.as_ref().and_then(|(cache, loader, key)| {
            let bytes = cache.read(key)?;
            let (bytes, &stamp): (_, &Stamp) = bytes.split_last_chunk()?;
            let again = |error: &Error| {
                log(format_args!(
                    "`{}` is compiled again: {error}",
                    signature.name
                ));
            };
            Some((
                loader.reload(bytes, options).inspect_err(again).ok()?,
                stamp,
            ))
        });

        let agreement = match PEERS.get().filter(|_| options.hosts > 1) {
            Some(&peers) => agree(peers, module, loaded.as_ref().map(|it| it.1))?,
            None => Agreement::Load,
        };
        let (stamp, is_alike) = match (agreement, loaded) {
            (Agreement::Load, Some((raw, _))) => return Ok((raw, true)),
            (Agreement::Load, None) => (Stamp::default(), true),
            (Agreement::Compile { stamp, is_alike }, _) => (stamp, is_alike),
        };

        let raw = if is_alike {
            backend.compile(module, signature, options)?
        } else {
            backend.compile(module, signature, &options.clone().apart())?
        };
        if let Some((cache, _, key)) = entry
            && let Some(mut bytes) = raw.serialize()
        {
            bytes.extend(stamp);
            cache.write(&key, &bytes);
        }
        Ok((raw, false))
    }

    /// Starts to record the devices' own ops, if the driver has a profiler.
    pub fn profile(&self) -> Result<Option<Profiler>> {
        self.0.backend.profile()
    }

    /// Compiles a module, and returns it as text, the way XLA's passes left it.
    pub fn optimized_hlo(&self, module: &[u8], options: &CompileOptions) -> Result<String> {
        let dump = Dump::new()?;
        self.dry_run(module, &dump.capture(options))?;
        dump.optimized_hlo()
    }

    /// Compiles a module, and returns it as a message, the way XLA's passes left it.
    ///
    /// An executable's own copy would not do. One from the cache has the source lines of whichever
    /// program was compiled first, and the xla-rs driver cannot ask for it.
    pub fn optimized_module(
        &self,
        module: &[u8],
        options: &CompileOptions,
    ) -> Result<HloModuleProto> {
        let dump = Dump::new()?;
        self.dry_run(module, &dump.capture_proto(options))?;
        dump.optimized_module()
    }

    fn dry_run(&self, module: &[u8], options: &CompileOptions) -> Result<()> {
        self.check_compilation(module, options)?;
        match options.hosts {
            1 => self.0.backend.dry_run(module, options),
            // One rank may look at a program by itself.
            _ => self.0.backend.dry_run(module, &options.clone().apart()),
        }
    }

    /// How many more bytes a device can hold now, or `None` if that is not known.
    ///
    /// CPU devices share the host's memory, under the limits of the container and the process.
    pub fn available_memory(&self, device: usize) -> Option<u64> {
        self.0.check_device(device).ok()?;
        match self.platform() {
            Platform::Cpu => memory::available_with(crate::plugin::idle_memory() as u64),
            Platform::Cuda | Platform::Tpu => self.0.backend.device_memory(device).free,
        }
    }

    /// Whether so many bytes of the host's memory are kept for the next launch, and allowed to it.
    /// That is known without asking the system.
    pub fn has_idle_memory(&self, bytes: u64) -> bool {
        let limit = memory::user_limit().ok().flatten();
        bytes <= crate::plugin::idle_memory() as u64 && limit.is_none_or(|it| bytes <= it)
    }

    /// The most bytes that a device has held, or for a CPU this process.
    pub fn peak_memory(&self, device: usize) -> Option<u64> {
        self.0.check_device(device).ok()?;
        match self.platform() {
            Platform::Cpu => memory::peak(),
            Platform::Cuda | Platform::Tpu => self.0.backend.device_memory(device).peak,
        }
    }

    fn check_compilation(&self, module: &[u8], options: &CompileOptions) -> Result<Signature> {
        let devices = &options.devices;
        let repeats = (0..devices.len()).any(|i| devices[..i].contains(&devices[i]));
        if devices.is_empty() || repeats {
            return Err(bad_input(
                format!("cannot compile for the devices {devices:?}"),
                "name at least one device, and each only once",
            ));
        }
        for &device in devices {
            self.0.check_device(device)?;
        }
        if options.free_results.is_some() && self.driver() != Driver::Plugin {
            return Err(Error::unsupported(format!(
                "the {} driver cannot run a program on a mesh",
                self.driver()
            ))
            .help("use the driver `plugin`, as with TRAXEL_DRIVER=plugin"));
        }
        if !self.spans_hosts(options.hosts) {
            return Err(bad_request(format!(
                "this client does not span {} hosts",
                options.hosts
            )));
        }
        let signature = Signature::of(module)?;
        if signature.calls_host && !self.0.backend.has_custom_calls() {
            let title = format!(
                "the {} driver, with {}, cannot run prints or host callbacks on {}",
                self.driver(),
                self.version(),
                self.platform()
            );
            return Err(Error::unsupported(title).help(
                "return the values from the compiled function and use them outside it, or use the \
                 driver `plugin` on the CPU or on CUDA",
            ));
        }
        Ok(signature)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Client({}, {} x {})",
            self.driver(),
            self.devices().len(),
            self.platform()
        )
    }
}

#[cfg(test)]
#[path = "client_tests.rs"]
mod tests;
