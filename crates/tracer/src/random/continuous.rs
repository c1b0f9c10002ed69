//! Distributions over the reals, with one uniform number for each that is drawn.
//!
//! A 16-bit float is drawn in `f32` and then rounded. Its own uniform numbers would have no tails.

use super::floats::Format;
use super::key::{Key, bits, shape_for, words};
use crate::ops::IntoShape;
use crate::ops::special::{erf_inv, upper_quantile};
use crate::{DType, Element, Result, Tensor};
use std::f64::consts::{PI, SQRT_2};
use traxel_ir::Type;

/// Multiples of ε, from 0 up to but not including 1. The type has 32 bits or more.
fn coarse(key: &Key, shape: impl IntoShape, dtype: DType) -> Result<Tensor> {
    let Format {
        unsigned,
        mantissa_bits,
        exponent_bias,
    } = Format::of("uniform", dtype)?;
    let spare = 8 * unsigned.size() as u32 - mantissa_bits;
    let mantissa = bits(key, shape, unsigned) >> spare;
    // Under the exponent of 1, a random mantissa is a number from 1 up to 2.
    let one = Tensor::scalar(u64::from(exponent_bias) << mantissa_bits).cast(unsigned);
    Ok((mantissa | one).bitcast(dtype) - 1)
}

/// Those of [`uniform`], and further digits of each, which are strictly between 0 and ε. Their sum
/// can tell apart events that are rarer than ε. The type has 32 bits or more.
pub(super) fn uniform_in_parts(key: &Key, shape: &[usize], dtype: DType) -> Result<[Tensor; 2]> {
    let epsilon = Format::of("uniform", dtype)?.epsilon();
    let rest = match dtype {
        DType::F64 => Tensor::scalar(0.5f64),
        // The first digits are of the two words' exclusive or, which says nothing of one word.
        _ => {
            let [word, _] = words(key, &Type::new(dtype, shape))?;
            (((word >> 8u32) | 1u32).cast(dtype) * 0.5f64.powi(24)).reshape(shape)
        }
    };
    Ok([coarse(key, shape, dtype)?, rest * epsilon])
}

/// The largest float of this type that is not above `x`.
fn rounded_down(x: Tensor, dtype: DType, format: Format) -> Tensor {
    if x.dtype() == dtype {
        return x;
    }
    let nearest = x.cast(dtype);
    let fixed = nearest.stop_gradient();
    &nearest
        + fixed
            .greater(x)
            .select(format.next_down(&fixed) - &fixed, 0)
}

/// Uniformly distributed numbers, from 0 up to but not including 1.
#[track_caller]
pub fn uniform(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    key.draw("uniform", [], |key, []| {
        let format = Format::of("uniform", dtype)?;
        Ok(rounded_down(
            coarse(key, shape, dtype.widened())?,
            dtype,
            format,
        ))
    })
}

/// Numbers from `low` up to but not including `high`, which broadcast to `shape`: JAX's `minval`
/// and `maxval`.
#[track_caller]
pub fn uniform_between(
    key: &Key,
    low: impl Into<Tensor>,
    high: impl Into<Tensor>,
    shape: impl IntoShape,
    dtype: DType,
) -> Tensor {
    const OP: &str = "uniform_between";
    let bounds = [low.into().cast(dtype), high.into().cast(dtype)];
    key.draw(OP, bounds, |key, [low, high]| {
        let format = Format::of(OP, dtype)?;
        let shape = shape_for(OP, shape, &[&low, &high])?;
        let [first, end] = [&low, &high].map(|it| it.cast(dtype.widened()));
        // The distance between two floats may be too large for one.
        let unit = (&end - &first).is_infinite().select(2, first.ones_like());
        let [first, end] = [first / &unit, end / &unit];
        let x = (coarse(key, shape, dtype.widened())? * (end - &first) + first) * unit;
        let x = rounded_down(x, dtype, format);
        // Rounding can reach a bound, or pass it.
        Ok(x.greater_equal(&high)
            .select(format.next_down(&high), x)
            .maximum(low))
    })
}

/// `f` of uniform numbers, which have at least 32 bits and are given with their ε.
#[track_caller]
fn from_uniform(
    op: &str,
    key: &Key,
    (shape, dtype): (impl IntoShape, DType),
    f: fn(Tensor, f64) -> Tensor,
) -> Tensor {
    key.draw(op, [], |key, []| {
        let epsilon = Format::of(op, dtype.widened())?.epsilon();
        Ok(f(coarse(key, shape, dtype.widened())?, epsilon).cast(dtype))
    })
}

/// Uniform numbers, moved to lie strictly between -1 and 1.
fn signed(u: Tensor, epsilon: f64) -> Tensor {
    u * 2 + (epsilon / 2.0 - 1.0)
}

/// Normally distributed numbers, with mean 0 and variance 1.
///
/// ```
/// use traxel::{DType, random};
///
/// let x = random::normal(&random::key(0), [10_000], DType::F32);
/// assert!(x.mean(..).item::<f32>()?.abs() < 0.05);
/// assert!((x.std(..).item::<f32>()? - 1.0).abs() < 0.05);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn normal(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    from_uniform("normal", key, (shape, dtype), |u, epsilon| {
        erf_inv(&signed(u, epsilon)) * SQRT_2
    })
}

