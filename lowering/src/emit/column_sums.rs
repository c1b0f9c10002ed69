//! Gives a large sum over leading axes to our own kernel, along with the product and the
//! differences from a row that are being summed. XLA then drops those, unless others need them.

use super::Emitter;
use crate::hlo::{Attribute, Id};
use crate::{Convolutions, native};
use traxel_ir::{DType, Type};

/// Below this, handing the work to other threads costs more than it saves.
const MIN_ELEMENTS: usize = 1 << 16;
const MIN_ROWS: usize = 64;

impl Emitter {
    /// The sum of `x` over `axes`, whose type is `ty`, if the kernel takes it.
    pub(super) fn column_sums(&mut self, x: Id, axes: &[usize], ty: &Type) -> Option<Id> {
        let size = self.ty(x).count();
        let is_tall = size >= MIN_ELEMENTS && size / ty.count() >= MIN_ROWS;
        let is_leading = axes.iter().copied().eq(0..axes.len());
        if self.options.native() == Convolutions::Xla
            || ty.dtype != DType::F32
            || !is_tall
            || !is_leading
        {
            return None;
        }
        let factors = self.operands_of("multiply", x).unwrap_or(vec![x]);
        let args: Vec<_> = factors.into_iter().flat_map(|x| self.centred(x, ty)).collect();
        Some(self.custom_call(native::SUMS, ty.clone(), &args, false))
    }

    /// `x` as a matrix less a row of type `row`, which may have to be zeros.
    fn centred(&mut self, x: Id, row: &Type) -> [Id; 2] {
        if let Some(&[matrix, rows]) = self.operands_of("subtract", x).as_deref()
            && let Some(&[centre]) = self.operands_of("broadcast", rows).as_deref()
            && let [Attribute::Dimensions(axes)] = &self.instruction(rows).attributes[..]
            && axes.iter().copied().eq(self.ty(x).rank() - row.rank()..self.ty(x).rank())
            && self.ty(centre) == *row
        {
            return [matrix, centre];
        }
        let zero = self.scalar(DType::F32, 0);
        [x, self.along("broadcast", row.clone(), &[zero], &[])]
    }

    fn operands_of(&self, opcode: &str, x: Id) -> Option<Vec<Id>> {
        let instruction = self.instruction(x);
        (instruction.opcode == opcode).then(|| instruction.operands.to_vec())
    }
}
