//! Lion: Chen and others, "Symbolic discovery of optimization algorithms" (2023).

use traxel_tracer::{Tensor, Tree};

use super::{IntoSchedule, Optimizer, Rate, Velocity, WeightDecay, cast_like, zeros, zip};

/// The Lion optimiser, with decoupled weight decay.
///
/// ```
/// use traxel::optim::{self, Optimizer};
/// use traxel::Tensor;
///
/// let optimizer = optim::lion(0.25, 0.0);
/// let mut weights = Tensor::from(vec![1f32, 1.0]);
/// let mut state = optimizer.init(&weights);
///
/// // Each weight moves by the learning rate, against the sign of its gradient.
/// optimizer.apply(&mut weights, &mut state, Tensor::from(vec![30f32, -0.01]));
/// assert_eq!(weights.to_vec::<f32>()?, [0.75, 1.25]);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn lion<S: IntoSchedule>(
    rate: S,
    decay: impl Into<Tensor>,
) -> (ScaleByLion, WeightDecay, Rate<S>) {
    (ScaleByLion::new(), WeightDecay::new(decay), Rate::new(rate))
}

/// Lion's scaling: the sign of a blend of the gradient and its running mean.
///
/// ```
/// use traxel::optim::{Optimizer, ScaleByLion};
/// use traxel::Tensor;
///
/// let part = ScaleByLion::new().decays(0.95, 0.98);
/// let weights = Tensor::from(vec![0f32, 0.0]);
/// let (updates, _) = part.update(Tensor::from(vec![7f32, -0.5]), part.init(&weights), &weights);
/// assert_eq!(updates.to_vec::<f32>()?, [1.0, -1.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[must_use]
pub struct ScaleByLion {
    #[tree(static)]
    decays: [f64; 2],
}

impl Default for ScaleByLion {
    fn default() -> Self {
        Self {
            decays: [0.9, 0.99],
        }
    }
}

impl ScaleByLion {
    /// Decays of 0.9 and 0.99.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lion's two betas: the running mean's weight in the blend, and its decay rate.
    pub fn decays(self, blend: f64, mean: f64) -> Self {
        Self {
            decays: [blend, mean],
        }
    }
}

impl Optimizer for ScaleByLion {
    type State<W: Tree + Clone> = Velocity<W>;

    fn init<W: Tree + Clone>(&self, weights: &W) -> Velocity<W> {
        Velocity {
            velocity: zeros(weights),
        }
    }

    fn update<W: Tree + Clone>(
        &self,
        gradients: W,
        state: Velocity<W>,
        weights: &W,
    ) -> (W, Velocity<W>) {
        let [blend, kept] = self.decays;
        let signs = zip(&state.velocity, &gradients, |m, g| {
            (m * blend + g * (1.0 - blend)).sign()
        });
        let velocity = zip(&state.velocity, &gradients, |m, g| {
            m * kept + g * (1.0 - kept)
        });
        (cast_like(&signs, weights), Velocity { velocity })
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
