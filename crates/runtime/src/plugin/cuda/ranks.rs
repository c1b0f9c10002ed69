//! Which GPUs each process of a job opens.

use std::collections::BTreeSet;

use traxel_base::foreign_variable;

use crate::nvidia::{Device, UUID};
use crate::peers::{PEERS, gather};
use crate::{Peers, Result};

/// This process's part of the GPUs that it sees.
pub struct Share {
    /// By the driver's numbers.
    pub gpus: Vec<usize>,
    /// Whether another process may open one of them too.
    pub may_be_shared: bool,
    /// Its rank and the number of ranks, if NCCL can join them all.
    pub place: Option<[usize; 2]>,
}

pub fn share(seen: &[Device], all_gpus: bool) -> Result<Share> {
    if let Some(&peers) = PEERS.get() {
        return among_peers(peers, seen, all_gpus);
    }
    let local = local_rank().unwrap_or([0, 1]);
    let gpus = block(seen.len(), if all_gpus { [0, 1] } else { local });
    let may_be_shared = local[1] * gpus.len() > seen.len();
    Ok(Share {
        gpus,
        may_be_shared,
        place: None,
    })
}

/// A launcher may show each rank all of a host's GPUs, or only its own, which is then number 0 for
/// every rank. So GPUs are told apart by their UUIDs, and the ranks that see the same ones divide
/// them.
fn among_peers(peers: &dyn Peers, seen: &[Device], all_gpus: bool) -> Result<Share> {
    let [rank, _] = peers.place();
    let own = Vec::from_iter(seen.iter().flat_map(|gpu| gpu.uuid));
    let views = gather(peers, "GPUs seen", &own)?;
    let alike = |views: &[&[u8]]| views.iter().filter(|&&view| view == own).count();
    let local = [alike(&views[..rank]), alike(&views)];
    let gpus = block(seen.len(), if all_gpus { [0, 1] } else { local });

    let opened = Vec::from_iter(gpus.iter().flat_map(|&gpu| seen[gpu].uuid));
    let opened = gather(peers, "GPUs opened", &opened)?.concat();
    let is_shared = BTreeSet::from_iter(opened.chunks(UUID)).len() < opened.len() / UUID;
    if is_shared && rank == 0 {
        eprintln!(
            "note: some ranks open the same GPU, which NCCL refuses, so their sums go through the \
             host and are slow. Give each rank GPUs of its own"
        );
    }
    Ok(Share {
        gpus,
        may_be_shared: is_shared,
        place: (!is_shared).then(|| peers.place()),
    })
}

/// An equal block of the GPUs for each rank. With too few, ranks take them in turn.
fn block(gpus: usize, [rank, ranks]: [usize; 2]) -> Vec<usize> {
    let each = (gpus / ranks).max(1);
    (rank * each..(rank + 1) * each)
        .map(|gpu| gpu % gpus)
        .collect()
}

/// This process's rank among those on its host, and their number: from Open MPI, MPICH or Slurm.
/// Slurm comes last, since `mpirun` starts its own daemons with `srun`.
fn local_rank() -> Option<[usize; 2]> {
    let number = |name| foreign_variable(name)?.to_str()?.parse().ok();
    let pair = |rank, ranks| Some([number(rank)?, number(ranks)?]);
    let of_slurm = || {
        let tasks = foreign_variable("SLURM_STEP_TASKS_PER_NODE")?;
        Some([
            number("SLURM_LOCALID")?,
            tasks_on(tasks.to_str()?, number("SLURM_NODEID")?)?,
        ])
    };
    pair("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE")
        .or_else(|| pair("MPI_LOCALRANKID", "MPI_LOCALNRANKS"))
        .or_else(of_slurm)
        .filter(|[rank, ranks]| rank < ranks)
}

/// Slurm writes four tasks on each of two nodes and three on a third as `4(x2),3`.
fn tasks_on(list: &str, mut node: usize) -> Option<usize> {
    for entry in list.split(',') {
        let (tasks, nodes) = entry
            .trim_end_matches(')')
            .split_once("(x")
            .unwrap_or((entry, "1"));
        match node.checked_sub(nodes.parse().ok()?) {
            Some(later) => node = later,
            None => return tasks.parse().ok(),
        }
    }
    None
}
