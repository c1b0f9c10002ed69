//! Layers, losses, sampling and initialisers, against what scripts/peers/write_layers.py and
//! write_initialisers.py recorded from PyTorch, transformers and JAX.

use traxel::layers::*;
use traxel::nn::Padding;
use traxel::{DType, Tensor, Tree, concatenate, grad, jit, nn, random, tree};

use crate::common::*;

#[track_caller]
fn check(name: &str, found: &impl Tree, tolerance: f32) {
    let expected = recorded(include_str!("fixtures/layers.json"), name);
    assert_close(name, &values(found), &expected, tolerance);
}

fn grouped() -> MultiHeadAttention {
    four_devices();
    made_up_like(|key| MultiHeadAttention::new(&key, 16, 4, 2))
}

fn turning() -> MultiHeadAttention {
    grouped().rotary(Rotary::new(10_000.0))
}

fn sequences() -> Tensor {
    made_up("x", &[2, 40, 16]) * 12.0
}

#[test]
fn attention_and_its_gradient_match_pytorch() {
    let (plain, turning, windowed) = (grouped(), turning(), turning().window(5));
    let context = made_up("context", &[2, 9, 16]) * 6.0;
    let real = Tensor::arange(9).less(Tensor::new(&[9, 5], [2, 1, 1, 1]));
    type Layer<'a> = &'a dyn Fn(&Tensor) -> Tensor;
    let cases: [(_, Layer); 6] = [
        ("grouped", &|x| plain.forward(x, None)),
        ("rotary causal", &|x| turning.causal(x)),
        ("window causal", &|x| windowed.causal(x)),
        ("window", &|x| windowed.forward(x, None)),
        ("cross", &|x| plain.cross(x, &context, Some(&real))),
        ("cross, few", &|x| {
            plain.cross(&x.slice(1, ..3), &context, Some(&real))
        }),
    ];
    for (name, f) in cases {
        let both = jit(|x: Tensor| {
            concatenate([f(&x), grad(|x| f(&x).sin().sum(..))(x)], 1).slice(-1, -1..)
        });
        check(name, &both.call(sequences()).unwrap(), 5e-5);
    }
}

/// As learned queries do.
#[test]
fn grouped_queries_broadcast_against_a_batch_of_contexts() {
    let layer = grouped();
    let context = made_up("context", &[2, 9, 16]) * 6.0;
    let mask = made_up("mask", &[2, 4, 1, 9]).greater(0);
    for count in [3, 40] {
        let queries = sequences().index(0).slice(0, ..count);
        let whole = layer.cross(&queries.broadcast_to([2, count, 16]), &context, Some(&mask));
        let difference = layer.cross(&queries, &context, Some(&mask)) - whole;
        assert!(
            difference.abs().max(..).item::<f32>().unwrap() < 1e-5,
            "{count}"
        );
        // One for each head of keys is not one for each head.
        let wrong = mask.slice(1, ..2);
        assert!(
            layer
                .cross(&queries, &context, Some(&wrong))
                .to_vec::<f32>()
                .is_err()
        );
    }
}

#[test]
fn a_cache_holds_rows_of_different_lengths() {
    for attention in [turning(), turning().window(5)] {
        let x = sequences();
        let lengths = Tensor::from(vec![29, 6]);
        let run = jit(|x: Tensor| {
            let mut cache = attention.cache(2, 32, DType::F32);
            let pieces =
                [0..16, 16..32].map(|piece| attention.extend(&x.slice(1, piece), &mut cache));
            cache.truncate(&lengths);
            let at =
                |x: &Tensor, step| x.index((Tensor::arange(2), &lengths + step)).expand_dims(1);
            let steps = [0, 1, 2].map(|step| attention.extend(&at(&x, step), &mut cache));
            let whole = attention.causal(&x);
            let expected = [0, 1, 2].map(|step| at(&whole, step));
            (
                (concatenate(pieces, 1), steps),
                (whole.slice(1, ..32), expected),
                cache,
            )
        });
        let (found, expected, cache) = run.call(x).unwrap();
        assert_close("steps", &values(&found), &values(&expected), 2e-5);
        assert_eq!(values(cache.filled()), [32.0, 9.0]);
    }
}

