//! Forward mode through the ops that hold programs.
//!
//! In the programs made here each tangent directly follows its primal, so that constants, carries
//! and rows stay in consecutive runs. A value is *active* if it has a tangent.

use super::{Dual, pair, primals, push_forward, sum};
use crate::flags::{count, include, pick, spread};
use std::sync::Arc;
use traxel_ir::{
    Builder, Checkpoint, Custom, Error, Op, Pmap, Program, Result, Scan, Type, Var, While,
};

fn activity(duals: &[Dual]) -> Vec<bool> {
    duals.iter().map(|x| x.tangent.is_some()).collect()
}

/// Each item, twice if it is active.
fn doubled<T: Clone>(items: &[T], active: &[bool]) -> Vec<T> {
    let copies = |(item, &active): (&T, &bool)| vec![item.clone(); 1 + usize::from(active)];
    items.iter().zip(active).flat_map(copies).collect()
}

fn width(active: &[bool]) -> usize {
    active.len() + count(active, true)
}

fn interleave(b: &mut Builder, duals: &[Dual], active: &[bool]) -> Vec<Var> {
    let both =
        |(x, &active): (&Dual, &bool)| [Some(x.primal), active.then(|| x.tangent_or_zeros(b))];
    duals.iter().zip(active).flat_map(both).flatten().collect()
}

fn deinterleave(vars: &[Var], active: &[bool]) -> Vec<Dual> {
    let mut vars = vars.iter().copied();
    let mut next = || vars.next().expect("a value for each primal and tangent");
    active
        .iter()
        .map(|&active| Dual {
            primal: next(),
            tangent: active.then(&mut next),
        })
        .collect()
}

/// The derivative of `body`, and which of its results are active. Those in `forced` always are.
fn derive(body: &Program, active: &[bool], forced: &[bool]) -> Result<(Arc<Program>, Vec<bool>)> {
    let mut b = Builder::new();
    let params = b.params(doubled(&body.param_types(), active));
    let results = push_forward(&mut b, body, deinterleave(&params, active))?;
    let mut active = activity(&results);
    include(&mut active, forced);
    let results = interleave(&mut b, &results, &active);
    Ok((Arc::new(b.finish(results)), active))
}

/// [`derive`] for a loop's body. A carry is active from the start if it ever becomes so.
fn derive_loop(
    body: &Program,
    active: &mut [bool],
    carries: std::ops::Range<usize>,
) -> Result<(Arc<Program>, Vec<bool>)> {
    loop {
        let (derived, results) = derive(body, active, &active[carries.clone()])?;
        if !include(&mut active[carries.clone()], &results) {
            return Ok((derived, results));
        }
    }
}

fn call(b: &mut Builder, op: Op, args: &[Dual], active: &[bool], results: &[bool]) -> Vec<Dual> {
    let operands = interleave(b, args, active);
    deinterleave(&b.apply(op, &operands), results)
}

pub(super) fn scan(b: &mut Builder, scan: &Scan, args: &[Dual]) -> Result<Vec<Dual>> {
    let mut active = activity(args);
    let carried = scan.constants..scan.constants + scan.carries;
    let (body, results) = derive_loop(&scan.body, &mut active, carried.clone())?;
    let constants = width(&active[..scan.constants]);
    let carries = width(&active[carried]);
    Ok(call(
        b,
        Op::Scan(Scan {
            body,
            constants,
            carries,
            ..*scan
        }),
        args,
        &active,
        &results,
    ))
}

pub(super) fn while_loop(b: &mut Builder, loop_: &While, args: &[Dual]) -> Result<Vec<Dual>> {
    let mut active = activity(args);
    let (body, results) = derive_loop(&loop_.body, &mut active, loop_.constants..args.len())?;
    let cond = Program::build(body.param_types(), |b, params| {
        Ok(b.inline(&loop_.cond, &primals(&deinterleave(params, &active))))
    })?;
    let constants = width(&active[..loop_.constants]);
    Ok(call(
        b,
        Op::While(While {
            cond: cond.into(),
            body,
            constants,
        }),
        args,
        &active,
        &results,
    ))
}

pub(super) fn cond(b: &mut Builder, branches: &[Arc<Program>], args: &[Dual]) -> Result<Vec<Dual>> {
    let active = activity(args);
    let mut results = vec![false; branches[0].results().len()];
    let mut derived = Vec::new();
    for branch in branches {
        let (program, own) = derive(branch, &active[1..], &results)?;
        results.clone_from(&own);
        derived.push((program, own));
    }
    let agreeing = derived
        .into_iter()
        .zip(branches)
        .map(|((program, own), branch)| {
            Ok(if own == results {
                program
            } else {
                derive(branch, &active[1..], &results)?.0
            })
        });
    Ok(call(
        b,
        Op::Cond(agreeing.collect::<Result<_>>()?),
        args,
        &active,
        &results,
    ))
}

pub(super) fn checkpoint(b: &mut Builder, op: &Checkpoint, args: &[Dual]) -> Result<Vec<Dual>> {
    let active = activity(args);
    let (body, results) = derive(&op.body, &active, &[])?;
    Ok(call(
        b,
        Op::Checkpoint(Checkpoint { body, ..*op }),
        args,
        &active,
        &results,
    ))
}

pub(super) fn pmap(b: &mut Builder, pmap: &Pmap, args: &[Dual]) -> Result<Vec<Dual>> {
    let active = activity(args);
    let (body, results) = derive(&pmap.body, &active, &[])?;
    let mapped = doubled(&pmap.mapped, &active);
    Ok(call(
        b,
        Op::Pmap(Pmap {
            body,
            mapped,
            ..pmap.clone()
        }),
        args,
        &active,
        &results,
    ))
}

pub(super) fn custom(b: &mut Builder, custom: &Custom, args: &[Dual]) -> Result<Vec<Dual>> {
    let rule = custom.jvp.get()?;
    let floats = |types: &[Type]| Vec::from_iter(types.iter().map(|ty| ty.dtype.is_inexact()));
    let with_tangents = |types: &[Type]| [types, &pick(types, &floats(types), true)].concat();
    let float_operands = floats(&custom.primal.param_types());
    let float_results = floats(&custom.primal.result_types());
    let operands = with_tangents(&custom.primal.param_types());
    let results = with_tangents(&custom.primal.result_types());
    if rule.param_types() != operands || rule.result_types() != results {
        return Err(
            Error::mismatch("a custom derivative does not fit its function")
                .note(format!(
                    "it maps {:?} to {:?}",
                    rule.param_types(),
                    rule.result_types()
                ))
                .help(format!("make it map {operands:?} to {results:?}")),
        );
    }
    let mut operands = primals(args);
    operands.extend(
        pick(args, &float_operands, true)
            .iter()
            .map(|x| x.tangent_or_zeros(b)),
    );
    let mut results = b.inline(&rule, &operands);
    let tangents = results.split_off(float_results.len());
    let mut results = pair(&results, spread(tangents, &float_results));
    if args[..custom.captures].iter().any(|x| x.tangent.is_some()) {
        let mut held = args.to_vec();
        for x in held[custom.captures..].iter_mut() {
            x.tangent = None;
        }
        for (y, by_captures) in results
            .iter_mut()
            .zip(push_forward(b, &custom.primal, held)?)
        {
            y.tangent = sum(b, y.tangent, by_captures.tangent);
        }
    }
    Ok(results)
}
