//! What can be known of a GPU with none there.
//!
//! Some tests read what XLA's compiler for CUDA makes of traxel's programs. That is a download of
//! 230 MB, so they run only with `cargo test --test gpu -- --ignored`. The others use a made-up
//! machine.

mod attention;
mod common;
mod forms;
mod launching;
mod libraries;
mod machine;
mod meshes;
#[cfg(feature = "mpi")]
mod ranks;

mod starting;
mod steps;
