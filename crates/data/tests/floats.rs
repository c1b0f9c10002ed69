//! The pixels of a `.npz` file: how each split is scaled, and that floats stay floats.

use std::collections::BTreeMap;
use std::fs;

use traxel_data::npy::{self, Array};
use traxel_data::{Dataset, ImageShape, Source, Split};

fn floats(values: &[f32]) -> Array {
    let bytes = values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect();
    Array {
        kind: 'f',
        width: 4,
        shape: vec![1, 1, values.len()],
        bytes,
    }
}

fn bytes(values: &[u8]) -> Array {
    Array {
        kind: 'u',
        width: 1,
        shape: vec![1, 1, values.len()],
        bytes: values.into(),
    }
}

fn load(train: Array, test: Array) -> Result<Dataset, String> {
    let label = || Array {
        shape: vec![1],
        ..bytes(&[0])
    };
    let arrays = [
        ("x_train", train),
        ("x_test", test),
        ("y_train", label()),
        ("y_test", label()),
    ];
    let arrays = BTreeMap::from(arrays.map(|(name, array)| (name.to_owned(), array)));
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.npz"), npy::archive(&arrays).unwrap()).unwrap();
    Source::Path(folder.path().into())
        .load("unused".as_ref())
        .map_err(|error| error.to_string())
}

#[test]
fn each_split_is_scaled_by_its_own_range() {
    let clean = load(bytes(&[0, 51, 255]), bytes(&[0, 51, 255])).unwrap();
    let forms = [
        bytes(&[0, 51, 255]),
        floats(&[0.0, 0.2, 1.0]),
        floats(&[-1e-8, 0.2, 1.000_000_1]),
        floats(&[0.0, 51.0, 255.000_02]),
    ];
    for (train, test) in forms.iter().flat_map(|a| forms.iter().map(move |b| (a, b))) {
        assert_eq!(
            load(train.clone(), test.clone()).unwrap(),
            clean,
            "{train:?} {test:?}"
        );
    }
}

#[test]
fn a_dark_split_is_not_taken_for_another_range_and_a_mask_is() {
    let set = load(floats(&[0.0, 1.0, 4.0]), floats(&[0.0, 1.0, 1.0])).unwrap();
    assert_eq!(
        (set.train().images(), set.test().images()),
        (&[0, 1, 4][..], &[0, 1, 1][..])
    );
    assert_eq!(
        load(floats(&[0.0, 1.0]), bytes(&[0, 1]))
            .unwrap()
            .test()
            .images(),
        [0, 255]
    );
}

#[test]
fn a_pixel_that_leaves_the_range_in_doubt_is_named() {
    for (stray, shown) in [
        (1.5, "1.5"),
        (200.0, "200"),
        (300.0, "300"),
        (f32::NAN, "NaN"),
    ] {
        let pixels = [&[0.5; 20][..], &[stray], &[0.25]].concat();
        let error = load(floats(&[0.5; 22]), floats(&pixels)).unwrap_err();
        assert!(
            error.contains(&format!("pixel {shown} in `x_test`")),
            "{error}"
        );
    }
}

#[test]
fn floats_keep_their_precision() {
    let faint = [1.0 / 1024.0, 1.0 / 2048.0];
    let set = load(floats(&faint), floats(&faint)).unwrap();
    assert_eq!(
        set.test().floats().unwrap(),
        [255.0 / 1024.0, 255.0 / 2048.0]
    );
    assert_eq!(
        set.train().channel_stats(),
        (vec![3.0 / 4096.0], vec![1.0 / 4096.0])
    );
    assert!(set.outline().has_floats);

    // Runs that began when floats were rounded have this checksum, and must still resume.
    let rounded = load(bytes(&[0, 0]), bytes(&[0, 0])).unwrap();
    assert_eq!(set.fingerprint(), rounded.fingerprint());

    let shape = ImageShape {
        height: 1,
        width: 1,
        channels: 2,
    };
    let split = Split::from_floats(shape, vec![0.25, 0.5, 1.25, 1.75], vec![0, 1]).unwrap();
    let last = split.select(&[1]);
    assert_eq!(
        (last.floats().unwrap(), last.images()),
        (&[1.25, 1.75][..], &[1, 2][..])
    );
    assert!(Split::from_floats(shape, vec![0.0, f32::INFINITY], vec![0]).is_err());
}
