//! What a driver provides. Every request has been checked by the time it arrives here.

use std::any::Any;
use std::sync::Arc;

use crate::error::invalid_module;
use crate::shape::Shape;
use crate::signature::Signature;
use crate::{CompileOptions, Platform, Profiler, Result};

/// One device: a GPU, a TPU core, or a virtual device of the CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// PJRT's number for it. Calls take the device's index in the list of devices, and not this.
    pub id: usize,
    /// The maker's name for the model, such as `cpu`.
    pub kind: String,
}

/// The memory that one replica of a program needs, by XLA's own plan.
///
/// At its peak that is `argument_bytes + output_bytes - alias_bytes + temp_bytes`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// All arguments.
    pub argument_bytes: u64,
    /// All results.
    pub output_bytes: u64,
    /// The results that reuse a donated argument, and so are counted twice above.
    pub alias_bytes: u64,
    /// Intermediate values.
    pub temp_bytes: u64,
}

pub(crate) trait Backend: Send + Sync {
    fn platform(&self) -> Platform;
    fn version(&self) -> String;
    fn devices(&self) -> &[DeviceInfo];
    /// Whether XLA has the handlers of custom calls.
    fn has_custom_calls(&self) -> bool;
    fn upload(&self, shape: &Shape, from: HostBytes, device: usize) -> Result<Box<dyn RawBuffer>>;
    /// Copies a buffer to another device than its own.
    fn copy(
        &self,
        buffer: &dyn RawBuffer,
        shape: &Shape,
        device: usize,
    ) -> Result<Box<dyn RawBuffer>>;
    /// How many processes' devices its collectives can reach.
    fn hosts(&self) -> usize {
        1
    }
    fn compile(
        &self,
        module: &[u8],
        signature: &Signature,
        options: &CompileOptions,
    ) -> Result<Box<dyn RawExecutable>>;
    /// Compiles a module only for what the options make XLA dump.
    fn dry_run(&self, module: &[u8], options: &CompileOptions) -> Result<()>;
    /// What an accelerator's allocator tells.
    fn device_memory(&self, _device: usize) -> DeviceMemory {
        DeviceMemory::default()
    }
    /// The compute capability of its oldest GPU.
    fn capability(&self) -> Option<[i32; 2]> {
        None
    }
    /// Loads cuSOLVER, if it has calls of that, and gives the version.
    fn cusolver(&self) -> Option<Result<[i32; 3]>> {
        None
    }
    /// How it reloads executables, if it can.
    fn loader(&self) -> Option<&dyn Loader> {
        None
    }
    /// Starts its profiler, if it has one.
    fn profile(&self) -> Result<Option<Profiler>> {
        Ok(None)
    }
}

/// An array on the host.
pub(crate) struct HostBytes<'a> {
    pub bytes: &'a [u8],
    /// What they are a part of, if a driver may keep that and read them later.
    pub owner: Option<&'a Arc<[u8]>>,
}

/// What a device's allocator reports, in bytes.
#[derive(Default)]
pub(crate) struct DeviceMemory {
    pub free: Option<u64>,
    pub peak: Option<u64>,
}

pub(crate) trait Loader {
    /// Differs between any two builds or devices that cannot share executables.
    fn identity(&self) -> &str;
    /// From what [`RawExecutable::serialize`] gave, for the same module and options.
    fn reload(&self, bytes: &[u8], options: &CompileOptions) -> Result<Box<dyn RawExecutable>>;
}

pub(crate) trait RawExecutable: Send + Sync {
    /// Arguments and results are listed replica by replica.
    fn launch(&self, args: &[&dyn RawBuffer], with_fence: bool) -> Result<Launched>;
    /// Launches replicas that do not wait for one another.
    fn launch_apart(&self, args: &[&dyn RawBuffer], with_fence: bool) -> Result<Launched> {
        self.launch(args, with_fence)
    }
    fn memory(&self) -> Option<MemoryStats>;
    /// A serialised `HloModuleProtoWithConfig`, as XLA's passes left it.
    fn compiled_module(&self) -> Result<Vec<u8>> {
        Err(invalid_module("this driver cannot show what it compiled"))
    }
    fn serialize(&self) -> Option<Vec<u8>> {
        None
    }
}

pub(crate) struct Launched {
    pub results: Vec<Box<dyn RawBuffer>>,
    /// `None` if none was asked for, or if the launch has already finished.
    pub fence: Option<Box<dyn Fence>>,
}

/// The end of a launch.
pub(crate) trait Fence: Send {
    /// Blocks until then. A failure is not reported here, but by the launch's results.
    fn wait(&self);

    /// Whether the launch is known to have ended. It does not block.
    fn has_ended(&self) -> bool {
        false
    }
}

/// The bytes in a part of a large array that is being read.
pub(crate) const PART: usize = 1 << 20;

pub(crate) trait RawBuffer: Any + Send + Sync {
    fn read_into(&self, shape: &Shape, out: &mut [u8]) -> Result<()>;
    fn wait(&self, shape: &Shape) -> Result<()>;

    /// Gives `take` the bytes a part at a time, as the device lays them out, if the driver can.
    fn read_in_parts(&self, _: &Shape, _take: &mut dyn FnMut(&[u8])) -> Option<Result<()>> {
        None
    }
}

/// A driver's own view of an argument.
pub(crate) fn downcast<T: RawBuffer>(buffer: &dyn RawBuffer) -> &T {
    (buffer as &dyn Any)
        .downcast_ref()
        .expect("arguments belong to the executable's client")
}
