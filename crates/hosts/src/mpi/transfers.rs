//! The collectives that a running program calls for. Each replica has a thread that carries its
//! buckets out in turn, while the program goes on.
//!
//! A bucket is one block for each host. A sum sends each block to its host, which adds them up,
//! and then gathers the sums. So every host gets the same bits, and a link carries the least that
//! it can, both ways at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, Thread};
use std::time::Duration;

use bytemuck::{cast_slice, cast_slice_mut};
use mpi::request::scope;
use mpi::traits::{Communicator, Destination, Source};
use parking_lot::Mutex;
use traxel_tracer::job::{HostFunction, Link, Transfer, Type};
use traxel_tracer::{Error, ErrorKind, Result};

use super::notes::TAGS;
use super::{Job, Nap, in_world, this, wait};

/// The bytes in a message. Over TCP, Open MPI sends up to 64 KiB without waiting for the receiver's
/// consent.
const PIECE: usize = 60 << 10;

/// How long a lane sleeps while the program computes, since each waking takes a core from it. The
/// sockets' buffers keep the link busy meanwhile.
const LEISURE: Duration = Duration::from_millis(2);

/// In `f32`s for their alignment, whatever it holds.
type Bucket = Vec<f32>;

#[derive(Default)]
pub(super) struct Lanes(Mutex<HashMap<i32, Arc<Lane>>>);

struct Lane {
    started: Sender<(Transfer, Bucket)>,
    finished: Mutex<Receiver<Bucket>>,
    thread: Thread,
    is_awaited: Arc<AtomicBool>,
    /// Buckets to fill again, since a new one's pages cost more than its copying.
    spare: Mutex<Vec<Bucket>>,
}

fn broken(cause: impl ToString) -> Error {
    Error::new(
        ErrorKind::Runtime,
        "the exchange with the other hosts has stopped",
    )
    .note(cause.to_string())
}

impl Job {
    fn lane(&self, replica: &[u8]) -> Result<Arc<Lane>> {
        let tag = TAGS + bytemuck::pod_read_unaligned::<i32>(replica);
        let mut lanes = self.lanes.0.lock();
        if let Some(lane) = lanes.get(&tag) {
            return Ok(lane.clone());
        }
        let (started, queue) = channel();
        let (done, finished) = channel();
        let is_awaited = Arc::new(AtomicBool::new(false));
        let is_urgent = is_awaited.clone();
        let nap = move |short| {
            thread::park_timeout(if is_urgent.load(SeqCst) {
                short
            } else {
                LEISURE
            })
        };
        let work = move || {
            let mut terms = Vec::new();
            queue
                .into_iter()
                .try_for_each(|(transfer, mut bucket): (_, Bucket)| {
                    this().carry_out(transfer, &mut bucket, &mut terms, (tag, &nap));
                    done.send(bucket)
                })
        };
        let worker = thread::Builder::new()
            .name("traxel-lane".into())
            .spawn(work)
            .map_err(broken)?;
        let finished = Mutex::new(finished);
        let thread = worker.thread().clone();
        let lane = Lane {
            started,
            finished,
            thread,
            is_awaited,
            spare: Mutex::default(),
        };
        Ok(lanes.entry(tag).or_insert(lane.into()).clone())
    }

    fn carry_out(
        &self,
        transfer: Transfer,
        bucket: &mut [f32],
        terms: &mut Vec<f32>,
        lane: (i32, Nap),
    ) {
        let size = bucket.len() / self.count;
        if size == 0 {
            return;
        }
        let (before, rest) = bucket.split_at_mut(self.rank * size);
        let (own, after) = rest.split_at_mut(size);
        let mut others = Vec::from_iter(before.chunks_mut(size).chain(after.chunks_mut(size)));
        if transfer != Transfer::Gather {
            terms.resize(terms.len().max(others.len() * size), 0.0);
            let terms = &mut terms[..others.len() * size];
            self.swap(
                others.iter().map(|block| &**block),
                terms.chunks_mut(size),
                lane,
            );
            for terms in terms.chunks(size) {
                own.iter_mut()
                    .zip(terms)
                    .for_each(|(sum, term)| *sum += term);
            }
        }
        if transfer != Transfer::SumScatter {
            self.swap(
                std::iter::repeat(&*own),
                others.iter_mut().map(|block| &mut **block),
                lane,
            );
        }
    }

