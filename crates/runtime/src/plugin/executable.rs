//! A plugin's compiled program, and the launch itself.

#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use smallvec::{SmallVec, smallvec};

use super::buffer::{Event, PluginBuffer};
use super::connection::Connection;
use super::ffi::*;
use super::library::{Api, copy};
use crate::backend::{Fence, Launched, RawBuffer, RawExecutable, downcast};
use crate::{MemoryStats, Result};

/// Most launches have few arguments and one replica, and so need no allocation for their lists.
type List<T> = SmallVec<[T; 8]>;

pub struct PluginExecutable {
    connection: Arc<Connection>,
    loaded: Handle,
    /// The device of each replica.
    devices: Vec<Handle>,
    pub outputs: usize,
    memory: Option<MemoryStats>,
}

// SAFETY: PJRT's executables are thread-safe.
unsafe impl Send for PluginExecutable {}
// SAFETY: as for `Send`.
unsafe impl Sync for PluginExecutable {}

impl PluginExecutable {
    /// # Safety
    /// `loaded` must be this client's, compiled for `devices`, and destroyed by nothing else.
    pub unsafe fn new(
        connection: Arc<Connection>,
        loaded: Handle,
        devices: &[usize],
    ) -> Result<Self> {
        let devices = devices
            .iter()
            .map(|&index| connection.devices[index])
            .collect();
        let api = connection.api;
        let action = "describe the program";
        let mut this = Self {
            connection,
            loaded,
            devices,
            outputs: 0,
            memory: None,
        };
        let (outputs, stats) = this.inspect(|executable| {
            let outputs = PJRT_Executable_NumOutputs_Args {
                executable,
                ..Default::default()
            };
            // SAFETY: `executable` is alive.
            unsafe { (api.call(action, outputs), memory_of(api, executable)) }
        })?;
        (this.outputs, this.memory) = (outputs?.num_outputs, stats.ok());
        Ok(this)
    }

    /// Calls `f` with the `PJRT_Executable` inside it.
    fn inspect<T>(&self, f: impl FnOnce(Handle) -> T) -> Result<T> {
        let api = self.connection.api;
        let action = "describe the program";
        let args = PJRT_LoadedExecutable_GetExecutable_Args {
            loaded_executable: self.loaded,
            ..Default::default()
        };
        // SAFETY: the handle is ours.
        let executable = unsafe { api.call(action, args) }?.executable;
        let result = f(executable);
        let args = PJRT_Executable_Destroy_Args {
            executable,
            ..Default::default()
        };
        // SAFETY: `executable` was handed to us, and `f` is done with it.
        let _ = unsafe { api.call(action, args) };
        Ok(result)
    }

    /// Launches `together` replicas with each call.
    fn launch_in_groups(
        &self,
        args: &[&dyn RawBuffer],
        together: usize,
        with_fence: bool,
    ) -> Result<Launched> {
        // Collectives find their peers by this number.
        static LAUNCH_ID: AtomicI32 = AtomicI32::new(1);
        let launch_id = LAUNCH_ID.fetch_add(1, Ordering::Relaxed) & i32::MAX;
        let mut options = PJRT_ExecuteOptions {
            launch_id,
            ..Default::default()
        };

        let replicas = self.devices.len();
        let num_args = args.len() / self.devices.len();
        let inputs: List<_> = args
            .iter()
            .map(|&arg| downcast::<PluginBuffer>(arg).handle)
            .collect();
        let mut outputs: List<Handle> = smallvec![null_mut(); together * self.outputs];
        let mut events: List<Handle> = smallvec![null_mut(); together];
        let mut results = Vec::with_capacity(replicas * self.outputs);
        let mut fence = Vec::new();
        for first in (0..replicas).step_by(together) {
            let first_input = inputs.as_ptr();
            let first_output = outputs.as_mut_ptr();
            let input_lists: List<_> = (first..first + together)
                .map(|r| first_input.wrapping_add(r * num_args))
                .collect();
            let output_lists: List<_> = (0..together)
                .map(|r| first_output.wrapping_add(r * self.outputs))
                .collect();
            let args = PJRT_LoadedExecutable_Execute_Args {
                executable: self.loaded,
                options: &mut options,
                argument_lists: input_lists.as_ptr(),
                num_devices: together,
                num_args,
                output_lists: output_lists.as_ptr(),
                device_complete_events: if with_fence {
                    events.as_mut_ptr()
                } else {
                    null_mut()
                },
                execute_device: if together < replicas {
                    self.devices[first]
                } else {
                    null_mut()
                },
                ..Default::default()
            };
            // SAFETY: the lists have the lengths that the executable reported, and outlive the
            // call.
            unsafe { self.connection.api.call("launch the program", args) }?;
            results.extend(outputs.iter().map(|&output| {
                // SAFETY: a launch that succeeds hands us every output.
                Box::new(unsafe { PluginBuffer::new(self.connection.clone(), output) })
                    as Box<dyn RawBuffer>
            }));
            // SAFETY: it also hands us the events that we asked for.
            let own = |&event| unsafe { Event::new(self.connection.clone(), event) };
            fence.extend(events.iter().filter(|_| with_fence).map(own));
        }
        Ok(Launched {
            results,
            fence: with_fence.then(|| Box::new(fence) as _),
        })
    }
}

