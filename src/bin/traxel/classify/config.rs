//! What a model's JSON files say about its images and its classes, as timm and transformers write
//! them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use traxel::data::{Filter, Picture, hub};
use traxel::models::ResNetOptions;
use traxel::weights::Repository;

use super::json::{parse, read_json, read_text};
use super::preparation::Preparation;
use crate::bad_flags;
use crate::card::Card;
use crate::output::notice;

/// A model whose config names ImageNet's classes, which timm's do not.
const IMAGENET_NAMES: &str = "microsoft/resnet-50";

/// Where a model's config is.
pub enum Origin {
    Hub(Repository),
    Folder(PathBuf),
}

impl Origin {
    /// One of the model's JSON files, or null if a folder lacks it.
    fn json(&self, name: &str) -> Result<Value> {
        match self {
            Self::Hub(repository) => read_json(&repository.file(name)?),
            Self::Folder(folder) if folder.join(name).exists() => read_json(&folder.join(name)),
            Self::Folder(_) => Ok(Value::Null),
        }
    }
}

/// What `config.json` says of the network.
#[derive(Deserialize)]
struct NetworkSettings {
    /// timm's name for the network.
    architecture: Option<String>,
    /// timm's settings for pictures. Older configs have them at the top level.
    pretrained_cfg: Option<Value>,
    /// transformers' name for the family. The remaining fields are transformers' too.
    model_type: Option<String>,
    hidden_act: Option<String>,
    downsample_in_first_stage: Option<bool>,
    downsample_in_bottleneck: Option<bool>,
}

/// What `config.json` calls the classes.
#[derive(Clone, Default, Deserialize)]
struct ClassNames {
    /// transformers' names, by the class's number.
    id2label: Option<HashMap<String, String>>,
    /// timm's names, in order.
    label_names: Option<Vec<String>>,
}

impl ClassNames {
    /// Names are a courtesy, so a config whose names cannot be read has none.
    fn of(json: &Value) -> Self {
        parse(json).unwrap_or_default()
    }

    fn of_imagenet() -> Result<Self> {
        let path = hub::fetch(IMAGENET_NAMES, "config.json")?;
        Ok(Self::of(&read_json(&path)?))
    }

    fn get(&self, class: usize) -> Option<&String> {
        let by_number = self
            .id2label
            .as_ref()
            .and_then(|names| names.get(&class.to_string()));
        by_number.or_else(|| self.label_names.as_ref()?.get(class))
    }
}

#[derive(Clone)]
pub struct Config {
    /// An image is scaled to cover this height and width, and then cut to `size`.
    pub cover: [u32; 2],
    pub size: [u32; 2],
    pub filter: Filter,
    /// For each channel, of which there are three or a grey one.
    pub mean: Vec<f32>,
    pub deviation: Vec<f32>,
    /// The value of a white pixel in the training set.
    pub white: u8,
    /// Only where the weights cannot tell.
    pub variant: Option<ResNetOptions>,
    names: ClassNames,
}

impl Config {
    /// What is not given is as torchvision has it.
    pub fn read(origin: &Origin) -> Result<Self> {
        let json = origin.json("config.json")?;
        let network: NetworkSettings = parse(&json)?;
        network.check_family()?;
        let preparation = if network.model_type.is_some() {
            Preparation::of_transformers(&origin.json("preprocessor_config.json")?)?
        } else {
            Preparation::of_timm(network.pretrained_cfg.as_ref().unwrap_or(&json))?
        };
        let Preparation {
            cover,
            size,
            filter,
            mean,
            deviation,
        } = preparation;
        let is_v1 = network.downsample_in_bottleneck == Some(true);
        Ok(Self {
            cover,
            size,
            filter,
            mean: mean.into(),
            deviation: deviation.into(),
            white: u8::MAX,
            variant: is_v1.then(ResNetOptions::resnet50_v1),
            names: ClassNames::of(&json),
        })
    }

