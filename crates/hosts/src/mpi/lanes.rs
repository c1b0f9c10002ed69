//! The threads that carry a replica's buckets out while its program goes on.
//!
//! Buckets go to the lanes in turn. A bucket then reaches the network as soon as it is ready, and
//! does not wait for the one before it to arrive.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;
use traxel_tracer::job::Transfer;
use traxel_tracer::{Error, ErrorKind, Result};

use super::notes::TAGS;
use super::this;

/// How many of a replica's buckets can be under way at once.
const LANES: usize = 4;

/// How long a lane sleeps while the program computes, since each waking takes a core from it. The
/// sockets' buffers keep the link busy meanwhile.
const LEISURE: Duration = Duration::from_millis(2);

/// In `f32`s for their alignment, whatever it holds.
type Bucket = Vec<f32>;

/// The lanes of each replica that has sent anything.
#[derive(Default)]
pub(super) struct AllLanes(Mutex<HashMap<i32, Arc<Lanes>>>);

/// One replica's lanes.
pub(super) struct Lanes {
    lanes: Vec<Lane>,
    started: AtomicUsize,
    finished: AtomicUsize,
    /// Buckets to fill again, since a new one's pages cost more than its copying.
    spare: Mutex<Vec<Bucket>>,
}

struct Lane {
    started: Sender<(Transfer, Bucket)>,
    finished: Mutex<Receiver<Bucket>>,
    thread: Thread,
    is_awaited: Arc<AtomicBool>,
}

impl AllLanes {
    /// `replica` is the bytes of the replica's number, as its program passes it.
    pub fn of(&self, replica: &[u8]) -> Result<Arc<Lanes>> {
        let replica = bytemuck::pod_read_unaligned::<i32>(replica);
        let mut all = self.0.lock();
        if let Some(lanes) = all.get(&replica) {
            return Ok(lanes.clone());
        }
        let first_tag = TAGS + replica * LANES as i32;
        let lanes = Lanes {
            lanes: (first_tag..)
                .take(LANES)
                .map(Lane::new)
                .collect::<Result<_>>()?,
            started: AtomicUsize::new(0),
            finished: AtomicUsize::new(0),
            spare: Mutex::default(),
        };
        Ok(all.entry(replica).or_insert(lanes.into()).clone())
    }
}

impl Lanes {
    /// A bucket of this length, with any contents. It is the spare one that is nearest in size.
    pub fn empty_bucket(&self, length: usize) -> Bucket {
        let mut spare = self.spare.lock();
        let distance = |index: &usize| spare[*index].capacity().abs_diff(length);
        let nearest = (0..spare.len()).min_by_key(distance);
        let mut bucket = nearest.map_or_else(Vec::new, |index| spare.swap_remove(index));
        bucket.resize(length, 0.0);
        bucket
    }

    pub fn recycle(&self, bucket: Bucket) {
        self.spare.lock().push(bucket);
    }

    pub fn start(&self, transfer: Transfer, bucket: Bucket) -> Result<()> {
        let lane = &self.lanes[self.started.fetch_add(1, SeqCst) % LANES];
        lane.started.send((transfer, bucket)).map_err(broken)?;
        // With no core to spare, the lane would otherwise post its sends only after the next matmul.
        thread::yield_now();
        Ok(())
    }

    /// Waits for the oldest bucket that is under way.
    pub fn finish(&self) -> Result<Bucket> {
        let lane = &self.lanes[self.finished.fetch_add(1, SeqCst) % LANES];
        lane.is_awaited.store(true, SeqCst);
        lane.thread.unpark();
        let bucket = lane.finished.lock().recv().map_err(broken);
        lane.is_awaited.store(false, SeqCst);
        bucket
    }
}

impl Lane {
    /// It talks to the lanes with the same tag on the other hosts.
    fn new(tag: i32) -> Result<Lane> {
        let (started, queue) = channel::<(Transfer, Bucket)>();
        let (done, finished) = channel();
        let is_awaited = Arc::new(AtomicBool::new(false));
        let is_urgent = is_awaited.clone();
        let nap = move |short| {
            let time = if is_urgent.load(SeqCst) {
                short
            } else {
                LEISURE
            };
            thread::park_timeout(time);
        };
        let work = move || {
            let mut terms = Vec::new();
            for (transfer, mut bucket) in queue {
                this().carry_out(transfer, &mut bucket, &mut terms, (tag, &nap));
                if done.send(bucket).is_err() {
                    return;
                }
            }
        };
        let worker = thread::Builder::new()
            .name("traxel-lane".into())
            .spawn(work);
        let thread = worker.map_err(broken)?.thread().clone();
        Ok(Lane {
            started,
            finished: finished.into(),
            thread,
            is_awaited,
        })
    }
}

fn broken(cause: impl ToString) -> Error {
    let title = "the exchange with the other hosts has stopped";
    Error::new(ErrorKind::Runtime, title).note(cause.to_string())
}
