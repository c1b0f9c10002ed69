//! The ops that go to a kernel, and the loops that are rearranged, at sizes where that happens. The
//! expected values are the same formulas in `f64`, which has no kernels, in plain ops.

use crate::common::*;
use traxel::DType::{self, Bf16, Bool, F32, F64};
use traxel::layers::attention;
use traxel::{Keep, Scan, Static, Tensor, grad, jit, jvp, nn, random, scan, tree, vmap};

type Arrays = Vec<Tensor>;
type Formula<'a> = &'a dyn Fn(&[Tensor]) -> Tensor;

fn normal(seed: u64, shape: &[usize]) -> Tensor {
    random::normal(&random::key(seed), shape, F32)
}

/// Compares `f` in `f32` with `plain` in `f64`, and counts the calls of `kernel`.
#[track_caller]
fn agrees(
    args: &Arrays,
    f: impl Fn(Arrays) -> Arrays,
    plain: impl Fn(Arrays) -> Arrays,
    kernel: &str,
) -> usize {
    let f = jit(f);
    let wide = tree::map(args, |x| x.cast(F64));
    for (actual, expected) in f
        .call(args.clone())
        .unwrap()
        .iter()
        .zip(jit(plain).call(wide).unwrap())
    {
        let [actual, expected] = [actual, &expected].map(|x| x.to_vec::<f64>().unwrap());
        let largest = expected.iter().fold(1.0, |largest, x| x.abs().max(largest));
        let wrong = actual
            .iter()
            .zip(&expected)
            .find(|(a, e)| (*a - *e).abs() > 1e-5 * largest || a.is_nan());
        assert!(
            actual.len() == expected.len() && wrong.is_none(),
            "{wrong:?} of {args:.0?}"
        );
    }
    f.hlo(args).unwrap().matches(kernel).count()
}

fn gradient(f: impl Fn(&[Tensor]) -> Tensor) -> impl Fn(Arrays) -> Arrays {
    grad(move |args: Arrays| f(&args).sin().sum(..))
}

fn plain_softmax(x: &Tensor) -> Tensor {
    let powers = (x - x.max(Keep(-1)).stop_gradient()).exp();
    &powers / powers.sum(Keep(-1))
}

fn plain_attention(a: &[Tensor], mask: Option<&Tensor>) -> Tensor {
    let scores = a[0].matmul(&a[1].swap_axes(-1, -2)) / (a[0].dim(-1) as f64).sqrt();
    plain_softmax(
        &mask
            .iter()
            .fold(scores, |scores, mask| mask.select(scores, f32::MIN)),
    )
    .matmul(&a[2])
}

#[test]
fn attention_and_its_gradient_under_any_mask() {
    start();
    let queries = 203;
    let keys = 270;
    let args = vec![
        normal(0, &[2, 2, queries, 20]) * 2.0,
        normal(1, &[2, 1, keys, 20]),
        normal(2, &[2, 2, keys, 9]),
    ];
    let ones = Tensor::ones([queries, keys], Bool);
    let masks = [
        None,
        Some(ones.tril(0)),
        // A window, which leaves the first queries nothing to see.
        Some(ones.tril(-5).triu(-40)),
        Some(normal(3, &[2, 1, 1, keys]).greater(0)),
        Some(ones.tril(67) & normal(3, &[2, 1, 1, keys]).greater(-1)),
        Some(ones.triu(100) & normal(5, &[queries, keys]).greater(0)),
        Some(normal(4, &[2, queries, 1]).greater(-1)),
    ];
    for mask in &masks {
        let ours = |a: &[Tensor]| attention(&a[0], &a[1], &a[2], mask.as_ref());
        let plain = |a: &[Tensor]| plain_attention(a, mask.as_ref());
        let both =
            |f: &dyn Fn(&[Tensor]) -> Tensor, a: Arrays| [vec![f(&a)], gradient(f)(a)].concat();
        assert!(
            agrees(
                &args,
                |a| both(&ours, a),
                |a| both(&plain, a),
                "traxel_attention"
            ) >= 2
        );
    }
}

