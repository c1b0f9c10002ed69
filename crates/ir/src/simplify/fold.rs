//! The forward pass: each instruction becomes a constant, an earlier value, or a simpler op.

use crate::interpret::apply;
use crate::{Builder, Literal, Op, Program, Type, Var, Vars, infer};
use std::collections::HashMap;
use std::convert::Infallible;

/// The most elements in an array that folding reads or makes, splats aside.
const SMALL: usize = 16;

pub(super) fn fold(program: &Program) -> Program {
    let (mut b, mut folder) = (Builder::new(), Folder::default());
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
        let results = self.made.entry((op, args.into())).or_insert_with_key(|(op, _)| {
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
        let (elementwise, moves) = match op {
            Op::Constant(literal) => return Some(vec![self.literal(b, literal.clone())]),
            Op::Iota { ty, .. } => {
                // It stays an iota, but what is computed from it can fold.
                let value =
                    is_small(ty).then(|| apply(op, Vec::new(), std::slice::from_ref(ty)))?;
                let results = self.share(b, op.clone(), args);
                self.arrays.insert(results[0], value.ok()?.remove(0));
                return Some(results);
            }
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select => (true, 0),
            Op::Convert(_) | Op::Bitcast(_) | Op::Complex | Op::Real | Op::Imag => (true, 0),
            Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_) | Op::Reverse(_) => (false, 1),
            Op::Slice(_) | Op::Gather { .. } => (false, 1),
            Op::Pad(_) | Op::Concat(_) => (false, args.len()),
            Op::Scatter { .. } | Op::Reduce { .. } | Op::Sort(_) | Op::Dot(_) | Op::Conv(_) => {
                (false, 0)
            }
            // The sizes of the operands and results do not bound the work in these.
            Op::Pool { .. } | Op::Scan(_) | Op::While(_) | Op::Cond(_) | Op::Call(_) => {
                return None;
            }
            // These mean more than their values.
            Op::StopGradient | Op::Checkpoint(_) | Op::Custom(_) | Op::CustomLinear(_) => {
                return None;
            }
            Op::Fft(_)
            | Op::Host(_)
            | Op::Callback(_)
            | Op::Check(_)
            | Op::Pmap(_)
            | Op::Collective { .. } => {
                return None;
            }
        };
        if !self.splats.contains_key(&args[0]) && !self.arrays.contains_key(&args[0]) {
            return None;
        }
        let types = infer(op, &args.iter().map(|&arg| b.ty(arg)).collect::<Vec<_>>()).ok()?;

        // The first `moves` operands supply every element of the result.
        let splats = |args: &[Var]| -> Option<Vec<Literal>> {
            args.iter().map(|&arg| self.splat(arg).cloned()).collect()
        };
        let element = if elementwise {
            splats(args).and_then(|args| apply(op, args, &[types[0].with_shape(&[])]).ok()?.pop())
        } else {
            splats(&args[..moves])
                .filter(|all| all.iter().all(|x| *x == all[0]))
                .and_then(|mut all| all.pop())
        };
        if let Some(element) = element {
            return Some(vec![self.full(b, element, &types[0].shape)]);
        }

        if !args.iter().map(|&arg| b.ty(arg)).chain(&types).all(is_small) {
            return None;
        }
        let value = |&arg: &Var| {
            let (ty, splat) = (b.ty(arg).clone(), self.splat(arg));
            let spread =
                splat.map(|x| Literal::from_bytes(ty.clone(), x.bytes().repeat(ty.count())));
            spread.or_else(|| self.arrays.get(&arg).cloned())
        };
        let results = apply(op, args.iter().map(value).collect::<Option<_>>()?, &types).ok()?;
        Some(results.into_iter().map(|result| self.literal(b, result)).collect())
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
            let op = Op::Broadcast { shape: shape.into(), axes: Default::default() };
            result = self.share(b, op, &[result])[0];
        }
        self.splats.insert(result, element);
        result
    }
}

/// An empty axis counts as 1, because it does not shorten the loops over the others.
fn is_small(ty: &Type) -> bool {
    ty.shape.iter().fold(1, |count, &size| size.max(1).saturating_mul(count)) <= SMALL
}
