//! The traces in progress on this thread. Ops go to the innermost, which takes any other value
//! that they use as an extra parameter, so every program is closed.

use super::digits::{self, Digits, Recipe};
use super::remake::{Operand, Remake};
use crate::tensor::Value;
use crate::{DType, Error, ErrorKind, Result, Tensor};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use traxel_ir::{Builder, Call, CallKind, Op, Program, Source, Type, Var, infer};

/// A value of a trace.
pub(crate) struct Traced {
    trace: u64,
    var: Var,
    /// Where it was made, for the day it is misused.
    source: Source,
}

/// A traced function. Its program takes the captured tensors first, then the arguments' leaves.
#[derive(Clone)]
pub(crate) struct Closed {
    pub program: Program,
    pub captures: Vec<Tensor>,
    /// The argument's leaves that came from Rust floats, and met an `f64` with only 32 bits.
    pub rounded: Vec<usize>,
    /// Set if any result comes from Rust floats.
    pub remake: Option<Arc<Remake>>,
}

/// What a trace does with an op.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Adds it to a program.
    Program,
    /// Finds only its results' types.
    Shapes,
    /// Refuses it: a launch from inside a running program could wait for that program.
    Callback,
}

pub(super) struct Frame {
    id: u64,
    mode: Mode,
    pub builder: Builder,
    pub digits: Digits,
    captures: Vec<Tensor>,
    /// The parameter for each capture and its position, by its identity.
    captured: HashMap<usize, (Var, usize)>,
    /// The first failure, kept here because its tensor may be dropped.
    error: Option<Error>,
    /// The last failure that the traced function was given as an `Err`, and so may have handled.
    returned: Option<Error>,
}

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static STACK: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
    /// Inside a call that gives a `Result`, the first id of the traces that are part of it.
    static FIRST_INSIDE: Cell<Option<u64>> = const { Cell::new(None) };
}

pub(crate) fn is_tracing() -> bool {
    STACK.with_borrow(|stack| !stack.is_empty())
}

/// Shows `look` the traces in progress, outermost first.
pub(super) fn with_frames<R>(look: impl FnOnce(&[Frame]) -> R) -> R {
    STACK.with_borrow(|stack| look(stack))
}

/// Whether the innermost trace wants no more than the types of results.
pub(crate) fn finds_only_shapes() -> bool {
    STACK.with_borrow(|stack| stack.last().is_some_and(|frame| frame.mode == Mode::Shapes))
}

/// Makes the traces in progress fail with `error`, unless they have failed already. Those around
/// the innermost call that gives a `Result` are spared: its caller decides about them.
pub(crate) fn record(error: Error) -> Error {
    let first = FIRST_INSIDE.get().unwrap_or(0);
    STACK.with_borrow_mut(|stack| {
        for frame in stack.iter_mut().filter(|frame| frame.id >= first) {
            frame.error.get_or_insert_with(|| error.clone());
        }
    });
    error
}

/// Runs `f` as a call whose failure goes to its caller, and not to the traces in progress.
pub(super) fn returning<R>(f: impl FnOnce() -> Result<R>) -> Result<R> {
    struct Restore(Option<u64>);
    impl Drop for Restore {
        fn drop(&mut self) {
            FIRST_INSIDE.set(self.0);
        }
    }
    let _restore = Restore(FIRST_INSIDE.replace(Some(NEXT_ID.load(Ordering::Relaxed))));
    f().inspect_err(|error| {
        STACK.with_borrow_mut(|stack| stack.last_mut().map(|it| it.returned = Some(error.clone())));
    })
}

/// Whether some enclosing call can give a failure as an `Err`.
pub(super) fn can_return() -> bool {
    FIRST_INSIDE.get().is_some()
}

/// How many traces are in progress.
pub(crate) fn depth() -> usize {
    STACK.with_borrow(Vec::len)
}

/// Runs `f` in the trace that had this [`depth`], unless a later one must run nothing.
pub(crate) fn at_depth<R>(depth: usize, f: impl FnOnce() -> R) -> R {
    let is_inert = STACK.with_borrow(|it| it.iter().skip(depth).any(|it| it.mode != Mode::Program));
    if is_inert {
        f()
    } else {
        without_frames_from(depth, f)
    }
}

/// Runs `f` as if no trace were in progress.
pub(crate) fn detached<R>(f: impl FnOnce() -> R) -> R {
    without_frames_from(0, f)
}

fn without_frames_from<R>(depth: usize, f: impl FnOnce() -> R) -> R {
    struct Restore(Vec<Frame>);
    impl Drop for Restore {
        fn drop(&mut self) {
            STACK.with_borrow_mut(|stack| stack.append(&mut self.0));
        }
    }
    let _restore = Restore(STACK.with_borrow_mut(|stack| stack.split_off(depth.min(stack.len()))));
    f()
}

/// The innermost trace, for as long as this lives.
pub(super) struct Open(());

