//! Layers in PyTorch's layouts, which their shapes alone do not tell from traxel's.

use std::collections::BTreeMap;

use traxel::layers::{
    Attention, BatchNorm, Conv, ConvTranspose, Dense, Embedding, Gru, LayerNorm, Lstm,
};
use traxel::nn::Padding;
use traxel::random::{self, Key};
use traxel::weights::{self, Loader};
use traxel::{DType, Tensor, Tree, eval_shape, jit, scan, tree};

use super::{check, expected, fixture};
use crate::command::Folder;
use crate::common::{assert_mentions, four_devices, made_up, made_up_like, values};

#[derive(Clone, Debug, Tree)]
struct Model {
    embed: Embedding,
    /// Three layers, stacked.
    blocks: Dense,
    norm: LayerNorm<()>,
    lstm: [Lstm; 2],
    gru: Gru,
    batch_norm: BatchNorm,
    head: Dense,
    convs: [Conv; 4],
    ups: [ConvTranspose; 3],
}

fn model(key: Key) -> Model {
    Model {
        embed: Embedding::new(&key, 4, 4),
        blocks: tree::stack(&vec![Dense::new(&key, 4, 4); 3]).unwrap(),
        norm: LayerNorm::new(4).without_bias(),
        lstm: [Lstm::new(&key, 4, 1), Lstm::new(&key, 1, 1)],
        gru: Gru::new(&key, 4, 2),
        batch_norm: BatchNorm::new(4),
        head: Dense::new(&key, 4, 4).without_bias(),
        convs: [
            Conv::grouped(&key, [3], 4, 6, 2).stride(2).dilation(2),
            Conv::new(&key, [3, 3], 3, 3),
            Conv::grouped(&key, [3, 2], 4, 4, 4)
                .stride([2, 1])
                .dilation([1, 2])
                .padding(Padding::Valid),
            Conv::grouped(&key, [2, 3, 1], 2, 4, 2).dilation([3, 1, 1]),
        ],
        ups: [
            ConvTranspose::grouped(&key, [3], 4, 6, 2)
                .stride(2)
                .dilation(2)
                .padding(Padding::Explicit(vec![(1, 0)])),
            ConvTranspose::new(&key, [2, 2], 2, 2).stride(2),
            ConvTranspose::grouped(&key, [2, 3, 1], 6, 3, 3).stride([2, 1, 1]),
        ],
    }
}

fn outputs(model: Model) -> BTreeMap<String, Tensor> {
    let x = model.embed.forward(&Tensor::from(vec![2, 0, 3]));
    let (x, ()) = scan(x, model.blocks, |x, block| (block.forward(&x), ()));
    let x = model.norm.forward(&x);
    let zero = Tensor::zeros([1], DType::F32);
    let mut states = [(); 2].map(|()| (zero.clone(), zero.clone()));
    for row in x.unstack(0) {
        states[0] = model.lstm[0].step(&states[0], &row);
        states[1] = model.lstm[1].step(&states[1], &states[0].0);
    }
    let mut outputs = BTreeMap::new();
    outputs.insert("head".into(), model.head.forward(&x));
    outputs.insert("lstm".into(), states[1].0.clone());
    let state = Tensor::zeros([3, 2], DType::F32);
    outputs.insert("gru".into(), model.gru.step(&state, &x));
    for (index, conv) in model.convs.iter().enumerate() {
        let x = expected(&format!("convs.{index}.x"));
        outputs.insert(format!("convs.{index}"), conv.forward(&x));
    }
    for (index, up) in model.ups.iter().enumerate() {
        let x = expected(&format!("ups.{index}.x"));
        outputs.insert(format!("ups.{index}"), up.forward(&x));
    }
    outputs
}

#[test]
fn one_call_loads_every_layer_and_each_agrees_with_pytorch() {
    let file = fixture("layers");
    let like = eval_shape(model, random::key(0)).unwrap();
    let loaded = Loader::pytorch().load(&like, &file).unwrap();
    for (name, output) in jit(outputs).call(loaded).unwrap() {
        check(&name, &output, 1e-5);
    }
    let mut deeper = like;
    deeper.blocks.weight = Tensor::placeholder([4, 4, 4], DType::F32);
    assert_mentions(
        Loader::pytorch().load(&deeper, &file).unwrap_err(),
        &["`blocks.3.weight` (f32[4,4]) is missing"],
    );
}

