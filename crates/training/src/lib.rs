//! Input pipelines, and the trainer of image classifiers.

pub mod input;
pub mod train;
