//! Layers, networks and training runs beside PyTorch's, as scripts/peers/write_torch.py recorded
//! them.

use traxel::data::{Dataset, ImageShape, Split, hub};
use traxel::layers::*;
use traxel::models::*;
use traxel::random::{self, Key};
use traxel::trainer::*;
use traxel::{DType, Tensor, concatenate, eval_shape, grad, jit, tree};

use crate::common::{
    assert_close, assert_mentions, four_devices, made_up, made_up_like, recorded, values,
};

#[track_caller]
fn check(name: &str, found: &Tensor, tolerance: f32) {
    assert_close(
        name,
        &values(found),
        &recorded(include_str!("fixtures/torch.json"), name),
        tolerance,
    );
}

fn images() -> Tensor {
    made_up("images", &[1, 3, 64, 64]) * 16.0
}

#[test]
fn attention_recurrence_and_layer_norm() {
    four_devices();
    let x = made_up("x", &[2, 3, 8]) * 2.0;
    let attention = made_up_like(|key| Attention::new(&key, 8, 2));
    check("attention", &attention.forward(&x, None), 1e-5);
    check("causal", &attention.causal(&x), 1e-5);
    let mut cache = attention.cache(2, 3, DType::F32);
    check(
        "causal",
        &concatenate(
            [0..2, 2..3].map(|at| attention.extend(&x.slice(1, at), &mut cache)),
            1,
        ),
        1e-5,
    );
    assert!(
        attention
            .extend(&x.slice(1, 0..1), &mut cache)
            .wait()
            .is_err()
    );
    check(
        "gru",
        &made_up_like(|key| Gru::new(&key, 8, 4)).step(&made_up("state", &[2, 3, 4]), &x),
        1e-5,
    );
    check(
        "layer_norm",
        &made_up_like(|_| LayerNorm::new(8)).forward(&x),
        1e-5,
    );
}

/// f32 keeps four digits of these inputs' differences. Each part is held to PyTorch's in f64, and
/// may be off by as much as PyTorch's is in f32.
#[test]
fn batch_norm_far_from_zero_with_two_derivatives() {
    four_devices();
    let mut norm = made_up_like(|_| BatchNorm::new(3).axis(1));
    let x = made_up("x", &[2, 3, 8]) * 2.0 + 1000.0;
    let before = norm.clone();
    let slope = grad(|x: Tensor| before.clone().forward(&x, Phase::Training).sin().sum(..));
    let curvature = grad(|x: Tensor| slope(x).square().sum(..));
    let parts = [
        norm.forward(&x, Phase::Training),
        slope(x.clone()),
        curvature(x),
        tree::leaves(&norm)[3].clone(),
    ];
    let torch = |name| recorded(include_str!("fixtures/torch.json"), name);
    let mut exact = &torch("batch_norm")[..];
    for (part, error) in parts.iter().zip(torch("batch_norm's error in f32")) {
        let expected = exact.split_off(..part.size()).unwrap();
        // The record has seven digits.
        assert_close("batch_norm", &values(part), expected, error + 5e-7);
    }
}

#[test]
fn dropout_keeps_the_mean_and_an_embedding_looks_up_rows() {
    four_devices();
    let dropped = |rate| {
        values(&dropout(
            &random::key(0),
            &Tensor::ones([4000], DType::F32),
            rate,
        ))
    };
    let kept = dropped(0.75)
        .into_iter()
        .filter(|&x| x != 0.0)
        .inspect(|&x| assert_eq!(x, 4.0))
        .count();
    assert!((900..1100).contains(&kept), "{kept}");
    assert_eq!([dropped(0.0), dropped(1.0)], [[1.0; 4000], [0.0; 4000]]);

    let table = tree::map(&Embedding::new(&random::key(0), 3, 2), |_| {
        Tensor::arange(6).reshape([3, 2]) * 1.0
    });
    assert_eq!(
        values(&table.forward(&vec![2, 0].into())),
        [4.0, 5.0, 0.0, 1.0]
    );
    assert_eq!(
        values(&table.attend(&vec![1f32, 10.0].into())),
        [10.0, 32.0, 54.0]
    );
}

#[test]
fn resnets_have_their_published_sizes() {
    for (options, classes, parameters) in [
        (ResNetOptions::resnet18(), 1000, 11_689_512),
        (ResNetOptions::resnet50(), 1000, 25_557_032),
        (ResNetOptions::resnet50_v1(), 1000, 25_557_032),
        (ResNetOptions::resnet50_v2(), 1000, 25_549_352),
        (ResNetOptions::wide(4, 10), 10, 36_479_194),
    ] {
        let net = eval_shape(
            |key| ResNet::new(&key, 3, classes, &options),
            random::key(0),
        )
        .unwrap();
        assert_eq!(net.parameters(), parameters);
    }
}

