//! The files of a run: its settings, log, curves and checkpoints. Nothing in the folder changes
//! until [`Folder::begin`].

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use traxel_base::files::{DRAFT_PREFIX, check_writable, write_whole};
use traxel_base::settings::Settings;
use traxel_base::{notice, printable};
use traxel_tracer::{Error, ErrorKind, Result};

use super::options::{Existing, Flags};
use crate::weights::{Named, Stored};
use crate::{Checkpoint, bad_input};

pub(super) const SETTINGS: &str = "settings.json";
const LOG: &str = "log.csv";
const CURVES: &str = "curves.svg";
const KEPT_CHECKPOINTS: usize = 3;

/// The contents of `settings.json`.
#[derive(Deserialize, Serialize)]
pub(super) struct Record {
    /// What a resumed run need not share.
    #[serde(default, rename = "run")]
    pub notes: Settings,
    pub settings: Settings,
}

pub(super) struct Folder {
    path: PathBuf,
    flags: Flags,
    existing: Existing,
    /// Checkpoints that are later than the newest whole one.
    damaged: Vec<PathBuf>,
    /// Keeps other runs out, until this process ends in any way.
    _lock: Option<File>,
}

impl Folder {
    /// Locks the folder, unless it holds something that `existing` does not allow for.
    pub fn open(path: &Path, existing: Existing, flags: Flags) -> Result<Self> {
        let Flags {
            folder,
            resume,
            overwrite,
            ..
        } = flags;
        fs::create_dir_all(path).map_err(|cause| {
            let title = format!("cannot make the folder `{}`: {cause}", path.display());
            bad_input(
                title,
                format!("give {folder} a folder that you can write to"),
            )
        })?;
        let lock = File::open(path).ok();
        if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            let title = format!("another run is writing to `{}`", path.display());
            return Err(bad_input(
                title,
                format!("stop it, or give {folder} another folder"),
            ));
        }
        let this = Self {
            path: path.into(),
            flags,
            existing,
            damaged: Vec::new(),
            _lock: lock,
        };

        let has = |name| path.join(name).exists();
        let is_a_run = has(SETTINGS) || !this.checkpoints()?.is_empty();
        let is_in_the_way = match existing {
            Existing::Overwrite => false,
            Existing::Resume if is_a_run => false,
            Existing::Resume | Existing::Refuse => is_a_run || has(LOG) || has(CURVES),
        };
        if is_in_the_way {
            let resume = if is_a_run {
                format!("{resume} to go on with it, ")
            } else {
                "".into()
            };
            return Err(bad_input(
                format!("`{}` already holds a run", path.display()),
                format!("pass {resume}{overwrite} to replace it, or give {folder} another folder"),
            ));
        }
        for name in [SETTINGS, LOG, CURVES] {
            check_writable(path.join(name))?;
        }
        // With no checkpoint any settings will do, but another program's file is not replaced.
        if existing == Existing::Resume && this.checkpoints()?.is_empty() {
            this.check_record()?;
        }
        Ok(this)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The checkpoint to resume from, with its leaves sharded as those of `like` are. It warns of
    /// later checkpoints that are damaged.
    pub fn newest(&mut self, like: &Named) -> Result<Option<Checkpoint>> {
        if self.existing != Existing::Resume {
            return Ok(None);
        }
        for path in self.checkpoints()?.into_iter().rev() {
            match Stored::open(&path).and_then(|file| Checkpoint::read(file, like)) {
                Ok(checkpoint) => return Ok(Some(checkpoint)),
                Err(error) if error.kind() == ErrorKind::Input => {
                    let warning = error.help("an earlier one is tried instead");
                    notice(format_args!("warning: {warning}"));
                    self.damaged.push(path);
                }
                Err(error) => return Err(error.note(format!("it is `{}`", path.display()))),
            }
        }
        if self.damaged.is_empty() {
            return Ok(None);
        }
        let title = format!("every checkpoint in `{}` is damaged", self.path.display());
        let help = format!(
            "put a whole copy there, or start again with {}",
            self.flags.overwrite
        );
        Err(bad_input(title, help))
    }

    fn check_record(&self) -> Result<()> {
        let Some(Err(cause)) = record_in(&self.path) else {
            return Ok(());
        };
        let Flags {
            folder, overwrite, ..
        } = self.flags;
        let file = self.path.join(SETTINGS);
        let title = format!("`{}` is not a run's settings: {cause}", file.display());
        let help = format!("start again with {overwrite}, or give {folder} another folder");
        Err(bad_input(title, help))
    }

