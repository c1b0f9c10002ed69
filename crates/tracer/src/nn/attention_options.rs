//! What attention can do besides masking: a scale, a soft cap, a bias and dropout.

use crate::ops::refuse;
use crate::random::Key;
use crate::{Result, Tensor};
use traxel_ir::Scoring;

/// A soft cap in this range has a reciprocal in `f32`, with room to spare.
const SOFT_CAPS: std::ops::RangeInclusive<f64> = 1e-30..=1e30;

/// The options of [`attention_with`](crate::attention_with) and of the attention layers.
///
/// They apply in this order: the scale, the soft cap, the bias, the mask, the softmax, and then
/// dropout. The CPU's kernel does all of them.
///
/// ```
/// use traxel::layers::{AttentionOptions, MultiHeadAttention};
/// use traxel::{DType, Tensor, random};
///
/// // A bias for each of 4 heads that falls with distance, as in ALiBi, and dropout for training.
/// let distances = (Tensor::arange(5).expand_dims(1) - Tensor::arange(5)).cast(DType::F32);
/// let slopes = Tensor::new(&[-0.5f32, -0.25, -0.125, -0.0625], [1, 4, 1, 1]);
/// let options = AttentionOptions::new().bias(&(slopes * distances)).dropout(&random::key(1), 0.1);
///
/// let layer = MultiHeadAttention::new(&random::key(0), 32, 4, 2);
/// let y = layer.causal_with(&Tensor::ones([2, 5, 32], DType::F32), &options);
/// assert_eq!(y.shape(), [2, 5, 32]);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct AttentionOptions {
    /// The factor of the scores, if it is not `1 / √size`.
    pub scale: Option<f64>,
    /// The bound that a `tanh` keeps the scaled scores within.
    pub soft_cap: Option<f64>,
    /// What is added to the scores.
    pub bias: Option<Tensor>,
    /// Which keys each query may attend to.
    pub mask: Option<Tensor>,
    /// Dropout's key and its rate.
    pub dropout: Option<(Key, f64)>,
}

impl AttentionOptions {
    /// The defaults, which give [`attention`](crate::attention) with no mask.
    pub fn new() -> Self {
        Self::default()
    }

    /// Multiplies the scores by `scale`, in place of `1 / √size`.
    pub fn scale(mut self, scale: f64) -> Self {
        self.scale = Some(scale);
        self
    }

    /// Gemma 2's soft cap: each scaled score becomes `cap * tanh(score / cap)`.
    pub fn soft_cap(mut self, cap: f64) -> Self {
        self.soft_cap = Some(cap);
        self
    }

    /// Adds floats that broadcast to `[..., queries, keys]` to the scores. They have a gradient,
    /// and minus infinity hides a key. With a mask too, the two are stored as one array.
    pub fn bias(mut self, bias: &Tensor) -> Self {
        self.bias = Some(bias.clone());
        self
    }

    /// Lets each query attend only to the keys that `mask` allows, as
    /// [`attention`](crate::attention)'s mask does.
    pub fn mask(mut self, mask: &Tensor) -> Self {
        self.mask = Some(mask.clone());
        self
    }

    /// Zeroes each weight of the softmax with probability `rate`, and scales the rest up to keep
    /// the mean. It drops those that `layers::dropout` would with this key, and stores a byte for
    /// each. Leave it out for inference.
    pub fn dropout(mut self, key: &Key, rate: f64) -> Self {
        self.dropout = Some((key.clone(), rate));
        self
    }

    /// Fails for a number that is out of range, or a bias that is not of floats.
    pub(super) fn check(&self) -> Result<()> {
        if let Some(scale) = self.scale.filter(|&it| !(it as f32).is_finite()) {
            let problem = format!("{scale:?} is no scale for attention");
            return refuse(problem, "give a number that is finite in f32");
        }
        if let Some(cap) = self.soft_cap.filter(|it| !SOFT_CAPS.contains(it)) {
            let problem = format!("{cap:?} is no soft cap for attention");
            let help = format!("give a positive number in {SOFT_CAPS:?}, or leave `soft_cap` out");
            return refuse(problem, help);
        }
        if let Some((_, rate)) = &self.dropout
            && !(0.0..=1.0).contains(rate)
        {
            let problem = format!("{rate:?} is no rate of dropout");
            return refuse(problem, "give a probability, from 0 to 1");
        }
        if let Some(bias) = &self.bias {
            bias.check()?;
            if !bias.dtype().is_float() {
                let problem = format!("attention's bias is of floats, not {}", bias.dtype());
                return refuse(problem, "`cast` it to floats, or give it as the `mask`");
            }
        }
        Ok(())
    }

    pub(super) fn scoring(&self) -> Scoring {
        Scoring::new(self.scale, self.soft_cap)
    }

    /// The mask and the bias as one mask.
    pub(super) fn biased_mask(&self) -> Option<Tensor> {
        match (&self.mask, &self.bias) {
            (Some(mask), Some(bias)) if mask.dtype().is_inexact() => Some(mask + bias),
            (Some(mask), Some(bias)) => Some(mask.select(bias, f64::NEG_INFINITY)),
            (mask, bias) => mask.as_ref().or(bias.as_ref()).cloned(),
        }
    }
}
