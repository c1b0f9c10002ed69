//! Reading sets from paths: each layout that is recognised, and each kind of damage.

use std::fs;
use std::io::Write;
use std::path::Path;

use flate2::{Compression, write::GzEncoder};
use tempfile::{TempDir, tempdir};
use traxel_data::{Dataset, Source};

type Files = Vec<(String, Vec<u8>)>;

const TRAIN_IMAGES: &str = "train-images-idx3-ubyte";
const TRAIN_LABELS: &str = "train-labels-idx1-ubyte";
const TEST_IMAGES: &str = "t10k-images-idx3-ubyte";
const TEST_LABELS: &str = "t10k-labels-idx1-ubyte";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn idx(sizes: &[u32], elements: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let header = sizes.iter().flat_map(|size| size.to_be_bytes());
    [0, 0, 8, sizes.len() as u8]
        .into_iter()
        .chain(header)
        .chain(elements)
        .collect()
}

fn idx_files() -> Files {
    vec![
        (TRAIN_IMAGES.into(), idx(&[3, 2, 4], 0..24)),
        (TRAIN_LABELS.into(), idx(&[3], [2, 0, 1])),
        (TEST_IMAGES.into(), idx(&[1, 2, 4], 100..108)),
        (TEST_LABELS.into(), idx(&[1], [3])),
    ]
}

/// Red is the row, green is the column, and blue is 100 more than the label.
fn record(label: u8) -> Vec<u8> {
    let rows = (0..32).flat_map(|row| [row; 32]);
    let columns = (0..32).cycle().take(1024);
    [label]
        .into_iter()
        .chain(rows)
        .chain(columns)
        .chain([100 + label; 1024])
        .collect()
}

/// Out of order, as in the published archive.
fn cifar_files() -> Files {
    let batch = |n| {
        (
            format!("data_batch_{n}.bin"),
            [record(n), record(0)].concat(),
        )
    };
    [("test_batch.bin".into(), record(9))]
        .into_iter()
        .chain([4, 1, 5, 3, 2].map(batch))
        .collect()
}

fn renamed(files: Files, rename: impl Fn(&str) -> String) -> Files {
    files
        .into_iter()
        .map(|(name, bytes)| (rename(&name), bytes))
        .collect()
}

fn tar(files: Files) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive
            .append_data(&mut header, format!("batches/{name}"), &bytes[..])
            .unwrap();
    }
    archive.into_inner().unwrap()
}

