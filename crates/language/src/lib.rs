//! Language models that load from transformers' files: a decoder, an encoder, and generation.

#![warn(missing_debug_implementations)]

mod config;
mod decoder;
mod encoder;
mod experts;
mod feed_forward;
mod files;
mod generate;
mod gguf;
mod source;
#[cfg(feature = "text")]
mod text;

pub use decoder::{Block, Decoder, Norm};
pub use encoder::{Encoder, EncoderBlock};
pub use experts::Experts;
pub use feed_forward::{Activation, FeedForward, Mlp};
pub use generate::{GenerateOptions, Generator, Steps};
pub use source::LoadOptions;
#[cfg(feature = "text")]
pub use text::{Chat, Embedder, LanguageModel, Message, Pieces, Prompt, Tokenizer};

use traxel_tracer::{Error, ErrorKind, Tensor};

/// An error in a file or in a prompt. What it quotes cannot steer a terminal.
fn bad_input(title: impl AsRef<str>, help: impl Into<String>) -> Error {
    Error::new(ErrorKind::Input, traxel_data::printable(title.as_ref())).help(help)
}

/// A failed tensor, unless `tokens` are integers `[batch, positions]` with at most so many
/// positions.
#[track_caller]
fn misfit(tokens: &Tensor, most: usize) -> Option<Tensor> {
    let (problem, help) = match tokens.shape()[..] {
        [_, length] if tokens.dtype().is_integer() && length <= most => return None,
        [_, length] if tokens.dtype().is_integer() => (
            format!("the model has {most} positions, and the rows have {length} tokens"),
            "cut the text into shorter rows",
        ),
        _ => (
            format!(
                "{}{:?} are no rows of tokens",
                tokens.dtype(),
                tokens.shape()
            ),
            "give integers of the shape `[batch, positions]`",
        ),
    };
    Some(tokens.fail(Error::new(ErrorKind::Type, problem).help(help)))
}
