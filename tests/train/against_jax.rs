//! Repeats the runs that scripts/peers/write_fixture.py recorded from JAX. The initial weights,
//! the shuffle, the normalisation, the gradients and the update must all agree for these to pass.

use safetensors::SafeTensors;

use crate::command::Folder;
use crate::common::assert_close;

const FIXTURE: &[u8] = include_bytes!("fixtures/jax.safetensors");
/// Of a large tensor, the fixture has only this many evenly spaced values.
const SAMPLE: usize = 600;
const TOLERANCE: f32 = 1e-4;

fn floats(file: &SafeTensors, name: &str) -> Vec<f32> {
    let view = file.tensor(name).unwrap();
    assert_eq!(view.dtype(), safetensors::Dtype::F32);
    view.data()
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| f32::from_le_bytes(bytes))
        .collect()
}

fn check(run: &str, flags: &str) -> Folder {
    let jax = SafeTensors::deserialize(FIXTURE).unwrap();
    let folder = Folder::new();
    for name in ["train-images", "train-labels", "t10k-images", "t10k-labels"] {
        let view = jax.tensor(name).unwrap();
        folder.write_idx(name, view.shape(), view.data());
    }
    let seed = jax.tensor(&format!("{run}-seed")).unwrap().data()[0];
    let settings = format!("--epochs 2 --batch 8 --lr 0.01 --momentum 0.8 --seed {seed}");
    let epochs = folder.events(
        &format!("train --data . {settings} --save w {flags}"),
        "epoch",
    );
    let columns = ["train_loss", "train_accuracy", "test_loss", "test_accuracy"];
    let metrics: Vec<f32> = (epochs.iter())
        .flat_map(|epoch| columns.map(|column| epoch[column].as_f64().unwrap() as f32))
        .collect();
    assert_close(
        "metrics",
        &metrics,
        &floats(&jax, &format!("{run}/epochs")),
        TOLERANCE,
    );

    let saved = folder.read("w");
    let saved = SafeTensors::deserialize(&saved).unwrap();
    let recorded = jax
        .names()
        .into_iter()
        .filter(|name| name.starts_with(&format!("{run}/")));
    assert_eq!(saved.len(), recorded.count() - 1);
    for name in saved.names() {
        let all = floats(&saved, name);
        let sample: Vec<f32> = all
            .iter()
            .copied()
            .step_by(all.len().div_ceil(SAMPLE))
            .collect();
        assert_close(
            name,
            &sample,
            &floats(&jax, &format!("{run}/{name}")),
            TOLERANCE,
        );
    }
    folder
}

#[test]
fn resnet9() {
    check("resnet9", "--width 3");
}

#[test]
fn resnet9_on_chosen_devices() {
    check("resnet9", "--width 3 --device-ids 2,0");
}

#[test]
fn resnet9_with_pools_of_stride_1() {
    check("resnet9-stride1", "--width 1 --pool-stride 1");
}

#[test]
fn resnet9_with_each_kind_of_convolution() {
    for (method, calls) in [("winograd", 15..24), ("direct", 8..24), ("xla", 0..1)] {
        let flags = format!("--width 32 --convolutions {method}");
        let folder = check("resnet9-wide", &flags);
        let step = folder.stdout(&format!("hlo --program step --data . --batch 8 {flags}"));
        assert!(
            calls.contains(&step.matches("traxel_conv").count()),
            "{method}"
        );
    }
}

#[test]
fn mlp_in_each_mode() {
    for mode in ["scan", "jit", "eager"] {
        check("mlp", &format!("--model mlp --mode {mode}"));
    }
}
