//! Prints and host callbacks from inside compiled programs.

use crate::common::*;
use std::sync::{Arc, Mutex};
use traxel::{Tensor, cond, debug, grad, jit, pmap, scan, vmap};

/// The numbers that `run` reports through the function it is given.
fn reported(run: impl FnOnce(&dyn Fn(&Tensor)) -> Tensor) -> Vec<f32> {
    start();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let report = |x: &Tensor| {
        let seen = seen.clone();
        debug::callback(x, move |x| {
            seen.lock().unwrap().extend(x.to_vec::<f32>().unwrap())
        });
    };
    run(&report).wait().unwrap();
    seen.lock().unwrap().clone()
}

#[test]
fn in_order_under_each_transform() {
    let twice = |report: &dyn Fn(&Tensor), x: Tensor| {
        report(&x);
        report(&(&x + 10.0));
        x * 2.0
    };
    let x = || counting(&[3]);
    assert_eq!(
        reported(|r| twice(r, x())),
        [0.0, 1.0, 2.0, 10.0, 11.0, 12.0]
    );
    assert_eq!(
        reported(|r| jit(|x| twice(r, x)).apply(x())),
        [0.0, 1.0, 2.0, 10.0, 11.0, 12.0]
    );
    let scanned = reported(|r| scan((), x(), |(), x| ((), twice(r, x))).1);
    assert_eq!(scanned, [0.0, 10.0, 1.0, 11.0, 2.0, 12.0]);
    let mapped = reported(|r| jit(vmap(|x| twice(r, x))).apply(x()));
    assert_eq!(mapped, [0.0, 1.0, 2.0, 10.0, 11.0, 12.0]);
    assert_eq!(
        reported(|r| jit(grad(|x| twice(r, x))).apply(1.0.into())),
        [1.0, 11.0]
    );

    let mut each = reported(|r| pmap(|x| twice(r, x)).apply(x()));
    each.sort_by(f32::total_cmp);
    assert_eq!(each, [0.0, 1.0, 2.0, 10.0, 11.0, 12.0]);
}

#[test]
fn once_in_a_program_that_a_pmap_replicates() {
    let mut seen = reported(|report| {
        let inner = pmap(|x: Tensor| {
            report(&x);
            x
        });
        let outer = |x: Tensor| {
            report(&x.sum(..));
            inner.apply(x)
        };
        jit(outer).apply(vector(&[1.0, 2.0]))
    });
    seen.sort_by(f32::total_cmp);
    assert_eq!(seen, [1.0, 2.0, 3.0]);
}

#[test]
fn only_in_the_branch_taken() {
    let seen = reported(|report| {
        let step = |(), x: Tensor| (cond(&x.greater(0.5), || report(&x), || ()), x);
        scan((), counting(&[3]), step).1
    });
    assert_eq!(seen, [1.0, 2.0]);
}

#[test]
fn print_writes_a_line_for_each_step() {
    if !is_alone() {
        let output = alone("callbacks::print_writes_a_line_for_each_step", &[]);
        return assert_says(output, &["0 of [0. 1.]!\n1 of [2. 3.]!\n"]);
    }
    let rows = (Tensor::arange(2), counting(&[2, 2]));
    let show = jit(|rows| scan((), rows, |(), row| (debug::print("{} of {}!", &row), ())));
    show.call(rows).unwrap();
}

#[test]
fn a_failure_on_the_host_is_an_error() {
    start();
    let run = |f: fn(Tensor)| {
        let program = jit(|x: Tensor| {
            debug::callback(&x, f);
            x + 1.0
        });
        program
            .call(counting(&[2]))
            .and_then(|y| y.wait())
            .unwrap_err()
    };
    assert_says(run(|_| panic!("no good")), &["no good"]);
    assert_says(run(|x| drop(x.sum(..))), &["a callback cannot compute"]);
    let unfilled = jit(|x: Tensor| debug::print("{} {}", &x)).call(counting(&[2]));
    assert_says(unfilled.unwrap_err(), &["2 `{}` for 1 tensors", file!()]);
}
