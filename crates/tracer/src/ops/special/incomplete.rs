//! The incomplete gamma and beta functions, by series and continued fractions.
//!
//! Each is summed from its far end, with a number of terms that the orders decide. Stopping once
//! the value settles would be too soon for its derivatives: at a whole order a fraction ends, but
//! theirs go on.

use super::gamma::{betaln, digamma, log_rising};
use super::normal::ndtr;
use super::{is_double, weights};
use crate::ops::reduce::reduce;
use crate::trace::attempt;
use crate::transforms::with_rule;
use crate::{Tensor, Tree, jvp, while_loop};
use std::sync::Arc;
use traxel_ir::ReduceOp;

/// A larger one would take over a million terms.
const LARGEST_ORDER: f64 = 1e10;

/// Below this order most of the mass is next to 0, and the rest loses digits in a difference from
/// 1.
const TINY_ORDER: f64 = 0.5;

type Formula<const N: usize> = Arc<dyn Fn([Tensor; N]) -> Tensor + Send + Sync>;

/// An elementwise `f` of operands of one shape, whose slopes come from forward mode. So reverse
/// mode, to any order, need not go through its loop. `last` is its slope by the last operand, if
/// that has a formula.
fn elementwise<const N: usize>(
    f: Formula<N>,
    last: Option<fn([Tensor; N]) -> Tensor>,
    operands: [Tensor; N],
) -> Tensor {
    let kept = f.clone();
    let rule = move |operands: [Tensor; N], tangents: [Tensor; N]| {
        let slope = |index: usize| match (last, kept.clone()) {
            // It must be finite, since an operand that does not move has a tangent of zeros.
            (Some(slope), _) if index == N - 1 => {
                let slope = slope(operands.clone());
                slope.is_infinite().select(slope.nan_to_num(), &slope)
            }
            (_, f) => elementwise(
                Arc::new(move |all| slope_by(index, &*f, all)),
                None,
                operands.clone(),
            ),
        };
        let tangent = (1..N).fold(slope(0) * &tangents[0], |sum, index| {
            sum + slope(index) * &tangents[index]
        });
        (elementwise(kept.clone(), last, operands), tangent)
    };
    with_rule(|operands| f(operands), rule)(operands)
}

fn slope_by<const N: usize>(
    index: usize,
    f: &dyn Fn([Tensor; N]) -> Tensor,
    mut operands: [Tensor; N],
) -> Tensor {
    let x = operands[index].clone();
    let along = |x| {
        operands[index] = x;
        f(operands)
    };
    jvp(along, x.clone(), x.ones_like()).1
}

fn is_order(a: &Tensor) -> Tensor {
    a.greater(0) & a.less_equal(LARGEST_ORDER)
}

/// `step(n, so far)` for each `n` down to 1, from as far as the largest order needs.
fn from_the_end<T: Tree>(
    orders: &Tensor,
    start: impl Fn(&Tensor) -> T,
    step: impl Fn(&Tensor, T) -> T,
) -> T {
    let all = is_order(orders)
        .select(orders.stop_gradient(), 0)
        .flatten(0);
    let largest = attempt(&[&all], || reduce(ReduceOp::Max, &all, &[0])).maximum(0);
    let terms = (largest.sqrt() * 9).ceil() + if is_double(orders) { 100 } else { 30 };
    let start = (terms.clone(), start(&terms));
    while_loop(
        start,
        |(n, _)| n.greater(0),
        |(n, so_far)| (&n - 1, step(&n, so_far)),
    )
    .1
}

/// Where the upper tail is the one to compute.
fn is_upper(a: &Tensor, x: &Tensor) -> Tensor {
    x.greater(a + 1)
}

/// That tail over the exponential of [`weights::gamma`]: Legendre's fraction for the upper, and a
/// series for the lower.
fn ratio([a, x]: [Tensor; 2]) -> Tensor {
    let is_upper = is_upper(&a, &x);
    let near = is_upper.select(0, &x);
    let far = is_upper.select(&x - &a, 2);
    let step = |n: &Tensor, (sum, fraction): (Tensor, Tensor)| {
        (
            1 + sum * &near / (&a + n),
            &far + (2 * n - 1) - n * (n - &a) / fraction,
        )
    };
    let (sum, fraction) = from_the_end(&a, |n| (x.ones_like(), &far + (2 * n + 1)), step);
    is_upper.select(1 / fraction, sum / a)
}

/// `1 - exp(log) (1 + a s)`, where `s` is the sum over `n` of `factor(1) ... factor(n) / (a + n)`.
/// This is the upper tail for a tiny order `a`, whose lower tail has that series.
fn complement(a: &Tensor, log: Tensor, factor: impl Fn(&Tensor) -> Tensor) -> Tensor {
    let sum = from_the_end(
        a,
        |_| a.zeros_like(),
        |n, sum| factor(n) * (1 / (a + n) + sum),
    );
    -log.expm1() - log.exp() * a * sum
}

/// The `z` that is as far into the normal distribution as `x` is into the gamma distribution, by
/// Wilson and Hilferty's cube root. Beyond the largest order, its error is less than that of
/// rounding `x`.
fn as_normal(a: &Tensor, x: &Tensor) -> Tensor {
    let log = x
        .greater(a * 0.5)
        .select(((x - a) / a).log1p(), (x / a).log());
    ((log / 3).expm1() + 1 / (9 * a)) * 3 * a.sqrt()
}

