//! Decides, for a known value that the unknown part needs, between keeping it and making it again.
//!
//! A value is made again when that takes next to no time and what it is made from is no larger.

use super::{Parts, Value};
use traxel_ir::{BinaryOp, Instruction, Op, UnaryOp, Var};

impl Parts {
    pub(super) fn apply_known(&mut self, op: Op, args: &[Var]) -> Vec<Var> {
        let gate = self.gate(&op, args);
        let cheap = (gate.is_some() || self.is_cheap(&op, args)).then(|| op.clone());
        let is_gate = matches!(op, Op::Unary(UnaryOp::Tanh | UnaryOp::Logistic));
        let results = self.known.apply(op, args);
        if let Some(gate) = gate.or_else(|| is_gate.then(|| results[0])) {
            self.gates.insert(results[0], gate);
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
