//! Computes a gradient that is most of the traffic in pieces, so that one piece is sent while the
//! next is computed.
//!
//! An MLP's first layer is such a gradient. It is also the last that the backward pass makes, so no
//! other work could hide its transfer.

use super::rounds::bytes;
use super::{Transfer, transfer};
use traxel_ir::{Instruction, Op, Program, Range, Result, Var, remove_dead_code};

const PIECES: usize = 4;

/// A smaller transfer takes less time than the further calls would.
const LEAST_BYTES: usize = 1 << 19;

/// `program`, with such a gradient's matmul and its sum over the hosts done by blocks of rows.
pub(super) fn with_largest_in_pieces(program: &Program) -> Result<Program> {
    let Some(sum) = largest_sum_of_a_matmul(program) else {
        return Ok(program.clone());
    };
    let rewritten = Program::build(program.param_types(), |b, params| {
        b.translate(program, params.iter().copied(), |b, instruction, args| {
            let matmul = instruction
                .results
                .contains(&sum)
                .then(|| b.origin(args[0]));
            let Some((op @ Op::Dot(dot), &[left, right])) = matmul.flatten() else {
                return Ok(b.apply(instruction.op.clone(), &args));
            };
            let op = op.clone();
            let axis = dot.free(0, b.ty(left).rank())[0];
            let rows = b.ty(left).shape[axis];
            let mut sums = Vec::new();
            for piece in 0..PIECES {
                let range = Range::new(rows * piece / PIECES, rows * (piece + 1) / PIECES);
                let block = b.slice_axis(left, axis, range);
                let product = b.emit(op.clone(), &[block, right]);
                sums.push(b.emit(instruction.op.clone(), &[product]));
            }
            Ok(vec![b.concat(&sums, 0)])
        })
    })?;
    Ok(remove_dead_code(&rewritten))
}

/// The result of a sum over hosts that is more than half of all that is sent, if it is of a matmul
/// that nothing else uses.
fn largest_sum_of_a_matmul(program: &Program) -> Option<Var> {
    let instructions = program.instructions();
    let transfers = || instructions.iter().filter(|it| transfer(&it.op).is_some());
    let total = transfers()
        .map(|it| bytes(program, it))
        .fold(0, usize::saturating_add);
    let largest = transfers().max_by_key(|it| bytes(program, it))?;
    let is_worth_it = bytes(program, largest) >= LEAST_BYTES.max(total / 2);
    if !is_worth_it || transfer(&largest.op) != Some(Transfer::Sum) {
        return None;
    }
    let gradient = largest.args[0];
    let uses = instructions
        .iter()
        .flat_map(|it| &it.args)
        .chain(program.results());
    let is_used_once = uses.filter(|&&var| var == gradient).count() == 1;
    let maker = instructions
        .iter()
        .find(|it| it.results.contains(&gradient))?;
    (is_used_once && has_enough_rows(program, maker)).then_some(largest.results[0])
}

/// Whether this is a matmul whose result's first axis is one of its left operand's, and is long
/// enough to split.
fn has_enough_rows(program: &Program, instruction: &Instruction) -> bool {
    let Op::Dot(dot) = &instruction.op else {
        return false;
    };
    let left = program.ty(instruction.args[0]);
    let rows = dot
        .free(0, left.rank())
        .first()
        .map(|&axis| left.shape[axis]);
    dot.batch[0].is_empty() && rows >= Some(PIECES)
}
