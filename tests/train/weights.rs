//! Weight files: what is saved comes back, and what does not fit is refused in full.

use std::collections::BTreeMap;
use std::fs;

use traxel::weights::{load, save};
use traxel::{DType, ErrorKind, Tensor, tree};

use crate::command::Folder;
use crate::common::{assert_mentions, four_devices};

fn named<const N: usize>(leaves: [(&str, Tensor); N]) -> BTreeMap<String, Tensor> {
    leaves
        .into_iter()
        .map(|(name, leaf)| (name.to_owned(), leaf))
        .collect()
}

#[test]
fn every_type_comes_back() {
    four_devices();
    let folder = Folder::new();
    let counts = Tensor::arange(6).reshape([2, 3]);
    let mut saved: Vec<Tensor> = DType::ALL
        .iter()
        .filter(|&&dtype| dtype != DType::C128)
        .map(|&dtype| counts.cast(dtype))
        .collect();
    saved.extend([Tensor::scalar(f32::MAX), Tensor::zeros([0, 2], DType::F32)]);
    save(&saved, folder.path("w")).unwrap();
    let like = tree::map(&saved, |leaf| {
        Tensor::placeholder(leaf.shape().to_vec(), leaf.dtype())
    });
    for (loaded, saved) in load(&like, folder.path("w")).unwrap().iter().zip(&saved) {
        assert_eq!(loaded.to_bytes().unwrap(), saved.to_bytes().unwrap());
    }
    assert_eq!(folder.names(), ["w"]);
}

/// Only an optimiser's state is widened or dropped as it is read.
#[test]
fn a_model_with_an_optimisers_keys_must_fit_exactly() {
    four_devices();
    let folder = Folder::new();
    let zeros = |size: usize, dtype| Tensor::zeros([size], dtype);
    for (key, sibling) in [
        ("mean", "log_variance"),
        ("square", "mean"),
        ("velocity", "position"),
    ] {
        let name = format!("encoder.{key}.weight");
        let sibling = format!("encoder.{sibling}.weight");
        let model = |leaf| named([(&name, leaf), (&sibling, zeros(3, DType::F32))]);
        save(&model(zeros(3, DType::Bf16)), folder.path("w")).unwrap();
        for like in [zeros(3, DType::F32), zeros(0, DType::Bf16)] {
            let error = load(&model(like), folder.path("w")).unwrap_err();
            assert_mentions(
                error.to_string(),
                &[&format!("`{name}` is bf16[3] in the file")],
            );
        }
    }
}

#[test]
fn every_difference_is_listed() {
    four_devices();
    let folder = Folder::new();
    let zeros = |size: usize| Tensor::zeros([size, 2], DType::F32);
    let half = zeros(1).cast(DType::F16);
    let saved = named([
        ("a", zeros(1)),
        ("b", zeros(1)),
        ("c", half),
        ("d", zeros(1)),
    ]);
    save(&saved, folder.path("w")).unwrap();
    let like = named([
        ("a", zeros(1)),
        ("b", zeros(3)),
        ("c", zeros(1)),
        ("e", zeros(1)),
    ]);
    let error = load(&like, folder.path("w")).unwrap_err().to_string();
    let differences = [
        "`b` is f32[1,2] in the file, f32[3,2] in the model",
        "`c` is f16[1,2] in the file, f32[1,2] in the model",
        "`d` (f32[1,2]) is not in the model",
        "`e` (f32[1,2]) is missing from the file",
    ];
    assert_mentions(&error, &differences);
    assert!(!error.contains("`a`"), "{error}");
}

#[test]
fn a_file_cut_anywhere_or_holding_nan_is_refused() {
    four_devices();
    let folder = Folder::new();
    let weights = named([("a", Tensor::new(&[1f32, 2.0], [2]))]);
    save(&weights, folder.path("w")).unwrap();
    let whole = folder.read("w");
    let with_nan = [&whole[..whole.len() - 4], &f32::NAN.to_le_bytes()].concat();
    let cuts = (0..whole.len()).map(|length| (&whole[..length], "not a whole safetensors file"));
    for (bytes, message) in cuts.chain([(&with_nan[..], "NaN or infinity in `a`")]) {
        fs::write(folder.path("bad"), bytes).unwrap();
        let error = load(&weights, folder.path("bad")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Input);
        assert_mentions(error, &[message]);
    }
}

#[test]
fn weights_that_are_not_finite_replace_nothing() {
    four_devices();
    let folder = Folder::new();
    fs::write(folder.path("w"), "old").unwrap();
    for dtype in [DType::F16, DType::Bf16, DType::F32, DType::F64] {
        let weights = named([("a", Tensor::new(&[0.0, f32::NEG_INFINITY], [2]).cast(dtype))]);
        assert_eq!(
            save(&weights, folder.path("w")).unwrap_err().kind(),
            ErrorKind::NotFinite
        );
    }
    assert_eq!(folder.read("w"), b"old");
}

#[cfg(unix)]
#[test]
fn saving_keeps_a_link_and_the_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    four_devices();
    let folder = Folder::new();
    fs::write(folder.path("w"), "old").unwrap();
    fs::set_permissions(folder.path("w"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("w", folder.path("link")).unwrap();
    save(&named([("a", Tensor::scalar(1f32))]), folder.path("link")).unwrap();
    assert!(folder.path("link").is_symlink() && folder.read("w") != b"old");
    assert_eq!(
        folder.path("w").metadata().unwrap().permissions().mode() & 0o777,
        0o640
    );
}

#[test]
fn paths_that_collide_are_refused() {
    four_devices();
    let folder = Folder::new();
    let x = || Tensor::scalar(1f32);
    let twice = BTreeMap::from([("a.b", named([("c", x())])), ("a", named([("b.c", x())]))]);
    assert_mentions(
        save(&twice, folder.path("w")).unwrap_err(),
        &["`a.b.c` is taken twice", "rename"],
    );
    assert_mentions(
        save(&named([("__metadata__", x())]), folder.path("w")).unwrap_err(),
        &["taken"],
    );
    assert!(folder.names().is_empty());
    save(&named([("a.b.c", x())]), folder.path("w")).unwrap();
    assert_mentions(
        load(&twice, folder.path("w")).unwrap_err(),
        &["`a.b.c` is taken twice"],
    );
}
