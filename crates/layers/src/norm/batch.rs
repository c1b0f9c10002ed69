//! Batch norm, and the statistics that it keeps.

use traxel_tracer::{DType, Tensor, Tree, axis_size, layer, pmean};

use crate::{compute_type, widened};

/// Which statistics a [`BatchNorm`] uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Its running ones, which stay as they are.
    Inference,
    /// Those of the batch, which also move its running ones.
    Training,
    /// As `Training`, with the batches of all the instances of this named axis taken as one.
    TrainingAcross(&'static str),
}

/// Batch norm. Its running statistics are frozen leaves, so they are explicit state: train it under
/// `grad_mut`, or return the layer that has changed.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[must_use]
pub struct BatchNorm {
    /// `[channels]`, as the others are.
    pub weight: Tensor,
    /// What is added last.
    pub bias: Tensor,
    /// The mean that inference uses.
    #[tree(frozen)]
    pub running_mean: Tensor,
    /// The variance that it uses. As in PyTorch, this is the unbiased one.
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
        let [zeros, ones] = [0, 1].map(|value| move || Tensor::full([channels], value, DType::F32));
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
        Self { name: name.into(), ..self }
    }

    /// Normalises each channel over all the other axes.
    #[track_caller]
    pub fn forward(&mut self, x: &Tensor, phase: Phase) -> Tensor {
        layer(&self.name.clone(), || {
            let wide = widened(x).move_axis(self.axis, -1);
            let (centred, rest, variance) = match phase {
                Phase::Inference => (wide - &self.running_mean, 0.into(), self.running_var.clone()),
                Phase::Training => self.observe(&wide, None),
                Phase::TrainingAcross(axis) => self.observe(&wide, Some(axis)),
            };
            let scale = &self.weight * (variance + self.epsilon).rsqrt();
            let y = centred * &scale + (&self.bias - rest * scale);
            y.move_axis(-1, self.axis).cast(compute_type(x))
        })
    }

    /// [`BatchNorm::forward`] by the batch's statistics, which move its running ones.
    #[track_caller]
    pub fn train(&mut self, x: &Tensor) -> Tensor {
        self.forward(x, Phase::Training)
    }

    /// [`BatchNorm::forward`] by its running statistics.
    #[track_caller]
    pub fn infer(&self, x: &Tensor) -> Tensor {
        self.clone().forward(x, Phase::Inference)
    }

    /// `[..., channels]` less a constant near its mean; the rest of the mean; and the variance. Split
    /// so, the gradient needs two sums over `x`, not five, and a mean far from 0 costs no digits.
    fn observe(&mut self, x: &Tensor, axis: Option<&str>) -> (Tensor, Tensor, Tensor) {
        let others: Vec<_> = (1..x.rank() as i64).map(|axis| axis - 1).collect();
        let average =
            |x: &Tensor| axis.iter().fold(x.mean(&others[..]), |x, &axis| pmean(&x, axis));
        // The mean of a sixteenth of any numbers is within four deviations of the mean of them all.
        let some = if x.rank() > 1 { x.slice(0, ..x.dim(0).div_ceil(16)) } else { x.clone() };
        let near = average(&some.stop_gradient());
        let centred = x - &near;
        let rest = average(&centred);
        let (mean, variance) =
            (near + &rest, average(&crate::power(&centred)) - crate::power(&rest));

        let count = (x.size() / mean.size().max(1) * axis.map_or(1, axis_size)) as f64;
        let follow = |old: &Tensor, new: &Tensor| {
            old + (new.stop_gradient().cast(old.dtype()) - old) * self.momentum
        };
        let unbiased = &variance * (count / (count - 1.0).max(1.0));
        (self.running_mean, self.running_var) =
            (follow(&self.running_mean, &mean), follow(&self.running_var, &unbiased));
        (centred, rest, variance)
    }
}
