//! Estimates which arrays a program holds at its peak, by following it in order.
//!
//! XLA fuses cheap ops into their users. So a view, or a cheap op's result that only one other
//! cheap op uses, takes no memory here, and keeps its operands alive instead.

use super::LiveBuffer;
use super::cost::size;
use super::{Param, place};
use std::collections::BTreeSet;
use traxel_ir::{Instruction, Op, Program, Storage, Type, Var};

fn buffer(origin: String, ty: &Type) -> LiveBuffer {
    LiveBuffer {
        origin,
        ty: ty.to_string(),
        bytes: size(ty),
    }
}

fn total(buffers: &[LiveBuffer]) -> u128 {
    buffers.iter().map(|buffer| u128::from(buffer.bytes)).sum()
}

pub(super) fn at_peak(program: &Program, params: &[Param], donated: &[bool]) -> Vec<LiveBuffer> {
    let types = program.param_types();
    let reused = types
        .iter()
        .zip(donated)
        .filter(|(_, donated)| **donated)
        .map(|(ty, _)| ty);
    let mut buffers = made_at_peak(program, reused.collect());
    buffers.extend(
        params
            .iter()
            .zip(&types)
            .map(|(param, ty)| buffer(param.path.clone(), ty)),
    );
    buffers
}

/// How the later steps of a program use a value.
#[derive(Clone, Copy)]
struct Uses {
    /// The last step that needs the value.
    last: usize,
    count: usize,
    /// Whether each use is by an op that XLA fuses.
    are_fused: bool,
}

/// Which values take memory of their own, and until when.
struct Lifetimes {
    is_stored: Vec<bool>,
    /// For each step, the values that it is the last to need, each with the step that made it.
    ends: Vec<Vec<(usize, Var)>>,
}

/// A result of one of the `reused` types goes into memory that the caller has counted.
fn lifetimes(program: &Program, mut reused: Vec<&Type>) -> Lifetimes {
    let steps = program.instructions().len();
    let mut uses = vec![
        Uses {
            last: 0,
            count: 0,
            are_fused: true
        };
        program.var_count()
    ];
    let mut is_stored = vec![true; program.var_count()];
    for result in program.results() {
        uses[result.index()] = Uses {
            last: steps,
            count: 1,
            are_fused: false,
        };
        if let Some(index) = reused.iter().position(|&ty| ty == program.ty(*result)) {
            reused.swap_remove(index);
            is_stored[result.index()] = false;
        }
    }
    let mut ends = vec![Vec::new(); steps + 1];
    for (step, instruction) in program.instructions().iter().enumerate().rev() {
        let storage = instruction.op.properties().storage;
        let mut needs_operands_until = step;
        let mut is_fused = storage != Storage::Stored;
        for result in &instruction.results {
            let Uses {
                last,
                count,
                are_fused,
            } = uses[result.index()];
            let has_one_fused_use = count == 1 && are_fused;
            if storage == Storage::View || (storage == Storage::Fusible && has_one_fused_use) {
                is_stored[result.index()] = false;
                needs_operands_until = last;
                is_fused = are_fused;
            }
            ends[last.max(step)].push((step, *result));
        }
        for arg in &instruction.args {
            let uses = &mut uses[arg.index()];
            uses.last = uses.last.max(needs_operands_until);
            uses.count += 1;
            uses.are_fused &= is_fused;
        }
    }
    Lifetimes { is_stored, ends }
}

/// What the program has made and still holds at its peak. A result of one of the `reused` types
/// goes into memory that the caller has counted.
fn made_at_peak(program: &Program, reused: Vec<&Type>) -> Vec<LiveBuffer> {
    let Lifetimes { is_stored, ends } = lifetimes(program, reused);
    let mut live = BTreeSet::new();
    let mut live_bytes = 0;
    let mut peak_bytes = 0;
    let mut live_at_peak = BTreeSet::new();
    let mut inside_at_peak = Vec::new();
    for (step, Instruction { op, results, .. }) in program.instructions().iter().enumerate() {
        for &result in results.iter().filter(|result| is_stored[result.index()]) {
            live.insert((step, result));
            live_bytes += u128::from(size(program.ty(result)));
        }
        let inside = made_inside(op);
        if live_bytes + total(&inside) > peak_bytes {
            peak_bytes = live_bytes + total(&inside);
            live_at_peak = live.clone();
            inside_at_peak = inside;
        }
        for &(made_at, var) in &ends[step] {
            if live.remove(&(made_at, var)) {
                live_bytes -= u128::from(size(program.ty(var)));
            }
        }
    }
    let describe = |(step, var): (usize, Var)| {
        let Instruction { op, source, .. } = &program.instructions()[step];
        buffer(
            format!("{} at {}", name_for_user(op), place(source)),
            program.ty(var),
        )
    };
    live_at_peak
        .into_iter()
        .map(describe)
        .chain(inside_at_peak)
        .collect()
}

/// The most that any of an op's sub-programs holds, beside its results.
fn made_inside(op: &Op) -> Vec<LiveBuffer> {
    // A kernel's body is only its meaning.
    if let Op::Call(_) = op {
        return Vec::new();
    }
    let peaks = op.programs().into_iter().map(|body| {
        let results = body.results().iter().map(|&y| body.ty(y));
        made_at_peak(body, results.collect())
    });
    peaks
        .max_by_key(|buffers| total(buffers))
        .unwrap_or_default()
}

/// To the user, a kernel is the op that it stands for.
fn name_for_user(op: &Op) -> &'static str {
    if let Op::Call(call) = op
        && let Some(last) = call.body.instructions().last()
    {
        return last.op.name();
    }
    op.name()
}
