//! From a traced program to an HLO module: where it runs, the order of all passes, and its cost.
//!
//! A [`Plan`] is a program with its placement, and a [`Target`] is all that is known of the
//! machine. This crate reads no globals and does no I/O. It is internal: the stable API is the
//! `traxel` crate.

pub mod explain;
mod passes;
mod placement;
mod plan;
mod portable;
mod region;

pub use passes::{Lowered, Target, rewriting};
pub use placement::{Form, Mapping, Placement};
pub use plan::Plan;
pub use portable::{PortableModule, portable};
