//! A folder that keeps a long loop's checkpoints, log and curves, so that it can stop and resume.

mod csv;
mod curves;
mod folder;
mod options;
mod signals;

pub use folder::{is_run_file, last_checkpoint, recorded_settings};
pub use options::{Flags, RunOptions};
pub use signals::Signals;

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use traxel_base::printable;
use traxel_hosts::Hosts;
use traxel_tracer::{Error, ErrorKind, Result, Tree};

use crate::Checkpoint;
use crate::checkpoint::Log;
use csv::Csv;
use folder::Folder;

/// The time between checkpoints, unless the options give a number of steps.
const CHECKPOINT_PERIOD: Duration = Duration::from_secs(60);
/// The curves are redrawn with each checkpoint, and otherwise at most this often.
const REDRAW_PERIOD: Duration = Duration::from_secs(1);

/// A loop of steps on any tree, which can be killed or interrupted and then resumed.
///
/// Run the program again to resume from the last checkpoint. The results are bit-identical if each
/// step depends only on the state and the step number, so keep keys and counters in the state. The
/// devices and the hosts may differ. With several hosts, each must make the same calls.
///
/// ```
/// use traxel::{Tensor, run::Run};
/// # let folder = tempfile::tempdir().unwrap();
///
/// let mut state = Tensor::scalar(1f32);
/// let mut run = Run::open(&folder, 10, &mut state)?;
/// while let Some(_step) = run.next(&state)? {
///     state = state * 2.0;
///     run.log("size", state.item()?);
/// }
/// assert_eq!(state.item::<f32>()?, 1024.0);
/// # Ok::<(), traxel::Error>(())
/// ```
pub struct Run {
    options: RunOptions,
    hosts: Hosts,
    /// Only the first host has the folder.
    folder: Option<Folder>,
    log: Log,
    csv: Csv,
    /// The steps that have been started.
    step: usize,
    /// The steps that the whole run has.
    steps: usize,
    saved_step: usize,
    saved_at: Instant,
    drawn_at: Instant,
    bar: ProgressBar,
    signals: Option<Signals>,
}

impl Run {
    /// Starts a run of so many steps, or resumes the run that the folder holds.
    ///
    /// The leaves of the last whole checkpoint replace those of `state`, and take their shardings.
    /// More steps make a finished run longer.
    ///
    /// # Errors
    /// If the folder cannot be written, another run is using it, or its checkpoint does not fit
    /// `state` or is past `steps`.
    pub fn open(folder: impl AsRef<Path>, steps: usize, state: &mut impl Tree) -> Result<Self> {
        RunOptions::new().open(folder, steps, state)
    }

    fn start(
        options: &RunOptions,
        hosts: Hosts,
        folder: Option<Folder>,
        resumed: Option<Checkpoint>,
        steps: usize,
        signals: Option<Signals>,
    ) -> Result<Self> {
        let step = resumed.as_ref().map_or(0, Checkpoint::step);
        let has_bar = options.has_bar && hosts.rank() == 0;
        let mut run = Run {
            options: options.clone(),
            hosts,
            folder,
            log: resumed.map(|checkpoint| checkpoint.log).unwrap_or_default(),
            csv: Csv::new(&options.columns),
            step,
            steps,
            saved_step: step,
            saved_at: Instant::now(),
            drawn_at: Instant::now(),
            bar: if has_bar {
                bar(steps, step)
            } else {
                ProgressBar::hidden()
            },
            signals,
        };
        run.write_log(true)?;
        Ok(run)
    }

    /// The number of steps that have been started. Right after opening, it is where the run
    /// resumes.
    pub fn step(&self) -> usize {
        self.step
    }

    /// Ends a step, and saves `state` if a checkpoint is due. Gives the next step's number, counted
    /// from 0, or `None` once the run is over.
    ///
    /// # Errors
    /// [`ErrorKind::Interrupted`] after Ctrl-C or SIGTERM, once a checkpoint is safe. Another error
    /// if the state holds NaN, or a file cannot be written.
    pub fn next(&mut self, state: &impl Tree) -> Result<Option<usize>> {
        let steps = self.advance(1, |step| Checkpoint::new(state, step))?;
        Ok(steps.map(|steps| steps.start))
    }

    /// Like [`Run::next`], for a loop that takes several steps in one launch.
    ///
    /// It gives the steps to take next: at least one, at most `most`, and none past the next
    /// checkpoint or the end. `state` is called only if a checkpoint is due.
    ///
    /// # Errors
    /// Those of [`Run::next`], and any that `state` returns.
    pub fn next_steps<S: Tree>(
        &mut self,
        most: usize,
        state: impl FnOnce() -> Result<S>,
    ) -> Result<Option<Range<usize>>> {
        self.advance(most, |step| Checkpoint::new(&state()?, step))
    }

