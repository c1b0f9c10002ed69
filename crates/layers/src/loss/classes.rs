//! How good logits are, given their labels.

use traxel_tracer::{DType, Tensor, layer, nn};

use super::{same_shape, weighted};
use crate::{earliest, refuse, show_shape, widened};

const DISTRIBUTIONS: &str = "give a probability for each class; `nn::one_hot` makes them of labels";

/// Each example's cross-entropy against a distribution over the classes, in at least `f32`.
///
/// `targets` have the shape of `logits`, `[..., classes]`. They are one-hot or mixed labels, or a
/// teacher's probabilities.
///
/// ```
/// use traxel::{Tensor, layers::soft_cross_entropy};
///
/// let logits = Tensor::new(&[0f32, 0.0], [1, 2]);
/// let loss = soft_cross_entropy(&logits, &Tensor::new(&[0.25f32, 0.75], [1, 2]));
/// assert!((loss.item::<f32>()? - 2f32.ln()).abs() < 1e-6);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn soft_cross_entropy(logits: &Tensor, targets: &Tensor) -> Tensor {
    let targets = same_shape("soft_cross_entropy", logits, targets, DISTRIBUTIONS);
    surprise(&widened(logits), &targets).sum(-1)
}

/// Each example's Kullback-Leibler divergence, `sum(targets * log(targets / softmax(logits)))`, in
/// at least `f32`. Its mean over a batch is PyTorch's `kl_div` with `reduction="batchmean"`.
///
/// `logits` are `[..., classes]`, and may be log probabilities. `targets` are probabilities of that
/// shape, such as the softmax of a teacher's logits. A target of 0 costs nothing.
///
/// ```
/// use traxel::{Tensor, layers::kl_divergence};
///
/// let logits = Tensor::new(&[0f32, 0.0], [1, 2]);
/// let loss = kl_divergence(&logits, &Tensor::new(&[1f32, 0.0], [1, 2]));
/// assert!((loss.item::<f32>()? - 2f32.ln()).abs() < 1e-6);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn kl_divergence(logits: &Tensor, targets: &Tensor) -> Tensor {
    let targets = same_shape("kl_divergence", logits, targets, DISTRIBUTIONS);
    layer("kl_divergence", || {
        let targets = widened(&targets);
        let target_logs = targets.equal(0).select(1, &targets).log();
        let log_ratios = target_logs - nn::log_softmax(&widened(logits), -1);
        super::weighted(&targets, &log_ratios).sum(-1)
    })
}

/// `-weights * log softmax(logits)`. A class that is masked by a logit of minus infinity, and has
/// no weight, gives 0.
fn surprise(logits: &Tensor, weights: &Tensor) -> Tensor {
    weighted(weights, &-nn::log_softmax(logits, -1))
}

/// The mean cross-entropy of logits `[..., classes]` and integer labels `[...]`, computed in at
/// least f32. For class weights, ignored labels or label smoothing, use [`CrossEntropy`].
///
/// ```
/// use traxel::layers::cross_entropy;
/// use traxel::{DType, Tensor};
///
/// // Equal logits give each of four classes a probability of 1/4.
/// let logits = Tensor::zeros([2, 4], DType::F32);
/// let loss = cross_entropy(&logits, &Tensor::from(vec![0, 3]));
/// assert!((loss.item::<f32>()? - 4f32.ln()).abs() < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn cross_entropy(logits: &Tensor, labels: &Tensor) -> Tensor {
    cross_entropy_each(logits, labels).mean(..)
}

/// `-log softmax(logits)[label]` for each example, computed in at least f32.
///
/// `logits` are `[..., classes]` and `labels` are `[...]`. A label that is no class gives NaN.
///
/// ```
/// use traxel::layers::cross_entropy_each;
/// use traxel::Tensor;
///
/// let logits = Tensor::new(&[0.5f32, 0.5, 0.9, 0.1], [2, 2]).log();
/// let losses = cross_entropy_each(&logits, &Tensor::from(vec![0, 1])).to_vec::<f32>()?;
/// assert!((losses[0] + 0.5f32.ln()).abs() < 1e-5);
/// assert!((losses[1] + 0.1f32.ln()).abs() < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn cross_entropy_each(logits: &Tensor, labels: &Tensor) -> Tensor {
    let classes = logits.shape().last().copied().unwrap_or(1);
    let labels = one_each("cross_entropy", labels, logits);
    let chosen = nn::one_hot(&labels, classes, DType::Bool);
    // Selecting, unlike multiplying by 0, ignores a logit of minus infinity in another class.
    let losses = chosen
        .select(-nn::log_softmax(&widened(logits), -1), 0)
        .sum(-1);
    chosen.max(-1).select(losses, f64::NAN)
}

/// The cross-entropy with PyTorch's options, of logits `[..., classes]` and labels `[...]`.
///
/// ```
/// use traxel::layers::CrossEntropy;
/// use traxel::{DType, Tensor};
///
/// let loss = CrossEntropy::new().ignore(-100).smoothing(0.1);
/// let logits = Tensor::zeros([3, 4], DType::F32);
/// let labels = Tensor::from(vec![1, -100, 2]);
/// assert_eq!(loss.each(&logits, &labels).to_vec::<f32>()?[1], 0.0);
/// assert!((loss.mean(&logits, &labels).item::<f32>()? - 4f32.ln()).abs() < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CrossEntropy {
    weights: Option<Tensor>,
    ignored: Option<i64>,
    smoothing: f64,
}

