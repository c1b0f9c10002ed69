//! Times what comes before a first launch: shapes, tracing, lowering and compiling.
//! scripts/peers/jax_staging.py has JAX's side, with the same names and parameter counts.

use criterion::{Criterion, criterion_group, criterion_main};
use traxel::data::{ImageShape, Source};
use traxel::layers::{Phase, cross_entropy};
use traxel::models::{Classifier, Mlp, ResNet, ResNet9, ResNet9Options, ResNetOptions};
use traxel::random::{self, Key};
use traxel::trainer::{Learner, TrainOptions};
use traxel::{DType, Tensor, eval_shape, grad, jit, tree};

/// By the fast path, and by tracing a whole program.
fn shapes_of<M: Classifier>(c: &mut Criterion, name: &str, parameters: usize, init: fn(Key) -> M) {
    let key = random::key(0);
    let shapes = eval_shape(init, key.clone()).unwrap();
    assert_eq!(shapes.parameters(), parameters);
    c.bench_function(&format!("{name}_shapes"), |b| {
        b.iter(|| eval_shape(init, key.clone()).unwrap())
    });
    c.bench_function(&format!("{name}_shapes_traced"), |b| {
        b.iter(|| jit(init).flops(&key).unwrap())
    });
}

fn resnet50(key: Key) -> ResNet {
    ResNet::new(&key, 3, 1000, &ResNetOptions::resnet50())
}

fn shapes(c: &mut Criterion) {
    const MNIST: ImageShape = ImageShape {
        height: 28,
        width: 28,
        channels: 1,
    };
    shapes_of(c, "mlp", 266_610, |key| Mlp::new(&key, MNIST, 10));
    shapes_of(c, "resnet50", 25_557_032, resnet50);
}

fn resnet50_step(c: &mut Criterion) {
    let step = |(net, images, labels): (ResNet, Tensor, Tensor)| {
        let loss =
            |mut net: ResNet| cross_entropy(&net.forward_in(&images, Phase::Training), &labels);
        tree::zip(&net, &grad(loss)(net.clone()), |p, g| p - g * 0.1)
    };
    let args = (
        eval_shape(resnet50, random::key(0)).unwrap(),
        Tensor::placeholder([32, 224, 224, 3], DType::F32),
        Tensor::placeholder([32], DType::I32),
    );
    c.bench_function("resnet50_lower", |b| {
        b.iter(|| jit(step).hlo(&args).unwrap())
    });
}

/// Each stage includes those before it. Optimised HLO never comes from the cache.
fn resnet9_epoch(c: &mut Criterion) {
    let data = Source::Cifar10.outline().unwrap();
    let size = ResNet9Options::new().width(16);
    let net = eval_shape(
        |key| ResNet9::new(&key, data.shape, 10, &size),
        random::key(0),
    )
    .unwrap();
    let options = TrainOptions::new().batch(64);
    let epoch = || Learner::plan(&net, data, &options).unwrap().epoch_program();
    let mut group = c.benchmark_group("resnet9_epoch");
    group.sample_size(10);
    group.bench_function("trace", |b| b.iter(|| epoch().ir().unwrap()));
    group.bench_function("lower", |b| b.iter(|| epoch().hlo().unwrap()));
    group.bench_function("compile", |b| b.iter(|| epoch().optimized_hlo().unwrap()));
}

criterion_group!(benches, shapes, resnet50_step, resnet9_epoch);
criterion_main!(benches);
