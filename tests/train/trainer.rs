//! However an epoch is launched, and wherever, it must give the same results.

use traxel::data::Dataset;
use traxel::devices::launches;
use traxel::layers::{Dense, cross_entropy, is_correct};
use traxel::models::Classifier;
use traxel::trainer::{Epoch, Learner, Mode, TrainOptions, Trainer};
use traxel::{DType, ErrorKind, Tensor, Tree, random, tree};

use crate::common::{assert_close, assert_mentions, digits, mlp, resnet9, values};

/// Two epochs' reports, and all the numbers that they led to.
fn run<M: Classifier>(
    model: &M,
    data: &Dataset,
    options: TrainOptions,
    mut train_epoch: impl FnMut(&mut Trainer<M>) -> traxel::Result<Epoch>,
) -> ([Epoch; 2], Vec<f32>) {
    let mut trainer = Trainer::new(model.clone(), data, &options).unwrap();
    let epochs = [(); 2].map(|()| train_epoch(&mut trainer).unwrap());
    let metrics = [
        epochs[0].metrics,
        epochs[1].metrics,
        trainer.test().unwrap(),
    ];
    let mut numbers = values(&trainer.model().unwrap());
    numbers.extend(
        metrics
            .iter()
            .flat_map(|each| [each.loss as f32, each.accuracy as f32]),
    );
    (epochs, numbers)
}

#[test]
fn modes_and_pieces_agree() {
    let data = digits(50);
    let net = resnet9(&data, 2);
    let options = TrainOptions::new().batch(8);
    let (scan, expected) = run(&net, &data, options.clone(), Trainer::train_epoch);
    assert_eq!(
        scan.map(|epoch| (epoch.launches, epoch.examples)),
        [(1, 48); 2]
    );

    let (jit, found) = run(
        &net,
        &data,
        options.clone().mode(Mode::Jit),
        Trainer::train_epoch,
    );
    assert_close("jit", &found, &expected, 1e-5);
    assert_eq!(
        jit.map(|epoch| epoch.launches),
        [1 + 6; 2],
        "the shuffle, and six steps"
    );

    let (eager, found) = run(
        &net,
        &data,
        options.clone().mode(Mode::Eager),
        Trainer::train_epoch,
    );
    assert_close("eager", &found, &expected, 1e-5);
    assert!(eager[1].launches > 6 * 100);

    let (cut, found) = run(&net, &data, options, in_pieces(4));
    assert_eq!(found, expected, "pieces");
    assert_eq!(
        cut.map(|epoch| (epoch.launches, epoch.examples)),
        [(2, 48); 2]
    );
}

fn in_pieces<M: Classifier>(steps: usize) -> impl Fn(&mut Trainer<M>) -> traxel::Result<Epoch> {
    move |trainer| {
        std::iter::repeat_with(|| trainer.train_steps(steps))
            .find_map(Result::transpose)
            .unwrap()
    }
}

#[test]
fn several_devices_match_one() {
    let data = digits(51);
    let net = mlp(&data);
    let options = TrainOptions::new().batch(12);
    let (_, expected) = run(&net, &data, options.clone(), Trainer::train_epoch);
    for devices in [&[0, 1][..], &[0, 1, 2, 3], &[3, 1, 2], &[2]] {
        let options = options.clone().devices(devices);
        let (epochs, found) = run(&net, &data, options, Trainer::train_epoch);
        assert_close(&format!("{devices:?}"), &found, &expected, 1e-5);
        assert_eq!(epochs.map(|epoch| epoch.launches), [1, 1], "{devices:?}");
    }
    for mode in [Mode::Scan, Mode::Jit] {
        let options = options.clone().devices(&[1, 2]).mode(mode);
        let (_, found) = run(&net, &data, options, in_pieces(2));
        assert_close(&format!("{mode:?}"), &found, &expected, 1e-5);
    }
}

#[test]
fn an_epoch_is_one_launch_however_many_steps_it_has() {
    let data = digits(usize::MAX);
    let mut trainer = Trainer::new(mlp(&data), &data, &TrainOptions::new().batch(7)).unwrap();
    for number in 1..=3 {
        let before = launches();
        let epoch = trainer.train_epoch().unwrap();
        assert_eq!(
            (epoch.number, epoch.examples, launches() - before),
            (number, 1435, 1)
        );
        trainer.test().unwrap();
    }
}

