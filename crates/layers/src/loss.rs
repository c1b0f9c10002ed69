//! How good logits are, given their labels.

use traxel_tracer::{DType, Tensor, Tree, layer, nn, tree};

use crate::{refuse, widened};

/// A loss that the trainer can descend.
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
    /// What the command line and checkpoints call it.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::CrossEntropy => "xent",
            Self::CrossEntropyPerClass => "xent-per-class",
            Self::MeanSquare => "mse",
        }
    }

    /// Each example's loss, in at least f32. `targets` have the logits' shape, and are one-hot or
    /// mixed labels.
    #[track_caller]
    pub fn each(self, logits: &Tensor, targets: &Tensor) -> Tensor {
        let logits = widened(logits);
        let surprise = || surprise(&logits, targets);
        match self {
            Self::CrossEntropy => surprise().sum(-1),
            Self::CrossEntropyPerClass => surprise().mean(-1),
            Self::MeanSquare => crate::power(&(&logits - targets)).mean(-1) * 0.5,
        }
    }
}

/// `-weights * log softmax(logits)`. A class that is masked by a logit of minus infinity, and has no weight, gives 0.
fn surprise(logits: &Tensor, weights: &Tensor) -> Tensor {
    let logs = nn::log_softmax(logits, -1);
    weights * -(weights.equal(0) & logs.is_infinite()).select(0, logs)
}

/// The sum of the squares of all the leaves' elements, in at least f32.
#[track_caller]
pub fn sum_of_squares(weights: &impl Tree) -> Tensor {
    let each = tree::leaves(weights).into_iter().map(|leaf| crate::power(&widened(leaf)).sum(..));
    each.fold(Tensor::scalar(0f32), |total, one| total + one)
}

/// The mean of [`cross_entropy_each`].
#[track_caller]
pub fn cross_entropy(logits: &Tensor, labels: &Tensor) -> Tensor {
    cross_entropy_each(logits, labels).mean(..)
}

/// `-log softmax(logits)[label]` for each example, computed in at least f32.
///
/// `logits` are `[..., classes]` and `labels` are `[...]`. A label that is no class gives NaN.
#[track_caller]
pub fn cross_entropy_each(logits: &Tensor, labels: &Tensor) -> Tensor {
    let classes = logits.shape().last().copied().unwrap_or(1);
    let chosen = nn::one_hot(&one_each(labels, logits), classes, DType::Bool);
    // Selecting, unlike multiplying by 0, ignores a logit of minus infinity in another class.
    let losses = chosen.select(-nn::log_softmax(&widened(logits), -1), 0).sum(-1);
    chosen.max(-1).select(losses, f64::NAN)
}

/// The cross-entropy with PyTorch's options. Shapes are as for [`cross_entropy_each`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CrossEntropy {
    weights: Option<Tensor>,
    ignored: Option<i64>,
    smoothing: f64,
}

impl CrossEntropy {
    /// The plain one.
    pub fn new() -> Self {
        Self::default()
    }

    /// How much each class counts, as `[classes]`.
    pub fn weights(self, weights: Tensor) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// A label whose examples do not count, such as -100 for padding.
    pub fn ignore(self, label: i64) -> Self {
        Self { ignored: Some(label), ..self }
    }

    /// The share of each target that is spread over all the classes.
    pub fn smoothing(self, smoothing: f64) -> Self {
        Self { smoothing, ..self }
    }

    /// Each example's loss. That of an ignored one is 0.
    #[track_caller]
    pub fn each(&self, logits: &Tensor, labels: &Tensor) -> Tensor {
        layer("cross_entropy", || self.weighted(logits, labels).0)
    }

    /// The sum of the losses over that of their labels' weights. If no example counts, it is 0.
    #[track_caller]
    pub fn mean(&self, logits: &Tensor, labels: &Tensor) -> Tensor {
        layer("cross_entropy", || {
            let (losses, weights) = self.weighted(logits, labels);
            let total = weights.sum(..);
            losses.sum(..) / total.equal(0).select(1, &total)
        })
    }

    /// Each example's loss, and its label's weight.
    fn weighted(&self, logits: &Tensor, labels: &Tensor) -> (Tensor, Tensor) {
        let (classes, smoothing) = (logits.shape().last().copied().unwrap_or(1), self.smoothing);
        let failed = match &self.weights {
            Some(weights) if weights.shape() != [classes] => {
                let problem =
                    format!("weights of {:?} do not suit {classes} classes", weights.shape());
                Some(refuse(&(logits.sum(..) + weights), problem, "give one for each class"))
            }
            _ => (!(0.0..=1.0).contains(&smoothing)).then(|| {
                refuse(logits, format!("the smoothing is {smoothing}"), "use 0 to 1, such as 0.1")
            }),
        };
        if let Some(failed) = failed {
            return (failed.clone(), failed);
        }
        let labels = one_each(labels, logits);
        let counts = self.ignored.map_or(true.into(), |it| labels.cast(DType::I64).not_equal(it));
        let labels = counts.select(&labels, 0);
        let mut losses = cross_entropy_each(logits, &labels);
        let weights = self.weights.as_ref().map(|weights| weights.cast(losses.dtype()));
        let own =
            weights.as_ref().map_or(losses.ones_like(), |it| it.take(&labels.cast(DType::I32), 0));
        losses *= &own;
        if smoothing > 0.0 {
            let all = surprise(&widened(logits), &weights.unwrap_or_else(|| 1.into()));
            losses = losses * (1.0 - smoothing) + all.mean(-1) * smoothing;
        }
        (counts.select(losses, 0), counts.select(own, 0))
    }
}

/// Whether each example's label has its first largest logit. Shapes are as for [`cross_entropy_each`].
#[track_caller]
pub fn is_correct(logits: &Tensor, labels: &Tensor) -> Tensor {
    logits.argmax(-1).equal(one_each(labels, logits))
}

/// The labels, if there is exactly one for each example. Broadcasting would quietly accept labels
/// `[batch, 1]` and score every pair of examples, and reshaping would accept them transposed.
#[track_caller]
fn one_each(labels: &Tensor, logits: &Tensor) -> Tensor {
    let examples = &logits.shape()[..logits.rank().saturating_sub(1)];
    if labels.size() == examples.iter().product::<usize>() {
        labels.broadcast_to(examples)
    } else {
        labels.reshape(examples)
    }
}
