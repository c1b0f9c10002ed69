//! Makes an eager op one launch, however many primitives it is written with.
//!
//! The op's body is traced and runs as one cached executable, so a broadcast is never stored.
//! What tends to change from call to call, scalars and the start of a slice, becomes an operand:
//! else each value would compile anew. A Rust scalar that comes from others alone needs no launch.

use crate::trace::{self, Closed};
use crate::{Result, Tensor};
use std::sync::Arc;
use traxel_ir::{Builder, Call, CallKind, Literal, Op, Program, Range, Var, interpret};

/// What an op came to.
pub(super) struct Launch {
    pub op: Op,
    pub operands: Vec<Tensor>,
}

/// The results of `f`, and their one launch if no trace is in progress and they need one.
pub(super) fn fused<const N: usize>(
    name: &'static str,
    f: impl FnOnce() -> Result<[Tensor; N]>,
) -> Result<([Tensor; N], Option<Launch>)> {
    if trace::is_tracing() {
        return Ok((f()?, None));
    }
    let is_traced = Tensor::is_traced;
    let mut outcome = None;
    let mut on_host = false;
    let body = |()| -> Vec<Tensor> {
        let results = outcome
            .insert(f())
            .iter()
            .flatten()
            .filter(|x| is_traced(x));
        on_host =
            trace::captures_nothing() && results.clone().all(|x| x.is_weak() && x.rank() == 0);
        results
            .map(|x| if on_host { x.widened() } else { x.clone() })
            .collect()
    };
    let (_, closed) = trace::trace(body, &(), &trace::here());
    let mut results = outcome.expect("tracing calls the body")?;
    if !results.iter().any(is_traced) {
        return closed.map(|_| (results, None));
    }
    let pending = results.iter_mut().filter(|x| is_traced(x));
    if on_host {
        for (result, value) in pending.zip(interpret(&closed?.program, &[])?) {
            *result = Tensor::weak_scalar(value.get(0), result.dtype());
        }
        return Ok((results, None));
    }
    let closed = closed?;
    let launch = as_launch(name, &closed)?;
    let run = || trace::apply_at(launch.op.clone(), &launch.operands, &trace::here());
    let computed = closed.run(&closed.borrowed_operands(&()), run)?;
    for (result, value) in pending.zip(computed) {
        *result = value.with_weak(result.is_weak());
    }
    Ok((results, Some(launch)))
}

fn as_launch(name: &'static str, closed: &Closed) -> Result<Launch> {
    let mut operands = closed.captures.clone();
    let program = generalized(closed.extended(), &mut operands)?;
    let op = match program.instructions() {
        [only] if only.args[..] == *program.params() && only.results[..] == *program.results() => {
            only.op.clone()
        }
        _ => Op::Call(Call {
            name,
            kind: CallKind::Plain,
            body: Arc::new(program),
        }),
    };
    Ok(Launch { op, operands })
}

/// `program` with parameters for its constants, whose values join `operands`.
fn generalized(program: &Program, operands: &mut Vec<Tensor>) -> Result<Program> {
    let mut b = Builder::new();
    let params = b.params(program.param_types());
    let mut lift = |b: &mut Builder, literal: Literal| -> Var {
        let param = b.param(literal.ty().clone());
        operands.push(Tensor::literal(literal));
        param
    };
    // A slice and a reshape are what `slice` and `index` come to.
    let only_slices = program.instructions().len() <= 2;
    let results = program.evaluate(params, |instruction, args| -> Result<Vec<Var>> {
        b.source = instruction.source.clone();
        if let Op::Constant(literal) = &instruction.op {
            return Ok(vec![lift(&mut b, literal.clone())]);
        }
        if let Op::Slice(ranges) = &instruction.op
            && only_slices
            && ranges.iter().all(is_window)
        {
            let starts: Vec<_> = ranges.iter().map(|range| range.start as i32).collect();
            let starts = lift(&mut b, Literal::from_slice(&starts, &[starts.len()]));
            let (axes, sizes) = ranges.iter().map(Range::count).enumerate().unzip();
            return Ok(b.apply(Op::Gather { axes, sizes }, &[args[0], starts]));
        }
        Ok(b.apply(instruction.op.clone(), &args))
    })?;
    Ok(b.finish(results))
}

/// Whether a gather can take the range's place.
fn is_window(range: &Range) -> bool {
    range.step == 1 && i32::try_from(range.end).is_ok()
}
