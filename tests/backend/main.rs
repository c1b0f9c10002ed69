//! Lowered programs against XLA itself: what it computes, and what its own parser reads.

mod callbacks;
#[path = "../../crates/lowering/tests/lowering/cases/mod.rs"]
mod cases;
mod collectives;
mod device;
mod fused;
mod kernels;
mod large;
mod modules;
mod ops;
#[cfg(feature = "xla-rs")]
mod parser;
mod ragged;
mod random;
mod traced;
mod workarounds;
