//! Rotary embeddings: Su and others, "RoFormer" (2021).

use std::f64::consts::TAU;

use traxel_tracer::{Step, Tensor, concatenate, layer, stack};

use crate::{compute_type, refuse, widened};

/// Turns pairs of a head's features by angles that grow with the position. It has no weights.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Rotary {
    base: f64,
    features: Option<usize>,
    interleaved: bool,
    stretch: f64,
    /// The turns in a position below which a pair is stretched fully, and above which it is not.
    band: Option<[f64; 2]>,
}

impl Rotary {
    /// Pair `i` of `n` turns by `base^(-i / n)` radians a position. As in transformers, it is feature
    /// `i` of the first half and of the second.
    pub fn new(base: f64) -> Self {
        Self { base, features: None, interleaved: false, stretch: 1.0, band: None }
    }

    /// Pairs neighbours instead, as GPT-J does.
    pub fn interleaved(self) -> Self {
        Self { interleaved: true, ..self }
    }

    /// Turns only this many of a head's first features.
    pub fn features(self, features: usize) -> Self {
        Self { features: Some(features), ..self }
    }

    /// Slows every pair by this factor, for a longer context.
    pub fn stretch(self, factor: f64) -> Self {
        Self { stretch: factor, ..self }
    }

    /// Llama 3's rule: the [stretch](Self::stretch) is full for pairs that make fewer than `least` turns
    /// in `context` positions, and fades to none for those that make `most`.
    pub fn stretch_band(self, context: usize, least: f64, most: f64) -> Self {
        Self { band: Some([least, most].map(|turns| turns / context as f64)), ..self }
    }

    /// Maps `[..., size]` to the same shape. `positions` broadcast to `[...]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, positions: &Tensor) -> Tensor {
        layer("rotary", || {
            let size = x.shape().last().copied().unwrap_or(0);
            let turned = self.features.unwrap_or(size);
            if turned == 0 || turned > size || !turned.is_multiple_of(2) {
                let problem = format!("cannot turn {turned} of a head's {size} features in pairs");
                return refuse(x, problem, "turn an even number of them");
            }
            let (wide, pairs) = (widened(x), turned / 2);
            let shares = Tensor::iota([pairs], 0, wide.dtype()) / pairs as f64;
            let angles = positions.cast(wide.dtype()).expand_dims(-1) * self.speeds(&shares);
            let (cos, sin, own) = (angles.cos(), angles.sin(), wide.slice(-1, ..turned));
            let [a, b] = match self.interleaved {
                true => [0, 1].map(|first| own.slice(-1, Step(first.., 2))),
                false => own.split(-1),
            };
            let both = [&a * &cos - &b * &sin, b * cos + a * sin];
            let y =
                if self.interleaved { stack(both, -1).flatten(-2) } else { concatenate(both, -1) };
            let rest = (turned < size).then(|| wide.slice(-1, turned..));
            concatenate([y].into_iter().chain(rest), -1).cast(compute_type(x))
        })
    }

    /// Each pair's radians a position.
    fn speeds(&self, shares: &Tensor) -> Tensor {
        let speeds = 1.0 / shares.full_like(self.base).pow(shares);
        let Some([least, most]) = self.band else { return speeds / self.stretch };
        let kept = ((&speeds / TAU - least) / (most - least)).clip(0, 1);
        speeds * (&kept + (1.0 - &kept) / self.stretch)
    }
}
