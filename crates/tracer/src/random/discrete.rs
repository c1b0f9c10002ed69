//! Distributions over integers, classes and orders.

use super::continuous::{gumbel, uniform_in_parts};
use super::key::{Key, bits, shape_for, split};
use crate::nn::to_float;
use crate::ops::{IntoShape, Side, resolve_axis};
use crate::trace::{apply, apply_all};
use crate::{DType, Error, Keep, Result, Tensor};
use traxel_ir::{BinaryOp, Op, Scalar};

/// Booleans that are true with probability `p`, which broadcasts to `shape`.
#[track_caller]
pub fn bernoulli(key: &Key, p: impl Into<Tensor>, shape: impl IntoShape) -> Tensor {
    key.draw("bernoulli", [p.into()], |key, [p]| {
        floats("bernoulli", "probabilities", &p)?;
        let shape = shape_for("bernoulli", shape, &[&p])?;
        let dtype = p.dtype().widened();
        let [u, rest] = uniform_in_parts(key, &shape, dtype)?;
        Ok(rest.less(p.cast(dtype) - u))
    })
}

fn floats(op: &str, name: &str, x: &Tensor) -> Result<()> {
    if x.dtype().is_float() {
        return Ok(());
    }
    Err(
        Error::mismatch(format!("{op} needs its {name} as floats, not {}", x.ty()))
            .help("convert them with `cast`"),
    )
}

/// Integers from `low` up to but not including `high`, which broadcast to `shape`.
///
/// Bounds beyond `dtype`'s range are brought into it. An empty range gives `low`.
#[track_caller]
pub fn randint(
    key: &Key,
    low: impl Into<Tensor>,
    high: impl Into<Tensor>,
    shape: impl IntoShape,
    dtype: DType,
) -> Tensor {
    let bounds = [low.into(), high.into()];
    let is_short = match bounds.each_ref().map(Tensor::exact) {
        [Some(Scalar::Int(low)), Some(Scalar::Int(high))] => high - low <= 1 << 16,
        _ => dtype.size() < 4,
    };
    key.draw("randint", bounds, |key, [low, high]| {
        if let Some(wrong) = [dtype, low.dtype(), high.dtype()]
            .iter()
            .find(|ty| !ty.is_integer())
        {
            return Err(
                Error::mismatch(format!("randint works in integers, not {wrong}")).help(
                    "give integer bounds and an integer type; for floats, use `uniform_between`",
                ),
            );
        }
        let shape = shape_for("randint", shape, &[&low, &high])?;
        let beyond = exceeds(&high, dtype);
        let low = saturated(&low, dtype);
        let high = saturated(&high, dtype);
        let unsigned = if dtype.size() == 8 {
            DType::U64
        } else {
            DType::U32
        };
        let span = high.cast(unsigned) - low.cast(unsigned) + beyond.cast(unsigned);
        // The whole range wraps to a span of 0, which suits, because `x % 0` is `x`.
        let span = high.greater(&low).select(span, 1);
        Ok((low.cast(unsigned) + below(key, &span, &shape, is_short)?).cast(dtype))
    })
}

/// Numbers below `span`, which is a `u32` or a `u64`. It `is_short` if it is known to be at most
/// 2^16.
fn below(key: &Key, span: &Tensor, shape: &[usize], is_short: bool) -> Result<Tensor> {
    let reduced = |x: &Tensor| -> Result<Tensor> {
        let [x, span] = [x, span].map(|operand| operand.broadcast_to(shape));
        apply(Op::Binary(BinaryOp::Rem), &[&x, &span])
    };
    // A number of two words, modulo the span, has no bias that could be seen. This is JAX's.
    let [upper, lower] = split(key).map(|key| bits(&key, shape, span.dtype()));
    let half_word = Tensor::scalar(1u64 << (4 * span.dtype().size())).cast(span.dtype());
    let root = reduced(&half_word)?;
    let drawn = reduced(&(reduced(&upper)? * reduced(&(&root * &root))? + reduced(&lower)?))?;
    if is_short {
        return Ok(drawn);
    }
    // Beyond half a word that square wraps to 0, and only the lower word counts. It is fair unless
    // it lies in the last run of `span` numbers, which is cut short. Then two other words are
    // scaled to the span.
    let start = &lower - &drawn;
    let is_unfair = span.greater(half_word) & (&start + (span - 1)).less(&start);
    let [_, _, third] = split(key);
    let middle = &upper * span;
    let carry = (&middle + high_word(&bits(&third, shape, span.dtype()), span)).less(&middle);
    Ok(is_unfair.select(high_word(&upper, span) + carry, drawn))
}

