//! An exponential moving average of the weights, which often scores better than the last ones.

use traxel_tracer::{DType, Tensor, Tree};

use super::{bias_correction, zeros, zip};

/// An exponential moving average (EMA) of weights, in at least f32. Like optax's `ema`, it corrects
/// its bias for having started at zero.
///
/// ```
/// use traxel::optim::MovingAverage;
/// use traxel::Tensor;
///
/// let mut weight = Tensor::scalar(0f32);
/// let mut average = MovingAverage::new(&weight, 0.5);
/// for value in [1f32, 4.0] {
///     weight = Tensor::scalar(value);
///     average.update(&weight);
/// }
/// // The older value counts half: (0.5 * 1 + 4) / 1.5.
/// assert!((average.weights(&weight).item::<f32>()? - 3.0).abs() < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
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
        Self {
            count: Tensor::zeros([], DType::I32),
            mean: zeros(like),
            decay,
        }
    }

    /// Takes in the weights after a step.
    #[track_caller]
    pub fn update(&mut self, weights: &W) {
        self.count += 1;
        self.mean = zip(&self.mean, weights, |mean, w| {
            mean + (w - mean) * (1.0 - self.decay)
        });
    }

    /// `latest` with the average in place of each trained leaf. Before any update it is `latest`
    /// itself.
    #[track_caller]
    pub fn weights(&self, latest: &W) -> W {
        let correction = bias_correction(&self.count, self.decay, &self.mean);
        zip(latest, &self.mean, |latest, mean| {
            correction.greater(0).select(mean / &correction, latest)
        })
    }
}
