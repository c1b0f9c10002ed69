//! The part of a transformer's block that treats each position by itself.

use traxel_layers::Dense;
use traxel_tracer::{Result, Tensor, Tree, nn};

use crate::Experts;
use crate::config::Config;

/// The function between the matmuls of an [`Mlp`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// GELU, by the error function.
    Gelu,
    /// GELU's approximation by `tanh`.
    GeluTanh,
    /// ReLU.
    Relu,
    /// SiLU, or swish.
    Silu,
}

impl Activation {
    /// By transformers' name for it.
    pub(crate) fn read(config: &Config, key: &str) -> Result<Activation> {
        let names = [
            ("gelu", Activation::Gelu),
            ("gelu_fast", Activation::GeluTanh),
            ("gelu_new", Activation::GeluTanh),
            ("gelu_pytorch_tanh", Activation::GeluTanh),
            ("relu", Activation::Relu),
            ("silu", Activation::Silu),
            ("swish", Activation::Silu),
        ];
        config.choice(key, &names)
    }

    /// Applies it to each element.
    #[track_caller]
    pub fn apply(self, x: &Tensor) -> Tensor {
        match self {
            Activation::Gelu => nn::gelu_exact(x),
            Activation::GeluTanh => nn::gelu(x),
            Activation::Relu => nn::relu(x),
            Activation::Silu => nn::silu(x),
        }
    }
}

/// `down(activation(up(x)))`, or with a gate `down(activation(gate(x)) * up(x))`.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[non_exhaustive]
pub struct Mlp {
    /// The projection whose activation scales that of `up`.
    pub gate: Option<Dense>,
    /// The projection to the hidden width.
    pub up: Dense,
    /// The projection back.
    pub down: Dense,
    /// The function of the hidden features.
    #[tree(static)]
    pub activation: Activation,
}

impl Mlp {
    /// Maps `[..., features]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let up = self.up.forward(x);
        let hidden = match &self.gate {
            Some(gate) => self.activation.apply(&gate.forward(x)) * up,
            None => self.activation.apply(&up),
        };
        self.down.forward(&hidden)
    }
}

/// One MLP for all positions, or a choice among several for each.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[expect(clippy::large_enum_variant, reason = "a model has few blocks")]
pub enum FeedForward {
    /// One MLP.
    Mlp(Mlp),
    /// A mixture of experts.
    Experts(Experts),
}

impl FeedForward {
    /// Maps `[..., features]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        match self {
            FeedForward::Mlp(mlp) => mlp.forward(x),
            FeedForward::Experts(experts) => experts.forward(x),
        }
    }
}
