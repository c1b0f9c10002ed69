//! Computes a gradient that is most of the traffic in pieces, so that one piece is sent while the
//! next is computed.
//!
//! An MLP's first layer is such a gradient. It is also the last that the backward pass makes, so no
//! other work could hide its transfer.

use super::rounds::bytes;
use super::{Transfer, transfer};
use std::ops::Range;
use traxel_ir::{Builder, DType, Instruction, Op, Program, Type, Var};

const PIECES: usize = 4;

/// A smaller transfer takes less time than the further calls would.
const LEAST_BYTES: usize = 1 << 19;

/// Some rows of a matmul's result.
pub(super) struct Piece<'a> {
    pub matmul: &'a Instruction,
    /// The axis of the left operand that has those rows.
    axis: usize,
    rows: Range<usize>,
}

impl Piece<'_> {
    /// Computes it, but only once `after` is there, which is an `i32[1]` that holds 0. XLA would
    /// otherwise compute all the pieces before it sends the first.
    pub fn compute(&self, b: &mut Builder, operands: &[Var], after: Option<Var>) -> Var {
        let mut start = b.full(&Type::new(DType::I32, &[1]), self.rows.start);
        if let Some(zero) = after {
            start = b.add(start, zero);
        }
        let mut sizes = b.ty(operands[0]).shape.clone();
        sizes[self.axis] = self.rows.len();
        let axes = [self.axis].into_iter().collect();
        let block = b.emit(Op::Gather { axes, sizes }, &[operands[0], start]);
        b.emit(self.matmul.op.clone(), &[block, operands[1]])
    }

    pub fn ty(&self, program: &Program) -> Type {
        let whole = program.ty(self.matmul.results[0]);
        whole.without_axis(0).with_axis(0, self.rows.len())
    }
}

/// The pieces of what `sum` sends, if it is a sum over hosts that is more than half of its round's
/// `total` bytes, and is of a matmul that nothing else uses.
pub(super) fn pieces<'a>(
    program: &'a Program,
    sum: &Instruction,
    total: usize,
) -> Option<Vec<Piece<'a>>> {
    let is_worth_it = bytes(program, sum) >= LEAST_BYTES.max(total / 2);
    if !is_worth_it || transfer(&sum.op) != Some(Transfer::Sum) {
        return None;
    }
    let gradient = sum.args[0];
    let instructions = program.instructions();
    let args = instructions.iter().flat_map(|it| &it.args);
    let uses = args.chain(program.results()).filter(|&&it| it == gradient);
    let matmul = instructions
        .iter()
        .find(|it| it.results.contains(&gradient))?;
    let Op::Dot(dot) = &matmul.op else {
        return None;
    };
    let left = program.ty(matmul.args[0]);
    let axis = *dot.free(0, left.rank()).first()?;
    let rows = left.shape[axis];
    if uses.count() > 1 || !dot.batch[0].is_empty() || rows < PIECES {
        return None;
    }
    let piece = |index| Piece {
        matmul,
        axis,
        rows: rows * index / PIECES..rows * (index + 1) / PIECES,
    };
    Some((0..PIECES).map(piece).collect())
}
