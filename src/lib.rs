#![doc = include_str!("../README.md")]

pub use traxel_tracer::*;

#[doc(inline)]
pub use traxel_data as data;
#[doc(inline)]
pub use traxel_models as models;
#[doc(inline)]
pub use traxel_models::{Exported, npy};

/// The manual's examples, so that `cargo test` runs them.
#[cfg(doctest)]
#[doc = concat!(include_str!("../docs/guide.md"), include_str!("../docs/scaling.md"), include_str!("../docs/training.md"))]
#[doc = concat!(include_str!("../docs/tensors.md"), include_str!("../docs/transforms.md"), include_str!("../docs/profiling.md"))]
#[doc = include_str!("../docs/gpu.md")]
struct Manual;
