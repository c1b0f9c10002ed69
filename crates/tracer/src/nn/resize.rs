//! Resizing, one axis at a time. Which pixels make each new one is worked out while tracing.

use super::interpolation::{Interpolation, SHARP_CUBIC, SMOOTH_CUBIC, cubic};
use crate::ops::{IntoShape, as_floats, op, refuse};
use crate::{Result, Tensor};

/// The most weights for one axis, which the host computes.
const MOST_WEIGHTS: usize = 1 << 26;

/// How [`resize`] makes its pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct ResizeOptions {
    interpolation: Interpolation,
    antialias: bool,
    align_corners: bool,
}

impl ResizeOptions {
    /// Linear interpolation between the pixels' centres, with no antialiasing.
    pub fn new() -> Self {
        Self::default()
    }

    /// How a pixel is made. `Nearest` is PyTorch's `nearest-exact`, and JAX's `nearest`.
    pub fn interpolation(self, interpolation: Interpolation) -> Self {
        Self {
            interpolation,
            ..self
        }
    }

    /// Whether an axis that shrinks is averaged over all the pixels that a new one covers. The
    /// results are then those of `jax.image.resize` and of Pillow, whose cubic is smoother.
    pub fn antialias(self, antialias: bool) -> Self {
        Self { antialias, ..self }
    }

    /// Whether the centres of the first and last pixels stay in place, and not their outer edges.
    pub fn align_corners(self, align_corners: bool) -> Self {
        Self {
            align_corners,
            ..self
        }
    }

    fn resampling(&self, old: usize, new: usize) -> Resampling {
        let mut step = old as f64 / new as f64;
        if self.align_corners {
            step = (old - 1) as f64 / (new - 1).max(1) as f64;
        }
        Resampling {
            interpolation: self.interpolation,
            cubic_slope: if self.antialias {
                SMOOTH_CUBIC
            } else {
                SHARP_CUBIC
            },
            width: if self.antialias { step.max(1.0) } else { 1.0 },
            repeats_edge: !self.antialias,
        }
    }

    /// Where a new pixel's centre lies among the old ones'.
    fn position(&self, pixel: usize, old: usize, new: usize) -> f64 {
        if self.align_corners {
            pixel as f64 * (old - 1) as f64 / (new - 1).max(1) as f64
        } else {
            (pixel as f64 + 0.5) * old as f64 / new as f64 - 0.5
        }
    }
}

/// `x` with a new `shape` of the same rank, as PyTorch's `interpolate` and `jax.image.resize`.
///
/// Each axis whose size changes is interpolated, so any layout works. Integers give floats, except
/// with [`Interpolation::Nearest`].
///
/// ```
/// use traxel::Tensor;
/// use traxel::nn::{self, ResizeOptions};
///
/// let image = Tensor::new(&[0f32, 4.0], [1, 1, 2, 1]);
/// let wider = nn::resize(&image, [1, 1, 4, 1], &ResizeOptions::new());
/// assert_eq!(wider.to_vec::<f32>()?, [0.0, 1.0, 3.0, 4.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn resize(x: &Tensor, shape: impl IntoShape, options: &ResizeOptions) -> Tensor {
    op("resize", &[x], || {
        let shape = shape.into_shape()?;
        if shape.len() != x.rank() || x.size() == 0 || shape.contains(&0) {
            return refuse(
                format!("cannot resize to {shape:?}"),
                "give a size of at least 1 for every axis, the batch and the channels too",
            );
        }
        let all_axes = |x: &Tensor| {
            let mut y = x.clone();
            for (axis, (&old, &new)) in x.shape().iter().zip(&shape).enumerate() {
                if old != new {
                    let position = |pixel| options.position(pixel, old, new);
                    y = options
                        .resampling(old, new)
                        .apply(&y, axis, new, &position)?;
                }
            }
            Ok(y)
        };
        match options.interpolation {
            Interpolation::Nearest => all_axes(x),
            _ => as_floats(x, all_axes),
        }
    })
}

