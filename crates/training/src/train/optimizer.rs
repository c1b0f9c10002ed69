//! The trainer's optimiser: any chain of `optim`, built at each step from that step's numbers.

use std::fmt;
use std::sync::Arc;

use traxel_files::weights::{Named, named};
use traxel_layers::optim::{self, Momentum, Optimizer, Scale, ScaleByAdam, WeightDecay};
use traxel_tracer::{Tensor, eval_shape, tree};

use super::workers::AXES;

/// A common optimiser, for [`TrainOptions::method`](super::TrainOptions::method). For any other,
/// use [`TrainOptions::optimizer`](super::TrainOptions::optimizer).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// Plain gradient descent, with no state.
    Sgd,
    /// Gradient descent with momentum.
    Momentum,
    /// Gradient descent with Nesterov's momentum.
    Nesterov,
    /// Adam.
    Adam,
    /// Adam, with a weight decay that its moments do not see.
    AdamW,
}

/// The numbers that an optimiser is built from. They are tensors, so changing one compiles nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Hyperparameters {
    /// The learning rate of the coming step, after its schedule.
    pub learning_rate: Tensor,
    /// The momentum.
    pub momentum: Tensor,
    /// The weight decay, if the options have one.
    pub weight_decay: Option<Tensor>,
}

impl Hyperparameters {
    fn decay(&self) -> Option<WeightDecay> {
        self.weight_decay.as_ref().map(WeightDecay::new)
    }

    fn descent(&self) -> Scale {
        Scale::new(-&self.learning_rate)
    }
}

/// How the devices' gradients become one update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exchange {
    /// The gradients are already those of the whole batch.
    None,
    /// By [`optim::across`].
    Across,
    /// By [`optim::sliced`].
    Sliced,
}

/// An optimiser whose type is erased. Its state is a tree of leaves by their paths.
#[derive(Clone)]
pub(super) struct NamedOptimizer {
    /// What checkpoints call it.
    pub name: String,
    pub reads_momentum: bool,
    pub chain: Arc<dyn Chain>,
}

impl NamedOptimizer {
    pub fn new<O: Optimizer>(
        name: &str,
        build: impl Fn(&Hyperparameters) -> O + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            reads_momentum: true,
            chain: Arc::new(build),
        }
    }

    fn without_momentum(self) -> Self {
        Self {
            reads_momentum: false,
            ..self
        }
    }
}

/// Checkpoints name the state by its part's place in the chain, so that place stays the second.
impl From<Method> for NamedOptimizer {
    fn from(method: Method) -> Self {
        match method {
            Method::Sgd => Self::new("sgd", |it| (it.decay(), it.descent())).without_momentum(),
            Method::Momentum => Self::new("momentum", |it| {
                (it.decay(), Momentum::new(&it.momentum), it.descent())
            }),
            Method::Nesterov => Self::new("nesterov", |it| {
                (it.decay(), Momentum::nesterov(&it.momentum), it.descent())
            }),
            Method::Adam => Self::new("adam", |it| (it.decay(), ScaleByAdam::new(), it.descent()))
                .without_momentum(),
            Method::AdamW => Self::new("adamw", |it| {
                ((), ScaleByAdam::new(), it.decay(), it.descent())
            })
            .without_momentum(),
        }
    }
}

impl fmt::Debug for NamedOptimizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

pub(super) trait Chain: Send + Sync {
    /// The whole state to start from.
    fn init(&self, numbers: &Hyperparameters, weights: &Named) -> Named;

    /// The weights and the state after one step.
    fn step(
        &self,
        numbers: &Hyperparameters,
        exchange: Exchange,
        weights: &Named,
        state: &Named,
        gradients: Named,
    ) -> (Named, Named);
}

impl<O: Optimizer, F: Fn(&Hyperparameters) -> O + Send + Sync> Chain for F {
    fn init(&self, numbers: &Hyperparameters, weights: &Named) -> Named {
        named(&self(numbers).init(weights))
    }

    fn step(
        &self,
        numbers: &Hyperparameters,
        exchange: Exchange,
        weights: &Named,
        state: &Named,
        gradients: Named,
    ) -> (Named, Named) {
        let optimizer = self(numbers);
        let structure = match eval_shape(|whole| optimizer.init(&whole), gradients.clone()) {
            Ok(structure) => structure,
            Err(error) => {
                return (
                    tree::map(weights, |it| it.fail(error.clone())),
                    state.clone(),
                );
            }
        };
        let state = tree::replace(&structure, state);
        let (weights, state) = match exchange {
            Exchange::None => optimizer.step(weights, state, gradients),
            Exchange::Across => optim::across(AXES, optimizer).step(weights, state, gradients),
            Exchange::Sliced => optim::sliced(AXES, optimizer).step(weights, state, gradients),
        };
        (weights, named(&state))
    }
}
