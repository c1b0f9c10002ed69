//! Users' own data: pictures, folders of them, Keras's archives, and a validation split.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use tempfile::tempdir;
use traxel_data::npy::{self, Array};
use traxel_data::{Dataset, ImageShape, Source, Split};

fn load(path: &Path) -> Result<Dataset, String> {
    Source::Path(path.into())
        .load("unused".as_ref())
        .map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, impl ToString>, part: &str) {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(
        message.contains(part) && message.contains("help: "),
        "{message}"
    );
}

#[test]
fn a_keras_archive_with_bytes_or_floats() {
    let (folder, array) = (tempdir().unwrap(), |kind, width, shape: &[usize], bytes| {
        Array {
            kind,
            width,
            shape: shape.into(),
            bytes,
        }
    });
    let floats =
        |values: [f32; 2]| array('f', 4, &[2, 1, 1, 1], values.map(f32::to_le_bytes).concat());
    let labels = |values: [i64; 2]| array('i', 8, &[2, 1], values.map(i64::to_le_bytes).concat());
    let with = |images: Array, labels: Array| {
        let parts = [
            ("x_train", &images),
            ("X_test", &images),
            ("y_train", &labels),
            ("y_test", &labels),
        ];
        let arrays = BTreeMap::from(parts.map(|(name, array)| (name.to_owned(), array.clone())));
        fs::write(
            folder.path().join("Set.NPZ"),
            npy::archive(&arrays).unwrap(),
        )
        .unwrap();
        load(folder.path())
    };
    let set = with(array('u', 1, &[2, 1, 1], vec![51, 255]), labels([4, 0])).unwrap();
    assert_eq!(
        (set.train().images(), set.test().labels(), set.classes()),
        (&[51, 255][..], &[4, 0][..], 5)
    );
    assert_eq!(with(floats([0.2, 1.0]), labels([4, 0])).unwrap(), set);
    assert_eq!(with(floats([51.0, 255.0]), labels([4, 0])).unwrap(), set);
    assert_refused(with(floats([-0.5, 1.0]), labels([4, 0])), "pixel -0.5");
    assert_refused(with(floats([0.0, 1.0]), labels([4, -1])), "label -1");
    assert_refused(
        with(floats([0.0, 1.0]), array('u', 1, &[2, 2], vec![0, 1, 1, 0])),
        "one-hot",
    );
    assert_refused(
        with(
            array('u', 1, &[1 << 40, 28, 28], vec![0; 9]),
            labels([4, 0]),
        ),
        "too short for its shape",
    );
}

#[test]
fn a_validation_split_has_every_class_however_they_are_ordered() {
    let shape = ImageShape {
        height: 1,
        width: 1,
        channels: 1,
    };
    for label in [|row| row % 10, |row| row / 25] {
        let split = Split::new(shape, (0..250).collect(), (0..250).map(label).collect()).unwrap();
        let whole = Dataset::new(split.clone(), split, 10).unwrap();
        let set = whole.clone().hold_out(0.2).unwrap();
        assert_eq!(set.outline(), whole.outline().hold_out(0.2).unwrap());
        let held = set.validation().unwrap();
        let mut rows = [held.images(), set.train().images()].concat();
        rows.sort_unstable();
        assert!(held.len() == 50 && rows.into_iter().eq(0..250));
        assert!((0..10).all(|class| {
            (3..=7).contains(&held.labels().iter().filter(|&&it| it == class).count())
        }));
        assert_refused(whole.hold_out(0.001), "cannot hold out");
    }
}

#[cfg(feature = "images")]
mod pictures {
    use image::codecs::jpeg::JpegEncoder;
    use image::{DynamicImage, ImageBuffer, ImageEncoder, ImageFormat, Luma, Rgb, RgbImage, Rgba};
    use traxel_data::{Filter, Picture};

    use super::*;

