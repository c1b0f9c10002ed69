//! The kernels that only a traced call reaches, each against its body.

use crate::cases::Case;
use crate::kernels::check;
use traxel::layers::Quantization::{self, Int4, Int5, Int6, Int8};
use traxel::layers::{AttentionOptions, Quantized, attention, attention_with};
use traxel::{Keep, Precision, Tensor, grad, jit, nn, random, with_precision};
use traxel_ir::testing::Rng;
use traxel_ir::{CallKind, DType, Instruction, Op, Type};
use traxel_lowering::{Kernels, Libraries, Options, Target};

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
fn attention_with_a_scale_a_soft_cap_a_bias_and_dropout() {
    let shapes: [&[usize]; 4] = [&[2, 70, 6], &[1, 101, 6], &[1, 101, 5], &[70, 101]];
    // The first queries see no key.
    let window = || Tensor::ones([70, 101], DType::Bool).tril(-3);
    let capped = |a: &[Tensor]| {
        let options = AttentionOptions::new().soft_cap(30.0).mask(&window());
        attention_with(&a[0], &a[1], &a[2], &options)
    };
    let with_all = |a: &[Tensor]| {
        let key = random::Key::from_data(&Tensor::iota([2], 0, DType::U32));
        let options = AttentionOptions::new().scale(0.9).soft_cap(2.0).bias(&a[3]);
        attention_with(&a[0], &a[1], &a[2], &options.dropout(&key, 0.3))
    };
    uses("traxel_attention", &shapes, 1e-4, gradient(capped));
    uses("traxel_attention", &shapes, 1e-4, gradient(with_all));
}

/// There are three segments of keys, and the last is not whole.
#[test]
fn attention_for_a_few_queries() {
    for queries in [1, 7] {
        let scores = [queries, 603];
        let shapes: [&[usize]; 4] = [&[2, queries, 20], &[2, 603, 20], &[2, 603, 37], &scores];
        let before = |end| Tensor::arange(603).less(end);
        let ones = || Tensor::ones(scores, DType::Bool);
        let masks: [Formula; 6] = [
            &|_| before(603),
            &|_| before(70),
            &|a| a[3].greater(0) & !before(290),
            &|_| ones().tril(300).triu(250),
            // The first query sees no key.
            &|_| ones().tril(-1),
            &|a| before(400).select(&a[3], f64::NEG_INFINITY),
        ];
        for mask in masks {
            let f = |a: &[Tensor]| attention(&a[0], &a[1], &a[2], Some(&mask(a)));
            uses("traxel_attention", &shapes, 1e-5, |a| vec![f(&a)]);
            uses("traxel_attention", &shapes, 1e-4, gradient(f));
        }
        uses("traxel_attention", &shapes, 1e-5, |a| {
            let options = AttentionOptions::new().scale(0.9).soft_cap(2.0).bias(&a[3]);
            vec![attention_with(&a[0], &a[1], &a[2], &options)]
        });
    }
}

#[test]
fn a_small_norm_is_one_loop_only_beside_a_kernel() {
    let normed = |x: &Tensor| x * (x.square().mean(Keep(-1)) + 1e-5).rsqrt();
    let shapes: [&[usize]; 2] = [&[1, 576], &[576, 576]];
    uses("traxel_fused", &shapes, 1e-5, |a| {
        vec![normed(&a[0]).matmul(&a[1])]
    });
    let alone = jit(|x: Tensor| normed(&x));
    let hlo = alone.hlo(&Tensor::placeholder([1, 576], DType::F32));
    assert!(!hlo.unwrap().contains("traxel_fused"));
}

