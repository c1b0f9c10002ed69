//! Layers and losses on their own, against values worked out by hand.

use traxel::data::ImageShape;
use traxel::layers::{Conv, Dense, cross_entropy, cross_entropy_each, is_correct};
use traxel::models::{Classifier, ResNet9, ResNet9Options};
use traxel::{DType, Tensor, eval_shape, grad, random};

use crate::common::{assert_close, assert_mentions, four_devices, values};

#[test]
fn a_layer_reports_its_name_and_its_callers_line() {
    four_devices();
    let key = random::key(0);
    let x = Tensor::zeros([2, 8, 8, 5], DType::F32);
    let conv = Conv::new(&key, [3, 3], 3, 4);
    let dense = Dense::new(&key, 3, 4);
    let results = [conv.named("stem").forward(&x), dense.forward(&x)];
    let line = line!() - 1;
    for (result, name) in results.iter().zip(["stem", "dense"]) {
        assert_mentions(
            result.wait().unwrap_err(),
            &[&format!("{}:{line}, in {name}", file!())],
        );
    }
}

#[test]
fn a_layer_computes_in_a_float_inputs_type_and_otherwise_in_f32() {
    four_devices();
    let dense = Dense::new(&random::key(0), 3, 4);
    let of_ones = |dtype| dense.forward(&Tensor::ones([2, 3], dtype));
    assert_eq!(of_ones(DType::Bf16).dtype(), DType::Bf16);
    assert_eq!(values(&of_ones(DType::U8)), values(&of_ones(DType::F32)));
}

#[test]
fn cross_entropy_and_its_gradient() {
    four_devices();
    // The probabilities are (1/4, 3/4, 0) and (1/3, 1/3, 1/3).
    let logits = Tensor::new(
        &[0.0, 3f32.ln(), f32::NEG_INFINITY, 500.0, 500.0, 500.0],
        [2, 3],
    );
    let labels = Tensor::new(&[0, 0], [2]);
    let expected = [4f32.ln(), 3f32.ln()];
    assert_close(
        "losses",
        &values(&cross_entropy_each(&logits, &labels)),
        &expected,
        1e-6,
    );
    let gradient = grad(|logits: Tensor| cross_entropy(&logits, &labels))(logits.clone());
    let expected = [-0.375, 0.375, 0.0, -1.0 / 3.0, 1.0 / 6.0, 1.0 / 6.0];
    assert_close("gradient", &values(&gradient), &expected, 1e-6);
    assert_eq!(
        is_correct(&logits, &labels).to_vec::<bool>().unwrap(),
        [false, true]
    );
    assert_eq!(
        cross_entropy(&logits.cast(DType::F16), &labels).dtype(),
        DType::F32
    );
}

#[test]
fn bad_labels_do_not_pass_for_a_loss() {
    four_devices();
    let logits = Tensor::zeros([2, 3], DType::F32);
    let losses = values(&cross_entropy_each(&logits, &Tensor::new(&[-1, 3], [2])));
    assert!(losses.iter().all(|loss| loss.is_nan()));
    let logits = Tensor::zeros([2, 4, 3], DType::F32);
    for shape in [&[2, 4, 1][..], &[4, 2], &[2, 1], &[4], &[]] {
        let labels = Tensor::zeros(shape, DType::I32);
        for result in [
            cross_entropy(&logits, &labels),
            is_correct(&logits, &labels),
        ] {
            assert_mentions(
                result.wait().unwrap_err(),
                &["[2,4]", &format!("{}:", file!())],
            );
        }
    }
}

#[test]
fn a_resnet9_of_impossible_sizes_gives_no_logits() {
    four_devices();
    let narrow = ResNet9Options::new().width(1);
    for (side, options) in [
        (7, narrow.clone()),
        (8, narrow.clone().width(0)),
        (8, narrow.clone().pool_stride(0)),
        (8, narrow.pool_stride(3)),
    ] {
        let image = ImageShape {
            height: 32,
            width: side,
            channels: 1,
        };
        assert!(options.check(image).is_err(), "{options:?}");
        let images = Tensor::placeholder([2, 32, side, 1], DType::F32);
        let logits = |x: Tensor| ResNet9::new(&random::key(0), image, 10, &options).forward(&x);
        assert!(eval_shape(logits, images).is_err(), "{options:?}");
    }
}
