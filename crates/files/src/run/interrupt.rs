//! Ctrl-C and SIGTERM end the process at once, even in the middle of a launch, unless it has
//! something to save first.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use traxel_tracer::{Error, ErrorKind, Result};

/// The exit status after SIGTERM.
pub const TERMINATED: u8 = 128 + SIGTERM as u8;

#[doc(hidden)]
pub struct Interrupt {
    immediate: Arc<AtomicBool>,
    status: Arc<AtomicUsize>,
    /// How many [`Noted`]s live.
    listeners: Mutex<usize>,
}

/// While one lives, a signal is only noted.
pub struct Noted(&'static Interrupt);

#[doc(hidden)]
impl Interrupt {
    /// The process's one. Its exit skips destructors, which would tear XLA down under its running threads.
    pub fn install() -> Result<&'static Self> {
        static ONE: OnceLock<io::Result<Interrupt>> = OnceLock::new();
        let installed = ONE.get_or_init(|| {
            let (status, listeners) = Default::default();
            let this = Self { immediate: Arc::new(true.into()), status, listeners };
            for signal in [SIGINT, SIGTERM] {
                flag::register_usize(signal, this.status.clone(), 128 + signal as usize)?;
                flag::register_conditional_shutdown(signal, 128 + signal, this.immediate.clone())?;
            }
            // A file that outgrows the process's limit is then an error like a full disk.
            #[cfg(unix)]
            flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
            Ok(this)
        });
        installed.as_ref().map_err(uncaught)
    }

    pub fn noted(&'static self) -> Noted {
        self.count(1);
        Noted(self)
    }

    /// As [`Interrupt::noted`], for a user's loop, whose step may be long: a second signal ends the process.
    /// Those that an earlier loop has dealt with are forgotten.
    pub(super) fn noted_once(&'static self) -> Result<Noted> {
        static HAS_COME: OnceLock<io::Result<Arc<AtomicBool>>> = OnceLock::new();
        let has_come = HAS_COME.get_or_init(|| {
            let has_come = Arc::<AtomicBool>::default();
            for signal in [SIGINT, SIGTERM] {
                flag::register_conditional_shutdown(signal, 128 + signal, has_come.clone())?;
                flag::register(signal, has_come.clone())?;
            }
            Ok(has_come)
        });
        let has_come = has_come.as_ref().map_err(uncaught)?;
        if self.immediate.load(SeqCst) {
            has_come.store(false, SeqCst);
            self.status.store(0, SeqCst);
        }
        Ok(self.noted())
    }

    /// The exit status that a signal has asked for.
    pub fn signal(&self) -> Option<u8> {
        Some(self.status.load(SeqCst) as u8).filter(|&status| status > 0)
    }

    fn count(&self, change: isize) {
        let mut listeners = self.listeners.lock().unwrap_or_else(PoisonError::into_inner);
        *listeners = listeners.saturating_add_signed(change);
        self.immediate.store(*listeners == 0, SeqCst);
    }
}

fn uncaught(cause: &io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot catch Ctrl-C: {cause}"))
}

impl Noted {
    pub(super) fn is_signalled(&self) -> bool {
        self.0.signal().is_some()
    }
}

impl Drop for Noted {
    fn drop(&mut self) {
        self.0.count(-1);
    }
}
