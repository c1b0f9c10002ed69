//! A GGUF file's settings, as the files that transformers would have for the same model.

mod tensors;
mod vocabulary;

pub(crate) use tensors::{HEAD, Tensors};

use serde_json::{Value, json};
use traxel_files::gguf::Gguf;
use traxel_tracer::Result;

use crate::bad_input;
use crate::config::Config;

/// The tokens that end a turn, which files do not always list as such.
const TURN_ENDS: [&str; 4] = [
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|im_end|>",
];

/// `None` if it has nothing like the file of that name.
pub(crate) fn as_json(file: &Gguf, name: &str) -> Result<Option<Value>> {
    let json = match name {
        "config.json" => config,
        "generation_config.json" => generation_config,
        "tokenizer.json" => vocabulary::tokenizer,
        "tokenizer_config.json" => vocabulary::settings,
        _ => return Ok(None),
    };
    json(file).map(Some)
}

/// The metadata whose keys start so.
fn metadata(file: &Gguf, starts: &[&str]) -> Config {
    let is_own = |key: &str| starts.iter().any(|start| key.starts_with(start));
    let own = file.metadata().iter().filter(|(key, _)| is_own(key));
    let values = own.map(|(key, value)| (key.clone(), value.clone()));
    Config::new("the GGUF file", values.collect())
}

fn architecture(file: &Gguf) -> Result<&'static str> {
    let general = metadata(file, &["general.", "split."]);
    let help = "join its parts with `llama-gguf-split --merge`";
    if general.get::<u64>("split.count")?.is_some_and(|it| it > 1) {
        return Err(general.refusal("split.count", help));
    }
    let known = ["llama", "qwen2", "qwen3"].map(|name| (name, name));
    general.choice("general.architecture", &known)
}

fn config(file: &Gguf) -> Result<Value> {
    let family = architecture(file)?;
    let own = metadata(file, &[family]);
    let key = |name: &str| format!("{family}.{name}");
    let width = own.size(&key("embedding_length"))?;
    let heads = own.count(&key("attention.head_count"))?;
    let head_size = own.optional_count(&key("attention.key_length"))?;
    let head_size = head_size.unwrap_or(width / heads);
    let honoured = json!({
        key("attention.causal"): true,
        key("attention.sliding_window"): 0,
        key("attention.value_length"): head_size,
        key("expert_count"): 0,
        key("rope.dimension_count"): head_size,
        key("rope.scaling.attn_factor"): 1,
    });
    own.refuse_others(honoured, "load this model from transformers' files")?;

    let shapes = file.shapes();
    let Some(&&[vocabulary, _]) = shapes.get("token_embd.weight") else {
        let title = "the GGUF file has no table `token_embd.weight`";
        return Err(bad_input(
            title,
            "name a model's file, and not an adapter's",
        ));
    };
    Ok(json!({
        "model_type": family,
        "dtype": "bfloat16",
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": own.size(&key("feed_forward_length"))?,
        "num_hidden_layers": own.count(&key("block_count"))?,
        "num_attention_heads": heads,
        "num_key_value_heads": own.optional_count(&key("attention.head_count_kv"))?,
        "head_dim": head_size,
        "max_position_embeddings": own.size(&key("context_length"))?,
        "rms_norm_eps": own.positive(&key("attention.layer_norm_rms_epsilon"))?,
        "rope_theta": own.optional_positive(&key("rope.freq_base"))?,
        "rope_scaling": rope_scaling(&own, family)?,
        "tie_word_embeddings": !shapes.contains_key(HEAD),
        "qkv_bias": shapes.contains_key("blk.0.attn_q.bias"),
        "attention_bias": shapes.contains_key("blk.0.attn_output.bias"),
        "mlp_bias": shapes.contains_key("blk.0.ffn_up.bias"),
    }))
}

/// As in llama.cpp, it is linear unless the file says otherwise, and a factor of 0 is none.
fn rope_scaling(own: &Config, family: &str) -> Result<Value> {
    let keys = ["scaling.type", "scaling.factor", "scale_linear"];
    let [kind, factor, old_factor] = keys.map(|name| format!("{family}.rope.{name}"));
    let kinds = [("none", false), ("linear", true)];
    let is_linear = own.get::<String>(&kind)?.is_none() || own.choice(&kind, &kinds)?;
    let factor = own.get::<f64>(&factor)?.or(own.get(&old_factor)?);
    let factor = factor.filter(|&it| is_linear && it != 0.0);
    Ok(json!(
        factor.map(|it| json!({ "rope_type": "linear", "factor": it }))
    ))
}

fn generation_config(file: &Gguf) -> Result<Value> {
    // This is read first, so a file that cannot load is refused here for its real cause.
    architecture(file)?;
    let own = metadata(
        file,
        &[
            "general.sampling.",
            "tokenizer.ggml.to",
            "tokenizer.ggml.eo",
        ],
    );
    let mut ends = Vec::new();
    for name in ["eos", "eot", "eom"] {
        ends.extend(own.get::<usize>(&format!("tokenizer.ggml.{name}_token_id"))?);
    }
    let tokens: Vec<String> = own.get("tokenizer.ggml.tokens")?.unwrap_or_default();
    ends.extend((0..tokens.len()).filter(|&it| TURN_ENDS.contains(&&*tokens[it])));
    ends.sort_unstable();
    ends.dedup();
    let sampling = |name: &str| own.get::<Value>(&format!("general.sampling.{name}"));
    Ok(json!({
        "eos_token_id": ends,
        "do_sample": sampling("temp")?.is_some(),
        "temperature": sampling("temp")?,
        "top_k": sampling("top_k")?,
        "top_p": sampling("top_p")?,
        "min_p": sampling("min_p")?,
        "repetition_penalty": sampling("penalty_repeat")?,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotary_factor_is_linear_by_default_and_under_its_old_key() {
        let factor = |values: Value| {
            let own = Config::parse("a file", &values.to_string()).unwrap();
            rope_scaling(&own, "llama").unwrap()["factor"].as_f64()
        };
        assert_eq!(factor(json!({ "llama.rope.scale_linear": 4 })), Some(4.0));
        assert_eq!(factor(json!({ "llama.rope.scaling.factor": 2 })), Some(2.0));
        assert_eq!(factor(json!({ "llama.rope.scaling.factor": 0 })), None);
        let off = json!({ "llama.rope.scaling.type": "none", "llama.rope.scale_linear": 4 });
        assert_eq!(factor(off), None);
    }
}
