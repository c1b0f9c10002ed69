//! Elementwise activations, with the derivatives that `jax.nn` gives them at their kinks.

use crate::ops::{as_floats, one_launch, resolve_axis};
use crate::trace::{attempt, fail};
use crate::transforms::{fuse, with_rule};
use crate::{Error, Tensor};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

/// Runs `f` as one op, on `x` as a float.
#[track_caller]
pub(super) fn composite(x: &Tensor, f: impl FnOnce(Tensor) -> Tensor) -> Tensor {
    attempt(&[x], || match x.exact() {
        Some(_) if x.is_weak() => one_launch(|| f(to_float(x.clone()))),
        _ => Ok(fuse(x.clone(), |x| f(to_float(x)))),
    })
}

/// [`composite`] in at least 32 bits, for a formula that cancels or overflows in 16.
#[track_caller]
fn wide_composite(x: &Tensor, f: impl FnOnce(Tensor) -> Tensor) -> Tensor {
    composite(x, |x| {
        as_floats(&x, |wide| Ok(f(wide.clone()))).unwrap_or_else(fail)
    })
}

/// `x` in the float type of its quotients.
pub(crate) fn to_float(x: Tensor) -> Tensor {
    if x.dtype().is_float() { x } else { x / 1 }
}

/// `f`, which is the identity where `slopes` holds of its result, and flat elsewhere.
#[track_caller]
fn ramp(x: &Tensor, f: fn(Tensor) -> Tensor, slopes: fn(&Tensor) -> Tensor) -> Tensor {
    // Going by the result lets reverse mode keep that alone: the next layer needs it anyway.
    let rule = move |x: Tensor, tangent: Tensor| {
        let y = ramp(&x, f, slopes);
        let tangent = slopes(&y).select(tangent, 0);
        (y, tangent)
    };
    attempt(&[x], || {
        Ok(fuse(x.clone(), |x| {
            if x.dtype().is_float() {
                with_rule(f, rule)(x)
            } else {
                f(x)
            }
        }))
    })
}

/// `max(x, 0)`. Its derivative at 0 is 0.
///
/// ```
/// use traxel::{Tensor, nn};
///
/// assert_eq!(nn::relu(&Tensor::from(vec![-1f32, 0.0, 2.0])).to_vec::<f32>()?, [0.0, 0.0, 2.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn relu(x: &Tensor) -> Tensor {
    ramp(x, |x| x.maximum(0), |y| y.greater(0))
}

/// `min(max(x, 0), 6)`. Its derivative at 0 and at 6 is 0.
#[track_caller]
pub fn relu6(x: &Tensor) -> Tensor {
    ramp(
        x,
        |x| x.maximum(0).minimum(6.0),
        |y| y.greater(0) & y.less(6),
    )
}

/// `x` from 0 up, and `slope * x` below. JAX's default slope is 0.01.
#[track_caller]
pub fn leaky_relu(x: &Tensor, slope: f64) -> Tensor {
    composite(x, |x| x.greater_equal(0).select(&x, &x * slope))
}

/// `1 / (1 + exp(-x))`.
#[track_caller]
pub fn sigmoid(x: &Tensor) -> Tensor {
    composite(x, |x| x.logistic())
}

/// `log(sigmoid(x))`, without underflow.
#[track_caller]
pub fn log_sigmoid(x: &Tensor) -> Tensor {
    composite(x, |x| -softplus(&-x))
}

/// `log(1 + exp(x))`, without overflow.
#[track_caller]
pub fn softplus(x: &Tensor) -> Tensor {
    // The two kinks of this form cancel, but their derivatives at 0 would not.
    let value = |x: Tensor| x.maximum(0) + (-x.abs()).exp().log1p();
    let rule = |x: Tensor, tangent: Tensor| (softplus(&x), tangent * sigmoid(&x));
    composite(x, with_rule(value, rule))
}

