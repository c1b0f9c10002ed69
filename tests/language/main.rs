//! Language models, against what scripts/peers/write_language.py recorded from transformers.

mod command;
mod common;
mod configs;
mod families;
mod generation;
mod gguf;
#[path = "../train/made_up.rs"]
mod made_up;
mod pretrained;
mod quantized;
mod text;
