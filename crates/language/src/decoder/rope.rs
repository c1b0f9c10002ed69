//! A config's rotary embeddings, in the forms of transformers 4 and 5.

use serde_json::json;
use traxel_layers::Rotary;
use traxel_tracer::Result;

use super::families::{Family, Reach};
use crate::config::Config;

const DEFAULT_BASE: f64 = 1e4;

#[derive(Clone)]
enum Scaling {
    None,
    Linear,
    Llama3,
}

pub(super) fn rotary(family: Family, config: &Config, reach: Reach) -> Result<Rotary> {
    let mut older = config.part("rope_scaling")?;
    let mut newer = config.part("rope_parameters")?;
    let mut base_key = "rope_theta";
    // Gemma 3 has one for each kind of block.
    if family == Family::Gemma3 {
        let key = match reach {
            Reach::Full => "full_attention",
            Reach::Sliding => "sliding_attention",
        };
        newer = newer.map(|it| it.part(key)).transpose()?.flatten();
        if reach == Reach::Sliding {
            older = None;
            base_key = "rope_local_base_freq";
        }
    }
    let base = config.optional_positive(base_key)?.unwrap_or(DEFAULT_BASE);
    refuse_partial(config)?;
    let Some(rope) = older.or(newer) else {
        return Ok(Rotary::new(base));
    };
    refuse_partial(&rope)?;

    let rotary = Rotary::new(rope.optional_positive("rope_theta")?.unwrap_or(base));
    let key = match rope.get::<String>("rope_type")? {
        Some(_) => "rope_type",
        None => "type",
    };
    let rope = rope.with_defaults(json!({ "type": "default" }));
    let scalings = [
        ("default", Scaling::None),
        ("linear", Scaling::Linear),
        ("llama3", Scaling::Llama3),
    ];
    Ok(match rope.choice(key, &scalings)? {
        Scaling::None => rotary,
        Scaling::Linear => rotary.stretch(rope.positive("factor")?),
        Scaling::Llama3 => rotary.stretch(rope.positive("factor")?).stretch_band(
            rope.size("original_max_position_embeddings")?,
            rope.positive("low_freq_factor")?,
            rope.positive("high_freq_factor")?,
        ),
    })
}

fn refuse_partial(config: &Config) -> Result<()> {
    let help = "these families rotate all of a head's features";
    config.refuse_others(json!({ "partial_rotary_factor": 1 }), help)
}
