//! The collectives of a compiled module, read from its text. Only there is it known which ones XLA's partitioner has added.

use super::CollectiveCost;
use crate::run::show_bytes;
use std::collections::{BTreeMap, HashMap};

const KINDS: [&str; 5] =
    ["all-gather", "all-reduce", "reduce-scatter", "all-to-all", "collective-permute"];

/// A smaller array is not worth a warning.
const NOTABLE_BYTES: u64 = 1 << 20;

/// The ops for which a gather is what the user wrote.
const ASKED: [&str; 3] = ["all_gather", "device_put", "shard_map"];
/// Those for which a weight that is kept in slices is gathered on purpose.
const READ_WEIGHTS: [&str; 8] =
    ["dot", "conv", "conv_input_grad", "gather", "convert", "transpose", "pmap", "checkpoint"];

/// One instruction.
struct Found<'a> {
    kind: &'static str,
    /// The text, the elements and the bytes of each array that a device ends with.
    arrays: Vec<(&'a str, u64, u64)>,
    devices: usize,
    times: u64,
    op: &'a str,
    location: String,
}

/// The collectives, those that move the most first, and warnings of gathers. `all` is the number of devices, and
/// `largest_param` the elements of the largest sharded parameter.
pub(super) fn read(
    hlo: &str,
    all: usize,
    largest_param: u64,
) -> (Vec<CollectiveCost>, Vec<String>) {
    let (mut sums, mut warnings) = (BTreeMap::<_, u64>::new(), Vec::new());
    for Found { kind, arrays, devices, times, op, location } in find(hlo, all) {
        let is_meant =
            |count| ASKED.contains(&op) || (READ_WEIGHTS.contains(&op) && count <= largest_param);
        for &(ty, count, bytes) in arrays.iter().filter(|_| kind == "all-gather") {
            let warning = format!(
                "{ty}, {}, is gathered on each of {devices} devices for the {op} at {location}: shard it along an axis \
                 that this leaves alone, or ask for the gather with `device_put`",
                show_bytes(bytes)
            );
            if bytes >= NOTABLE_BYTES && !is_meant(count) && !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        let bytes: u64 = arrays.iter().map(|it| it.2).sum();
        // Of a reduce-scatter, it is the operand that is whole.
        let bytes = if kind == "reduce-scatter" { bytes * devices as u64 } else { bytes };
        *sums.entry((location, kind, devices, bytes)).or_default() += times;
    }
    let cost = |((location, kind, devices, bytes), times): ((_, &str, _, _), _)| CollectiveCost {
        kind: kind.into(),
        location,
        devices,
        bytes,
        times,
    };
    let mut costs = Vec::from_iter(sums.into_iter().map(cost));
    costs.sort_by_key(|it| std::cmp::Reverse(it.bytes.saturating_mul(it.times)));
    (costs, warnings)
}

fn find(hlo: &str, all: usize) -> Vec<Found<'_>> {
    // A computation comes before those that call it, so from the end it is known how often each runs.
    let (mut runs, mut found) = (HashMap::<&str, u64>::new(), Vec::new());
    for computation in hlo.rsplit("\n\n") {
        let header = computation.trim_start().lines().next().unwrap_or("");
        let name = header.trim_start_matches('%').split(' ').next().unwrap_or("");
        let times = if name == "ENTRY" { 1 } else { runs.get(name).copied().unwrap_or(0) };
        for line in computation.lines().filter(|_| times > 0) {
            let (code, metadata) = line.split_once("metadata={").unwrap_or((line, ""));
            let turns =
                between(line, r#""known_trip_count":{"n":""#, '"').and_then(|it| it.parse().ok());
            let callees = ["body=", "calls=", "to_apply=", "_computation="]
                .into_iter()
                .flat_map(|key| code.split(key).skip(1));
            let branches = between(code, "branch_computations={", '}')
                .into_iter()
                .flat_map(|it| it.split(", "));
            for callee in callees
                .chain(branches)
                .filter_map(|it| it.trim_start_matches('%').split([',', ' ']).next())
            {
                *runs.entry(callee).or_default() += times.saturating_mul(turns.unwrap_or(1));
            }
            found.extend(collective(code, metadata, all, times));
        }
    }
    found
}

fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}

fn collective<'a>(code: &'a str, metadata: &'a str, all: usize, times: u64) -> Option<Found<'a>> {
    let with = |suffix: &str| {
        KINDS
            .into_iter()
            .find_map(|kind| Some((kind, code.split_once(&format!(" {kind}{suffix}("))?.0)))
    };
    let (kind, start) = with("").or_else(|| with("-start"))?;
    let mut arrays = arrays(start.split_once(" = ")?.1);
    // Such a start gives its operands too, and a permute then two words of its own.
    if with("").is_none() && kind != "all-reduce" {
        arrays.truncate(if kind == "collective-permute" { 2 } else { usize::MAX });
        arrays.drain(..arrays.len() / 2);
    }
    let place =
        between(metadata, "source_file=\"", '"').zip(between(metadata, "source_line=", ' '));
    Some(Found {
        kind,
        arrays,
        devices: group_size(code).unwrap_or(all),
        times,
        op: between(metadata, "op_name=\"", '"')
            .and_then(|it| it.rsplit('/').next())
            .unwrap_or("result"),
        location: place.map_or("unknown".into(), |(file, line)| {
            format!("{file}:{}", line.split('}').next().unwrap_or(line))
        }),
    })
}

/// From a shape such as `(f32[4,8]{1,0}, pred[])`.
fn arrays<'a>(shape: &'a str) -> Vec<(&'a str, u64, u64)> {
    let array = |text: &'a str| {
        let ty = text.rsplit(['(', ' ', '/']).next()?;
        let (element, sizes) = ty.strip_suffix(']')?.split_once('[')?;
        let count = sizes.split(',').filter_map(|size| size.parse::<u64>().ok()).product();
        let bits = element.trim_start_matches(char::is_alphabetic).parse().unwrap_or(8u64);
        Some((ty, count, count * bits / 8))
    };
    shape.split_inclusive(']').filter_map(array).collect()
}

/// Groups are written as `{{0,1},{2,3}}` or as `[2,2]<=[4]`.
fn group_size(code: &str) -> Option<usize> {
    match between(code, "replica_groups={{", '}') {
        Some(first) => Some(first.split(',').count()),
        None => between(code, "replica_groups=[", ']')?.rsplit(',').next()?.parse().ok(),
    }
}
