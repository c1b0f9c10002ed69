//! The parts of neural networks: activations, softmax, convolutions and pools.
//!
//! Activations follow `jax.nn` and convolutions `jax.lax`. Images are NHWC and kernels HWIO
//! unless the options give another layout.

mod activations;
pub(crate) mod attention;
mod classes;
mod conv;
mod pool;
mod sliding;

pub use activations::*;
pub(crate) use attention::attend;
pub use classes::{log_softmax, one_hot, softmax};
pub use conv::{ConvOptions, conv, conv_transpose};
pub use pool::{PoolOptions, avg_pool, max_pool};
pub use sliding::{Padding, PerAxis};