#[test]
fn attention_that_is_written_by_hand_gets_the_kernel() {
    start();
    let mut args = Vec::from_iter((0..3).map(|seed| normal(seed, &[2, 3, 40, 12])));
    args.push(normal(3, &[3, 40, 40]));
    // One sentence has no words, so that all its scores are replaced.
    let is_word = Tensor::arange(40).less(Tensor::new(&[25, 0], [2, 1, 1, 1]));
    let causal = Tensor::ones([40, 40], Bool).tril(0);
    let products = |a: &[Tensor]| a[0].matmul(&a[1].swap_axes(-1, -2));
    let all_scores: [Formula; 6] = [
        &|a| products(a) * 0.3,
        &|a| (&a[0] * 0.5).matmul(&(a[1].swap_axes(-1, -2) * 0.7)),
        &|a| products(a) / 4.0 + &a[3],
        &|a| is_word.select(products(a) / 4.0, -1e9),
        &|a| (!&causal).select(f32::NEG_INFINITY, products(a) * 0.3),
        &|a| traxel::einsum("bhqd,bhkd->bhqk", [&a[0], &a[1]]) * 0.3,
    ];
    for scores in all_scores {
        let ours = |a: &[Tensor]| nn::softmax(&scores(a), -1).matmul(&a[2]);
        let plain = |a: &[Tensor]| plain_softmax(&scores(a)).matmul(&a[2]);
        let both =
            |f: &dyn Fn(&[Tensor]) -> Tensor, a: Arrays| [vec![f(&a)], gradient(f)(a)].concat();
        let calls = agrees(
            &args,
            |a| both(&ours, a),
            |a| both(&plain, a),
            "traxel_attention",
        );
        assert!(calls >= 2);
    }
    // A score of -5 is not hidden.
    let damped = |a: &[Tensor]| is_word.select(products(a), -5.0);
    let ours = |a: Arrays| vec![nn::softmax(&damped(&a), -1).matmul(&a[2])];
    let plain = |a: Arrays| vec![plain_softmax(&damped(&a)).matmul(&a[2])];
    assert_eq!(agrees(&args, ours, plain, "traxel_attention"), 0);
}

#[test]
fn a_softmax_that_is_used_again_is_not_taken_for_attention() {
    start();
    let args = Vec::from_iter((0..3).map(|seed| normal(seed, &[32, 8])));
    let products = |a: &[Tensor]| a[0].matmul(&a[1].t());
    let in_a_rule = |a: &[Tensor]| {
        let shares = nn::softmax(&products(a).stop_gradient(), -1);
        let mix = move |x: Tensor| shares.matmul(&x);
        traxel::custom_jvp(mix.clone(), move |x, tangent| (mix(x), mix(tangent)))(a[2].clone())
    };
    let plain = |a: &[Tensor]| plain_softmax(&products(a).stop_gradient()).matmul(&a[2]);
    assert_eq!(
        agrees(
            &args,
            gradient(in_a_rule),
            gradient(plain),
            "traxel_attention"
        ),
        0
    );

    let iterated = |shares: Tensor, a: Arrays| {
        let in_a_loop = traxel::fori_loop(0, 5, a[2].clone(), |_, x| shares.matmul(&x));
        let unrolled = (0..5).fold(a[2].slice(1, ..1), |x, _| shares.matmul(&x));
        vec![in_a_loop, unrolled]
    };
    let ours = |a: Arrays| iterated(nn::softmax(&products(&a), -1), a);
    let plain = |a: Arrays| iterated(plain_softmax(&products(&a)), a);
    assert_eq!(agrees(&args, ours, plain, "traxel_attention"), 0);
}

#[test]
fn attention_that_is_written_by_hand_keeps_its_line() {
    start();
    let f = jit(|x: Tensor| nn::softmax(&x.matmul(&x.t()), -1).matmul(&x));
    let lines = f.explain(&floats(&[32, 8])).unwrap().lines;
    assert!(!format!("{lines:?}").contains("attention.rs"), "{lines:?}");
}

