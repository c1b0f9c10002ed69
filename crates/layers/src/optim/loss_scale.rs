//! Dynamic loss scaling, which keeps f16 gradients inside f16's narrow range.

use traxel_tracer::{DType, Tensor, Tree, tree};

/// Dynamic loss scaling for `f16`: a factor for the loss that halves when the gradients overflow,
/// and doubles when they have not for a while. Skip a step whose gradients are not [`all_finite`].
///
/// ```
/// use traxel::optim::{self, LossScale};
/// use traxel::{Tensor, grad};
///
/// let scale = LossScale::new(1024.0, 2000);
/// let scaled = grad(|w: Tensor| scale.scale(&w.square()))(Tensor::scalar(3f32));
/// assert_eq!(scale.unscale(&scaled).item::<f32>()?, 6.0);
///
/// let overflowed = Tensor::scalar(f32::INFINITY);
/// let scale = scale.adjust(&optim::all_finite(&overflowed));
/// assert_eq!(scale.factor().item::<f32>()?, 512.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct LossScale {
    factor: Tensor,
    good_steps: Tensor,
    #[tree(static)]
    period: i32,
}

impl LossScale {
    /// Starts at `factor`, which costs no precision if it is a power of two, and doubles it after
    /// every `period` steps in a row that did not overflow. It stays between 1 and 2^24.
    pub fn new(factor: f32, period: i32) -> Self {
        Self {
            factor: Tensor::scalar(factor),
            good_steps: Tensor::scalar(0),
            period,
        }
    }

    /// The current factor.
    pub fn factor(&self) -> &Tensor {
        &self.factor
    }

    /// The loss times the factor, to take gradients of.
    #[track_caller]
    pub fn scale(&self, loss: &Tensor) -> Tensor {
        loss * &self.factor
    }

    /// Divides the scaled loss's gradients by the factor, in at least f32.
    #[track_caller]
    pub fn unscale<W: Tree>(&self, gradients: &W) -> W {
        super::each(gradients, |x, trained| {
            if trained { x / &self.factor } else { x.clone() }
        })
    }

    /// The scale after a step whose gradients were `finite`, or were not.
    #[must_use]
    #[track_caller]
    pub fn adjust(&self, finite: &Tensor) -> Self {
        let good_steps = finite.select(&self.good_steps + 1, 0);
        let grows = good_steps.greater_equal(self.period);
        let factor = &self.factor * finite.select(grows.select(2.0, 1.0), 0.5);
        let factor = factor.clip(1, 1 << 24);
        Self {
            factor,
            good_steps: grows.select(0, good_steps),
            period: self.period,
        }
    }
}

/// Whether no leaf has a NaN or an infinity, as a scalar.
///
/// ```
/// use traxel::{Tensor, optim};
///
/// let gradients = (Tensor::scalar(1f32), Tensor::from(vec![2f32, f32::NAN]));
/// assert!(optim::all_finite(&gradients.0).item::<bool>()?);
/// assert!(!optim::all_finite(&gradients).item::<bool>()?);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn all_finite(values: &impl Tree) -> Tensor {
    let mut is_finite = Tensor::ones([], DType::Bool);
    for leaf in tree::leaves(values) {
        is_finite &= leaf.is_finite().all(..);
    }
    is_finite
}
