//! The typed SSA form that traxel traces into, rewrites and lowers.
//!
//! This crate does no I/O and knows nothing of XLA. It is internal: the stable API is the
//! `traxel` crate.

mod builder;
mod dtype;
mod emit;
mod infer;
mod interpret;
mod literal;
mod mesh;
mod op;
mod print;
mod program;
mod simplify;
#[cfg(feature = "testing")]
pub mod testing;
mod types;
mod verify;
#[cfg(test)]
mod verify_tests;

pub use builder::Builder;
pub use dtype::{Element, Scalar};
pub use infer::infer;
pub use interpret::{interpret, interpret_replicas};
pub use literal::Literal;
pub use mesh::{HOSTS, IntoSpec, Mesh, Names, Sharding, SpecAxis};
pub use num_complex::Complex;
pub use op::*;
pub use program::{Instruction, Program, Var, Vars};
pub use simplify::{inline_calls, prune, remove_dead_code, simplify, strip};
pub use traxel_base::{DType, Error, ErrorKind, Result, Source};
pub use types::{Dims, Type, dims_except, show_dims};
pub use verify::verify;
