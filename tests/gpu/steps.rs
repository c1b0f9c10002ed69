//! Whole training steps, beside JAX's as scripts/peers/write_gpu_plans.py recorded them.

use traxel::data::ImageShape;
use traxel::layers::*;
use traxel::models::*;
use traxel::random::{self, Key};
use traxel::{DType, Gpu, Precision, Tensor, Tree, eval_shape, jit, nn, planning_for, tree};
use traxel::{value_and_grad, with_precision};

use crate::common::*;

/// Plain descent. A leaf that `logits` changes, as a running statistic, is not trained.
fn compare<M: Tree + Clone>(
    name: &str,
    init: impl Fn(Key) -> M,
    logits: impl Fn(&mut M, &Tensor) -> Tensor,
    x: Tensor,
) -> String {
    let is_trained = |path: &str| !path.contains("running_");
    let step = jit(|(model, x, labels): (M, Tensor, Tensor)| {
        let loss = |mut model: M| (cross_entropy(&logits(&mut model, &x), &labels), model);
        let ((loss, changed), gradients) = value_and_grad(loss)(model);
        let mut gradients = tree::leaves(&gradients).into_iter();
        let update = |path: &str, leaf: &Tensor| match gradients.next().unwrap() {
            gradient if is_trained(path) => leaf - gradient * 0.1,
            _ => leaf.clone(),
        };
        (tree::map_named(&changed, update), loss)
    });
    let labels = Tensor::placeholder(&x.shape()[..1 + usize::from(x.rank() == 2)], DType::I32);
    let step = step.donate([0]);
    let args = (eval_shape(init, random::key(0)).unwrap(), x, labels);
    let (text, explained) = with_precision(Precision::Tf32, || {
        (
            optimized_jit(&step, &args),
            planning_for(Gpu::H100, || step.explain(&args)).unwrap(),
        )
    });

    let jax: serde_json::Value = include_str!("jax.json").parse().unwrap();
    let jax = |figure: &str| jax[name][figure].as_u64().unwrap();
    let leaves = tree::named_leaves(&args.0);
    let trained = leaves.iter().filter(|(path, _)| is_trained(path));
    assert_eq!(
        trained.map(|(_, leaf)| leaf.size() as u64).sum::<u64>(),
        jax("parameters")
    );
    assert_eq!(
        text.lines().next().unwrap().matches("may-alias").count(),
        leaves.len()
    );
    let ours = [
        ("peak_bytes", explained.peak_bytes),
        ("kernels", kernels(&text).len() as u64),
    ];
    for (figure, ours) in ours {
        println!("{name}: {figure} {ours}, and for JAX {}", jax(figure));
    }
    assert!(ours.iter().all(|&(figure, ours)| ours <= jax(figure)));
    text
}

fn classify<M: Classifier>(model: &mut M, images: &Tensor) -> Tensor {
    model.forward_in(images, Phase::Training)
}

