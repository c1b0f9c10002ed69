//! Forward and reverse differentiation of functions over trees.

use super::leaves::{abandon, derivative_leaves, float_flags, path, with_flagged, with_floats};
use crate::{Error, Result, Tensor, Tree, trace, tree};
use traxel_ir::{Literal, Program, Source};

/// What [`value_and_grad`] differentiates: a scalar loss, or a pair of one and extra outputs.
#[diagnostic::on_unimplemented(note = "return the loss, or a pair `(loss, extra)`")]
pub trait Objective: Tree + sealed::Sealed {}

impl Objective for Tensor {}
impl<Extra: Tree> Objective for (Tensor, Extra) {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for crate::Tensor {}
    impl<Extra> Sealed for (crate::Tensor, Extra) {}
}

/// The gradient of a scalar function with respect to every leaf of its argument.
///
/// What `f` captures is held constant. So is a leaf that is not [trained](tree::trained), whose
/// gradient is zero.
///
/// ```
/// use traxel::{Tensor, grad};
///
/// let gradient = grad(|x: Tensor| x.square().sum(..));
/// assert_eq!(gradient(Tensor::from(vec![1f32, 3.0])).to_vec::<f32>()?, [2.0, 6.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn grad<A: Tree>(f: impl Fn(A) -> Tensor) -> impl Fn(A) -> A {
    let both = value_and_grad(f);
    move |args| both(args).1
}

/// A function that gives `f`'s result and the gradient of its loss. `f` returns a scalar loss, or a
/// pair of the loss and extra outputs, which are not differentiated.
///
/// ```
/// use traxel::{Tensor, value_and_grad};
///
/// let loss = |(w, b): (Tensor, Tensor)| (w * 3.0 + b).square();
/// let (value, (dw, db)) = value_and_grad(loss)((Tensor::scalar(1f32), Tensor::scalar(2f32)));
/// assert_eq!(value.item::<f32>()?, 25.0);
/// assert_eq!(dw.item::<f32>()?, 30.0);
/// assert_eq!(db.item::<f32>()?, 10.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn value_and_grad<A: Tree, O: Objective>(f: impl Fn(A) -> O) -> impl Fn(A) -> (O, A) {
    let source = trace::here();
    move |args| differentiate(&f, &args, &source)
}

/// The loss and its gradient with respect to `model`, for a function that may change the model, as
/// batch norm does its running statistics. The changes stay.
///
/// ```
/// use traxel::{Tensor, Tree, grad_mut};
///
/// #[derive(Tree)]
/// struct Model {
///     weight: Tensor,
///     #[tree(frozen)]
///     calls: Tensor,
/// }
///
/// let mut model = Model { weight: Tensor::scalar(3f32), calls: Tensor::scalar(0f32) };
/// let (loss, gradients) = grad_mut(&mut model, |model| {
///     model.calls += 1;
///     model.weight.square()
/// });
/// assert_eq!(loss.item::<f32>()?, 9.0);
/// assert_eq!(gradients.weight.item::<f32>()?, 6.0);
/// assert_eq!(model.calls.item::<f32>()?, 1.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn grad_mut<A: Tree, O: Objective>(model: &mut A, f: impl FnOnce(&mut A) -> O) -> (O, A) {
    let changing = |mut model| (f(&mut model), model);
    let ((value, changed), gradients) = differentiate(changing, model, &trace::here());
    *model = changed;
    (value, gradients)
}

/// `f`'s result, and the gradient of that result's first leaf.
fn differentiate<A: Tree, O: Tree>(f: impl FnOnce(A) -> O, args: &A, source: &Source) -> (O, A) {
    if let Err(error) = check_differentiable(args) {
        return (
            abandon(f, args, error.clone(), source),
            tree::poisoned(args, error.at(source)),
        );
    }
    let (value, pullback) = Pullback::of(f, args, only_the_loss, source);
    let one = Tensor::literal(Literal::scalar(tree::leaves(&value)[0].dtype(), 1));
    (value, pullback.apply(Ok(vec![one])))
}

/// Refuses an argument of which no leaf is trained.
pub(super) fn check_differentiable(args: &impl Tree) -> Result<()> {
    let leaves = tree::leaves(args);
    let Some(first) = leaves
        .first()
        .filter(|_| !tree::trained(args).contains(&true))
    else {
        return Ok(());
    };
    let (state, help) = match first.dtype().is_inexact() {
        true => (
            "frozen".into(),
            "leave a field that is not `#[tree(frozen)]`",
        ),
        false => (first.ty().to_string(), "cast it to a float type"),
    };
    let name = path("argument", args, 0);
    let mut error = Error::mismatch(format!(
        "cannot differentiate by `{name}`, which is {state}"
    ));
    if leaves.len() > 1 {
        error = error.note("no other leaf is trained either");
    }
    Err(error.help(help))
}

fn only_the_loss(value: &impl Tree) -> Result<Vec<bool>> {
    let leaves = tree::leaves(value);
    let loss = leaves[0].ty();
    if loss.rank() > 0 || !loss.dtype.is_float() {
        let title = format!("grad needs a float scalar, but the function gives {loss}");
        let help = "reduce it with `sum(..)` or `mean(..)`, or use `jacrev` or `vjp`";
        return Err(Error::mismatch(title).help(help));
    }
    Ok((0..leaves.len()).map(|index| index == 0).collect())
}

