//! Tests of `jvp` and `vjp`, against finite differences of the reference interpreter.

mod check;
mod control;
mod custom;
mod errors;
mod forms;
mod kinks;
mod ops;
mod random;
mod residuals;
mod snapshots;
