//! The flags of `train`, `hlo` and `explain`.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use traxel::DType;
use traxel::data::{Dataset, Outline, Source};
use traxel::trainer::{Loss, Mode, RateSchedule, VariableUpdate};

use super::optimizer::OptimizerFlag;
use super::presets::Preset;
use crate::devices::DeviceFlags;
use crate::networks::ModelFlags;
use crate::parsers::*;

// Negative numbers are let through to the parsers, whose messages say what is wrong with them.
#[derive(clap::Args)]
#[command(allow_negative_numbers = true, args_override_self = true)]
pub struct TrainFlags {
    /// A named set of defaults; other flags override it
    #[arg(long)]
    pub preset: Option<Preset>,
    /// digits, cifar10, mnist, fashion-mnist, or a path whose format is detected [default: digits]
    #[arg(long, value_name = "NAME|PATH")]
    pub data: Option<Source>,
    /// Use only the first N training and the first N test examples
    #[arg(long, value_name = "N", value_parser = positive)]
    pub limit: Option<usize>,
    /// Hold this share of the training set out, and report on it after each epoch
    #[arg(long, value_name = "FRACTION", value_parser = fraction)]
    pub validation: Option<f64>,
    /// Passes over the training set [default: 15]
    #[arg(long, value_name = "N", value_parser = whole::<usize>)]
    pub epochs: Option<usize>,
    /// Run 1 + floor(epochs / t) epochs, where t is the rate, or the rate times L2
    #[arg(long, value_name = "T")]
    pub physical_time: Option<PhysicalTime>,
    /// Examples in a step, over all devices and hosts [default: 32]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub batch: Option<usize>,
    /// Sets the initial weights, the order of the examples and their augmentation [default: 0]
    #[arg(long, value_parser = whole::<u64>)]
    pub seed: Option<u64>,
    /// The type to compute in; weights stay f32 [default: f32]
    #[arg(long, value_parser = one_of(DTYPES))]
    pub dtype: Option<DType>,
    /// One launch an epoch, one a step or one an op; the results are the same
    #[arg(long, default_value = "scan", value_parser = one_of(MODES))]
    pub mode: Mode,
    /// For --preset speedrun: the steps in each turn of an epoch's loop [default: 1]
    #[arg(long, value_name = "STEPS", value_parser = positive)]
    pub unroll: Option<usize>,
    /// Who applies the update; the results are the same
    #[arg(long, value_name = "WHO", default_value = "replicated", value_parser = one_of(UPDATES))]
    pub variable_update: VariableUpdate,
    #[command(flatten)]
    pub model: ModelFlags,
    #[command(flatten)]
    pub descent: DescentFlags,
    #[command(flatten)]
    pub augmentation: AugmentationFlags,
    #[command(flatten)]
    pub files: FileFlags,
    #[command(flatten)]
    pub devices: DeviceFlags,
}

impl TrainFlags {
    pub fn is_speedrun(&self) -> bool {
        self.preset == Some(Preset::Speedrun)
    }

    pub fn source(&self) -> Source {
        let default = if self.preset.is_some() {
            Source::Cifar10
        } else {
            Source::Digits
        };
        self.data.clone().unwrap_or(default)
    }

    /// The data's sizes, which for a named set needs no download.
    pub fn outline(&self) -> Result<Outline> {
        let outline = self
            .source()
            .outline()?
            .limit(self.limit.unwrap_or(usize::MAX));
        Ok(self
            .validation
            .map_or(Ok(outline), |share| outline.hold_out(share))?)
    }

    pub fn load(&self) -> Result<Dataset> {
        let source = self.source();
        let cache = match source {
            Source::Digits | Source::Path(_) => Default::default(),
            _ => traxel::data::home()?.join("data"),
        };
        let data = source.load(&cache)?.limit(self.limit.unwrap_or(usize::MAX));
        Ok(self
            .validation
            .into_iter()
            .try_fold(data, Dataset::hold_out)?)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum PhysicalTime {
    Lr,
    LrL2,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Loss and optimiser")]
pub struct DescentFlags {
    /// `sgd` has no momentum [default: momentum]
    #[arg(long)]
    pub optimizer: Option<OptimizerFlag>,
    /// The learning rate, or a schedule's highest [default: 0.01]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    pub lr: Option<f64>,
    /// How the rate changes [default: constant]
    #[arg(long, value_parser = one_of(SCHEDULES))]
    pub schedule: Option<RateSchedule>,
    /// The momentum [default: 0.9]
    #[arg(long, value_name = "M", value_parser = momentum)]
    pub momentum: Option<f32>,
    /// Add this times each weight to its gradient, or for adamw, lion and muon to its update
    #[arg(long, value_name = "D", value_parser = at_least_0)]
    pub weight_decay: Option<f64>,
    /// The loss [default: xent]
    #[arg(long, value_parser = one_of(LOSSES))]
    pub loss: Option<Loss>,
    /// Add L times the sum of the squares of all the weights to the loss
    #[arg(long, value_name = "L", value_parser = at_least_0)]
    pub l2: Option<f64>,
    /// Lower L2 whenever the measurements show that training has stalled
    #[arg(long)]
    pub auto_l2: bool,
    /// What AutoL2 divides by
    #[arg(long, value_name = "F", default_value = "10", value_parser = rate, requires = "auto_l2")]
    pub l2_decay: f64,
    /// AutoL2 waits for more than this over L2 steps each time
    #[arg(long, value_name = "T", default_value = "0.1", value_parser = at_least_0)]
    #[arg(requires = "auto_l2")]
    pub l2_delay: f64,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Augmentation, on the device")]
pub struct AugmentationFlags {
    /// Crop and flip each image at random
    #[arg(long, overrides_with = "no_augment")]
    pub augment: bool,
    /// Turn a preset's crop, flip and cutout off
    #[arg(long)]
    pub no_augment: bool,
    /// Blank a square of each image
    #[arg(long, overrides_with = "no_cutout")]
    pub cutout: bool,
    /// Turn a preset's cutout off
    #[arg(long)]
    pub no_cutout: bool,
    /// Mix pairs of images and their labels
    #[arg(long, overrides_with = "no_mixup")]
    pub mixup: bool,
    /// Turn a preset's mixup off
    #[arg(long)]
    pub no_mixup: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Files and measurements")]
pub struct FileFlags {
    /// Start from the weights in this safetensors file
    #[arg(long, value_name = "FILE")]
    pub init: Option<PathBuf>,
    /// Write the final weights to this safetensors file
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// Keep the settings, a log, curves and checkpoints in this folder
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Steps between measurements [default: an epoch]
    #[arg(long, value_name = "STEPS", value_parser = positive)]
    pub measure_every: Option<usize>,
    /// Steps between checkpoints [default: an epoch]
    #[arg(long, value_name = "STEPS", value_parser = positive, requires = "out")]
    pub checkpoint_every: Option<usize>,
    /// Go on from the newest whole checkpoint, or start afresh if there is none
    #[arg(long, requires = "out")]
    pub resume: bool,
    /// Replace the run that the folder holds
    #[arg(long, requires = "out", conflicts_with = "resume")]
    pub overwrite: bool,
}
