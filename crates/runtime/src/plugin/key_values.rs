//! PJRT's callbacks for the table of [`Peers`].

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::null_mut;
use std::time::Duration;

use super::ffi::*;
use crate::Peers;
use crate::custom_call::slice;
use crate::peers::PEERS;

/// `args`, with the callbacks.
pub fn added_to(args: PJRT_Client_Create_Args) -> PJRT_Client_Create_Args {
    let kv_get_callback = get as Handle;
    let kv_put_callback = put as Handle;
    PJRT_Client_Create_Args {
        kv_get_callback,
        kv_put_callback,
        kv_try_get_callback: try_get as Handle,
        ..args
    }
}

fn peers() -> Option<&'static dyn Peers> {
    PEERS.get().copied()
}

/// The table keeps its values.
extern "C" fn keep(_: *const u8) {}

/// # Safety
/// `make` must come from the plugin.
unsafe fn missing(make: *const CallbackError, code: c_int, key: &[u8]) -> Handle {
    let message = format!("no rank has given `{}`", key.escape_ascii());
    // SAFETY: the caller's promise. The plugin copies the message.
    unsafe { (*make)(code, message.as_ptr(), message.len()) }
}

/// The two kinds of arguments have these fields alike.
macro_rules! getter {
    ($name:ident($args:ident: $ty:ty), $millis:expr, $code:expr) => {
        unsafe extern "C" fn $name($args: *mut $ty) -> Handle {
            // SAFETY: the plugin's arguments, and the key in them, are valid for the call.
            let (key, $args) = unsafe { (slice((*$args).key, (*$args).key_size), &mut *$args) };
            let Some(value) = peers().and_then(|it| it.get(key, Duration::from_millis($millis)))
            else {
                // SAFETY: so is the function that makes errors.
                return unsafe { missing($args.callback_error, $code, key) };
            };
            ($args.value, $args.value_size) = (value.as_ptr(), value.len());
            $args.value_deleter_callback = Some(keep);
            null_mut()
        }
    };
}

getter!(
    get(args: PJRT_KeyValueGetCallback_Args),
    args.timeout_in_ms.max(0) as u64,
    DEADLINE_EXCEEDED
);
getter!(try_get(args: PJRT_KeyValueTryGetCallback_Args), 0, NOT_FOUND);

unsafe extern "C" fn put(args: *const PJRT_KeyValuePutCallback_Args) -> Handle {
    // SAFETY: the plugin's arguments, and the bytes in them, are valid for the call.
    let (key, value) = unsafe {
        (
            slice((*args).key, (*args).key_size),
            slice((*args).value, (*args).value_size),
        )
    };
    peers().inspect(|peers| peers.put(key, value));
    null_mut()
}
