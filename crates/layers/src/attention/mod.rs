//! Attention: Vaswani and others, "Attention is all you need" (2017).

mod cache;
mod heads;
mod rotary;

pub use cache::KeyValues;
pub use rotary::Rotary;
pub use traxel_tracer::attention;

use traxel_tracer::random::{self, Key};
use traxel_tracer::{DType, Tensor, Tree, layer};

use crate::Dense;
use heads::{Heads, Sight};

/// What both layers do. Each provides `heads`, `output` and `project`.
macro_rules! self_attention {
    () => {
        /// Turns the queries and the keys by their positions.
        #[must_use]
        pub fn rotary(mut self, rotary: Rotary) -> Self {
            self.heads.rotary = Some(rotary);
            self
        }

        /// Lets a position see only those that are fewer than `window` away.
        #[must_use]
        pub fn window(mut self, window: usize) -> Self {
            self.heads.window = Some(window);
            self
        }

        /// Each position attends to those that `mask` allows, as for [`attention`], or else to all.
        ///
        /// For `x` of `[batch, positions, features]`, the mask is `[queries, keys]`, `[batch, queries, keys]`
        /// or `[batch, heads, queries, keys]`. Any of those sizes may be 1.
        #[track_caller]
        pub fn forward(&self, x: &Tensor, mask: Option<&Tensor>) -> Tensor {
            layer("attention", || self.attend(self.project(x), Sight::Around(mask)))
        }

        /// Each position attends to itself and those before it.
        #[track_caller]
        pub fn causal(&self, x: &Tensor) -> Tensor {
            layer("attention", || self.attend(self.project(x), Sight::Back))
        }

        /// As [`causal`](Self::causal), for `[batch, positions, features]` that follow those in the
        /// cache, and are added to it. If a row has no room for them, a `check` fails.
        #[track_caller]
        pub fn extend(&self, x: &Tensor, cache: &mut KeyValues) -> Tensor {
            layer("attention", || self.attend(self.project(x), Sight::Cached(cache)))
        }

        fn attend(&self, projected: [Tensor; 3], sight: Sight) -> Tensor {
            self.output.forward(&self.heads.attend(projected, sight))
        }
    };
}

/// Self-attention over `[..., positions, features]` with one projection, as GPT-2 stores it.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Attention {
    /// To the queries, keys and values, side by side.
    pub qkv: Dense,
    /// From the heads' results, side by side.
    pub output: Dense,
    #[tree(static)]
    heads: Heads,
}

impl Attention {
    /// A layer whose heads share the features equally.
    #[track_caller]
    pub fn new(key: &Key, features: usize, heads: usize) -> Self {
        let [first, second] = random::split(key);
        let qkv = Dense::new(&first, features, features.saturating_mul(3)).named("qkv");
        Self::from_weights(qkv, Dense::new(&second, features, features).named("output"), heads)
    }

    /// A layer with these projections.
    pub fn from_weights(qkv: Dense, output: Dense, heads: usize) -> Self {
        Self { qkv, output, heads: Heads::new(heads) }
    }

    self_attention!();

    /// An empty cache for a batch of sequences of up to `length` positions. Its rows have one length
    /// until it is [truncated](KeyValues::truncate).
    #[track_caller]
    pub fn cache(&self, batch: usize, length: usize, dtype: DType) -> KeyValues {
        self.heads.cache([self.qkv.weight.dim(1) / 3; 3], batch, length, dtype)
    }

    fn project(&self, x: &Tensor) -> [Tensor; 3] {
        self.qkv.forward(x).split(-1)
    }
}

/// Attention over `[..., positions, features]` with a projection for each part. The keys and values may
/// have fewer heads than the queries, and may come from another sequence.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct MultiHeadAttention {
    /// To each head's query, side by side.
    pub query: Dense,
    /// To the keys. If they are fewer, each serves a group of consecutive heads.
    pub key: Dense,
    /// To the values, one for each key.
    pub value: Dense,
    /// From the heads' results, side by side.
    pub output: Dense,
    #[tree(static)]
    heads: Heads,
}

impl MultiHeadAttention {
    /// A layer whose `heads` share the features equally, with `key_heads` keys and values among them.
    #[track_caller]
    pub fn new(key: &Key, features: usize, heads: usize, key_heads: usize) -> Self {
        let (keys, shared) =
            (random::split::<4>(key), (features / heads.max(1)).saturating_mul(key_heads));
        Self::from_weights(
            Dense::new(&keys[0], features, features).named("query"),
            Dense::new(&keys[1], features, shared).named("key"),
            Dense::new(&keys[2], features, shared).named("value"),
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
        Self { query, key, value, output, heads: Heads::new(heads) }
    }

    /// Drops the projections' biases.
    #[must_use]
    pub fn without_bias(self) -> Self {
        let [query, key, value, output] =
            [self.query, self.key, self.value, self.output].map(Dense::without_bias);
        Self { query, key, value, output, ..self }
    }

    self_attention!();

    /// As [`forward`](Self::forward), where each position of `x` attends to those of `context`.
    #[track_caller]
    pub fn cross(&self, x: &Tensor, context: &Tensor, mask: Option<&Tensor>) -> Tensor {
        layer("attention", || self.attend(self.project_from(x, context), Sight::Around(mask)))
    }

    /// An empty cache for a batch of sequences of up to `length` positions. Each row has its own length.
    #[track_caller]
    pub fn cache(&self, batch: usize, length: usize, dtype: DType) -> KeyValues {
        let widths = [self.query.weight.dim(1), self.key.weight.dim(1), self.value.weight.dim(1)];
        let mut cache = self.heads.cache(widths, batch, length, dtype);
        cache.truncate(&Tensor::zeros([batch], DType::I32));
        cache
    }

    fn project(&self, x: &Tensor) -> [Tensor; 3] {
        self.project_from(x, x)
    }

    fn project_from(&self, x: &Tensor, context: &Tensor) -> [Tensor; 3] {
        [self.query.forward(x), self.key.forward(context), self.value.forward(context)]
    }
}
