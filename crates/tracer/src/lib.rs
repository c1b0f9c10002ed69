//! Tensors, and the transforms that trace functions over them.
//!
//! An op on a [`Tensor`] runs at once, unless a transform is tracing on this thread: then it adds
//! an instruction to that trace. `transforms` wraps the IR rewrites for trees of tensors, and
//! `run` takes finished programs to the device. The stable API is the `traxel` crate.

mod convert;
pub mod fft;
pub mod linalg;
pub mod nn;
mod ops;
mod print;
mod quantized;
pub mod random;
mod run;
mod shape;
pub mod sharding;
pub mod stats;
mod tensor;
mod trace;
mod transforms;
pub mod tree;

pub use nn::attention::{attention, attention_with};
pub use nn::attention_options::AttentionOptions;
pub use ops::*;
pub use quantized::{Quantization, Quantized};
pub use run::{Backend, Config, Profiler, backend, configure};
#[doc(hidden)]
pub use run::{Loaded, Portable, PortableModule, Replay, job, reported};
pub use shape::Shape;
pub use sharding::device_put;
pub use tensor::Tensor;
#[doc(hidden)]
pub use trace::node;
pub use trace::{layer, planning_for, scope, with_precision};
pub use transforms::*;
pub use traxel_compiler::explain::{
    CollectiveCost, Explanation, LineCost, LiveBuffer, ShardedArray,
};
pub use traxel_derive::Tree;
#[doc(hidden)]
pub use traxel_ir::Message;
pub use traxel_ir::{Complex, DType, Element, Error, ErrorKind, Precision, Result};
pub use traxel_lowering::Kernels;
pub use traxel_runtime::{DeviceInfo, DeviceOp, Driver, Gpu, Platform, launches};
pub use tree::{Static, Tree};
