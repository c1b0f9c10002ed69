//! The elementwise ops on single elements. Results are left wide: storing one wraps or rounds it.

use crate::{BinaryOp, CompareOp, Complex, DType, Element, Scalar, UnaryOp};

pub(super) fn unary(op: UnaryOp, dtype: DType, value: Scalar) -> Scalar {
    if dtype.is_complex() {
        return of_complex(op, value.to_complex()).into();
    }
    let x = value.to_f64();
    Scalar::Float(match (op, value) {
        (UnaryOp::Neg, Scalar::Int(n)) => return Scalar::Int(-n),
        (UnaryOp::Abs, Scalar::Int(n)) => return Scalar::Int(n.abs()),
        (UnaryOp::Sign, Scalar::Int(n)) => return Scalar::Int(n.signum()),
        (UnaryOp::Not, _) if dtype == DType::Bool => return Scalar::Int((x == 0.0).into()),
        (UnaryOp::Not, _) => return Scalar::Int(!i128::from(i64::from_scalar(value))),
        (UnaryOp::Neg, _) => -x,
        (UnaryOp::Abs, _) => x.abs(),
        (UnaryOp::Sign, _) if x == 0.0 => x,
        (UnaryOp::Sign, _) => x.signum(),
        (UnaryOp::Floor, _) => x.floor(),
        (UnaryOp::Ceil, _) => x.ceil(),
        (UnaryOp::Round, _) => x.round_ties_even(),
        (UnaryOp::Exp, _) => x.exp(),
        (UnaryOp::Expm1, _) => x.exp_m1(),
        (UnaryOp::Log, _) => x.ln(),
        (UnaryOp::Log1p, _) => x.ln_1p(),
        (UnaryOp::Sqrt, _) => x.sqrt(),
        (UnaryOp::Rsqrt, _) => x.sqrt().recip(),
        (UnaryOp::Sin, _) => x.sin(),
        (UnaryOp::Cos, _) => x.cos(),
        (UnaryOp::Tan, _) => x.tan(),
        (UnaryOp::Tanh, _) => x.tanh(),
        (UnaryOp::Logistic, _) => (1.0 + (-x).exp()).recip(),
        (UnaryOp::Erf, _) => libm::erf(x),
    })
}

fn of_complex(op: UnaryOp, z: Complex<f64>) -> Complex<f64> {
    match op {
        UnaryOp::Neg => -z,
        UnaryOp::Exp => z.exp(),
        // These two keep the digits of a small operand.
        UnaryOp::Expm1 if z.norm() < 1.0 => 2.0 * (z / 2.0).exp() * (z / 2.0).sinh(),
        UnaryOp::Log1p if z.norm() < 0.5 => Complex::new(
            (z.re * (2.0 + z.re) + z.im * z.im).ln_1p() / 2.0,
            (1.0 + z).arg(),
        ),
        UnaryOp::Expm1 => z.exp() - 1.0,
        UnaryOp::Log1p => (1.0 + z).ln(),
        UnaryOp::Log => z.ln(),
        UnaryOp::Sqrt => z.sqrt(),
        UnaryOp::Rsqrt => z.sqrt().finv(),
        UnaryOp::Sin => z.sin(),
        UnaryOp::Cos => z.cos(),
        UnaryOp::Tan => z.tan(),
        UnaryOp::Tanh => z.tanh(),
        _ => unreachable!("{} is typed for real numbers", op.name()),
    }
}

fn on_complex(op: BinaryOp, x: Complex<f64>, y: Complex<f64>) -> Complex<f64> {
    match op {
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x * y,
        BinaryOp::Div => x.fdiv(y),
        BinaryOp::Pow => x.powc(y),
        _ => unreachable!("{} is typed for real numbers", op.name()),
    }
}

pub(super) fn binary(op: BinaryOp, dtype: DType, x: Scalar, y: Scalar) -> Scalar {
    match (x, y) {
        (Scalar::Int(x), Scalar::Int(y)) => Scalar::Int(on_integers(op, dtype, x, y)),
        (Scalar::Complex(..), _) => on_complex(op, x.to_complex(), y.to_complex()).into(),
        _ => Scalar::Float(on_floats(op, x.to_f64(), y.to_f64())),
    }
}

fn on_integers(op: BinaryOp, dtype: DType, x: i128, y: i128) -> i128 {
    let width = 8 * dtype.size() as i128;
    let count = if (0..width).contains(&y) { y } else { width };
    match op {
        BinaryOp::Add => x.wrapping_add(y),
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x.wrapping_mul(y),
        BinaryOp::Div => x.checked_div(y).unwrap_or(-1),
        BinaryOp::Rem => x.checked_rem(y).unwrap_or(x),
        BinaryOp::Max => x.max(y),
        BinaryOp::Min => x.min(y),
        BinaryOp::And => x & y,
        BinaryOp::Or => x | y,
        BinaryOp::Xor => x ^ y,
        BinaryOp::Shl => x << count,
        BinaryOp::Shr => x >> count,
        BinaryOp::Pow | BinaryOp::Atan2 => unreachable!("{} is typed for floats", op.name()),
    }
}

fn on_floats(op: BinaryOp, x: f64, y: f64) -> f64 {
    match op {
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x * y,
        BinaryOp::Div => x / y,
        BinaryOp::Rem => x % y,
        BinaryOp::Pow => x.powf(y),
        BinaryOp::Atan2 => x.atan2(y),
        BinaryOp::Max | BinaryOp::Min if x.is_nan() || y.is_nan() => f64::NAN,
        BinaryOp::Max => std::cmp::max_by(x, y, f64::total_cmp),
        BinaryOp::Min => std::cmp::min_by(x, y, f64::total_cmp),
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor | BinaryOp::Shl | BinaryOp::Shr => {
            unreachable!("{} is typed for integers", op.name())
        }
    }
}

pub(super) fn compare(op: CompareOp, x: Scalar, y: Scalar) -> bool {
    match op {
        CompareOp::Eq => x == y,
        CompareOp::Ne => x != y,
        CompareOp::Lt => x < y,
        CompareOp::Le => x <= y,
        CompareOp::Gt => x > y,
        CompareOp::Ge => x >= y,
    }
}
