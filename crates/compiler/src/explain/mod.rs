//! What a program will cost, told by the user's own source lines, without running it.

mod collectives;
mod cost;
mod explanation;
mod live;
mod pools;
mod report;
mod traps;

pub use explanation::{CollectiveCost, Explanation, LineCost, LiveBuffer, ShardedArray};

use crate::{Form, Plan, Target};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use traxel_hlo::HloModuleProto;
use traxel_ir::{Axis, Control, HOSTS, Instruction, Op, Program, Result, Sharding, Source, Type};
use traxel_runtime::Gpu;

/// How many of the largest arrays are listed.
const LARGEST: usize = 8;

/// What a parameter of a program is to the user.
pub struct Param {
    /// Such as `argument.0.weight`.
    pub path: String,
    /// Its position among the argument's children; `None` for a captured tensor.
    pub part: Option<usize>,
}

/// What XLA has told of a plan. It is all empty if the plan has not been compiled.
#[derive(Default)]
pub struct XlaFacts {
    /// The GPU that it was compiled for, if that is not there.
    pub gpu: Option<Gpu>,
    /// The most memory that one device holds.
    pub peak_bytes: Option<u64>,
    /// The module as XLA's passes left it, if it is for several devices.
    pub module: Option<HloModuleProto>,
    /// The path, the type and the sharding of each result that is on a mesh.
    pub results: Vec<(String, Type, Sharding)>,
}

impl Plan {
    /// The floating-point operations of a call on this host, as written.
    pub fn flops(&self) -> u64 {
        let lines = lines(&self.in_primitives(), self.instances() as u64);
        cost::total(lines.iter().map(|line| line.flops))
    }

    /// Where a call's work, memory and communication go.
    pub fn explain(&self, target: &Target, params: &[Param], xla: XlaFacts) -> Result<Explanation> {
        let program = self.in_primitives();
        let lines = lines(&program, self.instances() as u64);
        let devices = self.placement.mesh.devices().len();

        let mut buffers = live::at_peak(&self.rewritten(target)?, params, &self.donated);
        let mut estimate = cost::total(buffers.iter().map(|buffer| buffer.bytes));
        if let Form::Partitioned = self.placement.form {
            estimate /= devices as u64;
        }
        buffers.sort_by_key(|buffer| Reverse(buffer.bytes));
        buffers.truncate(LARGEST);

        let mut warnings = traps::find(&program, params, &self.donated);
        let mut exchanges = Vec::new();
        if let Some(module) = &xla.module {
            let found = collectives::find(module, devices);
            exchanges = collectives::costs(&found);
            warnings.extend(collectives::gather_warnings(
                &found,
                self.largest_sharded_param(),
            ));
        }
        // What goes through MPI is not in the module.
        if self.hosts() > 1 && !target.spans_hosts {
            exchanges.extend(across_hosts(&program));
        }

        Ok(Explanation {
            flops: cost::total(lines.iter().map(|line| line.flops)),
            bytes: cost::total(lines.iter().map(|line| line.bytes)),
            peak_bytes: xla.peak_bytes.unwrap_or(estimate),
            peak_is_estimate: xla.peak_bytes.is_none(),
            gpu: xla.gpu,
            lines,
            buffers,
            arrays: self.sharded_arrays(params, xla.results),
            collectives: exchanges,
            warnings,
        })
    }

    /// The most elements in a parameter of a program that XLA partitions.
    fn largest_sharded_param(&self) -> u64 {
        let Form::Partitioned = self.placement.form else {
            return 0;
        };
        self.param_types()
            .iter()
            .map(|ty| ty.count() as u64)
            .max()
            .unwrap_or(0)
    }

    /// The arguments and then the results, if the program is on a mesh that the user chose.
    fn sharded_arrays(
        &self,
        params: &[Param],
        results: Vec<(String, Type, Sharding)>,
    ) -> Vec<ShardedArray> {
        if !self.placement.is_committed {
            return Vec::new();
        }
        let typed = params
            .iter()
            .zip(self.param_types())
            .zip(&self.placement.params);
        let arguments = typed.map(|((it, ty), sharding)| (it.path.clone(), ty, sharding.clone()));
        let describe = |(path, ty, sharding): (String, Type, Sharding)| {
            let bytes = cost::size(&sharding.block_type(&ty));
            ShardedArray {
                path,
                ty: ty.to_string(),
                sharding,
                bytes,
            }
        };
        arguments.chain(results).map(describe).collect()
    }
}

/// The number of hosts that a collective spans, if it is over several.
fn hosts_of(op: &Op) -> Option<usize> {
    let Op::Collective { axis, .. } = op else {
        return None;
    };
    let is_over_hosts = match axis {
        Axis::Hosts { .. } => true,
        Axis::Named { name, .. } => **name == *HOSTS,
        Axis::Replicas { .. } => false,
    };
    (is_over_hosts && axis.size() > 1).then(|| axis.size())
}

fn across_hosts(program: &Program) -> Vec<CollectiveCost> {
    let mut costs = Vec::new();
    visit(program, 1, &mut |program, instruction, times| {
        let Instruction {
            op,
            args,
            results,
            source,
        } = instruction;
        if let Some(hosts) = hosts_of(op)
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
        *flops = cost::flops(program, instruction)
            .saturating_mul(times)
            .saturating_add(*flops);
        *bytes = cost::bytes(program, instruction)
            .saturating_mul(times)
            .saturating_add(*bytes);
    });
    let mut lines = Vec::new();
    for ((location, scope), (flops, bytes)) in by_place {
        if flops > 0 || bytes > 0 {
            lines.push(LineCost {
                location,
                scope,
                flops,
                bytes,
            });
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
        let Some(control) = instruction.op.control() else {
            continue;
        };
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
    source.place().unwrap_or_else(|| "unknown".into())
}

/// The line, and the scope if there is one.
pub(super) fn place(source: &Source) -> String {
    match &source.scope {
        Some(scope) => format!("{} ({scope})", location(source)),
        None => location(source),
    }
}
