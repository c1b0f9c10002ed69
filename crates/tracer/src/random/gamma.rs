//! The gamma distribution, and those that are made from it. Their draws have derivatives by their
//! parameters.

use super::floats::Format;
use super::key::{Key, shape_for, split, split_n};
use super::{exponential, normal, uniform};
use crate::ops::special::gamma_draw_slope;
use crate::ops::{IntoShape, refuse};
use crate::transforms::with_rule;
use crate::{DType, Result, Tensor, nn, vmap, while_loop};

/// One draw, as a factor and the logarithm of another, which may be tiny: Marsaglia and Tsang, "A
/// simple method for generating gamma variables" (2000).
fn one((key, order): (Key, Tensor)) -> [Tensor; 2] {
    let [key, last] = split(&key);
    let dtype = order.dtype();
    // A draw for an order below 1 is one for the next, scaled down.
    let is_small = order.less(1);
    let centre = is_small.select(&order + 1, &order) - 1.0 / 3.0;
    let spread = (1.0 / 3.0) / centre.sqrt();
    let root = |x: &Tensor| 1 + x * &spread;
    let next_normal = |(key, _): (Key, Tensor)| {
        let [key, own] = split(&key);
        (key, normal(&own, [], dtype))
    };
    let attempt = |(key, _, _): (Key, Tensor, Tensor)| {
        let [key, of_normal, of_uniform] = split(&key);
        let (_, x) = while_loop(
            (of_normal, -2 / &spread),
            |(_, x)| root(x).less_equal(0),
            next_normal,
        );
        let cube = root(&x).pow(3);
        let u = uniform(&of_uniform, [], dtype);
        // The terms of this bound cancel for a large order, and leave those of a series.
        let t = &x * &spread;
        let series = t.pow(4) * (((&t / 7 - 1.0 / 6.0) * &t + 0.2) * &t - 0.25) * 3;
        let plain = x.square() * 0.5 + &centre * (1 - &cube + cube.log());
        let bound = t.abs().less(0.02).select(&centre * series, plain);
        (
            key,
            cube,
            u.greater_equal(1 - 0.0331 * x.pow(4)) & u.log().greater_equal(bound),
        )
    };
    let (_, cube, _) = while_loop(
        (key, order.ones_like(), true.into()),
        |it| it.2.clone(),
        attempt,
    );
    [
        centre * cube,
        is_small.select(-exponential(&last, [], dtype) / order, 0),
    ]
}

/// The draws `logs`, as a function of their orders.
fn moving_with(orders: Tensor, logs: Tensor) -> Tensor {
    let rule = |(orders, logs): (Tensor, Tensor), (change, _): (Tensor, Tensor)| {
        let logs = moving_with(orders.clone(), logs);
        (logs.clone(), change * gamma_draw_slope(&orders, &logs))
    };
    with_rule(|(_, logs)| logs, rule)((orders, logs))
}

/// `values`, as the exponentials of `logs`. Those have too few digits to give a large one.
fn exponentials(logs: Tensor, values: Tensor) -> Tensor {
    let rule = |(logs, values): (Tensor, Tensor), (change, _): (Tensor, Tensor)| {
        let values = exponentials(logs, values);
        (values.clone(), change * values)
    };
    with_rule(|(_, values)| values, rule)((logs, values))
}

/// The draws' logarithms, and the draws.
fn draws(key: &Key, orders: &Tensor) -> (Tensor, Tensor) {
    let fixed = orders.stop_gradient();
    let is_usual = fixed.greater(0) & fixed.is_finite();
    let drawn = vmap(one)((
        split_n(key, orders.size()),
        is_usual.select(&fixed, 1).flatten(0),
    ));
    let [factor, rest] = drawn.map(|it| it.reshape(orders.shape()));
    let logs = moving_with(
        orders.clone(),
        is_usual.select(factor.log() + &rest, fixed.log()),
    );
    let values = is_usual.select(factor * rest.exp(), fixed.less(0).select(f64::NAN, &fixed));
    (logs.clone(), exponentials(logs, values))
}

