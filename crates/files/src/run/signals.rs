//! Ctrl-C and SIGTERM end the process at once, even in the middle of a launch, unless it has
//! something to save first.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use traxel_tracer::{Error, ErrorKind, Result};

static HANDLERS: OnceLock<io::Result<Handlers>> = OnceLock::new();

/// While one of these lives, a first Ctrl-C or SIGTERM is only noted, and a second ends the
/// process.
///
/// A [`Run`](super::Run) holds one. Take one yourself around work that should not be cut short,
/// such as saving the final weights. Once the last is dropped, either signal ends the process at
/// once, with the status 130 or 143.
#[derive(Debug)]
#[must_use = "signals are deferred only while this lives"]
pub struct Signals(&'static Handlers);

#[derive(Debug)]
struct Handlers {
    /// Whether the next signal ends the process.
    is_fatal: Arc<AtomicBool>,
    /// The exit status that a noted signal asks for, or 0.
    status: Arc<AtomicUsize>,
    /// How many [`Signals`] live.
    guards: Mutex<usize>,
}

impl Handlers {
    /// The exit skips destructors, which would tear XLA down under its running threads.
    fn install() -> io::Result<Self> {
        let handlers = Self {
            is_fatal: Arc::new(true.into()),
            status: Arc::default(),
            guards: Mutex::default(),
        };
        for signal in [SIGINT, SIGTERM] {
            let status = 128 + signal;
            flag::register_conditional_shutdown(signal, status, handlers.is_fatal.clone())?;
            flag::register(signal, handlers.is_fatal.clone())?;
            flag::register_usize(signal, handlers.status.clone(), status as usize)?;
        }
        // A file that outgrows the process's limit is then an error like a full disk.
        #[cfg(unix)]
        flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
        Ok(handlers)
    }
}

impl Signals {
    /// Starts to defer signals. If none were being deferred, any earlier signal is forgotten.
    ///
    /// # Errors
    /// If the system refuses the handlers.
    pub fn defer() -> Result<Self> {
        let handlers = HANDLERS.get_or_init(Handlers::install).as_ref();
        let handlers = handlers
            .map_err(|cause| Error::new(ErrorKind::Io, format!("cannot catch Ctrl-C: {cause}")))?;
        let mut guards = handlers.guards.lock();
        if *guards == 0 {
            handlers.status.store(0, SeqCst);
            handlers.is_fatal.store(false, SeqCst);
        }
        *guards += 1;
        Ok(Self(handlers))
    }

    /// The exit status for a signal that was deferred: 130 for Ctrl-C, and 143 for SIGTERM.
    pub fn received() -> Option<u8> {
        let status = HANDLERS.get()?.as_ref().ok()?.status.load(SeqCst);
        (status > 0).then_some(status as u8)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let mut guards = self.0.guards.lock();
        *guards -= 1;
        if *guards == 0 {
            self.0.is_fatal.store(true, SeqCst);
        }
    }
}
