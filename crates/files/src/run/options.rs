//! How a run is opened: what it records, and whether the folder's run can be resumed.

use std::fmt::Display;
use std::path::Path;

use traxel_base::settings::{Settings, differences};
use traxel_hosts::{Hosts, joined};
use traxel_tracer::{Error, Result, Tree, tree};

use super::csv::Column;
use super::folder::{Folder, Record, SETTINGS, newest_settings};
use super::{Run, Signals};
use crate::weights::{self, Named};
use crate::{Checkpoint, bad_input};

/// What errors call the options of a [`Run`], in a program that sets them from its command line.
#[derive(Clone, Copy, Debug)]
pub struct Flags {
    /// The flag that names the folder, such as `--out`.
    pub folder: &'static str,
    /// The flag that resumes a run.
    pub resume: &'static str,
    /// The flag that replaces a run.
    pub overwrite: &'static str,
    /// The flag that makes a run longer, such as `--epochs`.
    pub length: &'static str,
}

const NO_FLAGS: Flags = Flags {
    folder: "the run",
    resume: "the same program",
    overwrite: "the option `overwrite`",
    length: "the number of steps",
};

/// What to do with a run that the folder already holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Existing {
    Resume,
    Refuse,
    Overwrite,
}

/// How to open a [`Run`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RunOptions {
    pub(super) settings: Settings,
    notes: Settings,
    pub(super) metadata: Settings,
    pub(super) columns: Vec<Column>,
    pub(super) checkpoint_every: Option<usize>,
    pub(super) has_bar: bool,
    resumes: bool,
    overwrites: bool,
    defers_signals: bool,
    hosts: Option<Hosts>,
    flags: Option<Flags>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            settings: Settings::new(),
            notes: Settings::new(),
            metadata: Settings::new(),
            columns: Vec::new(),
            checkpoint_every: None,
            has_bar: true,
            resumes: true,
            overwrites: false,
            defers_signals: true,
            hosts: None,
            flags: None,
        }
    }
}

impl RunOptions {
    /// The defaults: resume if possible, and save every minute and after the last step.
    pub fn new() -> Self {
        Self::default()
    }

    /// Records something that decides the results. The run resumes only with the same value.
    pub fn setting(mut self, name: &str, value: impl Display) -> Self {
        self.settings.insert(name.into(), value.to_string());
        self
    }

    /// Records something in `settings.json` that may change when the run resumes.
    pub fn note(mut self, name: &str, value: impl Display) -> Self {
        self.notes.insert(name.into(), value.to_string());
        self
    }

    /// Adds a text to the settings of each checkpoint, which may change when the run resumes.
    pub fn metadata(mut self, name: &str, text: impl Display) -> Self {
        self.metadata.insert(name.into(), text.to_string());
        self
    }

    /// Declares the next column of `log.csv`. Other columns follow in the order in which they are
    /// first logged. The column `step` is the first, unless it is declared.
    pub fn column(mut self, name: &str) -> Self {
        self.columns.push(Column {
            name: name.into(),
            constant: None,
        });
        self
    }

    /// Declares the next column of `log.csv`, which has this value in every row.
    pub fn constant_column(mut self, name: &str, value: impl Display) -> Self {
        self.columns.push(Column {
            name: name.into(),
            constant: Some(value.to_string()),
        });
        self
    }

    /// Saves a checkpoint at each multiple of this many steps, and not every minute.
    pub fn checkpoint_every(self, steps: usize) -> Self {
        Self {
            checkpoint_every: Some(steps),
            ..self
        }
    }

    /// Whether to resume a run that the folder holds, as is the default. If not, it is an error.
    pub fn resume(self, resumes: bool) -> Self {
        Self { resumes, ..self }
    }

    /// Whether to replace a run that the folder holds.
    pub fn overwrite(self, overwrites: bool) -> Self {
        Self { overwrites, ..self }
    }

    /// Whether the run [defers](Signals) Ctrl-C and SIGTERM, as it does by default. Turn this off
    /// in a program that has handlers of its own.
    pub fn signals(self, defers_signals: bool) -> Self {
        Self {
            defers_signals,
            ..self
        }
    }

    /// Whether the run shows a progress bar on a terminal, as it does by default.
    pub fn progress_bar(self, has_bar: bool) -> Self {
        Self { has_bar, ..self }
    }

    /// The hosts that run the loop together. Only the first uses the folder, and the others get its
    /// checkpoint. By default they are the job that [`Hosts::connect`] has joined. For a run that
    /// is this process's own, give [`Hosts::alone`].
    pub fn hosts(self, hosts: Hosts) -> Self {
        Self {
            hosts: Some(hosts),
            ..self
        }
    }

    /// Makes errors name these flags, and show each setting as a flag too.
    pub fn flags(self, flags: Flags) -> Self {
        Self {
            flags: Some(flags),
            ..self
        }
    }