#[test]
fn attention_with_dropout_gets_the_kernel() {
    start();
    let mut args = Vec::from_iter((0..3).map(|seed| normal(seed, &[2, 2, 130, 12])));
    args.push(normal(3, &[130, 130]));
    let is_word = Tensor::arange(130).less(Tensor::new(&[101, 0], [2, 1, 1, 1]));
    let products = |a: &[Tensor]| a[0].matmul(&a[1].swap_axes(-1, -2)) * 0.3;
    let all_scores: [Formula; 2] = [&|a| products(a) + &a[3], &|a| {
        is_word.select(products(a), -1e9)
    }];
    let key = random::key(7);
    let kept = random::bernoulli(&key, 0.7, [2, 2, 130, 130]);
    let dropouts: [&dyn Fn(Tensor) -> Tensor; 3] = [
        &|shares| traxel::layers::dropout(&key, &shares, 0.3),
        &|shares| kept.select(shares / 0.7, 0),
        &|shares| kept.cast(shares.dtype()) * shares / 0.7,
    ];
    for (scores, dropout) in all_scores.into_iter().cycle().zip(dropouts) {
        let ours = |a: &[Tensor]| dropout(nn::softmax(&scores(a), -1)).matmul(&a[2]);
        let plain = |a: &[Tensor]| dropout(plain_softmax(&scores(a))).matmul(&a[2]);
        let all = |f: &dyn Fn(&[Tensor]) -> Tensor, a: Arrays| {
            let tangent = jvp(|a: Arrays| f(&a), a.clone(), a.clone()).1;
            [vec![f(&a), tangent], gradient(f)(a)].concat()
        };
        let calls = agrees(
            &args,
            |a| all(&ours, a),
            |a| all(&plain, a),
            "traxel_attention",
        );
        assert!(calls >= 2);
    }
    // The second sentence's shares are NaN until they are zeroed.
    let scores = |a: &[Tensor]| is_word.select(products(a), f32::NEG_INFINITY);
    let cleaned = |shares: Tensor, a: Arrays| vec![is_word.select(shares, 0).matmul(&a[2])];
    let ours = |a: Arrays| cleaned(nn::softmax(&scores(&a), -1), a);
    let plain = |a: Arrays| cleaned(plain_softmax(&scores(&a)), a);
    assert_eq!(agrees(&args, ours, plain, "traxel_attention"), 1);
}

#[test]
fn attention_that_is_written_in_bf16_gets_the_kernel() {
    start();
    let args = Vec::from_iter((0..3).map(|seed| normal(seed, &[3, 40, 12]).cast(Bf16)));
    let causal = Tensor::ones([40, 40], Bool).tril(0);
    let f = jit(|a: Arrays| {
        let scores = causal.select(a[0].matmul(&a[1].swap_axes(-1, -2)) / 12f64.sqrt(), -1e9);
        nn::softmax(&scores.cast(F32), -1).cast(Bf16).matmul(&a[2])
    });
    assert!(f.hlo(&args).unwrap().contains("traxel_attention"));
    let exact = plain_attention(&tree::map(&args, |x| x.cast(F64)), Some(&causal));
    let actual = f.call(args).unwrap();
    assert_eq!(actual.dtype(), Bf16);
    let error: f64 = (actual.cast(F64) - exact).abs().max(..).item().unwrap();
    assert!(error < 0.02, "{error}");
}

