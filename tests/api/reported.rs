//! Wrong results that have been reported of XLA on the CPU, as a user would meet them here.
//!
//! Numbers are those of openxla/xla's tracker, unless another project is named. Each expected value
//! is worked out by hand or in Rust.

use crate::common::*;
use traxel::DType::*;
use traxel::{Keep, Tensor, Tree, fori_loop, grad, jit, nn, vmap, while_loop};

#[track_caller]
fn check<A: Tree + Clone>(args: A, f: impl Fn(A) -> Tensor, expected: &[f64]) {
    for result in [jit(&f).call(args.clone()).unwrap(), f(args)] {
        let actual = result.to_vec::<f64>().unwrap();
        let same = |(a, e): (&f64, &f64)| a == e || a.is_nan() && e.is_nan();
        assert!(
            actual.len() == expected.len() && actual.iter().zip(expected).all(same),
            "{actual:?}"
        );
    }
}

fn ints(values: &[i32]) -> Tensor {
    Tensor::new(values, [values.len()])
}

#[test]
fn an_update_reads_the_array_as_it_was() {
    start();
    // 49176
    let shift = |x: Tensor| x.at(1..).set(x.slice(0, ..5));
    let shifted = [0.0, 0.0, 1.0, 2.0, 3.0, 4.0];
    check(counting(&[6]), |x| shift(x).expand_dims(0), &shifted);
    check(
        counting(&[6, 1]),
        |x| x.reshape([6]).at(1..).set(x.slice(0, ..5).squeeze(1)),
        &shifted,
    );
    let twice = |x| fori_loop(0, 2, x, |_, x: Tensor| shift(x.flatten(0)).expand_dims(0));
    check(counting(&[1, 6]), twice, &[0.0, 0.0, 0.0, 1.0, 2.0, 3.0]);
    let donated = jit(|x: Tensor| shift(x.reshape([6])).reshape([2, 3])).donate([0]);
    assert_values(&donated.call(counting(&[2, 3])).unwrap(), &shifted);
}

#[test]
fn a_loop_between_constants_runs_as_often_as_in_rust() {
    start();
    // 48454
    for (first, end, step) in [(0, 1, 2), (5, 4, 2), (32, 20, 32), (0, 10, 32), (0, 40, 32)] {
        for included in [false, true] {
            let goes_on = |(i, _): &(Tensor, _)| {
                if included {
                    i.less_equal(end)
                } else {
                    i.less(end)
                }
            };
            let count = |n| {
                while_loop((first.into(), n), goes_on, |(i, n): (_, Tensor)| {
                    (i + step, n + 1)
                })
                .1
            };
            let expected = (first..end + i32::from(included))
                .step_by(step as usize)
                .count();
            // A loop of small ops is compiled in another way.
            for size in [1, 2048] {
                check(
                    Tensor::zeros([size], I32),
                    |n| count(n).max(..),
                    &[expected as f64],
                );
            }
        }
    }
    // 47384, and JAX's 33348
    check(
        Tensor::scalar(2),
        |step| while_loop(0.into(), |i: &Tensor| i.less(7), |i| i + &step),
        &[8.0],
    );
    let unused = |(i, x): (Tensor, Tensor)| (i + 1, fori_loop(0, 2, x, |_, x| x * 2.0));
    check(
        (),
        |()| while_loop((0.into(), 1.0.into()), |(i, _)| i.less(3), unused).0,
        &[3.0],
    );
}

#[test]
fn each_of_nested_slices_is_clamped() {
    start();
    // 49121, 48024, 49120, and JAX's 40849
    let at = |i: i32, j: i32| (Tensor::arange(10), Tensor::scalar(i), Tensor::scalar(j));
    check(
        at(9, 0),
        |(x, i, j)| x.dynamic_slice([&i], [4]).dynamic_slice([&j], [1]),
        &[6.0],
    );
    check(
        at(3, 5),
        |(x, i, j)| x.dynamic_slice([&i], [4]).index(&j),
        &[6.0],
    );
    check(
        at(4, 8),
        |(x, i, j)| x.roll(&i, 0).dynamic_slice([&j], [4]),
        &[2.0, 3.0, 4.0, 5.0],
    );
    let write = |(x, i, j): (Tensor, Tensor, Tensor)| {
        let block = x
            .dynamic_slice([&i], [4])
            .dynamic_update_slice(&ints(&[-1]), [&j]);
        x.dynamic_update_slice(&block, [&i]).slice(0, 3..)
    };
    check(at(1, 7), write, &[3.0, -1.0, 5.0, 6.0, 7.0, 8.0, 9.0]);
    check(at(9, 0), write, &[3.0, 4.0, 5.0, -1.0, 7.0, 8.0, 9.0]);
}

