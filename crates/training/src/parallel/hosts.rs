//! The processes of one job, and what they tell each other. MPI carries it.

use std::collections::BTreeMap;

use traxel_files::weights;
use traxel_tracer::{Error, ErrorKind, Result, Tensor, Tree, tree};

#[cfg(feature = "mpi")]
use super::mpi;

/// The variables in which Open MPI's `mpirun`, MPICH's, and Slurm's `srun` give the number of
/// processes. Slurm comes last, since `mpirun` starts its own daemons with `srun`.
const JOB_SIZE: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// This process's place in a job. Every process must make the same calls in the same order.
///
/// Inside any program, collectives such as [`pmean`](traxel_tracer::pmean) reach the processes by the axis `"hosts"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hosts {
    rank: usize,
    count: usize,
}

/// What the hosts do with their numbers.
#[derive(Clone, Copy)]
pub(crate) enum Collective {
    /// All get the sum.
    Sum,
    /// The first gets the sum.
    SumToFirst,
    /// All get the first one's.
    Broadcast,
}

impl Hosts {
    /// This process by itself.
    pub fn alone() -> Self {
        Self { rank: 0, count: 1 }
    }

    /// The job that `mpirun` or `srun` started this process in, or else this process by itself. End a job
    /// that went well with [`Hosts::finish`]. A process that exits without it ends the others, and so does one that
    /// gives no sign of life for 30 s, or `TRAXEL_PATIENCE`. Call this before the first op.
    ///
    /// # Errors
    /// If there is such a job, and MPI does not reach its other processes, or traxel was built
    /// without its feature `mpi`.
    pub fn connect() -> Result<Self> {
        let size = |name| Some((name, std::env::var(name).ok()?.parse::<usize>().ok()?));
        let Some((name, size @ 2..)) = JOB_SIZE.into_iter().find_map(size) else {
            return Ok(Self::alone());
        };
        let alone = format!("to run each process by itself, unset {name}");
        let (rank, count) = mpi::start(size).map_err(|error| error.note(alone))?;
        Ok(Self { rank, count })
    }

    /// Waits for the other processes to finish too, and leaves the job.
    pub fn finish(self) {
        if self.count > 1 {
            mpi::finish();
        }
    }

    /// Which process this is, counted from 0.
    pub fn rank(self) -> usize {
        self.rank
    }

    /// How many there are.
    pub fn count(self) -> usize {
        self.count
    }

    /// The first process's bytes.
    pub fn broadcast(self, bytes: Vec<u8>) -> Vec<u8> {
        if self.count > 1 { mpi::broadcast(bytes) } else { bytes }
    }

    /// The sum of each number over the processes.
    pub fn sum(self, numbers: Vec<f32>) -> Vec<f32> {
        self.run(Collective::Sum, numbers)
    }

    /// Checks that every process has the first one's settings.
    ///
    /// # Errors
    /// In a process that has not, with the differences.
    pub fn agree(self, settings: &BTreeMap<String, String>) -> Result<()> {
        let internal = |cause: serde_json::Error| Error::internal(cause.to_string());
        let first = self.broadcast(serde_json::to_vec(settings).map_err(internal)?);
        let first = serde_json::from_slice(&first).map_err(internal)?;
        let wrong = traxel_files::changes((settings, "here"), (&first, "on rank 0"));
        if wrong.is_empty() {
            // No process goes on until all have agreed.
            self.sum(vec![0.0]);
            return Ok(());
        }
        let title = format!("rank {} has other settings than rank 0", self.rank);
        let error =
            Error::new(ErrorKind::Input, title).help("give every rank the same flags and data");
        Err(wrong.into_iter().fold(error, Error::note))
    }

    pub(crate) fn run(self, collective: Collective, numbers: Vec<f32>) -> Vec<f32> {
        if self.count > 1 { mpi::run(collective, numbers) } else { numbers }
    }

    /// The first process's tree, which must have this one's shapes.
    pub(crate) fn share<T: Tree>(self, values: T) -> Result<T> {
        if self.count == 1 {
            return Ok(values);
        }
        let bytes = if self.rank == 0 { weights::to_bytes(&values)? } else { Vec::new() };
        weights::assemble(&values, &weights::from_bytes(&self.broadcast(bytes))?)
    }

    /// The sum of a tree of f32 over the processes, divided by `by`, in one message.
    pub(crate) fn sum_tree<T: Tree>(self, values: T, by: usize) -> Result<T> {
        if self.count == 1 {
            return Ok(values);
        }
        let leaves = tree::leaves(&values).into_iter().map(Tensor::to_vec::<f32>);
        let sums = self.sum(leaves.collect::<Result<Vec<_>>>()?.concat());
        let mut sums = sums.into_iter().map(|sum| sum / by as f32);
        Ok(tree::map(&values, |leaf| {
            Tensor::new(&sums.by_ref().take(leaf.size()).collect::<Vec<_>>(), leaf.shape())
        }))
    }
}

/// Without MPI no job starts, so there is only ever one process.
#[cfg(not(feature = "mpi"))]
mod mpi {
    use super::*;

    pub fn start(size: usize) -> Result<(usize, usize)> {
        Err(Error::unsupported(format!("this job has {size} processes, but this build has no MPI"))
            .help("install Open MPI and libclang, and build with `--features mpi`"))
    }

    pub fn finish() {}

    pub fn broadcast(bytes: Vec<u8>) -> Vec<u8> {
        bytes
    }

    pub fn run(_: Collective, numbers: Vec<f32>) -> Vec<f32> {
        numbers
    }
}
