//! Differentiation, vectorisation and replication, each a rewrite from program to program.
//!
//! They compose because each gives ordinary IR. This crate is internal: the stable API is the
//! `traxel` crate.

mod blocks;
mod checks;
mod exchange;
mod flags;
mod hoist;
mod jvp;
mod nans;
mod partition;
mod ragged;
mod replicate;
mod rows;
mod split;
mod tiles;
mod transpose;
mod vjp;
mod vmap;

pub use blocks::{constraint, shard_map};
pub use checks::checks_as_results;
pub use exchange::{Link, Transfer, exchange, hosts_in};
pub use hoist::hoist_products;
pub use jvp::jvp;
pub use nans::check_nans;
pub use partition::{crosses_hosts, mesh_of, on_rows, partition};
pub use ragged::ragged_call;
pub use replicate::{replicate, width};
pub use split::without_effects;
pub use vjp::{Vjp, vjp};
pub use vmap::vmap;
