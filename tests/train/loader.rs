//! Filling a model from another library's files, and the memory that loading and saving take.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;
use traxel::layers::{Conv, Dense};
use traxel::weights::{self, Loader, Repository};
use traxel::{DType, ErrorKind, Tensor, Tree, eval_shape, random, tree};

use crate::command::Folder;
use crate::common::{assert_mentions, four_devices, is_child, made_up_like, rerun, values};

#[derive(Clone, Debug, Tree)]
struct Net {
    conv: Conv,
    layers: Vec<Dense>,
}

/// The first matrix is converted in several blocks.
fn net(key: random::Key) -> Net {
    Net {
        conv: Conv::new(&key, [3, 2], 4, 5),
        layers: vec![Dense::new(&key, 301, 499), Dense::new(&key, 6, 6)],
    }
}

/// A folder as PyTorch would save the network, in two files.
fn saved_by_torch(net: &Net) -> Folder {
    let folder = Folder::new();
    let mut map = BTreeMap::new();
    for (file, mask) in [("a.safetensors", "conv.*"), ("b.safetensors", "layers.*")] {
        let theirs = |(path, leaf): (String, Tensor)| {
            let leaf = if leaf.rank() == 4 {
                leaf.transpose([3, 2, 0, 1])
            } else {
                leaf.t()
            };
            (
                format!("module.model.{}", path.replace("layers", "fc")),
                leaf,
            )
        };
        let mut tensors =
            BTreeMap::from_iter(tree::select(net, mask).unwrap().into_iter().map(theirs));
        tensors.insert(format!("{file}.steps"), Tensor::scalar(1));
        weights::save(&tensors, folder.path(file)).unwrap();
        map.extend(tensors.into_keys().map(|name| (name, file)));
    }
    let index = format!("\u{feff}{}\r\n", json!({ "weight_map": map }));
    fs::write(folder.path("model.safetensors.index.json"), index).unwrap();
    folder
}

fn renaming() -> Loader {
    Loader::new().rename("model.", "").rename("fc", "layers")
}

fn whole() -> Loader {
    renaming()
        .ignore("*.steps")
        .transpose("layers.*")
        .permute("conv.*", [2, 3, 1, 0])
}

#[test]
fn shards_are_renamed_transposed_and_cast() {
    four_devices();
    let like = eval_shape(net, random::key(0)).unwrap();
    let expected = made_up_like(net);
    let folder = saved_by_torch(&expected);
    assert_eq!(
        values(&whole().load(&like, folder.path("")).unwrap()),
        values(&expected)
    );
    for dtype in [DType::Bf16, DType::F16, DType::F64] {
        let loaded = whole()
            .cast("layers.*", dtype)
            .load(&like, folder.path(""))
            .unwrap();
        assert_eq!(
            [&loaded.conv.weight, &loaded.layers[0].weight].map(Tensor::dtype),
            [DType::F32, dtype]
        );
        assert_eq!(
            values(&loaded.layers),
            values(&tree::map(&expected.layers, |x| x.cast(dtype)))
        );
    }
    let mut tuned = like;
    tuned.layers[1] = Dense::new(&random::key(0), 6, 2);
    let loaded = whole()
        .keep("layers.1.*")
        .load(&tuned, folder.path(""))
        .unwrap();
    assert_eq!(
        values(&loaded.layers),
        values(&[expected.layers[0].clone(), tuned.layers[1].clone()])
    );
}

