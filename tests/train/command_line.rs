//! The command when all goes well: its results, its events, and its manners as a process.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::command::Folder;
use crate::common::assert_mentions;

#[test]
fn no_flags_reach_97_percent_on_held_out_digits() {
    let epochs = Folder::new().events("train", "epoch");
    let last = epochs.last().unwrap();
    assert!(last["test_accuracy"].as_f64().unwrap() >= 0.97, "{last}");
    assert!(epochs.iter().all(|epoch| epoch["launches"] == 1));
}

#[test]
fn xlas_log_is_hidden_unless_it_is_asked_for() {
    let folder = Folder::new();
    let stderr = |level: &str| {
        let mut command = folder.command("devices --platform cpu --driver plugin");
        let output = command.env("TF_CPP_MIN_LOG_LEVEL", level).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    assert_mentions(stderr("0"), &["cpu_device_count"]);
    assert_eq!(stderr(""), "");
}

#[test]
fn events_have_their_documented_fields() {
    let stdout =
        Folder::new().stdout("train --model mlp --limit 400 --epochs 2 --devices 2 --json");
    let events: Vec<Value> = stdout.lines().map(|line| line.parse().unwrap()).collect();
    let [start, compile, _, _, epoch, result] = &events[..] else {
        panic!("{stdout}")
    };
    let driver = &Folder::new().events("devices", "devices")[0]["driver"];
    let expected = json!({
        "event": "start", "model": "mlp", "parameters": 65 * 300 + 301 * 100 + 101 * 10,
        "train_examples": 400, "test_examples": 359,
        "platform": "cpu", "driver": driver, "devices": 2,
    });
    assert_eq!(*start, expected);
    let seconds = compile["seconds"].as_f64().unwrap();
    let cached = compile["cached"].as_bool().unwrap();
    let expected =
        json!({"event": "compile", "name": "train_epoch", "seconds": seconds, "cached": cached});
    assert_eq!(*compile, expected);
    let number = |name: &str| epoch[name].as_f64().unwrap();
    let mut expected = json!({"event": "epoch", "epoch": 2, "launches": 1});
    for name in [
        "train_loss",
        "train_accuracy",
        "test_loss",
        "test_accuracy",
        "train_seconds",
    ] {
        expected[name] = number(name).into();
    }
    expected["images_per_second"] = number("images_per_second").into();
    assert_eq!(*epoch, expected);
    assert!((number("images_per_second") * number("train_seconds") - 384.0).abs() < 1e-6);
    let mut expected = json!({"event": "result", "timed_epochs": 2});
    for name in ["mean_train_seconds", "images_per_second", "gflops"] {
        expected[name] = result[name].as_f64().unwrap().into();
    }
    assert_eq!(*result, expected);
}

#[test]
fn full_size_resnet9_has_the_published_parameters() {
    let folder = Folder::new();
    let start = &folder.events("train --preset dawnbench --epochs 0 --save w", "start")[0];
    assert_eq!(start["parameters"], 6_570_890);
    let file = folder.read("w");
    let file = safetensors::SafeTensors::deserialize(&file).unwrap();
    assert_eq!(
        file.tensor("conv1.weight").unwrap().shape(),
        [3, 3, 64, 128]
    );
    assert_eq!(file.tensor("dense.weight").unwrap().shape(), [512, 10]);
    assert_eq!(
        file.iter()
            .map(|(_, view)| view.data().len())
            .sum::<usize>(),
        4 * 6_570_890
    );
}

#[test]
fn dawnbench_leaves_five_epochs_out_of_its_mean() {
    let flags = "--preset dawnbench --data digits --model mlp --epochs 7 --json";
    let stdout = Folder::new().stdout(&format!("train {flags}"));
    let events: Vec<Value> = stdout.lines().map(|line| line.parse().unwrap()).collect();
    let [.., sixth, seventh, result] = &events[..] else {
        panic!("{stdout}")
    };
    let sum: f64 = [sixth, seventh]
        .iter()
        .map(|e| e["train_seconds"].as_f64().unwrap())
        .sum();
    assert_eq!(result["timed_epochs"], 2);
    assert!((result["mean_train_seconds"].as_f64().unwrap() - sum / 2.0).abs() < 1e-9);
}

#[test]
fn saved_weights_come_back() {
    let folder = Folder::new();
    let trained = &folder.events("train --model mlp --epochs 1 --save a", "epoch")[0];
    let tested = &folder.events("train --model mlp --epochs 0 --init a --save b", "test")[0];
    assert_eq!(tested["test_loss"], trained["test_loss"]);
    assert!(folder.read("a") == folder.read("b"));
    let resumed = &folder.events("train --model mlp --epochs 1 --init b --save b", "epoch")[0];
    assert!(resumed["train_loss"].as_f64() < trained["train_loss"].as_f64());
    assert!(folder.read("a") != folder.read("b"));
}

#[test]
fn resnet9_takes_images_of_28_pixels() {
    let folder = Folder::new();
    folder.write_images(28);
    assert_mentions(
        folder.stdout("train --data . --width 2 --epochs 1"),
        &["epoch  1", "1 launch\n"],
    );
}

#[test]
fn devices_are_listed() {
    let folder = Folder::new();
    let found = &folder.events("devices --devices 3", "devices")[0];
    assert_eq!(found["devices"].as_array().unwrap().len(), 3);
    assert_mentions(
        folder.stdout("devices"),
        &["driver", "platform  cpu", "device 0"],
    );
}

#[test]
fn a_closed_stdout_ends_a_command_quietly_but_not_before_it_has_saved() {
    let folder = Folder::new();
    for arguments in [
        "hlo",
        "train --epochs 1000000",
        "train --model mlp --epochs 1 --save w",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = folder.command(arguments).stdout(writer).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && !stderr.contains("error"),
            "{arguments}: {stderr}"
        );
    }
    assert_eq!(folder.names(), ["w"]);
}

#[cfg(target_os = "linux")]
#[test]
fn memory_stays_flat_until_ctrl_c() {
    let folder = Folder::new();
    let mut command = folder.command("train --model mlp --batch 256 --epochs 100000 --save w");
    let mut child = command.spawn().unwrap();
    let id = child.id();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut kib_after = |epochs| {
        lines.nth(epochs).unwrap().unwrap();
        let status = std::fs::read_to_string(format!("/proc/{id}/status")).unwrap();
        let resident = status
            .split_once("VmRSS:")
            .unwrap()
            .1
            .split_whitespace()
            .next();
        resident.unwrap().parse::<i64>().unwrap()
    };
    let early = kib_after(50);
    let late = kib_after(300);
    let interrupt = format!("kill -INT {id}");
    std::process::Command::new("sh")
        .args(["-c", &interrupt])
        .status()
        .unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(folder.names().is_empty());
    // Keeping just the images of each epoch would add 27 MB.
    assert!(late - early < 10_000, "from {early} to {late} KiB");
}
