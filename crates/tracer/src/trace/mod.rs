//! Where an op goes, into a trace or to the device, and what happens when it fails.

mod context;
mod digits;
mod known;
mod remake;
mod stack;

pub(crate) use context::{Context, NamedAxes, at, here, inherited, mapped, named_axes, named_axis};
pub(crate) use context::{admitted, is_surveying, on_mesh, planned_gpu, precision};
pub use context::{layer, node, planning_for, scope, with_precision};
pub(crate) use known::origin;
pub(crate) use remake::{Deferred, in_both_widths, keep_digits, on_wide};
pub(crate) use stack::{
    Closed, Mode, Traced, at_depth, captures_nothing, depth, detached, finds_only_shapes,
    is_tracing, record, with_all_digits,
};
pub(crate) use traxel_compiler::rewriting;

use crate::run::eager;
use crate::tensor::Value;
use crate::{DType, Error, Result, Tensor, Tree, tree};
use std::borrow::Borrow;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use traxel_ir::{Op, Program, Source, Type};

/// A poisoned tensor. The traces in progress fail with `error` too.
pub(crate) fn fail(error: Error) -> Tensor {
    Tensor::of(Type::scalar(DType::F32), Value::Poison(record(error)))
}

/// A value that is no tensor, and so cannot be poisoned. After a failure the traces in progress
/// fail and it is `fallback`; with none to report the error, this panics.
#[track_caller]
pub(crate) fn or_fail<T>(value: Result<T>, fallback: T) -> T {
    let source = here();
    value.unwrap_or_else(|error| {
        let error = record(error.at(&source));
        assert!(is_tracing(), "{error}");
        fallback
    })
}

/// The body of a public op: skipped if an operand is poisoned, and placed at the caller's line.
#[track_caller]
pub(crate) fn attempt(operands: &[&Tensor], f: impl FnOnce() -> Result<Tensor>) -> Tensor {
    let [result] = attempt_n(operands, || Ok([f()?]));
    result
}

/// [`attempt`] for an op with several results.
#[track_caller]
pub(crate) fn attempt_n<const N: usize>(
    operands: &[&Tensor],
    f: impl FnOnce() -> Result<[Tensor; N]>,
) -> [Tensor; N] {
    let source = here();
    let checked = operands.iter().try_for_each(|operand| operand.check());
    checked
        .and_then(|()| at(source.clone(), f))
        .unwrap_or_else(|error| {
            let poison = fail(error.at(&source));
            std::array::from_fn(|_| poison.clone())
        })
}

/// Applies an op that has one result.
#[track_caller]
pub(crate) fn apply(op: Op, args: &[&Tensor]) -> Result<Tensor> {
    Ok(apply_all(op, args)?.swap_remove(0))
}

/// Applies an op: in the innermost trace if there is one, else on the device.
#[track_caller]
pub(crate) fn apply_all(op: Op, args: &[&Tensor]) -> Result<Vec<Tensor>> {
    apply_at(op, args, &here())
}

pub(crate) fn apply_at(
    op: Op,
    args: &[impl Borrow<Tensor>],
    source: &Source,
) -> Result<Vec<Tensor>> {
    let args: Vec<_> = args.iter().map(Borrow::borrow).collect();
    let results = if is_tracing() {
        stack::stage(op, &args, source)
    } else {
        eager::apply(&op, &args, source)
    };
    results.map_err(|error| error.at(source))
}

/// Applies each op of a program in turn.
pub(crate) fn call(program: &Program, args: Vec<Tensor>, source: &Source) -> Result<Vec<Tensor>> {
    let results = match is_tracing() {
        true => stack::inline(program, &args.iter().collect::<Vec<_>>(), source),
        false => eager::evaluate(&traxel_ir::simplify(program), args),
    };
    results.map_err(|error| error.at(source))
}

/// Traces `f` on values with the types of `args`' leaves.
///
/// It also gives `f`'s result with placeholders for leaves, even after a failure, because only
/// `f` can say what structure a poisoned result should have. The program may hold the digits of
/// Rust floats among `args`, so for one that will run on other values, pass [`stand_ins`].
pub(crate) fn trace<A: Tree, O: Tree>(
    f: impl FnOnce(A) -> O,
    args: &A,
    source: &Source,
) -> (O, Result<Closed>) {
    let open = stack::Open::new(Mode::Program);
    let mut count = 0;
    let args = tree::map(args, |leaf| {
        count += 1;
        leaf.check()
            .map_or_else(fail, |()| open.param(count - 1, leaf, source))
    });
    let results = blaming_first_failure(&open, || f(args));
    let closed = open
        .finish(&tree::leaves(&results), source)
        .map_err(|error| error.at(source));
    (stand_ins(&results), closed)
}

