//! `replicate`, against the interpreter's own `Pmap`.

use crate::collectives::each_collective;
use crate::control::counting;
use crate::support::*;
use traxel_ir::*;

const SUM: Collective = Collective::Reduce(ReduceOp::Sum);

fn psum(name: &str, size: usize, ty: Type) -> Program {
    single(over(name, size, SUM), &[ty])
}

/// Both programs, each on its own parameters.
fn side_by_side(first: &Program, second: &Program) -> Program {
    build(
        &[first.param_types(), second.param_types()].concat(),
        |b, x| {
            let (left, right) = x.split_at(first.params().len());
            [b.inline(first, left), b.inline(second, right)].concat()
        },
    )
}

#[test]
fn a_program_without_maps_is_unchanged() {
    let program = counting(|b, _, x| b.add(x, x));
    assert_eq!(check_replicas(&program, None), (program, 1));
}

#[test]
fn every_collective_at_every_depth() {
    for body in each_collective("i", 3) {
        assert_eq!(check_replicas(&body, Some(("i", 3))).1, 3);
        assert_eq!(check_replicas(&pmap("i", 3, body.clone()), None).1, 3);
        assert_eq!(
            check_replicas(&pmap_some("i", 3, &[false], body.clone()), Some(("j", 2))).1,
            6
        );
        assert_eq!(
            check_replicas(&pmap("j", 2, body.clone()), Some(("i", 3))).1,
            6
        );
        assert_eq!(
            check_replicas(&pmap("i", 3, pmap("k", 2, body.clone())), Some(("j", 2))).1,
            12
        );
        assert_eq!(check_replicas(&pmap("i", 3, body), Some(("i", 2))).1, 6);
    }
    for body in each_collective("i", 1) {
        assert_eq!(check_replicas(&pmap("i", 1, body), None).1, 1);
    }
}

#[test]
fn siblings_share_their_least_common_multiple() {
    let [four, six] = [4, 6].map(|size| pmap("j", size, psum("j", size, f(&[2]))));
    assert_eq!(check_replicas(&side_by_side(&four, &six), None).1, 12);
    assert_eq!(
        check_replicas(&side_by_side(&pmap("k", 2, four), &six), Some(("i", 2))).1,
        48
    );
}

#[test]
fn maps_inside_control_flow() {
    let mapped = pmap("j", 2, psum("j", 2, f(&[])));
    let identity = build(&[f(&[2])], |_, x| x.to_vec());
    let programs = [
        single(scan(mapped.clone(), 0, 1, 3), &[f(&[2])]),
        single(cond([identity, mapped.clone()]), &[int(&[]), f(&[2])]),
        counting(|b, _, x| b.inline(&mapped, &[x])[0]),
    ];
    for program in programs {
        assert_eq!(check_replicas(&program, None).1, 2);
        // The outer instances diverge, but each inner group stays together.
        assert_eq!(check_replicas(&program, Some(("i", 4))).1, 8);
    }
}

#[test]
fn rows_pass_from_map_to_map_without_a_gather() {
    let map = pmap("j", 3, single(Op::Unary(UnaryOp::Sin), &[f(&[2])]));
    let chain = |keep_middle: bool| {
        let program = build(&[f(&[3, 2])], |b, x| {
            let middle = b.inline(&map, x);
            let mut results = b.inline(&map, &middle);
            results.extend(keep_middle.then_some(middle[0]));
            results
        });
        let (replicated, _) = check_replicas(&program, Some(("i", 2)));
        [
            count(&replicated, &["gather"]),
            count(&replicated, &["all_gather"]),
        ]
    };
    assert_eq!(chain(false), [1, 1]);
    assert_eq!(chain(true), [1, 2]);
}

#[test]
fn a_callback_fires_once_for_each_instance() {
    let log = Log::default();
    let call = single(log.callback(), &[int(&[])]);
    let inner = side_by_side(&pmap("j", 2, call.clone()), &pmap("k", 3, call.clone()));
    let program = side_by_side(&call, &inner);
    for (outer, instances) in [(None, 1), (Some(("i", 2)), 2)] {
        check_replicas(&program, outer);
        let calls = log.take();
        assert_eq!(calls.len(), 2 * instances * (1 + 2 + 3));
        let (replicated, expected) = calls.split_at(calls.len() / 2);
        assert_eq!(replicated, expected);
    }
}

