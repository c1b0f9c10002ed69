//! Input pipelines, data parallelism, and the image trainer that is built on both.

pub mod input;
pub mod parallel;
pub mod train;
