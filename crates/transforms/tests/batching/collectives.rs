//! Collectives and `Pmap` under `vmap`.

use crate::control::counting;
use crate::support::*;
use traxel_ir::testing::Rng;
use traxel_ir::*;
use traxel_transforms::vmap;

/// Each collective over an axis of `size`, as a program of one operand.
pub fn each_collective(name: &str, size: usize) -> Vec<Program> {
    let reductions = [ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min].map(Collective::Reduce);
    let ring: Vec<_> = (0..size).map(|i| (i, (i + 1) % size)).collect();
    let permutations =
        [ring.clone(), ring.into_iter().skip(1).collect(), Vec::new()].map(Collective::Permute);
    let others = [
        Collective::Gather,
        Collective::ReduceScatter,
        Collective::AllToAll,
    ];
    let x = [f(&[size, 2])];
    let index = build(&x, |b, _| b.apply(over(name, size, Collective::Index), &[]));
    let ops = reductions.into_iter().chain(permutations).chain(others);
    ops.map(|op| single(over(name, size, op), &x))
        .chain([index])
        .collect()
}

#[test]
fn over_the_mapped_axis_they_become_ordinary_ops() {
    each_collective("i", 3).iter().for_each(check_named);
    check_named(&single(
        over("i", 3, Collective::Reduce(ReduceOp::Sum)),
        &[int(&[])],
    ));
    check_named(&single(
        over("i", 3, Collective::Permute(vec![(2, 0)])),
        &[Type::scalar(DType::Bool)],
    ));
}

#[test]
fn over_no_instances() {
    for program in each_collective("i", 0) {
        for axes in all_axes(&program.param_types()) {
            let (batched, _) = vmap(&program, 0, Some("i"), &axes).unwrap();
            verify(&batched).unwrap();
            interpret(&batched, &arrays(&mut Rng::new(0), &batched.param_types())).unwrap();
        }
    }
    let largest = single(over("i", 0, Collective::Reduce(ReduceOp::Max)), &[f(&[])]);
    let (batched, _) = vmap(&largest, 0, Some("i"), &[None]).unwrap();
    let result = interpret(&batched, &[Literal::scalar(DType::F64, 1)]).unwrap();
    assert_eq!(result[0].to_vec::<f64>(), [f64::NEG_INFINITY]);
}

#[test]
fn over_another_axis_they_are_batched() {
    for body in each_collective("j", 2) {
        check(&pmap("j", 2, body.clone()));
        check_named(&pmap_some("j", 2, &[false], body));
    }
}

#[test]
fn a_pmap_hides_the_name_only_if_it_has_it() {
    for body in each_collective("i", 3) {
        check_named(&pmap("j", 2, body));
    }
    for body in each_collective("i", 2) {
        check_named(&pmap("i", 2, body));
    }
}

#[test]
fn inside_loops_and_branches() {
    let mix = |b: &mut Builder, x: Var| {
        let index = b.emit(over("i", 3, Collective::Index), &[]);
        let index = b.convert(index, DType::F64);
        let index = b.repeat(index, 0, 2);
        let total = b.emit(over("i", 3, Collective::Reduce(ReduceOp::Sum)), &[x]);
        b.add(total, index)
    };
    let step = build(&[f(&[2])], |b, x| vec![mix(b, x[0])]);
    check_named(&single(scan(step.clone(), 0, 1, 2), &[f(&[2])]));
    check_named(&build(&[f(&[2])], |b, x| {
        let [limit, start] = [2, 0].map(|n| b.scalar(DType::I32, n));
        b.inline(&counting(|b, _, x| mix(b, x)), &[limit, start, x[0]])
    }));
    // The index is batched, though all instances agree on it.
    check_named(&build(&[int(&[]), f(&[2])], |b, x| {
        let zero = b.sub(x[0], x[0]);
        b.apply(
            cond([step, build(&[f(&[2])], |_, x| x.to_vec())]),
            &[zero, x[1]],
        )
    }));
}

#[test]
fn a_wrong_size_is_an_error() {
    let error = vmap(
        &single(over("i", 2, Collective::Index), &[]),
        3,
        Some("i"),
        &[],
    )
    .unwrap_err();
    assert_eq!(
        error.to_string(),
        "a collective over 2 instances is in a vmap of 3"
    );
}
