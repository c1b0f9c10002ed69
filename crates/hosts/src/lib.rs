//! The processes of one job, and what they tell each other. MPI carries it.
//!
//! This crate is internal: the stable API is the `traxel` crate.

#[cfg(feature = "mpi")]
mod mpi;
#[cfg(not(feature = "mpi"))]
#[path = "without_mpi.rs"]
mod mpi;

use std::collections::BTreeMap;

use traxel_base::settings::differences;
use traxel_tracer::sharding::Mesh;
use traxel_tracer::{Error, ErrorKind, Result, Tensor, Tree, job, tree};

/// The variables in which Open MPI's `mpirun`, MPICH's, and Slurm's `srun` give the number of
/// processes. Slurm comes last, since `mpirun` starts its own daemons with `srun`.
const JOB_SIZE: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// This process's place in a job. Every process must make the same calls in the same order.
///
/// The hosts are the outer axis of [a mesh](Hosts::mesh), and that axis is named `"hosts"`.
/// Collectives such as [`pmean`](traxel_tracer::pmean) can use the name in any other program too.
///
/// ```
/// use traxel::parallel::Hosts;
///
/// let hosts = Hosts::connect()?; // Without `mpirun`, this process is the only host.
/// let mesh = hosts.mesh([("data", 4)])?;
/// assert_eq!(mesh.size(), 4 * hosts.count());
/// hosts.finish();
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hosts {
    rank: usize,
    count: usize,
}

/// The job that [`Hosts::connect`] has joined, or else this process by itself.
pub fn joined() -> Hosts {
    mpi::place().map_or(Hosts::alone(), |(rank, count)| Hosts { rank, count })
}

/// Which hosts get a sum.
#[derive(Clone, Copy)]
enum Receivers {
    All,
    First,
}

impl Hosts {
    /// This process by itself.
    pub fn alone() -> Self {
        Self { rank: 0, count: 1 }
    }

    /// Joins the job that `mpirun` or `srun` started this process in. With no such job, this
    /// process is the only host. Call this before the first op.
    ///
    /// End a job that went well with [`Hosts::finish`]. A process that exits without it ends the
    /// others. So does a process that gives no sign of life for 30 s, or `TRAXEL_PATIENCE`.
    ///
    /// # Errors
    /// If there is a job, and MPI does not reach its other processes, or traxel was built without
    /// its feature `mpi`.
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

    /// The number of processes in the job.
    pub fn count(self) -> usize {
        self.count
    }

    /// A mesh whose first axis, `"hosts"`, is over the processes. The other axes are these, over
    /// each process's own devices.
    ///
    /// # Errors
    /// If an axis has size 0, or two axes have the same name.
    pub fn mesh<'a>(self, axes: impl IntoIterator<Item = (&'a str, usize)>) -> Result<Mesh> {
        Mesh::new(axes)?.across_hosts(self.rank, self.count)
    }

    /// Whether a compiled program can reach the other hosts. It cannot on a TPU, nor with xla-rs on
    /// a GPU. With several hosts this starts the driver.
    ///
    /// # Errors
    /// If the driver cannot start.
    pub fn are_reachable(self) -> Result<bool> {
        Ok(self.count == 1 || job::is_reachable()?)
    }

    /// The first process's bytes.
    pub fn broadcast(self, bytes: Vec<u8>) -> Vec<u8> {
        if self.count > 1 {
            mpi::broadcast(bytes)
        } else {
            bytes
        }
    }

    /// The first process's values of a tree, such as weights that only that process has loaded.
    ///
    /// The other processes pass a tree of the same shapes and types, which may be placeholders.
    ///
    /// # Errors
    /// If a leaf cannot be read, or has another size than in the first process.
    pub fn broadcast_tree<T: Tree>(self, values: T) -> Result<T> {
        if self.count == 1 {
            return Ok(values);
        }
        let shared = tree::map(&values, |leaf| {
            let own = if self.rank == 0 {
                leaf.to_bytes()
            } else {
                Ok(Vec::new())
            };
            let bytes = match own {
                Ok(bytes) => self.broadcast(bytes),
                Err(error) => return leaf.fail(error),
            };
            Tensor::from_bytes(bytes, leaf.shape(), leaf.dtype()).with_weak(leaf.is_weak())
        });
        tree::wait(&shared).map(|()| shared)
    }

    /// The sum of each number over the processes.
    pub fn sum(self, numbers: Vec<f32>) -> Vec<f32> {
        if self.count > 1 {
            mpi::sum(numbers, Receivers::All)
        } else {
            numbers
        }
    }

    /// The sum of each number over the processes, which only the first process gets.
    pub fn sum_to_first(self, numbers: Vec<f32>) -> Option<Vec<f32>> {
        let sums = if self.count > 1 {
            mpi::sum(numbers, Receivers::First)
        } else {
            numbers
        };
        (self.rank == 0).then_some(sums)
    }

    /// Checks that every process has the first one's settings.
    ///
    /// # Errors
    /// In a process that has other settings. The error lists the differences.
    pub fn agree(self, settings: &BTreeMap<String, String>) -> Result<()> {
        let internal = |cause: serde_json::Error| Error::internal(cause.to_string());
        let first = self.broadcast(serde_json::to_vec(settings).map_err(internal)?);
        let first = serde_json::from_slice(&first).map_err(internal)?;
        let wrong = differences(settings, "here", &first, "on rank 0");
        if wrong.is_empty() {
            // No process goes on until all have agreed.
            self.sum(vec![0.0]);
            return Ok(());
        }
        let title = format!("rank {} has other settings than rank 0", self.rank);
        let error = Error::new(ErrorKind::Input, title);
        let error = error.help("give every rank the same flags and data");
        Err(wrong.into_iter().fold(error, Error::note))
    }
}
