//! The fully connected layer, and its adapter of low rank: Hu and others, "LoRA" (2021).

use traxel_tracer::random::Key;
use traxel_tracer::tree::{Role, Visitor};
use traxel_tracer::{DType, Quantization, Quantized, Tensor, Tree, layer};

use crate::{compute_type, init, refuse, widened};

/// A fully connected layer, PyTorch's `Linear`: `x · weight + bias`.
///
/// ```
/// use traxel::layers::Dense;
/// use traxel::{DType, Tensor, random};
///
/// let dense = Dense::new(&random::key(0), 784, 10);
/// assert_eq!(dense.forward(&Tensor::zeros([32, 784], DType::F32)).shape(), [32, 10]);
///
/// let weight = Tensor::new(&[1f32, 2.0], [2, 1]);
/// let dense = Dense::from_weights(weight, Some(Tensor::from(vec![0.5f32])));
/// assert_eq!(dense.forward(&Tensor::from(vec![3f32, 4.0])).item::<f32>()?, 11.5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Dense {
    /// `[inputs, outputs]`. While the layer is quantised, this is only a placeholder, and no leaf.
    pub weight: Tensor,
    /// `[outputs]`.
    pub bias: Option<Tensor>,
    /// A low-rank adapter, whose output is added. While there is one, `weight` and `bias` are
    /// frozen.
    pub lora: Option<Lora>,
    /// The weight in fewer bits, which is used in its place.
    pub quantized: Option<Quantized>,
    name: String,
}

impl Tree for Dense {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        let is_frozen = self.lora.is_some();
        match &self.quantized {
            Some(quantized) => visitor.field("quantized", quantized),
            None if is_frozen => {
                visitor.with_role(Role::Matrix, |it| it.frozen("weight", &self.weight))
            }
            None => visitor.with_role(Role::Matrix, |it| it.field("weight", &self.weight)),
        }
        match is_frozen {
            true => visitor.frozen("bias", &self.bias),
            false => visitor.field("bias", &self.bias),
        }
        visitor.field("lora", &self.lora);
        visitor.fixed("name", &self.name);
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        let quantized = self.quantized.map_leaves(map);
        Self {
            weight: match &quantized {
                Some(matrix) => Tensor::placeholder(matrix.shape(), matrix.dtype()),
                None => map(&self.weight),
            },
            quantized,
            bias: self.bias.map_leaves(map),
            lora: self.lora.map_leaves(map),
            name: self.name.clone(),
        }
    }
}

impl Dense {
    /// A layer with LeCun normal weights and zero biases.
    #[track_caller]
    pub fn new(key: &Key, inputs: usize, outputs: usize) -> Self {
        let weight = init::lecun_normal(key, [inputs, outputs]);
        Self::from_weights(weight, Some(Tensor::zeros([outputs], DType::F32)))
    }

    /// A layer with these weights.
    pub fn from_weights(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self {
            weight,
            bias,
            lora: None,
            quantized: None,
            name: "dense".into(),
        }
    }

    /// A layer with this quantised weight.
    pub fn from_quantized(weight: Quantized, bias: Option<Tensor>) -> Self {
        let placeholder = Tensor::placeholder(weight.shape(), weight.dtype());
        Self {
            quantized: Some(weight),
            ..Self::from_weights(placeholder, bias)
        }
    }

    /// Keeps the weight in 4 to 8 bits, and so freezes it. A LoRA can still be trained on it. A
    /// layer that is quantised already stays as it is.
    #[track_caller]
    pub fn quantize(&mut self, quantization: Quantization) {
        if self.quantized.is_none() {
            let matrix = Quantized::new(&self.weight, quantization);
            self.weight = Tensor::placeholder(matrix.shape(), matrix.dtype());
            self.quantized = Some(matrix);
        }
    }

    /// Turns a quantised weight back into floats.
    #[track_caller]
    pub fn dequantize(&mut self) {
        if let Some(matrix) = self.quantized.take() {
            self.weight = matrix.dequantize();
        }
    }

