//! Inputs at which the plain formula cancels or overflows, or at which a kernel has nothing to
//! read.

use crate::common::*;
use traxel::DType::*;
use traxel::layers::{Dense, GroupNorm, LayerNorm, RmsNorm, soft_cross_entropy};
use traxel::nn::{ConvOptions, Padding};
use traxel::ops::Side;
use traxel::optim::{self, ClipByNorm, Optimizer};
use traxel::*;

fn noise(shape: &[usize]) -> Tensor {
    random::normal(&random::key(0), shape, F32)
}

#[test]
fn a_large_constant_has_a_sum() {
    start();
    let x = Tensor::ones([64, 100], F32);
    let all = jit(|x: Tensor| {
        [
            x.ones_like().sum(..),
            x.full_like(2).max(1).sum(0),
            nn::softmax(&x.zeros_like(), 1).sum(..),
        ]
    });
    assert_values(
        &stack(all.call(x.clone()).unwrap(), 0),
        &[6400.0, 128.0, 64.0],
    );
    assert_values(
        &jit(grad(|b: Tensor| (&x + b).mean(..))).apply(x.index(0)),
        &[0.01; 100],
    );
}

#[test]
fn a_frozen_layers_gradient_has_a_norm() {
    #[derive(Clone, Tree)]
    struct Net {
        #[tree(frozen)]
        base: Dense,
        head: Dense,
    }
    start();
    let net = Net {
        base: Dense::new(&random::key(0), 64, 64),
        head: Dense::new(&random::key(1), 64, 10),
    };
    let optimizer = (ClipByNorm::new(1e-2), optim::sgd(1.0));
    let loss = |net: Net| {
        net.head
            .forward(&net.base.forward(&noise(&[8, 64])))
            .square()
            .mean(..)
    };
    let step = jit(|net: Net| {
        optimizer
            .step(&net, optimizer.init(&net), grad(loss)(net.clone()))
            .0
    });
    let moved = tree::zip(&step.call(net.clone()).unwrap(), &net, |new, old| new - old);
    assert_values(&(tree::ravel(&moved.head).0.norm(..) * 100), &[1.0]);
    assert_values(&moved.base.weight.abs().max(..), &[0.0]);
}

#[test]
fn a_gradient_of_any_size_is_clipped() {
    start();
    let optimizer = (ClipByNorm::new(1.0), optim::sgd(1.0));
    let step = |gradients: [Tensor; 2]| {
        let weights = tree::map(&gradients, Tensor::zeros_like);
        stack(
            optimizer
                .step(&weights, optimizer.init(&weights), gradients)
                .0,
            0,
        )
    };
    for (dtype, scale) in [
        (F32, 1.0),
        (F32, 1e19),
        (F32, 8e37),
        (F64, 1e300),
        (F16, 1e4),
    ] {
        let gradients = [3.0, 4.0].map(|it| Tensor::full([1], it * scale, dtype));
        let expected = Tensor::new(&[-0.6, -0.8], [2, 1]).cast(dtype);
        assert_same(&jit(step).apply(gradients), &expected);
    }
    assert_values(&step([vector(&[0.03]), vector(&[0.04])]), &[-0.03, -0.04]);
}

#[test]
fn a_norm_neither_overflows_nor_underflows() {
    start();
    for (dtype, scale) in [
        (F32, 1e30),
        (F32, 1e-30),
        (F64, 1e250),
        (F64, 1e-250),
        (C64, 1e30),
    ] {
        let x = (Tensor::from(vec![3f64, -4.0]) * scale).cast(dtype);
        let sizes = jit(|x: Tensor| stack([x.norm(0), x.std(0), x.nanstd(0)], 0)).apply(x.clone());
        assert_values(&(sizes / scale), &[5.0, 3.5, 3.5]);
        assert_values(&grad(|x: Tensor| x.norm(0))(x), &[0.6, -0.8]);
    }
    assert_values(
        &grad(|x: Tensor| x.norm(0) + x.std(0))(vector(&[0.0, 0.0])),
        &[0.0, 0.0],
    );
}

#[test]
fn normalising_layers_take_constant_and_huge_rows() {
    start();
    let norms: [&dyn Fn(&Tensor) -> Tensor; 3] = [
        &|x| LayerNorm::new(768).forward(x),
        &|x| GroupNorm::new(3, 768).forward(x),
        &|x| RmsNorm::new(768).forward(x),
    ];
    // The larger goes to the fused kernel.
    for rows in [2, 16] {
        for value in [1234.567, 100_000.1, -3e20] {
            let x = Tensor::full([rows, 768], value, F32);
            let spreads = jit(|x: Tensor| {
                stack(
                    [
                        norms[0](&x).norm(..),
                        norms[1](&x).norm(..),
                        x.var(1).sum(0),
                        x.nanvar(..),
                    ],
                    0,
                )
            });
            assert_values(&spreads.apply(x), &[0.0; 4]);
        }
        for norm in norms {
            let both = jit(|x: Tensor| (norm(&x), grad(|x: Tensor| norm(&x).sin().sum(..))(x)));
            let usual = both.apply(noise(&[rows, 768]) * 1e3);
            let huge = both.apply(noise(&[rows, 768]) * 1e25);
            assert_same(&(huge.0, huge.1 * 1e25), &(usual.0, usual.1 * 1e3));
        }
    }
}

