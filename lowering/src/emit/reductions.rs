//! The ops that call a small scalar computation: reductions, pools and sorts.

use super::Emitter;
use crate::hlo::{Attribute, Id};
use traxel_ir::{BinaryOp, CompareOp, DType, ReduceOp, Result, Type, Window};

impl Emitter {
    /// Names the computation that combines two elements by `op`, or without one takes the second.
    pub(super) fn combiner(&mut self, op: Option<BinaryOp>, dtype: DType) -> Result<Attribute> {
        let name = op.map_or("set", BinaryOp::name);
        self.shared(name, &[dtype], |e, xs| op.map_or(xs[1], |op| e.binary(op, xs[0], xs[1])))
            .map(Attribute::ToApply)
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

    pub(super) fn sort(&mut self, axis: usize, args: &[Id]) -> Result<Vec<Id>> {
        let dtypes: Vec<DType> = args.iter().map(|&x| self.ty(x).dtype).collect();
        let before = self.shared("before", &dtypes, |e, xs| e.before(xs[0], xs[1]))?;
        let shape = if let [key] = args { self.shape(*key) } else { self.tuple_shape(args) };
        let axis = Attribute::Dimensions([axis][..].into());
        let attributes = [axis, Attribute::Stable, Attribute::ToApply(before)];
        let sorted = self.add("sort", shape, args, attributes);
        Ok(self.untuple(sorted))
    }

    /// `x < y`, with NaN above every number. HLO's total order would split the NaNs by their sign
    /// and put -0 before 0.
    fn before(&mut self, x: Id, y: Id) -> Id {
        let less = self.compare(CompareOp::Lt, x, y);
        if !self.ty(x).dtype.is_float() {
            return less;
        }
        let number = self.compare(CompareOp::Eq, x, x);
        let nan = self.compare(CompareOp::Ne, y, y);
        let number_then_nan = self.binary(BinaryOp::And, number, nan);
        self.binary(BinaryOp::Or, less, number_then_nan)
    }
}
