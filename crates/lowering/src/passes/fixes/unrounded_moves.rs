//! Moves and compares `bf16` values in `f32`, without rounding them again.
//!
//! The CPU back end widens each `bf16` op by itself, and rounds its result in software. An op that
//! only picks among its operands' values has nothing to round, and a ReLU, a pool and their
//! derivatives are made of those.
//!
//! The back end also skips the rounding of a result that is converted to `f32`, though not for that
//! result's other readers, so a value could differ from itself. Widening by bits keeps it one
//! value.

use traxel_ir::{BinaryOp, Builder, DType, Op, Program, ReduceOp, Result, Var};

/// A value of the rewritten program.
#[derive(Clone, Copy)]
struct Value {
    var: Var,
    /// The same numbers in `f32`, if they are at hand.
    wide: Option<Var>,
}

impl Value {
    fn plain(var: Var) -> Value {
        Value { var, wide: None }
    }
}

fn only_picks(op: &Op) -> bool {
    matches!(
        op,
        Op::Binary(BinaryOp::Max | BinaryOp::Min)
            | Op::Compare(_)
            | Op::Select
            | Op::Pool {
                op: ReduceOp::Max | ReduceOp::Min,
                ..
            }
    )
}

/// These follow a value that is already wide. By themselves they are better left narrow.
fn only_moves(op: &Op) -> bool {
    matches!(
        op,
        Op::Broadcast { .. } | Op::Reshape(_) | Op::Slice(_) | Op::Pad(_)
    )
}

pub(super) fn rewrite(program: &Program) -> Result<Program> {
    Program::build(program.param_types(), |b, params| {
        let params = params.iter().copied().map(Value::plain);
        let results = b.translate(program, params, |b, instruction, args| {
            Ok(step(b, instruction.op.map_programs(rewrite)?, &args))
        })?;
        Ok(results.into_iter().map(|result| result.var).collect())
    })
}

fn step(b: &mut Builder, op: Op, args: &[Value]) -> Vec<Value> {
    let has_narrow = args.iter().any(|x| b.ty(x.var).dtype == DType::Bf16);
    if has_narrow && matches!(op, Op::Convert(DType::F32)) {
        return vec![Value::plain(widen(b, args[0]))];
    }
    let picks = has_narrow && only_picks(&op);
    let moves_wide = only_moves(&op) && args[0].wide.is_some();
    if !picks && !moves_wide {
        let args: Vec<_> = args.iter().map(|x| x.var).collect();
        return b.apply(op, &args).into_iter().map(Value::plain).collect();
    }
    let args: Vec<_> = args.iter().map(|&x| widen(b, x)).collect();
    let y = b.emit(op, &args);
    if b.ty(y).dtype != DType::F32 {
        return vec![Value::plain(y)];
    }
    // XLA drops the narrow one if only wide ops follow.
    vec![Value {
        var: b.convert(y, DType::Bf16),
        wide: Some(y),
    }]
}

/// A `bf16` is the upper half of an `f32`. Other types stay as they are.
fn widen(b: &mut Builder, Value { var: x, wide }: Value) -> Var {
    if let Some(wide) = wide {
        return wide;
    }
    if b.ty(x).dtype != DType::Bf16 {
        return x;
    }
    let bits = b.emit(Op::Bitcast(DType::U16), &[x]);
    let bits = b.convert(bits, DType::U32);
    let bits = b.binary_scalar(BinaryOp::Shl, bits, 16);
    b.emit(Op::Bitcast(DType::F32), &[bits])
}
