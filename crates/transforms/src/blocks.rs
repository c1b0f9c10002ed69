//! `shard_map` as a map over a mesh's devices, between rearrangements that leave each block where
//! it is.

use crate::replicate::varying;
use std::sync::Arc;
use traxel_ir::{
    Builder, Call, CallKind, CompareOp, DType, Dims, Error, Manual, Mesh, Names, Op, Pmap, Program,
    Range, ReduceOp, Result, Sharding, Type, Var,
};

/// The op that gives its operand this sharding. XLA's arrays have no padding, so an uneven
/// sharding leaves the operand whole.
pub fn constraint(ty: &Type, sharding: &Sharding) -> Op {
    if sharding.uneven_axis().is_some() {
        return constraint(ty, &sharding.mesh().sharding(()));
    }
    let mut b = Builder::new();
    let x = b.param(ty.clone());
    let kind = CallKind::Sharded {
        sharding: sharding.clone(),
        rank: ty.rank(),
    };
    Op::Call(Call {
        name: "device_put",
        kind,
        body: b.finish(vec![x]).into(),
    })
}

fn sharded(b: &mut Builder, x: Var, sharding: &Sharding) -> Var {
    b.emit(constraint(b.ty(x), sharding), &[x])
}

/// The op on whole arrays that runs `manual` on each device's blocks of them.
///
/// `refuse` words the error for the result of this number, if it may differ along an axis that its
/// sharding does not use.
pub fn shard_map(
    manual: Manual,
    mesh: &Mesh,
    refuse: impl FnOnce(usize, &str) -> Error,
) -> Result<Op> {
    let Manual {
        local,
        operands,
        results,
    } = &manual;
    for (number, names) in varying(local, mesh, operands)?.iter().enumerate() {
        if let Some(name) = names.iter().find(|name| !results[number].uses(name)) {
            return Err(refuse(number, name));
        }
    }
    let blocks = local.param_types().into_iter().zip(operands);
    let types = blocks.map(|(block, sharding)| sharding.whole(&block));
    let body = Program::build(types, |b, params| {
        let mut rows = params.to_vec();
        for (row, sharding) in rows.iter_mut().zip(operands) {
            if !sharding.is_replicated() {
                let padded = padded(b, *row, sharding);
                *row = deal(b, padded, &sharding.even());
            }
        }
        let pmap = Pmap {
            body: local.clone().into(),
            name: None,
            size: mesh.size(),
            mapped: operands
                .iter()
                .map(|sharding| !sharding.is_replicated())
                .collect(),
            mesh: Some(mesh.clone()),
        };
        let rows = b.apply(Op::Pmap(pmap), &rows);
        let mut wholes = Vec::new();
        for (row, sharding) in rows.into_iter().zip(results) {
            let mut whole = collect(b, row, &sharding.even());
            if let Some((axis, end)) = sharding.uneven_axis() {
                whole = b.slice_axis(
                    whole,
                    axis,
                    Range {
                        start: 0,
                        end,
                        step: 1,
                    },
                );
            }
            wholes.push(whole);
        }
        Ok(wholes)
    })?;
    let kind = CallKind::ShardMap(manual.into());
    Ok(Op::Call(Call {
        name: "shard_map",
        kind,
        body: body.into(),
    }))
}

/// `x`, with zeros at the end of the axis that the sharding does not divide.
fn padded(b: &mut Builder, x: Var, sharding: &Sharding) -> Var {
    let Some((axis, size)) = sharding.uneven_axis() else {
        return x;
    };
    let mut padding = sharding.even().whole(&sharding.block_type(b.ty(x)));
    padding.shape[axis] -= size;
    let zeros = b.full(&padding, 0);
    b.concat(&[x, zeros], axis)
}