#[test]
fn testing_covers_each_example_once() {
    let data = digits(usize::MAX);
    let net = mlp(&data);
    let (mean, deviation) = data.train().channel_stats();
    let pixels = Tensor::new(data.test().images(), [359, 8, 8, 1]).cast(DType::F32);
    let logits = net.forward(&((pixels / 255.0 - mean[0]) / deviation[0]));
    let labels = Tensor::new(data.test().labels(), [359]);
    let loss = cross_entropy(&logits, &labels).item::<f32>().unwrap();
    let right = is_correct(&logits, &labels).to_vec::<bool>().unwrap();
    let accuracy = right.iter().filter(|&&right| right).count() as f64 / 359.0;
    // 359 is prime, so all but the last need padding.
    for (batch, devices) in [(1, &[0][..]), (30, &[0, 1, 2]), (1000, &[0])] {
        let options = TrainOptions::new().batch(batch).devices(devices);
        let found = Trainer::new(net.clone(), &data, &options)
            .unwrap()
            .test()
            .unwrap();
        assert_close("loss", &[found.loss as f32], &[loss], 1e-5);
        assert_eq!(found.accuracy, accuracy);
    }
}

#[test]
fn half_precision_trains_and_keeps_f32_weights() {
    let data = digits(usize::MAX);
    let net = resnet9(&data, 4);
    for dtype in [DType::F16, DType::Bf16] {
        let options = TrainOptions::new()
            .batch(16)
            .learning_rate(0.005)
            .dtype(dtype);
        let mut trainer = Trainer::new(net.clone(), &data, &options).unwrap();
        for _ in 0..4 {
            trainer.train_epoch().unwrap();
        }
        let test = trainer.test().unwrap();
        assert!(test.accuracy > 0.85, "{dtype}: {test:?}");
        let model = trainer.model().unwrap();
        let leaves = tree::leaves(&model);
        assert!(leaves.iter().all(|leaf| leaf.dtype() == DType::F32));
    }
}

/// A shrunken last layer makes every earlier gradient small, as a nearly trained network does.
#[test]
fn small_f16_gradients_survive_a_batch_of_512() {
    let data = digits(512);
    let shrink = |name: &str, x: &Tensor| {
        if name == "dense.weight" {
            x * 1e-4
        } else {
            x.clone()
        }
    };
    let net = tree::map_named(&resnet9(&data, 4), shrink);
    // Biases start at zero, so after one step at rate 1 they are minus their gradients.
    let [exact, half] = [DType::F32, DType::F16].map(|dtype| {
        let options = TrainOptions::new()
            .batch(512)
            .learning_rate(1.0)
            .dtype(dtype);
        let mut trainer = Trainer::new(net.clone(), &data, &options).unwrap();
        trainer.train_epoch().unwrap();
        let model = trainer.model().unwrap();
        let leaves = tree::named_leaves(&model);
        values(
            leaves
                .iter()
                .find(|(name, _)| name == "conv0.bias")
                .unwrap()
                .1,
        )
    });
    let largest = exact.iter().fold(0.0, |largest, x| x.abs().max(largest));
    assert!(largest > 0.0);
    assert_close("conv0.bias", &half, &exact, 0.05 * largest);
}

#[derive(Clone, Tree)]
struct Linear {
    layer: Dense,
    unused: Tensor,
}

impl Linear {
    fn new(classes: usize, unused: f32) -> Self {
        Self {
            layer: Dense::new(&random::key(0), 64, classes),
            unused: Tensor::scalar(unused),
        }
    }
}

impl Classifier for Linear {
    fn forward(&self, images: &Tensor) -> Tensor {
        self.layer.forward(&images.flatten(1))
    }
}

#[test]
fn a_weight_that_is_not_finite_fails_the_epoch_though_no_loss_shows_it() {
    let data = digits(64);
    let mut trainer = Trainer::new(Linear::new(10, f32::NAN), &data, &TrainOptions::new()).unwrap();
    let error = trainer.train_epoch().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFinite);
    assert_mentions(error, &["`unused`", "epoch 1, step 2"]);
    assert_mentions(trainer.test().unwrap_err(), &["an epoch failed"]);
}

#[test]
fn options_and_models_that_cannot_work_are_refused() {
    let data = digits(64);
    let net = Linear::new(10, 0.0);
    let options = TrainOptions::new;
    for (options, message) in [
        (options().batch(0), "batch is empty"),
        (options().learning_rate(f32::NAN), "rate is NaN"),
        (options().momentum(1.0), "momentum is 1"),
        (options().dtype(DType::I32), "cannot train in i32"),
        (options().devices(&[]), "at least one device"),
        (options().devices(&[0, 9]), "9"),
    ] {
        assert_mentions(
            Trainer::new(net.clone(), &data, &options).unwrap_err(),
            &[message],
        );
    }
    let error = Trainer::new(Linear::new(7, 0.0), &data, &options()).unwrap_err();
    assert_mentions(error, &["[32, 7]", "[32, 10]"]);
    let learner = Learner::plan(&net, data.outline(), &options()).unwrap();
    assert_mentions(
        Trainer::start(learner, net, &digits(65)).unwrap_err(),
        &["another"],
    );
}
