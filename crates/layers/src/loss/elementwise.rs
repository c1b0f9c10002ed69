//! Losses that score each element by itself.

use traxel_tracer::{Tensor, Tree, layer, nn, tree};

use super::{same_shape, weighted};
use crate::{power, refuse, widened};

const ONE_EACH: &str = "give one target for each element; `squeeze` drops an axis of size 1";

/// How far rounding may take a mixed target outside 0 to 1, even in `bf16`.
const ROUNDING: f64 = 0.01;

/// Each element's cross-entropy of `sigmoid(logits)` against its target, in at least `f32`. Its
/// mean is PyTorch's `binary_cross_entropy_with_logits`.
///
/// `targets` have the shape of `logits`. They are bools, or probabilities from 0 to 1. One that is
/// clearly outside that range, such as a label of -1, gives NaN.
///
/// ```
/// use traxel::{Tensor, layers::binary_cross_entropy};
///
/// let logits = Tensor::from(vec![0f32, 1000.0]);
/// let losses = binary_cross_entropy(&logits, &Tensor::from(vec![true, false])).to_vec::<f32>()?;
/// assert!((losses[0] - 2f32.ln()).abs() < 1e-6);
/// assert_eq!(losses[1], 1000.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn binary_cross_entropy(logits: &Tensor, targets: &Tensor) -> Tensor {
    let targets = same_shape("binary_cross_entropy", logits, targets, ONE_EACH);
    layer("binary_cross_entropy", || {
        let logits = widened(logits);
        let targets = widened(&targets);
        let if_true = weighted(&targets, &nn::softplus(&-&logits));
        let if_false = weighted(&(1.0 - &targets), &nn::softplus(&logits));
        let is_probability = targets.greater(-ROUNDING) & targets.less(1.0 + ROUNDING);
        is_probability.select(if_true + if_false, f64::NAN)
    })
}

/// Each element's Huber loss, in at least `f32`: half its squared error up to an error of `delta`,
/// and a straight line from there. Divided by `delta`, it is PyTorch's `smooth_l1_loss`.
///
/// `targets` have the shape of `predictions`.
///
/// ```
/// use traxel::{Tensor, layers::huber_loss};
///
/// let losses = huber_loss(&Tensor::from(vec![0.5f32, 3.0]), &Tensor::from(vec![0f32, 0.0]), 1.0);
/// assert_eq!(losses.to_vec::<f32>()?, [0.125, 2.5]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn huber_loss(predictions: &Tensor, targets: &Tensor, delta: f64) -> Tensor {
    let targets = same_shape("huber_loss", predictions, targets, ONE_EACH);
    if !(delta > 0.0 && delta.is_finite()) {
        let problem = format!("huber_loss cannot have a delta of {delta}");
        return refuse(predictions, problem, "give one above 0, such as 1.0");
    }
    layer("huber_loss", || {
        let error = widened(predictions) - widened(&targets);
        let is_small = error.abs().less_equal(delta);
        let slope = is_small.select(&error, error.sign() * delta);
        &slope * (error - &slope * 0.5)
    })
}

/// The sum of the squares of all the leaves' elements, in at least f32: an L2 penalty.
///
/// ```
/// use traxel::layers::sum_of_squares;
/// use traxel::Tensor;
///
/// let weights = (Tensor::from(vec![1f32, 2.0]), Tensor::scalar(3f32));
/// assert_eq!(sum_of_squares(&weights).item::<f32>()?, 14.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn sum_of_squares(weights: &impl Tree) -> Tensor {
    let mut total = Tensor::scalar(0f32);
    for leaf in tree::leaves(weights) {
        total += power(&widened(leaf)).sum(..);
    }
    total
}
