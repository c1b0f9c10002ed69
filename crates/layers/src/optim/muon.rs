//! Muon: Jordan and others (2024), in optax's form.

use traxel_tracer::tree::Mask;
use traxel_tracer::{DType, Tensor, Tree};

use super::adam::nesterov_mean;
use super::{ByPath, IntoSchedule, Optimizer, Rate, ScaleByAdam, Velocity, WeightDecay};
use super::{cast_like, map, zeros, zip};
use crate::refuse;

/// The odd polynomial that pushes each singular value towards 1.
const POLYNOMIAL: [f64; 3] = [3.4445, -4.7750, 2.0315];

/// Muon with a weight decay for the matrices, and NAdam for the other leaves. To give an embedding
/// to Adam too, make a [`ByPath`] of the same parts.
///
/// ```
/// use traxel::optim::{self, Optimizer};
/// use traxel::{DType, Tensor};
///
/// let optimizer = optim::muon(0.1, 0.0);
/// let mut weight = Tensor::zeros([2, 2], DType::F32);
/// let mut state = optimizer.init(&weight);
///
/// // Directions with gradients of 10 and 1 both move by about the learning rate.
/// optimizer.apply(&mut weight, &mut state, Tensor::from(vec![10f32, 1.0]).diag());
/// let moved = weight.diagonal(0).to_vec::<f32>()?;
/// assert!(moved.iter().all(|step| (-0.13..-0.06).contains(step)));
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn muon<S: IntoSchedule>(
    rate: S,
    decay: impl Into<Tensor>,
) -> (ByPath<(ScaleByMuon, WeightDecay), ScaleByAdam>, Rate<S>) {
    let matrices = (ScaleByMuon::new(), WeightDecay::new(decay));
    (
        ByPath::new(Mask::rank(2), matrices, ScaleByAdam::new().nesterov()),
        Rate::new(rate),
    )
}

/// Muon's scaling: the nearly orthogonal matrix that is closest to the gradients' running mean. It
/// takes weights `[..., outputs]` of two axes or more.
///
/// ```
/// use traxel::layers::Conv;
/// use traxel::optim::{ByPath, Optimizer, ScaleByAdam, ScaleByMuon};
/// use traxel::{linalg, random};
///
/// // Muon for the weights of convolutions too, and Adam for the rest.
/// let parts = ByPath::new("weight", ScaleByMuon::new(), ScaleByAdam::new());
/// let conv = Conv::new(&random::key(0), [3, 3], 2, 4);
/// let (updates, _) = parts.update(conv.clone(), parts.init(&conv), &conv);
///
/// let sizes = linalg::svdvals(&updates.weight.reshape([18, 4])).to_vec::<f32>()?;
/// assert!(sizes.iter().all(|size| (0.6..1.3).contains(size)));
/// # Ok::<(), traxel::Error>(())
/// ```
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

    /// The momentum: the decay rate of the gradients' running mean.
    pub fn decay(self, decay: f64) -> Self {
        Self { decay }
    }
}

impl Optimizer for ScaleByMuon {
    type State<W: Tree + Clone> = (Tensor, Velocity<W>);

    fn init<W: Tree + Clone>(&self, weights: &W) -> Self::State<W> {
        (
            Tensor::zeros([], DType::I32),
            Velocity {
                velocity: zeros(weights),
            },
        )
    }

    fn update<W: Tree + Clone>(
        &self,
        gradients: W,
        (count, state): Self::State<W>,
        weights: &W,
    ) -> (W, Self::State<W>) {
        let count = count + 1;
        let decay = self.decay;
        let velocity = zip(&state.velocity, &gradients, |m, g| {
            m * decay + g * (1.0 - decay)
        });
        let directions = nesterov_mean(&velocity, &gradients, &count, decay);
        let (updates, ()) = Orthogonalize::new().update(directions, (), weights);
        (cast_like(&updates, weights), (count, Velocity { velocity }))
    }
}

/// Makes each update `[..., outputs]` a nearly orthogonal matrix, by Newton and Schulz's iteration.
/// After a [`Momentum`](super::Momentum), it is Muon with no bias correction.
///
/// ```
/// use traxel::optim::{Optimizer, Orthogonalize};
/// use traxel::Tensor;
///
/// let part = Orthogonalize::new();
/// let gradient = Tensor::from(vec![10f32, 1.0]).diag();
/// let (update, ()) = part.update(gradient.clone(), part.init(&gradient), &gradient);
/// let sizes = update.diagonal(0).to_vec::<f32>()?;
/// assert!(sizes.iter().all(|size| (0.6..1.3).contains(size)));
/// # Ok::<(), traxel::Error>(())
/// ```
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
        Self {
            steps: 5,
            dtype: None,
        }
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
        Self {
            dtype: Some(dtype),
            ..self
        }
    }

    /// One leaf's update. It iterates on the side that has the smaller matmuls.
    fn orthogonalized(&self, update: &Tensor) -> Tensor {
        let [_, .., outputs] = update.shape()[..] else {
            let problem = format!("Muon needs a matrix, not {:?}", update.shape());
            let help = "give the other leaves to another optimiser, with `ByPath`";
            return refuse(update, problem, help);
        };
        if let Some(dtype) = self.dtype.filter(|dtype| !dtype.is_float()) {
            return refuse(
                update,
                format!("Muon cannot iterate in {dtype}"),
                "use a float type",
            );
        }
        let inputs = update.size() / outputs.max(1);
        let transposed_if_tall = |x: Tensor| if inputs > outputs { x.t() } else { x };
        let matrix = transposed_if_tall(update.reshape([inputs, outputs]));
        let start = matrix / (update.norm(..) + 1e-8);
        let mut x = start.cast(self.dtype.unwrap_or(update.dtype()));
        let [a, b, c] = POLYNOMIAL;
        for _ in 0..self.steps {
            let square = x.matmul(&x.t());
            x = (&square * b + square.matmul(&square) * c).matmul(&x) + x * a;
        }
        let scale = (outputs as f64 / inputs as f64).max(1.0).sqrt();
        transposed_if_tall(x)
            .reshape(update.shape())
            .cast(update.dtype())
            * scale
    }
}

impl Optimizer for Orthogonalize {
    type State<W: Tree + Clone> = ();

    fn init<W: Tree + Clone>(&self, _: &W) {}

    fn update<W: Tree + Clone>(&self, gradients: W, (): (), _: &W) -> (W, ()) {
        (
            map(&gradients, |gradient| self.orthogonalized(gradient)),
            (),
        )
    }
}
