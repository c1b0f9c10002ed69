//! A model that learns from whatever batches it is given.

use std::fmt;

use traxel_data::{Outline, Split};
use traxel_files::weights::{self, Named};
use traxel_layers::metrics::Mean;
use traxel_models::Classifier;
use traxel_tracer::{DType, Error, ErrorKind, Result, Tensor, tree};

use super::plan::State;
use super::recipe::Scores;
use super::settings::{check_penalty, check_rate};
use super::{Metrics, Mode, Plan, TrainOptions};
use crate::input::Batch;
use crate::parallel::Placed;

/// The part of a [`Trainer`](super::Trainer) that needs no data set: the weights on their devices,
/// and the compiled step. Feed it from an [input pipeline](crate::input).
pub struct Learner<M: Classifier> {
    pub(super) plan: Plan<M>,
    /// `None` once a step has failed: launches reuse the state's memory.
    state: Option<State<M>>,
    pub(super) step: usize,
    /// In more digits than the devices have it.
    pub(super) l2: Option<f64>,
}

impl<M: Classifier> Learner<M> {
    /// Compiles the step, for batches of bytes in the model's layout. Its pixels are divided by
    /// 255, and normalised by each channel's `mean` and `deviation`. `data` gives their shape, and
    /// a schedule the length of an epoch.
    ///
    /// # Errors
    /// As [`Plan::new`] and [`Plan::compile`].
    pub fn new(
        model: M,
        mut data: Outline,
        [mean, deviation]: [&[f32]; 2],
        options: &TrainOptions,
    ) -> Result<Self> {
        data.has_floats = false;
        let plan = Plan::in_layout(&model, data, options, model.layout())?;
        plan.compile_step(&mut |_, _, _| ())?;
        Self::from_plan(plan, model, [mean, deviation])
    }

    pub(super) fn from_plan(plan: Plan<M>, model: M, pixels: [&[f32]; 2]) -> Result<Self> {
        let (weights, statistics) = plan.recipe().split(&model);
        drop(model);
        let state = plan.parallel.start(weights, plan.recipe().carry(statistics, pixels), None)?;
        Ok(Self { l2: plan.options().l2, plan, state: Some(state), step: 0 })
    }

    /// Starts a step on this host's share of a batch, and gives its loss without waiting for it.
    ///
    /// # Errors
    /// If the batch has another shape than was planned for. If the launch fails, the learner is
    /// left with no weights.
    pub fn learn(&mut self, batch: Placed<Batch>) -> Result<Mean> {
        tree::wait(&batch.0)?;
        let planned = self.plan.placed(self.plan.options().share());
        if weights::types(&planned) != weights::types(&batch.0) {
            let show =
                |batch: &Batch| tree::map(batch, |x| Tensor::placeholder(x.shape(), x.dtype()));
            return Err(Error::new(
                ErrorKind::Input,
                "the batch is not the kind that was planned for",
            )
            .note(format!("it is {:?}", show(&batch.0)))
            .note(format!("and not {planned:?}"))
            .help("give this host's share of the options' batch, as bytes and i32 labels"));
        }
        let mut loss = None;
        self.change(1, |plan, state| {
            let (state, report) = match plan.options().mode {
                Mode::Eager => plan.parallel.arithmetic()(state, batch.0),
                _ => plan.parallel.step(state, batch)?,
            };
            loss = Some(report.scores.loss);
            Ok(state)
        })?;
        Ok(loss.unwrap_or_default())
    }

    /// The weights and statistics as they are now. If they are fully sharded, every host must call this.
    ///
    /// # Errors
    /// If a step has failed.
    pub fn model(&self) -> Result<M> {
        Ok(self.plan.recipe().join(&self.weights()?, &self.state()?.carry.statistics))
    }

