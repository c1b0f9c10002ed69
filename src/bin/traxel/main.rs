//! The `traxel` command: picks the subcommand, and turns its outcome into an exit status.

mod bench;
mod card;
mod classify;
mod context;
mod devices;
mod explain;
mod generate;
mod hlo;
mod model_file;
mod networks;
mod output;
mod parsers;
mod plugin;
mod program;
mod run;
mod settings;
mod speedrun;
mod trace_file;
mod train;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use traxel::ErrorKind;
use traxel::data::printable;
use traxel::parallel::Hosts;
use traxel::run::Signals;

use context::Context;
use output::{Event, Output, StdoutClosed, notice};
use trace_file::TraceFile;

/// Trains image classifiers, each epoch as one program compiled by XLA
#[derive(Parser)]
#[command(name = "traxel", version, after_help = "Start with: traxel train")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object a line on stdout, and nothing else there
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// Write a profile that Perfetto opens
    #[arg(long, global = true, display_order = 101, value_name = "FILE")]
    trace: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Train a model; with no flags, a narrow ResNet-9 on the embedded digits
    Train(settings::TrainFlags),
    /// Say what images show, by a pretrained ResNet or a model that `train` saved
    Classify(classify::ClassifyFlags),
    /// Continue a text with a language model, or chat with it
    Generate(generate::GenerateFlags),
    /// Run an ONNX model or an exported function on the arrays of a NumPy file
    Run(run::RunFlags),
    /// Measure throughput on made-up images
    #[command(subcommand)]
    Bench(bench::Command),
    /// Serve made-up batches over ZeroMQ, for `bench --input zmq:ADDRESS`
    Feed(bench::FeedFlags),
    /// Print a program that `train` would run, without downloading any data
    Hlo(hlo::HloFlags),
    /// Show where the work and memory of a model's file or of a program of `train` go
    Explain(explain::ExplainFlags),
    /// Show the driver and its devices, or what is missing
    Devices(devices::DeviceFlags),
    /// Manage the PJRT plugin that brings XLA
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Print the script that makes a shell complete traxel's commands and flags
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// A signal ended the command. This is its exit status.
#[derive(Clone, Copy, Debug)]
struct Stopped(u8);

impl Stopped {
    /// The status after SIGTERM.
    const TERMINATED: u8 = 143;

    /// After a run was interrupted. A host that got no signal itself was stopped by another's.
    fn by_signal() -> Self {
        Self(Signals::received().unwrap_or(Self::TERMINATED))
    }
}

impl std::fmt::Display for Stopped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("stopped by a signal")
    }
}

impl std::error::Error for Stopped {}

fn main() -> ExitCode {
    traxel::devices::quiet_xla();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // clap quotes an argument as it is, and `*` makes arguments of any file's name.
        Err(error) if error.use_stderr() && std::env::args_os().any(is_unprintable) => {
            notice(error.to_string().trim_end());
            return ExitCode::from(2);
        }
        Err(error) => error.exit(),
    };
    let Err(error) = run(cli) else {
        return ExitCode::SUCCESS;
    };
    if let Some(Stopped(status)) = error.downcast_ref() {
        return (*status).into();
    }
    if error.is::<StdoutClosed>() {
        return ExitCode::SUCCESS;
    }
    notice(format_args!("error: {error}"));
    ExitCode::from(if is_bad_input(&error) { 2 } else { 1 })
}

fn is_unprintable(argument: OsString) -> bool {
    argument.to_string_lossy().contains(char::is_control)
}

fn run(cli: Cli) -> anyhow::Result<()> {
    // From here on, Ctrl-C ends the command with the status that scripts expect.
    drop(Signals::defer()?);
    let trains = matches!(
        cli.command,
        Command::Train(_) | Command::Bench(bench::Command::Train(_))
    );
    let hosts = if trains {
        Hosts::connect()?
    } else {
        Hosts::alone()
    };
    let output = Output::new(cli.json, hosts);
    let trace = cli
        .trace
        .as_deref()
        .filter(|_| hosts.rank() == 0)
        .map(TraceFile::start)
        .transpose()?;
    let context = &Context {
        output,
        hosts,
        trace: trace.as_ref(),
    };
    let outcome = match cli.command {
        Command::Train(flags) if flags.is_speedrun() => speedrun::run(&flags, context),
        Command::Train(flags) => train::run(flags, context),
        Command::Classify(flags) => classify::run(&flags, output),
        Command::Generate(flags) => generate::run(&flags, output),
        Command::Run(flags) => run::run(&flags, context),
        Command::Bench(command) => bench::run(command, context),
        Command::Feed(flags) => bench::feed(&flags, output),
        Command::Explain(flags) => explain::run(flags, output),
        Command::Hlo(flags) => hlo::run(flags, output),
        Command::Devices(flags) => devices::run(&flags, output),
        Command::Plugin(command) => plugin::run(command, output),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "traxel", &mut script);
            output.emit(&Event::Program {
                text: &String::from_utf8_lossy(&script),
            })
        }
    };
    // A run that failed is worth a profile too.
    let written = trace.map_or(Ok(()), TraceFile::finish);
    // The hosts agree to stop. After any other failure, leaving unfinished is what ends the others.
    if outcome
        .as_ref()
        .err()
        .is_none_or(|error| error.is::<Stopped>())
    {
        hosts.finish();
    }
    outcome.and(written)?;
    match Signals::received() {
        Some(status) => Err(Stopped(status).into()),
        None => Ok(()),
    }
}

/// Whether the flags or the input files are at fault.
fn is_bad_input(error: &anyhow::Error) -> bool {
    error
        .downcast_ref()
        .is_some_and(traxel::Error::is_bad_input)
}

/// An error in the flags or in the files that they name, which exits with status 2.
fn bad_flags(title: impl Into<String>, help: impl Into<String>) -> anyhow::Error {
    traxel::Error::new(ErrorKind::Input, printable(title.into()))
        .help(printable(help.into()))
        .into()
}
