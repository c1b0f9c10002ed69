//! Batch norm, and the statistics that it keeps.

use traxel_tracer::{DType, Tensor, Tree, axis_size, layer, pmean};

use crate::{compute_type, power, widened};

/// Which statistics a [`BatchNorm`] uses.
///
/// ```
/// use traxel::layers::{BatchNorm, Phase};
/// use traxel::Tensor;
///
/// let mut norm = BatchNorm::new(1).epsilon(0.0);
/// let x = Tensor::new(&[1f32, 3.0], [2, 1]);
/// assert_eq!(norm.forward(&x, Phase::Inference).round().to_vec::<f32>()?, [1.0, 3.0]);
/// assert_eq!(norm.forward(&x, Phase::Training).round().to_vec::<f32>()?, [-1.0, 1.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// The running statistics, which stay as they are.
    Inference,
    /// The batch's statistics, which also update the running ones.
    Training,
    /// Synchronised batch norm: the statistics of the batches of all the instances of this named
    /// axis, which also update the running ones.
    TrainingAcross(&'static str),
}

/// Batch norm. Its running statistics are frozen leaves, so they are explicit state: train it under
/// `grad_mut`, or return the layer that has changed.
///
/// ```
/// use traxel::layers::BatchNorm;
/// use traxel::{Tensor, grad_mut};
///
/// let mut norm = BatchNorm::new(1).momentum(0.5);
/// let x = Tensor::new(&[1f32, 3.0], [2, 1]);
/// let (_, gradients) = grad_mut(&mut norm, |norm| norm.train(&x).sum(..));
/// assert_eq!(gradients.bias.item::<f32>()?, 2.0);
///
/// // The running mean has moved halfway from 0 to the batch's mean of 2.
/// assert_eq!(norm.running_mean.item::<f32>()?, 1.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[must_use]
pub struct BatchNorm {
    /// The scale, `[channels]`.
    pub weight: Tensor,
    /// The offset, `[channels]`.
    pub bias: Tensor,
    /// The mean that inference uses, `[channels]`.
    #[tree(frozen)]
    pub running_mean: Tensor,
    /// The variance that inference uses, `[channels]`. As in PyTorch, it is the unbiased one.
    #[tree(frozen)]
    pub running_var: Tensor,
    #[tree(static)]
    momentum: f64,
    #[tree(static)]
    epsilon: f64,
    #[tree(static)]
    axis: isize,
    #[tree(static)]
    name: String,
}

impl BatchNorm {
    /// A layer that starts as the identity.
    #[track_caller]
    pub fn new(channels: usize) -> Self {
        let zeros = || Tensor::full([channels], 0, DType::F32);
        let ones = || Tensor::full([channels], 1, DType::F32);
        Self::from_weights(ones(), zeros(), zeros(), ones())
    }

    /// A layer with these weights and statistics.
    pub fn from_weights(
        weight: Tensor,
        bias: Tensor,
        running_mean: Tensor,
        running_var: Tensor,
    ) -> Self {
        Self {
            weight,
            bias,
            running_mean,
            running_var,
            momentum: 0.1,
            epsilon: 1e-5,
            axis: -1,
            name: "norm".into(),
        }
    }

    /// How far a batch moves the running statistics towards its own; 0.1 by default.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// What is added to the variance; 1e-5 by default.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// The axis of the channels; the last by default, and 1 for NCHW images.
    pub fn axis(self, axis: isize) -> Self {
        Self { axis, ..self }
    }

    /// Names the layer in errors and in HLO metadata. The default is `norm`.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    /// Normalises each channel over all the other axes.
    #[track_caller]
    pub fn forward(&mut self, x: &Tensor, phase: Phase) -> Tensor {
        layer(&self.name.clone(), || {
            let wide = widened(x).move_axis(self.axis, -1);
            let Statistics {
                shifted,
                shifted_mean,
                variance,
            } = match phase {
                Phase::Inference => Statistics {
                    shifted: wide - &self.running_mean,
                    shifted_mean: 0.into(),
                    variance: self.running_var.clone(),
                },
                Phase::Training => self.observe(&wide, None),
                Phase::TrainingAcross(axis) => self.observe(&wide, Some(axis)),
            };
            let scale = &self.weight * (variance + self.epsilon).rsqrt();
            let y = shifted * &scale + (&self.bias - shifted_mean * scale);
            y.move_axis(-1, self.axis).cast(compute_type(x))
        })
    }

    /// Normalises by the batch's statistics, and updates the running ones.
    #[track_caller]
    pub fn train(&mut self, x: &Tensor) -> Tensor {
        self.forward(x, Phase::Training)
    }

    /// Normalises by the running statistics.
    #[track_caller]
    pub fn infer(&self, x: &Tensor) -> Tensor {
        self.clone().forward(x, Phase::Inference)
    }

    /// The statistics of `[..., channels]`, over the named axis too if there is one. They also
    /// update the running statistics.
    fn observe(&mut self, x: &Tensor, named_axis: Option<&str>) -> Statistics {
        let batch_axes: Vec<_> = (0..x.rank().saturating_sub(1)).collect();
        let average = |x: &Tensor| {
            let mean = x.mean(&batch_axes[..]);
            match named_axis {
                Some(axis) => pmean(&mean, axis),
                None => mean,
            }
        };
        // The mean of a sixteenth of any numbers is within four deviations of the mean of them all.
        let sample = if x.rank() > 1 {
            x.slice(0, ..x.dim(0).div_ceil(16))
        } else {
            x.clone()
        };
        let shift = average(&sample.stop_gradient());
        let shifted = x - &shift;
        let shifted_mean = average(&shifted);
        let mean = shift + &shifted_mean;
        let variance = average(&power(&shifted)) - power(&shifted_mean);

        let instances = named_axis.map_or(1, axis_size);
        let count = (x.size() / mean.size().max(1) * instances) as f64;
        let unbiased = &variance * (count / (count - 1.0).max(1.0));
        self.running_mean = self.moved_towards(&self.running_mean, &mean);
        self.running_var = self.moved_towards(&self.running_var, &unbiased);
        Statistics {
            shifted,
            shifted_mean,
            variance,
        }
    }

    fn moved_towards(&self, running: &Tensor, batch: &Tensor) -> Tensor {
        running + (batch.stop_gradient().cast(running.dtype()) - running) * self.momentum
    }
}

/// A batch's statistics, with the mean in two parts. Split so, the gradient needs two sums over the
/// batch and not five, and a mean far from 0 costs no precision.
struct Statistics {
    /// The batch, less a constant near its mean.
    shifted: Tensor,
    /// The mean of `shifted`.
    shifted_mean: Tensor,
    variance: Tensor,
}
