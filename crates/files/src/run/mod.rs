//! A folder that keeps a long loop's checkpoints, log and curves, so that it can stop and go on.

mod curves;
mod folder;
mod interrupt;
mod log;
mod state;

pub use folder::last_checkpoint;
#[doc(hidden)]
pub use {
    curves::Panel,
    folder::{Folder, Words},
    interrupt::{Interrupt, Noted, TERMINATED},
};

use std::fmt::Display;
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use traxel_tracer::{Error, ErrorKind, Result, Tree};

use crate::checkpoint::{Settings, differing};
use crate::{bad_input, weights};
use log::Log;

const WORDS: Words =
    Words { out: "the run", resume: "the same program", overwrite: "the option `overwrite`" };
const CHECKPOINT_PERIOD: Duration = Duration::from_secs(60);

/// How to open a [`Run`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RunOptions {
    settings: Settings,
    checkpoint_every: Option<usize>,
    overwrite: bool,
    leaves_signals: bool,
}

impl RunOptions {
    /// A checkpoint every minute, and after the last step.
    pub fn new() -> Self {
        Self::default()
    }

    /// Records something that decides the results. The run resumes only with the same.
    pub fn setting(mut self, name: &str, value: impl Display) -> Self {
        self.settings.insert(name.into(), value.to_string());
        self
    }

    /// A checkpoint at each multiple of this many steps, and not every minute.
    pub fn checkpoint_every(self, steps: usize) -> Self {
        Self { checkpoint_every: Some(steps), ..self }
    }

    /// Whether to replace a run that the folder holds, and not go on with it.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Whether the run catches Ctrl-C and SIGTERM, as it does by default. A second one ends the process, as any does
    /// once the run is dropped, so turn this off in a program that has handlers of its own.
    pub fn signals(self, catches: bool) -> Self {
        Self { leaves_signals: !catches, ..self }
    }

    /// As [`Run::open`].
    ///
    /// # Errors
    /// As there, or if the settings have changed.
    pub fn open(
        &self,
        folder: impl AsRef<Path>,
        steps: usize,
        state: &mut impl Tree,
    ) -> Result<Run> {
        if self.checkpoint_every == Some(0) {
            return Err(bad_input("cannot make a checkpoint every 0 steps", "give at least 1"));
        }
        weights::check_paths(state)?;
        let mut folder = Folder::open(folder.as_ref(), !self.overwrite, self.overwrite, WORDS)?;
        let checkpoint = folder.newest(&weights::named(state))?;
        let earlier = match &checkpoint {
            Some(checkpoint) => Some(state::settings(checkpoint)),
            // With nothing to resume, any settings will do, but the file must be a run's.
            None => folder.recorded().map(|_| None)?,
        };
        let changes =
            earlier.iter().flat_map(|it| differing((&self.settings, "now"), (it, "in that run")));
        folder.check_unchanged(changes.collect(), "settings")?;
        let (step, mut log) = match &checkpoint {
            Some(checkpoint) => state::restore(checkpoint, state, folder.path())?,
            None => Default::default(),
        };
        if step > steps {
            let title = format!(
                "the run in `{}` has taken {step} steps, and only {steps} are asked for",
                folder.path().display()
            );
            return Err(bad_input(title, "ask for at least as many, or use another folder"));
        }
        let noted =
            (!self.leaves_signals).then(|| Interrupt::install()?.noted_once()).transpose()?;
        folder.begin(&self.settings, &[("steps".into(), steps.to_string())].into())?;
        log.write(&folder)?;
        folder.draw(&log.panels())?;
        let (options, saved, bar) = (self.clone(), (step, Instant::now()), bar(steps, step));
        Ok(Run { options, folder, log, step, steps, saved, bar, noted })
    }
}

