//! Custom derivatives. The rules here are not the true ones, so a test sees which was used.

use crate::common::*;
use traxel::{Tensor, checkpoint, custom_jvp, custom_vjp, grad, jit, jvp, pmap, scan, vmap};

/// `x * x`, whose slope is said to be `10 x`.
fn steep(x: Tensor) -> Tensor {
    let rule = |x: Tensor, dx: Tensor| (steep(x.clone()), x * 10.0 * dx);
    custom_jvp(|x: Tensor| &x * &x, rule)(x)
}

/// The identity, with its cotangent clipped to `limit`.
fn clipped(x: Tensor, limit: Tensor) -> Tensor {
    let backward = |limit: Tensor, dy: Tensor| (dy.clip(-&limit, &limit), limit.zeros_like());
    custom_vjp(
        |(x, _): (Tensor, Tensor)| x,
        |(x, limit)| (x, limit),
        backward,
    )((x, limit))
}

#[test]
fn a_custom_jvp_serves_both_modes_at_any_depth() {
    start();
    let x = Tensor::scalar(3f32);
    assert_values(&steep(x.clone()), &[9.0]);
    assert_values(&jvp(steep, x.clone(), 2.0.into()).1, &[60.0]);
    assert_values(&grad(grad(steep))(x.clone()), &[10.0]);
    assert_values(&grad(|x| checkpoint(steep)(x))(x), &[30.0]);

    let xs = vector(&[1.0, 2.0]);
    let compiled = jit(steep);
    let mapped = pmap(steep);
    let scanned = |x| scan((), x, |(), x| ((), steep(x))).1;
    let forms: [&dyn Fn(Tensor) -> Tensor; 4] =
        [&vmap(steep), &|x| compiled.apply(x), &scanned, &|x| {
            mapped.apply(x)
        }];
    for form in forms {
        assert_values(&grad(|x| form(x).sum(..))(xs.clone()), &[10.0, 20.0]);
    }
}

#[test]
fn a_custom_vjp_survives_vmap_and_scan() {
    start();
    let loss = |x: Tensor| clipped(x.clone(), 2.0.into()) * x.stop_gradient();
    let xs = vector(&[1.0, 5.0, -7.0]);
    let expected = [1.0, 2.0, -2.0];
    assert_values(&vmap(grad(loss))(xs.clone()), &expected);
    assert_values(&grad(|x| vmap(loss)(x).sum(..))(xs.clone()), &expected);
    let total = |x| scan(Tensor::from(0.0), x, |sum, x| (sum + loss(x), ())).0;
    assert_values(&jit(grad(total)).call(xs).unwrap(), &expected);
}

#[test]
fn rules_may_capture_arrays_and_take_integers() {
    start();
    let weights = vector(&[1.0, 2.0]);
    let slopes = vector(&[30.0, 40.0]);
    let shared = weights.clone();
    let rows = Tensor::new(&[1, 1], [2]);
    let f = custom_jvp(
        |(x, rows): (Tensor, Tensor)| (x * &weights).take(&rows, 0),
        move |(x, rows), (dx, _)| ((x * &shared).take(&rows, 0), (dx * &slopes).take(&rows, 0)),
    );
    assert_values(
        &grad(|x| f((x, rows.clone())).sum(..))(vector(&[1.0, 1.0])),
        &[0.0, 80.0],
    );
}
