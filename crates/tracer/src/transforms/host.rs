//! A user's own op: a Rust function that a compiled program calls for its results.

use super::custom::lazily;
use super::leaves::{check, difference};
use crate::trace::{self, Mode};
use crate::{DType, Element, Error, ErrorKind, Result, Tensor, Tree, custom_jvp, custom_vjp, tree};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use traxel_ir::{Batching, Compute, Host, HostFunction, Literal, Op, Program, Type};

/// Any error will do, such as `Err("why".into())`.
type Outcome<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Shapes = dyn Fn(&[Tensor]) -> Outcome<Vec<Tensor>> + Send + Sync;
type Rule = dyn Fn(&CustomOp, &[Tensor], &[Tensor]) -> Vec<Tensor> + Send + Sync;

/// An op that a Rust function computes over slices, on the host.
///
/// The function must be pure: calls may be merged or dropped. It runs on XLA's threads, and on a
/// GPU its arrays are copied both ways. Its error or panic is the `Err` of the call. A program that
/// has one cannot be exported.
///
/// ```
/// use traxel::{CustomOp, Tensor};
///
/// let count_ones = CustomOp::new(
///     "count_ones",
///     |operands| Ok(operands.to_vec()),
///     |inputs, outputs| {
///         for (y, x) in outputs[0].values::<u32>()?.iter_mut().zip(inputs[0].values::<u32>()?) {
///             *y = x.count_ones();
///         }
///         Ok(())
///     },
/// );
/// let counts = count_ones.apply([Tensor::from(vec![7u32, 8])]);
/// assert_eq!(counts[0].to_vec::<u32>()?, [3, 1]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct CustomOp {
    name: &'static str,
    shapes: Arc<Shapes>,
    compute: Arc<Compute>,
    /// With whether it is for reverse mode.
    derivative: Option<(bool, Arc<Rule>)>,
    batching: Option<Arc<Rule>>,
}

/// An operand of a [`CustomOp`].
pub struct Input<'a>(&'a Type, &'a [u8]);

/// A result of a [`CustomOp`], which starts as zeros.
pub struct Output<'a>(&'a Type, &'a mut [u8]);

impl fmt::Debug for CustomOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomOp")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Input<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Input({})", self.0)
    }
}

impl fmt::Debug for Output<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Output({})", self.0)
    }
}

fn holds<T: Element>(ty: &Type) -> Result<()> {
    let other = || {
        Error::mismatch(format!("{ty} cannot be seen as {}", T::DTYPE))
            .help("cast the operands, or choose by `dtype`")
    };
    (ty.dtype == T::DTYPE).then_some(()).ok_or_else(other)
}

fn misplaced(cause: bytemuck::checked::CheckedCastError) -> Error {
    Error::internal(format!("an array cannot be seen as a slice: {cause}"))
}

impl<'a> Input<'a> {
    /// The sizes of its axes.
    pub fn shape(&self) -> &'a [usize] {
        &self.0.shape
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Its elements in row-major order, if they are of this type.
    pub fn values<T: Element>(&self) -> Result<&'a [T]> {
        holds::<T>(self.0)?;
        if self.1.is_empty() {
            Ok(&[])
        } else {
            bytemuck::checked::try_cast_slice(self.1).map_err(misplaced)
        }
    }
}

impl Output<'_> {
    /// The sizes of its axes.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// Its elements in row-major order, if they are of this type.
    pub fn values<T: Element>(&mut self) -> Result<&mut [T]> {
        holds::<T>(self.0)?;
        if self.1.is_empty() {
            Ok(&mut [])
        } else {
            bytemuck::checked::try_cast_slice_mut(self.1).map_err(misplaced)
        }
    }
}

fn failed(kind: ErrorKind, name: &str, cause: &dyn fmt::Display) -> Error {
    Error::new(kind, format!("`{name}` failed: {cause}"))
}