#[test]
fn a_mask_of_floats_is_added_to_the_scores_and_has_a_gradient() {
    start();
    let queries = 70;
    let keys = 203;
    let arrays = [[2, 2, queries, 20], [2, 1, keys, 20], [2, 1, keys, 9]]
        .map(|it| normal(it[2] as u64, &it));
    let hidden =
        |shape: &[usize], level: f32| normal(5, shape).less(0.5).select(normal(6, shape), level);
    let causal = Tensor::ones([queries, keys], Bool)
        .tril(-3)
        .select(Tensor::scalar(0f32), f32::NEG_INFINITY);
    let plain = |a: &[Tensor]| {
        let scores = a[0].matmul(&a[1].swap_axes(-1, -2)) / 20f64.sqrt() + &a[3];
        plain_softmax(&a[3].is_infinite().select(f32::MIN, scores)).matmul(&a[2])
    };
    let ours = |a: &[Tensor]| attention(&a[0], &a[1], &a[2], Some(&a[3]));
    let both = |f: &dyn Fn(&[Tensor]) -> Tensor, a: Arrays| [vec![f(&a)], gradient(f)(a)].concat();
    for bias in [
        normal(3, &[2, queries, keys]),
        hidden(&[2, 1, 1, keys], f32::NEG_INFINITY),
        hidden(&[2, 2, queries, keys], f32::MIN),
        normal(4, &[queries, 1]),
        causal,
    ] {
        let args = [&arrays[..], &[bias]].concat();
        assert!(
            agrees(
                &args,
                |a| both(&ours, a),
                |a| both(&plain, a),
                "traxel_attention"
            ) >= 2
        );
    }
    // One query is too few for the kernel.
    let q = Tensor::ones([1, 1], F32);
    let k = Tensor::ones([2, 1], F32);
    let v = Tensor::new(&[10f32, 20.0], [2, 1]);
    for (mask, expected) in [([0.0, f32::NEG_INFINITY], 10.0), ([-1.0, -3.0], 11.192029)] {
        assert_values(&attention(&q, &k, &v, Some(&vector(&mask))), &[expected]);
    }
}

#[test]
fn the_shares_of_large_tied_scores_still_add_up_to_one() {
    start();
    let x = normal(0, &[32, 16]).tile([2, 1]);
    let lowest = Tensor::full([64, 64], f32::MIN, F32);
    for (scale, mask) in [
        (1.0, None),
        (30.0, None),
        (1e3, None),
        (1e4, None),
        (1.0, Some(&lowest)),
    ] {
        let total = |v: Tensor| attention(&(&x * scale), &(&x * scale), &v, mask).sum(..);
        assert_values(&grad(total)(Tensor::ones([64, 1], F32)).sum(..), &[64.0]);
    }
}

#[test]
fn a_layers_mask_of_three_axes_has_one_for_the_batch() {
    start();
    // There are as many rows as heads, so either reading would fit.
    for (key_heads, positions) in [(4, 5), (2, 5), (2, 20)] {
        let layer =
            traxel::layers::MultiHeadAttention::new(&random::key(0), 16, 4, key_heads).window(4);
        let x = normal(1, &[4, positions, 16]);
        let bias = normal(2, &[4, positions, positions]);
        for mask in [bias.greater(-1), bias] {
            let each = (0..4).map(|row| layer.forward(&x.index(row), Some(&mask.index(row))));
            assert_same(&layer.forward(&x, Some(&mask)), &traxel::stack(each, 0));
        }
    }
}

#[test]
fn attention_under_the_other_transforms() {
    start();
    let args: Arrays = (0..3).map(|seed| normal(seed, &[3, 24, 8])).collect();
    let mask = Tensor::ones([24, 24], Bool).tril(0);
    type Function<'a> = &'a dyn Fn(&[Tensor]) -> Tensor;
    type Stack<'a> = &'a dyn Fn(Function, Arrays) -> Arrays;
    let stacks: [(Stack, usize); 5] = [
        (&|f, a| vmap(gradient(f))(a), 2),
        (
            &|f, a| {
                gradient(|a| vmap(|q: Tensor| f(&[q, a[1].index(0), a[2].index(1)]))(a[0].clone()))(
                    a,
                )
            },
            2,
        ),
        (
            &|f, a| gradient(|v| f(&[a[0].clone(), a[1].clone(), v[0].clone()]))(a[2..].to_vec()),
            2,
        ),
        (&|f, a| vec![jvp(|a: Arrays| f(&a), a.clone(), a).1], 0),
        (
            &|f, a| gradient(|a| gradient(f)(a.to_vec()).remove(1))(a),
            1,
        ),
    ];
    for (stack, least) in stacks {
        let ours = |a| stack(&|a| attention(&a[0], &a[1], &a[2], Some(&mask)), a);
        assert!(
            agrees(
                &args,
                ours,
                |a| stack(&|a| plain_attention(a, Some(&mask)), a),
                "traxel_attention"
            ) >= least
        );
    }
}

