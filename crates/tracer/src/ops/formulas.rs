//! Elementwise functions that have no primitive. Each formula is chosen so that its derivative,
//! too, is right near 0 and for large operands.

use super::binary::{align, binary_methods};
use super::promote::{as_floats, cast, common, convert, inexact};
use super::unary::unary_methods;
use super::{complex, op};
use crate::{DType, Result, Tensor};
use std::f64::consts::{LN_2, LOG10_E};

/// `2 sinh(x)`, which overflows a little before `sinh` does.
fn twice_sinh(x: &Tensor) -> Tensor {
    x.expm1() - (-x).expm1()
}

/// `2 sinh(x / 2) cosh(x / 2)`.
fn sinh(x: &Tensor) -> Tensor {
    let half = x * 0.5;
    twice_sinh(&half) * ((half.exp() + (-&half).exp()) * 0.5)
}

/// `1 + 2 sinh(x / 2)²`.
fn cosh(x: &Tensor) -> Tensor {
    let twice = twice_sinh(&(x * 0.5));
    1 + &twice * 0.5 * &twice
}

/// `log(a + sqrt(a² + 1))` for `a = |x|`, which is `log(2a)` long before `a²` overflows.
fn asinh(x: &Tensor) -> Tensor {
    if x.dtype().is_complex() {
        return complex::asinh(x);
    }
    let a = x.abs();
    let large = a.greater(1e9);
    // Each form sees only operands that suit it, or its zero cotangent would meet an infinity.
    let near = large.select(0, &a);
    let far = large.select(&a, 1);
    let square = near.square();
    let size = large.select(
        far.log() + LN_2,
        (near + &square / (1 + (1 + &square).sqrt())).log1p(),
    );
    x.less(0).select(-&size, &size)
}

/// `sqrt(1 - x²)`, without cancellation near 1.
fn other_leg(x: &Tensor) -> Tensor {
    ((1 - x) * (1 + x)).sqrt()
}

fn largest_finite(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 65504.0,
        DType::Bf16 => f32::from_bits(0x7f7f_0000).into(),
        DType::F32 => f32::MAX.into(),
        _ => f64::MAX,
    }
}

fn nan_to_num(x: &Tensor) -> Tensor {
    if x.dtype().is_complex() {
        return Tensor::complex(nan_to_num(&x.real()), nan_to_num(&x.imag()));
    }
    if !x.dtype().is_float() {
        return x.clone();
    }
    let most = largest_finite(x.dtype());
    let bounded = x
        .equal(f64::INFINITY)
        .select(most, x.equal(f64::NEG_INFINITY).select(-most, x));
    x.is_nan().select(0, bounded)
}

/// [`formula`], with another one for complex numbers.
fn either(
    x: &Tensor,
    real: fn(&Tensor) -> Tensor,
    complex: fn(&Tensor) -> Tensor,
) -> Result<Tensor> {
    formula(
        x,
        if x.dtype().is_complex() {
            complex
        } else {
            real
        },
    )
}

fn formula(x: &Tensor, f: impl FnOnce(&Tensor) -> Tensor) -> Result<Tensor> {
    as_floats(x, |x| Ok(f(x)))
}

unary_methods! {
    /// 2 to the power of each element.
    exp2(x) formula(x, |x| Tensor::from(2.0).pow(x));
    /// The logarithm to base 2.
    log2(x) formula(x, |x| x.log() / LN_2);
    /// The logarithm to base 10.
    log10(x) formula(x, |x| x.log() * LOG10_E);
    /// The inverse sine, in radians.
    asin(x) either(x, |x| x.atan2(other_leg(x)), |z| complex::turned(z, asinh));
    /// The inverse cosine, in radians.
    acos(x) either(x, |x| other_leg(x).atan2(x), complex::acos);
    /// The inverse tangent, in radians.
    atan(x) either(x, |x| x.atan2(1), |z| complex::turned(z, Tensor::atanh));
    /// The hyperbolic sine.
    sinh(x) formula(x, sinh);
    /// The hyperbolic cosine.
    cosh(x) formula(x, cosh);
    /// The inverse hyperbolic sine.
    asinh(x) formula(x, asinh);
    /// The inverse hyperbolic cosine.
    acosh(x) either(x, |x| 2 * asinh(&((x - 1) * 0.5).sqrt()), complex::acosh);
    /// The inverse hyperbolic tangent.
    atanh(x) formula(x, |x| (x.log1p() - (-x).log1p()) * 0.5);
    /// 0 for NaN, and the largest finite number of its sign for an infinity.
    nan_to_num(x) Ok(nan_to_num(x));
}

/// [`formula`] for two operands.
fn formula_of(x: &Tensor, y: &Tensor, f: fn(&Tensor, &Tensor) -> Tensor) -> Result<Tensor> {
    let kind = inexact(common(&[x, y]));
    let [x, y] = align(x, y, kind)?;
    let wide = kind.0.widened();
    convert(&f(&cast(&x, wide)?, &cast(&y, wide)?), kind)
}

/// The larger and the smaller. Unlike `maximum` and `minimum`, this has no kink at a tie for a
/// symmetric formula to inherit.
fn ordered(x: &Tensor, y: &Tensor) -> (Tensor, Tensor) {
    let first = x.greater(y);
    (first.select(x, y), first.select(y, x))
}

fn logaddexp(x: &Tensor, y: &Tensor) -> Tensor {
    let (high, low) = ordered(x, y);
    let gap = (x.equal(y) & x.is_infinite()).select(0, low - &high);
    high + gap.exp().log1p()
}

fn hypot(x: &Tensor, y: &Tensor) -> Tensor {
    let x = x.abs();
    let y = y.abs();
    let (high, low) = ordered(&x, &y);
    let length = &high * (1 + (low / high.equal(0).select(1, &high)).square()).sqrt();
    let length = high.equal(0).select((&x + &y) * 0.5, length);
    (x.is_infinite() | y.is_infinite()).select(f64::INFINITY, length)
}

binary_methods! {
    /// `log(exp(self) + exp(other))`, without overflow.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// let sum = Tensor::scalar(1000f32).logaddexp(1000.0);
    /// assert!(sum.is_close(1000.0 + 2f64.ln(), 0.0, 1e-3).item::<bool>()?);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    logaddexp(x, y) formula_of(x, y, logaddexp);
    /// `sqrt(self² + other²)`, without overflow.
    hypot(x, y) formula_of(x, y, hypot);
}

impl Tensor {
    /// Where the two are equal, or differ by at most `atol + rtol * |other|`.
    #[track_caller]
    pub fn is_close(&self, other: impl Into<Tensor>, rtol: f64, atol: f64) -> Tensor {
        let other = other.into();
        op("is_close", &[self, &other], || {
            let [x, y] = align(self, &other, inexact(common(&[self, &other])))?;
            Ok(x.equal(&y) | (y.is_finite() & (&x - &y).abs().less_equal(atol + rtol * y.abs())))
        })
    }
}
