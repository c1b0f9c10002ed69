//! What the trainer tells about a run.

use std::time::Duration;

/// How well a model did.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metrics {
    /// The mean loss, with its L2 term.
    pub loss: f64,
    /// The share of right answers, from 0 to 1.
    pub accuracy: f64,
}

/// What happened in an epoch of training.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Epoch {
    /// Which epoch it was, counted from 1.
    pub number: usize,
    /// Means over the steps, each measured before its update.
    pub metrics: Metrics,
    /// The examples that it used: all but the last partial batch. This and the fields below leave
    /// out what came before a checkpoint that the trainer resumed from.
    pub examples: usize,
    /// The time until the devices had finished. Only eager mode compiles in it.
    pub time: Duration,
    /// How many programs were launched.
    pub launches: u64,
}

/// A model in inference, on the test set and on the training batch that comes next, unaugmented.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Measurement {
    /// The steps taken before it.
    pub step: usize,
    /// The mean loss on the training batch, without the L2 term.
    pub train_bare_loss: f64,
    /// The share of right answers on it.
    pub train_accuracy: f64,
    /// The mean loss on the test set, without the L2 term.
    pub test_bare_loss: f64,
    /// The share of right answers on it.
    pub test_accuracy: f64,
    /// The sum of the squares of all the weights.
    pub squares: f64,
    /// The L2 that those steps ended with, or 0.
    pub l2: f64,
    /// The learning rate of the next step.
    pub learning_rate: f32,
}

impl Measurement {
    /// The metrics on the training batch.
    pub fn train(&self) -> Metrics {
        let loss = self.train_bare_loss + self.l2 * self.squares;
        Metrics {
            loss,
            accuracy: self.train_accuracy,
        }
    }

    /// The metrics on the test set.
    pub fn test(&self) -> Metrics {
        Metrics {
            loss: self.test_bare_loss + self.l2 * self.squares,
            accuracy: self.test_accuracy,
        }
    }
}