/// `x / (1 + |x|)`.
#[track_caller]
pub fn soft_sign(x: &Tensor) -> Tensor {
    // The quotient's own slope is a difference that cancels for a large `x`.
    let value = |x: Tensor| &x / (x.abs() + 1);
    let rule =
        |x: Tensor, tangent: Tensor| (soft_sign(&x), tangent * (x.abs() + 1).reciprocal().square());
    composite(x, with_rule(value, rule))
}

/// `x * sigmoid(x)`, also called swish.
#[track_caller]
pub fn silu(x: &Tensor) -> Tensor {
    composite(x, |x| &x * sigmoid(&x))
}

/// `x * tanh(softplus(x))`.
#[track_caller]
pub fn mish(x: &Tensor) -> Tensor {
    wide_composite(x, |x| &x * softplus(&x).tanh())
}

/// `x * Φ(x)`, with the normal distribution `Φ` approximated by `tanh`, as is JAX's default.
#[track_caller]
pub fn gelu(x: &Tensor) -> Tensor {
    wide_composite(x, |x| {
        // Far out the result is `x` or 0, and an overflow would make its slope NaN.
        let square = x.abs().greater(100).select(1e4, &x * &x);
        let inner = &x * (square * (2.0 * FRAC_2_PI.sqrt() * 0.044715) + 2.0 * FRAC_2_PI.sqrt());
        // This is `(1 + tanh(inner / 2)) / 2`, which would cancel at negative inputs.
        &x * inner.logistic()
    })
}

/// `x * Φ(x)`, with the normal distribution `Φ` from `erf`, as is PyTorch's default.
#[track_caller]
pub fn gelu_exact(x: &Tensor) -> Tensor {
    wide_composite(x, |x| &x * 0.5 * ((&x * FRAC_1_SQRT_2).erf() + 1))
}

/// `x` above 0, else `alpha * (exp(x) - 1)`. JAX's default `alpha` is 1.
#[track_caller]
pub fn elu(x: &Tensor, alpha: f64) -> Tensor {
    composite(x, |x| {
        // An overflow in the branch that is not taken would still make the gradient NaN.
        let positive = x.greater(0);
        positive.select(&x, positive.select(0, &x).expm1() * alpha)
    })
}

/// `x` above 0, else `alpha * (exp(x / alpha) - 1)`. JAX's default `alpha` is 1.
#[track_caller]
pub fn celu(x: &Tensor, alpha: f64) -> Tensor {
    wide_composite(x, |x| x.maximum(0) + (x.minimum(0) / alpha).expm1() * alpha)
}

/// [`elu`] with the `alpha` and the scale that keep activations at mean 0 and variance 1.
#[track_caller]
pub fn selu(x: &Tensor) -> Tensor {
    composite(x, |x| {
        elu(&x, 1.673_263_242_354_377_2) * 1.050_700_987_355_480_5
    })
}

/// `x` kept between -1 and 1. Its derivative at both ends is 1.
#[track_caller]
pub fn hard_tanh(x: &Tensor) -> Tensor {
    attempt(&[x], || {
        Ok(fuse(x.clone(), |x| {
            x.greater(1).select(1, x.less(-1).select(-1, &x))
        }))
    })
}

/// `relu6(x + 3) / 6`.
#[track_caller]
pub fn hard_sigmoid(x: &Tensor) -> Tensor {
    wide_composite(x, |x| relu6(&(x + 3)) / 6)
}

/// `x * hard_sigmoid(x)`, also called hard swish.
#[track_caller]
pub fn hard_silu(x: &Tensor) -> Tensor {
    wide_composite(x, |x| &x * hard_sigmoid(&x))
}

/// The first half of `x` along `axis`, times the sigmoid of the second half.
#[track_caller]
pub fn glu(x: &Tensor, axis: isize) -> Tensor {
    attempt(&[x], || {
        let size = x.shape()[resolve_axis(axis, x.rank())?];
        if !size.is_multiple_of(2) {
            return Err(
                Error::mismatch(format!("glu cannot halve axis {axis} of {}", x.ty()))
                    .help("give that axis an even size"),
            );
        }
        Ok(composite(x, |x| {
            x.slice(axis, 0..size / 2) * sigmoid(&x.slice(axis, size / 2..size))
        }))
    })
}
