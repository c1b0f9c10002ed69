//! Weights in 8-bit floats, with each kind of scale.

use std::collections::BTreeMap;
use std::fs;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use traxel::layers::Dense;
use traxel::weights::{self, Loader};
use traxel::{DType, Tensor};

use super::{check, expected, fixture};
use crate::command::Folder;
use crate::common::{assert_mentions, four_devices, values};

fn dense(shape: &[usize]) -> Dense {
    Dense::from_weights(Tensor::placeholder(shape, DType::F32), None)
}

/// `e4m3` and `e5m2` hold every finite number of their types.
#[test]
fn weights_are_widened_and_scaled_as_in_pytorch() {
    let folder = Folder::new();
    let file = folder.path("model.safetensors");
    fs::copy(fixture("fp8"), &file).unwrap();
    let names = [
        "bare", "column", "e4m3", "e5m2", "experts", "ragged", "vector",
    ];
    let like = names.map(|name| (name, dense(expected(&format!("fp8.{name}")).shape())));
    let like = BTreeMap::from(like);

    let refused = Loader::pytorch().load(&like, &file).unwrap_err();
    assert_mentions(refused, &["no `bare.weight_scale`", "`unscaled`"]);
    assert_mentions(weights::load_all(&file).unwrap_err(), &["`Loader`"]);

    // Six rows in two blocks could be three and three, or four and two.
    let loader = Loader::pytorch().unscaled("*");
    let refused = loader.load(&like, &file).unwrap_err();
    assert_mentions(refused, &["`ragged.weight`", "weight_block_size"]);

    let config = r#"{"quantization_config": {"weight_block_size": [4, 4]}}"#;
    fs::write(folder.path("config.json"), config).unwrap();
    for (name, layer) in loader.load(&like, &file).unwrap() {
        check(&format!("fp8.{name}"), &layer.weight, 0.0);
    }
}

/// Every element is 1, so the result is its block's scale. The file is read in several parts.
#[test]
fn a_large_weight_keeps_each_scale_with_its_block() {
    four_devices();
    const ONE: u8 = 0x38;
    let [rows, columns] = [301, 701];
    let folder = Folder::new();
    let save = |byte: u8| {
        let bytes = vec![byte; rows * columns];
        let scales = Vec::from_iter((0..18u8).flat_map(|it| f32::from(it).to_le_bytes()));
        let weight = TensorView::new(Dtype::F8_E4M3, vec![rows, columns], &bytes).unwrap();
        let scales = TensorView::new(Dtype::F32, vec![3, 6], &scales).unwrap();
        let tensors = [("weight", weight), ("weight_scale_inv", scales)];
        fs::write(
            folder.path("w"),
            safetensors::serialize(tensors, None).unwrap(),
        )
        .unwrap();
    };
    save(ONE);
    let scale = |at: usize| (at / columns / 128 * 6 + at % columns / 128) as f32;
    let wanted = Vec::from_iter((0..rows * columns).map(scale));
    let like = dense(&[rows, columns]);
    let stored = Loader::new().load(&like, folder.path("w")).unwrap();
    assert_eq!(values(&stored), wanted);
    let mut unread = Loader::new().open(&like, folder.path("w")).unwrap();
    let some = unread.read_rows("weight", 100..290).unwrap();
    assert_eq!(values(&some), wanted[100 * columns..290 * columns]);
    let halved = Loader::pytorch().cast("*", DType::Bf16);
    let turned = halved.load(&dense(&[columns, rows]), folder.path("w"));
    assert_eq!(values(&turned.unwrap().weight.t()), wanted);

    save(0x7f);
    let refused = Loader::new().load(&like, folder.path("w")).unwrap_err();
    assert_mentions(refused, &["NaN", "`weight`"]);
}
