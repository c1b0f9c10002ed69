//! Bounds the launches that have been started and not finished.
//!
//! A caller that never waits would otherwise queue work, and its memory, without end. Launches
//! with collectives need more than a bound: see [`alone`] and [`in_order`].

use parking_lot::Mutex;

use crate::Result;
use crate::backend::{Fence, Launched, RawBuffer};

const WINDOW_LAUNCHES: u32 = 32;
const WINDOW_BYTES: u64 = 64 << 20;

/// Cuts a client's launches into windows, and lets the host run at most two windows ahead.
///
/// It asks for a fence only for the launch that closes a window.
#[derive(Default)]
pub(crate) struct Window(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    launches: u32,
    bytes: u64,
    previous: Option<Box<dyn Fence>>,
}

impl Window {
    /// Runs `launch`, which allocates `bytes`, telling it whether to make a fence.
    pub fn admit(
        &self,
        bytes: u64,
        launch: impl FnOnce(bool) -> Result<Launched>,
    ) -> Result<Vec<Box<dyn RawBuffer>>> {
        let launched = launch(self.closes_with(bytes))?;
        if let Some(fence) = launched.fence {
            // Waiting only after the launch keeps the device busy meanwhile.
            let previous = self.0.lock().previous.replace(fence);
            if let Some(previous) = previous {
                previous.wait();
            }
        }
        Ok(launched.results)
    }

    fn closes_with(&self, bytes: u64) -> bool {
        let mut tally = self.0.lock();
        tally.launches += 1;
        tally.bytes = tally.bytes.saturating_add(bytes);
        let full = tally.launches >= WINDOW_LAUNCHES || tally.bytes >= WINDOW_BYTES;
        if full {
            tally.launches = 0;
            tally.bytes = 0;
        }
        full
    }
}

/// Runs a launch with collectives once the previous one, from any thread, has finished.
///
/// On the CPU a replica blocks a pool thread while it waits for its peers. Two launches can fill
/// the pool with part of each, and then neither ends. The order covers all clients, because XLA
/// keeps one table of meeting points for the process.
pub(crate) fn alone(
    launch: impl FnOnce(bool) -> Result<Launched>,
) -> Result<Vec<Box<dyn RawBuffer>>> {
    static PREVIOUS: Mutex<Option<Box<dyn Fence>>> = Mutex::new(None);
    let mut previous = PREVIOUS.lock();
    if let Some(fence) = previous.take() {
        fence.wait();
    }
    let launched = launch(true)?;
    *previous = launched.fence;
    Ok(launched.results)
}

/// Queues a launch with collectives on all its accelerators before any other thread's.
///
/// Each device runs its queue in turn, so they need only have the launches in the same order.
pub(crate) fn in_order(launch: impl FnOnce() -> Result<Launched>) -> Result<Launched> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    launch()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;

    /// A device that finishes a launch only when made to.
    struct Lazy {
        launch: u32,
        finished: Arc<AtomicU32>,
    }

    impl Fence for Lazy {
        fn wait(&self) {
            self.finished.store(self.launch, Relaxed);
        }
    }

    fn most_in_flight(bytes: u64) -> u32 {
        let window = Window::default();
        let finished = Arc::new(AtomicU32::new(0));
        let mut most = 0;
        for launch in 1..=500 {
            most = most.max(launch - finished.load(Relaxed));
            let fence: Box<dyn Fence> = Box::new(Lazy {
                launch,
                finished: finished.clone(),
            });
            let start = |fenced: bool| {
                Ok(Launched {
                    results: vec![],
                    fence: fenced.then_some(fence),
                })
            };
            window.admit(bytes, start).unwrap();
        }
        most
    }

    #[test]
    fn the_host_runs_two_windows_ahead_at_most() {
        assert_eq!(most_in_flight(4), 2 * WINDOW_LAUNCHES);
        assert_eq!(most_in_flight(WINDOW_BYTES / 4), 8);
        assert_eq!(most_in_flight(WINDOW_BYTES), 2);
    }
}
