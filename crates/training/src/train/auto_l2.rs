//! AutoL2, from Lewkowycz and Gur-Ari, "On the training dynamics of deep networks with L2
//! regularization" (2020): start with a large L2, and lower it whenever training stalls.

/// The rule, and what it has seen. It is a plain value that touches no tensors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AutoL2 {
    pub(super) decay: f64,
    pub(super) delay: f64,
    seen: usize,
    last_decay: usize,
    /// These are a loss and an accuracy.
    previous: [f64; 2],
    best: [f64; 2],
}

impl AutoL2 {
    /// Divides L2 by `decay`, at least `delay / L2` steps apart.
    pub fn new(decay: f64, delay: f64) -> Self {
        let worst = [f64::MAX, f64::MIN];
        Self {
            decay,
            delay,
            seen: 0,
            last_decay: 0,
            previous: worst,
            best: worst,
        }
    }

    /// Takes the training loss, without its L2 term, and the training accuracy after `step` steps.
    /// Gives the L2 to go on with.
    ///
    /// From the third measurement on, and once the delay has passed, L2 is lowered if the last two
    /// losses are both no better than the best, or the last two accuracies are. Otherwise the last
    /// measurement but one counts towards the bests.
    #[must_use]
    pub fn observe(&mut self, step: usize, l2: f64, loss: f64, accuracy: f64) -> f64 {
        let [last_loss, last_accuracy] = std::mem::replace(&mut self.previous, [loss, accuracy]);
        let [best_loss, best_accuracy] = self.best;
        self.seen += 1;
        let is_due =
            self.seen >= 3 && step.saturating_sub(self.last_decay) as f64 > self.delay / l2;
        let stalled =
            loss.min(last_loss) >= best_loss || accuracy.max(last_accuracy) <= best_accuracy;
        if is_due && stalled {
            self.last_decay = step;
            return l2 / self.decay;
        }
        self.best = [best_loss.min(last_loss), best_accuracy.max(last_accuracy)];
        l2
    }

    /// What it has seen, as a checkpoint keeps it.
    pub(super) fn state(&self) -> [f64; 6] {
        let Self {
            seen,
            last_decay,
            previous: [a, b],
            best: [c, d],
            ..
        } = *self;
        [seen as f64, last_decay as f64, a, b, c, d]
    }

    pub(super) fn with_state(self, [seen, last_decay, a, b, c, d]: [f64; 6]) -> Self {
        let seen = seen as usize;
        let last_decay = last_decay as usize;
        Self {
            seen,
            last_decay,
            previous: [a, b],
            best: [c, d],
            ..self
        }
    }
}
