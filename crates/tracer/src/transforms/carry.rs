//! Tracing a loop's body, until its carry leaves with the types that it entered with.

use super::leaves::{adopt, difference, yields_to};
use crate::trace::{self, Closed};
use crate::tree::{self, Structure};
use crate::{Error, Result, Tensor, Tree};
use traxel_ir::Source;

/// A traced body.
pub(super) struct Body<C, Y> {
    /// The first carry, with its weak leaves promoted.
    pub init: C,
    /// Placeholders for a step's other results.
    pub outputs: Y,
    /// `(captures..., carry..., x...) -> (carry..., y...)`.
    pub closed: Result<Closed>,
}

/// Traces `f`. A weak leaf of `init`, such as a plain 0, takes the type that `f` gives it; that
/// takes another trace, and types only widen, so it ends.
pub(super) fn trace_body<C: Tree, X: Tree, Y: Tree>(
    name: &str,
    mut init: C,
    x: &X,
    f: impl Fn(C, X) -> (C, Y),
    source: &Source,
) -> Body<C, Y> {
    loop {
        let step = |(carry, x)| {
            let (carry, y) = f(carry, x);
            (adopt(&init, carry), y)
        };
        let args = (trace::stand_ins(&init), trace::stand_ins(x));
        let ((next, outputs), closed) = trace::trace(step, &args, source);
        let promoted = |closed: &Closed| promote(&init, &next).or_else(|| widen(&init, closed));
        if let Some(promoted) = closed.as_ref().ok().and_then(promoted) {
            init = promoted;
            continue;
        }
        let closed = closed.and_then(|closed| {
            match difference("carry", &init, &next, |a, b| {
                format!("enters as {a} and leaves as {b}")
            }) {
                None => Ok(closed),
                Some(difference) => Err(Error::mismatch(format!("{name}'s carry changes type"))
                    .note(difference)
                    .help("cast or reshape it back before returning it, or start it as it leaves")
                    .at(source)),
            }
        });
        return Body {
            init,
            outputs,
            closed,
        };
    }
}

/// `init` with 64 bits for each Rust float that meets an `f64` in the body, if any does.
fn widen<C: Tree>(init: &C, body: &Closed) -> Option<C> {
    let leaves = tree::leaves(init);
    let leaf = |(i, x): (_, &&Tensor)| {
        if body.rounded.contains(&i) {
            x.widened()
        } else {
            (*x).clone()
        }
    };
    let any = body.rounded.iter().any(|&position| position < leaves.len());
    any.then(|| tree::rebuild(init, leaves.iter().enumerate().map(leaf)))
}

/// `init` with the types of `next`, if that changes a weak leaf.
fn promote<C: Tree>(init: &C, next: &C) -> Option<C> {
    let widens = |first: &Tensor, next: &Tensor| {
        yields_to(first, next.dtype()) && (!next.is_weak() || first.dtype() != next.dtype())
    };
    let mut pairs = tree::leaves(init).into_iter().zip(tree::leaves(next));
    let any = Structure::of(init) == Structure::of(next) && pairs.any(|(a, b)| widens(a, b));
    any.then(|| {
        tree::zip(init, next, |first, next| match widens(first, next) {
            true => first.cast(next.dtype()).with_weak(next.is_weak()),
            false => first.clone(),
        })
    })
}
