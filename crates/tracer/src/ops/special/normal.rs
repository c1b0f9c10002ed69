//! The tails of the normal distribution, all by way of `erfcx(x) = exp(x²) erfc(x)`.

use super::{Series, erf_inv, is_double, with_slope};
use crate::Tensor;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

/// The density at 0.
const PEAK: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;

/// For `x` from 0 up.
fn erfcx(x: &Tensor) -> Tensor {
    with_slope(
        x,
        |x| SCALED.at(x) / (1 + x),
        |x, y| 2 * x * y - FRAC_2_SQRT_PI,
    )
}

pub(super) fn erfc(x: &Tensor) -> Tensor {
    let value = |x: &Tensor| {
        let tail = erfcx(&x.abs()) * (-x.square()).exp();
        x.less(0).select(2 - &tail, &tail)
    };
    with_slope(x, value, |x, _| (-x.square()).exp() * -FRAC_2_SQRT_PI)
}

pub(super) fn ndtr(x: &Tensor) -> Tensor {
    erfc(&(x * -FRAC_1_SQRT_2)) * 0.5
}

/// The smaller tail is the first times the exponential of the second.
fn tail(x: &Tensor) -> [Tensor; 2] {
    [erfcx(&(x.abs() * FRAC_1_SQRT_2)) * 0.5, x * -0.5 * x]
}

pub(super) fn log_ndtr(x: &Tensor) -> Tensor {
    let value = |x: &Tensor| {
        let [factor, exponent] = tail(x);
        x.less(0)
            .select(factor.log() + &exponent, (-factor * exponent.exp()).log1p())
    };
    with_slope(x, value, |x, _| {
        let [factor, exponent] = tail(x);
        PEAK * x
            .less(0)
            .select(1 / &factor, exponent.exp() / (1 - factor * exponent.exp()))
    })
}

/// The `x` whose upper tail has the logarithm `log`, which is that of a half at most. It is by
/// Newton's method, from Abramowitz and Stegun's 26.2.23.
pub(crate) fn upper_quantile(log: &Tensor) -> Tensor {
    let value = |log: &Tensor| {
        let t = (log * -2).sqrt();
        // The correction is lost in a larger one's rounding, and its powers would overflow.
        let s = t.minimum(1e9);
        let above = (0.010328 * &s + 0.802853) * &s + 2.515517;
        let mut x = t - above / (((0.001308 * &s + 0.189269) * &s + 1.432788) * &s + 1);
        for _ in 0..1 + usize::from(is_double(log)) {
            let [factor, exponent] = tail(&x);
            x += (factor.log() + exponent - log) * factor / PEAK;
        }
        x
    };
    with_slope(log, value, |_, x| &tail(x)[0] / -PEAK)
}

pub(super) fn ndtri(p: &Tensor) -> Tensor {
    let value = |p: &Tensor| {
        let less = p.minimum(1 - p);
        let size = less
            .equal(0)
            .select(f64::INFINITY, upper_quantile(&less.log()));
        less.greater(0.1)
            .select(erf_inv(&(2 * p - 1)) * SQRT_2, size * (p - 0.5).sign())
    };
    with_slope(p, value, |_, x| (x.square() * 0.5).exp() / PEAK)
}

/// `erfcx(x) (1 + x)`.
#[rustfmt::skip]
const SCALED: Series = Series { middle: 4.0, coefficients: &[
    0.7377924971155532, -0.21817361893805362, 0.049503721225762784, -0.002572698228063371,
    -0.004193339501765898, 0.002573288148506926, -0.000954537878646794, 0.000260475747532944,
    -5.3142109585008e-05, 7.433019050177e-06, -4.31060013596e-07, -8.6667844619e-08,
    2.4441299316e-08, -1.395817933e-09, -4.62925793e-10, 9.1584321e-11, 4.099661e-12, -3.107093e-12,
    1.08592e-13, 9.3156e-14, -8.66e-15, -2.822e-15, 4.04e-16,
] };
