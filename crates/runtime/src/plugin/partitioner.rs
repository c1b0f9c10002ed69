//! Lets XLA's partitioner ask [`by_blocks`] how to cut a call up, through PJRT's extension for
//! that.
//!
//! The declarations are those of `pjrt_c_api_custom_partitioner_extension.h`. No wheel has that
//! header, so the tests check them by having the real compiler cut calls up.

#![allow(unsafe_code, non_camel_case_types)]

use std::ffi::c_int;

use super::ffi::Handle;
use super::ffi_extension::{PJRT_Extension_Base, extension};
use super::library::Api;
use crate::by_blocks::{self, Call, Operand};
use crate::custom_call::slice;

const PARTITIONER_EXTENSION: c_int = 2;
const INVALID_ARGUMENT: c_int = 3;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct JAX_CustomCallPartitioner_string {
    pub data: *const u8,
    pub size: usize,
}

type Bytes = JAX_CustomCallPartitioner_string;

#[repr(C)]
pub struct JAX_CustomCallPartitioner_aval {
    pub shape: Bytes,
    pub has_sharding: bool,
    pub sharding: Bytes,
}

/// The arguments of every callback start with this.
#[repr(C)]
pub struct JAX_CustomCallPartitioner_version_and_error {
    pub api_version: i64,
    pub data: Handle,
    pub cleanup_fn: Option<unsafe extern "C" fn(Handle)>,
    pub has_error: bool,
    pub code: c_int,
    pub error_msg: Bytes,
}

type Header = JAX_CustomCallPartitioner_version_and_error;

#[repr(C)]
pub struct JAX_CustomCallPartitioner_Partition_Args {
    pub header: Header,
    pub num_args: usize,
    pub op_args: *const JAX_CustomCallPartitioner_aval,
    pub op_result: JAX_CustomCallPartitioner_aval,
    pub backend_config: Bytes,
    pub mlir_module: Bytes,
    pub args_sharding: *const Bytes,
    pub result_sharding: Bytes,
}

#[repr(C)]
pub struct JAX_CustomCallPartitioner_InferShardingFromOperands_Args {
    pub header: Header,
    pub num_args: usize,
    pub op_args: *const JAX_CustomCallPartitioner_aval,
    pub result_shape: Bytes,
    pub backend_config: Bytes,
    pub has_result_sharding: bool,
    pub result_sharding: Bytes,
}

#[repr(C)]
pub struct JAX_CustomCallPartitioner_Callbacks {
    pub version: i64,
    pub private_data: usize,
    pub dtor: extern "C" fn(Handle),
    pub partition: unsafe extern "C" fn(Handle, *mut JAX_CustomCallPartitioner_Partition_Args),
    pub infer_sharding:
        unsafe extern "C" fn(Handle, *mut JAX_CustomCallPartitioner_InferShardingFromOperands_Args),
    pub propagate_user_sharding: unsafe extern "C" fn(Handle, *mut Header),
    pub can_side_effecting_have_replicated_sharding: bool,
}

#[repr(C)]
pub struct PJRT_Register_Custom_Partitioner_Args {
    pub struct_size: usize,
    pub name: *const u8,
    pub name_size: usize,
    pub callbacks: *const JAX_CustomCallPartitioner_Callbacks,
}

#[repr(C)]
pub struct PJRT_Custom_Partitioner_Extension {
    pub base: PJRT_Extension_Base,
    pub register_custom_partitioner:
        Option<unsafe extern "C" fn(*mut PJRT_Register_Custom_Partitioner_Args) -> Handle>,
}

/// A plugin that lacks the extension fails to compile such a call, which then gives way to its
/// body.
pub(super) fn register(api: Api) {
    extern "C" fn keep(_: Handle) {}
    static CALLBACKS: JAX_CustomCallPartitioner_Callbacks = JAX_CustomCallPartitioner_Callbacks {
        version: 0,
        private_data: 0,
        dtor: keep,
        partition,
        infer_sharding,
        propagate_user_sharding,
        can_side_effecting_have_replicated_sharding: false,
    };
    let mut args = PJRT_Register_Custom_Partitioner_Args {
        struct_size: size_of::<PJRT_Register_Custom_Partitioner_Args>(),
        name: by_blocks::TARGET.as_ptr(),
        name_size: by_blocks::TARGET.len(),
        callbacks: &CALLBACKS,
    };
    // SAFETY: that is the extension's layout, and XLA only reads the callbacks.
    unsafe {
        let found = extension::<PJRT_Custom_Partitioner_Extension>(api, PARTITIONER_EXTENSION);
        if let Some(register) = found.and_then(|it| it.register_custom_partitioner) {
            let _ = api.check("register a partitioner", register(&mut args));
        }
    }
}

