//! Readies a program on a mesh for XLA's partitioner, which cuts up all of it but the parts that are marked manual here.
//!
//! Those are each `shard_map`, and the ops that XLA knows no way to cut. Every device runs these on whole arrays.

use crate::blocks::by_device;
use crate::replicate::on_mesh;
use std::sync::Arc;
use traxel_ir::{
    Call, CallKind, Class, Control, Error, Manual, Mesh, Names, Op, Program, Result, Type,
};

/// The mesh that an op itself names.
pub fn mesh_of(op: &Op) -> Option<Mesh> {
    if let Op::Call(Call { kind: CallKind::Sharded { sharding, .. }, .. }) = op {
        return Some(sharding.mesh().clone());
    }
    if let Op::Pmap(pmap) = op { pmap.mesh.clone() } else { None }
}

/// `program` with no `Pmap`, and with collectives and calls to the host only inside [`CallKind::Manual`]. The program
/// of each of those goes through `finish`.
pub fn partition(
    program: &Program,
    mesh: &Mesh,
    finish: &impl Fn(Program) -> Result<Program>,
) -> Result<Program> {
    Program::build(program.param_types(), |b, params| {
        b.translate(program, params.iter().copied(), |b, instruction, args| {
            let (op, source) = (&instruction.op, b.source.clone());
            if let Some(other) = mesh_of(op).filter(|other| other != mesh) {
                return Err(Error::mismatch("one program cannot run on two meshes")
                    .note(format!("it runs on ({mesh}), and this line names ({other})"))
                    .help("move the arrays with `device_put` between two programs")
                    .at(&source));
            }
            let body = Program::build(b.types(&args), |b, params| {
                b.source = source.clone();
                Ok(b.apply(op.clone(), params))
            })?;
            let op = match manual(op, &body, mesh).map_err(|error| error.at(&source))? {
                Some(manual) => {
                    let kind = CallKind::Manual(Arc::new(Manual {
                        local: finish(manual.local)?,
                        ..manual
                    }));
                    Op::Call(Call { name: op.name(), kind, body: body.into() })
                }
                None => op.map_programs(|body| partition(body, mesh, finish))?,
            };
            Ok(b.apply(op, &args))
        })
    })
}

/// `alone` is the program of just this op.
fn manual(op: &Op, alone: &Program, mesh: &Mesh) -> Result<Option<Manual>> {
    let (whole, counts) = (mesh.sharding(()), [alone.params().len(), alone.results().len()]);
    Ok(Some(match op.class() {
        Class::Control(Control::Pmap(pmap)) if pmap.mesh.is_some() => {
            let rows =
                mesh.sharding(Names(vec![mesh.axes().iter().map(|it| it.0.clone()).collect()]));
            let of = |&mapped: &bool| if mapped { rows.clone() } else { whole.clone() };
            let body = on_mesh(&pmap.body, mesh, true)?;
            Manual {
                local: on_rows(&body, &pmap.mapped, &vec![true; counts[1]])?,
                operands: pmap.mapped.iter().map(of).collect(),
                results: vec![rows; counts[1]],
            }
        }
        Class::Control(Control::Call(Call {
            kind: CallKind::FirstCopy { sharding, rank },
            ..
        })) => {
            let ty = alone.ty(alone.params()[0]);
            let batch = ty.rank() - rank - mesh.axes().len();
            let all = by_device(mesh, |_| true).after(batch);
            let block = ty.with_shape(&all.block_shape(&ty.shape));
            Manual {
                local: Program::build([block], |_, params| Ok(params.into()))?,
                operands: vec![all],
                results: vec![by_device(mesh, |name| sharding.uses(name)).after(batch)],
            }
        }
        Class::Host if matches!(op, Op::Check(_)) => return Ok(None),
        Class::Control(Control::Pmap(_)) | Class::Host | Class::Collective => {
            let [operands, results] = counts.map(|count| vec![whole.clone(); count]);
            Manual { local: on_mesh(alone, mesh, false)?, operands, results }
        }
        Class::Source
        | Class::Elementwise
        | Class::Reinterpret
        | Class::Movement
        | Class::Reduction
        | Class::Sort
        | Class::Contraction
        | Class::Derivative
        | Class::Control(_) => return Ok(None),
    }))
}

/// One instance of a map, as a program on its device's blocks: the flagged parameters and results keep their leading axis.
pub fn on_rows(body: &Program, params: &[bool], results: &[bool]) -> Result<Program> {
    let block = |ty: Type, is_row: bool| if is_row { ty.with_axis(0, 1) } else { ty };
    let types = body.param_types().into_iter().zip(params).map(|(ty, &is_row)| block(ty, is_row));
    Program::build(types, |b, blocks| {
        let row = |(&x, ty): (_, Type)| b.reshape(x, &ty.shape);
        let rows = Vec::from_iter(blocks.iter().zip(body.param_types()).map(row));
        let rows = b.inline(body, &rows).into_iter().zip(results);
        Ok(rows.map(|(y, &is_row)| b.reshape(y, &block(b.ty(y).clone(), is_row).shape)).collect())
    })
}
