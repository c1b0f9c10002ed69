//! A run's settings, log, curves and checkpoints. Nothing in the folder changes until the run is
//! about to take its first step.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use traxel_data::printable;
use traxel_tracer::{Error, ErrorKind, Result};

use super::curves::{self, Panel};
use crate::checkpoint::Settings;
use crate::weights::{DRAFT_PREFIX, Named, Stored, check_writable, write_whole};
use crate::{Checkpoint, bad_input};

const SETTINGS: &str = "settings.json";
const LOG: &str = "log.csv";
const CURVES: &str = "curves.svg";
const KEPT_CHECKPOINTS: usize = 3;
/// The curves are redrawn with each checkpoint, and otherwise at most this often.
const REDRAW: Duration = Duration::from_secs(1);

/// What errors call the ways to name the folder, to resume and to overwrite.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Words {
    pub out: &'static str,
    pub resume: &'static str,
    pub overwrite: &'static str,
}

#[doc(hidden)]
pub struct Folder {
    path: PathBuf,
    words: Words,
    resumes: bool,
    /// Checkpoints that are later than the newest whole one.
    damaged: Vec<PathBuf>,
    drawn: Instant,
    /// Keeps other runs out, until this process ends in any way.
    _lock: Option<File>,
}

#[doc(hidden)]
impl Folder {
    pub fn open(path: &Path, resumes: bool, overwrites: bool, words: Words) -> Result<Self> {
        let Words { out, resume, overwrite } = words;
        fs::create_dir_all(path).map_err(|cause| {
            let title = format!("cannot make the folder `{}`: {cause}", path.display());
            bad_input(title, format!("give {out} a folder that you can write to"))
        })?;
        let lock = File::open(path).ok();
        if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            let title = format!("another run is writing to `{}`", path.display());
            return Err(bad_input(title, format!("stop it, or give {out} another folder")));
        }
        let (damaged, drawn) = (Vec::new(), Instant::now());
        let this = Self { path: path.into(), words, resumes, damaged, drawn, _lock: lock };
        let has = |name| path.join(name).exists();
        let is_ours = has(SETTINGS) || !this.checkpoints()?.is_empty();
        if !overwrites && (if is_ours { !resumes } else { has(LOG) || has(CURVES) }) {
            let resume = if is_ours { format!("{resume} to go on with it, ") } else { "".into() };
            return Err(bad_input(
                format!("`{}` already holds a run", path.display()),
                format!("pass {resume}{overwrite} to replace it, or give {out} another folder"),
            ));
        }
        [SETTINGS, LOG, CURVES].into_iter().try_for_each(|name| check_writable(path.join(name)))?;
        Ok(this)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The checkpoint to resume from, with its model sharded as `like` is. It warns of later ones that are damaged.
    pub fn newest(&mut self, like: &Named) -> Result<Option<Checkpoint>> {
        for path in self.checkpoints()?.into_iter().rev().filter(|_| self.resumes) {
            match Stored::open(&path).and_then(|file| Checkpoint::read(file, like)) {
                Ok(checkpoint) => return Ok(Some(checkpoint)),
                Err(error) if error.kind() == ErrorKind::Input => {
                    let warning =
                        format!("warning: {}\n", error.help("an earlier one is tried instead"));
                    // If stderr is closed, there is nowhere left to say so.
                    let _ = io::stderr().write_all(warning.as_bytes());
                    self.damaged.push(path);
                }
                Err(error) => return Err(error.note(format!("it is `{}`", path.display()))),
            }
        }
        if self.damaged.is_empty() {
            return Ok(None);
        }
        let title = format!("every checkpoint in `{}` is damaged", self.path.display());
        Err(bad_input(
            title,
            format!("put a whole copy there, or start again with {}", self.words.overwrite),
        ))
    }

    /// What [`Folder::begin`] recorded of the run that is resumed, if there is one.
    pub fn recorded(&self) -> Result<Option<[Settings; 2]>> {
        let file = self.path.join(SETTINGS);
        let Some(bytes) = fs::read(&file).ok().filter(|_| self.resumes) else { return Ok(None) };
        let parsed =
            serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
        let parts = parsed.and_then(|json: Value| {
            let run: Option<_> = serde_json::from_value(json["run"].clone())?;
            Ok([serde_json::from_value(json["settings"].clone())?, run.unwrap_or_default()])
        });
        parts.map(Some).map_err(|cause| {
            let Words { out, overwrite, .. } = self.words;
            let title = format!("`{}` is not a run's settings: {cause}", file.display());
            bad_input(title, format!("start again with {overwrite}, or give {out} another folder"))
        })
    }

