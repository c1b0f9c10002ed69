//! A model that learns from whatever batches it is given.

use std::fmt;

use traxel_data::{Outline, Split};
use traxel_files::weights::{self, Named};
use traxel_layers::metrics::Mean;
use traxel_models::{Classifier, Layout};
use traxel_tracer::sharding::{Sharding, device_put};
use traxel_tracer::{Bound, DType, Error, ErrorKind, Result, Tensor, tree};

use super::programs::Programs;
use super::recipe::Recipe;
use super::server::sum_over_hosts;
use super::settings::{check_penalty, check_rate};
use super::state::{Scores, State};
use super::{Metrics, Mode, TrainOptions};
use crate::input::Batch;

/// The part of a [`Trainer`](super::Trainer) that needs no data set: the compiled programs, and the
/// weights on their devices. Feed it from an [input pipeline](crate::input).
pub struct Learner<M: Classifier> {
    pub(super) programs: Programs<M>,
    /// `None` before the start, and once a step has failed: launches reuse the state's memory.
    state: Option<State>,
    pub(super) step: usize,
    /// With more precision than the devices have it.
    pub(super) l2: Option<f64>,
}

impl<M: Classifier> Learner<M> {
    /// Compiles the step, for batches of bytes in the model's layout.
    ///
    /// The pixels are divided by 255, and normalised by each channel's `mean` and `deviation`.
    /// `data` gives their shape, and gives a schedule the length of an epoch.
    ///
    /// # Errors
    /// If the options, the model and the data do not fit one another, or the step would not fit in
    /// memory.
    pub fn new(
        model: M,
        mut data: Outline,
        [mean, deviation]: [&[f32]; 2],
        options: &TrainOptions,
    ) -> Result<Self> {
        data.has_floats = false;
        let mut learner = Self::of(Programs::new(&model, data, options, model.layout())?);
        for program in learner.programs.for_a_step()? {
            program.compile()?;
        }
        learner.start(model, [mean, deviation])?;
        Ok(learner)
    }

    /// A learner with no weights yet, for a model with the shapes of `like`, whose leaves may be
    /// placeholders. Its programs can be printed, or compiled and refused for their memory, before
    /// any data is read. [`Trainer::start`](super::Trainer::start) then gives it weights and data.
    ///
    /// # Errors
    /// If the options, the model and the data do not fit one another.
    pub fn plan(like: &M, data: Outline, options: &TrainOptions) -> Result<Self> {
        Programs::new(like, data, options, Layout::Nhwc).map(Self::of)
    }

    fn of(programs: Programs<M>) -> Self {
        Self {
            l2: programs.recipe.options.l2,
            programs,
            state: None,
            step: 0,
        }
    }

    /// Puts the first host's model on every device of every host.
    pub(super) fn start(&mut self, model: M, pixels: [&[f32]; 2]) -> Result<()> {
        let recipe = self.recipe();
        let workers = &recipe.workers;
        let (weights, statistics) = recipe.split(&model);
        drop(model);
        let start = workers
            .hosts
            .broadcast_tree((weights, recipe.carry(statistics, pixels)))?;
        // The launch itself moves a leaf that is on no mesh.
        let placed = tree::map(&start, |leaf| match leaf.sharding() {
            Some(_) => device_put(leaf, workers.whole()),
            None => leaf.clone(),
        });
        drop(start);
        let state = self.programs.start.call(placed)?;
        tree::wait(&state)?;
        self.state = Some(state);
        Ok(())
    }

    /// The number of steps in an epoch.
    pub fn steps(&self) -> usize {
        self.recipe().steps()
    }

    /// The network on one device's share of a batch of normalised images.
    pub fn forward_program(&self) -> Bound {
        self.programs.bound_forward()
    }

    /// One step: preparing a batch, the gradient and the update.
    pub fn step_program(&self) -> Bound {
        self.programs.bound_step()
    }

    /// An epoch: the shuffle, and a scan of all the steps.
    pub fn epoch_program(&self) -> Bound {
        self.programs.bound_epoch()
    }

