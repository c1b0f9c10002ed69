//! What is computed from Rust floats alone has all its digits when it meets an `f64`.

use crate::common::*;
use traxel::{DType, Tensor, fori_loop, grad, jit, nn, scan, vmap};

#[track_caller]
fn assert_digits(name: &str, actual: Tensor, expected: f64) {
    assert_eq!(actual.dtype(), DType::F64, "{name}");
    let actual = actual.to_vec::<f64>().unwrap()[0];
    assert!(
        (actual / expected - 1.0).abs() < 1e-14,
        "{name}: {actual} is not {expected}"
    );
}

#[test]
fn under_every_transform_and_none() {
    start();
    let five = || Tensor::from(5.0);
    let functions: [(&dyn Fn() -> Tensor, f64); 5] = [
        (&|| five().log(), 5f64.ln()),
        (&|| (five() / 3.0 + 0.1).sqrt(), (5.0 / 3.0 + 0.1f64).sqrt()),
        (&|| Tensor::from(2).sqrt(), 2f64.sqrt()),
        (&|| five().pow(0.3), 5f64.powf(0.3)),
        (&|| nn::sigmoid(&five()), 1.0 / (1.0 + (-5f64).exp())),
    ];
    let one = Tensor::scalar(1f64);
    let ones = Tensor::ones([2], DType::F64);
    for (factor, expected) in functions {
        let f = |x: Tensor| x * factor();
        let outside = factor();
        assert_digits("eager", f(one.clone()), expected);
        assert_digits("jit", jit(f).call(one.clone()).unwrap(), expected);
        assert_digits(
            "captured",
            jit(|x: Tensor| x * &outside).call(one.clone()).unwrap(),
            expected,
        );
        assert_digits("grad", grad(f)(one.clone()), expected);
        assert_digits("vmap", vmap(f)(ones.clone()), expected);
        let looped = jit(|xs: Tensor| {
            let before = factor();
            scan((), xs, |(), x| ((), x * &before)).1
        });
        assert_digits("scan", looped.call(ones.clone()).unwrap(), expected);
    }
}

#[test]
fn as_an_argument_or_a_carry() {
    start();
    let one = Tensor::scalar(1f64);
    let scale = jit(|rate: Tensor| &one * rate.log());
    for rate in [0.1, 0.3] {
        assert_digits("argument", scale.call(rate.into()).unwrap(), f64::ln(rate));
    }
    let value = traxel::value_and_grad(|rate: Tensor| &one * rate.log())(0.1.into()).0;
    assert_digits("differentiated", value, 0.1f64.ln());
    let chosen = jit(|x: Tensor| x.greater(0).select(0.1, 0.2) * x);
    assert_digits("chosen", chosen.call(one.clone()).unwrap(), 0.1);
    assert_digits(
        "carry",
        fori_loop(0, 3, Tensor::from(0.1), |_, sum| sum + &one),
        3.1,
    );
}

#[test]
fn by_itself_it_is_still_an_f32_that_takes_a_narrower_type() {
    start();
    let log = Tensor::from(5.0).log();
    assert_eq!(
        (log.dtype(), log.item::<f32>().unwrap()),
        (DType::F32, 5f64.ln() as f32)
    );
    assert_eq!((Tensor::ones([], DType::F16) * log).dtype(), DType::F16);
}
