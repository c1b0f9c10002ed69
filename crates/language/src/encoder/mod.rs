//! One encoder for BERT's family: Devlin and others (2018).

mod load;

use traxel_layers::{Embedding, LayerNorm, MultiHeadAttention};
use traxel_tracer::{AttentionOptions, DType, Tensor, Tree, layer};

use crate::{Mlp, misfit};

/// The classes of MPNet's offsets. Half are for the keys after a query.
const OFFSET_BUCKETS: usize = 32;
/// The distance at which each class but the first starts: one each up to 8, and then `8 · √2^n`.
const BUCKET_STARTS: [i32; OFFSET_BUCKETS / 2 - 1] =
    [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91];

/// BERT, RoBERTa, XLM-RoBERTa, DistilBERT or MPNet, without a head for any task.
///
/// It is a tree of layers, so every transform and optimiser takes it. It has no dropout.
///
/// ```no_run
/// use traxel::language::Encoder;
/// use traxel::{Tensor, jit};
///
/// let encoder = Encoder::load("distilbert/distilbert-base-uncased")?;
/// let tokens = Tensor::new(&[101, 7592, 102, 0], [1, 4]);
/// let features = jit(|tokens: Tensor| encoder.features(&tokens, Some(&tokens.greater(0))));
/// assert_eq!(features.call(tokens)?.shape(), [1, 4, 768]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Encoder {
    /// The tokens' embedding.
    pub embed_tokens: Embedding,
    /// The positions' embedding.
    pub embed_positions: Embedding,
    /// The embedding that tells the texts of a pair apart.
    pub embed_types: Option<Embedding>,
    /// MPNet's bias of the scores, for each class of a key's offset from a query and each head.
    pub embed_offsets: Option<Embedding>,
    /// The norm of the embeddings' sum.
    pub norm: LayerNorm,
    /// The blocks.
    pub layers: Vec<EncoderBlock>,
    /// The type of the activations: f32 on a CPU, and elsewhere that of the weights.
    #[tree(static)]
    pub dtype: DType,
    /// RoBERTa's padding token. It has the position of its own number, and the others follow that.
    #[tree(static)]
    padding: Option<usize>,
}

impl Encoder {
    /// The most tokens in a row.
    pub fn context(&self) -> usize {
        let unused = self.padding.map_or(0, |token| token + 1);
        self.embed_positions.weight.dim(0).saturating_sub(unused)
    }

    /// The last hidden state `[batch, positions, features]` for tokens `[batch, positions]`.
    /// `mask` has their shape, and is false or 0 at the padding.
    #[track_caller]
    pub fn features(&self, tokens: &Tensor, mask: Option<&Tensor>) -> Tensor {
        self.features_of_pairs(tokens, &Tensor::scalar(0), mask)
    }

    /// As [`features`](Self::features). `types` are transformers' `token_type_ids`: 0 for the first
    /// text of a pair, and 1 for the second.
    #[track_caller]
    pub fn features_of_pairs(
        &self,
        tokens: &Tensor,
        types: &Tensor,
        mask: Option<&Tensor>,
    ) -> Tensor {
        layer("encoder", || {
            if let Some(failed) = misfit(tokens, self.context()) {
                return failed;
            }
            let positions = match self.padding {
                Some(padding) => {
                    let is_text = tokens.not_equal(padding).cast(DType::I32);
                    is_text.cumsum(1) * is_text + padding
                }
                None => Tensor::arange(tokens.dim(1)),
            };
            let mut x = self.embed_tokens.forward(tokens).cast(self.dtype);
            if let Some(table) = &self.embed_types {
                x += table.forward(types).cast(self.dtype);
            }
            x += self.embed_positions.forward(&positions).cast(self.dtype);
            x = self.norm.forward(&x);

            let mut options = AttentionOptions::new();
            if let Some(mask) = mask {
                let keys = mask.cast(DType::Bool).broadcast_to(tokens.shape());
                options = options.mask(&keys.expand_dims(1));
            }
            if let Some(table) = &self.embed_offsets {
                let bias = table.forward(&offset_buckets(tokens.dim(1)));
                options = options.bias(&bias.cast(self.dtype).move_axis(-1, 0).expand_dims(0));
            }
            for block in &self.layers {
                x = block.forward(&x, &options);
            }
            x
        })
    }
}

/// The class of each key's offset from each query, as `[queries, keys]`.
fn offset_buckets(length: usize) -> Tensor {
    let offsets = Tensor::arange(length) - Tensor::arange(length).expand_dims(1);
    let starts = Tensor::from(BUCKET_STARTS.to_vec());
    let by_distance = offsets.abs().expand_dims(-1).greater_equal(starts).sum(-1);
    by_distance + offsets.greater(0).cast(DType::I32) * (OFFSET_BUCKETS / 2)
}

/// Self-attention and then an MLP, each of which is added to its input and normalised.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[non_exhaustive]
pub struct EncoderBlock {
    /// The attention.
    pub self_attn: MultiHeadAttention,
    /// The norm after it.
    pub attention_norm: LayerNorm,
    /// The MLP.
    pub mlp: Mlp,
    /// The norm after it.
    pub mlp_norm: LayerNorm,
}

impl EncoderBlock {
    /// Maps `[batch, positions, features]` to the same shape. `options` are as for
    /// [`MultiHeadAttention::forward_with`].
    #[track_caller]
    pub fn forward(&self, x: &Tensor, options: &AttentionOptions) -> Tensor {
        let attended = self.self_attn.forward_with(x, options);
        let x = self.attention_norm.forward(&(x + attended));
        self.mlp_norm.forward(&(self.mlp.forward(&x) + x))
    }
}
