//! The loop over epochs: its clock, its events, and its folder.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressDrawTarget};
use traxel::data::Dataset;
use traxel::devices::launches;
use traxel::random::Key;
use traxel::run::{Run, RunOptions};
use traxel::{DType, ErrorKind, tree};

use super::images::{Ensemble, Examples};
use super::network::Network;
use super::programs::{Placeholders, Programs};
use super::recipe::{Recipe, Score, State};
use crate::output::{Event, Output, Speedrun, Validation, notice};
use crate::{Context, Stopped};

pub struct Epochs<'a> {
    recipe: &'a Recipe,
    programs: &'a Programs,
    key: Key,
    train: Examples,
    validation: Option<Examples>,
    test: Examples,
    /// The one that an epoch's program moves.
    bar: Option<ProgressBar>,
    context: &'a Context<'a>,
}

/// A finished epoch's training time, and the numbers for its row of the log.
struct Finished {
    time: Duration,
    row: Vec<(&'static str, f64)>,
}

/// A bar of steps that is drawn only while an epoch runs.
pub fn hidden_bar(output: Output) -> ProgressBar {
    let bar = output.bar(0, 0);
    bar.finish_and_clear();
    bar.set_draw_target(ProgressDrawTarget::hidden());
    bar
}

impl<'a> Epochs<'a> {
    /// Moves the data to the devices.
    pub fn new(
        recipe: &'a Recipe,
        programs: &'a Programs,
        key: Key,
        data: Dataset,
        bar: Option<ProgressBar>,
        context: &'a Context<'a>,
    ) -> Result<Self> {
        let statistics = data.train().channel_stats();
        let place = |split| recipe.replicated(&Examples::new(split, recipe.data, &statistics));
        let train = place(data.train());
        let validation = data.validation().map(place);
        let test = place(data.test());
        tree::wait(&(train.clone(), validation.clone(), test.clone()))?;
        Ok(Self {
            recipe,
            programs,
            key,
            train,
            validation,
            test,
            bar,
            context,
        })
    }

    /// Launches each timed program once. On an accelerator a first launch also loads kernels and
    /// starts libraries, which is part of compiling.
    pub fn warm_up(&self) -> Result<()> {
        let state = self
            .programs
            .init
            .call((self.key.clone(), self.train.clone()))?;
        for number in self.recipe.distinct_epochs() {
            let epoch = self.recipe.epoch(number, &self.key, &self.train);
            tree::wait(&self.programs.train(state.clone(), epoch)?)?;
        }
        let args = (state.network, self.test.clone(), Ensemble::augmented());
        Ok(tree::wait(&self.programs.test.call(args)?)?)
    }

    /// Trains from the `given` weights or from new ones, or goes on from the folder's last
    /// checkpoint.
    ///
    /// As in the published record, the clock covers the whitening, the training and the last test.
    pub fn run(
        &self,
        given: Option<Network>,
        folder: Option<(&Path, RunOptions)>,
        like: &Placeholders,
    ) -> Result<Network> {
        let Recipe { epochs, batch, .. } = *self.recipe;
        let start = Instant::now();
        let mut state = match given {
            Some(network) => self.recipe.start(network),
            None => self
                .programs
                .init
                .call((self.key.clone(), self.train.clone()))?,
        };
        tree::wait(&state)?;
        let whitening = start.elapsed();

        let times = match folder {
            Some((path, options)) => {
                let run = options.open(path, epochs, &mut state)?;
                self.train_in(run, &mut state)?
            }
            None => {
                let time = |number| Ok(self.epoch(number, &mut state)?.time);
                (0..epochs).map(time).collect::<Result<_>>()?
            }
        };

        let start = Instant::now();
        let [test_loss, test_accuracy] = self.score(&state, &self.test, Ensemble::augmented())?;
        let testing = start.elapsed();
        if times.is_empty() {
            self.context.output.emit(&Event::Test {
                test_loss,
                test_accuracy,
            })?;
            return Ok(state.network);
        }

        let training: Duration = times.iter().sum();
        let mut flops = 0.0;
        for number in epochs - times.len()..epochs {
            flops += self.programs.flops(like, number)? as f64;
        }
        let images = (times.len() * self.recipe.steps() * batch) as f64;
        let seconds = (whitening + training + testing).as_secs_f64();
        self.context.output.emit(&Event::Result {
            timed_epochs: times.len(),
            mean_train_seconds: training.as_secs_f64() / times.len() as f64,
            images_per_second: images / training.as_secs_f64(),
            gflops: flops / training.as_secs_f64() / 1e9,
            speedrun: Some(Speedrun {
                test_loss,
                test_accuracy,
                seconds,
            }),
        })?;
        Ok(state.network)
    }

