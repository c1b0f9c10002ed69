//! Tiny models in folders, as transformers would save them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::sync::LazyLock;

use serde_json::{Map, Value, from_value, json};
use tempfile::TempDir;
use traxel::{Step, Tensor, weights};

use crate::made_up::made_up;

pub static TINY: LazyLock<Value> = LazyLock::new(|| include_str!("tiny.json").parse().unwrap());

pub const VOCABULARY: usize = 97;
pub const NEW_TOKENS: usize = 12;
/// Its tokens are the printable characters of ASCII, and then these two.
pub const START: u32 = 95;
pub const END: u32 = 96;

pub fn tokens(length: usize) -> Vec<u32> {
    Vec::from_iter((0..length).map(|n| ((n * n + length) % VOCABULARY) as u32))
}

pub fn tensors(case: &Value) -> BTreeMap<String, Tensor> {
    let shapes: BTreeMap<String, Vec<usize>> = from_value(case["shapes"].clone()).unwrap();
    let leaf = |(name, shape): (String, Vec<usize>)| {
        let values = made_up(&name, &shape).to_vec::<f32>().unwrap();
        let scaled = Vec::from_iter(values.iter().map(|it| it * shape.len() as f32));
        (name, Tensor::new(&scaled, shape))
    };
    shapes.into_iter().map(leaf).collect()
}

/// A folder with a recorded model, and these changes to its config.
pub fn folder(case: &Value, changes: Value) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut config = case["config"].as_object().unwrap().clone();
    config.extend(changes.as_object().unwrap().clone());
    write(&folder, "config.json", config.into());
    weights::save(&tensors(case), folder.path().join("model.safetensors")).unwrap();
    folder
}

pub fn decoder_folder(name: &str, changes: Value) -> TempDir {
    folder(&TINY["decoders"][name], changes)
}

/// What transformers generates after `tokens(length)`.
pub fn generated(name: &str, length: usize) -> Vec<u32> {
    from_value(TINY["decoders"][name]["generated"][length.to_string()].clone()).unwrap()
}

pub fn write(folder: &TempDir, name: &str, json: Value) {
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, json.to_string()).unwrap();
}

/// The text of tokens that are characters.
pub fn text_of(tokens: &[u32]) -> String {
    let characters = tokens.iter().filter(|&&token| token < START);
    String::from_iter(characters.map(|&token| char::from(b' ' + token as u8)))
}

/// A special token, as `tokenizer.json` lists it.
pub fn special(id: u32, content: &str) -> Value {
    json!({
        "id": id,
        "content": content,
        "special": true,
        "single_word": false,
        "lstrip": false,
        "rstrip": false,
        "normalized": false,
    })
}

/// Gives a model a tokenizer of single characters, and a chat template.
pub fn add_tokenizer(folder: &TempDir) {
    let characters = (0..START).map(|token| (text_of(&[token]), json!(token)));
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": [special(START, "<s>"), special(END, "</s>")],
        "truncation": { "max_length": 2, "strategy": "LongestFirst", "stride": 0 },
        "model": { "type": "BPE", "vocab": Map::from_iter(characters), "merges": [] },
        "decoder": { "type": "Fuse" },
    });
    write(folder, "tokenizer.json", tokenizer);
    let template = concat!(
        "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}",
        "{% if add_generation_prompt %}a:{% endif %}",
    );
    let settings = json!({ "eos_token": "</s>", "chat_template": template });
    write(folder, "tokenizer_config.json", settings);
}

/// Every `step`th element of `actual` is within `tolerance` of the largest of `expected`.
#[track_caller]
pub fn assert_sample(actual: &Tensor, step: usize, expected: &Value, tolerance: f32, name: &str) {
    let actual = actual.flatten(0).slice(0, Step(.., step as isize));
    let actual = actual.to_vec::<f32>().unwrap();
    let expected: Vec<f32> = from_value(expected.clone()).unwrap();
    assert_eq!(actual.len(), expected.len(), "{name}");
    let room = tolerance * expected.iter().fold(0f32, |most, it| most.max(it.abs()));
    for (actual, expected) in actual.iter().zip(&expected) {
        let is_close = (actual - expected).abs() <= room;
        assert!(is_close, "{name}: {actual} is not {expected}");
    }
}

#[track_caller]
pub fn assert_refused<T: Debug>(outcome: traxel::Result<T>, part: &str) {
    let error = outcome.map(drop).expect_err(part).to_string();
    assert!(error.contains(part), "`{part}` is not in: {error}");
}
