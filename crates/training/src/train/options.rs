//! The settings of a training run.

use traxel_hosts::Hosts;
use traxel_layers::optim::Optimizer;
use traxel_tracer::DType;

use super::optimizer::NamedOptimizer;
use super::{AutoL2, Hyperparameters, Loss, Method};

/// How much work one launch does. The results are the same, to rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// An epoch, with its shuffle, on data that stays on the devices. A parameter server falls back
    /// on `Jit`.
    Scan,
    /// A step, on batches that are streamed from the host.
    Jit,
    /// One op, on device 0.
    Eager,
}

/// Who applies the update. The weights come out the same, to rounding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum VariableUpdate {
    /// Gradients are all-reduced, and every device updates its own copy of the weights.
    #[default]
    Replicated,
    /// Gradients are summed on the first host, whose first device alone updates the weights and
    /// holds the optimiser's state. The weights are sent back.
    ParameterServer,
    /// Gradients are reduce-scattered. Each device updates a slice of the weights, and holds the
    /// optimiser's state for that slice alone. The updates are all-gathered.
    Sharded,
    /// Like `Sharded`, but between steps each device keeps only its slice of the weights too. A
    /// step gathers them first.
    FullySharded,
}

/// How the learning rate changes over a run of [`TrainOptions::epochs`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RateSchedule {
    /// The learning rate stays the same.
    Constant,
    /// The learning rate is multiplied by 0.2 after 1, 2 and 3 times `floor(0.3 * epochs)` epochs.
    Step,
    /// A line from 0 up to the rate at 5/24 of the run, and another back to 0.
    OneCycle,
}

/// Declares the options, with a setter and a default for each.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $ty:ty = $default:expr;)*) => {
        /// How to train.
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct TrainOptions {
            $(pub(super) $name: $ty,)*
            pub(super) optimizer: NamedOptimizer,
            pub(super) devices: Vec<usize>,
        }

        impl Default for TrainOptions {
            fn default() -> Self {
                Self { $($name: $default,)* optimizer: Method::Momentum.into(), devices: vec![0] }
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
    /// The learning rate, or a schedule's highest.
    learning_rate: f32 = 0.01;
    /// How the learning rate changes.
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
    /// The hosts that share each batch. Every host must have as many devices.
    hosts: Hosts = Hosts::alone();
    /// Who applies the update.
    variable_update: VariableUpdate = VariableUpdate::Replicated;
}

impl TrainOptions {
    /// The defaults, which each method gives.
    pub fn new() -> Self {
        Self::default()
    }

    /// This host's devices, which share each batch equally. The default is `[0]`.
    pub fn devices(self, devices: &[usize]) -> Self {
        Self {
            devices: devices.into(),
            ..self
        }
    }

    /// One of the common optimisers. The default is `Method::Momentum`.
    pub fn method(self, method: Method) -> Self {
        Self {
            optimizer: method.into(),
            ..self
        }
    }

    /// Any optimiser, which `build` makes from each step's numbers. A checkpoint resumes only with
    /// an optimiser of the same `name`.
    ///
    /// ```
    /// use traxel::optim::{self, ClipByNorm};
    /// use traxel::trainer::TrainOptions;
    ///
    /// let options = TrainOptions::new().optimizer("clipped-adam", |numbers| {
    ///     (ClipByNorm::new(1.0), optim::adam(numbers.learning_rate.clone()))
    /// });
    /// assert_eq!(options.settings()["optimizer"], "clipped-adam");
    /// ```
    pub fn optimizer<O: Optimizer>(
        self,
        name: &str,
        build: impl Fn(&Hyperparameters) -> O + Send + Sync + 'static,
    ) -> Self {
        Self {
            optimizer: NamedOptimizer::new(name, build),
            ..self
        }
    }

    /// The number of devices on all hosts together.
    pub(super) fn workers(&self) -> usize {
        self.devices.len() * self.hosts.count()
    }

    /// Each device's examples in a step.
    pub(super) fn share(&self) -> usize {
        self.batch / self.workers()
    }

    /// The epochs between the stairs of [`RateSchedule::Step`].
    pub(super) fn stair(&self) -> usize {
        self.epochs.saturating_mul(3) / 10
    }
}
