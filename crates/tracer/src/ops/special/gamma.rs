//! The gamma function: Stirling's series, after a small operand is raised by `Γ(x + 1) = x Γ(x)`,
//! and a negative one reflected by `Γ(x) Γ(1 - x) = π / sin(π x)`.

use super::{is_double, with_slope};
use crate::Tensor;
use std::f64::consts::{PI, TAU};

/// Bernoulli's numbers `B(2)`, `B(4)`, and so on.
const BERNOULLI: [f64; 8] = [
    1. / 6.,
    -1. / 30.,
    1. / 42.,
    -1. / 30.,
    5. / 66.,
    -691. / 2730.,
    7. / 6.,
    -3617. / 510.,
];

/// From here on, so many terms of the series are as exact as the type.
pub(super) fn reach(x: &Tensor) -> usize {
    if is_double(x) { 8 } else { 4 }
}

/// `B(n) / divisor(n)`, from the last that the type needs to the first.
fn terms(z: &Tensor, divisor: fn(f64) -> f64) -> impl Iterator<Item = f64> + use<> {
    (0..reach(z))
        .rev()
        .map(move |k| BERNOULLI[k] / divisor(2.0 * k as f64 + 2.0))
}

/// The sum of `B(n) / divisor(n) / z^(n - 2)`.
fn series(z: &Tensor, divisor: fn(f64) -> f64) -> Tensor {
    let step = z.reciprocal().square();
    terms(z, divisor).fold(z.zeros_like(), |sum, term| sum * &step + term)
}

/// `lgamma(z)` less `(z - 1/2) log z - z + log(2π) / 2`, for a large `z`.
pub(super) fn stirling_rest(z: &Tensor) -> Tensor {
    series(z, |n| n * (n - 1.0)) / z
}

/// For `x`, or `1 - x` if that is negative: a large number, where it was raised, and the steps on
/// the way.
fn raised(x: &Tensor) -> (Tensor, Tensor, impl Iterator<Item = Tensor> + use<>) {
    let x = x.less(0).select(1 - x, x);
    let is_small = x.less(reach(&x));
    let start = is_small.select(&x, 1);
    (
        is_small.select(&x + reach(&x), &x),
        is_small,
        (0..reach(&x)).map(move |i| &start + i),
    )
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
        let y = x
            .less(0)
            .select(PI.ln() - angle(x).sin().abs().log() - &y, &y);
        x.is_infinite()
            .select(f64::INFINITY, (x.equal(1) | x.equal(2)).select(0, y))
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

/// `log1p(x) / x`, for an `x` from 0 up, even one that has underflowed.
fn log1p_over(x: &Tensor) -> Tensor {
    let is_tiny = x.less(1e-8);
    let usual = is_tiny.select(1, x);
    is_tiny.select(1 - x * 0.5, usual.log1p() / usual)
}

/// `lgamma(a + b) - lgamma(a)`, for a positive `a` and a `b` from 0 to [`reach`]. It keeps its
/// digits however much smaller `b` is.
pub(super) fn log_rising(a: &Tensor, b: &Tensor) -> Tensor {
    let (z, is_small, steps) = raised(a);
    // This is the product of `1 + b / step`, less 1.
    let excess = steps.fold(b.zeros_like(), |excess, step| {
        &excess + b / step * (1 + &excess)
    });
    let sum = &z + b;
    let leading = b * ((1 - 0.5 / &z) * log1p_over(&(b / &z)) + (sum.log() - 1));

    // The rest is `w p(w²)` for `w = 1 / z`. `slope` is the divided difference of `p`.
    let w = z.reciprocal();
    let next = sum.reciprocal();
    let mut value = z.zeros_like();
    let mut slope = z.zeros_like();
    for term in terms(&z, |n| n * (n - 1.0)) {
        slope = slope * next.square() + &value;
        value = value * w.square() + term;
    }
    let rest = b * &w * &next * (value + slope * &next * (w + &next));
    leading - rest - is_small.select(excess, 0).log1p()
}

/// The logarithms of large gamma functions are taken together, or they would cancel.
pub(super) fn betaln(a: &Tensor, b: &Tensor) -> Tensor {
    let small = a.less(b).select(a, b);
    let large = a.less(b).select(b, a);
    let least = reach(a);
    let one_is_large = large.greater_equal(least) & small.greater(0);
    let both_are_large = small.greater_equal(least);

    let low = both_are_large.select(&small, least);
    let high = both_are_large.select(&large, least);
    let ratio = &low / &high;
    let log_ratio = log_quotient(&low, &high);
    let of_both = (&low - 0.5) * (log_ratio - ratio.log1p()) - &low * log1p_over(&ratio)
        + (TAU.ln() - high.log()) * 0.5
        + (stirling_rest(&low) + stirling_rest(&high) - stirling_rest(&(low + high)));

    let is_lopsided = &one_is_large & !&both_are_large;
    let rising = log_rising(
        &is_lopsided.select(&large, least),
        &is_lopsided.select(&small, 1),
    );
    let large = one_is_large.select(1, large);
    let small = both_are_large.select(1, small);
    let rest = one_is_large.select(-rising, lgamma(&large) - lgamma(&(&large + &small)));
    both_are_large.select(of_both, lgamma(&small) + rest)
}

/// `log(x / y)`, even where the quotient would underflow.
pub(super) fn log_quotient(x: &Tensor, y: &Tensor) -> Tensor {
    let is_tiny = x.less(y * 1e-15);
    is_tiny.select(x.log() - y.log(), (is_tiny.select(y, x) / y).log())
}