#[test]
fn softmax_of_long_rows() {
    start();
    let args = vec![normal(0, &[37, 1031]) * 20.0];
    let ours = |a: &[Tensor]| nn::softmax(&a[0], -1) * 9.0 + nn::log_softmax(&a[0], 1) / 50.0;
    let plain = |a: &[Tensor]| plain_softmax(&a[0]) * 9.0 + plain_softmax(&a[0]).log() / 50.0;
    assert_eq!(
        agrees(
            &args,
            |a| vec![ours(&a)],
            |a| vec![plain(&a)],
            "traxel_fused"
        ),
        1
    );
    assert!(agrees(&args, gradient(ours), gradient(plain), "traxel_fused") >= 1);

    let [inf, nan] = [f32::INFINITY, f32::NAN];
    let rows =
        [[0.0, -inf], [-inf, -inf], [inf, 0.0], [nan, 0.0]].map(|row| vector(&row).tile([500]));
    let shares = nn::softmax(&traxel::stack(rows, 0), 1)
        .slice(1, ..2)
        .to_vec::<f32>()
        .unwrap();
    assert!(
        shares[..2] == [0.002, 0.0] && shares[2..].iter().all(|x| x.is_nan()),
        "{shares:?}"
    );
}

#[test]
fn a_norm_or_a_loss_and_its_gradient_are_one_pass() {
    start();
    let rows = 150;
    let width = 333;
    let args = vec![normal(0, &[3, rows / 3, width]) + 5.0, normal(1, &[width])];
    let labels = Tensor::arange(rows).reshape([3, rows / 3]) * 2;
    let norm = |a: &[Tensor]| {
        let centred = &a[0] - a[0].mean(Keep(-1));
        &centred * (centred.square().mean(Keep(-1)) + 1e-5).rsqrt() * &a[1]
    };
    let loss = |a: &[Tensor]| traxel::layers::cross_entropy(&(&a[0] * &a[1]), &labels);
    let squares = |f: &dyn Fn(&[Tensor]) -> Tensor, a| grad(|a: Arrays| f(&a).square().sum(..))(a);
    assert_eq!(
        agrees(
            &args,
            |a| squares(&norm, a),
            |a| squares(&norm, a),
            "traxel_fused"
        ),
        1
    );
    assert!(
        agrees(
            &args,
            |a| squares(&loss, a),
            |a| squares(&loss, a),
            "traxel_fused"
        ) >= 1
    );
}

#[test]
fn the_largest_of_computed_rows_is_found_and_its_ties_share_the_gradient() {
    start();
    let args = vec![(normal(0, &[40, 700]) * 2.0).round()];
    for axis in [0, 1] {
        let bent = |x: &Tensor| (x * 0.3).exp() * 1.7 + x;
        let both = |a: Arrays| {
            let slopes = gradient(|a| bent(&a[0]).max(axis) / 20.0)(a.clone());
            [
                slopes,
                vec![bent(&a[0]).argmax(axis), bent(&a[0]).argmin(axis)],
            ]
            .concat()
        };
        assert!(agrees(&args, both, both, "traxel_fused") >= 1);
    }
}

#[test]
fn an_extreme_is_found_whatever_shape_its_reduction_takes() {
    start();
    let cases: [(&[usize], &[i64]); 4] = [
        (&[512, 4, 4], &[1, 2]),
        (&[64, 8, 16], &[0]),
        (&[65536], &[0]),
        (&[9, 70, 3, 5], &[1, 3]),
    ];
    for (shape, axes) in cases {
        let args = vec![normal(0, shape) * 0.4];
        let bent = |x: &Tensor| (x * 0.3 + 0.1).tanh().exp();
        let all = |a: Arrays| {
            let slopes = gradient(|a| bent(&a[0]).max(axes) + bent(&a[0]).min(axes))(a.clone());
            let shares = nn::softmax(&(&a[0] * 1.1e12 + 0.7e12), axes);
            [slopes, vec![shares]].concat()
        };
        assert!(agrees(&args, all, all, "traxel_fused") >= 1);
    }
}

