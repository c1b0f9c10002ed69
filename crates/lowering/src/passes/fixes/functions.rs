//! Mends the functions that the CPU back end gets wrong for some arguments.

use super::fences::fence;
use traxel_ir::{BinaryOp, Builder, CompareOp, DType, Op, UnaryOp, Var};

/// From here on, 1 is the nearest `f32` to `erf`.
const SATURATES: f64 = 3.92;

/// XLA's stops two roundings short of ±1, so that an exact GELU of `-x` would grow with `x`.
pub(super) fn saturated_erf(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    if *op != Op::Unary(UnaryOp::Erf) || b.ty(args[0]).dtype != DType::F32 {
        return None;
    }
    let [size, sign, erf] =
        [UnaryOp::Abs, UnaryOp::Sign, UnaryOp::Erf].map(|f| b.unary(f, args[0]));
    let saturated = b.compare_scalar(CompareOp::Ge, size, SATURATES);
    Some(vec![b.select(saturated, sign, erf)])
}

/// XLA's loses two digits of an `f64` near -0.4. This takes the logarithm of the rounded `1 + x`,
/// and scales it by what the rounding did to `x`.
pub(super) fn precise_log1p(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    if *op != Op::Unary(UnaryOp::Log1p) || b.ty(args[0]).dtype != DType::F64 {
        return None;
    }
    let x = args[0];
    let sum = b.binary_scalar(BinaryOp::Add, x, 1);
    let sum = fence(b, sum);
    let log = b.unary(UnaryOp::Log, sum);
    let rounded = b.binary_scalar(BinaryOp::Sub, sum, 1);
    let scale = b.div(x, rounded);
    let scaled = b.mul(log, scale);
    let [tiny, huge] = [1.0, f64::INFINITY].map(|end| b.compare_scalar(CompareOp::Eq, sum, end));
    let is_itself = b.binary(BinaryOp::Or, tiny, huge);
    Some(vec![b.select(is_itself, x, scaled)])
}

/// XLA makes it NaN if it sees that both operands are 0. A 1 with the second's sign has its angle.
pub(super) fn zero_angles(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let (Op::Binary(BinaryOp::Atan2), &[y, x]) = (op, args) else {
        return None;
    };
    let [y_is_zero, x_is_zero] = [y, x].map(|it| b.compare_scalar(CompareOp::Eq, it, 0));
    let both = b.binary(BinaryOp::And, y_is_zero, x_is_zero);
    let one = b.full_like(x, 1);
    let infinity = b.div(one, x);
    let sign = b.unary(UnaryOp::Sign, infinity);
    let x = b.select(both, sign, x);
    Some(vec![b.binary(BinaryOp::Atan2, y, x)])
}
