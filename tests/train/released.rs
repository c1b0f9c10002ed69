//! What users stored with a release still opens, whole. Each folder of `fixtures` that is named
//! after a commit was written by that commit, and is never rewritten.
//!
//! A checkpoint with every optional part is in `runs.rs`, and an exported function in `tests/api`.

use std::fs;

use traxel::layers::{self, Dense};
use traxel::optim::{self, Optimizer};
use traxel::run::RunOptions;
use traxel::weights::{Checkpoint, from_bytes, load, load_all, save};
use traxel::{DType, Tensor, grad_mut, jit, random, tree};

use crate::command::Folder;
use crate::common::{assert_close, four_devices, values};

const FIXTURES: &str = "tests/train/fixtures";
const RELEASES: [&str; 2] = ["816a7c0", "faccac0"];
/// What wrote each release's `run` and `weights.safetensors`, with `--epochs 1`.
const TRAIN: &str = "train --model resnet9-bn --width 1 --limit 32 --batch 16";
/// What wrote `run-with-every-part`, whose one checkpoint is in the middle of the second epoch.
const WITH_EVERY_PART: &str = "train --model resnet9 --width 1 --limit 48 --batch 16 --epochs 2 \
                               --optimizer adamw --weight-decay 0.01 --dtype f16 --l2 0.01 \
                               --auto-l2 --measure-every 1";

/// A folder with a copy of a fixture's files in `run`.
fn with_run(fixture: &str) -> Folder {
    four_devices();
    let folder = Folder::new();
    fs::create_dir(folder.path("run")).unwrap();
    for file in fs::read_dir(format!("{FIXTURES}/{fixture}"))
        .unwrap()
        .map(Result::unwrap)
    {
        fs::copy(file.path(), folder.path("run").join(file.file_name())).unwrap();
    }
    folder
}

fn numbers(csv: &[u8]) -> Vec<f32> {
    let rows = str::from_utf8(csv).unwrap().lines().skip(1);
    rows.flat_map(|row| row.split(','))
        .map(|cell| cell.parse().unwrap())
        .collect()
}

#[test]
fn weights_are_saved_again_as_they_were_from_their_file_and_from_a_checkpoint() {
    for release in RELEASES {
        let folder = with_run(&format!("{release}/run"));
        fs::copy(
            format!("{FIXTURES}/{release}/weights.safetensors"),
            folder.path("old"),
        )
        .unwrap();
        for source in ["old", "run/checkpoint-00000002.safetensors"] {
            folder.stdout(&format!("{TRAIN} --epochs 0 --init {source} --save new"));
            let [old, new] = ["old", "new"].map(|name| load_all(folder.path(name)).unwrap());
            assert!(old.len() == 41 && old.keys().eq(new.keys()) && values(&old) == values(&new));
        }
    }
}

#[test]
fn the_commands_folder_resumes_and_keeps_its_log() {
    for release in RELEASES {
        let folder = with_run(&format!("{release}/run"));
        let before = folder.read("run/log.csv");
        let resume = format!("{TRAIN} --epochs 2 --out run --resume --save resumed");
        assert_eq!(folder.events(&resume, "resume")[0]["step"], 2);
        let log = folder.read("run/log.csv");
        assert!(log.starts_with(&before) && log.len() > before.len());

        folder.stdout(&format!("{TRAIN} --epochs 2 --save unbroken"));
        let [resumed, unbroken] =
            ["resumed", "unbroken"].map(|name| values(&load_all(folder.path(name)).unwrap()));
        assert_close("weights", &resumed, &unbroken, 1e-4);
    }
}

/// The fixture's log goes on for two steps after its checkpoint, so the resumed run must repeat
/// them.
#[test]
fn a_checkpoint_with_every_part_resumes_in_the_middle_of_an_epoch() {
    let folder = with_run("faccac0/run-with-every-part");
    let before = folder.read("run/log.csv");
    let epochs = folder.events(&format!("{WITH_EVERY_PART} --out run --resume"), "epoch");
    let after = folder.read("run/log.csv");
    assert_eq!(numbers(&after)[..4 * 13], numbers(&before)[..4 * 13]);
    // These steps are in f16.
    assert_close("the log", &numbers(&after), &numbers(&before), 2e-3);
    // That release printed this mean of all three steps of the epoch.
    assert_close(
        "the loss",
        &[epochs[0]["train_loss"].as_f64().unwrap() as f32],
        &[2.6036],
        1e-3,
    );
}

