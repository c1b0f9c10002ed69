//! Times a benchmark's steps: throughput, and the share of the time in which a step was under way.

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use traxel::{Tree, tree};

use super::Bench;
use super::sources::Source;
use crate::output::Event;

/// A trace of more steps is too large to look at.
const TRACED_STEPS: usize = 200;

/// A figure from the first timed step, by which two runs can be seen to do the same work.
pub enum Witness {
    Loss(f64),
    LogitNorm(f64),
}

impl Bench<'_> {
    /// Runs one step that is not timed, and then the epochs. `step` launches, and need not wait.
    pub(super) fn measure<T, R: Tree + Clone + Send>(
        &self,
        mut source: Source<T>,
        images: usize,
        mut step: impl FnMut(T) -> traxel::Result<R>,
        witness: impl FnOnce(R) -> Result<Witness>,
    ) -> Result<Event<'static>> {
        let mut device_ops = self.context.record_devices()?;
        let mut next = || {
            source
                .batches
                .next()
                .ok_or_else(|| anyhow!("the input has ended"))
        };
        let start = Instant::now();
        let mut result = step(next()??)?;
        tree::wait(&result)?;
        let first_step_seconds = start.elapsed().as_secs_f64();

        let mut total = Duration::ZERO;
        let mut busy = Duration::ZERO;
        let mut taken = 1;
        let mut first = None;
        for epoch in 1..=self.epochs {
            let bar = self.context.output.bar(self.steps, 0);
            let start = Instant::now();
            // One step is watched and one waits behind it, so the devices always have the next.
            let (launched, results) = sync_channel(0);
            busy += thread::scope(|scope| {
                let watcher = scope.spawn(|| watch(results, &bar));
                for _ in 0..self.steps {
                    if taken == TRACED_STEPS {
                        tree::wait(&result)?;
                        device_ops = None;
                        self.context.trace.inspect(|trace| trace.stop());
                    }
                    let batch = next()??;
                    let began = Instant::now();
                    (result, taken) = (step(batch)?, taken + 1);
                    first.get_or_insert_with(|| result.clone());
                    if launched.send((began, result.clone())).is_err() {
                        break;
                    }
                }
                drop(launched);
                watcher
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })?;
            let time = start.elapsed();
            total += time;
            drop(bar);
            if self.epochs > 1 {
                let images_per_second = (images * self.steps) as f64 / time.as_secs_f64();
                self.context.output.emit(&Event::BenchEpoch {
                    epoch,
                    images_per_second,
                })?;
            }
        }
        let backend = traxel::backend()?;
        let witness = witness(first.unwrap_or(result))?;
        Ok(Event::BenchResult {
            images_per_second: images as f64 * (taken - 1) as f64 / total.as_secs_f64(),
            utilization: busy.div_duration_f64(total),
            peak_bytes: self
                .devices
                .iter()
                .filter_map(|&device| backend.peak_memory(device))
                .max(),
            first_step_seconds,
            loss: if let Witness::Loss(loss) = witness {
                Some(loss)
            } else {
                None
            },
            logit_norm: if let Witness::LogitNorm(norm) = witness {
                Some(norm)
            } else {
                None
            },
        })
    }
}

/// The time between a launch and its end, counted once where steps overlap.
fn watch(results: Receiver<(Instant, impl Tree)>, bar: &ProgressBar) -> Result<Duration> {
    let mut busy = Duration::ZERO;
    let mut ended = None;
    for (began, result) in results {
        tree::wait(&result)?;
        let began = ended.map_or(began, |ended| began.max(ended));
        busy += *ended.insert(Instant::now()) - began;
        bar.inc(1);
    }
    Ok(busy)
}