#[test]
fn cudnn_is_told_the_scale_and_gets_no_option_that_it_lacks() {
    let configs = |options: fn(AttentionOptions, &Tensor) -> AttentionOptions| {
        let f = |a: &[Tensor]| {
            attention_with(
                &a[0],
                &a[0],
                &a[0],
                &options(AttentionOptions::new(), &a[0]),
            )
        };
        let args = vec![Tensor::placeholder([2, 32, 32], DType::Bf16)];
        let program = jit(gradient(f)).portable(&args).unwrap().program;
        let gpu = Options::new(Target::Gpu).libraries(Libraries {
            cudnn: true,
            capability: [9, 0],
            ..Libraries::default()
        });
        let lowered = gpu.rewrite(&program).unwrap();
        let config = |instruction: &Instruction| {
            let Op::Call(call) = &instruction.op else {
                return None;
            };
            let CallKind::Library(library) = &call.kind else {
                return None;
            };
            library.config.clone()
        };
        Vec::from_iter(lowered.instructions().iter().filter_map(config))
    };
    let scaled = configs(|options, _| options.scale(0.375));
    assert_eq!(scaled.len(), 2);
    assert!(
        scaled
            .iter()
            .all(|it| it.contains(r#""fmha_scale":0.375,"#))
    );
    assert!(configs(|options, _| options.scale(-1.0)).is_empty());
    assert!(configs(|options, _| options.soft_cap(30.0)).is_empty());
    assert!(configs(|options, x| options.bias(x)).is_empty());
    assert!(configs(|options, _| options.dropout(&random::key(0), 0.1)).is_empty());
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
const QUANTISED: [(Quantization, usize, DType, bool, [usize; 3]); 11] = [
    (Int4, 32, DType::Bf16, false, [1, 64, 144]),
    (Int4, 16, DType::F16, true, [3, 96, 80]),
    (Int8, 32, DType::F32, true, [2, 64, 16]),
    (Int8, 16, DType::F16, false, [7, 544, 48]),
    (Int4, 32, DType::Bf16, true, [5, 64, 272]),
    (Int8, 32, DType::Bf16, false, [1, 576, 208]),
    (Int4, 16, DType::F16, true, [41, 544, 80]),
    (Int5, 32, DType::F16, true, [19, 96, 48]),
    (Int5, 32, DType::Bf16, false, [1, 64, 32]),
    (Int6, 16, DType::F16, false, [3, 96, 48]),
    (Int6, 32, DType::Bf16, false, [17, 64, 80]),
];

/// `f` gets each matrix, an input for it, and a cotangent.
fn for_each_quantised(tolerance: f64, f: impl Fn(Quantized, &Tensor, &Tensor) -> Arrays) {
    for (quantization, group, dtype, has_offsets, [rows, inputs, outputs]) in QUANTISED {
        let words = [outputs / 16, inputs * quantization.bits() / 32, 16];
        let groups = [outputs / 16, inputs / group, 16];
        let shapes: [&[usize]; 5] = [&[rows, inputs], &[rows, outputs], &words, &groups, &groups];
        uses("traxel_quantized_product", &shapes, tolerance, |a| {
            let codes = a[2].bitcast(DType::U32) * 0x9e37_79b9u32;
            let offsets = has_offsets.then(|| a[4].cast(dtype));
            let shape = [inputs, outputs];
            let matrix =
                Quantized::from_parts(codes, a[3].cast(dtype), offsets, quantization, shape);
            f(matrix.unwrap(), &a[0], &a[1])
        });
    }
}

#[test]
fn products_by_quantised_matrices_and_their_gradients() {
    for_each_quantised(1e-5, |matrix, x, cotangent| {
        let along = grad(|x: Tensor| (matrix.matmul(&x) * cotangent).sum(..));
        vec![matrix.matmul(x), along(x.clone())]
    });
}

#[test]
fn products_by_quantised_matrices_in_whole_numbers() {
    let rounded =
        |matrix: Quantized, x: &Tensor| vec![with_precision(Precision::Tf32, || matrix.matmul(x))];
    // An element is off by at most 2^-16 of its group's largest.
    for_each_quantised(5e-5, |matrix, x, _| rounded(matrix, x));
    // Whole numbers of which each group has the largest lose nothing.
    for_each_quantised(1e-6, |matrix, x, _| {
        let is_first = (Tensor::arange(x.dim(1)) % 16).equal(0);
        let whole = (x * 9000).round().clip(-32767, 32767);
        rounded(matrix, &is_first.select(-32767, whole))
    });
}