/// The upper word of the product of two unsigned numbers.
fn high_word(x: &Tensor, y: &Tensor) -> Tensor {
    let half = 4 * x.dtype().size();
    let halves = |x: &Tensor| [x >> half, (x << half) >> half];
    let [x1, x0] = halves(x);
    let [y1, y0] = halves(y);
    let [first_carry, first] = halves(&(&x1 * &y0 + ((&x0 * y0) >> half)));
    let [second_carry, _] = halves(&(x0 * &y1 + first));
    x1 * y1 + first_carry + second_carry
}

/// One end of `dtype`'s range as a constant of `x`'s type, if that type reaches beyond it.
fn limit(x: &Tensor, dtype: DType, end: fn(DType) -> Scalar) -> Option<Tensor> {
    let reaches = end(dtype).cast(x.dtype()) == end(dtype);
    reaches.then(|| Tensor::weak_scalar(end(dtype), x.dtype()).with_weak(false))
}

fn exceeds(x: &Tensor, dtype: DType) -> Tensor {
    limit(x, dtype, Scalar::highest).map_or(Tensor::scalar(false), |highest| x.greater(highest))
}

fn saturated(x: &Tensor, dtype: DType) -> Tensor {
    let x = limit(x, dtype, Scalar::lowest).map_or(x.clone(), |lowest| x.maximum(lowest));
    limit(&x, dtype, Scalar::highest)
        .map_or(x.clone(), |highest| x.minimum(highest))
        .cast(dtype)
}

/// The `i32` index of one class along `axis`, drawn with probabilities `softmax(logits)`.
/// For several draws, broadcast the logits. If one is NaN, or all are minus infinity, a `check`
/// fails.
#[track_caller]
pub fn categorical(key: &Key, logits: &Tensor, axis: isize) -> Tensor {
    key.draw("categorical", [logits.clone()], |key, [logits]| {
        floats("categorical", "logits", &logits)?;
        let logits = logits.cast(logits.dtype().widened());
        // Beside large logits the noise would lose its digits, and the first of a tie would win.
        let most = logits.max(Keep(axis));
        let message = "categorical has no class to draw: the largest logit is {}\nhelp: leave one \
                       class of each row unmasked, and look for the NaN's source if there is one";
        let most = most.checked(&most.greater(f64::NEG_INFINITY), message, &most);
        let shifted = &logits - most.is_finite().select(most, 0);
        Ok((gumbel(key, &logits.shape()[..], logits.dtype()) + shifted).argmax(axis))
    })
}

/// The `i32` numbers below `count`, in a random order.
///
/// ```
/// use traxel::random;
///
/// let order = random::permutation(&random::key(0), 5);
/// assert_eq!(order.sort(0).to_vec::<i32>()?, [0, 1, 2, 3, 4]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn permutation(key: &Key, count: usize) -> Tensor {
    key.draw("permutation", [], |key, []| {
        indexable("permutation", count)?;
        // A stable sort leaves ties in order. Enough rounds make a tie in all of them unlikely.
        let rounds = (3.0 * (count.max(1) as f64).ln() / f64::from(u32::MAX).ln()).ceil() as usize;
        let mut key = key.clone();
        let mut order = Tensor::arange(count);
        for _ in 0..rounds {
            let [next, this] = split(&key);
            order = apply_all(Op::Sort(0), &[&bits(&this, [count], DType::U32), &order])?.remove(1);
            key = next;
        }
        Ok(order)
    })
}

fn indexable(op: &str, count: usize) -> Result<()> {
    i32::try_from(count).map(drop).map_err(|_| {
        Error::mismatch(format!("{op} cannot number {count} items in i32"))
            .help("give fewer than 2^31")
    })
}

