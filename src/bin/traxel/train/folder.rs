//! `--out DIR`: a run's settings, log, curves and checkpoints. Nothing in it changes until the run
//! is about to take its first step.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use traxel::ErrorKind;
use traxel::models::weights::{DRAFT_PREFIX, check_writable, write_whole};
use traxel::models::{Checkpoint, Measurement, changes};

use super::curves;
use super::log::Log;
use crate::bad_flags;
use crate::card::{self, Card};
use crate::output::notice;
use crate::settings::{Described, Settings};

const SETTINGS: &str = "settings.json";
const LOG: &str = "log.csv";
const CURVES: &str = "curves.svg";
const KEPT_CHECKPOINTS: usize = 3;
/// The curves are redrawn with each checkpoint, and otherwise at most this often.
const REDRAW: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct SettingsFile {
    /// What a resumed run must have too.
    settings: Described,
    /// What the latest run had besides.
    #[serde(default)]
    run: Described,
}

pub struct RunFolder {
    path: PathBuf,
    resumes: bool,
    settings: Described,
    /// What checkpoints have besides, which a resumed run need not share.
    card: Described,
    /// Checkpoints that are later than the newest whole one.
    damaged: Vec<PathBuf>,
    log: Option<Log>,
    drawn: Instant,
    /// Keeps other runs out, until this process ends in any way.
    _lock: Option<File>,
}

