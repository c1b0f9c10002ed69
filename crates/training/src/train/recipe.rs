//! The trainer's settings as functions over tensors: the order of the examples, their preparation,
//! the learning rate, and testing.

use traxel_data::Outline;
use traxel_files::weights::Named;
use traxel_layers::is_correct;
use traxel_layers::metrics::Mean;
use traxel_layers::optim::{LossScale, Schedule, schedule};
use traxel_models::{Classifier, Layout};
use traxel_tracer::random::{self, Key};
use traxel_tracer::{DType, Tensor, nn, psum, tree, vmap};

use super::state::{Carry, Scores};
use super::workers::Workers;
use super::{Mode, RateSchedule, TrainOptions, augment};
use crate::input::Batch;

/// What the seed's key is folded with for augmentation. Epochs fold in their numbers, and the
/// command line takes the number after this for the initial weights.
const AUGMENTATION: u32 = u32::MAX - 1;

/// The settings that are compiled in.
#[derive(Clone)]
pub(super) struct Recipe<M> {
    /// Placeholders.
    pub like: M,
    pub options: TrainOptions,
    pub data: Outline,
    /// That of the batches.
    pub layout: Layout,
    pub workers: Workers,
}

impl<M: Classifier> Recipe<M> {
    pub fn steps(&self) -> usize {
        self.data.train_examples / self.options.batch
    }

    /// Whether the training set stays on the devices, and many steps are one launch.
    pub fn is_resident(&self) -> bool {
        self.options.mode == Mode::Scan && !self.workers.has_server()
    }

    /// The leaves that are trained, and the others.
    pub fn split(&self, model: &M) -> (Named, Named) {
        let mut parts = [Named::new(), Named::new()];
        for ((path, leaf), trained) in tree::named_leaves(model)
            .into_iter()
            .zip(tree::trained(model))
        {
            parts[usize::from(!trained)].insert(path, leaf.clone());
        }
        parts.into()
    }

    pub fn join(&self, weights: &Named, statistics: &Named) -> M {
        tree::map_named(&self.like, |path, _| {
            weights
                .get(path)
                .unwrap_or_else(|| &statistics[path])
                .clone()
        })
    }

    /// The carry before the first step.
    pub fn carry(&self, statistics: Named, pixels: [&[f32]; 2]) -> Carry {
        let options = &self.options;
        let steps = self.steps() as f64;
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
    pub fn rate(
        &self,
        Carry {
            step,
            rate,
            turns: [turn, end],
            ..
        }: &Carry,
    ) -> Tensor {
        match self.options.schedule {
            RateSchedule::Constant => rate.clone(),
            RateSchedule::Step => schedule::stairs(rate, 0.2, [1, 2, 3].map(|n| turn * n)).at(step),
            RateSchedule::OneCycle => schedule::one_cycle(rate, turn, end).at(step),
        }
    }

    /// The scores of one batch in inference, with no L2 term. A negative label marks padding.
    pub fn evaluate(&self, weights: &Named, carry: &Carry, batch: Batch) -> Scores {
        let images = self.normalize(&self.layout.convert(&batch.images, Layout::Nhwc), carry);
        let logits = self
            .join(weights, &carry.statistics)
            .forward(&self.for_model(&images));
        let targets = nn::one_hot(&batch.labels, self.data.classes, DType::F32);
        let mean = |values: Tensor| Mean::of_some(&values, &batch.labels.greater_equal(0));
        let scores = Scores {
            loss: mean(self.options.loss.each(&logits, &targets)),
            accuracy: mean(is_correct(&logits, &batch.labels)),
        };
        match self.workers.axis() {
            Some(axis) => psum(&scores, axis),
            None => scores,
        }
    }

    fn own_share(&self, whole: &Tensor) -> Tensor {
        if self.workers.size() == 1 {
            return whole.clone();
        }
        let share = self.options.share();
        whole.dynamic_slice_in_dim(self.workers.index() * share as i32, share, 0)
    }

    fn normalize(
        &self,
        images: &Tensor,
        Carry {
            pixels: [mean, deviation],
            ..
        }: &Carry,
    ) -> Tensor {
        vmap(|image: Tensor| (image.cast(DType::F32) / 255.0 - mean) / deviation)(images.clone())
    }

    fn for_model(&self, images: &Tensor) -> Tensor {
        Layout::Nhwc.convert(&images.cast(self.options.dtype), self.like.layout())
    }

    /// The images as the model takes them, and a target for each logit. An example's chances
    /// depend on the step and on its place in the whole batch, and not on the device.
    pub fn prepare(&self, batch: Batch, carry: &Carry) -> (Tensor, Tensor) {
        let TrainOptions {
            augment,
            cutout,
            mixup,
            ..
        } = self.options;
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
        let mut targets = chosen
            .max(-1)
            .expand_dims(-1)
            .select(chosen.cast(DType::F32), f64::NAN);
        if mixup {
            let mix = |x: Tensor| augment::mixup(&x, &chance.index((.., 5)), &self.workers);
            [images, targets] = [images, targets].map(mix);
        }
        (self.for_model(&images), targets)
    }
}
