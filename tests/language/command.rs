//! `traxel generate`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use traxel::{DType, Tensor, weights};

use crate::common::*;

/// Its exit status, stdout and stderr.
fn generate(folder: &TempDir, flags: &[&str], stdin: &[u8]) -> (i32, String, String) {
    let input = folder.path().join("stdin");
    fs::write(&input, stdin).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_traxel"))
        .args(["generate", "--tokens=12", "--weights"])
        .arg(folder.path())
        .args(flags)
        .stdin(fs::File::open(input).unwrap())
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

fn llama() -> TempDir {
    let folder = decoder_folder("llama", json!({}));
    add_tokenizer(&folder);
    folder
}

fn events(stdout: &str) -> Vec<Value> {
    Vec::from_iter(stdout.lines().map(|line| line.parse().unwrap()))
}

#[test]
fn a_prompt_is_continued_as_text_or_as_json() {
    let folder = llama();
    let prompt = text_of(&tokens(3));
    let text = text_of(&generated("llama", 3));
    let (status, stdout, stderr) = generate(&folder, &[&prompt], b"");
    assert_eq!(
        (status, stdout),
        (0, format!("{prompt}{text}\n")),
        "{stderr}"
    );
    assert!(stderr.contains("[3 tokens read in"), "{stderr}");

    let lines = format!("\u{feff}{prompt}\r\n\r\n{prompt}");
    let results = events(&generate(&folder, &["--json"], lines.as_bytes()).1);
    assert_eq!(results.len(), 2);
    for result in results {
        assert_eq!([&result["event"], &result["text"]], ["result", &text]);
        assert_eq!([&result["prompt_tokens"], &result["tokens"]], [3, 12]);
        assert!(result["tokens_per_second"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn top_k_makes_a_greedy_model_draw() {
    let folder = llama();
    let text = |flags: &[&str]| generate(&folder, flags, b"a").1;
    assert_eq!(
        text(&["--top-k=90"]),
        text(&["--top-k=90", "--temperature=1"])
    );
    assert_ne!(text(&["--top-k=90"]), text(&[]));
}

#[test]
fn the_lines_of_a_chat_are_one_conversation() {
    let flags = ["--chat", "--system=Be", "--json"];
    let results = events(&generate(&llama(), &flags, b"Hi\nSo?\n").1);
    let first = "s:Be|u:Hi|a:".len();
    assert_eq!(results[0]["prompt_tokens"], first);
    assert!(results[1]["reused_tokens"].as_u64().unwrap() >= first as u64);
}

/// Only a feature that is far below its neighbour has a weight, so rounding leaves all logits 0.
#[test]
fn the_flag_for_precision_stops_the_rounding_of_activations() {
    let folder = llama();
    let mut all = tensors(&TINY["decoders"]["llama"]);
    let scales = Tensor::ones([48], DType::F32).at(0).set(1e7);
    let head = Tensor::zeros([VOCABULARY, 48], DType::F32);
    let head = head.at((1, 1)).set(1).at((2, 1)).set(-1);
    all.insert("model.norm.weight".into(), scales);
    all.insert("lm_head.weight".into(), head);
    weights::save(&all, folder.path().join("model.safetensors")).unwrap();
    let first = |flags: &[&str]| {
        let flags = [&["--quantize=int8"], flags].concat();
        let stdout = generate(&folder, &flags, b"abc").1;
        stdout["abc".len()..][..1].to_owned()
    };
    assert_eq!(first(&[]), text_of(&[0]));
    assert!(text_of(&[1, 2]).contains(&first(&["--precision=f32"])));
}

#[test]
fn a_model_that_would_not_fit_is_refused_by_its_header() {
    let folder = llama();
    let mut config = TINY["decoders"]["llama"]["config"].clone();
    config["vocab_size"] = json!(50_000);
    write(&folder, "config.json", config);
    let mut all = tensors(&TINY["decoders"]["llama"]);
    for name in ["model.embed_tokens.weight", "lm_head.weight"] {
        all.insert(name.into(), Tensor::zeros([50_000, 48], DType::F32));
    }
    weights::save(&all, folder.path().join("model.safetensors")).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_traxel"))
        .args(["generate", "a", "--weights"])
        .arg(folder.path())
        .env("TRAXEL_MEMORY_LIMIT", "17000000")
        .output()
        .unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    assert!(stderr.contains("is too large: reading it"), "{stderr}");
}

#[test]
fn bad_flags_and_prompts_exit_with_2() {
    let folder = llama();
    let cases: [(&[&str], &[u8], &str); 6] = [
        (&["--top-p=0", "a"], b"", "at most 1"),
        (&["--temperature=-1", "a"], b"", "at least 0"),
        (&["--devices=2", "a"], b"", "one device"),
        (
            &["--adapters=none.safetensors", "a"],
            b"",
            "none.safetensors",
        ),
        (&[""], b"", "a prompt is empty"),
        (&[], b"\xff\xfea\0", "not UTF-8"),
    ];
    for (flags, stdin, part) in cases {
        let (status, stdout, stderr) = generate(&folder, flags, stdin);
        assert_eq!((status, stdout.as_str()), (2, ""), "{stderr}");
        assert!(stderr.contains(part), "{stderr}");
    }
}
