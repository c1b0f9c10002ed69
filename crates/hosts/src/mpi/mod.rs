//! The calls into MPI, which ends the whole job by itself when a process dies.
//!
//! MPI takes one call at a time, and its blocking ones spin. So every call here returns at once,
//! and whoever waits asks again between naps, which leaves the cores to the program.

mod lanes;
mod notes;
mod transfers;

use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::request::{LocalScope, Request, scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};
use parking_lot::Mutex;
use traxel_base::{Variable, notice};
use traxel_tracer::{Error, ErrorKind, Result, job};

use crate::Receivers;

/// The most bytes in one message. That bounds MPI's own buffers, and keeps counts within its 31
/// bits.
const MESSAGE: usize = 32 << 20;

/// A live rank may be busy with work of its own, so it gets this many times the patience.
const BUSY: u32 = 60;

static UNIVERSE: Mutex<Option<Universe>> = Mutex::new(None);
static JOB: OnceLock<Job> = OnceLock::new();

struct Job {
    rank: usize,
    count: usize,
    /// How long a rank may give no sign of life.
    patience: Duration,
    notes: notes::Notes,
    lanes: lanes::AllLanes,
}

impl job::Job for Job {}

fn in_world<T>(call: impl FnOnce(SimpleCommunicator) -> T) -> T {
    call(
        UNIVERSE
            .lock()
            .as_ref()
            .expect("the hosts were used after `Hosts::finish`")
            .world(),
    )
}

fn this() -> &'static Job {
    JOB.get()
        .expect("only a job that has started has several hosts")
}

/// This process's rank, and the number of processes, which the launcher says is `size`.
pub fn start(size: usize) -> Result<(usize, usize)> {
    let patience = patience()?;
    let mut universe = UNIVERSE.lock();
    if universe.is_none() {
        *universe = mpi::initialize_with_threading(Threading::Serialized).map(|(it, _)| it);
    }
    let world = universe.as_ref().map(Universe::world).ok_or_else(|| {
        Error::new(
            ErrorKind::Runtime,
            "MPI has already been started in this process",
        )
        .help("leave that to `Hosts::connect`, and do not call it after `finish`")
    })?;
    let rank = world.rank() as usize;
    let count = world.size() as usize;
    if count != size {
        let title = format!("this job has {size} processes, but MPI joins only {count} of them");
        return Err(Error::new(ErrorKind::Input, title).help(
            "start it with `srun --mpi=pmix`, or with the `mpirun` of the MPI that traxel is \
             built with",
        ));
    }
    let job = JOB.get_or_init(|| Job {
        rank,
        count,
        patience,
        notes: Default::default(),
        lanes: Default::default(),
    });
    job::join(job);
    job.watch().map(|()| (rank, count))
}

/// What [`start`] gave, until [`finish`].
pub fn place() -> Option<(usize, usize)> {
    let job = JOB.get().filter(|_| UNIVERSE.lock().is_some())?;
    Some((job.rank, job.count))
}

fn patience() -> Result<Duration> {
    let Some(text) = Variable::Patience.get() else {
        return Ok(Duration::from_secs(30));
    };
    let seconds = text
        .to_str()
        .and_then(|it| it.trim().parse::<u32>().ok())
        .filter(|&it| it >= 2);
    seconds
        .map(|it| Duration::from_secs(it.into()))
        .ok_or_else(|| {
            Error::new(ErrorKind::Input, format!("TRAXEL_PATIENCE is {text:?}"))
                .help("set it to a whole number of seconds, from 2, or unset it")
        })
}

pub fn finish() {
    if UNIVERSE.lock().is_some() {
        // The others may work on for any time, and meanwhile the watch tells whether they live.
        let mut barrier = in_world(|world| world.immediate_barrier());
        while let Err(pending) = in_world(|_| barrier.test()) {
            barrier = pending;
            thread::sleep(Duration::from_millis(1));
        }
        this().stop_watching();
        UNIVERSE.lock().take();
    }
}

/// Ends every process.
fn give_up(cause: String) -> ! {
    let help = "see to that host, and go on from the last checkpoint, as with `--resume`; \
                TRAXEL_PATIENCE sets the time";
    notice(format_args!("error: {cause}\n  help: {help}"));
    in_world(|world| world.abort(1))
}

/// Sleeps, given the time that suits a caller who is in a hurry.
type Nap<'a> = &'a dyn Fn(Duration);

/// Asks until there is an answer, and gives `None` once the naps between come to `limit`. So time
/// in which the whole job was suspended does not count.
fn poll<T>(limit: Duration, nap: Nap, mut ask: impl FnMut() -> Option<T>) -> Option<T> {
    let mut waited = Duration::ZERO;
    let mut last = Instant::now();
    loop {
        // One call moves only a part of a long message.
        if let Some(answer) = (0..4).find_map(|_| ask()) {
            return Some(answer);
        }
        if waited >= limit {
            return None;
        }
        nap((waited / 16).min(Duration::from_micros(500)));
        waited += last.elapsed().min(Duration::from_millis(100));
        last = Instant::now();
    }
}

/// `peer` is the rank that it waits for, if there is just one.
fn wait<'a, D: ?Sized>(request: Request<'a, D, &LocalScope<'a>>, peer: Option<usize>, nap: Nap) {
    let mut request = Some(request);
    let limit = this().patience * BUSY;
    let test = || {
        request = in_world(|_| request.take()?.test().err());
        request.is_none().then_some(())
    };
    if poll(limit, nap, test).is_none() {
        let peer = peer.map_or("the others".into(), |peer| format!("rank {peer}"));
        give_up(format!(
            "rank {} has waited {} s for {peer}",
            this().rank,
            limit.as_secs()
        ));
    }
}

fn broadcast_in_place(bytes: &mut [u8]) {
    for part in bytes.chunks_mut(MESSAGE) {
        scope(|scope| {
            let request = in_world(|world| {
                world
                    .process_at_rank(0)
                    .immediate_broadcast_into(scope, part)
            });
            wait(request, None, &thread::sleep);
        });
    }
}

pub fn broadcast(mut bytes: Vec<u8>) -> Vec<u8> {
    let mut length = (bytes.len() as u64).to_le_bytes();
    broadcast_in_place(&mut length);
    bytes.resize(u64::from_le_bytes(length) as usize, 0);
    broadcast_in_place(&mut bytes);
    bytes
}

pub fn sum(numbers: Vec<f32>, receivers: Receivers) -> Vec<f32> {
    let mut sums = vec![0f32; numbers.len()];
    let add = SystemOperation::sum();
    for (terms, sums) in numbers
        .chunks(MESSAGE / 4)
        .zip(sums.chunks_mut(MESSAGE / 4))
    {
        scope(|scope| {
            let request = in_world(|world| {
                let first = world.process_at_rank(0);
                match receivers {
                    Receivers::All => world.immediate_all_reduce_into(scope, terms, sums, add),
                    Receivers::First if world.rank() == 0 => {
                        first.immediate_reduce_into_root(scope, terms, sums, add)
                    }
                    Receivers::First => first.immediate_reduce_into(scope, terms, add),
                }
            });
            wait(request, None, &thread::sleep);
        });
    }
    sums
}
