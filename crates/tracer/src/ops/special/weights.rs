//! The logarithms of the gamma and beta densities, but for a factor.
//!
//! With large orders, the usual terms are huge and cancel. These forms have only terms that are
//! small near the mode: Loader, "Fast and accurate computation of binomial probabilities" (2000).

use super::gamma::{betaln, lgamma, log_quotient, reach, stirling_rest};
use super::is_double;
use crate::Tensor;
use std::f64::consts::TAU;

/// Whether an order is large enough for these forms.
pub(crate) fn is_large(a: &Tensor) -> Tensor {
    a.greater_equal(reach(a)) & a.is_finite()
}

/// `a log(a / x) + x - a`, where `gap` is `x - a`.
pub(crate) fn deviance(a: &Tensor, x: &Tensor, gap: &Tensor) -> Tensor {
    let is_near = gap.abs().less(a * 0.25);
    // `log1p(t)` is `2 atanh(v)`, whose series starts with what cancels.
    let t = is_near.select(gap, 0) / a;
    let v = &t / (2 + &t);
    let odd = (1..=if is_double(a) { 10 } else { 5 })
        .rev()
        .map(|k| 2.0 / f64::from(2 * k + 1));
    let series = odd.fold(v.zeros_like(), |sum, term| (sum + term) * v.square());
    is_near.select(a * (v * (t - series)), gap - a * log_quotient(x, a))
}

/// `a log a - a - lgamma(a)`.
pub(crate) fn log_peak(a: &Tensor) -> Tensor {
    let is_large = is_large(a);
    let large = is_large.select(a, reach(a));
    let small = is_large.select(1, a);
    let by_stirling = (&large / TAU).log() * 0.5 - stirling_rest(&large);
    is_large.select(by_stirling, &small * (small.log() - 1) - lgamma(&small))
}

/// `log(x^a exp(-x) / Γ(a))`, for a large `a`.
pub(crate) fn large_gamma(a: &Tensor, x: &Tensor) -> Tensor {
    (a / TAU).log() * 0.5 - stirling_rest(a) - deviance(a, x, &(x - a))
}

/// The same for any `a`.
pub(crate) fn gamma(a: &Tensor, x: &Tensor) -> Tensor {
    let is_large = is_large(a);
    let large = is_large.select(a, reach(a));
    let small = is_large.select(1, a);
    is_large.select(
        large_gamma(&large, x),
        &small * x.log() - x - lgamma(&small),
    )
}

/// `log(x^a (1 - x)^b / B(a, b))`, for large `a` and `b`.
pub(crate) fn large_beta(a: &Tensor, b: &Tensor, x: &Tensor) -> Tensor {
    let sum = a + b;
    let y = 1 - x;
    let gap = b * x - a * &y;
    let rest = stirling_rest(&sum) - stirling_rest(a) - stirling_rest(b);
    let peak = (1 / (TAU / a + TAU / b)).log() * 0.5 + rest;
    peak - deviance(a, &(&sum * x), &gap) - deviance(b, &(sum * y), &-gap)
}

/// The same for any `a` and `b`.
pub(crate) fn beta(a: &Tensor, b: &Tensor, x: &Tensor) -> Tensor {
    let are_large = is_large(a) & is_large(b);
    let [large_a, large_b] = [a, b].map(|it| are_large.select(it, reach(a)));
    let [a, b] = [a, b].map(|it| are_large.select(1, it));
    let plain = &a * x.log() + &b * (-x).log1p() - betaln(&a, &b);
    are_large.select(large_beta(&large_a, &large_b, x), plain)
}
