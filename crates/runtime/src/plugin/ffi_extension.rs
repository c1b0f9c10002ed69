//! Registers the handlers of custom calls, through PJRT's FFI extension.

#![allow(unsafe_code, non_camel_case_types)]

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

use super::ffi::Handle;
use super::library::Api;
use crate::Platform;
use crate::custom_call::{cuda_handlers, handlers};
use crate::in_flight::lock;

pub const GPU_EXTENSION: c_int = 0;
pub const FFI_EXTENSION: c_int = 5;

#[repr(C)]
pub struct PJRT_Extension_Base {
    pub struct_size: usize,
    pub r#type: c_int,
    pub next: *const PJRT_Extension_Base,
}

#[repr(C)]
pub struct PJRT_FFI_Extension {
    pub base: PJRT_Extension_Base,
    pub type_register: Handle,
    pub user_data_add: Handle,
    pub register_handler:
        Option<unsafe extern "C" fn(*mut PJRT_FFI_Register_Handler_Args) -> Handle>,
}

#[repr(C)]
pub struct PJRT_FFI_Register_Handler_Args {
    pub struct_size: usize,
    pub target_name: *const u8,
    pub target_name_size: usize,
    pub handler: Handle,
    pub platform_name: *const u8,
    pub platform_name_size: usize,
    pub traits: c_int,
}

/// Whether the plugin drives GPUs. Its platform's name is known only once a client has taken them.
pub(super) fn is_for_gpus(api: Api) -> bool {
    // SAFETY: every extension starts with this.
    unsafe { extension::<PJRT_Extension_Base>(api, GPU_EXTENSION) }.is_some()
}

/// Whether the plugin can run custom calls. XLA's table of handlers has no lock, so each plugin is
/// asked only once, before it compiles anything.
pub(super) fn register_handlers(api: Api, platform: Platform) -> bool {
    static ASKED: Mutex<BTreeMap<usize, bool>> = Mutex::new(BTreeMap::new());
    *lock(&ASKED).entry(api.extensions().addr()).or_insert_with(|| match platform {
        Platform::Cpu => handlers().all(|handler| register(api, "Host", handler).is_some()),
        Platform::Cuda => {
            super::partitioner::register(api);
            cuda_handlers().all(|handler| register(api, "CUDA", handler).is_some())
        }
        Platform::Tpu => false,
    })
}

fn register(api: Api, platform: &str, (name, handler): (&str, Handle)) -> Option<()> {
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
        api.check("register a custom call", register(&mut args)).ok()
    }
}

/// The plugin's extension of this kind, if it has one that is long enough.
///
/// # Safety
/// `T` must be the start of that kind's struct.
pub(super) unsafe fn extension<T>(api: Api, kind: c_int) -> Option<&'static T> {
    let mut base = api.extensions().cast_const().cast::<PJRT_Extension_Base>();
    // SAFETY: the chain is static, and each link says what it is and how long.
    unsafe {
        while base.as_ref()?.r#type != kind {
            base = (*base).next;
        }
        ((*base).struct_size >= size_of::<T>()).then(|| &*base.cast())
    }
}
