//! How much more memory this process can take before the kernel refuses it or kills it.
//!
//! The machine's free memory is not enough to go by: in a container the limit is a cgroup's.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Result, Variable};

#[cfg(test)]
mod tests;

/// The bytes that this process can still take. `None` where nothing is known, as on systems
/// without `/proc`.
pub fn available() -> Option<u64> {
    available_with(0)
}

/// As [`available`], for a caller that has so many bytes already, which it can use again.
pub fn available_with(idle: u64) -> Option<u64> {
    let system = available_under(Path::new("/")).map(|free| free.saturating_add(idle));
    let bounds = [system, user_limit().ok().flatten()];
    bounds.into_iter().flatten().min()
}

/// The most bytes that this process has had resident.
pub fn peak() -> Option<u64> {
    kibibytes(&read(Path::new("/proc/self/status")), "VmHWM:")
}

/// The bound in `TRAXEL_MEMORY_LIMIT`, if that is set.
///
/// # Errors
/// If it is not a number.
pub fn user_limit() -> Result<Option<u64>> {
    Variable::MemoryLimit.parse("a number", "give it in bytes, such as 8000000000")
}

/// `root` stands for `/`, so that tests can make up a machine.
fn available_under(root: &Path) -> Option<u64> {
    let proc = |name| read(&root.join("proc").join(name));
    let limits = proc("self/limits");
    let status = proc("self/status");
    let under_rlimit = |limit, used| {
        let used = kibibytes(&status, used).unwrap_or(0);
        Some(number(&limits, limit)?.saturating_sub(used))
    };
    let mut bounds = vec![
        kibibytes(&proc("meminfo"), "MemAvailable:"),
        under_rlimit("Max address space", "VmSize:"),
        under_rlimit("Max data size", "VmData:"),
    ];
    let groups = proc("self/cgroup");
    for mount in proc("self/mountinfo").lines() {
        bounds.push(under_cgroups(root, mount, &groups));
    }
    bounds.into_iter().flatten().min()
}

/// The names that one version of cgroups gives to the same things.
struct Controller {
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` for page cache, which the kernel drops before it kills.
    reclaimable: [&'static str; 2],
}

const V1: Controller = Controller {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    reclaimable: ["total_inactive_file", "total_active_file"],
};

const V2: Controller = Controller {
    limit: "memory.max",
    usage: "memory.current",
    reclaimable: ["inactive_file", "active_file"],
};

/// Version 1 writes "no limit" as a number near 2^63.
const UNLIMITED: u64 = 1 << 62;

impl Controller {
    fn room(&self, group: &Path) -> Option<u64> {
        let stat = read(&group.join("memory.stat"));
        let value = |name| number(&read(&group.join(name)), "");
        // In version 1 this also covers ancestors that a container cannot see.
        let inherited = number(&stat, "hierarchical_memory_limit");
        let limit = value(self.limit).into_iter().chain(inherited).min()?;
        let cache: u64 = self
            .reclaimable
            .iter()
            .filter_map(|key| number(&stat, key))
            .sum();
        let used = value(self.usage).unwrap_or(0).saturating_sub(cache);
        (limit < UNLIMITED).then(|| limit.saturating_sub(used))
    }
}

/// The least room in our cgroup and its ancestors, if `mount` (a line of `mountinfo`) has them.
fn under_cgroups(root: &Path, mount: &str, groups: &str) -> Option<u64> {
    let lists_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let (place, filesystem) = mount.split_once(" - ")?;
    let (controller, is_ours): (_, &dyn Fn(&str) -> bool) =
        match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => (V2, &str::is_empty),
            ["cgroup", _, options] if lists_memory(options) => (V1, &lists_memory),
            _ => return None,
        };
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        is_ours(controllers).then_some(Path::new(path))
    })?;

    // A container's mount shows only a subtree, while the group's path is from the host's root.
    let mut fields = place.split(' ').skip(3);
    let subtree = fields.next()?;
    let mount_point = fields.next()?;
    let top: PathBuf = root.join(mount_point.trim_start_matches('/'));
    let below = group.strip_prefix(subtree).unwrap_or(Path::new(""));
    below
        .ancestors()
        .filter_map(|group| controller.room(&top.join(group)))
        .min()
}

/// A file that is not there sets no limit.
fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// The bytes on a line such as `MemAvailable: 100 kB`.
fn kibibytes(text: &str, key: &str) -> Option<u64> {
    Some(number(text, key)? * 1024)
}

/// The number after `key` at the start of a line. Words such as `max` and `unlimited` give `None`.
fn number(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        line.strip_prefix(key)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    })
}
