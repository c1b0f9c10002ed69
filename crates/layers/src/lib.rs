//! Layers, losses, optimisers and sampling: plain code over tensors, with no rules for any transform.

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

pub use attention::{Attention, KeyValues, MultiHeadAttention, Rotary, attention};
pub use buckets::Buckets;
pub use conv::{Conv, ConvTranspose};
pub use dense::{Dense, Lora};
pub use embedding::Embedding;
pub use loss::{CrossEntropy, Loss, cross_entropy, cross_entropy_each, is_correct, sum_of_squares};
pub use norm::{BatchNorm, GroupNorm, LayerNorm, Phase, RmsNorm};
pub use recurrent::{Gru, Lstm};
pub use sampling::Sampler;

use traxel_tracer::random::{self, Key};
use traxel_tracer::{DType, Error, ErrorKind, Tensor, promote_types};

/// Zeroes each element with probability `rate`, and scales the rest up to keep the mean. Leave it
/// out for inference.
#[track_caller]
pub fn dropout(key: &Key, x: &Tensor, rate: f64) -> Tensor {
    let kept = 1.0 - rate.clamp(0.0, 1.0);
    // Dividing by 0 would put NaN in the gradient of what is dropped.
    let scale = if kept == 0.0 { 0.0 } else { 1.0 / kept };
    // In 16 bits the scale itself would be rounded, and every element would err the same way.
    let is_half = x.dtype().is_float() && x.dtype().size() < 4;
    let scaled = if is_half { (widened(x) * scale).cast(x.dtype()) } else { x * scale };
    random::bernoulli(key, kept, x.shape()).select(scaled, 0)
}

/// Casting the weights to an integer input's type would round them all to zero.
fn compute_type(x: &Tensor) -> DType {
    if x.dtype().is_inexact() { x.dtype() } else { DType::F32 }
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

/// The square of each element's size.
fn power(x: &Tensor) -> Tensor {
    if x.dtype().is_complex() { (x * x.conj()).real() } else { x.square() }
}
