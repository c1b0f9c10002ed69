//! `parallel` and `serial` give what the kernel gives alone.

use crate::common::*;
use std::cell::RefCell;
use traxel::ntk::{Kernel, parallel, serial};
use traxel::{Static, Tensor};

type Extra = (Tensor, Static<i32>);

fn polynomial(x1: &Tensor, x2: &Tensor, (shift, Static(degree)): &Extra) -> (Tensor, Tensor) {
    (
        (x1.matmul(&x2.t()) + shift).pow(*degree),
        x1.expand_dims(1) - x2,
    )
}

#[test]
fn any_number_of_rows() {
    start();
    let kernels: [&dyn Kernel<Extra, Output = _>; 3] = [
        &parallel(polynomial, 4),
        &serial(polynomial, 3),
        &serial(parallel(polynomial, 2), 4),
    ];
    let x2 = counting(&[5, 2]).cos();
    for kernel in kernels {
        for (rows, degree) in [(8, 2), (8, 3), (7, 2), (2, 2), (1, 2)] {
            let x1 = counting(&[rows, 2]).sin();
            let extra = (Tensor::scalar(1f32), Static(degree));
            assert_same(
                &kernel.apply(&x1, Some(&x2), &extra),
                &polynomial(&x1, &x2, &extra),
            );
            assert_same(
                &kernel.apply(&x1, None, &extra),
                &polynomial(&x1, &x1, &extra),
            );
        }
    }
}

#[test]
fn the_kernel_sees_only_its_share() {
    start();
    let seen = RefCell::new(Vec::new());
    let spy = |x1: &Tensor, x2: &Tensor, (): &()| {
        seen.borrow_mut().push((x1.dim(0), x2.dim(0)));
        x1.outer(x2)
    };
    parallel(spy, 4)
        .apply(&counting(&[10]), None, &())
        .wait()
        .unwrap();
    serial(parallel(spy, 2), 6)
        .apply(&counting(&[100]), None, &())
        .wait()
        .unwrap();
    assert_eq!(*seen.borrow(), [(3, 10), (3, 6)]);
}

#[test]
fn refuses_what_it_cannot_put_together() {
    start();
    let x = counting(&[4]);
    let outer = |x1: &Tensor, x2: &Tensor, (): &()| x1.outer(x2);
    let total = |x1: &Tensor, x2: &Tensor, (): &()| x1.outer(x2).sum(..);
    assert_says(
        failure(&serial(total, 2).apply(&x, None, &())),
        &["`output` is f32[]", file!()],
    );
    assert_says(
        failure(&serial(outer, 0).apply(&x, None, &())),
        &["`block` is 0", file!()],
    );
    assert_says(
        failure(&parallel(outer, 0).apply(&x, None, &())),
        &["`devices` is 0", file!()],
    );
    assert_says(
        failure(&parallel(outer, 2).apply(&counting(&[0]), None, &())),
        &["needs rows"],
    );
}

#[test]
fn kernels_of_different_sizes_share_one_program() {
    start();
    let kernel = parallel(|x1: &Tensor, x2: &Tensor, (): &()| x1.outer(x2), 4);
    let both = traxel::jit(|xs: [Tensor; 2]| xs.map(|x| kernel.apply(&x, None, &()).sum(..)));
    assert_same(
        &both.call([counting(&[8]), counting(&[6])]).unwrap(),
        &[784f32, 225.0].map(Tensor::scalar),
    );
}
