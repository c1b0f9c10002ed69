//! Attention: Vaswani and others, "Attention is all you need" (2017).

use traxel_tracer::random::{self, Key};
use traxel_tracer::{DType, Tensor, Tree, layer, nn};

use super::Dense;

/// `softmax(queries · keysᵀ / √size) · values`, each `[..., positions, size]`.
///
/// `mask` broadcasts to `[..., queries, keys]`, and is true where a query may look. A query that
/// may look nowhere gives the mean of the values, and no NaN.
///
/// In `f32` on a CPU it never stores the scores, nor does its gradient, and it skips masked blocks.
#[track_caller]
pub fn attention(
    queries: &Tensor,
    keys: &Tensor,
    values: &Tensor,
    mask: Option<&Tensor>,
) -> Tensor {
    layer("attention", || nn::attend(queries, keys, values, mask))
}

/// Self-attention with several heads, over `[..., positions, features]`.
///
/// Its leaves are under `qkv`, a [`Dense`] to the queries, keys and values side by side, and `output`.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Attention {
    qkv: Dense,
    output: Dense,
    #[tree(static)]
    heads: usize,
}

/// The keys and values of the positions so far, in room of a fixed size, so that a loop can carry it.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct KeyValues {
    keys: Tensor,
    values: Tensor,
    filled: Tensor,
}

impl Attention {
    /// A layer whose heads share the features equally.
    #[track_caller]
    pub fn new(key: &Key, features: usize, heads: usize) -> Self {
        let [first, second] = random::split(key);
        let qkv = Dense::new(&first, features, features.saturating_mul(3)).named("qkv");
        Self { qkv, output: Dense::new(&second, features, features).named("output"), heads }
    }

    /// Each position attends to those that `mask` allows, as for [`attention`] with an axis for
    /// the heads before the positions, or else to all.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, mask: Option<&Tensor>) -> Tensor {
        layer("attention", || {
            let [queries, keys, values] = self.project(x);
            self.join(&attention(&queries, &keys, &values, mask), x)
        })
    }

    /// Each position attends to itself and those before it.
    #[track_caller]
    pub fn causal(&self, x: &Tensor) -> Tensor {
        self.forward(x, Some(&Tensor::ones([x.dim(-2); 2], DType::Bool).tril(0)))
    }

    /// An empty cache for a batch of sequences of up to `length` positions.
    #[track_caller]
    pub fn cache(&self, batch: usize, length: usize, dtype: DType) -> KeyValues {
        let size = self.output.outputs() / self.heads.max(1);
        let [keys, values] =
            [(); 2].map(|()| Tensor::zeros([batch, self.heads, length, size], dtype));
        KeyValues { keys, values, filled: Tensor::scalar(0) }
    }

    /// As [`Attention::causal`], for `[batch, positions, features]` that follow those in the cache,
    /// and are added to it. Positions for which it has no room give NaN.
    #[track_caller]
    pub fn extend(&self, x: &Tensor, cache: &mut KeyValues) -> Tensor {
        layer("attention", || {
            let ([queries, keys, values], count) = (self.project(x), x.dim(-2));
            cache.keys = cache.keys.dynamic_update_slice_in_dim(&keys, &cache.filled, 2);
            cache.values = cache.values.dynamic_update_slice_in_dim(&values, &cache.filled, 2);
            let (own, room) =
                (Tensor::arange(count).expand_dims(1) + &cache.filled, cache.keys.dim(2));
            cache.filled = &cache.filled + count as i32;
            let y = attention(
                &queries,
                &cache.keys,
                &cache.values,
                Some(&Tensor::arange(room).less_equal(own)),
            );
            cache.filled.greater(room as i32).select(f64::NAN, self.join(&y, x))
        })
    }

    /// The queries, keys and values, each `[..., heads, positions, size]`.
    fn project(&self, x: &Tensor) -> [Tensor; 3] {
        let outer = &x.shape()[..x.rank().saturating_sub(1)];
        let shape = [outer, &[self.heads, x.dim(-1) / self.heads.max(1)]].concat();
        self.qkv.forward(x).split(-1).map(|part| part.reshape(&shape).swap_axes(-2, -3))
    }

    fn join(&self, heads: &Tensor, x: &Tensor) -> Tensor {
        self.output.forward(&heads.swap_axes(-2, -3).reshape(x.shape()))
    }
}

impl KeyValues {
    /// How many positions it holds, as an i32 scalar.
    pub fn filled(&self) -> &Tensor {
        &self.filled
    }
}
