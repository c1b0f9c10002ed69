//! Sums and extremes: down columns, along rows, running, and into a table.

use super::Site;
use traxel_ir::{BinaryOp, Builder, CallKind, DType, Op, ReduceOp, ScatterOp, Type, Var};
use traxel_kernels::{AddRows, ColumnSums, Combine, RowTotals, Running, Softmax};

/// With fewer elements than these, or shorter sums, XLA does better by fusing.
const LEAST_IN_COLUMNS: usize = 1 << 16;
const LEAST_ROWS: usize = 64;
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

fn operands(b: &Builder, op: BinaryOp, x: Var) -> Option<[Var; 2]> {
    b.origin(x).filter(|origin| *origin.0 == Op::Binary(op))?.1.try_into().ok()
}

/// Takes in the product that is summed, and the rows that are taken from its factors.
pub(super) fn column_sums(site: &mut Site) -> Option<Vec<Var>> {
    let Op::Reduce { op: ReduceOp::Sum, axes } = site.op else { return None };
    let (x, shape) = (site.args[0], site.floats(LEAST_IN_COLUMNS)?);
    let (rows, row) = shape.split_at(axes.len());
    if !axes.iter().copied().eq(0..axes.len()) || rows.iter().product::<usize>() < LEAST_ROWS {
        return None;
    }
    let row = site.b.ty(x).with_shape(row);
    let factors = operands(site.b, BinaryOp::Mul, x).map_or(vec![x], Vec::from);
    let inputs: Vec<_> = factors.into_iter().flat_map(|x| centred(site.b, x, &row)).collect();
    site.call(ColumnSums { columns: row.count() }, &inputs)
}

/// `x` as a matrix less a row of type `row`, which may have to be zeros.
fn centred(b: &mut Builder, x: Var, row: &Type) -> [Var; 2] {
    let rank = b.ty(x).rank();
    if let Some([matrix, rows]) = operands(b, BinaryOp::Sub, x)
        && let Some((Op::Broadcast { axes, .. }, &[centre])) = b.origin(rows)
        && axes.iter().copied().eq(rank - row.rank()..rank)
    {
        return [matrix, centre];
    }
    [x, b.full(row, 0)]
}

pub(super) fn row_totals(site: &mut Site) -> Option<Vec<Var>> {
    let &Op::Reduce { op, ref axes } = site.op else { return None };
    let (x, shape) = (site.args[0], site.floats(LEAST_IN_ROWS)?);
    let first = shape.len() - axes.len();
    let length = shape[first..].iter().product();
    // A product's overflows depend on its order.
    if !axes.iter().copied().eq(first..shape.len()) || length < LEAST_LENGTH || op == ReduceOp::Prod
    {
        return None;
    }
    let is_stored = |&x: &Var| site.b.ty(site.b.unmoved(x)).count() == site.b.ty(x).count();
    let factors = operands(site.b, BinaryOp::Mul, x)
        .filter(|it| op == ReduceOp::Sum && it.iter().all(is_stored));
    site.call(RowTotals { length, combine: combine(op) }, &factors.map_or(vec![x], Vec::from))
}

pub(super) fn softmax(site: &mut Site) -> Option<Vec<Var>> {
    let &CallKind::Softmax { log } = site.kind()? else { return None };
    let length = *site.floats(LEAST_IN_ROWS)?.last().filter(|&&length| length >= LEAST_LENGTH)?;
    site.call(Softmax { length, log: log.into() }, site.args)
}

pub(super) fn running(site: &mut Site) -> Option<Vec<Var>> {
    let &CallKind::Running { op, after, reverse } = site.kind()? else { return None };
    let shape = site.floats(LEAST_LENGTH)?;
    let (length, inner) = shape[shape.len() - 1 - after..].split_first()?;
    let (length, inner, reverse) = (*length, inner.iter().product(), reverse.into());
    site.call(Running { length, inner, combine: combine(op), reverse }, site.args)
}

/// The kernel copies the table, so unless that is zeros the updates must be a good part of it.
pub(super) fn add_rows(site: &mut Site) -> Option<Vec<Var>> {
    let (Op::Scatter { op: ScatterOp::Add, axes }, &[table, indices, updates]) =
        (site.op, site.args)
    else {
        return None;
    };
    let (shape, blocks) = (site.floats(1)?, site.b.ty(updates));
    let block = &blocks.shape[blocks.rank() - shape.len()..];
    let is_rows = axes[..] == [0] && block[0] == 1 && block[1..] == shape[1..];
    let is_zero = site.b.constant(table).is_some_and(|it| it.bytes().iter().all(|&byte| byte == 0));
    let is_dense = 4 * blocks.count() >= site.b.ty(table).count();
    if !is_rows
        || blocks.count() < LEAST_IN_ROWS
        || site.b.ty(indices).count() == 1
        || !(is_zero || is_dense)
    {
        return None;
    }
    let (length, flags) = (
        block.iter().product(),
        Type::new(DType::Bool, &blocks.shape[..blocks.rank() - block.len()]),
    );
    // Updates that are out of range have been replaced by zeros.
    let [wanted, rows] = if let Some((Op::Select, &[all, rows, zeros])) = site.b.origin(updates)
        && site.b.constant(zeros).is_some_and(|it| it.scalars().all(|x| x.to_f64() == 0.0))
        && let Some((Op::Broadcast { axes, .. }, &[wanted])) = site.b.origin(all)
        && axes.iter().copied().eq(0..flags.rank())
    {
        [wanted, rows]
    } else {
        [site.b.full(&flags, 1), updates]
    };
    site.call(AddRows { length }, &[indices, wanted, rows, table][..if is_zero { 3 } else { 4 }])
}
