//! An imported model under the transforms, and in training.

use traxel::layers::cross_entropy;
use traxel::onnx::Model;
use traxel::optim::{self, Optimizer};
use traxel::tree::Mask;
use traxel::{eval_shape, grad, grad_mut, jit, map, npy, stack, tree, vmap, weights};

use super::{Arrays, Case, assert_same, fixture, load, under};
use crate::command::Folder;
use crate::common::{assert_close, values};

#[test]
fn it_works_inside_jit_vmap_and_scan() {
    for name in ["attention", "indexing", "loops"] {
        let case = Case::named(name);
        let model = case.model();
        let forward = |inputs: Arrays| model.forward(&inputs);
        case.assert_gives(&jit(forward).call(case.inputs.clone()).unwrap());

        let twice = tree::map(&case.inputs, |x| stack([x, x], 0));
        for both in [vmap(forward)(twice.clone()), map(twice, forward)] {
            case.assert_gives(&tree::map(&both, |y| y.index(1)));
        }
    }
}

#[test]
fn its_shapes_are_found_with_no_data() {
    let case = Case::named("shapes");
    let model = case.model();
    let outputs = eval_shape(|inputs| model.forward(&inputs), case.inputs).unwrap();
    for (name, expected) in &case.outputs {
        assert_eq!(outputs[name].shape(), expected.shape(), "{name}");
    }
}

#[cfg(not(feature = "xla-rs"))]
#[test]
fn its_weights_and_inputs_can_be_sharded() {
    use traxel::Tensor;
    use traxel::sharding::{Mesh, device_put};

    crate::common::four_devices();
    let case = Case::named("convolutions");
    let mesh = Mesh::new([("data", 2)]).unwrap();
    let shard = |x: &Tensor| match x.dim(0) % 2 {
        0 => device_put(x, mesh.sharding("data")),
        _ => x.clone(),
    };
    let outputs = tree::map(&case.model(), shard).forward(&tree::map(&case.inputs, shard));
    assert_eq!(outputs["y0"].devices().len(), 2);
    case.assert_gives(&outputs);
}

#[test]
fn a_counted_loop_has_a_gradient() {
    // Its condition ends it after 3 of its 10 turns, so it gives x w³.
    let case = Case::named("counted_loop");
    let x = &case.inputs["x"];
    let model = case.model();
    let w = tree::leaves(&model)[0].clone();
    let gradients = grad(|model: Model| model.forward(x)["y"].sum(..))(model);
    assert_same(
        "w",
        tree::leaves(&gradients)[0],
        &(x.sum(0) * w.square() * 3),
    );
}

fn trained_names(model: &Model) -> Vec<String> {
    tree::select(model, "*").unwrap().into_keys().collect()
}

#[test]
fn statistics_and_scalars_are_not_trained() {
    let model = Case::named("norms").model();
    assert_eq!(tree::leaves(&model).len(), 5);
    assert_eq!(trained_names(&model), ["bias", "plane", "scale"]);
    assert_eq!(
        trained_names(&Case::named("elementwise").model()),
        ["slope"]
    );
}

fn exported(record: &Arrays, exporter: &str) -> Model {
    load(&record[&format!("{exporter}:model")].to_bytes().unwrap()).unwrap()
}

/// The loss before each of 20 steps.
fn fine_tune(model: &mut Model, record: &Arrays) -> Vec<f32> {
    let inputs = under(record, "in:");
    let optimizer = optim::adamw(record["rate"].item::<f64>().unwrap(), 0.1);
    let step = jit(|(mut model, mut state): (Model, _)| {
        let (loss, gradients) = grad_mut(&mut model, |model| {
            cross_entropy(&model.forward(&inputs)["logits"], &record["labels"])
        });
        optimizer.apply(&mut model, &mut state, gradients);
        ((model, state), loss)
    });
    let mut state = (model.clone(), optimizer.init(&*model));
    let losses = (0..20).map(|_| step.update(&mut state).unwrap().item().unwrap());
    let losses = losses.collect();
    *model = state.0;
    losses
}

fn assert_pytorchs_losses(model: &mut Model, record: &Arrays) {
    let expected = record["losses"].to_vec().unwrap();
    assert_close("losses", &fine_tune(model, record), &expected, 1e-4);
}

#[test]
fn fine_tuning_gives_pytorchs_losses() {
    let record = fixture("fine_tuning.npz");
    // The newer exporter says which tensors are buffers, and the older one does not.
    assert_pytorchs_losses(&mut exported(&record, "dynamo"), &record);
    let mut model = exported(&record, "script");
    model.freeze("positions").unwrap();
    assert_pytorchs_losses(&mut model, &record);
}

#[test]
#[ignore = "needs the file that scripts/onnx/write_fine_tuning.py --bert writes"]
fn bert_is_fine_tuned_to_pytorchs_losses() {
    let record = npy::load_npz(std::env::var("TRAXEL_FINE_TUNING").unwrap()).unwrap();
    for exporter in ["dynamo", "script"] {
        assert_pytorchs_losses(&mut exported(&record, exporter), &record);
    }
}

#[test]
fn weights_are_frozen_by_pytorchs_paths_and_saved_by_their_names() {
    let record = fixture("fine_tuning.npz");
    for exporter in ["dynamo", "script"] {
        let mut model = exported(&record, exporter);
        assert!(model.freeze("mixer.*").is_err());
        // Both exporters have renamed this layer's matrix.
        model.freeze(!Mask::from("mix.*")).unwrap();
        let before = model.clone();
        fine_tune(&mut model, &record);
        let pairs = tree::leaves(&before).into_iter().zip(tree::leaves(&model));
        let changed = pairs.filter(|(old, new)| values(*old) != values(*new));
        let mut sizes = Vec::from_iter(changed.map(|(old, _)| old.size()));
        sizes.sort_unstable();
        assert_eq!(sizes, [8, 64], "{exporter}");

        let folder = Folder::new();
        let path = folder.path("tuned.safetensors");
        weights::save(&model, &path).unwrap();
        assert!(weights::load_all(&path).unwrap().contains_key("mix.bias"));
        let loaded = weights::load(&exported(&record, exporter), &path).unwrap();
        assert_eq!(values(&loaded), values(&model));
    }
}
