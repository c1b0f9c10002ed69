//! Lion: Chen and others, "Symbolic discovery of optimization algorithms" (2023).

use traxel_tracer::{Tensor, Tree};

use super::{IntoSchedule, Optimizer, Rate, Velocity, WeightDecay, cast_like, zeros, zip};

/// Lion, with a weight decay as AdamW's.
pub fn lion<S: IntoSchedule>(
    rate: S,
    decay: impl Into<Tensor>,
) -> (ScaleByLion, WeightDecay, Rate<S>) {
    (ScaleByLion::new(), WeightDecay::new(decay), Rate::new(rate))
}

/// Gives the sign of a blend of the gradient and its running mean.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[must_use]
pub struct ScaleByLion {
    #[tree(static)]
    decays: [f64; 2],
}

impl Default for ScaleByLion {
    fn default() -> Self {
        Self { decays: [0.9, 0.99] }
    }
}

impl ScaleByLion {
    /// Decays of 0.9 and 0.99.
    pub fn new() -> Self {
        Self::default()
    }

    /// The mean's share of the blend, and the share of it that survives a step.
    pub fn decays(self, blend: f64, mean: f64) -> Self {
        Self { decays: [blend, mean] }
    }
}

impl Optimizer for ScaleByLion {
    type State<W: Tree + Clone> = Velocity<W>;

    fn init<W: Tree + Clone>(&self, weights: &W) -> Velocity<W> {
        Velocity { velocity: zeros(weights) }
    }

    fn update<W: Tree + Clone>(
        &self,
        gradients: W,
        state: Velocity<W>,
        weights: &W,
    ) -> (W, Velocity<W>) {
        let [blend, kept] = self.decays;
        let signs = zip(&state.velocity, &gradients, |m, g| (m * blend + g * (1.0 - blend)).sign());
        let velocity = zip(&state.velocity, &gradients, |m, g| m * kept + g * (1.0 - kept));
        (cast_like(&signs, weights), Velocity { velocity })
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
