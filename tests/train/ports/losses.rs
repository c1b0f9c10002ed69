//! Losses and their gradients, and the errors for labels that do not suit them.

use traxel::layers::*;
use traxel::metrics::Mean;
use traxel::{DType, ErrorKind, Tensor, grad, jit, nn, vmap};

use super::{check, expected};
use crate::common::{assert_close, assert_mentions, four_devices, values};

/// The losses, and the gradient of their sum.
fn with_gradient(x: Tensor, loss: impl Fn(&Tensor) -> Tensor) -> [Tensor; 2] {
    let both = jit(|x: Tensor| [loss(&x), grad(|x: Tensor| loss(&x).sum(..))(x)]);
    both.call(x).unwrap()
}

#[test]
fn losses_and_their_gradients_match_pytorch() {
    type Loss = fn(&Tensor, &Tensor) -> Tensor;
    let losses: [(_, Loss); 3] = [
        ("binary", binary_cross_entropy),
        ("huber", |x, targets| huber_loss(x, targets, 1.5)),
        ("kl", kl_divergence),
    ];
    for (name, loss) in losses {
        let targets = expected(&format!("{name}.targets"));
        let x = expected(&format!("{name}.x"));
        let [losses, gradient] = with_gradient(x, |x| loss(x, &targets));
        check(name, &losses, 1e-6);
        check(&format!("{name}.gradient"), &gradient, 1e-6);
    }
}

#[test]
fn infinite_logits_and_targets_of_zero_give_no_nan() {
    four_devices();
    let logits = Tensor::from(vec![f32::NEG_INFINITY, f32::INFINITY]);
    let targets = Tensor::from(vec![false, true]);
    let both = with_gradient(logits, |x| binary_cross_entropy(x, &targets));
    assert_eq!(values(&both), [0.0; 4]);
    let ignored = binary_cross_entropy(&Tensor::scalar(1f32), &Tensor::scalar(-100));
    assert!(values(&ignored)[0].is_nan());

    // The teacher and the student agree, and both mask a class.
    let logits = Tensor::from(vec![f32::NEG_INFINITY, 0.0, 1.0]);
    let both = with_gradient(logits, |x| kl_divergence(x, &nn::softmax(x, -1)));
    assert_close("kl", &values(&both), &[0.0; 4], 1e-6);
}

#[test]
fn ctc_matches_pytorch() {
    let [logits, labels, frames, counts] =
        ["x", "targets", "frames", "counts"].map(|name| expected(&format!("ctc.{name}")));
    let is_frame = Tensor::arange(7).less(frames.expand_dims(-1));
    let logits = is_frame.expand_dims(-1).select(logits, f64::NAN);
    let each = |ctc: Ctc, x: &Tensor| ctc.each(x, &labels, &frames, &counts);
    let forgiving = Ctc::new().zero_infinity();

    let [losses, gradient] = with_gradient(logits.clone(), |x| each(Ctc::new(), x));
    check("ctc.gradient", &gradient, 1e-5);
    let impossible = Vec::from_iter(values(&losses).iter().map(|&it| it == f32::INFINITY));
    assert_eq!(impossible, [false, false, false, true, false, true]);

    let others = jit(|x: Tensor| {
        let mapped = vmap(|x: Tensor| each(forgiving, &x))(x.expand_dims(0).cast(DType::F64));
        let mean = forgiving.blank(3).mean(&x, &labels, &frames, &counts);
        [each(forgiving, &x), mapped.index(0), mean]
    });
    let [losses, mapped, mean] = others.call(logits).unwrap();
    check("ctc", &losses, 1e-5);
    check("ctc", &mapped, 1e-6);
    check("ctc.mean, last blank", &mean, 1e-5);
}

