//! Llama (Touvron and others, 2023), and the families that differ from it only in details.

use traxel_layers::{MultiHeadAttention, RmsNorm};
use traxel_tracer::{Result, Tensor};

use super::families::{Family, Reach};
use super::{Block, Decoder, Norm, rope};
use crate::config::Config;
use crate::source::Source;
use crate::{Activation, Experts, FeedForward, Mlp, bad_input};

pub(super) fn decoder(
    family: Family,
    config: &Config,
    source: &mut Source,
    has_head: bool,
) -> Result<Decoder> {
    let width = config.size("hidden_size")?;
    let table = [config.size("vocab_size")?, width];
    let embed_tokens = source.vocabulary("embed_tokens", table)?;
    let lm_head = has_head.then(|| source.vocabulary("lm_head", table));
    let mut parts = Parts {
        family,
        config,
        source,
        width,
    };
    let blocks = 0..config.count("num_hidden_layers")?;
    let layers = blocks.map(|it| parts.layer(it)).collect::<Result<_>>()?;
    let norm = Norm::Rms(parts.norm("norm", width)?);
    let logit_cap = config.optional_positive("final_logit_softcapping")?;
    Ok(Decoder {
        embed_tokens,
        embed_positions: None,
        layers,
        norm,
        lm_head: lm_head.transpose()?,
        dtype: source.dtype,
        context: config.size("max_position_embeddings")?,
        embedding_scale: family.is_gemma().then(|| (width as f64).sqrt()),
        logit_cap: logit_cap.filter(|_| family.is_later_gemma()),
    })
}

struct Parts<'a> {
    family: Family,
    config: &'a Config,
    source: &'a mut Source,
    width: usize,
}

