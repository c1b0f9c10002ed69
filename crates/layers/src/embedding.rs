//! A table with a row for each token.

use traxel_tracer::random::{self, Key};
use traxel_tracer::tree::Visitor;
use traxel_tracer::{DType, Quantization, Quantized, Tensor, Tree, layer};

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
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embedding {
    /// `[tokens, features]`. While the layer is quantised, this is only a placeholder, and no leaf.
    pub weight: Tensor,
    /// The table in fewer bits, as `[features, tokens]`, which is used in its place.
    pub quantized: Option<Quantized>,
}

impl Tree for Embedding {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        match &self.quantized {
            Some(quantized) => visitor.field("quantized", quantized),
            None => visitor.field("weight", &self.weight),
        }
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        match &self.quantized {
            Some(table) => Self::from_quantized(table.map_leaves(map)),
            None => Self::from_weights(map(&self.weight)),
        }
    }
}

impl Embedding {
    /// A table of normal numbers with variance 1 / features.
    #[track_caller]
    pub fn new(key: &Key, tokens: usize, features: usize) -> Self {
        let table = random::normal(key, [tokens, features], DType::F32);
        Self::from_weights(table / (features as f64).sqrt())
    }

    /// A layer with this table.
    pub fn from_weights(weight: Tensor) -> Self {
        Self {
            weight,
            quantized: None,
        }
    }

    /// A layer with this quantised table of `[features, tokens]`.
    pub fn from_quantized(table: Quantized) -> Self {
        let mut shape = table.shape();
        let rank = shape.len();
        shape.swap(rank - 2, rank - 1);
        Self {
            weight: Tensor::placeholder(shape, table.dtype()),
            quantized: Some(table),
        }
    }

    /// Keeps the table in 4 to 8 bits, and so freezes it. A layer that is quantised already stays
    /// as it is.
    #[track_caller]
    pub fn quantize(&mut self, quantization: Quantization) {
        if self.quantized.is_none() {
            *self = Self::from_quantized(Quantized::of_transposed(&self.weight, quantization));
        }
    }

    /// Turns a quantised table back into floats.
    #[track_caller]
    pub fn dequantize(&mut self) {
        if let Some(table) = self.quantized.take() {
            self.weight = table.dequantize().swap_axes(-1, -2);
        }
    }

    /// Maps `[...]` to `[..., features]`. A token beyond the table gives NaN.
    #[track_caller]
    pub fn forward(&self, tokens: &Tensor) -> Tensor {
        layer("embedding", || match &self.quantized {
            Some(table) => table.columns(tokens),
            None => self.weight.take(tokens, 0),
        })
    }

    /// Maps `[..., features]` to a logit for each token, as an output layer with tied weights.
    #[track_caller]
    pub fn attend(&self, x: &Tensor) -> Tensor {
        layer("embedding", || match &self.quantized {
            Some(table) => table.matmul(&x.cast(compute_type(x))),
            None => x.tensordot(&self.weight.cast(compute_type(x)), -1, 1),
        })
    }
}
