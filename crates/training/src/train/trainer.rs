//! Runs a plan over a data set: whole epochs or pieces of them, with tests and measurements.

use std::fmt;
use std::time::{Duration, Instant};

use traxel_data::{Dataset, Split};
use traxel_files::weights;
use traxel_models::Classifier;
use traxel_tracer::{Error, ErrorKind, Result, Tensor, launches, tree};

use super::recipe::Scores;
use super::{AutoL2, Epoch, Learner, Measurement, Metrics, Mode, Plan, TrainOptions};
use crate::input::{Batch, Pipeline};
use crate::parallel::Launcher;

/// How many steps may be launched one by one before the host looks at their losses.
const UNREAD_STEPS: usize = 256;

/// Trains a [`Classifier`] on a data set. With several hosts, each must make the same calls.
pub struct Trainer<M: Classifier> {
    pub(super) learner: Learner<M>,
    pub(super) auto_l2: Option<AutoL2>,
    pub(super) measurements: Vec<Measurement>,
    train: TrainingSet,
    validation: Option<Split>,
    test: Split,
    /// An epoch's number, and its rows.
    pub(super) order: Option<(usize, Vec<usize>)>,
    /// The steps, the time and the launches of the epoch so far.
    pub(super) spent: (usize, Duration, u64),
    /// Whether the programs that were last compiled are those for whole epochs.
    compiled_for: Option<bool>,
}

enum TrainingSet {
    OnDevices(Batch),
    OnHost(Split),
}

impl<M: Classifier> Trainer<M> {
    /// Compiles the programs, and moves the weights and the data to the devices.
    ///
    /// # Errors
    /// As [`Plan::new`] and [`Plan::compile`].
    pub fn new(model: M, data: &Dataset, options: &TrainOptions) -> Result<Self> {
        let plan = Plan::new(&model, data.outline(), options)?;
        plan.compile(|_, _, _| ())?;
        Self::from_plan(plan, model, data)
    }

    /// As [`Trainer::new`], with what the plan has compiled. The rest is compiled when needed.
    ///
    /// # Errors
    /// If the model or the data do not have the plan's shapes.
    pub fn from_plan(plan: Plan<M>, model: M, data: &Dataset) -> Result<Self> {
        tree::wait(&model)?;
        let (recipe, options) = (plan.recipe(), plan.options());
        // A plan for bytes takes floats rounded.
        let mut outline = data.outline();
        outline.has_floats = recipe.data.has_floats;
        if outline != recipe.data || weights::types(&model) != weights::types(&recipe.like) {
            return Err(Error::new(ErrorKind::Input, "the plan is for another model or data set")
                .help("make the plan from this model, and this data set's outline"));
        }
        let train = match options.is_resident() {
            true => {
                let place = Launcher::new("place", &options.team, &[0, 1], |data: Batch| data);
                TrainingSet::OnDevices(place.call(Batch::of(data.train(), outline.has_floats))?)
            }
            false => TrainingSet::OnHost(data.train().clone()),
        };
        let (mean, deviation) = data.train().channel_stats();
        Ok(Self {
            auto_l2: options.auto_l2,
            learner: Learner::from_plan(plan, model, [&mean, &deviation])?,
            measurements: Vec::new(),
            train,
            validation: data.validation().cloned(),
            test: data.test().clone(),
            order: None,
            spent: Default::default(),
            compiled_for: None,
        })
    }

    /// As [`Learner::model`].
    ///
    /// # Errors
    /// If an epoch has failed.
    pub fn model(&self) -> Result<M> {
        self.learner.model()
    }

    /// Its programs.
    pub fn plan(&self) -> &Plan<M> {
        &self.learner.plan
    }

    /// The steps taken so far, in all epochs.
    pub fn step(&self) -> usize {
        self.learner.step
    }

    /// What [`Trainer::measure`] has given, from the start of the run.
    pub fn measurements(&self) -> &[Measurement] {
        &self.measurements
    }

    /// As [`Learner::set_l2`].
    ///
    /// # Errors
    /// As there.
    pub fn set_l2(&mut self, l2: f64) -> Result<()> {
        self.learner.set_l2(l2)
    }

