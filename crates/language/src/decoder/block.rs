//! A decoder's block, which normalises before each of its two parts.

use traxel_layers::{KeyValues, LayerNorm, MultiHeadAttention, RmsNorm};
use traxel_tracer::{Tensor, Tree};

use crate::FeedForward;

/// Either of the norms that decoders use.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub enum Norm {
    /// GPT-2's.
    Layer(LayerNorm),
    /// That of Llama and the others.
    Rms(RmsNorm),
}

impl Norm {
    /// Maps `[..., features]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        match self {
            Norm::Layer(norm) => norm.forward(x),
            Norm::Rms(norm) => norm.forward(x),
        }
    }
}

/// Causal self-attention and then a feed-forward part, each of which is added to its input.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[non_exhaustive]
pub struct Block {
    /// The norm before `self_attn`.
    pub attention_norm: Norm,
    /// The attention.
    pub self_attn: MultiHeadAttention,
    /// The norm before `mlp`.
    pub mlp_norm: Norm,
    /// The feed-forward part.
    pub mlp: FeedForward,
    /// Norms of what the two parts give, as in Gemma 2 and 3.
    pub output_norms: Option<[Norm; 2]>,
}

impl Block {
    /// Maps `[batch, positions, features]` to the same shape. With a cache, the positions follow
    /// those in it, and are added to it.
    #[track_caller]
    pub fn forward(&self, mut x: Tensor, cache: Option<&mut KeyValues>) -> Tensor {
        let output = |part: usize, y: Tensor| match &self.output_norms {
            Some(norms) => norms[part].forward(&y),
            None => y,
        };
        let normed = self.attention_norm.forward(&x);
        let attended = match cache {
            Some(cache) => self.self_attn.extend(&normed, cache),
            None => self.self_attn.causal(&normed),
        };
        x += output(0, attended);
        let fed = self.mlp.forward(&self.mlp_norm.forward(&x));
        x + output(1, fed)
    }
}