/// For an array whose first axes are the mesh's. Each is cut by itself, if it is `kept`.
pub(crate) fn by_device(mesh: &Mesh, kept: impl Fn(&str) -> bool) -> Sharding {
    let cut = |(name, _): &(Arc<str>, usize)| Vec::from_iter(kept(name).then(|| name.clone()));
    mesh.sharding(Names(mesh.axes().iter().map(cut).collect()))
}

/// The shape `[mesh..., block...]`, and the axes of it that make up the whole array, in row-major
/// order.
fn grid(block: &[usize], sharding: &Sharding) -> (Dims, Dims) {
    let mesh = sharding.mesh().axes();
    let place = |name| mesh.iter().position(|axis| axis.0 == name);
    let parts = |axis| {
        sharding
            .names(axis)
            .iter()
            .cloned()
            .filter_map(place)
            .chain([mesh.len() + axis])
    };
    let shape = mesh.iter().map(|axis| axis.1).chain(block.iter().copied());
    (shape.collect(), (0..block.len()).flat_map(parts).collect())
}

fn sorted(axes: &Dims) -> Dims {
    let mut axes = axes.clone();
    axes.sort();
    axes
}

/// The places in `from` of each of `to`.
fn order(from: &Dims, to: &Dims) -> Dims {
    to.iter()
        .filter_map(|axis| from.iter().position(|it| it == axis))
        .collect()
}

/// A row with the block of each device.
fn deal(b: &mut Builder, x: Var, sharding: &Sharding) -> Var {
    let mesh = sharding.mesh();
    let block = sharding.block_shape(&b.shape(x));
    let (shape, axes) = grid(&block, sharding);
    let x = sharded(b, x, sharding);
    let x = b.reshape(x, &axes.iter().map(|&axis| shape[axis]).collect::<Dims>());
    let x = b.transpose(x, &order(&axes, &sorted(&axes)));
    let x = b.broadcast(x, &shape, &sorted(&axes));
    let x = sharded(b, x, &by_device(mesh, |_| true));
    b.reshape(x, &[&[mesh.size()], &block[..]].concat())
}

/// Undoes [`deal`].
fn collect(b: &mut Builder, rows: Var, sharding: &Sharding) -> Var {
    let mesh = sharding.mesh();
    let block = b.ty(rows).without_axis(0);
    let (shape, axes) = grid(&block.shape, sharding);
    let x = b.reshape(rows, &shape);
    let mut x = sharded(b, x, &by_device(mesh, |_| true));
    let copied = (0..mesh.axes().len()).filter(|axis| !axes.contains(axis) && shape[*axis] > 1);
    let first = copied.fold(x, |x, axis| first_along(b, x, axis));
    if first != x {
        let kind = CallKind::FirstCopy {
            sharding: sharding.clone(),
            rank: block.rank(),
        };
        let body = b.extract(&[x], &[first]).into();
        x = b.emit(
            Op::Call(Call {
                name: "first_copy",
                kind,
                body,
            }),
            &[x],
        );
    }
    let x = b.reshape(
        x,
        &sorted(&axes)
            .iter()
            .map(|&axis| shape[axis])
            .collect::<Dims>(),
    );
    let x = b.transpose(x, &order(&sorted(&axes), &axes));
    let x = b.reshape(x, &sharding.whole(&block).shape);
    sharded(b, x, sharding)
}

/// For floats this is a masked sum. Its transpose needs no collective, where a slice's would.
fn first_along(b: &mut Builder, x: Var, axis: usize) -> Var {
    let mut shape = b.shape(x);
    if !b.ty(x).dtype.is_inexact() {
        return b.slice_axis(
            x,
            axis,
            Range {
                start: 0,
                end: 1,
                step: 1,
            },
        );
    }
    let index = b.iota(DType::I32, &shape, axis);
    let is_first = b.compare_scalar(CompareOp::Eq, index, 0);
    let masked = b.mask(is_first, x);
    let sum = b.reduce(ReduceOp::Sum, masked, &[axis]);
    shape[axis] = 1;
    b.reshape(sum, &shape)
}
