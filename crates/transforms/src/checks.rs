//! Turns a program's checks into results, which say which check failed first, and with what values.
//!
//! Such a program needs no call to the host. So it runs on any platform, can be exported, and can
//! be batched where the instances take different paths.

use crate::rows::take;
use std::sync::Arc;
use traxel_ir::{
    BinaryOp, Builder, Call, Check, Checkpoint, CompareOp, Control, Custom, DType, Message, Op,
    Pmap, Program, ReduceOp, Result, Scan, Type, Var, While,
};

/// A check, and its operands.
type Raised = (Check, Vec<Var>);

/// What `while` loops do after a failure.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Loops {
    /// On the data that a check refused, they might never end.
    Stop,
    /// Devices that wait for one another must all take the same steps.
    GoOn,
}

impl Loops {
    fn of(program: &Program) -> Loops {
        let talks = |op: &Op| {
            if let Op::Pmap(outer) = op {
                // The results of a map inside another are gathered.
                return outer
                    .body
                    .find(&|op| matches!(op, Op::Pmap(_)).then_some(()));
            }
            matches!(op, Op::Collective { .. }).then_some(())
        };
        if program.find(&talks).is_some() {
            Loops::GoOn
        } else {
            Loops::Stop
        }
    }
}

/// `program` with no check, and one check whose operands follow its results. `None` if it has none.
///
/// Custom derivatives that hold a check are lost.
pub fn checks_as_results(program: &Program) -> Result<Option<(Program, Check)>> {
    let has_any = program.instructions().iter().any(|it| has_checks(&it.op));
    has_any
        .then(|| unchecked(program, Loops::of(program)))
        .transpose()
}

pub(crate) fn has_checks(op: &Op) -> bool {
    op.find(&|op| matches!(op, Op::Check(_)).then_some(()))
        .is_some()
}

/// The program of `op` alone, with its checks moved out of it to the end.
pub(crate) fn checks_after(b: &Builder, op: &Op, args: &[Type]) -> Result<Program> {
    Program::build(args.to_vec(), |inner, params| {
        inner.source = b.source.clone();
        let loops = op.programs().into_iter().map(|it| Loops::of(it)).max();
        let (results, raised) = apply(inner, op, params, loops.unwrap_or(Loops::Stop))?;
        for (check, operands) in raised {
            inner.apply(Op::Check(check), &operands);
        }
        Ok(results)
    })
}

/// A check's operands for the first instance that failed, from those with a row for each.
pub(crate) fn first_failure(b: &mut Builder, rows: &[Var]) -> Vec<Var> {
    let count = b.shape(rows[0])[0];
    if count == 0 {
        return b
            .types(rows)
            .iter()
            .map(|ty| b.scalar(ty.dtype, 0))
            .collect();
    }
    let has_failed = b.compare_scalar(CompareOp::Ne, rows[0], 0);
    let numbers = b.iota(DType::I32, &[count], 0);
    let last = b.full_like(numbers, count - 1);
    let failures = b.select(has_failed, numbers, last);
    let first = b.reduce(ReduceOp::Min, failures, &[0]);
    let first = b.reshape(first, &[1]);
    rows.iter().map(|&x| take(b, x, 0, first)).collect()
}

/// The first failure so far.
struct Report {
    code: Var,
    /// Equal messages are kept once, as those of a model's layers are.
    messages: Vec<(Message, Vec<Var>)>,
}

impl Report {
    fn add(&mut self, b: &mut Builder, (check, operands): Raised) {
        let is_first = b.compare_scalar(CompareOp::Eq, self.code, 0);
        let mut values = operands[1..].iter().copied();
        for (number, message) in check.0.iter().enumerate() {
            let own: Vec<_> = values.by_ref().take(message.values.len()).collect();
            let is_raised = b.compare_scalar(CompareOp::Eq, operands[0], number + 1);
            let wins = b.binary(BinaryOp::And, is_first, is_raised);
            let index = match self.messages.iter().position(|(known, _)| known == message) {
                Some(index) => {
                    for (kept, new) in self.messages[index].1.iter_mut().zip(own) {
                        *kept = b.select(wins, new, *kept);
                    }
                    index
                }
                None => {
                    self.messages.push((message.clone(), own));
                    self.messages.len() - 1
                }
            };
            let code = b.scalar(DType::I32, index + 1);
            self.code = b.select(wins, code, self.code);
        }
    }
}

