//! Attention: Vaswani and others, "Attention is all you need" (2017).

mod cache;
mod context;
mod groups;
mod heads;
mod rotary;

pub use cache::KeyValues;
pub use context::ProjectedContext;
pub use rotary::Rotary;
pub use traxel_tracer::{AttentionOptions, attention, attention_with};

use traxel_tracer::random::{self, Key};
use traxel_tracer::{DType, Tensor, Tree, layer};

use crate::{Dense, RmsNorm};
use heads::{Heads, Masking};

fn masked_by(mask: Option<&Tensor>) -> AttentionOptions {
    let mut options = AttentionOptions::new();
    options.mask = mask.cloned();
    options
}

/// What both layers do. Each provides `heads`, `output`, `norms` and `project`.
macro_rules! self_attention {
    () => {
        /// Applies rotary position embeddings to the queries and the keys.
        #[must_use]
        pub fn rotary(mut self, rotary: Rotary) -> Self {
            self.heads.rotary = Some(rotary);
            self
        }

        /// Sliding-window attention: a position attends only to those that are fewer than `window`
        /// away.
        #[must_use]
        pub fn window(mut self, window: usize) -> Self {
            self.heads.window = Some(window);
            self
        }

        /// Multiplies the scores by `scale`, in place of `1 / √size` for heads of that size.
        #[must_use]
        pub fn scale(mut self, scale: f64) -> Self {
            self.heads.scale = Some(scale);
            self
        }

        /// Gemma 2's soft cap: each scaled score becomes `cap * tanh(score / cap)`, before any mask
        /// or bias.
        #[must_use]
        pub fn soft_cap(mut self, cap: f64) -> Self {
            self.heads.soft_cap = Some(cap);
            self
        }

        /// Each position attends to those that `mask` allows, as for [`attention`], or else to all.
        ///
        /// For `x` of `[batch, positions, features]`, the mask is `[queries, keys]`, `[batch,
        /// queries, keys]` or `[batch, heads, queries, keys]`. Any of those sizes may be 1.
        #[track_caller]
        pub fn forward(&self, x: &Tensor, mask: Option<&Tensor>) -> Tensor {
            self.forward_with(x, &masked_by(mask))
        }

        /// [`forward`](Self::forward) with a mask, a bias or dropout. A scale or a soft cap among
        /// the options replaces the layer's own.
        ///
        /// A bias has the shapes that a mask has. So one for each head is `[1, heads, queries,
        /// keys]`.
        #[track_caller]
        pub fn forward_with(&self, x: &Tensor, options: &AttentionOptions) -> Tensor {
            layer("attention", || self.attend(x, Masking::All, options))
        }

        /// Causal self-attention: each position attends to itself and those before it.
        #[track_caller]
        pub fn causal(&self, x: &Tensor) -> Tensor {
            self.causal_with(x, &AttentionOptions::new())
        }

        /// [`causal`](Self::causal) with the options that [`forward_with`](Self::forward_with)
        /// takes. Their mask hides further keys.
        #[track_caller]
        pub fn causal_with(&self, x: &Tensor, options: &AttentionOptions) -> Tensor {
            layer("attention", || self.attend(x, Masking::Causal, options))
        }

        /// Causal self-attention for `[batch, positions, features]` that follow the positions in
        /// the cache, and are added to it. If a row has no room for them, a `check` fails.
        #[track_caller]
        pub fn extend(&self, x: &Tensor, cache: &mut KeyValues) -> Tensor {
            self.extend_with(x, cache, &AttentionOptions::new())
        }

        /// [`extend`](Self::extend) with the options that [`forward_with`](Self::forward_with)
        /// takes. A mask or a bias has a key for each position of the cache's capacity.
        #[track_caller]
        pub fn extend_with(
            &self,
            x: &Tensor,
            cache: &mut KeyValues,
            options: &AttentionOptions,
        ) -> Tensor {
            layer("attention", || {
                self.attend(x, Masking::Cached(cache), options)
            })
        }

        fn attend(&self, x: &Tensor, masking: Masking, options: &AttentionOptions) -> Tensor {
            let [queries, keys, values] = self.project(x);
            let [query_norm, key_norm] = self.norms();
            let heads = &self.heads;
            let context = heads.context(queries.dim(-1), [&keys, &values], key_norm, &masking);
            let mixed = heads.attend(&queries, query_norm, &context, masking, options);
            self.output.forward(&mixed)
        }
    };
}

