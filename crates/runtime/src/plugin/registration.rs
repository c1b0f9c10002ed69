//! Registers the handlers of custom calls, through PJRT's FFI extension.

#![allow(unsafe_code)]

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::ffi::Handle;
use super::ffi_extension::{
    FFI_EXTENSION, PJRT_FFI_Extension, PJRT_FFI_Register_Handler_Args, extension,
};
use super::library::Api;
use crate::Platform;
use crate::handlers::{cpu_handlers, cuda_handlers};

/// Whether the plugin can run custom calls. XLA's table of handlers has no lock, so each plugin is
/// asked only once, before it compiles anything.
pub(super) fn register_handlers(api: Api, platform: Platform) -> bool {
    static ASKED: Mutex<BTreeMap<usize, bool>> = Mutex::new(BTreeMap::new());
    let mut asked = ASKED.lock();
    *asked
        .entry(api.extensions().addr())
        .or_insert_with(|| match platform {
            Platform::Cpu => {
                cpu_handlers().all(|(name, handler)| register(api, "Host", name, handler).is_some())
            }
            Platform::Cuda => {
                super::partitioner::register(api);
                cuda_handlers()
                    .all(|(name, handler)| register(api, "CUDA", name, handler).is_some())
            }
            Platform::Tpu => false,
        })
}

fn register(api: Api, platform: &str, name: &str, handler: Handle) -> Option<()> {
    let mut args = PJRT_FFI_Register_Handler_Args {
        struct_size: size_of::<PJRT_FFI_Register_Handler_Args>(),
        target_name: name.as_ptr(),
        target_name_size: name.len(),
        handler,
        platform_name: platform.as_ptr(),
        platform_name_size: platform.len(),
        traits: 0,
    };
    // SAFETY: that is the extension's layout. An older plugin wants longer arguments, and refuses
    // these by their size.
    unsafe {
        let register = extension::<PJRT_FFI_Extension>(api, FFI_EXTENSION)?.register_handler?;
        api.check("register a custom call", register(&mut args))
            .ok()
    }
}
