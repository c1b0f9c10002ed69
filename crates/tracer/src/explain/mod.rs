//! What a program will cost, told by the user's own source lines, without running it.

mod collectives;
mod cost;
mod live;
mod pools;
mod report;
mod traps;

use crate::run::{self, Compiled, Plan};
use crate::{Gpu, Result};
use std::collections::HashMap;
use traxel_ir::{Axis, Control, Instruction, Op, Program, Sharding, Source, Type};

/// How many of the largest arrays are listed.
const LARGEST: usize = 8;

/// The cost of one call of a compiled function. It prints as a report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The floating-point operations on all devices, as written. A multiply-add is two.
    pub flops: u64,
    /// What the ops read and write, as written. Fusion leaves less of it to go through memory.
    pub bytes: u64,
    /// The most memory that one device holds at once, the arguments included.
    pub peak_bytes: u64,
    /// Whether `peak_bytes` is traxel's estimate, for want of a driver or devices, and not XLA's own plan.
    pub peak_is_estimate: bool,
    /// The GPU that [`planning_for`](crate::planning_for) named.
    pub gpu: Option<Gpu>,
    /// The lines that cost anything, those with the most operations first.
    pub lines: Vec<LineCost>,
    /// The largest arrays that are held at the peak, by traxel's estimate.
    pub buffers: Vec<LiveBuffer>,
    /// On a mesh, the arguments and then the results. With no devices to compile for, only the arguments.
    pub arrays: Vec<ShardedArray>,
    /// What the devices and hosts exchange, with the largest total first. Without a compiler, only what hosts do.
    pub collectives: Vec<CollectiveCost>,
    /// Known traps that the program has, each with its place and a fix.
    pub warnings: Vec<String>,
}

impl Explanation {
    /// Whether `peak_bytes` fits in each `gpu`, if there is one.
    pub fn fits(&self) -> Option<bool> {
        self.gpu.map(|gpu| self.peak_bytes <= gpu.usable_bytes())
    }
}

/// The cost of one source line, with that of its derivatives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LineCost {
    /// As `file:line`.
    pub location: String,
    /// The name scopes around it, joined by `/`; empty if there are none.
    pub scope: String,
    /// As [`Explanation::flops`].
    pub flops: u64,
    /// As [`Explanation::bytes`].
    pub bytes: u64,
}

/// An array that is held at a program's peak.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LiveBuffer {
    /// The argument that it is, or the op and line that make it.
    pub origin: String,
    /// Its type, such as `f32[64,10]`.
    pub ty: String,
    /// Its size.
    pub bytes: u64,
}

/// An argument or a result of a program on a mesh.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShardedArray {
    /// Such as `argument.0.weight` or `result.1`.
    pub path: String,
    /// Its type, such as `f32[64,10]`.
    pub ty: String,
    /// How it is cut.
    pub sharding: Sharding,
    /// The size of each device's block.
    pub bytes: u64,
}

/// The like collectives that one source line comes to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CollectiveCost {
    /// XLA's name, such as `all-reduce`. Or for one that goes through MPI, traxel's.
    pub kind: String,
    /// As `file:line`. Of several that XLA has merged, it is one's.
    pub location: String,
    /// How many take part in each.
    pub devices: usize,
    /// The larger of what a device gives and what it gets.
    pub bytes: u64,
    /// How many there are in a call. A `while_loop` counts as one turn.
    pub times: u64,
}

/// What a parameter of a program is to the user.
pub(crate) struct Param {
    pub path: String,
    /// Its position among the argument's children; `None` for a captured tensor.
    pub part: Option<usize>,
}

pub(crate) fn flops(plan: &Plan) -> u64 {
    lines(&plan.in_primitives(), plan.instances())
        .iter()
        .fold(0, |sum, x| sum.saturating_add(x.flops))
}

