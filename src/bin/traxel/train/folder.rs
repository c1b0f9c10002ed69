//! `--out DIR`: what the command keeps in a `Run`, and which flags it refuses beside one.

use std::path::Path;

use anyhow::Result;
use traxel::data::Dataset;
use traxel::run::{Flags, Run, RunOptions, is_run_file};
use traxel::trainer::Measurement;

use crate::card;
use crate::output::notice;
use crate::settings::{Described, FileFlags, Settings};
use crate::{Context, bad_flags};

const FLAGS: Flags = Flags {
    folder: "--out",
    resume: "--resume",
    overwrite: "--overwrite",
    length: "--epochs",
};

type Cell = fn(&Measurement) -> f64;

/// The columns of `log.csv` that come from a measurement.
const COLUMNS: [(&str, Cell); 10] = [
    ("train_loss", |it| it.train().loss),
    ("test_loss", |it| it.test().loss),
    ("train_acc", |it| it.train_accuracy),
    ("test_acc", |it| it.test_accuracy),
    ("train_bareloss", |it| it.train_bare_loss),
    ("train_L2", |it| it.squares),
    ("test_bareloss", |it| it.test_bare_loss),
    ("test_L2", |it| it.squares),
    ("L2_t", |it| it.l2),
    ("learning_rate", |it| it.learning_rate.into()),
];

/// What every run of the command has.
pub fn run_options(files: &FileFlags, context: &Context) -> RunOptions {
    RunOptions::new()
        .resume(files.resume)
        .overwrite(files.overwrite)
        .hosts(context.hosts)
        .flags(FLAGS)
        .progress_bar(context.output.shows_bars())
}

/// Refuses files that the run could not write or would spoil. Only the first host has files.
pub fn check_files(files: &FileFlags, context: &Context) -> Result<()> {
    if context.hosts.rank() > 0 {
        return Ok(());
    }
    if let Some(folder) = &files.out {
        run_options(files, context).check(folder)?;
        if let Some(path) = &files.save {
            check_outside(folder, "--save", path)?;
        }
        if let Some(path) = files.init.as_ref().filter(|_| files.overwrite) {
            check_outside(folder, "--init", path)?;
        }
    }
    match &files.save {
        Some(path) => context.check_target(path),
        None => Ok(()),
    }
}

fn check_outside(folder: &Path, flag: &str, path: &Path) -> Result<()> {
    if !is_run_file(folder, path) {
        return Ok(());
    }
    let name = path.file_name().unwrap_or_default().display();
    let title = format!("{flag} names `{name}` in the run's own folder, where it would not last");
    Err(bad_flags(
        title,
        "copy it elsewhere, or use another name or folder",
    ))
}

/// A schedule follows the run's length, so a forgotten `--epochs` would spoil it.
pub fn check_length(earlier: &Described, epochs: usize) -> Result<()> {
    let has_schedule = earlier.get("schedule").is_some_and(|it| it != "constant");
    let planned = earlier
        .get("epochs")
        .and_then(|text| text.parse::<usize>().ok());
    let Some(planned) = planned.filter(|_| has_schedule) else {
        return Ok(());
    };
    if epochs < planned {
        return Err(bad_flags(
            format!(
                "--epochs is {epochs} now, and {planned} in the run whose schedule this follows"
            ),
            format!("pass --epochs {planned}, or more to stretch the schedule"),
        ));
    }
    if epochs > planned {
        notice(format_args!(
            "the schedule is stretched from {planned} epochs to {epochs}"
        ));
    }
    Ok(())
}

/// The options of a trainer's run.
pub fn trainer_options(
    settings: &Settings,
    data: &Dataset,
    context: &Context,
) -> Result<RunOptions> {
    let flags = &settings.flags;
    let steps = data.outline().train_examples / settings.batch;
    let mut options = run_options(&flags.files, context)
        .checkpoint_every(flags.files.checkpoint_every.unwrap_or(steps))
        .progress_bar(false)
        // With the card, `classify` can read a checkpoint.
        .metadata(card::KEY, settings.card(data).text()?)
        .note("data", &settings.data);
    for (name, value) in settings.decisive(data) {
        options = options.setting(&name, value);
    }
    for (name, value) in settings.free()? {
        options = options.note(&name, value);
    }
    if let Some(limit) = flags.limit {
        options = options.note("limit", limit);
    }
    if let Some(path) = &flags.files.init {
        options = options.note("init", path.display());
    }
    for (name, _) in COLUMNS {
        options = options.column(name);
    }
    Ok(options
        .constant_column("width", settings.network.logged_width())
        .constant_column("batch_size", settings.batch)
        .column("step"))
}

/// Adds a measurement to the log, with the precision of an f32.
pub fn log(run: &mut Run, measurement: &Measurement) {
    for (name, cell) in COLUMNS {
        run.log(name, f64::from(cell(measurement) as f32));
    }
}
