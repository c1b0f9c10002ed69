//! Refusing a launch that would not fit. Left to run, it would get the process killed.

use super::backend::client;
use crate::{Error, ErrorKind, Platform, Result};
use traxel_base::show_bytes;
use traxel_runtime::MemoryStats;

/// Asking the system costs about 0.3 ms, which only a launch of at least this size can hide.
pub(super) const WORTH_CHECKING: u64 = 16 << 20;

/// What a launch allocates besides its arguments.
pub(super) fn working_bytes(stats: MemoryStats) -> u64 {
    stats
        .output_bytes
        .saturating_sub(stats.alias_bytes)
        .saturating_add(stats.temp_bytes)
}

/// The same, with them.
pub(super) fn peak_bytes(stats: MemoryStats) -> u64 {
    working_bytes(stats).saturating_add(stats.argument_bytes)
}

/// Checks that each device has room for its entry in `needs`.
pub(super) fn check(name: &str, devices: &[usize], needs: &[u64]) -> Result<()> {
    let client = client()?;
    let fits = |device, need: u64, place: &str| match client.available_memory(device) {
        Some(available) if need > available => {
            let need = show_bytes(need);
            let available = show_bytes(available);
            let title =
                format!("`{name}` needs {need} of memory{place}, but {available} is available");
            Err(Error::new(ErrorKind::Memory, title)
                .help("use a smaller batch or model, or free some memory"))
        }
        _ => Ok(()),
    };
    if client.platform() == Platform::Cpu {
        // Virtual devices share the host's memory.
        let need = needs.iter().copied().fold(0, u64::saturating_add);
        if client.has_idle_memory(need) {
            return Ok(());
        }
        return fits(devices[0], need, "");
    }
    let mut pairs = devices.iter().zip(needs);
    pairs.try_for_each(|(&device, &need)| fits(device, need, &format!(" on device {device}")))
}
