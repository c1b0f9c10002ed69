//! The other processes of a job, which collectives reach by the axis `hosts`.

use super::backend::client;
use crate::Result;
use std::sync::OnceLock;
pub use traxel_ir::{HOSTS, HostFunction, Type};
pub use traxel_runtime::Peers;
pub use traxel_transforms::{Link, Transfer};

/// What carries a job's messages.
pub trait Job: Link + Peers {}

static JOB: OnceLock<&'static dyn Job> = OnceLock::new();

/// Makes this process a part of `job`, for good.
pub fn join(job: &'static dyn Job) {
    traxel_runtime::set_peers(*JOB.get_or_init(|| job));
}

/// Whether programs can reach the other hosts, by XLA's own collectives or by calls.
pub fn is_reachable() -> Result<bool> {
    client().map(|client| client.spans_hosts(count()) || client.has_custom_calls())
}

pub(crate) fn count() -> usize {
    JOB.get().map_or(1, |job| job.place()[1])
}

pub(super) fn link() -> Option<&'static dyn Link> {
    JOB.get().map(|job| *job as _)
}
