//! `traxel plugin`: gets the plugin ahead of its first use, or with no network.

use std::path::PathBuf;

use anyhow::Result;
use traxel::devices::{install_plugin, install_plugin_wheel};

use crate::output::{Event, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Install a plugin under TRAXEL_HOME, and print its path
    Install {
        /// cpu, cuda or tpu to download it with pip, or the path of the CPU plugin's wheel
        #[arg(value_name = "PLATFORM|WHEEL")]
        source: PathBuf,
    },
}

pub fn run(Command::Install { source }: Command, output: Output) -> Result<()> {
    let path = match source.to_string_lossy().parse() {
        Ok(platform) => install_plugin(platform)?,
        // A bare word that names no file is a mistyped platform.
        Err(error) if !source.exists() && !source.to_string_lossy().contains(['.', '/']) => {
            Err(error)?
        }
        Err(_) => install_plugin_wheel(&source)?,
    };
    output.emit(&Event::Plugin {
        path: path.display().to_string(),
    })
}
