//! Rewrites that make a program smaller and leave its results as they are.

mod fold;
mod identities;
mod liveness;
mod prune;

pub use prune::{prune, remove_dead_code};

use crate::{Call, CallKind, Checkpoint, Custom, CustomLinear, Op, Program};

/// `program` with the same signature and, at every depth, constants folded, common subexpressions
/// merged and dead code removed. What later transforms need to see stays: see [`strip`].
pub fn simplify(program: &Program) -> Program {
    prune::remove_dead_code(&fold::fold(program))
}

/// `program` without the ops that only tell transforms what to do, for running it. Derivative
/// rules are compared by identity, so two traces of one function are equal only after this.
pub fn strip(program: &Program) -> Program {
    let stripped = program.rewrite(&mut |b, op, args| {
        if let Op::Custom(Custom { primal: body, .. })
        | Op::Call(Call {
            body,
            kind: CallKind::Plain,
            ..
        })
        | Op::Checkpoint(Checkpoint {
            body,
            recomputed: false,
        }) = op
        {
            return Ok(Some(b.inline(body, args)));
        }
        if let Op::CustomLinear(CustomLinear {
            forward: Some(body),
            ..
        }) = op
        {
            return Ok(Some(b.inline(&strip(body), args)));
        }
        Ok(matches!(op, Op::StopGradient).then(|| args.to_vec()))
    });
    stripped.expect("the rule cannot fail")
}

/// `program` with the body of each call in its place.
pub fn inline_calls(program: &Program) -> Program {
    let inlined = program.rewrite(&mut |b, op, args| {
        Ok(if let Op::Call(call) = op {
            Some(b.inline(&call.body, args))
        } else {
            None
        })
    });
    inlined.expect("the rule cannot fail")
}
