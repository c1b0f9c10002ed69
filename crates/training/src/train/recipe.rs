//! The arithmetic of training, as pure functions that every mode and team shares.

use traxel_data::Outline;
use traxel_files::weights::Named;
use traxel_layers::metrics::{Mean, merge};
use traxel_layers::optim::{LossScale, Momentum, Scale, ScaleByAdam, Schedule, WeightDecay};
use traxel_layers::optim::{all_finite, schedule};
use traxel_layers::{Phase, is_correct, sum_of_squares};
use traxel_models::{Classifier, Layout};
use traxel_tracer::random::{self, Key};
use traxel_tracer::{DType, Tensor, Tree, nn, psum, tree, value_and_grad, vmap};

use super::{Method, RateSchedule, TrainOptions, augment};
use crate::input::Batch;
use crate::parallel::Problem;

/// What the seed's key is folded with for augmentation. Epochs fold in their numbers, and the
/// command line takes the number after this for the initial weights.
const AUGMENTATION: u32 = u32::MAX - 1;

/// What a step reads or changes, beside the weights and the optimiser's state. As arguments, none
/// of these numbers is compiled in.
#[derive(Clone, Tree)]
#[tree(crate = traxel_tracer)]
pub(super) struct Carry {
    /// The model's leaves that are not trained.
    pub statistics: Named,
    /// The steps taken so far.
    pub step: Tensor,
    pub key: Key,
    pub rate: Tensor,
    /// The step at which the schedule first turns, and its last.
    turns: [Tensor; 2],
    momentum: Tensor,
    decay: Option<Tensor>,
    pub l2: Option<Tensor>,
    /// The mean and the deviation of each channel.
    pixels: [Tensor; 2],
    pub loss_scale: Option<LossScale>,
    /// Those of the epoch so far.
    pub scores: Scores,
    /// The first step whose loss was not finite, counted from 1, and that loss. Or zeros.
    pub failure: (Tensor, Tensor),
}

#[derive(Clone, Default, Tree)]
#[tree(crate = traxel_tracer)]
pub(super) struct Scores {
    pub loss: Mean,
    pub accuracy: Mean,
}

#[derive(Clone, Tree)]
#[tree(crate = traxel_tracer)]
pub(super) struct Report {
    pub scores: Scores,
    /// Those that the step has changed, in f32.
    statistics: Named,
    /// With loss scaling, the share of devices whose gradients were not finite.
    overflowed: Option<Tensor>,
}

/// The settings that are compiled in.
#[derive(Clone)]
pub(super) struct Recipe<M> {
    /// Placeholders.
    pub like: M,
    pub options: TrainOptions,
    pub data: Outline,
    /// That of the batches.
    pub layout: Layout,
}

impl<M: Classifier> Recipe<M> {
    pub fn steps(&self) -> usize {
        self.data.train_examples / self.options.batch
    }

    /// The leaves that are trained, and the others.
    pub fn split(&self, model: &M) -> (Named, Named) {
        let mut parts = [Named::new(), Named::new()];
        for ((path, leaf), trained) in
            tree::named_leaves(model).into_iter().zip(tree::trained(model))
        {
            parts[usize::from(!trained)].insert(path, leaf.clone());
        }
        parts.into()
    }

    pub fn join(&self, weights: &Named, statistics: &Named) -> M {
        tree::map_named(&self.like, |path, _| {
            weights.get(path).unwrap_or_else(|| &statistics[path]).clone()
        })
    }

