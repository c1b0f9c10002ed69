//! Sums and extremes that run along an axis, the gradients of pools, and sums into a table.

use super::Site;
use traxel_ir::{CallKind, DType, Op, ReduceOp, ScatterOp, Type, Var, Window};
use traxel_kernels::{AddRows, Axis, Combine, PoolGradient, Running};

/// With fewer elements than these, XLA does better by fusing.
const LEAST_IN_ROWS: usize = 1 << 10;
const LEAST_LENGTH: usize = 32;

fn combine(op: ReduceOp) -> Combine {
    match op {
        ReduceOp::Sum => Combine::Sum,
        ReduceOp::Prod => Combine::Product,
        ReduceOp::Max => Combine::Max,
        ReduceOp::Min => Combine::Min,
    }
}

pub(super) fn running(site: &mut Site) -> Option<Vec<Var>> {
    let &CallKind::Running { op, after, reverse } = site.kind()? else {
        return None;
    };
    let shape = site.floats(LEAST_LENGTH)?;
    let (length, inner) = shape[shape.len() - 1 - after..].split_first()?;
    let length = *length;
    let inner = inner.iter().product();
    let reverse = reverse.into();
    site.call(
        Running {
            length,
            inner,
            combine: combine(op),
            reverse,
        },
        site.args,
    )
}

pub(super) fn pool_gradient(site: &mut Site) -> Option<Vec<Var>> {
    let CallKind::PoolTangent {
        op,
        windows,
        transposed: true,
    } = site.kind()?
    else {
        return None;
    };
    let inputs = *site.floats(LEAST_IN_ROWS)?.last_chunk::<3>()?;
    let outputs = *site.b.ty(site.args[1]).shape.last_chunk::<3>()?;
    let axes = [0, 1].map(|axis| {
        let Window {
            size: window,
            stride,
            dilation,
            low,
            ..
        } = windows[axis];
        Axis {
            input: inputs[axis],
            output: outputs[axis],
            window,
            stride,
            dilation,
            low: low as isize,
        }
    });
    let least = (*op == ReduceOp::Min).into();
    site.call(
        PoolGradient {
            axes,
            channels: inputs[2],
            least,
        },
        site.args,
    )
}

/// The kernel copies the table, so unless that is zeros the updates must be a good part of it.
pub(super) fn add_rows(site: &mut Site) -> Option<Vec<Var>> {
    let (
        Op::Scatter {
            op: ScatterOp::Add,
            axes,
        },
        &[table, indices, updates],
    ) = (site.op, site.args)
    else {
        return None;
    };
    let shape = site.floats(1)?;
    let blocks = site.b.ty(updates);
    let block = &blocks.shape[blocks.rank() - shape.len()..];
    let is_rows = axes[..] == [0] && block[0] == 1 && block[1..] == shape[1..];
    let is_zero = site
        .b
        .constant(table)
        .is_some_and(|it| it.bytes().iter().all(|&byte| byte == 0));
    let is_dense = 4 * blocks.count() >= site.b.ty(table).count();
    if !is_rows
        || blocks.count() < LEAST_IN_ROWS
        || site.b.ty(indices).count() == 1
        || !(is_zero || is_dense)
    {
        return None;
    }
    let length = block.iter().product();
    let flags = Type::new(DType::Bool, &blocks.shape[..blocks.rank() - block.len()]);
    // Updates that are out of range have been replaced by zeros.
    let [wanted, rows] = if let Some((Op::Select, &[all, rows, zeros])) = site.b.origin(updates)
        && site
            .b
            .constant(zeros)
            .is_some_and(|it| it.scalars().all(|x| x.to_f64() == 0.0))
        && let Some((Op::Broadcast { axes, .. }, &[wanted])) = site.b.origin(all)
        && axes.iter().copied().eq(0..flags.rank())
    {
        [wanted, rows]
    } else {
        [site.b.full(&flags, 1), updates]
    };
    site.call(
        AddRows { length },
        &[indices, wanted, rows, table][..if is_zero { 3 } else { 4 }],
    )
}