/// Runs `f` in a trace that makes no program, and gives its first failure if it has one.
pub(crate) fn unstaged<R>(mode: Mode, f: impl FnOnce() -> R) -> Result<R> {
    recover(|| {
        let open = stack::Open::new(mode);
        let result = blaming_first_failure(&open, f);
        open.error().map_or(Ok(result), Err)
    })
}

/// A panic after a failure, such as the `unwrap` of a read, is only its consequence. The failure
/// takes its place: as the `Err` of an enclosing call, or with none as the panic's message.
fn blaming_first_failure<R>(open: &stack::Open, f: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(f)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map_or("", String::as_str);
        match open.cause_of(message) {
            Some(error) if stack::can_return() => resume_unwind(Box::new(error)),
            Some(error) if !message.contains(&error.to_string()) => panic!("{error}"),
            _ => resume_unwind(panic),
        }
    })
}

/// The body of a call that gives a `Result`. Its failure fails no trace around it, and a panic
/// that followed a failure becomes that failure again.
pub(crate) fn recover<R>(f: impl FnOnce() -> Result<R>) -> Result<R> {
    stack::returning(|| {
        catch_unwind(AssertUnwindSafe(f)).unwrap_or_else(|panic| match panic.downcast::<Error>() {
            Ok(error) => Err(*error),
            Err(panic) => resume_unwind(panic),
        })
    })
}

/// The same tree with placeholders for leaves.
pub(crate) fn stand_ins<T: Tree>(tree: &T) -> T {
    tree::map(tree, |leaf| leaf.stand_in(Type::clone))
}

/// The tree like `template`, in structure and in weakness, that has these leaves or is poisoned.
pub(crate) fn shaped_like<T: Tree>(template: &T, leaves: Result<Vec<Tensor>>) -> T {
    let mut leaves = match leaves {
        Ok(leaves) => leaves.into_iter(),
        Err(error) => return tree::failed(template, error),
    };
    tree::map(template, |like| {
        tree::next_leaf(&mut leaves).into_weak(like.is_weak())
    })
}

impl Closed {
    /// The operands of its program, for these arguments.
    pub fn operands(&self, args: &impl Tree) -> Vec<Tensor> {
        self.borrowed_operands(args).into_iter().cloned().collect()
    }

    /// Its program's operands with no new handles, one of which would make a donated leaf look
    /// shared.
    pub fn borrowed_operands<'a>(&'a self, args: &'a impl Tree) -> Vec<&'a Tensor> {
        let mut operands = Vec::with_capacity(self.program.params().len());
        operands.extend(&self.captures);
        tree::for_each(args, |leaf| operands.push(leaf));
        operands
    }

    /// `capture` for each capture, then `args`: a flag for each parameter.
    pub fn flags<T: Clone>(&self, capture: T, args: impl IntoIterator<Item = T>) -> Vec<T> {
        std::iter::repeat_n(capture, self.captures.len())
            .chain(args)
            .collect()
    }

    /// The same function with more captures in front, which it ignores.
    pub fn also_capturing(self, more: Vec<Tensor>) -> Result<Closed> {
        let params = more
            .iter()
            .map(|x| x.ty().clone())
            .chain(self.program.param_types());
        let program = Program::build(params, |b, params| {
            Ok(b.inline(&self.program, &params[more.len()..]))
        })?;
        Ok(Closed {
            program,
            captures: [more, self.captures].concat(),
            remake: None,
            ..self
        })
    }

    /// The captures of all, and each one's program made to take them all.
    pub fn share_captures(all: &[Closed]) -> Result<(Vec<Tensor>, Vec<Arc<Program>>)> {
        let mut captures = Vec::new();
        let mut types = Vec::new();
        let mut places = HashMap::new();
        let typed = all
            .iter()
            .flat_map(|it| it.captures.iter().zip(it.program.param_types()));
        for (capture, ty) in typed {
            places.entry(capture.identity()).or_insert_with(|| {
                captures.push(capture.clone());
                types.push(ty);
                captures.len() - 1
            });
        }
        let widened = |closed: &Closed| {
            let args = closed
                .program
                .param_types()
                .split_off(closed.captures.len());
            let params = types.iter().cloned().chain(args);
            let program = Program::build(params, |b, params| {
                let own = closed
                    .captures
                    .iter()
                    .map(|capture| params[places[&capture.identity()]]);
                let args: Vec<_> = own
                    .chain(params[captures.len()..].iter().copied())
                    .collect();
                Ok(b.inline(&closed.program, &args))
            });
            program.map(Arc::new)
        };
        let programs = all.iter().map(widened).collect::<Result<_>>()?;
        Ok((captures, programs))
    }

    /// A capture that belongs to an enclosing trace, in words.
    pub fn traced_capture(&self) -> Option<String> {
        self.captures
            .iter()
            .find_map(|capture| match capture.value() {
                Value::Traced(traced) => Some(traced.origin(capture.ty())),
                _ => None,
            })
    }
}
