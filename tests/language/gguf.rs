//! GGUF files, against what scripts/peers/write_gguf_cases.py recorded.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;
use traxel::language::{Decoder, GenerateOptions, LanguageModel, Message, Tokenizer};
use traxel::{Tensor, jit, tree};
use traxel_files::gguf::{Gguf, Weight};

use crate::common::*;

fn path(name: &str) -> PathBuf {
    format!(
        "{}/tests/language/gguf/{name}.gguf",
        env!("CARGO_MANIFEST_DIR")
    )
    .into()
}

fn recorded() -> Value {
    include_str!("gguf/transformers.json").parse().unwrap()
}

#[test]
fn every_type_of_block_has_the_weights_that_ggml_gives_it() {
    let mut file = Gguf::open(&path("blocks")).unwrap();
    // A K type's scale is a product, which is rounded to f16.
    let exact = ["Q4_0", "Q5_0", "Q8_0"].map(|name| (name, 0.0));
    let rounded = ["Q4_1", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"].map(|it| (it, 1e-3));
    for (name, tolerance) in exact.into_iter().chain(rounded) {
        let both = [name.into(), format!("{name} floats")];
        let [Weight::Quantized(matrix), Weight::Floats(floats)] =
            both.map(|name| file.read(&name, &|row| 1 - row).unwrap())
        else {
            panic!("{name} is of another kind");
        };
        let expected = json!(floats.to_vec::<f32>().unwrap());
        assert_sample(&matrix.dequantize().t(), 1, &expected, tolerance, name);
    }
}

#[test]
fn a_model_has_the_logits_and_the_tokens_that_transformers_gives_it() {
    let recorded = recorded();
    let text = recorded["text"].as_str().unwrap();
    for (name, case) in recorded["models"].as_object().unwrap() {
        let decoder = Decoder::load(path(name)).unwrap();
        assert!(decoder.layers[0].self_attn.query.quantized.is_some());
        // So it can run beside a batch that is on any mesh.
        let leaves = tree::leaves(&decoder);
        assert!(leaves.iter().all(|it| it.sharding().is_none()));
        let logits = jit(|tokens| decoder.logits(&tokens));
        let logits = logits.call(Tensor::new(&tokens(40), [1, 40])).unwrap();
        // The offsets of Q4_1 and Q5_1 are rounded to f16.
        assert_sample(&logits, 211, &case["logits"], 2e-3, name);

        let tokenizer = Tokenizer::load(path(name)).unwrap();
        let bare = tokenizer.encode_bare(text).unwrap();
        assert_eq!(json!(bare), case["tokens"], "{name}");
        let start: &[u32] = if name == "llama" { &[1] } else { &[] };
        let whole = tokenizer.encode(text).unwrap();
        assert_eq!(whole, [start, &bare].concat());
        assert_eq!(tokenizer.decode(&whole).unwrap(), text);
    }
}

#[test]
fn a_file_brings_its_chat_template_and_its_end_token() {
    let model = LanguageModel::load(path("qwen2")).unwrap();
    let tokens = model.tokenizer().encode_chat(&[Message::user("at")]);
    assert_eq!(tokens.unwrap(), [256, 262]);
    let options = GenerateOptions::load(path("qwen2")).unwrap();
    assert_eq!(options, GenerateOptions::new().top_k(50).end_tokens([262]));
}

#[test]
fn a_file_whose_tensors_would_not_fit_in_memory_is_refused() {
    let file = Gguf::open(&path("llama")).unwrap();
    file.check(&|_, _| 1 << 10).unwrap();
    assert_refused(file.check(&|_, _| 1 << 50), "is too large");
}

#[test]
fn a_damaged_or_unknown_file_is_refused() {
    let whole = fs::read(path("llama")).unwrap();
    let folder = TempDir::new().unwrap();
    let copy = folder.path().join("model.gguf");
    let load = |bytes: &[u8]| {
        fs::write(&copy, bytes).unwrap();
        Decoder::load(&copy)
    };
    for length in (4..whole.len() - 32).step_by(401) {
        assert_refused(load(&whole[..length]), "is not a whole GGUF file");
    }
    // It overwrites the bytes that start so far after a text.
    let changed = |text: &str, skip: usize, bytes: &[u8]| {
        let found = whole
            .windows(text.len())
            .position(|it| it == text.as_bytes());
        let mut changed = whole.clone();
        changed[found.unwrap() + text.len() + skip..][..bytes.len()].copy_from_slice(bytes);
        load(&changed)
    };
    let cases: [(&str, usize, &[u8], &str); 8] = [
        ("GGUF", 0, &[9], "its version is 9"),
        ("GGUF", 4, &[255; 8], "too many values"),
        (
            "general.architecture",
            12,
            b"mamba",
            "`general.architecture` is \"mamba\"",
        ),
        (
            "general.architecture",
            4,
            &[255; 8],
            "is not a whole GGUF file",
        ),
        (
            "llama.block_count",
            4,
            &[2],
            "`blk.1.attn_norm.weight` is missing",
        ),
        (
            "llama.feed_forward_length",
            4,
            &[64],
            "is [32, 32], and not [64, 32]",
        ),
        ("blk.0.attn_q.weight", 20, &[23], "GGML's type 23"),
        ("blk.0.attn_q.weight", 24, &[255; 8], "lies past its end"),
    ];
    for (text, skip, bytes, part) in cases {
        assert_refused(changed(text, skip, bytes), part);
    }
    // Its first key is longer than any header may be.
    fs::write(&copy, [&whole[..24], &[255; 8]].concat()).unwrap();
    let file = fs::File::options().write(true).open(&copy).unwrap();
    file.set_len(101 << 20).unwrap();
    assert_refused(Decoder::load(&copy), "past the limit of 100 MiB");
}