    /// The carry before the first step.
    pub fn carry(&self, statistics: Named, pixels: [&[f32]; 2]) -> Carry {
        let (options, steps) = (&self.options, self.steps() as f64);
        let end = options.epochs as f64 * steps;
        let turn = match options.schedule {
            RateSchedule::Step => options.stair() as f64 * steps,
            RateSchedule::Constant | RateSchedule::OneCycle => end * 5.0 / 24.0,
        };
        Carry {
            statistics,
            step: Tensor::scalar(0),
            key: random::key(options.seed),
            rate: Tensor::scalar(options.learning_rate),
            turns: [turn, end].map(|step| Tensor::scalar(step as f32)),
            momentum: Tensor::scalar(options.momentum),
            decay: options.weight_decay.map(Tensor::scalar),
            l2: options.l2.map(|l2| Tensor::scalar(l2 as f32)),
            pixels: pixels.map(|values| Tensor::new(values, [self.data.shape.channels])),
            // A mean over a large batch pushes the early layers' gradients below f16's range. This
            // start leaves room for gradients up to 512, so that the first steps are not skipped.
            loss_scale: (options.dtype == DType::F16).then(|| LossScale::new(128.0, 200)),
            scores: Scores::default(),
            failure: (Tensor::scalar(0), Tensor::scalar(0f32)),
        }
    }

    /// The rows of each step of an epoch, as `[steps, batch]`. The last partial batch is dropped.
    pub fn shuffle(&self, key: &Key, epoch: &Tensor) -> Tensor {
        let order = random::permutation(&random::fold_in(key, epoch), self.data.train_examples);
        order
            .slice(0, 0..self.steps() * self.options.batch)
            .reshape([self.steps(), self.options.batch])
    }

    /// This device's share of the examples in these rows.
    pub fn gather(&self, data: &Batch, rows: &Tensor) -> Batch {
        let rows = self.own_share(rows);
        tree::map(data, |all| all.index(&rows))
    }

    /// The rate of the coming step.
    pub fn rate(&self, Carry { step, rate, turns: [turn, end], .. }: &Carry) -> Tensor {
        match self.options.schedule {
            RateSchedule::Constant => rate.clone(),
            RateSchedule::Step => schedule::stairs(rate, 0.2, [1, 2, 3].map(|n| turn * n)).at(step),
            RateSchedule::OneCycle => schedule::one_cycle(rate, turn, end).at(step),
        }
    }

    /// The scores of one batch in inference, with no L2 term. A negative label marks padding.
    pub fn evaluate(&self, weights: &Named, carry: &Carry, batch: Batch) -> Scores {
        let images = self.normalize(&self.layout.convert(&batch.images, Layout::Nhwc), carry);
        let logits = self.join(weights, &carry.statistics).forward(&self.for_model(&images));
        let targets = nn::one_hot(&batch.labels, self.data.classes, DType::F32);
        let mean = |values: Tensor| Mean::of_some(&values, &batch.labels.greater_equal(0));
        let scores = Scores {
            loss: mean(self.options.loss.each(&logits, &targets)),
            accuracy: mean(is_correct(&logits, &batch.labels)),
        };
        self.options.team.axis().iter().fold(scores, |scores, &axis| psum(&scores, axis))
    }

    fn own_share(&self, whole: &Tensor) -> Tensor {
        let (team, share) = (&self.options.team, self.options.share());
        if team.size() == 1 {
            return whole.clone();
        }
        whole.dynamic_slice_in_dim(team.index() * share as i32, share, 0)
    }

    fn normalize(
        &self,
        images: &Tensor,
        Carry { pixels: [mean, deviation], .. }: &Carry,
    ) -> Tensor {
        vmap(|image: Tensor| (image.cast(DType::F32) / 255.0 - mean) / deviation)(images.clone())
    }

    fn for_model(&self, images: &Tensor) -> Tensor {
        Layout::Nhwc.convert(&images.cast(self.options.dtype), self.like.layout())
    }

    /// The images as the model takes them, and a target for each logit. An example's chances
    /// depend on the step and on its place in the whole batch, and not on the device.
    fn prepare(&self, batch: Batch, carry: &Carry) -> (Tensor, Tensor) {
        let TrainOptions { augment, cutout, mixup, ref team, .. } = self.options;
        let key = random::fold_in(&random::fold_in(&carry.key, AUGMENTATION), &carry.step);
        let chance = self.own_share(&random::uniform(&key, [self.options.batch, 6], DType::F32));

        let mut images = self.layout.convert(&batch.images, Layout::Nhwc);
        if augment {
            images = augment::crop(&images, &chance.slice(1, 0..2));
            images = augment::flip(&images, &chance.index((.., 2)));
        }
        images = self.normalize(&images, carry);
        if cutout {
            images = augment::cutout(&images, &chance.slice(1, 3..5));
        }
        // A label that is no class must not pass for a loss of 0.
        let chosen = nn::one_hot(&batch.labels, self.data.classes, DType::Bool);
        let mut targets = chosen.max(-1).expand_dims(-1).select(chosen.cast(DType::F32), f64::NAN);
        if mixup {
            [images, targets] =
                [images, targets].map(|x| augment::mixup(&x, &chance.index((.., 5)), team));
        }
        (self.for_model(&images), targets)
    }
}

