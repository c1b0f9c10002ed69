//! Cuts a long epoch into pieces of about a second, for a progress bar and for a prompt stop.
//! Shorter ones stay one launch.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;
use traxel::models::Classifier;
use traxel::trainer::{Epoch, Trainer};

use crate::output::Output;

const LONG_EPOCH: Duration = Duration::from_secs(4);
const PIECE: Duration = Duration::from_secs(1);

pub struct Pace {
    output: Output,
    steps: usize,
    /// The time of a step, if anyone waits for the pieces.
    step: Option<Duration>,
    bar: Option<ProgressBar>,
}

impl Pace {
    pub fn new<M: Classifier>(
        trainer: &Trainer<M>,
        output: Output,
        can_stop: bool,
    ) -> Result<Self> {
        let mut step = None;
        if can_stop || output.shows_bars() {
            let first = trainer.estimate_step()?;
            // A program's first launch is slow, which matters only if it is short.
            step = Some(if first < PIECE {
                first.min(trainer.estimate_step()?)
            } else {
                first
            });
        }
        Ok(Self {
            output,
            steps: trainer.learner().steps(),
            step,
            bar: None,
        })
    }

    /// The most steps to take at once.
    pub fn piece(&self) -> Option<usize> {
        let step = self
            .step
            .filter(|step| step.mul_f64(self.steps as f64) > LONG_EPOCH)?;
        Some(PIECE.div_duration_f64(step).ceil() as usize)
    }

    /// Takes up to `steps`, or else the whole epoch.
    pub fn train<M: Classifier>(
        &mut self,
        trainer: &mut Trainer<M>,
        steps: Option<usize>,
    ) -> Result<Option<Epoch>> {
        let start = Instant::now();
        let first = trainer.step();
        if self.piece().is_some() && self.bar.is_none() {
            self.bar = Some(self.output.bar(self.steps, first % self.steps));
        }
        let epoch = match steps {
            Some(steps) => trainer.train_steps(steps)?,
            None => Some(trainer.train_epoch()?),
        };
        let taken = trainer.step() - first;
        // One slow piece, such as one that compiled, should not start to cut a short epoch.
        let time = start.elapsed().div_f64(taken as f64);
        self.step = self.step.map(|old| {
            if start.elapsed() > PIECE / 4 {
                time
            } else {
                time.min(old)
            }
        });
        if let Some(bar) = &self.bar {
            bar.inc(taken as u64);
        }
        if epoch.is_some() {
            self.clear();
        }
        Ok(epoch)
    }

    /// Takes the bar away, so that a line can be printed.
    pub fn clear(&mut self) {
        self.bar = None;
    }
}
