//! Pairs each function written here with what JAX gave for the function of the same name.

use crate::recorded::{self, Recorded, float_bytes};
use std::sync::{Arc, Once};
use traxel::sharding::{Mesh, device_put};
use traxel::tree::{self, Tree};
use traxel::{Config, DType, Tensor, jit, jvp, value_and_grad};

type Function = Arc<dyn Fn(&[Tensor]) -> Vec<Tensor> + Send + Sync>;

pub struct Op {
    name: &'static str,
    f: Function,
}

/// A function of `N` tensors. Its inputs are chosen in `scripts/jax_cases/families`.
pub fn op<const N: usize, O: Tree + 'static>(name: &'static str, f: fn([&Tensor; N]) -> O) -> Op {
    let f = move |inputs: &[Tensor]| {
        assert_eq!(inputs.len(), N, "the number of inputs of `{name}`");
        tree::leaves(&f(std::array::from_fn(|i| &inputs[i])))
            .into_iter()
            .cloned()
            .collect()
    };
    Op {
        name,
        f: Arc::new(f),
    }
}

pub struct Case {
    pub f: Function,
    pub jax: Recorded,
}

/// Every set of inputs to every op. Each side must have all the names that the other has.
pub fn cases(ops: Vec<Op>, recorded: &'static str) -> Vec<Case> {
    start();
    let recorded = recorded::parse(recorded);
    let mut names: Vec<_> = recorded.iter().map(|case| case.name).collect();
    names.dedup();
    let ours: Vec<_> = ops.iter().map(|op| op.name).collect();
    let differs = (0..names.len().max(ours.len())).find(|&i| names.get(i) != ours.get(i));
    if let Some(i) = differs {
        panic!(
            "{:?} is here where scripts/jax_cases recorded {:?}",
            ours.get(i),
            names.get(i)
        );
    }
    let f = |name| ops.iter().find(|op| op.name == name).unwrap().f.clone();
    recorded
        .into_iter()
        .map(|jax| Case {
            f: f(jax.name),
            jax,
        })
        .collect()
}

/// Asks for enough devices for a `pmap` inside a `pmap`, before the first op.
pub fn start() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| traxel::configure(Config::new().cpu_devices(4)).unwrap());
}

pub fn floats(tensors: &[Tensor]) -> Vec<Tensor> {
    tensors
        .iter()
        .filter(|x| x.dtype().is_inexact())
        .cloned()
        .collect()
}

/// The tangent or cotangent that the script gives the float at `position`.
pub fn weights((position, like): (usize, &Tensor)) -> Tensor {
    const WEIGHTS: [f64; 7] = [1.0, -0.5, 2.0, 0.75, -1.5, 0.25, 1.25];
    let part = |i| {
        float_bytes(
            WEIGHTS[(i + 2 * position) % WEIGHTS.len()],
            like.dtype().real(),
        )
    };
    let parts = |i| {
        [i].into_iter()
            .chain(like.dtype().is_complex().then_some(i + 3))
    };
    let bytes: Vec<u8> = (0..like.size()).flat_map(parts).flat_map(part).collect();
    Tensor::from_bytes(bytes, like.shape(), like.dtype())
}

/// `inputs`, with `primals` in place of the floats among them.
pub fn with_floats(inputs: &[Tensor], primals: Vec<Tensor>) -> Vec<Tensor> {
    let mut primals = primals.into_iter();
    let input = |x: &Tensor| {
        if x.dtype().is_inexact() {
            primals.next()
        } else {
            Some(x.clone())
        }
    };
    inputs.iter().filter_map(input).collect()
}

impl Case {
    fn of_floats(&self, inputs: &[Tensor], primals: Vec<Tensor>) -> Vec<Tensor> {
        (self.f)(&with_floats(inputs, primals))
    }

    /// The results, and the gradient of the weighted sum of those that are floats.
    pub fn reverse(&self, inputs: &[Tensor]) -> [Vec<Tensor>; 2] {
        let loss = |primals| {
            let results = self.of_floats(inputs, primals);
            let term = |(i, y): (usize, &Tensor)| (y * weights((i, y))).sum(..).cast(DType::F32);
            let terms: Vec<_> = floats(&results).iter().enumerate().map(term).collect();
            (
                terms
                    .into_iter()
                    .fold(Tensor::scalar(0f32), |sum, term| sum + term),
                results,
            )
        };
        let ((_, results), gradients) = value_and_grad(loss)(floats(inputs));
        [results, gradients]
    }

    /// The results, and the tangents of those that are floats.
    pub fn forward(&self, inputs: &[Tensor]) -> [Vec<Tensor>; 2] {
        let primals = floats(inputs);
        let tangents = primals.iter().enumerate().map(weights).collect();
        let (results, tangents) = jvp(|primals| self.of_floats(inputs, primals), primals, tangents);
        [results, floats(&tangents)]
    }
}

/// Runs `f` on each case's `inputs`. One program for them all saves most of the compile time.
pub fn together<I: Tree, O: Tree>(
    cases: &[&Case],
    inputs: impl Fn(&Case) -> I,
    f: impl Fn(&Case, I) -> O,
) -> Vec<O> {
    let all = |inputs: Vec<I>| {
        cases
            .iter()
            .zip(inputs)
            .map(|(case, x)| f(case, x))
            .collect()
    };
    jit(all)
        .call(cases.iter().map(|case| inputs(case)).collect())
        .unwrap()
}

/// With `OPS_ON_MESH` set to `first` or `last`, each input is cut in two along that one of its even
/// axes.
fn placed(x: &Tensor) -> Tensor {
    let Ok(which) = std::env::var("OPS_ON_MESH") else {
        return x.clone();
    };
    let mut even = (0..x.rank()).filter(|&axis| x.shape()[axis].is_multiple_of(2));
    let cut = if which == "first" {
        even.next()
    } else {
        even.next_back()
    };
    let spec = Vec::from_iter((0..x.rank()).map(|axis| (Some(axis) == cut).then_some("a")));
    device_put(x, Mesh::new([("a", 2), ("b", 2)]).unwrap().sharding(spec))
}

/// Compares every case's types, values and gradients with JAX's.
pub fn check(cases: &[Case]) {
    let cases: Vec<_> = cases.iter().collect();
    let run = |case: &Case, inputs: Vec<Tensor>| {
        let differentiable = !case.jax.values_only && !case.jax.refused.contains(&"grad");
        (
            (case.f)(&inputs),
            differentiable.then(|| case.reverse(&inputs)[1].clone()),
        )
    };
    let mut failures = Vec::new();
    for cases in cases.chunks(64) {
        let results = together(cases, |case| tree::map(&case.jax.inputs, placed), run);
        for (Case { jax, .. }, (outputs, gradients)) in cases.iter().zip(results) {
            failures.extend(jax.compare("value", &outputs, &jax.outputs));
            failures
                .extend(gradients.and_then(|all| jax.compare("gradient", &all, &jax.gradients)));
        }
    }
    assert_none(failures);
}

pub fn assert_none(failures: Vec<String>) {
    assert!(
        failures.is_empty(),
        "{} differ from JAX:\n{}",
        failures.len(),
        failures.join("\n")
    );
}
