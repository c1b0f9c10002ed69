//! `vmap`'s axes and names. Each op's rule is tested in tests/ops.

use crate::common::*;
use traxel::{Tensor, Vmap, axis_index, grad, jit, psum, stack, vmap};

#[test]
fn in_and_out_axes() {
    start();
    let a = counting(&[2, 3]);
    let b = vector(&[1.0, 10.0]);
    let c = counting(&[3]);
    let f = |(a, (b, c)): (Tensor, (Tensor, Tensor))| (a * &b + c, b.clone(), b);
    let map = Vmap::new(f).in_axes((-1, (None, 0))).out_axes((1, None, 0));
    let (sum, shared, repeated) = map.apply((a, (b.clone(), c)));
    assert_same(
        &sum,
        &Tensor::new(&[0f32, 2.0, 4.0, 30.0, 41.0, 52.0], [2, 3]),
    );
    assert_same(&shared, &b);
    assert_same(&repeated, &stack([&b, &b, &b], 0));
}

#[test]
fn gradients_for_each_example() {
    start();
    let w = vector(&[1.0, -1.0]);
    let each = vmap(|x: Tensor| grad(|w: Tensor| w.dot(&x).pow(2))(w.clone()));
    assert_values(
        &each(counting(&[3, 2])),
        &[0.0, -2.0, -4.0, -6.0, -8.0, -10.0],
    );
    assert_eq!(each(counting(&[0, 2])).shape(), [0, 2]);
}

#[test]
fn a_named_axis_and_a_size_alone() {
    start();
    let share = Vmap::new(|x: Tensor| &x / psum(&x, "i")).axis_name("i");
    assert_values(&share.apply(vector(&[1.0, 3.0])), &[0.25, 0.75]);
    let indices = Vmap::new(|()| axis_index("i")).axis_name("i").axis_size(3);
    assert_values(&indices.apply(()), &[0.0, 1.0, 2.0]);
}

#[test]
fn a_nested_jit_sees_the_size_of_each_enclosing_axis() {
    start();
    let count = jit(|x: Tensor| psum(&x.ones_like(), "i"));
    let counts = Vmap::new(|x| count.apply(x)).axis_name("i");
    assert_values(&counts.apply(counting(&[2])), &[2.0; 2]);
    assert_values(&counts.apply(counting(&[3])), &[3.0; 3]);
}

#[test]
fn a_map_and_a_custom_op_print_their_settings() {
    let map = traxel::Vmap::new(|x: Tensor| x)
        .axis_name("batch")
        .axis_size(3);
    assert_says(
        format!("{map:?}"),
        &["Vmap", r#"axis_name: Some("batch")"#, "axis_size: Some(3)"],
    );

    start();
    let op = traxel::CustomOp::new(
        "refuser",
        |like| Ok(like.to_vec()),
        |inputs, outputs| Err(format!("{inputs:?} to {outputs:?}").into()),
    );
    assert_eq!(format!("{op:?}"), r#"CustomOp { name: "refuser", .. }"#);
    #[cfg(not(feature = "xla-rs"))]
    assert_says(
        failure(&op.apply([counting(&[2])])),
        &["[Input(f32[2])] to [Output(f32[2])]"],
    );
}
