//! `--out DIR`: what the command keeps in a run's folder, and when it may resume from one.

use std::path::Path;

use anyhow::Result;
use traxel::trainer::Measurement;
use traxel::weights::Checkpoint;
use traxel_files::changes;
use traxel_files::run::{Folder, Words};

use super::log::{Log, panels};
use crate::bad_flags;
use crate::card::{self, Card};
use crate::output::notice;
use crate::settings::{Described, Settings};

const WORDS: Words = Words { out: "--out", resume: "--resume", overwrite: "--overwrite" };

pub struct RunFolder {
    folder: Folder,
    settings: Described,
    /// What checkpoints have besides, which a resumed run need not share.
    card: Described,
    log: Log,
}

impl RunFolder {
    pub fn open(path: &Path, resumes: bool, overwrites: bool) -> Result<Self> {
        let (settings, card, log) = Default::default();
        Ok(Self { folder: Folder::open(path, resumes, overwrites, WORDS)?, settings, card, log })
    }

    /// The checkpoint to resume from.
    pub fn newest(&mut self) -> Result<Option<Checkpoint>> {
        Ok(self.folder.newest(&Default::default())?)
    }

    /// Refuses a file of the user's that the run would replace or delete.
    pub fn spare(&self, flag: &str, path: &Path) -> Result<()> {
        if !self.folder.owns(path) {
            return Ok(());
        }
        let name = path.file_name().unwrap_or_default().display();
        let title =
            format!("{flag} names `{name}` in the run's own folder, where it would not last");
        Err(bad_flags(title, "copy it elsewhere, or use another name or folder"))
    }

    /// Takes the run's settings, if those of the run that it resumes are the same.
    pub fn claim(
        &mut self,
        settings: Described,
        epochs: usize,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<()> {
        let recorded = self.folder.recorded();
        let mut earlier = match checkpoint.map(Checkpoint::settings) {
            Some(earlier) => {
                let planned =
                    recorded.ok().flatten().and_then(|[_, run]| run.get("epochs")?.parse().ok());
                let has_schedule = earlier.get("schedule").is_some_and(|it| it != "constant");
                planned
                    .filter(|_| has_schedule)
                    .into_iter()
                    .try_for_each(|planned| check_length(planned, epochs))?;
                earlier.clone()
            }
            None => recorded?.map_or_else(|| settings.clone(), |[earlier, _]| earlier),
        };
        earlier.remove(card::KEY);
        let wrong = changes((&settings, "now"), (&earlier, "in that run"));
        self.settings = settings;
        Ok(self.folder.check_unchanged(wrong, "flags")?)
    }

    /// Makes its checkpoints fit for `classify`.
    pub fn describe(&mut self, card: &Card) -> Result<()> {
        self.card.insert(card::KEY.into(), card.text()?);
        Ok(())
    }

    /// Brings the folder to the state of a run that has these measurements.
    pub fn begin(&mut self, settings: &Settings, measurements: &[Measurement]) -> Result<()> {
        let (mut run, init) = (settings.free()?, &settings.flags.files.init);
        run.insert("data".into(), settings.data.to_string());
        run.extend(settings.flags.limit.map(|limit| ("limit".into(), limit.to_string())));
        run.extend(init.iter().map(|path| ("init".into(), path.display().to_string())));
        self.folder.begin(&self.settings, &run)?;
        self.log = Log::new(settings);
        self.folder.write_log(&self.log.text(measurements))?;
        Ok(self.folder.draw(&panels(measurements))?)
    }

    /// Logs the last of the measurements.
    pub fn record(&mut self, measurements: &[Measurement]) -> Result<()> {
        measurements
            .last()
            .into_iter()
            .try_for_each(|last| self.folder.append_log(&self.log.row(last)))?;
        if self.folder.curves_are_stale() {
            self.folder.draw(&panels(measurements))?;
        }
        Ok(())
    }

    pub fn save(
        &mut self,
        checkpoint: Checkpoint,
        step: usize,
        measurements: &[Measurement],
    ) -> Result<()> {
        self.folder
            .save(&checkpoint.with_settings(&self.settings).with_settings(&self.card), step)?;
        Ok(self.folder.draw(&panels(measurements))?)
    }
}

/// A schedule follows the run's length, so a forgotten `--epochs` would spoil it.
fn check_length(planned: usize, epochs: usize) -> Result<()> {
    if epochs < planned {
        let title = format!(
            "--epochs is {epochs} now, and {planned} in the run whose schedule this follows"
        );
        return Err(bad_flags(
            title,
            format!("pass --epochs {planned}, or more to stretch the schedule"),
        ));
    }
    if epochs > planned {
        notice(format_args!("the schedule is stretched from {planned} epochs to {epochs}"));
    }
    Ok(())
}
