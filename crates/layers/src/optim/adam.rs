//! Adam's scaling: Kingma and Ba, "Adam: a method for stochastic optimization" (2015).

use traxel_tracer::{DType, Tensor, Tree};

use super::{Optimizer, bias_correction, cast_like, zeros, zip};

/// Adam's scaling: divides the gradients' running mean by the root of their running mean square.
///
/// ```
/// use traxel::optim::{Optimizer, Rate, ScaleByAdam};
/// use traxel::Tensor;
///
/// let optimizer = (ScaleByAdam::new().decays(0.9, 0.95), Rate::new(0.1));
/// let mut weight = Tensor::scalar(1f32);
/// let mut state = optimizer.init(&weight);
/// optimizer.apply(&mut weight, &mut state, Tensor::scalar(-3f32));
/// assert!((weight.item::<f32>()? - 1.1).abs() < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[must_use]
pub struct ScaleByAdam {
    /// These are no tensors, because `1 - 0.999` in f32 has lost three digits.
    #[tree(static)]
    decays: [f64; 2],
    #[tree(static)]
    epsilon: f64,
    #[tree(static)]
    nesterov: bool,
}

/// [`ScaleByAdam`]'s state.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Moments<W> {
    count: Tensor,
    mean: W,
    square: W,
}

impl Default for ScaleByAdam {
    fn default() -> Self {
        Self {
            decays: [0.9, 0.999],
            epsilon: 1e-8,
            nesterov: false,
        }
    }
}

impl ScaleByAdam {
    /// Decays of 0.9 and 0.999, and an epsilon of 1e-8.
    pub fn new() -> Self {
        Self::default()
    }

    /// The decay rates of the running mean and mean square: PyTorch's `betas`.
    pub fn decays(self, mean: f64, square: f64) -> Self {
        Self {
            decays: [mean, square],
            ..self
        }
    }

    /// What is added to the root, so that nothing is divided by zero.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Makes the mean look a step ahead, as in NAdam.
    pub fn nesterov(self) -> Self {
        Self {
            nesterov: true,
            ..self
        }
    }
}

impl Optimizer for ScaleByAdam {
    type State<W: Tree + Clone> = Moments<W>;

    fn init<W: Tree + Clone>(&self, weights: &W) -> Moments<W> {
        Moments {
            count: Tensor::zeros([], DType::I32),
            mean: zeros(weights),
            square: zeros(weights),
        }
    }

    fn update<W: Tree + Clone>(
        &self,
        gradients: W,
        state: Moments<W>,
        weights: &W,
    ) -> (W, Moments<W>) {
        let [b1, b2] = self.decays;
        let count = state.count + 1;
        let mean = zip(&state.mean, &gradients, |m, g| m * b1 + g * (1.0 - b1));
        let square = zip(&state.square, &gradients, |s, g| {
            s * b2 + crate::power(g) * (1.0 - b2)
        });
        let mean_correction = bias_correction(&count, b1, &mean);
        let square_correction = bias_correction(&count, b2, &mean);
        let root = |s: &Tensor| (s / &square_correction).sqrt() + self.epsilon;
        let updates = if self.nesterov {
            let ahead = nesterov_mean(&mean, &gradients, &count, b1);
            zip(&ahead, &square, |m, s| m / root(s))
        } else {
            zip(&mean, &square, |m, s| m / &mean_correction / root(s))
        };
        (
            cast_like(&updates, weights),
            Moments {
                count,
                mean,
                square,
            },
        )
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}

/// What the running mean would be after the same gradients once more, with its bias corrected.
pub(super) fn nesterov_mean<W: Tree>(mean: &W, gradients: &W, count: &Tensor, decay: f64) -> W {
    let [now, next] = [count, &(count + 1)].map(|count| bias_correction(count, decay, mean));
    zip(mean, gradients, |m, g| {
        m / &next * decay + g / &now * (1.0 - decay)
    })
}
