//! ONNX models as ordinary traced functions.
//!
//! `file` reads a model's structure, `link` resolves its names and functions, and `shapes` finds
//! which values decide a shape. A call then `replay`s the graph through `Tensor` ops, by the table
//! in `ops`. This crate is internal: the stable API is the `traxel` crate.

mod call;
mod file;
mod graph;
mod inputs;
mod link;
mod model;
mod ops;
mod refusals;
mod replay;
mod shapes;
mod stabilise;
mod weights;

pub use inputs::{Input, Size};
pub use model::Model;
