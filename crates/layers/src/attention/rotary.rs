//! Rotary embeddings: Su and others, "RoFormer" (2021).

use std::f64::consts::TAU;

use traxel_tracer::{Step, Tensor, concatenate, layer, stack};

use crate::{compute_type, refuse, widened};

/// Rotary position embeddings (RoPE): rotates pairs of a head's features by angles that grow with
/// the position. It has no weights.
///
/// ```
/// use traxel::layers::Rotary;
/// use traxel::Tensor;
///
/// // The first pair rotates by one radian for each position.
/// let x = Tensor::from(vec![1f32, 0.0]);
/// let y = Rotary::new(1e4).forward(&x, &Tensor::scalar(2)).to_vec::<f32>()?;
/// assert!((y[0] - 2f32.cos()).abs() < 1e-5 && (y[1] - 2f32.sin()).abs() < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Rotary {
    base: f64,
    features: Option<usize>,
    interleaved: bool,
    stretch: f64,
    /// The turns in a position below which a pair is stretched fully, and above which it is not.
    band: Option<[f64; 2]>,
    /// A further stretch for each pair.
    factors: Option<Vec<f32>>,
}

impl Rotary {
    /// Pair `i` of `n` rotates by `base^(-i / n)` radians a position. As in transformers, the pair
    /// is feature `i` of the first half and of the second.
    pub fn new(base: f64) -> Self {
        Self {
            base,
            features: None,
            interleaved: false,
            stretch: 1.0,
            band: None,
            factors: None,
        }
    }

    /// Pairs neighbouring features, as GPT-J does, and not those of the two halves.
    pub fn interleaved(self) -> Self {
        Self {
            interleaved: true,
            ..self
        }
    }

    /// Rotates only this many of a head's first features.
    pub fn features(self, features: usize) -> Self {
        Self {
            features: Some(features),
            ..self
        }
    }

    /// Divides every pair's frequency by this factor, for a longer context.
    pub fn stretch(self, factor: f64) -> Self {
        Self {
            stretch: factor,
            ..self
        }
    }

    /// Llama 3's rule: the [stretch](Self::stretch) is full for pairs that make fewer than `least`
    /// turns in `context` positions, and fades to none for those that make `most`.
    pub fn stretch_band(self, context: usize, least: f64, most: f64) -> Self {
        Self {
            band: Some([least, most].map(|turns| turns / context as f64)),
            ..self
        }
    }

    /// Divides each pair's frequency by a factor of its own.
    pub fn stretch_each(self, factors: &[f32]) -> Self {
        Self {
            factors: Some(factors.into()),
            ..self
        }
    }

    /// Maps `[..., size]` to the same shape. `positions` broadcast to `[...]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, positions: &Tensor) -> Tensor {
        layer("rotary", || {
            let size = x.shape().last().copied().unwrap_or(0);
            let rotated = self.features.unwrap_or(size);
            if rotated == 0 || rotated > size || !rotated.is_multiple_of(2) {
                let problem = format!("cannot turn {rotated} of a head's {size} features in pairs");
                return refuse(x, problem, "turn an even number of them");
            }
            let wide = widened(x);
            let pairs = rotated / 2;
            let exponents = Tensor::iota([pairs], 0, wide.dtype()) / pairs as f64;
            let angles =
                positions.cast(wide.dtype()).expand_dims(-1) * self.frequencies(&exponents);
            let cos = angles.cos();
            let sin = angles.sin();

            let features = wide.slice(-1, ..rotated);
            let [a, b] = match self.interleaved {
                true => [0, 1].map(|first| features.slice(-1, Step(first.., 2))),
                false => features.split(-1),
            };
            let halves = [&a * &cos - &b * &sin, b * cos + a * sin];
            let mut y = match self.interleaved {
                true => stack(halves, -1).flatten(-2),
                false => concatenate(halves, -1),
            };
            if rotated < size {
                y = concatenate([y, wide.slice(-1, rotated..)], -1);
            }
            y.cast(compute_type(x))
        })
    }

    /// Each pair's angle for one position, in radians.
    fn frequencies(&self, exponents: &Tensor) -> Tensor {
        let mut frequencies = 1.0 / exponents.full_like(self.base).pow(exponents);
        if let Some(factors) = &self.factors {
            frequencies /= Tensor::from(factors.clone());
        }
        let Some([least, most]) = self.band else {
            return frequencies / self.stretch;
        };
        let kept = ((&frequencies / TAU - least) / (most - least)).clip(0, 1);
        frequencies * (&kept + (1.0 - &kept) / self.stretch)
    }
}
