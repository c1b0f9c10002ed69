//! Makes an explanation from plain facts about a program. It compiles nothing and reads no globals.

use super::{CollectiveCost, Explanation, Gpu, LineCost, ShardedArray};
use super::{collectives, cost, live, traps};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use traxel_hlo::HloModuleProto;
use traxel_ir::{Axis, Control, Instruction, Mesh, Op, Program, Sharding, Source, Type};

/// How many of the largest arrays are listed.
const LARGEST: usize = 8;

/// What a parameter of a program is to the user.
pub(crate) struct Param {
    pub path: String,
    /// Its position among the argument's children; `None` for a captured tensor.
    pub part: Option<usize>,
}

/// A result of a compiled program.
pub(super) struct Output<'a> {
    pub path: &'a str,
    pub ty: &'a Type,
    pub sharding: Option<&'a Sharding>,
}

/// All that an explanation is made from.
pub(super) struct Facts<'a> {
    /// The program as written, with its calls inlined.
    pub program: &'a Program,
    /// The program after the target's passes.
    pub rewritten: &'a Program,
    /// How many instances of the program a call runs.
    pub instances: u64,
    pub params: &'a [Param],
    /// For each parameter, whether it is donated.
    pub donated: &'a [bool],
    /// For each parameter, its sharding. Those past the end have none.
    pub shardings: &'a [Option<Sharding>],
    /// Empty unless the program has been compiled for devices that are there.
    pub results: Vec<Output<'a>>,
    pub mesh: Option<Mesh>,
    pub devices: usize,
    pub gpu: Option<Gpu>,
    /// Whether collectives over hosts go through MPI, and so are not in the module.
    pub exchanges_by_mpi: bool,
    /// The most that one device holds, if XLA has planned its memory.
    pub planned_bytes: Option<u64>,
    /// The module as XLA's passes left it, if it has been compiled for several devices.
    pub module: Option<HloModuleProto>,
}

pub(super) fn explain(facts: &Facts) -> Explanation {
    let lines = lines(facts.program, facts.instances);

    let mut buffers = live::at_peak(facts.rewritten, facts.params, facts.donated);
    let on_all_devices = cost::total(buffers.iter().map(|buffer| buffer.bytes));
    let estimate = on_all_devices / facts.mesh.as_ref().map_or(1, Mesh::size) as u64;
    buffers.sort_by_key(|buffer| Reverse(buffer.bytes));
    buffers.truncate(LARGEST);

    let mut warnings = traps::find(facts.program, facts.params, facts.donated);
    let mut exchanges = Vec::new();
    if let Some(module) = &facts.module {
        let found = collectives::find(module, facts.devices);
        exchanges = collectives::costs(&found);
        warnings.extend(collectives::gather_warnings(&found, largest_sharded_param(facts)));
    }
    if facts.exchanges_by_mpi {
        exchanges.extend(across_hosts(facts.program));
    }

    Explanation {
        flops: cost::total(lines.iter().map(|line| line.flops)),
        bytes: cost::total(lines.iter().map(|line| line.bytes)),
        peak_bytes: facts.planned_bytes.unwrap_or(estimate),
        peak_is_estimate: facts.planned_bytes.is_none(),
        gpu: facts.gpu,
        lines,
        buffers,
        arrays: sharded_arrays(facts),
        collectives: exchanges,
        warnings,
    }
}

/// The floating-point operations in so many instances of `program`.
pub(super) fn flops(program: &Program, instances: u64) -> u64 {
    cost::total(lines(program, instances).iter().map(|line| line.flops))
}

/// The most elements in a parameter that has a sharding.
fn largest_sharded_param(facts: &Facts) -> u64 {
    let params = facts.program.params().iter().zip(facts.shardings);
    let sharded = params.filter(|(_, sharding)| sharding.is_some());
    sharded.map(|(&param, _)| facts.program.ty(param).count() as u64).max().unwrap_or(0)
}

/// The arguments and then the results. On a mesh, one with no sharding is whole on each device.
fn sharded_arrays(facts: &Facts) -> Vec<ShardedArray> {
    let whole = facts.mesh.as_ref().map(|mesh| mesh.sharding(()));
    let describe = |path: &str, ty: &Type, sharding: Option<&Sharding>| {
        let sharding = sharding.or(whole.as_ref())?.clone();
        let bytes = cost::size(&ty.with_shape(&sharding.block_shape(&ty.shape)));
        Some(ShardedArray { path: path.into(), ty: ty.to_string(), sharding, bytes })
    };
    let mut arrays = Vec::new();
    for (index, (param, ty)) in facts.params.iter().zip(facts.program.param_types()).enumerate() {
        let sharding = facts.shardings.get(index).and_then(Option::as_ref);
        arrays.extend(describe(&param.path, &ty, sharding));
    }
    for result in &facts.results {
        arrays.extend(describe(result.path, result.ty, result.sharding));
    }
    arrays
}

fn across_hosts(program: &Program) -> Vec<CollectiveCost> {
    let mut costs = Vec::new();
    visit(program, 1, &mut |program, instruction, times| {
        let Instruction { op, args, results, source } = instruction;
        if let &Op::Collective { axis: Axis::Hosts { size: hosts @ 2.. }, .. } = op
            && let &[x] = &args[..]
        {
            costs.push(CollectiveCost {
                kind: format!("{} over hosts", op.name()),
                location: location(source),
                devices: hosts,
                bytes: cost::size(program.ty(x)).max(cost::size(program.ty(results[0]))),
                times,
            });
        }
    });
    costs
}

/// The lines that cost anything, those with the most operations first.
fn lines(program: &Program, instances: u64) -> Vec<LineCost> {
    let mut by_place = BTreeMap::new();
    visit(program, instances, &mut |program, instruction, times| {
        let source = &instruction.source;
        let scope = source.scope.as_deref().unwrap_or_default().to_owned();
        let (flops, bytes) = by_place.entry((location(source), scope)).or_insert((0, 0));
        *flops = cost::flops(program, instruction).saturating_mul(times).saturating_add(*flops);
        *bytes = cost::bytes(program, instruction).saturating_mul(times).saturating_add(*bytes);
    });
    let mut lines = Vec::new();
    for ((location, scope), (flops, bytes)) in by_place {
        if flops > 0 || bytes > 0 {
            lines.push(LineCost { location, scope, flops, bytes });
        }
    }
    lines.sort_by_key(|line| Reverse((line.flops, line.bytes)));
    lines
}

/// Shows `f` each instruction at any depth, with how often it runs. A `while` counts as one turn,
/// and a `cond` as all its branches.
pub(super) fn visit(
    program: &Program,
    times: u64,
    f: &mut impl FnMut(&Program, &Instruction, u64),
) {
    for instruction in program.instructions() {
        f(program, instruction, times);
        let Some(control) = instruction.op.control() else { continue };
        let turns = match control {
            Control::Scan(scan) => scan.length,
            Control::Pmap(pmap) => pmap.size,
            Control::While(_) | Control::Cond(_) => 1,
            Control::Call(_) | Control::Checkpoint(_) | Control::Custom(_) => 1,
        };
        for body in instruction.op.programs() {
            visit(body, times.saturating_mul(turns as u64), f);
        }
    }
}

fn location(source: &Source) -> String {
    match source.location {
        Some(location) => format!("{}:{}", location.file(), location.line()),
        None => "unknown".into(),
    }
}

/// The line, and the scope if there is one.
pub(super) fn place(source: &Source) -> String {
    match &source.scope {
        Some(scope) => format!("{} ({scope})", location(source)),
        None => location(source),
    }
}
