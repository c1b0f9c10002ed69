//! `traxel train --preset speedrun`, against the run that scripts/peers/write_speedrun.py recorded
//! from PyTorch in f64.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Command;

use safetensors::SafeTensors;
use serde_json::Value;

use crate::command::Folder;
use crate::common::{assert_close, assert_mentions};

const FIXTURE: &[u8] = include_bytes!("fixtures/speedrun.safetensors");
/// Of a large tensor, the fixture has only this many evenly spaced values.
const SAMPLE: usize = 200;
const TOLERANCE: f32 = 1e-4;

/// A folder with the fixture's images, and the command that PyTorch's run stands for.
fn recorded_run() -> (Folder, String) {
    let fixture = SafeTensors::deserialize(FIXTURE).unwrap();
    let folder = Folder::new();
    let files = [
        ("x_train", "train-images"),
        ("y_train", "train-labels"),
        ("x_test", "t10k-images"),
        ("y_test", "t10k-labels"),
    ];
    for (name, file) in files {
        let view = fixture.tensor(name).unwrap();
        folder.write_idx(file, view.shape(), view.data());
    }
    let seed = fixture.tensor("seed").unwrap().data()[0];
    let sizes = "--width 8 --batch 12 --epochs 4 --lr 0.03";
    (
        folder,
        format!("train --preset speedrun --data . {sizes} --seed {seed}"),
    )
}

fn floats(file: &[u8]) -> BTreeMap<String, Vec<f32>> {
    let mut all = BTreeMap::new();
    for (name, view) in SafeTensors::deserialize(file).unwrap().tensors() {
        if view.dtype() == safetensors::Dtype::F32 {
            all.insert(name, bytemuck::pod_collect_to_vec(view.data()));
        }
    }
    all
}

fn events(folder: &Folder, command: &str) -> Vec<Value> {
    let stdout = folder.stdout(&format!("{command} --json"));
    stdout.lines().map(|line| line.parse().unwrap()).collect()
}

fn numbers(events: &[Value], kind: &str, fields: &[&str]) -> Vec<f32> {
    let chosen = events.iter().filter(|event| event["event"] == kind);
    chosen
        .flat_map(|event| fields.iter().map(|&it| event[it].as_f64().unwrap() as f32))
        .collect()
}

/// The whitening, the views, the gradients, both optimisers and the last test must all agree. Gives
/// the launches.
fn check(flags: &str) -> Vec<f32> {
    let (folder, command) = recorded_run();
    let events = events(&folder, &format!("{command} --save w {flags}"));
    let torch = floats(FIXTURE);
    let scores = ["train_loss", "train_accuracy", "test_loss", "test_accuracy"];
    assert_close(
        "epochs",
        &numbers(&events, "epoch", &scores),
        &torch["epochs"],
        TOLERANCE,
    );
    assert_close(
        "result",
        &numbers(&events, "result", &scores[2..]),
        &torch["result"],
        TOLERANCE,
    );

    let saved = floats(&folder.read("w"));
    assert_eq!(saved.len(), torch.len() - 2);
    for (name, all) in saved {
        let sample: Vec<f32> = all
            .iter()
            .copied()
            .step_by(all.len().div_ceil(SAMPLE))
            .collect();
        let largest = torch[&name].iter().fold(1f32, |most, x| most.max(x.abs()));
        assert_close(&name, &sample, &torch[&name], TOLERANCE * largest);
    }
    numbers(&events, "epoch", &["launches"])
}

#[test]
fn each_epoch_is_one_launch_and_agrees_with_pytorch() {
    assert_eq!(check(""), [1.0; 4]);
}

#[test]
fn so_does_a_launch_for_each_step_on_another_device() {
    assert!(
        check("--mode jit --device-ids 1")
            .iter()
            .all(|&launches| launches >= 3.0)
    );
}

#[test]
fn so_do_two_devices_with_the_loop_unrolled() {
    check("--driver plugin --devices 2 --unroll 2");
}

#[test]
fn the_first_weights_are_as_published() {
    let (folder, _) = recorded_run();
    let command = "train --preset speedrun --data . --batch 12 --epochs 0 --save w";
    let start = &folder.events(command, "start")[0];
    let filters = 9 * (24 * 64 + 64 * 64 + 64 * 256 + 3 * 256 * 256);
    assert_eq!(
        start["parameters"],
        filters + 24 + 2 * (64 + 256 + 256) + 256 * 10
    );

    let weights = floats(&folder.read("w"));
    let bound = 1.0 / (9.0 * 24f32).sqrt();
    let mut largest = 0f32;
    for (index, &weight) in weights["blocks.0.conv1.weight"].iter().enumerate() {
        let tap = index / (24 * 64);
        let input = index / 64 % 24;
        let output = index % 64;
        if output < 24 {
            assert_eq!(weight, f32::from(tap == 4 && input == output));
        } else {
            largest = largest.max(weight.abs());
        }
    }
    assert!(
        largest > 0.99 * bound && largest <= 1.0001 * bound,
        "{largest}"
    );
    let head = &weights["head.weight"];
    let mean_square = head.iter().map(|x| x * x).sum::<f32>() / head.len() as f32;
    assert!((mean_square - 1.0).abs() < 0.01, "{mean_square}");
}