impl RunFolder {
    pub fn open(path: &Path, resumes: bool, overwrites: bool) -> Result<Self> {
        fs::create_dir_all(path).map_err(|cause| {
            let title = format!("cannot make the folder `{}`: {cause}", path.display());
            bad_flags(title, "give --out a folder that you can write to")
        })?;
        let lock = File::open(path).ok();
        if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            let title = format!("another run is writing to `{}`", path.display());
            return Err(bad_flags(title, "stop it, or give --out another folder"));
        }
        let (settings, card, damaged, log) = Default::default();
        let this = Self {
            path: path.into(),
            resumes,
            settings,
            card,
            damaged,
            log,
            drawn: Instant::now(),
            _lock: lock,
        };
        let has = |name| path.join(name).exists();
        let is_ours = has(SETTINGS) || !this.checkpoints()?.is_empty();
        if !overwrites && (if is_ours { !resumes } else { has(LOG) || has(CURVES) }) {
            let resume = if is_ours { "--resume to go on with it, " } else { "" };
            return Err(bad_flags(
                format!("`{}` already holds a run", path.display()),
                format!("pass {resume}--overwrite to replace it, or give --out another folder"),
            ));
        }
        [SETTINGS, LOG, CURVES].into_iter().try_for_each(|name| check_writable(path.join(name)))?;
        Ok(this)
    }

    /// The checkpoint to resume from.
    pub fn newest(&mut self) -> Result<Option<Checkpoint>> {
        for path in self.checkpoints()?.into_iter().rev().filter(|_| self.resumes) {
            match Checkpoint::load(&path) {
                Ok(checkpoint) => return Ok(Some(checkpoint)),
                Err(error) if error.kind() == ErrorKind::Input => {
                    notice(format_args!(
                        "warning: {}",
                        error.help("an earlier one is tried instead")
                    ));
                    self.damaged.push(path);
                }
                Err(error) => return Err(error.note(format!("it is `{}`", path.display())).into()),
            }
        }
        if self.damaged.is_empty() {
            return Ok(None);
        }
        let title = format!("every checkpoint in `{}` is damaged", self.path.display());
        Err(bad_flags(title, "put a whole copy there, or start again with --overwrite"))
    }

    /// Refuses a file of the user's that the run would replace or delete.
    pub fn spare(&self, flag: &str, path: &Path) -> Result<()> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let is_here =
            path.parent().and_then(|it| it.canonicalize().ok()) == self.path.canonicalize().ok();
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        if is_here && ([SETTINGS, LOG, CURVES].contains(&name) || step_of(name).is_some()) {
            let title =
                format!("{flag} names `{name}` in the run's own folder, where it would not last");
            return Err(bad_flags(title, "copy it elsewhere, or use another name or folder"));
        }
        Ok(())
    }

    /// Takes the run's settings, if those of the run that it resumes are the same.
    pub fn claim(
        &mut self,
        settings: Described,
        epochs: usize,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<()> {
        let file = self.path.join(SETTINGS);
        let recorded = fs::read(&file).ok().filter(|_| self.resumes).map(|bytes| {
            serde_json::from_slice::<SettingsFile>(
                bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes),
            )
        });
        let mut earlier = match (checkpoint, recorded) {
            (Some(checkpoint), recorded) => {
                let planned = recorded.and_then(|file| file.ok()?.run.get("epochs")?.parse().ok());
                let has_schedule =
                    checkpoint.settings().get("schedule").is_some_and(|it| it != "constant");
                planned
                    .filter(|_| has_schedule)
                    .into_iter()
                    .try_for_each(|planned| check_length(planned, epochs))?;
                checkpoint.settings().clone()
            }
            (None, Some(Ok(recorded))) => recorded.settings,
            (None, Some(Err(cause))) => {
                let title = format!("`{}` is not a run's settings: {cause}", file.display());
                return Err(bad_flags(
                    title,
                    "start again with --overwrite, or give --out another folder",
                ));
            }
            (None, None) => settings.clone(),
        };
        earlier.remove(card::KEY);
        let wrong = changes((&settings, "now"), (&earlier, "in that run"));
        self.settings = settings;
        if wrong.is_empty() {
            return Ok(());
        }
        let title = format!("the run in `{}` has other settings", self.path.display());
        let error = traxel::Error::new(ErrorKind::Input, title)
            .help("repeat its flags, which settings.json lists, or give --out another folder");
        Err(wrong.into_iter().fold(error, traxel::Error::note).into())
    }

    /// Makes its checkpoints fit for `classify`.
    pub fn describe(&mut self, card: &Card) -> Result<()> {
        self.card.insert(card::KEY.into(), card.text()?);
        Ok(())
    }

    /// Brings the folder to the state of a run that has these measurements.
    pub fn begin(&mut self, settings: &Settings, measurements: &[Measurement]) -> Result<()> {
        let mut stale = self.files(|name| name.starts_with(DRAFT_PREFIX))?;
        if !self.resumes {
            stale.extend(self.checkpoints()?);
        }
        stale
            .iter()
            .try_for_each(|path| fs::remove_file(path).map_err(|cause| failed(path, cause)))?;
        // Set aside, they are neither resumed from nor counted among those that are kept.
        for path in self.damaged.drain(..) {
            fs::rename(&path, path.with_extension("damaged"))
                .map_err(|cause| failed(&path, cause))?;
        }
        let mut run = settings.free()?;
        run.insert("data".into(), settings.data.to_string());
        run.extend(settings.flags.limit.map(|limit| ("limit".into(), limit.to_string())));
        run.extend(
            settings
                .flags
                .files
                .init
                .iter()
                .map(|path| ("init".into(), path.display().to_string())),
        );
        let text =
            serde_json::to_string_pretty(&SettingsFile { settings: self.settings.clone(), run })?;
        write_whole(self.path.join(SETTINGS), (text + "\n").as_bytes())?;
        self.log = Some(Log::start(self.path.join(LOG), settings, measurements)?);
        self.draw(measurements)
    }

    /// Logs the last of the measurements.
    pub fn record(&mut self, measurements: &[Measurement]) -> Result<()> {
        if let (Some(log), Some(last)) = (&mut self.log, measurements.last()) {
            log.append(last)?;
        }
        if self.drawn.elapsed() > REDRAW { self.draw(measurements) } else { Ok(()) }
    }

    /// The oldest go only once the new one is whole.
    pub fn save(
        &mut self,
        checkpoint: Checkpoint,
        step: usize,
        measurements: &[Measurement],
    ) -> Result<()> {
        let path = self.path.join(format!("checkpoint-{step:08}.safetensors"));
        checkpoint.with_settings(&self.settings).with_settings(&self.card).save(path)?;
        for old in self.checkpoints()?.iter().rev().skip(KEPT_CHECKPOINTS) {
            fs::remove_file(old).map_err(|cause| failed(old, cause))?;
        }
        self.draw(measurements)
    }

    fn draw(&mut self, measurements: &[Measurement]) -> Result<()> {
        self.drawn = Instant::now();
        Ok(write_whole(self.path.join(CURVES), curves::draw(measurements).as_bytes())?)
    }

    /// The oldest first.
    fn checkpoints(&self) -> Result<Vec<PathBuf>> {
        let mut paths = self.files(|name| step_of(name).is_some())?;
        paths.sort_by_key(|path| step_of(path.file_name()?.to_str()?));
        Ok(paths)
    }

    fn files(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
        let entries =
            fs::read_dir(&self.path).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
        let entries = entries.map_err(|cause| failed(&self.path, cause))?.into_iter();
        Ok(entries
            .filter(|entry| entry.file_name().to_str().is_some_and(&wanted))
            .map(|entry| entry.path())
            .collect())
    }
}

/// The latest checkpoint in a folder, if it is a run's.
pub fn last_checkpoint(folder: &Path) -> Option<PathBuf> {
    let paths = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
    Some(paths.filter_map(|path| Some((step_of(path.file_name()?.to_str()?)?, path))).max()?.1)
}

/// The step of the checkpoint that has this name.
fn step_of(name: &str) -> Option<u64> {
    name.strip_prefix("checkpoint-")?.strip_suffix(".safetensors")?.parse().ok()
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

pub fn failed(path: &Path, cause: std::io::Error) -> anyhow::Error {
    let help = "check the free space and the permissions there, and go on with --resume";
    anyhow!("cannot change `{}`: {cause}\n  help: {help}", path.display())
}
