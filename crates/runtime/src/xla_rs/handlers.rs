//! Registers the handlers of custom calls with the linked XLA.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::OnceLock;

use crate::handlers::cpu_handlers;

unsafe extern "C" {
    fn traxel_register_host_handler(name: *const u8, length: usize, handler: *mut c_void) -> bool;
}

/// Whether the CPU can run custom calls. XLA's table of handlers has no lock, so this comes before
/// the first compilation.
pub fn register() -> bool {
    static REGISTERED: OnceLock<bool> = OnceLock::new();
    // SAFETY: the name is copied during the call, and the handler has the type that XLA expects.
    let register = |(name, handler): (&str, _)| unsafe {
        traxel_register_host_handler(name.as_ptr(), name.len(), handler)
    };
    *REGISTERED.get_or_init(|| cpu_handlers().all(register))
}