#[test]
fn bad_axes_are_errors() {
    let error = |program: &Program, outer| replicated(program, outer, &[]).unwrap_err().to_string();
    let sum = psum("i", 2, f(&[]));
    assert!(error(&sum, None).starts_with("the axis name `i` is not bound"));
    assert!(error(&pmap("j", 2, sum.clone()), Some(("k", 2))).starts_with("the axis name `i`"));
    assert_eq!(
        error(&sum, Some(("i", 3))),
        "a collective over 2 instances is in a pmap of 3"
    );
    assert!(error(&sum, Some(("i", 0))).ends_with("check the sizes of its axes"));
    let huge = pmap("j", 1 << 20, pmap("k", 1 << 20, Program::default()));
    assert!(error(&huge, None).starts_with("these pmaps need more than"));
}

/// Whether a map over `i`, of size 2, is refused as one that might deadlock.
fn refused(program: &Program, uniform: &[bool]) -> bool {
    let error = replicated(program, Some(("i", 2)), uniform).err();
    error
        .inspect(|error| assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}"))
        .is_some()
}

/// `(n, x)`: runs `body` on `x` if `index(n)` is positive.
fn guarded(body: &Program, index: impl FnOnce(&mut Builder, Var) -> Var) -> Program {
    let types = body.param_types();
    let branches = [build(&types, |_, x| x.to_vec()), body.clone()];
    build(&[int(&[]), types[0].clone()], |b, x| {
        let index = index(b, x[0]);
        b.apply(cond(branches), &[index, x[1]])
    })
}

#[test]
fn a_collective_in_a_branch_needs_a_uniform_index() {
    let sum = psum("i", 2, f(&[]));
    let direct = guarded(&sum, |_, n| n);
    assert!(refused(&direct, &[false, true]));
    assert!(!refused(&direct, &[true, false]));
    assert!(refused(
        &guarded(&sum, |b, _| b.emit(over("i", 2, Collective::Index), &[])),
        &[true; 2]
    ));
    check_replicas(
        &guarded(&sum, |b, n| b.emit(over("i", 2, SUM), &[n])),
        Some(("i", 2)),
    );
    check_replicas(
        &guarded(&sum, |b, _| b.scalar(DType::I32, 1)),
        Some(("i", 2)),
    );
    let index = build(&[int(&[])], |b, _| {
        b.apply(over("i", 2, Collective::Index), &[])
    });
    check_replicas(&guarded(&index, |_, n| n), Some(("i", 2)));

    // Agreeing along one axis says nothing of another.
    let agreed_on_j = guarded(&sum, |b, n| b.emit(over("j", 2, SUM), &[n]));
    assert!(refused(&pmap("j", 2, agreed_on_j), &[]));
    assert!(!refused(&pmap("j", 2, direct.clone()), &[true, false]));
    assert!(refused(&pmap("i", 2, direct.clone()), &[true; 2]));
    assert!(!refused(&pmap_some("i", 2, &[false, true], direct), &[]));
    let swap = single(
        over("j", 2, Collective::Permute(vec![(0, 1), (1, 0)])),
        &[f(&[])],
    );
    assert!(refused(&guarded(&pmap("j", 2, swap), |_, n| n), &[]));
}

#[test]
fn a_collective_in_a_loop_needs_a_uniform_condition() {
    let summing = counting(|b, _, x| b.emit(over("i", 2, SUM), &[x]));
    assert!(!refused(&summing, &[true, true, false]));
    assert!(refused(&summing, &[false, true, true]));

    // A uniform counter differs once the loop has run for different numbers of steps.
    let sum = guarded(&psum("i", 2, f(&[2])), |_, n| n);
    let afterwards = build(&summing.param_types(), |b, x| {
        let state = b.inline(&counting(|_, _, x| x), x);
        b.inline(&sum, &state)
    });
    assert!(refused(&afterwards, &[false, true, true]));
    assert!(!refused(&afterwards, &[true, true, false]));

    // The condition itself runs a different number of times.
    let talking = build(&[int(&[])], |b, x| {
        let total = b.emit(over("i", 2, SUM), x);
        vec![b.compare(CompareOp::Lt, x[0], total)]
    });
    let double = build(&[int(&[])], |b, x| vec![b.add(x[0], x[0])]);
    assert!(refused(
        &single(while_loop(talking, double, 0), &[int(&[])]),
        &[]
    ));

    // The index differs from the third step on.
    let types = [int(&[]), int(&[]), int(&[]), f(&[2])];
    let step = build(&types, |b, x| {
        vec![x[1], x[2], x[2], b.inline(&sum, &[x[0], x[3]])[0]]
    });
    let shifting = single(scan(step, 0, 4, 3), &types);
    assert!(refused(&shifting, &[true, true, false, true]));
    assert!(!refused(&shifting, &[true, true, true, false]));
}
