//! Stops the algebra by which XLA makes a float's result worse than the program as written.

use traxel_ir::{BinaryOp, Builder, CompareOp, DType, Literal, Op, ReduceOp, Var};

/// `x`, by a step that XLA fuses as usual, but does no algebra across.
pub(super) fn fence(b: &mut Builder, x: Var) -> Var {
    let is_number = b.compare(CompareOp::Eq, x, x);
    let nan = b.full_like(x, f64::NAN);
    b.select(is_number, x, nan)
}

/// The operands of the op that made the floats in `x`, if that is `op`.
fn made_by(b: &Builder, op: BinaryOp, x: Var) -> Option<[Var; 2]> {
    let (origin, args) = b.origin(b.unmoved(x))?;
    (*origin == Op::Binary(op) && b.ty(x).dtype.is_float()).then(|| [args[0], args[1]])
}

/// XLA multiplies by a constant's reciprocal, so that `41 / 41` falls short of 1. Newer versions do
/// so for any divisor that is repeated.
pub(super) fn true_quotients(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let (Op::Binary(BinaryOp::Div), &[x, y]) = (op, args) else {
        return None;
    };
    // Powers of two have exact reciprocals, unless those are out of range.
    let is_exact =
        |y: f64| y.to_bits() << 12 == 0 && (2f64.powi(-14)..=2f64.powi(14)).contains(&y.abs());
    let is_safe = match b.constant(y) {
        Some(divisors) => divisors.scalars().all(|y| is_exact(y.to_f64())),
        None => b.ty(b.unmoved(y)).count() == b.ty(y).count(),
    };
    if is_safe || !b.ty(y).dtype.is_float() {
        return None;
    }
    // A barrier would not do: newer versions of XLA simplify again once they have removed it.
    let is_number = b.compare(CompareOp::Eq, x, x);
    let y = b.select(is_number, y, x);
    Some(vec![b.div(x, y)])
}

/// [`true_quotients`] for all but `f32`, which a GPU divides no more exactly than by a reciprocal.
pub(super) fn true_quotients_on_gpu(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    if b.ty(*args.first()?).dtype == DType::F32 {
        return None;
    }
    true_quotients(b, op, args)
}

/// XLA takes `a / b / c` as `a / (b * c)`, and `a * b * c` as `a * (b * c)` if `b` and `c` are
/// scalars. Their product can leave the type's range where nothing written does.
pub(super) fn kept_order(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let Op::Binary(binary) = op else { return None };
    let scalar = |args: &[Var]| {
        let scalars = args
            .iter()
            .map(|&x| b.unmoved(x))
            .filter(|&x| b.ty(x).count() == 1);
        scalars.max_by_key(|&x| b.constant(x).is_some())
    };
    let may_leave_range = |factors: [Var; 2]| {
        let dtype = b.ty(factors[0]).dtype;
        let [Some(first), Some(second)] = factors.map(|x| b.constant(x)) else {
            return dtype == DType::F16;
        };
        let product = first.get(0).to_f64() * second.get(0).to_f64();
        // The second overflows if the product is too small to be a normal number.
        [product, 4.0 / product]
            .iter()
            .any(|&x| !Literal::scalar(dtype, x).get(0).to_f64().is_finite())
    };
    let is_regrouped = |x: Var| match binary {
        BinaryOp::Div => made_by(b, BinaryOp::Div, x).is_some(),
        BinaryOp::Mul => made_by(b, BinaryOp::Mul, x)
            .and_then(|inner| scalar(&inner).zip(scalar(args)))
            .is_some_and(|factors| may_leave_range(factors.into())),
        _ => false,
    };
    let fenced: Vec<_> = args.iter().map(|&x| is_regrouped(x)).collect();
    fenced.contains(&true).then(|| {
        let operand = |(&x, is_fenced)| if is_fenced { fence(b, x) } else { x };
        let args: Vec<_> = args.iter().zip(fenced).map(operand).collect();
        b.apply(op.clone(), &args)
    })
}

/// In `x - max(x)`, XLA fuses the product that makes `x` with the subtraction, and so rounds `x`
/// only on its way to the maximum. From about 1e9, `exp` of the difference is 0 or infinite.
pub(super) fn rounded_shifts(b: &mut Builder, op: &Op, args: &[Var]) -> Option<Vec<Var>> {
    let (Op::Binary(BinaryOp::Sub), &[x, shift]) = (op, args) else {
        return None;
    };
    let may_be_product = matches!(
        b.origin(b.unmoved(x))?.0,
        Op::Binary(BinaryOp::Mul | BinaryOp::Div) | Op::Unary(_) | Op::Slice(_) | Op::Convert(_)
    );
    (b.ty(x).dtype.is_float() && may_be_product && is_extreme(b, shift, 2)).then(|| {
        let x = fence(b, x);
        vec![b.sub(x, shift)]
    })
}

/// Whether `x` is an extreme over some axes, or up to `depth` choices away from one.
fn is_extreme(b: &Builder, x: Var, depth: usize) -> bool {
    let Some((op, args)) = b.origin(b.unmoved(x)) else {
        return false;
    };
    if let Op::Reduce {
        op: ReduceOp::Max | ReduceOp::Min,
        ..
    } = op
    {
        return true;
    }
    let chooses = matches!(
        op,
        Op::Select | Op::Binary(BinaryOp::Max | BinaryOp::Min) | Op::Convert(_)
    );
    chooses && depth > 0 && args.iter().any(|&x| is_extreme(b, x, depth - 1))
}
