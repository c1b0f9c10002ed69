//! Loops and branches, against the same computation in plain Rust.

use crate::common::*;
use traxel::{DType, Scan, Tensor, cond, fori_loop, grad, jit, jvp, map, scan, switch};
use traxel::{vmap, while_loop};

#[test]
fn scan_forwards_backwards_and_unrolled() {
    start();
    let step = |carry: Tensor, x: Tensor| (&carry * 2.0 + x, carry);
    for unroll in [1, 2, 9] {
        let options = Scan::new().unroll(unroll);
        let (last, seen) = options.apply(Tensor::from(1.0), counting(&[5]), step);
        assert_values(&last, &[58.0]);
        assert_values(&seen, &[1.0, 2.0, 5.0, 12.0, 27.0]);
        let (last, seen) = options
            .reverse(true)
            .apply(Tensor::from(1.0), counting(&[5]), step);
        assert_values(&last, &[130.0]);
        assert_values(&seen, &[65.0, 32.0, 15.0, 6.0, 1.0]);
    }
    let (last, seen) = scan(Tensor::from(1.0), counting(&[0]), step);
    assert_same(&(last, seen), &(Tensor::scalar(1f32), counting(&[0])));
    let (_, powers) = Scan::new()
        .length(3)
        .apply(Tensor::from(1), (), |c, ()| (&c * 3, c));
    assert_same(&powers, &Tensor::new(&[1, 3, 9], [3]));
}

#[test]
fn a_weak_carry_takes_the_type_of_its_body() {
    start();
    for dtype in [DType::F16, DType::F64, DType::U8] {
        let (sum, ()) = scan(Tensor::from(0), counting(&[4]).cast(dtype), |c, x| {
            (c + x, ())
        });
        assert_same(&sum, &Tensor::scalar(6).cast(dtype));
    }
    let half = Tensor::scalar(5f32).cast(DType::F16);
    let (reset, ()) = scan(half.clone(), counting(&[2]), |_, _| (Tensor::from(0.0), ()));
    assert_same(&reset, &half.zeros_like());
}

#[test]
fn the_gradient_of_a_scan_reaches_carry_rows_and_captures() {
    start();
    // init * w^2 + x0 * w + x1
    let horner =
        |(init, xs, w): (Tensor, Tensor, Tensor)| scan(init, xs, |c, x| (c * &w + x, ())).0;
    let args = (
        Tensor::scalar(2f32),
        vector(&[5.0, 7.0]),
        Tensor::scalar(3f32),
    );
    assert_same(
        &grad(horner)(args),
        &(9.0.into(), vector(&[3.0, 1.0]), 17.0.into()),
    );
}

#[test]
fn while_loop_runs_each_instance_to_its_own_end() {
    start();
    let collatz = |n: Tensor| {
        let next = |n: &Tensor| cond(&(n % 2).equal(0), || n >> 1, || n * 3 + 1);
        while_loop(
            (n, Tensor::from(0)),
            |(n, _)| n.greater(1),
            |(n, steps)| (next(&n), steps + 1),
        )
        .1
    };
    assert_values(&collatz(Tensor::scalar(27)), &[111.0]);
    assert_values(
        &vmap(collatz)(Tensor::new(&[1, 6, 7], [3])),
        &[0.0, 8.0, 16.0],
    );

    let limit = Tensor::scalar(20f32) * 1.5;
    let grow = |x: Tensor| while_loop(x.clone(), |c| c.less(&limit), |c| c * &x);
    assert_same(
        &jvp(grow, Tensor::scalar(2f32), 1.0.into()),
        &(32.0.into(), 80.0.into()),
    );
}

#[test]
fn fori_loop_with_known_and_traced_bounds() {
    start();
    let product = |x: Tensor| fori_loop(1, 4, Tensor::from(1.0), |i, c| c * (&x + i));
    assert_values(&grad(product)(Tensor::scalar(0f32)), &[11.0]);
    assert_values(&fori_loop(4, 1, Tensor::from(1.0), |_, c| c * 2.0), &[1.0]);
    let triangle = jit(|n: Tensor| fori_loop(0, n, Tensor::from(0), |i, c| c + i));
    assert_same(
        &triangle.call(Tensor::scalar(5i64)).unwrap(),
        &Tensor::scalar(10i64),
    );
}

#[test]
fn branches_choose_and_differentiate() {
    start();
    let f = |x: Tensor| cond(&x.greater(0.0), || x.sqrt(), || 0.into());
    assert_values(&vmap(grad(f))(vector(&[4.0, -1.0])), &[0.25, 0.0]);
    assert_same(&f(Tensor::scalar(-1f64)), &Tensor::scalar(0f64));

    let x = vector(&[3.0]);
    let pick = |index: Tensor| switch(&index, [&|| &x + 1.0, &|| &x * &x, &|| -&x]);
    assert_values(
        &vmap(pick)(Tensor::new(&[-5, 0, 1, 2, 9], [5])),
        &[4.0, 4.0, 9.0, -3.0, -3.0],
    );
    assert_values(&pick(Tensor::scalar(1i64 << 32)), &[-3.0]);
}

#[test]
fn map_stacks_trees() {
    start();
    let (sums, doubles) = map(counting(&[3, 2]), |row| (row.sum(..), row * 2.0));
    assert_values(&sums, &[1.0, 5.0, 9.0]);
    assert_same(&doubles, &(counting(&[3, 2]) * 2.0));
}
