//! Host callbacks: a running program hands arrays to the thread that launched it.
//!
//! A module asks for one with a custom call to `traxel_callback` on `(ticket, number, arrays...)`,
//! which gives the ticket back. The ticket is a `u64[]` that names the launch. It is the module's
//! last parameter and last result, and passing it from call to call puts the calls in order.
//!
//! XLA's thread only copies the arrays, so the user's code never runs inside XLA. It may panic,
//! block or launch other programs, and no replica is left waiting at a collective.
//!
//! A call that gives results after the ticket is a pure function, which does run on XLA's thread.

mod handler;
mod inbox;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread;

pub(crate) use handler::{Callback, CudaCallback};
use inbox::Ticket;
use traxel_base::ErrorKind;

use crate::error::unavailable;
use crate::{Error, Result};

/// One call from a running program to the host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostCall {
    /// The number that the module gives this callback.
    pub number: usize,
    /// The bytes of each array, in row-major order.
    pub arrays: Vec<Vec<u8>>,
}

/// Writes the results of the call with this number, over zeros, and tells whether that went well.
pub type Compute = Arc<dyn Fn(usize, &[&[u8]], &mut [&mut [u8]]) -> bool + Send + Sync>;

/// Runs `launch`, which must wait for its program, and meanwhile gives the program's calls to
/// `callback`. The first failure ends the calls, and the program too if it is `stoppable`.
pub(crate) fn serve<T: Send, E>(
    stoppable: bool,
    compute: Compute,
    launch: impl FnOnce(u64) -> Result<T> + Send,
    mut callback: impl FnMut(HostCall) -> Result<(), E>,
) -> Result<Result<T, E>> {
    let ticket = Ticket::new(stoppable, compute);
    let inbox = &*ticket.inbox;
    thread::scope(|scope| {
        // XLA may run the whole program on the thread that launches it.
        let launcher = thread::Builder::new()
            .stack_size(8 << 20)
            .spawn_scoped(scope, || {
                let outcome = catch_unwind(AssertUnwindSafe(|| launch(ticket.id)));
                inbox.finish();
                outcome
            });
        let launcher = launcher.map_err(|error| {
            unavailable(
                format!("cannot start a thread for a program with host callbacks: {error}"),
                "raise the limit on threads or memory",
            )
        })?;
        let mut calls = std::iter::from_fn(|| inbox.take());
        let served = catch_unwind(AssertUnwindSafe(|| calls.try_for_each(&mut callback)));
        inbox.close();
        let launched = launcher
            .join()
            .flatten()
            .unwrap_or_else(|panic| resume_unwind(panic));
        match served {
            Ok(Ok(())) => launched.map(Ok),
            Ok(Err(error)) => Ok(Err(error)),
            Err(panic) => {
                let title = format!("a host callback panicked: {}", message(&*panic));
                Err(Error::new(ErrorKind::Runtime, title))
            }
        }
    })
}

fn message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message")
}
