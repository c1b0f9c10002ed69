//! Hides the signed integers that XLA takes to be never negative, though they can wrap: a square,
//! an absolute value, and a count that is too long for its type.

use traxel_ir::{BinaryOp, Builder, CompareOp, DType, Op, Scalar, UnaryOp, Var};

pub(super) fn rule(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let dtype = if let Op::Iota { ty, .. } = op {
        ty.dtype
    } else {
        b.ty(*args.first()?).dtype
    };
    let is_twin = |twin: &&DType| twin.is_unsigned() && twin.size() == dtype.size();
    let unsigned = *DType::ALL
        .iter()
        .find(is_twin)
        .filter(|_| dtype.is_signed())?;
    if let Op::Unary(UnaryOp::Abs) = op {
        let is_negative = b.compare_scalar(CompareOp::Lt, args[0], 0);
        let negated = b.unary(UnaryOp::Neg, args[0]);
        return Some(vec![b.select(is_negative, negated, args[0])]);
    }
    // Any product of variables may be a square: XLA may find that two different values are one.
    let bits = if let Op::Binary(BinaryOp::Mul) = op
        && args.iter().all(|&x| b.constant(x).is_none())
    {
        let [x, y] = [args[0], args[1]].map(|x| b.emit(Op::Bitcast(unsigned), &[x]));
        b.mul(x, y)
    } else if let Op::Iota { ty, axis } = op
        && Scalar::from(ty.shape[*axis] - 1) > Scalar::highest(dtype)
    {
        b.iota(unsigned, &ty.shape, *axis)
    } else {
        return None;
    };
    Some(vec![b.emit(Op::Bitcast(dtype), &[bits])])
}
