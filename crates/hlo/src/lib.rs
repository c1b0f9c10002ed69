//! The protobuf messages of XLA, with the fields that traxel writes or reads.
//!
//! Lowering writes a module with them, the runtime checks it and passes its options, and `explain`
//! reads what XLA has made of it. They are declared here so that building needs no `protoc`.
//!
//! Decoding drops any field that is not declared. So a module from XLA can be read, but cannot be
//! encoded again and handed back.

#![allow(
    missing_docs,
    reason = "the names are XLA's, and its .proto files say what they mean"
)]

mod compile_options;
mod data;
mod element_types;
mod module;
mod profile;
mod queries;
mod sharding;

pub use compile_options::*;
pub use data::*;
pub use element_types::{TUPLE, dtype_of, primitive_type, type_name};
pub use module::*;
pub use profile::*;
pub use prost::Message;
pub use sharding::OpSharding;
