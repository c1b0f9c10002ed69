//! What `train` keeps beside the weights, so that `classify` can use them with no flags.
//! docs/files.md has the format.

use std::path::Path;

use anyhow::Result;
use clap::{Args, Command, FromArgMatches};
use serde::{Deserialize, Serialize};
use traxel::data::{Dataset, ImageShape, Outline, Source};
use traxel::weights;

use crate::networks::{Model, ModelFlags, Network};
use crate::settings::Described;
use crate::{bad_flags, speedrun};

/// A card's name in a file's metadata, and among a checkpoint's settings.
pub const KEY: &str = "classifier";
/// The most pixels in an image, which is also the limit for a picture that is read.
const MAX_PIXELS: usize = 1 << 27;

#[derive(Serialize, Deserialize)]
pub struct Card {
    /// The flags that decide the network.
    network: Described,
    /// Height, width and channels.
    pub image: [usize; 3],
    /// The value of a white pixel in the training set.
    pub white: u8,
    pub mean: Vec<f32>,
    pub deviation: Vec<f32>,
    pub classes: Vec<String>,
}

/// Which network some weights are for.
#[derive(Clone, Copy)]
pub enum Architecture {
    Trainer(Network),
    Speedrun { width: usize },
}

impl Architecture {
    pub fn name(&self) -> String {
        match self {
            Self::Trainer(network) => network.name(),
            Self::Speedrun { .. } => speedrun::MODEL.into(),
        }
    }

    /// The flags that decide it.
    fn settings(&self) -> Described {
        match self {
            Self::Trainer(network) => network.settings(),
            Self::Speedrun { width } => [
                ("model".into(), self.name()),
                ("width".into(), width.to_string()),
            ]
            .into(),
        }
    }
}

impl Card {
    pub fn new(architecture: Architecture, source: &Source, data: &Dataset) -> Self {
        let ImageShape {
            height,
            width,
            channels,
        } = data.train().shape();
        let (mean, deviation) = data.train().channel_stats();
        Self {
            network: architecture.settings(),
            image: [height, width, channels],
            white: if *source == Source::Digits {
                16
            } else {
                u8::MAX
            },
            mean,
            deviation,
            classes: class_names(data),
        }
    }

    /// The card in a file of weights or in a checkpoint, if it has one.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let in_settings = |text: String| serde_json::from_str::<Described>(&text).ok()?.remove(KEY);
        let text = match weights::metadata(path, KEY)? {
            None => weights::metadata(path, "settings")?.and_then(in_settings),
            text => text,
        };
        // Another tool may use the same key for something else.
        let Some(text) = text.filter(|text| text.starts_with('{')) else {
            return Ok(None);
        };
        match serde_json::from_str(&text).ok().filter(Self::is_valid) {
            Some(card) => Ok(Some(card)),
            None => Err(bad_flags(
                format!(
                    "`{}` has a `{KEY}` in its metadata that cannot be read",
                    path.display()
                ),
                "use a later release of traxel, or another copy of the file",
            )),
        }
    }

    pub fn text(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    /// The flags' own parsers check the sizes.
    pub fn architecture(&self) -> Result<Architecture> {
        let mut given = self.network.clone();
        let is_speedrun = given
            .get("model")
            .is_some_and(|model| model == speedrun::MODEL);
        if is_speedrun {
            given.remove("model");
        }
        let flags = given
            .iter()
            .map(|(flag, value)| format!("--{flag}={value}"));
        let command = ModelFlags::augment_args(Command::new(KEY)).no_binary_name(true);
        let flags = ModelFlags::from_arg_matches(&command.try_get_matches_from(flags)?)?;
        let network = flags.or(Network::of(Model::Resnet9))?;
        if is_speedrun {
            return Ok(Architecture::Speedrun {
                width: network.width,
            });
        }
        Ok(Architecture::Trainer(network))
    }

    pub fn outline(&self) -> Outline {
        let [height, width, channels] = self.image;
        Outline::new(
            ImageShape {
                height,
                width,
                channels,
            },
            self.classes.len(),
            [1, 1],
        )
    }

    fn is_valid(&self) -> bool {
        let [height, width, channels] = self.image;
        (1..=MAX_PIXELS).contains(&height.saturating_mul(width))
            && [self.mean.len(), self.deviation.len()] == [channels; 2]
            && self.deviation.iter().all(|&deviation| deviation > 0.0)
            && !self.classes.is_empty()
            && self.architecture().is_ok()
    }
}

/// Numbers stand in where the files have no names.
pub fn class_names(data: &Dataset) -> Vec<String> {
    let name = |class: usize| data.survey().classes.get(class).cloned();
    (0..data.classes())
        .map(|class| name(class).unwrap_or(class.to_string()))
        .collect()
}
