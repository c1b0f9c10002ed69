//! Leaves that come from another leaf's tensor, from a checkpoint, or from nowhere.

use std::collections::BTreeMap;
use std::fs;

use traxel::layers::{Dense, Embedding};
use traxel::run::{self, Run};
use traxel::weights::{self, Checkpoint, Loader};
use traxel::{DType, Tensor, eval_shape, random, tree};

use crate::command::Folder;
use crate::common::{assert_mentions, four_devices, made_up, made_up_like, values};

fn dense(key: random::Key) -> Dense {
    Dense::new(&key, 3, 3)
}

#[test]
fn one_tensor_fills_two_tied_leaves() {
    four_devices();
    let folder = Folder::new();
    let file = folder.path("w");
    let table = made_up("table", &[5, 2]);
    let init = |key| {
        (
            Embedding::new(&key, 5, 2),
            Dense::new(&key, 2, 5).without_bias(),
        )
    };
    let like = eval_shape(init, random::key(0)).unwrap();
    let tied = Loader::pytorch().tie("1.weight", "0.weight");
    for name in ["0.weight", "1.weight"] {
        weights::save(&BTreeMap::from([(name.to_owned(), table.clone())]), &file).unwrap();
        let loaded = tied.load(&like, &file).unwrap();
        assert_eq!(values(&loaded), values(&[table.clone(), table.t()]));
    }
    let untied = Loader::pytorch().load(&like, &file);
    assert_mentions(untied.unwrap_err(), &["`0.weight`", "missing", "`tie`"]);
    let misspelt = Loader::pytorch().tie("1.weight", "0.wieght");
    assert_mentions(misspelt.load(&like, &file).unwrap_err(), &["`0.wieght`"]);

    let other = made_up("other", &[5, 2]);
    let both = [table.clone(), other.clone()].map(Embedding::from_weights);
    weights::save(&both, &file).unwrap();
    let loaded = tied.load(&like, &file).unwrap();
    assert_eq!(values(&loaded), values(&[table, other.t()]));
}

#[test]
fn a_model_comes_out_of_a_runs_last_checkpoint() {
    four_devices();
    let folder = Folder::new();
    let like = eval_shape(dense, random::key(0)).unwrap();
    let model = made_up_like(dense);
    let mut state = (model.clone(), model.clone());
    let mut run = Run::open(folder.path("run"), 1, &mut state).unwrap();
    while run.next(&state).unwrap().is_some() {
        state.0 = tree::map(&state.0, |leaf| leaf + 1);
    }
    let loader = Loader::new().within("0").cast("*", DType::F64);
    let loaded = loader.load(&like, folder.path("run")).unwrap();
    assert_eq!(values(&loaded), values(&state.0));
    assert_eq!(loaded.weight.dtype(), DType::F64);
    for (loader, problem) in [
        (Loader::new(), "`within`"),
        (Loader::new().within("net"), r#"["0", "1"]"#),
    ] {
        assert_mentions(
            loader.load(&like, folder.path("run")).unwrap_err(),
            &[problem],
        );
    }

    let file = run::last_checkpoint(folder.path("run")).unwrap();
    let mut bytes = fs::read(&file).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&file, bytes).unwrap();
    assert_mentions(loader.load(&like, &file).unwrap_err(), &["checksum"]);

    let fields = BTreeMap::from([("average", state.0), ("model", model.clone())]);
    Checkpoint::new(&fields, 1).unwrap().save(&file).unwrap();
    assert_eq!(
        values(&Loader::new().load(&like, &file).unwrap()),
        values(&model)
    );
    Checkpoint::new(&model, 1).unwrap().save(&file).unwrap();
    assert_eq!(
        values(&Loader::new().load(&like, &file).unwrap()),
        values(&model)
    );
}

#[test]
fn a_model_comes_out_of_an_earlier_releases_checkpoint() {
    let file = super::fixture("../checkpoint-v1");
    let mut model = BTreeMap::new();
    for (name, tensor) in weights::load_all(&file).unwrap() {
        if let Some(path) = name.strip_prefix("model.") {
            model.insert(path.to_owned(), tensor);
        }
    }
    assert!(!model.is_empty());
    let like = tree::map(&model, |x| Tensor::placeholder(x.shape(), x.dtype()));
    assert_eq!(
        values(&Loader::new().load(&like, &file).unwrap()),
        values(&model)
    );
}

#[test]
fn a_leaf_that_would_stay_a_placeholder_is_named() {
    four_devices();
    let folder = Folder::new();
    weights::save(&made_up_like(dense), folder.path("w")).unwrap();
    let like = eval_shape(dense, random::key(0)).unwrap();
    let refused = Loader::new().keep("bias").load(&like, folder.path("w"));
    assert_mentions(refused.unwrap_err(), &["`bias`", "placeholder", "`keep`"]);
}