/// `results` are the paths of the results.
pub(crate) fn explain(plan: &Plan, params: &[Param], results: &[String]) -> Result<Explanation> {
    let program = plan.in_primitives();
    let lines = lines(&program, plan.instances());
    let total = |of: fn(&LineCost) -> u64| lines.iter().map(of).fold(0, u64::saturating_add);
    let mut buffers = live::at_peak(&plan.rewritten()?, params, &plan.donated);
    let estimate = buffers.iter().fold(0, |sum: u64, buffer| sum.saturating_add(buffer.bytes));
    buffers.sort_by_key(|buffer| std::cmp::Reverse(buffer.bytes));
    buffers.truncate(LARGEST);

    let (mesh, devices) = (plan.mesh(), plan.devices_needed()?);
    let compiled = plan.gpu.is_none() && run::is_at_hand() && plan.has_devices()?;
    let compiled = compiled.then(|| Compiled::new(plan)).transpose()?;
    let (planned, hlo) = match (plan.gpu, &compiled) {
        (Some(gpu), _) => plan.planned_on(gpu).map(|(bytes, hlo)| (Some(bytes), hlo))?,
        (_, Some(compiled)) if devices > 1 => (compiled.peak_bytes(), plan.optimized_hlo()?),
        _ => (compiled.as_ref().and_then(Compiled::peak_bytes), String::new()),
    };
    let types = program.param_types();
    let largest = types
        .iter()
        .zip(&plan.shardings)
        .filter(|it| it.1.is_some())
        .map(|it| it.0.count() as u64)
        .max();
    let (mut collectives, gathers) = collectives::read(&hlo, devices, largest.unwrap_or(0));
    if plan.calls_out()? {
        collectives.extend(across_hosts(&program));
    }
    let array = |(path, (ty, sharding)): (&String, (&Type, Option<&Sharding>))| {
        let sharding = sharding.cloned().or_else(|| Some(mesh.as_ref()?.sharding(())))?;
        let bytes = cost::size(&ty.with_shape(&sharding.block_shape(&ty.shape)));
        Some(ShardedArray { path: path.clone(), ty: ty.to_string(), sharding, bytes })
    };
    let given = types
        .iter()
        .enumerate()
        .map(|(at, ty)| (ty, plan.shardings.get(at).and_then(Option::as_ref)));
    let arrays = params
        .iter()
        .map(|it| &it.path)
        .zip(given)
        .chain(results.iter().zip(compiled.iter().flat_map(Compiled::results)));
    Ok(Explanation {
        flops: total(|line| line.flops),
        bytes: total(|line| line.bytes),
        peak_bytes: planned.unwrap_or(estimate / mesh.as_ref().map_or(1, |it| it.size() as u64)),
        peak_is_estimate: planned.is_none(),
        gpu: plan.gpu,
        warnings: [traps::find(&program, params, &plan.donated), gathers].concat(),
        arrays: arrays.filter_map(array).collect(),
        collectives,
        lines,
        buffers,
    })
}

fn across_hosts(program: &Program) -> Vec<CollectiveCost> {
    let mut all = Vec::new();
    visit(program, 1, &mut |program, it, times| {
        if let (&Op::Collective { axis: Axis::Hosts { size: devices @ 2.. }, .. }, [x]) =
            (&it.op, &it.args[..])
        {
            let bytes = cost::size(program.ty(*x)).max(cost::size(program.ty(it.results[0])));
            let kind = format!("{} over hosts", it.op.name());
            all.push(CollectiveCost {
                kind,
                location: location(&it.source),
                devices,
                bytes,
                times,
            });
        }
    });
    all
}

fn lines(program: &Program, instances: u64) -> Vec<LineCost> {
    let mut costs = HashMap::<(String, String), [u64; 2]>::new();
    visit(program, instances, &mut |program, instruction, times| {
        let source = &instruction.source;
        let scope = source.scope.as_deref().unwrap_or_default().to_owned();
        let sums = costs.entry((location(source), scope)).or_default();
        let own = [cost::flops(program, instruction), cost::bytes(program, instruction)];
        for (sum, own) in sums.iter_mut().zip(own) {
            *sum = sum.saturating_add(own.saturating_mul(times));
        }
    });
    let mut costs: Vec<(_, [u64; 2])> =
        costs.into_iter().filter(|(_, sums)| *sums != [0, 0]).collect();
    costs.sort_by(|(a, of_a), (b, of_b)| of_b.cmp(of_a).then(a.cmp(b)));
    let line = |((location, scope), [flops, bytes]): (_, [u64; 2])| LineCost {
        location,
        scope,
        flops,
        bytes,
    };
    costs.into_iter().map(line).collect()
}

/// Shows `f` each instruction at any depth, with how often it runs. A `while` counts as one turn,
/// and a `cond` as all its branches.
fn visit(program: &Program, times: u64, f: &mut impl FnMut(&Program, &Instruction, u64)) {
    for instruction in program.instructions() {
        f(program, instruction, times);
        let turns = match instruction.op.control() {
            Some(Control::Scan(scan)) => scan.length,
            Some(Control::Pmap(pmap)) => pmap.size,
            Some(Control::While(_) | Control::Cond(_)) => 1,
            Some(Control::Call(_) | Control::Checkpoint(_) | Control::Custom(_)) | None => 1,
        };
        for body in instruction.op.programs() {
            visit(body, times.saturating_mul(turns as u64), f);
        }
    }
}

fn location(source: &Source) -> String {
    source.location.map_or("unknown".into(), |at| format!("{}:{}", at.file(), at.line()))
}

/// The line, and the scope if there is one.
fn place(source: &Source) -> String {
    let scope = source.scope.as_ref().map(|scope| format!(" ({scope})"));
    location(source) + &scope.unwrap_or_default()
}
