//! `scan` over the layers that `tree::stack` joins, against the same layers unrolled.

use crate::common::*;
use traxel::layers::{BatchNorm, Dense, LayerNorm};
use traxel::optim::{self, Optimizer};
use traxel::random::{self, Key};
use traxel::{DType, Tensor, Tree, grad, jit, scan, tree, value_and_grad};

const WIDTH: usize = 4;

/// It has a static field, a frozen leaf, and a LoRA on a frozen layer.
#[derive(Clone, Debug, Tree)]
struct Block {
    norm: LayerNorm,
    dense: Dense,
    #[tree(frozen)]
    shift: Tensor,
    #[tree(static)]
    gain: f64,
}

impl Block {
    fn new(key: &Key) -> Block {
        let [weight, down, up, shift] = random::split(key);
        let mut dense = Dense::new(&weight, WIDTH, WIDTH);
        dense.add_lora(&down, 2, 4.0);
        dense.lora.as_mut().unwrap().up = random::normal(&up, [2, WIDTH], DType::F32) * 0.1;
        let shift = random::normal(&shift, [WIDTH], DType::F32);
        Block {
            norm: LayerNorm::new(WIDTH),
            dense,
            shift,
            gain: 0.5,
        }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        x + (self.dense.forward(&self.norm.forward(x)) + &self.shift).tanh() * self.gain
    }
}

fn blocks(depth: u32) -> Vec<Block> {
    (0..depth)
        .map(|index| Block::new(&random::fold_in(&random::key(0), index)))
        .collect()
}

fn input() -> Tensor {
    counting(&[3, WIDTH]).sin()
}

fn scanned_loss(stacked: Block) -> Tensor {
    let (output, ()) = scan(input(), stacked, |x, block| (block.forward(&x), ()));
    output.square().mean(..)
}

fn unrolled_loss(blocks: Vec<Block>) -> Tensor {
    let mut x = input();
    for block in &blocks {
        x = block.forward(&x);
    }
    x.square().mean(..)
}

#[test]
fn the_loss_and_the_gradients_are_those_of_the_unrolled_model() {
    start();
    let blocks = blocks(3);
    let stacked = tree::stack(&blocks).unwrap();
    assert_same(&tree::unstack(&stacked).unwrap(), &blocks);

    let (loss, gradients) = jit(value_and_grad(scanned_loss))
        .call(stacked.clone())
        .unwrap();
    let expected = jit(value_and_grad(unrolled_loss))
        .call(blocks.clone())
        .unwrap();
    assert_same(&(loss, tree::unstack(&gradients).unwrap()), &expected);

    // Stacking is itself differentiable.
    let stacking = |blocks: Vec<Block>| scanned_loss(tree::stack(&blocks).unwrap());
    assert_same(&jit(grad(stacking)).call(blocks).unwrap(), &expected.1);

    let optimizer = optim::adamw(0.1, 0.1);
    let (after, _) = optimizer.step(&stacked, optimizer.init(&stacked), gradients);
    let mut changed = Vec::new();
    for ((path, old), new) in tree::named_leaves(&stacked)
        .into_iter()
        .zip(tree::leaves(&after))
    {
        if old.to_bytes().unwrap() != new.to_bytes().unwrap() {
            changed.push(path);
        }
    }
    assert_eq!(
        changed,
        [
            "norm.weight",
            "norm.bias",
            "dense.lora.down",
            "dense.lora.up"
        ]
    );
}

#[test]
fn the_hlo_holds_the_block_once_at_any_depth() {
    start();
    let count_tanh = |hlo: &str| hlo.matches(" tanh(").count();
    let [shallow, deep] = [2, 6].map(|depth| {
        let blocks = blocks(depth);
        let stacked = tree::stack(&blocks).unwrap();
        assert_eq!(
            count_tanh(&jit(unrolled_loss).hlo(&blocks).unwrap()),
            depth as usize
        );
        assert_eq!(count_tanh(&jit(scanned_loss).hlo(&stacked).unwrap()), 1);
        jit(grad(scanned_loss))
            .hlo(&stacked)
            .unwrap()
            .lines()
            .count()
    });
    assert_eq!(shallow, deep);
}

