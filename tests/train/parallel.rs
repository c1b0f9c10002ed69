//! Update strategies and input pipelines, as a user's own code and the trainer have them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use traxel::input::Pipeline;
use traxel::models::{ResNet9, ResNet9Options};
use traxel::optim::{self, ClipByNorm, Optimizer};
use traxel::parallel::{DataParallel, Problem, Team, VariableUpdate};
use traxel::trainer::{TrainOptions, Trainer};
use traxel::weights::{Checkpoint, load_all};
use traxel::{Tensor, grad, jit, random, tree};

use crate::command::Folder;
use crate::common::{assert_close, assert_mentions, digits, four_devices, made_up, values};

const UPDATES: [VariableUpdate; 4] = [
    VariableUpdate::Replicated,
    VariableUpdate::ParameterServer,
    VariableUpdate::Sharded,
    VariableUpdate::FullySharded,
];

/// A line fitted to the rows' sums. Its weights do not divide among the devices.
struct Line<O>(fn() -> O);

fn error(([slope, bias], x): ([Tensor; 2], &Tensor)) -> Tensor {
    (x.matmul(&slope) + bias - x.sum(1)).square().mean(..)
}

impl<O: Optimizer + 'static> Problem for Line<O> {
    type Weights = [Tensor; 2];
    type Carry = ();
    type Batch = Tensor;
    type Report = Tensor;
    type Optimizer = O;

    fn gradients(&self, weights: &[Tensor; 2], (): &(), x: Tensor) -> ([Tensor; 2], Tensor) {
        (grad(|weights| error((weights, &x)))(weights.clone()), error((weights.clone(), &x)))
    }

    fn optimizer(&self, (): &()) -> O {
        self.0()
    }
}

#[test]
fn every_strategy_on_any_devices_is_a_plain_loop() {
    four_devices();
    let (start, adam) = ([made_up("slope", &[5]), Tensor::scalar(0.5f32)], optim::adam(0.1));
    let batches = || ["a", "b", "c"].map(|name| made_up(name, &[12, 5])).into_iter();
    let plain = batches().fold((start.clone(), adam.init(&start)), |(weights, state), x| {
        adam.step(&weights, state, grad(|weights| error((weights, &x)))(weights.clone()))
    });
    for (update, devices) in
        UPDATES.into_iter().flat_map(|it| [&[0][..], &[3, 1], &[0, 1, 2, 3]].map(|d| (it, d)))
    {
        let team = Team::new().devices(devices).variable_update(update);
        let parallel = DataParallel::new(Line(|| optim::adam(0.1)), &team).unwrap();
        let mut state = parallel.start(start.clone(), (), None).unwrap();
        for batch in batches().map(move |x| team.place(&x)).prefetch(1) {
            state = parallel.step(state, batch).unwrap().0;
        }
        let found = (parallel.weights(&state).unwrap(), parallel.optimizer_state(&state).unwrap());
        assert_close(&format!("{update:?} on {devices:?}"), &values(&found), &values(&plain), 1e-5);
    }
}

#[test]
fn an_optimiser_that_needs_the_whole_gradient_is_not_sharded() {
    four_devices();
    let team = Team::new().devices(&[0, 1]).variable_update(VariableUpdate::Sharded);
    let parallel =
        DataParallel::new(Line(|| (ClipByNorm::new(1.0), optim::sgd(0.1))), &team).unwrap();
    let started = parallel.start([made_up("slope", &[5]), Tensor::scalar(0f32)], (), None);
    assert_mentions(started.err().unwrap(), &["cannot be sharded", "ClipByNorm"]);
}

/// With 4 devices each has 3 examples, so that mixup's pairs lie across them. Each run goes on from
/// the one before, so the checkpoints cross between teams too.
#[test]
fn batch_norm_and_augmentation_do_not_depend_on_the_team() {
    let data = digits(24);
    let (image, size) = (data.train().shape(), ResNet9Options::new().width(1).batch_norm(true));
    let net = jit(|key| ResNet9::new(&key, image, 10, &size)).call(random::key(1)).unwrap();
    let options = TrainOptions::new().batch(12).augment(true).cutout(true).mixup(true);
    let mut alone = Trainer::new(net.clone(), &data, &options).unwrap();
    let mut checkpoint = alone.checkpoint().unwrap();
    for (update, devices) in
        UPDATES.into_iter().rev().zip([&[3, 0, 1][..], &[0, 1, 2, 3], &[2, 1], &[0, 1]])
    {
        let team = Team::new().devices(devices).variable_update(update);
        let mut trainer = Trainer::new(net.clone(), &data, &options.clone().team(team)).unwrap();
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
        &["--mixup is off now, and on in the checkpoint"],
    );
    assert_eq!(tree::leaves(&plain.model().unwrap()).len(), 8 + 4 * 8 + 1);
}

#[test]
fn fully_sharded_on_8_devices_keeps_an_eighth_on_each_and_an_epoch_in_one_launch() {
    let (folder, train) =
        (Folder::new(), "train --model mlp --limit 64 --batch 16 --epochs 2 --optimizer nesterov");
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
    let entry =
        text.split("ENTRY").nth(1).unwrap().lines().filter(|line| line.contains(" parameter("));
    let sizes = entry
        .filter_map(|line| line.split_once("= f32[")?.1.split(']').next()?.parse::<usize>().ok());
    let (kept, whole) = (sizes.sum::<usize>(), 2 * expected.len());
    assert!(8 * kept >= whole && 7 * kept <= whole, "{kept} of {whole}");
}

#[test]
fn a_pipeline_keeps_its_order_and_runs_only_so_far_ahead() {
    let made = Arc::new(AtomicUsize::new(0));
    let counter = made.clone();
    let mut batches =
        (0..5).cycle().inspect(move |_| _ = counter.fetch_add(1, SeqCst)).batch(2).prefetch(3);
    assert_eq!(batches.by_ref().take(3).collect::<Vec<_>>(), [[0, 1], [2, 3], [4, 0]]);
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
    (0..2).inspect(|&item| assert!(item == 0, "in the producer")).prefetch(1).for_each(drop);
}
