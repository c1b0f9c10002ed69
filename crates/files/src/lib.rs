//! What a model keeps on disk: weights, arrays, checkpoints, exported functions and runs' folders.

mod checkpoint;
mod export;
pub mod gguf;
pub mod npy;
pub mod run;
pub mod weights;

pub use checkpoint::Checkpoint;
pub use export::Exported;

use traxel_tracer::{Error, ErrorKind};

/// An error in a file or in a setting. What it quotes cannot steer a terminal.
fn bad_input(title: impl AsRef<str>, help: impl Into<String>) -> Error {
    Error::new(ErrorKind::Input, traxel_data::printable(title.as_ref())).help(help)
}
