//! Decides, for a known value that the unknown part needs, between keeping it and making it again.
//!
//! A value is made again when that takes next to no time and what it is made from is no larger.
//! So is one that a few ops make from far smaller arrays, as an outer sum's `exp` is.

use super::{Parts, Value};
use traxel_ir::{BinaryOp, Class, Instruction, Op, UnaryOp, Var};

/// An expansion has at least this many times the elements of each array that it is made from, and
/// enough of them that storing it takes time.
const LEAST_GROWTH: usize = 4;
const LEAST_ELEMENTS: usize = 1 << 12;
/// The most ops, and so the most arrays, that it is made by.
const MOST_OPS: usize = 6;

impl Parts {
    pub(super) fn apply_known(&mut self, op: Op, args: &[Var]) -> Vec<Var> {
        let gate = self.gate(&op, args);
        let expansion = self.expansion(&op, args);
        let is_rebuilt = gate.is_some() || expansion.is_some() || self.is_cheap(&op, args);
        let cheap = is_rebuilt.then(|| op.clone());
        let is_gate = matches!(op, Op::Unary(UnaryOp::Tanh | UnaryOp::Logistic));
        let results = self.known.apply(op, args);
        if let Some(gate) = gate.or_else(|| is_gate.then(|| results[0])) {
            self.gates.insert(results[0], gate);
        }
        if let Some(ops) = expansion {
            self.expansions.insert(results[0], ops);
        }
        if let Some(op) = cheap {
            let source = self.known.source.clone();
            let recipe = Instruction {
                op,
                args: args.into(),
                results: results[..].into(),
                source,
            };
            self.recipes.insert(results[0], recipe);
        }
        results
    }

    /// The `tanh` or logistic that this is a polynomial of, as their slopes are. A recurrent
    /// network would otherwise stack each gate and its slope too.
    fn gate(&self, op: &Op, args: &[Var]) -> Option<Var> {
        if !matches!(
            op,
            Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul)
        ) {
            return None;
        }
        let gate = *args.iter().find_map(|x| self.gates.get(x))?;
        let suits = |x: &Var| self.gates.get(x) == Some(&gate) || self.known.constant(*x).is_some();
        args.iter().all(suits).then_some(gate)
    }

    /// How many elementwise ops make this from broadcasts alone, if those are few.
    fn expansion(&self, op: &Op, args: &[Var]) -> Option<usize> {
        let first = self.known.ty(*args.first()?);
        if !first.dtype.is_float() {
            return None;
        }
        if let Op::Broadcast { shape, .. } = op {
            let least = LEAST_ELEMENTS.max(first.count().saturating_mul(LEAST_GROWTH));
            return (shape.iter().product::<usize>() >= least).then_some(0);
        }
        // A second computation may round a product and a sum as one, and so differ from the first.
        // That matters where the result is compared with its own maximum, or shifted by it.
        let is_sum = matches!(op, Op::Binary(BinaryOp::Add | BinaryOp::Sub));
        let is_arithmetic =
            matches!(op.class(), Class::Elementwise) && !matches!(op, Op::Compare(_));
        if !is_arithmetic || is_sum && args.iter().any(|&x| self.may_be_product(x)) {
            return None;
        }
        let before = args.iter().map(|x| self.expansions.get(x).copied());
        let ops = before.sum::<Option<usize>>()? + 1;
        (ops <= MOST_OPS).then_some(ops)
    }

    /// A function of one operand can end in a product too.
    fn may_be_product(&self, x: Var) -> bool {
        matches!(
            self.known.origin(x).map(|it| it.0),
            Some(Op::Binary(BinaryOp::Mul | BinaryOp::Div) | Op::Unary(_) | Op::Convert(_))
        )
    }

    fn is_cheap(&self, op: &Op, args: &[Var]) -> bool {
        let width = |x: Var| self.known.ty(x).dtype.size();
        let repeats = |x: Var| {
            let op = self.recipes.get(&x).map(|recipe| &recipe.op);
            matches!(op, Some(Op::Broadcast { .. } | Op::Iota { .. }))
        };
        if let Op::Convert(dtype) = op {
            return dtype.size() >= width(args[0]);
        }
        // One-hot masks, such as a pool's, come back from their indices.
        if let Op::Compare(_) = op {
            let whole: usize = args
                .iter()
                .filter(|&&x| !repeats(x))
                .map(|&x| width(x))
                .sum();
            return whole <= 1;
        }
        op.properties().is_cheap_to_rebuild
    }

    /// What stands for `value` in the unknown part.
    pub(super) fn import(&mut self, value: Value) -> Var {
        let wanted = match value {
            Value::Known(var) => var,
            Value::Unknown(var) => return var,
        };
        let mut pending = vec![wanted];
        while let Some(var) = pending.pop() {
            if self.imported.contains_key(&var) {
                continue;
            }
            let copy = if let Some(recipe) = self.recipes.get(&var) {
                if let Some(&arg) = recipe.args.iter().find(|x| !self.imported.contains_key(x)) {
                    pending.extend([var, arg]);
                    continue;
                }
                let args: Vec<_> = recipe.args.iter().map(|arg| self.imported[arg]).collect();
                let user = std::mem::replace(&mut self.unknown.source, recipe.source.clone());
                let copy = self.unknown.emit(recipe.op.clone(), &args);
                self.unknown.source = user;
                copy
            } else {
                self.residuals.push(var);
                self.unknown.param(self.known.ty(var).clone())
            };
            self.imported.insert(var, copy);
        }
        self.imported[&wanted]
    }
}
