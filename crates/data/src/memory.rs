//! Refusing a file by the size that its header gives. Read to its end, it would get the process
//! killed.

use std::path::Path;

use sysinfo::System;

use crate::{Error, Result};

/// Less than this is not worth asking the system about.
const WORTH_CHECKING: u64 = 16 << 20;

/// Refuses to read `path` if the host has no room for the bytes that it `needs`.
pub fn check_room(path: &Path, needs: u64) -> Result<()> {
    match (needs > WORTH_CHECKING).then(available).flatten() {
        Some(available) if needs > available => {
            Err(Error::TooLarge { path: path.into(), needs, available })
        }
        _ => Ok(()),
    }
}

fn available() -> Option<u64> {
    let mut system = System::new();
    system.refresh_memory();
    let machine = Some(system.available_memory()).filter(|&bytes| bytes > 0);
    // A container's own figure for free memory leaves out the page cache, which would give way.
    let container = system.cgroup_limits().map(|it| it.total_memory.saturating_sub(it.rss));
    let user = std::env::var("TRAXEL_MEMORY_LIMIT").ok().and_then(|bytes| bytes.parse().ok());
    [machine, container, user].into_iter().flatten().min()
}
