//! Layers, losses, optimisers and sampling: plain code over tensors, with no rules for any
//! transform.

#![warn(missing_debug_implementations)]

mod attention;
mod buckets;
mod conv;
mod dense;
mod embedding;
pub mod init;
mod loss;
pub mod metrics;
mod norm;
pub mod optim;
mod recurrent;
mod sampling;

pub use attention::{
    Attention, AttentionOptions, KeyValues, MultiHeadAttention, ProjectedContext, Rotary,
    attention, attention_with,
};
pub use buckets::Buckets;
pub use conv::{Conv, ConvTranspose};
pub use dense::{Dense, Lora};
pub use embedding::Embedding;
pub use loss::{
    CrossEntropy, Ctc, binary_cross_entropy, cross_entropy, cross_entropy_each, huber_loss,
    is_correct, kl_divergence, soft_cross_entropy, sum_of_squares,
};
pub use norm::{BatchNorm, GroupNorm, LayerNorm, Phase, RmsNorm};
pub use recurrent::{Gru, Lstm};
pub use sampling::Sampler;
pub use traxel_tracer::{Quantization, Quantized};

use traxel_tracer::random::{self, Key};
use traxel_tracer::{DType, Error, ErrorKind, Tensor, promote_types};

/// Zeroes each element with probability `rate`, and scales the rest up to keep the mean. Leave it
/// out for inference.
///
/// ```
/// use traxel::layers::dropout;
/// use traxel::{DType, Tensor, random};
///
/// let x = Tensor::ones([1000], DType::F32);
/// let y = dropout(&random::key(0), &x, 0.5);
/// assert_eq!(y.unique(2).0.to_vec::<f32>()?, [0.0, 2.0]);
/// assert!((y.mean(..).item::<f32>()? - 1.0).abs() < 0.15);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn dropout(key: &Key, x: &Tensor, rate: f64) -> Tensor {
    let kept = 1.0 - rate.clamp(0.0, 1.0);
    // Dividing by 0 would put NaN in the gradient of what is dropped.
    let scale = if kept == 0.0 { 0.0 } else { 1.0 / kept };
    // In 16 bits the scale itself would be rounded, and every element would err the same way.
    let scaled = match x.dtype().widened() {
        wide if wide == x.dtype() => x * scale,
        wide => (x.cast(wide) * scale).cast(x.dtype()),
    };
    random::bernoulli(key, kept, x.shape()).select(scaled, 0)
}

/// The type that a layer computes in: its input's, unless that is an integer, which would round
/// all the weights to zero.
fn compute_type(x: &Tensor) -> DType {
    if x.dtype().is_inexact() {
        x.dtype()
    } else {
        DType::F32
    }
}

/// `x` in f32, unless it is in f64.
#[track_caller]
fn widened(x: &Tensor) -> Tensor {
    x.cast(promote_types(x.dtype(), DType::F32))
}

/// A tensor that has failed with this problem and its fix, unless `input` has failed first.
#[track_caller]
fn refuse(input: &Tensor, problem: impl Into<String>, help: &str) -> Tensor {
    input.fail(Error::new(ErrorKind::Type, problem).help(help))
}

/// The first of `inputs` that has failed, whose error comes before any about their shapes. If none
/// has, it is the first of all.
fn earliest<'a>(inputs: &[&'a Tensor]) -> &'a Tensor {
    let failed = inputs.iter().find(|input| input.failure().is_some());
    failed.unwrap_or(&inputs[0])
}

/// A shape as errors show it.
fn show_shape(shape: &[usize]) -> String {
    format!("{shape:?}").replace(' ', "")
}

/// The square of each element's absolute value.
fn power(x: &Tensor) -> Tensor {
    if x.dtype().is_complex() {
        (x * x.conj()).real()
    } else {
        x.square()
    }
}

/// A factor that keeps the squares of some numbers in range, given the `largest` of their absolute
/// values. It is 1 up to `threshold`, so that ordinary numbers are not rounded.
fn overflow_scale(largest: &Tensor, threshold: f64) -> Tensor {
    // The reciprocal must stay a normal number.
    let most = if largest.dtype() == DType::F64 {
        1e300
    } else {
        1e30
    };
    largest
        .greater(threshold)
        .select(1 / largest.minimum(most), 1)
}
