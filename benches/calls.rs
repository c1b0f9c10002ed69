//! Times single calls, each waited for. scripts/peers/jax_calls.py has JAX's side, with the same
//! names, inputs and expected results.

use std::time::Instant;

use criterion::{Criterion, criterion_group, criterion_main};
use traxel::data::ImageShape;
use traxel::layers::{cross_entropy, is_correct};
use traxel::models::{Classifier, Mlp};
use traxel::optim::{self, Optimizer};
use traxel::{
    Config, DType, Scan, Tensor, Tree, grad, jit, pmap, random, stack, tree, value_and_grad, vmap,
};
use traxel_ir::{Program, Type};
use traxel_lowering::{Options, Target, lower};
use traxel_runtime::{Client, ClientOptions, CompileOptions};

/// The elements of each small array.
const SMALL: usize = 8;

fn full(shape: &[usize], value: f32) -> Tensor {
    traxel::configure(Config::new().cpu_devices(8)).unwrap();
    Tensor::full(shape, value, DType::F32)
}

/// Times `call`, after checking that every element of its last leaf is `expected`.
fn time<O: Tree>(c: &mut Criterion, name: &str, expected: f32, call: impl Fn() -> O) {
    c.bench_function(name, |bencher| {
        let last = tree::leaves(&call())
            .pop()
            .unwrap()
            .to_vec::<f32>()
            .unwrap();
        assert!(
            last.iter().all(|x| (x / expected - 1.0).abs() < 1e-5),
            "{name} gave {last:?}"
        );
        bencher.iter(|| tree::wait(&call()).unwrap());
    });
}

/// The sums of pairs of leaves: through `jit`, and straight through PJRT.
fn launches(c: &mut Criterion) {
    let client = Client::new(&ClientOptions::default()).unwrap();
    for leaves in [2, 200] {
        let args: Vec<_> = (0..leaves).map(|_| full(&[SMALL], 1.5)).collect();
        let sums = jit(|xs: Vec<Tensor>| xs.chunks(2).map(|x| &x[0] + &x[1]).collect::<Vec<_>>());
        time(c, &format!("jit_{leaves}"), 3.0, || {
            sums.call(args.clone()).unwrap()
        });

        let types = vec![Type::new(DType::F32, &[SMALL]); leaves];
        let program = Program::build(types, |b, xs| {
            Ok(xs.chunks(2).map(|x| b.add(x[0], x[1])).collect())
        });
        let module = lower(&program.unwrap(), &Options::new(Target::Cpu)).unwrap();
        let sums = client
            .compile(&module.to_proto(), &CompileOptions::default())
            .unwrap();
        let upload = |_| {
            client
                .upload(DType::F32, &[SMALL], &[0; 4 * SMALL], 0)
                .unwrap()
        };
        let args: Vec<_> = (0..leaves).map(upload).collect();
        c.bench_function(&format!("bare_{leaves}"), |bencher| {
            bencher.iter_custom(|times| {
                let start = Instant::now();
                sums.run_bare(&args.iter().collect::<Vec<_>>(), times)
                    .unwrap();
                start.elapsed()
            });
        });
    }
    let a = full(&[SMALL], 1.0);
    let b = full(&[SMALL], 2.0);
    time(c, "eager", 3.0, || &a + &b);
    time(c, "eager_scalar", 3.0, || &a + 2.0);
}

fn maps(c: &mut Criterion) {
    for devices in [2, 8] {
        let f = pmap(|(a, b): (Tensor, Tensor)| (&a + &b, a - b));
        let sharded = f
            .call((full(&[devices, SMALL], 2.0), full(&[devices, SMALL], 1.0)))
            .unwrap();
        time(c, &format!("pmap_{devices}"), 2.0, || {
            f.call(sharded.clone()).unwrap()
        });
    }

    let w = full(&[256, 256], 0.5);
    let xs = full(&[128, 256], 0.25);
    let f = |x: Tensor| w.matmul(&x).sqrt();
    let mapped = jit(vmap(f));
    let expected = 32f32.sqrt();
    time(c, "vmap", expected, || mapped.call(xs.clone()).unwrap());
    let scanned = jit(|xs| traxel::map(xs, f));
    time(c, "compiled_loop", expected, || {
        scanned.call(xs.clone()).unwrap()
    });
    let one = jit(f);
    let rows = xs.unstack(0);
    time(c, "rust_loop", expected, || {
        stack(rows.iter().map(|x| one.apply(x.clone())), 0)
    });
}

/// One training, validation and test step, which carry weights, velocity and three tallies.
fn steps(c: &mut Criterion) {
    let images = full(&[128, 28, 28, 1], 0.5);
    let labels = Tensor::arange(128) % 10;
    let score = |net: &Mlp, tally: Tensor| {
        let logits = net.forward(&images);
        let loss = cross_entropy(&logits, &labels);
        let correct = is_correct(&logits, &labels).sum(..);
        (loss.clone(), tally + stack([loss, correct, 128.into()], 0))
    };
    let sgd = optim::momentum(0.001, 0.9);
    let train = jit(|(net, velocity, tally): (Mlp, _, Tensor)| {
        let ((_, tally), gradient) = value_and_grad(|net| score(&net, tally.clone()))(net.clone());
        let (net, velocity) = sgd.step(&net, velocity, gradient);
        (net, velocity, tally)
    });
    let train = train.donate([0, 1, 2]);
    let evaluate = jit(|(net, tally): (Mlp, Tensor)| score(&net, tally).1).donate([1]);
    let net = Mlp::new(
        &random::key(0),
        ImageShape {
            height: 28,
            width: 28,
            channels: 1,
        },
        10,
    );
    let tally = || full(&[3], 0.0);
    let mut state = Some(((net.clone(), sgd.init(&net), tally()), [tally(), tally()]));
    c.bench_function("three_steps", |bencher| {
        bencher.iter(|| {
            let (training, tallies) = state.take().unwrap();
            let training = train.call(training).unwrap();
            let tallies = tallies.map(|tally| evaluate.call((training.0.clone(), tally)).unwrap());
            tree::wait(state.insert((training, tallies))).unwrap();
        });
    });
}

/// The rate that no training step can be expected to pass without saving multiplications.
fn limit(c: &mut Criterion) {
    let square = jit(|x: Tensor| x.matmul(&x));
    let x = full(&[2048, 2048], 0.5);
    time(c, "matmul_2048", 512.0, || square.call(x.clone()).unwrap());
}

/// The gradient of the recurrence whose memory tests/api/memory.rs measures.
fn reverse_scan(c: &mut Criterion) {
    let w = full(&[64, 64], 0.02);
    let mut group = c.benchmark_group("reverse_scan");
    for steps in [1000, 10_000] {
        let gradient = jit(grad(|w: Tensor| {
            let step = |h: Tensor, ()| (w.tanh().matmul(&h).tanh(), ());
            Scan::new()
                .length(steps)
                .apply(w.sum(0), (), step)
                .0
                .sum(..)
        }));
        group.bench_function(steps.to_string(), |b| {
            b.iter(|| gradient.apply(w.clone()).wait().unwrap())
        });
    }
}

criterion_group!(benches, launches, maps, steps, limit, reverse_scan);
criterion_main!(benches);
