//! Gets wheels with pip, which knows the user's mirror, proxy and certificates.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::{Command, Stdio};

use traxel_base::foreign_variable;

use crate::{Error, Result};

const PIPS: [&[&str]; 3] = [&["python3", "-m", "pip"], &["pip3"], &["pip"]];

/// Runs `download` or `install` in `folder`. `failure` makes the error from a cause and a fix.
pub fn run(folder: &Path, arguments: &[&str], failure: impl Fn(&str, &str) -> Error) -> Result<()> {
    let works = |pip: &&[&str]| {
        command(pip, folder)
            .arg("--version")
            .output()
            .is_ok_and(|output| output.status.success())
    };
    let pip = PIPS
        .into_iter()
        .find(works)
        .ok_or_else(|| failure("pip is not installed", "install pip"))?;

    let mut download = command(pip, folder);
    download
        .args(arguments)
        .args(["--no-deps", "--only-binary=:all:"]);
    download.args(["--disable-pip-version-check", "--no-input"]);
    // With pip's own defaults, a dead network takes over a minute to report.
    for (variable, flag) in [
        ("PIP_RETRIES", "--retries=1"),
        ("PIP_TIMEOUT", "--timeout=8"),
    ] {
        if foreign_variable(variable).is_none() {
            download.arg(flag);
        }
    }
    // Gigabytes may pass through it, and this folder is on the disk where they are going.
    download.env("TMPDIR", folder);
    // pip draws its bar on stdout, which belongs to the program's results.
    download.stdout(if io::stderr().is_terminal() {
        io::stderr().into()
    } else {
        Stdio::null()
    });

    let fix = "check the network and pip's settings";
    let output = download
        .output()
        .map_err(|error| failure(&error.to_string(), fix))?;
    if !output.status.success() {
        let log = String::from_utf8_lossy(&output.stderr);
        return Err(failure(&diagnose(&log), fix));
    }
    Ok(())
}

/// Runs in `folder`, so that Python imports nothing from the user's working directory.
fn command(pip: &[&str], folder: &Path) -> Command {
    let mut command = Command::new(pip[0]);
    command
        .args(&pip[1..])
        .current_dir(folder)
        .stdin(Stdio::null());
    command
}

/// When it cannot connect, pip ends by saying that there is no such package: the cause is earlier.
fn diagnose(log: &str) -> String {
    let lines = || log.lines().map(str::trim).filter(|line| !line.is_empty());
    match lines().find_map(|line| line.split_once("connection broken by ")) {
        Some((_, cause)) => format!("pip cannot reach its package index\n  {cause}"),
        None => format!(
            "pip failed\n  {}",
            lines().next_back().unwrap_or("with no message")
        ),
    }
}
