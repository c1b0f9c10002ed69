//! Gives a value that comes from Rust floats all its digits, once it meets an `f64`.
//!
//! Such a value acts as an `f32`, and is computed as one. What it will meet is not known by then,
//! so the trace notes how it was made, and makes it again in `f64` on demand.

use super::remake::{Deferred, Operand};
use super::stack::Frame;
use crate::tensor::Value;
use crate::{DType, Tensor};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use traxel_ir::{Builder, CompareOp, Op, Scalar, Var, Vars};

/// Where an `f32` of a trace comes from.
#[derive(Clone)]
pub(super) enum Recipe {
    Number(Scalar),
    Op(Op, Vars),
    /// It stands for this value of an enclosing trace.
    Captured(Tensor),
    /// It is the argument's leaf at this position, which is a placeholder if it can vary.
    Argument(usize, Tensor),
}

impl Recipe {
    /// Adds a value of type `narrow` in 64 bits, if the trace itself made it. `wide` gives its
    /// operands so.
    pub fn in_f64(&self, b: &mut Builder, narrow: DType, wide: impl Fn(Var) -> Var) -> Option<Var> {
        let double = narrow.double();
        match self {
            Recipe::Number(value) => Some(b.scalar(double, *value)),
            Recipe::Op(op, args) => {
                let args: Vars = args.iter().map(|&x| wide(x)).collect();
                let op = if let Op::Convert(_) = op {
                    Op::Convert(double)
                } else {
                    op.clone()
                };
                Some(b.emit(op, &args))
            }
            Recipe::Captured(_) | Recipe::Argument(..) => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Digits {
    recipes: FxHashMap<Var, Recipe>,
    wide: FxHashMap<Var, Var>,
    /// The computed arrays that have been made again here, by their address.
    remade: FxHashMap<usize, Var>,
    /// The argument's leaves whose digits were wanted, and could not be had.
    pub rounded: Vec<usize>,
}

impl Digits {
    pub fn note(&mut self, var: Var, like: &Tensor, recipe: impl FnOnce() -> Recipe) {
        if like.dtype().real() == DType::F32 && (like.is_weak() || like.exact().is_some()) {
            self.recipes.insert(var, recipe());
        }
    }

    /// Whether `op` could be made again from wider operands, none of which is an ordinary float.
    pub fn can_redo(&self, op: &Op, operands: &[&Tensor], vars: &[Var]) -> bool {
        let can_widen = |(x, var): (&&Tensor, _)| {
            !x.dtype().is_inexact() || x.is_weak() || self.recipes.contains_key(var)
        };
        operands.iter().zip(vars).all(can_widen)
            && op.programs().is_empty()
            && !matches!(op, Op::Constant(_) | Op::Iota { .. } | Op::Bitcast(_))
            && !matches!(op, Op::CustomLinear(_) | Op::Host(_))
    }

    pub fn recipe(&self, var: Var) -> Option<&Recipe> {
        self.recipes.get(&var)
    }

    pub fn note_op(&mut self, result: Var, op: Op, args: &[Var]) {
        self.recipes.insert(result, Recipe::Op(op, args.into()));
    }
}

/// The `f32` value `wanted` of the last of `frames`, as an `f64`.
pub(super) fn widen(frames: &mut [Frame], wanted: Var) -> Var {
    let (frame, outer) = frames.split_last_mut().expect("a trace is in progress");
    let mut pending = vec![wanted];
    while let Some(&var) = pending.last() {
        let is_missing = |x: &&Var| {
            frame.builder.ty(**x).dtype.real() == DType::F32 && !frame.digits.wide.contains_key(x)
        };
        if is_missing(&&var) {
            if let Some(Recipe::Op(_, args)) = frame.digits.recipes.get(&var)
                && let Some(&arg) = args.iter().find(is_missing)
            {
                pending.push(arg);
                continue;
            }
            let wide = remake(frame, outer, var);
            frame.digits.wide.insert(var, wide);
        }
        pending.pop();
    }
    frame.digits.wide[&wanted]
}

/// One step of [`widen`], once the operands have been through it.
fn remake(frame: &mut Frame, outer: &mut [Frame], var: Var) -> Var {
    let double = frame.builder.ty(var).dtype.double();
    let wide = match frame.digits.recipes.get(&var).cloned() {
        Some(recipe @ (Recipe::Number(_) | Recipe::Op(..))) => {
            let narrow = frame.builder.ty(var).dtype;
            let wide = &frame.digits.wide;
            recipe.in_f64(&mut frame.builder, narrow, |x| *wide.get(&x).unwrap_or(&x))
        }
        Some(Recipe::Captured(tensor)) => from_outside(frame, outer, &tensor),
        Some(Recipe::Argument(position, tensor)) => {
            let all = from_outside(frame, outer, &tensor);
            frame
                .digits
                .rounded
                .extend(all.is_none().then_some(position));
            // Derivatives must still go through the parameter, so it is only corrected.
            all.map(|all| {
                let b = &mut frame.builder;
                let [param, all] = [var, all].map(|x| b.convert(x, double));
                let [near, all] = [param, all].map(|x| b.emit(Op::StopGradient, &[x]));
                let rest = b.sub(all, near);
                let zero = b.sub(rest, rest);
                let is_finite = b.compare_scalar(CompareOp::Eq, zero, 0);
                let rest = b.mask(is_finite, rest);
                b.add(param, rest)
            })
        }
        None => None,
    };
    wide.unwrap_or_else(|| frame.builder.convert(var, double))
}

/// All the digits of a tensor from outside `frame`, if it has more than an `f32`'s.
fn from_outside(frame: &mut Frame, outer: &mut [Frame], tensor: &Tensor) -> Option<Var> {
    match tensor.value() {
        Value::Scalar(_, exact) => Some(frame.builder.scalar(tensor.dtype().double(), *exact)),
        Value::Traced(traced) => {
            let (depth, var) = traced.place_in(outer)?;
            let wide = widen(&mut outer[..=depth], var);
            frame.lift(&outer[depth].tensor(wide), outer).ok()
        }
        Value::Array(_) => from_deferred(frame, outer, tensor.deferred()?),
        Value::Placeholder | Value::Poison(_) => None,
    }
}

/// Adds the launches that an array came from to `frame`, in `f64`.
fn from_deferred(frame: &mut Frame, outer: &mut [Frame], deferred: &Arc<Deferred>) -> Option<Var> {
    let address = Arc::as_ptr(deferred).addr();
    if let Some(&known) = frame.digits.remade.get(&address) {
        return Some(known);
    }
    let mut args = Vec::new();
    for (operand, ty) in deferred.operands.iter().zip(deferred.program.param_types()) {
        args.push(match operand {
            Operand::Deferred(earlier) => from_deferred(frame, outer, earlier)?,
            Operand::Tensor(x) => match x.exact() {
                Some(value) => frame.builder.scalar(ty.dtype, value),
                None => {
                    let x = frame.lift(x, outer).ok()?;
                    frame.builder.convert(x, ty.dtype)
                }
            },
        });
    }
    let wide = frame.builder.inline(&deferred.program, &args)[0];
    frame.digits.remade.insert(address, wide);
    Some(wide)
}