#[test]
fn causal_attention_takes_memory_that_is_linear_in_its_length() {
    start();
    for dtype in [F32, Bf16] {
        let f = jit(gradient(|a| {
            let mask = Tensor::ones([a[0].dim(-2); 2], Bool).tril(0).triu(-1000);
            attention(&a[0], &a[0], &a[0], Some(&mask))
        }));
        let text = f
            .optimized_hlo(&vec![Tensor::zeros([1, 5000, 16], dtype)])
            .unwrap();
        assert!(
            text.contains("5000,16]") && !text.contains("5000,5000]"),
            "{text}"
        );
    }
}

#[test]
fn attention_in_half_precision_is_that_of_f32_rounded() {
    start();
    let mask = Tensor::ones([70, 70], Bool).tril(0);
    for (dtype, step) in [(Bf16, 1.0 / 128.0), (DType::F16, 1.0 / 1024.0)] {
        let args: Arrays = (0..3)
            .map(|seed| normal(seed, &[2, 70, 24]).cast(dtype))
            .collect();
        let f = jit(|a: Arrays| attention(&a[0], &a[1], &a[2], Some(&mask)));
        assert!(f.hlo(&args).unwrap().contains("traxel_attention"));
        let exact = plain_attention(&tree::map(&args, |x| x.cast(F64)), Some(&mask));
        let error = (f.call(args).unwrap().cast(F64) - &exact).abs() / (exact.abs() + 0.01);
        assert!(error.max(..).item::<f64>().unwrap() < step);
    }
}

#[test]
fn a_running_product_stays_zero_where_the_later_factors_would_overflow() {
    start();
    let factors = Tensor::arange(70_000).minimum(2).cast(F32);
    let products = jit(|x: Tensor| x.cumprod(0)).apply(factors);
    assert_values(&products, &[0.0; 70_000]);
}

#[test]
fn running_totals_along_each_axis() {
    start();
    let args = vec![normal(0, &[7, 301, 19]) * 0.05];
    for axis in 0..3 {
        let sum = |a: &[Tensor]| a[0].cumsum(axis);
        assert_eq!(
            agrees(&args, gradient(sum), gradient(sum), "traxel_running"),
            2
        );
        let all = |a: Arrays| {
            vec![
                (&a[0] + 1.0).cumprod(axis),
                a[0].cummax(axis),
                a[0].cummin(axis),
            ]
        };
        assert_eq!(agrees(&args, all, all, "traxel_running"), 3);
    }
    let with_nan = Tensor::arange(100).cast(F32).at(50).set(f32::NAN).cummax(0);
    assert_eq!(with_nan.is_nan().sum(..).item::<i32>().unwrap(), 50);
}

#[test]
fn the_largest_of_long_rows_in_rusts_order() {
    start();
    let ties = (normal(0, &[5, 5003]) * 30.0)
        .round()
        .at((1, traxel::Step(.., 700)))
        .set(f32::NAN);
    let rising = Tensor::arange(2 * 5003).reshape([2, 5003]);
    for (x, count) in [
        (ties.clone(), 50),
        (ties.cast(Bf16), 1),
        (ties.cast(DType::I32), 5003),
        (rising, 70),
    ] {
        let top = jit(|x: Tensor| x.top_k(count).1);
        assert!(top.hlo(&x).unwrap().contains("traxel_top_k"));
        let mut expected = Vec::new();
        for row in x.to_vec::<f64>().unwrap().chunks(5003) {
            let (mut order, key): (Vec<_>, _) = ((0..5003).collect(), |i: &i32| {
                row[*i as usize].min(f64::INFINITY)
            });
            order.sort_by(|i, j| key(j).partial_cmp(&key(i)).unwrap());
            expected.extend(&order[..count]);
        }
        assert_eq!(
            top.call(x).unwrap().to_vec::<i32>().unwrap(),
            expected as Vec<i32>
        );
    }
}

