//! Drives the profiler that the plugins for GPUs and TPUs offer as an extension.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::null_mut;
use std::time::{Duration, UNIX_EPOCH};

use super::ffi::Handle;
use super::ffi_extension::{PJRT_Extension_Base, extension};
use super::library::{Api, copy, string};
use crate::error::xla_failed;
use crate::profile::device_ops;
use crate::{DeviceOp, Profiler, Result};

const PROFILER_EXTENSION: c_int = 1;

/// A `ProfileOptions` message: `host_tracer_level` 1, `device_tracer_level` 1, `version` 1.
const OPTIONS: [u8; 6] = [2 << 3, 1, 3 << 3, 1, 5 << 3, 1];

#[repr(C)]
struct Extension {
    base: PJRT_Extension_Base,
    table: *const Table,
}

/// The start of `PLUGIN_Profiler_Api`.
#[repr(C)]
struct Table {
    struct_size: usize,
    private: Handle,
    error_destroy: unsafe extern "C" fn(*mut ErrorArgs),
    error_message: unsafe extern "C" fn(*mut ErrorArgs),
    error_get_code: Handle,
    create: unsafe extern "C" fn(*mut CreateArgs) -> Handle,
    destroy: Step,
    start: Step,
    stop: Step,
    collect_data: Step,
}

type Step = unsafe extern "C" fn(*mut StepArgs) -> Handle;

/// Destroying an error takes only the first three fields.
#[repr(C)]
struct ErrorArgs {
    struct_size: usize,
    private: Handle,
    error: Handle,
    message: *const u8,
    message_size: usize,
}

#[repr(C)]
struct CreateArgs {
    struct_size: usize,
    options: *const u8,
    options_size: usize,
    profiler: Handle,
}

/// Only collecting takes the last two fields.
#[repr(C)]
struct StepArgs {
    struct_size: usize,
    profiler: Handle,
    buffer: *mut u8,
    buffer_size: usize,
}

struct Session {
    table: &'static Table,
    profiler: Handle,
}

/// `None` if the plugin has no profiler.
pub(super) fn start(api: Api) -> Result<Option<Profiler>> {
    // SAFETY: that extension starts with these fields, and its table is static.
    let table =
        unsafe { extension::<Extension>(api, PROFILER_EXTENSION).and_then(|e| e.table.as_ref()) };
    let Some(table) = table else { return Ok(None) };
    let mut args = CreateArgs {
        struct_size: size_of::<CreateArgs>(),
        options: OPTIONS.as_ptr(),
        options_size: OPTIONS.len(),
        profiler: null_mut(),
    };
    // SAFETY: the options outlive the call, and the profiler or the error is handed to us.
    unsafe { check(table, (table.create)(&mut args)) }?;
    let session = Session {
        table,
        profiler: args.profiler,
    };
    let began = UNIX_EPOCH.elapsed().unwrap_or_default();
    session.call(table.start)?;
    Ok(Some(Profiler(Box::new(move || session.finish(began)))))
}

impl Session {
    fn call(&self, step: Step) -> Result<StepArgs> {
        let struct_size = size_of::<StepArgs>();
        let profiler = self.profiler;
        let mut args = StepArgs {
            struct_size,
            profiler,
            buffer: null_mut(),
            buffer_size: 0,
        };
        // SAFETY: `step` is from the table that made the profiler, which is alive.
        unsafe { check(self.table, step(&mut args)) }.map(|()| args)
    }

    fn finish(&self, began: Duration) -> Result<Vec<DeviceOp>> {
        self.call(self.table.stop)?;
        let data = self.call(self.table.collect_data)?;
        let size = if data.buffer.is_null() {
            0
        } else {
            data.buffer_size
        };
        // SAFETY: the profiler owns the buffer, and is alive.
        device_ops(&unsafe { copy(data.buffer, size) }, began)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.call(self.table.stop);
        let _ = self.call(self.table.destroy);
    }
}

/// # Safety
/// `error` must be what one of `table`'s functions has just returned.
unsafe fn check(table: &Table, error: Handle) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    let struct_size = size_of::<ErrorArgs>();
    let private = null_mut();
    let mut args = ErrorArgs {
        struct_size,
        private,
        error,
        message: null_mut(),
        message_size: 0,
    };
    // SAFETY: the error is ours, and its text is copied before it goes.
    unsafe {
        (table.error_message)(&mut args);
        let message = string(args.message, args.message_size);
        (table.error_destroy)(&mut args);
        Err(xla_failed("profile", message))
    }
}
