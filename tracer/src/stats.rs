//! Logarithms of densities, as in `jax.scipy.stats`. Operands broadcast, and a value outside a
//! distribution's range gives minus infinity.

use crate::linalg::{Triangle, cholesky, solve_triangular};
use crate::ops::special::of_reals;
use crate::ops::{inexact_type, op, refuse};
use crate::{Result, Tensor};
use std::f64::consts::TAU;

macro_rules! distributions {
    ($($(#[$doc:meta])* $name:ident :: $function:ident($x:ident, $($parameter:ident),*) $body:expr;)*) => {$(
        $(#[$doc])*
        pub mod $name {
            use super::*;

            $(#[$doc])*
            #[track_caller]
            pub fn $function($x: &Tensor, $($parameter: impl Into<Tensor>),*) -> Tensor {
                let (name, operands) = (concat!(stringify!($name), "::", stringify!($function)), [$x, $(&$parameter.into()),*]);
                op(name, &operands, || of_reals(operands, |[$x, $($parameter),*]| $body))
            }
        }
    )*};
}

/// `log` of `x`, except where that is `outside`. There it sees a harmless value, so that gradients stay finite.
fn unless(outside: Tensor, x: &Tensor, log: impl FnOnce(Tensor) -> Tensor) -> Tensor {
    outside.select(f64::NEG_INFINITY, log(outside.select(0.5, x)))
}

fn is_no_count(k: &Tensor) -> Tensor {
    k.less(0) | k.floor().less(k)
}

distributions! {
    /// The normal distribution.
    norm::logpdf(x, mean, deviation) ((x - mean) / &deviation).square() * -0.5 - (deviation.log() + TAU.ln() / 2.0);
    /// The gamma distribution with the order `a`, whose mean is `a * scale`.
    gamma::logpdf(x, a, scale) unless(x.less(0), &x, |x| {
        (&a - 1).xlogy(&x) - x / &scale - (a.lgamma() + &a * scale.log())
    });
    /// The beta distribution.
    beta::logpdf(x, a, b) unless(x.less(0) | x.greater(1), &x, |x| {
        (&a - 1).xlogy(&x) + (&b - 1).xlog1py(-x) - a.betaln(&b)
    });
    /// Student's t, with `freedom` degrees of freedom.
    t::logpdf(x, freedom, centre, scale) {
        let constant = (&freedom * 0.5).betaln(0.5) + freedom.log() * 0.5 + scale.log();
        (&freedom + 1) * -0.5 * (((x - centre) / scale).square() / freedom).log1p() - constant
    };
    /// The Poisson distribution.
    poisson::logpmf(k, rate) unless(is_no_count(&k), &k, |k| k.xlogy(&rate) - (k + 1).lgamma() - rate);
    /// The binomial distribution.
    binom::logpmf(k, trials, p) unless(is_no_count(&k) | k.greater(&trials), &k, |k| {
        let ways = -(&trials + 1).log() - (&k + 1).betaln(&trials - &k + 1);
        ways + k.xlogy(&p) + (trials - k).xlog1py(-p)
    });
    /// Dirichlet's distribution, with the classes in the last axis.
    dirichlet::logpdf(x, alpha) {
        let is_outside = x.less(0).any(-1) | (x.sum(-1) - 1).abs().greater(1e-5);
        let alpha = alpha.broadcast_to([&alpha.shape()[..alpha.rank().max(1) - 1], &[x.dim(-1)]].concat());
        let log = (&alpha - 1).xlogy(x.abs()).sum(-1) + (alpha.sum(-1).lgamma() - alpha.lgamma().sum(-1));
        is_outside.select(f64::NEG_INFINITY, log)
    };
}

/// The size of a normal vector with these parameters.
pub(crate) fn size_of_normal(mean: &Tensor, covariance: &Tensor) -> Result<usize> {
    match mean.shape().last() {
        Some(&size) if covariance.shape().ends_with(&[size, size]) => Ok(size),
        _ => refuse(
            format!("a mean of {} does not suit a covariance of {}", mean.ty(), covariance.ty()),
            "give them the shapes [..., n] and [..., n, n]",
        ),
    }
}

/// The normal distribution of vectors, in the last axis.
pub mod multivariate_normal {
    use super::*;

    /// A covariance that is not positive definite gives NaN.
    #[track_caller]
    pub fn logpdf(x: &Tensor, mean: &Tensor, covariance: &Tensor) -> Tensor {
        op("multivariate_normal::logpdf", &[x, mean, covariance], || {
            let (size, dtype) =
                (size_of_normal(mean, covariance)?, inexact_type(&[x, mean, covariance]));
            let (lower, gap) =
                (cholesky(&covariance.cast(dtype)), (x.cast(dtype) - mean).expand_dims(-1));
            let distance = solve_triangular(&lower, &gap, Triangle::LOWER).square().sum([-2, -1]);
            Ok((distance + size as f64 * TAU.ln()) * -0.5 - lower.diagonal(0).log().sum(-1))
        })
    }
}