/// Normal vectors, of shape `[shape..., size]`. The leading axes of `mean` and `covariance`
/// broadcast to `shape`.
#[track_caller]
pub fn multivariate_normal(
    key: &Key,
    mean: &Tensor,
    covariance: &Tensor,
    shape: impl IntoShape,
    dtype: DType,
) -> Tensor {
    const OP: &str = "multivariate_normal";
    let wide = dtype.widened();
    key.draw(
        OP,
        [mean.cast(wide), covariance.cast(wide)],
        |key, [mean, covariance]| {
            Format::of(OP, dtype)?;
            let size = crate::stats::size_of_normal(&mean, &covariance)?;
            let lower = crate::linalg::cholesky(&covariance);
            let shape = shape_for(
                OP,
                [&shape.into_shape()?[..], &[size]].concat(),
                &[&mean, &lower.diagonal(0)],
            )?;
            let spread = crate::einsum("...ij,...j->...i", [&lower, &normal(key, shape, wide)]);
            Ok((mean + spread).cast(dtype))
        },
    )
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
    let known = bounds.each_ref().map(|it| it.exact().map(f64::from_scalar));
    let is_central = matches!(known, [Some(low), Some(high)] if low < TAIL && high > -TAIL);
    key.draw(OP, bounds, |key, [low, high]| {
        let format = Format::of(OP, dtype)?;
        let shape = shape_for(OP, shape, &[&low, &high])?;
        let [first, end] = [&low, &high].map(|it| it.cast(dtype.widened()));
        let u = coarse(key, shape, dtype.widened())?;
        let x = if is_central {
            central_quantile(&u, &first, &end)?
        } else {
            let is_below = end.less_equal(-TAIL);
            let is_tail = first.greater_equal(TAIL) | &is_below;
            let near = is_tail.select(is_below.select(-&end, &first), TAIL);
            let far = is_tail.select(is_below.select(-&first, &end), 2.0 * TAIL);
            let size = tail_quantile(&u, &is_below, &near, &far)?;
            let central = central_quantile(&u, &is_tail.select(0, first), &is_tail.select(1, end))?;
            is_tail.select(is_below.select(-&size, &size), central)
        };
        // Rounding can reach a bound, or pass it.
        Ok(x.cast(dtype)
            .maximum(format.next_up(&low))
            .minimum(format.next_down(&high)))
    })
}

/// Beyond this, `erf` is too near to 1 to keep the digits of a normal distribution's tail.
const TAIL: f64 = 1.0;

/// The quantile `u` of a normal distribution between two bounds that are not both in one tail.
fn central_quantile(u: &Tensor, low: &Tensor, high: &Tensor) -> Result<Tensor> {
    let edge = 1.0 - Format::of("truncated_normal", u.dtype())?.epsilon() / 2.0;
    let [low, high] = [low, high].map(|it| (it / SQRT_2).erf());
    Ok(erf_inv(&(u * (high - &low) + low).clip(-edge, edge)) * SQRT_2)
}

/// A truncated normal number between two positive bounds, by logarithms. Where it `is_mirrored`,
/// `u` counts from the far one.
fn tail_quantile(u: &Tensor, is_mirrored: &Tensor, near: &Tensor, far: &Tensor) -> Result<Tensor> {
    let least = Format::of("truncated_normal", u.dtype())?.epsilon() / 2.0;
    // Past these, squares would overflow, and the draws would be the same.
    let near = near.minimum(1e15);
    let far = far.minimum(&near * 2 + 40);
    let [first, last] = [near, far].map(|it| (-it).log_ndtr());
    let beyond = is_mirrored.select(u, 1 - u).maximum(least);
    let share = &beyond + (1 - &beyond) * (last - &first).exp();
    Ok(upper_quantile(&(first + share.log())))
}

/// Numbers with density `exp(-x)`, from 0 up.
#[track_caller]
pub fn exponential(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    from_uniform("exponential", key, (shape, dtype), |u, _| -(-u).log1p())
}

/// Numbers with density `exp(-x - exp(-x))`. The upper tail has its true shape to a probability of
/// 1e-14, so that the largest of many decides fairly.
#[track_caller]
pub fn gumbel(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    key.draw("gumbel", [], |key, []| {
        Format::of("gumbel", dtype)?;
        let [u, rest] = uniform_in_parts(key, &shape.into_shape()?, dtype.widened())?;
        let log = u
            .greater(0.5)
            .select((&rest - (1 - &u)).log1p(), (u + rest).log());
        Ok((-(-log).log()).cast(dtype))
    })
}

/// Numbers with density `exp(-|x|) / 2`.
#[track_caller]
pub fn laplace(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    from_uniform("laplace", key, (shape, dtype), |u, epsilon| {
        let u = signed(u, epsilon);
        u.sign() * (-u.abs()).log1p()
    })
}

/// Numbers whose distribution function is the sigmoid.
#[track_caller]
pub fn logistic(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    from_uniform("logistic", key, (shape, dtype), |u, epsilon| {
        u.maximum(epsilon / 2.0).log() - (-u).log1p()
    })
}

/// Numbers with density `1 / (π (1 + x²))`.
#[track_caller]
pub fn cauchy(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    from_uniform("cauchy", key, (shape, dtype), |u, epsilon| {
        ((u * (1.0 - epsilon) + epsilon - 0.5) * PI).tan()
    })
}
