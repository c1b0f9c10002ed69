//! The collectives that a running program calls for, each on a bucket of arrays.
//!
//! A bucket is one block for each host. A sum sends each block to its host, which adds them up,
//! and then gathers the sums. So every host gets the same bits, and a link carries the least that
//! it can, both ways at once.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use mpi::request::scope;
use mpi::traits::{Communicator, Destination, Source};
use traxel_tracer::Result;
use traxel_tracer::job::{HostFunction, Link, Transfer, Type};

use super::{Job, Nap, in_world, this, wait};

/// The bytes in a message. Over TCP, Open MPI sends up to 64 KiB without waiting for the receiver's
/// consent.
const PIECE: usize = 60 << 10;

impl Job {
    /// Leaves in `bucket` what the transfer gives. `terms` is working memory.
    pub(super) fn carry_out(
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
        // For two hosts, swapping whole buckets sends as much, and needs no second turn.
        if transfer == Transfer::Sum && self.count == 2 {
            terms.resize(terms.len().max(bucket.len()), 0.0);
            let terms = &mut terms[..bucket.len()];
            self.swap([&*bucket].into_iter(), [&mut *terms].into_iter(), lane);
            return add(bucket, terms);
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
                add(own, terms);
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
        let lanes = self.lanes.of(operands[0].1)?;
        let arrays = &operands[1..];
        let sizes = Vec::from_iter(arrays.iter().map(|array| array.1.len()));
        let (block, starts) = self.layout(transfer, &sizes, transfer == Transfer::SumScatter);
        let mut bucket = lanes.empty_bucket(block * self.count);
        for ((_, array), starts) in arrays.iter().zip(starts) {
            for (row, start) in array
                .chunks((array.len() / starts.len()).max(1))
                .zip(starts)
            {
                cast_slice_mut(&mut bucket)[start..][..row.len()].copy_from_slice(row);
            }
        }
        lanes.start(transfer, bucket)
    }

    fn receive(
        &self,
        transfer: Transfer,
        replica: &[u8],
        arrays: &mut [(&Type, &mut [u8])],
    ) -> Result<()> {
        let lanes = self.lanes.of(replica)?;
        let sizes: Vec<_> = arrays.iter().map(|(_, bytes)| bytes.len()).collect();
        let bucket = lanes.finish()?;
        let (_, starts) = self.layout(transfer, &sizes, transfer == Transfer::Gather);
        for ((_, array), starts) in arrays.iter_mut().zip(starts) {
            for (row, start) in array
                .chunks_mut((array.len() / starts.len()).max(1))
                .zip(starts)
            {
                row.copy_from_slice(&cast_slice(&bucket)[start..][..row.len()]);
            }
        }
        lanes.recycle(bucket);
        Ok(())
    }
}

fn add(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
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