    /// The epochs that `run` has left, each followed by a checkpoint. Gives their times.
    fn train_in(&self, mut run: Run, state: &mut State) -> Result<Vec<Duration>> {
        let mut times = Vec::new();
        while let Some(number) = run.next(state).map_err(stopped)? {
            let finished = run.aside(|| {
                if times.is_empty() && number > 0 {
                    let step = number * self.recipe.steps();
                    self.context.output.emit(&Event::Resume { step })?;
                }
                self.epoch(number, state)
            })?;
            for (name, value) in finished.row {
                run.log(name, value);
            }
            times.push(finished.time);
        }
        Ok(times)
    }

    /// Trains for an epoch, tests, and reports both.
    fn epoch(&self, number: usize, state: &mut State) -> Result<Finished> {
        let epoch = self.recipe.epoch(number, &self.key, &self.train);
        self.show_bar();
        let start = Instant::now();
        let earlier_launches = launches();
        let (next, scores) = self.programs.train(state.clone(), epoch)?;
        tree::wait(&next)?;
        let time = start.elapsed();
        let launches = launches() - earlier_launches;
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
        *state = next;

        let losses = scores.loss.to_vec::<f32>()?;
        if let Some(step) = losses.iter().position(|loss| !loss.is_finite()) {
            let place = format!("in epoch {}, step {}", number + 1, step + 1);
            return self.diverged(format!("the loss is {} {place}", losses[step]));
        }
        let train_loss = mean(&losses);
        let train_accuracy = mean(&scores.accuracy.to_vec()?);
        let [test_loss, test_accuracy] = self.score(state, &self.test, Ensemble::plain())?;
        let mut row = vec![
            ("train_loss", train_loss),
            ("test_loss", test_loss),
            ("train_acc", train_accuracy),
            ("test_acc", test_accuracy),
        ];
        let mut validation = None;
        if let Some(examples) = &self.validation {
            let [loss, accuracy] = self.score(state, examples, Ensemble::plain())?;
            row.extend([("validation_loss", loss), ("validation_acc", accuracy)]);
            validation = Some(Validation {
                validation_loss: loss,
                validation_accuracy: accuracy,
            });
        }
        self.context.output.emit(&Event::Epoch {
            epoch: number + 1,
            train_loss,
            train_accuracy,
            validation,
            test_loss,
            test_accuracy,
            train_seconds: time.as_secs_f64(),
            images_per_second: (losses.len() * self.recipe.batch) as f64 / time.as_secs_f64(),
            launches,
        })?;
        Ok(Finished { time, row })
    }

    fn show_bar(&self) {
        let Some(bar) = &self.bar else { return };
        bar.set_length(self.recipe.steps() as u64);
        bar.set_draw_target(ProgressDrawTarget::stderr());
        bar.reset();
    }

    /// The loss and the accuracy.
    fn score(&self, state: &State, examples: &Examples, ensemble: Ensemble) -> Result<[f64; 2]> {
        let args = (state.network.clone(), examples.clone(), ensemble);
        let Score { loss, accuracy } = self.programs.test.call(args)?;
        let loss = loss.item::<f32>()?;
        if !loss.is_finite() {
            return self.diverged(format!("the loss on held-out examples is {loss}"));
        }
        Ok([loss.into(), accuracy.item::<f32>()?.into()])
    }

    fn diverged<T>(&self, symptom: String) -> Result<T> {
        let Recipe { rate, dtype, .. } = self.recipe;
        let wider = if *dtype == DType::F16 {
            ", or bf16 for its wider range"
        } else {
            ""
        };
        bail!("training diverged: {symptom}\n  help: try a learning rate below {rate:?}{wider}")
    }
}

fn stopped(error: traxel::Error) -> anyhow::Error {
    if error.kind() != ErrorKind::Interrupted {
        return error.into();
    }
    notice("stopped after a whole epoch; go on with --resume");
    Stopped::by_signal().into()
}

fn mean(values: &[f32]) -> f64 {
    values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len() as f64
}
