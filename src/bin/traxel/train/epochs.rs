//! The loop of a run: steps up to the next thing that needs the host, and then that thing.

use anyhow::Result;
use traxel::models::Classifier;
use traxel::trainer::{Epoch, Metrics, Part, Trainer};
use traxel_files::run::TERMINATED;

use super::folder::RunFolder;
use super::pace::Pace;
use crate::output::{Event, Validation, notice};
use crate::settings::Settings;
use crate::{Context, Stopped};

/// A run that must resume to the bit uses the one program for pieces throughout, so that where it
/// was cut cannot change a bit. On an accelerator that program is slower, since the host reads its
/// condition at each step, and the bits differ anyway unless the user asks for determinism.
pub fn is_always_cut(settings: &Settings) -> bool {
    let (files, devices) = (&settings.flags.files, &settings.flags.devices);
    let is_exact = devices.is_deterministic()
        || traxel::backend()
            .is_ok_and(|backend| backend.platform() == traxel::devices::Platform::Cpu);
    let saves_in_pieces = files.out.is_some() && (is_exact || files.checkpoint_every.is_some());
    saves_in_pieces || settings.measure_every.is_some()
}

pub struct Epochs<'a, M: Classifier> {
    trainer: &'a mut Trainer<M>,
    settings: &'a Settings,
    /// Only the first host has it.
    folder: Option<&'a mut RunFolder>,
    context: &'a Context<'a>,
    pace: Pace,
    finished: Vec<Epoch>,
}

impl<'a, M: Classifier> Epochs<'a, M> {
    pub fn new(
        trainer: &'a mut Trainer<M>,
        settings: &'a Settings,
        mut folder: Option<&'a mut RunFolder>,
        context: &'a Context<'a>,
    ) -> Result<Self> {
        if let Some(folder) = &mut folder {
            folder.begin(settings, trainer.measurements())?;
        }
        let pace = Pace::new(trainer, context.output, settings.flags.files.out.is_some())?;
        Ok(Self { trainer, settings, folder, context, pace, finished: Vec::new() })
    }

    pub fn run(mut self) -> Result<()> {
        let (steps, files) = (self.trainer.plan().steps(), &self.settings.flags.files);
        let (end, saves) = (self.settings.epochs * steps, files.out.is_some());
        let is_measured =
            saves || self.settings.measure_every.is_some() || self.settings.flags.descent.auto_l2;
        let measure_every = is_measured.then_some(self.settings.measure_every.unwrap_or(steps));
        let save_every = saves.then_some(files.checkpoint_every.unwrap_or(steps));
        let _noted = saves.then(|| self.context.interrupt.noted());
        let mut saved = self.trainer.step();
        while self.trainer.step() < end {
            let (signal, piece) = self.agree();
            if let Some(stopped) = signal {
                if saved < self.trainer.step() {
                    self.checkpoint()?;
                }
                self.pace.clear();
                if self.folder.is_some() {
                    notice(format_args!(
                        "stopped after step {}; go on with --resume",
                        self.trainer.step()
                    ));
                }
                return Err(stopped.into());
            }
            let step = self.trainer.step();
            let due =
                [measure_every, save_every].into_iter().flatten().map(|every| every - step % every);
            let cut =
                due.chain(piece).min().filter(|_| piece.is_some() || is_always_cut(self.settings));
            let epoch = self.pace.train(self.trainer, cut)?;

            let step = self.trainer.step();
            let is_due =
                |every: Option<usize>| every.is_some_and(|every| step.is_multiple_of(every));
            let tested = is_due(measure_every).then(|| self.measure()).transpose()?;
            epoch.into_iter().try_for_each(|epoch| self.report(epoch, tested))?;
            if is_due(save_every) || saves && step == end {
                self.checkpoint()?;
                saved = step;
            }
        }
        self.summarize()
    }

    /// Whether any host was told to stop, and how long the first one wants its pieces.
    fn agree(&self) -> (Option<Stopped>, Option<usize>) {
        let (hosts, signal) = (self.context.hosts, self.context.interrupt.signal());
        let piece = self.pace.piece().filter(|_| hosts.rank() == 0);
        let sums = hosts.sum(vec![u8::from(signal.is_some()).into(), piece.unwrap_or(0) as f32]);
        let signal = (sums[0] > 0.0).then(|| Stopped(signal.unwrap_or(TERMINATED)));
        (signal, Some(sums[1] as usize).filter(|&steps| steps > 0))
    }

    /// Gives the metrics on the test set.
    fn measure(&mut self) -> Result<Metrics> {
        let measurement = self.trainer.measure()?;
        if let Some(folder) = &mut self.folder {
            folder.record(self.trainer.measurements())?;
        }
        if self.settings.measure_every.is_some() || self.settings.flags.descent.auto_l2 {
            let (train, test) = (measurement.train(), measurement.test());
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
        let (test, seconds) =
            (tested.map_or_else(|| self.trainer.test(), Ok)?, epoch.time.as_secs_f64());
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

    /// Every host helps to make it.
    fn checkpoint(&mut self) -> Result<()> {
        let checkpoint = self.trainer.checkpoint()?;
        let Some(folder) = &mut self.folder else { return Ok(()) };
        folder.save(checkpoint, self.trainer.step(), self.trainer.measurements())
    }

    fn summarize(&self) -> Result<()> {
        let Some(last) = self.finished.len().checked_sub(1) else {
            let test = self.trainer.test()?;
            return self
                .context
                .output
                .emit(&Event::Test { test_loss: test.loss, test_accuracy: test.accuracy });
        };
        let warm =
            self.finished.iter().take_while(|epoch| epoch.number <= self.settings.warm_up_epochs);
        let timed = &self.finished[warm.count().min(last)..];
        let seconds: f64 = timed.iter().map(|epoch| epoch.time.as_secs_f64()).sum();
        let images_per_second =
            timed.iter().map(|epoch| epoch.examples as f64).sum::<f64>() / seconds;
        let (plan, batch) = (self.trainer.plan(), self.settings.batch as f64);
        let flops = plan.flops(Part::Step)? as f64 * self.context.hosts.count() as f64;
        self.context.output.emit(&Event::Result {
            timed_epochs: timed.len(),
            mean_train_seconds: plan.steps() as f64 * batch / images_per_second,
            images_per_second,
            gflops: flops / batch * images_per_second / 1e9,
            speedrun: None,
        })
    }
}
