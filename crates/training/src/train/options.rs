//! The settings of a training run.

use traxel_layers::Loss;
use traxel_tracer::DType;

use super::AutoL2;
use crate::parallel::Team;

/// How much work one launch does. The results are the same, to rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// An epoch, with its shuffle, on data that stays on the devices. A parameter server falls back on
    /// `Jit`.
    Scan,
    /// A step, on batches that are streamed from the host.
    Jit,
    /// An op.
    Eager,
}

/// Which of [`optim`](traxel_layers::optim)'s optimisers the trainer uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// Plain descent, with no state.
    Sgd,
    /// Descent with momentum.
    Momentum,
    /// Descent with Nesterov's momentum.
    Nesterov,
    /// Adam.
    Adam,
    /// Adam, with a weight decay that its moments do not see.
    AdamW,
}

/// How the learning rate changes over a run of [`TrainOptions::epochs`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RateSchedule {
    /// It does not.
    Constant,
    /// It is multiplied by 0.2 after 1, 2 and 3 times `floor(0.3 * epochs)` epochs.
    Step,
    /// A line from 0 up to the rate at 5/24 of the run, and another back to 0.
    OneCycle,
}

/// Declares the options, with a setter and a default for each.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $ty:ty = $default:expr;)*) => {
        /// How to train.
        #[derive(Clone, Debug, PartialEq)]
        #[must_use]
        pub struct TrainOptions {
            $(pub(super) $name: $ty,)*
        }

        impl Default for TrainOptions {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl TrainOptions {$(
            $(#[$doc])*
            #[doc = concat!("\n\nThe default is `", stringify!($default), "`.")]
            pub fn $name(self, $name: $ty) -> Self {
                Self { $name, ..self }
            }
        )*}
    };
}

options! {
    /// The examples in a step, over all devices and hosts together.
    batch: usize = 32;
    /// The length of the run, which only a schedule needs to know.
    epochs: usize = 1;
    /// The optimiser.
    method: Method = Method::Momentum;
    /// The rate, or a schedule's highest.
    learning_rate: f32 = 0.01;
    /// How the rate changes.
    schedule: RateSchedule = RateSchedule::Constant;
    /// The momentum, from 0 up to but not including 1, for the methods that have one.
    momentum: f32 = 0.9;
    /// This times each weight is added to its gradient, or for AdamW to its update. No reported
    /// loss includes it.
    weight_decay: Option<f32> = None;
    /// The loss.
    loss: Loss = Loss::CrossEntropy;
    /// This times the sum of the squares of all the weights is added to the loss.
    l2: Option<f64> = None;
    /// The rule by which [`Trainer::measure`](super::Trainer::measure) lowers L2.
    auto_l2: Option<AutoL2> = None;
    /// Whether each image is padded by reflection by an eighth of its side, cropped at random to
    /// its old size, and flipped left to right half the time.
    augment: bool = false;
    /// Whether a square of a quarter of its side is blanked in each image.
    cutout: bool = false;
    /// Whether each image and label is mixed, by a uniform weight, with its neighbour in the batch.
    mixup: bool = false;
    /// Whether batch norm takes the shares of a host's devices as one batch.
    shared_statistics: bool = true;
    /// Epoch `e`, counted from 0, has the order `permutation(fold_in(key(seed), e), examples)`.
    /// The seed also sets the augmentation.
    seed: u64 = 0;
    /// The type to compute in: f32, f16 or bf16. Weights and the loss stay f32, and f16 has
    /// dynamic loss scaling.
    dtype: DType = DType::F32;
    /// How much work one launch does.
    mode: Mode = Mode::Scan;
    /// Who shares each batch equally, and who applies the update.
    team: Team = Team::new();
}

impl TrainOptions {
    /// The defaults, which each method gives.
    pub fn new() -> Self {
        Self::default()
    }

    /// The team's devices; `[0]` by default.
    pub fn devices(self, devices: &[usize]) -> Self {
        Self { team: self.team.devices(devices), ..self }
    }

    /// Whether the training set stays on the devices, and many steps are one launch.
    pub(super) fn is_resident(&self) -> bool {
        self.mode == Mode::Scan && !self.team.needs_the_host()
    }

    /// Each device's examples in a step.
    pub(super) fn share(&self) -> usize {
        self.batch / self.team.size()
    }

    /// The epochs between the stairs of [`RateSchedule::Step`].
    pub(super) fn stair(&self) -> usize {
        self.epochs.saturating_mul(3) / 10
    }
}
