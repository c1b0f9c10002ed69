//! The part of XLA's FFI that traxel's custom calls read, and the function that XLA calls for them.
//!
//! Both drivers register the same functions. The declarations are the leading fields of the structs
//! in `xla/ffi/api/c_api.h`, which the tests compare them with.

#![allow(unsafe_code, non_camel_case_types)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use crate::shape::Shape;
use crate::signature;

type Handle = *mut c_void;

pub const METADATA_EXTENSION: c_int = 1;
pub const ABORTED: c_int = 10;

#[repr(C)]
pub struct XLA_FFI_Api_Version {
    pub struct_size: usize,
    pub extension_start: Handle,
    pub major_version: c_int,
    pub minor_version: c_int,
}

#[repr(C)]
pub struct XLA_FFI_Metadata {
    pub struct_size: usize,
    pub api_version: XLA_FFI_Api_Version,
    pub traits: u32,
}

#[repr(C)]
pub struct XLA_FFI_Metadata_Extension {
    pub struct_size: usize,
    pub r#type: c_int,
    pub next: Handle,
    pub metadata: *mut XLA_FFI_Metadata,
}

#[repr(C)]
pub struct XLA_FFI_Error_Create_Args {
    pub struct_size: usize,
    pub extension_start: Handle,
    pub message: *const c_char,
    pub errc: c_int,
}

#[repr(C)]
pub struct XLA_FFI_Stream_Get_Args {
    pub struct_size: usize,
    pub extension_start: Handle,
    pub ctx: Handle,
    pub stream: Handle,
}

#[repr(C)]
pub struct XLA_FFI_DeviceMemory_Allocate_Args {
    pub struct_size: usize,
    pub extension_start: Handle,
    pub ctx: Handle,
    pub size: usize,
    pub alignment: usize,
    pub data: *mut u8,
}

#[repr(C)]
pub struct XLA_FFI_DeviceMemory_Free_Args {
    pub struct_size: usize,
    pub extension_start: Handle,
    pub ctx: Handle,
    pub size: usize,
    pub data: *mut u8,
}

#[repr(C)]
pub struct XLA_FFI_Api {
    pub struct_size: usize,
    pub extension_start: Handle,
    pub api_version: XLA_FFI_Api_Version,
    pub internal_api: Handle,
    pub error_create: unsafe extern "C" fn(*mut XLA_FFI_Error_Create_Args) -> Handle,
    pub unused: [Handle; 3],
    pub stream_get: unsafe extern "C" fn(*mut XLA_FFI_Stream_Get_Args) -> Handle,
    pub also_unused: [Handle; 4],
    pub allocate: unsafe extern "C" fn(*mut XLA_FFI_DeviceMemory_Allocate_Args) -> Handle,
    pub free: unsafe extern "C" fn(*mut XLA_FFI_DeviceMemory_Free_Args) -> Handle,
}

#[repr(C)]
pub struct XLA_FFI_Buffer {
    pub struct_size: usize,
    pub extension_start: Handle,
    pub dtype: c_int,
    pub data: *mut u8,
    pub rank: i64,
    pub dims: *const i64,
}

/// `XLA_FFI_Rets` has the same layout.
#[repr(C)]
pub struct XLA_FFI_Args {
    pub struct_size: usize,
    pub extension_start: Handle,
    pub size: i64,
    pub types: Handle,
    pub args: *const *const XLA_FFI_Buffer,
}

#[repr(C)]
pub struct XLA_FFI_CallFrame {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_Metadata_Extension,
    pub api: *const XLA_FFI_Api,
    pub ctx: Handle,
    pub stage: c_int,
    pub args: XLA_FFI_Args,
    pub rets: XLA_FFI_Args,
}

/// An argument or a result, and its address.
pub(crate) type Array = (Shape, *mut u8);

/// What a custom call runs.
pub(crate) trait Target {
    /// # Safety
    /// The frame and the arrays must be those of a running custom call.
    unsafe fn call(frame: &XLA_FFI_CallFrame, args: &[Array], results: &[Array]) -> Outcome;
}

pub(crate) type Outcome = Result<(), &'static CStr>;

impl XLA_FFI_CallFrame {
    /// The CUDA stream that the call's arrays are computed on.
    ///
    /// # Safety
    /// The call must be running.
    pub(crate) unsafe fn stream(&self) -> Option<Handle> {
        let mut args = XLA_FFI_Stream_Get_Args {
            struct_size: size_of::<XLA_FFI_Stream_Get_Args>(),
            extension_start: null_mut(),
            ctx: self.ctx,
            stream: null_mut(),
        };
        // SAFETY: the caller's promise.
        unsafe { ((*self.api).stream_get)(&mut args) }
            .is_null()
            .then_some(args.stream)
    }

