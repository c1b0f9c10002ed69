//! Adam's scaling: Kingma and Ba, "Adam: a method for stochastic optimization" (2015).

use traxel_tracer::{DType, Tensor, Tree};

use super::{Optimizer, cast_like, warmth, zeros, zip};

/// Divides the gradients' running mean by the root of their running mean square.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[must_use]
pub struct ScaleByAdam {
    /// Not tensors, because `1 - 0.999` in f32 has lost three digits.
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
        Self { decays: [0.9, 0.999], epsilon: 1e-8, nesterov: false }
    }
}

impl ScaleByAdam {
    /// Decays of 0.9 and 0.999, and an epsilon of 1e-8.
    pub fn new() -> Self {
        Self::default()
    }

    /// The shares of the mean and of the mean square that survive a step.
    pub fn decays(self, mean: f64, square: f64) -> Self {
        Self { decays: [mean, square], ..self }
    }

    /// What is added to the root, so that nothing is divided by zero.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Makes the mean look a step ahead, as in NAdam.
    pub fn nesterov(self) -> Self {
        Self { nesterov: true, ..self }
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
        let ([b1, b2], count) = (self.decays, state.count + 1);
        let mean = zip(&state.mean, &gradients, |m, g| m * b1 + g * (1.0 - b1));
        let square = zip(&state.square, &gradients, |s, g| s * b2 + crate::power(g) * (1.0 - b2));
        let [c1, c2] = self.decays.map(|decay| warmth(&count, decay, &mean));
        let root = |s: &Tensor| (s / &c2).sqrt() + self.epsilon;
        let updates = match self.nesterov {
            true => zip(&ahead(&mean, &gradients, &count, b1), &square, |m, s| m / root(s)),
            false => zip(&mean, &square, |m, s| m / &c1 / root(s)),
        };
        (cast_like(&updates, weights), Moments { count, mean, square })
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}

/// What the running mean would be after the same gradients once more, made up for its start at zero.
pub(super) fn ahead<W: Tree>(mean: &W, gradients: &W, count: &Tensor, decay: f64) -> W {
    let [now, next] = [count, &(count + 1)].map(|count| warmth(count, decay, mean));
    zip(mean, gradients, |m, g| m / &next * decay + g / &now * (1.0 - decay))
}