#[test]
fn migrating_a_trainers_checkpoint_loses_no_tensor() {
    four_devices();
    let path = format!("{FIXTURES}/faccac0/run-with-every-part/checkpoint-00000004.safetensors");
    let checkpoint = Checkpoint::load(&path).unwrap();
    let new = from_bytes(&checkpoint.to_bytes().unwrap()).unwrap();
    let mut old = load_all(&path).unwrap();
    let log = values(&old.remove("log").unwrap());
    for (name, tensor) in &old {
        let name = format!("model.{}", name.replace("optimizer.", "optimizer.1."));
        assert_eq!(
            new[&name].to_bytes().unwrap(),
            tensor.to_bytes().unwrap(),
            "{name}"
        );
    }
    let logged = |name: &'static str| checkpoint.log().filter(move |entry| entry.1 == name);
    let columns = [
        "train_bareloss",
        "train_acc",
        "test_bareloss",
        "test_acc",
        "test_L2",
        "L2_t",
    ];
    for (column, name) in (1..).zip(columns.into_iter().chain(["learning_rate"])) {
        let expected = log.chunks(8).map(|row| (row[0] as usize, row[column]));
        assert!(
            logged(name)
                .map(|(step, _, value)| (step, value as f32))
                .eq(expected),
            "{name}"
        );
    }
}

/// The program that wrote the fixture `loop` in three steps. Its state has a Rust number.
fn fit_a_layer(folder: &std::path::Path, steps: usize) -> Vec<f32> {
    let optimizer = optim::adam(0.05);
    let model = Dense::new(&random::key(0), 3, 2);
    let x = random::normal(&random::key(1), [8, 3], DType::F32);
    let mut state = (model.clone(), optimizer.init(&model), Tensor::from(1.0));
    let step = jit(|(mut model, mut moments, factor): (Dense, _, Tensor)| {
        let (loss, gradients) = grad_mut(&mut model, |model| {
            model.forward(&x).square().mean(..) * &factor
        });
        optimizer.apply(&mut model, &mut moments, gradients);
        ((model, moments, factor * 0.5), loss)
    });
    let options = RunOptions::new().setting("lr", 0.05).signals(false);
    let mut run = options.open(folder, steps, &mut state).unwrap();
    while run.next(&state).unwrap().is_some() {
        run.log("loss", step.update(&mut state).unwrap().item().unwrap());
    }
    values(&state)
}

#[test]
fn the_folder_of_a_users_run_resumes_and_keeps_its_log() {
    let folder = with_run("faccac0/loop");
    let before = folder.read("run/log.csv");
    let resumed = fit_a_layer(&folder.path("run"), 5);
    assert_close(
        "the state",
        &resumed,
        &fit_a_layer(&folder.path("unbroken"), 5),
        1e-6,
    );
    let log = folder.read("run/log.csv");
    assert!(log.starts_with(&before) && numbers(&log).len() == 2 * 5);
    assert!(
        folder.path("run/checkpoint-00000003.safetensors").exists(),
        "it started afresh"
    );
}

/// That release kept an optimiser's state in its weights' type.
#[test]
fn an_optimisers_state_in_16_bits_is_widened() {
    four_devices();
    let folder = Folder::new();
    let weights = vec![Tensor::ones([3], DType::Bf16)];
    let state = (
        optim::adam(0.1).init(&weights),
        optim::momentum(0.1, 0.9).init(&weights),
    );
    let old = tree::map(&state, |x| {
        if x.dtype().is_float() {
            &weights[0] * 1.5
        } else {
            x.clone()
        }
    });
    save(&(weights.clone(), old.clone()), folder.path("state")).unwrap();
    let (_, loaded) = load(&(weights, state), folder.path("state")).unwrap();
    assert_eq!(values(&loaded), values(&old));
    assert!(tree::leaves(&loaded).iter().all(|x| x.dtype().size() == 4));
}

/// Up to faccac0 a learning rate that was a number was static, and so was not saved.
#[test]
fn a_saved_optimiser_with_no_learning_rate_keeps_its_own() {
    four_devices();
    let folder = Folder::new();
    let like = (Tensor::scalar(0f32), optim::sgd(0.25));
    save(&(Tensor::scalar(3f32),), folder.path("old")).unwrap();
    assert_eq!(
        values(&load(&like, folder.path("old")).unwrap()),
        [3.0, 0.25]
    );

    save(&(Tensor::scalar(3f32), optim::sgd(0.5)), folder.path("new")).unwrap();
    assert_eq!(
        values(&load(&like, folder.path("new")).unwrap()),
        [3.0, 0.5]
    );
    let with_tensor = (Tensor::scalar(0f32), optim::sgd(Tensor::scalar(0.25f32)));
    assert!(load(&with_tensor, folder.path("old")).is_err());
}

/// That release kept state for batch norm's running statistics too, which are now frozen.
#[test]
fn an_optimisers_state_for_frozen_leaves_is_dropped() {
    four_devices();
    let folder = Folder::new();
    let norm = layers::BatchNorm::new(3);
    let state = optim::adam(0.1).init(&norm);
    let old = tree::map(&state, |x| {
        if x.rank() == 1 {
            &norm.weight * 2.0
        } else {
            x + 5
        }
    });
    save(&old, folder.path("state")).unwrap();
    let loaded = load(&state, folder.path("state")).unwrap();
    assert_eq!(values(&loaded), [&[5.0][..], &[2.0; 12], &[5.0]].concat());
}
