//! Dynamic loss scaling, which keeps f16 gradients inside f16's narrow range.

use traxel_tracer::{DType, Tensor, Tree, tree};

/// A factor for the loss that halves when the gradients overflow, and doubles when they have not
/// for a while. Skip a step whose gradients are not [`all_finite`].
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct LossScale {
    factor: Tensor,
    good_steps: Tensor,
    #[tree(static)]
    period: i32,
}

impl LossScale {
    /// Starts at `factor`, which as a power of two changes no digits, and doubles it after every
    /// `period` steps in a row that did not overflow. It stays between 1 and 2^24.
    pub fn new(factor: f32, period: i32) -> Self {
        Self { factor: Tensor::scalar(factor), good_steps: Tensor::scalar(0), period }
    }

    /// The factor as it is now.
    pub fn factor(&self) -> &Tensor {
        &self.factor
    }

    /// The loss to take gradients of.
    #[track_caller]
    pub fn scale(&self, loss: &Tensor) -> Tensor {
        loss * &self.factor
    }

    /// The gradients of the loss itself, in at least f32.
    #[track_caller]
    pub fn unscale<W: Tree>(&self, gradients: &W) -> W {
        super::each(gradients, |x, trained| if trained { x / &self.factor } else { x.clone() })
    }

    /// The scale after a step whose gradients were `finite`, or were not.
    #[must_use]
    #[track_caller]
    pub fn adjust(&self, finite: &Tensor) -> Self {
        let good_steps = finite.select(&self.good_steps + 1, 0);
        let grows = good_steps.greater_equal(self.period);
        let factor = &self.factor * finite.select(grows.select(2.0, 1.0), 0.5);
        let factor = factor.clip(1, 1 << 24);
        Self { factor, good_steps: grows.select(0, good_steps), period: self.period }
    }
}

/// Whether no leaf has a NaN or an infinity, as a scalar.
#[track_caller]
pub fn all_finite(values: &impl Tree) -> Tensor {
    let each = tree::leaves(values).into_iter().map(|leaf| leaf.is_finite().all(..));
    each.fold(Tensor::ones([], DType::Bool), |all, one| all & one)
}
