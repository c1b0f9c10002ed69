//! The transforms, through the public API and on a real driver.

mod accuracy;
mod callbacks;
mod calls;
mod common;
mod control;
mod custom;
mod derivatives;
mod eager;
mod explain;
mod export;
mod host;
mod jit;
mod kernels;
mod memory;
mod mistakes;
mod numpy;
mod pmap;
mod precision;
mod reported;
mod robustness;
mod scalars;
mod science;
#[cfg(not(feature = "xla-rs"))]
mod sharding;
mod stacks;
mod trees;
mod vmap;
