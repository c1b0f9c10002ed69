//! Reads an encoder from transformers' files.

use std::path::Path;

use serde_json::json;
use traxel_files::weights::Loader;
use traxel_layers::MultiHeadAttention;
use traxel_tracer::Result;
use traxel_tracer::tree::Mask;

use super::{Encoder, EncoderBlock, OFFSET_BUCKETS};
use crate::config::Config;
use crate::files::Files;
use crate::source::{LoadOptions, Source, compute_type};
use crate::{Activation, Mlp};

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Bert,
    DistilBert,
    MpNet,
    Roberta,
}

const MODEL_TYPES: &[(&str, Family)] = &[
    ("bert", Family::Bert),
    ("camembert", Family::Roberta),
    ("distilbert", Family::DistilBert),
    ("mpnet", Family::MpNet),
    ("roberta", Family::Roberta),
    ("xlm-roberta", Family::Roberta),
];

/// What a family calls its settings, and the parts of a block.
struct Names {
    width: &'static str,
    hidden: &'static str,
    heads: &'static str,
    count: &'static str,
    activation: &'static str,
    blocks: &'static str,
    /// The projections of queries, keys, values and results.
    attention: [&'static str; 4],
    mlp: [&'static str; 2],
    norms: [&'static str; 2],
}

const BERT: Names = Names {
    width: "hidden_size",
    hidden: "intermediate_size",
    heads: "num_attention_heads",
    count: "num_hidden_layers",
    activation: "hidden_act",
    blocks: "encoder.layer",
    attention: ["self.query", "self.key", "self.value", "output.dense"],
    mlp: ["intermediate.dense", "output.dense"],
    norms: ["attention.output.LayerNorm", "output.LayerNorm"],
};

const DISTILBERT: Names = Names {
    width: "dim",
    hidden: "hidden_dim",
    heads: "n_heads",
    count: "n_layers",
    activation: "activation",
    blocks: "transformer.layer",
    attention: ["q_lin", "k_lin", "v_lin", "out_lin"],
    mlp: ["ffn.lin1", "ffn.lin2"],
    norms: ["sa_layer_norm", "output_layer_norm"],
};

const MPNET: Names = Names {
    attention: ["attn.q", "attn.k", "attn.v", "attn.o"],
    norms: ["attention.LayerNorm", "output.LayerNorm"],
    ..BERT
};

impl Encoder {
    /// Loads a model from a folder, or with the feature `hub` by its name on the Hugging Face Hub.
    /// The weights of its pooler and its head are not read.
    ///
    /// # Errors
    /// If a file is missing or damaged, if the weights do not fit `config.json`, or if that has a
    /// value that is not honoured. The error names it.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(source, &LoadOptions::new())
    }

    /// As [`load`](Self::load), with options.
    pub fn load_with(source: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let path = source.as_ref();
        let files = Files::open(path)?;
        let config = files.config("config.json")?;
        let family = config.choice("model_type", MODEL_TYPES)?;
        let honoured = json!({
            "add_cross_attention": false,
            "is_decoder": false,
            "position_embedding_type": "absolute",
        });
        let help = "an encoder attends to its whole row, and has a table of positions";
        config.refuse_others(honoured, help)?;
        let honoured = json!({ "relative_attention_num_buckets": OFFSET_BUCKETS });
        config.refuse_others(honoured, "MPNet has a fixed number of them")?;
        let config = config.with_defaults(json!({
            "activation": "gelu",
            "hidden_act": "gelu",
            "layer_norm_eps": 1e-12,
            "pad_token_id": 1,
            "type_vocab_size": 2,
        }));

        let mut source = Source::new(&config, options)?;
        let planned = build(family, &config, &mut source)?;
        source.open((files, path), &config, renaming(), &planned)?;
        let mut encoder = build(family, &config, &mut source)?;
        encoder.dtype = compute_type(source.dtype)?;
        Ok(encoder)
    }
}

fn renaming() -> Loader {
    let mut loader = Loader::new()
        .rename("LayerNorm.gamma", "LayerNorm.weight")
        .rename("LayerNorm.beta", "LayerNorm.bias");
    for prefix in ["distilbert.", "mpnet.", "roberta.", "bert."] {
        loader = loader.rename(prefix, "");
    }
    let own = Mask::from(["embeddings.*", "encoder.*", "transformer.*"]);
    loader.ignore(!own).ignore("embeddings.*_ids")
}

fn build(family: Family, config: &Config, source: &mut Source) -> Result<Encoder> {
    let (names, epsilon) = match family {
        Family::DistilBert => (DISTILBERT, 1e-12),
        Family::MpNet => (MPNET, config.positive("layer_norm_eps")?),
        Family::Bert | Family::Roberta => (BERT, config.positive("layer_norm_eps")?),
    };
    let width = config.size(names.width)?;
    let hidden = config.size(names.hidden)?;
    let heads = config.divisor(names.heads, names.width, width)?;
    let activation = Activation::read(config, names.activation)?;

    let words = [config.size("vocab_size")?, width];
    let embed_tokens = source.vocabulary("embeddings.word_embeddings", words)?;

    let mut layers = Vec::new();
    for number in 0..config.count(names.count)? {
        let name = |own: &str| format!("{}.{number}.{own}", names.blocks);
        let [query, key, value, output] = (names.attention)
            .map(|own| source.dense(&name(&format!("attention.{own}")), [width, width], true));
        let [attention_norm, mlp_norm] =
            (names.norms).map(|own| source.layer_norm(&name(own), width, epsilon));
        layers.push(EncoderBlock {
            self_attn: MultiHeadAttention::from_weights(query?, key?, value?, output?, heads),
            attention_norm: attention_norm?,
            mlp: Mlp {
                gate: None,
                up: source.dense(&name(names.mlp[0]), [width, hidden], true)?,
                down: source.dense(&name(names.mlp[1]), [hidden, width], true)?,
                activation,
            },
            mlp_norm: mlp_norm?,
        });
    }

    let mut table = |own: &str, rows_key: &str| -> Result<_> {
        let name = format!("embeddings.{own}_embeddings");
        source.embedding(&name, [config.size(rows_key)?, width])
    };
    Ok(Encoder {
        embed_tokens,
        embed_positions: table("position", "max_position_embeddings")?,
        embed_types: match family {
            Family::DistilBert | Family::MpNet => None,
            Family::Bert | Family::Roberta => Some(table("token_type", "type_vocab_size")?),
        },
        embed_offsets: (family == Family::MpNet)
            .then(|| source.embedding("encoder.relative_attention_bias", [OFFSET_BUCKETS, heads]))
            .transpose()?,
        norm: source.layer_norm("embeddings.LayerNorm", width, epsilon)?,
        layers,
        dtype: source.dtype,
        padding: match family {
            Family::Roberta => Some(config.required::<u16>("pad_token_id")?.into()),
            // transformers does not read it from this family's config.
            Family::MpNet => Some(1),
            Family::Bert | Family::DistilBert => None,
        },
    })
}
