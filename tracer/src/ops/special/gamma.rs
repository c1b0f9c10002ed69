//! The gamma function: Stirling's series, after a small operand is raised by `Γ(x + 1) = x Γ(x)`, and a
//! negative one reflected by `Γ(x) Γ(1 - x) = π / sin(π x)`.

use super::{is_double, with_slope};
use crate::Tensor;
use std::f64::consts::{PI, TAU};

/// Bernoulli's numbers `B(2)`, `B(4)`, and so on.
const BERNOULLI: [f64; 8] =
    [1. / 6., -1. / 30., 1. / 42., -1. / 30., 5. / 66., -691. / 2730., 7. / 6., -3617. / 510.];

/// From here on, so many terms of the series are as exact as the type.
fn reach(x: &Tensor) -> usize {
    if is_double(x) { 8 } else { 4 }
}

/// The sum of `B(n) / divisor(n) / z^(n - 2)`.
fn series(z: &Tensor, divisor: fn(f64) -> f64) -> Tensor {
    let terms = (0..reach(z)).rev().map(|k| BERNOULLI[k] / divisor(2.0 * k as f64 + 2.0));
    let step = z.reciprocal().square();
    terms.fold(z.zeros_like(), |sum, term| sum * &step + term)
}

/// `lgamma(z)` less `(z - 1/2) log z - z + log(2π) / 2`, for a large `z`.
fn stirling_rest(z: &Tensor) -> Tensor {
    series(z, |n| n * (n - 1.0)) / z
}

/// For `x`, or `1 - x` if that is negative: a large number, where it was raised, and the steps on the way.
fn raised(x: &Tensor) -> (Tensor, Tensor, impl Iterator<Item = Tensor> + use<>) {
    let x = x.less(0).select(1 - x, x);
    let is_small = x.less(reach(&x));
    let start = is_small.select(&x, 1);
    (is_small.select(&x + reach(&x), &x), is_small, (0..reach(&x)).map(move |i| &start + i))
}

/// `π x`, within a quarter turn of 0, for a negative `x`.
fn angle(x: &Tensor) -> Tensor {
    x.less(0).select(x - x.round(), 0.25) * PI
}

pub(super) fn lgamma(x: &Tensor) -> Tensor {
    let value = |x: &Tensor| {
        let (z, is_small, steps) = raised(x);
        let product = steps.fold(x.ones_like(), |product, step| product * step);
        let large = (&z - 0.5) * (z.log() - 1) + (stirling_rest(&z) + (TAU.ln() - 1.0) / 2.0);
        let y = large - is_small.select(product, 1).log();
        let y = x.less(0).select(PI.ln() - angle(x).sin().abs().log() - &y, &y);
        x.is_infinite().select(f64::INFINITY, (x.equal(1) | x.equal(2)).select(0, y))
    };
    with_slope(x, value, |x, _| digamma(x))
}

/// Every case sees only operands that suit it, so its derivatives need no rule.
pub(super) fn digamma(x: &Tensor) -> Tensor {
    let (z, is_small, steps) = raised(x);
    let sum = steps.fold(x.zeros_like(), |sum, step| sum + step.reciprocal());
    let y = z.log() - (0.5 + series(&z, |n| n) / &z) / &z - is_small.select(sum, 0);
    let y = y - x.less(0).select(PI * angle(x).cos() / angle(x).sin(), 0);
    (x.less_equal(0) & x.equal(x.round())).select(f64::NAN, y)
}

/// If one is large, the two large logarithms are taken together, or they would cancel.
pub(super) fn betaln(a: &Tensor, b: &Tensor) -> Tensor {
    let (small, large) = (a.less(b).select(a, b), a.less(b).select(b, a));
    let is_large = large.greater_equal(reach(a)) & small.greater(0);
    let (share, z) = (is_large.select(&small, 1), is_large.select(&large, reach(a)));
    let sum = &z + &share;
    let together =
        (0.5 - &z) * (&share / &z).log1p() + &share * (1 - sum.log()) + stirling_rest(&z)
            - stirling_rest(&sum);
    lgamma(&small) + is_large.select(together, lgamma(&large) - lgamma(&(a + b)))
}

/// `log(x^a exp(-x) / Γ(a))`, whose large terms would cancel.
pub(crate) fn log_weight(a: &Tensor, x: &Tensor) -> Tensor {
    let gap = (x - a) / a;
    let log_ratio = gap.less(-0.5).select((x / a).log(), gap.log1p());
    let large = a * (log_ratio - gap) + (a / TAU).log() * 0.5 - stirling_rest(a);
    a.less(reach(a)).select(a * x.log() - x - lgamma(a), large)
}
