//! Everything that is printed: events on stdout, as JSON or as text, and the rest on stderr.

mod events;
mod text;

pub use events::{Device, Event, Guess, Skipped, Speedrun, Validation};

use std::fmt;
use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use traxel::data::printable;
use traxel::parallel::Hosts;

/// The reader has gone, as `head` does. That ends the command, and is no failure.
#[derive(Debug)]
pub struct StdoutClosed;

impl fmt::Display for StdoutClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stdout is closed")
    }
}

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
    /// Only the first host speaks.
    silent: bool,
    outlives_reader: bool,
}

impl Output {
    pub fn new(json: bool, hosts: Hosts) -> Self {
        Self {
            json,
            silent: hosts.rank() > 0,
            outlives_reader: false,
        }
    }

    /// Whether the command goes on when stdout closes, because it has a file to write.
    pub fn outlives_reader(self, outlives_reader: bool) -> Self {
        Self {
            outlives_reader,
            ..self
        }
    }

    pub fn emit(self, event: &Event) -> Result<()> {
        if self.silent {
            return Ok(());
        }
        // JSON leaves some control characters as they are.
        let line = if self.json {
            printable(serde_json::to_string(event)?)
        } else {
            event.to_string()
        };
        self.print(&(line + "\n"))
    }

    /// Shows people a part of a text at once. Its lines and tabs stay, and JSON has none of it.
    pub fn stream(self, text: &str) -> Result<()> {
        if self.json {
            return Ok(());
        }
        let shown = |it: char| match it {
            '\n' | '\t' => it.to_string(),
            _ => printable(it),
        };
        self.print(&String::from_iter(text.chars().map(shown)))
    }

    fn print(self, text: &str) -> Result<()> {
        let mut stdout = io::stdout();
        match write!(stdout, "{text}").and_then(|()| stdout.flush()) {
            Ok(()) => Ok(()),
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(anyhow!("cannot write to stdout: {cause}"))
            }
            Err(_) if self.outlives_reader => Ok(()),
            Err(_) => Err(anyhow!(StdoutClosed)),
        }
    }

    pub fn shows_bars(self) -> bool {
        !self.json && !self.silent && io::stderr().is_terminal()
    }

    /// A bar of steps, which goes when it is dropped.
    pub fn bar(self, steps: usize, done: usize) -> ProgressBar {
        if !self.shows_bars() {
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template("{wide_bar} step {pos} of {len}, {eta} left");
        let bar = ProgressBar::new(steps as u64)
            .with_style(style.expect("the template is sound"))
            .with_finish(ProgressFinish::AndClear)
            .with_position(done as u64);
        bar.reset_eta();
        bar.tick();
        bar
    }
}

/// A line on stderr, in one piece so that several ranks' do not mingle. If that is closed too,
/// there is nowhere left to say so. Whatever it quotes cannot steer the terminal.
pub fn notice(message: impl fmt::Display) {
    let lines: String = message
        .to_string()
        .split('\n')
        .map(|it| printable(it) + "\n")
        .collect();
    let _ = io::stderr().write_all(lines.as_bytes());
}
