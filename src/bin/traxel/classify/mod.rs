//! `traxel classify`: a line for each image. One that cannot be read does not stop the rest.

mod config;
mod json;
mod preparation;

use std::path::{Path, PathBuf};

use anyhow::Result;
use traxel::data::Picture;
use traxel::input::Pipeline;
use traxel::models::{Classifier, Layout, ResNet};
use traxel::weights::Repository;
use traxel::{DType, ErrorKind, Tensor, eval_shape, jit, nn, random, weights};

use crate::card::{Architecture, Card};
use crate::devices::DeviceFlags;
use crate::networks::{Initializer, Job, Model};
use crate::output::{Event, Guess, Output, notice};
use crate::parsers::{DTYPES, name_of, one_of, positive};
use crate::{bad_flags, speedrun};
use config::{Config, Origin};

const WEIGHTS: &str = "model.safetensors";
/// What a folder may have in its place, which is then refused with the way to convert it.
const TORCH_WEIGHTS: &str = "pytorch_model.bin";

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct ClassifyFlags {
    /// A model on the Hugging Face Hub, a safetensors file, a folder with model.safetensors, or a
    /// run's folder
    #[arg(
        long,
        value_name = "HUB_NAME|FILE",
        default_value = "timm/resnet50.a1_in1k"
    )]
    weights: PathBuf,
    /// The branch, tag or commit of a model on the Hub [default: main]
    #[arg(long)]
    revision: Option<String>,
    /// Which ResNet the weights are for [default: what they and their config say]
    #[arg(long)]
    model: Option<Model>,
    /// How many classes to list
    #[arg(long, value_name = "N", default_value = "5", value_parser = positive)]
    top: usize,
    /// A text file with each class's name on a line [default: the model's, or ImageNet's]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// The type to compute in
    #[arg(long, default_value = "f32", value_parser = one_of(DTYPES))]
    dtype: DType,
    /// PNG, JPEG, WebP, GIF, BMP, TIFF or PNM files
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<PathBuf>,
    #[command(flatten)]
    devices: DeviceFlags,
}

pub fn run(flags: &ClassifyFlags, output: Output) -> Result<()> {
    if flags.devices.ids()? != [0] {
        return Err(bad_flags(
            "classify runs on device 0",
            "leave out --devices and --device-ids",
        ));
    }
    flags.devices.configure()?;
    let origin = locate(flags)?;
    // A model of another family is refused by its config, before its weights are downloaded.
    let config = Config::read(&origin);
    let (file, config) = match &origin {
        Origin::Hub(repository) => {
            let config = config?;
            (repository.file(WEIGHTS)?, Ok(config))
        }
        Origin::Folder(_) => (local_file(&flags.weights), config),
    };
    if let Some(card) = Card::read(&file)? {
        let architecture = card.architecture()?;
        if flags
            .model
            .is_some_and(|model| name_of(model) != architecture.name())
        {
            let title = format!("`{}` holds a {}", file.display(), architecture.name());
            return Err(bad_flags(title, "leave out --model"));
        }
        let config = Config::of_card(&card)?;
        let classes = card.classes.len();
        return match architecture {
            Architecture::Trainer(network) => {
                let job = Trained {
                    file: &file,
                    config,
                    classes,
                    flags,
                    output,
                };
                network.run(card.outline(), Layout::Nhwc, job)
            }
            Architecture::Speedrun { width } => {
                let model = speedrun::load_network(card.outline(), width, &file)?;
                classify(model, classes, &config, flags, output)
            }
        };
    }
    let no_resnet = |model| {
        let title = format!(
            "these weights do not say what a {} was trained on",
            name_of(model)
        );
        bad_flags(
            title,
            format!("choose resnet18, resnet50, resnet50-v1 or resnet50-v2; {ADD_CARD}"),
        )
    };
    let given = flags
        .model
        .map(|model| model.imagenet().ok_or_else(|| no_resnet(model)))
        .transpose()?;
    let config = config?;
    let model = ResNet::load(file, given.or(config.variant.clone()).as_ref());
    let model = model.map_err(|error| match error.kind() {
        ErrorKind::Input => error.note(ADD_CARD),
        _ => error,
    })?;
    let classes = model.classes();
    classify(model, classes, &config, flags, output)
}

const ADD_CARD: &str = "weights from `traxel train` that lack their classes get them from `traxel \
                        train --epochs 0 --init FILE --save NEW`, with the run's --data and model";

/// Classifying with weights that `train` saved.
struct Trained<'a> {
    file: &'a Path,
    config: Config,
    classes: usize,
    flags: &'a ClassifyFlags,
    output: Output,
}

