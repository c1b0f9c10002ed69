//! Times an epoch of the MLP and of ResNet-9: op by op, as jitted steps, and as one scan.
//!
//! `BENCH_WIDTH`, `BENCH_BATCH` and `BENCH_STEPS` size the ResNet, and `TRAXEL_DRIVER` picks the
//! driver.

use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput};
use traxel::data::{Dataset, ImageShape, Split};
use traxel::models::{Classifier, Mlp, ResNet9, ResNet9Options};
use traxel::random::{self, Key};
use traxel::trainer::{Mode, TrainOptions, Trainer};

const CIFAR: ImageShape = ImageShape {
    height: 32,
    width: 32,
    channels: 3,
};
const MNIST: ImageShape = ImageShape {
    height: 28,
    width: 28,
    channels: 1,
};
const CLASSES: usize = 10;

fn size(variable: &str, default: usize) -> usize {
    let parse = |text: String| {
        text.parse()
            .unwrap_or_else(|_| panic!("{variable} is not a count"))
    };
    std::env::var(variable).map_or(default, parse)
}

fn noise(image: ImageShape, examples: usize) -> Split {
    let bytes = (examples * image.height * image.width * image.channels) as u64;
    let pixels = (0..bytes)
        .map(|index| (index.wrapping_mul(index) % 65521) as u8)
        .collect();
    let labels = (0..CLASSES as i32).cycle().take(examples).collect();
    Split::new(image, pixels, labels).unwrap()
}

fn modes<M: Classifier>(
    criterion: &mut Criterion,
    name: &str,
    init: impl Fn(Key) -> M,
    (image, batch, steps): (ImageShape, usize, usize),
) {
    let data = Dataset::new(noise(image, batch * steps), noise(image, 1), CLASSES).unwrap();
    let init = traxel::jit(init);
    let mut group = criterion.benchmark_group(name);
    group
        .sampling_mode(SamplingMode::Flat)
        .throughput(Throughput::Elements((batch * steps) as u64));
    for (name, mode) in [
        ("scan", Mode::Scan),
        ("jit", Mode::Jit),
        ("eager", Mode::Eager),
    ] {
        let options = TrainOptions::new()
            .batch(batch)
            .learning_rate(0.001)
            .mode(mode);
        let mut trainer = None;
        group.bench_function(name, |bencher| {
            let trainer = trainer.get_or_insert_with(|| {
                Trainer::new(init.call(random::key(0)).unwrap(), &data, &options).unwrap()
            });
            bencher.iter_custom(|epochs| {
                (0..epochs)
                    .map(|_| trainer.train_epoch().unwrap().time)
                    .sum()
            });
        });
    }
}

fn main() {
    let criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_secs(1));
    let criterion = &mut criterion.configure_from_args();
    modes(
        criterion,
        "mlp",
        |key| Mlp::new(&key, MNIST, CLASSES),
        (MNIST, 128, 100),
    );
    let net = ResNet9Options::new().width(size("BENCH_WIDTH", 16));
    let sizes = (CIFAR, size("BENCH_BATCH", 64), size("BENCH_STEPS", 8));
    modes(
        criterion,
        "resnet9",
        |key| ResNet9::new(&key, CIFAR, CLASSES, &net),
        sizes,
    );
    criterion.final_summary();
}
