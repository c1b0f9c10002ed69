//! What is known of a value while tracing: the op that made it, and its numbers if no argument of a
//! trace decides them.
//!
//! An imported model computes its shapes with ordinary ops, and then needs their numbers.

use super::stack::{self, Frame};
use super::{apply, attempt};
use crate::Tensor;
use crate::tensor::Value;
use std::collections::HashSet;
use traxel_ir::{Class, Control, Literal, Op, Var, interpret};

/// For traxel's own crates.
#[doc(hidden)]
impl Tensor {
    /// The same values on the host, if they follow from constants and concrete arrays.
    ///
    /// The interpreter computes them, and is slow. So this gives `None` too if the ops behind them
    /// make more than `most_elements` in all.
    pub fn known(&self, most_elements: usize) -> Option<Tensor> {
        let mut budget = most_elements;
        stack::with_frames(|frames| value_of(self, frames, &mut budget)).map(Tensor::literal)
    }

    /// A concrete array as a constant of the program being traced, which the compiler can fold.
    #[track_caller]
    pub fn as_constant(&self) -> Tensor {
        attempt(&[self], || match self.value() {
            Value::Array(_) => apply(Op::Constant(self.read()?), &[]),
            _ => Ok(self.clone()),
        })
    }
}

impl Tensor {
    /// Whether the two stand for one value of a trace in progress.
    pub(crate) fn is_same_traced(&self, other: &Tensor) -> bool {
        let (Value::Traced(a), Value::Traced(b)) = (self.value(), other.value()) else {
            return false;
        };
        stack::with_frames(|frames| {
            a.place_in(frames)
                .is_some_and(|it| Some(it) == b.place_in(frames))
        })
    }
}

/// The op that made a value of the innermost trace, and its operands. To look behind a value of an
/// outer one would change what a body captures, and could move work into a loop.
pub(crate) fn origin(x: &Tensor) -> Option<(Op, Vec<Tensor>)> {
    let Value::Traced(traced) = x.value() else {
        return None;
    };
    stack::with_frames(|frames| {
        let (depth, var) = traced.place_in(frames)?;
        let frame = frames.last().filter(|_| depth + 1 == frames.len())?;
        let (op, args) = frame.builder.origin(var)?;
        Some((
            op.clone(),
            args.iter().map(|&it| frame.tensor(it)).collect(),
        ))
    })
}

fn value_of(x: &Tensor, frames: &[Frame], budget: &mut usize) -> Option<Literal> {
    match x.value() {
        Value::Scalar(literal, _) => Some(literal.clone()),
        Value::Array(array) => {
            *budget = budget.checked_sub(x.size())?;
            array.read(x.ty()).ok()
        }
        Value::Traced(traced) => {
            let (depth, var) = traced.place_in(frames)?;
            let frame = &frames[depth];
            let params = params_behind(frame, var, budget)?;
            let mut args = Vec::new();
            for &param in &params {
                args.push(value_of(frame.capture(param)?, &frames[..depth], budget)?);
            }
            let program = frame.builder.extract(&params, &[var]);
            interpret(&program, &args).ok()?.pop()
        }
        Value::Placeholder | Value::Poison(_) => None,
    }
}

/// The parameters that `var` is computed from, if the ops on the way fit the budget.
fn params_behind(frame: &Frame, var: Var, budget: &mut usize) -> Option<Vec<Var>> {
    let mut params = Vec::new();
    let mut seen = HashSet::new();
    let mut pending = vec![var];
    while let Some(var) = pending.pop() {
        if !seen.insert(var) {
            continue;
        }
        // An empty axis does not shorten the interpreter's loops over the others.
        let sizes = frame.builder.ty(var).shape.iter();
        let elements = sizes.fold(1, |count, &size| size.max(1).saturating_mul(count));
        *budget = budget.checked_sub(elements)?;
        match frame.builder.origin(var) {
            Some((op, _)) if op.find(&|op| is_unbounded(op).then_some(())).is_some() => {
                return None;
            }
            Some((_, args)) => pending.extend(args),
            None => params.push(var),
        }
    }
    Some(params)
}

/// Whether an op can do much more than the sizes of its arrays tell.
fn is_unbounded(op: &Op) -> bool {
    let is_loop = matches!(op.control(), Some(Control::Scan(_) | Control::While(_)));
    let class = op.class();
    let is_heavy = matches!(class, Class::Contraction | Class::Host | Class::Collective);
    is_loop || is_heavy || matches!(op, Op::Pool { .. } | Op::Fft(_))
}