    /// Sends a block to each other rank, and receives one from it.
    fn swap<'a>(
        &self,
        sent: impl Iterator<Item = &'a [f32]>,
        received: impl Iterator<Item = &'a mut [f32]>,
        (tag, nap): (i32, Nap),
    ) {
        let peers = (0..self.count).filter(|&peer| peer != self.rank);
        scope(|scope| {
            let mut requests = Vec::new();
            // Where a message does wait for consent, and the receives came first, one side's
            // consent would queue behind its own data, and the two directions would
            // take turns.
            in_world(|world| {
                let rank = |peer| world.process_at_rank(peer as i32);
                for (peer, block) in peers.clone().zip(sent) {
                    let send = |part| rank(peer).immediate_send_with_tag(scope, part, tag);
                    requests.extend(block.chunks(PIECE / 4).map(|part| (send(part), peer)));
                }
                for (peer, block) in peers.zip(received) {
                    let fill = |part| rank(peer).immediate_receive_into_with_tag(scope, part, tag);
                    requests.extend(block.chunks_mut(PIECE / 4).map(|part| (fill(part), peer)));
                }
            });
            requests
                .into_iter()
                .for_each(|(request, peer)| wait(request, Some(peer), nap));
        });
    }

    /// The `f32`s in each block of a bucket, and where in its bytes each array starts, or each row
    /// of one. The arrays have these sizes, and if they have `rows`, one for each host.
    fn layout(&self, transfer: Transfer, sizes: &[usize], rows: bool) -> (usize, Vec<Vec<usize>>) {
        let parts = if rows { self.count } else { 1 };
        let total = sizes.iter().sum::<usize>() / parts;
        let block = total.div_ceil(if transfer == Transfer::Sum {
            4 * self.count
        } else {
            4
        });
        let block_of = |row: usize| match transfer {
            _ if rows => row,
            Transfer::Sum => 0,
            _ => self.rank,
        };
        let mut starts = Vec::new();
        let mut offset = 0;
        for size in sizes {
            starts.push(
                (0..parts)
                    .map(|row| block_of(row) * 4 * block + offset)
                    .collect(),
            );
            offset += size / parts;
        }
        (block, starts)
    }

    fn send(&self, transfer: Transfer, operands: &[(&Type, &[u8])]) -> Result<()> {
        let lane = self.lane(operands[0].1)?;
        let arrays = &operands[1..];
        let sizes = Vec::from_iter(arrays.iter().map(|array| array.1.len()));
        let (block, starts) = self.layout(transfer, &sizes, transfer == Transfer::SumScatter);
        let mut spare = lane.spare.lock();
        let fitting = spare
            .iter()
            .position(|bucket| bucket.len() == block * self.count);
        let mut bucket =
            fitting.map_or_else(|| vec![0.0; block * self.count], |at| spare.swap_remove(at));
        // Another program has begun, whose buckets have other sizes.
        if fitting.is_none() {
            spare.clear();
        }
        for ((_, array), starts) in arrays.iter().zip(starts) {
            for (row, start) in array
                .chunks((array.len() / starts.len()).max(1))
                .zip(starts)
            {
                cast_slice_mut(&mut bucket)[start..][..row.len()].copy_from_slice(row);
            }
        }
        lane.started.send((transfer, bucket)).map_err(broken)
    }

    fn receive(
        &self,
        transfer: Transfer,
        replica: &[u8],
        arrays: &mut [(&Type, &mut [u8])],
    ) -> Result<()> {
        let lane = self.lane(replica)?;
        let sizes: Vec<_> = arrays.iter().map(|(_, bytes)| bytes.len()).collect();
        lane.is_awaited.store(true, SeqCst);
        lane.thread.unpark();
        let bucket = lane.finished.lock().recv().map_err(broken)?;
        lane.is_awaited.store(false, SeqCst);
        for ((_, array), starts) in arrays.iter_mut().zip(
            self.layout(transfer, &sizes, transfer == Transfer::Gather)
                .1,
        ) {
            for (row, start) in array
                .chunks_mut((array.len() / starts.len()).max(1))
                .zip(starts)
            {
                row.copy_from_slice(&cast_slice(&bucket)[start..][..row.len()]);
            }
        }
        lane.spare.lock().push(bucket);
        Ok(())
    }
}

impl Link for Job {
    fn rank(&self) -> usize {
        self.rank
    }

    fn start(&self, transfer: Transfer) -> HostFunction {
        HostFunction {
            compute: Arc::new(move |operands, _| this().send(transfer, operands)),
            batching: None,
        }
    }

    fn finish(&self, transfers: Vec<(Transfer, usize)>) -> HostFunction {
        let compute = move |operands: &[(&Type, &[u8])], mut results: &mut [(&Type, &mut [u8])]| {
            transfers.iter().try_for_each(|&(transfer, count)| {
                this().receive(
                    transfer,
                    operands[0].1,
                    results.split_off_mut(..count).unwrap_or_default(),
                )
            })
        };
        HostFunction {
            compute: Arc::new(compute),
            batching: None,
        }
    }
}
