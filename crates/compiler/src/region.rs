//! Finds whether a traced program is one `shard_map`, and so needs no partitioner.

use traxel_ir::{Call, CallKind, Instruction, Manual, Mesh, Op, Program, Result, Sharding};
use traxel_transforms::mesh_of;

/// `program` as what each device of `mesh` does by itself, if it can be written so.
///
/// It can if it has one `shard_map`, whose sharded operands are parameters, and if every other op
/// is plain arithmetic on whole arrays. `params` are the arguments' shardings. An argument that is
/// whole can be passed as blocks.
pub(crate) fn as_one_region(
    program: &Program,
    mesh: &Mesh,
    params: &[Sharding],
) -> Result<Option<Manual>> {
    let Some(shardings) = shardings(program, mesh, params) else {
        return Ok(None);
    };
    let of = |vars: &[traxel_ir::Var]| -> Vec<Sharding> {
        vars.iter()
            .map(|var| shardings[var.index()].clone())
            .collect()
    };
    let operands = of(program.params());
    let types = program.param_types().into_iter().zip(&operands);
    let blocks = types.map(|(ty, sharding)| sharding.block_type(&ty));
    let local = Program::build(blocks, |b, params| {
        b.translate(program, params.iter().copied(), |b, instruction, args| {
            Ok(match shard_map(instruction) {
                Some(manual) => b.inline(&manual.local, &args),
                None => b.apply(instruction.op.clone(), &args),
            })
        })
    })?;
    Ok(Some(Manual {
        local,
        operands,
        results: of(program.results()),
    }))
}

fn shard_map(instruction: &Instruction) -> Option<&Manual> {
    let Op::Call(Call {
        kind: CallKind::ShardMap(manual),
        ..
    }) = &instruction.op
    else {
        return None;
    };
    Some(manual)
}

/// The sharding of each value, if the program is one region.
fn shardings(program: &Program, mesh: &Mesh, params: &[Sharding]) -> Option<Vec<Sharding>> {
    let (maps, others): (Vec<_>, Vec<_>) = program
        .instructions()
        .iter()
        .partition(|instruction| shard_map(instruction).is_some());
    let [map] = maps[..] else { return None };
    let manual = shard_map(map)?;
    if map.op.find(&mesh_of).as_ref() != Some(mesh) {
        return None;
    }

    let mut shardings = vec![mesh.sharding(()); program.var_count()];
    let mut is_param = vec![false; program.var_count()];
    for (param, sharding) in program.params().iter().zip(params) {
        shardings[param.index()] = sharding.clone();
        is_param[param.index()] = true;
    }
    for (arg, wanted) in map.args.iter().zip(&manual.operands) {
        if is_param[arg.index()] && shardings[arg.index()].is_replicated() {
            shardings[arg.index()] = wanted.clone();
        }
    }
    for (result, sharding) in map.results.iter().zip(&manual.results) {
        shardings[result.index()] = sharding.clone();
    }

    let mut operands = map.args.iter().zip(&manual.operands);
    let are_as_wanted = operands.all(|(arg, wanted)| shardings[arg.index()] == *wanted);
    let runs_anywhere = |instruction: &&Instruction| {
        let are_whole = instruction
            .args
            .iter()
            .all(|arg| shardings[arg.index()].is_replicated());
        are_whole
            && instruction
                .op
                .find(&|op| is_special(op).then_some(()))
                .is_none()
    };
    (are_as_wanted && others.iter().all(runs_anywhere)).then_some(shardings)
}

/// Whether an op would mean something else if each device ran it.
fn is_special(op: &Op) -> bool {
    let calls_out = matches!(op, Op::Callback(_) | Op::Host(_) | Op::CustomLinear(_));
    let spans_devices = matches!(op, Op::Pmap(_) | Op::Collective { .. });
    calls_out || spans_devices || mesh_of(op).is_some()
}