#[test]
fn the_other_layers_match_pytorch() {
    four_devices();
    let x = made_up("x", &[2, 3, 2, 8]) * 4.0;
    let run = |f: &dyn Fn(&Tensor) -> Tensor| jit(|x| f(&x)).call(x.clone()).unwrap();
    check(
        "rms_norm",
        &run(&|x| {
            RmsNorm::from_weights(made_up("weight", &[8]))
                .epsilon(0.1)
                .forward(x)
        }),
        1e-5,
    );
    let norm = made_up_like(|_| GroupNorm::new(2, 8));
    let lstm = made_up_like(|key| Lstm::new(&key, 8, 4));
    check("group_norm", &run(&|x| norm.forward(x)), 1e-5);
    let two_steps = |x: &Tensor| {
        let zeros = Tensor::zeros([2, 4], DType::F32);
        let first = lstm.step(&(zeros.clone(), zeros), &x.index((0, 0)));
        concatenate(<[_; 2]>::from(lstm.step(&first, &x.index((0, 1)))), 0)
    };
    check("lstm", &run(&two_steps), 1e-5);
    let enlarge = made_up_like(|key| ConvTranspose::new(&key, [4, 4], 8, 2).stride(2));
    check("conv_transpose", &run(&|x| enlarge.forward(x)), 1e-5);
    check(
        "conv_transpose, whole",
        &run(&|x| enlarge.clone().padding(Padding::Valid).forward(x)),
        1e-5,
    );
    let rotary = Rotary::new(10_000.0).interleaved().features(4);
    check(
        "interleaved",
        &run(&|x| rotary.forward(x, &Tensor::iota([3, 1], 0, DType::I32))),
        1e-5,
    );
}

#[test]
fn an_adapter_adds_to_a_frozen_layer_and_merges_into_it() {
    four_devices();
    let x = made_up("x", &[2, 3, 2, 8]) * 4.0;
    let mut dense = made_up_like(|key| Dense::new(&key, 8, 3));
    let before = values(&dense.forward(&x));
    dense.add_lora(&random::key(0), 2, 6.0);
    assert_eq!(values(&dense.forward(&x)), before);
    let mut dense = tree::map_named(&dense, |path, leaf| made_up(path, leaf.shape()));
    check("lora", &dense.forward(&x), 1e-5);
    assert_eq!(tree::trained(&dense), [false, false, true, true]);
    dense.merge_lora();
    check("lora", &dense.forward(&x), 1e-5);
    assert_eq!(tree::trained(&dense), [true, true]);
}

#[test]
fn cross_entropy_with_options_matches_pytorch() {
    four_devices();
    let logits = made_up("logits", &[6, 5]) * 5.0;
    let labels = Tensor::from(vec![0, 4, -100, 2, 2, -100]);
    let ignoring = CrossEntropy::new().ignore(-100);
    let weighted = ignoring.clone().weights(made_up("weight", &[5]));
    let smoothed = weighted.clone().smoothing(0.2);
    let all = jit(|logits: Tensor| {
        let none = ignoring.mean(&logits, &labels.full_like(-100));
        let unknown = CrossEntropy::new().ignore(4).mean(&logits, &labels);
        (
            [&ignoring, &weighted, &smoothed].map(|it| it.mean(&logits, &labels)),
            smoothed.each(&logits, &labels),
            [none, unknown],
        )
    });
    let (means, each, [none, unknown]) = all.call(logits).unwrap();
    ["ignored", "weighted", "smoothed"]
        .iter()
        .zip(means)
        .for_each(|(name, mean)| check(name, &mean, 1e-5));
    check("smoothed, each", &each, 1e-5);
    assert!(values(&none) == [0.0] && values(&unknown)[0].is_nan());
}

/// A share of 40,000 draws has a deviation of at most 0.0025.
#[test]
fn tokens_are_drawn_as_often_as_in_transformers() {
    four_devices();
    let plain = Sampler::new();
    let logits = made_up("logits", &[1, 12]) * 1.5;
    let shares = |sampler: Sampler| {
        let draw = jit(|key| sampler.sample(&key, &logits.broadcast_to([40_000, 12])));
        nn::one_hot(&draw.call(random::key(0)).unwrap(), 12, DType::F32).mean(0)
    };
    for (name, sampler) in [
        ("temperature", plain.temperature(0.5)),
        ("top_k", plain.top_k(3)),
        ("top_p", plain.top_p(0.6)),
        ("all three", plain.temperature(2.0).top_k(6).top_p(0.7)),
    ] {
        let found = shares(sampler);
        check(name, &found, 0.01);
        let expected = Tensor::from(recorded(include_str!("fixtures/layers.json"), name));
        assert_eq!(
            values(&found.equal(0)),
            values(&expected.equal(0)),
            "{name}"
        );
    }
    let likeliest = values(&nn::one_hot(&logits.argmax(-1), 12, DType::F32));
    for sampler in [
        plain.temperature(0.0),
        plain.temperature(1e-300),
        plain.top_k(99).top_p(1e-300),
    ] {
        assert_close("greedy", &values(&shares(sampler)), &likeliest, 1e-6);
    }
}

