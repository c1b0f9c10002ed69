//! A value that is made of Rust floats has all their digits when it meets an `f64`, wherever it has
//! been.

use crate::common::*;
use traxel::DType::*;
use traxel::*;

type Function = fn(&Tensor) -> Tensor;

/// Each gives `[0.1, 0.3]` from `[1, 3]`, as an `f32` until it meets another type.
const WAYS: [(&str, Function); 13] = [
    ("select", |n| n.less(2).select(0.1, 0.3)),
    ("ops", |n| {
        ((n * 0.7).exp().log() / 7.0).reshape([1, 2]).t().flatten(0)
    }),
    ("jit", |n| jit(|n: Tensor| n * 0.1).apply(n.clone())),
    ("a donated operand", |n| {
        jit(|n: Tensor| n * 0.1).donate([0]).apply(n + 0)
    }),
    ("through jit", |n| {
        jit(|(x, y): (Tensor, Tensor)| x * y).apply((n * 0.3, (1.0 / 3.0).into()))
    }),
    ("cond", |n| cond(&n.sum(..).less(9), || n * 0.1, || n * 0.2)),
    ("switch", |n| {
        let tenth = |i: i32| {
            switch(
                &n.index(i),
                [&|| Tensor::from(0.0), &|| 0.1.into(), &|| 0.3.into()],
            )
        };
        n.less(2).select(tenth(0), tenth(1))
    }),
    ("checkpoint", |n| checkpoint(|n: Tensor| n * 0.1)(n.clone())),
    ("vmap", |n| vmap(|n: Tensor| n * 0.1)(n.clone())),
    ("map", |n| map(n * 0.2, |x: Tensor| x * 0.5)),
    ("scan", |n| {
        scan(0.1.into(), n.clone(), |x: Tensor, _: Tensor| (&x + 0.2, x)).1
    }),
    ("a custom rule", |n| nn::relu(&(n * 0.1))),
    ("a special function", |n| (n * 0.1).ndtr().ndtri()),
];

#[test]
fn through_eager_ops_calls_branches_and_rules() {
    start();
    let n = Tensor::from(vec![1, 3]);
    let one = Tensor::from(vec![1f64, 1.0]);
    for (name, way) in WAYS {
        assert_eq!(way(&n).dtype(), F32, "{name}");
        assert_values(&way(&n), &[0.1, 0.3]);
        let outcomes = [
            way(&n) * &one,
            way(&n).cast(F64),
            jit(|n: Tensor| way(&n) * &one).apply(n.clone()),
            jit(|n: Tensor| way(&n)).apply(n.clone()) * &one,
            jit(|x: Tensor| x * &one).apply(way(&n)),
            map(way(&n), |x: Tensor| x * one.index(0)),
        ];
        for (number, outcome) in outcomes.iter().enumerate() {
            let found = outcome.to_vec::<f64>().unwrap();
            let error = (found[0] - 0.1).abs() + (found[1] - 0.3).abs();
            assert!(error < 2e-15, "{name}, form {number}: {found:?}");
        }
    }
}

#[test]
fn an_op_that_has_run_before_takes_each_arrays_own_digits() {
    start();
    let one = Tensor::from(vec![1f64]);
    for (count, step) in [(1, 0.1), (3, 0.1), (3, 0.7)] {
        let product = Tensor::from(vec![count]) * step * &one;
        assert_eq!(product.item::<f64>().unwrap(), f64::from(count) * step);
    }
}

#[test]
fn a_cast_to_f32_rounds_for_good_and_a_long_loop_keeps_no_history() {
    start();
    let tenth = Tensor::from(vec![1]) * 0.1;
    assert_eq!(
        tenth.cast(F32).cast(F64).item::<f64>().unwrap(),
        f64::from(0.1f32)
    );
    // Dropping a chain of this length would overflow the stack.
    let step = jit(|x: Tensor| x * 0.5 + 0.1);
    let last = (0..30_000).fold(tenth, |x, _| step.apply(x));
    assert_values(&last.cast(F64), &[0.2]);
}

#[test]
fn a_small_result_does_not_keep_a_large_array_for_its_digits() {
    start();
    let frames = Tensor::ones([300, 300], U8);
    let corner = |frames: Tensor| (frames / 255.0).index((0, 0));
    for pixel in [corner(frames.clone()), jit(corner).apply(frames.clone())] {
        assert_eq!(
            pixel.cast(F64).item::<f64>().unwrap(),
            f64::from(1f32 / 255.0)
        );
    }
}
