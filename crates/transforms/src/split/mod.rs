//! Partial evaluation: parts a derivative into what the primal values determine, the *known*
//! part, and what needs tangents too. Values that pass from one to the other are *residuals*.

mod calls;
mod loops;
mod rebuild;

use crate::flags::include;
use std::collections::HashMap;
use traxel_ir::{
    Builder, Call, CallKind, Control, Custom, Instruction, Op, Program, Result, Rule, Var,
};

/// A program in two parts.
pub(crate) struct Split {
    /// `(known params...) -> (known results..., residuals...)`. It has all the effects.
    pub(crate) known: Program,
    /// `(residuals..., unknown params...) -> (unknown results...)`.
    pub(crate) unknown: Program,
    /// Which of the original's results are unknown.
    pub(crate) unknown_results: Vec<bool>,
    /// How many residuals there are.
    pub(crate) residuals: usize,
}

impl Split {
    fn known_results(&self) -> usize {
        self.known.results().len() - self.residuals
    }

    /// For each residual, its place in `vars`, which are values of the known part.
    fn residuals_among(&self, vars: &[Var]) -> Vec<Option<usize>> {
        let places: HashMap<_, _> = vars.iter().zip(0..).collect();
        let residuals = &self.known.results()[self.known_results()..];
        residuals
            .iter()
            .map(|residual| places.get(residual).copied())
            .collect()
    }

    /// For each residual, which known parameter it is. The caller has those already.
    fn forwarded(&self) -> Vec<Option<usize>> {
        self.residuals_among(self.known.params())
    }
}

/// Splits `program`, given which parameters are unknown. The results in `forced` come from the
/// unknown part even if they are known.
pub(crate) fn split(program: &Program, unknown: &[bool], forced: &[bool]) -> Result<Split> {
    let mut parts = Parts::default();
    let params = program
        .param_types()
        .into_iter()
        .zip(unknown)
        .map(|(ty, &unknown)| {
            if unknown {
                Value::Unknown(parts.unknown.param(ty))
            } else {
                Value::Known(parts.known.param(ty))
            }
        });
    let params = params.collect();
    let results = parts.run(program, params)?;

    let mut unknown_results = unknowns(&results);
    include(&mut unknown_results, forced);
    let mut known = Vec::new();
    let mut unknown = Vec::new();
    for (&result, &is_unknown) in results.iter().zip(&unknown_results) {
        match result {
            Value::Known(var) if !is_unknown => known.push(var),
            _ => unknown.push(parts.import(result)),
        }
    }
    let residuals = parts.residuals.len();
    Ok(Split {
        known: parts.known.finish([known, parts.residuals].concat()),
        unknown: parts.unknown.finish_rotated(unknown, residuals),
        unknown_results,
        residuals,
    })
}

/// A value of one of the two parts.
#[derive(Clone, Copy)]
enum Value {
    Known(Var),
    Unknown(Var),
}

fn unknowns(values: &[Value]) -> Vec<bool> {
    values
        .iter()
        .map(|value| matches!(value, Value::Unknown(_)))
        .collect()
}

/// The known values among `values`.
fn knowns(values: &[Value]) -> Vec<Var> {
    let known = |value: &Value| {
        if let Value::Known(var) = *value {
            Some(var)
        } else {
            None
        }
    };
    values.iter().filter_map(known).collect()
}

/// The results of an op that was split, back in their order. Residuals after `known` are ignored.
fn merge(unknown_results: &[bool], known: Vec<Var>, unknown: Vec<Var>) -> Vec<Value> {
    let mut known = known.into_iter().map(Value::Known);
    let mut unknown = unknown.into_iter().map(Value::Unknown);
    let next = |&is_unknown: &bool| {
        if is_unknown {
            unknown.next()
        } else {
            known.next()
        }
    };
    unknown_results.iter().filter_map(next).collect()
}