fn logs(key: &Key, orders: &Tensor) -> Tensor {
    draws(key, orders).0
}

/// `f` of parameters that have the `shape`, and at least 32 bits.
#[track_caller]
pub(super) fn with_parameters<const N: usize>(
    op: &str,
    key: &Key,
    parameters: [Tensor; N],
    (shape, dtype): (impl IntoShape, DType),
    f: impl FnOnce(&Key, [Tensor; N]) -> Result<Tensor>,
) -> Tensor {
    key.draw(
        op,
        parameters.map(|x| x.cast(dtype.widened())),
        |key, parameters| {
            Format::of(op, dtype)?;
            let shape = shape_for(op, shape, &parameters.each_ref())?;
            Ok(f(key, parameters.map(|x| x.broadcast_to(&shape[..])))?.cast(dtype))
        },
    )
}

/// Numbers with a density in proportion to `x^(a - 1) exp(-x)`. `a` broadcasts to `shape`, and a
/// negative one gives NaN.
///
/// ```
/// use traxel::{DType, random};
///
/// // The mean of a gamma distribution is its `a`.
/// let x = random::gamma(&random::key(0), 2.5, [10_000], DType::F32);
/// assert!((x.mean(..).item::<f32>()? - 2.5).abs() < 0.1);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn gamma(key: &Key, a: impl Into<Tensor>, shape: impl IntoShape, dtype: DType) -> Tensor {
    with_parameters("gamma", key, [a.into()], (shape, dtype), |key, [a]| {
        Ok(draws(key, &a).1)
    })
}

/// The logarithms of [`gamma`]'s numbers, which do not underflow for a small `a`.
#[track_caller]
pub fn loggamma(key: &Key, a: impl Into<Tensor>, shape: impl IntoShape, dtype: DType) -> Tensor {
    with_parameters("loggamma", key, [a.into()], (shape, dtype), |key, [a]| {
        Ok(logs(key, &a))
    })
}

/// Numbers with a density in proportion to `x^(a - 1) (1 - x)^(b - 1)`.
#[track_caller]
pub fn beta(
    key: &Key,
    a: impl Into<Tensor>,
    b: impl Into<Tensor>,
    shape: impl IntoShape,
    dtype: DType,
) -> Tensor {
    with_parameters(
        "beta",
        key,
        [a.into(), b.into()],
        (shape, dtype),
        |key, [a, b]| {
            let [first, second] = split(key);
            Ok((logs(&first, &a) - logs(&second, &b)).logistic())
        },
    )
}

/// Shares that add up to 1, of shape `[shape..., classes]`, for concentrations `[..., classes]`.
#[track_caller]
pub fn dirichlet(key: &Key, alpha: &Tensor, shape: impl IntoShape, dtype: DType) -> Tensor {
    key.draw(
        "dirichlet",
        [alpha.cast(dtype.widened())],
        |key, [alpha]| {
            let Some(&classes) = alpha.shape().last() else {
                return refuse(
                    "dirichlet needs a concentration for each class",
                    "give it a vector",
                );
            };
            let shape = [&shape.into_shape()?[..], &[classes]].concat();
            let shares = |key: &Key, [alpha]: [Tensor; 1]| Ok(nn::softmax(&logs(key, &alpha), -1));
            Ok(with_parameters(
                "dirichlet",
                key,
                [alpha],
                (shape, dtype),
                shares,
            ))
        },
    )
}

/// Student's t, with `freedom` degrees of freedom.
#[track_caller]
pub fn t(key: &Key, freedom: impl Into<Tensor>, shape: impl IntoShape, dtype: DType) -> Tensor {
    with_parameters(
        "t",
        key,
        [freedom.into()],
        (shape, dtype),
        |key, [freedom]| {
            let [first, second] = split(key);
            let half = freedom * 0.5;
            Ok(normal(&first, half.shape(), half.dtype())
                * ((half.log() - logs(&second, &half)) * 0.5).exp())
        },
    )
}
