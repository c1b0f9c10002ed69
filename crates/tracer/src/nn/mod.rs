//! The parts of neural networks: activations, softmax, convolutions, pools and resizing.
//!
//! Activations follow `jax.nn` and convolutions `jax.lax`. Images are NHWC and kernels HWIO
//! unless the options give another layout.

mod activations;
pub(crate) mod attention;
pub(crate) mod attention_options;
mod classes;
mod conv;
mod found_attention;
mod grid_sample;
mod interpolation;
mod pool;
mod ragged;
mod resize;
mod sliding;

pub use activations::*;
pub(crate) use attention::attend;
pub use classes::{log_softmax, one_hot, softmax};
pub use conv::{ConvOptions, conv, conv_transpose};
#[doc(hidden)]
pub use found_attention::matmul_or_attention;
pub(crate) use found_attention::written_attention;
pub use grid_sample::{GridPadding, GridSampleOptions, grid_sample};
pub use interpolation::Interpolation;
pub use pool::{PoolOptions, avg_pool, max_pool};
pub use ragged::ragged_matmul;
#[doc(hidden)]
pub use resize::Resampling;
pub use resize::{ResizeOptions, resize};
pub use sliding::{Padding, PerAxis};
