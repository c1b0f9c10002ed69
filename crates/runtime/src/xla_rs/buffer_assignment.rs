//! Adds up the buffer assignment that XLA dumps, because the `xla` crate has no memory statistics.

use crate::MemoryStats;

/// Reads lines such as `allocation 0: size 16, parameter 1, shape |f32[4]| ..., maybe-live-out:`.
/// `None` if the format is no longer that one.
pub fn memory(assignment: &str) -> Option<MemoryStats> {
    let mut total = None;
    for line in assignment
        .lines()
        .filter(|line| line.starts_with("allocation "))
    {
        let stats: &mut MemoryStats = total.get_or_insert_default();
        let mut traits = line
            .trim_end_matches(':')
            .split_once(": size ")?
            .1
            .split(", ");
        let size: u64 = traits.next()?.parse().ok()?;
        let is = |name| traits.clone().any(|text| text.starts_with(name));
        let argument = is("parameter ");
        let output = is("maybe-live-out");
        stats.argument_bytes += size * u64::from(argument);
        stats.output_bytes += size * u64::from(output);
        stats.alias_bytes += size * u64::from(argument && output);
        stats.temp_bytes += size * u64::from(is("preallocated-temp"));
    }
    total
}