impl Parts<'_> {
    fn layer(&mut self, number: usize) -> Result<Block> {
        let name = format!("layers.{number}");
        let has_four_norms = self.family.is_later_gemma();
        let mut norm = |own: &str| {
            self.norm(&format!("{name}.{own}"), self.width)
                .map(Norm::Rms)
        };
        let attention_norm = norm("input_layernorm")?;
        let second = norm("post_attention_layernorm")?;
        let (mlp_norm, output_norms) = match has_four_norms {
            true => (
                norm("pre_feedforward_layernorm")?,
                Some([second, norm("post_feedforward_layernorm")?]),
            ),
            false => (second, None),
        };
        let mlp = match self.family.has_experts(self.config, number)? {
            true => FeedForward::Experts(self.experts(&name)?),
            false => FeedForward::Mlp(self.mlp(&format!("{name}.mlp"), "intermediate_size")?),
        };
        Ok(Block {
            attention_norm,
            self_attn: self.attention(&format!("{name}.self_attn"), number)?,
            mlp_norm,
            mlp,
            output_norms,
        })
    }

    fn norm(&mut self, name: &str, width: usize) -> Result<RmsNorm> {
        let mut weight = self.source.tensor(&format!("{name}.weight"), &[width])?;
        // Gemma stores how far the weight is from 1, which 16 bits would round away.
        if self.family.is_gemma() {
            let plus_one = |it: Tensor| it.cast(it.dtype().widened()) + 1.0;
            weight = self.source.computed(weight, plus_one)?;
        }
        Ok(RmsNorm::from_weights(weight).epsilon(self.config.positive("rms_norm_eps")?))
    }

    fn attention(&mut self, name: &str, block: usize) -> Result<MultiHeadAttention> {
        let Parts {
            family,
            config,
            width,
            ..
        } = *self;
        let heads = config.count("num_attention_heads")?;
        let key_heads = match config.optional_count("num_key_value_heads")? {
            Some(_) => config.divisor("num_key_value_heads", "num_attention_heads", heads)?,
            None => heads,
        };
        let size = match config.optional_count("head_dim")? {
            Some(size) => size,
            None => width / config.divisor("num_attention_heads", "hidden_size", width)?,
        };

        let has_biases = config.flag("attention_bias")?;
        let has_qkv_biases = has_biases || config.flag("qkv_bias")?;
        let source = &mut *self.source;
        let [query, key, value] = [("q", heads), ("k", key_heads), ("v", key_heads)].map(|it| {
            let (letter, count) = it;
            let name = format!("{name}.{letter}_proj");
            source.dense(&name, [width, count * size], has_qkv_biases)
        });
        let output = source.dense(&format!("{name}.o_proj"), [heads * size, width], has_biases);
        let mut attention = MultiHeadAttention::from_weights(query?, key?, value?, output?, heads);

        let reach = family.reach(config, block)?;
        if family.has_rotary(config, block)? {
            let mut rotary = rope::rotary(family, config, reach)?;
            if let Some(factors) = &self.source.stretches {
                rotary = rotary.stretch_each(factors);
            }
            attention = attention.rotary(rotary);
        }
        if let Some(window) = family.window(config)?.filter(|_| reach == Reach::Sliding) {
            attention = attention.window(window);
        }
        if family.has_head_norms() {
            attention.query_norm = Some(self.norm(&format!("{name}.q_norm"), size)?);
            attention.key_norm = Some(self.norm(&format!("{name}.k_norm"), size)?);
        }
        if family.is_later_gemma() {
            attention = attention.scale(config.positive("query_pre_attn_scalar")?.powf(-0.5));
            if let Some(cap) = config.optional_positive("attn_logit_softcapping")? {
                attention = attention.soft_cap(cap);
            }
        }
        Ok(attention)
    }

    fn activation(&self) -> Result<Activation> {
        if self.family.is_later_gemma() {
            return Activation::read(self.config, "hidden_activation");
        }
        Ok(match Activation::read(self.config, "hidden_act")? {
            // Gemma's first configs name the exact one, and the model was trained with the other.
            Activation::Gelu if self.family == Family::Gemma => Activation::GeluTanh,
            activation => activation,
        })
    }

    fn mlp(&mut self, name: &str, hidden_key: &str) -> Result<Mlp> {
        let width = self.width;
        let hidden = self.config.size(hidden_key)?;
        let has_biases = self.config.flag("mlp_bias")?;
        let mut dense = |own: &str, shape| {
            let name = format!("{name}.{own}");
            self.source.dense(&name, shape, has_biases)
        };
        Ok(Mlp {
            gate: Some(dense("gate_proj", [width, hidden])?),
            up: dense("up_proj", [width, hidden])?,
            down: dense("down_proj", [hidden, width])?,
            activation: self.activation()?,
        })
    }

    fn experts(&mut self, block: &str) -> Result<Experts> {
        let Parts { config, width, .. } = *self;
        if self.source.quantizes() {
            let help = "load it without `quantize`";
            return Err(bad_input("a mixture of experts cannot be quantised", help));
        }
        let (own, [gate, up, down], hidden_key) = match self.family {
            Family::Mixtral => ("block_sparse_moe", ["w1", "w3", "w2"], "intermediate_size"),
            _ => (
                "mlp",
                ["gate_proj", "up_proj", "down_proj"],
                "moe_intermediate_size",
            ),
        };
        let name = format!("{block}.{own}");
        let hidden = config.size(hidden_key)?;
        let count = match config.optional_count("num_local_experts")? {
            Some(count) => count,
            None => config.count("num_experts")?,
        };
        let chosen = config.count("num_experts_per_tok")?;
        if chosen > count {
            let help = "it must be at most the number of experts";
            return Err(config.refusal("num_experts_per_tok", help));
        }

        let mut shared = None;
        if self.family == Family::Qwen2Moe {
            let own = format!("{name}.shared_expert");
            let mlp = self.mlp(&own, "shared_expert_intermediate_size")?;
            let weight = self
                .source
                .dense(&format!("{own}_gate"), [width, 1], false)?;
            shared = Some((mlp, weight));
        }
        let activation = self.activation()?;
        let source = &mut *self.source;
        let names = |own| Vec::from_iter((0..count).map(|it| format!("{name}.experts.{it}.{own}")));
        Ok(Experts {
            router: source.dense(&format!("{name}.gate"), [width, count], false)?,
            gate: source.stacked(&names(gate), [width, hidden])?,
            up: source.stacked(&names(up), [width, hidden])?,
            down: source.stacked(&names(down), [hidden, width])?,
            shared,
            chosen,
            is_normalized: config.flag("norm_topk_prob")?,
            activation,
        })
    }
}
