//! Muon: Jordan and others (2024), in optax's form.

use traxel_tracer::tree::Mask;
use traxel_tracer::{DType, Tensor, Tree, fori_loop};

use super::adam::ahead;
use super::{ByPath, Optimizer, Rate, ScaleByAdam, Schedule, Velocity, WeightDecay};
use super::{cast_like, map, zeros, zip};
use crate::refuse;

/// The odd polynomial that pushes each singular value towards 1, and how often it is applied.
const POLYNOMIAL: [f64; 3] = [3.4445, -4.7750, 2.0315];
const ROUNDS: i32 = 5;

/// Muon with a weight decay for the matrices, and NAdam for the other leaves. To give an embedding
/// to Adam too, make a [`ByPath`] of the same parts.
pub fn muon<S: Schedule>(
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
        let updates = map(&ahead(&velocity, &gradients, &count, decay), orthogonalized);
        (cast_like(&updates, weights), (count, Velocity { velocity }))
    }
}

/// Newton and Schulz's iteration, on the side that has the smaller products.
fn orthogonalized(x: &Tensor) -> Tensor {
    let [_, .., outputs] = x.shape()[..] else {
        let problem = format!("Muon needs a matrix, not {:?}", x.shape());
        return refuse(x, problem, "give the other leaves to another optimiser, with `ByPath`");
    };
    let inputs = x.size() / outputs.max(1);
    let turned = |x: Tensor| if inputs > outputs { x.t() } else { x };
    let start = turned(x.reshape([inputs, outputs])) / (x.norm(..) + 1e-8);
    let end = fori_loop(0, ROUNDS, start, |_, x| {
        let ([a, b, c], square) = (POLYNOMIAL, x.matmul(&x.t()));
        (&square * b + square.matmul(&square) * c).matmul(&x) + x * a
    });
    turned(end).reshape(x.shape()) * (outputs as f64 / inputs as f64).max(1.0).sqrt()
}
