//! Estimates which arrays a program holds at its peak, by following it in order.
//!
//! XLA fuses cheap ops into their users. So a view, or a cheap op's result that only one other
//! cheap op uses, takes no memory here, and keeps its operands alive instead.

use super::cost::size;
use super::{LiveBuffer, Param, place};
use std::collections::BTreeSet;
use traxel_ir::{Instruction, Op, Program, Storage, Type};

fn buffer(origin: String, ty: &Type) -> LiveBuffer {
    LiveBuffer { origin, ty: ty.to_string(), bytes: size(ty) }
}

fn total(buffers: &[LiveBuffer]) -> u128 {
    buffers.iter().map(|buffer| u128::from(buffer.bytes)).sum()
}

pub(super) fn at_peak(program: &Program, params: &[Param], donated: &[bool]) -> Vec<LiveBuffer> {
    let types = program.param_types();
    let reused = types.iter().zip(donated).filter(|(_, donated)| **donated).map(|(ty, _)| ty);
    let mut buffers = made_at_peak(program, reused.collect());
    buffers.extend(params.iter().zip(&types).map(|(param, ty)| buffer(param.path.clone(), ty)));
    buffers
}

/// What the program has made and still holds at its peak. A result of one of the `reused` types
/// goes into memory that the caller has counted.
fn made_at_peak(program: &Program, mut reused: Vec<&Type>) -> Vec<LiveBuffer> {
    let instructions = program.instructions();
    // For each value: the last step that needs it, its uses, and whether they are all cheap.
    let mut uses = vec![(0, 0, true); program.var_count()];
    let mut stored = vec![true; program.var_count()];
    for result in program.results() {
        uses[result.index()] = (instructions.len(), 1, false);
        if let Some(at) = reused.iter().position(|&ty| ty == program.ty(*result)) {
            reused.swap_remove(at);
            stored[result.index()] = false;
        }
    }
    let mut ends = vec![Vec::new(); instructions.len() + 1];
    for (step, Instruction { op, args, results, .. }) in instructions.iter().enumerate().rev() {
        let storage = op.properties().storage;
        let mut until = step;
        let mut cheap = storage != Storage::Stored;
        for result in results {
            let (last, count, all_cheap) = uses[result.index()];
            if storage == Storage::View || (storage == Storage::Fusible && count == 1 && all_cheap)
            {
                (stored[result.index()], until, cheap) = (false, last, all_cheap);
            }
            ends[last.max(step)].push((step, *result));
        }
        for arg in args {
            let (last, count, all_cheap) = uses[arg.index()];
            uses[arg.index()] = (last.max(until), count + 1, all_cheap && cheap);
        }
    }

    let (mut live, mut held, mut peak) = (BTreeSet::new(), 0, (0, BTreeSet::new(), Vec::new()));
    for (step, Instruction { op, results, .. }) in instructions.iter().enumerate() {
        for &result in results.iter().filter(|result| stored[result.index()]) {
            live.insert((step, result));
            held += u128::from(size(program.ty(result)));
        }
        let inside = |body: &Program| {
            made_at_peak(body, body.results().iter().map(|&y| body.ty(y)).collect())
        };
        // A kernel's body is only its meaning.
        let bodies = op
            .programs()
            .into_iter()
            .filter(|_| !matches!(op, Op::Call(_)))
            .map(|body| inside(body));
        let inner = bodies.max_by_key(|buffers| total(buffers)).unwrap_or_default();
        if held + total(&inner) > peak.0 {
            peak = (held + total(&inner), live.clone(), inner);
        }
        for made in ends[step].iter().filter(|made| live.remove(made)) {
            held -= u128::from(size(program.ty(made.1)));
        }
    }
    let describe = |(step, var): (usize, _)| {
        let Instruction { op, source, .. } = &instructions[step];
        // To the user, a kernel is the op that it stands for.
        let op = if let Op::Call(call) = op {
            call.body.instructions().last().map_or(op, |it| &it.op)
        } else {
            op
        };
        buffer(format!("{} at {}", op.name(), place(source)), program.ty(var))
    };
    peak.1.into_iter().map(describe).chain(peak.2).collect()
}
