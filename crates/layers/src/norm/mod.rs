//! The layers that bring activations to a variance of 1. They compute in at least f32.

mod batch;

pub use batch::{BatchNorm, Phase};

use traxel_tracer::{DType, IntoAxes, Keep, Tensor, Tree, layer, tree};

use crate::{compute_type, overflow_scale, refuse, widened};

/// `x` over the root of its mean square along `axes`.
fn rms_normalized(x: &Tensor, axes: impl IntoAxes + Copy, epsilon: f64) -> Tensor {
    if x.size() == 0 {
        return x.clone();
    }
    // Large rows are scaled down first, or their squares or their gradient would overflow.
    let largest = x.stop_gradient().abs().max(Keep(axes));
    let scale = overflow_scale(&largest, 1e6);
    let x = x * &scale;
    &x * (crate::power(&x).mean(Keep(axes)) + scale.square() * epsilon).rsqrt()
}

/// `x` with a mean of 0 and a variance of 1 along `axes`.
fn standardized(x: &Tensor, axes: impl IntoAxes + Copy, epsilon: f64) -> Tensor {
    // A second pass takes out the first mean's rounding, which is all that is left of a constant
    // row.
    let nearly = x - x.stop_gradient().mean(Keep(axes));
    let centred = &nearly - nearly.mean(Keep(axes));
    rms_normalized(&centred, axes, epsilon)
}

/// Layer norm: brings each vector in the last axis to mean 0 and variance 1, then scales and
/// offsets it.
///
/// One with no bias is a `LayerNorm<()>`. To choose at run time, give
/// [`from_weights`](Self::from_weights) an `Option<Tensor>`.
///
/// ```
/// use traxel::layers::LayerNorm;
/// use traxel::Tensor;
///
/// let y = LayerNorm::new(2).forward(&Tensor::from(vec![10f32, 30.0])).to_vec::<f32>()?;
/// assert!((y[0] + 1.0).abs() < 1e-5 && (y[1] - 1.0).abs() < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[must_use]
pub struct LayerNorm<Bias = Tensor> {
    /// `[features]`.
    pub weight: Tensor,
    /// `[features]`.
    pub bias: Bias,
    #[tree(static)]
    epsilon: f64,
}

impl LayerNorm {
    /// A layer with weights of 1 and biases of 0.
    #[track_caller]
    pub fn new(features: usize) -> Self {
        Self::from_weights(
            Tensor::ones([features], DType::F32),
            Tensor::zeros([features], DType::F32),
        )
    }

    /// Drops the bias, as PyTorch's `bias=False` does.
    ///
    /// ```
    /// use traxel::layers::LayerNorm;
    ///
    /// let norm: LayerNorm<()> = LayerNorm::new(8).without_bias();
    /// assert_eq!(traxel::tree::leaves(&norm).len(), 1);
    /// ```
    pub fn without_bias(self) -> LayerNorm<()> {
        LayerNorm::from_weights(self.weight, ()).epsilon(self.epsilon)
    }
}

impl<Bias: Tree> LayerNorm<Bias> {
    /// A layer with these weights. The bias is a `Tensor`, an `Option` of one, or `()`.
    pub fn from_weights(weight: Tensor, bias: Bias) -> Self {
        Self {
            weight,
            bias,
            epsilon: 1e-5,
        }
    }

    /// What is added to the variance; 1e-5 by default.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Maps `[..., features]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        layer("layer_norm", || {
            let mut y = standardized(&widened(x), -1, self.epsilon) * &self.weight;
            for bias in tree::leaves(&self.bias) {
                y += bias;
            }
            y.cast(compute_type(x))
        })
    }
}

/// RMS norm, of Zhang and Sennrich (2019): divides by the root mean square over the last axis.
///
/// ```
/// use traxel::layers::RmsNorm;
/// use traxel::Tensor;
///
/// // The root mean square of 1 and 7 is 5.
/// let y = RmsNorm::new(2).forward(&Tensor::from(vec![1f32, 7.0])).to_vec::<f32>()?;
/// assert!((y[0] - 0.2).abs() < 1e-5 && (y[1] - 1.4).abs() < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[must_use]
pub struct RmsNorm {
    /// `[features]`.
    pub weight: Tensor,
    #[tree(static)]
    epsilon: f64,
}

impl RmsNorm {
    /// A layer with weights of 1.
    #[track_caller]
    pub fn new(features: usize) -> Self {
        Self::from_weights(Tensor::ones([features], DType::F32))
    }

    /// A layer with these weights.
    pub fn from_weights(weight: Tensor) -> Self {
        Self {
            weight,
            epsilon: 1e-6,
        }
    }

    /// What is added to the mean square; 1e-6 by default.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Maps `[..., features]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        layer("rms_norm", || {
            let y = rms_normalized(&widened(x), -1, self.epsilon);
            (y * &self.weight).cast(compute_type(x))
        })
    }
}

/// Group norm, of Wu and He (2018): normalises each example's groups of consecutive channels.
///
/// ```
/// use traxel::layers::GroupNorm;
/// use traxel::Tensor;
///
/// let x = Tensor::new(&[1f32, 3.0, 50.0, 10.0], [1, 4]);
/// let y = GroupNorm::new(2, 4).forward(&x);
/// assert_eq!(y.round().to_vec::<f32>()?, [-1.0, 1.0, 1.0, -1.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
#[must_use]
pub struct GroupNorm {
    /// `[channels]`.
    pub weight: Tensor,
    /// `[channels]`.
    pub bias: Tensor,
    #[tree(static)]
    groups: usize,
    #[tree(static)]
    epsilon: f64,
}

impl GroupNorm {
    /// A layer with weights of 1 and biases of 0.
    #[track_caller]
    pub fn new(groups: usize, channels: usize) -> Self {
        let LayerNorm { weight, bias, .. } = LayerNorm::new(channels);
        Self::from_weights(groups, weight, bias)
    }

    /// A layer with these weights.
    pub fn from_weights(groups: usize, weight: Tensor, bias: Tensor) -> Self {
        Self {
            weight,
            bias,
            groups,
            epsilon: 1e-5,
        }
    }

    /// What is added to the variance; 1e-5 by default.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Maps `[batch, ..., channels]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        layer("group_norm", || {
            let groups = self.groups;
            let shape = match &x.shape()[..] {
                [batch, places @ .., channels] if groups > 0 && channels.is_multiple_of(groups) => {
                    [*batch, places.iter().product(), groups, channels / groups]
                }
                _ => {
                    let problem = format!(
                        "{:?} has no batch of channels in {groups} groups",
                        x.shape()
                    );
                    let help = "put the channels last, in a multiple of the groups";
                    return refuse(x, problem, help);
                }
            };
            let grouped = widened(x).reshape(shape);
            let y = standardized(&grouped, [1, 3], self.epsilon).reshape(x.shape());
            (y * &self.weight + &self.bias).cast(compute_type(x))
        })
    }
}
