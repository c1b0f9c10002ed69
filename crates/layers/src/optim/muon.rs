//! Muon: Jordan and others (2024), in optax's form.

use traxel_tracer::tree::Mask;
use traxel_tracer::{DType, Tensor, Tree};

use super::adam::ahead;
use super::{ByPath, IntoSchedule, Optimizer, Rate, ScaleByAdam, Velocity, WeightDecay};
use super::{cast_like, map, zeros, zip};
use crate::refuse;

/// The odd polynomial that pushes each singular value towards 1.
const POLYNOMIAL: [f64; 3] = [3.4445, -4.7750, 2.0315];

/// Muon with a weight decay for the matrices, and NAdam for the other leaves. To give an embedding
/// to Adam too, make a [`ByPath`] of the same parts.
pub fn muon<S: IntoSchedule>(
    rate: S,
    decay: impl Into<Tensor>,
) -> (ByPath<(ScaleByMuon, WeightDecay), ScaleByAdam>, Rate<S>) {
    let matrices = (ScaleByMuon::new(), WeightDecay::new(decay));
    (ByPath::new(Mask::rank(2), matrices, ScaleByAdam::new().nesterov()), Rate::new(rate))
}

/// Gives the nearly orthogonal matrix that is closest to the gradients' running mean. It takes weights
/// `[..., outputs]` of two axes or more.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[must_use]
pub struct ScaleByMuon {
    #[tree(static)]
    decay: f64,
}

impl Default for ScaleByMuon {
    fn default() -> Self {
        Self { decay: 0.95 }
    }
}

impl ScaleByMuon {
    /// A decay of 0.95.
    pub fn new() -> Self {
        Self::default()
    }

    /// The share of the mean that survives a step.
    pub fn decay(self, decay: f64) -> Self {
        Self { decay }
    }
}

impl Optimizer for ScaleByMuon {
    type State<W: Tree + Clone> = (Tensor, Velocity<W>);

    fn init<W: Tree + Clone>(&self, weights: &W) -> Self::State<W> {
        (Tensor::zeros([], DType::I32), Velocity { velocity: zeros(weights) })
    }

    fn update<W: Tree + Clone>(
        &self,
        gradients: W,
        (count, state): Self::State<W>,
        weights: &W,
    ) -> (W, Self::State<W>) {
        let (count, decay) = (count + 1, self.decay);
        let velocity = zip(&state.velocity, &gradients, |m, g| m * decay + g * (1.0 - decay));
        let directions = ahead(&velocity, &gradients, &count, decay);
        let (updates, ()) = Orthogonalize::new().update(directions, (), weights);
        (cast_like(&updates, weights), (count, Velocity { velocity }))
    }
}

/// Makes each update `[..., outputs]` a nearly orthogonal matrix, by Newton and Schulz's iteration. After a
/// [`Momentum`](super::Momentum), it is Muon with no bias correction.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[must_use]
pub struct Orthogonalize {
    #[tree(static)]
    steps: usize,
    #[tree(static)]
    dtype: Option<DType>,
}

impl Default for Orthogonalize {
    fn default() -> Self {
        Self { steps: 5, dtype: None }
    }
}

impl Orthogonalize {
    /// Five steps, in at least `f32`.
    pub fn new() -> Self {
        Self::default()
    }

    /// How often the iteration runs. Each step takes three matmuls.
    pub fn steps(self, steps: usize) -> Self {
        Self { steps, ..self }
    }

    /// The float type to iterate in. `bf16` is accurate enough, and faster on a GPU.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// It iterates on the side that has the smaller matmuls.
    fn leaf(&self, update: &Tensor) -> Tensor {
        let [_, .., outputs] = update.shape()[..] else {
            let problem = format!("Muon needs a matrix, not {:?}", update.shape());
            let help = "give the other leaves to another optimiser, with `ByPath`";
            return refuse(update, problem, help);
        };
        if let Some(dtype) = self.dtype.filter(|dtype| !dtype.is_float()) {
            return refuse(update, format!("Muon cannot iterate in {dtype}"), "use a float type");
        }
        let inputs = update.size() / outputs.max(1);
        let turned = |x: Tensor| if inputs > outputs { x.t() } else { x };
        let start = turned(update.reshape([inputs, outputs])) / (update.norm(..) + 1e-8);
        let mut x = start.cast(self.dtype.unwrap_or(update.dtype()));
        let [a, b, c] = POLYNOMIAL;
        for _ in 0..self.steps {
            let square = x.matmul(&x.t());
            x = (&square * b + square.matmul(&square) * c).matmul(&x) + x * a;
        }
        let scale = (outputs as f64 / inputs as f64).max(1.0).sqrt();
        turned(x).reshape(update.shape()).cast(update.dtype()) * scale
    }
}

impl Optimizer for Orthogonalize {
    type State<W: Tree + Clone> = ();

    fn init<W: Tree + Clone>(&self, _: &W) {}

    fn update<W: Tree + Clone>(&self, gradients: W, (): (), _: &W) -> (W, ()) {
        (map(&gradients, |gradient| self.leaf(gradient)), ())
    }
}
