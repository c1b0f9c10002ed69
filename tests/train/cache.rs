//! The compile cache, as the processes that share it see it.

use std::fs;
use std::process::{Child, Command};

use serde_json::Value;
use traxel::devices::Platform;

use crate::command::{Folder, assert_fails};

const TRAIN: &str = "train --model mlp --limit 64 --epochs 1 --driver plugin --json";

fn command(folder: &Folder, flags: &str) -> Command {
    let mut command = folder.command(&format!("{TRAIN} {flags}"));
    command.env(
        "TRAXEL_PLUGIN",
        traxel::devices::install_plugin(Platform::Cpu).unwrap(),
    );
    command
        .env("TRAXEL_HOME", folder.path("home"))
        .env_remove("TRAXEL_CACHE_LIMIT");
    command
}

/// Whether each program came from the cache, and the loss.
fn outcome(child: std::io::Result<Child>) -> (Vec<bool>, f64) {
    let output = child.unwrap().wait_with_output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let events = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let events: Vec<_> = events.map(Result::unwrap).collect();
    let loss = events
        .iter()
        .find_map(|event| event["test_loss"].as_f64())
        .unwrap();
    (
        events
            .iter()
            .filter_map(|event| event["cached"].as_bool())
            .collect(),
        loss,
    )
}

#[test]
fn a_second_run_loads_and_a_damaged_entry_is_compiled_again() {
    let folder = Folder::new();
    let run = |flags| outcome(command(&folder, flags).spawn());
    let (first, loss) = run("");
    assert_eq!(first, [false, false]);
    assert_eq!(run(""), (vec![true, true], loss));
    assert_eq!(run("--lr 0.1 --seed 3").0, [true, true]);
    assert_eq!(run("--batch 16").0, [false, true]);

    for entry in fs::read_dir(folder.path("home/compiled")).unwrap() {
        let path = entry.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 0xff;
        fs::write(path, bytes).unwrap();
    }
    assert_eq!(run(""), (vec![false, false], loss));
    assert_eq!(run(""), (vec![true, true], loss));
}

#[test]
fn processes_share_it_at_once_on_chosen_devices() {
    let folder = Folder::new();
    let start = || command(&folder, "--device-ids 2,0").spawn();
    let losses = [start(), start(), start()].map(|child| outcome(child).1);
    let (cached, loss) = outcome(start());
    assert_eq!((cached, losses), (vec![true, true], [loss; 3]));
}

#[test]
fn a_cache_that_is_off_or_cannot_be_written_costs_nothing_else() {
    let folder = Folder::new();
    outcome(command(&folder, "").env("TRAXEL_CACHE_LIMIT", "0").spawn());
    assert!(folder.names().is_empty());
    fs::write(folder.path("home"), "a file").unwrap();
    assert_eq!(outcome(command(&folder, "").spawn()).0, [false, false]);
    assert_fails(
        command(&folder, "").env("TRAXEL_CACHE_LIMIT", "1G"),
        2,
        &["`1G`", "bytes"],
    );
}
