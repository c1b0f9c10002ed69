//! Second derivatives of the scientific ops, in reverse over reverse, against central differences
//! of the first.

use crate::case::{Case, assert_none, floats, together, weights};
use crate::families;
use crate::recorded::parts;
use traxel::{Tensor, grad};

const FAMILIES: [&str; 3] = [
    "Linear algebra",
    "Special functions and densities",
    "Equations and trees",
];
const STEP: f64 = 1e-5;

/// The change of the gradient along the weights, by both ways.
fn both(case: &Case, inputs: Vec<Tensor>) -> [Vec<Tensor>; 2] {
    let wide = |x: &Tensor| {
        if x.dtype().is_inexact() {
            x.cast(x.dtype().double())
        } else {
            x.clone()
        }
    };
    let inputs = Vec::from_iter(inputs.iter().map(wide));
    let at = floats(&inputs);
    let along = Vec::from_iter(floats(&inputs).iter().enumerate().map(weights));
    let gradient =
        |at: Vec<Tensor>| case.reverse(&crate::case::with_floats(&inputs, at))[1].clone();
    let slope = |at| {
        let terms = gradient(at)
            .into_iter()
            .zip(&along)
            .map(|(g, v)| (g * v).sum(..).real());
        terms.fold(Tensor::scalar(0f64), |sum, term| sum + term)
    };
    let moved = |by: Tensor| gradient(at.iter().zip(&along).map(|(x, v)| x + v * &by).collect());
    let ends = traxel::map(Tensor::from(vec![-STEP, STEP]), moved);
    [
        grad(slope)(at.clone()),
        ends.iter()
            .map(|g| g.diff(1, 0).squeeze(0) / (2.0 * STEP))
            .collect(),
    ]
}

#[test]
fn second_derivatives_agree_with_differences() {
    let mut failures = Vec::new();
    for (_, cases) in families::all()
        .iter()
        .filter(|(title, _)| FAMILIES.contains(title))
    {
        let is_chosen =
            |case: &&Case| !case.jax.tangents.is_empty() || case.jax.name.ends_with("/complex");
        let rows = Vec::from_iter(cases.iter().filter(is_chosen));
        assert!(rows.len() > 4);
        for (case, sides) in rows
            .iter()
            .zip(together(&rows, |case| case.jax.inputs.clone(), both))
        {
            let [ours, expected] =
                sides.map(|all| Vec::from_iter(all.iter().flat_map(|x| parts(x).unwrap())));
            let scale = expected.iter().fold(1f64, |most, x| most.max(x.abs()));
            if !ours
                .iter()
                .zip(&expected)
                .all(|(a, b)| (a - b).abs() < 1e-5 * scale)
            {
                failures.push(format!("`{}`: {ours:?} is not {expected:?}", case.jax.name));
            }
        }
    }
    assert_none(failures);
}
