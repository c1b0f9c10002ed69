//! Functions that bring their own derivative.
//!
//! A rule is traced only when a transform asks for it, because it usually calls its own function.
//! One that may capture a traced value is also surveyed at once, since that must become an operand.

use super::leaves::{derivative_leaves, difference, float_flags, with_floats};
use crate::trace::{self, Closed, Context};
use crate::{Error, ErrorKind, Result, Tensor, Tree, tree};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use traxel_ir::{Builder, Custom, CustomLinear, Op, Program, Rule, Source, Type};

/// `f`, differentiated by `rule(primals, tangents)`, which gives the result and its tangent.
///
/// The tangent must be linear in `tangents`; reverse mode then follows from it. Both functions may
/// capture traced values. The rule holds those constant, and their derivatives come from `f`
/// itself.
///
/// ```
/// use traxel::{Tensor, custom_jvp, value_and_grad};
///
/// // A straight-through estimator: it rounds, but has the derivative of the identity.
/// let round = custom_jvp(|x: Tensor| x.round(), |x, tangent| (x.round(), tangent));
/// let (y, slope) = value_and_grad(round)(Tensor::scalar(1.25f32));
/// assert_eq!(y.item::<f32>()?, 1.0);
/// assert_eq!(slope.item::<f32>()?, 1.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn custom_jvp<A, O>(
    f: impl Fn(A) -> O,
    rule: impl Fn(A, A) -> (O, O) + Send + Sync + 'static,
) -> impl Fn(A) -> O
where
    A: Tree + Send + 'static,
    O: Tree + Send + 'static,
{
    let may_capture = size_of_val(&rule) > 0;
    custom(f, rule, may_capture)
}

/// [`custom_jvp`], for a rule that captures no tensor.
#[track_caller]
pub(crate) fn with_rule<A: Tree + Send + 'static, O: Tree + Send + 'static>(
    f: impl Fn(A) -> O,
    rule: impl Fn(A, A) -> (O, O) + Send + Sync + 'static,
) -> impl Fn(A) -> O {
    custom(f, rule, false)
}

#[track_caller]
fn custom<A: Tree + Send + 'static, O: Tree + Send + 'static>(
    f: impl Fn(A) -> O,
    rule: impl Fn(A, A) -> (O, O) + Send + Sync + 'static,
    may_capture: bool,
) -> impl Fn(A) -> O {
    let rule = Arc::new(rule);
    let source = trace::here();
    let place = source.clone();
    let apply = move |args| {
        if !trace::is_tracing() {
            return f(args);
        }
        let (template, closed) = trace::trace(&f, &trace::stand_ins(&args), &source);
        let results = closed.and_then(|mut closed| {
            if may_capture && !trace::is_surveying() && !trace::finds_only_shapes() {
                closed = closed.also_capturing(survey(&*rule, &args, &source))?;
            }
            let like = (trace::stand_ins(&args), trace::stand_ins(&template));
            let jvp = jvp_rule(rule.clone(), &closed, like, &source);
            let operands = closed.operands(&args);
            let op = Custom {
                captures: closed.captures.len(),
                primal: closed.program.into(),
                jvp,
            };
            trace::apply_at(Op::Custom(op), &operands, &source)
        });
        trace::shaped_like(&template, results.map_err(|error| error.at(&source)))
    };
    move |args| trace::in_both_widths(&apply, args, &place)
}

/// `f(factor, tangent)`, which is linear in the tangent and is its own transpose. It need not look
/// so.
pub(crate) fn self_transposed(
    f: fn(&Tensor, &Tensor) -> Tensor,
    factor: &Tensor,
    tangent: &Tensor,
) -> Tensor {
    let operands = vec![factor.clone(), tangent.clone()];
    let source = trace::here();
    trace::attempt(&[factor, tangent], || {
        let body = move |both: Vec<Tensor>| vec![f(&both[0], &both[1])];
        let forward = trace::trace(body, &trace::stand_ins(&operands), &source)
            .1?
            .program;
        let transposed = forward.clone();
        let op = CustomLinear {
            transpose: Rule::new(move || Ok(transposed)),
            residuals: 1,
            results: vec![tangent.ty().clone()],
            forward: Some(forward.into()),
        };
        trace::apply(Op::CustomLinear(op), &[factor, tangent])
    })
}