fn unchecked(program: &Program, loops: Loops) -> Result<(Program, Check)> {
    let mut b = Builder::new();
    let params = b.params(program.param_types());
    let mut report = Report {
        code: b.scalar(DType::I32, 0),
        messages: Vec::new(),
    };
    let mut results = b.translate(program, params, |b, instruction, args| -> Result<_> {
        let (results, raised) = if let Op::While(loop_) = &instruction.op
            && loops == Loops::Stop
            && !report.messages.is_empty()
        {
            apply(
                b,
                &guarded(loop_)?,
                &[&[report.code], &args[..]].concat(),
                loops,
            )?
        } else {
            apply(b, &instruction.op, &args, loops)?
        };
        for check in raised {
            report.add(b, check);
        }
        Ok(results)
    })?;
    results.push(report.code);
    results.extend(report.messages.iter().flat_map(|(_, values)| values));
    let check = Check(
        report
            .messages
            .into_iter()
            .map(|(message, _)| message)
            .collect(),
    );
    Ok((b.finish(results), check))
}

/// Adds `op` with no check in it. Gives its results, and the checks that stand for those.
fn apply(b: &mut Builder, op: &Op, args: &[Var], loops: Loops) -> Result<(Vec<Var>, Vec<Raised>)> {
    if let Op::Check(check) = op {
        return Ok((Vec::new(), vec![(check.clone(), args.to_vec())]));
    }
    let Some(control) = op.control().filter(|_| has_checks(op)) else {
        return Ok((b.apply(op.clone(), args), Vec::new()));
    };
    let (mut results, check) = match control {
        Control::Cond(branches) => return cond(b, branches, args, loops),
        Control::Scan(it) => scan(b, it, args, loops)?,
        Control::While(it) => while_loop(b, it, args, loops)?,
        Control::Checkpoint(it) => {
            let (body, check) = unchecked(&it.body, loops)?;
            let op = Op::Checkpoint(Checkpoint {
                body: body.into(),
                ..*it
            });
            (b.apply(op, args), check)
        }
        Control::Pmap(it) => {
            let (body, check) = unchecked(&it.body, loops)?;
            let mut results = b.apply(
                Op::Pmap(Pmap {
                    body: body.into(),
                    ..it.clone()
                }),
                args,
            );
            let rows = results.split_off(it.body.results().len());
            results.extend(first_failure(b, &rows));
            (results, check)
        }
        Control::Call(Call { body, .. }) | Control::Custom(Custom { primal: body, .. }) => {
            let (body, check) = unchecked(body, loops)?;
            (b.inline(&body, args), check)
        }
    };
    let operands = results.split_off(results.len() - check.operands().len());
    Ok((results, vec![(check, operands)]))
}

/// The operands of a check that has not failed.
fn passed(b: &mut Builder, check: &Check) -> Vec<Var> {
    check.operands().iter().map(|ty| b.full(ty, 0)).collect()
}

/// A loop's body with one more carry after its others, which end at parameter `end`: the first
/// failure.
fn carrying(
    body: &Program,
    carries: usize,
    end: usize,
    loops: Loops,
) -> Result<(Arc<Program>, Check)> {
    let (step, check) = unchecked(body, loops)?;
    let types = body.param_types();
    let count = check.operands().len();
    let params = [&types[..end], &check.operands(), &types[end..]].concat();
    let body = Program::build(params, |b, params| {
        let earlier = &params[end..end + count];
        let mut results = b.inline(&step, &[&params[..end], &params[end + count..]].concat());
        let later = results.split_off(results.len() - count);
        let has_failed = b.compare_scalar(CompareOp::Ne, earlier[0], 0);
        let first = earlier
            .iter()
            .zip(later)
            .map(|(&old, new)| b.select(has_failed, old, new));
        results.splice(carries..carries, first);
        Ok(results)
    })?;
    Ok((body.into(), check))
}

fn scan(b: &mut Builder, scan: &Scan, args: &[Var], loops: Loops) -> Result<(Vec<Var>, Check)> {
    let end = scan.constants + scan.carries;
    let (body, check) = carrying(&scan.body, scan.carries, end, loops)?;
    let start = passed(b, &check);
    let op = Op::Scan(Scan {
        body,
        carries: scan.carries + start.len(),
        ..*scan
    });
    let mut results = b.apply(op, &[&args[..end], &start, &args[end..]].concat());
    results[scan.carries..].rotate_left(start.len());
    Ok((results, check))
}

