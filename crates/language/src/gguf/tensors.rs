//! A GGUF file's tensors, under transformers' names and in its order of rows.

use std::collections::BTreeMap;

use traxel_files::gguf::{Gguf, Weight};
use traxel_tracer::{DType, Error, Result};

use crate::config::Config;
use crate::{LoadOptions, bad_input};

pub(crate) const HEAD: &str = "output.weight";
/// What each of the rotary frequencies is divided by.
const STRETCHES: &str = "rope_freqs.weight";
/// The most differences that an error lists.
const LISTED: usize = 20;

/// transformers' parts of names, and llama.cpp's.
const NAMES: [(&str, &str); 14] = [
    ("layers.", "blk."),
    ("embed_tokens", "token_embd"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

fn stored_name(name: &str) -> String {
    if name == "norm.weight" {
        return "output_norm.weight".into();
    }
    let renamed = |name: String, (ours, theirs): &(&str, &str)| name.replace(ours, theirs);
    NAMES.iter().fold(name.into(), renamed)
}

pub(crate) struct Tensors {
    file: Gguf,
    /// A head's size, if the rows of queries and keys have rotary pairs side by side.
    interleaved: Option<usize>,
}

impl Tensors {
    /// Checks that the file has the tensors of these `shapes`, and no others.
    pub fn new(
        file: Gguf,
        config: &Config,
        shapes: BTreeMap<&str, Vec<usize>>,
        options: &LoadOptions,
    ) -> Result<Tensors> {
        let mut stored = file.shapes();
        stored.remove(STRETCHES);
        let mut wrong = Vec::new();
        for (name, shape) in shapes {
            let name = stored_name(name);
            match stored.remove(&*name) {
                Some(found) if found == shape => {}
                Some(found) => wrong.push(format!("`{name}` is {found:?}, and not {shape:?}")),
                None => wrong.push(format!("`{name}` is missing")),
            }
        }
        let extra = |name: &&str| format!("`{}` is not in the model", name.escape_debug());
        wrong.extend(stored.keys().map(extra));
        if !wrong.is_empty() {
            let title = "the GGUF file's tensors do not fit its settings";
            let error = bad_input(title, "load this model from transformers' files");
            return Err(wrong.into_iter().take(LISTED).fold(error, Error::note));
        }
        file.check(&|shape, dtype| options.bytes(shape, dtype))?;
        let is_llama = config.required::<String>("model_type")? == "llama";
        let interleaved = is_llama.then_some(config.count("head_dim")?);
        if interleaved.is_some_and(|size| !size.is_multiple_of(2)) {
            return Err(config.refusal("head_dim", "rotary embeddings need an even size"));
        }
        Ok(Tensors { file, interleaved })
    }

    pub fn read(&mut self, name: &str) -> Result<Weight> {
        let is_rotated = name.contains(".q_proj.") || name.contains(".k_proj.");
        let head_size = self.interleaved.filter(|_| is_rotated);
        let place = |row: usize| match head_size {
            Some(size) => row / size * size + row % 2 * (size / 2) + row % size / 2,
            None => row,
        };
        self.file.read(&stored_name(name), &place)
    }

    /// What each rotary frequency is divided by, if the file says, as Llama 3's do.
    pub fn stretches(&mut self) -> Result<Option<Vec<f32>>> {
        if !self.file.shapes().contains_key(STRETCHES) {
            return Ok(None);
        }
        match self.file.read(STRETCHES, &|row| row)? {
            Weight::Floats(factors) => factors.cast(DType::F32).to_vec().map(Some),
            Weight::Quantized(_) => Err(bad_input(
                format!("`{STRETCHES}` is quantised"),
                "convert the model again",
            )),
        }
    }
}
