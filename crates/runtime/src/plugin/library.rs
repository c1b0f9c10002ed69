//! Opens a plugin, checks that it speaks our version of PJRT, and calls through its table.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use traxel_base::Variable;

use super::ffi::*;
use crate::Result;
use crate::error::{bad_input, xla_failed};

/// The function table of a plugin that stays loaded until the process ends.
#[derive(Clone, Copy)]
pub struct Api(&'static PJRT_Api, *const Handle);

// SAFETY: the table never changes, and PJRT's functions may be called from any thread.
unsafe impl Send for Api {}
// SAFETY: as for `Send`.
unsafe impl Sync for Api {}

impl Api {
    /// A plugin may be initialised only once, so each path is opened once.
    pub fn open(path: &Path) -> Result<Self> {
        static OPEN: Mutex<BTreeMap<PathBuf, Api>> = Mutex::new(BTreeMap::new());
        let unusable = |cause: String| {
            bad_input(
                format!("cannot use {} as a PJRT plugin: {cause}", path.display()),
                match Variable::Plugin.get() {
                    Some(_) => "set TRAXEL_PLUGIN to a plugin's shared library, or unset it",
                    None => "delete that file, and traxel will fetch it again",
                },
            )
        };
        // An absolute path also keeps the loader from searching its own folders.
        let path = path
            .canonicalize()
            .map_err(|error| unusable(error.to_string()))?;
        let mut open = OPEN.lock();
        if let Some(&api) = open.get(&path) {
            return Ok(api);
        }
        let api = Self::load(&path).map_err(unusable)?;
        // SAFETY: the arguments hold no pointers.
        unsafe { api.call("start its plugin", PJRT_Plugin_Initialize_Args::default()) }?;
        open.insert(path, api);
        Ok(api)
    }

    fn load(path: &Path) -> Result<Self, String> {
        check_whole(path)?;
        crate::log_level::quiet_xla();
        // SAFETY: opening a library runs its code. This one has our checksum, or the user chose it.
        let library = unsafe { libloading::Library::new(path) }.map_err(|error| {
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
        })?;
        // Its threads and exit handlers would outlive an unloading.
        let library = std::mem::ManuallyDrop::new(library);
        // SAFETY: PJRT gives the symbol this signature.
        let entry =
            unsafe { library.get::<unsafe extern "C" fn() -> *const PJRT_Api>("GetPjrtApi") }
                .map_err(|_| "it does not export GetPjrtApi")?;
        // SAFETY: the function takes nothing.
        let start = unsafe { entry() };
        // SAFETY: the table is static, and starts in the same way in every version.
        let table = unsafe { start.as_ref() }.ok_or("its GetPjrtApi returned nothing")?;
        let api = Self(table, start.wrapping_add(1).cast());
        if table.pjrt_api_version.major_version != API_MAJOR
            || table.struct_size < size_of::<PJRT_Api>() + SLOTS * size_of::<Handle>()
        {
            return Err(format!(
                "it has PJRT API {}, and traxel is made for 0.81",
                api.version()
            ));
        }
        Ok(api)
    }

    pub fn version(self) -> String {
        let version = &self.0.pjrt_api_version;
        format!("{}.{}", version.major_version, version.minor_version)
    }

    pub fn minor_version(self) -> i32 {
        self.0.pjrt_api_version.minor_version
    }

    /// The first link in the chain of the plugin's extensions, or null.
    pub fn extensions(self) -> Handle {
        self.0.extension_start
    }

    /// Calls the function that takes `args`, and returns them with its outputs filled in.
    /// `action` completes the sentence "XLA failed to ...".
    ///
    /// # Safety
    /// The pointers in `args` must be what the header asks of them.
    pub unsafe fn call<A: Call>(self, action: &'static str, mut args: A) -> Result<A> {
        // SAFETY: all but the two functions for errors return an error, null on success.
        let Some(function) = (unsafe { self.function::<A, Handle>() }) else {
            return Err(xla_failed(action, "the plugin lacks the function"));
        };
        // SAFETY: the caller vouches for the arguments.
        unsafe { self.check(action, function(&mut args)) }.map(|()| args)
    }

    /// # Safety
    /// `error` must be what one of the plugin's functions has just returned.
    pub unsafe fn check(self, action: &'static str, error: Handle) -> Result<()> {
        if error.is_null() {
            return Ok(());
        }
        let mut text = PJRT_Error_Message_Args {
            error,
            ..Default::default()
        };
        let mut destroy = PJRT_Error_Destroy_Args {
            error,
            ..Default::default()
        };
        // SAFETY: both return nothing. The error is ours, and its text is copied before it goes.
        unsafe {
            self.function::<_, ()>()
                .inspect(|get_message| get_message(&raw mut text));
            let message = string(text.message, text.message_size);
            self.function::<_, ()>()
                .inspect(|destroy_error| destroy_error(&raw mut destroy));
            Err(xla_failed(action, message))
        }
    }

    /// # Safety
    /// `R` must be the function's return type.
    unsafe fn function<A: Call, R>(self) -> Option<unsafe extern "C" fn(*mut A) -> R> {
        // SAFETY: `load` saw that the table reaches every slot; a null entry reads as `None`.
        unsafe {
            self.1
                .add(A::SLOT)
                .cast::<Option<unsafe extern "C" fn(*mut A) -> R>>()
                .read()
        }
    }
}

/// Copies an array that the plugin owns. An empty one may be null.
///
/// # Safety
/// `start` must point to `length` values.
pub unsafe fn copy<T: Clone>(start: *const T, length: usize) -> Vec<T> {
    // SAFETY: the caller's promise.
    unsafe { crate::custom_call::slice(start, length) }.to_vec()
}

/// # Safety
/// `start` must point to `length` bytes.
pub unsafe fn string(start: *const u8, length: usize) -> String {
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(&unsafe { copy(start, length) }).into_owned()
}

/// The loader maps a library without checking its length, and dies of SIGBUS on a partial copy.
pub(super) fn check_whole(path: &Path) -> Result<(), String> {
    let mut header = Vec::new();
    let length = File::open(path)
        .and_then(|file| {
            (&file)
                .take(64)
                .read_to_end(&mut header)
                .and(file.metadata())
        })
        .map_err(|error| error.to_string())?
        .len();
    // In a 64-bit little-endian ELF file, the table of section headers comes last.
    if header.len() == 64 && header.starts_with(b"\x7fELF\x02\x01") {
        let field = |at: usize, size| {
            header[at..at + size]
                .iter()
                .rev()
                .fold(0, |value, &byte| value << 8 | u64::from(byte))
        };
        if length < field(0x28, 8).saturating_add(field(0x3a, 2) * field(0x3c, 2)) {
            return Err("the file is truncated".to_owned());
        }
    }
    Ok(())
}
