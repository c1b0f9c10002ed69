//! What cuDNN is asked for by attention in 16 bits, and what is left around it.

use traxel::DType::{Bf16, Bool, F16, F32, I32};
use traxel::layers::{MultiHeadAttention, Rotary, attention};
use traxel::sharding::{self, Mesh};
use traxel::{Config, DType, Gpu, Tensor, eval_shape, grad, jit, planning_for, random, tree};

use crate::common::*;

const BATCH: usize = 4;
const LENGTH: usize = 320;

fn calls(text: &str) -> Vec<&str> {
    text.lines()
        .filter(|line| line.contains("custom_call_target=\"__cudnn$fmha"))
        .collect()
}

/// A layer of 8 heads of this size, and its input.
fn layer(head: usize, key_heads: usize) -> (MultiHeadAttention, Tensor) {
    let new = |key| MultiHeadAttention::new(&key, 8 * head, 8, key_heads);
    let layer = eval_shape(new, random::key(0)).unwrap();
    let layer = tree::map(&layer, |leaf| Tensor::placeholder(leaf.shape(), Bf16));
    (layer, Tensor::placeholder([BATCH, LENGTH, 8 * head], Bf16))
}

/// The lines that rearrange an array of heads in memory.
fn transposes(text: &str) -> Vec<&str> {
    let moves = |line: &&str| line.contains(" transpose(") || line.contains(" copy(");
    text.lines()
        .filter(moves)
        .filter(|line| line.contains(&format!("{LENGTH},")))
        .collect()
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn a_layers_attention_goes_to_cudnn_as_it_lies() {
    type Use = fn(MultiHeadAttention, &Tensor, &Tensor) -> Tensor;
    fn padded(lengths: &Tensor) -> Tensor {
        Tensor::arange(LENGTH).less(lengths.reshape([BATCH, 1, 1, 1]))
    }
    let cases: [(usize, usize, Use, &[&str]); 6] = [
        (
            64,
            8,
            |layer, x, _| layer.forward(x, None),
            &["\"NO_MASK\""],
        ),
        (
            256,
            8,
            |layer, x, _| layer.causal(x),
            &["\"CAUSAL\"", "bf16[4,8,320,256]"],
        ),
        (
            128,
            2,
            |layer, x, _| layer.rotary(Rotary::new(1e4)).window(100).causal(x),
            &[
                "\"CAUSAL\"",
                "\"sliding_window_length\":100",
                "bf16[4,2,320,128]",
            ],
        ),
        (
            64,
            1,
            |layer, x, lengths| layer.forward(x, Some(&padded(lengths))),
            &["\"PADDING\"", "s32[4]"],
        ),
        (
            64,
            8,
            |layer, x, _| layer.window(100).forward(x, None),
            &["ScaleBias", "bf16[1,1,320,320]"],
        ),
        (
            64,
            4,
            |layer, x, _| {
                layer.forward(
                    x,
                    Some(&x.index((.., .., 0)).greater(0).expand_dims([1, 2])),
                )
            },
            &["ScaleBias", "bf16[4,1,320,320]"],
        ),
    ];
    for (head, key_heads, forward, expected) in cases {
        let (layer, x) = layer(head, key_heads);
        let step = |(layer, x, lengths): (MultiHeadAttention, Tensor, Tensor)| {
            grad(|(layer, x)| forward(layer, &x, &lengths).square().sum(..))((layer, x))
        };
        let text = optimized(step, (layer, x, Tensor::placeholder([BATCH], I32)));
        let calls = calls(&text);
        assert_eq!(calls.len(), 2, "{text}");
        for call in calls {
            assert!(
                expected.iter().all(|part| call.contains(part)),
                "{expected:?}: {call}"
            );
        }
        assert_eq!(transposes(&text), [""; 0], "{expected:?}");
        assert!(
            !text.contains(&format!("f32[4,8,{LENGTH},{LENGTH}]")),
            "{text}"
        );
    }
}

fn count_on(gpu: Gpu, head: usize, dtype: DType) -> usize {
    let loss = |[q, k, v]: [Tensor; 3]| {
        attention(&q, &k, &v, Some(&Tensor::ones([LENGTH; 2], Bool).tril(0)))
            .square()
            .sum(..)
    };
    let arrays = [(); 3].map(|()| Tensor::placeholder([2, 3, LENGTH, head], dtype));
    let text = planning_for(gpu, || jit(grad(loss)).optimized_hlo(&arrays)).unwrap();
    assert!(
        calls(&text).is_empty() || transposes(&text).is_empty(),
        "{text}"
    );
    calls(&text).len()
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn what_cudnn_takes_depends_on_the_gpu() {
    let name = "attention::what_cudnn_takes_depends_on_the_gpu";
    if is_configured(name, Config::new().cudnn_attention(false)) {
        return assert_eq!(count_on(Gpu::H100, 64, Bf16), 0);
    }
    assert_eq!(count_on(Gpu::A100, 128, F16), 2);
    assert_eq!(count_on(Gpu::A100, 256, F16), 0);
    assert_eq!(count_on(Gpu::H100, 256, F16), 2);
    assert_eq!(count_on(Gpu::H100, 60, Bf16), 0);
    assert_eq!(count_on(Gpu::H100, 64, F32), 0);
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn on_a_mesh_each_gpu_attends_to_its_own_block() {
    let mesh = Mesh::new([("data", 2), ("model", 2), ("spare", 2)]).unwrap();
    // How the arrays are cut, the heads of keys, the block of queries, and whether any data moves.
    let cases = [
        (mesh.sharding(("data", "model")), 4, "[2,4,320,64]", false),
        (mesh.sharding((None, "model")), 4, "[4,4,320,64]", false),
        (
            mesh.sharding(("data", None, None, "model")),
            4,
            "[2,4,320,64]",
            true,
        ),
        (mesh.sharding("data"), 1, "[2,8,320,64]", false),
    ];
    for (sharding, key_heads, block, moves) in cases {
        let step = |(arrays, lengths): ([Tensor; 3], Tensor)| {
            let mask = Tensor::arange(LENGTH).less(lengths.reshape([BATCH, 1, 1, 1, 1]));
            let loss = |[q, k, v]: [Tensor; 3]| attention(&q, &k, &v, Some(&mask)).square().sum(..);
            grad(loss)(arrays)
        };
        let arrays = [8 / key_heads, 1, 1].map(|group| {
            sharding::device_put(
                &Tensor::placeholder([BATCH, key_heads, group, LENGTH, 64], Bf16),
                &sharding,
            )
        });
        let text = optimized(step, (arrays, Tensor::placeholder([BATCH], I32)));
        let calls = calls(&text);
        assert!(
            calls.len() == 2 && calls.iter().all(|call| call.contains(block)),
            "{block}: {text}"
        );
        let [batch, heads] = [1, 3].map(|at| &block[at..=at]);
        assert!(
            calls[1].contains(&format!("\"dimensions\":[{batch},{heads},320,320]")),
            "{text}"
        );
        assert_eq!(
            text.contains("all-") || text.contains("collective-"),
            moves,
            "{text}"
        );
    }
}
