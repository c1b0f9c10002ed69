//! Derivatives, against ones worked out by hand.

use crate::common::*;
use traxel::{DType, Tensor, grad, hessian, jacfwd, jacrev, jit, jvp, value_and_grad, vjp};

fn scalar(value: f32) -> Tensor {
    Tensor::scalar(value)
}

#[test]
fn an_inner_derivative_does_not_confuse_an_outer_one() {
    start();
    let f = |x: Tensor| &x * grad(|y: Tensor| &x + y)(scalar(1.0));
    assert_values(&grad(f)(scalar(1.0)), &[1.0]);
    assert_values(&jit(grad(f)).call(scalar(1.0)).unwrap(), &[1.0]);
}

#[test]
fn higher_orders() {
    start();
    let f = |x: Tensor| x.sin() * x.exp();
    let sin = 0.5f64.sin();
    let cos = 0.5f64.cos();
    let exp = 0.5f64.exp();
    assert_values(&grad(grad(f))(scalar(0.5)), &[2.0 * cos * exp]);
    assert_values(&grad(grad(grad(grad(f))))(scalar(0.5)), &[-4.0 * sin * exp]);
    assert_values(
        &jvp(grad(grad(f)), scalar(0.5), 1.0.into()).1,
        &[2.0 * (cos - sin) * exp],
    );
}

#[test]
fn extra_outputs_and_unused_arguments() {
    start();
    let f = |(x, _unused): (Tensor, Tensor)| ((&x * &x).sum(..), (x.argmax(0), x.stop_gradient()));
    let ((loss, (best, same)), (dx, unused)) =
        value_and_grad(f)((vector(&[1.0, 3.0]), counting(&[3])));
    assert_values(&loss, &[10.0]);
    assert_eq!(best.item::<i32>().unwrap(), 1);
    assert_values(&same, &[1.0, 3.0]);
    assert_values(&dx, &[2.0, 6.0]);
    assert_values(&unused, &[0.0; 3]);
    assert_values(
        &grad(|x: Tensor| x.stop_gradient() * x)(scalar(3.0)),
        &[3.0],
    );
}

#[test]
fn jvp_and_vjp_pass_integers_by() {
    start();
    let f = |(x, rows): (Tensor, Tensor)| (x.take(&rows, 0) * 2.0, rows + 1);
    let x = vector(&[1.0, 2.0, 3.0]);
    let rows = Tensor::new(&[2, 2], [2]);
    let (_, tangent) = jvp(
        f,
        (x.clone(), rows.clone()),
        (vector(&[0.0, 1.0, 5.0]), rows.clone()),
    );
    assert_same(&tangent, &(vector(&[10.0, 10.0]), rows.zeros_like()));

    let (_, pullback) = vjp(f, (x, rows.clone()));
    for (given, expected) in [([1.0, 0.0], 2.0), ([1.0, 3.0], 8.0)] {
        let cotangent = pullback((vector(&given), rows.clone()));
        assert_same(
            &cotangent,
            &(vector(&[0.0, 0.0, expected]), rows.zeros_like()),
        );
    }
}

#[test]
fn jacobians_put_the_results_axes_first() {
    start();
    let matrix = counting(&[3, 2]);
    let f = |x: Tensor| matrix.matmul(&(&x * &x));
    let expected = Tensor::new(&[0f32, 4.0, 4.0, 12.0, 8.0, 20.0], [3, 2]);
    assert_same(&jacfwd(f)(vector(&[1.0, 2.0])), &expected);
    assert_same(&jacrev(f)(vector(&[1.0, 2.0])), &expected);

    let product = |x: Tensor| x.prod(..) + x.pow(3).sum(..);
    let second = hessian(product)(Tensor::new(&[2f64, 5.0], [2, 1]));
    assert_same(
        &second,
        &Tensor::new(&[12f64, 1.0, 1.0, 30.0], [2, 1, 2, 1]),
    );

    let (by_a, by_b) = jacrev(|(a, b): (Tensor, Tensor)| a * b)((vector(&[1.0, 2.0]), scalar(3.0)));
    assert_same(&by_a, &Tensor::new(&[3f32, 0.0, 0.0, 3.0], [2, 2]));
    assert_same(&by_b, &vector(&[1.0, 2.0]));
}

#[test]
fn a_gradient_has_its_arguments_type() {
    start();
    for dtype in [DType::F16, DType::Bf16, DType::F64] {
        let slope =
            grad(|x: Tensor| (x.cast(DType::F32) * 3.0).sum(..))(vector(&[1.0]).cast(dtype));
        assert_same(&slope, &vector(&[3.0]).cast(dtype));
    }
}
