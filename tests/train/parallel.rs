//! The trainer's update strategies, and input pipelines.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use traxel::input::Pipeline;
use traxel::layers::Dense;
use traxel::models::{Classifier, ResNet9, ResNet9Options};
use traxel::optim::{self, ClipByNorm};
use traxel::trainer::{TrainOptions, Trainer, VariableUpdate};
use traxel::weights::{Checkpoint, load_all};
use traxel::{DType, Tensor, Tree, jit, random, tree};

use crate::command::Folder;
use crate::common::{assert_close, assert_mentions, digits, made_up, values};

const UPDATES: [VariableUpdate; 4] = [
    VariableUpdate::Replicated,
    VariableUpdate::ParameterServer,
    VariableUpdate::Sharded,
    VariableUpdate::FullySharded,
];

/// A layer that is frozen, in bf16, and has a LoRA.
#[derive(Clone, Tree)]
struct Adapted(Dense);

impl Classifier for Adapted {
    fn forward(&self, images: &Tensor) -> Tensor {
        self.0.forward(&images.flatten(1))
    }
}

#[test]
fn every_strategy_takes_frozen_bf16_weights_and_any_optimiser() {
    let data = digits(24);
    let mut net = Adapted(Dense::from_weights(
        made_up("base", &[64, 10]).cast(DType::Bf16),
        None,
    ));
    net.0.add_lora(&random::key(2), 4, 4.0);
    let options = TrainOptions::new()
        .batch(12)
        .optimizer("clipped", |numbers| {
            (
                ClipByNorm::new(0.1),
                optim::momentum(numbers.learning_rate.clone(), 0.9),
            )
        });
    let trained = |options: TrainOptions| {
        let mut trainer = Trainer::new(net.clone(), &data, &options.learning_rate(1.0)).unwrap();
        trainer.train_epoch().unwrap();
        values(&trainer.model().unwrap())
    };
    let expected = trained(options.clone());
    let start = values(&net);
    // Each of two steps has a gradient of norm 0.1, and the first comes back with the momentum.
    let moved = start
        .iter()
        .zip(&expected)
        .map(|(a, b)| (a - b).powi(2))
        .sum::<f32>()
        .sqrt();
    assert!((0.09..0.291).contains(&moved), "{moved}");
    for update in UPDATES {
        let found = trained(options.clone().devices(&[3, 1]).variable_update(update));
        assert_close(&format!("{update:?}"), &found, &expected, 1e-5);
    }
}

#[test]
fn muon_and_lion_train_from_the_command_and_sharding_changes_nothing() {
    let folder = Folder::new();
    for (optimizer, rate) in [("muon", 0.02), ("lion", 0.002)] {
        let train =
            format!("train --width 4 --optimizer {optimizer} --lr {rate} --weight-decay 0.01");
        let epochs = folder.events(&format!("{train} --epochs 3"), "epoch");
        assert!(
            epochs[2]["test_accuracy"].as_f64().unwrap() > 0.8,
            "{optimizer}: {}",
            epochs[2]
        );
    }
    let train = "train --width 2 --optimizer muon --limit 32 --batch 16 --epochs 1";
    folder.stdout(&format!("{train} --save expected"));
    folder.stdout(&format!(
        "{train} --devices 2 --variable-update fully-sharded --save found"
    ));
    let [found, expected] =
        ["found", "expected"].map(|name| values(&load_all(folder.path(name)).unwrap()));
    assert_close("the weights", &found, &expected, 1e-4);
}

