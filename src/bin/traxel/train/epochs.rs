//! The loop of a run: steps up to the next thing that needs the host, and then that thing.

use anyhow::Result;
use traxel::ErrorKind;
use traxel::devices::Platform;
use traxel::models::Classifier;
use traxel::run::Run;
use traxel::trainer::{Epoch, Metrics, Trainer};

use super::folder;
use super::pace::Pace;
use crate::output::{Event, Validation, notice};
use crate::settings::Settings;
use crate::{Context, Stopped};

/// Whether even a whole epoch is taken by the program for pieces.
///
/// A run that must resume to the bit uses that one program throughout, so that where it was cut
/// cannot change a bit. On an accelerator that program is slower, since the host reads its
/// condition at each step, and the bits differ anyway unless the user asks for determinism.
pub fn is_always_in_pieces(settings: &Settings) -> bool {
    let files = &settings.flags.files;
    let is_on_cpu = traxel::backend().is_ok_and(|backend| backend.platform() == Platform::Cpu);
    let is_exact = settings.flags.devices.is_deterministic() || is_on_cpu;
    let saves_in_pieces = files.out.is_some() && (is_exact || files.checkpoint_every.is_some());
    saves_in_pieces || settings.measure_every.is_some()
}

pub struct Epochs<'a, M: Classifier> {
    trainer: &'a mut Trainer<M>,
    settings: &'a Settings,
    /// There is one with `--out`.
    run: Option<Run>,
    context: &'a Context<'a>,
    pace: Pace,
    finished: Vec<Epoch>,
}

impl<'a, M: Classifier> Epochs<'a, M> {
    pub fn new(
        trainer: &'a mut Trainer<M>,
        settings: &'a Settings,
        run: Option<Run>,
        context: &'a Context<'a>,
    ) -> Result<Self> {
        let pace = Pace::new(trainer, context.output, run.is_some())?;
        Ok(Self {
            trainer,
            settings,
            run,
            context,
            pace,
            finished: Vec::new(),
        })
    }

    pub fn run(mut self) -> Result<()> {
        let epoch_steps = self.trainer.learner().steps();
        let is_measured = self.run.is_some() || self.reports_measurements();
        let measure_every =
            is_measured.then_some(self.settings.measure_every.unwrap_or(epoch_steps));
        loop {
            let piece = self.agreed_piece();
            let step = self.trainer.step();
            let until_next = |every: usize| every - step % every;
            let limits = [
                Some(until_next(epoch_steps)),
                measure_every.map(until_next),
                piece,
            ];
            let most = limits.into_iter().flatten().min().unwrap_or(epoch_steps);
            let Some(steps) = self.next_steps(most)? else {
                return self.summarize();
            };

            let in_pieces = piece.is_some() || is_always_in_pieces(self.settings);
            let epoch = self.pace.train(self.trainer, in_pieces.then_some(steps))?;
            let mut tested = None;
            if measure_every.is_some_and(|every| self.trainer.step().is_multiple_of(every)) {
                tested = Some(self.measure()?);
            }
            if let Some(epoch) = epoch {
                self.report(epoch, tested)?;
            }
        }
    }

    /// How many steps to take next, or `None` at the end. The run saves first, if that is due.
    fn next_steps(&mut self, most: usize) -> Result<Option<usize>> {
        let step = self.trainer.step();
        let Some(run) = &mut self.run else {
            let end = self.settings.epochs * self.trainer.learner().steps();
            return Ok((step < end).then_some(most));
        };
        match run.next_steps(most, || self.trainer.state()) {
            Ok(steps) => Ok(steps.map(|steps| steps.len())),
            Err(error) if error.kind() == ErrorKind::Interrupted => {
                self.pace.clear();
                if self.context.hosts.rank() == 0 {
                    notice(format_args!(
                        "stopped after step {step}; go on with --resume"
                    ));
                }
                Err(Stopped::by_signal().into())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// How long the first host wants its pieces to be, if it wants any.
    fn agreed_piece(&self) -> Option<usize> {
        let hosts = self.context.hosts;
        let own = self.pace.piece().filter(|_| hosts.rank() == 0).unwrap_or(0);
        let steps = hosts.sum(vec![own as f32])[0] as usize;
        (steps > 0).then_some(steps)
    }

    fn reports_measurements(&self) -> bool {
        self.settings.measure_every.is_some() || self.settings.flags.descent.auto_l2
    }

    /// Gives the metrics on the test set.
    fn measure(&mut self) -> Result<Metrics> {
        let measurement = self.trainer.measure()?;
        if let Some(run) = &mut self.run {
            folder::log(run, &measurement);
        }
        if self.reports_measurements() {
            let train = measurement.train();
            let test = measurement.test();
            self.pace.clear();
            self.context.output.emit(&Event::Measurement {
                step: measurement.step,
                train_loss: train.loss,
                train_accuracy: train.accuracy,
                test_loss: test.loss,
                test_accuracy: test.accuracy,
                l2: measurement.l2,
                learning_rate: measurement.learning_rate,
            })?;
        }
        Ok(measurement.test())
    }

    fn report(&mut self, epoch: Epoch, tested: Option<Metrics>) -> Result<()> {
        let test = match tested {
            Some(metrics) => metrics,
            None => self.trainer.test()?,
        };
        let seconds = epoch.time.as_secs_f64();
        let validation = self.trainer.validate()?;
        self.finished.push(epoch);
        self.context.output.emit(&Event::Epoch {
            epoch: epoch.number,
            train_loss: epoch.metrics.loss,
            train_accuracy: epoch.metrics.accuracy,
            validation: validation.map(|it| Validation {
                validation_loss: it.loss,
                validation_accuracy: it.accuracy,
            }),
            test_loss: test.loss,
            test_accuracy: test.accuracy,
            train_seconds: seconds,
            images_per_second: epoch.examples as f64 / seconds,
            launches: epoch.launches,
        })
    }

    fn summarize(&self) -> Result<()> {
        let Some(last) = self.finished.len().checked_sub(1) else {
            let test = self.trainer.test()?;
            return self.context.output.emit(&Event::Test {
                test_loss: test.loss,
                test_accuracy: test.accuracy,
            });
        };
        let warm = self
            .finished
            .iter()
            .take_while(|epoch| epoch.number <= self.settings.warm_up_epochs);
        let timed = &self.finished[warm.count().min(last)..];
        let seconds: f64 = timed.iter().map(|epoch| epoch.time.as_secs_f64()).sum();
        let images_per_second =
            timed.iter().map(|epoch| epoch.examples as f64).sum::<f64>() / seconds;
        let learner = self.trainer.learner();
        let batch = self.settings.batch as f64;
        let flops = learner.step_program().flops()? as f64 * self.context.hosts.count() as f64;
        self.context.output.emit(&Event::Result {
            timed_epochs: timed.len(),
            mean_train_seconds: learner.steps() as f64 * batch / images_per_second,
            images_per_second,
            gflops: flops / batch * images_per_second / 1e9,
            speedrun: None,
        })
    }
}