/// Self-attention over `[..., positions, features]` with one projection, as GPT-2 stores it.
///
/// ```
/// use traxel::layers::Attention;
/// use traxel::{DType, random};
///
/// let layer = Attention::new(&random::key(0), 8, 2);
/// let x = random::normal(&random::key(1), [1, 5, 8], DType::F32);
/// let y = layer.causal(&x);
/// assert_eq!(y.shape(), [1, 5, 8]);
///
/// // Later positions do not change earlier outputs.
/// let early = layer.causal(&x.slice(1, ..3));
/// assert!((early - y.slice(1, ..3)).abs().max(..).item::<f32>()? < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Attention {
    /// The projection to the queries, keys and values, side by side.
    pub qkv: Dense,
    /// The projection from the heads' results, side by side.
    pub output: Dense,
    #[tree(static)]
    heads: Heads,
}

impl Attention {
    /// A layer whose heads share the features equally.
    #[track_caller]
    pub fn new(key: &Key, features: usize, heads: usize) -> Self {
        let [qkv_key, output_key] = random::split(key);
        let qkv = Dense::new(&qkv_key, features, features.saturating_mul(3)).named("qkv");
        let output = Dense::new(&output_key, features, features).named("output");
        Self::from_weights(qkv, output, heads)
    }

    /// A layer with these projections.
    pub fn from_weights(qkv: Dense, output: Dense, heads: usize) -> Self {
        Self {
            qkv,
            output,
            heads: Heads::new(heads),
        }
    }

    self_attention!();

    /// An empty cache for a batch of sequences of up to `length` positions. Its rows have one
    /// length until it is [truncated](KeyValues::truncate).
    #[track_caller]
    pub fn cache(&self, batch: usize, length: usize, dtype: DType) -> KeyValues {
        self.heads
            .cache([self.qkv.weight.dim(1) / 3; 3], batch, length, dtype)
    }

    fn norms(&self) -> [Option<&RmsNorm>; 2] {
        [None, None]
    }

    fn project(&self, x: &Tensor) -> [Tensor; 3] {
        self.qkv.forward(x).split(-1)
    }
}

/// Multi-head attention over `[..., positions, features]`, with separate projections to queries,
/// keys and values. The keys and values may have fewer heads than the queries (grouped-query
/// attention), and may come from another sequence (cross-attention).
///
/// ```
/// use traxel::layers::{MultiHeadAttention, Rotary};
/// use traxel::{DType, Tensor, random};
///
/// // Four heads of 8 features share two heads of keys and values.
/// let layer = MultiHeadAttention::new(&random::key(0), 32, 4, 2).rotary(Rotary::new(1e4));
/// assert_eq!(layer.key.weight.shape(), [32, 16]);
///
/// let x = Tensor::ones([2, 5, 32], DType::F32);
/// let context = Tensor::ones([2, 7, 32], DType::F32);
/// assert_eq!(layer.causal(&x).shape(), [2, 5, 32]);
/// assert_eq!(layer.cross(&x, &context, None).shape(), [2, 5, 32]);
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct MultiHeadAttention {
    /// The projection to each head's query, side by side.
    pub query: Dense,
    /// The projection to the keys. If they are fewer, each serves a group of consecutive heads.
    pub key: Dense,
    /// The projection to the values, one for each key.
    pub value: Dense,
    /// The projection from the heads' results, side by side.
    pub output: Dense,
    /// A norm of each head's query, before the rotary embedding, as in Qwen 3 and Gemma 3. Its
    /// weight has a head's size. There is none by default.
    pub query_norm: Option<RmsNorm>,
    /// A norm of each head's key, before the rotary embedding. There is none by default.
    pub key_norm: Option<RmsNorm>,
    #[tree(static)]
    heads: Heads,
}

