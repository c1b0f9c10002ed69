//! `vmap` and `replicate`, judged by loops over the reference interpreter.

mod collectives;
mod control;
mod ops;
mod random;
mod replicas;
mod rules;
mod snapshots;
mod stacks;
mod support;
