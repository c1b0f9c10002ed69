//! Functions that bring their own derivative.
//!
//! A rule is traced only when a transform asks for it, because it usually calls its own function.

use super::leaves::{derivative_leaves, difference, float_flags, with_floats};
use crate::trace::{self, Closed, Context};
use crate::{Error, ErrorKind, Result, Tensor, Tree, tree};
use std::sync::Arc;
use traxel_ir::{Builder, Custom, CustomLinear, Op, Program, Rule, Source, Type};

/// `f`, differentiated by `rule(primals, tangents)`, which gives the result and its tangent.
///
/// The tangent must be linear in `tangents`; reverse mode then follows from it. Neither function
/// may capture a traced value: pass that as an argument.
#[track_caller]
pub fn custom_jvp<A, O>(
    f: impl Fn(A) -> O,
    rule: impl Fn(A, A) -> (O, O) + Send + Sync + 'static,
) -> impl Fn(A) -> O
where
    A: Tree + Send + 'static,
    O: Tree + Send + 'static,
{
    let (rule, source) = (Arc::new(rule), trace::here());
    move |args| {
        if !trace::is_tracing() {
            return f(args);
        }
        let (template, closed) = trace::trace(&f, &trace::stand_ins(&args), &source);
        let results = closed.and_then(|closed| {
            refuse_traced_captures(&closed)?;
            let like = (trace::stand_ins(&args), trace::stand_ins(&template));
            let (jvp, operands) =
                (jvp_rule(rule.clone(), &closed, like, &source), closed.operands(&args));
            trace::apply_at(
                Op::Custom(Custom { primal: closed.program.into(), jvp }),
                &operands,
                &source,
            )
        });
        trace::shaped_like(&template, results.map_err(|error| error.at(&source)))
    }
}

/// `f`, differentiated in reverse mode by two passes of your own.
///
/// `forward` gives `f`'s result and residuals. `backward(residuals, cotangent)` gives the
/// argument's cotangent. There is no forward-mode derivative: for both, use [`custom_jvp`].
#[track_caller]
pub fn custom_vjp<A, O, R>(
    f: impl Fn(A) -> O,
    forward: impl Fn(A) -> (O, R) + Send + Sync + 'static,
    backward: impl Fn(R, O) -> A + Send + Sync + 'static,
) -> impl Fn(A) -> O
where
    A: Tree + Send + 'static,
    O: Tree + Send + 'static,
    R: Tree + Send + 'static,
{
    let (backward, source) = (Arc::new(backward), trace::here());
    custom_jvp(f, move |primals, tangents| {
        let args = trace::stand_ins(&primals);
        let (result, residuals) = forward(primals);
        let (kept, results) = (tree::flatten(&residuals), float_types(&result));
        let params = [types(&kept), results.clone()].concat();
        let (like, backward) =
            ((trace::stand_ins(&residuals), trace::stand_ins(&result)), backward.clone());
        let count = kept.len();
        let transpose = lazily(params, Vec::new(), &source, move |mut params| {
            let cotangent = with_floats(&like.1, Ok(params.split_off(count)));
            let residuals = trace::shaped_like(&like.0, Ok(params));
            derivative_leaves(("argument", &args), ("cotangent", backward(residuals, cotangent)))
        });
        let floats = tree::flatten(&tangents).into_iter().filter(|leaf| leaf.dtype().is_float());
        let operands: Vec<_> = kept.into_iter().chain(floats).collect();
        let op = Op::CustomLinear(CustomLinear { transpose, residuals: count, results });
        let tangent = with_floats(&result, trace::apply_at(op, &operands, &source));
        (result, tangent)
    })
}

fn refuse_traced_captures(closed: &Closed) -> Result<()> {
    closed.traced_capture().map_or(Ok(()), |origin| {
        Err(Error::unsupported("a function with a custom derivative captures a traced value")
            .note(origin)
            .help("pass it as part of the argument, and give it a derivative in the rule"))
    })
}

/// `rule` in the form that [`Custom`] holds. `like` is the function's argument and result.
fn jvp_rule<A: Tree + Send + 'static, O: Tree + Send + 'static>(
    rule: Arc<impl Fn(A, A) -> (O, O) + Send + Sync + 'static>,
    primal: &Closed,
    like: (A, O),
    source: &Source,
) -> Rule {
    let (operands, captures) = (primal.program.param_types(), primal.captures.clone());
    let params = [operands.clone(), float_types(&captures), float_types(&like.0)].concat();
    let (first, tangents) = (captures.len(), params.len() - float_types(&like.0).len());
    lazily(params, captures, source, move |params| {
        let primals = trace::shaped_like(&like.0, Ok(params[first..operands.len()].to_vec()));
        let (result, tangent) =
            rule(primals, with_floats(&like.0, Ok(params[tangents..].to_vec())));
        let describe =
            |a: &Type, b: &Type| format!("is {a} from the function and {b} from the rule");
        if let Some(difference) = difference("result", &like.1, &result, describe) {
            return Err(Error::mismatch(
                "a custom derivative gives another result than its function",
            )
            .note(difference)
            .help("make it give what the function does"));
        }
        Ok([tree::flatten(&result), derivative_leaves(("result", &result), ("tangent", tangent))?]
            .concat())
    })
}

/// A rule runs after the code around it, so the usual advice on traced values does not hold.
fn about_rules(error: Error) -> Error {
    if error.kind() != ErrorKind::Trace {
        return error;
    }
    error.note("a custom rule cannot capture a traced value, and in a transform all new tensors are traced")
        .help("make it inside the rule, or pass it as part of the argument")
}

/// The rule that traces `f` on `params`, the first of which hold the tensors `known`.
/// It has no other operands, so any other tensor that `f` captures becomes a constant.
fn lazily(
    params: Vec<Type>,
    known: Vec<Tensor>,
    source: &Source,
    f: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>> + Send + 'static,
) -> Rule {
    let (context, source) = (Context::current(), source.clone());
    let make = move || {
        let args = params.iter().map(|ty| Tensor::placeholder(&ty.shape[..], ty.dtype)).collect();
        let f = |args| f(args).unwrap_or_else(|error| vec![trace::fail(error.at(&source))]);
        let closed = trace::trace(f, &args, &source).1.map_err(about_rules)?;
        Program::build(params, |b: &mut Builder, params| {
            let bind = |capture: &Tensor| match known
                .iter()
                .position(|x| x.identity() == capture.identity())
            {
                Some(index) => Ok(params[index]),
                None => Ok(b.emit(Op::Constant(capture.read().map_err(about_rules)?), &[])),
            };
            let captures = closed.captures.iter().map(bind).collect::<Result<Vec<_>>>()?;
            Ok(b.inline(&closed.program, &[&captures, params].concat()))
        })
    };
    Rule::new(|| trace::detached(|| context.enter(|| trace::recover(make))))
}

fn types(leaves: &[Tensor]) -> Vec<Type> {
    leaves.iter().map(|leaf| leaf.ty().clone()).collect()
}

fn float_types(tree: &impl Tree) -> Vec<Type> {
    let flagged = types(&tree::flatten(tree)).into_iter().zip(float_flags(tree));
    flagged.filter_map(|(ty, float)| float.then_some(ty)).collect()
}
