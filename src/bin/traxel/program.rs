//! What `hlo` and `explain` share: one of the trainer's programs, planned from shapes alone.

use anyhow::Result;
use clap::ValueEnum;
use traxel::data::Outline;
use traxel::models::parallel::Hosts;
use traxel::models::{Classifier, Layout, Part, Plan};
use traxel::{Gpu, Platform, eval_shape, planning_for};

use crate::bad_flags;
use crate::networks::{Initializer, Job};
use crate::settings::{Settings, TrainFlags};

#[derive(clap::Args)]
pub struct ProgramFlags {
    /// Which program
    #[arg(long, default_value = "epoch")]
    program: PartFlag,
    /// Compile for GPUs that need not be there: a100, a100-40gb, h100, h200 or rtx4090
    #[arg(long, value_name = "MODEL")]
    gpu: Option<Gpu>,
    #[command(flatten)]
    train: TrainFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum PartFlag {
    /// The network alone
    Forward,
    /// Preparing a batch, the gradient and the update
    Step,
    /// The shuffle, and a scan of all the steps
    Epoch,
}

/// What a command does with the program.
pub trait Inspection {
    fn run<M: Classifier>(self, plan: &Plan<M>, part: Part) -> Result<()>;
}

impl ProgramFlags {
    pub fn inspect(self, inspection: impl Inspection) -> Result<()> {
        let part = match self.program {
            PartFlag::Forward => Part::Forward,
            PartFlag::Step => Part::Step,
            PartFlag::Epoch => Part::Epoch,
        };
        if let (Some(gpu), Some(other)) = (self.gpu, self.train.devices.platform)
            && other != Platform::Cuda
        {
            let title = format!("--gpu {gpu} is not for --platform {other}");
            return Err(bad_flags(title, "use --platform cuda, or leave one of the two out"));
        }
        let settings = Settings::new(self.train, Hosts::alone())?;
        settings.flags.devices.configure()?;
        let data = settings.outline()?;
        let planned = Planned { settings: &settings, data, part, inspection };
        let run = || settings.network.run(data, Layout::Nhwc, planned);
        match self.gpu {
            Some(gpu) => planning_for(gpu, run),
            None => run(),
        }
    }
}

struct Planned<'a, I> {
    settings: &'a Settings,
    data: Outline,
    part: Part,
    inspection: I,
}

impl<I: Inspection> Job for Planned<'_, I> {
    fn run<M: Classifier>(self, init: impl Initializer<M>) -> Result<()> {
        let shapes = eval_shape(init, self.settings.key())?;
        self.inspection.run(&Plan::new(&shapes, self.data, &self.settings.options)?, self.part)
    }
}