fn folder(files: Files) -> TempDir {
    let folder = tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

fn load(path: &Path) -> Dataset {
    Source::Path(path.into()).load("unused".as_ref()).unwrap()
}

#[track_caller]
fn check_idx(files: Files, inner: &str) {
    let set = load(&folder(files).path().join(inner));
    assert_eq!(
        (set.train().shape().to_string(), set.classes()),
        ("2x4x1".into(), 4)
    );
    assert_eq!(set.train().images(), Vec::from_iter(0..24));
    assert_eq!(set.test().images(), Vec::from_iter(100..108));
    assert_eq!(
        (set.train().labels(), set.test().labels()),
        (&[2, 0, 1][..], &[3][..])
    );
}

#[track_caller]
fn check_cifar(files: Files, inner: &str) {
    let set = load(&folder(files).path().join(inner));
    assert_eq!(set.train().labels(), [1, 0, 2, 0, 3, 0, 4, 0, 5, 0]);
    assert_eq!((set.test().labels(), set.classes()), (&[9][..], 10));
    for split in [set.train(), set.test()] {
        for (at, pixel) in split.images().chunks(3).enumerate() {
            let blue = 100 + split.labels()[at / 1024] as u8;
            assert_eq!(pixel, [(at / 32 % 32) as u8, (at % 32) as u8, blue]);
        }
    }
}

#[track_caller]
fn check_refused(files: Files, inner: &str, parts: &[&str]) {
    let folder = folder(files);
    let error = Source::Path(folder.path().join(inner))
        .outline()
        .unwrap_err();
    assert!(error.is_bad_input(), "{error}");
    for part in parts.iter().chain(&["\n  help: "]) {
        assert!(error.to_string().contains(part), "no `{part}` in: {error}");
    }
}

/// Replaces one file of a good set, and expects an error that names it.
#[track_caller]
fn check_damage(mut files: Files, name: &str, bytes: Vec<u8>, cause: &str) {
    files.push((name.into(), bytes));
    check_refused(files, "", &[name, cause]);
}

#[test]
fn idx_is_found_however_it_is_named_and_packed() {
    check_idx(idx_files(), "");
    check_idx(idx_files(), TEST_LABELS);
    check_idx(
        renamed(idx_files(), |name| {
            name.replace("-idx", ".idx").to_uppercase()
        }),
        "",
    );
    check_idx(renamed(idx_files(), |name| format!("raw/{name}.gz")), "");
    check_idx(
        idx_files()
            .into_iter()
            .map(|(name, bytes)| (name, gzip(&bytes)))
            .collect(),
        "",
    );

    let strays = [
        "README",
        "._train-images-idx3-ubyte",
        "train-images-idx3-ubyte.gz.partial",
    ];
    check_idx(
        [
            idx_files(),
            strays.map(|name| (name.into(), vec![1])).into(),
        ]
        .concat(),
        "",
    );
}

#[test]
fn idx_images_may_have_channels() {
    let mut files = idx_files();
    files[0].1 = idx(&[3, 1, 4, 2], 0..24);
    files[2].1 = idx(&[1, 1, 4, 2], 0..8);
    assert_eq!(
        load(folder(files).path()).train().shape().to_string(),
        "1x4x2"
    );
}

#[test]
fn cifar_is_found_loose_or_archived_and_becomes_nhwc() {
    check_cifar(cifar_files(), "");
    check_cifar(cifar_files(), "data_batch_3.bin");
    let mut parent = renamed(cifar_files(), |name| format!("cifar-10-batches-bin/{name}"));
    parent.push(("cifar-10-batches-py/data_batch_1".into(), vec![0x80]));
    check_cifar(parent, "");
    check_cifar(
        vec![("cifar-10-binary.tar.gz".into(), gzip(&tar(cifar_files())))],
        "",
    );
    check_cifar(
        vec![("download".into(), gzip(&tar(cifar_files())))],
        "download",
    );
    check_cifar(vec![("c.tar".into(), tar(cifar_files()))], "c.tar");
}

#[test]
fn damaged_idx_files_are_named() {
    let check = |name, bytes, cause| check_damage(idx_files(), name, bytes, cause);
    check(
        TRAIN_IMAGES,
        idx(&[3, 2, 4], 0..20),
        "need 40 bytes, found 36",
    );
    check(
        TRAIN_IMAGES,
        idx(&[3, 2, 4], 0..25),
        "need 40 bytes, found 41",
    );
    check(
        TRAIN_IMAGES,
        gzip(&idx(&[3, 2, 4], 0..20)),
        "40 bytes once unpacked, found 36",
    );
    check(TRAIN_IMAGES, gzip(&idx(&[3, 2, 4], 0..25)), "found more");
    check(TRAIN_IMAGES, idx(&[u32::MAX; 4], []), "found 20");
    check(
        TRAIN_IMAGES,
        gzip(&idx(&[u32::MAX; 4], [])),
        "bytes of gzip",
    );
    check(TRAIN_IMAGES, idx(&[0, 2, 4], []), "is empty");
    check(TRAIN_IMAGES, idx(&[3], 0..3), "rank 1");
    check(TRAIN_IMAGES, vec![0, 0, 0x0d, 3], "type 0x0d");
    check(TRAIN_IMAGES, b"<html>".into(), "not an IDX file");
    check(TRAIN_IMAGES, vec![], "expected 16 bytes, found 0");
    check(TRAIN_LABELS, idx(&[2], 0..2), "holds 2 labels");
    check(TEST_IMAGES, idx(&[1, 4, 2], 0..8), "images of 4x2x1");
    check(TEST_LABELS, idx(&[1], [200]), "label 200 at index 0");
}

#[test]
fn an_idx_file_cut_anywhere_is_refused() {
    let plain = idx(&[3, 2, 4], 0..24);
    for whole in [gzip(&plain), plain] {
        for length in 0..whole.len() {
            check_damage(idx_files(), TRAIN_IMAGES, whole[..length].into(), "again");
        }
    }
}

#[test]
fn damaged_cifar_batches_are_named() {
    let check = |bytes, cause| check_damage(cifar_files(), "data_batch_2.bin", bytes, cause);
    check(record(1)[..3000].into(), "found 3000 bytes");
    check(vec![], "found 0 bytes");
    check([record(1), record(10)].concat(), "label 10 at index 1");
}

#[test]
fn damaged_archives_are_named() {
    let check = |bytes: &[u8], cause| {
        check_refused(
            vec![("c.tgz".into(), bytes.into())],
            "c.tgz",
            &["c.tgz", cause],
        );
    };
    let mut packed = gzip(&tar(cifar_files()));
    for length in (1..packed.len()).step_by(37) {
        check(&packed[..length], "");
    }
    check(
        &tar(cifar_files())[..1000],
        "expected 3073 bytes, found 488",
    );
    check(&tar(cifar_files()[1..].into()), "has no `test_batch.bin`");

    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    check(&packed, "checksum");

    let mut header = tar::Header::new_gnu();
    header.set_path("test_batch.bin").unwrap();
    header.set_size(3073 << 40);
    header.set_cksum();
    check(&gzip(header.as_bytes()), "ends early");
}

#[test]
fn pickled_cifar_points_to_the_binary_version() {
    let pickles = || {
        renamed(cifar_files(), |name| {
            format!("py/{}", name.replace(".bin", ""))
        })
    };
    for inner in ["", "py", "py/test_batch"] {
        check_refused(pickles(), inner, &["get the binary version"]);
    }
    check_refused(
        vec![("c.tgz".into(), gzip(&tar(pickles())))],
        "c.tgz",
        &["binary version"],
    );
}

#[test]
fn incomplete_or_unknown_paths_say_what_to_pass() {
    check_refused(
        idx_files()[..3].into(),
        "",
        &["lacks `t10k-labels-idx1-ubyte`"],
    );
    check_refused(cifar_files()[..5].into(), "", &["lacks `data_batch_2.bin`"]);
    check_refused(vec![], "", &["holds no data set", "pass a folder"]);
    check_refused(
        vec![("notes".into(), vec![1])],
        "notes",
        &["pass its folder"],
    );
    check_refused(
        vec![("notes".into(), vec![1])],
        "notes/inner",
        &["cannot be opened"],
    );
}

#[test]
fn a_file_chooses_between_two_sets() {
    let both = || [idx_files(), cifar_files()].concat();
    check_refused(
        both(),
        "",
        &["holds 2 data sets", "data_batch_1.bin", TRAIN_IMAGES],
    );
    check_idx(both(), TRAIN_IMAGES);
    check_cifar(both(), "data_batch_1.bin");
}
