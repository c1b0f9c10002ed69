//! HLO's names for the elementwise ops, and stand-ins where it lacks one for a type.

use super::Emitter;
use crate::Workaround;
use crate::hlo::{Attribute, Id};
use traxel_ir::{BinaryOp, CompareOp, DType, UnaryOp};

impl Emitter {
    pub(super) fn unary(&mut self, op: UnaryOp, x: Id) -> Id {
        let ty = self.ty(x);
        let opcode = match op {
            UnaryOp::Abs if ty.dtype.is_unsigned() => return x,
            UnaryOp::Sign if ty.dtype.is_unsigned() => {
                let one = self.full(ty, 1);
                return self.binary(BinaryOp::Min, x, one);
            }
            UnaryOp::Neg => "negate",
            UnaryOp::Abs => "abs",
            UnaryOp::Sign => "sign",
            UnaryOp::Not => "not",
            UnaryOp::Floor => "floor",
            UnaryOp::Ceil => "ceil",
            UnaryOp::Round => "round-nearest-even",
            UnaryOp::Exp => "exponential",
            UnaryOp::Expm1 => "exponential-minus-one",
            UnaryOp::Log => "log",
            UnaryOp::Log1p => "log-plus-one",
            UnaryOp::Sqrt => "sqrt",
            UnaryOp::Rsqrt => "rsqrt",
            UnaryOp::Sin => "sine",
            UnaryOp::Cos => "cosine",
            UnaryOp::Tan => "tan",
            UnaryOp::Tanh => "tanh",
            UnaryOp::Logistic => "logistic",
            UnaryOp::Erf => "erf",
        };
        self.add(opcode, ty, &[x], [])
    }

    pub(super) fn binary(&mut self, op: BinaryOp, x: Id, y: Id) -> Id {
        let ty = self.ty(x);
        let opcode = match op {
            BinaryOp::Add => "add",
            BinaryOp::Sub => "subtract",
            BinaryOp::Mul => "multiply",
            BinaryOp::Div => "divide",
            BinaryOp::Rem => "remainder",
            BinaryOp::Pow => "power",
            BinaryOp::Atan2 => "atan2",
            BinaryOp::Max if ty.dtype == DType::Bool => "or",
            BinaryOp::Min if ty.dtype == DType::Bool => "and",
            BinaryOp::Max => "maximum",
            BinaryOp::Min => "minimum",
            BinaryOp::And => "and",
            BinaryOp::Or => "or",
            BinaryOp::Xor => "xor",
            BinaryOp::Shl => "shift-left",
            BinaryOp::Shr if ty.dtype.is_signed() => "shift-right-arithmetic",
            BinaryOp::Shr => "shift-right-logical",
        };
        self.add(opcode, ty, &[x, y], [])
    }

    /// Integer division. HLO defines `x / 0` as we do, but newer compilers fold `x / x` to 1.
    pub(super) fn quotient(&mut self, x: Id, y: Id) -> Id {
        if !self.options.uses(Workaround::ZeroDivisors) {
            return self.binary(BinaryOp::Div, x, y);
        }
        let [zero, all_bits] = [0, -1].map(|value| self.full(self.ty(x), value));
        let by_zero = self.compare(CompareOp::Eq, y, zero);
        let quotient = self.binary(BinaryOp::Div, x, y);
        self.add("select", self.ty(x), &[by_zero, all_bits, quotient], [])
    }

    /// `x op value`, for counters and indices.
    pub(super) fn binary_scalar(&mut self, op: BinaryOp, x: Id, value: usize) -> Id {
        let y = self.full(self.ty(x), value);
        self.binary(op, x, y)
    }

    pub(super) fn compare(&mut self, op: CompareOp, x: Id, y: Id) -> Id {
        self.add(
            "compare",
            self.ty(x).with_dtype(DType::Bool),
            &[x, y],
            [Attribute::Direction(op)],
        )
    }
}
