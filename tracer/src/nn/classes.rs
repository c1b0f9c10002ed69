//! From logits to probabilities, and from labels to vectors.

use super::activations::composite;
use crate::ops::{IntoAxes, Keep};
use crate::trace::attempt;
use crate::transforms::fuse;
use crate::{DType, Tensor};

/// `exp(x) / sum(exp(x))` along `axes`, without overflow.
#[track_caller]
pub fn softmax(x: &Tensor, axes: impl IntoAxes) -> Tensor {
    normalized(x, axes, |shifted, axes| {
        let powers = shifted.exp();
        &powers / powers.sum(axes)
    })
}

/// `x - log(sum(exp(x)))` along `axes`, without overflow.
#[track_caller]
pub fn log_softmax(x: &Tensor, axes: impl IntoAxes) -> Tensor {
    normalized(x, axes, |shifted, axes| &shifted - shifted.exp().sum(axes).log())
}

/// Gives `f` the logits in at least `f32`, less their largest, which changes no result.
#[track_caller]
fn normalized(x: &Tensor, axes: impl IntoAxes, f: fn(Tensor, Keep<&[i64]>) -> Tensor) -> Tensor {
    let axes: Vec<_> = axes.list(x.rank()).into_iter().map(|axis| axis as i64).collect();
    let axes = Keep(&axes[..]);
    composite(x, |x| {
        let wide = x.cast(x.dtype().widened());
        // An empty array has no largest element.
        let shifted = if x.size() == 0 { wide } else { &wide - wide.stop_gradient().max(axes) };
        f(shifted, axes).cast(x.dtype())
    })
}

/// A new last axis of size `classes`, with 1 at each label and 0 elsewhere. A label that is no
/// class, even a negative one, gives all zeros.
#[track_caller]
pub fn one_hot(labels: &Tensor, classes: usize, dtype: DType) -> Tensor {
    attempt(&[labels], || {
        Ok(fuse(labels.clone(), |labels| {
            // A narrow type could not count all the classes.
            let labels = if labels.dtype().size() < 4 { labels.cast(DType::I32) } else { labels };
            labels.expand_dims(-1).equal(Tensor::iota([classes], 0, labels.dtype())).cast(dtype)
        }))
    })
}
