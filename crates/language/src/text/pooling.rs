//! How sentence-transformers' files say to make one vector of a text's features.

use serde::Deserialize;
use serde_json::json;
use traxel_tracer::{Keep, Result, Tensor};

use crate::bad_input;
use crate::config::Config;
use crate::files::{Files, parsed};

const MODULES: &str = "modules.json";

#[derive(Clone, Copy, Debug)]
enum Mode {
    First,
    Max,
    Mean,
}

/// Each mode's name, and the flag that older files have in its place.
const MODES: [(&str, &str, Mode); 3] = [
    ("cls", "pooling_mode_cls_token", Mode::First),
    ("max", "pooling_mode_max_tokens", Mode::Max),
    ("mean", "pooling_mode_mean_tokens", Mode::Mean),
];

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pooling {
    mode: Mode,
    is_normalized: bool,
}

impl Pooling {
    /// A model that has no list of modules gets the mean, as in sentence-transformers.
    pub fn read(files: &Files) -> Result<Pooling> {
        let mut pooling = Pooling {
            mode: Mode::Mean,
            is_normalized: false,
        };
        let Some(text) = files.optional_text(MODULES)? else {
            return Ok(pooling);
        };
        for Module { path, class } in parsed::<Vec<Module>>(MODULES, &text)? {
            let is_folder_name = path.chars().all(|it| it.is_alphanumeric() || it == '_');
            match class.rsplit('.').next() {
                Some("Transformer") if path.is_empty() => {}
                Some("Pooling") if is_folder_name && !path.is_empty() => {
                    pooling.mode = mode(&files.config(&format!("{path}/config.json"))?)?;
                }
                Some("Normalize") => pooling.is_normalized = true,
                _ => {
                    return Err(bad_input(
                        format!("{MODULES} has `{class}` in `{path}`, which is not supported"),
                        "choose a model of a transformer, a pooling and a normalisation alone",
                    ));
                }
            }
        }
        Ok(pooling)
    }

    /// Maps `[batch, positions, features]` to `[batch, features]`. `is_text` is false at padding.
    pub fn apply(self, features: &Tensor, is_text: &Tensor) -> Tensor {
        let is_text = is_text.expand_dims(-1);
        let vectors = match self.mode {
            Mode::First => features.index((.., 0)),
            Mode::Max => is_text.select(features, f64::NEG_INFINITY).max(1),
            Mode::Mean => is_text.select(features, 0).sum(1) / is_text.sum(1).maximum(1),
        };
        match self.is_normalized {
            true => &vectors / vectors.square().sum(Keep(-1)).sqrt().maximum(1e-12),
            false => vectors,
        }
    }
}

fn mode(config: &Config) -> Result<Mode> {
    let help = "traxel pools by one of the first token, the maximum and the mean";
    if config.get::<String>("pooling_mode")?.is_some() {
        return config.choice("pooling_mode", &MODES.map(|(name, _, mode)| (name, mode)));
    }
    let honoured = json!({
        "pooling_mode_lasttoken": false,
        "pooling_mode_mean_sqrt_len_tokens": false,
        "pooling_mode_weightedmean_tokens": false,
    });
    config.refuse_others(honoured, help)?;
    let mut chosen = None;
    for (_, flag, mode) in MODES {
        if config.flag(flag)? && chosen.replace(mode).is_some() {
            return Err(config.refusal(flag, help));
        }
    }
    Ok(chosen.unwrap_or(Mode::Mean))
}
