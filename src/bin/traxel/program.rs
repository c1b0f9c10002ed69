//! What `hlo` and `explain` share: one of the programs of `train`, planned from shapes alone.

use anyhow::Result;
use clap::ValueEnum;
use traxel::data::Outline;
use traxel::devices::Platform;
use traxel::models::{Classifier, Layout};
use traxel::parallel::Hosts;
use traxel::trainer::Learner;
use traxel::transforms::Bound;
use traxel::{Gpu, eval_shape, planning_for};

use crate::networks::{Initializer, Job};
use crate::settings::{Settings, TrainFlags};
use crate::{bad_flags, speedrun};

#[derive(clap::Args)]
pub struct ProgramFlags {
    /// Which program
    #[arg(long, default_value = "epoch")]
    program: Part,
    /// Compile for GPUs that need not be there: a100, a100-40gb, h100, h200 or rtx4090
    #[arg(long, value_name = "MODEL")]
    gpu: Option<Gpu>,
    #[command(flatten)]
    train: TrainFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Part {
    /// The network alone
    Forward,
    /// Preparing a batch, the gradient and the update
    Step,
    /// The shuffle, and a scan of all the steps
    Epoch,
}

impl ProgramFlags {
    /// Runs `plan` for the devices that the flags name, which need not be there.
    pub fn on_target(&self, plan: impl FnOnce() -> Result<()>) -> Result<()> {
        self.configure()?;
        planning(self.gpu, plan)
    }

    fn configure(&self) -> Result<()> {
        if let (Some(gpu), Some(other)) = (self.gpu, self.train.devices.platform)
            && other != Platform::Cuda
        {
            let title = format!("--gpu {gpu} is not for --platform {other}");
            return Err(bad_flags(
                title,
                "use --platform cuda, or leave one of the two out",
            ));
        }
        self.train.devices.configure()
    }

    pub fn inspect(self, show: impl FnOnce(&Bound) -> Result<()>) -> Result<()> {
        let part = self.program;
        self.configure()?;
        let run = || {
            if self.train.is_speedrun() {
                let is_on_cpu = self.gpu.is_none() && self.train.devices.names_no_accelerator();
                return show(&speedrun::program(&self.train, part, is_on_cpu)?);
            }
            let settings = Settings::new(self.train, Hosts::alone())?;
            let data = settings.flags.outline()?;
            let planned = Planned {
                settings: &settings,
                data,
                part,
                show,
            };
            settings.network.run(data, Layout::Nhwc, planned)
        };
        planning(self.gpu, run)
    }
}

fn planning(gpu: Option<Gpu>, plan: impl FnOnce() -> Result<()>) -> Result<()> {
    match gpu {
        Some(gpu) => planning_for(gpu, plan),
        None => plan(),
    }
}

struct Planned<'a, F> {
    settings: &'a Settings,
    data: Outline,
    part: Part,
    show: F,
}

impl<F: FnOnce(&Bound) -> Result<()>> Job for Planned<'_, F> {
    fn run<M: Classifier>(self, init: impl Initializer<M>) -> Result<()> {
        let shapes = eval_shape(init, self.settings.key())?;
        let learner = Learner::plan(&shapes, self.data, &self.settings.options)?;
        (self.show)(&match self.part {
            Part::Forward => learner.forward_program(),
            Part::Step => learner.step_program(),
            Part::Epoch => learner.epoch_program(),
        })
    }
}
