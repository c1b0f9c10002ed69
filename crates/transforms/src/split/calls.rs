//! Splits the ops that run a program once: branches, checkpoints and maps over devices.

use super::{Parts, Split, Value, knowns, merge, split, unknowns, without_effects};
use crate::flags::{keep_results, pick};
use std::collections::HashMap;
use std::sync::Arc;
use traxel_ir::{Checkpoint, Op, Pmap, Program, Result, Type, prune};

impl Split {
    /// The known part with no residuals.
    pub(super) fn known_alone(&self) -> Result<Program> {
        self.known_with(&vec![false; self.residuals])
    }

    /// The known part with the flagged residuals.
    pub(super) fn known_with(&self, residuals: &[bool]) -> Result<Program> {
        keep_results(
            &self.known,
            &[&vec![true; self.known_results()], residuals].concat(),
        )
    }
}

/// Where a branch's residual is kept.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Slot {
    /// It is this known operand.
    Operand(usize),
    /// It is the branch's `n`th residual of this type. Only one branch runs, so they share these.
    Result(Type, usize),
}

fn slots(branch: &Split) -> Vec<Slot> {
    let mut taken = HashMap::new();
    let slot = |(operand, ty): (Option<usize>, Type)| {
        if let Some(operand) = operand {
            return Slot::Operand(operand);
        }
        let n = taken.entry(ty.clone()).and_modify(|n| *n += 1).or_insert(0);
        Slot::Result(ty, *n)
    };
    branch
        .forwarded()
        .into_iter()
        .zip(branch.unknown.param_types())
        .map(slot)
        .collect()
}

impl Parts {
    pub(super) fn cond(&mut self, branches: &[Arc<Program>], args: &[Value]) -> Result<Vec<Value>> {
        let index = args[0];
        let unknown = unknowns(&args[1..]);
        if let Value::Unknown(_) = index {
            return self.defer(&Op::Cond(branches.to_vec()), args);
        }
        let mut results = Vec::new();
        let mut parts = Vec::new();
        for branch in branches {
            let part = split(branch, &unknown, &results)?;
            results.clone_from(&part.unknown_results);
            parts.push(part);
        }
        for (part, branch) in parts.iter_mut().zip(branches) {
            if part.unknown_results != results {
                *part = split(branch, &unknown, &results)?;
            }
        }

        let own_slots: Vec<_> = parts.iter().map(slots).collect();
        let mut all_slots = Vec::new();
        let mut places = HashMap::new();
        for slot in own_slots.iter().flatten() {
            places.entry(slot).or_insert_with(|| {
                all_slots.push(slot);
                all_slots.len() - 1
            });
        }

        let known_branches = parts.iter().zip(&own_slots).map(|(part, own)| {
            let branch = Program::build(part.known.param_types(), |b, params| {
                let mut results = b.inline(&part.known, params);
                let filled: HashMap<_, _> = own
                    .iter()
                    .zip(results.split_off(part.known_results()))
                    .collect();
                for &slot in &all_slots {
                    if let Slot::Result(ty, _) = slot {
                        results.push(filled.get(slot).copied().unwrap_or_else(|| b.full(ty, 0)));
                    }
                }
                Ok(results)
            });
            branch.map(Arc::new)
        });
        let operands = knowns(args);
        let known = self
            .known
            .apply(Op::Cond(known_branches.collect::<Result<_>>()?), &operands);
        let mut computed = known[parts[0].known_results()..].iter().copied();
        let residuals = all_slots.iter().filter_map(|slot| match slot {
            Slot::Operand(i) => Some(operands[1 + i]),
            Slot::Result(..) => computed.next(),
        });
        let residuals: Vec<_> = residuals.collect();

        let unknown_branches = parts.iter().zip(&own_slots).map(|(part, own)| {
            let types = [
                &self.known.types(&residuals),
                &part.unknown.param_types()[own.len()..],
            ];
            let branch = Program::build(types.concat(), |b, params| {
                let own = own.iter().map(|slot| &params[places[slot]]);
                let args: Vec<_> = own.chain(&params[residuals.len()..]).copied().collect();
                Ok(b.inline(&part.unknown, &args))
            });
            branch.map(Arc::new)
        });
        let op = Op::Cond(unknown_branches.collect::<Result<_>>()?);
        let residuals = residuals.into_iter().map(Value::Known).collect();
        let operands = [vec![index], residuals, pick(&args[1..], &unknown, true)].concat();
        Ok(merge(&results, known, self.apply_unknown(op, &operands)))
    }

    /// The unknown part gets the known operands, and computes its residuals from them.
    pub(super) fn checkpoint(&mut self, op: &Checkpoint, args: &[Value]) -> Result<Vec<Value>> {
        let unknown = unknowns(args);
        let body = split(&op.body, &unknown, &[])?;
        let first = Checkpoint {
            body: body.known_alone()?.into(),
            ..*op
        };
        let known = self.known.apply(Op::Checkpoint(first), &knowns(args));

        let again = Program::build(op.body.param_types(), |b, params| {
            let known = b.inline(
                &without_effects(&body.known)?,
                &pick(params, &unknown, false),
            );
            let args = [
                &known[body.known_results()..],
                &pick(params, &unknown, true),
            ]
            .concat();
            Ok(b.inline(&body.unknown, &args))
        })?;
        let (again, used) = prune(&again, &vec![true; again.results().len()]);
        let second = Op::Checkpoint(Checkpoint {
            body: again.into(),
            recomputed: true,
        });
        let unknown = self.apply_unknown(second, &pick(args, &used, true));
        Ok(merge(&body.unknown_results, known, unknown))
    }

    pub(super) fn pmap(&mut self, pmap: &Pmap, args: &[Value]) -> Result<Vec<Value>> {
        let unknown = unknowns(args);
        let body = split(&pmap.body, &unknown, &[])?;
        let map = |body: Program, mapped| {
            Op::Pmap(Pmap {
                body: body.into(),
                mapped,
                ..pmap.clone()
            })
        };

        let operands = knowns(args);
        let mapped = pick(&pmap.mapped, &unknown, false);
        let forwarded = body.forwarded();
        let computed: Vec<_> = forwarded.iter().map(Option::is_none).collect();
        let known = self
            .known
            .apply(map(body.known_with(&computed)?, mapped.clone()), &operands);

        let mut computed = known[body.known_results()..].iter();
        let residuals = forwarded.iter().filter_map(|operand| match *operand {
            Some(i) => Some((Value::Known(operands[i]), mapped[i])),
            None => computed.next().map(|&rows| (Value::Known(rows), true)),
        });
        let own = pick(args, &unknown, true)
            .into_iter()
            .zip(pick(&pmap.mapped, &unknown, true));
        let (operands, mapped): (Vec<_>, _) = residuals.chain(own).unzip();
        let unknown = self.apply_unknown(map(body.unknown, mapped), &operands);
        Ok(merge(&body.unknown_results, known, unknown))
    }
}
