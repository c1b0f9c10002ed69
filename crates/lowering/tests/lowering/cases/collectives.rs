//! Every collective along one axis of replicas.

use super::Sheet;
use traxel_ir::{Axis, Collective, DType, Op, ReduceOp};

pub fn along(s: &mut Sheet, dtype: DType, stride: usize, size: usize) {
    let x = s.small(dtype, &[size, 3]);
    let op = |op| Op::Collective {
        op,
        axis: Axis::Replicas { stride, size },
    };
    s.show(op(Collective::Index), &[]);
    if dtype != DType::Bool {
        s.show(op(Collective::Reduce(ReduceOp::Sum)), &[x]);
        s.show(op(Collective::ReduceScatter), &[x]);
    }
    if !dtype.is_complex() {
        s.show(op(Collective::Reduce(ReduceOp::Max)), &[x]);
        s.show(op(Collective::Reduce(ReduceOp::Min)), &[x]);
    }
    s.show(op(Collective::Gather), &[x]);
    s.show(op(Collective::AllToAll), &[x]);
    s.show(
        op(Collective::Permute(
            (0..size).map(|i| (i, (i + 1) % size)).collect(),
        )),
        &[x],
    );
    s.show(
        op(Collective::Permute((1..size).map(|i| (i, i - 1)).collect())),
        &[x],
    );
}
