//! The other processes of a job, as a CUDA client needs them to set NCCL up: a table that all can
//! write to and read.

use std::sync::OnceLock;
use std::time::Duration;

use crate::Result;
use crate::error::unavailable;

/// How long a rank that is alive may take to get to the same point. The job itself notices a dead
/// one.
const PATIENCE: Duration = Duration::from_secs(30 * 60);

/// The job that this process is in.
pub trait Peers: Sync {
    /// This process's number, and how many there are.
    fn place(&self) -> [usize; 2];
    /// Tells every process a key's value.
    fn put(&self, key: &[u8], value: &[u8]);
    /// A key's value, if any process puts it within this time. It is kept for good.
    fn get(&self, key: &[u8], within: Duration) -> Option<&'static [u8]>;
}

pub(crate) static PEERS: OnceLock<&'static dyn Peers> = OnceLock::new();

/// Makes a CUDA client that starts from now on meet those of these peers, which must all start one.
pub fn set_peers(peers: &'static dyn Peers) {
    PEERS.get_or_init(|| peers);
}

/// Every rank's value for a topic, in the order of the ranks. All must call it.
pub(crate) fn gather(peers: &dyn Peers, topic: &str, own: &[u8]) -> Result<Vec<&'static [u8]>> {
    let [rank, ranks] = peers.place();
    let key = |rank: usize| format!("traxel/{topic}/{rank}");
    peers.put(key(rank).as_bytes(), own);
    let answer = |other: usize| {
        peers.get(key(other).as_bytes(), PATIENCE).ok_or_else(|| {
            unavailable(
                format!("rank {rank} has waited 30 minutes for rank {other} to get to: {topic}"),
                "make every rank run the same programs over hosts, in the same order",
            )
        })
    };
    (0..ranks).map(answer).collect()
}