/// The two parts, under construction.
#[derive(Default)]
struct Parts {
    known: Builder,
    unknown: Builder,
    residuals: Vec<Var>,
    /// What stands for a known value in the unknown part.
    imported: HashMap<Var, Var>,
    /// How to make a known value again, where that is cheaper than keeping it.
    recipes: HashMap<Var, Instruction>,
    /// For a known value that comes from one `tanh` or logistic alone, that function's result.
    gates: HashMap<Var, Var>,
    /// For a known value that is made from broadcasts alone, the number of ops that make it.
    expansions: HashMap<Var, usize>,
}

impl Parts {
    fn run(&mut self, program: &Program, args: Vec<Value>) -> Result<Vec<Value>> {
        let outer = self.known.source.clone();
        let results = program.evaluate(args, |instruction, args| {
            let source = instruction.source.or(&outer);
            self.known.source = source.clone();
            self.unknown.source = source.clone();
            self.rule(&instruction.op, &args)
                .map_err(|error| error.at(source))
        });
        self.known.source = outer.clone();
        self.unknown.source = outer;
        results
    }

    fn rule(&mut self, op: &Op, args: &[Value]) -> Result<Vec<Value>> {
        let known = knowns(args);
        if known.len() == args.len() {
            let results = if let Op::CustomLinear(linear) = op
                && linear.forward.is_none()
            {
                // Tangents that are known are zeros, and this op cannot run.
                linear
                    .results
                    .iter()
                    .map(|ty| self.known.full(ty, 0))
                    .collect()
            } else {
                self.apply_known(op.clone(), &known)
            };
            return Ok(results.into_iter().map(Value::Known).collect());
        }
        // Reverse mode never computes the tangents that these would be shown.
        if let Op::Callback(_) | Op::Check(_) = op {
            return Ok(Vec::new());
        }
        let Some(control) = op.control() else {
            return self.defer(op, args);
        };
        match control {
            Control::Scan(scan) => self.scan(scan, args),
            Control::While(loop_) => self.while_loop(loop_, args),
            Control::Cond(branches) => self.cond(branches, args),
            Control::Checkpoint(checkpoint) => self.checkpoint(checkpoint, args),
            Control::Pmap(pmap) => self.pmap(pmap, args),
            // A rule has called this function on tangents, so it is its body that is transposed.
            Control::Custom(custom) => self.run(&custom.primal, args.to_vec()),
            // It is linear in either factor, if its groups and the other factor are known.
            Control::Call(Call {
                kind: CallKind::Ragged(_),
                ..
            }) if knowns(args).len() == 2 && knowns(&args[..1]).len() == 1 => self.defer(op, args),
            Control::Call(call) => match call.kind.linear() {
                Some((count, _)) if knowns(&args[..count]).len() == count => self.defer(op, args),
                _ => self.run(&call.body, args.to_vec()),
            },
        }
    }

    /// Leaves the whole of an op to the unknown part.
    fn defer(&mut self, op: &Op, args: &[Value]) -> Result<Vec<Value>> {
        let op = op.map_programs(without_effects)?;
        Ok(self
            .apply_unknown(op, args)
            .into_iter()
            .map(Value::Unknown)
            .collect())
    }

    fn apply_unknown(&mut self, op: Op, args: &[Value]) -> Vec<Var> {
        let args: Vec<_> = args.iter().map(|&arg| self.import(arg)).collect();
        self.unknown.apply(op, &args)
    }
}

/// A program's copy for computing its values a second time, without calling the host again.
pub fn without_effects(program: &Program) -> Result<Program> {
    if !program.has_effects() {
        return Ok(program.clone());
    }
    program.rewrite(&mut |b, op, args| {
        if let Op::Callback(_) | Op::Check(_) = op {
            return Ok(Some(Vec::new()));
        }
        let Op::Custom(custom) = op else {
            return Ok(None);
        };
        let rule = custom.jvp.clone();
        let jvp = Rule::new(move || without_effects(&*rule.get()?));
        Ok(Some(b.apply(
            Op::Custom(Custom {
                jvp,
                ..custom.clone()
            }),
            args,
        )))
    })
}
