//! Text in and out of the models, by their own tokenizers and chat templates.

mod chat;
mod detokenizer;
mod embedder;
mod json;
mod model;
mod pooling;
mod template;
mod tokenizer;

pub use chat::{Chat, Message};
pub use embedder::Embedder;
pub use model::{LanguageModel, Pieces, Prompt};
pub use tokenizer::Tokenizer;