/// The matrices are read in several blocks of rows, and their last tiles are not full.
#[test]
fn stacked_layers_keep_their_leading_axis() {
    four_devices();
    let stacked = made_up_like(|key| {
        let layers = (Dense::new(&key, 517, 261), Conv::new(&key, [2], 2, 2));
        tree::stack(&[layers.clone(), layers]).unwrap()
    });
    let mut theirs = stacked.clone();
    theirs.0.weight = stacked.0.weight.transpose([0, 2, 1]);
    theirs.1.weight = stacked.1.weight.transpose([0, 3, 2, 1]);
    let folder = Folder::new();
    weights::save(&theirs, folder.path("w")).unwrap();
    let loaded = Loader::pytorch().load(&stacked, folder.path("w")).unwrap();
    assert_eq!(values(&loaded), values(&stacked));
}

#[test]
fn the_layout_of_a_square_weight_is_never_guessed() {
    four_devices();
    let folder = Folder::new();
    let file = folder.path("w");
    let square = made_up_like(|key| vec![Dense::new(&key, 3, 3)]);
    weights::save_with_metadata(&square, &file, "format", "pt").unwrap();
    for refused in [
        Loader::new().load(&square, &file),
        weights::load(&square, &file),
    ] {
        let parts = ["`0.weight`", "PyTorch wrote", "`Loader::pytorch()`"];
        assert_mentions(refused.unwrap_err(), &parts);
    }
    for loader in [Loader::new(), Loader::pytorch()] {
        let loaded = loader.as_stored("0.*").load(&square, &file).unwrap();
        assert_eq!(values(&loaded), values(&square));
    }

    // As in GPT-2, `qkv` shows by its shape how the square `output` beside it is stored.
    let attention = made_up_like(|key| vec![Attention::new(&key, 4, 2)]);
    weights::save_with_metadata(&attention, &file, "format", "pt").unwrap();
    let loaded = Loader::new().load(&attention, &file).unwrap();
    assert_eq!(values(&loaded), values(&attention));
    // It shows nothing about a layer elsewhere.
    let with_head = (attention.clone(), square);
    weights::save_with_metadata(&with_head, &file, "format", "pt").unwrap();
    let refused = Loader::new().load(&with_head, &file).unwrap_err();
    assert_mentions(refused, &["layout of `1.0.weight`\n"]);

    // With no metadata, a rule for other layers shows that one is lacking.
    weights::save(&tree::map(&attention, Tensor::t), &file).unwrap();
    let refused = Loader::new().transpose("*.qkv.*").load(&attention, &file);
    assert_mentions(refused.unwrap_err(), &["`0.output.weight`", "transposed"]);
}

#[test]
fn tensors_of_no_layer_follow_only_their_rules() {
    four_devices();
    let folder = Folder::new();
    let matrix = made_up("matrix", &[3, 3]);
    let pair = [matrix.clone(), matrix.clone()];
    weights::save_with_metadata(&pair, folder.path("w"), "format", "pt").unwrap();
    for loader in [Loader::new(), Loader::pytorch()] {
        let loaded = loader.transpose("1").load(&pair, folder.path("w")).unwrap();
        assert_eq!(values(&loaded), values(&[matrix.clone(), matrix.t()]));
    }
}

#[test]
fn a_convolution_refuses_settings_that_cannot_be() {
    four_devices();
    let key = random::key(0);
    let x = Tensor::zeros([1, 5, 4], DType::F32);
    for (conv, problem) in [
        (Conv::grouped(&key, [3], 4, 6, 4), "6 outputs in 4 groups"),
        (Conv::grouped(&key, [3], 4, 6, 0), "in 0 groups"),
        (Conv::new(&key, [3], 4, 6).dilation(0), "dilation of 0"),
        (
            Conv::new(&key, [3], 4, 6).dilation([1, 1]),
            "dilation for 2",
        ),
        (Conv::new(&key, [3, 3], 4, 6), "one rank"),
    ] {
        assert_mentions(conv.forward(&x).wait().unwrap_err(), &[problem, file!()]);
    }
}
