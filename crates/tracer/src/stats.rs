//! Logarithms of densities, as in `jax.scipy.stats`. Operands broadcast, and a value outside a
//! distribution's range gives minus infinity. A parameter outside its own gives NaN.
//!
//! ```
//! use traxel::{Tensor, stats};
//!
//! let log_density = stats::norm::logpdf(&Tensor::scalar(3f32), 3.0, 1.0).item::<f32>()?;
//! assert!((log_density + std::f32::consts::TAU.ln() / 2.0).abs() < 1e-6);
//!
//! // A fair coin comes up heads once in two tosses half of the time.
//! let log_mass = stats::binom::logpmf(&Tensor::scalar(1f32), 2, 0.5).item::<f32>()?;
//! assert!((log_mass - 0.5f32.ln()).abs() < 1e-5);
//! # Ok::<(), traxel::Error>(())
//! ```

use crate::linalg::{Triangle, cholesky, solve_triangular};
use crate::ops::special::{of_reals, weights};
use crate::ops::{inexact_type, op, refuse};
use crate::{DType, Keep, Result, Tensor};
use std::f64::consts::TAU;

macro_rules! distributions {
    ($(
        $(#[$doc:meta])*
        $name:ident :: $function:ident($x:ident, $($parameter:ident),*) $body:expr;
    )*) => {$(
        $(#[$doc])*
        pub mod $name {
            use super::*;

            $(#[$doc])*
            #[track_caller]
            pub fn $function($x: &Tensor, $($parameter: impl Into<Tensor>),*) -> Tensor {
                let name = concat!(stringify!($name), "::", stringify!($function));
                let operands = [$x, $(&$parameter.into()),*];
                op(name, &operands, || of_reals(operands, |[$x, $($parameter),*]| $body))
            }
        }
    )*};
}

/// `log` of `x`, except where that is `outside`. There it sees a harmless value, so that gradients
/// stay finite.
fn unless(outside: Tensor, x: &Tensor, log: impl FnOnce(Tensor) -> Tensor) -> Tensor {
    outside.select(f64::NEG_INFINITY, log(outside.select(0.5, x)))
}

fn is_no_count(k: &Tensor) -> Tensor {
    k.less(0) | k.floor().less(k) | k.is_infinite()
}

fn valid(is_valid: Tensor, log: Tensor) -> Tensor {
    is_valid.select(log, f64::NAN)
}

/// Any number that suits both forms of a density, for the one that is not taken.
const HARMLESS: i32 = 8;

fn gamma_density(x: Tensor, a: &Tensor, scale: &Tensor) -> Tensor {
    let y = &x / scale;
    let is_large = weights::is_large(a) & y.greater(0) & y.is_finite();
    let [order, inside] = [a, &y].map(|it| is_large.select(it, HARMLESS));
    let large = weights::large_gamma(&order, &inside) - is_large.select(&x, 1).log();
    let a = is_large.select(1, a);
    // Where the quotient has digits, its logarithm has more than the difference of two.
    let is_usual = y.greater(1e-30) & y.is_finite();
    let [base, unit] = [is_usual.select(&y, &x), is_usual.select(1, scale)];
    let power = (&a - 1).xlogy(base) - (&a - 1) * unit.log();
    is_large.select(large, power - y - (a.lgamma() + scale.log()))
}

fn beta_density(x: Tensor, a: &Tensor, b: &Tensor) -> Tensor {
    let is_large = weights::is_large(a) & weights::is_large(b) & x.greater(0) & x.less(1);
    let [p, q] = [a, b].map(|it| is_large.select(it, HARMLESS));
    let inside = is_large.select(&x, 0.5);
    let large = weights::large_beta(&p, &q, &inside) - inside.log() - (-inside).log1p();
    let [a, b] = [a, b].map(|it| is_large.select(1, it));
    is_large.select(
        large,
        (&a - 1).xlogy(&x) + (&b - 1).xlog1py(-x) - a.betaln(&b),
    )
}

fn t_density(z: Tensor, freedom: &Tensor) -> Tensor {
    // There it is the normal density, to the last digit.
    let is_normal = freedom.equal(f64::INFINITY)
        | (freedom.greater(1e16) & z.abs().less(freedom.sqrt() * 1e-8));
    let usual = is_normal.select(&z, 0);
    let normal = &usual * -0.5 * &usual - TAU.ln() / 2.0;
    let z = is_normal.select(0, z);
    let freedom = is_normal.select(1, freedom);
    let constant = (&freedom * 0.5).betaln(0.5) + freedom.log() * 0.5;
    let is_far = z.abs().greater(freedom.sqrt() * 1e9);
    let far = is_far.select(&z, 1).abs().log() * 2 - freedom.log();
    let near = (is_far.select(0, z) / freedom.sqrt()).square().log1p();
    is_normal.select(
        normal,
        (freedom + 1) * -0.5 * is_far.select(far, near) - constant,
    )
}

fn poisson_mass(k: Tensor, rate: &Tensor) -> Tensor {
    let is_large = weights::is_large(&k) & rate.greater(0);
    let [count, mean] = [&k, rate].map(|it| is_large.select(it, HARMLESS));
    let k = is_large.select(1, k);
    let small = k.xlogy(rate) - (k + 1).lgamma() - rate;
    is_large.select(weights::large_gamma(&count, &mean) - count.log(), small)
}

fn binomial_mass(k: Tensor, trials: &Tensor, p: &Tensor) -> Tensor {
    let rest = trials - &k;
    let is_large = weights::is_large(&k) & weights::is_large(&rest) & p.greater(0) & p.less(1);
    let [a, b] = [&k, &rest].map(|it| is_large.select(it, HARMLESS));
    let large = weights::large_beta(&a, &b, &is_large.select(p, 0.5)) + (1 / a + 1 / b).log();
    let k = is_large.select(1, k);
    let ways = -(&k + &rest + 1).log() - (&k + 1).betaln(&rest + 1);
    is_large.select(large, ways + k.xlogy(p) + rest.xlog1py(-p))
}

distributions! {
    /// The normal distribution.
    norm::logpdf(x, mean, deviation) {
        let z = (x - mean) / &deviation;
        &z * -0.5 * &z - (deviation.log() + TAU.ln() / 2.0)
    };
    /// The gamma distribution with the order `a`, whose mean is `a * scale`.
    gamma::logpdf(x, a, scale) {
        let log = unless(x.less(0) | x.is_infinite(), &x, |x| gamma_density(x, &a, &scale));
        valid(a.greater(0) & scale.greater(0), log)
    };
    /// The beta distribution.
    beta::logpdf(x, a, b) {
        let log = unless(x.less(0) | x.greater(1), &x, |x| beta_density(x, &a, &b));
        valid(a.greater(0) & b.greater(0), log)
    };
    /// Student's t, with `freedom` degrees of freedom.
    t::logpdf(x, freedom, centre, scale) t_density((x - centre) / &scale, &freedom) - scale.log();
    /// The Poisson distribution.
    poisson::logpmf(k, rate) {
        let log = unless(is_no_count(&k) | rate.is_infinite(), &k, |k| poisson_mass(k, &rate));
        valid(rate.greater_equal(0), log)
    };
    /// The binomial distribution.
    binom::logpmf(k, trials, p) {
        let is_outside = is_no_count(&k) | k.greater(&trials);
        let log = unless(is_outside, &k, |k| binomial_mass(k, &trials, &p));
        valid(trials.greater_equal(0) & p.greater_equal(0) & p.less_equal(1), log)
    };
}

/// Dirichlet's distribution, with the classes in the last axis.
pub mod dirichlet {
    use super::*;

    /// The log density at `x`. Fractions that do not add up to 1, within the rounding of their
    /// type, give minus infinity.
    #[track_caller]
    pub fn logpdf(x: &Tensor, alpha: impl Into<Tensor>) -> Tensor {
        let operands = [x, &alpha.into()];
        let slack = match x.dtype() {
            DType::Bf16 => 8e-3,
            DType::F16 => 1e-3,
            _ => 1e-5,
        };
        let log = |[x, alpha]: [Tensor; 2]| {
            let batch = &alpha.shape()[..alpha.rank().max(1) - 1];
            let alpha = alpha.broadcast_to([batch, &[x.dim(-1)]].concat());
            let is_outside = x.less(0).any(-1) | (x.sum(-1) - 1).abs().greater(slack);
            let log = is_outside.select(f64::NEG_INFINITY, density(x.abs(), &alpha));
            valid(alpha.greater(0).all(-1), log)
        };
        op("dirichlet::logpdf", &operands, || of_reals(operands, log))
    }

    fn density(x: Tensor, alpha: &Tensor) -> Tensor {
        let is_large = alpha.sum(Keep(-1)).greater(32) & x.greater(0).all(Keep(-1));
        let [orders, shares] = [alpha, &x].map(|it| is_large.select(it, 1));
        let total = orders.sum(Keep(-1));
        let sum = shares.sum(Keep(-1));
        let mean = &total * &shares;
        let deviance = weights::deviance(&orders, &mean, &(&mean - &orders));
        let each = weights::log_peak(&orders) - deviance - shares.log();
        // The shares add up to 1 but for rounding, so only this term's derivative counts.
        let rest = (&sum - sum.stop_gradient()) * &total - weights::log_peak(&total);

        let alpha = is_large.select(1, alpha);
        let small =
            (&alpha - 1).xlogy(x).sum(-1) + (alpha.sum(-1).lgamma() - alpha.lgamma().sum(-1));
        is_large
            .squeeze(-1)
            .select(each.sum(-1) + rest.squeeze(-1), small)
    }
}

/// The size of a normal vector with these parameters.
pub(crate) fn size_of_normal(mean: &Tensor, covariance: &Tensor) -> Result<usize> {
    match mean.shape().last() {
        Some(&size) if covariance.shape().ends_with(&[size, size]) => Ok(size),
        _ => refuse(
            format!(
                "a mean of {} does not suit a covariance of {}",
                mean.ty(),
                covariance.ty()
            ),
            "give them the shapes [..., n] and [..., n, n]",
        ),
    }
}

/// The normal distribution of vectors, in the last axis.
pub mod multivariate_normal {
    use super::*;

    /// The log density at `x`. A covariance that is not positive definite gives NaN.
    #[track_caller]
    pub fn logpdf(x: &Tensor, mean: &Tensor, covariance: &Tensor) -> Tensor {
        op(
            "multivariate_normal::logpdf",
            &[x, mean, covariance],
            || {
                let size = size_of_normal(mean, covariance)?;
                let dtype = inexact_type(&[x, mean, covariance]);
                let lower = cholesky(&covariance.cast(dtype));
                let gap = (x.cast(dtype) - mean).expand_dims(-1);
                let distance = solve_triangular(&lower, &gap, Triangle::LOWER)
                    .square()
                    .sum([-2, -1]);
                Ok((distance + size as f64 * TAU.ln()) * -0.5 - lower.diagonal(0).log().sum(-1))
            },
        )
    }
}