/// `f`, differentiated in reverse mode by two passes of your own.
///
/// `forward` gives `f`'s result and residuals. `backward(residuals, cotangent)` gives the
/// argument's cotangent. There is no forward-mode derivative: for both, use [`custom_jvp`].
///
/// ```
/// use traxel::{Tensor, custom_vjp, grad};
///
/// // The identity, which clips the gradient that passes through it.
/// let clip_gradient = custom_vjp(|x: Tensor| x, |x| (x, ()), |(), dy: Tensor| dy.clip(-1, 1));
/// let slope = grad(|x: Tensor| clip_gradient(x) * 50.0)(Tensor::scalar(2f32));
/// assert_eq!(slope.item::<f32>()?, 1.0);
/// # Ok::<(), traxel::Error>(())
/// ```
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
    let may_capture = size_of_val(&forward) + size_of_val(&backward) > 0;
    let backward = Arc::new(backward);
    let source = trace::here();
    let rule = move |primals: A, tangents: A| {
        let args = trace::stand_ins(&primals);
        let (result, residuals) = forward(primals);
        if trace::is_surveying() {
            let cotangent = backward(
                tree::map(&residuals, Tensor::clone),
                tree::map(&result, Tensor::clone),
            );
            tree::map(&cotangent, Tensor::stop_gradient);
        }
        // What the passes capture goes with the residuals.
        let captures = trace::admitted();
        let kept = [captures.clone(), tree::flatten(&residuals)].concat();
        let results = float_types(&result);
        let params = [types(&kept), results.clone()].concat();
        let like_residuals = trace::stand_ins(&residuals);
        let like_result = trace::stand_ins(&result);
        let backward = backward.clone();
        let first = captures.len();
        let count = kept.len();
        let transpose = lazily(params, captures, &source, move |mut params| {
            let cotangent = with_floats(&like_result, Ok(params.split_off(count)));
            let residuals = trace::shaped_like(&like_residuals, Ok(params.split_off(first)));
            derivative_leaves(
                ("argument", &args),
                ("cotangent", backward(residuals, cotangent)),
            )
        });
        let floats = tree::flatten(&tangents)
            .into_iter()
            .filter(|leaf| leaf.dtype().is_inexact());
        let operands: Vec<_> = kept.into_iter().chain(floats).collect();
        let op = Op::CustomLinear(CustomLinear {
            transpose,
            residuals: count,
            results,
            forward: None,
        });
        let tangent = with_floats(&result, trace::apply_at(op, &operands, &source));
        (result, tangent)
    };
    custom(f, rule, may_capture)
}

/// The traced values that `rule` captures. If it fails, that is reported when it is needed.
fn survey<A: Tree, O: Tree>(
    rule: &impl Fn(A, A) -> (O, O),
    args: &A,
    source: &Source,
) -> Vec<Tensor> {
    let both = (trace::stand_ins(args), trace::stand_ins(args));
    let traced = || trace::recover(|| trace::trace(|(x, dx)| rule(x, dx), &both, source).1);
    let closed = catch_unwind(AssertUnwindSafe(|| {
        Context::current().surveying().enter(traced)
    }));
    closed
        .into_iter()
        .flatten()
        .flat_map(|it| it.captures)
        .filter(Tensor::is_traced)
        .collect()
}

/// `rule` in the form that [`Custom`] holds. `like` is the function's argument and result.
fn jvp_rule<A: Tree + Send + 'static, O: Tree + Send + 'static>(
    rule: Arc<impl Fn(A, A) -> (O, O) + Send + Sync + 'static>,
    primal: &Closed,
    like: (A, O),
    source: &Source,
) -> Rule {
    let operands = primal.program.param_types();
    let captures = primal.captures.clone();
    let params = [
        operands.clone(),
        float_types(&captures),
        float_types(&like.0),
    ]
    .concat();
    let first_primal = captures.len();
    let first_tangent = params.len() - float_types(&like.0).len();
    lazily(params, captures, source, move |params| {
        let primals =
            trace::shaped_like(&like.0, Ok(params[first_primal..operands.len()].to_vec()));
        let (result, tangent) = rule(
            primals,
            with_floats(&like.0, Ok(params[first_tangent..].to_vec())),
        );
        let describe =
            |a: &Type, b: &Type| format!("is {a} from the function and {b} from the rule");
        if let Some(difference) = difference("result", &like.1, &result, describe) {
            return Err(Error::mismatch(
                "a custom derivative gives another result than its function",
            )
            .note(difference)
            .help("make it give what the function does"));
        }
        let tangents = derivative_leaves(("result", &result), ("tangent", tangent))?;
        Ok([tree::flatten(&result), tangents].concat())
    })
}

/// A rule runs after the code around it, so the usual advice on traced values does not hold.
fn about_rules(error: Error) -> Error {
    if error.kind() != ErrorKind::Trace {
        return error;
    }
    error
        .note("a custom rule can capture only what is still traced where its function is called")
        .help("make it inside the rule, or pass it as part of the argument")
}

/// The rule that traces `f` on `params`, the first of which hold the tensors `known`.
/// It has no other operands, so any other tensor that `f` captures becomes a constant.
pub(super) fn lazily(
    params: Vec<Type>,
    known: Vec<Tensor>,
    source: &Source,
    f: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>> + Send + 'static,
) -> Rule {
    let context = Context::current().admitting(&known);
    let source = source.clone();
    let make = move || {
        let args = params
            .iter()
            .map(|ty| Tensor::placeholder(&ty.shape[..], ty.dtype))
            .collect();
        let f = |args| f(args).unwrap_or_else(|error| vec![trace::fail(error.at(&source))]);
        let closed = trace::trace(f, &args, &source).1.map_err(about_rules)?;
        Program::build(params, |b: &mut Builder, params| {
            let bind = |capture: &Tensor| match known.iter().position(|x| x.is_same(capture)) {
                Some(index) => Ok(params[index]),
                None => Ok(b.emit(Op::Constant(capture.read().map_err(about_rules)?), &[])),
            };
            let captures = closed
                .captures
                .iter()
                .map(bind)
                .collect::<Result<Vec<_>>>()?;
            Ok(b.inline(&closed.program, &[&captures, params].concat()))
        })
    };
    Rule::new(|| trace::detached(|| context.enter(|| trace::recover(make))))
}

fn types(leaves: &[Tensor]) -> Vec<Type> {
    leaves.iter().map(|leaf| leaf.ty().clone()).collect()
}

fn float_types(tree: &impl Tree) -> Vec<Type> {
    let flagged = types(&tree::flatten(tree))
        .into_iter()
        .zip(float_flags(tree));
    flagged
        .filter_map(|(ty, float)| float.then_some(ty))
        .collect()
}
