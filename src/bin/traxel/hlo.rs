//! `traxel hlo`: prints a program of the trainer.

use anyhow::Result;
use clap::ValueEnum;
use traxel::trainer::Stage;

use crate::output::{Event, Output};
use crate::program::ProgramFlags;

#[derive(clap::Args)]
pub struct HloFlags {
    /// How far to take the program
    #[arg(long, default_value = "hlo")]
    stage: StageFlag,
    #[command(flatten)]
    program: ProgramFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum StageFlag {
    /// traxel's own IR
    Ir,
    /// The HLO that XLA is given
    Hlo,
    /// The HLO after XLA's passes; this needs the driver
    Optimized,
}

pub fn run(flags: HloFlags, output: Output) -> Result<()> {
    let stage = match flags.stage {
        StageFlag::Ir => Stage::Ir,
        StageFlag::Hlo => Stage::Hlo,
        StageFlag::Optimized => Stage::Optimized,
    };
    flags.program.inspect(|program| output.emit(&Event::Program { text: &program.text(stage)? }))
}
