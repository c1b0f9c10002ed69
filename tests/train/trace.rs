//! What `--trace` writes.

use std::collections::{BTreeSet, HashMap};
use std::process::Command;

use serde_json::Value;

use crate::command::Folder;

const TRAIN: &str = "train --model mlp --limit 64 --epochs 2 --trace t.json";

/// Each slice, with the name of its track.
fn slices(folder: &Folder) -> Vec<(String, Value)> {
    let events: Vec<Value> = serde_json::from_slice(&folder.read("t.json")).unwrap();
    let named = events.iter().filter(|event| event["name"] == "thread_name");
    let tracks: HashMap<_, _> = named
        .map(|x| (&x["tid"], x["args"]["name"].as_str().unwrap()))
        .collect();
    let slices = events.iter().filter(|event| event["ph"] == "X");
    slices
        .map(|event| (tracks[&event["tid"]].to_owned(), event.clone()))
        .collect()
}

#[test]
fn has_every_stage_and_a_track_for_each_device() {
    let folder = Folder::new();
    let epochs = folder.events(&format!("{TRAIN} --devices 2"), "epoch");
    let slices = slices(&folder);
    let names: BTreeSet<_> = slices
        .iter()
        .map(|(_, x)| x["name"].as_str().unwrap())
        .collect();
    assert!(
        names.is_superset(
            &[
                "trace", "rewrite", "lower", "compile", "transfer", "execute"
            ]
            .into()
        )
    );
    for device in ["device 0", "device 1"] {
        let on_device = slices.iter().filter(|(track, _)| track == device);
        let launches: Vec<_> = on_device
            .filter(|(_, x)| x["args"]["name"] == "train_epoch")
            .collect();
        assert_eq!(launches.len(), 2);
        for ((_, launch), epoch) in launches.into_iter().zip(&epochs) {
            let seconds = launch["dur"].as_f64().unwrap() / 1e6;
            assert!(0.0 < seconds && seconds <= epoch["train_seconds"].as_f64().unwrap());
        }
    }
}

#[test]
fn is_written_after_a_failure_and_refused_where_it_cannot_be() {
    let folder = Folder::new();
    folder.refuses(&format!("{TRAIN} --lr 1e30"), 1, &["diverged"]);
    assert!(
        slices(&folder)
            .iter()
            .any(|(_, slice)| slice["name"] == "execute")
    );
    folder.refuses(
        "train --model mlp --trace missing/t.json",
        2,
        &["missing/t.json", "--trace"],
    );
}

#[test]
fn replaces_an_older_trace_and_nothing_else() {
    let folder = Folder::new();
    for _ in 0..2 {
        folder.stdout("train --model mlp --epochs 0 --save w --trace t.json");
    }
    let weights = folder.read("w");
    folder.refuses(
        "train --model mlp --init w --trace w",
        2,
        &["w exists, and is not a trace"],
    );
    assert!(folder.read("w") == weights);
    folder.refuses(
        "train --model mlp --save new --trace ./new",
        2,
        &["name one file"],
    );
}

#[test]
fn has_the_ops_that_a_plugins_profiler_reports() {
    let folder = Folder::new();
    let plugin = traxel::devices::install_plugin(traxel::devices::Platform::Cpu).unwrap();
    let mut compiler = Command::new("cc");
    compiler
        .args([
            "-shared",
            "-fPIC",
            "tests/train/profiling_plugin.c",
            "-ldl",
            "-o",
        ])
        .arg(folder.path("p.so"));
    assert!(
        compiler
            .arg("-I")
            .arg(plugin.parent().unwrap())
            .status()
            .unwrap()
            .success()
    );
    let mut command = folder.command(&format!("{TRAIN} --driver plugin"));
    command
        .env("TRAXEL_PLUGIN", folder.path("p.so"))
        .env("REAL_PLUGIN", plugin);
    assert!(
        command
            .env("TRAXEL_CACHE_LIMIT", "0")
            .output()
            .unwrap()
            .status
            .success()
    );
    let ops: Vec<_> = slices(&folder)
        .into_iter()
        .filter(|(track, _)| track == "GPU s")
        .collect();
    assert_eq!(
        (ops.len(), &ops[0].1["name"], &ops[0].1["dur"]),
        (1, &"dot".into(), &0.016.into())
    );
}
