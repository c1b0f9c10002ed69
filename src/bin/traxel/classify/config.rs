//! What a model's JSON files say about its images and its classes, as timm and transformers write them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;
use traxel::data::{Filter, Picture, hub, lfs_pointer};
use traxel::models::ResNetOptions;

use super::preparation::{Preparation, field};
use crate::bad_flags;
use crate::card::Card;
use crate::output::notice;

/// A model whose config names ImageNet's classes, which timm's do not.
const IMAGENET_NAMES: &str = "microsoft/resnet-50";
/// Of a config or a list of names.
const MAX_TEXT: u64 = 64 << 20;

pub enum Origin {
    Hub(hub::Revision),
    Folder(PathBuf),
}

impl Origin {
    /// Null for a file that a folder lacks.
    fn json(&self, name: &str) -> Result<Value> {
        let path = match self {
            Self::Hub(revision) => revision.fetch(name)?,
            Self::Folder(folder) if folder.join(name).exists() => folder.join(name),
            Self::Folder(_) => return Ok(Value::Null),
        };
        serde_json::from_str(&text(&path)?).map_err(|cause| {
            bad_flags(format!("`{}` is not JSON: {cause}", path.display()), "get the file again")
        })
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
    json: Value,
}

impl Config {
    /// What is not given is as torchvision has it.
    pub fn read(origin: &Origin) -> Result<Self> {
        let json = origin.json("config.json")?;
        check_family(&json)?;
        let is_transformers = json["model_type"].is_string();
        let processor =
            if is_transformers { origin.json("preprocessor_config.json")? } else { Value::Null };
        let preparation = match is_transformers {
            true => Preparation::of_transformers(&processor)?,
            false => Preparation::of_timm(json.get("pretrained_cfg").unwrap_or(&json))?,
        };
        let Preparation { cover, size, filter, mean, deviation } = preparation;
        let is_v1 = field(&json, "downsample_in_bottleneck")?.unwrap_or(false);
        Ok(Self {
            cover,
            size,
            filter,
            mean: mean.into(),
            deviation: deviation.into(),
            white: u8::MAX,
            variant: is_v1.then(ResNetOptions::resnet50_v1),
            json,
        })
    }

    /// Pictures are prepared as those of a folder are for training.
    pub fn of_card(card: &Card) -> Result<Self> {
        let [height, width, channels] = card.image;
        if channels != 1 && channels != 3 {
            let title =
                format!("the model takes images of {channels} channels, and pictures have 1 or 3");
            return Err(bad_flags(title, "test it with `traxel train --epochs 0 --init FILE`"));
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
            json: serde_json::json!({"label_names": card.classes}),
        })
    }

    /// A picture as the model's training set would have it, from 0 to 255 at the most.
    pub fn pixels(&self, picture: &Picture) -> Vec<f32> {
        let picture = picture.fit(self.cover, self.size, self.filter);
        let bytes = if self.mean.len() == 1 { &picture.grey_pixels() } else { picture.pixels() };
        // One that is no brighter than that set's white was written from such a set.
        let is_brighter = bytes.iter().any(|&byte| byte > self.white);
        let scale = if is_brighter { f32::from(self.white) / 255.0 } else { 1.0 };
        bytes.iter().map(|&byte| f32::from(byte) * scale).collect()
    }

    /// Each class's name. Names are a courtesy, so numbers stand in for those that cannot be had.
    pub fn labels(&self, file: Option<&Path>, classes: usize) -> Result<Vec<String>> {
        if let Some(file) = file {
            let names: Vec<_> =
                text(file)?.trim_end().lines().map(|line| line.trim().to_owned()).collect();
            if names.len() != classes {
                let title = format!(
                    "`{}` has {} lines, for {classes} classes",
                    file.display(),
                    names.len()
                );
                return Err(bad_flags(title, "give each class's name on a line, in their order"));
            }
            return Ok(names);
        }
        let name = |json: &Value, class: usize| {
            let name = json["id2label"][class.to_string()]
                .as_str()
                .or(json["label_names"][class].as_str());
            name.map(str::to_owned)
        };
        let mut source = self.json.clone();
        if classes == 1000 && name(&source, 0).is_none() {
            let origin = Origin::Hub(hub::Revision::new(IMAGENET_NAMES, "main"));
            match origin.json("config.json") {
                Ok(json) => source = json,
                Err(_) => {
                    notice("ImageNet's class names cannot be downloaded; --labels gives others")
                }
            }
        }
        Ok((0..classes)
            .map(|class| name(&source, class).unwrap_or(format!("class {class}")))
            .collect())
    }
}

/// Some relatives have a plain ResNet's very tensors, and would give wrong answers without a word.
fn check_family(json: &Value) -> Result<()> {
    let is_plain = |name: &str| {
        let depth = name.trim_start_matches("tv_").strip_prefix("resnet");
        depth.is_some_and(|depth| depth.chars().all(|c| c.is_ascii_digit()))
    };
    let text = |name| field::<String>(json, name);
    let strange = [
        ("architecture", text("architecture")?.is_some_and(|name| !is_plain(&name))),
        ("model_type", text("model_type")?.is_some_and(|name| name != "resnet")),
        ("hidden_act", text("hidden_act")?.is_some_and(|name| name != "relu")),
        ("downsample_in_first_stage", field(json, "downsample_in_first_stage")? == Some(true)),
    ];
    match strange.into_iter().find(|(_, is_strange)| *is_strange) {
        None => Ok(()),
        Some((field, _)) => Err(bad_flags(
            format!("the model is not a plain ResNet: its `{field}` is {}", json[field]),
            "use one such as timm/resnet50.a1_in1k, timm/resnet18.a1_in1k or microsoft/resnet-50",
        )),
    }
}

/// A text file in UTF-8, or in UTF-16 with a byte order mark, with any line endings.
fn text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_TEXT + 1).read_to_end(&mut bytes)).map_err(
        |cause| {
            bad_flags(
                format!("`{}` cannot be read: {cause}", path.display()),
                "check the path and its permissions",
            )
        },
    )?;
    if bytes.len() as u64 > MAX_TEXT {
        let title = format!("`{}` is too large for a config or a list of names", path.display());
        return Err(bad_flags(title, "name a text file of at most 64 MiB"));
    }
    if bytes.starts_with(lfs_pointer::MAGIC) {
        let title = format!("`{}` is {}", path.display(), lfs_pointer::NOUN);
        return Err(bad_flags(title, lfs_pointer::HELP));
    }
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>(),
        )
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        // What is not UTF-8 is most likely Latin-1.
        _ => String::from_utf8(bytes.clone())
            .unwrap_or_else(|_| bytes.iter().map(|&byte| char::from(byte)).collect()),
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
