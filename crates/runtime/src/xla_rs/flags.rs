//! Options for one call into XLA.
//!
//! The `xla` crate passes none to a compilation or a client, but XLA then falls back on its
//! process-wide flags. So they are changed for the length of the call, while a lock keeps out
//! everything else that could read them.

#![allow(unsafe_code)]

use std::collections::BTreeMap;

use parking_lot::RwLock;

use crate::error::xla_failed;
use crate::{OptionValue, Result};

unsafe extern "C" {
    fn traxel_reset_xla_flags();
    fn traxel_set_xla_flag(text: *const u8, length: usize) -> bool;
}

static FLAGS: RwLock<()> = RwLock::new(());

/// Runs `call` with `options` set, and no other call into XLA under way that reads flags.
pub fn with<T>(
    options: &BTreeMap<String, OptionValue>,
    call: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let _alone = FLAGS.write();
    let _reset = Reset;
    for (name, value) in options {
        let flag = match value {
            OptionValue::Bool(value) => format!("--{name}={value}"),
            OptionValue::Int(value) => format!("--{name}={value}"),
            OptionValue::String(value) => format!("--{name}={value}"),
        };
        // SAFETY: the text is read during the call, and the lock is held.
        if !unsafe { traxel_set_xla_flag(flag.as_ptr(), flag.len()) } {
            let message = format!("no such option, or no such value: {flag}");
            return Err(xla_failed("set an option", message));
        }
    }
    call()
}

/// Runs `call`, which may read the flags, while nothing changes them.
pub fn unchanged<T>(call: impl FnOnce() -> T) -> T {
    let _shared = FLAGS.read();
    call()
}

struct Reset;

impl Drop for Reset {
    fn drop(&mut self) {
        // SAFETY: `with` drops this before it releases the lock.
        unsafe { traxel_reset_xla_flags() }
    }
}
