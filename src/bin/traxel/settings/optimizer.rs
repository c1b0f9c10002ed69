//! `--optimizer`: the chains of `optim` that the command offers.

use clap::ValueEnum;
use traxel::optim::{ByPath, Optimizer, Scale, ScaleByAdam, ScaleByLion, ScaleByMuon, WeightDecay};
use traxel::trainer::{Hyperparameters, Method, TrainOptions};
use traxel::tree::Mask;

#[derive(Clone, Copy, ValueEnum)]
pub enum OptimizerFlag {
    Sgd,
    Momentum,
    Nesterov,
    Adam,
    Adamw,
    Lion,
    Muon,
}

impl OptimizerFlag {
    pub fn set_in(self, options: TrainOptions) -> TrainOptions {
        match self {
            Self::Sgd => options.method(Method::Sgd),
            Self::Momentum => options.method(Method::Momentum),
            Self::Nesterov => options.method(Method::Nesterov),
            Self::Adam => options.method(Method::Adam),
            Self::Adamw => options.method(Method::AdamW),
            Self::Lion => options.optimizer("lion", lion),
            Self::Muon => options.optimizer("muon", muon),
        }
    }
}

fn lion(numbers: &Hyperparameters) -> impl Optimizer + use<> {
    (
        ScaleByLion::new(),
        decay(numbers),
        Scale::new(-&numbers.learning_rate),
    )
}

/// Muon for the matrices and the convolutions' kernels, and NAdam for the vectors.
fn muon(numbers: &Hyperparameters) -> impl Optimizer + use<> {
    let vectors = ScaleByAdam::new().nesterov();
    let directions = ByPath::new(Mask::rank(1), vectors, (ScaleByMuon::new(), decay(numbers)));
    (directions, Scale::new(-&numbers.learning_rate))
}

fn decay(numbers: &Hyperparameters) -> Option<WeightDecay> {
    numbers.weight_decay.as_ref().map(WeightDecay::new)
}