#[test]
fn indices_of_any_type() {
    start();
    // 48718, 48717, 45401, 34260 and 44890
    check(
        Tensor::scalar(200u8),
        |i| Tensor::zeros([300], F32).at(&i).set(1.0).argmax(0),
        &[200.0],
    );
    check(
        Tensor::arange(5),
        |x| x.index(Tensor::scalar(0x8000_0001u32)),
        &[4.0],
    );
    check(
        ints(&[0, 0]),
        |i| Tensor::scalar(3).reshape([1]).take(&i, 0),
        &[3.0; 2],
    );
    let table = || Tensor::arange(6).reshape([2, 3]).cast(F32).square();
    check(
        (),
        |()| table().take(&Tensor::arange(3), 1) + 1,
        &[1.0, 2.0, 5.0, 10.0, 17.0, 26.0],
    );
    let bump = vmap(|(x, i): (Tensor, Tensor)| x.at(&i).add(10.0));
    check(
        (counting(&[2, 3]), ints(&[2, 0])),
        |args| bump(args).t(),
        &[0.0, 13.0, 1.0, 4.0, 12.0, 5.0],
    );
}

#[test]
fn signed_integers_wrap() {
    start();
    // 46628 and 41784
    let x = || ints(&[12, 7, 15]).cast(I8);
    check(x(), |x| (&x * &x).abs(), &[112.0, 49.0, 31.0]);
    check(x(), |x| (&x * &x).floor_divide(4), &[-28.0, 12.0, -8.0]);
    check(ints(&[i32::MIN, -3]), |x| x.abs().less(0), &[1.0, 0.0]);
    check((), |()| Tensor::iota([200], 0, I8).less(0).sum(..), &[72.0]);
}

#[test]
fn huge_logits_have_a_softmax() {
    start();
    // JAX's 37234
    for scale in [0.3, 3.3, 1.7] {
        let logits = || vector(&[1.1e10, 0.0]);
        check(logits(), |x| nn::softmax(&(x / scale), 0), &[1.0, 0.0]);
        check(
            logits(),
            |x| nn::log_softmax(&(x * scale), 0).max(..),
            &[0.0],
        );
        check(
            logits(),
            |x| (x * scale).logsumexp(0),
            &[(1.1e10 * scale as f32).into()],
        );
    }
}

#[test]
fn arithmetic_is_done_as_written() {
    start();
    let multiples = || Tensor::arange(1000).cast(F32) * 41.0;
    check(multiples(), |x| (x / 41.0).floor().sum(..), &[499_500.0]);
    let rows = || {
        multiples()
            .slice(0, 1..)
            .expand_dims(1)
            .broadcast_to([999, 4])
            + 0.0
    };
    check(rows(), |x| (&x / x.max(Keep(1))).floor().sum(..), &[3996.0]);
    check(vector(&[3e38]), |x| x / 3e38, &[1.0]);
    check(vector(&[61_440.0]).cast(F16), |x| x / 320.0 / 384.0, &[0.5]);
    check(
        vector(&[1.0 / 1024.0]).cast(F16),
        |x| x * 384.0 * 320.0,
        &[120.0],
    );
    let args = (
        vector(&[1.0 / 1024.0; 2]).cast(F16),
        Tensor::full([], 320, F16),
    );
    check(args, |(x, scale)| x * 384.0 * scale, &[120.0; 2]);
}

#[test]
fn special_values() {
    start();
    // 49174, 41122, 44705, 37159, and JAX's 39707
    check(
        vector(&[1.0, f32::NAN, 2.0]).cast(F16),
        |x| x.max(..),
        &[f64::NAN],
    );
    check(vector(&[9.0, -9.0]), |x| x.erf(), &[1.0, -1.0]);
    let never = |x: Tensor| x.not_equal(0).logical_xor(x.not_equal(0)).cast(F32);
    check(vector(&[1.0]), |x| never(x.clone()).atan2(never(x)), &[0.0]);
    check(
        Tensor::from_bytes(vec![0u8, 1, 2, 255], [4], Bool),
        |x| x.sum(..),
        &[3.0],
    );
    let error = |x: Tensor| (x.log1p() - f64::ln_1p(-0.414_189_2)).abs().less(3e-16);
    check(Tensor::scalar(-0.414_189_2f64), error, &[1.0]);
}

#[test]
fn sums_and_products_of_many_axes() {
    start();
    // TensorFlow's 126892, JAX's 39103, 39257 and 40412, and 38597
    check(
        vector(&[2.0, 3.0]),
        |x| x.broadcast_to([4, 2]).prod(Keep(0)),
        &[16.0, 81.0],
    );
    let squares = vmap(|x: Tensor| counting(&[3, 3]).matmul(&x).square().sum(..));
    check(
        Tensor::ones([32_769, 3], F32),
        |x| squares(x).min(..),
        &[9.0 + 144.0 + 441.0],
    );
    let factors = (
        Tensor::ones([2, 3, 2, 1, 2, 3, 4, 5], F32),
        counting(&[2, 1, 1, 3, 1, 1, 1, 1]),
    );
    check(
        factors,
        |(x, y)| (x * y).sum([1, 2, 4, 5, 6, 7]) / 720.0,
        &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0],
    );
    let tied = grad(|w: Tensor| w.take(&ints(&[1, 1]), 0).matmul(&w.t()).sum(..));
    check(counting(&[2, 2]), tied, &[4.0, 6.0, 8.0, 14.0]);
}
