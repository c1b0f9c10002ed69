//! Lowering without XLA: the text that it gives, what its passes preserve, and what it refuses.

mod cases;
mod loops;
mod modules;
mod passes;
mod refusals;
mod snapshots;
