//! Folders of pictures as people have them: which classes and splits each gives, or why not.
#![cfg(feature = "images")]

use std::fs;
use std::path::Path;

use image::{ImageFormat, Rgb, RgbImage};
use tempfile::{TempDir, tempdir};
use traxel_data::{Dataset, Picture, Source};

fn save(path: &Path, format: ImageFormat) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    RgbImage::from_pixel(8, 8, Rgb([200, 100, 50]))
        .save_with_format(path, format)
        .unwrap();
}

/// `a/b,c:3` is three pictures in each of `a/b` and `a/c`.
fn folder(layout: &str) -> TempDir {
    let root = tempdir().unwrap();
    for entry in layout.split(' ') {
        let (path, count) = entry.split_once(':').unwrap();
        let (parent, names) = path.rsplit_once('/').unwrap_or((".", path));
        for name in names.split(',') {
            for index in 0..count.parse::<u8>().unwrap() {
                save(
                    &root.path().join(format!("{parent}/{name}/{index}.png")),
                    ImageFormat::Png,
                );
            }
        }
    }
    root
}

fn load(root: &TempDir) -> Result<Dataset, String> {
    Source::Path(root.path().into())
        .load("unused".as_ref())
        .map_err(|error| error.to_string())
}

/// The classes, the sizes of the training, validation and test splits, and what was skipped.
fn summary(root: &TempDir) -> String {
    let set = load(root).unwrap_or_else(|error| panic!("{error}"));
    let survey = set.survey();
    let sizes = set.outline();
    let skipped = survey
        .skipped
        .iter()
        .map(|it| it.path.strip_prefix(root).unwrap());
    let skipped: String = skipped
        .map(|path| format!(" -{}", path.display()))
        .collect();
    let sizes = [
        sizes.train_examples,
        sizes.validation_examples,
        sizes.test_examples,
    ];
    format!("{} {sizes:?}{skipped}", survey.classes.join(","))
}

#[test]
fn splits_are_found_by_their_structure() {
    for (layout, expected) in [
        (
            "training_set/cat,dog:3 test_set/cat,dog:1",
            "cat,dog [6, 0, 2]",
        ),
        ("seg_train/seg_train/a,b,c:5", "a,b,c [12, 0, 3]"),
        ("archive/pets/cat,dog:5", "cat,dog [8, 0, 2]"),
        (
            "s_train/s_train/a,b:3 s_test/s_test/a,b:1 pred/pred:4",
            "a,b [6, 0, 2] -pred",
        ),
        ("train/a,b:3 eval/a,b:1", "a,b [6, 0, 2]"),
        ("TrainData/a,b:3 zurückgehalten/b:1", "a,b [6, 0, 1]"),
        ("learn/a,b:3 test2/a,b:1", "a,b [6, 0, 2]"),
        ("train/a,b:3 val/a,b:2 test/a,b:1", "a,b [6, 4, 2]"),
        ("train/a,b:3 dev/a,b:2 test/a,b:1", "a,b [6, 4, 2]"),
        ("train/a,b:3 valid/a,b:2 holdout/a,b:1", "a,b [6, 4, 2]"),
        (
            "train/a,b:3 train_more/a,b:2 test/a,b:1",
            "a,b [6, 0, 2] -train_more",
        ),
        ("train/a,b:5 test:3", "a,b [8, 0, 2] -test"),
        ("train/a,b:3 val/a/more:1", "a,b [6, 0, 1]"),
        (
            "train/a,b:3 test/a,b:1 train:1 .:1",
            "a,b [6, 0, 2] -0.png -train/0.png",
        ),
    ] {
        assert_eq!(summary(&folder(layout)), expected, "{layout}");
    }
}

#[test]
fn classes_may_have_sub_folders_and_any_name() {
    for (layout, expected) in [
        ("cat/manx,rex:1 dog/pug,lab:1", "cat,dog [2, 0, 2]"),
        ("a/images:2 b/images:2", "a,b [2, 0, 2]"),
        ("a/1/2/3/4:2 b:2", "a,b [2, 0, 2]"),
        ("train/a/2019,2020:1 train/b/2019,2020:1", "a,b [2, 0, 2]"),
        ("bus,car,train:2", "bus,car,train [3, 0, 3]"),
        ("trainers,valley:2", "trainers,valley [2, 0, 2]"),
        ("#,@,Z,y:2", "#,@,y,Z [4, 0, 4]"),
    ] {
        assert_eq!(summary(&folder(layout)), expected, "{layout}");
    }
}