/// `x` with its slices along `axis` in a random order, as `jax.random.permutation` of an array.
#[track_caller]
pub fn shuffle(key: &Key, x: &Tensor, axis: isize) -> Tensor {
    key.draw("shuffle", [x.clone()], |key, [x]| {
        Ok(x.take(
            &permutation(key, x.shape()[resolve_axis(axis, x.rank())?]),
            axis,
        ))
    })
}

/// How [`choice`] draws.
#[derive(Clone, Debug)]
#[must_use]
pub struct ChoiceOptions {
    replace: bool,
    weights: Option<Tensor>,
}

impl Default for ChoiceOptions {
    fn default() -> Self {
        ChoiceOptions {
            replace: true,
            weights: None,
        }
    }
}

impl ChoiceOptions {
    /// Every index is equally likely, and can be drawn again.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether an index can be drawn again.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// How likely each index is: JAX's `p`. They need not sum to 1. One that is negative or not
    /// finite fails a [`check`](crate::check), and so do too few that are above 0.
    pub fn weights(self, weights: &Tensor) -> Self {
        Self {
            weights: Some(weights.clone()),
            ..self
        }
    }
}

/// `i32` indices below `count`. To choose from an array, pass them to [`Tensor::take`].
#[track_caller]
pub fn choice(key: &Key, count: usize, shape: impl IntoShape, options: &ChoiceOptions) -> Tensor {
    let weights = options
        .weights
        .clone()
        .unwrap_or_else(|| Tensor::scalar(1f32));
    key.draw("choice", [weights], |key, [weights]| {
        let shape = shape.into_shape()?.to_vec();
        let weights = to_float(weights);
        let draws = shape
            .iter()
            .fold(1, |draws, &size| size.saturating_mul(draws));
        indexable("choice", count)?;
        if options.weights.is_some() && weights.shape() != [count] {
            return Err(Error::mismatch(format!(
                "choice among {count} has weights {}",
                weights.ty()
            ))
            .help("give one weight for each index"));
        }
        if draws > count && (count == 0 || !options.replace) {
            return Err(
                Error::mismatch(format!("choice cannot draw {draws} among {count}"))
                    .help("draw fewer, or from more; with replacement one index is enough"),
            );
        }
        if draws == 0 {
            return Ok(Tensor::zeros(shape, DType::I32));
        }
        let order = match (options.weights.is_some(), options.replace) {
            (false, true) => return Ok(randint(key, 0, count, shape, DType::I32)),
            (true, true) => return weighted(key, &sound(&weights, 1), &shape),
            (false, false) => permutation(key, count),
            // The order of log-weights plus Gumbel noise is that of draws without replacement.
            (true, false) => {
                let weights = sound(&weights, draws);
                let scores = -(gumbel(key, [count], weights.dtype()) + weights.log());
                apply_all(Op::Sort(0), &[&scores, &Tensor::arange(count)])?.remove(1)
            }
        };
        Ok(order.slice(0, 0..draws).reshape(shape))
    })
}

/// The weights in at least 32 bits, after a check that they can give so many different indices.
fn sound(weights: &Tensor, different: usize) -> Tensor {
    let weights = weights.stop_gradient().cast(weights.dtype().widened());
    let is_weight = weights.greater_equal(0) & weights.is_finite();
    let message = "choice has a weight of {}\nhelp: give finite weights from 0 up";
    let possible = weights
        .checked(&is_weight, message, &weights)
        .greater(0)
        .sum(0);
    let message = format!(
        "choice needs {different} weights above 0, and has {{}}\nhelp: give more, or draw fewer"
    );
    weights.checked(&possible.greater_equal(different), &message, &possible)
}

/// Draws with replacement, by a search for a uniform number among the running totals. Those are in
/// `f64`, or a small weight would add nothing to them.
fn weighted(key: &Key, weights: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let [u, rest] = uniform_in_parts(key, shape, weights.dtype())?.map(|it| it.cast(DType::F64));
    let weights = weights.cast(DType::F64);
    let totals = (&weights / weights.max(0)).cumsum(0);
    let target = totals.index(-1) * (1 - u - rest);
    Ok(totals.searchsorted(target, Side::Left))
}
