//! `traxel run`, and `traxel explain` of a model's file.

use std::collections::BTreeMap;

use traxel::{DType, Exported, Tensor, jit, npy};

use super::Case;
use crate::command::Folder;
use crate::common::{assert_mentions, values};

const RUN: &str = "run model.onnx --input in.npz";

#[test]
fn run_writes_the_outputs_by_their_names() {
    let case = Case::named("norms");
    let folder = case.folder();
    let results = folder.events(&format!("{RUN} --output out.npz --repeat 3"), "result");
    assert!(results[0]["seconds"].as_f64().unwrap() > 0.0);
    case.assert_gives(&npy::load_npz(folder.path("out.npz")).unwrap());
}

#[cfg(not(feature = "xla-rs"))]
#[test]
fn run_shares_a_batch_among_devices() {
    let case = Case::named("pools");
    let folder = case.folder();
    folder.stdout(&format!("{RUN} --output out.npz --devices 2"));
    case.assert_gives(&npy::load_npz(folder.path("out.npz")).unwrap());
}

#[test]
fn run_takes_an_exported_function() {
    let folder = Folder::new();
    let x = Tensor::from(vec![1f32, 2.0]);
    let doubled = Exported::new(&jit(|x: Tensor| (x * 2).cast(DType::Bf16)), &x).unwrap();
    doubled.save(folder.path("f")).unwrap();
    npy::save_npz(&BTreeMap::from([("x", x.clone())]), folder.path("in.npz")).unwrap();
    folder.stdout("run f --input in.npz --output out.npz");
    let outputs = npy::load_npz(folder.path("out.npz")).unwrap();
    assert_eq!(values(&outputs["output"]), [2.0, 4.0]);

    let square = jit(|x: Tensor| x.square()).name("square");
    let both = doubled.with(&square, &x).unwrap();
    both.save(folder.path("f")).unwrap();
    folder.refuses("run f --input in.npz", 2, &["main, square", "--function"]);
    folder.stdout("run f --function square --input in.npz --output out.npz");
    let outputs = npy::load_npz(folder.path("out.npz")).unwrap();
    assert_eq!(values(&outputs["output"]), [1.0, 4.0]);
    let report = &folder.events("explain f --function square", "explain")[0];
    assert_eq!(report["flops"], 2);
}

#[test]
fn run_refuses_bad_files_and_changes_none() {
    let case = Case::named("embedding");
    let folder = case.folder();
    folder.refuses("run model.onnx", 2, &["no array `ids`"]);
    folder.refuses("run lost.onnx", 2, &["cannot read `lost.onnx`"]);
    folder.refuses(
        &format!("{RUN} --output ./model.onnx"),
        2,
        &["names the model"],
    );
    folder.refuses(&format!("{RUN} --output in.npz"), 2, &["or its input"]);
    assert_eq!(folder.read("model.onnx"), case.bytes);

    let ids = BTreeMap::from([("ids", Tensor::full([1, 3], 9, DType::I64))]);
    npy::save_npz(&ids, folder.path("in.npz")).unwrap();
    folder.refuses(&format!("{RUN} --output out.npz"), 2, &["index 9", "embed"]);
    assert!(!folder.path("out.npz").exists());
    Case::named("dropout").folder().refuses(RUN, 2, &["--seed"]);
}

#[test]
fn explain_names_nodes() {
    let folder = Case::named("embedding").folder();
    let report = &folder.events("explain model.onnx --size batch=10", "explain")[0];
    assert_eq!(report["lines"][0]["location"], "project");
    // 10 by 3 rows, each times a matrix of 2 by 7.
    assert_eq!(report["lines"][0]["flops"], 10 * 3 * 2 * 7 * 2);
    let text = folder.stdout("explain model.onnx --input in.npz");
    assert_mentions(text, &["project (MatMul)", "argument.table"]);
    folder.refuses("explain model.onnx --size rows=2", 2, &["`rows`", "batch"]);
}