    /// The programs that a [`Trainer`](super::Trainer) launches to train and to test, so that they
    /// can be compiled ahead. `in_pieces` is for [`train_steps`](super::Trainer::train_steps).
    ///
    /// Eager mode needs at least the memory of a compiled step, so that step is listed for it.
    ///
    /// # Errors
    /// If the model fails to trace.
    pub fn programs(&self, in_pieces: bool) -> Result<Vec<Bound>> {
        let mut programs = self.programs.for_training(in_pieces)?;
        programs.push(self.programs.bound_test());
        Ok(programs)
    }

    /// The sharding of a batch. Give it to `sharding::from_local` with this host's share.
    pub fn batch_sharding(&self) -> Sharding {
        self.recipe().workers.rows()
    }

    /// Starts a step on a batch with the [`batch_sharding`](Self::batch_sharding), and gives its
    /// loss without waiting for it.
    ///
    /// # Errors
    /// If the batch has another shape than was planned for. If the launch fails, the learner is
    /// left with no weights.
    pub fn learn(&mut self, batch: Batch) -> Result<Mean> {
        tree::wait(&batch)?;
        let planned = self.programs.batch_like();
        if weights::types(&planned) != weights::types(&batch) {
            let found = tree::map(&batch, |x| Tensor::placeholder(x.shape(), x.dtype()));
            let title = "the batch is not the kind that was planned for";
            return Err(Error::new(ErrorKind::Input, title)
                .note(format!("it is {found:?}"))
                .note(format!("and not {planned:?}"))
                .help("place this host's share of the options' batch, as bytes and i32 labels"));
        }
        let mut loss = Mean::default();
        self.change(1, |programs, state| {
            let (state, report) = match (&programs.server, programs.recipe.options.mode) {
                (Some(server), _) => server.step(state, batch)?,
                (None, Mode::Eager) => programs.recipe.step(state, batch),
                (None, _) => programs.step.call((state, batch))?,
            };
            loss = report.scores.loss;
            Ok(state)
        })?;
        Ok(loss)
    }

    /// The weights and statistics as they are now, whole on each of the learner's devices. If they
    /// are fully sharded, every host must call this.
    ///
    /// # Errors
    /// If a step has failed.
    pub fn model(&self) -> Result<M> {
        Ok(self
            .recipe()
            .join(&self.weights()?, &self.state()?.carry.statistics))
    }

    pub(super) fn recipe(&self) -> &Recipe<M> {
        &self.programs.recipe
    }

    /// The whole weights.
    pub(super) fn weights(&self) -> Result<Named> {
        let kept = self.state()?.weights.clone();
        if self.recipe().workers.slices_weights() {
            return self.programs.weights.call(kept);
        }
        Ok(kept)
    }

    /// Sets L2 for the steps to come. That compiles nothing.
    ///
    /// # Errors
    /// If it is negative, or the options had no L2, so that the step lacks the term.
    pub fn set_l2(&mut self, l2: f64) -> Result<()> {
        check_penalty("L2", l2 as f32)?;
        if self.l2.is_none() {
            return Err(Error::new(ErrorKind::Input, "this run has no L2 term")
                .help("give its options an `l2`, which may be 0"));
        }
        self.state_mut()?.carry.l2 = Some(Tensor::scalar(l2 as f32));
        self.l2 = Some(l2);
        Ok(())
    }

    /// Sets the learning rate, or a schedule's highest, for the steps to come. That compiles
    /// nothing.
    ///
    /// # Errors
    /// If it is not above 0.
    pub fn set_learning_rate(&mut self, rate: f32) -> Result<()> {
        check_rate(rate)?;
        self.state_mut()?.carry.rate = Tensor::scalar(rate);
        Ok(())
    }

    pub(super) fn state(&self) -> Result<&State> {
        self.state.as_ref().ok_or_else(no_weights)
    }

    pub(super) fn state_mut(&mut self) -> Result<&mut State> {
        self.state.as_mut().ok_or_else(no_weights)
    }

    /// Gives the state up to something that takes `steps`.
    pub(super) fn change(
        &mut self,
        steps: usize,
        advance: impl FnOnce(&Programs<M>, State) -> Result<State>,
    ) -> Result<()> {
        let state = self.state.take().ok_or_else(no_weights)?;
        self.state = Some(advance(&self.programs, state)?);
        self.step += steps;
        Ok(())
    }

