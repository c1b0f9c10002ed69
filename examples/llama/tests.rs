//! Against what scripts/peers/write_llama.py recorded from transformers.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, from_value, json};
use tempfile::TempDir;
use traxel::weights;

use super::*;

#[path = "../../tests/train/made_up.rs"]
mod made_up;

fn recorded() -> Value {
    include_str!("transformers.json").parse().unwrap()
}

/// A folder with a tiny model, and these changes to its configuration.
fn tiny(case: &Value, changes: Value) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut config = case["config"].clone();
    config
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let shapes: BTreeMap<String, Vec<usize>> = from_value(case["shapes"].clone()).unwrap();
    let tensors = BTreeMap::from_iter(shapes.into_iter().map(|(name, shape)| {
        let leaf = made_up::made_up(&name, &shape);
        (
            name.clone(),
            if name.contains("proj.weight") {
                leaf * 2.0
            } else {
                leaf
            },
        )
    }));
    weights::save(&tensors, folder.path().join("model.safetensors")).unwrap();
    folder
}

/// Each prompt's next 12 tokens.
fn write(folder: &TempDir, lengths: &[u32]) -> Result<Vec<Vec<u32>>> {
    let config = Config::read(&Repository::open(folder)?)?;
    let model = Llama::load(folder.path().to_str().unwrap(), &config, DType::F32)?;
    let writer = Writer::new(
        model,
        Sampler::new().temperature(0.0),
        config.max_position_embeddings,
    );
    let prompts = Vec::from_iter(
        lengths
            .iter()
            .map(|&length| (0..length).map(|n| n * n % 97).collect()),
    );
    let mut rows = vec![Vec::new(); prompts.len()];
    writer.write(&prompts, (12, random::key(0)), |tokens| {
        rows.iter_mut()
            .zip(tokens)
            .for_each(|(row, &token)| row.push(token));
        Ok(true)
    })?;
    Ok(rows)
}

#[test]
fn every_variant_of_llama_gives_transformers_tokens_for_unequal_prompts() {
    for case in recorded()["tiny"].as_array().unwrap() {
        assert_eq!(
            json!(write(&tiny(case, json!({})), &[3, 300, 70]).unwrap()),
            case["written"]
        );
    }
}

#[test]
fn another_architecture_or_too_long_a_prompt_is_refused() {
    for (changes, length, problem) in [
        (
            json!({}),
            589,
            "too long: its 589 tokens and 12 new ones do not fit a cache of 600",
        ),
        (json!({}), 0, "empty"),
        (
            json!({ "model_type": "qwen2" }),
            1,
            "architecture is not Llama's: its `model_type` is \"qwen2\"",
        ),
        (json!({ "hidden_act": "gelu" }), 1, "`hidden_act`"),
        (
            json!({ "rope_scaling": { "type": "yarn" } }),
            1,
            "by \"yarn\"",
        ),
        (
            json!({ "num_hidden_layers": 3 }),
            1,
            "`layers.2.down_proj.weight` (f32[80,48]) is missing",
        ),
        (json!({ "num_hidden_layers": 0 }), 1, "architecture"),
    ] {
        let error = write(&tiny(&recorded()["tiny"][0], changes), &[length]).unwrap_err();
        assert!(format!("{error:#}").contains(problem), "{error:#}");
    }
}

#[test]
fn a_head_in_the_file_wins_over_tying() {
    let recorded = recorded();
    let mut cases = recorded["tiny"].as_array().unwrap().iter();
    let case = cases
        .find(|case| !case["shapes"]["lm_head.weight"].is_null())
        .unwrap();
    let tied = tiny(case, json!({ "tie_word_embeddings": true }));
    assert_eq!(json!(write(&tied, &[3, 300, 70]).unwrap()), case["written"]);
}

#[test]
fn the_longest_prompt_has_room_for_its_padding() {
    assert_eq!(
        write(&tiny(&recorded()["tiny"][0], json!({})), &[588, 2]).unwrap()[0].len(),
        12
    );
}

/// The text is what transformers makes of this template.
#[test]
fn a_chat_template_gets_what_transformers_gives_it() {
    let source = concat!(
        "{{ bos_token }}|{{ pad_token }}|{{ eos_token }}|",
        "{% if tools is none and documents is none %}plain{% endif %}|{{ strftime_now('%C') }}|",
        "{{ messages | tojson }}|{{ {'b': [1, none], 'a': {}} | tojson(indent=2) }}|",
        "{% for m in messages %}{% generation %}{{ m.role }}{%- endgeneration %}{% endfor %}",
    );
    let expected = "|<pad>|</s>|plain|20|[{\"role\": \"user\", \"content\": \"a <b> é\"}]|{\n  \
                    \"b\": [\n    1,\n    null\n  ],\n  \"a\": {}\n}|user";
    let folder = TempDir::new().unwrap();
    let settings = json!({
        "bos_token": null,
        "pad_token": { "content": "<pad>" },
        "eos_token": "</s>",
        "chat_template": [
            { "name": "tool_use", "template": "" },
            { "name": "default", "template": source }
        ],
    });
    fs::write(
        folder.path().join("tokenizer_config.json"),
        settings.to_string(),
    )
    .unwrap();
    let render = || {
        let template =
            crate::template::Template::read(&Repository::open(&folder).unwrap()).unwrap();
        template.render(&["a <b> é".into()]).unwrap()
    };
    assert_eq!(render(), expected);
    fs::write(folder.path().join("chat_template.jinja"), "the file wins").unwrap();
    assert_eq!(render(), "the file wins");
}

#[test]
#[ignore = "it downloads pretrained weights"]
fn pretrained_smol_agrees_with_transformers() {
    let recorded = recorded();
    let flags = Flags::parse_from("llama --greedy --raw --dtype f32 --tokens 24".split(' '));
    let [prompts, turns]: [Vec<String>; 2] =
        ["prompts", "turns"].map(|it| from_value(recorded[it].clone()).unwrap());
    let model = load(&flags).unwrap();
    let batch = Vec::from_iter(prompts.into_iter().map(|it| vec![it]));
    assert_eq!(
        json!(answer(&flags, &model, &batch).unwrap()),
        recorded["texts"]
    );
    assert_eq!(
        json!(model.0.conversation(&turns).unwrap()),
        recorded["conversation"]
    );
}
