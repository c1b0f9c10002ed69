//! Adam's scaling: Kingma and Ba, "Adam: a method for stochastic optimization" (2015).

use traxel_tracer::{DType, Tensor, Tree, tree};

use super::{Optimizer, cast_like, zeros, zip};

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
        Self { decays: [0.9, 0.999], epsilon: 1e-8 }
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
        let square = zip(&state.square, &gradients, |s, g| s * b2 + g.square() * (1.0 - b2));
        // Both start at zero, and so fall short by 1 - decay^count.
        let is_f64 = tree::leaves(&mean).iter().any(|m| m.dtype() == DType::F64);
        let steps = count.cast(if is_f64 { DType::F64 } else { DType::F32 });
        let [c1, c2] = self.decays.map(|decay| -(&steps * decay.ln()).expm1());
        let updates = zip(&mean, &square, |m, s| m / &c1 / ((s / &c2).sqrt() + self.epsilon));
        (cast_like(&updates, weights), Moments { count, mean, square })
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
