//! One step of training, as each device runs it.

use traxel_files::weights::Named;
use traxel_layers::metrics::{Mean, merge};
use traxel_layers::optim::all_finite;
use traxel_layers::{Phase, is_correct, sum_of_squares};
use traxel_models::Classifier;
use traxel_tracer::sharding::Slices;
use traxel_tracer::{DType, Tensor, tree, value_and_grad};

use super::Hyperparameters;
use super::optimizer::Exchange;
use super::recipe::Recipe;
use super::state::{Carry, Report, Scores, State};
use super::workers::AXES;
use crate::input::Batch;

impl<M: Classifier> Recipe<M> {
    /// The state before the first step, of which this device keeps only its part.
    pub fn start(&self, weights: Named, carry: Carry) -> State {
        let mut state = self.whole_start(weights, carry);
        if self.workers.exchange() == Exchange::Sliced {
            state.optimizer = Slices::new(&state.optimizer, AXES).own(&state.optimizer);
        }
        if self.workers.slices_weights() {
            state.weights = self.weight_slices().own(&state.weights);
        }
        state
    }

    /// The state before the first step, as one device would have it.
    pub fn whole_start(&self, weights: Named, carry: Carry) -> State {
        let optimizer = self
            .options
            .optimizer
            .chain
            .init(&self.numbers(&carry), &weights);
        State {
            weights,
            optimizer,
            carry,
        }
    }

    pub fn weight_slices(&self) -> Slices {
        Slices::new(&self.split(&self.like).0, AXES)
    }

    /// The whole weights, from what this device keeps of them.
    pub fn whole_weights(&self, kept: &Named) -> Named {
        if self.workers.slices_weights() {
            self.weight_slices().gather(kept)
        } else {
            kept.clone()
        }
    }

    /// Learns from this device's share of a batch. A parameter server has a step of its own.
    pub fn step(&self, state: State, batch: Batch) -> (State, Report) {
        let whole = self.whole_weights(&state.weights);
        let (gradients, report) = self.gradients(&whole, &state.carry, batch);
        let report = self.workers.mean(report);
        let (weights, optimizer) = self.update(&state, gradients, &report, self.workers.exchange());
        (
            State {
                weights,
                optimizer,
                carry: self.advance(state.carry, &report),
            },
            report,
        )
    }

    /// The next weights and optimiser's state. After an overflow they stay as they are.
    pub fn update(
        &self,
        state: &State,
        gradients: Named,
        report: &Report,
        exchange: Exchange,
    ) -> (Named, Named) {
        let State {
            weights,
            optimizer,
            carry,
        } = state;
        let chain = &self.options.optimizer.chain;
        let new = chain.step(
            &self.numbers(carry),
            exchange,
            weights,
            optimizer,
            gradients,
        );
        let Some(overflowed) = report.has_overflowed() else {
            return new;
        };
        tree::zip(&(weights.clone(), optimizer.clone()), &new, |old, new| {
            overflowed.select(old, new)
        })
    }

    fn numbers(&self, carry: &Carry) -> Hyperparameters {
        Hyperparameters {
            learning_rate: self.rate(carry),
            momentum: carry.momentum.clone(),
            weight_decay: carry.decay.clone(),
        }
    }

    /// The gradients of the mean loss of this device's share of the batch.
    pub fn gradients(&self, weights: &Named, carry: &Carry, batch: Batch) -> (Named, Report) {
        let (images, targets) = self.prepare(batch, carry);
        let axis = self
            .workers
            .axis()
            .filter(|_| self.options.shared_statistics);
        let ((_, mut report), mut gradients) = value_and_grad(|weights: Named| {
            let mut model = self.join(&weights, &carry.statistics);
            let logits =
                model.forward_in(&images, axis.map_or(Phase::Training, Phase::TrainingAcross));
            let mut loss = self.options.loss.each(&logits, &targets).mean(..);
            if let Some(l2) = &carry.l2 {
                loss += l2 * sum_of_squares(&weights);
            }
            let accuracy = Mean::of(&is_correct(&logits, &targets.argmax(-1)));
            let scores = Scores {
                loss: Mean::of(&loss),
                accuracy,
            };
            let mut statistics = self.split(&model).1;
            statistics.retain(|path, leaf| !leaf.is_same(&carry.statistics[path]));
            let statistics = tree::map(&statistics, |leaf| leaf.cast(DType::F32));
            let report = Report {
                scores,
                statistics,
                overflowed: None,
            };
            if let Some(scale) = &carry.loss_scale {
                loss = scale.scale(&loss);
            }
            (loss, report)
        })(weights.clone());
        if let Some(scale) = &carry.loss_scale {
            gradients = scale.unscale(&gradients);
            report.overflowed = Some(all_finite(&gradients).logical_not().cast(DType::F32));
        }
        (gradients, report)
    }

    /// The carry after a step.
    pub fn advance(&self, carry: Carry, report: &Report) -> Carry {
        let step = &carry.step + 1;
        let loss = report.scores.loss.tensor();
        let fails = carry.failure.0.equal(0) & loss.is_finite().logical_not();
        let scale = carry.loss_scale.as_ref().zip(report.has_overflowed());
        let follow = |path: &str, old: &Tensor| match report.statistics.get(path) {
            Some(new) if old.dtype().is_float() => new.cast(old.dtype()),
            Some(new) => new.round().cast(old.dtype()),
            None => old.clone(),
        };
        Carry {
            statistics: tree::map_named(&carry.statistics, follow),
            loss_scale: scale.map(|(scale, overflowed)| scale.adjust(&overflowed.logical_not())),
            scores: merge(&carry.scores, &report.scores),
            failure: (
                fails.select(&step, &carry.failure.0),
                fails.select(loss, &carry.failure.1),
            ),
            step,
            ..carry
        }
    }
}
