//! Imported ONNX models. scripts/onnx/cases.py has the models, and ONNX Runtime gave the answers.

mod answers;
mod bad_files;
mod command_line;
mod mistakes;
mod transforms;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use traxel::onnx::Model;
use traxel::{Tensor, npy};

use crate::command::Folder;
use crate::common::assert_close;

type Arrays = BTreeMap<String, Tensor>;

fn fixture(name: &str) -> Arrays {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/train/fixtures");
    npy::load_npz(folder.join(name)).unwrap()
}

static RECORDED: LazyLock<Arrays> = LazyLock::new(|| fixture("onnx.npz"));

/// The arrays whose names start so, under the rest of their names.
fn under(arrays: &Arrays, prefix: &str) -> Arrays {
    let renamed =
        |(name, x): (&String, &Tensor)| Some((name.strip_prefix(prefix)?.into(), x.clone()));
    arrays.iter().filter_map(renamed).collect()
}

fn load(bytes: &[u8]) -> traxel::Result<Model> {
    let folder = Folder::new();
    fs::write(folder.path("model.onnx"), bytes).unwrap();
    Model::load(folder.path("model.onnx"))
}

pub struct Case {
    name: String,
    bytes: Vec<u8>,
    inputs: Arrays,
    outputs: Arrays,
}

impl Case {
    pub fn named(name: &str) -> Case {
        Case {
            name: name.into(),
            bytes: RECORDED[&format!("{name}:model")].to_bytes().unwrap(),
            inputs: under(&RECORDED, &format!("{name}:in:")),
            outputs: under(&RECORDED, &format!("{name}:out:")),
        }
    }

    /// Those whose answers are recorded.
    fn all() -> Vec<Case> {
        let names = RECORDED.keys().filter_map(|key| key.split_once(":out:"));
        let names: BTreeSet<_> = names.map(|(name, _)| name).collect();
        names.into_iter().map(Case::named).collect()
    }

    fn model(&self) -> Model {
        load(&self.bytes).unwrap()
    }

    /// With model.onnx and in.npz.
    pub fn folder(&self) -> Folder {
        let folder = Folder::new();
        fs::write(folder.path("model.onnx"), &self.bytes).unwrap();
        npy::save_npz(&self.inputs, folder.path("in.npz")).unwrap();
        folder
    }

    #[track_caller]
    fn assert_gives(&self, found: &Arrays) {
        assert!(found.keys().eq(self.outputs.keys()), "{}", self.name);
        for (name, expected) in &self.outputs {
            assert_same(&format!("{}: {name}", self.name), &found[name], expected);
        }
    }
}

/// To within 1e-5 of the largest element.
#[track_caller]
fn assert_same(what: &str, found: &Tensor, expected: &Tensor) {
    let elements = |x: &Tensor| {
        x.to_vec::<f32>()
            .unwrap_or_else(|it| panic!("{what}: {it}"))
    };
    let [values, wanted] = [found, expected].map(elements);
    assert_eq!(found.dtype(), expected.dtype(), "{what}");
    assert_eq!(found.shape(), expected.shape(), "{what}");
    let largest = wanted.iter().fold(0f32, |most, it| most.max(it.abs()));
    assert_close(what, &values, &wanted, 1e-5 * largest);
}
