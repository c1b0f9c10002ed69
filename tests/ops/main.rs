//! Every public op, through the `traxel` crate and XLA, against recorded answers from JAX.

mod case;
mod coverage;
mod errors;
mod families;
mod recorded;
mod second_order;
