//! Data-parallel training: each device takes a share of the batch, and their gradients make one
//! update, on one host or on several.
//!
//! Describe a step as a [`Problem`], say who works on it with a [`Team`], and run it with
//! [`DataParallel`]. The [`Trainer`](crate::train::Trainer) is built on these.

mod data_parallel;
mod hosts;
mod launcher;
#[cfg(feature = "mpi")]
mod mpi;
mod problem;
mod server;
mod slices;
mod team;

pub use data_parallel::DataParallel;
pub use hosts::Hosts;
pub(crate) use launcher::{Launcher, OnCompiled};
pub(crate) use problem::Slots;
pub use problem::{Problem, State};
pub use team::{Placed, Team, VariableUpdate};
