//! Optimisers beside optax's, as scripts/peers/write_optax.py recorded them, and the other state
//! that a run carries.

use traxel::layers::{BatchNorm, Dense, Phase};
use traxel::metrics::{Mean, merge};
use traxel::models::Classifier;
use traxel::optim::*;
use traxel::trainer::{AutoL2, TrainOptions, Trainer};
use traxel::tree::Mask;
use traxel::{DType, Tensor, Tree, jit, scan, tree};

use crate::common::{assert_close, assert_mentions, digits, four_devices, mlp, recorded, values};

#[track_caller]
fn check(name: &str, optimizer: impl Optimizer + Tree) {
    fn history(optimizer: impl Optimizer, weights: Vec<Tensor>, averages: bool) -> Tensor {
        let start = (
            weights.clone(),
            optimizer.init(&weights),
            MovingAverage::new(&weights, 0.8),
        );
        let (_, history) = scan(
            start,
            Tensor::arange(8),
            |(mut weights, mut state, mut average), step| {
                let gradients = tree::map(&weights, |w| w * (w + &step).cos());
                optimizer.apply(&mut weights, &mut state, gradients);
                average.update(&weights);
                let shown = tree::ravel(&if averages {
                    average.weights(&weights)
                } else {
                    weights.clone()
                })
                .0;
                ((weights, state, average), shown)
            },
        );
        history
    }
    let mut weights: Vec<Tensor> = vec![vec![1f32, -2.0, 0.5].into(), vec![3f32].into()];
    if name == "muon" {
        let squares = Vec::from_iter((0..15).map(|it| f64::from(it * it).sin() as f32));
        weights.extend([[3, 5], [5, 3]].map(|shape| Tensor::new(&squares, shape)));
    }
    let run = jit(|(optimizer, weights)| history(optimizer, weights, name == "average"));
    let history = run.call((optimizer, weights)).unwrap();
    assert_close(
        name,
        &values(&history),
        &recorded(include_str!("fixtures/optax.json"), name),
        1e-5,
    );
}

#[test]
fn updates_match_optax() {
    four_devices();
    check("sgd", sgd(0.1));
    check("momentum", momentum(0.1, 0.9));
    check("nesterov", nesterov(Tensor::scalar(0.1f32), 0.9));
    check("adam", adam(0.1));
    check(
        "adam with options",
        (
            ScaleByAdam::new().decays(0.5, 0.8).epsilon(0.1),
            Scale::new(-0.1),
        ),
    );
    check("adamw", adamw(0.1, 0.3));
    check("clip", (Clip::new(0.7), sgd(0.1)));
    check("clip by norm", (ClipByNorm::new(2.0), sgd(0.1)));
    check("weight decay", (WeightDecay::new(0.3), momentum(0.1, 0.9)));
    check("linear", sgd(schedule::linear(0.2, 0.05, 5)));
    check("stairs", sgd(schedule::stairs(0.2, 0.5, [2, 5])));
    check("cosine", sgd(schedule::cosine(0.2, 2, 6)));
    check("one cycle", sgd(schedule::one_cycle(0.2, 2, 6)));
    check("nadam", (ScaleByAdam::new().nesterov(), sgd(0.1)));
    check("lion", lion(0.1, 0.3));
    check(
        "lion with options",
        (ScaleByLion::new().decays(0.5, 0.8), sgd(0.1)),
    );
    check(
        "masked",
        (
            ScaleByAdam::new(),
            masked("0", WeightDecay::new(0.3)),
            sgd(0.1),
        ),
    );
    check("only", only(!Mask::from("0"), adam(0.1)));
    check(
        "by path",
        ByPath::new(
            Mask::by(|_, leaf| leaf.size() == 3),
            adam(0.1),
            momentum(0.1, 0.9),
        ),
    );
    check(
        "accumulate",
        Accumulate::new(3, adamw(schedule::linear(0.2, 0.05, 2), 0.3)),
    );
    check("muon", muon(0.1, 0.3));
    check("average", sgd(0.1));
}

#[derive(Clone, Tree)]
struct Partly {
    weight: Tensor,
    #[tree(frozen)]
    table: Tensor,
    count: Tensor,
    norm: BatchNorm,
}

#[test]
fn no_optimiser_changes_or_keeps_state_for_a_leaf_that_is_not_trained() {
    fn check(optimizer: impl Optimizer) {
        let table = Tensor::full([500, 2], -0.0, DType::Bf16);
        let count = Tensor::from(vec![7; 500]);
        let model = Partly {
            weight: Tensor::ones([2, 2], DType::F32),
            table,
            count,
            norm: BatchNorm::new(2),
        };
        let run = jit(|mut model: Partly| {
            let mut state = optimizer.init(&model);
            for _ in 0..2 {
                let gradients = tree::map(&model, Tensor::ones_like);
                optimizer.apply(&mut model, &mut state, gradients);
            }
            (model, state)
        });
        let (next, state) = run.call(model.clone()).unwrap();
        let same = tree::zip(&model, &next, |a, b| {
            (a.to_bytes().unwrap() == b.to_bytes().unwrap()).into()
        });
        assert_eq!(values(&same), [0.0, 1.0, 1.0, 0.0, 0.0, 1.0, 1.0]);
        assert!(values(&state).len() < 50);
    }
    four_devices();
    check((ClipByNorm::new(1.0), adamw(0.1, 0.3)));
    check((WeightDecay::new(0.3), Clip::new(1.0), nesterov(0.1, 0.9)));
    check(Accumulate::new(2, lion(0.1, 0.3)));
    check(muon(0.1, 0.3));
}

