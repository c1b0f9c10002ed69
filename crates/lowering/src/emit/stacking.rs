//! A step of a scan, which reads a row of each input and writes a row of each stack.

use super::Emitter;
use super::kernels::Rows;
use crate::hlo::Id;
use std::collections::HashMap;
use traxel_ir::{BinaryOp, Call, CallKind, DType, Instruction, Op, Result, Scan, Type, Var};

/// The stacks that kernels write their results into.
pub(super) struct Stacks<'a> {
    index: Id,
    ys: &'a mut [Id],
    /// For a value that is stacked as it is, the position of its stack.
    positions: HashMap<Var, usize>,
    is_written: Vec<bool>,
}

impl Emitter {
    /// Updates the carries and the `ys` among `(constants..., carries..., xs..., ys...)`.
    pub(super) fn scan_step(&mut self, scan: &Scan, done: Id, state: &mut [Id]) -> Result<()> {
        let mut index = done;
        if scan.reverse {
            let last = self.scalar(DType::I32, scan.length - 1);
            index = self.binary(BinaryOp::Sub, last, done);
        }
        let (operands, ys) = state.split_at_mut(scan.body.params().len());
        let mut args = operands.to_vec();
        for x in args[scan.constants + scan.carries..].iter_mut() {
            *x = self.row(*x, index);
        }
        let mut stacks = Stacks {
            index,
            positions: positions(scan),
            is_written: vec![false; ys.len()],
            ys,
        };
        let results = self.inline_with(&scan.body, &args, Some(&mut stacks))?;
        let (carries, rows) = results.split_at(scan.carries);
        operands[scan.constants..][..scan.carries].copy_from_slice(carries);
        for ((y, &row), is_written) in stacks.ys.iter_mut().zip(rows).zip(stacks.is_written) {
            if !is_written {
                *y = self.with_row(*y, index, row);
            }
        }
        Ok(())
    }

    /// The instruction's results, if it is a kernel's call. Those that are stacked go there at once.
    pub(super) fn kernel_in_step(
        &mut self,
        stacks: &mut Stacks,
        instruction: &Instruction,
        args: &[Id],
        types: &[Type],
    ) -> Option<Vec<Id>> {
        let Op::Call(Call {
            name,
            kind: CallKind::Kernel(kernel),
            ..
        }) = &instruction.op
        else {
            return None;
        };
        let position = |y: &Var| stacks.positions.get(y).copied();
        let positions = Vec::from_iter(instruction.results.iter().map(position));
        let rows = |position: usize| Rows {
            array: stacks.ys[position],
            first: stacks.index,
            count: 1,
        };
        let targets = Vec::from_iter(positions.iter().map(|it| it.map(rows)));
        let mut results = self.kernel(name, kernel, args, types, &targets);
        for ((y, ty), position) in results.iter_mut().zip(types).zip(positions) {
            let Some(position) = position else { continue };
            stacks.ys[position] = *y;
            stacks.is_written[position] = true;
            *y = self.row(*y, stacks.index);
            *y = self.reshape(*y, &ty.shape);
            if self.ty(*y).dtype != ty.dtype {
                *y = self.add("bitcast-convert", ty.clone(), &[*y], []);
            }
        }
        Some(results)
    }
}

/// For each value whose bytes are a row of a stack, that stack's position.
fn positions(scan: &Scan) -> HashMap<Var, usize> {
    // One step could still be reading a stack that the next one writes, and XLA would copy it.
    if scan.unroll > 1 {
        return HashMap::new();
    }
    let body = &scan.body;
    let stacked = body.results()[scan.carries..].iter().copied();
    let mut positions = HashMap::from_iter(stacked.zip(0..));
    for it in body.instructions().iter().rev() {
        if matches!(it.op, Op::Reshape(_) | Op::Bitcast(_))
            && let Some(position) = positions.remove(&it.results[0])
        {
            positions.insert(it.args[0], position);
        }
    }
    positions
}
