//! An exponential moving average of the weights, which often scores better than the last ones.

use traxel_tracer::{DType, Tensor, Tree};

use super::{warmth, zeros, zip};

/// The average, in at least f32. Like optax's `ema`, it makes up for having started at zero.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct MovingAverage<W> {
    count: Tensor,
    mean: W,
    #[tree(static)]
    decay: f64,
}

impl<W: Tree> MovingAverage<W> {
    /// An average of no weights yet, of which the share `decay` survives each update.
    #[track_caller]
    pub fn new(like: &W, decay: f64) -> Self {
        Self { count: Tensor::zeros([], DType::I32), mean: zeros(like), decay }
    }

    /// Takes in the weights after a step.
    #[track_caller]
    pub fn update(&mut self, weights: &W) {
        self.count += 1;
        self.mean = zip(&self.mean, weights, |mean, w| mean + (w - mean) * (1.0 - self.decay));
    }

    /// `latest` with the average in place of each trained leaf. Before any update it is `latest` itself.
    #[track_caller]
    pub fn weights(&self, latest: &W) -> W {
        let share = warmth(&self.count, self.decay, &self.mean);
        zip(latest, &self.mean, |latest, mean| share.greater(0).select(mean / &share, latest))
    }
}