impl Job for Trained<'_> {
    fn run<M: Classifier>(self, init: impl Initializer<M>) -> Result<()> {
        let model = weights::load(&eval_shape(init, random::key(0))?, self.file)?;
        classify(model, self.classes, &self.config, self.flags, self.output)
    }
}

fn classify<M: Classifier>(
    model: M,
    classes: usize,
    config: &Config,
    flags: &ClassifyFlags,
    output: Output,
) -> Result<()> {
    let labels = config.labels(flags.labels.as_deref(), classes)?;
    let shape = [
        1,
        config.size[0] as usize,
        config.size[1] as usize,
        config.mean.len(),
    ];
    let [mean, deviation] = [&config.mean, &config.deviation].map(|it| Tensor::new(it, [shape[3]]));
    let probabilities = jit(|(model, image): (M, Tensor)| {
        let image = (image / 255.0 - &mean) / &deviation;
        nn::softmax(
            &model.forward(&image.cast(flags.dtype)).cast(DType::F32),
            -1,
        )
    });
    let config = config.clone();
    let read = move |path| Picture::read(path).map(|picture| config.pixels(&picture));
    let pictures = flags.images.clone().into_iter().map(read).prefetch(2);
    let mut failures = 0;
    for (path, picture) in flags.images.iter().zip(pictures) {
        let image = &path.to_string_lossy();
        match picture {
            Ok(picture) => {
                let pixels = Tensor::new(&picture, shape);
                let found = probabilities.call((model.clone(), pixels))?.to_vec()?;
                let top = Some(best_guesses(found, &labels, flags.top));
                output.emit(&Event::Classify {
                    image,
                    top,
                    error: None,
                })?;
            }
            Err(error) => {
                failures += 1;
                notice(format_args!("error: {error}"));
                if output.json {
                    let error = Some(error.to_string());
                    output.emit(&Event::Classify {
                        image,
                        top: None,
                        error,
                    })?;
                }
            }
        }
    }
    if failures == 0 {
        return Ok(());
    }
    let title = format!(
        "{failures} of {} images could not be read",
        flags.images.len()
    );
    Err(bad_flags(
        title,
        "see the errors above; any others were classified",
    ))
}

/// The `count` most probable classes, the most probable first.
fn best_guesses(probabilities: Vec<f32>, labels: &[String], count: usize) -> Vec<Guess<'_>> {
    let mut guesses = Vec::new();
    for (class, probability) in probabilities.into_iter().enumerate() {
        guesses.push(Guess {
            class,
            label: &labels[class],
            probability,
        });
    }
    guesses.sort_by(|a, b| b.probability.total_cmp(&a.probability));
    guesses.truncate(count);
    guesses
}

/// Where the weights and their config are.
fn locate(flags: &ClassifyFlags) -> Result<Origin> {
    let weights = &flags.weights;
    let text = weights.to_string_lossy();
    if !weights.exists() {
        let help = "name a safetensors file, or a model such as timm/resnet50.a1_in1k";
        let origin = on_hub(&text, flags.revision.as_deref()).map(Origin::Hub);
        return origin.ok_or_else(|| bad_flags(format!("`{text}` does not exist"), help));
    }
    if flags.revision.is_some() {
        let title =
            format!("--revision is for a model on the Hub, but `{text}` is on this machine");
        return Err(bad_flags(title, "leave it out"));
    }
    let folder = if weights.is_dir() {
        weights.clone()
    } else {
        weights.with_file_name("")
    };
    Ok(Origin::Folder(folder))
}

/// The model on the Hub, if `name` looks like `owner/model` and not like a mistyped path.
fn on_hub(name: &str, revision: Option<&str>) -> Option<Repository> {
    let endings = [".safetensors", ".pth", ".pt", ".bin"];
    if !name.contains('/') || endings.iter().any(|ending| name.ends_with(ending)) {
        return None;
    }
    match revision {
        Some(revision) => Repository::open(format!("{name}@{revision}")).ok(),
        None => Repository::open(name).ok(),
    }
}

/// The file that `--weights` names, or the one in that folder.
fn local_file(weights: &Path) -> PathBuf {
    if !weights.is_dir() {
        return weights.into();
    }
    let found = [
        Some(weights.join(WEIGHTS)),
        traxel::run::last_checkpoint(weights),
        Some(weights.join(TORCH_WEIGHTS)),
    ];
    found
        .into_iter()
        .flatten()
        .find(|path| path.exists())
        .unwrap_or(weights.join(WEIGHTS))
}
