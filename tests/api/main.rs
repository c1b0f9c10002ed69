//! The transforms, through the public API and on a real driver.

mod accuracy;
mod build;
mod callbacks;
mod calls;
mod checks;
mod common;
mod control;
mod custom;
mod derivatives;
mod digits;
mod eager;
mod explain;
mod export;
mod extremes;
mod factorisations;
mod host;
mod jit;
mod memory;
mod mistakes;
mod ntk;
mod numpy;
mod own_layers;
mod pmap;
mod precision;
mod reported;
mod robustness;
mod samplers;
mod scalars;
mod science;
#[cfg(not(feature = "xla-rs"))]
mod sharding;
mod source;
mod stacked_layers;
mod stacks;
mod trees;
mod vmap;
