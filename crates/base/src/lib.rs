//! What all of traxel's crates share: the one error type, element types, and the few things that
//! they ask of the operating system.
//!
//! This crate is internal: the stable API is the `traxel` crate.

mod dtype;
mod error;
pub mod files;
mod home;
pub mod memory;
pub mod settings;
mod source;
mod text;
mod variables;

pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use home::home;
pub use source::Source;
pub use text::{notice, printable, show_bytes};
pub use variables::{Variable, foreign_variable};
