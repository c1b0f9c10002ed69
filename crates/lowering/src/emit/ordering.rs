//! Sorts and the largest of each row. All NaNs are above every number, and -0 equals 0.

use super::Emitter;
use crate::Target;
use crate::hlo::{Attribute, Id, Shape};
use traxel_ir::{BinaryOp, CompareOp, DType, Result, Type};

impl Emitter {
    pub(super) fn sort(&mut self, axis: usize, args: &[Id]) -> Result<Vec<Id>> {
        let dtypes: Vec<DType> = args.iter().map(|&x| self.ty(x).dtype).collect();
        let before = self.shared("before", &dtypes, |e, xs| e.before(xs[0], xs[1]))?;
        let shape = if let [key] = args {
            self.shape(*key)
        } else {
            self.tuple_shape(args)
        };
        let axis = Attribute::Dimensions([axis][..].into());
        let attributes = [axis, Attribute::Stable, Attribute::ToApply(before)];
        let sorted = self.add("sort", shape, args, attributes);
        Ok(self.untuple(sorted))
    }

    /// The positions of type `ty`.
    pub(super) fn top_k(&mut self, x: Id, ty: &Type) -> Id {
        // The GPU's kernel takes matrices.
        let operand = self.ty(x);
        let count = ty.shape[ty.rank() - 1];
        let rows = ty.count() / count;
        let x = self.reshape(x, &[rows, operand.count() / rows]);
        let x = self.without_nans(x);
        let results =
            [operand.dtype, ty.dtype].map(|dtype| Type::new(dtype, &[rows, count]).into());
        let results = self.add(
            "topk",
            Shape::Tuple(results.into()),
            &[x],
            [Attribute::Largest(count)],
        );
        let positions = self.untuple(results)[1];
        self.reshape(positions, &ty.shape)
    }

    fn before(&mut self, x: Id, y: Id) -> Id {
        if !self.ty(x).dtype.is_float() {
            return self.compare(CompareOp::Lt, x, y);
        }
        // Only this form becomes a radix sort on a GPU. The other is cheaper to call.
        if self.options.target != Target::Cpu {
            let args = [x, y].map(|x| self.canonical(x));
            let attributes = [Attribute::Direction(CompareOp::Lt), Attribute::TotalOrder];
            return self.add("compare", Type::scalar(DType::Bool), &args, attributes);
        }
        let less = self.compare(CompareOp::Lt, x, y);
        let number = self.compare(CompareOp::Eq, x, x);
        let nan = self.compare(CompareOp::Ne, y, y);
        let number_then_nan = self.binary(BinaryOp::And, number, nan);
        self.binary(BinaryOp::Or, less, number_then_nan)
    }

    /// Numbers in the order of the `f32`s `x`, for a kernel that compares by `>`. The positive ones
    /// move down a step, which leaves infinity for NaN, and ties only the least subnormal with 0.
    fn without_nans(&mut self, x: Id) -> Id {
        const PAST_INFINITY: usize = 0x7f80_0001;
        let ty = self.ty(x);
        let x = self.canonical(x);
        let bits = self.add("bitcast-convert", ty.with_dtype(DType::I32), &[x], []);
        let capped = self.binary_scalar(BinaryOp::Min, bits, PAST_INFINITY);
        let lower = self.binary_scalar(BinaryOp::Sub, capped, 1);
        let zero = self.full(self.ty(bits), 0);
        let is_positive = self.compare(CompareOp::Gt, bits, zero);
        let bits = self.add("select", self.ty(bits), &[is_positive, lower, bits], []);
        self.add("bitcast-convert", ty, &[bits], [])
    }

    /// `x` with one zero and one NaN, so that HLO's total order is ours.
    fn canonical(&mut self, x: Id) -> Id {
        let [zero, nan] = [0.0, f64::NAN].map(|value| self.full(self.ty(x), value));
        let is_zero = self.compare(CompareOp::Eq, x, zero);
        let is_nan = self.compare(CompareOp::Ne, x, x);
        let number = self.add("select", self.ty(x), &[is_zero, zero, x], []);
        self.add("select", self.ty(x), &[is_nan, nan, number], [])
    }
}