    /// Drops the bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Names the layer in errors and in HLO metadata. The default is `dense`.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    /// Adds a LoRA adapter of this rank, scaled by `alpha / rank`, and so freezes `weight` and
    /// `bias`. At first the adapter changes no output. [Stacked](traxel_tracer::tree::stack) layers
    /// get one each.
    #[track_caller]
    pub fn add_lora(&mut self, key: &Key, rank: usize, alpha: f64) {
        let [ref stacked @ .., inputs, outputs] = self.weight.shape()[..] else {
            let problem = format!("a weight of {:?} is no matrix", self.weight.shape());
            self.weight = refuse(
                &self.weight,
                problem,
                "give it the shape `[inputs, outputs]`",
            );
            return;
        };
        let layers: usize = stacked.iter().product();
        // This is the variance that PEFT starts with.
        let down = init::lecun_uniform(key, [inputs, layers.saturating_mul(rank)]) / 3f64.sqrt();
        let down = down
            .reshape([&[inputs], stacked, &[rank]].concat())
            .move_axis(0, -2);
        let up = Tensor::zeros([stacked, &[rank, outputs]].concat(), DType::F32);
        self.lora = Some(Lora::from_weights(down, up, alpha / rank.max(1) as f64));
    }

    /// Adds the LoRA adapter, if there is one, into `weight`, and drops it. A quantised weight
    /// becomes floats for that.
    #[track_caller]
    pub fn merge_lora(&mut self) {
        let Some(lora) = self.lora.take() else { return };
        self.dequantize();
        let change = widened(&lora.down).matmul(&widened(&lora.up)) * lora.scale;
        self.weight = (widened(&self.weight) + change).cast(self.weight.dtype());
    }

    /// Maps `[..., inputs]` to `[..., outputs]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        layer(&self.name, || {
            let dtype = compute_type(x);
            let mut y = match &self.quantized {
                Some(matrix) => matrix.matmul(&x.cast(dtype)),
                None => x.cast(dtype).matmul(&self.weight.cast(dtype)),
            };
            if let Some(bias) = &self.bias {
                y += bias.cast(dtype);
            }
            if let Some(lora) = &self.lora {
                y += lora.forward(x);
            }
            y
        })
    }
}

/// A LoRA adapter: the low-rank change `scale * down · up` to a [`Dense`] layer's weight.
///
/// ```
/// use traxel::layers::Dense;
/// use traxel::{random, tree};
///
/// let mut dense = Dense::new(&random::key(0), 64, 64);
/// dense.add_lora(&random::key(1), 4, 8.0);
///
/// // Only the adapter is trained.
/// let trained = tree::select(&dense, "*")?;
/// assert_eq!(Vec::from_iter(trained.keys()), ["lora.down", "lora.up"]);
/// assert_eq!(trained["lora.down"].shape(), [64, 4]);
///
/// dense.merge_lora();
/// assert!(dense.lora.is_none());
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Lora {
    /// `[inputs, rank]`.
    pub down: Tensor,
    /// `[rank, outputs]`.
    pub up: Tensor,
    scale: f64,
}

impl Tree for Lora {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        visitor.with_role(Role::Matrix, |visitor| {
            visitor.field("down", &self.down);
            visitor.field("up", &self.up);
        });
        visitor.fixed("scale", &self.scale);
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        Self::from_weights(map(&self.down), map(&self.up), self.scale)
    }
}

impl Lora {
    /// An adapter with these weights.
    pub fn from_weights(down: Tensor, up: Tensor, scale: f64) -> Self {
        Self { down, up, scale }
    }

    /// Maps `[..., inputs]` to `[..., outputs]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        layer("lora", || {
            let dtype = compute_type(x);
            let low_rank = x.cast(dtype).matmul(&self.down.cast(dtype)) * self.scale;
            low_rank.matmul(&self.up.cast(dtype))
        })
    }
}
