//! Snapshots of what scripts rely on: each command's flags, and the names and fields of its JSON
//! events.
//!
//! A change may add to these snapshots. Removing or renaming anything in them breaks users'
//! scripts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader};

use serde_json::Value;

use crate::command::Folder;

#[track_caller]
fn assert_snapshot(name: &str, text: &str) {
    insta::with_settings!({
        snapshot_path => "../../snapshots/interface",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, { insta::assert_snapshot!(name, text) });
}

/// Compares the `--help` of a command, and of every command below it.
fn assert_help(folder: &Folder, command: &[&str]) {
    let help = folder.stdout(&format!("{} --help", command.join(" ")));
    assert_snapshot(&[&["help"], command].concat().join("_"), &help);

    let listing = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    for name in listing.map_while(|line| line.split_whitespace().next()) {
        if name != "help" {
            assert_help(folder, &[command, &[name]].concat());
        }
    }
}

#[test]
fn the_help_of_each_command() {
    assert_help(&Folder::new(), &[]);
}

/// The fields that were seen in each kind of event. A nested field is written as `top[].label`.
#[derive(Default)]
struct Fields(BTreeMap<String, BTreeSet<String>>);

impl Fields {
    fn add_events(&mut self, stdout: &str) {
        for line in stdout.lines() {
            let event: Value = line.parse().unwrap();
            let kind = event["event"].as_str().unwrap();
            add_paths(self.0.entry(kind.into()).or_default(), "", &event);
        }
    }

    #[track_caller]
    fn run(&mut self, folder: &Folder, arguments: &str) {
        self.add_events(&folder.stdout(&format!("{arguments} --json")));
    }

    #[track_caller]
    fn assert_snapshot(&self, name: &str) {
        let mut text = String::new();
        for (kind, paths) in &self.0 {
            text += &format!("{kind}\n");
            for path in paths.iter().filter(|path| *path != "event") {
                text += &format!("  {path}\n");
            }
        }
        assert_snapshot(&format!("events_{name}"), &text);
    }
}

fn add_paths(paths: &mut BTreeSet<String>, prefix: &str, value: &Value) {
    for (name, field) in value.as_object().into_iter().flatten() {
        let path = format!("{prefix}{name}");
        for item in field.as_array().into_iter().flatten() {
            add_paths(paths, &format!("{path}[]."), item);
        }
        add_paths(paths, &format!("{path}."), field);
        paths.insert(path);
    }
}

/// Writes two classes of ten pictures, and a file that a run skips.
fn write_pictures(folder: &Folder) {
    for (class, brightness) in [("dark", 20), ("light", 200)] {
        let class = folder.path("pictures").join(class);
        fs::create_dir_all(&class).unwrap();
        for number in 0..10 {
            let picture = image::GrayImage::from_pixel(4, 4, [brightness + number].into());
            picture.save(class.join(format!("{number}.png"))).unwrap();
        }
    }
    fs::write(folder.path("pictures/dark/notes.txt"), "not a picture").unwrap();
}

#[test]
fn the_events_of_train_and_classify() {
    const TRAIN: &str = "train --model mlp --data pictures --batch 4 --validation 0.25";
    let folder = Folder::new();
    write_pictures(&folder);

    let mut train = Fields::default();
    for epochs in [1, 2] {
        let files = "--out run --resume --save weights";
        train.run(
            &folder,
            &format!("{TRAIN} --epochs {epochs} --measure-every 2 {files}"),
        );
    }
    train.run(&folder, &format!("{TRAIN} --epochs 0 --init weights"));
    train.assert_snapshot("train");

    // The missing picture gives the event's field `error`, and a failing exit status.
    let arguments = "classify --json --weights weights pictures/dark/0.png missing.png";
    let output = folder.command(arguments).output().unwrap();
    let mut classify = Fields::default();
    classify.add_events(&String::from_utf8(output.stdout).unwrap());
    classify.assert_snapshot("classify");
}

#[test]
fn the_events_of_the_speedrun() {
    let folder = Folder::new();
    folder.write_images(32);
    let mut fields = Fields::default();
    fields.run(
        &folder,
        "train --preset speedrun --data . --width 8 --batch 20 --epochs 1",
    );
    fields.assert_snapshot("speedrun");
}

#[test]
fn the_events_of_bench() {
    const SMALL: &str = "--model mlp --image-size 4 --steps 2 --epochs 2";
    for command in ["infer", "train"] {
        let mut fields = Fields::default();
        fields.run(&Folder::new(), &format!("bench {command} {SMALL}"));
        fields.assert_snapshot(&format!("bench_{command}"));
    }
}

#[test]
fn the_events_of_run() {
    let folder = crate::onnx::Case::named("embedding").folder();
    let mut fields = Fields::default();
    fields.run(&folder, "run model.onnx --input in.npz --repeat 2");
    fields.assert_snapshot("run");
}

#[test]
fn the_events_of_the_other_commands() {
    let folder = Folder::new();
    let mut fields = Fields::default();
    fields.run(&folder, "plugin install cpu");
    fields.run(&folder, "devices");
    fields.run(&folder, "hlo --model mlp --program forward");
    fields.run(&folder, "explain --model mlp --program step --devices 2");

    // `feed` serves until it is stopped.
    let mut feed = folder
        .command("feed --bind 0 --image-size 4 --json")
        .spawn()
        .unwrap();
    let first_line = BufReader::new(feed.stdout.take().unwrap()).lines().next();
    feed.kill().unwrap();
    feed.wait().unwrap();
    fields.add_events(&first_line.unwrap().unwrap());
    fields.assert_snapshot("others");
}