/// # Safety
/// `executable` must be a live `PJRT_Executable` of this plugin.
pub unsafe fn memory_of(api: Api, executable: Handle) -> Result<MemoryStats> {
    let args = PJRT_Executable_GetCompiledMemoryStats_Args {
        executable,
        ..Default::default()
    };
    // SAFETY: the caller's promise.
    let stats = unsafe { api.call("describe the program", args) }?;
    Ok(MemoryStats {
        argument_bytes: stats.argument_size_in_bytes as u64,
        output_bytes: stats.output_size_in_bytes as u64,
        alias_bytes: stats.alias_size_in_bytes as u64,
        temp_bytes: stats.temp_size_in_bytes as u64,
    })
}

impl RawExecutable for PluginExecutable {
    fn launch(&self, args: &[&dyn RawBuffer], with_fence: bool) -> Result<Launched> {
        self.launch_in_groups(args, self.devices.len(), with_fence)
    }

    /// A launch of all replicas passes each to another thread and waits, which takes far longer
    /// than a small program does.
    fn launch_apart(&self, args: &[&dyn RawBuffer], with_fence: bool) -> Result<Launched> {
        self.launch_in_groups(args, 1, with_fence)
    }

    fn memory(&self) -> Option<MemoryStats> {
        self.memory
    }

    fn compiled_module(&self) -> Result<Vec<u8>> {
        self.inspect(|executable| {
            let mut program = PJRT_Program::default();
            let read = |program: *mut PJRT_Program| {
                let args = PJRT_Executable_OptimizedProgram_Args {
                    executable,
                    program,
                    ..Default::default()
                };
                // SAFETY: `executable` is alive. The first call gives only the size, and the second
                // has room for that.
                unsafe { self.connection.api.call("describe the program", args) }
            };
            read(&mut program)?;
            let mut bytes = vec![0; program.code_size];
            program.code = bytes.as_mut_ptr();
            read(&mut program).map(|_| bytes)
        })?
    }

    fn serialize(&self) -> Option<Vec<u8>> {
        let serialize = |executable| {
            let args = PJRT_Executable_Serialize_Args {
                executable,
                ..Default::default()
            };
            // SAFETY: `executable` is alive. The bytes are handed to us, and copied before they go.
            unsafe {
                let made = self.connection.api.call("save the program", args).ok()?;
                let bytes = copy(made.serialized_bytes, made.serialized_bytes_size);
                made.serialized_executable_deleter
                    .inspect(|free| free(made.serialized_executable));
                Some(bytes)
            }
        };
        self.inspect(serialize).ok()?
    }
}

impl Drop for PluginExecutable {
    fn drop(&mut self) {
        let args = PJRT_LoadedExecutable_Destroy_Args {
            executable: self.loaded,
            ..Default::default()
        };
        // SAFETY: the handle is ours. PJRT keeps the code for launches that are still running.
        let _ = unsafe { self.connection.api.call("free a program", args) };
        super::release_idle_memory();
    }
}

impl Fence for Vec<Event> {
    fn wait(&self) {
        for event in self {
            let _ = event.wait();
        }
    }

    fn has_ended(&self) -> bool {
        self.iter().all(Event::has_come)
    }
}
