//! The other processes of a job, as a CUDA client needs them to set NCCL up: a table that all can write to and read.

use std::sync::OnceLock;
use std::time::Duration;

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
