//! Every stack of two and of three transforms, against JAX. `stacks.py` makes the numbers.

use crate::common::*;
use std::collections::HashMap;
use traxel::{Tensor, Vmap, checkpoint, cond, grad, jit, jvp, pmap, psum, scan, stack};

const TRANSFORMS: [&str; 8] = [
    "jit",
    "grad",
    "jvp",
    "vmap",
    "pmap",
    "scan",
    "cond",
    "checkpoint",
];

/// A function from two numbers to two, under `transforms`, outermost first. Each one gives such a
/// function again, so they stack in any order.
fn stacked(transforms: &[&str], x: Tensor) -> Tensor {
    let Some((&outer, inner)) = transforms.split_first() else {
        return x.sin() * x.flip(0);
    };
    let f = |x| stacked(inner, x);
    let rows = stack([&x, &(&x * 0.5)], 0);
    let name = format!("axis{}", inner.len());
    let instance = |row: Tensor| f(row.clone()) + psum(&row, name.as_str()) * 0.25;
    match outer {
        "jit" => jit(f).apply(x),
        "grad" => grad(|x| f(x).cos().sum(..))(x),
        "jvp" => jvp(f, x.clone(), x.cos()).1,
        "vmap" => Vmap::new(instance).axis_name(&name).apply(rows).mean(0),
        "pmap" => pmap(instance).axis_name(&name).apply(rows).mean(0),
        "scan" => {
            scan(x.clone(), rows, |carry, row| {
                (f(carry * &x).tanh() + row, ())
            })
            .0
        }
        "cond" => cond(
            &x.sum(..).greater(1.0),
            || f(x.clone()),
            || f(&x * 2.0) - &x,
        ),
        "checkpoint" => checkpoint(f)(x),
        _ => unreachable!(),
    }
}

/// Checks the stacks that start with `outer`: those of two eagerly, and those of three compiled.
fn check(outer: &str) {
    start();
    let expected: HashMap<String, Vec<f64>> =
        serde_json::from_str(include_str!("stacks.json")).unwrap();
    let x = Tensor::new(&[0.9f64, 0.4], [2]);
    let compare = |transforms: &[&str], actual: &Tensor| {
        let name = transforms.join(" ");
        let actual = actual
            .to_vec::<f64>()
            .unwrap_or_else(|error| panic!("{name}: {error}"));
        let close = actual
            .iter()
            .zip(&expected[&name])
            .all(|(a, e)| (a - e).abs() < 1e-9);
        assert!(close, "{name}: {actual:?} is not {:?}", expected[&name]);
    };
    // A machine may have one GPU.
    let has_devices = traxel::backend().unwrap().devices().len() >= DEVICES;
    let others = || {
        TRANSFORMS
            .into_iter()
            .filter(|&name| has_devices || name != "pmap")
    };
    for middle in others() {
        compare(&[outer, middle], &stacked(&[outer, middle], x.clone()));
        let all = jit(|x: Tensor| {
            Vec::from_iter(others().map(|inner| stacked(&[outer, middle, inner], x.clone())))
        });
        for (inner, actual) in others().zip(all.apply(x.clone())) {
            compare(&[outer, middle, inner], &actual);
        }
    }
}

macro_rules! outermost {
    ($($test:ident: $transform:literal,)*) => {$(
        #[test]
        fn $test() {
            check($transform);
        }
    )*};
}

outermost! {
    under_jit: "jit",
    under_grad: "grad",
    under_jvp: "jvp",
    under_vmap: "vmap",
    under_pmap: "pmap",
    under_scan: "scan",
    under_cond: "cond",
    under_checkpoint: "checkpoint",
}
