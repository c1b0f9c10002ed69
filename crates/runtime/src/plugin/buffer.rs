//! A plugin's buffers, and the events that tell when work on them is done.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::connection::Connection;
use super::ffi::*;
use super::library::Api;
use crate::Result;
use crate::backend::{PART, RawBuffer};
use crate::shape::Shape;

pub struct PluginBuffer {
    connection: Arc<Connection>,
    pub handle: Handle,
}

// SAFETY: PJRT's buffers are thread-safe; `Buffer` keeps donation apart from other uses.
unsafe impl Send for PluginBuffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for PluginBuffer {}

impl PluginBuffer {
    /// # Safety
    /// `handle` must be a buffer of this client that nothing else destroys.
    pub unsafe fn new(connection: Arc<Connection>, handle: Handle) -> Self {
        Self { connection, handle }
    }
}

impl RawBuffer for PluginBuffer {
    fn read_into(&self, shape: &Shape, out: &mut [u8]) -> Result<()> {
        // Without a layout the copy would keep the device's, which need not be row-major.
        let minor_to_major: Vec<_> = (0..shape.dims.len() as i64).rev().collect();
        let mut layout = PJRT_Buffer_MemoryLayout {
            tiled: PJRT_Buffer_MemoryLayout_Tiled {
                minor_to_major: minor_to_major.as_ptr(),
                minor_to_major_size: minor_to_major.len(),
                ..Default::default()
            },
            r#type: LAYOUT_TILED,
            ..Default::default()
        };
        let args = PJRT_Buffer_ToHostBuffer_Args {
            src: self.handle,
            host_layout: &mut layout,
            dst: out.as_mut_ptr(),
            dst_size: out.len(),
            ..Default::default()
        };
        // SAFETY: `out` stays borrowed until the event, which is handed to us, ends the copy.
        unsafe {
            let event = self.connection.api.call("read an array", args)?.event;
            Event::new(self.connection.clone(), event).wait()
        }
    }

    fn read_in_parts(&self, shape: &Shape, take: &mut dyn FnMut(&[u8])) -> Option<Result<()>> {
        let mut part = vec![0; PART];
        let read = |offset| {
            let part = &mut part[..PART.min(shape.bytes - offset)];
            let args = PJRT_Buffer_CopyRawToHost_Args {
                buffer: self.handle,
                dst: part.as_mut_ptr(),
                offset: offset as i64,
                transfer_size: part.len() as i64,
                ..Default::default()
            };
            // SAFETY: as for `read_into`, and the part lies inside the array.
            unsafe {
                let event = self.connection.api.call("read an array", args)?.event;
                Event::new(self.connection.clone(), event)
                    .wait()
                    .map(|()| take(part))
            }
        };
        Some(
            self.wait(shape)
                .and_then(|()| (0..shape.bytes).step_by(PART).try_for_each(read)),
        )
    }

    fn wait(&self, _: &Shape) -> Result<()> {
        let args = PJRT_Buffer_ReadyEvent_Args {
            buffer: self.handle,
            ..Default::default()
        };
        // SAFETY: the buffer is alive, and the event is handed to us.
        unsafe {
            let event = self.connection.api.call("wait for an array", args)?.event;
            Event::new(self.connection.clone(), event).wait()
        }
    }
}

impl Drop for PluginBuffer {
    fn drop(&mut self) {
        let args = PJRT_Buffer_Destroy_Args {
            buffer: self.handle,
            ..Default::default()
        };
        // SAFETY: the handle is ours. PJRT keeps the memory for launches that still use it.
        let _ = unsafe { self.connection.api.call("free an array", args) };
    }
}

pub struct Event {
    connection: Arc<Connection>,
    handle: Handle,
}

// SAFETY: an event is not tied to the thread that made it.
unsafe impl Send for Event {}

impl Event {
    /// # Safety
    /// `handle` must be an event of this client that nothing else destroys.
    pub unsafe fn new(connection: Arc<Connection>, handle: Handle) -> Self {
        Self { connection, handle }
    }

    pub fn wait(&self) -> Result<()> {
        let args = PJRT_Event_Await_Args {
            event: self.handle,
            ..Default::default()
        };
        // SAFETY: the event is alive.
        unsafe { self.connection.api.call("run the program", args) }.map(drop)
    }

    pub fn has_come(&self) -> bool {
        let args = PJRT_Event_IsReady_Args {
            event: self.handle,
            ..Default::default()
        };
        // SAFETY: the event is alive.
        let answer = unsafe { self.connection.api.call("ask after the program", args) };
        answer.is_ok_and(|args| args.is_ready)
    }

    /// Frees `bytes` when the event has come, and returns at once.
    pub fn keep_until_then(self, bytes: Arc<[u8]>) {
        type Kept = (Api, Arc<[u8]>);

        unsafe extern "C" fn release(error: Handle, kept: Handle) {
            // SAFETY: the plugin calls this once, with the box from below and an error that is
            // ours. The buffer reports the same error to whoever uses it.
            unsafe {
                let (api, _bytes) = *Box::from_raw(kept.cast::<Kept>());
                let _ = api.check("copy an array to the device", error);
            }
        }

        let api = self.connection.api;
        let kept = Box::into_raw(Box::<Kept>::new((api, bytes))).cast();
        let args = PJRT_Event_OnReady_Args {
            event: self.handle,
            callback: Some(release),
            user_arg: kept,
            ..Default::default()
        };
        // SAFETY: the event is alive. A call that fails has not taken the box.
        unsafe {
            if api.call("watch an event", args).is_err() {
                let _ = self.wait();
                release(std::ptr::null_mut(), kept);
            }
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let args = PJRT_Event_Destroy_Args {
            event: self.handle,
            ..Default::default()
        };
        // SAFETY: the handle is ours, and an event may be destroyed before it fires.
        let _ = unsafe { self.connection.api.call("free an event", args) };
    }
}
