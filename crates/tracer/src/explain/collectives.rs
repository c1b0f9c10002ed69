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

/// The type, the elements and the bytes of each.
type Arrays<'a> = Vec<(&'a str, u64, u64)>;

/// One instruction.
struct Found<'a> {
    kind: &'static str,
    /// Those that a device ends with.
    arrays: Arrays<'a>,
    devices: usize,
    times: u64,
    origin: Origin<'a>,
}

/// The ops that an instruction stands for, and the file and line of one.
#[derive(Clone, Copy, Default)]
struct Origin<'a> {
    ops: &'a str,
    place: Option<(&'a str, &'a str)>,
}

impl<'a> Origin<'a> {
    /// Each has its scopes before it, and those that XLA has merged are written as `(a:b)`.
    fn ops(self) -> impl Iterator<Item = &'a str> {
        self.ops.trim_matches(['(', ')']).split([':', ';']).filter_map(|op| op.rsplit('/').next())
    }
}

/// The collectives, those that move the most first, and warnings of gathers. `all` is the number of devices, and
/// `largest_param` the elements of the largest sharded parameter.
pub(super) fn read(
    hlo: &str,
    all: usize,
    largest_param: u64,
) -> (Vec<CollectiveCost>, Vec<String>) {
    let (mut sums, mut warnings) = (BTreeMap::<_, u64>::new(), Vec::new());
    for Found { kind, arrays, devices, times, origin } in find(hlo, all) {
        let location =
            origin.place.map_or("unknown".into(), |(file, line)| format!("{file}:{line}"));
        let op = origin.ops().find(|op| !op.is_empty()).unwrap_or("result");
        let is_meant = |count| {
            origin.ops().any(|op| {
                ASKED.contains(&op) || (READ_WEIGHTS.contains(&op) && count <= largest_param)
            })
        };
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

/// An instruction's name, and the rest of its line.
fn instruction(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.split_once(" = ")?;
    Some((name.rsplit([' ', '%']).next()?, rest))
}

/// That of each instruction. One that XLA has made with no line takes an operand's.
fn origins(hlo: &str) -> HashMap<&str, Origin<'_>> {
    let mut origins = HashMap::<_, Origin>::new();
    for (name, rest) in hlo.lines().filter_map(instruction) {
        let line = between(rest, "source_line=", ' ').and_then(|it| it.split('}').next());
        let mut operands =
            rest.split('%').skip(1).filter_map(|it| origins.get(it.split([',', ')']).next()?));
        let own = between(rest, "source_file=\"", '"').zip(line);
        let place = own.or_else(|| operands.find_map(|it| it.place));
        origins.insert(name, Origin { ops: between(rest, "op_name=\"", '"').unwrap_or(""), place });
    }
    origins
}

fn find(hlo: &str, all: usize) -> Vec<Found<'_>> {
    // A computation comes before those that call it, so from the end it is known how often each runs, and for whom.
    let (origins, mut calls, mut found) =
        (origins(hlo), HashMap::<&str, (u64, Origin)>::new(), Vec::new());
    for computation in hlo.rsplit("\n\n") {
        let name = computation.trim_start().trim_start_matches('%').split(' ').next().unwrap_or("");
        let (times, caller) =
            calls.get(name).copied().unwrap_or((u64::from(name == "ENTRY"), Origin::default()));
        for (name, rest) in computation.lines().filter_map(instruction).filter(|_| times > 0) {
            let code = rest.split("metadata={").next().unwrap_or(rest);
            let origin = Some(origins[name]).filter(|it| it.place.is_some()).unwrap_or(caller);
            let turns =
                between(rest, r#""known_trip_count":{"n":""#, '"').and_then(|it| it.parse().ok());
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
                let before = calls.get(callee).map_or(0, |it| it.0);
                calls.insert(
                    callee,
                    (times.saturating_mul(turns.unwrap_or(1)).saturating_add(before), origin),
                );
            }
            let devices = || group_size(code).unwrap_or(all);
            found.extend(collective(code).map(|(kind, arrays)| Found {
                kind,
                arrays,
                devices: devices(),
                times,
                origin,
            }));
        }
    }
    found
}

fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}

fn collective(code: &str) -> Option<(&'static str, Arrays<'_>)> {
    let with = |suffix: &str| {
        KINDS
            .into_iter()
            .find_map(|kind| Some((kind, code.split_once(&format!(" {kind}{suffix}("))?.0)))
    };
    let (kind, shape) = with("").or_else(|| with("-start"))?;
    let mut arrays = arrays(shape);
    // Such a start gives its operands too, and a permute then two words of its own.
    if with("").is_none() && kind != "all-reduce" {
        arrays.truncate(if kind == "collective-permute" { 2 } else { usize::MAX });
        arrays.drain(..arrays.len() / 2);
    }
    Some((kind, arrays))
}

/// From a shape such as `(f32[4,8]{1,0}, pred[])`.
fn arrays<'a>(shape: &'a str) -> Arrays<'a> {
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
