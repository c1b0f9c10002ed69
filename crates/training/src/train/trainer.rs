//! Runs a learner over a data set: whole epochs or pieces of them, with tests and measurements.

use std::fmt;
use std::time::{Duration, Instant};

use traxel_data::{Dataset, Split};
use traxel_files::weights;
use traxel_models::Classifier;
use traxel_tracer::{Error, ErrorKind, Result, Tensor, launches, tree};

use super::recipe::Recipe;
use super::{AutoL2, Epoch, Learner, Measurement, Metrics, Mode, TrainOptions};
use crate::input::{Batch, Pipeline};

/// How many steps may be launched one by one before the host looks at their losses.
const UNREAD_STEPS: usize = 256;

/// Trains a [`Classifier`] on a data set. With several hosts, each must make the same calls.
pub struct Trainer<M: Classifier> {
    pub(super) learner: Learner<M>,
    pub(super) auto_l2: Option<AutoL2>,
    train: TrainingSet,
    validation: Option<Split>,
    test: Split,
    /// An epoch's number, and its rows.
    pub(super) order: Option<(usize, Vec<usize>)>,
    pub(super) spent: Spent,
    /// Whether the programs that were last compiled are those for pieces of epochs.
    compiled_for: Option<bool>,
}

/// What the epoch has taken so far.
#[derive(Default)]
pub(super) struct Spent {
    steps: usize,
    time: Duration,
    launches: u64,
}

enum TrainingSet {
    OnDevices(Batch),
    OnHost(Split),
}

impl<M: Classifier> Trainer<M> {
    /// Compiles the programs, and moves the weights and the data to the devices.
    ///
    /// # Errors
    /// If the options, the model and the data do not fit one another, or a program would not fit in
    /// memory.
    pub fn new(model: M, data: &Dataset, options: &TrainOptions) -> Result<Self> {
        let learner = Learner::plan(&model, data.outline(), options)?;
        for program in learner.programs(false)? {
            program.compile()?;
        }
        Self::start(learner, model, data)
    }

    /// Gives weights and data to a learner from [`Learner::plan`]. Any program that it has not
    /// compiled yet is compiled when it is needed.
    ///
    /// # Errors
    /// If the model or the data do not have the planned shapes.
    pub fn start(mut learner: Learner<M>, model: M, data: &Dataset) -> Result<Self> {
        tree::wait(&model)?;
        let recipe = learner.recipe();
        // A plan for bytes takes floats rounded.
        let mut outline = data.outline();
        outline.has_floats = recipe.data.has_floats;
        if outline != recipe.data || weights::types(&model) != weights::types(&recipe.like) {
            return Err(Error::new(
                ErrorKind::Input,
                "the plan is for another model or data set",
            )
            .help("make the plan from this model, and this data set's outline"));
        }
        let train = if recipe.is_resident() {
            let examples = Batch::of(data.train(), outline.has_floats);
            let examples = recipe.workers.place(&examples, recipe.workers.whole());
            tree::wait(&examples)?;
            TrainingSet::OnDevices(examples)
        } else {
            TrainingSet::OnHost(data.train().clone())
        };
        let auto_l2 = recipe.options.auto_l2;
        let (mean, deviation) = data.train().channel_stats();
        learner.start(model, [&mean, &deviation])?;
        Ok(Self {
            learner,
            auto_l2,
            train,
            validation: data.validation().cloned(),
            test: data.test().clone(),
            order: None,
            spent: Spent::default(),
            compiled_for: None,
        })
    }

    /// The weights and statistics as they are now, whole on each of the trainer's devices.
    ///
    /// # Errors
    /// If an epoch has failed.
    pub fn model(&self) -> Result<M> {
        self.learner.model()
    }

    /// The learner, which has the programs.
    pub fn learner(&self) -> &Learner<M> {
        &self.learner
    }

    /// The number of steps taken so far, in all epochs.
    pub fn step(&self) -> usize {
        self.learner.step
    }

    /// Sets L2 for the steps to come. That compiles nothing.
    ///
    /// # Errors
    /// If it is negative, or the options had no L2, so that the step lacks the term.
    pub fn set_l2(&mut self, l2: f64) -> Result<()> {
        self.learner.set_l2(l2)
    }

    /// Sets the learning rate, or a schedule's highest, for the steps to come. That compiles
    /// nothing.
    ///
    /// # Errors
    /// If it is not above 0.
    pub fn set_learning_rate(&mut self, rate: f32) -> Result<()> {
        self.learner.set_learning_rate(rate)
    }

