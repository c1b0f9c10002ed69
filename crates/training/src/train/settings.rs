//! Checks that settings can work together.

use std::collections::{BTreeMap, BTreeSet};

use traxel_data::Outline;
use traxel_tracer::{DType, Error, ErrorKind, Result};

use super::{AutoL2, Mode, RateSchedule, TrainOptions, VariableUpdate};

fn refuse_if(wrong: bool, title: String, help: &str) -> Result<()> {
    if wrong {
        Err(Error::new(ErrorKind::Input, title).help(help))
    } else {
        Ok(())
    }
}

pub(super) fn check_rate(rate: f32) -> Result<()> {
    let help = "use a finite number above 0, such as 0.01";
    refuse_if(
        !(rate > 0.0 && rate.is_finite()),
        format!("the learning rate is {rate}"),
        help,
    )
}

pub(super) fn check_penalty(name: &str, value: f32) -> Result<()> {
    let help = "use a finite number that is at least 0, such as 0.0005";
    refuse_if(
        !(value >= 0.0 && value.is_finite()),
        format!("{name} is {value}"),
        help,
    )
}

impl TrainOptions {
    /// The options that decide a run's results, by their names on the command line. Checkpoints
    /// keep these, so the names and the values' spellings never change.
    pub fn settings(&self) -> BTreeMap<String, String> {
        self.entries()
            .filter_map(|(name, value)| Some((name.to_owned(), value?)))
            .collect()
    }

    /// Every setting, with no value if it is off.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&'static str, Option<String>)> {
        let schedule = match self.schedule {
            RateSchedule::Constant => "constant",
            RateSchedule::Step => "step",
            RateSchedule::OneCycle => "one-cycle",
        };
        let on = |switch: bool| switch.then(|| "on".to_owned());
        let all = [
            ("batch", Some(self.batch.to_string())),
            ("optimizer", Some(self.optimizer.name.clone())),
            ("lr", Some(self.learning_rate.to_string())),
            ("schedule", Some(schedule.into())),
            (
                "momentum",
                self.optimizer
                    .reads_momentum
                    .then(|| self.momentum.to_string()),
            ),
            (
                "weight-decay",
                self.weight_decay.map(|decay| decay.to_string()),
            ),
            ("loss", Some(self.loss.name().into())),
            ("l2", self.l2.map(|l2| l2.to_string())),
            ("auto-l2", on(self.auto_l2.is_some())),
            ("l2-decay", self.auto_l2.map(|rule| rule.decay.to_string())),
            ("l2-delay", self.auto_l2.map(|rule| rule.delay.to_string())),
            ("augment", on(self.augment)),
            ("cutout", on(self.cutout)),
            ("mixup", on(self.mixup)),
            ("separate-statistics", on(!self.shared_statistics)),
            ("seed", Some(self.seed.to_string())),
            ("dtype", Some(self.dtype.to_string())),
        ];
        all.into_iter()
    }

    pub(super) fn check(&self, data: Outline) -> Result<()> {
        self.check_devices()?;
        self.check_batch(data)?;
        let Self {
            momentum,
            dtype,
            epochs,
            ..
        } = *self;
        check_rate(self.learning_rate)?;
        check_penalty("L2", self.l2.unwrap_or(0.0) as f32)?;
        check_penalty("the weight decay", self.weight_decay.unwrap_or(0.0))?;
        refuse_if(
            !(0.0..1.0).contains(&momentum),
            format!("the momentum is {momentum}"),
            "use a number that is at least 0 and below 1, such as 0.9",
        )?;
        let is_float = matches!(dtype, DType::F32 | DType::F16 | DType::Bf16);
        refuse_if(
            !is_float,
            format!("cannot train in {dtype}"),
            "use f32, f16 or bf16",
        )?;
        refuse_if(
            self.mode == Mode::Eager && self.devices != [0],
            format!(
                "eager mode runs on device 0 alone, not on {:?}",
                self.devices
            ),
            "use the mode scan or jit",
        )?;
        let has_server = self.variable_update == VariableUpdate::ParameterServer;
        refuse_if(
            self.mode == Mode::Eager && (self.hosts.count() > 1 || has_server),
            "eager mode has no parameter server and no other hosts".into(),
            "use the mode scan or jit",
        )?;
        refuse_if(
            self.schedule == RateSchedule::Step && epochs > 0 && self.stair() == 0,
            format!("in {epochs} epochs the step schedule would drop three times at the start"),
            "train for at least 4 epochs, or use another schedule",
        )?;
        refuse_if(
            epochs.saturating_mul(data.train_examples / self.batch) > i32::MAX as usize,
            format!("{epochs} epochs are more than 2^31 steps"),
            "train for fewer epochs",
        )?;
        let Some(AutoL2 { decay, delay, .. }) = self.auto_l2 else {
            return Ok(());
        };
        refuse_if(
            !(decay > 1.0 && decay.is_finite() && delay >= 0.0),
            format!("AutoL2 cannot have a decay of {decay} and a delay of {delay}"),
            "use a decay above 1 and a delay of at least 0, such as 10 and 0.1",
        )?;
        let help = "give an L2 above 0 to start from, such as 0.1";
        refuse_if(
            self.l2.is_none_or(|l2| l2 == 0.0),
            "AutoL2 has no L2 to lower".into(),
            help,
        )
    }

    fn check_devices(&self) -> Result<()> {
        let distinct: BTreeSet<_> = self.devices.iter().collect();
        refuse_if(
            distinct.is_empty() || distinct.len() < self.devices.len(),
            format!("cannot train on the devices {:?}", self.devices),
            "name at least one device, and each only once",
        )
    }

    fn check_batch(&self, data: Outline) -> Result<()> {
        let batch = self.batch;
        let examples = data.train_examples;
        let devices = self.workers();
        let hosts = self.hosts.count();
        let is_empty = examples == 0 || data.test_examples == 0;
        refuse_if(
            is_empty,
            "the data set is empty".into(),
            "keep at least one example",
        )?;
        refuse_if(
            batch == 0,
            "the batch is empty".into(),
            "use a batch of at least 1",
        )?;
        refuse_if(
            batch > examples,
            format!("a batch of {batch} is larger than the {examples} training examples"),
            &format!("use a batch of at most {examples}, or more data"),
        )?;
        refuse_if(
            !batch.is_multiple_of(devices),
            format!("a batch of {batch} does not divide evenly over {devices} devices"),
            &format!(
                "use a multiple of {devices}, such as {}",
                (batch / devices).max(1) * devices
            ),
        )?;
        refuse_if(
            self.mixup && hosts > 1 && !(batch / hosts).is_multiple_of(2),
            format!(
                "mixup cannot pair the {} examples that each host has",
                batch / hosts
            ),
            &format!("use a batch that is a multiple of {}", 2 * devices),
        )
    }
}
