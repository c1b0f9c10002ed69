//! A `while` whose turns can be counted from constants, as a scan.
//!
//! For any other loop the host waits for the accelerator at each turn, to read the condition.
//! XLA would count these itself, but sometimes wrongly, so emission hides the condition from it.

use traxel_ir::{BinaryOp, Builder, CompareOp, DType, Op, Scan, Var, While};

pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let Op::While(op) = op else { return None };
    let scan = Scan {
        body: op.body.clone(),
        constants: op.constants,
        carries: args.len() - op.constants,
        length: turns(b, op, args)?,
        reverse: false,
        unroll: 1,
    };
    Some(b.apply(Op::Scan(scan), args))
}

/// If the condition compares one carry with a constant, and the body adds a constant to that carry.
fn turns(outer: &Builder, op: &While, args: &[Var]) -> Option<usize> {
    if op.cond.has_effects() {
        return None;
    }
    // One turn, in which what stays the same is known.
    let b = &mut Builder::new();
    let stays = |at: usize| {
        at < op.constants || op.body.results()[at - op.constants] == op.body.params()[at]
    };
    let state = args
        .iter()
        .enumerate()
        .map(|(at, &x)| match integer(outer, x) {
            Some(value) if stays(at) => b.scalar(outer.ty(x).dtype, value as i32),
            _ => b.param(outer.ty(x).clone()),
        });
    let state = Vec::from_iter(state);
    let proceeds = b.inline(&op.cond, &state)[0];

    let (&Op::Compare(comparison), &[left, right]) = b.origin(proceeds)? else {
        return None;
    };
    // With this sign, the loop runs while `sign * counter` is below `sign * bound`.
    let (sign, is_inclusive) = match comparison {
        CompareOp::Lt | CompareOp::Le => (1, comparison == CompareOp::Le),
        CompareOp::Gt | CompareOp::Ge => (-1, comparison == CompareOp::Ge),
        CompareOp::Eq | CompareOp::Ne => return None,
    };
    let (counter, bound, sign) = match integer(b, right) {
        Some(bound) => (left, bound, sign),
        None => (right, integer(b, left)?, -sign),
    };
    let at = state[op.constants..]
        .iter()
        .position(|&carry| carry == counter)?;
    let start = integer(outer, args[op.constants + at])?;
    let next = b.inline(&op.body, &state)[at];
    let (&Op::Binary(update), &[x, y]) = b.origin(next)? else {
        return None;
    };
    let step = match update {
        BinaryOp::Add if x == counter => integer(b, y)?,
        BinaryOp::Add if y == counter => integer(b, x)?,
        BinaryOp::Sub if x == counter => -integer(b, y)?,
        _ => return None,
    };

    let distance = sign * (bound - start) + i128::from(is_inclusive);
    let stride = u128::try_from(sign * step)
        .ok()
        .filter(|&stride| stride > 0)?;
    let turns = u128::try_from(distance).ok()?.div_ceil(stride);
    // A counter that wraps never gets past the bound.
    let last = start + step * turns as i128;
    let fits = i32::try_from(last).is_ok() && i32::try_from(turns).is_ok();
    (fits && turns > 0).then_some(turns as usize)
}

/// A scalar constant, if it is a signed integer of 32 bits or more whose value fits in 32.
fn integer(b: &Builder, x: Var) -> Option<i128> {
    let is_counter = b.ty(x).rank() == 0 && matches!(b.ty(x).dtype, DType::I32 | DType::I64);
    let value = b.constant(x).filter(|_| is_counter)?.get(0).to_f64();
    (value.abs() <= f64::from(i32::MAX)).then_some(value as i128)
}