/// With 4 devices each has 3 examples, so that mixup's pairs lie across them. Each run goes on from
/// the one before, so the checkpoints cross between strategies too.
#[test]
fn batch_norm_and_augmentation_do_not_depend_on_the_devices() {
    let data = digits(24);
    let image = data.train().shape();
    let size = ResNet9Options::new().width(1).batch_norm(true);
    let net = jit(|key| ResNet9::new(&key, image, 10, &size))
        .call(random::key(1))
        .unwrap();
    let options = TrainOptions::new()
        .batch(12)
        .augment(true)
        .cutout(true)
        .mixup(true);
    let mut alone = Trainer::new(net.clone(), &data, &options).unwrap();
    let mut checkpoint = alone.checkpoint().unwrap();
    for (update, devices) in
        UPDATES
            .into_iter()
            .rev()
            .zip([&[3, 0, 1][..], &[0, 1, 2, 3], &[2, 1], &[0, 1]])
    {
        let options = options.clone().devices(devices).variable_update(update);
        let mut trainer = Trainer::new(net.clone(), &data, &options).unwrap();
        trainer.resume(&checkpoint).unwrap();
        let [found, expected] = [&mut trainer, &mut alone].map(|trainer| {
            let loss = trainer.train_epoch().unwrap().metrics.loss as f32;
            values(&(trainer.model().unwrap(), Tensor::scalar(loss)))
        });
        assert_close(&format!("{update:?}"), &found, &expected, 1e-5);
        checkpoint =
            Checkpoint::from_bytes(&trainer.checkpoint().unwrap().to_bytes().unwrap()).unwrap();
    }
    let mut plain = Trainer::new(net.clone(), &data, &options.mixup(false)).unwrap();
    assert_mentions(
        plain.resume(&checkpoint).unwrap_err(),
        &["mixup is off now, and on in the checkpoint"],
    );
    assert_eq!(tree::leaves(&plain.model().unwrap()).len(), 8 + 4 * 8 + 1);
}

#[test]
fn fully_sharded_on_8_devices_keeps_an_eighth_on_each_and_an_epoch_in_one_launch() {
    let folder = Folder::new();
    let train = "train --model mlp --limit 64 --batch 16 --epochs 2 --optimizer nesterov";
    folder.stdout(&format!("{train} --save expected"));
    let stdout = folder.stdout(&format!(
        "{train} --devices 8 --variable-update fully-sharded --save found --json"
    ));
    assert_eq!(stdout.matches(r#""launches":1"#).count(), 2, "{stdout}");
    let [found, expected] =
        ["found", "expected"].map(|name| values(&load_all(folder.path(name)).unwrap()));
    assert_close("the weights", &found, &expected, 1e-5);

    let text =
        folder.stdout("hlo --model mlp --devices 8 --variable-update fully-sharded --program step");
    let entry = text
        .split("ENTRY")
        .nth(1)
        .unwrap()
        .lines()
        .filter(|line| line.contains(" parameter("));
    let size = |line: &str| -> Option<usize> {
        let shape = line.split_once("= f32[")?.1.split(']').next()?;
        shape
            .split(',')
            .map(|size| size.parse::<usize>().ok())
            .product()
    };
    let kept: usize = entry.filter_map(size).sum();
    let whole = 2 * expected.len();
    assert!(8 * kept >= whole && 7 * kept <= whole, "{kept} of {whole}");
}

#[test]
fn a_pipeline_keeps_its_order_and_runs_only_so_far_ahead() {
    let made = Arc::new(AtomicUsize::new(0));
    let counter = made.clone();
    let mut batches = (0..5)
        .cycle()
        .inspect(move |_| _ = counter.fetch_add(1, SeqCst))
        .batch(2)
        .prefetch(3);
    assert_eq!(
        batches.by_ref().take(3).collect::<Vec<_>>(),
        [[0, 1], [2, 3], [4, 0]]
    );
    while made.load(SeqCst) < 2 * (3 + 3) {
        std::thread::yield_now();
    }
    drop(batches);
    assert_eq!(made.load(SeqCst), 2 * (3 + 3));
    assert_eq!((0..5).batch(2).count(), 2);
}

#[test]
#[should_panic(expected = "in the producer")]
fn a_producers_panic_is_not_taken_for_the_end() {
    (0..2)
        .inspect(|&item| assert!(item == 0, "in the producer"))
        .prefetch(1)
        .for_each(drop);
}