#[test]
fn a_stopped_run_goes_on_to_the_same_bits() {
    let (folder, command) = recorded_run();
    let command = format!("{command} --epochs 40 --validation 0.05");
    folder.stdout(&format!("{command} --out whole --save a"));

    let resumed = format!("{command} --out parts --save b --resume");
    let mut child = folder.command(&resumed).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines
        .find(|line| line.as_ref().unwrap().starts_with("epoch"))
        .unwrap()
        .unwrap();
    Command::new("kill")
        .args(["-INT", &child.id().to_string()])
        .status()
        .unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    assert_mentions(
        String::from_utf8_lossy(&output.stderr),
        &["go on with --resume"],
    );

    assert_eq!(folder.events(&resumed, "resume").len(), 1);
    assert!(folder.read("a") == folder.read("b"));
    assert_eq!(folder.read("whole/log.csv"), folder.read("parts/log.csv"));
    assert_mentions(
        String::from_utf8_lossy(&folder.read("parts/log.csv")),
        &["validation_acc"],
    );

    folder.refuses(
        &format!("{command} --out parts"),
        2,
        &["already holds a run", "--resume"],
    );
    folder.refuses(
        &format!("{resumed} --lr 0.1"),
        2,
        &["lr is 0.1 now, and 0.03"],
    );
}

#[test]
fn its_weights_and_checkpoints_can_be_tested_and_classify() {
    let (folder, command) = recorded_run();
    let trained = &folder.events(&format!("{command} --out run --save w"), "result")[0];
    for file in ["w", "run/checkpoint-00000004.safetensors"] {
        let tested = &folder.events(&format!("{command} --epochs 0 --init {file}"), "test")[0];
        assert_eq!(tested["test_loss"], trained["test_loss"]);
    }
    let picture = image::RgbImage::from_fn(18, 17, |x, y| [x as u8 * 9, y as u8 * 9, 99].into());
    picture.save(folder.path("picture.png")).unwrap();
    let [saved, last] = ["w", "run"]
        .map(|it| folder.events(&format!("classify --weights {it} picture.png"), "classify"));
    assert_eq!(saved[0]["top"].as_array().unwrap().len(), 5);
    assert_eq!(saved, last);
}

#[test]
fn what_does_not_suit_the_recipe_is_refused_by_name() {
    let (folder, command) = recorded_run();
    let cases = [
        ("--model mlp", "--model does not apply to --preset speedrun"),
        ("--optimizer adam", "--optimizer does not apply"),
        ("--batch 27", "larger than the 26 training examples"),
        ("--devices 5", "does not divide evenly over 5 devices"),
        ("--data digits", "at least 9x9"),
        ("--mode eager --devices 2", "device 0 alone"),
    ];
    for (flags, message) in cases {
        folder.refuses(&format!("{command} {flags}"), 2, &[message]);
    }
    folder.refuses(
        "train --unroll 2",
        2,
        &["--unroll is for --preset speedrun"],
    );
    folder.refuses(
        &format!("{command} --lr 1e38"),
        1,
        &["training diverged", "below 1e38"],
    );
}

#[test]
fn its_programs_are_shown_with_no_data() {
    let folder = Folder::new();
    let flops =
        &folder.events("explain --preset speedrun --program forward", "explain")[0]["flops"];
    // For each image: the whitening, the six convolutions and the head. Activations add a little.
    let convolutions = [
        (31, 24, 64),
        (15, 64, 64),
        (15, 64, 256),
        (7, 256, 256),
        (7, 256, 256),
        (3, 256, 256),
    ];
    let filters: usize = convolutions
        .iter()
        .map(|(side, from, to)| side * side * 9 * from * to)
        .sum();
    let least = 2000.0 * 2.0 * (31 * 31 * 12 * 24 + filters + 2560) as f64;
    assert!(
        (1.0..1.02).contains(&(flops.as_f64().unwrap() / least)),
        "{flops}"
    );
    assert!(
        folder
            .stdout("hlo --preset speedrun --platform cuda")
            .contains("f16[2000,31,31,64]")
    );
    assert!(!folder.stdout("hlo --preset speedrun").contains("f16["));
}
