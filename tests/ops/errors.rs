//! Every op on inputs that were meant for other ops: it works, or says where and how to fix it.

use crate::case::{Case, start};
use crate::families;
use traxel::{DType, ErrorKind, Tensor, jit};

const SHAPES: [&[usize]; 8] = [
    &[],
    &[0],
    &[1],
    &[2],
    &[5],
    &[3, 4],
    &[2, 0, 3],
    &[2, 3, 4, 2],
];
const DTYPES: [DType; 8] = [
    DType::Bool,
    DType::U8,
    DType::I32,
    DType::U32,
    DType::I64,
    DType::Bf16,
    DType::F32,
    DType::C64,
];

/// The case's inputs, with one of them given each other shape, and then each other type.
fn wrong_inputs(case: &Case) -> impl Iterator<Item = Vec<Tensor>> {
    let inputs = &case.jax.inputs;
    inputs.iter().enumerate().flat_map(move |(i, x)| {
        let reshaped = SHAPES.map(|shape| Tensor::placeholder(shape, x.dtype()));
        let retyped = DTYPES.map(|dtype| Tensor::placeholder(x.shape(), dtype));
        reshaped
            .into_iter()
            .chain(retyped)
            .map(move |x| [&inputs[..i], &[x], &inputs[i + 1..]].concat())
    })
}

#[test]
fn wrong_shapes_and_types_get_an_error_with_the_users_line_and_a_fix() {
    start();
    let mut refused = 0;
    let mut unclear = Vec::new();
    for (_, mut cases) in families::all() {
        cases.dedup_by_key(|case| case.jax.name);
        for case in &cases {
            for inputs in wrong_inputs(case) {
                let Err(error) = jit(|x: Vec<Tensor>| (case.f)(&x)).hlo(&inputs) else {
                    continue;
                };
                refused += 1;
                let placed = error
                    .location()
                    .is_some_and(|at| at.file().starts_with("tests/ops/fam"));
                if !placed
                    || error.kind() == ErrorKind::Internal
                    || !error.to_string().contains("help: ")
                {
                    unclear.push(format!("`{}` of {inputs:?}: {error}", case.jax.name));
                    break;
                }
            }
        }
    }
    assert!(unclear.is_empty(), "{}", unclear.join("\n"));
    assert!(refused > 1000, "only {refused} were refused");
}