    pub(super) fn weights(&self) -> Result<Named> {
        self.plan.parallel.weights(self.state()?)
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

    /// Sets the rate, or a schedule's highest, for the steps to come. That compiles nothing.
    ///
    /// # Errors
    /// If it is not above 0.
    pub fn set_learning_rate(&mut self, rate: f32) -> Result<()> {
        check_rate(rate)?;
        self.state_mut()?.carry.rate = Tensor::scalar(rate);
        Ok(())
    }

    pub(super) fn state(&self) -> Result<&State<M>> {
        self.state.as_ref().ok_or_else(lost)
    }

    pub(super) fn state_mut(&mut self) -> Result<&mut State<M>> {
        self.state.as_mut().ok_or_else(lost)
    }

    /// Gives the state up to something that takes `steps`.
    pub(super) fn change(
        &mut self,
        steps: usize,
        advance: impl FnOnce(&Plan<M>, State<M>) -> Result<State<M>>,
    ) -> Result<()> {
        self.state = Some(advance(&self.plan, self.state.take().ok_or_else(lost)?)?);
        self.step += steps;
        Ok(())
    }

    /// Waits for the steps so far, and fails if a loss was not finite.
    pub(super) fn check_losses(&mut self) -> Result<()> {
        self.change(0, |plan, state| {
            tree::wait(&state)?;
            let (step, loss) = &state.carry.failure;
            match step.item::<i32>()? as usize {
                0 => Ok(state),
                step => {
                    let title =
                        format!("the loss is {} in {}", loss.item::<f32>()?, place(plan, step));
                    Err(diverged(title, plan.options()))
                }
            }
        })
    }

    /// No loss has seen the last update, and a ReLU hides a bias of minus infinity.
    pub(super) fn check_weights(&self) -> Result<()> {
        let Some(name) = weights::first_not_finite(&self.model()?)? else { return Ok(()) };
        let title = format!("`{name}` is not finite after {}", place(&self.plan, self.step));
        Err(diverged(title, self.plan.options()))
    }

    /// The metrics of NHWC examples in inference, with no L2 term. The hosts share the work.
    pub(super) fn evaluate(&self, split: &Split, name: &str) -> Result<Metrics> {
        let (hosts, size) = (self.plan.options().team.hosts, self.plan.test_batch());
        let mut firsts = (0..split.len()).step_by(size).skip(hosts.rank()).step_by(hosts.count());
        let weights = self.weights()?;
        let scores = firsts
            .try_fold(Scores::default(), |sum, first| self.add(&weights, sum, split, first))?;
        let metrics = hosts.sum_tree(scores, 1)?.read()?;
        if metrics.loss.is_finite() {
            return Ok(metrics);
        }
        let title =
            format!("the {name} loss is {} after {}", metrics.loss, place(&self.plan, self.step));
        Err(diverged(title, self.plan.options()))
    }

    /// Adds the scores of the batch that starts at `first`, which is padded if the split ends.
    pub(super) fn add(
        &self,
        weights: &Named,
        scores: Scores,
        split: &Split,
        first: usize,
    ) -> Result<Scores> {
        let rows = first..first + self.plan.test_batch();
        let labels: Vec<_> =
            rows.clone().map(|row| *split.labels().get(row).unwrap_or(&-1)).collect();
        let rows: Vec<_> = rows.map(|row| row.min(split.len() - 1)).collect();
        let mut batch = Batch::of(&split.select(&rows), self.plan.recipe().data.has_floats);
        batch.labels = Tensor::new(&labels, [labels.len()]);
        let (state, batch) = (self.state()?, self.plan.options().team.place(&batch).0);
        // The next batch is copied while this one runs, and no more than that.
        tree::wait(&scores)?;
        self.plan.test.call((weights.clone(), state.carry.clone(), scores, batch))
    }

    /// The sum of the weights' squares, and the rate of the next step.
    pub(super) fn gauges(&self) -> Result<(f64, f32)> {
        let state = self.state()?;
        let [squares, rate] = self.plan.gauges.call((self.weights()?, state.carry.clone()))?;
        Ok((squares.item()?, rate.item()?))
    }
}

impl Scores {
    pub fn read(&self) -> Result<Metrics> {
        Ok(Metrics { loss: self.loss.value()?, accuracy: self.accuracy.value()? })
    }
}

impl<M: Classifier> fmt::Debug for Learner<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Learner");
        fields.field("plan", &self.plan).field("step", &self.step).finish_non_exhaustive()
    }
}

/// Where a step, counted from 1, is in the run.
fn place<M: Classifier>(plan: &Plan<M>, step: usize) -> String {
    let epoch = step.div_ceil(plan.steps()).max(1);
    format!("epoch {epoch}, step {}", step - (epoch - 1) * plan.steps())
}

fn diverged(what: String, options: &TrainOptions) -> Error {
    let wider = if options.dtype == DType::F16 { ", or bf16 for its wider range" } else { "" };
    Error::new(ErrorKind::NotFinite, format!("training diverged: {what}"))
        .help(format!("try a learning rate below {:?}{wider}", options.learning_rate))
}

fn lost() -> Error {
    Error::new(ErrorKind::Input, "this trainer has no weights, because an epoch failed")
        .help("start a new trainer, from new or saved weights")
}
