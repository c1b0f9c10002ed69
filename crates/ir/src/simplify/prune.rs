//! Dead code removal: copies what [`liveness`](super::liveness) finds to be needed.

use super::liveness::{Frame, analyse};
use crate::{Builder, Call, Checkpoint, Control, Custom, Op, Pmap, Program, Scan, Var, While};
use std::sync::Arc;

/// The program that gives only the flagged results, and which parameters it still takes. Effects
/// stay. Panics unless there is a flag for each result.
pub fn prune(program: &Program, keep_results: &[bool]) -> (Program, Vec<bool>) {
    assert_eq!(
        keep_results.len(),
        program.results().len(),
        "a flag for each result"
    );
    let (frame, live) = analyse(program, &kept(program.results(), keep_results));
    let params = flags(&frame, &live, program.params());
    (copy(&frame, &live, &params, keep_results), params)
}

/// `program` with the same signature, and only what its results and effects need.
pub fn remove_dead_code(program: &Program) -> Program {
    let (frame, live) = analyse(program, program.results());
    copy(
        &frame,
        &live,
        &vec![true; program.params().len()],
        &vec![true; program.results().len()],
    )
}

fn kept<T: Copy>(items: &[T], keep: &[bool]) -> Vec<T> {
    items
        .iter()
        .zip(keep)
        .filter(|(_, keep)| **keep)
        .map(|(item, _)| *item)
        .collect()
}

fn count(flags: &[bool]) -> usize {
    flags.iter().filter(|&&flag| flag).count()
}

fn flags(frame: &Frame, live: &[bool], vars: &[Var]) -> Vec<bool> {
    vars.iter().map(|&var| live[frame.value(var)]).collect()
}

fn copy(frame: &Frame, live: &[bool], keep_params: &[bool], keep_results: &[bool]) -> Program {
    let program = frame.program;
    let mut b = Builder::new();
    let mut copies = vec![None; program.var_count()];
    let read = |copies: &[Option<Var>], vars: Vec<Var>| -> Vec<Var> {
        vars.iter()
            .map(|var| copies[var.index()].expect("what is live uses what is live"))
            .collect()
    };
    for param in kept(program.params(), keep_params) {
        copies[param.index()] = Some(b.param(program.ty(param).clone()));
    }
    for (number, instruction) in program.instructions().iter().enumerate() {
        if live[frame.instruction(number)] {
            let results = flags(frame, live, &instruction.results);
            let (op, keep_args) = narrow(&instruction.op, &frame.nested[number], live, &results);
            let args = match keep_args {
                Some(keep) => kept(&instruction.args, &keep),
                None => instruction.args.to_vec(),
            };
            b.source = instruction.source.clone();
            let made = b.apply(op, &read(&copies, args));
            for (result, made) in kept(&instruction.results, &results).into_iter().zip(made) {
                copies[result.index()] = Some(made);
            }
        }
    }
    b.finish(read(&copies, kept(program.results(), keep_results)))
}

/// The op that gives only the flagged `results`, and which operands it takes if not all.
fn narrow(op: &Op, bodies: &[Frame], live: &[bool], results: &[bool]) -> (Op, Option<Vec<bool>>) {
    let Some(control) = op.control() else {
        return (
            op.clone(),
            matches!(op, Op::Sort(_)).then(|| results.to_vec()),
        );
    };
    let first = &bodies[0];
    let mut args = flags(first, live, first.program.params());
    let copy = |frame, results| Arc::new(copy(frame, live, &args, results));
    let op = match control {
        Control::Scan(scan) => Op::Scan(Scan {
            body: copy(first, results),
            constants: count(&args[..scan.constants]),
            carries: count(&results[..scan.carries]),
            ..*scan
        }),
        Control::While(loop_) => Op::While(While {
            cond: copy(first, &[true]),
            body: copy(&bodies[1], results),
            constants: count(&args[..loop_.constants]),
        }),
        Control::Cond(_) => {
            let branches = bodies.iter().map(|branch| copy(branch, results)).collect();
            args.insert(0, true);
            Op::Cond(branches)
        }
        Control::Checkpoint(checkpoint) => Op::Checkpoint(Checkpoint {
            body: copy(first, results),
            ..*checkpoint
        }),
        Control::Call(call) => Op::Call(Call {
            body: copy(first, results),
            ..call.clone()
        }),
        Control::Custom(custom) => Op::Custom(Custom {
            primal: copy(first, results),
            ..custom.clone()
        }),
        Control::Pmap(pmap) => Op::Pmap(Pmap {
            body: copy(first, results),
            mapped: kept(&pmap.mapped, &args),
            ..pmap.clone()
        }),
    };
    (op, Some(args))
}