    /// As [`Learner::set_learning_rate`].
    ///
    /// # Errors
    /// As there.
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
        self.advance(left, left == self.plan().steps())?;
        self.end_epoch()
    }

    /// Trains for this many steps, or to the end of the epoch if that comes first, and then gives
    /// it. In the mode scan that is one launch. However an epoch is cut, its results are the same.
    ///
    /// # Errors
    /// As [`Trainer::train_epoch`].
    pub fn train_steps(&mut self, steps: usize) -> Result<Option<Epoch>> {
        let left = self.steps_left();
        self.advance(steps.min(left), false)?;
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
    /// As [`Trainer::test`].
    pub fn validate(&self) -> Result<Option<Metrics>> {
        self.validation.as_ref().map(|split| self.score(split, "validation")).transpose()
    }

    /// Takes a measurement and keeps it. With AutoL2, that may lower L2.
    ///
    /// # Errors
    /// As [`Trainer::test`].
    pub fn measure(&mut self) -> Result<Measurement> {
        let rows = self.rows(1)?;
        let batch = match &self.train {
            TrainingSet::OnHost(split) => split.select(&rows),
            TrainingSet::OnDevices(data) => {
                let rows =
                    Tensor::new(&Vec::from_iter(rows.iter().map(|&row| row as i32)), [rows.len()]);
                let Batch { images, labels } = self.plan().rows.call((data.clone(), rows))?;
                let (shape, labels) = (self.test.shape(), labels.to_vec()?);
                match self.plan().recipe().data.has_floats {
                    true => Split::from_floats(shape, images.to_vec()?, labels),
                    false => Split::new(shape, images.to_bytes()?, labels),
                }
                .map_err(|cause| Error::internal(cause.to_string()))?
            }
        };
        let train = self.learner.evaluate(&batch, "training")?;
        let test = self.learner.evaluate(&self.test, "test")?;
        let (step, l2) = (self.step(), self.learner.l2.unwrap_or(0.0));
        let (squares, learning_rate) = self.learner.gauges()?;
        if let Some(rule) = &mut self.auto_l2 {
            self.learner.set_l2(rule.observe(step, l2, train.loss, train.accuracy))?;
        }
        let measurement = Measurement {
            step,
            train_bare_loss: train.loss,
            train_accuracy: train.accuracy,
            test_bare_loss: test.loss,
            test_accuracy: test.accuracy,
            squares,
            l2,
            learning_rate,
        };
        self.measurements.push(measurement);
        Ok(measurement)
    }

    /// A rough guess at a step's time, from testing one batch. It changes no weights.
    ///
    /// # Errors
    /// If the launch fails.
    pub fn estimate_step(&self) -> Result<Duration> {
        let (recipe, options) = (self.plan().recipe(), self.plan().options());
        // Gathering them would need every host.
        let weights = match options.team.is_fully_sharded() {
            true => tree::map(&recipe.split(&recipe.like).0, Tensor::zeros_like),
            false => self.learner.weights()?,
        };
        let start = Instant::now();
        tree::wait(&self.learner.add(&weights, Scores::default(), &self.test, 0)?)?;
        // The backward pass has two products for each one of the forward pass.
        let work = 3 * options.batch / options.team.hosts.count();
        Ok(start.elapsed().mul_f64(work as f64 / self.plan().test_batch() as f64))
    }

    fn score(&self, split: &Split, name: &str) -> Result<Metrics> {
        let mut metrics = self.learner.evaluate(split, name)?;
        if let Some(l2) = self.learner.l2 {
            metrics.loss += l2 * self.learner.gauges()?.0;
        }
        Ok(metrics)
    }

    fn steps_left(&self) -> usize {
        self.plan().steps() - self.step() % self.plan().steps()
    }

    /// The rows of the next `steps`, which lie in one epoch.
    fn rows(&mut self, steps: usize) -> Result<Vec<usize>> {
        let plan = &self.learner.plan;
        let (epoch, first) = (self.learner.step / plan.steps(), self.learner.step % plan.steps());
        let order = match self.order.take() {
            Some((known, order)) if known == epoch => order,
            _ => {
                let (key, epoch) =
                    (self.learner.state()?.carry.key.clone(), Tensor::scalar(epoch as i32));
                let order = match plan.options().mode {
                    Mode::Eager => plan.recipe().shuffle(&key, &epoch),
                    _ => plan.shuffle.call((key, epoch))?,
                };
                order.to_vec::<i32>()?.into_iter().map(|row| row as usize).collect()
            }
        };
        let batch = plan.options().batch;
        Ok(self.order.insert((epoch, order)).1[first * batch..][..steps * batch].to_vec())
    }

    /// Runs and times steps that lie in one epoch.
    fn advance(&mut self, steps: usize, whole: bool) -> Result<()> {
        // Compiling is kept out of the time. The plan would count what is already on the devices a
        // second time, so memory is left for the launch to judge.
        if self.compiled_for != Some(whole) {
            match self.plan().compile_training(whole, &mut |_, _, _| ()) {
                Err(error) if error.kind() != ErrorKind::Memory => return Err(error),
                _ => self.compiled_for = Some(whole),
            }
        }
        let (start, launched) = (Instant::now(), launches());
        match &self.train {
            TrainingSet::OnHost(split) => self.stream(split.clone(), steps)?,
            TrainingSet::OnDevices(data) => {
                self.learner.change(steps, |plan, state| match whole {
                    true => plan.epoch.call((state, data.clone())),
                    false => plan.piece.call((state, data.clone(), Tensor::scalar(steps as i32))),
                })?
            }
        }
        self.learner.check_losses()?;
        let (taken, time, count) = self.spent;
        self.spent = (taken + steps, time + start.elapsed(), count + launches() - launched);
        Ok(())
    }

    fn stream(&mut self, split: Split, steps: usize) -> Result<()> {
        let TrainOptions { batch, team, .. } = self.plan().options().clone();
        let (rank, hosts) = (team.hosts.rank(), team.hosts.count());
        let shares = self.rows(steps)?.into_iter().batch(batch / hosts).skip(rank).step_by(hosts);
        let floats = self.plan().recipe().data.has_floats;
        let batches = shares.map(move |rows| team.place(&Batch::of(&split.select(&rows), floats)));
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
        let ((steps, time, launches), plan) = (std::mem::take(&mut self.spent), self.plan());
        let (number, examples) = (self.step() / plan.steps(), steps * plan.options().batch);
        Ok(Epoch { number, metrics, examples, time, launches })
    }
}

impl<M: Classifier> fmt::Debug for Trainer<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trainer").field("learner", &self.learner).finish_non_exhaustive()
    }
}
