//! How a model's config wants pictures scaled, cropped and normalised.
//!
//! A value that is absent or null is as torchvision has it. One that is not understood is an error.

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use traxel::data::Filter;

use super::json::{parse, unusable};
use crate::bad_flags;

const MAX_SIDE: f64 = 4096.0;
const SIDE: f64 = 224.0;
const CROP: f64 = 0.875;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];
/// From this side up, transformers' processor for ResNets stretches a picture and crops nothing.
const STRETCHED_SIDE: f64 = 384.0;

pub struct Preparation {
    /// A picture is scaled to cover this height and width, and then cut to `size`.
    pub cover: [u32; 2],
    pub size: [u32; 2],
    pub filter: Filter,
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
}

/// timm's `pretrained_cfg`.
#[derive(Deserialize)]
struct TimmSettings {
    crop_mode: Option<String>,
    /// Channels, height and width.
    input_size: Option<[f64; 3]>,
    crop_pct: Option<f64>,
    interpolation: Option<Value>,
    mean: Option<PerChannel>,
    std: Option<PerChannel>,
}

/// transformers' `preprocessor_config.json`.
#[derive(Deserialize)]
struct ProcessorSettings {
    do_resize: Option<bool>,
    size: Option<Size>,
    crop_pct: Option<f64>,
    resample: Option<Value>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    image_mean: Option<PerChannel>,
    image_std: Option<PerChannel>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Size {
    Side(f64),
    Named { shortest_edge: f64 },
}

/// A number for each channel, or one for all.
#[derive(Deserialize)]
#[serde(untagged)]
enum PerChannel {
    Each([f32; 3]),
    Listed([f32; 1]),
    All(f32),
}

impl PerChannel {
    fn expand(self) -> [f32; 3] {
        match self {
            Self::Each(each) => each,
            Self::Listed([all]) | Self::All(all) => [all; 3],
        }
    }
}

/// The filter that the setting `name` gives, by its name or by Pillow's number.
fn filter(name: &str, value: Option<Value>) -> Result<Filter> {
    let Some(value) = value else {
        return Ok(Filter::Bilinear);
    };
    let text = value.as_str().map_or(value.to_string(), str::to_lowercase);
    match text.as_str() {
        "0" | "nearest" => Ok(Filter::Nearest),
        "1" | "lanczos" => Ok(Filter::Lanczos),
        "2" | "bilinear" => Ok(Filter::Bilinear),
        "3" | "bicubic" => Ok(Filter::Bicubic),
        _ => Err(unusable(
            name,
            value,
            "use nearest, bilinear, bicubic or lanczos",
        )),
    }
}

impl Preparation {
    pub fn of_timm(json: &Value) -> Result<Self> {
        let settings: TimmSettings = parse(json)?;
        if let Some(mode) = settings.crop_mode.filter(|mode| mode != "center") {
            return Err(unusable(
                "crop_mode",
                mode,
                "use a model for which it is \"center\"",
            ));
        }
        let [_, height, width] = settings.input_size.unwrap_or([3.0, SIDE, SIDE]);
        Self::new(
            [height, width],
            settings.crop_pct.unwrap_or(CROP),
            filter("interpolation", settings.interpolation)?,
            settings.mean.map_or(MEAN, PerChannel::expand),
            settings.std.map_or(DEVIATION, PerChannel::expand),
        )
    }

    pub fn of_transformers(json: &Value) -> Result<Self> {
        let settings: ProcessorSettings = parse(json)?;
        if settings.do_resize == Some(false) {
            return Err(unusable(
                "do_resize",
                false,
                "use a model for which it is true",
            ));
        }
        let side = match settings.size {
            Some(
                Size::Side(side)
                | Size::Named {
                    shortest_edge: side,
                },
            ) => side,
            None => SIDE,
        };
        if (STRETCHED_SIDE..=MAX_SIDE).contains(&side) {
            let help = "use a model whose pictures are cropped, below 384";
            return Err(unusable("size", json["size"].clone(), help));
        }

        let mut mean = [0.0; 3];
        let mut deviation = [1.0; 3];
        if settings.do_normalize.unwrap_or(true) {
            mean = settings.image_mean.map_or(MEAN, PerChannel::expand);
            deviation = settings.image_std.map_or(DEVIATION, PerChannel::expand);
        }
        // The statistics are applied to pixels from 0 to 1.
        let white = if settings.do_rescale.unwrap_or(true) {
            settings.rescale_factor.map_or(1.0, |factor| factor * 255.0)
        } else {
            255.0
        };
        Self::new(
            [side; 2],
            settings.crop_pct.unwrap_or(CROP),
            filter("resample", settings.resample)?,
            mean.map(|value| value / white as f32),
            deviation.map(|value| value / white as f32),
        )
    }

    /// `crop` is the share of each side of the scaled picture that is kept.
    fn new(
        size: [f64; 2],
        crop: f64,
        filter: Filter,
        mean: [f32; 3],
        deviation: [f32; 3],
    ) -> Result<Self> {
        let is_side = |side: &f64| (1.0..=MAX_SIDE).contains(side) && side.fract() == 0.0;
        let is_valid = size.iter().all(is_side)
            && (0.25..=1.0).contains(&crop)
            && deviation.iter().all(|&deviation| deviation > 0.0)
            && mean.iter().chain(&deviation).all(|value| value.is_finite());
        if !is_valid {
            let [height, width] = size;
            let title = format!(
                "the config crops {crop} of an image to [{height}, {width}], with deviations \
                 {deviation:?}"
            );
            let help = "use a crop from 0.25 to 1, whole sides up to 4096 and deviations above 0";
            return Err(bad_flags(title, help));
        }
        let cover = size.map(|side| (side / crop) as u32);
        Ok(Self {
            cover,
            size: size.map(|side| side as u32),
            filter,
            mean,
            deviation,
        })
    }
}
