//! The queue of calls between XLA's threads and the thread that launched their program.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{Compute, HostCall};

/// A program that is this far ahead of its callbacks waits for them.
const BACKLOG_BYTES: usize = 64 << 20;

/// A callback that takes longer may itself be waiting for the program, as any launch on the same
/// device does. So the program goes on.
const PATIENCE: Duration = Duration::from_secs(2);

static INBOXES: Mutex<BTreeMap<u64, Arc<Inbox>>> = Mutex::new(BTreeMap::new());

/// A number under which [`find`] gives a new inbox, until this is dropped.
pub struct Ticket {
    pub id: u64,
    pub inbox: Arc<Inbox>,
}

impl Ticket {
    pub fn new(stoppable: bool, compute: Compute) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let inbox = Arc::new(Inbox {
            stoppable,
            compute: Some(compute),
            ..Inbox::default()
        });
        INBOXES.lock().insert(id, inbox.clone());
        Self { id, inbox }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        INBOXES.lock().remove(&self.id);
    }
}

pub fn find(id: u64) -> Option<Arc<Inbox>> {
    INBOXES.lock().get(&id).cloned()
}

#[derive(Default)]
pub struct Inbox {
    stoppable: bool,
    compute: Option<Compute>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    calls: VecDeque<HostCall>,
    bytes: usize,
    /// The program has run out of patience with the current callback.
    overdue: bool,
    /// No more calls will come.
    finished: bool,
    /// No more calls are wanted.
    closed: bool,
}

impl Inbox {
    /// Runs a call that has results, on this thread, and tells whether the program should go on.
    pub fn compute(&self, number: usize, arrays: &[&[u8]], results: &mut [&mut [u8]]) -> bool {
        let mut succeeded = false;
        let mut run = || {
            if let Some(compute) = &self.compute {
                succeeded = compute(number, arrays, results);
            }
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| crate::subnormals::kept(&mut run)));
        (outcome.is_ok() && succeeded) || !self.stoppable
    }

    /// Adds a call, and tells whether the program should go on.
    pub fn put(&self, call: HostCall) -> bool {
        let mut state = self.state.lock();
        while state.bytes >= BACKLOG_BYTES && !state.overdue && !state.closed {
            let wait = self.changed.wait_for(&mut state, PATIENCE);
            state.overdue |= wait.timed_out();
        }
        if state.closed {
            return !self.stoppable;
        }
        state.bytes += size(&call);
        state.calls.push_back(call);
        self.changed.notify_all();
        true
    }

    /// Waits for the next call. `None` once the program has finished and all are taken.
    pub fn take(&self) -> Option<HostCall> {
        let idle = |state: &mut State| state.calls.is_empty() && !state.finished;
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, idle);
        let call = state.calls.pop_front()?;
        state.bytes -= size(&call);
        state.overdue = false;
        self.changed.notify_all();
        Some(call)
    }

    pub fn finish(&self) {
        self.state.lock().finished = true;
        self.changed.notify_all();
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_all();
    }
}

fn size(call: &HostCall) -> usize {
    let arrays = call
        .arrays
        .iter()
        .map(|bytes| size_of_val(bytes) + bytes.len());
    size_of_val(call) + arrays.sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quarter(number: usize) -> HostCall {
        HostCall {
            number,
            arrays: vec![vec![0; BACKLOG_BYTES / 4]],
        }
    }

    #[test]
    fn the_backlog_passes_its_bound_only_when_a_callback_is_overdue() {
        let inbox = Inbox::default();
        for number in 0..6 {
            assert!(inbox.put(quarter(number)));
            assert_eq!(inbox.state.lock().overdue, number >= 4);
        }
        inbox.finish();
        let numbers: Vec<_> = std::iter::from_fn(|| inbox.take())
            .map(|c| c.number)
            .collect();
        assert_eq!(numbers, [0, 1, 2, 3, 4, 5]);
        let state = inbox.state.lock();
        assert_eq!((state.bytes, state.overdue), (0, false));
    }
}