pub(super) fn gamma<const UPPER: bool>(operands: [Tensor; 2]) -> Tensor {
    let value = |[a, x]: [Tensor; 2]| {
        let is_none = x.equal(0);
        let is_all = x.equal(f64::INFINITY) | (a.equal(0) & x.greater(0));
        let inside = (&is_none | &is_all).select(1, &x);
        let tail = weights::gamma(&a, &inside).exp() * ratio([a.clone(), inside.clone()]);
        let mut y = is_upper(&a, &inside).equal(UPPER).select(&tail, 1 - &tail);
        if UPPER {
            let is_tiny = a.less(TINY_ORDER) & !is_upper(&a, &inside);
            let a = is_tiny.select(&a, TINY_ORDER);
            let x = is_tiny.select(&inside, 1);
            let log = &a * x.log() - log_rising(&a.ones_like(), &a);
            y = is_tiny.select(complement(&a, log, |n| -&x / n), y);
        }
        let z = as_normal(&a, &inside);
        let y = a
            .greater(LARGEST_ORDER)
            .select(ndtr(&if UPPER { -z } else { z }), y);
        let y = is_none.select(i32::from(UPPER), is_all.select(i32::from(!UPPER), y));
        (a.greater(0) | (a.equal(0) & is_all)).select(y, f64::NAN)
    };
    let density = |[a, x]: [Tensor; 2]| {
        let is_end = x.equal(0) | x.equal(f64::INFINITY);
        let inside = is_end.select(1, &x);
        let at_end = (&a - 1).xlogy(&x).stop_gradient();
        let log = is_end.select(
            x.equal(0).select(at_end, f64::NEG_INFINITY),
            weights::gamma(&a, &inside) - inside.log(),
        );
        if UPPER { -log.exp() } else { log.exp() }
    };
    elementwise(Arc::new(value), Some(density), operands)
}

/// How the logarithm of a gamma draw moves with its order, if its place in the distribution stays:
/// Figurnov and others, "Implicit reparameterization gradients" (2018).
pub(crate) fn gamma_draw_slope(a: &Tensor, log: &Tensor) -> Tensor {
    let slope = |[a, log]: [Tensor; 2]| {
        let both = [a.clone(), log.exp()];
        let change = (&log - digamma(&a)) * ratio(both.clone()) + slope_by(0, &ratio, both);
        a.greater(LARGEST_ORDER)
            .select(1 / &a, is_upper(&a, &log.exp()).select(&change, -&change))
    };
    elementwise(Arc::new(slope), None, [a.clone(), log.clone()])
}

/// The tail below `x` over the exponential of [`weights::beta`], by the fraction of DiDonato and
/// Morris (1992). `lack` is `a - (a + b) x`, which is the one difference in it that cancels.
fn beta_ratio(a: &Tensor, b: &Tensor, [x, y]: [&Tensor; 2], lack: &Tensor) -> Tensor {
    let middle = |m: &Tensor| m / (a + (2 * m - 1)) * ((b - m) * x);
    let above =
        |m: &Tensor| (a + (m - 1)) / (a + (2 * m - 1)) * ((a + b + (m - 1)) * x) * middle(m);
    let outer = |m: &Tensor| (a + m) / (a + (2 * m + 1)) * (lack + 1 + m * (1 + y));
    let step = |m: &Tensor, rest: Tensor| above(m) / (m + middle(m) + outer(m) + rest);
    let rest = from_the_end(&a.maximum(b), |_| x.zeros_like(), step);
    1 / (outer(&x.zeros_like()) + rest)
}

/// The fraction converges below the mean, and `I(a, b, x) = 1 - I(b, a, 1 - x)` serves above it.
pub(super) fn beta(operands: [Tensor; 3]) -> Tensor {
    let value = |[a, b, x]: [Tensor; 3]| {
        let is_valid = is_order(&a) & is_order(&b);
        let is_end = x.equal(0) | x.equal(1);
        let inside = is_end.select(0.5, &x);
        let weight = weights::beta(&a, &b, &inside).exp();
        let lack = &a * (1 - &inside) - &b * &inside;
        let swaps = lack.less(2 * &inside - 1);
        let ordered = |x: &Tensor, y: &Tensor| (swaps.select(y, x), swaps.select(x, y));
        let (a, b) = ordered(&a, &b);
        let (near, far) = ordered(&inside, &(1 - &inside));
        let tail = weight * beta_ratio(&a, &b, [&near, &far], &swaps.select(-&lack, &lack));

        let is_tiny = &swaps & a.less(TINY_ORDER);
        let [a, b, near] = [a, b, near].map(|it| is_tiny.select(it, TINY_ORDER));
        let log = &a * near.log() - log_rising(&a.ones_like(), &a) + log_rising(&b, &a);
        let other = is_tiny.select(complement(&a, log, |n| (n - &b) * &near / n), 1 - &tail);
        is_valid.select(is_end.select(&x, swaps.select(other, tail)), f64::NAN)
    };
    let density = |[a, b, x]: [Tensor; 3]| {
        let is_end = x.equal(0) | x.equal(1);
        let inside = is_end.select(0.5, &x);
        let end = is_end.select(&x, 0.5);
        let at_end = (&a - 1).xlogy(&end) + (&b - 1).xlog1py(-end) - betaln(&a, &b);
        let log = weights::beta(&a, &b, &inside) - inside.log() - (-inside).log1p();
        is_end.select(at_end, log).exp()
    };
    elementwise(Arc::new(value), Some(density), operands)
}
