//! Clipping by the global norm, of whole gradients or of each device's slices of them.

use traxel_tracer::sharding::Slices;
use traxel_tracer::{Tensor, Tree, pmax, psum, tree};

use super::{Optimizer, map};
use crate::{overflow_scale, sum_of_squares, widened};

/// Clips gradients by their global norm: scales all the leaves down together, until their
/// Euclidean norm is at most `limit`.
///
/// ```
/// use traxel::optim::{ClipByNorm, Optimizer};
/// use traxel::Tensor;
///
/// let part = ClipByNorm::new(2.5);
/// let weights = (Tensor::scalar(0f32), Tensor::scalar(0f32));
/// let gradients = (Tensor::scalar(3f32), Tensor::scalar(4f32)); // Their norm is 5.
/// let (clipped, ()) = part.update(gradients, part.init(&weights), &weights);
/// assert_eq!(clipped.0.item::<f32>()?, 1.5);
/// assert_eq!(clipped.1.item::<f32>()?, 2.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct ClipByNorm {
    limit: Tensor,
}

impl ClipByNorm {
    /// The part with this `limit`.
    pub fn new(limit: impl Into<Tensor>) -> Self {
        Self {
            limit: limit.into(),
        }
    }

    /// The norm is taken in a unit near the `largest` element, so that no square overflows.
    fn clipped<W: Tree>(
        &self,
        gradients: &W,
        largest: &Tensor,
        squares: impl Fn(&W) -> Tensor,
    ) -> W {
        let scale = overflow_scale(largest, 1e9);
        let norm = squares(&tree::map(gradients, |g| &scale * g)).sqrt();
        let is_clipped = norm.greater(&self.limit * &scale);
        let scale = is_clipped.select(scale, 1);
        let factor = is_clipped.select(&self.limit / norm, 1);
        map(gradients, |g| &factor * (&scale * g))
    }
}

impl Optimizer for ClipByNorm {
    type State<W: Tree + Clone> = ();

    fn init<W: Tree + Clone>(&self, _: &W) {}

    fn update<W: Tree + Clone>(&self, gradients: W, (): (), _: &W) -> (W, ()) {
        (
            self.clipped(&gradients, &largest(&gradients), sum_of_squares),
            (),
        )
    }

    /// The devices exchange only two numbers.
    fn update_slices<W: Tree + Clone>(
        &self,
        slices: &Slices,
        gradients: W,
        (): (),
        _: &W,
    ) -> (W, ()) {
        let largest = pmax(&largest(&gradients), slices.axes());
        let squares = |gradients: &W| {
            // A leaf that is whole on every device counts only once.
            let mut sliced = Vec::new();
            let mut whole = Vec::new();
            for (path, leaf) in tree::named_leaves(gradients) {
                let group = if slices.is_sliced(&path) {
                    &mut sliced
                } else {
                    &mut whole
                };
                group.push(leaf.clone());
            }
            psum(&sum_of_squares(&sliced), slices.axes()) + sum_of_squares(&whole)
        };
        (self.clipped(&gradients, &largest, squares), ())
    }
}

/// The largest absolute value of any element, or 1 if that is more.
fn largest(gradients: &impl Tree) -> Tensor {
    let mut largest = Tensor::scalar(1f32);
    for leaf in tree::leaves(gradients)
        .into_iter()
        .filter(|leaf| leaf.size() > 0)
    {
        largest = largest.maximum(widened(&leaf.stop_gradient()).abs().max(..));
    }
    largest
}
