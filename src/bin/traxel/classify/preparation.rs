//! How a model's config wants pictures scaled, cropped and normalised.
//!
//! A value that is absent or null is as torchvision has it. One that is not understood is an error.

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use traxel::data::Filter;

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

/// The value of `name`, unless it is absent or null.
pub fn field<T: DeserializeOwned>(json: &Value, name: &str) -> Result<Option<T>> {
    serde_json::from_value(json[name].clone())
        .map_err(|_| unusable(json, name, "write it as timm or transformers does, or remove it"))
}

fn unusable(json: &Value, name: &str, help: &str) -> anyhow::Error {
    bad_flags(
        format!("the config's `{name}` is {:.200}, which cannot be used", json[name].to_string()),
        help,
    )
}

/// Refuses a setting that asks for anything but what is done here.
fn require(json: &Value, name: &str, usual: impl Into<Value>) -> Result<()> {
    let usual = usual.into();
    match json[name].is_null() || json[name] == usual {
        true => Ok(()),
        false => Err(unusable(json, name, &format!("use a model for which it is {usual}"))),
    }
}

/// By its name or by Pillow's number.
fn filter(json: &Value, name: &str) -> Result<Filter> {
    let value = &json[name];
    Ok(match value.as_str().map_or(value.to_string(), str::to_lowercase).as_str() {
        "0" | "nearest" => Filter::Nearest,
        "1" | "lanczos" => Filter::Lanczos,
        "2" | "bilinear" | "null" => Filter::Bilinear,
        "3" | "bicubic" => Filter::Bicubic,
        _ => return Err(unusable(json, name, "use nearest, bilinear, bicubic or lanczos")),
    })
}

/// A number for each channel, or one for all.
fn channels(json: &Value, name: &str, default: [f32; 3]) -> Result<[f32; 3]> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Numbers {
        Each([f32; 3]),
        Listed([f32; 1]),
        All(f32),
    }
    Ok(match field(json, name)? {
        Some(Numbers::Each(each)) => each,
        Some(Numbers::Listed([all]) | Numbers::All(all)) => [all; 3],
        None => default,
    })
}

impl Preparation {
    pub fn of_timm(json: &Value) -> Result<Self> {
        require(json, "crop_mode", "center")?;
        let [_, height, width] = field(json, "input_size")?.unwrap_or([3.0, SIDE, SIDE]);
        let share = field(json, "crop_pct")?.unwrap_or(CROP);
        let statistics = [channels(json, "mean", MEAN)?, channels(json, "std", DEVIATION)?];
        Self::new([height, width], share, filter(json, "interpolation")?, statistics)
    }

    pub fn of_transformers(json: &Value) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Size {
            Side(f64),
            Named { shortest_edge: f64 },
        }
        require(json, "do_resize", true)?;
        let (Size::Side(side) | Size::Named { shortest_edge: side }) =
            field(json, "size")?.unwrap_or(Size::Side(SIDE));
        if (STRETCHED_SIDE..=MAX_SIDE).contains(&side) {
            return Err(unusable(
                json,
                "size",
                "use a model whose pictures are cropped, below 384",
            ));
        }
        let share = field(json, "crop_pct")?.unwrap_or(CROP);
        let mut statistics = [[0.0; 3], [1.0; 3]];
        if field(json, "do_normalize")?.unwrap_or(true) {
            statistics =
                [channels(json, "image_mean", MEAN)?, channels(json, "image_std", DEVIATION)?];
        }
        // The statistics are applied to pixels from 0 to 1.
        let white = match field(json, "do_rescale")?.unwrap_or(true) {
            true => field(json, "rescale_factor")?.map_or(1.0, |factor: f64| factor * 255.0),
            false => 255.0,
        };
        let statistics = statistics.map(|each| each.map(|value| value / white as f32));
        Self::new([side; 2], share, filter(json, "resample")?, statistics)
    }

    fn new(
        size: [f64; 2],
        share: f64,
        filter: Filter,
        [mean, deviation]: [[f32; 3]; 2],
    ) -> Result<Self> {
        let has_sense =
            size.iter().all(|side| (1.0..=MAX_SIDE).contains(side) && side.fract() == 0.0)
                && (0.25..=1.0).contains(&share)
                && deviation.iter().all(|&deviation| deviation > 0.0)
                && mean.iter().chain(&deviation).all(|value| value.is_finite());
        if !has_sense {
            let [height, width] = size;
            let title = format!(
                "the config crops {share} of an image to [{height}, {width}], with deviations {deviation:?}"
            );
            let help = "use a crop from 0.25 to 1, whole sides up to 4096 and deviations above 0";
            return Err(bad_flags(title, help));
        }
        let cover = size.map(|side| (side / share) as u32);
        Ok(Self { cover, size: size.map(|side| side as u32), filter, mean, deviation })
    }
}
