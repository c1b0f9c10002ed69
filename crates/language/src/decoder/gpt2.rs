//! GPT-2: Radford and others (2019).

use traxel_layers::{Dense, MultiHeadAttention};
use traxel_tracer::{Result, Tensor};

use super::{Block, Decoder, Norm};
use crate::config::Config;
use crate::source::Source;
use crate::{Activation, FeedForward, Mlp};

pub(super) fn decoder(config: &Config, source: &mut Source, has_head: bool) -> Result<Decoder> {
    let width = config.size("n_embd")?;
    let context = config.size("n_positions")?;
    let epsilon = config.positive("layer_norm_epsilon")?;
    let hidden = config.optional_size("n_inner")?.unwrap_or(4 * width);
    let activation = Activation::read(config, "activation_function")?;
    let norm =
        |source: &mut Source, name: &str| source.layer_norm(name, width, epsilon).map(Norm::Layer);
    let table = [config.size("vocab_size")?, width];
    let embed_tokens = source.vocabulary("wte", table)?;
    let lm_head = has_head.then(|| source.vocabulary("lm_head", table));

    let mut layers = Vec::new();
    for number in 0..config.count("n_layer")? {
        let name = format!("h.{number}");
        layers.push(Block {
            attention_norm: norm(source, &format!("{name}.ln_1"))?,
            self_attn: attention(config, source, number, width)?,
            mlp_norm: norm(source, &format!("{name}.ln_2"))?,
            mlp: FeedForward::Mlp(Mlp {
                gate: None,
                up: dense(source, &format!("{name}.mlp.c_fc"), [width, hidden])?,
                down: dense(source, &format!("{name}.mlp.c_proj"), [hidden, width])?,
                activation,
            }),
            output_norms: None,
        });
    }
    Ok(Decoder {
        embed_tokens,
        embed_positions: Some(source.embedding("wpe", [context, width])?),
        layers,
        norm: norm(source, "ln_f")?,
        lm_head: lm_head.transpose()?,
        dtype: source.dtype,
        context,
        embedding_scale: None,
        logit_cap: None,
    })
}

/// GPT-2 stores a weight as `[inputs, outputs]`, as `Dense` does.
fn weight_and_bias(source: &mut Source, name: &str, shape: [usize; 2]) -> Result<[Tensor; 2]> {
    let weight = source.tensor(&format!("{name}.weight"), &shape)?;
    let bias = source.tensor(&format!("{name}.bias"), &shape[1..])?;
    Ok([weight, bias])
}

fn dense(source: &mut Source, name: &str, shape: [usize; 2]) -> Result<Dense> {
    let [weight, bias] = weight_and_bias(source, name, shape)?;
    source.quantized(Dense::from_weights(weight, Some(bias)))
}

fn attention(
    config: &Config,
    source: &mut Source,
    block: usize,
    width: usize,
) -> Result<MultiHeadAttention> {
    let name = format!("h.{block}.attn");
    let joined = weight_and_bias(source, &format!("{name}.c_attn"), [width, 3 * width])?;
    let [weights, biases] = source.computed(joined, |both| both.map(|it| it.split::<3>(-1)))?;
    let part = |it: usize| Dense::from_weights(weights[it].clone(), Some(biases[it].clone()));
    let [query, key, value] = [0, 1, 2].map(|it| source.quantized(part(it)));
    let output = dense(source, &format!("{name}.c_proj"), [width, width])?;

    let heads = config.divisor("n_head", "n_embd", width)?;
    let mut scale = 1.0;
    if config.flag("scale_attn_weights")? {
        scale /= ((width / heads) as f64).sqrt();
    }
    if config.flag("scale_attn_by_inverse_layer_idx")? {
        scale /= (block + 1) as f64;
    }
    Ok(MultiHeadAttention::from_weights(query?, key?, value?, output, heads).scale(scale))
}
