//! `--out`: a run that is killed, stopped, starved of disk or given other flags loses nothing.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use traxel::weights::{Checkpoint, from_bytes, load_all};

use crate::command::{Folder, assert_fails};
use crate::common::{assert_close, assert_mentions, values};

/// Three steps an epoch.
const SMALL: &str = "train --model mlp --limit 96 --out run";

fn checkpoints(folder: &Folder) -> Vec<String> {
    let names = fs::read_dir(folder.path("run"))
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names
        .filter_map(|name| Some(name.strip_prefix("checkpoint-000000")?.to_owned()))
        .collect();
    names.sort();
    names
}

fn text(folder: &Folder, name: &str) -> String {
    String::from_utf8(folder.read(name)).unwrap()
}

/// Starts a run, and waits for its first measurement.
fn under_way(folder: &Folder, arguments: &str) -> Child {
    let mut child = folder.command(arguments).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines
        .find(|line| line.as_ref().unwrap().starts_with("step"))
        .expect("the run has ended")
        .unwrap();
    child
}

/// Only the plugin has a compile cache, without which so many starts would take minutes.
#[test]
fn killed_twenty_times_it_ends_as_an_unbroken_run_does() {
    let flags = "train --model mlp --limit 160 --augment --l2 0.1 --auto-l2 --l2-delay 0.01 --lr \
                 0.1 --measure-every 2 --checkpoint-every 1 --out run --save w --resume --driver \
                 plugin";
    let broken = Folder::new();
    let mut drafts = 0;
    for round in 0..20u64 {
        let mut child = under_way(&broken, &format!("{flags} --epochs 1000"));
        // Every other kill waits for a file that is half written.
        let is_saving = || {
            fs::read_dir(broken.path("run"))
                .unwrap()
                .any(|it| it.unwrap().file_name().as_encoded_bytes()[0] == b'.')
        };
        std::thread::sleep(Duration::from_micros(round * round * 7919 % 40_000));
        let start = Instant::now();
        while round % 2 == 1 && !is_saving() && start.elapsed().as_secs() < 5 {}
        child.kill().unwrap();
        child.wait().unwrap();
        drafts += usize::from(is_saving());
    }
    assert!(drafts > 0, "no kill met a save");
    let epochs = text(&broken, "run/log.csv").lines().count() * 2 / 5 + 2;
    let unbroken = Folder::new();
    for folder in [&broken, &unbroken] {
        folder.stdout(&format!("{flags} --epochs {epochs}"));
    }
    assert!(broken.read("w") == unbroken.read("w"));
    let log = text(&broken, "run/log.csv");
    assert_eq!(log, text(&unbroken, "run/log.csv"));
    let column = |index: usize| {
        log.lines()
            .skip(1)
            .map(move |row| row.split(',').nth(index).unwrap().parse::<f64>().unwrap())
    };
    assert!(column(12).eq((1..=epochs * 5 / 2).map(|row| 2.0 * row as f64)));
    assert!(column(8).any(|l2| l2 < 0.1), "AutoL2 never acted");
    assert_eq!(fs::read_dir(broken.path("run")).unwrap().count(), 6);
}

#[test]
fn ctrl_c_and_sigterm_save_and_stop() {
    let folder = Folder::new();
    let flags =
        format!("{SMALL} --epochs 100000 --measure-every 5 --checkpoint-every 999999 --resume");
    for (count, (signal, status)) in (1..).zip([("-INT", 130), ("-TERM", 143)]) {
        let child = under_way(&folder, &flags);
        folder.refuses(&flags, 2, &["another run is writing"]);
        Command::new("sh")
            .args(["-c", &format!("kill {signal} {}", child.id())])
            .status()
            .unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(status));
        let said = String::from_utf8(output.stderr).unwrap();
        let step: usize = said
            .split_once("after step ")
            .unwrap()
            .1
            .split(';')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        let saved =
            load_all(folder.path(&format!("run/checkpoint-{step:08}.safetensors"))).unwrap();
        assert_eq!(
            saved["log"].dim(0),
            10 * (step / 5),
            "ten numbers for each measurement"
        );
        assert_eq!(fs::read_dir(folder.path("run")).unwrap().count(), 3 + count);
    }
}

