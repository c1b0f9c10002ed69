//! What the long commands get from `main`, and the chores that they share.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use traxel::parallel::Hosts;
use traxel::run::Signals;
use traxel::transforms::Bound;
use traxel::{ErrorKind, Tensor, Tree, weights};

use crate::bad_flags;
use crate::card::{self, Card};
use crate::networks::with_memory_advice;
use crate::output::{Event, Output};
use crate::settings::Described;
use crate::trace_file::{DeviceOps, TraceFile};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub output: Output,
    pub hosts: Hosts,
    pub trace: Option<&'a TraceFile>,
}

impl<'a> Context<'a> {
    /// Refuses a path for `--save` that could not be written.
    pub fn check_target(&self, path: &Path) -> Result<()> {
        if self.trace.is_some_and(|trace| trace.is_at(path)) {
            return Err(bad_flags(
                "--save and --trace name one file",
                "give each its own",
            ));
        }
        // A dry run. `save` opens its file before it reads a weight, and leaves no file if one is
        // NaN.
        match weights::save(&Tensor::scalar(f32::NAN), path) {
            Err(error) if error.kind() != ErrorKind::NotFinite => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Saves on the first host. A signal waits for it, so that no half-written file is left.
    pub fn save(&self, model: &impl Tree, path: Option<&Path>, card: Option<&Card>) -> Result<()> {
        let Some(path) = path.filter(|_| self.hosts.rank() == 0) else {
            return Ok(());
        };
        let _deferred = Signals::defer()?;
        match card {
            Some(card) => weights::save_with_metadata(model, path, card::KEY, &card.text()?)?,
            None => weights::save(model, path)?,
        }
        Ok(())
    }

    /// Ends the job unless every host has these flags' values.
    pub fn agree(&self, settings: &Described) -> Result<()> {
        let flags = settings
            .iter()
            .map(|(name, value)| (format!("--{name}"), value.clone()));
        Ok(self.hosts.agree(&flags.collect())?)
    }

    /// Compiles each program, and reports how long that took.
    pub fn compile(&self, programs: impl IntoIterator<Item = (String, Bound)>) -> Result<()> {
        for (name, program) in programs {
            let start = Instant::now();
            let cached = program.compile().map_err(with_memory_advice)?.cached;
            let seconds = start.elapsed().as_secs_f64();
            self.output.emit(&Event::Compile {
                name: &name,
                seconds,
                cached,
            })?;
        }
        Ok(())
    }

    /// Adds the devices' own ops to the trace, for as long as the result lives.
    pub fn record_devices(&self) -> Result<Option<DeviceOps<'a>>> {
        self.trace.map(TraceFile::record_devices).transpose()
    }
}
