//! A GGUF file's vocabulary, as a `tokenizer.json` and a `tokenizer_config.json`.

use std::collections::HashSet;

use serde_json::{Map, Value, json};
use traxel_files::gguf::Gguf;
use traxel_tracer::Result;

use super::metadata;
use crate::config::Config;

/// The kinds of token that are matched before a text is split, of which all but the last are left
/// out of a decoded text.
const UNKNOWN: i64 = 2;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;

/// How a text is split before its bytes are merged.
#[derive(Clone, Copy, PartialEq)]
enum Splitting {
    Gpt2,
    Llama3,
    Qwen2,
    SmolLm,
}

const SPLITTINGS: &[(&str, Splitting)] = &[
    ("deepseek-r1-qwen", Splitting::Qwen2),
    ("gpt-2", Splitting::Gpt2),
    ("llama-bpe", Splitting::Llama3),
    ("qwen2", Splitting::Qwen2),
    ("smollm", Splitting::SmolLm),
];

fn key(name: &str) -> String {
    format!("tokenizer.ggml.{name}")
}

/// The token whose number is under a key, with that number.
fn named<'a>(own: &Config, tokens: &'a [String], name: &str) -> Result<Option<(usize, &'a str)>> {
    let key = key(&format!("{name}_token_id"));
    let Some(id) = own.get::<usize>(&key)? else {
        return Ok(None);
    };
    let token = tokens
        .get(id)
        .ok_or_else(|| own.refusal(&key, "it must be a token's number"))?;
    Ok(Some((id, token)))
}

pub(super) fn settings(file: &Gguf) -> Result<Value> {
    let own = metadata(file, &["tokenizer."]);
    let tokens: Vec<String> = own.required(&key("tokens"))?;
    let text = |name| Ok(named(&own, &tokens, name)?.map(|(_, token)| token));
    let [start, end]: [Result<_>; 2] = ["bos", "eos"].map(text);
    Ok(json!({
        "chat_template": own.get::<String>("tokenizer.chat_template")?,
        "bos_token": start?,
        "eos_token": end?,
    }))
}

pub(super) fn tokenizer(file: &Gguf) -> Result<Value> {
    let own = metadata(file, &["tokenizer.ggml."]);
    let is_of_bytes = own.choice(&key("model"), &[("gpt2", true), ("llama", false)])?;
    let tokens: Vec<String> = own.required(&key("tokens"))?;
    let (mut tokenizer, usually_starts) = match is_of_bytes {
        true => {
            let splitting = own.choice(&key("pre"), SPLITTINGS)?;
            (of_bytes(&own, splitting)?, splitting == Splitting::Llama3)
        }
        false => (of_pieces(&own, &tokens)?, true),
    };
    let numbered = tokens.iter().enumerate();
    let vocabulary = Map::from_iter(numbered.map(|(id, token)| (token.clone(), id.into())));
    tokenizer["model"]["vocab"] = vocabulary.into();

    let kinds: Vec<i64> = own.get(&key("token_type"))?.unwrap_or_default();
    let mut added = Vec::new();
    for (id, (token, kind)) in tokens.iter().zip(kinds).enumerate() {
        if let UNKNOWN | CONTROL | USER_DEFINED = kind {
            added.push(json!({
                "id": id,
                "content": token,
                "special": kind != USER_DEFINED,
                "single_word": false,
                "lstrip": false,
                "rstrip": false,
                "normalized": false,
            }));
        }
    }
    tokenizer["added_tokens"] = added.into();

    own.refuse_others(
        json!({ key("add_eos_token"): false }),
        "a prompt cannot end its text",
    )?;
    let starts = own.get(&key("add_bos_token"))?.unwrap_or(usually_starts);
    if let Some((id, token)) = named(&own, &tokens, "bos")?.filter(|_| starts) {
        let start = json!({ "SpecialToken": { "id": token, "type_id": 0 } });
        let [first, second] =
            ["A", "B"].map(|id| json!({ "Sequence": { "id": id, "type_id": 0 } }));
        tokenizer["post_processor"] = json!({
            "type": "TemplateProcessing",
            "single": [start, first],
            "pair": [start, first, second],
            "special_tokens": { token: { "id": token, "ids": [id], "tokens": [token] } },
        });
    }
    Ok(tokenizer)
}

/// Byte-level BPE.
fn of_bytes(own: &Config, splitting: Splitting) -> Result<Value> {
    let bytes = |splits: bool| {
        json!({
            "type": "ByteLevel",
            "add_prefix_space": false,
            "trim_offsets": false,
            "use_regex": splits,
        })
    };
    let words = |digits: usize| {
        let kinds = [
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",
            r"[^\r\n\p{L}\p{N}]?\p{L}+",
            &format!(r"\p{{N}}{{1,{digits}}}"),
            r" ?[^\s\p{L}\p{N}]+[\r\n]*",
            r"\s*[\r\n]+",
            r"\s+(?!\S)",
            r"\s+",
        ];
        let pattern = json!({ "Regex": kinds.join("|") });
        json!({ "type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": false })
    };
    let steps = match splitting {
        Splitting::Gpt2 => json!([bytes(true)]),
        Splitting::Llama3 => json!([words(3), bytes(false)]),
        Splitting::Qwen2 => json!([words(1), bytes(false)]),
        Splitting::SmolLm => json!([{ "type": "Digits", "individual_digits": true }, bytes(true)]),
    };
    Ok(json!({
        "normalizer": (splitting == Splitting::Qwen2).then(|| json!({ "type": "NFC" })),
        "pre_tokenizer": { "type": "Sequence", "pretokenizers": steps },
        "decoder": bytes(true),
        "model": {
            "type": "BPE",
            "merges": own.required::<Vec<String>>(&key("merges"))?,
            "ignore_merges": splitting == Splitting::Llama3,
        },
    }))
}

/// SentencePiece's BPE, which first joins the two pieces that make the best-scored token.
fn of_pieces(own: &Config, tokens: &[String]) -> Result<Value> {
    let scores: Vec<f64> = own.required(&key("scores"))?;
    let known: HashSet<&str> = tokens.iter().map(String::as_str).collect();
    let mut merges = Vec::new();
    for (token, score) in tokens.iter().zip(scores) {
        let halves = token
            .char_indices()
            .skip(1)
            .map(|(at, _)| token.split_at(at));
        let are_known = |(a, b): &(&str, &str)| known.contains(a) && known.contains(b);
        merges.extend(halves.filter(are_known).map(|pair| (score, pair)));
    }
    merges.sort_by(|first, second| second.0.total_cmp(&first.0));

    let replace =
        |old, new| json!({ "type": "Replace", "pattern": { "String": old }, "content": new });
    let mut normalizers = vec![replace(" ", "▁")];
    let mut decoders = vec![
        replace("▁", " "),
        json!({ "type": "ByteFallback" }),
        json!({ "type": "Fuse" }),
    ];
    if own.get(&key("add_space_prefix"))?.unwrap_or(true) {
        normalizers.push(json!({ "type": "Prepend", "prepend": "▁" }));
        decoders.push(json!({ "type": "Strip", "content": " ", "start": 1, "stop": 0 }));
    }
    Ok(json!({
        "normalizer": { "type": "Sequence", "normalizers": normalizers },
        "decoder": { "type": "Sequence", "decoders": decoders },
        "model": {
            "type": "BPE",
            "merges": Vec::from_iter(merges.into_iter().map(|(_, pair)| pair)),
            "byte_fallback": true,
        },
    }))
}