#[test]
fn a_scans_products_move_out_of_it() {
    start();
    let args = vec![
        normal(0, &[6, 3, 130]),
        normal(1, &[130, 140]) * 0.1,
        normal(2, &[140, 140]) * 0.1,
    ];
    let step =
        |a: &[Tensor], h: &Tensor, x: Tensor| (x.sin().matmul(&a[1]) + h.matmul(&a[2].t())).tanh();
    for reverse in [false, true] {
        let looped = |a: &[Tensor]| {
            let start = Tensor::zeros([3, 140], a[0].dtype());
            Scan::new()
                .reverse(reverse)
                .apply(start, a[0].clone(), |h, x| (step(a, &h, x), ()))
                .0
        };
        let unrolled = |a: &[Tensor]| {
            let order = (0..6).map(|i| if reverse { 5 - i } else { i });
            order.fold(Tensor::zeros([3, 140], F64), |h, i| {
                step(a, &h, a[0].index(i))
            })
        };
        assert_eq!(
            agrees(
                &args,
                gradient(looped),
                gradient(unrolled),
                "traxel_product"
            ),
            6
        );
        // The input's product, and the gradients of the input and the weights.
        let hlo = jit(gradient(looped)).hlo(&args).unwrap();
        assert_eq!(
            hlo.split_once("ENTRY")
                .unwrap()
                .1
                .matches("traxel_product")
                .count(),
            4
        );
    }
}

#[test]
fn a_product_that_a_scan_only_stacks_is_made_after_it() {
    start();
    let args = vec![
        normal(0, &[5, 3, 130]),
        normal(1, &[130, 140]) * 0.1,
        normal(2, &[140]),
    ];
    let step = |a: &[Tensor], h: Tensor, x: Tensor| {
        let h = (h + &x).sin();
        let y = (h.matmul(&a[1]) + &a[2]).tanh() * x.sum(Keep(-1)) + h.max(Keep(-1));
        (h, y)
    };
    let looped = |a: Arrays| vec![scan(a[0].index(0), a[0].clone(), |h, x| step(&a, h, x)).1];
    let unrolled = |a: Arrays| {
        let rows = a[0].unstack(0).into_iter().scan(a[0].index(0), |h, x| {
            let y;
            (*h, y) = step(&a, h.clone(), x);
            Some(y)
        });
        vec![traxel::stack(rows.collect::<Vec<_>>(), 0)]
    };
    assert_eq!(agrees(&args, looped, unrolled, "traxel_product"), 1);
    let hlo = jit(looped).hlo(&args).unwrap();
    assert!(
        hlo.split_once("ENTRY")
            .unwrap()
            .1
            .contains("traxel_product")
    );
}

#[test]
fn a_pools_gradient_keeps_its_kernel_under_vmap_and_has_a_derivative() {
    start();
    let args = vec![normal(0, &[2, 3, 11, 12, 5])];
    let pool = |x: Tensor| nn::max_pool(&x.square(), &nn::PoolOptions::new([3, 3]).stride(2));
    let first = |a: Arrays| vec![vmap(grad(|x: Tensor| pool(x).sin().sum(..)))(a[0].clone())];
    assert_eq!(agrees(&args, first, first, "traxel_pool_gradient"), 1);
    let second = gradient(|a| first(a.to_vec()).remove(0) * 0.01);
    assert!(agrees(&args, &second, &second, "traxel_pool_gradient") > 0);
}