#[test]
fn optimisers_that_differ_in_their_learning_rate_are_traced_once() {
    four_devices();
    let traces = std::cell::Cell::new(0);
    let weight = Tensor::scalar(1f32);
    let step = jit(|optimizer: (ScaleByAdam, Rate<f64>)| {
        traces.set(traces.get() + 1);
        optimizer
            .step(&weight, optimizer.init(&weight), weight.clone())
            .0
    });
    // Adam's first step is the learning rate, whatever the gradient's size.
    for rate in [0.5, 0.25, 0.125] {
        let after = step.call(adam(rate)).unwrap().item::<f64>().unwrap();
        assert!(
            (after - (1.0 - rate)).abs() < 1e-5,
            "{after} at a rate of {rate}"
        );
    }
    assert_eq!(traces.get(), 1);
}

#[test]
fn a_new_schedule_compiles_nothing_and_a_misspelt_pattern_is_an_error() {
    four_devices();
    let traces = std::cell::Cell::new(0);
    let x = vec![Tensor::scalar(1f32)];
    let step = jit(|optimizer: Rate<schedule::Curve>| {
        traces.set(traces.get() + 1);
        optimizer.step(&x, optimizer.init(&x), x.clone()).0
    });
    let after = [0.5, 0.25].map(|rate| step.call(sgd(schedule::linear(rate, 0.0, 9))).unwrap());
    assert_eq!((values(&after), traces.get()), (vec![0.5, 0.75], 1));

    let misspelt = only("*.bais", sgd(0.1));
    let after = misspelt.step(&x, misspelt.init(&x), x.clone()).0;
    assert_mentions(
        tree::wait(&after).unwrap_err(),
        &["`*.bais`", r#"["0"]"#, file!()],
    );
}

#[test]
fn the_trainer_carries_frozen_and_integer_leaves() {
    #[derive(Clone, Tree)]
    struct Tuned {
        #[tree(frozen)]
        base: Dense,
        head: Dense,
        seen: Tensor,
    }
    impl Classifier for Tuned {
        fn forward(&self, images: &Tensor) -> Tensor {
            self.head.forward(&self.base.forward(&images.flatten(1)))
        }

        fn forward_in(&mut self, images: &Tensor, _: Phase) -> Tensor {
            self.seen += 1;
            self.forward(images)
        }
    }
    let data = digits(48);
    let key = traxel::random::key(0);
    let net = Tuned {
        base: Dense::new(&key, 64, 9),
        head: Dense::new(&key, 9, 10),
        seen: Tensor::scalar(0),
    };
    assert_eq!(net.parameters(), 100);
    let options = TrainOptions::new()
        .batch(24)
        .weight_decay(Some(0.1))
        .devices(&[0, 1, 2]);
    let mut trainer = Trainer::new(net.clone(), &data, &options).unwrap();
    trainer.train_epoch().unwrap();
    let after = trainer.model().unwrap();
    assert!(values(&after.base) == values(&net.base) && values(&after.head) != values(&net.head));
    assert_eq!(
        (after.seen.dtype(), values(&after.seen)),
        (DType::I32, vec![2.0])
    );
}

#[test]
fn a_loss_scale_halves_on_overflow_and_doubles_after_a_quiet_spell() {
    four_devices();
    let gradients = Tensor::from(vec![
        1.0,
        f32::INFINITY,
        1.0,
        1.0,
        f32::NAN,
        f32::NAN,
        f32::NAN,
        1.0,
    ]);
    let (_, factors) = scan(LossScale::new(4.0, 2), gradients, |scale, gradient| {
        let scale = scale.adjust(&all_finite(&gradient));
        (scale.clone(), scale.factor().clone())
    });
    assert_eq!(values(&factors), [4.0, 2.0, 2.0, 4.0, 2.0, 1.0, 1.0, 1.0]);
}

/// These weights give finite f16 logits, but gradients that overflow at the first scale.
#[test]
fn an_f16_step_that_overflows_is_skipped_until_the_scale_has_fallen() {
    let data = digits(32);
    let factor = |name: &str| if name == "dense2.weight" { 3e4 } else { 0.01 };
    let net = tree::map_named(&mlp(&data), |name, x| x * factor(name));
    let options = TrainOptions::new().dtype(DType::F16).learning_rate(1e-9);
    let mut trainer = Trainer::new(net.clone(), &data, &options).unwrap();
    let moved =
        |_: &_| trainer.train_epoch().is_ok() && values(&trainer.model().unwrap()) != values(&net);
    assert!(matches!((0..8).find(moved), Some(1..)));
}

#[test]
fn metrics_are_carried_through_a_scan() {
    four_devices();
    let batches = Tensor::new(&[1.0, 2.0, 6.0, f32::NAN], [2, 2]);
    let (metrics, ()) = scan(<[Mean; 2]>::default(), batches, |metrics, x| {
        (
            merge(
                &metrics,
                &[Mean::of_some(&x, &x.is_finite()), Mean::of(&x.less(2))],
            ),
            (),
        )
    });
    assert_eq!(metrics.map(|mean| mean.value().unwrap()), [3.0, 0.25]);
}

/// The steps after which L2 fell, given a loss and an accuracy every ten steps, from an L2 of 1.
fn decays(delay: f64, measurements: &[(f64, f64)]) -> Vec<usize> {
    let mut rule = AutoL2::new(2.0, delay);
    let mut l2 = 1.0;
    let mut steps = Vec::new();
    for (step, &(loss, accuracy)) in (10..).step_by(10).zip(measurements) {
        let next = rule.observe(step, l2, loss, accuracy);
        assert!(next == l2 || next == l2 / 2.0);
        steps.extend((next < l2).then_some(step));
        l2 = next;
    }
    steps
}

#[test]
fn auto_l2_on_written_out_sequences() {
    let never: [usize; 0] = [];
    assert_eq!(
        decays(0.0, &[(5.0, 0.1), (4.0, 0.2), (3.0, 0.3), (2.0, 0.4)]),
        never
    );
    // One bad measurement is no stall, and two are not enough to judge by.
    assert_eq!(
        decays(
            0.0,
            &[(5.0, 0.1), (6.0, 0.0), (4.0, 0.2), (7.0, 0.1), (3.0, 0.3)]
        ),
        never
    );
    assert_eq!(decays(0.0, &[(1.0, 0.9), (2.0, 0.1)]), never);
    // The loss alone stalls, and then the accuracy alone. A tie is no better.
    assert_eq!(
        decays(0.0, &[(5.0, 0.1), (4.0, 0.2), (4.0, 0.3), (4.5, 0.4)]),
        [40]
    );
    assert_eq!(
        decays(0.0, &[(5.0, 0.5), (4.0, 0.5), (3.0, 0.4), (2.0, 0.6)]),
        [30]
    );
    // More than 30 steps must pass, then more than 60 and 120.
    assert_eq!(decays(30.0, &[(1.0, 0.5); 24]), [40, 110, 240]);
    // The accuracy of 0.9 came just before a decay, so it is not the best that later ones must
    // beat.
    assert_eq!(
        decays(
            0.0,
            &[(1.0, 0.1), (2.0, 0.9), (2.0, 0.2), (0.5, 0.3), (0.4, 0.4)]
        ),
        [30]
    );
}

/// Against the same steps on f64 weights that are rounded after each. The gradients' squares are
/// out of f16's range, and bf16 could not hold a mean that moves by a thousandth.
#[test]
fn half_weights_take_the_steps_of_exact_arithmetic() {
    fn run(optimizer: &impl Optimizer, dtype: DType, wide: bool, gradient: f64) -> Vec<f32> {
        let held = if wide { DType::F64 } else { dtype };
        let weights = Tensor::zeros([1], held);
        let gradients = Tensor::full([600, 1], gradient, dtype).cast(held);
        let start = (weights.clone(), optimizer.init(&weights));
        let (_, steps) = scan(start, gradients, |(weights, state), gradient| {
            let (step, state) = optimizer.step(&weights, state, gradient);
            ((step.zeros_like(), state), step)
        });
        assert_eq!(steps.dtype(), held);
        values(&steps.cast(DType::F32))
    }
    fn check(optimizer: impl Optimizer, gradient: f64) {
        for (dtype, rounding) in [(DType::F16, 1e-3), (DType::Bf16, 8e-3)] {
            let [found, exact] = [false, true].map(|wide| run(&optimizer, dtype, wide, gradient));
            let ratios: Vec<_> = found.iter().zip(exact).map(|(x, y)| x / y).collect();
            assert_close(
                &format!("{dtype} at {gradient}"),
                &ratios,
                &[1.0; 600],
                rounding,
            );
        }
    }
    four_devices();
    check(adam(1e-3), 1e-3);
    check(adamw(1e-3, 0.1), 1000.0);
    check(momentum(0.01, 0.999), 1.0);
    check(sgd(1e-7), 1000.0);
}

#[test]
fn adam_on_f64_weights_has_their_digits() {
    four_devices();
    let weights = Tensor::scalar(1f64);
    let adam = adam(0.1);
    let next = adam
        .step(&weights, adam.init(&weights), Tensor::scalar(0.3f64))
        .0;
    assert!((next.item::<f64>().unwrap() - (1.0 - 0.1 * 0.3 / (0.3 + 1e-8))).abs() < 1e-15);
}