    /// Trains to the end of the epoch, and waits for it.
    ///
    /// # Errors
    /// [`ErrorKind::NotFinite`] if the loss or the weights stop being finite. After any error
    /// the trainer has no weights.
    pub fn train_epoch(&mut self) -> Result<Epoch> {
        let left = self.steps_left();
        self.advance(left, left < self.learner.steps())?;
        self.end_epoch()
    }

    /// Trains for this many steps, or to the end of the epoch if that comes first, and then gives
    /// it. In the mode scan that is one launch. However an epoch is cut, its results are the same.
    ///
    /// # Errors
    /// [`ErrorKind::NotFinite`] if the loss or the weights stop being finite. After any error
    /// the trainer has no weights.
    pub fn train_steps(&mut self, steps: usize) -> Result<Option<Epoch>> {
        let left = self.steps_left();
        self.advance(steps.min(left), true)?;
        (steps >= left).then(|| self.end_epoch()).transpose()
    }

    /// Scores the model on every test example.
    ///
    /// # Errors
    /// [`ErrorKind::NotFinite`] if the loss is not finite.
    pub fn test(&self) -> Result<Metrics> {
        self.score(&self.test, "test")
    }

    /// Scores the model on every validation example, if the data set has any.
    ///
    /// # Errors
    /// [`ErrorKind::NotFinite`] if a loss is not finite.
    pub fn validate(&self) -> Result<Option<Metrics>> {
        self.validation
            .as_ref()
            .map(|split| self.score(split, "validation"))
            .transpose()
    }

    /// Scores the model on the next training batch and on the test set. With AutoL2, that may lower
    /// L2.
    ///
    /// # Errors
    /// [`ErrorKind::NotFinite`] if a loss is not finite.
    pub fn measure(&mut self) -> Result<Measurement> {
        let batch = self.next_batch()?;
        let train = self.learner.evaluate(&batch, "training")?;
        let test = self.learner.evaluate(&self.test, "test")?;
        let step = self.step();
        let l2 = self.learner.l2.unwrap_or(0.0);
        let (squares, learning_rate) = self.learner.gauges()?;
        if let Some(rule) = &mut self.auto_l2 {
            self.learner
                .set_l2(rule.observe(step, l2, train.loss, train.accuracy))?;
        }
        Ok(Measurement {
            step,
            train_bare_loss: train.loss,
            train_accuracy: train.accuracy,
            test_bare_loss: test.loss,
            test_accuracy: test.accuracy,
            squares,
            l2,
            learning_rate,
        })
    }

    /// A rough guess at a step's time, from testing one batch. It changes no weights.
    ///
    /// # Errors
    /// If the launch fails.
    pub fn estimate_step(&self) -> Result<Duration> {
        let recipe = self.learner.recipe();
        let Recipe {
            workers, options, ..
        } = recipe;
        let programs = &self.learner.programs;
        // Gathering the weights would need every host.
        let weights = if workers.slices_weights() {
            let zeros = tree::map(&recipe.split(&recipe.like).0, Tensor::zeros_like);
            workers.place(&zeros, workers.whole())
        } else {
            self.learner.weights()?
        };
        let start = Instant::now();
        tree::wait(
            &self
                .learner
                .add_scores(&weights, programs.no_scores(), &self.test, 0)?,
        )?;
        // The backward pass has two matmuls for each one of the forward pass.
        let work = 3 * options.batch / workers.hosts.count();
        Ok(start
            .elapsed()
            .mul_f64(work as f64 / programs.test_batch() as f64))
    }

    /// The examples of the next step, on the host.
    fn next_batch(&mut self) -> Result<Split> {
        let rows = self.rows(1)?;
        let data = match &self.train {
            TrainingSet::OnHost(split) => return Ok(split.select(&rows)),
            TrainingSet::OnDevices(data) => data.clone(),
        };
        let rows: Vec<_> = rows.iter().map(|&row| row as i32).collect();
        let Batch { images, labels } = self.learner.programs.rows.call((data, rows.into()))?;
        let shape = self.test.shape();
        match self.learner.recipe().data.has_floats {
            true => Split::from_floats(shape, images.to_vec()?, labels.to_vec()?),
            false => Split::new(shape, images.to_bytes()?, labels.to_vec()?),
        }
    }