fn while_loop(
    b: &mut Builder,
    op: &While,
    args: &[Var],
    loops: Loops,
) -> Result<(Vec<Var>, Check)> {
    if op.cond.instructions().iter().any(|it| has_checks(&it.op)) {
        let (program, check) = unchecked(&with_carried_condition(op)?, loops)?;
        return Ok((b.inline(&program, args), check));
    }
    let (body, check) = carrying(&op.body, args.len() - op.constants, args.len(), loops)?;
    let cond = Program::build(body.param_types(), |b, params| {
        let goes_on = b.inline(&op.cond, &params[..args.len()])[0];
        Ok(vec![match loops {
            Loops::Stop => unless_failed(b, goes_on, params[args.len()]),
            Loops::GoOn => goes_on,
        }])
    })?;
    let args = [args, &passed(b, &check)].concat();
    let op = Op::While(While {
        cond: cond.into(),
        body,
        constants: op.constants,
    });
    Ok((b.apply(op, &args), check))
}

fn unless_failed(b: &mut Builder, goes_on: Var, code: Var) -> Var {
    let is_well = b.compare_scalar(CompareOp::Eq, code, 0);
    b.binary(BinaryOp::And, goes_on, is_well)
}

/// The loop `op`, with a check's code before its operands. It takes no step if that check failed.
fn guarded(op: &While) -> Result<Op> {
    let types = [vec![Type::new(DType::I32, &[])], op.cond.param_types()].concat();
    let cond = Program::build(types.clone(), |b, params| {
        let goes_on = b.inline(&op.cond, &params[1..])[0];
        Ok(vec![unless_failed(b, goes_on, params[0])])
    })?;
    let body = Program::build(types, |b, params| Ok(b.inline(&op.body, &params[1..])))?;
    Ok(Op::While(While {
        cond: cond.into(),
        body: body.into(),
        constants: op.constants + 1,
    }))
}

/// The loop `op`, with its condition computed before it and at the end of each step.
fn with_carried_condition(op: &While) -> Result<Program> {
    let While {
        ref cond,
        ref body,
        constants,
    } = *op;
    let count = cond.params().len();
    let types = [cond.param_types(), cond.result_types()].concat();
    let carried = Program::build(types.clone(), |_, params| Ok(vec![params[count]]))?;
    let step = Program::build(types, |b, params| {
        let next = b.inline(body, &params[..count]);
        let goes_on = b.inline(cond, &[&params[..constants], &next].concat());
        Ok([next, goes_on].concat())
    })?;
    Program::build(cond.param_types(), |b, params| {
        let args = [params, &b.inline(cond, params)].concat();
        let op = Op::While(While {
            cond: carried.into(),
            body: step.into(),
            constants,
        });
        let mut results = b.apply(op, &args);
        results.pop();
        Ok(results)
    })
}

/// Each branch gives the operands of every branch's check, and only its own can have failed.
fn cond(
    b: &mut Builder,
    branches: &[Arc<Program>],
    args: &[Var],
    loops: Loops,
) -> Result<(Vec<Var>, Vec<Raised>)> {
    let count = branches[0].results().len();
    let all = branches
        .iter()
        .map(|branch| unchecked(branch, loops))
        .collect::<Result<Vec<_>>>()?;
    let padded = |(taken, (branch, _)): (usize, &(Program, Check))| {
        let program = Program::build(branch.param_types(), |b, params| {
            let mut results = b.inline(branch, params);
            let own = results.split_off(count);
            for (index, (_, check)) in all.iter().enumerate() {
                results.extend(if index == taken {
                    own.clone()
                } else {
                    passed(b, check)
                });
            }
            Ok(results)
        });
        program.map(Arc::new)
    };
    let op = Op::Cond(all.iter().enumerate().map(padded).collect::<Result<_>>()?);
    let mut results = b.apply(op, args);
    let mut rest = results.split_off(count).into_iter();
    let raised = all.into_iter().map(|(_, check)| {
        let operands = rest.by_ref().take(check.operands().len()).collect();
        (check, operands)
    });
    Ok((results, raised.collect()))
}