/// How one axis is read between its pixels. An importer sets these as its format says.
#[derive(Clone, Copy, Debug)]
pub struct Resampling {
    /// With `Nearest`, a position halfway between two pixels takes the later.
    pub interpolation: Interpolation,
    /// The cubic's slope at a distance of 1.
    pub cubic_slope: f64,
    /// How many times wider than usual the filter is.
    pub width: f64,
    /// Whether a pixel past an end is the last one. If not, the others share its weight.
    pub repeats_edge: bool,
}

impl Resampling {
    /// `x` with `count` pixels along `axis`, each read at its `position`.
    #[doc(hidden)]
    pub fn apply(
        &self,
        x: &Tensor,
        axis: usize,
        count: usize,
        position: &dyn Fn(usize) -> f64,
    ) -> Result<Tensor> {
        let size = x.shape()[axis];
        let reach = (self.interpolation.reach() as f64 * self.width).ceil() as usize;
        if size == 0 || reach.saturating_mul(2).saturating_mul(count.max(1)) > MOST_WEIGHTS {
            let problem = format!("cannot resize an axis from {size} to {count}");
            return refuse(problem, "check the new sizes");
        }
        let inside = |pixel: f64| pixel.clamp(0.0, (size - 1) as f64) as i32;
        let read = |pixels: Vec<i32>| x.index((vec![..; axis], Tensor::from(pixels).as_constant()));
        let positions: Vec<f64> = (0..count).map(position).collect();

        if self.interpolation == Interpolation::Nearest {
            let nearest = positions.iter().map(|at| inside((at + 0.5).floor()));
            let pixels: Vec<_> = nearest.collect();
            // XLA fuses a repeat into what reads it.
            let times = (count / size).max(1);
            let repeated = (0..size * times).map(|pixel| (pixel / times) as i32);
            if repeated.eq(pixels.iter().copied()) {
                return Ok(x.repeat(times, axis as isize));
            }
            return Ok(read(pixels));
        }

        let offsets = (1..=2 * reach).map(|tap| tap as f64 - reach as f64);
        let weight = |at: f64, offset: f64| self.weight(at, at.floor() + offset, size);
        let total = |&at: &f64| offsets.clone().map(|offset| weight(at, offset)).sum();
        let totals: Vec<f64> = positions.iter().map(total).collect();
        let mut pixels = Vec::new();
        let mut weights = Vec::new();
        for offset in offsets.clone() {
            for (&at, &total) in positions.iter().zip(&totals) {
                pixels.push(inside(at.floor() + offset));
                weights.push(weight(at, offset) / if total == 0.0 { 1.0 } else { total });
            }
        }

        let mut along = vec![1; x.rank() - axis];
        let mut terms = |pixels: &[i32], weights: &[f64]| {
            along[0] = weights.len();
            read(pixels.into())
                * Tensor::new(weights, &along[..])
                    .as_constant()
                    .cast(x.dtype())
        };
        // A few taps are added one by one, which fuses and keeps an image's layout.
        if reach <= Interpolation::Cubic.reach() && count > 0 {
            let taps = pixels.chunks(count).zip(weights.chunks(count));
            let taps = taps.map(|(pixels, weights)| terms(pixels, weights));
            return Ok(taps
                .reduce(|sum, term| sum + term)
                .expect("a filter has taps"));
        }
        let mut by_tap = x.shape().to_vec();
        by_tap.splice(axis..=axis, [2 * reach, count]);
        Ok(terms(&pixels, &weights).reshape(by_tap).sum(axis))
    }

    fn weight(&self, position: f64, pixel: f64, size: usize) -> f64 {
        let distance = (pixel - position).abs() / self.width;
        let is_outside = pixel < 0.0 || pixel >= size as f64;
        if distance >= self.interpolation.reach() as f64 || (is_outside && !self.repeats_edge) {
            return 0.0;
        }
        if self.interpolation == Interpolation::Linear {
            return 1.0 - distance;
        }
        let polynomial = cubic(self.cubic_slope, distance > 1.0);
        polynomial.iter().fold(0.0, |sum, c| sum * distance + c)
    }
}
