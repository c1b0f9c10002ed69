//! Elementwise functions of one operand that are a primitive, or nearly.

use super::create::filled;
use super::emit;
use super::promote::{cast, convert, inexact, kind, numeric, require};
use crate::{DType, Result, Tensor};
use traxel_ir::{Op, UnaryOp};

pub(super) fn unary(op: UnaryOp, x: &Tensor) -> Result<Tensor> {
    require(op.domain(), x.dtype())?;
    emit(Op::Unary(op), &[x])
}

pub(super) fn to_float(x: &Tensor) -> Result<Tensor> {
    convert(x, inexact(kind(x)))
}

fn on_floats(op: UnaryOp, x: &Tensor) -> Result<Tensor> {
    unary(op, &to_float(x)?)
}

/// A rounding, which leaves other types than floats as they are.
fn rounding(x: &Tensor, round: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    if x.dtype().is_inexact() {
        round()
    } else {
        Ok(x.clone())
    }
}

/// A test of floats, whose answer for all other types is `otherwise`.
fn test(x: &Tensor, otherwise: bool, test: impl FnOnce() -> Tensor) -> Result<Tensor> {
    if x.dtype().is_inexact() {
        Ok(test())
    } else {
        filled(x.shape(), i32::from(otherwise), DType::Bool)
    }
}

macro_rules! unary_methods {
    ($($(#[$doc:meta])* $name:ident($x:ident) $body:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self) -> Tensor {
                let $x = self;
                crate::ops::plain_op(stringify!($name), &[$x], || $body)
            }
        )*}
    };
}
pub(super) use unary_methods;

unary_methods! {
    /// The absolute value. Its derivative at 0 is 1, or 0 for a complex number.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// assert_eq!(Tensor::from(vec![-4f32, 9.0]).abs().sqrt().to_vec::<f32>()?, [2.0, 3.0]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    abs(x) match x.dtype() {
        dtype if dtype.is_complex() => Ok(x.equal(0).select(0, x.real().hypot(x.imag()))),
        dtype if dtype.is_float() || dtype.is_signed() => unary(UnaryOp::Abs, x),
        _ => Ok(x.clone()),
    };
    /// -1, 0 or 1, or a complex number over its size. A NaN stays.
    sign(x) match x.dtype().is_complex() {
        true => Ok(x / x.equal(0).select(1, x.abs())),
        false => unary(UnaryOp::Sign, x),
    };
    /// Rounds down.
    floor(x) rounding(x, || unary(UnaryOp::Floor, x));
    /// Rounds up.
    ceil(x) rounding(x, || unary(UnaryOp::Ceil, x));
    /// Rounds to the nearest whole number; halves go to the even one.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// assert_eq!(Tensor::from(vec![0.5f32, 1.5, 2.6]).round().to_vec::<f32>()?, [0.0, 2.0, 3.0]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    round(x) rounding(x, || unary(UnaryOp::Round, x));
    /// Rounds towards zero.
    trunc(x) rounding(x, || Ok(x.less(0).select(x.ceil(), x.floor())));
    /// `x * x`.
    square(x) convert(x, numeric(kind(x))).map(|x| &x * &x);
    /// `1 / x`.
    reciprocal(x) Ok(1 / to_float(x)?);
    /// The square root.
    sqrt(x) on_floats(UnaryOp::Sqrt, x);
    /// `1 / sqrt(x)`.
    rsqrt(x) on_floats(UnaryOp::Rsqrt, x);
    /// `e` to the power of each element.
    exp(x) on_floats(UnaryOp::Exp, x);
    /// `exp(x) - 1`, accurate near 0.
    expm1(x) on_floats(UnaryOp::Expm1, x);
    /// The natural logarithm.
    log(x) on_floats(UnaryOp::Log, x);
    /// `log(1 + x)`, accurate near 0.
    log1p(x) on_floats(UnaryOp::Log1p, x);
    /// The sine, of radians.
    sin(x) on_floats(UnaryOp::Sin, x);
    /// The cosine, of radians.
    cos(x) on_floats(UnaryOp::Cos, x);
    /// The tangent, of radians.
    tan(x) on_floats(UnaryOp::Tan, x);
    /// The hyperbolic tangent.
    tanh(x) on_floats(UnaryOp::Tanh, x);
    /// `1 / (1 + exp(-x))`, the sigmoid.
    logistic(x) match x.dtype().is_complex() {
        true => Ok(1 / (1 + (-x).exp())),
        false => on_floats(UnaryOp::Logistic, x),
    };
    /// The error function.
    erf(x) on_floats(UnaryOp::Erf, x);
    /// Where it is neither infinite nor NaN.
    is_finite(x) test(x, true, || x.abs().less(f64::INFINITY));
    /// Where it is infinite, of either sign.
    is_infinite(x) test(x, false, || x.abs().equal(f64::INFINITY));
    /// Where it is NaN.
    is_nan(x) test(x, false, || x.not_equal(x));
    /// Where it is zero or false.
    logical_not(x) unary(UnaryOp::Not, &cast(x, DType::Bool)?);
}