    fn score(&self, split: &Split, name: &str) -> Result<Metrics> {
        let mut metrics = self.learner.evaluate(split, name)?;
        if let Some(l2) = self.learner.l2 {
            metrics.loss += l2 * self.learner.gauges()?.0;
        }
        Ok(metrics)
    }

    fn steps_left(&self) -> usize {
        self.learner.steps() - self.step() % self.learner.steps()
    }

    /// The rows of the next `steps`, which lie in one epoch.
    fn rows(&mut self, steps: usize) -> Result<Vec<usize>> {
        let epoch = self.step() / self.learner.steps();
        let first = self.step() % self.learner.steps();
        let order = match self.order.take() {
            Some((known, order)) if known == epoch => order,
            _ => self.shuffle(epoch)?,
        };
        let batch = self.learner.recipe().options.batch;
        let rows = order[first * batch..][..steps * batch].to_vec();
        self.order = Some((epoch, order));
        Ok(rows)
    }

    fn shuffle(&self, epoch: usize) -> Result<Vec<usize>> {
        let recipe = self.learner.recipe();
        let key = self.learner.state()?.carry.key.clone();
        let epoch = Tensor::scalar(epoch as i32);
        let order = match recipe.options.mode {
            Mode::Eager => recipe.shuffle(&key, &epoch),
            _ => self.learner.programs.shuffle.call((key, epoch))?,
        };
        Ok(order
            .to_vec::<i32>()?
            .into_iter()
            .map(|row| row as usize)
            .collect())
    }

    /// Runs and times steps that lie in one epoch.
    fn advance(&mut self, steps: usize, in_pieces: bool) -> Result<()> {
        self.compile(in_pieces)?;
        let start = Instant::now();
        let earlier_launches = launches();
        match &self.train {
            TrainingSet::OnHost(split) => self.stream(split.clone(), steps)?,
            TrainingSet::OnDevices(data) => self.learner.change(steps, |programs, state| {
                if in_pieces {
                    programs
                        .piece
                        .call((state, data.clone(), Tensor::scalar(steps as i32)))
                } else {
                    programs.epoch.call((state, data.clone()))
                }
            })?,
        }
        self.learner.check_losses()?;
        self.spent.steps += steps;
        self.spent.time += start.elapsed();
        self.spent.launches += launches() - earlier_launches;
        Ok(())
    }

    /// Keeps compiling out of an epoch's time.
    fn compile(&mut self, in_pieces: bool) -> Result<()> {
        if self.compiled_for == Some(in_pieces) {
            return Ok(());
        }
        for program in self.learner.programs.for_training(in_pieces)? {
            // Placeholders would count what is already on the devices a second time, so memory is
            // left for the launch to judge.
            if let Err(error) = program.compile()
                && error.kind() != ErrorKind::Memory
            {
                return Err(error);
            }
        }
        self.compiled_for = Some(in_pieces);
        Ok(())
    }

    fn stream(&mut self, split: Split, steps: usize) -> Result<()> {
        let rows = self.rows(steps)?;
        let Recipe {
            workers,
            options,
            data,
            ..
        } = self.learner.recipe();
        let hosts = workers.hosts;
        let shares = rows.into_iter().batch(options.batch / hosts.count());
        let own_shares = shares.skip(hosts.rank()).step_by(hosts.count());
        let workers = workers.clone();
        let has_floats = data.has_floats;
        let batches = own_shares
            .map(move |rows| workers.place_share(&Batch::of(&split.select(&rows), has_floats)));
        for (taken, batch) in (1usize..).zip(batches.prefetch(2)) {
            self.learner.learn(batch)?;
            if taken.is_multiple_of(UNREAD_STEPS) {
                self.learner.check_losses()?;
            }
        }
        Ok(())
    }

    fn end_epoch(&mut self) -> Result<Epoch> {
        if let Err(error) = self.learner.check_weights() {
            self.learner.change(0, |_, _| Err(error))?;
        }
        let metrics = std::mem::take(&mut self.learner.state_mut()?.carry.scores).read()?;
        let Spent {
            steps,
            time,
            launches,
        } = std::mem::take(&mut self.spent);
        let number = self.step() / self.learner.steps();
        let examples = steps * self.learner.recipe().options.batch;
        Ok(Epoch {
            number,
            metrics,
            examples,
            time,
            launches,
        })
    }
}

impl<M: Classifier> fmt::Debug for Trainer<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trainer")
            .field("learner", &self.learner)
            .finish_non_exhaustive()
    }
}
