//! `traxel explain`, against the published sizes of ResNet-9, and the rate that `train` ends with.

use crate::command::Folder;
use crate::common::assert_mentions;
use serde_json::Value;

/// With no plugin at hand, so that nothing is compiled.
fn explain(flags: &str) -> Value {
    let folder = Folder::new();
    let mut command = folder.command(&format!("explain --json --driver plugin {flags}"));
    let output = command
        .env("TRAXEL_HOME", folder.path("home"))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert!(folder.names().is_empty(), "it downloaded something");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn near(value: &Value, expected: f64, tolerance: f64) {
    let ratio = value.as_f64().unwrap() / expected;
    assert!((ratio - 1.0).abs() < tolerance, "{value} is not {expected}");
}

#[test]
fn the_work_of_resnet9() {
    near(
        &explain("--preset dawnbench --program forward")["flops"],
        512.0 * 2.0 * 0.379e9,
        0.01,
    );
    let epoch = explain("--preset dawnbench");
    near(&epoch["flops"], 113e12, 0.01);
    assert_eq!(epoch["warnings"], Value::Array(Vec::new()));
    let lines = epoch["lines"].as_array().unwrap();
    assert_mentions(&lines[0]["location"], &["resnet9.rs:"]);
    assert_eq!(
        epoch["flops"],
        lines
            .iter()
            .map(|x| x["flops"].as_u64().unwrap())
            .sum::<u64>()
    );
}

#[test]
fn pools_of_stride_1_are_named_as_15_times_the_work() {
    for program in ["forward", "epoch"] {
        let report = explain(&format!(
            "--preset dawnbench --pool-stride 1 --program {program}"
        ));
        let warnings = report["warnings"].as_array().unwrap();
        assert_eq!(warnings.len(), 5);
        warnings[..4]
            .iter()
            .for_each(|x| assert_mentions(x, &["the pool at", "resnet9.rs:"]));
        assert_mentions(&warnings[4], &["15 times the work"]);
        if program == "forward" {
            near(&report["flops"], 512.0 * 2.0 * 5.68e9, 0.01);
        }
    }
}

#[test]
fn the_estimated_peak_is_near_xlas() {
    let flags = "--data cifar10 --limit 64 --batch 64 --width 8 --program step";
    let planned = &Folder::new().events(&format!("explain {flags}"), "explain")[0];
    let estimated = explain(flags);
    assert_eq!(
        (&planned["peak_is_estimate"], &estimated["peak_is_estimate"]),
        (&false.into(), &true.into())
    );
    near(
        &estimated["peak_bytes"],
        planned["peak_bytes"].as_f64().unwrap(),
        0.5,
    );
}

#[test]
fn train_ends_with_its_rate() {
    let stdout = Folder::new().stdout("train --model mlp --epochs 1 --json");
    let last: Value = serde_json::from_str(stdout.lines().last().unwrap()).unwrap();
    // Three products for each layer but the first, which has no input gradient; 44 steps of 32.
    let products = 2.0 * 1408.0 * (2.0 * 64.0 * 300.0 + 3.0 * (300.0 * 100.0 + 100.0 * 10.0));
    near(
        &last["gflops"],
        products / last["mean_train_seconds"].as_f64().unwrap() / 1e9,
        0.05,
    );
}