impl<M: Classifier> Problem for Recipe<M> {
    type Weights = Named;
    type Carry = Carry;
    type Batch = Batch;
    type Report = Report;
    type Optimizer =
        (Option<WeightDecay>, Option<Momentum>, Option<ScaleByAdam>, Option<WeightDecay>, Scale);

    fn gradients(&self, weights: &Named, carry: &Carry, batch: Batch) -> (Named, Report) {
        let (images, targets) = self.prepare(batch, carry);
        let axis = self.options.team.axis().filter(|_| self.options.shared_statistics);
        let ((_, mut report), mut gradients) = value_and_grad(|weights: Named| {
            let mut model = self.join(&weights, &carry.statistics);
            let logits =
                model.forward_in(&images, axis.map_or(Phase::Training, Phase::TrainingAcross));
            let mut loss = self.options.loss.each(&logits, &targets).mean(..);
            if let Some(l2) = &carry.l2 {
                loss += l2 * sum_of_squares(&weights);
            }
            let accuracy = Mean::of(&is_correct(&logits, &targets.argmax(-1)));
            let scores = Scores { loss: Mean::of(&loss), accuracy };
            let mut statistics = self.split(&model).1;
            statistics.retain(|path, leaf| !leaf.is_same(&carry.statistics[path]));
            let statistics = tree::map(&statistics, |leaf| leaf.cast(DType::F32));
            let report = Report { scores, statistics, overflowed: None };
            (carry.loss_scale.iter().fold(loss, |loss, scale| scale.scale(&loss)), report)
        })(weights.clone());
        if let Some(scale) = &carry.loss_scale {
            gradients = scale.unscale(&gradients);
            report.overflowed = Some(all_finite(&gradients).logical_not().cast(DType::F32));
        }
        (gradients, report)
    }

    fn optimizer(&self, carry: &Carry) -> Self::Optimizer {
        let (decay, rate) =
            (carry.decay.as_ref().map(WeightDecay::new), Scale::new(-self.rate(carry)));
        match self.options.method {
            Method::Sgd => (decay, None, None, None, rate),
            Method::Momentum => (decay, Some(Momentum::new(&carry.momentum)), None, None, rate),
            Method::Nesterov => {
                (decay, Some(Momentum::nesterov(&carry.momentum)), None, None, rate)
            }
            Method::Adam => (decay, None, Some(ScaleByAdam::new()), None, rate),
            Method::AdamW => (None, None, Some(ScaleByAdam::new()), decay, rate),
        }
    }

    fn skips(&self, report: &Report) -> Option<Tensor> {
        report.overflowed.as_ref().map(|share| share.greater(0))
    }

    fn advance(&self, carry: Carry, report: &Report) -> Carry {
        let (step, loss) = (&carry.step + 1, report.scores.loss.tensor());
        let fails = carry.failure.0.equal(0) & loss.is_finite().logical_not();
        let scale = carry.loss_scale.as_ref().zip(self.skips(report));
        let follow = |path: &str, old: &Tensor| match report.statistics.get(path) {
            Some(new) if old.dtype().is_float() => new.cast(old.dtype()),
            Some(new) => new.round().cast(old.dtype()),
            None => old.clone(),
        };
        Carry {
            statistics: tree::map_named(&carry.statistics, follow),
            loss_scale: scale.map(|(scale, skips)| scale.adjust(&skips.logical_not())),
            scores: merge(&carry.scores, &report.scores),
            failure: (fails.select(&step, &carry.failure.0), fails.select(loss, &carry.failure.1)),
            step,
            ..carry
        }
    }
}
