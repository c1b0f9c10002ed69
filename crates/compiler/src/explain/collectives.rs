//! The collectives of a compiled module. Only there is it known which ones XLA's partitioner added.

use super::CollectiveCost;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use traxel_base::show_bytes;
use traxel_hlo::{HloInstructionProto, HloModuleProto, ShapeProto, dtype_of, type_name};
use traxel_ir::show_dims;

const KINDS: [&str; 5] = [
    "all-gather",
    "all-reduce",
    "reduce-scatter",
    "all-to-all",
    "collective-permute",
];

/// A smaller array is not worth a warning.
const NOTABLE_BYTES: u64 = 1 << 20;

/// The ops for which a gather is what the user wrote.
const ASKED: [&str; 3] = ["all_gather", "device_put", "shard_map"];
/// The ops for which a weight that is kept in slices is gathered on purpose.
const READ_WEIGHTS: [&str; 8] = [
    "dot",
    "conv",
    "conv_input_grad",
    "gather",
    "convert",
    "transpose",
    "pmap",
    "checkpoint",
];

/// One instruction that is a collective.
pub(super) struct Collective<'a> {
    kind: &'static str,
    /// The arrays that a device ends with.
    arrays: Vec<&'a ShapeProto>,
    devices: usize,
    /// How often it runs in a call.
    times: u64,
    origin: Origin<'a>,
}

/// Where in the user's code an instruction comes from.
#[derive(Clone, Copy, Default)]
struct Origin<'a> {
    /// The ops that it stands for.
    op_name: &'a str,
    /// The file and line of one of those ops.
    place: Option<(&'a str, u32)>,
}

impl<'a> Origin<'a> {
    /// The ops' names. Each has its scopes before it, and XLA writes merged ones as `(a:b)`.
    fn ops(self) -> impl Iterator<Item = &'a str> {
        let merged = self.op_name.trim_matches(['(', ')']);
        merged
            .split([':', ';'])
            .filter_map(|op| op.rsplit('/').next())
    }

    fn location(self) -> String {
        match self.place {
            Some((file, line)) => format!("{file}:{line}"),
            None => "unknown".into(),
        }
    }
}

/// How a computation is reached from the entry.
#[derive(Clone, Copy, Default)]
struct Calls<'a> {
    times: u64,
    caller: Origin<'a>,
}

/// The collectives that a call of `module` runs, on this many `devices` in all.
pub(super) fn find(module: &HloModuleProto, devices: usize) -> Vec<Collective<'_>> {
    let entry = Calls {
        times: 1,
        caller: Origin::default(),
    };
    let mut calls = HashMap::from([(module.entry_computation_id, entry)]);
    let mut found = Vec::new();
    // A computation comes before its callers, so from the end it is known how often each runs.
    for computation in module.computations.iter().rev() {
        let Some(&Calls { times, caller }) = calls.get(&computation.id) else {
            continue;
        };
        let mut origins = HashMap::new();
        for instruction in &computation.instructions {
            let own = origin_of(instruction, &origins);
            origins.insert(instruction.local_id(), own);
            let origin = if own.place.is_some() { own } else { caller };

            let (callees, turns) = callees(module, instruction);
            for &callee in callees {
                let calls = calls.entry(callee).or_default();
                calls.times = calls.times.saturating_add(times.saturating_mul(turns));
                calls.caller = origin;
            }
            if let Some((kind, results)) = as_collective(instruction) {
                let devices = instruction.group_size().unwrap_or(devices);
                found.push(Collective {
                    kind,
                    arrays: results.arrays(),
                    devices,
                    times,
                    origin,
                });
            }
        }
    }
    found
}

/// An instruction that XLA has made with no line takes an operand's, from `earlier`.
fn origin_of<'a>(
    instruction: &'a HloInstructionProto,
    earlier: &HashMap<u32, Origin<'a>>,
) -> Origin<'a> {
    let mut origin = Origin::default();
    if let Some(metadata) = &instruction.metadata {
        origin.op_name = &metadata.op_name;
        if !metadata.source_file.is_empty() && metadata.source_line > 0 {
            origin.place = Some((&metadata.source_file, metadata.source_line));
        }
    }
    if origin.place.is_none() {
        origin.place = instruction
            .local_operand_ids()
            .find_map(|id| earlier.get(&id)?.place);
    }
    origin
}

/// The computations that count as run by an instruction, and how often each is.
fn callees<'a>(module: &HloModuleProto, instruction: &'a HloInstructionProto) -> (&'a [i64], u64) {
    let callees = &instruction.called_computation_ids[..];
    match (&*instruction.opcode, callees) {
        // Of a loop only the body counts, and for one turn unless XLA knows better.
        ("while", [_body, _condition]) => {
            let turns = module.trip_count(instruction).filter(|&turns| turns > 0);
            (&callees[..1], turns.unwrap_or(1))
        }
        // The `async-start` before these is what runs their computation.
        ("async-update" | "async-done", _) => (&[], 1),
        _ => (callees, 1),
    }
}

/// If an instruction is a collective or starts one: its kind, and the shape of its results.
fn as_collective(instruction: &HloInstructionProto) -> Option<(&'static str, &ShapeProto)> {
    let started = instruction.opcode.strip_suffix("-start");
    let opcode = started.unwrap_or(&instruction.opcode);
    let kind = KINDS.into_iter().find(|kind| *kind == opcode)?;
    let shape = instruction.shape.as_ref()?;
    if started.is_some() && kind != "all-reduce" {
        // Such a start gives its operands, then its results, and then any words of its own.
        return Some((kind, shape.tuple_shapes.get(1)?));
    }
    Some((kind, shape))
}

