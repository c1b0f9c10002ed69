//! Splits, data sets and names, with no files. Expected figures come from NumPy and scikit-learn.

use traxel_base::Result;
use traxel_data::{Dataset, ImageShape, Source, Split};

const PIXEL: ImageShape = ImageShape {
    height: 1,
    width: 1,
    channels: 1,
};

fn split(labels: &[i32]) -> Split {
    Split::new(PIXEL, vec![7; labels.len()], labels.to_vec()).unwrap()
}

#[track_caller]
fn check_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let error = result.unwrap_err();
    assert!(
        error.is_bad_input() && error.to_string().contains(cause),
        "{error}"
    );
}

/// The sum of each value times its index, which changes if values are reordered.
fn fingerprint<T: Copy + Into<i64>>(values: &[T]) -> i64 {
    values
        .iter()
        .zip(0..)
        .map(|(&value, index)| value.into() * index)
        .sum()
}

#[test]
fn digits_match_scikit_learn() {
    let digits = Source::Digits.load("unused".as_ref()).unwrap();
    let summary = |s: &Split| (s.len(), fingerprint(s.images()), fingerprint(s.labels()));
    assert_eq!(summary(digits.train()), (1438, 20_668_893_018, 4_572_090));
    assert_eq!(summary(digits.test()), (359, 1_279_063_187, 309_001));
    assert_eq!(digits.outline(), Source::Digits.outline().unwrap());
    assert_eq!(
        digits.train().channel_stats(),
        (vec![0.019_187_87], vec![0.023_619_909])
    );
}

#[test]
fn channel_stats_match_numpy() {
    let shape = ImageShape {
        height: 2,
        width: 4,
        channels: 3,
    };
    let images = (0..120).map(|i| (i * i % 251) as u8).collect();
    let (means, deviations) = Split::new(shape, images, vec![0; 5])
        .unwrap()
        .channel_stats();
    let rounded = |values: [f64; 3]| values.map(|value| value as f32);
    assert_eq!(
        means,
        rounded([0.40588235294117647, 0.49950980392156863, 0.5025490196078433])
    );
    assert_eq!(
        deviations,
        rounded([
            0.29022389903740203,
            0.28933455516673645,
            0.27310924226100697
        ])
    );
}

#[test]
fn a_deviation_of_zero_becomes_one() {
    assert_eq!(
        split(&[0; 3]).channel_stats(),
        (vec![7.0 / 255.0], vec![1.0])
    );
    assert_eq!(split(&[]).channel_stats(), (vec![0.0], vec![1.0]));
}

#[test]
fn limit_keeps_the_first_examples_and_every_class() {
    let digits = Source::Digits.load("unused".as_ref()).unwrap();
    for (n, train, test) in [
        (0, 0, 0),
        (2, 2, 2),
        (400, 400, 359),
        (usize::MAX, 1438, 359),
    ] {
        let limited = digits.clone().limit(n);
        assert_eq!(
            limited.train().images(),
            &digits.train().images()[..train * 64]
        );
        assert_eq!(limited.test().labels(), &digits.test().labels()[..test]);
        assert_eq!(limited.classes(), 10);
        assert_eq!(limited.outline(), digits.outline().limit(n));
    }
}

#[test]
fn parts_that_do_not_fit_are_refused() {
    let tall = |height| ImageShape { height, ..PIXEL };
    check_refused(
        Split::new(tall(2), vec![0; 5], vec![0; 3]),
        "take 6 bytes, but 5",
    );
    check_refused(Split::new(tall(0), vec![], vec![0]), "shape 0x1x1");
    check_refused(
        Split::new(tall(usize::MAX), vec![], vec![0; 2]),
        "cannot have the shape",
    );

    let other = Split::new(tall(2), vec![0; 2], vec![0]).unwrap();
    check_refused(
        Dataset::new(split(&[0]), other, 1),
        "1x1x1, but test images are 2x1x1",
    );
    check_refused(
        Dataset::new(split(&[0]), split(&[]), 1),
        "the test set is empty",
    );
    check_refused(
        Dataset::new(split(&[0, 2]), split(&[0]), 2),
        "label 2 at index 1",
    );
    check_refused(
        Dataset::new(split(&[0]), split(&[-1]), 2),
        "test set has label -1",
    );
}

#[test]
fn named_sets_have_outlines_and_print_as_they_parse() {
    for (name, shape, train, test) in [
        ("cifar10", "32x32x3", 50_000, 10_000),
        ("mnist", "28x28x1", 60_000, 10_000),
        ("fashion-mnist", "28x28x1", 60_000, 10_000),
    ] {
        let Ok(source) = name.parse::<Source>();
        let outline = source.outline().unwrap();
        assert_eq!(source.to_string(), name);
        assert_eq!(outline.shape.to_string(), shape);
        assert_eq!(
            (outline.train_examples, outline.test_examples),
            (train, test)
        );
    }
    assert_eq!("./mnist".parse(), Ok(Source::Path("./mnist".into())));
}

#[test]
fn a_missing_path_lists_the_names() {
    let outline = |text: &str| text.parse::<Source>().unwrap().outline();
    check_refused(outline("CIFAR-10"), "did you mean `cifar10`?");
    check_refused(outline("fashion_mnist"), "did you mean `fashion-mnist`?");
    check_refused(
        outline("imagenet"),
        "are digits, cifar10, mnist, fashion-mnist",
    );
}
