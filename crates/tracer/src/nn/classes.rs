//! From logits to probabilities, and from labels to vectors.

use super::activations::composite;
use crate::ops::{IntoAxes, Keep};
use crate::trace::attempt;
use crate::transforms::{call, fuse};
use crate::{DType, Tensor};
use traxel_ir::CallKind;

/// `exp(x) / sum(exp(x))` along `axes`, without overflow.
///
/// ```
/// use traxel::{Tensor, nn};
///
/// let probabilities = nn::softmax(&Tensor::from(vec![1f32, 3.0]).log(), -1);
/// assert!((probabilities.to_vec::<f32>()?[1] - 0.75).abs() < 1e-6);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn softmax(x: &Tensor, axes: impl IntoAxes) -> Tensor {
    normalized(x, axes, false)
}

/// `x - log(sum(exp(x)))` along `axes`, without overflow.
#[track_caller]
pub fn log_softmax(x: &Tensor, axes: impl IntoAxes) -> Tensor {
    normalized(x, axes, true)
}

/// Either, in at least `f32`.
#[track_caller]
fn normalized(x: &Tensor, axes: impl IntoAxes, log: bool) -> Tensor {
    let axes: Vec<_> = axes
        .list(x.rank())
        .into_iter()
        .map(|axis| axis as i64)
        .collect();
    let is_last = x.rank() > 0 && (axes == [-1] || axes == [x.rank() as i64 - 1]);
    let axes = Keep(&axes[..]);
    let plain = |x: Tensor| {
        // Taking the largest from all changes no result. An empty array has none.
        let shifted = if x.size() == 0 {
            x
        } else {
            &x - x.stop_gradient().max(axes)
        };
        let powers = shifted.exp();
        if log {
            shifted - powers.sum(axes).log()
        } else {
            &powers / powers.sum(axes)
        }
    };
    composite(x, |x| {
        let wide = x.cast(x.dtype().widened());
        let name = if log { "log_softmax" } else { "softmax" };
        let y = if is_last {
            call(name, CallKind::Softmax { log }, wide, plain)
        } else {
            plain(wide)
        };
        y.cast(x.dtype())
    })
}

/// A new last axis of size `classes`, with 1 at each label and 0 elsewhere. A label that is no
/// class, even a negative one, gives all zeros.
///
/// ```
/// use traxel::{DType, Tensor, nn};
///
/// let targets = nn::one_hot(&Tensor::from(vec![2, 0]), 3, DType::I32);
/// assert_eq!(targets.to_vec::<i32>()?, [0, 0, 1, 1, 0, 0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn one_hot(labels: &Tensor, classes: usize, dtype: DType) -> Tensor {
    attempt(&[labels], || {
        Ok(fuse(labels.clone(), |labels| {
            // A narrow type could not count all the classes.
            let labels = if labels.dtype().size() < 4 {
                labels.cast(DType::I32)
            } else {
                labels
            };
            labels
                .expand_dims(-1)
                .equal(Tensor::iota([classes], 0, labels.dtype()))
                .cast(dtype)
        }))
    })
}