#[test]
fn resnet50_v1_and_v2_in_nchw() {
    four_devices();
    for (name, options) in [
        ("resnet50-v1", ResNetOptions::resnet50_v1()),
        ("resnet50-v2", ResNetOptions::resnet50_v2()),
    ] {
        let net = made_up_like(|key| ResNet::new(&key, 3, 10, &options.layout(Layout::Nchw)));
        check(
            name,
            &jit(|images| net.forward(&images)).call(images()).unwrap(),
            1e-3,
        );
    }
}

#[test]
#[ignore = "it downloads pretrained weights"]
fn pretrained_logits_in_both_dialects() {
    four_devices();
    let logits = jit(|(net, images): (ResNet, Tensor)| {
        net.forward(&Layout::Nchw.convert(&images, Layout::Nhwc))
            .slice(1, traxel::Step(.., 10))
    });
    let small = "timm/resnet18.a1_in1k";
    let large = "timm/resnet50.a1_in1k";
    for (name, same_as) in [
        (small, small),
        (large, large),
        ("microsoft/resnet-50", large),
    ] {
        let net = ResNet::load(hub::fetch(name, "model.safetensors").unwrap(), None).unwrap();
        check(same_as, &logits.call((net, images())).unwrap(), 1e-3);
    }
    let file = hub::fetch(small, "model.safetensors").unwrap();
    let error = ResNet::load(file, Some(&ResNetOptions::resnet50())).unwrap_err();
    assert_mentions(
        error,
        &["`fc.weight` is f32[512,1000] in the file, f32[2048,1000] in the model"],
    );
}

/// Four steps on the whole set, so that its order does not matter.
fn check_run<M: Classifier>(name: &str, init: impl FnOnce(Key) -> M, options: TrainOptions) {
    four_devices();
    let pixels = (0..40 * 64)
        .map(|index: usize| (index * index % 251) as u8)
        .collect();
    let split = Split::new(IMAGE, pixels, (0..10).cycle().take(40).collect()).unwrap();
    let data = Dataset::new(split.clone(), split, 10).unwrap();
    let mut trainer =
        Trainer::new(made_up_like(init), &data, &options.batch(40).epochs(4)).unwrap();
    let expected = recorded(include_str!("fixtures/torch.json"), name);
    for expected in expected.chunks(3) {
        let loss = trainer.train_epoch().unwrap().metrics.loss;
        let measured = trainer.measure().unwrap();
        let found = [
            loss,
            measured.test_bare_loss,
            measured.squares,
            measured.train_bare_loss,
        ];
        let ratios: Vec<_> = found
            .iter()
            .zip([0, 1, 2, 1])
            .map(|(&x, i)| x as f32 / expected[i])
            .collect();
        assert_close(
            &format!("{name}, step {}", measured.step),
            &ratios,
            &[1.0; 4],
            1e-4,
        );
    }
}

const IMAGE: ImageShape = ImageShape {
    height: 8,
    width: 8,
    channels: 1,
};

#[test]
fn a_wide_resnet_trains_with_each_loss_and_l2() {
    let wrn = |key| ResNet::new(&key, 1, 10, &ResNetOptions::wide(2, 1));
    let options = TrainOptions::new().learning_rate(0.2);
    check_run(
        "wrn",
        wrn,
        options
            .clone()
            .loss(Loss::CrossEntropyPerClass)
            .l2(Some(5e-4))
            .devices(&[0, 1]),
    );
    let plain = options.method(Method::Sgd).schedule(RateSchedule::Step);
    check_run("wrn-mse", wrn, plain.loss(Loss::MeanSquare).l2(Some(1e-2)));
}

#[test]
fn resnet9_with_batch_norm_trains_by_nesterov_and_adamw() {
    let net = |key| {
        ResNet9::new(
            &key,
            IMAGE,
            10,
            &ResNet9Options::new().width(2).batch_norm(true),
        )
    };
    let fast = TrainOptions::new()
        .method(Method::Nesterov)
        .schedule(RateSchedule::OneCycle);
    check_run(
        "resnet9-bn",
        net,
        fast.learning_rate(0.2).weight_decay(Some(0.05)),
    );
    check_run(
        "resnet9-adamw",
        net,
        TrainOptions::new()
            .method(Method::AdamW)
            .weight_decay(Some(0.5)),
    );
}