/// The calls for outputs, for the inputs' gradients and for the kernels'.
fn convolutions(text: &str) -> [usize; 3] {
    assert!(!text.contains(" convolution("));
    let count = |name: &str| text.matches(&format!("=\"__cudnn$conv{name}\"")).count();
    [
        count("Forward") + count("BiasActivationForward"),
        count("BackwardInput"),
        count("BackwardFilter"),
    ]
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn resnet9_on_a_gpu() {
    let image = ImageShape {
        height: 32,
        width: 32,
        channels: 3,
    };
    let size = ResNet9Options::new().width(64);
    let images = Tensor::placeholder([512, 32, 32, 3], DType::F16);
    let text = compare(
        "resnet9",
        |key| ResNet9::new(&key, image, 10, &size),
        classify,
        images,
    );
    assert_eq!(convolutions(&text), [8, 7, 8]);
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn resnet50_on_a_gpu() {
    let init = |key| ResNet::new(&key, 3, 1000, &ResNetOptions::resnet50_v1());
    let text = compare("resnet50", init, classify, floats([64, 224, 224, 3]));
    assert_eq!(convolutions(&text).iter().sum::<usize>(), 3 * 53 - 1);
}

type Block = ([LayerNorm; 2], Attention, [Dense; 2]);

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn a_transformer_on_a_gpu() {
    let init = |key: Key| {
        let dense = || [[768, 3072], [3072, 768]].map(|[m, n]| Dense::new(&key, m, n));
        let block = |_| {
            (
                [768; 2].map(LayerNorm::new),
                Attention::new(&key, 768, 12),
                dense(),
            )
        };
        (
            Embedding::new(&key, 32000, 768),
            (0..4).map(block).collect(),
        )
    };
    let logits = |(table, blocks): &mut (Embedding, Vec<Block>), tokens: &Tensor| {
        let block = |x: Tensor, ([first, second], attention, [up, down]): &Block| {
            let x = &x + attention.causal(&first.forward(&x));
            &x + down.forward(&nn::gelu(&up.forward(&second.forward(&x))))
        };
        table.attend(
            &blocks
                .iter()
                .fold(table.forward(tokens).cast(DType::Bf16), block),
        )
    };
    compare(
        "transformer",
        init,
        logits,
        Tensor::placeholder([8, 1024], DType::I32),
    );
}

/// `traxel` with these arguments, which must keep XLA's INFO lines off stderr.
fn command(arguments: &str) -> String {
    // The first use says that it downloads.
    optimized(|x: Tensor| x + 1, floats([]));
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_traxel"));
    let output = command.args(arguments.split(' ')).output().unwrap();
    assert!(
        output.status.success() && !output.stderr.starts_with(b"I"),
        "{output:?}"
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn each_of_the_trainers_models_on_gpus() {
    let runs = [
        "--model mlp --devices 8 --variable-update sharded --optimizer adam",
        "--preset cifar10-fast --width 8 --devices 2 --out unused",
        "--preset wrn --blocks 1 --widen 1 --dtype bf16 --program step",
        "--model resnet18 --data cifar10 --precision tf32 --program step",
    ];
    for flags in runs {
        let text = command(&format!(
            "hlo --platform cuda --gpu h100 --stage optimized {flags}"
        ));
        assert_nothing_leaks(&text);
        assert!(
            !text.contains(" convolution(") && text.contains("may-alias"),
            "{flags}"
        );
        assert_eq!(
            text.contains("__cudnn$conv"),
            !flags.contains("mlp"),
            "{flags}"
        );
        assert_eq!(
            text.contains("all-reduce"),
            flags.contains("--devices"),
            "{flags}"
        );
    }
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn explain_says_whether_a_run_fits_a_gpu() {
    let fits = |flags: &str| {
        let run = "explain --json --program forward --data cifar10 --width 256 --batch 16384";
        let report: serde_json::Value = command(&format!("{run} {flags}")).parse().unwrap();
        let [peak, room] =
            ["peak_bytes", "device_bytes"].map(|name| report[name].as_u64().unwrap());
        assert_eq!(
            (&report["fits"], &report["peak_is_estimate"]),
            (&(peak <= room).into(), &false.into())
        );
        peak <= room
    };
    // The second convolution takes 16 GiB and gives 32 GiB.
    assert!(!fits("--gpu rtx4090") && !fits("--gpu a100-40gb") && fits("--gpu h200"));
    assert!(fits("--gpu a100 --devices 2") && fits("--gpu rtx4090 --devices 8"));
}

/// One that is too old for the GPU's code makes LLVM end the process.
#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn a_toolkit_on_the_path_is_left_alone() {
    use std::os::unix::fs::PermissionsExt;
    optimized(|x: Tensor| x + 1, floats([]));
    let folder = tempfile::tempdir().unwrap();
    let ptxas = folder.path().join("ptxas");
    let mark = folder.path().join("was run");
    let version = "Cuda compilation tools, release 11.8, V11.8.89";
    std::fs::write(
        &ptxas,
        format!("#!/bin/sh\n: >'{}'\necho '{version}'\n", mark.display()),
    )
    .unwrap();
    std::fs::set_permissions(&ptxas, std::fs::Permissions::from_mode(0o755)).unwrap();

    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_traxel"));
    command.args("explain --gpu h100 --model mlp --program step".split(' '));
    let path = format!(
        "{}:{}",
        folder.path().display(),
        std::env::var("PATH").unwrap()
    );
    let output = command.env("PATH", path).output().unwrap();
    assert!(output.status.success() && !mark.exists(), "{output:?}");
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn a_deterministic_step_has_kernels_for_its_products() {
    for dtype in ["f32", "bf16"] {
        let flags =
            format!("--gpu h100 --model mlp --program step --deterministic --dtype {dtype}");
        command(&format!("explain {flags}"));
        assert!(
            command(&format!("hlo --stage optimized {flags}")).contains("__cublas$"),
            "{dtype}"
        );
    }
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn the_speedruns_epoch_is_one_counted_loop_in_16_bits() {
    let text = command("hlo --gpu h100 --stage optimized --preset speedrun");
    assert_nothing_leaks(&text);
    let calls = Vec::from_iter(text.lines().filter(|line| line.contains("=\"__cudnn$conv")));
    // Seven layers. The first has no gradient, and all the others have both.
    assert_eq!(calls.len(), 7 + 2 * 6, "{calls:#?}");
    assert!(
        calls.iter().all(|call| call.contains("= (f16[")),
        "{calls:#?}"
    );
    assert!(text.contains(r#""known_trip_count":{"n":"25"}"#) && !text.contains(" convolution("));
}
