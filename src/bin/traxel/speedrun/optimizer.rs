//! The optimiser: Muon for the filters, and Nesterov's momentum for the biases and the head.

use traxel::optim::schedule::{self, Curve};
use traxel::optim::{self, ByPath, Freeze, Momentum, Optimizer, Orthogonalize, Rate, WeightDecay};
use traxel::tree::{self, Mask};
use traxel::{DType, Tensor, Tree};

use super::recipe::Recipe;

/// Muon's learning rate, which `--lr` replaces. The other two keep their ratios to it.
pub const FILTER_RATE: f64 = 0.24;
const BIAS_RATE: f64 = 0.053;
const HEAD_RATE: f64 = 0.67;
/// The share of a weight that decays in a step at the full rate, for each example in the batch.
const DECAY_PER_EXAMPLE: f64 = 2e-6;

const FILTERS: &str = "blocks.*.conv?.weight";
const NORM_BIASES: &str = "blocks.*.norm?.bias";
const WHITENING_BIAS: &str = "whiten.bias";
const HEAD: &str = "head.weight";

type Muon = (Momentum, Orthogonalize, Rate<Curve>, KeepNorm);
type Sgd = (WeightDecay, Momentum, Rate<Curve>);
pub type Descent = ByPath<Muon, ByPath<Sgd, ByPath<Sgd, ByPath<Sgd, Freeze>>>>;

/// The leaves that change. The whitening filters and the norms' scales stay as they start.
pub fn trained() -> Mask {
    [FILTERS, NORM_BIASES, WHITENING_BIAS, HEAD].into()
}

/// Each rate falls in a line to 0. They suit a loss that is summed over the batch.
pub fn descent(recipe: &Recipe) -> Descent {
    let falling = |rate: f64, epochs: usize| {
        let first = rate * recipe.rate / FILTER_RATE;
        Rate::new(schedule::linear(
            first,
            0.0,
            (epochs * recipe.steps()) as f64,
        ))
    };
    let sgd = |rate: f64, epochs: usize| {
        let decay = DECAY_PER_EXAMPLE * recipe.batch as f64 / rate;
        (
            WeightDecay::new(decay),
            Momentum::nesterov(0.85),
            falling(rate, epochs),
        )
    };

    let mut orthogonalize = Orthogonalize::new().steps(3);
    if recipe.dtype != DType::F32 {
        orthogonalize = orthogonalize.dtype(DType::Bf16);
    }
    let epochs = recipe.epochs;
    let muon = (
        Momentum::nesterov(0.6),
        orthogonalize,
        falling(FILTER_RATE, epochs),
        KeepNorm,
    );

    let rest = optim::only(WHITENING_BIAS, sgd(BIAS_RATE, recipe.whitening_epochs()));
    let rest = ByPath::new(NORM_BIASES, sgd(BIAS_RATE, epochs), rest);
    let rest = ByPath::new(HEAD, sgd(HEAD_RATE, epochs), rest);
    ByPath::new(FILTERS, muon, rest)
}

/// Adds the change that gives a layer's filters a mean squared norm of 1. It stands in for a weight
/// decay.
pub struct KeepNorm;

impl Optimizer for KeepNorm {
    type State<W: Tree + Clone> = ();

    fn init<W: Tree + Clone>(&self, _: &W) {}

    fn update<W: Tree + Clone>(&self, updates: W, (): (), weights: &W) -> (W, ()) {
        let rescaled = |update: &Tensor, weight: &Tensor| {
            let factor = (weight.dim(-1) as f64).sqrt() / weight.norm(..);
            update + weight * (factor - 1.0)
        };
        (tree::zip(&updates, weights, rescaled), ())
    }
}
