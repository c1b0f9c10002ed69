//! Distributions over the reals, with one uniform number for each that is drawn.

use super::floats::Format;
use super::key::{Key, bits, shape_for};
use crate::ops::{IntoShape, special::erf_inv};
use crate::{DType, Tensor};
use std::f64::consts::{PI, SQRT_2};

/// Numbers from 0 up to but not including 1.
#[track_caller]
pub fn uniform(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    key.draw("uniform", [], |key, []| {
        let Format { unsigned, mantissa_bits, exponent_bias } = Format::of("uniform", dtype)?;
        // JAX draws no more than a byte for a mantissa that fits in one.
        let drawn = if mantissa_bits < 8 { DType::U8 } else { unsigned };
        let spare = 8 * drawn.size() as u32 - mantissa_bits;
        let mantissa = bits(key, shape, drawn).cast(unsigned) >> spare;
        // Under the exponent of 1, a random mantissa is a number from 1 up to 2.
        let one = Tensor::scalar(u64::from(exponent_bias) << mantissa_bits).cast(unsigned);
        Ok((mantissa | one).bitcast(dtype) - 1)
    })
}

/// Numbers from `low` up to `high`, which broadcast to `shape`: JAX's `minval` and `maxval`.
#[track_caller]
pub fn uniform_between(
    key: &Key,
    low: impl Into<Tensor>,
    high: impl Into<Tensor>,
    shape: impl IntoShape,
    dtype: DType,
) -> Tensor {
    let bounds = [low.into().cast(dtype), high.into().cast(dtype)];
    key.draw("uniform_between", bounds, |key, [low, high]| {
        let shape = shape_for("uniform_between", shape, &[&low, &high])?;
        Ok((uniform(key, shape, dtype) * (high - &low) + &low).maximum(low))
    })
}

/// `f` of uniform numbers that start at `low` and stay below 1.
#[track_caller]
fn from_uniform(
    op: &str,
    key: &Key,
    (shape, dtype): (impl IntoShape, DType),
    low: fn(Format) -> f64,
    f: fn(Tensor) -> Tensor,
) -> Tensor {
    key.draw(op, [], |key, []| {
        Ok(f(uniform_between(key, low(Format::of(op, dtype)?), 1.0, shape, dtype)))
    })
}

fn just_above_minus_one(format: Format) -> f64 {
    format.epsilon() / 2.0 - 1.0
}

/// Numbers with mean 0 and variance 1.
#[track_caller]
pub fn normal(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    from_uniform("normal", key, (shape, dtype), just_above_minus_one, |u| erf_inv(&u) * SQRT_2)
}

/// Normal vectors, of shape `[shape..., size]`. The leading axes of `mean` and `covariance` broadcast to `shape`.
#[track_caller]
pub fn multivariate_normal(
    key: &Key,
    mean: &Tensor,
    covariance: &Tensor,
    shape: impl IntoShape,
    dtype: DType,
) -> Tensor {
    const OP: &str = "multivariate_normal";
    key.draw(OP, [mean.cast(dtype), covariance.cast(dtype)], |key, [mean, covariance]| {
        Format::of(OP, dtype)?;
        let (size, lower) = (
            crate::stats::size_of_normal(&mean, &covariance)?,
            crate::linalg::cholesky(&covariance),
        );
        let shape = shape_for(
            OP,
            [&shape.into_shape()?[..], &[size]].concat(),
            &[&mean, &lower.diagonal(0)],
        )?;
        Ok(mean + crate::einsum("...ij,...j->...i", [&lower, &normal(key, shape, dtype)]))
    })
}

/// Standard normal numbers that lie strictly between `low` and `high`, which broadcast to `shape`.
#[track_caller]
pub fn truncated_normal(
    key: &Key,
    low: impl Into<Tensor>,
    high: impl Into<Tensor>,
    shape: impl IntoShape,
    dtype: DType,
) -> Tensor {
    const OP: &str = "truncated_normal";
    let bounds = [low.into().cast(dtype), high.into().cast(dtype)];
    key.draw(OP, bounds, |key, [low, high]| {
        let (format, shape) = (Format::of(OP, dtype)?, shape_for(OP, shape, &[&low, &high])?);
        let u = uniform_between(key, (&low / SQRT_2).erf(), (&high / SQRT_2).erf(), shape, dtype);
        // Rounding can reach a bound, or pass it.
        Ok((erf_inv(&u) * SQRT_2).maximum(format.next_up(&low)).minimum(-format.next_up(&-high)))
    })
}

/// Numbers with density `exp(-x)`, from 0 up.
#[track_caller]
pub fn exponential(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    from_uniform("exponential", key, (shape, dtype), |_| 0.0, |u| -(-u).log1p())
}

/// Numbers with density `exp(-x - exp(-x))`.
#[track_caller]
pub fn gumbel(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    from_uniform("gumbel", key, (shape, dtype), Format::tiny, |u| -(-u.log()).log())
}

/// Numbers with density `exp(-|x|) / 2`.
#[track_caller]
pub fn laplace(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    let f = |u: Tensor| u.sign() * (-u.abs()).log1p();
    from_uniform("laplace", key, (shape, dtype), just_above_minus_one, f)
}

/// Numbers whose distribution function is the sigmoid.
#[track_caller]
pub fn logistic(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    from_uniform("logistic", key, (shape, dtype), Format::tiny, |u| u.log() - (-u).log1p())
}

/// Numbers with density `1 / (π (1 + x²))`.
#[track_caller]
pub fn cauchy(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    from_uniform("cauchy", key, (shape, dtype), Format::epsilon, |u| ((u - 0.5) * PI).tan())
}
