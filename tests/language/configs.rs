//! Settings that are not honoured are refused by their names.

use serde_json::json;
use traxel::language::{Decoder, Encoder, GenerateOptions};

use crate::common::*;

#[test]
fn a_decoders_setting_that_is_not_honoured_is_named() {
    let cases = [
        (
            "llama",
            json!({ "model_type": "phi3" }),
            "`model_type` is \"phi3\"",
        ),
        (
            "llama",
            json!({ "hidden_act": "xielu" }),
            "`hidden_act` is \"xielu\"",
        ),
        (
            "llama",
            json!({ "rope_scaling": { "type": "yarn" } }),
            "`type` is \"yarn\"",
        ),
        (
            "llama",
            json!({ "rope_scaling": { "type": "linear" } }),
            "no `factor`",
        ),
        (
            "llama",
            json!({ "partial_rotary_factor": 0.5 }),
            "`partial_rotary_factor`",
        ),
        (
            "llama",
            json!({ "quantization_config": { "bits": 4 } }),
            "`quantization_config`",
        ),
        ("llama", json!({ "torch_dtype": "int8" }), "`torch_dtype`"),
        (
            "llama",
            json!({ "num_hidden_layers": 0 }),
            "`num_hidden_layers` is 0",
        ),
        (
            "llama",
            json!({ "num_hidden_layers": 1u64 << 40 }),
            "`num_hidden_layers`",
        ),
        (
            "llama",
            json!({ "num_hidden_layers": 3 }),
            "`layers.2.input_layernorm.weight`",
        ),
        (
            "llama",
            json!({ "num_hidden_layers": 1 }),
            "is not in the model",
        ),
        ("llama", json!({ "num_key_value_heads": 3 }), "must divide"),
        (
            "llama",
            json!({ "hidden_size": "48" }),
            "`hidden_size` in config.json",
        ),
        ("llama", json!({ "vocab_size": null }), "no `vocab_size`"),
        ("llama", json!({ "rms_norm_eps": -1 }), "`rms_norm_eps`"),
        (
            "qwen3",
            json!({ "layer_types": ["linear_attention"] }),
            "`layer_types`",
        ),
        (
            "qwen3",
            json!({ "layer_types": ["full_attention"] }),
            "an entry for each",
        ),
        (
            "mixtral",
            json!({ "num_experts_per_tok": 5 }),
            "`num_experts_per_tok`",
        ),
        (
            "gemma3",
            json!({ "use_bidirectional_attention": true }),
            "`use_bidirectional",
        ),
        (
            "gpt2",
            json!({ "add_cross_attention": true }),
            "`add_cross_attention`",
        ),
    ];
    for (name, changes, part) in cases {
        assert_refused(Decoder::load(decoder_folder(name, changes)), part);
    }
}

#[test]
fn an_encoders_setting_that_is_not_honoured_is_named() {
    let cases = [
        (
            json!({ "model_type": "deberta" }),
            "`model_type` is \"deberta\"",
        ),
        (
            json!({ "relative_attention_num_buckets": 64 }),
            "`relative_attention_num_buckets`",
        ),
        (json!({ "is_decoder": true }), "`is_decoder`"),
        (
            json!({ "position_embedding_type": "relative_key" }),
            "`position_embedding_type`",
        ),
        (
            json!({ "num_attention_heads": 5 }),
            "must divide `hidden_size`",
        ),
    ];
    for (changes, part) in cases {
        let folder = folder(&TINY["encoders"]["bert"], changes);
        assert_refused(Encoder::load(folder), part);
    }
}

#[test]
fn a_generation_config_is_followed_or_refused() {
    let folder = decoder_folder("llama", json!({ "eos_token_id": 7 }));
    let usual = GenerateOptions::new().top_k(50);
    let from_config = GenerateOptions::load(&folder).unwrap();
    assert_eq!(from_config, usual.clone().end_tokens([7]));

    let load = |settings| {
        write(&folder, "generation_config.json", settings);
        GenerateOptions::load(&folder)
    };
    let greedy = json!({ "temperature": 0.6, "num_beams": 1, "typical_p": 1.0, "min_p": null });
    assert_eq!(load(greedy).unwrap(), usual);
    let sampled = json!({
        "do_sample": true,
        "temperature": 0.6,
        "top_k": 0,
        "top_p": 0.9,
        "min_p": 0.05,
        "repetition_penalty": 1.1,
        "max_new_tokens": 30,
        "eos_token_id": [3, 4],
    });
    let expected = GenerateOptions::new()
        .temperature(0.6)
        .top_p(0.9)
        .min_p(0.05);
    let expected = expected.repetition_penalty(1.1).max_tokens(30);
    assert_eq!(load(sampled).unwrap(), expected.end_tokens([3, 4]));

    assert_refused(load(json!({ "num_beams": 4 })), "`num_beams` is 4");
    assert_refused(load(json!({ "eos_token_id": "</s>" })), "`eos_token_id`");
    assert_refused(load(json!([])), "generation_config.json cannot be read");
}