/// The types that traxel lacks, and XLA may bring in, take a byte or less.
fn bytes(array: &ShapeProto) -> u64 {
    let element_bytes = dtype_of(array.element_type).map_or(1, |dtype| dtype.size());
    array.count().saturating_mul(element_bytes as u64)
}

/// The like collectives of each line together, with those that move the most first.
pub(super) fn costs(collectives: &[Collective]) -> Vec<CollectiveCost> {
    let mut counts = BTreeMap::<_, u64>::new();
    for &Collective {
        kind,
        ref arrays,
        devices,
        times,
        origin,
    } in collectives
    {
        let mut total = arrays
            .iter()
            .copied()
            .map(bytes)
            .fold(0, u64::saturating_add);
        // Of a reduce-scatter, it is the operand that is whole.
        if kind == "reduce-scatter" {
            total = total.saturating_mul(devices as u64);
        }
        let count = counts
            .entry((origin.location(), kind, devices, total))
            .or_default();
        *count = count.saturating_add(times);
    }
    let mut costs = Vec::new();
    for ((location, kind, devices, bytes), times) in counts {
        costs.push(CollectiveCost {
            kind: kind.into(),
            location,
            devices,
            bytes,
            times,
        });
    }
    costs.sort_by_key(|cost| Reverse(cost.bytes.saturating_mul(cost.times)));
    costs
}

/// A warning for each large array that is gathered unasked. `largest_param` is the number of
/// elements in the largest sharded parameter.
pub(super) fn gather_warnings(collectives: &[Collective], largest_param: u64) -> Vec<String> {
    let mut warnings = Vec::new();
    for gather in collectives
        .iter()
        .filter(|collective| collective.kind == "all-gather")
    {
        let is_asked = gather.origin.ops().any(|op| ASKED.contains(&op));
        let reads_weights = gather.origin.ops().any(|op| READ_WEIGHTS.contains(&op));
        for array in &gather.arrays {
            let is_weight = reads_weights && array.count() <= largest_param;
            if is_asked || is_weight || bytes(array) < NOTABLE_BYTES {
                continue;
            }
            let warning = gather_warning(gather, array);
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
    }
    warnings
}

fn gather_warning(gather: &Collective, array: &ShapeProto) -> String {
    let element = dtype_of(array.element_type).map_or("", type_name);
    let dims = show_dims(&array.dimensions);
    let size = show_bytes(bytes(array));
    let devices = gather.devices;
    let op = gather
        .origin
        .ops()
        .find(|op| !op.is_empty())
        .unwrap_or("result");
    let location = gather.origin.location();
    format!(
        "{element}{dims}, {size}, is gathered on each of {devices} devices for the {op} at \
         {location}: shard it along an axis that this leaves alone, or ask for the gather with \
         `device_put`"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use traxel_hlo::{HloComputationProto, OpMetadata, ReplicaGroup, TUPLE};

    fn f32s(count: i64) -> ShapeProto {
        ShapeProto {
            element_type: 11,
            dimensions: vec![count],
            ..Default::default()
        }
    }

    fn tuple(tuple_shapes: Vec<ShapeProto>) -> ShapeProto {
        ShapeProto {
            element_type: TUPLE,
            tuple_shapes,
            ..Default::default()
        }
    }

    fn instruction(opcode: &str, shape: ShapeProto, callees: &[i64]) -> HloInstructionProto {
        HloInstructionProto {
            opcode: opcode.into(),
            shape: Some(shape),
            called_computation_ids: callees.into(),
            ..Default::default()
        }
    }

    fn at_line(source_line: u32, instruction: HloInstructionProto) -> HloInstructionProto {
        let metadata = OpMetadata {
            op_name: "a/sin".into(),
            source_file: "f.rs".into(),
            source_line,
        };
        HloInstructionProto {
            metadata: Some(metadata),
            ..instruction
        }
    }

    /// A GPU's module, whose collectives are started and then waited for.
    #[test]
    fn an_asynchronous_collective_counts_once_for_each_turn_with_its_results_alone() {
        let mut scatter = instruction("reduce-scatter", f32s(8), &[]);
        scatter.replica_groups = vec![ReplicaGroup {
            replica_ids: vec![0, 1],
        }];
        let start = at_line(7, instruction("async-start", tuple(vec![]), &[0]));
        let done = instruction("async-done", f32s(8), &[0]);

        let mut turns = instruction("while", tuple(vec![]), &[1, 2]);
        turns.backend_config = br#"{"known_trip_count":{"n":"5"}}"#.into();
        let mut sine = at_line(9, instruction("sine", f32s(1 << 16), &[]));
        sine.id = 3 << 32 | 1;
        let both = tuple(vec![f32s(1 << 16), f32s(1 << 18)]);
        let mut gather = instruction("all-gather-start", both, &[]);
        gather.operand_ids = vec![1];

        let bodies = [
            vec![scatter],
            vec![start, done],
            vec![],
            vec![turns, sine, gather],
        ];
        let computation = |(id, instructions)| HloComputationProto {
            id,
            instructions,
            ..Default::default()
        };
        let computations = (0..).zip(bodies).map(computation).collect();
        let module = HloModuleProto {
            computations,
            entry_computation_id: 3,
            ..Default::default()
        };

        let found = find(&module, 4);
        let costs = costs(&found);
        let rows = costs
            .iter()
            .map(|it| (&*it.kind, &*it.location, it.devices, it.bytes, it.times));
        assert_eq!(
            Vec::from_iter(rows),
            [
                ("all-gather", "f.rs:9", 4, 1 << 20, 1),
                ("reduce-scatter", "f.rs:7", 2, 64, 5)
            ]
        );
        let warnings = gather_warnings(&found, 0);
        assert!(matches!(&warnings[..], [only] if only.starts_with("f32[262144], ")));
    }
}
