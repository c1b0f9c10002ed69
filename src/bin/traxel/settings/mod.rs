//! The run that the flags describe, once a preset has filled the gaps.

mod flags;
mod optimizer;
mod presets;

pub use flags::{FileFlags, TrainFlags};

use std::collections::BTreeMap;

use anyhow::Result;
use traxel::data::{Dataset, Outline, Source};
use traxel::parallel::Hosts;
use traxel::random::{self, Key};
use traxel::trainer::{AutoL2, TrainOptions};

use crate::bad_flags;
use crate::card::{Architecture, Card};
use crate::networks::Network;
use crate::parsers::{MODES, UPDATES, name_in};
use flags::{AugmentationFlags, DescentFlags, PhysicalTime};
use presets::Defaults;

/// Settings by their flags' names.
pub type Described = BTreeMap<String, String>;

/// A run, with nothing left to decide.
pub struct Settings {
    pub flags: TrainFlags,
    pub network: Network,
    pub data: Source,
    pub options: TrainOptions,
    pub hosts: Hosts,
    pub epochs: usize,
    pub batch: usize,
    pub measure_every: Option<usize>,
    /// The epochs to leave out of the mean time.
    pub warm_up_epochs: usize,
    /// Whether the batch was chosen from the number of devices.
    batch_grew: bool,
    seed: u64,
}

impl Settings {
    pub fn new(flags: TrainFlags, hosts: Hosts) -> Result<Self> {
        if flags.unroll.is_some() {
            return Err(bad_flags(
                "--unroll is for --preset speedrun",
                "leave it out",
            ));
        }
        let preset = Defaults::of(flags.preset);
        let descent = &flags.descent;
        let devices = flags.devices.ids()?;
        let batch_grew = preset.batch_grows && flags.batch.is_none();
        let mut batch = flags.batch.unwrap_or(preset.batch);
        if batch_grew {
            batch *= devices.len() * hosts.count();
        }
        let lr = descent.lr.unwrap_or(preset.lr);
        let l2 = descent.l2.or(preset.l2);
        let epochs = flags.epochs.unwrap_or(preset.epochs);
        let epochs = match flags.physical_time {
            None => epochs,
            Some(PhysicalTime::Lr) => stretched(epochs, lr)?,
            Some(PhysicalTime::LrL2) => stretched(epochs, lr * l2.unwrap_or(0.0))?,
        };
        let seed = flags.seed.unwrap_or(preset.seed);
        let DescentFlags {
            auto_l2,
            l2_decay,
            l2_delay,
            ..
        } = *descent;
        let AugmentationFlags {
            augment,
            no_augment,
            cutout,
            no_cutout,
            mixup,
            no_mixup,
        } = flags.augmentation;
        let options = TrainOptions::new()
            .batch(batch)
            .epochs(epochs)
            .learning_rate(lr as f32)
            .schedule(descent.schedule.unwrap_or(preset.schedule))
            .momentum(descent.momentum.unwrap_or(0.9))
            .weight_decay(
                descent
                    .weight_decay
                    .or(preset.weight_decay)
                    .map(|decay| decay as f32),
            )
            .loss(descent.loss.unwrap_or(preset.loss))
            .l2(l2)
            .auto_l2(auto_l2.then(|| AutoL2::new(l2_decay, l2_delay)))
            .augment(augment || preset.augment && !no_augment)
            .cutout(cutout || preset.cutout && !no_cutout && !no_augment)
            .mixup(mixup || preset.mixup && !no_mixup)
            .seed(seed)
            .dtype(flags.dtype.unwrap_or(preset.dtype))
            .mode(flags.mode)
            .devices(&devices)
            .hosts(hosts)
            .variable_update(flags.variable_update);
        let options = descent
            .optimizer
            .unwrap_or(preset.optimizer)
            .set_in(options);
        Ok(Self {
            network: flags.model.or(preset.network)?,
            data: flags.source(),
            measure_every: flags.files.measure_every.or(preset.measure_every),
            warm_up_epochs: preset.warm_up_epochs,
            flags,
            options,
            hosts,
            epochs,
            batch,
            batch_grew,
            seed,
        })
    }

    /// A batch that follows the devices stays as it was when a run resumes on others.
    ///
    /// Only the first host knows the `earlier` settings.
    pub fn keep_batch_of(&mut self, earlier: Option<&Described>) {
        if !self.batch_grew {
            return;
        }
        let text = earlier
            .and_then(|settings| settings.get("batch"))
            .cloned()
            .unwrap_or_default();
        let text = self.hosts.broadcast(text.into_bytes());
        if let Ok(batch) = String::from_utf8_lossy(&text).parse() {
            self.batch = batch;
            self.options = self.options.clone().batch(batch);
        }
    }

    pub fn key(&self) -> Key {
        random::key(self.seed)
    }

    /// What `classify` needs to know of the trained network.
    pub fn card(&self, data: &Dataset) -> Card {
        Card::new(Architecture::Trainer(self.network), &self.data, data)
    }

    /// What decides the results, and so must not change when a run resumes.
    pub fn decisive(&self, data: &Dataset) -> Described {
        let more = [
            ("data", Some(describe_data(data))),
            (
                "validation",
                self.flags.validation.map(|share| share.to_string()),
            ),
            (
                "measure-every",
                self.measure_every.map(|steps| steps.to_string()),
            ),
        ];
        self.options
            .settings()
            .into_iter()
            .chain(self.network.settings())
            .chain(described(more))
            .collect()
    }

    /// The rest of what all the hosts must have alike.
    pub fn free(&self) -> Result<Described> {
        let FileFlags {
            out,
            checkpoint_every,
            resume,
            ..
        } = &self.flags.files;
        let rest = [
            ("epochs", Some(self.epochs.to_string())),
            ("devices", Some(self.flags.devices.ids()?.len().to_string())),
            ("mode", Some(name_in(MODES, self.flags.mode))),
            (
                "variable-update",
                Some(name_in(UPDATES, self.flags.variable_update)),
            ),
            (
                "checkpoint-every",
                checkpoint_every.map(|steps| steps.to_string()),
            ),
            ("out", out.as_ref().map(|_| "on".into())),
            ("resume", resume.then(|| "on".into())),
        ];
        Ok(described(rest).collect())
    }
}

/// A data set by its contents, so that it can move between two parts of a run.
pub fn describe_data(data: &Dataset) -> String {
    let Outline {
        shape,
        train_examples,
        test_examples,
        ..
    } = data.outline();
    let sum = data.fingerprint();
    format!("{train_examples} + {test_examples} images of {shape} with checksum {sum:08x}")
}

fn described<const N: usize>(
    entries: [(&str, Option<String>); N],
) -> impl Iterator<Item = (String, String)> {
    entries
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
}

fn stretched(epochs: usize, time: f64) -> Result<usize> {
    if time == 0.0 {
        return Err(bad_flags(
            "--physical-time lr-l2 would divide by an L2 of 0",
            "give --l2, or use `lr`",
        ));
    }
    // 3 / 0.1 must be 30, though in binary it may fall a hair short.
    Ok(((epochs as f64 / time * (1.0 + 1e-12)) as usize).saturating_add(1))
}