    /// Pictures are prepared as those of a folder are for training.
    pub fn of_card(card: &Card) -> Result<Self> {
        let [height, width, channels] = card.image;
        if channels != 1 && channels != 3 {
            let title =
                format!("the model takes images of {channels} channels, and pictures have 1 or 3");
            return Err(bad_flags(
                title,
                "test it with `traxel train --epochs 0 --init FILE`",
            ));
        }
        let size = [height, width].map(|side| side as u32);
        Ok(Self {
            cover: size,
            size,
            filter: Filter::Bilinear,
            mean: card.mean.clone(),
            deviation: card.deviation.clone(),
            white: card.white,
            variant: None,
            names: ClassNames {
                id2label: None,
                label_names: Some(card.classes.clone()),
            },
        })
    }

    /// A picture as the model's training set would have it, from 0 to 255 at the most.
    pub fn pixels(&self, picture: &Picture) -> Vec<f32> {
        let picture = picture.fit(self.cover, self.size, self.filter);
        let bytes = if self.mean.len() == 1 {
            &picture.grey_pixels()
        } else {
            picture.pixels()
        };
        // One that is no brighter than that set's white was written from such a set.
        let is_brighter = bytes.iter().any(|&byte| byte > self.white);
        let scale = if is_brighter {
            f32::from(self.white) / 255.0
        } else {
            1.0
        };
        bytes.iter().map(|&byte| f32::from(byte) * scale).collect()
    }

    /// Each class's name, from `file` if one is given. Numbers stand in for names that cannot be
    /// had.
    pub fn labels(&self, file: Option<&Path>, classes: usize) -> Result<Vec<String>> {
        if let Some(file) = file {
            return read_labels(file, classes);
        }
        let mut names = self.names.clone();
        if classes == 1000 && names.get(0).is_none() {
            match ClassNames::of_imagenet() {
                Ok(imagenet) => names = imagenet,
                Err(_) => {
                    notice("ImageNet's class names cannot be downloaded; --labels gives others")
                }
            }
        }
        let label = |class| {
            names
                .get(class)
                .cloned()
                .unwrap_or(format!("class {class}"))
        };
        Ok((0..classes).map(label).collect())
    }
}

fn read_labels(file: &Path, classes: usize) -> Result<Vec<String>> {
    let text = read_text(file)?;
    let names: Vec<_> = text
        .trim_end()
        .lines()
        .map(|line| line.trim().to_owned())
        .collect();
    if names.len() != classes {
        let lines = names.len();
        let title = format!(
            "`{}` has {lines} lines, for {classes} classes",
            file.display()
        );
        return Err(bad_flags(
            title,
            "give each class's name on a line, in their order",
        ));
    }
    Ok(names)
}

impl NetworkSettings {
    /// Some relatives have a plain ResNet's very tensors, and would give wrong answers without a
    /// word.
    fn check_family(&self) -> Result<()> {
        if let Some(name) = self
            .architecture
            .as_deref()
            .filter(|name| !is_plain_resnet(name))
        {
            return Err(another_family("architecture", name));
        }
        if let Some(name) = self.model_type.as_deref().filter(|&name| name != "resnet") {
            return Err(another_family("model_type", name));
        }
        if let Some(name) = self.hidden_act.as_deref().filter(|&name| name != "relu") {
            return Err(another_family("hidden_act", name));
        }
        if self.downsample_in_first_stage == Some(true) {
            return Err(another_family("downsample_in_first_stage", true));
        }
        Ok(())
    }
}

/// Whether timm's name is that of a ResNet with no changes, such as `resnet50` or `tv_resnet34`.
fn is_plain_resnet(name: &str) -> bool {
    let depth = name.trim_start_matches("tv_").strip_prefix("resnet");
    depth.is_some_and(|depth| depth.chars().all(|c| c.is_ascii_digit()))
}

fn another_family(setting: &str, value: impl Into<Value>) -> anyhow::Error {
    bad_flags(
        format!(
            "the model is not a plain ResNet: its `{setting}` is {}",
            value.into()
        ),
        "use one such as timm/resnet50.a1_in1k, timm/resnet18.a1_in1k or microsoft/resnet-50",
    )
}