/// The vector-Jacobian product (reverse mode): `f(primals)`, and a function from a cotangent of
/// that result to a cotangent of `primals`.
///
/// Leaves that are not floats have no derivative: theirs is ignored going in, and zero coming out.
/// Frozen leaves of `primals` are held constant.
///
/// ```
/// use traxel::{Tensor, vjp};
///
/// let (y, pullback) = vjp(|x: Tensor| x.square(), Tensor::from(vec![1f32, 3.0]));
/// assert_eq!(y.to_vec::<f32>()?, [1.0, 9.0]);
/// assert_eq!(pullback(Tensor::from(vec![0f32, 10.0])).to_vec::<f32>()?, [0.0, 60.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn vjp<A: Tree, O: Tree>(f: impl FnOnce(A) -> O, primals: A) -> (O, impl Fn(O) -> A) {
    let (value, pullback) =
        Pullback::of(f, &primals, |value| Ok(float_flags(value)), &trace::here());
    let like = trace::stand_ins(&value);
    let pull = move |cotangent| {
        pullback.apply(derivative_leaves(
            ("result", &like),
            ("cotangent", cotangent),
        ))
    };
    (value, pull)
}

/// The backward pass of one call.
struct Pullback<A> {
    /// Placeholders for the arguments.
    template: A,
    /// The program, and the residuals that it takes before the cotangents.
    backward: Result<(Program, Vec<Tensor>)>,
    source: Source,
}

impl<A: Tree> Pullback<A> {
    /// Runs the forward pass. `of` flags the results that get cotangents.
    fn of<O: Tree>(
        f: impl FnOnce(A) -> O,
        args: &A,
        of: impl FnOnce(&O) -> Result<Vec<bool>>,
        source: &Source,
    ) -> (O, Self) {
        let (template, closed) = trace::trace(f, args, source);
        let passes = closed.and_then(|closed| {
            let wrt = closed.flags(false, tree::trained(args));
            let of = of(&template)?;
            let passes = trace::rewriting("grad", || {
                traxel_transforms::vjp(&closed.program, &wrt, &of)
            })?;
            let mut results = trace::call(&passes.forward, closed.operands(args), source)?;
            let residuals = results.split_off(of.len());
            Ok((results, (passes.backward, residuals)))
        });
        let (results, backward) = unzip(passes.map_err(|error| error.at(source)));
        let pullback = Pullback {
            template: trace::stand_ins(args),
            backward,
            source: source.clone(),
        };
        (trace::shaped_like(&template, results), pullback)
    }

    fn apply(&self, cotangents: Result<Vec<Tensor>>) -> A {
        let floats =
            self.backward
                .as_ref()
                .map_err(Error::clone)
                .and_then(|(program, residuals)| {
                    trace::call(
                        program,
                        [residuals.clone(), cotangents?].concat(),
                        &self.source,
                    )
                });
        let floats = floats.map_err(|error| error.at(&self.source));
        with_flagged(&self.template, tree::trained(&self.template), floats)
    }
}

/// The Jacobian-vector product (forward mode): `f(primals)`, and its derivative in the direction
/// `tangents`.
///
/// Leaves that are not floats have no derivative: theirs is ignored going in, and zero coming out.
/// Frozen leaves of `primals` are held constant.
///
/// ```
/// use traxel::{Tensor, jvp};
///
/// let (y, slope) = jvp(|x: Tensor| x.pow(3), Tensor::scalar(2f32), Tensor::scalar(1f32));
/// assert_eq!(y.item::<f32>()?, 8.0);
/// assert_eq!(slope.item::<f32>()?, 12.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn jvp<A: Tree, O: Tree>(f: impl FnOnce(A) -> O, primals: A, tangents: A) -> (O, O) {
    let source = trace::here();
    let tangents = derivative_leaves(("argument", &primals), ("tangent", tangents));
    let (template, closed) = trace::trace(f, &primals, &source);
    let both = closed.and_then(|closed| {
        let trained = tree::trained(&primals);
        let of_floats = trained
            .iter()
            .zip(float_flags(&primals))
            .filter(|(_, float)| *float);
        let tangents = tangents?
            .into_iter()
            .zip(of_floats)
            .filter(|(_, (trained, _))| **trained);
        let tangents = tangents.map(|(tangent, _)| tangent).collect();
        let wrt = closed.flags(false, trained);
        let program = trace::rewriting("jvp", || traxel_transforms::jvp(&closed.program, &wrt))?;
        let operands = [closed.operands(&primals), tangents].concat();
        let mut results = trace::call(&program, operands, &source)?;
        let tangents = results.split_off(closed.program.results().len());
        Ok((results, tangents))
    });
    let (results, tangents) = unzip(both.map_err(|error| error.at(&source)));
    (
        trace::shaped_like(&template, results),
        with_floats(&template, tangents),
    )
}

fn unzip<A, B>(pair: Result<(A, B)>) -> (Result<A>, Result<B>) {
    match pair {
        Ok((a, b)) => (Ok(a), Ok(b)),
        Err(error) => (Err(error.clone()), Err(error)),
    }
}