#[test]
fn activations_have_slopes_far_out() {
    start();
    for (dtype, far) in [
        (F16, 256.0),
        (F16, 6e4),
        (Bf16, 1e30),
        (F32, 1e13),
        (F32, 1e38),
        (F64, 1e300),
    ] {
        let x = Tensor::from(vec![far, -far]).cast(dtype);
        for f in [nn::gelu, nn::gelu_exact, nn::silu, nn::mish, nn::softplus] {
            assert_values(
                &grad(|x: Tensor| f(&x).cast(F64).sum(..))(x.clone()),
                &[1.0, 0.0],
            );
        }
    }
}

/// The slopes are from the formulas, in f64. scripts/sweeps/pytorch.py goes through every op.
#[test]
fn slopes_neither_cancel_nor_overflow() {
    start();
    type Function = fn(&Tensor) -> Tensor;
    let cases: [(Function, DType, f64, f64); 11] = [
        (Tensor::expm1, F32, -20.0, (-20f64).exp()),
        (|x| nn::elu(x, 1.0), Bf16, -8.5, (-8.5f64).exp()),
        (nn::soft_sign, F32, 1e9, 1e-18),
        (nn::hard_sigmoid, Bf16, 2.984375, 1.0 / 6.0),
        (Tensor::erf, Bf16, 2.515625, 0.00201409),
        (|x| x.pow(500), Bf16, -1.0, -500.0),
        (|x| x.pow(0.0 * x), F32, 0.0, 0.0),
        (|x| x.atan2(300), F16, 400.0, 0.0012),
        (|x| x.atan2(3e-30), F32, 4e-30, 1.2e29),
        (|x| x.atan2(x), F32, 0.0, 0.0),
        (|x| x.full_like(8.5).fmod(x), Bf16, 0.9453125, -8.0),
    ];
    for (index, (f, dtype, x, slope)) in cases.into_iter().enumerate() {
        let found = grad(|x: Tensor| f(&x))(Tensor::from(x).cast(dtype))
            .item::<f64>()
            .unwrap();
        let allowed = if dtype == F32 { 1e-5 } else { 8e-3 };
        assert!(
            (found - slope).abs() <= allowed * slope.abs(),
            "case {index}: {found}"
        );
    }
}

#[test]
fn a_histogram_of_nothing_goes_from_0_to_1() {
    start();
    let (counts, edges) = Tensor::zeros([3, 0], F32).histogram(2);
    assert_values(&counts, &[0.0, 0.0]);
    assert_values(&edges, &[0.0, 0.5, 1.0]);
}

#[test]
fn a_masked_class_with_no_target_costs_nothing() {
    start();
    let logits = vector(&[f32::NEG_INFINITY, 0.0, 1.0]);
    let targets = vector(&[0.0, 0.25, 0.75]);
    let (loss, slopes) = value_and_grad(|x: Tensor| soft_cross_entropy(&x, &targets))(logits);
    let share = 1.0 / (1.0 + 1f64.exp());
    assert_values(&loss, &[(1.0 + 1f64.exp()).ln() - 0.75]);
    assert_values(&slopes, &[0.0, share - 0.25, 0.25 - share]);
}

#[test]
fn a_long_complex_product_keeps_its_digits() {
    start();
    for count in [100_000, 6_000_000] {
        let x = Tensor::from(vec![1.1f32; count]).cast(C64);
        assert_values(&(x.conj().matmul(&x).real() / count), &[1.21]);
    }
}

#[test]
fn time_stamps_are_told_apart() {
    start();
    for dtype in [I32, U32, I64, F64] {
        let times = (Tensor::from(vec![0, 10, 20]) + 1_700_000_000).cast(dtype);
        let wanted = times.slice(0, ..2) + 5;
        assert_values(
            &wanted.interp(&times, &vector(&[0.0, 10.0, 20.0])),
            &[5.0, 15.0],
        );
        assert_values(&times.searchsorted(1_700_000_012.5, Side::Left), &[2.0]);
        assert_values(&times.histogram(2).0, &[1.0, 2.0]);
    }
}

