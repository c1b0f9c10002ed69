//! Training, from the library and from the command line. `TRAXEL_DRIVER` picks the driver.

mod against_jax;
mod bad_input;
mod bench;
mod cache;
mod classify;
mod command;
mod command_line;
mod common;
mod explain;
mod fuzz;
mod hosts;
mod hub;
mod layers;
mod models;
mod optimizers;
mod own_files;
mod parallel;
mod programs;
mod released;
mod runs;
mod trace;
mod trainer;
mod weights;