    /// Memory on the call's device, from XLA's pool. `None` if that has too little.
    ///
    /// # Safety
    /// The call must be running.
    pub(crate) unsafe fn scratch(&self, bytes: usize) -> Option<Scratch<'_>> {
        let mut args = XLA_FFI_DeviceMemory_Allocate_Args {
            struct_size: size_of::<XLA_FFI_DeviceMemory_Allocate_Args>(),
            extension_start: null_mut(),
            ctx: self.ctx,
            size: bytes.max(1),
            alignment: 16,
            data: null_mut(),
        };
        // SAFETY: the caller's promise.
        let error = unsafe { ((*self.api).allocate)(&mut args) };
        error.is_null().then(|| Scratch {
            frame: self,
            data: args.data,
            size: args.size,
        })
    }
}

/// Memory that a running call has borrowed. The pool gives it out again only to later work on the
/// same stream, so it may be dropped while the call's kernels are still queued.
pub(crate) struct Scratch<'a> {
    frame: &'a XLA_FFI_CallFrame,
    pub data: *mut u8,
    size: usize,
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        let mut args = XLA_FFI_DeviceMemory_Free_Args {
            struct_size: size_of::<XLA_FFI_DeviceMemory_Free_Args>(),
            extension_start: null_mut(),
            ctx: self.frame.ctx,
            size: self.size,
            data: self.data,
        };
        // SAFETY: the frame is that of the running call which took this memory.
        unsafe { ((*self.frame.api).free)(&mut args) };
    }
}

/// Returns an `XLA_FFI_Error`, or null.
///
/// # Safety
/// `frame` must come from XLA.
pub(crate) unsafe extern "C" fn handle<T: Target>(frame: *const XLA_FFI_CallFrame) -> Handle {
    // SAFETY: the frame, and all that it points to, is valid for the call. Every extension starts
    // with its size and type, and the rest is read only for the type declared here.
    unsafe {
        let frame = &*frame;
        // Registration calls the handler once, to ask which version it was written for.
        let extension = frame.extension_start;
        if !extension.is_null() && (*extension).r#type == METADATA_EXTENSION {
            let metadata = &mut *(*extension).metadata;
            metadata.api_version = XLA_FFI_Api_Version {
                struct_size: size_of::<XLA_FFI_Api_Version>(),
                extension_start: null_mut(),
                major_version: 0,
                minor_version: 1,
            };
            metadata.traits = 0;
            return null_mut();
        }
        let outcome = match buffers(&frame.args).zip(buffers(&frame.rets)) {
            Some((args, results)) => T::call(frame, &args, &results),
            None => Err(c"a custom call has an array of an unknown type"),
        };
        let Err(message) = outcome else {
            return null_mut();
        };
        ((*frame.api).error_create)(&mut XLA_FFI_Error_Create_Args {
            struct_size: size_of::<XLA_FFI_Error_Create_Args>(),
            extension_start: null_mut(),
            message: message.as_ptr(),
            errc: ABORTED,
        })
    }
}

/// Each buffer's shape and address. `None` if one has a type that the runtime does not know.
///
/// # Safety
/// `list` must come from XLA, whose only kind of argument and result is the buffer.
unsafe fn buffers(list: &XLA_FFI_Args) -> Option<Vec<Array>> {
    let describe = |&buffer: &*const XLA_FFI_Buffer| {
        // SAFETY: the caller's promise. `dims` has `rank` entries.
        let (buffer, dims) = unsafe { (&*buffer, slice((*buffer).dims, (*buffer).rank as usize)) };
        Some((signature::shape(buffer.dtype, dims)?, buffer.data))
    };
    // SAFETY: the list has `size` entries.
    unsafe { slice(list.args, list.size as usize) }
        .iter()
        .map(describe)
        .collect()
}

/// # Safety
/// `start` must point to `length` values that outlive the result. If there are none it may be null.
pub(crate) unsafe fn slice<'a, T>(start: *const T, length: usize) -> &'a [T] {
    if length == 0 {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start, length) }
}

#[cfg(all(test, feature = "xla-rs"))]
#[path = "custom_call_tests.rs"]
mod tests;
