//! Losses: how far a model's outputs are from their labels. They compute in at least `f32`.

mod classes;
mod ctc;
mod elementwise;

pub use classes::{
    CrossEntropy, cross_entropy, cross_entropy_each, is_correct, kl_divergence, soft_cross_entropy,
};
pub use ctc::Ctc;
pub use elementwise::{binary_cross_entropy, huber_loss, sum_of_squares};

use traxel_tracer::Tensor;

use crate::{earliest, refuse, show_shape};

/// `weights * costs`, in which a weight of 0 cancels even an infinite cost.
fn weighted(weights: &Tensor, costs: &Tensor) -> Tensor {
    weights * (weights.equal(0) & costs.is_infinite()).select(0, costs)
}

/// The targets of the loss `name`, if there is exactly one for each output. Broadcasting would
/// quietly score every pair of outputs `[batch]` and targets `[batch, 1]`.
#[track_caller]
fn same_shape(name: &str, outputs: &Tensor, targets: &Tensor, help: &str) -> Tensor {
    if outputs.shape()[..] == targets.shape()[..] {
        return targets.clone();
    }
    let problem = format!(
        "{name} needs targets of shape {}, but they are {}",
        show_shape(outputs.shape()),
        show_shape(targets.shape())
    );
    refuse(earliest(&[outputs, targets]), problem, help)
}