    /// Checks that a run could use the folder, and changes no file there. Call it before any costly
    /// set-up. If the options have any settings, they are compared with those of the folder's run.
    ///
    /// # Errors
    /// If the folder cannot be written, another run is using it, or it holds a run that can be
    /// neither resumed nor replaced.
    pub fn check(&self, folder: impl AsRef<Path>) -> Result<()> {
        let path = folder.as_ref();
        let is_first_host = self
            .lock(path, self.hosts.unwrap_or_else(joined))?
            .is_some();
        let is_compared = is_first_host && !self.overwrites && !self.settings.is_empty();
        match newest_settings(path).filter(|_| is_compared) {
            Some(earlier) => self.check_settings(earlier, path),
            None => Ok(()),
        }
    }

    /// Starts or resumes a run with these options. [`Run::open`] has the details.
    ///
    /// # Errors
    /// If the folder cannot be used, or its checkpoint has other settings, does not fit `state`, or
    /// is past `steps`.
    pub fn open(
        &self,
        folder: impl AsRef<Path>,
        steps: usize,
        state: &mut impl Tree,
    ) -> Result<Run> {
        if self.checkpoint_every == Some(0) {
            return Err(bad_input(
                "cannot make a checkpoint every 0 steps",
                "give at least 1",
            ));
        }
        weights::check_paths(state)?;
        let path = folder.as_ref();
        let hosts = self.hosts_of(state);
        let mut folder = self.lock(path, hosts)?;
        let checkpoint = newest(folder.as_mut(), state, hosts)?;
        if let Some(checkpoint) = &checkpoint {
            self.check_settings(checkpoint.settings().clone(), path)?;
            self.check_length(checkpoint, steps, path)?;
            let title = format!("the run in `{}` has another state", path.display());
            let help = "use the model and the optimiser that it has, or another folder";
            checkpoint.restore_or(state, bad_input(title, help))?;
        }

        let signals = self.defers_signals.then(Signals::defer).transpose()?;
        if let Some(folder) = &mut folder {
            let mut notes = self.notes.clone();
            notes.insert("steps".into(), steps.to_string());
            folder.begin(&Record {
                notes,
                settings: self.settings.clone(),
            })?;
        }
        Run::start(self, hosts, folder, checkpoint, steps, signals)
    }

    /// A state on a mesh that crosses hosts needs them all, whatever the options say.
    fn hosts_of(&self, state: &impl Tree) -> Hosts {
        let mut shardings = tree::leaves(state)
            .into_iter()
            .filter_map(|leaf| leaf.sharding());
        let crosses_hosts = shardings.any(|sharding| sharding.mesh().hosts() > 1);
        self.hosts.filter(|_| !crosses_hosts).unwrap_or_else(joined)
    }

    /// Only the first host has the folder.
    fn lock(&self, path: &Path, hosts: Hosts) -> Result<Option<Folder>> {
        let existing = match (self.overwrites, self.resumes) {
            (true, _) => Existing::Overwrite,
            (false, true) => Existing::Resume,
            (false, false) => Existing::Refuse,
        };
        let open = || Folder::open(path, existing, self.flags.unwrap_or(NO_FLAGS));
        (hosts.rank() == 0).then(open).transpose()
    }

    fn check_settings(&self, mut earlier: Settings, path: &Path) -> Result<()> {
        earlier.retain(|name, _| !self.metadata.contains_key(name));
        let changes = differences(&self.settings, "now", &earlier, "in that run");
        if changes.is_empty() {
            return Ok(());
        }
        let (dashes, noun) = if self.flags.is_some() {
            ("--", "flags")
        } else {
            ("", "settings")
        };
        let folder = self.flags.unwrap_or(NO_FLAGS).folder;
        let title = format!("the run in `{}` has other settings", path.display());
        let help =
            format!("repeat its {noun}, which {SETTINGS} lists, or give {folder} another folder");
        let notes = changes.into_iter().map(|line| format!("{dashes}{line}"));
        Err(notes.fold(bad_input(title, help), Error::note))
    }

    fn check_length(&self, checkpoint: &Checkpoint, steps: usize, path: &Path) -> Result<()> {
        let taken = checkpoint.step();
        if taken <= steps {
            return Ok(());
        }
        let title = format!(
            "the run in `{}` has taken {taken} steps, and only {steps} are asked for",
            path.display()
        );
        let length = self.flags.unwrap_or(NO_FLAGS).length;
        Err(bad_input(
            title,
            format!("raise {length}, or use another folder"),
        ))
    }
}

/// The first host's newest whole checkpoint, on every host.
fn newest(
    folder: Option<&mut Folder>,
    state: &impl Tree,
    hosts: Hosts,
) -> Result<Option<Checkpoint>> {
    // With several hosts it is read whole, since the first host sends it on.
    let like = if hosts.count() == 1 {
        weights::named(state)
    } else {
        Named::new()
    };
    let checkpoint = match folder {
        Some(folder) => folder.newest(&like)?,
        None => None,
    };
    if hosts.count() == 1 {
        return Ok(checkpoint);
    }
    let bytes = match checkpoint {
        Some(checkpoint) => checkpoint.to_bytes()?,
        None => Vec::new(),
    };
    let bytes = hosts.broadcast(bytes);
    (!bytes.is_empty())
        .then(|| Checkpoint::from_bytes(&bytes))
        .transpose()
}