/// The values are mpmath's. scripts/sweeps/special.py goes through the whole domains.
#[test]
fn large_and_tiny_orders() {
    start();
    let [single, double] = [F32, F64].map(|dtype| move |x: f64| Tensor::scalar(x).cast(dtype));
    let shares = Tensor::from(vec![0.25f32, 0.75]);
    let logs = [
        (stats::poisson::logpmf(&single(1e6), 1e6), -7.826694),
        (stats::poisson::logpmf(&double(5e15), 5e15), -18.993046),
        (stats::binom::logpmf(&single(1e6), 2e6, 0.5), -7.480120),
        (stats::binom::logpmf(&single(1e8), 2e8, 0.5), -9.782705),
        (stats::gamma::logpdf(&single(1e8), 1e8, 1), -10.129279),
        (stats::beta::logpdf(&single(0.5), 1e8, 1e8), 9.331123),
        (stats::dirichlet::logpdf(&shares, &shares * 4e8), 9.821537),
        (stats::t::logpdf(&single(1e30), 1, 0, 1), -139.299836),
        (double(2.0).betaln(double(1e308)), -1418.392417),
        (single(1e-10).gammaincc(0.5).log(), -23.606074),
        (single(2.0).betainc(1e-6, 0.9).log(), -13.477195),
        (single(1e30).i1e() * 1e15, 0.398942),
        (single(-2e19).log_ndtr(), -2e38),
        (stats::t::logpdf(&single(1e20), 1e34, 0, 1), -6.907756e34),
        (double(1e12).gammainc(double(1e12 + 2e6)), 0.977250),
    ];
    let (found, expected): (Vec<_>, Vec<_>) =
        logs.into_iter().map(|(x, y)| (x.cast(F64), y)).unzip();
    assert_values(&stack(found, 0), &expected);
    let orders = vector(&[1e3, 1e5, 1e7, 1e8]);
    assert_values(&orders.betainc(&orders, 0.5), &[0.5; 4]);
}

#[test]
fn a_convolutions_gradient_reads_only_its_own_windows() {
    start();
    let kernel = noise(&[3, 3, 32, 32]);
    let same = ConvOptions::new().padding(Padding::Same);
    let slopes = jit(|(x, weights): (Tensor, Tensor)| {
        let loss =
            |(x, kernel): (Tensor, Tensor)| (nn::conv(&x, &kernel, &same) * &weights).sum(..);
        grad(loss)((x.clone(), kernel.cast(x.dtype())))
    });
    let zeros = Tensor::zeros([2, 16, 16, 32], F32);
    let pixels = |is_hit: Tensor| is_hit.any(-1).sum(..);
    for at in [6, 7] {
        let peak = |height: f32| zeros.at((0, at, at)).set(height);
        assert_values(
            &pixels(slopes.apply((zeros.clone(), peak(1.0))).0.not_equal(0)),
            &[9.0],
        );
        assert_values(
            &pixels(slopes.apply((zeros.clone(), peak(f32::NAN))).0.is_nan()),
            &[9.0],
        );
        let args = (zeros.clone(), peak(1.0) + 1e-8);
        let exact = slopes.apply(tree::map(&args, |x| x.cast(F64))).0;
        assert_values(
            &pixels(slopes.apply(args).0.sign().not_equal(exact.sign())),
            &[0.0],
        );
        let outside = noise(zeros.shape())
            .at((0, at - 1..at + 2, at - 1..at + 2))
            .set(0);
        assert_values(&slopes.apply((outside, peak(1.0))).1.abs().max(..), &[0.0]);
    }
}

#[test]
fn a_fourier_transform_counts_as_work() {
    start();
    let flops = |f: fn(&Tensor, isize) -> Tensor, dtype| {
        jit(|x: Tensor| f(&x, 1))
            .flops(&Tensor::placeholder([3, 4096], dtype))
            .unwrap()
    };
    assert_eq!(
        [flops(fft::fft, C64), 2 * flops(fft::rfft, F32)],
        [3 * 5 * 4096 * 12; 2]
    );
}

#[cfg(not(feature = "xla-rs"))]
#[test]
fn fourier_transforms_on_a_mesh() {
    use traxel::sharding::{Mesh, device_put};
    start();
    let mesh = Mesh::new([("a", 2), ("b", 2)]).unwrap();
    let loss = |x: Tensor| {
        let turned = fft::irfft(&(fft::rfft(&x, 1) * Complex::new(0.5, 1.0)), x.dim(1), 1);
        (fft::fftn(&x, ..).abs() + 1).sqrt().sum(..)
            + (turned.tanh() + fft::fft(&x, -1).imag().tanh()).sum(..)
    };
    let curvature = jit(|x: Tensor| jvp(grad(loss), x.clone(), x.cos()));
    for shape in [&[64, 32][..], &[701, 2], &[4, 6, 8]] {
        let x = noise(shape).cast(F64);
        let expected = curvature.call(x.clone()).unwrap();
        let last = if shape.len() == 3 {
            mesh.sharding(("a", .., "b"))
        } else {
            mesh.sharding((.., "b"))
        };
        for sharding in [mesh.sharding((.., "a")), last] {
            assert_same(
                &curvature.call(device_put(&x, sharding)).unwrap(),
                &expected,
            );
        }
    }
}
