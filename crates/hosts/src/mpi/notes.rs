//! Short messages beside the work: signs of life, and the table through which CUDA's clients find
//! one another.
//!
//! Each rank watches the one before it, from a thread of its own. So a frozen host or a cut link is
//! noticed wherever the others are waiting, inside NCCL too.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use mpi::request::{StaticScope, scope};
use mpi::traits::{Communicator, Destination, MatchedReceiveVec, Source};
use parking_lot::Mutex;
use traxel_tracer::job::Peers;
use traxel_tracer::{Error, ErrorKind, Result};

use super::{Job, give_up, in_world, poll, wait};

const BEAT: i32 = 0;
const ENTRY: i32 = 1;
/// The tags from this one on are free.
pub(super) const TAGS: i32 = 2;

const TICK: Duration = Duration::from_millis(20);
const TICKS_A_BEAT: u32 = 25;

#[derive(Default)]
pub(super) struct Notes {
    table: Mutex<HashMap<Vec<u8>, &'static [u8]>>,
    watcher: Mutex<Option<JoinHandle<()>>>,
    is_ending: AtomicBool,
}

/// A message that has come with this tag.
fn receive(tag: i32) -> Option<Vec<u8>> {
    in_world(|world| {
        Some(
            world
                .any_process()
                .immediate_matched_probe_with_tag(tag)?
                .matched_receive_vec()
                .0,
        )
    })
}

impl Job {
    pub(super) fn watch(&'static self) -> Result<()> {
        let mut watcher = self.notes.watcher.lock();
        if watcher.is_none() {
            let thread = thread::Builder::new()
                .name("traxel-watch".into())
                .spawn(|| self.keep_watch());
            *watcher = Some(thread.map_err(|cause| {
                Error::new(
                    ErrorKind::Runtime,
                    format!("cannot start a thread: {cause}"),
                )
            })?);
        }
        Ok(())
    }

    pub(super) fn stop_watching(&self) {
        self.notes.is_ending.store(true, Relaxed);
        self.notes.watcher.lock().take().map(JoinHandle::join);
    }

    /// The last beat says so, and so none is left unread.
    fn keep_watch(&self) {
        let [before, after] = [self.count - 1, 1].map(|step| (self.rank + step) % self.count);
        let mut sending = None;
        let mut has_ended = false;
        let mut other_has_ended = false;
        let mut silence = Duration::ZERO;
        for tick in (0..TICKS_A_BEAT).cycle() {
            let is_ending = self.notes.is_ending.load(Relaxed);
            if sending.is_none() && !has_ended && (tick == 0 || is_ending) {
                let beat: &[u8] = if is_ending { &[1] } else { &[0] };
                let send = |world: mpi::topology::SimpleCommunicator| {
                    world.process_at_rank(after as i32).immediate_send_with_tag(
                        StaticScope,
                        beat,
                        BEAT,
                    )
                };
                sending = Some(in_world(send));
                has_ended = is_ending;
            }
            sending = in_world(|_| sending.take()?.test().err());
            while let Some(beat) = receive(BEAT) {
                silence = Duration::ZERO;
                other_has_ended = beat == [1];
            }
            self.read_entries();
            if has_ended && other_has_ended && sending.is_none() {
                return;
            }
            if silence >= self.patience {
                give_up(format!(
                    "rank {before} has given no sign of life for {} s",
                    silence.as_secs()
                ));
            }
            thread::sleep(TICK);
            silence += TICK;
        }
    }

    fn read_entries(&self) {
        std::iter::from_fn(|| receive(ENTRY)).for_each(|entry| self.enter(entry));
    }

    /// An entry is its key's length, the key, and the value.
    fn enter(&self, entry: Vec<u8>) {
        if let Some((length, rest)) = entry.leak().split_first_chunk()
            && let Some((key, value)) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)
        {
            self.notes.table.lock().insert(key.into(), value);
        }
    }
}

impl Peers for Job {
    fn place(&self) -> [usize; 2] {
        [self.rank, self.count]
    }

    fn put(&self, key: &[u8], value: &[u8]) {
        let entry = [&(key.len() as u32).to_le_bytes(), key, value].concat();
        scope(|scope| {
            let mut requests = Vec::new();
            for peer in (0..self.count).filter(|&peer| peer != self.rank) {
                let request = in_world(|world| {
                    let process = world.process_at_rank(peer as i32);
                    process.immediate_send_with_tag(scope, &entry[..], ENTRY)
                });
                requests.push((request, peer));
            }
            for (request, peer) in requests {
                wait(request, Some(peer), &thread::sleep);
            }
        });
        self.enter(entry);
    }

    fn get(&self, key: &[u8], within: Duration) -> Option<&'static [u8]> {
        poll(within, &thread::sleep, || {
            self.read_entries();
            self.notes.table.lock().get(key).copied()
        })
    }
}
