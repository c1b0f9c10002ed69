//! Small models and data for the tests of the library, and comparisons of their results.

use std::sync::Once;

use traxel::data::{Dataset, Source};
use traxel::models::{Mlp, ResNet9, ResNet9Options};
use traxel::random::{self, Key};
use traxel::{Config, Tree, eval_shape, jit, tree};

pub use crate::made_up::made_up;

/// Every test calls this before it uses a tensor: the number of devices is set once a process.
pub fn four_devices() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| traxel::configure(Config::new().cpu_devices(4)).unwrap());
}

pub fn digits(limit: usize) -> Dataset {
    four_devices();
    Source::Digits.load("unused".as_ref()).unwrap().limit(limit)
}

pub fn resnet9(data: &Dataset, width: usize) -> ResNet9 {
    let image = data.train().shape();
    let size = ResNet9Options::new().width(width);
    jit(move |key: Key| ResNet9::new(&key, image, 10, &size))
        .call(random::key(1))
        .unwrap()
}

pub fn mlp(data: &Dataset) -> Mlp {
    Mlp::new(&random::key(1), data.train().shape(), 10)
}

pub fn values<T: Tree>(weights: &T) -> Vec<f32> {
    tree::leaves(weights)
        .iter()
        .flat_map(|leaf| leaf.to_vec::<f32>().unwrap())
        .collect()
}

#[track_caller]
pub fn assert_close(what: &str, found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= tolerance,
            "{what}[{index}]: {found}, not {expected}"
        );
    }
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

/// One entry of a file of recorded results.
pub fn recorded(json: &str, name: &str) -> Vec<f32> {
    serde_json::from_value(json.parse::<serde_json::Value>().unwrap()[name].take()).unwrap()
}

/// What `init` makes, with every leaf made up.
pub fn made_up_like<T: Tree>(init: impl FnOnce(Key) -> T) -> T {
    tree::map_named(&eval_shape(init, random::key(0)).unwrap(), |name, leaf| {
        made_up(name, leaf.shape())
    })
}

const CHILD: &str = "TRAXEL_TEST_CHILD";

/// The command that runs one test of this binary in a process of its own.
pub fn rerun(test: &str) -> std::process::Command {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command
        .args([test, "--exact", "--nocapture"])
        .env(CHILD, "1");
    command
}

/// Whether this is such a process.
pub fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}
