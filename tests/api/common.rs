//! Arrays to test with, and ways to compare them.

use traxel::{Config, DType, Tensor, Tree, tree};

pub const DEVICES: usize = 8;

/// Every test calls this before its first op.
pub fn start() {
    traxel::configure(Config::new().cpu_devices(DEVICES)).unwrap();
}

pub fn vector(values: &[f32]) -> Tensor {
    Tensor::new(values, [values.len()])
}

/// 0, 1, 2, ... in this shape.
pub fn counting(shape: &[usize]) -> Tensor {
    let values: Vec<f32> = (0..shape.iter().product())
        .map(|i: usize| i as f32)
        .collect();
    Tensor::new(&values, shape)
}

pub fn floats(shape: &[usize]) -> Tensor {
    Tensor::placeholder(shape, DType::F32)
}

#[track_caller]
pub fn assert_values(actual: &Tensor, expected: &[f64]) {
    let actual = actual.to_vec::<f64>().unwrap();
    let close = |(a, e): (&f64, &f64)| (a - e).abs() <= 1e-5 * (1.0 + e.abs());
    let agree = actual.len() == expected.len() && actual.iter().zip(expected).all(close);
    assert!(agree, "{actual:?} is not {expected:?}");
}

/// The same types, and the same values to rounding.
#[track_caller]
pub fn assert_same<T: Tree>(actual: &T, expected: &T) {
    let actual = tree::leaves(actual);
    let expected = tree::leaves(expected);
    assert_eq!(actual.len(), expected.len());
    for (actual, expected) in actual.into_iter().zip(expected) {
        assert_values(actual, &expected.to_vec().unwrap());
        assert_eq!(
            (actual.dtype(), &actual.shape()[..]),
            (expected.dtype(), &expected.shape()[..])
        );
    }
}

/// The error that poisoned a tree.
#[track_caller]
pub fn failure(tree: &impl Tree) -> String {
    tree::wait(tree).unwrap_err().to_string()
}

#[track_caller]
pub fn assert_says(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "no {part:?} in:\n{message}");
    }
}

/// Runs one test of this binary in a process of its own, and gives what it printed.
pub fn alone(test: &str, variables: &[(&str, &str)]) -> String {
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args([test, "--exact", "--nocapture"])
        .env(ALONE, "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|x| String::from_utf8(x).unwrap());
    assert!(
        output.status.success() && stdout.contains("1 passed"),
        "{stdout}\n{stderr}"
    );
    stdout + &stderr
}

pub const ALONE: &str = "TRAXEL_TEST_ALONE";

/// Whether this is the process that [`alone`] started.
pub fn is_alone() -> bool {
    std::env::var_os(ALONE).is_some()
}
