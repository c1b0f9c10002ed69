//! Splits loops. A scan stacks only those residuals that change from step to step.

use super::{Parts, Split, Value, knowns, merge, split, unknowns, without_effects};
use crate::flags::{count, include, pick, present, spread};
use std::convert::Infallible;
use std::ops::Range;
use traxel_ir::{Control, Op, Program, Result, Scan, Var, While, prune};

/// Splits a loop's body. A carry is unknown from the start if it ever becomes so.
fn split_loop(body: &Program, unknown: &mut [bool], carries: Range<usize>) -> Result<Split> {
    loop {
        let parts = split(body, unknown, &unknown[carries.clone()])?;
        if !include(&mut unknown[carries.clone()], &parts.unknown_results) {
            return Ok(parts);
        }
    }
}

impl Parts {
    pub(super) fn scan(&mut self, scan: &Scan, args: &[Value]) -> Result<Vec<Value>> {
        let mut unknown = unknowns(args);
        let carried = scan.constants..scan.constants + scan.carries;
        let body = split_loop(&scan.body, &mut unknown, carried.clone())?;
        let constants = count(&unknown[..scan.constants], false);
        let carries = count(&unknown[carried], false);
        let unknown_constants = scan.constants - constants;
        let unknown_carries = scan.carries - carries;
        let operands = knowns(&pick(args, &unknown, false));

        // Each residual comes from the first of these that has it: a computation ahead of the
        // loop, the rows that go in, the rows that come out, or a new stack.
        let hoisted = self.hoist(&body, &operands, constants, carries)?;
        let xs = body.residuals_among(&body.known.params()[constants + carries..]);
        let ys = body.residuals_among(&body.known.results()[carries..body.known_results()]);
        let stacked: Vec<_> = (0..body.residuals)
            .map(|i| hoisted[i].is_none() && xs[i].or(ys[i]).is_none())
            .collect();
        let known_scan = Scan {
            body: body.known_with(&stacked)?.into(),
            constants,
            carries,
            ..*scan
        };
        let known = self.known.apply(Op::Scan(known_scan), &operands);
        let mut stacks = known[body.known_results()..].iter().copied();
        let rows = (0..body.residuals).filter(|&i| hoisted[i].is_none());
        let rows = rows.filter_map(|i| match (xs[i], ys[i]) {
            (Some(x), _) => Some(operands[constants + carries + x]),
            (None, Some(y)) => Some(known[carries + y]),
            (None, None) => stacks.next(),
        });

        let invariant = present(&hoisted);
        let types = body.unknown.param_types();
        let (residuals, own) = types.split_at(body.residuals);
        let [before, after] = [true, false].map(|flag| pick(residuals, &invariant, flag));
        let unknown_body = Program::build([&before, own, &after].concat(), |b, params| {
            let (before, rest) = params.split_at(before.len());
            let (own, after) = rest.split_at(own.len());
            let mut sides = [after.iter(), before.iter()];
            let residuals = invariant
                .iter()
                .filter_map(|&flag| sides[usize::from(flag)].next());
            Ok(b.inline(
                &body.unknown,
                &residuals.chain(own).copied().collect::<Vec<_>>(),
            ))
        })?;
        let op = Op::Scan(Scan {
            body: unknown_body.into(),
            constants: before.len() + unknown_constants,
            carries: unknown_carries,
            ..*scan
        });
        let operands = hoisted.iter().flatten().copied().map(Value::Known);
        let operands = operands
            .chain(pick(args, &unknown, true))
            .chain(rows.map(Value::Known));
        let unknown = self.apply_unknown(op, &operands.collect::<Vec<_>>());
        Ok(merge(&body.unknown_results, known, unknown))
    }

    /// Computes, ahead of a scan, the residuals that are the same at every step.
    fn hoist(
        &mut self,
        body: &Split,
        operands: &[Var],
        constants: usize,
        carries: usize,
    ) -> Result<Vec<Option<Var>>> {
        let params = body.known.params();
        let results = body.known.results();
        let changes = |i: usize| match i.checked_sub(constants) {
            None => false,
            Some(carry) => carry >= carries || results[carry] != params[i],
        };
        let varying: Vec<_> = (0..params.len()).map(changes).collect();
        let mut wanted: Vec<_> = affected(&body.known, &varying)
            .iter()
            .map(|flag| !flag)
            .collect();
        wanted[..body.known_results()].fill(false);

        let (ahead, used) = prune(&without_effects(&body.known)?, &wanted);
        let args = (0..params.len()).filter(|&i| used[i]).map(|i| {
            // The wanted values do not depend on a varying operand, so anything can stand for it.
            Value::Known(if varying[i] {
                self.known.full(body.known.ty(params[i]), 0)
            } else {
                operands[i]
            })
        });
        let args = args.collect();
        let values = knowns(&self.run(&ahead, args)?);
        Ok(spread(values, &wanted[body.known_results()..]))
    }

    /// The number of steps is not known ahead, so nothing can be stacked: the unknown part runs
    /// the whole loop again. That cannot be transposed, which matters only if its results are used.
    pub(super) fn while_loop(&mut self, loop_: &While, args: &[Value]) -> Result<Vec<Value>> {
        let mut unknown = unknowns(args);
        let body = split_loop(&loop_.body, &mut unknown, loop_.constants..args.len())?;
        let cond = split(&loop_.cond, &unknown, &[])?;
        let whole = self.defer(&Op::While(loop_.clone()), args)?;
        if cond.unknown_results[0] {
            return Ok(whole);
        }
        let op = Op::While(While {
            cond: cond.known_alone()?.into(),
            body: body.known_alone()?.into(),
            constants: count(&unknown[..loop_.constants], false),
        });
        let mut known = self
            .known
            .apply(op, &knowns(&pick(args, &unknown, false)))
            .into_iter();
        let result = |(whole, &unknown): (Value, &bool)| {
            if unknown {
                Some(whole)
            } else {
                known.next().map(Value::Known)
            }
        };
        Ok(whole
            .into_iter()
            .zip(&body.unknown_results)
            .filter_map(result)
            .collect())
    }
}

/// Which of `program`'s results may depend on the flagged parameters.
fn affected(program: &Program, params: &[bool]) -> Vec<bool> {
    let Ok(results) = program.evaluate(params.iter().copied(), |instruction, mut args| {
        Ok::<_, Infallible>(match instruction.op.control() {
            Some(Control::Scan(scan)) => loop {
                let mut results = affected(&scan.body, &args);
                let carries = &mut args[scan.constants..][..scan.carries];
                if !include(carries, &results) {
                    include(&mut results, carries);
                    break results;
                }
            },
            Some(Control::Cond(branches)) => {
                let mut results = vec![args[0]; instruction.results.len()];
                for branch in branches {
                    include(&mut results, &affected(branch, &args[1..]));
                }
                results
            }
            Some(Control::Checkpoint(checkpoint)) => affected(&checkpoint.body, &args),
            Some(Control::While(_) | Control::Call(_) | Control::Custom(_) | Control::Pmap(_))
            | None => vec![args.contains(&true); instruction.results.len()],
        })
    });
    results
}
