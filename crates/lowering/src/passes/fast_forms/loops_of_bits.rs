//! Keeps the `bf16` arrays that a scan stacks, or that an update writes into, as `u16`.
//!
//! The CPU back end would convert the whole array to `f32` and back around each row that it writes.

use traxel_ir::{Builder, DType, Op, Program, Result, Scan, ScatterOp, Type, Var, While};

/// Each flagged value as `dtype`. Going back to what is at hand takes no op.
fn recast(b: &mut Builder, values: &[Var], flags: &[bool], dtype: DType) -> Vec<Var> {
    let recast = |(index, &x): (usize, &Var)| {
        if flags.get(index) != Some(&true) {
            return x;
        }
        if let Some((Op::Bitcast(_), &[source])) = b.origin(x)
            && b.ty(source).dtype == dtype
        {
            return source;
        }
        b.emit(Op::Bitcast(dtype), &[x])
    };
    values.iter().enumerate().map(recast).collect()
}

/// `body` with bits for the flagged parameters and results.
fn on_bits(body: &Program, params: &[bool], results: &[bool]) -> Result<Program> {
    let stored = |(index, ty): (usize, Type)| {
        if params.get(index) == Some(&true) {
            ty.with_dtype(DType::U16)
        } else {
            ty
        }
    };
    Program::build(
        body.param_types().into_iter().enumerate().map(stored),
        |b, bits| {
            let args = recast(b, bits, params, DType::Bf16);
            let values = b.translate(body, args, |b, instruction, args| -> Result<_> {
                if let Op::Bitcast(dtype) = instruction.op {
                    return Ok(recast(b, &args, &[true], dtype));
                }
                Ok(b.apply(instruction.op.clone(), &args))
            })?;
            Ok(recast(b, &values, results, DType::U16))
        },
    )
}

pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    // A carry that is updated in a loop has come to end with a bitcast.
    let flags = |body: &Program, constants: usize, carries: usize| {
        let bitcasts = body
            .instructions()
            .iter()
            .filter(|it| it.op == Op::Bitcast(DType::Bf16));
        let is_updated = |y: &Var| bitcasts.clone().any(|it| it.results[0] == *y);
        let flag = |(index, y): (usize, &Var)| {
            body.ty(*y).dtype == DType::Bf16 && (index >= carries || is_updated(y))
        };
        let results: Vec<_> = body.results().iter().enumerate().map(flag).collect();
        (
            [&vec![false; constants], &results[..carries]].concat(),
            results,
        )
    };
    let (params, results) = if let Op::Scan(Scan {
        body,
        constants,
        carries,
        ..
    }) = op
    {
        flags(body, *constants, *carries)
    } else if let Op::While(While {
        body, constants, ..
    }) = op
    {
        flags(body, *constants, body.results().len())
    } else if let Op::Scatter {
        op: ScatterOp::Set, ..
    } = op
        && b.ty(args[0]).dtype == DType::Bf16
    {
        (vec![true, false, true], vec![true])
    } else {
        return None;
    };
    if !results.contains(&true) {
        return None;
    }
    // A condition's one result is never flagged.
    let is_condition = |program: &Program| program.result_types() == [Type::scalar(DType::Bool)];
    let op = op
        .map_programs(|it| on_bits(it, &params, if is_condition(it) { &[] } else { &results }))
        .ok()?;
    let args = recast(b, args, &params, DType::U16);
    let bits = b.apply(op, &args);
    Some(recast(b, &bits, &results, DType::Bf16))
}