impl MultiHeadAttention {
    /// A layer whose `heads` share the features equally, with `key_heads` keys and values among
    /// them.
    #[track_caller]
    pub fn new(key: &Key, features: usize, heads: usize, key_heads: usize) -> Self {
        let keys = random::split::<4>(key);
        let head_size = features / heads.max(1);
        let key_features = head_size.saturating_mul(key_heads);
        Self::from_weights(
            Dense::new(&keys[0], features, features).named("query"),
            Dense::new(&keys[1], features, key_features).named("key"),
            Dense::new(&keys[2], features, key_features).named("value"),
            Dense::new(&keys[3], features, features).named("output"),
            heads,
        )
    }

    /// A layer with these projections. Their widths give a head's size and the number of keys.
    pub fn from_weights(
        query: Dense,
        key: Dense,
        value: Dense,
        output: Dense,
        heads: usize,
    ) -> Self {
        Self {
            query,
            key,
            value,
            output,
            query_norm: None,
            key_norm: None,
            heads: Heads::new(heads),
        }
    }

    /// Drops the projections' biases.
    #[must_use]
    pub fn without_bias(self) -> Self {
        let [query, key, value, output] =
            [self.query, self.key, self.value, self.output].map(Dense::without_bias);
        Self {
            query,
            key,
            value,
            output,
            ..self
        }
    }

    self_attention!();

    /// Cross-attention: each position of `x` attends to those of `context` that `mask` allows. The
    /// mask has the shapes that [`forward`](Self::forward) takes.
    ///
    /// It projects the context in each call. To attend to one context many times, use
    /// [`project_context`](Self::project_context).
    #[track_caller]
    pub fn cross(&self, x: &Tensor, context: &Tensor, mask: Option<&Tensor>) -> Tensor {
        self.cross_projected(x, &self.project_context(context), &masked_by(mask))
    }

    /// The keys and values of a context `[..., positions, features]`, for
    /// [`cross_projected`](Self::cross_projected).
    #[track_caller]
    pub fn project_context(&self, context: &Tensor) -> ProjectedContext {
        layer("attention", || {
            let keys = self.key.forward(context);
            let values = self.value.forward(context);
            let query_width = self.query.weight.dim(1);
            let norm = self.key_norm.as_ref();
            self.heads
                .context(query_width, [&keys, &values], norm, &Masking::All)
        })
    }

    /// [`cross`](Self::cross) to a context that this layer has projected, with the options that
    /// [`forward_with`](Self::forward_with) takes. For a rotary embedding or a window, the
    /// positions of `x` count from 0 in each call.
    #[track_caller]
    pub fn cross_projected(
        &self,
        x: &Tensor,
        context: &ProjectedContext,
        options: &AttentionOptions,
    ) -> Tensor {
        layer("attention", || {
            let queries = self.query.forward(x);
            let norm = self.query_norm.as_ref();
            let mixed = self
                .heads
                .attend(&queries, norm, context, Masking::All, options);
            self.output.forward(&mixed)
        })
    }

    /// An empty cache for a batch of sequences of up to `length` positions. Each row has its own
    /// length.
    #[track_caller]
    pub fn cache(&self, batch: usize, length: usize, dtype: DType) -> KeyValues {
        let widths = [
            self.query.weight.dim(1),
            self.key.weight.dim(1),
            self.value.weight.dim(1),
        ];
        let mut cache = self.heads.cache(widths, batch, length, dtype);
        cache.truncate(&Tensor::zeros([batch], DType::I32));
        cache
    }

    fn norms(&self) -> [Option<&RmsNorm>; 2] {
        [self.query_norm.as_ref(), self.key_norm.as_ref()]
    }

    fn project(&self, x: &Tensor) -> [Tensor; 3] {
        [&self.query, &self.key, &self.value].map(|dense| dense.forward(x))
    }
}
