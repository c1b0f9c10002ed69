//! What users stored with a release still opens, whole. Each folder of `fixtures` that is named after
//! a commit was written by that commit, and is never rewritten.
//!
//! A checkpoint with every optional part is in `runs.rs`, and an exported function in `tests/api`.

use std::fs;

use traxel::optim::{self, Optimizer};
use traxel::weights::{load, load_all, save};
use traxel::{DType, Tensor, layers, tree};

use crate::command::Folder;
use crate::common::{assert_close, four_devices, values};

const WRITTEN: &str = "tests/train/fixtures/816a7c0";
/// What wrote it, with `--epochs 1 --out run --save weights.safetensors`.
const TRAIN: &str = "train --model resnet9-bn --width 1 --limit 32 --batch 16";

#[test]
fn weights_are_saved_again_as_they_were() {
    four_devices();
    let folder = Folder::new();
    fs::copy(format!("{WRITTEN}/weights.safetensors"), folder.path("old")).unwrap();
    folder.stdout(&format!("{TRAIN} --epochs 0 --init old --save new"));
    let [old, new] = ["old", "new"].map(|name| load_all(folder.path(name)).unwrap());
    assert!(old.len() == 41 && old.keys().eq(new.keys()) && values(&old) == values(&new));
}

#[test]
fn a_runs_folder_resumes_and_keeps_its_log() {
    four_devices();
    let folder = Folder::new();
    fs::create_dir(folder.path("run")).unwrap();
    for file in fs::read_dir(format!("{WRITTEN}/run")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path("run").join(file.file_name())).unwrap();
    }
    let before = folder.read("run/log.csv");
    let resumed =
        folder.events(&format!("{TRAIN} --epochs 2 --out run --resume --save resumed"), "resume");
    assert_eq!(resumed[0]["step"], 2);
    let log = folder.read("run/log.csv");
    assert!(log.starts_with(&before) && log.len() > before.len());

    folder.stdout(&format!("{TRAIN} --epochs 2 --save unbroken"));
    let [resumed, unbroken] =
        ["resumed", "unbroken"].map(|name| values(&load_all(folder.path(name)).unwrap()));
    assert_close("weights", &resumed, &unbroken, 1e-4);
}

/// That release kept an optimiser's state in its weights' type.
#[test]
fn an_optimisers_state_in_16_bits_is_widened() {
    four_devices();
    let (folder, weights) = (Folder::new(), vec![Tensor::ones([3], DType::Bf16)]);
    let state = (optim::adam(0.1).init(&weights), optim::momentum(0.1, 0.9).init(&weights));
    let old =
        tree::map(&state, |x| if x.dtype().is_float() { &weights[0] * 1.5 } else { x.clone() });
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
    assert_eq!(values(&load(&like, folder.path("old")).unwrap()), [3.0, 0.25]);

    save(&(Tensor::scalar(3f32), optim::sgd(0.5)), folder.path("new")).unwrap();
    assert_eq!(values(&load(&like, folder.path("new")).unwrap()), [3.0, 0.5]);
    let with_tensor = (Tensor::scalar(0f32), optim::sgd(Tensor::scalar(0.25f32)));
    assert!(load(&with_tensor, folder.path("old")).is_err());
}

/// That release kept state for batch norm's running statistics too, which are now frozen.
#[test]
fn an_optimisers_state_for_frozen_leaves_is_dropped() {
    four_devices();
    let (folder, norm) = (Folder::new(), layers::BatchNorm::new(3));
    let state = optim::adam(0.1).init(&norm);
    let old = tree::map(&state, |x| if x.rank() == 1 { &norm.weight * 2.0 } else { x + 5 });
    save(&old, folder.path("state")).unwrap();
    let loaded = load(&state, folder.path("state")).unwrap();
    assert_eq!(values(&loaded), [&[5.0][..], &[2.0; 12], &[5.0]].concat());
}
