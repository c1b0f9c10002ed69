//! The ops that call a small scalar computation: reductions and pools.

use super::Emitter;
use crate::hlo::{Attribute, Id};
use traxel_ir::{BinaryOp, DType, ReduceOp, Result, Type, Window};

impl Emitter {
    /// Names the computation that combines two elements by `op`, or without one takes the second.
    pub(super) fn combiner(&mut self, op: Option<BinaryOp>, dtype: DType) -> Result<Attribute> {
        let name = op.map_or("set", BinaryOp::name);
        let combine = |e: &mut Emitter, xs: &[Id]| match op {
            Some(op) => e.binary(op, xs[0], xs[1]),
            None => xs[1],
        };
        Ok(Attribute::ToApply(self.shared(name, &[dtype], combine)?))
    }

    pub(super) fn reduce(&mut self, op: ReduceOp, x: Id, axes: &[usize], ty: Type) -> Result<Id> {
        if axes.is_empty() {
            return Ok(x);
        }
        self.fold("reduce", op, x, Attribute::Dimensions(axes.into()), ty)
    }

    pub(super) fn pool(&mut self, op: ReduceOp, x: Id, windows: &[Window], ty: Type) -> Result<Id> {
        if windows.is_empty() {
            return Ok(x);
        }
        let slides = windows.iter().map(|&window| window.into()).collect();
        self.fold("reduce-window", op, x, Attribute::Window(slides), ty)
    }

    fn fold(
        &mut self,
        opcode: &'static str,
        op: ReduceOp,
        x: Id,
        over: Attribute,
        ty: Type,
    ) -> Result<Id> {
        let identity = self.scalar(ty.dtype, op.identity(ty.dtype));
        let combiner = self.combiner(Some(op.binary()), ty.dtype)?;
        Ok(self.add(opcode, ty, &[x, identity], [over, combiner]))
    }
}
