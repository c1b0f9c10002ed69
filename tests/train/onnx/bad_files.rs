//! Files that are damaged, too large, or that name data elsewhere.

use std::fs;
use std::os::unix::fs::symlink;

use traxel::onnx::Model;
use traxel::{jit, random};

use super::{Case, load};
use crate::command::{Folder, assert_fails};
use crate::common::{assert_mentions, values};
use crate::fuzz::fuzz;

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn number(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn nested(field: u64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&varint(field << 3 | 2), &varint(bytes.len() as u64), bytes].concat()
}

/// A model whose only output is its only weight: so many floats, with these further fields.
fn of_one_weight(count: u64, fields: &[u8]) -> Vec<u8> {
    let tensor = [&number(1, count), &number(2, 1), &nested(8, "w"), fields].concat();
    nested(7, [nested(5, tensor), nested(12, nested(1, "w"))].concat())
}

fn external(count: u64, location: &str, offset: &str) -> Vec<u8> {
    let entry = |key, value| nested(13, [nested(1, key), nested(2, value)].concat());
    let fields = [
        number(14, 1),
        entry("location", location),
        entry("offset", offset),
    ];
    of_one_weight(count, &fields.concat())
}

fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|it| it.to_le_bytes()).collect()
}

#[test]
fn external_data_stays_inside_the_models_folder() {
    let folder = Folder::new();
    fs::create_dir_all(folder.path("model/parts")).unwrap();
    fs::write(folder.path("model/parts/data"), floats(&[1.0, 2.0, 3.0])).unwrap();
    fs::write(folder.path("private"), floats(&[7.0, 8.0, 9.0])).unwrap();
    symlink("../private", folder.path("model/link")).unwrap();
    symlink("..", folder.path("model/up")).unwrap();
    let with = |location: &str, offset| {
        fs::write(folder.path("model/m.onnx"), external(2, location, offset)).unwrap();
        Model::load(folder.path("model/m.onnx"))
    };

    assert_eq!(values(&with("parts/data", "4").unwrap()), [2.0, 3.0]);
    let absolute = folder.path("private").display().to_string();
    for location in [
        "../private",
        "parts/../../private",
        "link",
        "up/private",
        &absolute,
    ] {
        assert_mentions(
            with(location, "0").unwrap_err(),
            &["outside the model's folder"],
        );
    }
    assert_mentions(with("parts/data", "8").unwrap_err(), &["less data"]);
    assert_mentions(with("parts/data", "-1").unwrap_err(), &["no number"]);
    assert_mentions(with("parts", "0").unwrap_err(), &["is a folder"]);
    assert_mentions(with("lost", "0").unwrap_err(), &["lost", "beside it"]);
}

#[test]
fn the_hubs_cache_links_a_model_and_its_data_into_one_folder() {
    let folder = Folder::new();
    for name in ["blobs", "snapshot"] {
        fs::create_dir(folder.path(name)).unwrap();
    }
    fs::write(folder.path("blobs/1"), external(1, "data", "0")).unwrap();
    fs::write(folder.path("blobs/2"), floats(&[5.0])).unwrap();
    symlink("../blobs/1", folder.path("snapshot/m.onnx")).unwrap();
    symlink("../blobs/2", folder.path("snapshot/data")).unwrap();
    let model = Model::load(folder.path("snapshot/m.onnx")).unwrap();
    assert_eq!(values(&model), [5.0]);
}

#[test]
fn a_file_that_is_no_model_says_so() {
    let whole = Case::named("norms").bytes;
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n";
    for bytes in [
        &[][..],
        pointer,
        b"<!DOCTYPE html>",
        &whole[..whole.len() / 2],
    ] {
        assert_mentions(
            load(bytes).unwrap_err(),
            &["not a valid ONNX model", "model.onnx"],
        );
    }
}

#[test]
fn sizes_are_refused_before_they_are_allocated() {
    let claimed = of_one_weight(u32::MAX.into(), &nested(9, floats(&[1.0])));
    assert_mentions(load(&claimed).unwrap_err(), &["less data"]);

    let empty_nodes = nested(7, nested(1, "").repeat(4 << 20));
    assert_mentions(load(&empty_nodes).unwrap_err(), &["more than 256.0 MiB"]);

    let subgraph = |inner| nested(1, nested(5, nested(6, inner)));
    let deep = nested(7, (0..1000).fold(Vec::new(), |inner, _| subgraph(inner)));
    assert_mentions(load(&deep).unwrap_err(), &["nested too deeply"]);

    // These files have holes, and take no space.
    let folder = Folder::new();
    let create = |name, length| fs::File::create(folder.path(name))?.set_len(length);
    create("long.onnx", 3 << 30).unwrap();
    folder.refuses("run long.onnx", 2, &["the limit is 2 GiB"]);
    create("data", 4 << 30).unwrap();
    fs::write(folder.path("heavy.onnx"), external(1 << 30, "data", "0")).unwrap();
    let mut command = folder.command("run heavy.onnx");
    command.env("TRAXEL_MEMORY_LIMIT", "1000000000");
    assert_fails(&mut command, 1, &["need 4.0 GiB"]);
}

/// Each changed model that still loads is also traced and lowered.
#[test]
fn fuzz_models() {
    for case in Case::all() {
        let folder = case.folder();
        fuzz(&folder, "model.onnx", || {
            let Ok(model) = Model::load(folder.path("model.onnx")) else {
                return false;
            };
            let forward = jit(|()| model.forward_with_key(&case.inputs, &random::key(0)));
            forward.hlo(&()).is_ok()
        });
    }
}
