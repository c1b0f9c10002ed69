//! The losses of classifiers.

use super::indexing::inside;
use super::reductions::log_softmax;
use super::{Op, op, several};
use crate::call::Call;
use traxel_base::Result;
use traxel_tracer::Tensor;

pub fn ops() -> Vec<Op> {
    vec![
        op(
            "NegativeLogLikelihoodLoss(x, labels, =weights; ignore_index, reduction)",
            |n| negative_log_likelihood(n, n.input(0)?),
        ),
        several(
            "SoftmaxCrossEntropyLoss(scores, labels, =weights; ignore_index, reduction)",
            |n| {
                let logs = log_softmax(n.ranked(0, 2)?, 1);
                Ok(vec![negative_log_likelihood(n, &logs)?, logs])
            },
        ),
    ]
}

/// `logs` has the classes along its second axis.
fn negative_log_likelihood(n: &Call, logs: &Tensor) -> Result<Tensor> {
    let labels = n.input(1)?;
    let counts = match n.int("ignore_index")? {
        Some(ignored) => labels.not_equal(ignored),
        None => true.into(),
    };
    let labels = inside(&counts.select(labels, 0), logs.dim(1))?;
    let wide = logs.dtype().widened();
    let weights = match n.optional(2)? {
        Some(weights) => weights.index(&labels).cast(wide),
        None => Tensor::ones(labels.shape(), wide),
    };
    let chosen = logs.take_along_axis(&labels.expand_dims(1), 1).squeeze(1);
    let losses = counts.select(-chosen * &weights, 0);
    let loss = match n.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => losses.sum(..) / counts.select(weights, 0).sum(..),
        "sum" => losses.sum(..),
        _ => losses,
    };
    Ok(loss.cast(logs.dtype()))
}