#[test]
fn what_is_ambiguous_is_refused() {
    for (layout, problem) in [
        (
            "day/cat,dog:3 night/cat,dog:1",
            "`day`, `night` have the same sub-folders",
        ),
        (
            "cat/train,test:2 dog/train,test:2",
            "could be splits or classes",
        ),
        (
            "train_a/x,y:2 train_b/x,y:2 test/x,y:2",
            "could be splits or classes",
        ),
        (
            "train/a,b:2 one/a,b:2 two/a,b:2",
            "what `one`, `two` are for",
        ),
        (
            "train/steam,diesel:2 bus,car:2",
            "`train` could be a split, or a class",
        ),
        (
            "pets/cat,dog:3 figures:1",
            "`pets` could be a class, or hold the classes",
        ),
        ("training_set,test_set:3", "not sorted into classes"),
        ("train/a,b:2 test/c,d:2", "class `c` to test on"),
    ] {
        let error = load(&folder(layout)).unwrap_err();
        assert!(
            error.contains(problem) && error.contains("help: "),
            "{layout}: {error}"
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn case_tells_classes_apart_only_where_a_split_uses_it() {
    let root = folder("train/A,a,b:2 test/a:1 test/B:2");
    assert_eq!(summary(&root), "A,a,b [6, 0, 3]");
    assert_eq!(load(&root).unwrap().test().labels(), [1, 2, 2]);
    assert!(
        load(&folder("train/a,b:2 test/A,a:1"))
            .unwrap_err()
            .contains("class `A`")
    );
}

#[cfg(unix)]
#[test]
fn whatever_is_left_out_is_named() {
    let root = folder("a,b:2 a/@eaDir/0.png:1 @eaDir/a:1 .cache:1");
    let at = |name| root.path().join(name);
    fs::create_dir(at("empty")).unwrap();
    fs::write(at("a/BMI.txt"), "BMI of each").unwrap();
    fs::write(at("a/photo.HEIC"), "").unwrap();
    std::os::unix::fs::symlink("..", at("b/up")).unwrap();
    std::os::unix::fs::symlink("gone", at("b/x.png")).unwrap();
    assert_eq!(
        summary(&root),
        "a,b [2, 0, 2] -.cache -@eaDir -a/@eaDir -a/BMI.txt -a/photo.HEIC -b/up -b/x.png -empty"
    );
}

#[test]
fn every_format_is_read_under_any_name_and_refused_if_it_is_cut() {
    use ImageFormat::*;
    let root = folder("a:2");
    let files = [
        ("1.webp", WebP),
        ("2.jfif", Jpeg),
        ("3.GIF", Gif),
        ("4.bmp", Bmp),
        ("5.tif", Tiff),
        ("6.ppm", Pnm),
        ("7", Jpeg),
        ("8.jpg?width=8", WebP),
    ];
    let files = files.map(|(name, format)| (root.path().join("b").join(name), format));
    files.iter().for_each(|(path, format)| save(path, *format));
    assert_eq!(summary(&root), "a,b [7, 0, 3]");
    for (path, _) in files {
        let pixel = Picture::read(&path).unwrap().pixels()[..3].to_vec();
        assert!(
            pixel
                .iter()
                .zip([200, 100, 50])
                .all(|(a, b)| a.abs_diff(b) <= 2),
            "{path:?}"
        );
        let whole = fs::read(&path).unwrap();
        fs::write(&path, &whole[..whole.len() / 2]).unwrap();
        assert!(Picture::read(&path).unwrap_err().is_bad_input(), "{path:?}");
    }
}

#[test]
fn grey_is_pillows_and_floats_of_no_known_range_are_refused() {
    let root = folder("a:1");
    // From `Image.new("RGB", (1, 1), (200, 100, 50)).convert("L")`.
    assert_eq!(
        Picture::read(root.path().join("a/0.png"))
            .unwrap()
            .grey_pixels(),
        [124; 64]
    );
    let path = root.path().join("floats.tiff");
    image::Rgb32FImage::from_pixel(1, 1, Rgb([40.0; 3]))
        .save(&path)
        .unwrap();
    assert!(
        Picture::read(path)
            .unwrap_err()
            .to_string()
            .contains("floats")
    );
}

/// Runs that began when that split was not read have this checksum, and must still resume.
#[test]
fn a_validation_folder_is_no_part_of_the_checksum() {
    let sum = |layout| load(&folder(layout)).unwrap().fingerprint();
    assert_eq!(
        sum("train/a,b:3 val/a,b:2 test/a,b:1"),
        sum("train/a,b:3 test/a,b:1")
    );
    assert_ne!(sum("train/a,b:3 test/a,b:2"), sum("train/a,b:3 test/a,b:1"));
}
