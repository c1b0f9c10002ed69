//! Llama: Touvron and others (2023). The fields have transformers' names, where those are not a
//! layer's.

use anyhow::Result;
use traxel::devices::Platform;
use traxel::layers::{Dense, Embedding, KeyValues, MultiHeadAttention, RmsNorm, Rotary};
use traxel::random::{self, Keys};
use traxel::weights::{Loader, Repository};
use traxel::{DType, Tensor, Tree, backend, nn};

use crate::config::Config;

pub const DEFAULT: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(Clone, Tree)]
pub struct Llama {
    embed_tokens: Embedding,
    pub layers: Vec<Block>,
    norm: RmsNorm,
    /// Without one, the embedding gives the logits.
    lm_head: Option<Dense>,
    /// That of the activations.
    #[tree(static)]
    pub dtype: DType,
}

#[derive(Clone, Tree)]
pub struct Block {
    input_layernorm: RmsNorm,
    pub self_attn: MultiHeadAttention,
    post_attention_layernorm: RmsNorm,
    gate_proj: Dense,
    up_proj: Dense,
    down_proj: Dense,
}

impl Block {
    pub fn forward(&self, mut x: Tensor, cache: Option<&mut KeyValues>) -> Tensor {
        let y = self.input_layernorm.forward(&x);
        x += match cache {
            Some(cache) => self.self_attn.extend(&y, cache),
            None => self.self_attn.causal(&y),
        };
        let y = self.post_attention_layernorm.forward(&x);
        x + self
            .down_proj
            .forward(&(nn::silu(&self.gate_proj.forward(&y)) * self.up_proj.forward(&y)))
    }
}

impl Llama {
    /// From a folder or a name on the Hub, with weights of this type.
    pub fn load(source: &str, config: &Config, dtype: DType) -> Result<Self> {
        let mut shapes = Self::placeholders(config, config.rotary()?, dtype);
        // A CPU multiplies in f32 anyway, and reads the weights as they are stored.
        if backend()?.platform() == Platform::Cpu {
            shapes.dtype = DType::F32;
        }
        let mut loader = Loader::new()
            .rename("model.", "")
            .rename("mlp.", "")
            .ignore("*.inv_freq");
        for (theirs, ours) in [
            ("q_proj", "query"),
            ("k_proj", "key"),
            ("v_proj", "value"),
            ("o_proj", "output"),
        ] {
            loader = loader.rename(&format!(".{theirs}"), &format!(".{ours}"));
        }
        // As in transformers, a head that the files have wins over `tie_word_embeddings`.
        if Repository::open(source)?
            .tensor_names()?
            .contains("lm_head.weight")
        {
            let weight = shapes.embed_tokens.weight.shape();
            let weight = Tensor::placeholder([weight[1], weight[0]], dtype);
            shapes.lm_head = Some(Dense::from_weights(weight, None));
            loader = loader.transpose("lm_head.*");
        }
        let mut model = loader.transpose("layers.*").load(&shapes, source)?;
        if let Some(head) = model
            .lm_head
            .as_ref()
            .filter(|_| config.tie_word_embeddings)
            && head
                .weight
                .t()
                .equal(&model.embed_tokens.weight)
                .all(..)
                .item()?
        {
            model.lm_head = None;
        }
        Ok(model)
    }

    pub fn placeholders(config: &Config, rotary: Rotary, dtype: DType) -> Self {
        let &Config {
            hidden_size: width,
            intermediate_size: inner,
            num_attention_heads: heads,
            ..
        } = config;
        let size = config.head_dim.unwrap_or(width / heads.max(1));
        let [queries, keys] =
            [heads, config.num_key_value_heads.unwrap_or(heads)].map(|it| it.saturating_mul(size));
        let like = |shape: &[usize]| Tensor::placeholder(shape, dtype);
        let dense = |from, to, bias: bool| {
            Dense::from_weights(like(&[from, to]), bias.then(|| like(&[to])))
        };
        let norm = RmsNorm::from_weights(like(&[width])).epsilon(config.rms_norm_eps);
        let [query, key, value] =
            [queries, keys, keys].map(|to| dense(width, to, config.attention_bias));
        let output = dense(queries, width, config.attention_bias);
        let block = Block {
            input_layernorm: norm.clone(),
            self_attn: MultiHeadAttention::from_weights(query, key, value, output, heads)
                .rotary(rotary),
            post_attention_layernorm: norm.clone(),
            gate_proj: dense(width, inner, config.mlp_bias),
            up_proj: dense(width, inner, config.mlp_bias),
            down_proj: dense(inner, width, config.mlp_bias),
        };
        Self {
            embed_tokens: Embedding::from_weights(like(&[config.vocab_size, width])),
            layers: vec![block; config.num_hidden_layers.get().into()],
            norm,
            lm_head: (!config.tie_word_embeddings).then(|| dense(width, config.vocab_size, false)),
            dtype,
        }
    }

    /// With a new adapter on each block's queries and values.
    pub fn with_adapters(mut self, rank: usize) -> Self {
        let mut keys = Keys::new(random::key(0));
        for block in &mut self.layers {
            block
                .self_attn
                .query
                .add_lora(&keys.next(), rank, 2.0 * rank as f64);
            block
                .self_attn
                .value
                .add_lora(&keys.next(), rank, 2.0 * rank as f64);
        }
        self
    }

    /// The features of `[batch, positions]` tokens, which follow those in the caches if there are
    /// any.
    pub fn features(&self, tokens: &Tensor, caches: &mut [KeyValues]) -> Tensor {
        let mut x = self.embed_tokens.forward(tokens).cast(self.dtype);
        for (index, block) in self.layers.iter().enumerate() {
            x = block.forward(x, caches.get_mut(index));
        }
        x
    }

    pub fn logits(&self, features: &Tensor) -> Tensor {
        let x = self.norm.forward(features);
        self.lm_head
            .as_ref()
            .map_or_else(|| self.embed_tokens.attend(&x), |head| head.forward(&x))
    }
}
