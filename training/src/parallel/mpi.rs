//! The calls into MPI. It ends the whole job by itself, with a message, when a process is lost.

use std::sync::{Mutex, MutexGuard, PoisonError};

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};
use traxel_tracer::{Error, ErrorKind, Result};

use super::hosts::Collective;

/// The elements in one message: 32 MiB of f32, so ResNet-50's gradients take four. That hides the
/// latency, bounds MPI's own buffers, and keeps counts within its 31 bits.
const BUCKET: usize = 1 << 23;

/// Held during every call, since MPI takes one at a time.
static JOB: Mutex<Option<Universe>> = Mutex::new(None);

fn job() -> MutexGuard<'static, Option<Universe>> {
    JOB.lock().unwrap_or_else(PoisonError::into_inner)
}

fn in_world<T>(call: impl FnOnce(SimpleCommunicator) -> T) -> T {
    call(job().as_ref().expect("the hosts were used after `Hosts::finish`").world())
}

/// This process's rank, and the number of processes.
pub fn start() -> Result<(usize, usize)> {
    let mut job = job();
    if job.is_none() {
        *job = mpi::initialize_with_threading(Threading::Serialized).map(|(job, _)| job);
    }
    let world = job.as_ref().map(Universe::world).ok_or_else(|| {
        Error::new(ErrorKind::Runtime, "MPI has already been started in this process")
            .help("leave that to `Hosts::connect`, and do not call it after `finish`")
    })?;
    Ok((world.rank() as usize, world.size() as usize))
}

pub fn finish() {
    job().take();
}

pub fn broadcast(mut bytes: Vec<u8>) -> Vec<u8> {
    in_world(|world| {
        let (first, mut length) = (world.process_at_rank(0), bytes.len() as u64);
        first.broadcast_into(&mut length);
        bytes.resize(length as usize, 0);
        bytes.chunks_mut(4 * BUCKET).for_each(|bucket| first.broadcast_into(bucket));
        bytes
    })
}

pub fn run(collective: Collective, mut numbers: Vec<f32>) -> Vec<f32> {
    in_world(|world| {
        let (first, count, sum) =
            (world.process_at_rank(0), world.size() as usize, SystemOperation::sum);
        let length = match collective {
            Collective::Sum => numbers.len(),
            Collective::SumToFirst if world.rank() == 0 => numbers.len(),
            Collective::SumToFirst | Collective::Broadcast => 0,
            Collective::SumScatter => numbers.len() / count,
            Collective::Gather => numbers.len() * count,
        };
        let mut result = vec![0f32; length];
        let buckets = numbers.chunks(BUCKET).zip(result.chunks_mut(BUCKET));
        match collective {
            Collective::Sum => buckets.for_each(|(x, y)| world.all_reduce_into(x, y, sum())),
            Collective::SumToFirst if world.rank() == 0 => {
                buckets.for_each(|(x, y)| first.reduce_into_root(x, y, sum()));
            }
            Collective::SumToFirst => {
                numbers.chunks(BUCKET).for_each(|x| first.reduce_into(x, sum()))
            }
            // Here each host's block is a bucket.
            Collective::SumScatter => {
                world.reduce_scatter_block_into(&numbers[..], &mut result[..], sum());
            }
            Collective::Gather => world.all_gather_into(&numbers[..], &mut result[..]),
            Collective::Broadcast => {
                numbers.chunks_mut(BUCKET).for_each(|bucket| first.broadcast_into(bucket));
                return numbers;
            }
        }
        result
    })
}
