//! The trainer of image classifiers.
//!
//! A [`Plan`] makes its programs from shapes alone.
//! A [`Learner`] gives those programs weights, and a [`Trainer`] gives it data.

mod augment;
mod auto_l2;
mod learner;
mod options;
mod plan;
mod recipe;
mod reports;
mod resume;
mod settings;
mod trainer;

pub use auto_l2::AutoL2;
pub use learner::Learner;
pub use options::{Method, Mode, RateSchedule, TrainOptions};
pub use plan::{Part, Plan, Stage};
pub use reports::{Epoch, Measurement, Metrics};
pub use trainer::Trainer;