#[test]
fn ctc_takes_masked_classes_and_no_labels() {
    four_devices();
    let never = f32::NEG_INFINITY;
    // The only path is `1`, blank.
    let logits = Tensor::new(&[never, 0.0, 0.0, 0.0, never, never], [1, 2, 3]);
    let frames = Tensor::from(vec![2]);
    let label = Tensor::new(&[1], [1, 1]);
    let loss = |x: &Tensor| Ctc::new().each(x, &label, &frames, &Tensor::from(vec![1]));
    let wanted = [2f32.ln(), 0.0, -0.5, 0.5, 0.0, 0.0, 0.0];
    assert_close(
        "masked",
        &values(&with_gradient(logits, loss)),
        &wanted,
        1e-6,
    );

    let none = Tensor::zeros([1, 0], DType::I32);
    let loss = jit(|x: Tensor| Ctc::new().each(&x, &none, &frames, &Tensor::from(vec![0])));
    let loss = loss.call(Tensor::zeros([1, 2, 3], DType::F32)).unwrap();
    assert_close("no labels", &values(&loss), &[9f32.ln()], 1e-6);
}

#[test]
fn ctc_names_a_label_or_a_length_that_cannot_be() {
    four_devices();
    let logits = Tensor::zeros([1, 3, 4], DType::F32);
    let loss =
        |[labels, frames, counts]: [Tensor; 3]| Ctc::new().mean(&logits, &labels, &frames, &counts);
    let compiled = jit(loss);
    for ([label, frames, count], problem) in [
        ([0, 3, 1], "label 0 is the blank"),
        ([4, 3, 1], "label 4"),
        ([1, 4, 1], "logits have a length of 4"),
        ([1, 3, -1], "labels have a length of -1"),
    ] {
        let label = Tensor::new(&[label], [1, 1]);
        let arguments = [label, Tensor::from(vec![frames]), Tensor::from(vec![count])];
        let eager = loss(arguments.clone()).wait().unwrap_err();
        for error in [eager, compiled.call(arguments).unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::Check);
            assert_mentions(error, &[problem, file!()]);
        }
    }
}

#[test]
fn a_loss_reports_a_mistake_in_its_labels_itself() {
    four_devices();
    let x = Tensor::zeros([3, 3], DType::F32);
    let [vector, column] = [&[3][..], &[3, 1]].map(|shape| Tensor::zeros(shape, DType::I32));
    let frames = Tensor::zeros([3, 2, 4], DType::F32);
    let failed = x.reshape([7]);
    let mistakes = [
        (cross_entropy(&x, &x), "use `soft_cross_entropy`"),
        (cross_entropy(&x, &column), "`squeeze(-1)`"),
        (cross_entropy(&Tensor::scalar(1f32), &vector), "no axis"),
        (CrossEntropy::new().mean(&x, &column), "CrossEntropy needs"),
        (
            is_correct(&x, &column),
            "is_correct needs labels of shape [3]",
        ),
        (soft_cross_entropy(&x, &vector), "`nn::one_hot`"),
        (kl_divergence(&x, &vector), "kl_divergence needs"),
        (
            binary_cross_entropy(&vector, &column),
            "[3], but they are [3,1]",
        ),
        (huber_loss(&vector, &column, 1.0), "huber_loss needs"),
        (huber_loss(&x, &x, 0.0), "delta of 0"),
        (
            Mean::of_some(&vector, &column.equal(0)).tensor(),
            "mask of shape [3,1]",
        ),
        (
            Ctc::new().each(&x, &column, &vector, &vector),
            "CTC has logits [3,3]",
        ),
        (
            Ctc::new().each(&frames, &x, &vector, &vector),
            "integers, not f32",
        ),
        (
            Ctc::new().blank(4).mean(&frames, &column, &vector, &vector),
            "blank is 4",
        ),
    ];
    for (result, problem) in mistakes {
        assert_mentions(result.wait().unwrap_err(), &[problem, file!(), "help: "]);
    }
    for result in [
        cross_entropy(&failed, &vector),
        huber_loss(&x, &failed, 1.0),
    ] {
        assert_mentions(result.wait().unwrap_err(), &["9 elements in shape [7]"]);
    }
}
