//! Readies a program on a mesh for XLA's partitioner, which shards all of it but the parts that are
//! marked manual here.
//!
//! The manual parts are each `shard_map`, and the ops that XLA has no way to shard. Every device
//! runs such an op on whole arrays.

use crate::blocks::by_device;
use crate::replicate::replicate;
use std::sync::Arc;
use traxel_ir::{Call, CallKind, Error, Manual, Mesh, Op, Pmap, Program, Result, Sharding, Type};

/// The mesh that an op itself names.
pub fn mesh_of(op: &Op) -> Option<Mesh> {
    if let Op::Pmap(pmap) = op {
        return pmap.mesh.clone();
    }
    let Op::Call(Call {
        kind: CallKind::Sharded { sharding, .. },
        ..
    }) = op
    else {
        return None;
    };
    Some(sharding.mesh().clone())
}

/// `program` with no `Pmap`, and with collectives and calls to the host only inside
/// [`CallKind::Manual`]. The program of each of those goes through `finish`.
///
/// Everything in the result is on this host's part of `mesh`.
pub fn partition(
    program: &Program,
    mesh: &Mesh,
    finish: &impl Fn(Program) -> Result<Program>,
) -> Result<Program> {
    Program::build(program.param_types(), |b, params| {
        b.translate(program, params.iter().copied(), |b, instruction, args| {
            let source = b.source.clone();
            let op = on_this_host(&instruction.op, mesh).map_err(|error| error.at(&source))?;
            let alone = Program::build(b.types(&args), |b, params| {
                b.source = source.clone();
                Ok(b.apply(op.clone(), params))
            })?;
            let manual = manual(&op, &alone, &mesh.local()).map_err(|error| error.at(&source))?;
            let op = match manual {
                Some(manual) => {
                    let manual = Manual {
                        local: finish(manual.local)?,
                        ..manual
                    };
                    let kind = CallKind::Manual(Arc::new(manual));
                    Op::Call(Call {
                        name: op.name(),
                        kind,
                        body: alone.into(),
                    })
                }
                None => op.map_programs(|body| partition(body, mesh, finish))?,
            };
            Ok(b.apply(op, &args))
        })
    })
}

/// The error for a program that shards an array over hosts, and is not one `shard_map`.
pub fn crosses_hosts(what: &str) -> Error {
    Error::unsupported(format!(
        "{what} crosses hosts, but the program is not one `shard_map`"
    ))
    .note("XLA shards a program by itself only among the devices of one host")
    .help(
        "write `jit(shard_map(f, ..))` with any `grad` or `scan` inside `f`, and pass arrays that \
         are sharded as it takes them; or gather the array with `device_put`",
    )
}

/// `op`, naming only this host's part of `mesh`. An op that names another mesh is refused.
fn on_this_host(op: &Op, mesh: &Mesh) -> Result<Op> {
    let Some(named) = mesh_of(op) else {
        return Ok(op.clone());
    };
    let two_meshes = || {
        Error::mismatch("one program cannot run on two meshes")
            .note(format!(
                "it runs on ({mesh}), and this line names ({named})"
            ))
            .help("move the arrays with `device_put` between two programs")
    };
    if let Op::Call(
        call @ Call {
            kind: CallKind::Sharded { sharding, rank },
            ..
        },
    ) = op
    {
        if !sharding.fits(mesh) {
            return Err(two_meshes());
        }
        if sharding.spans_hosts() {
            return Err(crosses_hosts("this line"));
        }
        let kind = CallKind::Sharded {
            sharding: sharding.on(&mesh.local()),
            rank: *rank,
        };
        return Ok(Op::Call(Call {
            kind,
            ..call.clone()
        }));
    }
    if named != *mesh {
        return Err(two_meshes());
    }
    if mesh.hosts() > 1 {
        return Err(crosses_hosts("this line"));
    }
    Ok(op.clone())
}

/// What each device runs for `op`, if XLA is not to shard it. `alone` is the program of just `op`.
fn manual(op: &Op, alone: &Program, mesh: &Mesh) -> Result<Option<Manual>> {
    if let Op::Pmap(pmap @ Pmap { mesh: Some(_), .. }) = op {
        return by_rows(pmap, mesh).map(Some);
    }
    if let Op::Call(Call {
        kind: CallKind::FirstCopy { sharding, rank },
        ..
    }) = op
    {
        return first_copy(alone.ty(alone.params()[0]), sharding, *rank).map(Some);
    }
    if !matches!(
        op,
        Op::Pmap(_) | Op::Callback(_) | Op::Host(_) | Op::Collective { .. }
    ) {
        return Ok(None);
    }
    let whole = mesh.sharding(());
    Ok(Some(Manual {
        local: replicate(alone, &Mesh::of_device(0), mesh.size(), &[])?,
        operands: vec![whole.clone(); alone.params().len()],
        results: vec![whole; alone.results().len()],
    }))
}

/// A `shard_map`'s body, on one row of each mapped array.
fn by_rows(pmap: &Pmap, mesh: &Mesh) -> Result<Manual> {
    let sharding = |&is_mapped: &bool| {
        if is_mapped {
            mesh.rows()
        } else {
            mesh.sharding(())
        }
    };
    let count = pmap.body.results().len();
    // The body was checked as it was traced, when more was known of its operands.
    let body = replicate(&pmap.body, mesh, 1, &[])?;
    Ok(Manual {
        local: on_rows(&body, &pmap.mapped, &vec![true; count])?,
        operands: pmap.mapped.iter().map(sharding).collect(),
        results: vec![mesh.rows(); count],
    })
}

/// Each device keeps its own block, since the copies are equal.
fn first_copy(ty: &Type, sharding: &Sharding, rank: usize) -> Result<Manual> {
    let mesh = sharding.mesh();
    let batch = ty.rank() - rank - mesh.axes().len();
    let all = by_device(mesh, |_| true).after(batch);
    Ok(Manual {
        local: Program::build([all.block_type(ty)], |_, params| Ok(params.into()))?,
        operands: vec![all],
        results: vec![by_device(mesh, |name| sharding.uses(name)).after(batch)],
    })
}

/// One instance of a map, as a program on its device's blocks. The flagged parameters and results
/// get a leading axis of size 1.
pub fn on_rows(body: &Program, params: &[bool], results: &[bool]) -> Result<Program> {
    let param_type = |(ty, &is_row): (Type, &bool)| if is_row { ty.with_axis(0, 1) } else { ty };
    let types = body.param_types().into_iter().zip(params).map(param_type);
    Program::build(types, |b, blocks| {
        let mut args = Vec::new();
        for (&block, ty) in blocks.iter().zip(body.param_types()) {
            args.push(b.reshape(block, &ty.shape));
        }
        let mut blocks = b.inline(body, &args);
        for (block, &is_row) in blocks.iter_mut().zip(results) {
            if is_row {
                *block = b.reshape(*block, &b.ty(*block).with_axis(0, 1).shape);
            }
        }
        Ok(blocks)
    })
}
