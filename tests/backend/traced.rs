//! The kernels that only a traced call reaches, each against its body.

use crate::cases::Case;
use crate::kernels::check;
use traxel::layers::Quantization::{Int4, Int8};
use traxel::layers::{Quantized, attention};
use traxel::{Tensor, grad, jit, nn};
use traxel_ir::testing::Rng;
use traxel_ir::{DType, Type};
use traxel_lowering::Kernels;

type Arrays = Vec<Tensor>;
type Formula<'a> = &'a dyn Fn(&[Tensor]) -> Tensor;

#[track_caller]
fn uses(kernel: &str, shapes: &[&[usize]], tolerance: f64, f: impl Fn(Arrays) -> Arrays) {
    let placeholders = shapes.iter().map(|&it| Tensor::placeholder(it, DType::F32));
    let program = jit(f).portable(&placeholders.collect()).unwrap().program;
    let mut rng = Rng::new(0);
    let args = shapes
        .iter()
        .map(|it| rng.literal(&Type::new(DType::F32, it)));
    let case = Case {
        program,
        args: args.collect(),
    };
    assert!(check(&case, Kernels::All, tolerance).contains(kernel));
}

fn gradient(f: impl Fn(&[Tensor]) -> Tensor) -> impl Fn(Arrays) -> Arrays {
    grad(move |args: Arrays| f(&args).sin().sum(..))
}

#[test]
fn attention_in_blocks_of_queries_and_of_keys() {
    let shapes: [&[usize]; 4] = [&[2, 150, 10], &[1, 203, 10], &[1, 203, 7], &[150, 203]];
    // The first queries see no key.
    let window = || Tensor::ones([150, 203], DType::Bool).tril(-5).triu(-120);
    let masks: [Formula; 3] = [&|_| window(), &|a| a[3].greater(0) & window(), &|a| {
        a[3].clone()
    }];
    for mask in masks {
        let f = |a: &[Tensor]| attention(&a[0], &a[1], &a[2], Some(&mask(a)));
        uses("traxel_attention", &shapes, 1e-4, gradient(f));
    }
    let dropped = |a: &[Tensor]| {
        let scores = window().select(a[0].index(0).matmul(&a[1].index(0).t()) * 0.3, -1e9);
        let shares = a[3].greater(0).select(nn::softmax(&scores, -1), 0);
        shares.matmul(&a[2].index(0))
    };
    uses("traxel_attention", &shapes, 1e-4, gradient(dropped));
}

#[test]
fn running_totals_in_segments_and_in_columns() {
    for (shape, axis) in [([1, 70_001], 1), ([300, 200], 0), ([3, 20_000], 1)] {
        uses("traxel_running", &[&shape], 1e-5, |a| {
            let backwards = grad(|x: Tensor| (x.cumsum(axis) * &a[0]).sum(..))(a[0].clone());
            let products = a[0].greater(0).select(1f32, -1f32).cumprod(axis);
            vec![a[0].cumsum(axis), backwards, a[0].cummax(axis), products]
        });
    }
}

#[test]
fn the_largest_of_a_row_that_threads_share() {
    uses("traxel_top_k", &[&[2, 70_001]], 0.0, |a| {
        vec![a[0].top_k(30).1, a[0].round().top_k(30).1]
    });
}

/// Codes, scales and offsets of every kind, with whole and partial sets of tiles and of depths.
#[test]
fn products_by_quantised_matrices_and_their_gradients() {
    let cases = [
        (Int4, 32, DType::Bf16, false, [1, 64, 144]),
        (Int4, 16, DType::F16, true, [3, 96, 80]),
        (Int8, 32, DType::F32, true, [2, 64, 16]),
        (Int8, 16, DType::F16, false, [7, 544, 48]),
        (Int4, 32, DType::Bf16, true, [5, 64, 272]),
    ];
    for (quantization, group, dtype, has_offsets, [rows, inputs, outputs]) in cases {
        let words = [outputs / 16, inputs * quantization.bits() / 32, 16];
        let groups = [outputs / 16, inputs / group, 16];
        let shapes: [&[usize]; 5] = [&[rows, inputs], &[rows, outputs], &words, &groups, &groups];
        uses("traxel_quantized_product", &shapes, 1e-5, |a| {
            let codes = a[2].bitcast(DType::U32) * 0x9e37_79b9u32;
            let offsets = has_offsets.then(|| a[4].cast(dtype));
            let shape = [inputs, outputs];
            let matrix =
                Quantized::from_parts(codes, a[3].cast(dtype), offsets, quantization, shape);
            let matrix = matrix.unwrap();
            let along = grad(|x: Tensor| (matrix.matmul(&x) * &a[1]).sum(..));
            vec![matrix.matmul(&a[0]), along(a[0].clone())]
        });
    }
}