#[test]
fn a_folder_holds_one_run_whose_checkpoints_outlast_damage_and_a_full_disk() {
    let folder = Folder::new();
    folder.stdout(&format!("{SMALL} --epochs 4 --l2 0.01 --save four"));
    let resume = format!("{SMALL} --l2 0.01 --resume");
    let kept = ["06.safetensors", "09.safetensors", "12.safetensors"];
    assert_eq!(checkpoints(&folder), kept);
    let log = text(&folder, "run/log.csv");
    let header = "train_loss,test_loss,train_acc,test_acc,train_bareloss,train_L2,test_bareloss,\
                  test_L2,L2_t,learning_rate,width,batch_size,step";
    assert_eq!((log.lines().next(), log.lines().count()), (Some(header), 5));
    let row: Vec<f32> = log
        .lines()
        .last()
        .unwrap()
        .split(',')
        .map(|x| x.parse().unwrap())
        .collect();
    let squares: f64 = values(&load_all(folder.path("four")).unwrap())
        .iter()
        .map(|&x| f64::from(x * x))
        .sum();
    let squares = squares as f32;
    assert_close(
        "L2",
        &[row[5], row[7], row[0], row[1]],
        &[
            squares,
            squares,
            row[4] + 0.01 * squares,
            row[6] + 0.01 * squares,
        ],
        1e-3,
    );
    assert_eq!(row[8..], [0.01, 0.01, 300.0, 32.0, 12.0]);
    assert_eq!(
        text(&folder, "run/curves.svg").matches("<polyline").count(),
        10
    );
    assert_mentions(
        text(&folder, "run/settings.json"),
        &[r#""l2": "0.01""#, r#""epochs": "4""#],
    );

    folder.refuses(
        SMALL,
        2,
        &["already holds a run", "--resume", "--overwrite"],
    );
    folder.refuses(
        &format!("{resume} --lr 0.5 --limit 64"),
        2,
        &["--lr is 0.5 now, and 0.01 in that run", "--data is 64 + 64"],
    );
    folder.refuses(
        &format!("{resume} --epochs 3"),
        2,
        &["12 steps", "raise --epochs"],
    );
    folder.refuses(&format!("{SMALL} --overwrite --batch 97"), 2, &["larger"]);
    folder.refuses(
        &format!("{resume} --save run/log.csv"),
        2,
        &["--save names `log.csv`"],
    );
    let restart = format!("{SMALL} --overwrite --init run/checkpoint-00000012.safetensors");
    folder.refuses(&restart, 2, &["--init names", "copy it elsewhere"]);
    folder.refuses(&format!("{SMALL} --l2-decay 2"), 2, &["--auto-l2"]);

    // No file may outgrow 100 KiB, which a checkpoint does.
    let mut starved = Command::new("sh");
    starved.args([
        "-c",
        &format!("ulimit -f 200; exec \"$0\" {resume} --epochs 5 >/dev/null"),
        env!("CARGO_BIN_EXE_traxel"),
    ]);
    assert_fails(
        starved.current_dir(folder.path("")),
        1,
        &["cannot write", "checkpoint-00000015", "free space"],
    );
    assert_eq!(checkpoints(&folder), kept);

    let damage = |name: &str| {
        let path = folder.path(&format!("run/checkpoint-000000{name}"));
        let mut bytes = fs::read(&path).unwrap();
        bytes[100_000] ^= 1;
        fs::write(path, bytes).unwrap();
    };
    damage(kept[2]);
    let output = folder
        .command(&format!("{resume} --epochs 4 --save again"))
        .output()
        .unwrap();
    assert_mentions(
        String::from_utf8_lossy(&output.stderr),
        &["00000012.safetensors` is a damaged checkpoint"],
    );
    assert!(output.status.success() && folder.read("again") == folder.read("four"));
    assert_eq!(text(&folder, "run/log.csv"), log);

    kept.into_iter().for_each(damage);
    folder.refuses(&resume, 2, &["every checkpoint", "damaged"]);
    folder.stdout(&format!("{SMALL} --overwrite --epochs 1"));
    assert_eq!(checkpoints(&folder), ["03.safetensors", "12.damaged"]);
}

/// The fixture was written by format version 1 on 2 devices, after 3 of these steps, and is never
/// rewritten. It has every optional part.
#[test]
fn format_version_1_resumes_on_other_devices() {
    let flags = "train --preset cifar10-fast --data digits --limit 32 --batch 16 --width 1 --lr \
                 0.05 --l2 0.001 --auto-l2 --no-augment --measure-every 1 --epochs 2 --out run \
                 --resume --save w";
    let folder = Folder::new();
    let fixture = "tests/train/fixtures/checkpoint-v1.safetensors";
    fs::create_dir(folder.path("run")).unwrap();
    fs::copy(fixture, folder.path("run/checkpoint-00000003.safetensors")).unwrap();
    assert_eq!(
        folder.events(&format!("{flags} --devices 4"), "resume")[0]["step"],
        3
    );
    let resumed = load_all(folder.path("w")).unwrap();
    let saved = load_all(fixture).unwrap();
    assert_eq!(text(&folder, "run/log.csv").lines().count(), 1 + 4);
    // The last step is Nesterov's: it moves a weight by the rate, times 0.9 of its velocity and
    // more.
    let after = load_all(folder.path("run/checkpoint-00000004.safetensors")).unwrap();
    let migrated = Checkpoint::load(fixture).unwrap().to_bytes().unwrap();
    assert!(from_bytes(&migrated).unwrap().keys().eq(after.keys()));
    let [old, new, weight, moved] = [
        &saved["optimizer.velocity.dense.weight"],
        &after["model.optimizer.1.velocity.dense.weight"],
        &saved["model.dense.weight"],
        &resumed["dense.weight"],
    ]
    .map(values);
    let rate = 0.05 * 1.0 / (4.0 * 19.0 / 24.0);
    let expected: Vec<_> = (0..old.len())
        .map(|i| weight[i] - rate * (0.9 * new[i] + new[i] - 0.9 * old[i]))
        .collect();
    assert_close("dense.weight", &moved, &expected, 1e-6);
    folder.refuses(
        &format!("{flags} --epochs 1"),
        2,
        &["--epochs is 1 now, and 2", "schedule"],
    );
}

#[test]
fn the_wrn_preset_has_physical_time_validation_and_a_batch_that_outlives_its_devices() {
    let folder = Folder::new();
    let flags = "train --preset wrn --model mlp --data digits --validation 0.25 --physical-time \
                 lr --lr 0.5 --out run --resume";
    let epochs = folder.events(&format!("{flags} --epochs 1 --devices 2"), "epoch");
    assert_eq!(epochs.len(), 1 + 2);
    assert!(
        epochs[2]["validation_accuracy"].as_f64().unwrap() > 0.3,
        "{}",
        epochs[2]
    );
    assert_eq!(
        folder.events(&format!("{flags} --epochs 2"), "start")[0]["train_examples"],
        1438 - 360
    );
    // 1,078 examples are 4 steps of 256, on one device too.
    let log = text(&folder, "run/log.csv");
    assert!(
        log.ends_with(",0.0005,0.5,300,256,20\n") && log.lines().count() == 3,
        "{log}"
    );
}