impl CrossEntropy {
    /// The plain cross-entropy: no class weights, no ignored label and no smoothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// How much each class counts, as `[classes]`.
    pub fn weights(self, weights: Tensor) -> Self {
        Self {
            weights: Some(weights),
            ..self
        }
    }

    /// A label whose examples do not count, such as -100 for padding.
    pub fn ignore(self, label: i64) -> Self {
        Self {
            ignored: Some(label),
            ..self
        }
    }

    /// Label smoothing: the fraction of each target that is spread over all the classes.
    pub fn smoothing(self, smoothing: f64) -> Self {
        Self { smoothing, ..self }
    }

    /// Each example's loss. That of an ignored one is 0.
    #[track_caller]
    pub fn each(&self, logits: &Tensor, labels: &Tensor) -> Tensor {
        layer("cross_entropy", || self.weighted(logits, labels).0)
    }

    /// The sum of the losses, divided by the sum of their labels' weights. If no example counts, it
    /// is 0.
    #[track_caller]
    pub fn mean(&self, logits: &Tensor, labels: &Tensor) -> Tensor {
        layer("cross_entropy", || {
            let (losses, weights) = self.weighted(logits, labels);
            let total = weights.sum(..);
            losses.sum(..) / total.equal(0).select(1, &total)
        })
    }

    /// A failed tensor, if the options do not suit these logits.
    fn refusal(&self, logits: &Tensor) -> Option<Tensor> {
        let classes = logits.shape().last().copied().unwrap_or(1);
        if let Some(weights) = &self.weights
            && weights.shape() != [classes]
        {
            let problem = format!(
                "weights of {:?} do not suit {classes} classes",
                weights.shape()
            );
            return Some(refuse(
                &(logits.sum(..) + weights),
                problem,
                "give one for each class",
            ));
        }
        if !(0.0..=1.0).contains(&self.smoothing) {
            let problem = format!("the smoothing is {}", self.smoothing);
            return Some(refuse(logits, problem, "use 0 to 1, such as 0.1"));
        }
        None
    }

    /// Each example's loss, and its label's weight.
    fn weighted(&self, logits: &Tensor, labels: &Tensor) -> (Tensor, Tensor) {
        if let Some(failed) = self.refusal(logits) {
            return (failed.clone(), failed);
        }
        let labels = one_each("CrossEntropy", labels, logits);
        let is_counted = match self.ignored {
            Some(ignored) => labels.cast(DType::I64).not_equal(ignored),
            None => true.into(),
        };
        let labels = is_counted.select(&labels, 0);
        let mut losses = cross_entropy_each(logits, &labels);
        let class_weights = self
            .weights
            .as_ref()
            .map(|weights| weights.cast(losses.dtype()));
        let label_weights = match &class_weights {
            Some(weights) => weights.take(&labels.cast(DType::I32), 0),
            None => losses.ones_like(),
        };
        losses *= &label_weights;
        if self.smoothing > 0.0 {
            let all = surprise(&widened(logits), &class_weights.unwrap_or_else(|| 1.into()));
            losses = losses * (1.0 - self.smoothing) + all.mean(-1) * self.smoothing;
        }
        (
            is_counted.select(losses, 0),
            is_counted.select(label_weights, 0),
        )
    }
}

/// Whether each label `[...]` is the `argmax` of its logits `[..., classes]`. The mean of the
/// result is the accuracy.
///
/// ```
/// use traxel::layers::is_correct;
/// use traxel::Tensor;
///
/// let logits = Tensor::new(&[2f32, 1.0, 0.0, 3.0], [2, 2]);
/// let correct = is_correct(&logits, &Tensor::from(vec![0, 0]));
/// assert_eq!(correct.to_vec::<bool>()?, [true, false]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn is_correct(logits: &Tensor, labels: &Tensor) -> Tensor {
    let labels = one_each("is_correct", labels, logits);
    if labels.failure().is_some() {
        return labels;
    }
    logits.argmax(-1).equal(labels)
}

/// The labels of the loss `name`, if there is exactly one for each example. Broadcasting would
/// quietly accept labels `[batch, 1]` and score every pair of examples, and reshaping would accept
/// them transposed.
#[track_caller]
fn one_each(name: &str, labels: &Tensor, logits: &Tensor) -> Tensor {
    let input = earliest(&[logits, labels]);
    let Some((_, examples)) = logits.shape().split_last() else {
        let problem = format!("{name} needs logits with an axis of classes, but they have no axis");
        return refuse(input, problem, "give logits of shape [..., classes]");
    };
    let given = &labels.shape()[..];
    if examples.ends_with(given) && labels.size() == examples.iter().product::<usize>() {
        return labels.broadcast_to(examples);
    }
    let problem = format!(
        "{name} needs labels of shape {} for logits of {}, but they are {}",
        show_shape(examples),
        show_shape(logits.shape()),
        show_shape(given)
    );
    let help = if given == &logits.shape()[..] {
        "give each example's class as a number, as `argmax(-1)` does; for a distribution over the \
         classes, use `soft_cross_entropy`"
    } else if given.strip_suffix(&[1]) == Some(examples) {
        "drop the labels' last axis with `squeeze(-1)`"
    } else {
        "give one label for each example, and put the classes in the logits' last axis"
    };
    refuse(input, problem, help)
}