    fn save(path: &Path, image: impl Into<DynamicImage>) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        image
            .into()
            .save_with_format(path, ImageFormat::Png)
            .unwrap();
    }

    #[test]
    fn grey_deep_and_transparent_pixels() {
        let folder = tempdir().unwrap();
        let path = &folder.path().join("a");
        for (image, expected) in [
            (
                DynamicImage::from(ImageBuffer::from_pixel(1, 1, Luma([7u8]))),
                [7, 7, 7],
            ),
            (
                ImageBuffer::from_pixel(1, 1, Luma([257u16 * 200])).into(),
                [200; 3],
            ),
            (
                ImageBuffer::from_pixel(1, 1, Rgba([0u8, 100, 255, 51])).into(),
                [204, 224, 255],
            ),
            (
                ImageBuffer::from_pixel(1, 1, Rgba([0u16, 0, 0, 0])).into(),
                [255; 3],
            ),
        ] {
            save(path, image);
            assert_eq!(Picture::read(path).unwrap().pixels(), expected);
        }
    }

    #[test]
    fn a_jpeg_is_turned_as_its_exif_says_and_refused_if_it_is_cut() {
        let folder = tempdir().unwrap();
        let mut file = Vec::new();
        let path = &folder.path().join("a");
        let left_is_white =
            RgbImage::from_fn(32, 16, |x, _| Rgb([if x < 16 { 255 } else { 0 }; 3]));
        let mut encoder = JpegEncoder::new(&mut file);
        // One entry: orientation 6, which is a quarter turn clockwise.
        encoder
            .set_exif_metadata(
                b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".into(),
            )
            .unwrap();
        encoder.encode_image(&left_is_white).unwrap();
        fs::write(path, &file).unwrap();
        let picture = Picture::read(path).unwrap();
        assert_eq!(
            picture.shape(),
            ImageShape {
                height: 32,
                width: 16,
                channels: 3
            }
        );
        assert!(picture.pixels()[15 * 3] > 250 && picture.pixels()[31 * 16 * 3] < 5);
        fs::write(path, &file[..file.len() - 9]).unwrap();
        assert_refused(Picture::read(path), "cut short");
    }

    #[test]
    fn the_middle_of_a_long_strip() {
        let folder = tempdir().unwrap();
        let path = &folder.path().join("a");
        save(
            path,
            ImageBuffer::from_fn(60_000, 1, |x, _| {
                Luma([u8::from(x.abs_diff(30_000) < 3) * 9])
            }),
        );
        assert_eq!(
            Picture::read(path)
                .unwrap()
                .fit([64, 64], [2, 2], Filter::Bicubic)
                .pixels(),
            [9; 12]
        );
    }

    #[test]
    fn a_folder_for_each_class_with_strays_and_any_case() {
        let folder = tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        let grey = |side, value: u8| ImageBuffer::from_pixel(side, 4, Luma([value]));
        for (name, value) in [
            ("Dog/1.PNG", 10),
            ("Dog/2.jpeg", 20),
            ("cat/1.png", 30),
            ("cat/2.png", 40),
            ("cat/more/3.png", 50),
        ] {
            save(&at(&format!("Train/{name}")), grey(6, value));
        }
        for stray in [
            "Train/cat/Thumbs.db",
            "Train/cat/._1.png",
            "Train/README",
            ".DS_Store",
        ] {
            fs::write(at(stray), "stray").unwrap();
        }
        save(&at("Train/.ipynb_checkpoints/1.png"), grey(6, 0));
        let firsts = |split: &Split| {
            (
                split
                    .images()
                    .iter()
                    .step_by(split.images().len() / split.len())
                    .copied()
                    .collect::<Vec<_>>(),
                split.labels().to_vec(),
            )
        };
        let set = load(&at("Train")).unwrap();
        assert_eq!(
            set.train().shape(),
            ImageShape {
                height: 4,
                width: 6,
                channels: 1
            }
        );
        assert_eq!(
            [firsts(set.train()), firsts(set.test())],
            [
                (vec![30, 10, 50], vec![0, 1, 0]),
                (vec![40, 20], vec![0, 1])
            ]
        );

        save(&at("test/unlabelled.png"), grey(6, 0));
        save(
            &at("VAL/DOG/1.png"),
            RgbImage::from_pixel(9, 9, Rgb([1, 2, 3])),
        );
        let set = load(folder.path()).unwrap();
        assert_eq!(
            (
                set.train().len(),
                set.train().shape().channels,
                firsts(set.test())
            ),
            (5, 3, (vec![1], vec![1]))
        );
        save(&at("VAL/bird/1.png"), grey(6, 0));
        assert_refused(load(folder.path()), "`bird`");
        fs::write(at("Train/cat/4.png"), "broken").unwrap();
        assert_refused(load(&at("Train")), "4.png");
        fs::create_dir(at("Train/fish")).unwrap();
        fs::write(at("Train/fish/1.heic"), "").unwrap();
        assert_refused(load(&at("Train")), "fish` has images, but no PNG");
        ["train", "test"]
            .into_iter()
            .for_each(|name| save(&at(&format!("flat/{name}/1.png")), grey(6, 0)));
        assert_refused(load(&at("flat")), "not sorted into classes");
    }
}
