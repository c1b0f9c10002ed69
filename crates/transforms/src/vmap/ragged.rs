//! Batching of a ragged matmul. All the instances' rows go through one call, with no batch axis.

use super::Batch;
use super::value::Value;
use crate::ragged::ragged_matmul;
use traxel_ir::{
    BinaryOp, Builder, CompareOp, DType, Op, Ragged, RaggedRole, Range, ReduceOp, Result, Var,
};

impl Batch {
    /// The result, with its batch axis first. No operand is empty.
    pub(super) fn ragged(&self, b: &mut Builder, ragged: Ragged, args: &[Value]) -> Result<Var> {
        let ends = args[0].at(b, 0, self.size);
        let x = args[1].at(b, 0, self.size);
        if ragged.role != RaggedRole::Weights && args[2].axis.is_none() {
            return with_shared_weights(b, ragged, [ends, x, args[2].var]);
        }
        let y = args[2].at(b, 0, self.size);
        with_own_groups(b, ragged, [ends, x, y])
    }
}

/// Sorts the rows by group, so that the weights are neither copied nor read twice.
fn with_shared_weights(
    b: &mut Builder,
    ragged: Ragged,
    [ends, x, weights]: [Var; 3],
) -> Result<Var> {
    let shape = b.shape(x);
    let pairs = [shape[0], shape[1], b.shape(ends)[1]];
    let places = b.iota(DType::I32, &pairs, 1);
    let each_end = b.broadcast(ends, &pairs, &[0, 2]);
    let has_ended = b.compare(CompareOp::Le, each_end, places);
    let has_ended = b.convert(has_ended, DType::I32);
    let groups = b.reduce(ReduceOp::Sum, has_ended, &[2]);
    let groups = merged(b, groups);
    let order = argsort(b, groups);

    let ends = b.reduce(ReduceOp::Sum, ends, &[0]);
    let x = merged(b, x);
    let sorted = take_rows(b, x, order);
    let y = ragged_matmul(b, ragged, [ends, sorted, weights])?;
    let back = argsort(b, order);
    let y = take_rows(b, y, back);
    Ok(b.reshape(y, &[shape[0], shape[1], b.shape(y)[1]]))
}

/// Puts each instance's groups after those of the one before. The rows that an instance has left
/// over join its last group, as zeros.
fn with_own_groups(b: &mut Builder, ragged: Ragged, [ends, x, y]: [Var; 3]) -> Result<Var> {
    let all_ends = b.shape(ends);
    let instances = all_ends[0];
    let groups = all_ends[1];
    let rows = b.shape(x)[1];
    let last = b.slice_axis(ends, 1, Range::new(groups - 1, groups));
    let last = b.reshape(last, &[instances]);
    let masked = |b: &mut Builder, x: Var| {
        let shape = b.shape(x);
        let places = b.iota(DType::I32, &shape, 1);
        let last = b.broadcast(last, &shape, &[0]);
        let is_used = b.compare(CompareOp::Lt, places, last);
        b.mask(is_used, x)
    };

    let numbers = b.iota(DType::I32, &all_ends, 1);
    let is_last = b.compare_scalar(CompareOp::Eq, numbers, groups as i32 - 1);
    let all_rows = b.full_like(ends, rows as i32);
    let ends = b.select(is_last, all_rows, ends);
    let instance = b.iota(DType::I32, &all_ends, 0);
    let earlier = b.binary_scalar(BinaryOp::Mul, instance, rows as i32);
    let ends = b.add(ends, earlier);

    let sums_rows = ragged.role == RaggedRole::Weights;
    let x = masked(b, x);
    let y = if sums_rows { masked(b, y) } else { y };
    let operands = [ends, x, y].map(|x| merged(b, x));
    let result = ragged_matmul(b, ragged, operands)?;
    let each = if sums_rows { groups } else { rows };
    let result = b.reshape(
        result,
        &[&[instances, each], &b.shape(result)[1..]].concat(),
    );
    Ok(if sums_rows { result } else { masked(b, result) })
}

/// `x` with its first two axes as one.
fn merged(b: &mut Builder, x: Var) -> Var {
    let shape = b.shape(x);
    b.reshape(x, &[&[shape[0] * shape[1]], &shape[2..]].concat())
}

fn argsort(b: &mut Builder, keys: Var) -> Var {
    let places = b.iota(DType::I32, &b.shape(keys), 0);
    b.apply(Op::Sort(0), &[keys, places])[1]
}

/// The rows of the matrix `x`, in this order.
fn take_rows(b: &mut Builder, x: Var, order: Var) -> Var {
    let shape = b.shape(x);
    let op = Op::Gather {
        axes: [0][..].into(),
        sizes: [1, shape[1]][..].into(),
    };
    let starts = b.reshape(order, &[shape[0], 1]);
    let rows = b.emit(op, &[x, starts]);
    b.reshape(rows, &shape)
}