#[test]
fn initialisers_give_jaxs_numbers() {
    four_devices();
    type Initialiser = fn(&random::Key, Vec<usize>) -> Tensor;
    let cases: [(_, Initialiser, &[usize]); 9] = [
        ("lecun_normal", init::lecun_normal, &[2, 3, 5]),
        ("lecun_uniform", init::lecun_uniform, &[2, 3, 5]),
        ("glorot_normal", init::glorot_normal, &[2, 3, 5]),
        ("glorot_uniform", init::glorot_uniform, &[2, 3, 5]),
        ("he_normal", init::he_normal, &[2, 3, 5]),
        ("he_uniform", init::he_uniform, &[2, 3, 5]),
        ("orthogonal", init::orthogonal, &[2, 3, 4]),
        ("orthogonal", init::orthogonal, &[3, 7]),
        ("orthogonal", init::orthogonal, &[200, 200]),
    ];
    for (name, init, shape) in cases {
        let weights = jit(|key| init(&key, shape.into()))
            .call(random::key(7))
            .unwrap();
        let name = format!("{name} {shape:?}");
        let found = values(&weights);
        assert_eq!(*weights.shape(), *shape);
        let expected = recorded(include_str!("fixtures/initialisers.json"), &name);
        assert_close(
            &name,
            &found[found.len().saturating_sub(30)..],
            &expected,
            2e-5,
        );
    }
}

#[test]
fn buckets_pad_at_the_end() {
    let buckets = Buckets::doubling(2, 7);
    assert_eq!(buckets.lengths(), [2, 4, 7]);
    let (rows, lengths) = buckets.pad(&[vec![1, 2, 3], vec![]], 9).unwrap();
    assert_eq!(
        values(&(rows, lengths)),
        [1.0, 2.0, 3.0, 9.0, 9.0, 9.0, 9.0, 9.0, 3.0, 0.0]
    );
    assert_mentions(
        buckets.pad(&[[0; 8]], 0).unwrap_err(),
        &["8", "largest bucket, 7"],
    );
}

#[test]
fn mistakes_name_the_callers_line() {
    let attention = grouped();
    let key = random::key(0);
    let x = sequences();
    let cached = |batch, room| attention.extend(&x, &mut attention.cache(batch, room, DType::F32));
    let mut cache = attention.cache(2, 4, DType::F32);
    cache.truncate(&Tensor::arange(3));
    let labels = Tensor::zeros([2, 40], DType::I32);
    for (result, problem) in [
        (
            cached(2, 39),
            "40 positions do not fit a cache with room for 39",
        ),
        (cached(3, 40), "do not fit a cache of [3,2,40,4]"),
        (cache.filled().clone(), "no lengths of 2 rows"),
        (
            MultiHeadAttention::new(&key, 16, 4, 3).causal(&x),
            "do not suit 4 heads",
        ),
        (
            MultiHeadAttention::new(&key, 16, 0, 0).causal(&x),
            "do not suit 0 heads",
        ),
        (
            Attention::new(&key, 16, 3).causal(&x),
            "do not suit 3 heads",
        ),
        (attention.causal(&x.index((0, 0))), "needs positions"),
        (attention.causal(&x.slice(-1, 1..)), "15"),
        (
            attention.forward(&x, Some(&Tensor::ones([3, 3], DType::Bool))),
            "[3,3]",
        ),
        (
            Rotary::new(10.0).features(3).forward(&x, &0.into()),
            "cannot turn 3",
        ),
        (GroupNorm::new(3, 16).forward(&x), "in 3 groups"),
        (Sampler::new().top_p(0.0).sample(&key, &x), "top-p above 0"),
        (Sampler::new().temperature(f64::NAN).sample(&key, &x), "NaN"),
        (
            CrossEntropy::new()
                .weights(Tensor::arange(3))
                .mean(&x, &labels),
            "16 classes",
        ),
        (
            CrossEntropy::new().smoothing(2.0).mean(&x, &labels),
            "smoothing is 2",
        ),
        (init::he_normal(&key, [3]), "two axes"),
    ] {
        assert_mentions(result.wait().unwrap_err(), &[problem, file!()]);
    }
}

#[test]
fn a_cache_that_was_full_can_be_used_again() {
    use traxel::layers::MultiHeadAttention;
    four_devices();
    let layer = MultiHeadAttention::new(&traxel::random::key(0), 4, 2, 1);
    let x = Tensor::arange(4).cast(DType::F32).reshape([1, 1, 4]);
    let mut caches = [0, 1].map(|_| layer.cache(1, 2, DType::F32));
    let step = |caches: &mut [_; 2]| {
        caches
            .iter_mut()
            .fold(x.clone(), |x, cache| layer.extend(&x, cache))
    };
    let all = [0; 2].map(|_| values(&step(&mut caches)));
    assert_mentions(
        step(&mut caches).wait().unwrap_err(),
        &["the cache is full"],
    );
    caches
        .iter_mut()
        .for_each(|cache| cache.truncate(&Tensor::from(vec![0])));
    assert_eq!(values(&step(&mut caches)), all[0]);
}

#[test]
fn frozen_leaves_are_not_selected() {
    four_devices();
    let chosen = traxel::tree::select(&traxel::layers::BatchNorm::new(2), "*");
    assert!(chosen.unwrap().keys().eq(["bias", "weight"]));
}
