//! One decoder for every family of causal language models. Each family fills it in from its config.

mod block;
mod families;
mod gpt2;
mod llama;
mod load;
mod rope;

pub use block::{Block, Norm};

use std::path::Path;

use traxel_files::weights;
use traxel_layers::{Embedding, KeyValues, cross_entropy};
use traxel_tracer::random::{self, Key, Keys};
use traxel_tracer::{DType, Error, ErrorKind, Result, Tensor, Tree, layer, tree};

use crate::misfit;

/// LoRA's `alpha` over its rank.
const LORA_SCALE: f64 = 2.0;

/// A causal language model: Llama, SmolLM, Mistral, Mixtral, Qwen 2 and 3, Gemma or GPT-2.
///
/// It is a tree of layers, so every transform and optimiser takes it. It has no dropout.
///
/// ```no_run
/// use traxel::language::Decoder;
/// use traxel::{Tensor, jit};
///
/// let decoder = Decoder::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// let tokens = Tensor::new(&[504, 3575, 282, 4649, 314], [1, 5]);
/// let logits = jit(|tokens| decoder.logits(&tokens)).call(tokens)?;
/// assert_eq!(logits.shape(), [1, 5, 49152]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Decoder {
    /// The tokens' embedding.
    pub embed_tokens: Embedding,
    /// The positions' embedding, in a model that has no rotary one.
    pub embed_positions: Option<Embedding>,
    /// The blocks.
    pub layers: Vec<Block>,
    /// The norm after the last block.
    pub norm: Norm,
    /// The table that gives the logits. Without one, `embed_tokens` does.
    pub lm_head: Option<Embedding>,
    /// The type of the activations: f32 on a CPU, and elsewhere that of the weights.
    #[tree(static)]
    pub dtype: DType,
    #[tree(static)]
    context: usize,
    #[tree(static)]
    embedding_scale: Option<f64>,
    #[tree(static)]
    logit_cap: Option<f64>,
}

impl Decoder {
    /// The most tokens in a row that the model was made for.
    pub fn context(&self) -> usize {
        self.context
    }

    /// How many tokens it knows.
    pub fn vocabulary(&self) -> usize {
        self.embed_tokens.weight.dim(0)
    }

    pub(crate) fn is_quantized(&self) -> bool {
        let mut attentions = self.layers.iter().map(|block| &block.self_attn);
        attentions.any(|it| it.output.quantized.is_some())
    }

    /// The logits `[batch, positions, vocabulary]` of the token after each of `[batch, positions]`.
    #[track_caller]
    pub fn logits(&self, tokens: &Tensor) -> Tensor {
        self.head(&self.features(tokens))
    }

    /// The mean cross-entropy of each token but the first, given those before it in its row.
    #[track_caller]
    pub fn loss(&self, tokens: &Tensor) -> Tensor {
        layer("loss", || {
            misfit(tokens, usize::MAX).unwrap_or_else(|| {
                let logits = self.logits(&tokens.slice(1, ..-1));
                cross_entropy(&logits, &tokens.slice(1, 1..))
            })
        })
    }

    /// The last hidden state `[batch, positions, features]`, after the final norm.
    #[track_caller]
    pub fn features(&self, tokens: &Tensor) -> Tensor {
        let mut x = self.embed(tokens);
        for block in &self.layers {
            x = block.forward(x, None);
        }
        self.norm.forward(&x)
    }

    /// As [`features`](Self::features), for tokens that follow those in the `caches`, and are added
    /// to them.
    #[track_caller]
    pub fn extend(&self, tokens: &Tensor, caches: &mut [KeyValues]) -> Tensor {
        if caches.len() != self.layers.len() {
            let title = format!("{} caches are not one for each block", caches.len());
            let error = Error::new(ErrorKind::Type, title).help("make them with `Decoder::caches`");
            return tokens.fail(error);
        }
        let mut x = self.embed_after(tokens, caches.first().map(KeyValues::filled));
        for (block, cache) in self.layers.iter().zip(caches) {
            x = block.forward(x, Some(cache));
        }
        self.norm.forward(&x)
    }

    /// An empty cache for each block, with room for so many positions in each row.
    #[track_caller]
    pub fn caches(&self, batch: usize, capacity: usize) -> Vec<KeyValues> {
        let cache = |block: &Block| block.self_attn.cache(batch, capacity, self.dtype);
        self.layers.iter().map(cache).collect()
    }

    /// What the first block takes for tokens `[batch, positions]`.
    #[track_caller]
    pub fn embed(&self, tokens: &Tensor) -> Tensor {
        self.embed_after(tokens, None)
    }

    /// The logits for `[..., features]` of the last hidden state.
    #[track_caller]
    pub fn head(&self, features: &Tensor) -> Tensor {
        let table = self.lm_head.as_ref().unwrap_or(&self.embed_tokens);
        let logits = table.attend(features);
        match self.logit_cap {
            Some(cap) => (logits / cap).tanh() * cap,
            None => logits,
        }
    }

    /// Adds a LoRA adapter to each block's queries and values, as PEFT does by default, with an
    /// `alpha` of twice the rank. `tree::select(&decoder, "*.lora.*")` gives their weights.
    #[must_use]
    #[track_caller]
    pub fn with_lora(mut self, key: &Key, rank: usize) -> Self {
        let mut keys = Keys::new(key.clone());
        for block in &mut self.layers {
            let attention = &mut block.self_attn;
            for dense in [&mut attention.query, &mut attention.value] {
                dense.add_lora(&keys.next(), rank, LORA_SCALE * rank as f64);
            }
        }
        self
    }

    /// As [`with_lora`](Self::with_lora), with the adapters' weights from a file.
    ///
    /// # Errors
    /// If the file cannot be read, or has the adapters of another model.
    pub fn with_lora_from(self, path: impl AsRef<Path>) -> Result<Self> {
        let stored = weights::load_all(&path)?;
        let down = stored.iter().find(|(name, _)| name.ends_with(".lora.down"));
        let rank = down.and_then(|(_, weight)| weight.shape().last().copied());
        let adapted = self.with_lora(&random::key(0), rank.unwrap_or(1));
        let adapters = weights::load(&tree::select(&adapted, "*.lora.*")?, path)?;
        Ok(tree::replace(&adapted, &adapters))
    }

    /// `filled` is how many positions come before each row's tokens.
    #[track_caller]
    fn embed_after(&self, tokens: &Tensor, filled: Option<&Tensor>) -> Tensor {
        layer("embed", || {
            // Rotary embeddings go on past the context, as they do in transformers.
            let most = match self.embed_positions {
                Some(_) => self.context,
                None => usize::MAX,
            };
            if let Some(failed) = misfit(tokens, most) {
                return failed;
            }
            let mut x = self.embed_tokens.forward(tokens).cast(self.dtype);
            if let Some(scale) = self.embedding_scale {
                x *= scale;
            }
            let Some(table) = &self.embed_positions else {
                return x;
            };
            let mut positions = Tensor::arange(tokens.dim(1));
            if let Some(filled) = filled {
                positions += filled.expand_dims(-1);
                let message = format!(
                    "the model has {most} positions, and none numbered {{}}\nhelp: `truncate` the \
                     caches, or start again with less of the text"
                );
                positions = positions.checked(&positions.less(most), &message, &positions);
            }
            x + table.forward(&positions).cast(self.dtype)
        })
    }
}
