//! NVIDIA's driver: what it says of the machine, and copies to and from a GPU.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};
use std::path::Path;
use std::sync::LazyLock;

use libloading::Library;

pub(crate) type Stream = *mut c_void;

/// `CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR`. The minor one comes next.
const CAPABILITY: c_int = 75;

/// The bytes in a UUID.
pub(crate) const UUID: usize = 16;

/// A GPU that the driver lets this process see.
pub(crate) struct Device {
    pub capability: [c_int; 2],
    /// The same in every process, and on no other GPU.
    pub uuid: [u8; UUID],
}

/// Functions of the driver's API. Each returns 0, or the number of an error.
pub(crate) struct Driver {
    /// The newest CUDA that it runs, as 1000 * major + 10 * minor.
    pub version: c_int,
    pub init: unsafe extern "C" fn(c_uint) -> c_int,
    pub count: unsafe extern "C" fn(*mut c_int) -> c_int,
    pub attribute: unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int,
    pub uuid: unsafe extern "C" fn(*mut [u8; UUID], c_int) -> c_int,
    pub copy_to_host: unsafe extern "C" fn(*mut u8, *const u8, usize, Stream) -> c_int,
    pub copy_to_device: unsafe extern "C" fn(*mut u8, *const u8, usize, Stream) -> c_int,
    pub copy_on_device: unsafe extern "C" fn(*mut u8, *const u8, usize, Stream) -> c_int,
    pub synchronize: unsafe extern "C" fn(Stream) -> c_int,
}

impl Driver {
    /// `None` if none is installed.
    pub fn get() -> Option<&'static Driver> {
        static DRIVER: LazyLock<Option<Driver>> = LazyLock::new(Driver::load);
        DRIVER.as_ref()
    }

    fn load() -> Option<Driver> {
        // SAFETY: this is the system's own library, `cuda.h` gives its functions these signatures,
        // and it is never unloaded.
        unsafe {
            let library = std::mem::ManuallyDrop::new(Library::new("libcuda.so.1").ok()?);
            let mut version = 0;
            library
                .get::<unsafe extern "C" fn(*mut c_int) -> c_int>("cuDriverGetVersion")
                .ok()?(&mut version);
            Some(Driver {
                version,
                init: *library.get("cuInit").ok()?,
                count: *library.get("cuDeviceGetCount").ok()?,
                attribute: *library.get("cuDeviceGetAttribute").ok()?,
                uuid: *library.get("cuDeviceGetUuid_v2").ok()?,
                copy_to_host: *library.get("cuMemcpyDtoHAsync_v2").ok()?,
                copy_to_device: *library.get("cuMemcpyHtoDAsync_v2").ok()?,
                copy_on_device: *library.get("cuMemcpyDtoDAsync_v2").ok()?,
                synchronize: *library.get("cuStreamSynchronize").ok()?,
            })
        }
    }

    /// The visible GPUs, or the number of the driver's error.
    pub fn gpus(&self) -> Result<Vec<Device>, c_int> {
        let check = |status| if status == 0 { Ok(()) } else { Err(status) };
        let mut count = 0;
        // SAFETY: each call writes one `int` or one UUID, and a device's handle is its number.
        unsafe {
            check((self.init)(0)).and_then(|()| check((self.count)(&mut count)))?;
            let describe = |device| {
                let [mut major, mut minor] = [0; 2];
                let mut uuid = [0; UUID];
                check((self.attribute)(&mut major, CAPABILITY, device))?;
                check((self.attribute)(&mut minor, CAPABILITY + 1, device))?;
                check((self.uuid)(&mut uuid, device))?;
                Ok(Device {
                    capability: [major, minor],
                    uuid,
                })
            };
            (0..count).map(describe).collect()
        }
    }
}

/// Whether a folder like `/dev` has a GPU. Asking the driver would take up to seconds.
pub(crate) fn is_listed_in(folder: &Path) -> bool {
    folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .any(|entry| {
            let name = entry.file_name();
            name.to_string_lossy()
                .strip_prefix("nvidia")
                .is_some_and(|rest| rest.parse::<u8>().is_ok())
        })
}

#[test]
fn a_driver_without_a_gpu_does_not_count() {
    let folder = tempfile::tempdir().unwrap();
    for (name, is_gpu) in [
        ("nvidiactl", false),
        ("nvidia-uvm", false),
        ("nvidia3", true),
    ] {
        std::fs::write(folder.path().join(name), "").unwrap();
        assert_eq!(is_listed_in(folder.path()), is_gpu);
    }
}