#[test]
fn stacked_layers_get_an_adapter_each_and_merge_it() {
    start();
    let keys = random::split::<3>(&random::key(1));
    let mut stacked = tree::stack(&keys.each_ref().map(|key| Dense::new(key, 300, 5))).unwrap();
    stacked.add_lora(&keys[0], 2, 4.0);
    let lora = stacked.lora.as_mut().unwrap();
    assert_eq!(lora.down.shape(), [3, 300, 2]);
    assert_eq!(lora.up.shape(), [3, 2, 5]);
    // PEFT draws from ±1/√inputs, whatever the depth.
    let reach = lora.down.abs().max([1, 2]) * 300f64.sqrt();
    assert!(
        reach
            .to_vec::<f32>()
            .unwrap()
            .iter()
            .all(|reach| (0.98..=1.0).contains(reach))
    );
    assert!(
        lora.down
            .index(0)
            .not_equal(lora.down.index(1))
            .all(..)
            .item::<bool>()
            .unwrap()
    );

    lora.up = counting(&[3, 2, 5]);
    let mut layers = tree::unstack(&stacked).unwrap();
    layers.iter_mut().for_each(Dense::merge_lora);
    stacked.merge_lora();
    assert_same(&tree::unstack(&stacked).unwrap(), &layers);
}

#[test]
fn running_statistics_come_out_of_the_scan_stacked() {
    start();
    let mut norms = vec![BatchNorm::new(WIDTH); 2];
    let step = |x: Tensor, mut norm: BatchNorm| (norm.train(&x) * 2.0 + 1.0, norm);
    let (_, stacked) = scan(input(), tree::stack(&norms).unwrap(), step);

    let hidden = norms[0].train(&input()) * 2.0 + 1.0;
    let _ = norms[1].train(&hidden);
    assert_same(&tree::unstack(&stacked).unwrap(), &norms);
}

#[test]
fn trees_that_differ_are_refused_by_the_name_of_the_leaf() {
    start();
    let refusal = |change: fn(&mut Block)| {
        let mut blocks = blocks(3);
        change(&mut blocks[2]);
        tree::stack(&blocks).unwrap_err()
    };
    let longer = refusal(|block| block.shift = counting(&[5]));
    let note = "`tree.shift` is f32[4] in the first and f32[5] in the second";
    assert_says(longer, &["trees 0 and 2", note, file!(), "help: "]);
    let narrower = refusal(|block| block.norm.bias = block.norm.bias.cast(DType::Bf16));
    assert_says(
        narrower,
        &["`tree.norm.bias` is f32[4] in the first and bf16[4]"],
    );
    assert_says(
        refusal(|block| block.gain = 2.0),
        &["`tree.gain` has 0.5 in the first and 2.0"],
    );
    assert_says(
        refusal(|block| block.dense.lora = None),
        &["`tree.dense.lora`"],
    );
    let poisoned = refusal(|block| block.shift = block.shift.reshape([3]));
    assert_says(poisoned, &["reshape"]);
    assert_says(
        tree::stack::<Block>(&[]).unwrap_err(),
        &["no trees", file!()],
    );

    let uneven = tree::unstack(&(counting(&[2, 3]), counting(&[3]))).unwrap_err();
    assert_says(
        uneven,
        &["`tree.1` is f32[3], but `tree.0` is f32[2,3]", file!()],
    );
    let scalar = tree::unstack(&(counting(&[]), counting(&[3]))).unwrap_err();
    assert_says(scalar, &["`tree.0` is f32[], which has no axis"]);
    assert_says(tree::unstack(&()).unwrap_err(), &["no leaves"]);
    assert!(tree::unstack(&counting(&[0, 3])).unwrap().is_empty());
}
