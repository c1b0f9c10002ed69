//! The forward pass: each instruction becomes a constant, an earlier value, or a simpler op.

use crate::interpret::apply;
use crate::{Builder, Class, Literal, Op, Program, Type, Var, Vars, infer};
use std::collections::HashMap;
use std::convert::Infallible;

/// The most elements in an array that folding reads or makes, splats aside.
const SMALL: usize = 16;

pub(super) fn fold(program: &Program) -> Program {
    let mut b = Builder::new();
    let mut folder = Folder::default();
    let params = b.params(program.param_types());
    let results = folder.inline(&mut b, program, params);
    b.finish(results)
}

/// What is known about the values of the program being built.
#[derive(Default)]
pub(super) struct Folder {
    /// The results of every instruction that a repeat of it may share.
    made: HashMap<(Op, Vars), Vec<Var>>,
    /// The op and operand behind the results of one-operand ops.
    origins: HashMap<Var, (Op, Var)>,
    /// The one element of each constant whose elements are all alike.
    splats: HashMap<Var, Literal>,
    /// The other small constants.
    arrays: HashMap<Var, Literal>,
}

impl Folder {
    fn inline(&mut self, b: &mut Builder, program: &Program, args: Vec<Var>) -> Vec<Var> {
        let Ok(results) = b.translate(program, args, |b, instruction, args| {
            if let Op::Cond(branches) = &instruction.op
                && let Some(index) = self.splat(args[0])
            {
                let taken = index.to_vec::<i32>()[0].clamp(0, branches.len() as i32 - 1);
                return Ok(self.inline(b, &branches[taken as usize], args[1..].to_vec()));
            }
            let op = instruction.op.map_programs(|body| Ok(fold(body)));
            Ok::<_, Infallible>(self.add(b, op.expect("folding cannot fail"), &args))
        });
        results
    }

    pub(super) fn splat(&self, x: Var) -> Option<&Literal> {
        self.splats.get(&x)
    }

    pub(super) fn origin(&self, x: Var) -> Option<(Op, Var)> {
        self.origins.get(&x).cloned()
    }

    /// The results of `op args`, by the simplest means.
    pub(super) fn add(&mut self, b: &mut Builder, op: Op, args: &[Var]) -> Vec<Var> {
        if let Some(results) = self.constant(b, &op, args) {
            results
        } else if let Some(result) = self.identity(b, &op, args) {
            vec![result]
        } else {
            self.share(b, op, args)
        }
    }

    /// Adds the instruction, unless an equal one stands earlier.
    fn share(&mut self, b: &mut Builder, op: Op, args: &[Var]) -> Vec<Var> {
        if op.has_effects() || matches!(op, Op::Checkpoint(_)) {
            return b.apply(op, args);
        }
        let results = self
            .made
            .entry((op, args.into()))
            .or_insert_with_key(|(op, _)| {
                let results = b.apply(op.clone(), args);
                if let ([result], [arg]) = (&results[..], args) {
                    self.origins.insert(*result, (op.clone(), *arg));
                }
                results
            });
        results.clone()
    }

    /// The results as constants, if the operands are and it takes no large literal.
    fn constant(&mut self, b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
        if let Op::Constant(literal) = op {
            return Some(vec![self.literal(b, literal.clone())]);
        }
        if let Op::Iota { ty, .. } = op {
            // It stays an iota, but what is computed from it can fold.
            let value = is_small(ty).then(|| apply(op, Vec::new(), std::slice::from_ref(ty)))?;
            let results = self.share(b, op.clone(), args);
            self.arrays.insert(results[0], value.ok()?.remove(0));
            return Some(results);
        }
        if !can_fold(op) {
            return None;
        }
        if !self.splats.contains_key(&args[0]) && !self.arrays.contains_key(&args[0]) {
            return None;
        }
        let types = infer(op, &args.iter().map(|&arg| b.ty(arg)).collect::<Vec<_>>()).ok()?;

        if let Some(element) = self.splat_result(op, args, &types[0]) {
            return Some(vec![self.full(b, element, &types[0].shape)]);
        }

        if !args
            .iter()
            .map(|&arg| b.ty(arg))
            .chain(&types)
            .all(is_small)
        {
            return None;
        }
        let value = |&arg: &Var| {
            let Some(splat) = self.splat(arg) else {
                return self.arrays.get(&arg).cloned();
            };
            let ty = b.ty(arg);
            Some(Literal::from_bytes(
                ty.clone(),
                splat.bytes().repeat(ty.count()),
            ))
        };
        let results = apply(op, args.iter().map(value).collect::<Option<_>>()?, &types).ok()?;
        Some(
            results
                .into_iter()
                .map(|result| self.literal(b, result))
                .collect(),
        )
    }

    /// The one element of the result of `op args`, if splats among the operands show that it has
    /// one.
    fn splat_result(&self, op: &Op, args: &[Var], result: &Type) -> Option<Literal> {
        let splats = |args: &[Var]| -> Option<Vec<Literal>> {
            args.iter().map(|&arg| self.splat(arg).cloned()).collect()
        };
        if matches!(op.class(), Class::Elementwise | Class::Reinterpret) {
            return apply(op, splats(args)?, &[result.with_shape(&[])])
                .ok()?
                .pop();
        }
        let Class::Movement = op.class() else {
            return None;
        };
        // A gather's indices supply no elements.
        let sources = if matches!(op, Op::Gather { .. }) {
            &args[..1]
        } else {
            args
        };
        let mut elements = splats(sources)?;
        let first = elements.pop()?;
        elements
            .iter()
            .all(|element| *element == first)
            .then_some(first)
    }

    fn literal(&mut self, b: &mut Builder, literal: Literal) -> Var {
        if let Some(element) = literal.as_splat() {
            return self.full(b, element, &literal.ty().shape);
        }
        let result = self.share(b, Op::Constant(literal.clone()), &[])[0];
        self.arrays.insert(result, literal);
        result
    }

    /// The one form of a splat: a scalar constant, broadcast.
    fn full(&mut self, b: &mut Builder, element: Literal, shape: &[usize]) -> Var {
        let mut result = self.share(b, Op::Constant(element.clone()), &[])[0];
        if !shape.is_empty() {
            let op = Op::Broadcast {
                shape: shape.into(),
                axes: Default::default(),
            };
            result = self.share(b, op, &[result])[0];
        }
        self.splats.insert(result, element);
        result
    }
}

/// Whether `op` may be replaced by its value, given constant operands.
fn can_fold(op: &Op) -> bool {
    match op.class() {
        Class::Elementwise | Class::Reinterpret | Class::Movement | Class::Sort => true,
        // The sizes of the operands and results do not bound the work in these two.
        Class::Reduction | Class::Contraction => !matches!(op, Op::Pool { .. } | Op::Fft(_)),
        // These have no operands, or mean more than their values.
        Class::Source | Class::Derivative | Class::Control(_) | Class::Host | Class::Collective => {
            false
        }
    }
}

/// An empty axis counts as 1, because it does not shorten the loops over the others.
fn is_small(ty: &Type) -> bool {
    ty.shape
        .iter()
        .fold(1, |count, &size| size.max(1).saturating_mul(count))
        <= SMALL
}