impl Open {
    pub fn new(mode: Mode) -> Open {
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let (builder, digits, captures, captured, error, returned) = Default::default();
        STACK.with_borrow_mut(|stack| {
            stack.push(Frame {
                id,
                mode,
                builder,
                digits,
                captures,
                captured,
                error,
                returned,
            })
        });
        Open(())
    }

    /// A parameter for the argument's leaf at `position`.
    pub fn param(&self, position: usize, leaf: &Tensor, source: &Source) -> Tensor {
        innermost(source, |frame, _| {
            let var = frame.builder.param(leaf.ty().clone());
            if leaf.is_weak() {
                frame
                    .digits
                    .note(var, leaf, || Recipe::Argument(position, leaf.clone()));
            }
            frame
                .tensor(var)
                .known_as(leaf.sharding())
                .into_weak(leaf.is_weak())
        })
    }

    pub fn error(&self) -> Option<Error> {
        STACK.with_borrow(|stack| stack.last()?.error.clone())
    }

    /// The failure that a panic with this message follows from, if any.
    pub fn cause_of(&self, message: &str) -> Option<Error> {
        let returned = STACK.with_borrow(|stack| stack.last()?.returned.clone());
        self.error()
            .or(returned.filter(|error| message.contains(&error.to_string())))
    }

    pub fn finish(self, results: &[&Tensor], source: &Source) -> Result<Closed> {
        innermost(source, |frame, outer| {
            frame.error.take().map_or(Ok(()), Err)?;
            let weak = (0..results.len())
                .filter(|&at| results[at].is_rust_float())
                .collect();
            let results = frame.lift_all(results, outer)?;
            let builder = std::mem::take(&mut frame.builder);
            let captures = std::mem::take(&mut frame.captures);
            let program = builder.finish_rotated(results, captures.len());
            let remake = Remake::new(&program, &frame.digits, weak).map(Arc::new);
            let rounded = std::mem::take(&mut frame.digits.rounded);
            Ok(Closed {
                program,
                captures,
                rounded,
                remake,
            })
        })
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        STACK.with_borrow_mut(Vec::pop);
    }
}

fn innermost<R>(source: &Source, f: impl FnOnce(&mut Frame, &[Frame]) -> R) -> R {
    STACK.with_borrow_mut(|stack| {
        let (frame, outer) = stack.split_last_mut().expect("a trace is in progress");
        frame.builder.source = source.clone();
        f(frame, outer)
    })
}

/// Adds an instruction to the innermost trace.
pub(super) fn stage(op: Op, args: &[&Tensor], source: &Source) -> Result<Vec<Tensor>> {
    innermost(source, |frame, outer| {
        if frame.mode != Mode::Program {
            let types: Vec<_> = args.iter().map(|arg| arg.ty()).collect();
            return frame.placeholders(args, || Ok(infer(&op, &types)?.into_vec()));
        }
        let vars = frame.lift_all(args, outer)?;
        let again = frame.digits.can_redo(&op, args, &vars).then(|| op.clone());
        let results = frame.builder.try_apply(op, &vars)?;
        if let (Some(op), &[result]) = (again, &results[..])
            && frame.builder.ty(result).dtype.real() == DType::F32
        {
            frame.digits.note_op(result, op, &vars);
        }
        let tensor = |&var| {
            frame
                .builder
                .ty(var)
                .addressable_bytes()
                .map(|_| frame.tensor(var))
        };
        results.iter().map(tensor).collect()
    })
}

/// A weak `f32` as an `f64` of the innermost trace, with the digits that its Rust floats had.
pub(crate) fn with_all_digits(x: &Tensor) -> Result<Option<Tensor>> {
    STACK.with_borrow_mut(|stack| {
        let Some((frame, outer)) = stack.split_last_mut() else {
            return Ok(None);
        };
        if frame.mode != Mode::Program {
            return Ok(None);
        }
        let narrow = frame.lift(x, outer)?;
        let wide = digits::widen(stack, narrow);
        Ok(stack.last().map(|frame| frame.tensor(wide)))
    })
}

/// Notes that a call of `body` gives `result`, a value of the innermost trace, in `f64`.
pub(super) fn note_digits(result: &Tensor, body: Arc<Program>, operands: &[Operand]) {
    STACK.with_borrow_mut(|stack| {
        let (frame, outer) = stack
            .split_last_mut()
            .filter(|it| it.0.mode == Mode::Program)?;
        let lifted = operands.iter().map(|operand| match operand {
            Operand::Tensor(x) => frame.lift(x, outer).ok(),
            Operand::Deferred(_) => None,
        });
        let args: Vec<_> = lifted.collect::<Option<_>>()?;
        let result = frame.lift(result, outer).ok()?;
        // A result that is an operand has its digits already.
        if !args.contains(&result) {
            let op = Op::Call(Call {
                name: "in_f64",
                kind: CallKind::Plain,
                body,
            });
            frame.digits.note_op(result, op, &args);
        }
        Some(())
    });
}