    /// Clears what an earlier run left, and records this run's settings.
    pub fn begin(&mut self, record: &Record) -> Result<()> {
        let drafts = files_in(&self.path, |name| name.starts_with(DRAFT_PREFIX));
        let mut stale = self.changed(&self.path, drafts)?;
        if self.existing != Existing::Resume {
            stale.extend(self.checkpoints()?);
        }
        for path in stale {
            self.changed(&path, fs::remove_file(&path))?;
        }
        // Set aside, they are neither resumed from nor counted among those that are kept.
        for path in std::mem::take(&mut self.damaged) {
            self.changed(&path, fs::rename(&path, path.with_extension("damaged")))?;
        }
        let text = serde_json::to_string_pretty(record);
        let text = text.map_err(|cause| Error::internal(cause.to_string()))? + "\n";
        write_whole(self.path.join(SETTINGS), text.as_bytes())
    }

    pub fn write_log(&self, text: &str) -> Result<()> {
        write_whole(self.path.join(LOG), text.as_bytes())
    }

    pub fn append_log(&self, rows: &str) -> Result<()> {
        let path = self.path.join(LOG);
        let file = File::options().append(true).open(&path);
        self.changed(
            &path,
            file.and_then(|mut file| file.write_all(rows.as_bytes())),
        )
    }

    pub fn write_curves(&self, svg: &str) -> Result<()> {
        write_whole(self.path.join(CURVES), svg.as_bytes())
    }

    /// The oldest checkpoints go only once the new one is whole.
    pub fn save(&self, checkpoint: &Checkpoint) -> Result<()> {
        let name = format!("checkpoint-{:08}.safetensors", checkpoint.step());
        checkpoint.save(self.path.join(name))?;
        for old in self.checkpoints()?.iter().rev().skip(KEPT_CHECKPOINTS) {
            self.changed(old, fs::remove_file(old))?;
        }
        Ok(())
    }

    fn checkpoints(&self) -> Result<Vec<PathBuf>> {
        self.changed(&self.path, checkpoints_in(&self.path))
    }

    fn changed<T>(&self, path: &Path, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|cause| {
            let title = format!("cannot change `{}`: {cause}", printable(path.display()));
            let help = "check the free space and the permissions there, and go on with";
            Error::new(ErrorKind::Io, title).help(format!("{help} {}", self.flags.resume))
        })
    }
}

/// The latest checkpoint in a run's folder, if there is one. `weights::load` reads the state from
/// it, or the state's field `model`.
pub fn last_checkpoint(folder: impl AsRef<Path>) -> Option<PathBuf> {
    checkpoints_in(folder.as_ref()).ok()?.pop()
}

/// The settings and the notes of the run in a folder, if it has a checkpoint to resume from.
///
/// No tensor is read. Use this to choose a setting, such as the batch size, as that run did.
pub fn recorded_settings(folder: impl AsRef<Path>) -> Option<BTreeMap<String, String>> {
    let folder = folder.as_ref();
    let mut all = newest_settings(folder)?;
    if let Some(Ok(record)) = record_in(folder) {
        for (name, note) in record.notes {
            all.entry(name).or_insert(note);
        }
    }
    Some(all)
}

/// Whether a run in `folder` could replace or delete the file at `path`.
pub fn is_run_file(folder: impl AsRef<Path>, path: impl AsRef<Path>) -> bool {
    let path = path.as_ref();
    let path = path
        .canonicalize()
        .or_else(|_| std::path::absolute(path))
        .unwrap_or(path.into());
    let parent = path.parent().and_then(|parent| parent.canonicalize().ok());
    let is_in_folder = parent.is_some() && parent == folder.as_ref().canonicalize().ok();
    let name = path
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default();
    is_in_folder && ([SETTINGS, LOG, CURVES].contains(&name) || step_of(name).is_some())
}

/// The settings in the header of the newest checkpoint that has a header.
pub(super) fn newest_settings(folder: &Path) -> Option<Settings> {
    let newest_first = checkpoints_in(folder).ok()?.into_iter().rev();
    newest_first
        .filter_map(|path| Stored::open(&path).ok())
        .find_map(|it| Checkpoint::settings_in(&it))
}

/// `None` if the folder has no `settings.json`.
fn record_in(folder: &Path) -> Option<serde_json::Result<Record>> {
    let bytes = fs::read(folder.join(SETTINGS)).ok()?;
    let without_mark = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    Some(serde_json::from_slice(without_mark))
}

/// The oldest first.
fn checkpoints_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = files_in(folder, |name| step_of(name).is_some())?;
    paths.sort_by_key(|path| step_of(path.file_name()?.to_str()?));
    Ok(paths)
}

fn files_in(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(&is_wanted) {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}

/// The step of the checkpoint that has this name.
fn step_of(name: &str) -> Option<u64> {
    name.strip_prefix("checkpoint-")?
        .strip_suffix(".safetensors")?
        .parse()
        .ok()
}