#[test]
fn a_scans_large_stacks_are_neither_cleared_nor_copied() {
    start();
    let args = vec![normal(0, &[9, 2000])];
    for unroll in [1, 2] {
        let stacks = |a: Arrays| {
            let step = |sum: Tensor, x: Tensor| (&sum + &x, vec![sum.sin(), x.cos()]);
            Scan::new()
                .unroll(unroll)
                .apply(a[0].index(0), a[0].clone(), step)
                .1
        };
        let plain = |a: Arrays| vec![(a[0].cumsum(0) - &a[0] + a[0].index(0)).sin(), a[0].cos()];
        assert_eq!(agrees(&args, stacks, plain, "traxel_unset"), 2);
        let text = jit(stacks).optimized_hlo(&args).unwrap();
        assert!(!text.contains("f32[9,2000]{1,0} copy("), "{text}");
    }
}

#[test]
fn only_a_loop_of_small_ops_becomes_one_function() {
    start();
    let f = jit(|xs: Tensor| scan(xs.index(0), xs, |sum, x| (sum * 0.5 + x, ())).0);
    for (size, is_one) in [(4, true), (5000, false)] {
        assert_eq!(
            f.hlo(&floats(&[3, size]))
                .unwrap()
                .contains("xla_cpu_small_call"),
            is_one
        );
        assert_values(
            &f.call(Tensor::ones([3, size], F32)).unwrap().max(..),
            &[1.875],
        );
    }
}

#[test]
fn a_loop_converts_no_whole_array_of_bf16_at_each_step() {
    start();
    let f = jit(|xs: Tensor| {
        let write = |i: Tensor, all: Tensor| {
            all.dynamic_update_slice_in_dim(&-all.dynamic_slice_in_dim(&i, 1, 0), &i, 0)
        };
        traxel::fori_loop(0, 50, traxel::map(xs, |x| x * 2.0), write)
    });
    let xs = Tensor::ones([50, 4096], Bf16);
    let text = f.optimized_hlo(&xs).unwrap();
    let updates: Vec<_> = text
        .lines()
        .filter(|line| {
            line.contains(" dynamic-update-slice(") || line.contains("target=\"traxel_fused")
        })
        .collect();
    assert!(
        updates.len() >= 2 && updates.iter().all(|line| line.contains("= u16[50,4096]")),
        "{text}"
    );
    assert_values(&f.call(xs).unwrap().max(..), &[-2.0]);
}

#[test]
fn a_function_keeps_the_signatures_that_it_used_last() {
    start();
    let traces = std::cell::Cell::new(0);
    let f = jit(|(x, _): (Tensor, Static<usize>)| (traces.set(traces.get() + 1), x).1);
    let is_traced = |number| {
        (
            traces.replace(0),
            f.ir(&(floats(&[]), Static(number))).unwrap(),
            traces.get() == 1,
        )
            .2
    };
    assert!((1..=300).all(|number| is_traced(number) && is_traced(0) == (number == 1)));
    assert!(!is_traced(300) && !is_traced(50) && is_traced(1));
}

#[test]
fn a_loop_in_place_reads_a_row_of_its_own_carry_as_it_was() {
    start();
    let eliminate = |a: Arrays| {
        let step = |i: Tensor, x: Tensor| &x - a[1].expand_dims(1) * x.index(i);
        vec![traxel::fori_loop(0, 20, a[0].clone(), step)]
    };
    let args = vec![normal(0, &[300, 200]), normal(1, &[300]) * 0.2];
    assert_eq!(agrees(&args, eliminate, eliminate, "traxel_fused"), 1);
}

#[test]
fn a_scans_gradient_shifts_large_squares_by_their_own_maximum() {
    start();
    let total = |a: Arrays| {
        let step = |total: Tensor, points: Tensor| {
            let differences = points.expand_dims(1) - &a[1];
            (
                total + (-(&differences * &differences)).logsumexp(1).sum(..),
                (),
            )
        };
        scan(Tensor::zeros([], a[0].dtype()), a[0].clone(), step).0
    };
    // Rows this short are left to XLA.
    let args = vec![
        normal(0, &[2, 1100]) + 3e4,
        vector(&[0.0, -1e3, -2e3, -3e3]),
    ];
    agrees(&args, grad(total), grad(total), "traxel_fused");
}