/// Whether the innermost trace has used nothing from outside it but scalars.
pub(crate) fn captures_nothing() -> bool {
    STACK.with_borrow(|stack| stack.last().is_some_and(|frame| frame.captures.is_empty()))
}

/// Copies a program into the innermost trace.
pub(super) fn inline(program: &Program, args: &[&Tensor], source: &Source) -> Result<Vec<Tensor>> {
    innermost(source, |frame, outer| {
        if frame.mode != Mode::Program {
            return frame.placeholders(args, || Ok(program.result_types()));
        }
        let args = frame.lift_all(args, outer)?;
        let results = frame.builder.inline(program, &args);
        Ok(results.into_iter().map(|var| frame.tensor(var)).collect())
    })
}

impl Frame {
    pub fn tensor(&self, var: Var) -> Tensor {
        let traced = Traced {
            trace: self.id,
            var,
            source: self.builder.source.clone(),
        };
        Tensor::of(self.builder.ty(var).clone(), Value::Traced(traced))
    }

    /// The tensor that a parameter stands for, unless that parameter is an argument.
    pub fn capture(&self, param: Var) -> Option<&Tensor> {
        let (_, position) = self.captured.values().find(|(var, _)| *var == param)?;
        Some(&self.captures[*position])
    }

    /// An op's results, in a trace that makes no program.
    fn placeholders(
        &self,
        args: &[&Tensor],
        types: impl FnOnce() -> Result<Vec<Type>>,
    ) -> Result<Vec<Tensor>> {
        args.iter().try_for_each(|arg| arg.check())?;
        if self.mode == Mode::Callback {
            return Err(Error::unsupported("a callback cannot compute with tensors")
                .help("compute before the callback, or read the numbers with `to_vec`"));
        }
        let placeholder = |ty: Type| {
            ty.addressable_bytes()
                .map(|_| Tensor::of(ty, Value::Placeholder))
        };
        types()?.into_iter().map(placeholder).collect()
    }

    fn lift_all(&mut self, tensors: &[&Tensor], outer: &[Frame]) -> Result<Vec<Var>> {
        tensors
            .iter()
            .map(|tensor| self.lift(tensor, outer))
            .collect()
    }

    /// The value in this trace that stands for `tensor`.
    pub fn lift(&mut self, tensor: &Tensor, outer: &[Frame]) -> Result<Var> {
        match tensor.value() {
            Value::Poison(error) => Err(error.clone()),
            Value::Scalar(literal, exact) => {
                let var = self.builder.emit(Op::Constant(literal.clone()), &[]);
                self.digits.note(var, tensor, || Recipe::Number(*exact));
                Ok(var)
            }
            Value::Traced(traced) if traced.trace == self.id => Ok(traced.var),
            Value::Traced(traced) if !traced.is_in(outer) && !super::context::admits(tensor) => {
                Err(traced.escaped(tensor.ty()))
            }
            Value::Traced(_) | Value::Array(_) | Value::Placeholder => {
                let (var, position) =
                    *self.captured.entry(tensor.identity()).or_insert_with(|| {
                        self.captures.push(tensor.clone());
                        (
                            self.builder.param(tensor.ty().clone()),
                            self.captures.len() - 1,
                        )
                    });
                // A cast to its own type may have come first, and that has no more digits.
                if tensor.is_weak() {
                    self.captures[position] = tensor.clone();
                    self.digits
                        .note(var, tensor, || Recipe::Captured(tensor.clone()));
                }
                Ok(var)
            }
        }
    }
}

impl Traced {
    fn is_in(&self, frames: &[Frame]) -> bool {
        self.place_in(frames).is_some()
    }

    /// Which of `frames` it belongs to, and which value it is there.
    pub(super) fn place_in(&self, frames: &[Frame]) -> Option<(usize, Var)> {
        frames
            .iter()
            .position(|frame| frame.id == self.trace)
            .map(|depth| (depth, self.var))
    }

    /// Says where it comes from.
    pub fn origin(&self, ty: &Type) -> String {
        match self.source.location {
            Some(place) => format!("it is the {ty} made at {}:{}", place.file(), place.line()),
            None => format!("it is of type {ty}"),
        }
    }

    fn escaped(&self, ty: &Type) -> Error {
        Error::new(ErrorKind::Trace, "a traced value escaped its trace")
            .note(self.origin(ty))
            .note("the transform that traced it has ended, or runs on another thread")
            .help("return it from the transformed function, instead of storing it outside")
    }

    /// Why its numbers cannot be had.
    pub fn unreadable(&self, ty: &Type) -> Error {
        if !STACK.with_borrow(|stack| self.is_in(stack)) {
            return self.escaped(ty);
        }
        let help =
            "to branch on it, use `cond` or `select`; to see it, return it or use `debug::print`";
        Error::new(ErrorKind::Trace, "a traced value cannot be read")
            .note(self.origin(ty))
            .note("it has no numbers until the traced program runs")
            .help(help)
    }
}