impl CustomOp {
    /// `shapes` gets placeholders for the operands, and gives one for each result. `run` then
    /// writes those.
    pub fn new(
        name: &'static str,
        shapes: impl Fn(&[Tensor]) -> Outcome<Vec<Tensor>> + Send + Sync + 'static,
        run: impl Fn(&[Input], &mut [Output]) -> Outcome<()> + Send + Sync + 'static,
    ) -> Self {
        let compute: Arc<Compute> = Arc::new(move |operands, results| {
            let inputs = Vec::from_iter(operands.iter().map(|&(ty, bytes)| Input(ty, bytes)));
            let mut outputs =
                Vec::from_iter(results.iter_mut().map(|(ty, bytes)| Output(ty, bytes)));
            let run = || {
                trace::detached(|| trace::unstaged(Mode::Callback, || run(&inputs, &mut outputs)))
            };
            let outcome = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
                let formatted = panic.downcast_ref::<String>().map(String::as_str);
                let message = formatted
                    .or(panic.downcast_ref::<&str>().copied())
                    .unwrap_or("no message");
                Ok(Err(format!("it panicked: {message}").into()))
            });
            outcome?.map_err(|cause| failed(ErrorKind::Runtime, name, &cause))
        });
        Self {
            name,
            shapes: Arc::new(shapes),
            compute,
            derivative: None,
            batching: None,
        }
    }

    /// Sets the op's derivative: `rule(op, operands, their tangents)` gives the results' tangents.
    /// Reverse mode follows, if the rule is linear and made of traxel's ops.
    pub fn jvp(
        self,
        rule: impl Fn(&CustomOp, &[Tensor], &[Tensor]) -> Vec<Tensor> + Send + Sync + 'static,
    ) -> Self {
        Self {
            derivative: Some((false, Arc::new(rule))),
            ..self
        }
    }

    /// Sets a derivative for reverse mode alone, in place of any [`jvp`](Self::jvp): `rule(op,
    /// operands, the results' cotangents)` gives the operands' cotangents.
    pub fn vjp(
        self,
        rule: impl Fn(&CustomOp, &[Tensor], &[Tensor]) -> Vec<Tensor> + Send + Sync + 'static,
    ) -> Self {
        Self {
            derivative: Some((true, Arc::new(rule))),
            ..self
        }
    }

    /// What `vmap` does in place of a loop: `rule(op, operands)`, where they and the results all
    /// have the batch as a first axis. If the function takes leading axes, that is `|op,
    /// operands| op.apply(operands)`.
    pub fn vmap(
        self,
        rule: impl Fn(&CustomOp, &[Tensor]) -> Vec<Tensor> + Send + Sync + 'static,
    ) -> Self {
        Self {
            batching: Some(Arc::new(move |op, operands, _| rule(op, operands))),
            ..self
        }
    }

    /// Applies the op. If it fails before the number of results is known, there is one, poisoned.
    #[track_caller]
    pub fn apply(&self, operands: impl IntoIterator<Item: Into<Tensor>>) -> Vec<Tensor> {
        let operands = Vec::from_iter(operands.into_iter().map(|x| x.into().into_weak(false)));
        let op = self.clone();
        let source = trace::here();
        let value = |operands| trace::at(source.clone(), || self.staged(operands));
        match self.derivative.clone() {
            None => value(operands),
            Some((false, rule)) => custom_jvp(value, move |x: Vec<_>, dx| {
                (op.apply(&x), rule(&op, &x, &dx))
            })(operands),
            Some((true, rule)) => {
                let same = op.clone();
                custom_vjp(
                    value,
                    move |x: Vec<_>| (same.apply(&x), x),
                    move |x, dy| rule(&op, &x, &dy),
                )(operands)
            }
        }
    }

    fn staged(&self, operands: Vec<Tensor>) -> Vec<Tensor> {
        let source = trace::here();
        let given = trace::stand_ins(&operands);
        let shapes = || {
            trace::unstaged(Mode::Shapes, || (self.shapes)(&given))?
                .map_err(|cause| failed(ErrorKind::Input, self.name, &cause))
        };
        let like = match check(&operands).and_then(|()| shapes()) {
            Ok(like) => tree::map(&like, |y| y.stand_in(Type::clone).into_weak(false)),
            Err(error) => return vec![trace::fail(error.at(&source))],
        };
        let batching = self
            .batching
            .clone()
            .map(|rule| self.batched(rule, given, like.clone()));
        let function = HostFunction {
            compute: self.compute.clone(),
            batching,
        };
        let host = Host {
            name: self.name,
            function,
            results: like.iter().map(|y| y.ty().clone()).collect(),
            is_ordered: false,
        };
        let results =
            check(&like).and_then(|()| trace::apply_at(Op::Host(host), &operands, &source));
        trace::shaped_like(&like, results)
    }

    fn batched(
        &self,
        rule: Arc<Rule>,
        operands: Vec<Tensor>,
        results: Vec<Tensor>,
    ) -> Arc<Batching> {
        let op = self.clone();
        let source = trace::here();
        Arc::new(move |size| {
            let op = op.clone();
            let rule = rule.clone();
            let expected = tree::map(&results, |y| y.stand_in(|ty| ty.with_axis(0, size)));
            let params = operands.iter().map(|x| x.ty().with_axis(0, size)).collect();
            let traced = lazily(params, Vec::new(), &source, move |operands| {
                let results = rule(&op, &operands, &[]);
                agree(
                    &expected,
                    &results,
                    &format!("the batching rule of `{}`", op.name),
                )
                .map(|()| results)
            });
            Ok(Program::clone(&*traced.get()?))
        })
    }
}

