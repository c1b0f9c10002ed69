//! Moves and compares `bf16` values in `f32`, without rounding them again.
//!
//! The CPU back end widens each `bf16` op by itself, and rounds its result in software. An op that
//! only picks among its operands' values has nothing to round, and a ReLU, a pool and their
//! derivatives are made of those.
//!
//! The back end also skips the rounding of a result that is converted to `f32`, though not for that
//! result's other readers, so a value could differ from itself. Widening by bits keeps it one value.

use traxel_ir::{BinaryOp, Builder, DType, Op, Program, ReduceOp, Result, Var};

/// A value, and the same numbers in `f32` if they are at hand.
type Twins = (Var, Option<Var>);

fn only_picks(op: &Op) -> bool {
    matches!(
        op,
        Op::Binary(BinaryOp::Max | BinaryOp::Min)
            | Op::Compare(_)
            | Op::Select
            | Op::Pool { op: ReduceOp::Max | ReduceOp::Min, .. }
    )
}

/// These follow a value that is already wide. By themselves they are better left narrow.
fn only_moves(op: &Op) -> bool {
    matches!(op, Op::Broadcast { .. } | Op::Reshape(_) | Op::Slice(_) | Op::Pad(_))
}

pub(super) fn rewrite(program: &Program) -> Result<Program> {
    Program::build(program.param_types(), |b, params| {
        let params = params.iter().map(|&param| (param, None));
        let results = b.translate(program, params, |b, instruction, args| {
            Ok(step(b, instruction.op.map_programs(rewrite)?, &args))
        });
        results.map(|results| results.into_iter().map(|(result, _)| result).collect())
    })
}

fn step(b: &mut Builder, op: Op, args: &[Twins]) -> Vec<Twins> {
    let has_narrow = args.iter().any(|&(x, _)| b.ty(x).dtype == DType::Bf16);
    if has_narrow && matches!(op, Op::Convert(DType::F32)) {
        return vec![(widen(b, args[0]), None)];
    }
    let picks = has_narrow && only_picks(&op);
    if !(picks || only_moves(&op) && args[0].1.is_some()) {
        let args: Vec<_> = args.iter().map(|&(x, _)| x).collect();
        return b.apply(op, &args).into_iter().map(|y| (y, None)).collect();
    }
    let args: Vec<_> = args.iter().map(|&twins| widen(b, twins)).collect();
    let y = b.emit(op, &args);
    // XLA drops the narrow one if only wide ops follow.
    vec![if b.ty(y).dtype == DType::F32 { (b.convert(y, DType::Bf16), Some(y)) } else { (y, None) }]
}

/// A `bf16` is the upper half of an `f32`. Other types stay as they are.
fn widen(b: &mut Builder, (x, wide): Twins) -> Var {
    if wide.is_some() || b.ty(x).dtype != DType::Bf16 {
        return wide.unwrap_or(x);
    }
    let bits = b.emit(Op::Bitcast(DType::U16), &[x]);
    let bits = b.convert(bits, DType::U32);
    let bits = b.binary_scalar(BinaryOp::Shl, bits, 16);
    b.emit(Op::Bitcast(DType::F32), &[bits])
}
