//! Finds a plugin's extensions, and declares the one for XLA's FFI.

#![allow(unsafe_code, non_camel_case_types)]

use std::ffi::c_int;

use super::ffi::Handle;
use super::library::Api;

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