#[test]
fn what_does_not_fit_is_named() {
    four_devices();
    let mut model = made_up_like(net);
    model.layers[1].weight *= 1e6;
    let folder = saved_by_torch(&model);
    let refuses = |loader: Loader, parts: &[&str]| {
        assert_mentions(loader.load(&model, folder.path("")).unwrap_err(), parts);
    };
    refuses(
        renaming().rename("conv.bias", "conv.shift"),
        &[
            "`layers.0.weight` is f32[499,301] in the file, f32[301,499] in the model",
            "`conv.bias` (f32[5]) is missing",
            "`conv.shift` (f32[5]) is not in the model",
        ],
    );
    refuses(whole().transpose("*.wieght"), &["`*.wieght`"]);
    refuses(
        whole().permute("conv.*", [0, 0, 1, 2]),
        &["no order of axes"],
    );
    refuses(
        whole().rename("layers.1", "layers.0"),
        &["would both be `layers.0.bias`"],
    );
    refuses(
        whole().cast("*", DType::F16),
        &["`module.model.fc.1.weight`", "too large for f16"],
    );
    fs::remove_file(folder.path("b.safetensors")).unwrap();
    refuses(whole(), &["there is no", "b.safetensors"]);
    let outside = json!({ "weight_map": { "x": "../a.safetensors" } }).to_string();
    fs::write(folder.path("model.safetensors.index.json"), outside).unwrap();
    refuses(whole(), &["files beside it"]);
    fs::remove_file(folder.path("model.safetensors.index.json")).unwrap();
    refuses(whole(), &["model.safetensors`"]);
    assert_eq!(
        Repository::open(folder.path("none")).unwrap_err().kind(),
        ErrorKind::Input
    );
}

#[test]
fn rows_are_read_only_from_a_leaf_that_has_them_as_stored() {
    four_devices();
    let model = made_up_like(net);
    let folder = saved_by_torch(&model);
    let loader = whole().cast("*", DType::F64);
    let mut unread = loader.open(&model, folder.path("")).unwrap();
    let bias = model.layers[0].bias.as_ref().unwrap();
    for rows in [0..499, 17..20, 499..499] {
        let read = unread.read_rows("layers.0.bias", rows.clone()).unwrap();
        assert_eq!(read.dtype(), DType::F64);
        assert_eq!(values(&read), values(bias)[rows]);
    }
    let mut refused = |path, rows| unread.read_rows(path, rows).unwrap_err();
    assert_mentions(refused("layers.0.bias", 1..500), &["no rows 1..500"]);
    assert_mentions(refused("layers.1.weight", 0..2), &["`read` it whole"]);
    assert_mentions(refused("layers.2.bias", 0..2), &["no leaf"]);
}

/// By how many bytes `f` raises the resident memory at its peak.
fn growth<R>(f: impl FnOnce() -> R) -> (f64, R) {
    let bytes = |name: &str| {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap();
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
    };
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = bytes("VmRSS:");
    let result = f();
    (bytes("VmHWM:") - before, result)
}

/// One tensor is the whole model, which is the worst case.
#[test]
fn loading_and_saving_need_little_more_memory_than_the_weights() {
    if !is_child() {
        let test = "loader::loading_and_saving_need_little_more_memory_than_the_weights";
        let output = rerun(test).env("TRAXEL_DRIVER", "plugin").output().unwrap();
        return assert_mentions(String::from_utf8_lossy(&output.stdout), &["1 passed"]);
    }
    let folder = Folder::new();
    let size = 4000.0 * 5001.0 * 4.0;
    let on_device =
        (Tensor::iota([4000, 5001], 0, DType::F32) - Tensor::iota([5001], 0, DType::F32),);
    tree::wait(&on_device).unwrap();
    let (saving, ()) = growth(|| weights::save(&on_device, folder.path("w")).unwrap());
    let (loading, on_host) = growth(|| weights::load(&on_device, folder.path("w")).unwrap());
    let (saving_again, ()) = growth(|| weights::save(&on_host, folder.path("w")).unwrap());
    let like = (Tensor::placeholder([5001, 4000], DType::Bf16),);
    let (converting, turned) = growth(|| {
        Loader::new()
            .transpose("*")
            .load(&like, folder.path("w"))
            .unwrap()
    });
    let shares = [
        saving / size + 1.0,
        loading / size,
        saving_again / size + 1.0,
        converting / (size / 2.0),
    ];
    assert!(
        shares.iter().all(|share| (0.9..1.2).contains(share)),
        "{shares:?}"
    );
    assert_eq!(
        values(&turned.0.equal(on_device.0.t().cast(DType::Bf16)).all(..)),
        [1.0]
    );
}
