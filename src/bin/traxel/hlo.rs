//! `traxel hlo`: prints a program of the trainer.

use anyhow::Result;
use clap::ValueEnum;

use crate::output::{Event, Output};
use crate::program::ProgramFlags;

#[derive(clap::Args)]
pub struct HloFlags {
    /// How far to take the program
    #[arg(long, default_value = "hlo")]
    stage: Stage,
    #[command(flatten)]
    program: ProgramFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Stage {
    /// traxel's own IR
    Ir,
    /// The HLO that XLA is given
    Hlo,
    /// The HLO after XLA's passes; this needs the driver
    Optimized,
}

pub fn run(flags: HloFlags, output: Output) -> Result<()> {
    flags.program.inspect(|program| {
        let text = match flags.stage {
            Stage::Ir => program.ir()?,
            Stage::Hlo => program.hlo()?,
            Stage::Optimized => program.optimized_hlo()?,
        };
        output.emit(&Event::Program { text: &text })
    })
}
