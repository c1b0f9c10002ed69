//! Counts of events. Few are counted one by one, and many are drawn by Hörmann's transformed
//! rejection (1993).

use super::gamma::with_parameters;
use super::key::{Key, shape_for, split};
use super::uniform;
use crate::ops::IntoShape;
use crate::ops::special::weights;
use crate::{DType, Tensor, while_loop};

/// The mean from which rejection is used.
const MANY: f64 = 10.0;

/// How many waits fit while their total `goes_on`. `wait` makes one from the logarithm of a uniform
/// number, whose key is the half of a split that `half` names.
fn one_by_one(
    key: &Key,
    like: &Tensor,
    half: usize,
    wait: impl Fn(Tensor) -> Tensor,
    goes_on: impl Fn(&Tensor) -> Tensor,
) -> Tensor {
    let step = |(key, count, total): (Key, Tensor, Tensor)| {
        let keys: [Key; 2] = split(&key);
        let log = uniform(&keys[half], like.shape(), like.dtype()).log();
        (
            keys[1 - half].clone(),
            count + goes_on(&total),
            total + wait(log),
        )
    };
    while_loop(
        (key.clone(), like.full_like(-1), like.zeros_like()),
        |it| goes_on(&it.2).any(..),
        step,
    )
    .1
}

/// The hat over a distribution.
struct Hat {
    a: Tensor,
    b: Tensor,
    /// Its centre, as a whole number and the rest.
    whole: Tensor,
    fraction: Tensor,
    squeeze: Tensor,
    scale: Tensor,
}

impl Hat {
    /// Counts less the whole number at the centre, since a float may be too short for their last
    /// digits. `accepts` decides for a count that the squeeze does not, given the logarithm of
    /// a height.
    fn draw(&self, key: &Key, accepts: impl Fn(&Tensor, Tensor) -> Tensor) -> Tensor {
        let Hat {
            a,
            b,
            whole,
            fraction,
            squeeze,
            scale,
        } = self;
        let attempt = |(key, counts, is_done): (Key, Tensor, Tensor)| {
            let [key, first, second] = split(&key);
            let [u, v] = [first, second].map(|key| uniform(&key, a.shape(), a.dtype()));
            let margin = 0.5 - (&u - 0.5).abs();
            let offset = ((2 * a / &margin + b) * (u - 0.5) + fraction).floor();
            let count = whole + &offset;
            let height = (&v * scale / (a / margin.square() + b)).log();
            let is_under = count.greater_equal(0) & accepts(&count, height);
            let is_accepted = (margin.greater_equal(0.07) & v.less_equal(squeeze)) | is_under;
            (
                key,
                is_accepted.select(offset, counts),
                is_done | is_accepted,
            )
        };
        let start = (
            key.clone(),
            a.zeros_like(),
            Tensor::zeros(a.shape(), DType::Bool),
        );
        while_loop(start, |it| !it.2.all(..), attempt).1
    }
}

/// The logarithm of Poisson's probability of `count`.
fn log_mass(count: &Tensor, mean: &Tensor) -> Tensor {
    weights::gamma(&(count + 1), mean) - mean.log()
}

/// `i32` counts with the mean `rate`, which broadcasts to `shape`. A rate that is not from 0 to 2e9
/// fails a [`check`](crate::check).
///
/// ```
/// use traxel::random;
///
/// let counts = random::poisson(&random::key(0), 3.0, [10_000]);
/// assert!((counts.mean(..).item::<f32>()? - 3.0).abs() < 0.1);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn poisson(key: &Key, rate: impl Into<Tensor>, shape: impl IntoShape) -> Tensor {
    key.draw("poisson", [rate.into().cast(DType::F32)], |key, [rate]| {
        let rate = rate
            .stop_gradient()
            .broadcast_to(shape_for("poisson", shape, &[&rate])?);
        let is_valid = rate.greater_equal(0) & rate.less_equal(2e9);
        let message =
            "poisson has a rate of {}\nhelp: give one from 0 to 2e9, whose counts fit an i32";
        let rate = is_valid.select(rate.checked(&is_valid, message, &rate), 0);
        let is_many = rate.greater_equal(MANY);
        let low = is_many.select(0, &rate);
        let high = is_many.select(&rate, 1e5);
        let few = one_by_one(key, &rate, 1, |log| -log, |total| total.less(&low));
        let b = 0.931 + 2.53 * high.sqrt();
        let squeeze = 0.9277 - 3.6224 / (&b - 2);
        let scale = 1.1239 + 1.1328 / (&b - 3.4);
        let whole = high.floor();
        let fraction = &high - high.floor() + 0.43;
        let hat = Hat {
            a: 0.02483 * &b - 0.059,
            b,
            whole,
            fraction,
            squeeze,
            scale,
        };
        let many = hat.draw(key, |count, height| {
            height.less_equal(log_mass(count, &high))
        });
        let many = hat.whole.cast(DType::I32) + many.cast(DType::I32);
        Ok(is_many.select(many, rate.equal(0).select(0, few).cast(DType::I32)))
    })
}

/// The successes, as floats, in `trials` with the probability `p`. Parameters out of range give
/// NaN.
#[track_caller]
pub fn binomial(
    key: &Key,
    trials: impl Into<Tensor>,
    p: impl Into<Tensor>,
    shape: impl IntoShape,
    dtype: DType,
) -> Tensor {
    with_parameters(
        "binomial",
        key,
        [trials.into(), p.into()],
        (shape, dtype),
        |key, given| {
            let [trials, p] = given.map(|x| x.stop_gradient());
            let is_valid =
                trials.greater_equal(0) & trials.is_finite() & p.greater_equal(0) & p.less_equal(1);
            // It counts whichever of the two outcomes is the rarer.
            let trials = is_valid.select(trials.floor(), 0);
            let rare = is_valid.select(p.minimum(1 - &p), 0.5);
            let is_many = (&trials * &rare).greater(MANY);
            let low = is_many.select(0, &trials);
            let slope = (-&rare).log1p().abs();
            let few = one_by_one(
                key,
                &p,
                0,
                |log| (-log / &slope).ceil(),
                |total| total.less_equal(&low),
            );

            let n = is_many.select(&trials, 1e4);
            let q = is_many.select(&rare, 0.5);
            let deviation = (&n * &q * (1 - &q)).sqrt();
            let mode = ((&n + 1) * &q).floor();
            let b = 1.15 + 2.53 * &deviation;
            let squeeze = 0.92 - 4.2 / &b;
            let scale = (2.83 + 5.1 / &b) * deviation;
            let a = 0.0248 * &b + 0.01 * &q - 0.0873;
            let whole = (&n * &q).floor();
            let hat = Hat {
                a,
                b,
                fraction: &n * &q - &whole + 0.5,
                whole,
                squeeze,
                scale,
            };
            let log = |count: &Tensor| {
                log_mass(count, &(&n * &q)) + log_mass(&(&n - count), &(&n * (1 - &q)))
            };
            let many = hat.draw(key, |count, height| {
                count.less_equal(&n) & height.less_equal(log(count) - log(&mode))
            });
            let count = is_many.select(&hat.whole + many, few);
            Ok(is_valid.select(p.less(0.5).select(&count, trials - &count), f64::NAN))
        },
    )
}
