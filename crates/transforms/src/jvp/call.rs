//! Forward mode through a call. Most kinds have a rule that keeps a call, and so its kernel.

use super::{Dual, pair, primals, push_forward};
use traxel_ir::{
    Builder, Call, CallKind, Dot, Op, Program, ReduceOp, Result, Routine, Solve, UnaryOp, Var,
    remove_dead_code,
};

pub(super) fn rule(b: &mut Builder, call: &Call, args: &[Dual]) -> Result<Vec<Dual>> {
    let apply = |b: &mut Builder, args: &[Var]| b.apply(Op::Call(call.clone()), args);
    let tangents = |b: &mut Builder, args: &[Dual]| -> Vec<Var> {
        args.iter().map(|x| x.tangent_or_zeros(b)).collect()
    };
    let is_constant = |&(count, _): &(usize, _)| args[..count].iter().all(|x| x.tangent.is_none());
    if let Some((count, _)) = call.kind.linear().filter(is_constant) {
        let operands = [primals(&args[..count]), tangents(b, &args[count..])].concat();
        let results = apply(b, &primals(args));
        return Ok(pair(
            &results,
            apply(b, &operands).into_iter().map(Some).collect(),
        ));
    }
    Ok(match call.kind {
        CallKind::TopK => pair(&apply(b, &primals(args)), vec![None]),
        CallKind::FirstCopy { .. } => {
            let tangent = tangents(b, args);
            pair(&apply(b, &primals(args)), vec![Some(apply(b, &tangent)[0])])
        }
        CallKind::Softmax { log } => {
            let y = apply(b, &primals(args))[0];
            let t = args[0].tangent_or_zeros(b);
            let shape = b.shape(y);
            let shares = if log { b.unary(UnaryOp::Exp, y) } else { y };
            let terms = b.mul(t, shares);
            let mean = b.reduce(ReduceOp::Sum, terms, &[shape.len() - 1]);
            let mean = b.broadcast(mean, &shape, &(0..shape.len() - 1).collect::<Vec<_>>());
            let change = b.sub(t, mean);
            pair(
                &[y],
                vec![Some(if log { change } else { b.mul(change, y) })],
            )
        }
        CallKind::Ragged(_) => {
            let operands = primals(args);
            let result = apply(b, &operands);
            let mut total = None;
            for side in [1, 2] {
                let Some(tangent) = args[side].tangent else {
                    continue;
                };
                let mut moved = operands.clone();
                moved[side] = tangent;
                let term = apply(b, &moved)[0];
                total = Some(total.map_or(term, |total| b.add(total, term)));
            }
            pair(&result, vec![total])
        }
        CallKind::Attention { drops, scoring } => {
            let results = apply(b, &primals(args));
            // A mask's cotangent is as large as the scores, so it is there only if it is wanted.
            let moving = &args[..3 + usize::from(args[3].tangent.is_some())];
            let (usual, kept) = args.split_at(4);
            let known = [primals(usual), results.clone(), primals(kept)].concat();
            let operands = [known.clone(), tangents(b, moving)].concat();
            let body = Program::build(b.types(&operands), |b, params| {
                let (known, moving) = params.split_at(known.len());
                let own = [&known[..4], &known[6..]].concat();
                let mut tangents = Vec::from_iter(moving.iter().copied().map(Some));
                tangents.resize(own.len(), None);
                let result = push_forward(b, &call.body, pair(&own, tangents))?[0];
                Ok(vec![result.tangent_or_zeros(b)])
            })?;
            let kind = CallKind::AttentionTangent {
                drops,
                scoring,
                transposed: false,
            };
            let body = remove_dead_code(&body).into();
            let tangent = b.emit(
                Op::Call(Call {
                    name: "attention_tangent",
                    kind,
                    body,
                }),
                &operands,
            );
            pair(&results, vec![Some(tangent), None])
        }
        // From `a x = b`, `a dx = db - da x`.
        CallKind::Linalg(Routine::Solve(Solve {
            lower,
            unit,
            transposed,
            right,
        })) => {
            let x = apply(b, &primals(args))[0];
            let da = args[0].tangent_or_zeros(b);
            let da = b.triangle(da, lower, unit);
            let rows = b.ty(x).rank() - 2;
            let (operands, contract) = match right {
                true => ([x, da], [rows + 1, rows + usize::from(transposed)]),
                false => ([da, x], [rows + usize::from(!transposed), rows]),
            };
            let batch = [(0..rows).collect(), (0..rows).collect()];
            let dot = Dot {
                batch,
                contract: contract.map(|axis| [axis][..].into()),
                ..Dot::default()
            };
            let change = b.emit(Op::Dot(dot.into()), &operands);
            let rest = match args[1].tangent {
                Some(db) => b.sub(db, change),
                None => b.unary(UnaryOp::Neg, change),
            };
            pair(&[x], vec![Some(apply(b, &[args[0].primal, rest])[0])])
        }
        _ => push_forward(b, &call.body, args.to_vec())?,
    })
}