    /// Waits for the steps so far, and fails if a loss was not finite.
    pub(super) fn check_losses(&mut self) -> Result<()> {
        self.change(0, |programs, state| {
            tree::wait(&state)?;
            let (step, loss) = &state.carry.failure;
            let step = step.item::<i32>()? as usize;
            if step == 0 {
                return Ok(state);
            }
            let place = place(&programs.recipe, step);
            let symptom = format!("the loss is {} in {place}", loss.item::<f32>()?);
            Err(diverged(symptom, &programs.recipe.options))
        })
    }

    /// No loss has seen the last update, and a ReLU hides a bias of minus infinity.
    pub(super) fn check_weights(&self) -> Result<()> {
        let Some(name) = weights::first_not_finite(&self.model()?)? else {
            return Ok(());
        };
        let symptom = format!(
            "`{name}` is not finite after {}",
            place(self.recipe(), self.step)
        );
        Err(diverged(symptom, &self.recipe().options))
    }

    /// The metrics of NHWC examples in inference, with no L2 term. The hosts share the work.
    pub(super) fn evaluate(&self, split: &Split, name: &str) -> Result<Metrics> {
        let hosts = self.recipe().workers.hosts;
        let firsts = (0..split.len()).step_by(self.programs.test_batch());
        let weights = self.weights()?;
        let mut scores = self.programs.no_scores();
        for first in firsts.skip(hosts.rank()).step_by(hosts.count()) {
            scores = self.add_scores(&weights, scores, split, first)?;
        }
        let metrics = sum_over_hosts(hosts, scores, 1)?.read()?;
        if metrics.loss.is_finite() {
            return Ok(metrics);
        }
        let place = place(self.recipe(), self.step);
        let symptom = format!("the {name} loss is {} after {place}", metrics.loss);
        Err(diverged(symptom, &self.recipe().options))
    }

    /// Adds the scores of the batch that starts at `first`, which is padded if the split ends.
    pub(super) fn add_scores(
        &self,
        weights: &Named,
        scores: Scores,
        split: &Split,
        first: usize,
    ) -> Result<Scores> {
        let rows = first..first + self.programs.test_batch();
        let label = |row: usize| split.labels().get(row).copied().unwrap_or(-1);
        let labels: Vec<_> = rows.clone().map(label).collect();
        let rows: Vec<_> = rows.map(|row| row.min(split.len() - 1)).collect();
        let mut batch = Batch::of(&split.select(&rows), self.recipe().data.has_floats);
        batch.labels = labels.into();
        let batch = self.programs.place_test_batch(&batch);
        // The next batch is copied while this one runs, and no more than that.
        tree::wait(&scores)?;
        self.programs
            .test
            .call((weights.clone(), self.state()?.carry.clone(), scores, batch))
    }

    /// The sum of the weights' squares, and the learning rate of the next step.
    pub(super) fn gauges(&self) -> Result<(f64, f32)> {
        let carry = self.state()?.carry.clone();
        let [squares, rate] = self.programs.gauges.call((self.weights()?, carry))?;
        Ok((squares.item()?, rate.item()?))
    }
}

impl Scores {
    pub fn read(&self) -> Result<Metrics> {
        Ok(Metrics {
            loss: self.loss.value()?,
            accuracy: self.accuracy.value()?,
        })
    }
}

impl<M: Classifier> fmt::Debug for Learner<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Learner")
            .field("options", &self.recipe().options)
            .field("data", &self.recipe().data)
            .field("step", &self.step)
            .finish_non_exhaustive()
    }
}

/// Where a step, counted from 1, is in the run.
fn place<M: Classifier>(recipe: &Recipe<M>, step: usize) -> String {
    let epoch = step.div_ceil(recipe.steps()).max(1);
    format!(
        "epoch {epoch}, step {}",
        step - (epoch - 1) * recipe.steps()
    )
}

fn diverged(symptom: String, options: &TrainOptions) -> Error {
    let wider = if options.dtype == DType::F16 {
        ", or bf16 for its wider range"
    } else {
        ""
    };
    Error::new(
        ErrorKind::NotFinite,
        format!("training diverged: {symptom}"),
    )
    .help(format!(
        "try a learning rate below {:?}{wider}",
        options.learning_rate
    ))
}

fn no_weights() -> Error {
    Error::new(
        ErrorKind::Input,
        "there are no weights: none were given, or an epoch failed",
    )
    .help("start a new trainer, from new or saved weights")
}
