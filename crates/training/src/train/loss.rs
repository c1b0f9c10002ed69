//! The losses that the trainer can descend.

use traxel_layers::soft_cross_entropy;
use traxel_tracer::{DType, Tensor, promote_types};

/// A loss of logits, given one-hot or mixed labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Loss {
    /// The cross-entropy.
    CrossEntropy,
    /// The cross-entropy, divided by the number of classes.
    CrossEntropyPerClass,
    /// Half the mean, over the classes, of the squared difference between logit and target.
    MeanSquare,
}

impl Loss {
    /// What checkpoints call it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::CrossEntropy => "xent",
            Self::CrossEntropyPerClass => "xent-per-class",
            Self::MeanSquare => "mse",
        }
    }

    /// Each example's loss, in at least f32. `targets` have the shape of `logits`.
    #[track_caller]
    pub(super) fn each(self, logits: &Tensor, targets: &Tensor) -> Tensor {
        match self {
            Self::CrossEntropy => soft_cross_entropy(logits, targets),
            Self::CrossEntropyPerClass => {
                soft_cross_entropy(logits, targets) / logits.dim(-1) as f64
            }
            Self::MeanSquare => {
                let logits = logits.cast(promote_types(logits.dtype(), DType::F32));
                (logits - targets).square().mean(-1) * 0.5
            }
        }
    }
}