fn agree<T: Tree>(expected: &T, given: &T, giver: &str) -> Result<()> {
    check(given)?;
    let describe = |a: &Type, b: &Type| format!("should be {a}, but is {b}");
    let Some(note) = difference("result", expected, given, describe) else {
        return Ok(());
    };
    let title = format!("{giver} gives another result than was promised");
    Err(Error::mismatch(title).note(note).help("make them agree"))
}

/// `f(args)`, computed on the host when the program runs, with the shapes and types of `like`.
///
/// `f` can read its tensors and make new ones from numbers, but not compute with them. It is a
/// [`CustomOp`] with no rules.
///
/// ```
/// use traxel::{Tensor, jit, pure_callback};
///
/// let cube_root = jit(|x: Tensor| {
///     pure_callback(&x, &x, |x| Tensor::scalar(x.item::<f32>().unwrap().cbrt()))
/// });
/// assert_eq!(cube_root.call(Tensor::scalar(27f32))?.item::<f32>()?, 3.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn pure_callback<A, O>(args: &A, like: &O, f: impl Fn(A) -> O + Send + Sync + 'static) -> O
where
    A: Tree + Send + Sync + 'static,
    O: Tree + Send + Sync + 'static,
{
    let template = trace::stand_ins(args);
    let promised = trace::stand_ins(like);
    let shapes = tree::flatten(&promised);
    let run = move |inputs: &[Input], outputs: &mut [Output]| {
        let leaves = inputs
            .iter()
            .map(|&Input(ty, bytes)| Tensor::literal(Literal::from_bytes(ty.clone(), bytes)));
        let result = f(tree::rebuild(&template, leaves));
        agree(&promised, &result, "it")?;
        for (output, leaf) in outputs.iter_mut().zip(tree::leaves(&result)) {
            output.1.copy_from_slice(leaf.read()?.bytes());
        }
        Ok(())
    };
    let results =
        CustomOp::new("pure_callback", move |_| Ok(shapes.clone()), run).apply(tree::leaves(args));
    trace::shaped_like(
        &tree::map(like, |y| y.with_weak(false)),
        check(&results).map(|()| results),
    )
}
