//! Makes a thread wait, as it ends, for the launches that it has started.
//!
//! When a process exits, XLA's static objects are destroyed, and a program that is still running on
//! the CPU then crashes. A thread's local values are destroyed before those objects are.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::Fence;
use crate::session::Session;

thread_local! {
    static STARTED: RefCell<VecDeque<Launch>> = RefCell::default();
}

/// A launch, which is waited for when this is dropped.
struct Launch {
    fence: Box<dyn Fence>,
    /// A fence must not outlive its client.
    _session: Arc<Session>,
}

impl Drop for Launch {
    fn drop(&mut self) {
        self.fence.wait();
    }
}

impl Fence for Arc<Mutex<Box<dyn Fence>>> {
    fn wait(&self) {
        self.lock().wait();
    }

    fn has_ended(&self) -> bool {
        self.try_lock().is_some_and(|fence| fence.has_ended())
    }
}

/// Whether a launch that this thread keeps may still be running. It forgets those that have ended.
pub(crate) fn is_any_running() -> bool {
    let forget_ended = |started: &RefCell<VecDeque<Launch>>| {
        let mut started = started.borrow_mut();
        while started.front().is_some_and(|it| it.fence.has_ended()) {
            started.pop_front();
        }
        !started.is_empty()
    };
    STARTED.try_with(forget_ended).unwrap_or(true)
}

/// Keeps a launch's fence until this thread ends. If `is_shared`, it also gives the fence back.
pub(crate) fn wait_for(
    fence: Box<dyn Fence>,
    session: &Arc<Session>,
    is_shared: bool,
) -> Option<Box<dyn Fence>> {
    let (kept, given): (Box<dyn Fence>, Option<Box<dyn Fence>>) = if is_shared {
        let shared = Arc::new(Mutex::new(fence));
        (Box::new(shared.clone()), Some(Box::new(shared)))
    } else {
        (fence, None)
    };
    let launch = Launch {
        fence: kept,
        _session: session.clone(),
    };
    // In a thread that is already ending, the launch is dropped, and so waited for, at once.
    let _ = STARTED.try_with(|started| started.borrow_mut().push_back(launch));
    given
}