    /// Refuses to go on, if any line says how the settings have changed.
    pub fn check_unchanged(&self, changes: Vec<String>, what: &str) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let title = format!("the run in `{}` has other settings", self.path.display());
        let help = format!(
            "repeat its {what}, which {SETTINGS} lists, or give {} another folder",
            self.words.out
        );
        Err(changes.into_iter().fold(bad_input(title, help), Error::note))
    }

    /// Whether the run would replace or delete this file.
    pub fn owns(&self, path: &Path) -> bool {
        let path =
            path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or(path.into());
        let is_here =
            path.parent().and_then(|it| it.canonicalize().ok()) == self.path.canonicalize().ok();
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        is_here && ([SETTINGS, LOG, CURVES].contains(&name) || step_of(name).is_some())
    }

    /// Clears what an earlier run left, and records what a resumed run must have too, and what it need not.
    pub fn begin(&mut self, settings: &Settings, run: &Settings) -> Result<()> {
        let mut stale = self.files(|name| name.starts_with(DRAFT_PREFIX))?;
        if !self.resumes {
            stale.extend(self.checkpoints()?);
        }
        stale.iter().try_for_each(|path| self.changed(path, fs::remove_file(path)))?;
        // Set aside, they are neither resumed from nor counted among those that are kept.
        for path in std::mem::take(&mut self.damaged) {
            self.changed(&path, fs::rename(&path, path.with_extension("damaged")))?;
        }
        let text = format!("{:#}\n", json!({ "settings": settings, "run": run }));
        write_whole(self.path.join(SETTINGS), text.as_bytes())
    }

    /// Replaces the log. A checkpoint has the rows up to itself, so a run that resumes writes them
    /// afresh, and none is missing or repeated.
    pub fn write_log(&self, text: &str) -> Result<()> {
        write_whole(self.path.join(LOG), text.as_bytes())
    }

    pub fn append_log(&self, rows: &str) -> Result<()> {
        let path = self.path.join(LOG);
        let file = File::options().append(true).open(&path);
        self.changed(&path, file.and_then(|mut file| file.write_all(rows.as_bytes())))
    }

    /// The oldest go only once the new one is whole.
    pub fn save(&self, checkpoint: &Checkpoint, step: usize) -> Result<()> {
        checkpoint.save(self.path.join(format!("checkpoint-{step:08}.safetensors")))?;
        let all = self.checkpoints()?;
        all.iter()
            .rev()
            .skip(KEPT_CHECKPOINTS)
            .try_for_each(|old| self.changed(old, fs::remove_file(old)))
    }

    pub fn curves_are_stale(&self) -> bool {
        self.drawn.elapsed() > REDRAW
    }

    pub fn draw(&mut self, panels: &[Panel]) -> Result<()> {
        write_whole(self.path.join(CURVES), curves::draw(panels).as_bytes())?;
        self.drawn = Instant::now();
        Ok(())
    }

    /// The oldest first.
    fn checkpoints(&self) -> Result<Vec<PathBuf>> {
        let mut paths = self.files(|name| step_of(name).is_some())?;
        paths.sort_by_key(|path| step_of(path.file_name()?.to_str()?));
        Ok(paths)
    }

    fn files(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(&self.path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        Ok((self.changed(&self.path, entries)?.into_iter())
            .filter(|entry| entry.file_name().to_str().is_some_and(&wanted))
            .map(|entry| entry.path())
            .collect())
    }

    fn changed<T>(&self, path: &Path, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|cause| {
            let title = format!("cannot change `{}`: {cause}", printable(path.display()));
            let help = "check the free space and the permissions there, and go on with";
            Error::new(ErrorKind::Io, title).help(format!("{help} {}", self.words.resume))
        })
    }
}

/// The latest checkpoint in a folder, if it is a run's. `weights::load` reads the state from it.
pub fn last_checkpoint(folder: impl AsRef<Path>) -> Option<PathBuf> {
    let paths = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
    Some(paths.filter_map(|path| Some((step_of(path.file_name()?.to_str()?)?, path))).max()?.1)
}

/// The step of the checkpoint that has this name.
fn step_of(name: &str) -> Option<u64> {
    name.strip_prefix("checkpoint-")?.strip_suffix(".safetensors")?.parse().ok()
}