/// What XLA reads after a callback has returned.
struct Answer {
    strings: Vec<Vec<u8>>,
    views: Vec<Bytes>,
}

impl Header {
    /// Keeps `strings` until XLA has read them, and gives their places.
    fn answer(&mut self, strings: Vec<Vec<u8>>) -> &[Bytes] {
        unsafe extern "C" fn free(answer: Handle) {
            // SAFETY: XLA calls this once, with the box from below.
            drop(unsafe { Box::from_raw(answer.cast::<Answer>()) });
        }
        let mut answer = Box::new(Answer {
            strings,
            views: Vec::new(),
        });
        let view = |string: &Vec<u8>| Bytes {
            data: string.as_ptr(),
            size: string.len(),
        };
        answer.views = answer.strings.iter().map(view).collect();
        let views = answer.views.as_ptr();
        let count = answer.views.len();
        self.cleanup_fn = Some(free);
        (self.data, self.has_error) = (Box::into_raw(answer).cast(), false);
        // SAFETY: the views live until XLA, which owns the header, frees the answer.
        unsafe { slice(views, count) }
    }
}

/// # Safety
/// All must be the arguments of a callback that is running.
unsafe fn read(
    (operands, count): (*const JAX_CustomCallPartitioner_aval, usize),
    result: Bytes,
    config: Bytes,
) -> Option<Call> {
    // SAFETY: the caller's promise. A sharding is set only if its flag is.
    unsafe {
        let bytes = |string: Bytes| slice(string.data, string.size);
        let operands = slice(operands, count).iter().map(|operand| Operand {
            shape: bytes(operand.shape),
            sharding: operand.has_sharding.then(|| bytes(operand.sharding)),
        });
        Call::new(&Vec::from_iter(operands), bytes(result), bytes(config))
    }
}

unsafe extern "C" fn partition(_: Handle, args: *mut JAX_CustomCallPartitioner_Partition_Args) {
    // SAFETY: XLA's arguments are valid for the call.
    let (call, args) = unsafe {
        let args = &mut *args;
        (
            read(
                (args.op_args, args.num_args),
                args.op_result.shape,
                args.backend_config,
            ),
            args,
        )
    };
    let Some(call) = call else {
        let message = args
            .header
            .answer(vec![b"traxel cannot read a call to cut up".into()])[0];
        (args.header.has_error, args.header.code) = (true, INVALID_ARGUMENT);
        args.header.error_msg = message;
        return;
    };
    let strings = [
        vec![call.local_module(), call.result_sharding()],
        call.operand_shardings(),
    ];
    let views = args.header.answer(strings.concat());
    (args.mlir_module, args.result_sharding) = (views[0], views[1]);
    args.args_sharding = views[2..].as_ptr();
}

unsafe extern "C" fn infer_sharding(
    _: Handle,
    args: *mut JAX_CustomCallPartitioner_InferShardingFromOperands_Args,
) {
    // SAFETY: XLA's arguments are valid for the call.
    let (call, args) = unsafe {
        let args = &mut *args;
        (
            read(
                (args.op_args, args.num_args),
                args.result_shape,
                args.backend_config,
            ),
            args,
        )
    };
    let sharding = call.filter(Call::is_cut).map(|call| call.result_sharding());
    args.has_result_sharding = sharding.is_some();
    args.result_sharding = args.header.answer(vec![sharding.unwrap_or_default()])[0];
}

/// Leaves the sharding that a user of the result would like as it is.
unsafe extern "C" fn propagate_user_sharding(_: Handle, header: *mut Header) {
    // SAFETY: XLA's arguments are valid for the call, and start with the header.
    unsafe { &mut *header }.answer(Vec::new());
}
