//! Drawing the next token from a language model's logits.

use traxel_tracer::random::{self, Key};
use traxel_tracer::{DType, Keep, Tensor, layer, nn};

use crate::{refuse, widened};

/// How to draw from logits `[..., tokens]`. As in transformers, the temperature comes first, then
/// top-k, top-p and min-p.
///
/// ```
/// use traxel::layers::Sampler;
/// use traxel::{Tensor, random};
///
/// let logits = Tensor::from(vec![1f32, 3.0, 2.9, 0.0]).broadcast_to([100, 4]);
/// let tokens = Sampler::new().temperature(0.8).top_k(2).sample(&random::key(0), &logits);
/// let counts = tokens.bincount(4).to_vec::<i32>()?;
/// assert_eq!(counts[1] + counts[2], 100);
///
/// // The first token is 0.14 times as likely as the second, and the last 0.05 times.
/// let tokens = Sampler::new().min_p(0.1).sample(&random::key(0), &logits.broadcast_to([10, 100, 4]));
/// let counts = tokens.flatten(0).bincount(4).to_vec::<i32>()?;
/// assert!(counts[0] > 0 && counts[3] == 0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sampler {
    temperature: f64,
    top_k: Option<usize>,
    top_p: f64,
    min_p: f64,
}

impl Default for Sampler {
    fn default() -> Self {
        Self {
            temperature: 1.0,
            top_k: None,
            top_p: 1.0,
            min_p: 0.0,
        }
    }
}

impl Sampler {
    /// Draws from the softmax of the logits.
    pub fn new() -> Self {
        Self::default()
    }

    /// What the logits are divided by. At 0, the likeliest token is always drawn.
    pub fn temperature(self, temperature: f64) -> Self {
        Self {
            temperature,
            ..self
        }
    }

    /// Draws only among the `k` likeliest tokens.
    pub fn top_k(self, k: usize) -> Self {
        Self {
            top_k: Some(k),
            ..self
        }
    }

    /// Nucleus sampling: draws only among the fewest likeliest tokens whose probabilities add up to
    /// `p`.
    pub fn top_p(self, p: f64) -> Self {
        Self { top_p: p, ..self }
    }

    /// Draws only among the tokens that are at least `p` times as likely as the likeliest.
    pub fn min_p(self, p: f64) -> Self {
        Self { min_p: p, ..self }
    }

    /// Draws an i32 token for each row of `logits`.
    #[track_caller]
    pub fn sample(&self, key: &Key, logits: &Tensor) -> Tensor {
        layer("sample", || {
            let Self {
                temperature,
                top_k,
                top_p,
                min_p,
            } = *self;
            let is_temperature_valid = temperature >= 0.0 && temperature.is_finite();
            let is_top_p_valid = top_p > 0.0 && top_p <= 1.0;
            let is_min_p_valid = (0.0..=1.0).contains(&min_p);
            if !is_temperature_valid || !is_top_p_valid || !is_min_p_valid || top_k == Some(0) {
                let help = "use a temperature of at least 0, a top-k of at least 1, a top-p \
                            above 0 and at most 1, and a min-p from 0 to 1";
                return refuse(logits, format!("cannot draw with {self:?}"), help);
            }
            if temperature == 0.0 {
                return logits.argmax(-1);
            }
            // With the largest at 0, the lowest temperature overflows nothing upwards.
            let tempered = |x: &Tensor| (x - x.max(Keep(-1))) / temperature.max(1e-30);
            let draw = |mut kept: Tensor| {
                if min_p > 0.0 {
                    kept = kept.less(min_p.ln()).select(f64::NEG_INFINITY, &kept);
                }
                random::categorical(key, &kept, -1)
            };
            if top_k.is_none() && top_p == 1.0 {
                return draw(tempered(&widened(logits)));
            }
            let all = logits.shape().last().copied().unwrap_or(1);
            let (likeliest, tokens) = widened(logits).top_k(top_k.map_or(all, |k| k.min(all)));
            let mut kept = tempered(&likeliest);
            if top_p < 1.0 {
                let probabilities = nn::softmax(&kept, -1);
                let is_first = Tensor::iota(kept.shape(), -1, DType::I32).equal(0);
                let mass_before = probabilities.cumsum(-1) - probabilities;
                kept = (is_first | mass_before.less(top_p)).select(kept, f64::NEG_INFINITY);
            }
            let place = draw(kept);
            tokens
                .take_along_axis(&place.expand_dims(-1), -1)
                .squeeze(-1)
        })
    }
}
