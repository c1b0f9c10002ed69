//! Single ops: whether each becomes the kernel that XLA has for it.

use traxel::layers::{Quantization, Quantized};
use traxel::nn::{self, ConvOptions, Padding};
use traxel::{Config, DType, Gpu, Precision, ProductOptions, Tensor, eval_shape, grad, jit};
use traxel::{planning_for, tree, with_precision};

use crate::common::*;

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn sorts_and_top_k_on_a_gpu() {
    for dtype in [DType::F32, DType::Bf16, DType::I32] {
        let x = || Tensor::placeholder([1 << 20], dtype);
        let orders = |x: Tensor| [x.sort(0), (&x + 1).argsort(0), x.argsort_descending(0)];
        let text = optimized(orders, x());
        assert!(
            text.contains("DeviceRadixSort") || text.contains("cub_sort"),
            "{dtype}"
        );
        assert!(!text.contains(" sort("), "{dtype}");
    }
    let text = optimized(|x: Tensor| x.top_k(8), floats([4, 16, 50257]));
    assert!(text.contains("__gpu$TopK") && !text.contains(" sort("));
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn convolutions_of_every_kind_on_a_gpu() {
    type Conv = fn(&Tensor, &Tensor, &ConvOptions) -> Tensor;
    let same = || ConvOptions::new().padding(Padding::Same);
    let kinds: [(Conv, _, &[usize], &[usize]); 7] = [
        (
            nn::conv,
            same().stride(2),
            &[8, 33, 33, 16],
            &[3, 3, 16, 32],
        ),
        (
            nn::conv,
            same().dilation(2),
            &[8, 32, 32, 16],
            &[3, 3, 16, 32],
        ),
        (nn::conv, same().groups(4), &[8, 32, 32, 16], &[3, 3, 4, 32]),
        (
            nn::conv,
            same().groups(16),
            &[8, 32, 32, 16],
            &[3, 3, 1, 16],
        ),
        (nn::conv, same(), &[8, 100, 16], &[5, 16, 32]),
        (nn::conv, same(), &[2, 8, 8, 8, 16], &[3, 3, 3, 16, 16]),
        (
            nn::conv_transpose,
            same().stride(2),
            &[8, 16, 16, 16],
            &[4, 4, 16, 8],
        ),
    ];
    for (conv, options, x, kernel) in kinds {
        let loss = |[x, kernel]: [Tensor; 2]| conv(&x, &kernel, &options).square().sum(..);
        let text = optimized(
            grad(loss),
            [x, kernel].map(|shape| Tensor::placeholder(shape, DType::F32)),
        );
        let calls: Vec<_> = text
            .lines()
            .filter(|line| line.contains("=\"__cudnn$conv"))
            .collect();
        let is_exact = |line: &&str| line.contains("operand_precision={highest,highest}");
        assert!(
            calls.len() == 3 && calls.iter().all(is_exact),
            "{options:?}: {calls:#?}"
        );
    }
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn each_precision_reaches_a_gpus_product() {
    let product = |text: &str| {
        text.lines()
            .find(|line| line.contains(" dot("))
            .unwrap()
            .to_owned()
    };
    let plain = |precision| {
        let f = |[x, y]: [Tensor; 2]| x.matmul(&y);
        with_precision(precision, || {
            optimized(f, [floats([512, 512]), floats([512, 512])])
        })
    };
    assert!(product(&plain(Precision::F32)).contains("highest"));
    assert!(!product(&plain(Precision::Tf32)).contains("highest"));
    assert!(plain(Precision::Bf16).contains("= bf16["));

    let wide = |[x, y]: [Tensor; 2]| x.matmul_with(&y, &ProductOptions::new().dtype(DType::F32));
    let text = optimized(
        wide,
        [(); 2].map(|()| Tensor::placeholder([512, 512], DType::F16)),
    );
    assert!(
        product(&text).contains("= f32[") && !text.contains(" convert("),
        "{text}"
    );
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn the_gpus_compiler_accepts_prints() {
    let f = |x: Tensor| {
        traxel::debug::print("x is {}", &x);
        x + 1
    };
    assert!(optimized(f, floats([3])).contains("traxel_callback"));
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn a_deterministic_gpu_does_not_add_rows_at_once() {
    let is_on = is_configured(
        "forms::a_deterministic_gpu_does_not_add_rows_at_once",
        Config::new().deterministic(true),
    );
    let add = |(table, rows, x): (Tensor, Tensor, Tensor)| table.at(&rows).add(&x);
    let text = optimized(
        add,
        (
            floats([100, 64]),
            Tensor::placeholder([4096], DType::I32),
            floats([4096, 64]),
        ),
    );
    let races = |line: &str| line.contains(" scatter(") && !line.contains("unique_indices=true");
    assert_eq!(text.lines().any(races), !is_on, "{text}");
}

/// XLA may skip such a rounding for some of its readers, so that a value differs from itself.
#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn a_gpu_rounds_halves_where_the_program_does() {
    let text = optimized(
        |x: Tensor| x.cast(DType::Bf16).cast(DType::F32).exp(),
        floats([64]),
    );
    assert!(text.contains("= bf16[64]"), "{text}");
    let text = optimized(|x: Tensor| x / 3.3, Tensor::placeholder([64], DType::Bf16));
    assert!(text.contains(" divide("), "{text}");
}

/// The op cases compile for a GPU too, but few of them are large enough for XLA's own forms.
#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn linear_algebra_and_ffts_on_a_gpu() {
    use traxel::{fft, linalg};
    let loss = |a: Tensor| {
        let parts = [
            linalg::cholesky(&a),
            linalg::inv(&a),
            linalg::qr(&a).1,
            linalg::eigh(&a).1,
            linalg::svd(&a).0,
            fft::rfft(&a, -1).abs(),
        ];
        traxel::concatenate(parts, -1).square().sum(..)
    };
    let text = optimized(grad(loss), floats([2, 100, 100]));
    assert!(text.contains("__cublas$triangularSolve") && text.contains(" fft("));
    for function in ["potrf_batched", "getrf_batched", "geqrf", "syevd", "gesvdj"] {
        assert!(
            text.contains(&format!("=\"traxel_cusolver_{function}\"")),
            "no {function}"
        );
    }
    assert!(!text.contains(" while("), "{text}");
}

/// For any other, the host reads the condition at each turn.
#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn a_gpu_knows_the_turns_of_a_counted_loop() {
    let counted = |x: Tensor| {
        let step = |(count, x): (Tensor, Tensor)| (count + 3, x.sin());
        traxel::while_loop((2.into(), x), |(count, _)| count.less(100), step).1
    };
    let text = optimized(counted, floats([4096]));
    assert!(text.contains(r#""known_trip_count":{"n":"33"}"#), "{text}");
}

/// In `bf16` the whole matrix would take 128 MiB.
#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn a_quantised_matrix_is_never_whole_in_floats_on_a_gpu() {
    for quantization in [Quantization::Int8, Quantization::Int6, Quantization::Int4] {
        let weight = Tensor::placeholder([4096, 16384], DType::Bf16);
        let matrix = eval_shape(|it| Quantized::new(&it, quantization), weight).unwrap();
        let bytes = |it: &Tensor| (it.size() * it.dtype().size()) as u64;
        let stored: u64 = tree::leaves(&matrix).into_iter().map(bytes).sum();
        let forward = |(matrix, x): (Quantized, Tensor)| matrix.matmul(&x);
        let backward = |(matrix, x): (Quantized, Tensor)| {
            grad(|x: Tensor| matrix.matmul(&x).square().sum(..))(x)
        };
        for (rows, most) in [(1, 1 << 20), (4, 4 << 20), (64, 48 << 20)] {
            let args = (
                matrix.clone(),
                Tensor::placeholder([rows, 4096], DType::Bf16),
            );
            for f in [jit(forward).boxed(), jit(backward).boxed()] {
                let report = planning_for(Gpu::H100, || f.explain(&args)).unwrap();
                assert!(report.peak_bytes - stored < most, "{rows} rows: {report}");
            }
        }
    }
}
