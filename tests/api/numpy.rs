//! Printing and files beside NumPy's, as numpy_cases.py recorded them, and other conversions.

use crate::common::*;
use serde_json::Value;
use std::fs;
use traxel::{DType, Tensor, npy};

fn recorded() -> Value {
    include_str!("numpy.json").parse().unwrap()
}

fn bytes(hex: &Value) -> Vec<u8> {
    let hex = hex.as_str().unwrap();
    (0..hex.len())
        .step_by(2)
        .map(|i| u8::from_str_radix(&hex[i..i + 2], 16).unwrap())
        .collect()
}

#[test]
fn arrays_are_read_printed_and_written_as_numpy_does() {
    let folder = tempfile::tempdir().unwrap();
    let recorded = recorded();
    let path = folder.path().join("a.npy");
    for case in recorded["arrays"].as_array().unwrap() {
        fs::write(&path, bytes(&case["npy"])).unwrap();
        let tensor = npy::load(&path).unwrap();
        assert_eq!(tensor.to_string(), case["text"].as_str().unwrap());
        npy::save(&tensor, &path).unwrap();
        assert!(
            fs::read(&path).unwrap() == bytes(&case["npy"]),
            "{tensor:?}"
        );
    }
}

#[test]
fn debug_has_the_type_and_a_precision_rounds() {
    let x = Tensor::new(&[0.125f32, 1.0, -2.0, 3.0], [2, 2]);
    assert_eq!(
        format!("{x:.1?}"),
        "Tensor([[ 0.1,  1. ],\n        [-2. ,  3. ]], f32[2,2])"
    );
    assert_eq!(format!("{:.2}", Tensor::scalar(2.0 / 3.0)), "0.67");
}

#[test]
fn archives_in_any_order_of_axes_and_bytes() {
    start();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.npz");
    fs::write(&path, bytes(&recorded()["npz"])).unwrap();
    let arrays = npy::load_npz(&path).unwrap();
    let cube = counting(&[2, 3, 4]);
    assert_same(&arrays["columns"], &cube.cast(DType::I32));
    assert_same(&arrays["swapped"], &cube.cast(DType::F64));
    npy::save_npz(&arrays, &path).unwrap();
    assert_same(&npy::load_npz(&path).unwrap(), &arrays);
    assert_says(
        npy::save(&cube.cast(DType::Bf16), &path).unwrap_err(),
        &["no bf16", "cast"],
    );
    assert_says(
        npy::load(&path).unwrap_err(),
        &["a.npz", "not a NumPy array"],
    );
}

#[test]
fn vectors_and_ndarrays() {
    start();
    assert_same(&Tensor::from(vec![0f32, 1.0]), &counting(&[2]));
    let array = ndarray::array![[0f32, 2.0, 4.0], [1.0, 3.0, 5.0]];
    assert_same(&Tensor::from(array.t()), &counting(&[3, 2]));
    assert_eq!(
        counting(&[3, 2]).t().to_ndarray::<f32>().unwrap(),
        array.into_dyn()
    );
}
