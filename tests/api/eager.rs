//! An eager op that has run before takes a short cut, which must tell like operands from unlike.

use crate::common::*;
use traxel::{DType, Tensor, jit};

#[test]
fn a_repeated_op_agrees_with_its_compiled_form() {
    start();
    let x = vector(&[1.0, 2.0]);
    let y = vector(&[5.0, -3.0]);
    let half = vector(&[1.0]).cast(DType::F16);
    let weak = Tensor::from(2.0).broadcast_to([2]);
    let others: [Tensor; 7] = [
        x.clone(),
        y.clone(),
        weak,
        3.into(),
        2.5.into(),
        0.0.into(),
        (-0.0).into(),
    ];
    for _ in 0..2 {
        for (a, b) in [&x, &y, &half]
            .into_iter()
            .flat_map(|a| others.iter().map(move |b| (a, b)))
        {
            // The last product shows whether a result is weak.
            let ops = |()| [a - b, b - a, a.atan2(b) * 2, b.atan2(-1), (b + b) * &half];
            assert_same(&ops(()), &jit(ops).call(()).unwrap());
        }
    }
}

#[test]
fn a_failure_is_reported_each_time() {
    start();
    for _ in 0..2 {
        assert_says(
            failure(&(counting(&[2]) + counting(&[3]))),
            &["in `add` of f32[2] and f32[3]", file!()],
        );
    }
}