    /// Records a number in the current step's row of `log.csv`, and in `curves.svg`.
    pub fn log(&mut self, name: &str, value: f64) {
        self.log.set(self.step, name, value);
        self.csv.touch_last_row(&self.log);
    }

    /// Takes the progress bar away while `print` runs.
    pub fn aside<R>(&self, print: impl FnOnce() -> R) -> R {
        self.bar.suspend(print)
    }

    /// Saves the state after the current step, as before leaving the loop early. The last three
    /// checkpoints are kept.
    ///
    /// # Errors
    /// If the state holds NaN, or a file cannot be written. Earlier checkpoints stay.
    pub fn checkpoint(&mut self, state: &impl Tree) -> Result<()> {
        self.save(Checkpoint::new(state, self.step)?)
    }

    fn advance(
        &mut self,
        most: usize,
        checkpoint: impl FnOnce(usize) -> Result<Checkpoint>,
    ) -> Result<Option<Range<usize>>> {
        let first = self.step;
        let is_over = first >= self.steps;
        let [is_signalled, is_due] = self.on_any_host([
            self.signals.is_some() && Signals::received().is_some(),
            match self.options.checkpoint_every {
                Some(every) => first.is_multiple_of(every),
                None => self.saved_at.elapsed() >= CHECKPOINT_PERIOD,
            },
        ]);
        self.write_log(self.drawn_at.elapsed() > REDRAW_PERIOD)?;
        if self.saved_step < first && (is_due || is_over || is_signalled) {
            self.save(checkpoint(first)?)?;
        }
        if is_over || is_signalled {
            self.bar.finish_and_clear();
            self.signals = None;
        }
        if is_signalled {
            let error = Error::new(
                ErrorKind::Interrupted,
                format!("stopped after step {first}"),
            );
            return Err(error.help("run the same program to resume"));
        }
        if is_over {
            return Ok(None);
        }

        let mut count = most.clamp(1, self.steps - first);
        if let Some(every) = self.options.checkpoint_every {
            count = count.min(every - first % every);
        }
        self.bar.set_position(first as u64);
        self.bar.set_message(self.latest_numbers());
        self.step += count;
        Ok(Some(first..self.step))
    }

    /// Whether each flag is set on any host, so that all hosts act alike.
    fn on_any_host(&self, flags: [bool; 2]) -> [bool; 2] {
        let counts = self.hosts.sum(flags.map(f32::from).into());
        [counts[0] > 0.0, counts[1] > 0.0]
    }

    fn save(&mut self, mut checkpoint: Checkpoint) -> Result<()> {
        self.write_log(true)?;
        if let Some(folder) = &self.folder {
            checkpoint.log = self.log.clone();
            let RunOptions {
                settings, metadata, ..
            } = &self.options;
            folder.save(&checkpoint.with_settings(metadata).with_settings(settings))?;
        }
        self.saved_step = self.step;
        self.saved_at = Instant::now();
        Ok(())
    }

    fn write_log(&mut self, redraws: bool) -> Result<()> {
        let Some(folder) = &self.folder else {
            return Ok(());
        };
        self.csv.write(&self.log, folder)?;
        if redraws {
            folder.write_curves(&curves::draw(&self.log))?;
            self.drawn_at = Instant::now();
        }
        Ok(())
    }

    /// The log's last row, for the progress bar.
    fn latest_numbers(&self) -> String {
        let Some(row) = self.log.rows.last() else {
            return String::new();
        };
        let mut cells = Vec::new();
        for (column, name) in self.log.columns.iter().enumerate() {
            cells.extend(row.get(column).map(|value| format!("{name} {value:.4}")));
        }
        printable(cells.join(", "))
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("folder", &self.folder.as_ref().map(Folder::path))
            .field("step", &self.step)
            .field("steps", &self.steps)
            .finish_non_exhaustive()
    }
}

/// Writes the numbers that were logged after the last step. A failure has nowhere to go.
impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.write_log(true);
    }
}

/// A bar of steps on a terminal, which goes when it is dropped.
fn bar(steps: usize, done: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} step {pos} of {len}, {eta} left  {msg}");
    let bar = ProgressBar::new(steps as u64)
        .with_style(style.expect("the template is sound"))
        .with_finish(ProgressFinish::AndClear)
        .with_position(done as u64);
    bar.reset_eta();
    bar.tick();
    bar
}
