//! A table with a row for each token.

use traxel_tracer::random::{self, Key};
use traxel_tracer::{DType, Tensor, Tree, layer};

use crate::compute_type;

/// A lookup table from integer tokens to vectors.
///
/// ```
/// use traxel::layers::Embedding;
/// use traxel::Tensor;
///
/// let table = Tensor::new(&[0f32, 0.5, 1.0, 1.5, 2.0, 2.5], [3, 2]);
/// let embedding = Embedding::from_weights(table);
/// let vectors = embedding.forward(&Tensor::from(vec![2, 0]));
/// assert_eq!(vectors.to_vec::<f32>()?, [2.0, 2.5, 0.0, 0.5]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[non_exhaustive]
pub struct Embedding {
    /// `[tokens, features]`.
    pub weight: Tensor,
}

impl Embedding {
    /// A table of normal numbers with variance 1 / features.
    #[track_caller]
    pub fn new(key: &Key, tokens: usize, features: usize) -> Self {
        Self {
            weight: random::normal(key, [tokens, features], DType::F32) / (features as f64).sqrt(),
        }
    }

    /// A layer with this table.
    pub fn from_weights(weight: Tensor) -> Self {
        Self { weight }
    }

    /// Maps `[...]` to `[..., features]`. A token beyond the table gives NaN.
    #[track_caller]
    pub fn forward(&self, tokens: &Tensor) -> Tensor {
        layer("embedding", || self.weight.take(tokens, 0))
    }

    /// Maps `[..., features]` to a logit for each token, as an output layer with tied weights.
    #[track_caller]
    pub fn attend(&self, x: &Tensor) -> Tensor {
        layer("embedding", || {
            x.tensordot(&self.weight.cast(compute_type(x)), -1, 1)
        })
    }
}
