//! Computes long sums of `f16` and `bf16` in `f32`, and rounds once.
//!
//! XLA may round after every addition, so that a sum of ones stalls at 2,048 or 256.

use traxel_ir::{Builder, Call, CallKind, Collective, Op, Program, ReduceOp, ScatterOp, Type, Var};

pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    if accumulates(b, op, args) {
        widened(b, op, args)
    } else {
        None
    }
}

/// Whether `op` adds or multiplies several terms into one element.
fn accumulates(b: &Builder, op: &Op, args: &[Var]) -> bool {
    if let Op::Reduce { op, .. } | Op::Pool { op, .. } = op {
        return matches!(op, ReduceOp::Sum | ReduceOp::Prod);
    }
    if let Op::Scatter {
        op: ScatterOp::Add,
        axes,
    } = op
    {
        return b.ty(args[1]).count() > axes.len();
    }
    let Op::Collective { op, .. } = op else {
        return false;
    };
    matches!(
        op,
        Collective::Reduce(ReduceOp::Sum) | Collective::ReduceScatter
    )
}

/// Widens what [`rule`] does, and the products that other targets have hardware for.
/// The CPU's 16-bit matrix kernels are also many times slower than those for `f32`.
pub(super) fn on_cpu(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    if let Op::Dot(_) | Op::Conv(_) = op {
        return widened(b, op, args);
    }
    if let Op::Call(call) = op
        && matches!(
            call.kind,
            CallKind::Attention { .. }
                | CallKind::AttentionTangent { .. }
                | CallKind::Quantized { .. }
                | CallKind::Ragged(_)
        )
    {
        return widened_call(b, call, args);
    }
    rule(b, op, args)
}

/// The call with operands and results in `f32`, which its kernel takes.
fn widened_call(b: &mut Builder, call: &Call, args: &[Var]) -> Option<Vec<Var>> {
    let wide: Vec<Var> = args.iter().map(|&x| b.widen(x)).collect();
    if wide == args {
        return None;
    }
    let narrowed = |b: &mut Builder, xs: &[Var], types: Vec<Type>| -> Vec<Var> {
        xs.iter()
            .zip(types)
            .map(|(&x, ty)| b.convert(x, ty.dtype))
            .collect()
    };
    let body = Program::build(b.types(&wide), |b, params| {
        let args = narrowed(b, params, call.body.param_types());
        Ok(b.inline(&call.body, &args)
            .into_iter()
            .map(|y| b.widen(y))
            .collect())
    });
    let results = b.apply(
        Op::Call(Call {
            body: body.ok()?.into(),
            ..call.clone()
        }),
        &wide,
    );
    Some(narrowed(b, &results, call.body.result_types()))
}

fn widened(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let dtype = Some(b.ty(args[0]).dtype).filter(|dtype| dtype.widened() != *dtype)?;
    let wide: Vec<Var> = args.iter().map(|&x| b.widen(x)).collect();
    let result = b.emit(op.clone(), &wide);
    Some(vec![b.convert(result, dtype)])
}