/// A loop of steps on any tree, which a kill or Ctrl-C can stop and the same program goes on with.
///
/// It resumes to the bit, if each step depends only on the state and the step's number. So keep keys and
/// counters in the state. On a terminal it shows a progress bar.
pub struct Run {
    options: RunOptions,
    folder: Folder,
    log: Log,
    /// The steps that have been started, and all that there will be.
    step: usize,
    steps: usize,
    /// The step and the time of the last checkpoint.
    saved: (usize, Instant),
    bar: ProgressBar,
    noted: Option<Noted>,
}

impl Run {
    /// Starts a run of so many steps. If the folder holds one, it goes on from its last whole
    /// checkpoint, whose leaves replace those of `state` and take their shardings. More steps make a finished run longer.
    ///
    /// # Errors
    /// If the folder cannot be written, another run is using it, or its checkpoint does not fit `state` or is
    /// past `steps`.
    pub fn open(folder: impl AsRef<Path>, steps: usize, state: &mut impl Tree) -> Result<Self> {
        RunOptions::new().open(folder, steps, state)
    }

    /// Ends a step, with a checkpoint of `state` if one is due. Gives the next step's number, from 0.
    ///
    /// # Errors
    /// [`ErrorKind::Interrupted`] after Ctrl-C or SIGTERM, once a checkpoint is safe. Or as
    /// [`Run::checkpoint`].
    pub fn next(&mut self, state: &impl Tree) -> Result<Option<usize>> {
        let (step, is_over) = (self.step, self.step >= self.steps);
        let is_signalled = self.noted.as_ref().is_some_and(Noted::is_signalled);
        let is_due = match self.options.checkpoint_every {
            Some(every) => step.is_multiple_of(every),
            None => self.saved.1.elapsed() >= CHECKPOINT_PERIOD,
        };
        self.log.write(&self.folder)?;
        if self.saved.0 < step && (is_due || is_over || is_signalled) {
            self.checkpoint(state)?;
        } else if self.folder.curves_are_stale() {
            self.folder.draw(&self.log.panels())?;
        }
        if is_over || is_signalled {
            self.bar.finish_and_clear();
            self.noted = None;
        }
        if is_signalled {
            let error = Error::new(ErrorKind::Interrupted, format!("stopped after step {step}"));
            return Err(error.help("run the same program to go on"));
        }
        if is_over {
            return Ok(None);
        }
        self.bar.set_position(step as u64);
        self.bar.set_message(self.log.latest());
        self.step += 1;
        Ok(Some(step))
    }

    /// Records a number in this step's row of `log.csv`, and in `curves.svg`.
    pub fn log(&mut self, name: &str, value: f64) {
        self.log.set(self.step, name, value);
    }

    /// Takes the progress bar away while `print` runs.
    pub fn aside<R>(&self, print: impl FnOnce() -> R) -> R {
        self.bar.suspend(print)
    }

    /// Saves the state after this step, as before leaving the loop early. The last three are kept.
    ///
    /// # Errors
    /// If the state holds NaN, or a file cannot be written. Earlier checkpoints stay.
    pub fn checkpoint(&mut self, state: &impl Tree) -> Result<()> {
        self.log.write(&self.folder)?;
        self.folder.draw(&self.log.panels())?;
        let checkpoint = state::checkpoint(state, self.step, &self.log);
        self.folder.save(&checkpoint.with_settings(&self.options.settings), self.step)?;
        self.saved = (self.step, Instant::now());
        Ok(())
    }
}

/// For numbers that were logged after the last step. A failure has nowhere to go.
impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.log.write(&self.folder).and_then(|()| self.folder.draw(&self.log.panels()));
    }
}

/// A bar of steps on a terminal, which goes when it is dropped.
#[doc(hidden)]
pub fn bar(steps: usize, done: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} step {pos} of {len}, {eta} left  {msg}");
    let bar = ProgressBar::new(steps as u64)
        .with_style(style.expect("the template is sound"))
        .with_finish(ProgressFinish::AndClear)
        .with_position(done as u64);
    bar.reset_eta();
    bar.tick();
    bar
}
