//! The trainer of image classifiers.
//!
//! A [`Learner`] has the compiled programs and the weights, and a [`Trainer`] gives it a data set.
//! Both are ordinary uses of `shard_map`, `optim` and `Checkpoint`.

mod augment;
mod auto_l2;
mod learner;
mod loss;
mod optimizer;
mod options;
mod programs;
mod recipe;
mod reports;
mod resume;
mod server;
mod settings;
mod state;
mod step;
mod trainer;
mod workers;

pub use auto_l2::AutoL2;
pub use learner::Learner;
pub use loss::Loss;
pub use optimizer::{Hyperparameters, Method};
pub use options::{Mode, RateSchedule, TrainOptions, VariableUpdate};
pub use reports::{Epoch, Measurement, Metrics};
pub use resume::TrainerState;
pub use trainer::Trainer;
