//! What the simplifier removes, what it must leave, and how it scales.

use crate::*;
use std::panic::Location;

fn check(name: &str, before: &Program) {
    let after = simplify(before);
    verify(&after).unwrap();
    snapshot(
        name,
        format!("{}\n\n{}", before.display("before"), after.display("after")),
    );
}

#[test]
fn only_exact_identities_apply() {
    let program = program("f32[2] i32[2]", |b, x| {
        use BinaryOp::*;
        let exact = [(Mul, 1.0), (Div, 1.0), (Sub, 0.0), (Add, -0.0)];
        let same = exact
            .into_iter()
            .fold(x[0], |y, (op, value)| b.binary_scalar(op, y, value));
        let inexact = [(Add, 0.0), (Sub, -0.0), (Mul, 0.0)];
        let kept = inexact.map(|(op, value)| b.binary_scalar(op, x[0], value));
        let one = b.full_like(x[0], 1);
        [
            &kept[..],
            &[b.div(one, x[0]), same, b.binary_scalar(Add, x[1], 0)],
        ]
        .concat()
    });
    check("simplify_identities", &program);
}

#[test]
fn constants_fold_without_large_literals() {
    let program = program("f32[]", |b, x| {
        let huge = b.full(&ty("f32[100000,100000]"), 3);
        let huge = b.mul(huge, huge);
        let [small, large] = [3, 1000].map(|size| {
            let iota = b.iota(DType::I32, &[size], 0);
            b.binary_scalar(BinaryOp::Mul, iota, 2)
        });
        let index = b.reduce(ReduceOp::Sum, small, &[0]);
        let branch = |op| program("f32[]", |b, x| vec![b.unary(op, x[0])]);
        let cond = Op::Cond(vec![branch(UnaryOp::Sin), branch(UnaryOp::Cos)]);
        vec![
            b.reshape(huge, &[10_000_000_000]),
            small,
            large,
            b.emit(cond, &[index, x[0]]),
        ]
    });
    check("simplify_constants", &program);
}

#[test]
fn chains_and_repeats_merge() {
    let program = program("f32[2,3,4] f32[3]", |b, x| {
        let flat = b.reshape(x[0], &[24]);
        let turned = b.transpose(x[0], &[1, 2, 0]);
        let rows = b.repeat(x[1], 0, 2);
        let block = b.repeat(rows, 2, 4);
        let sines = [b.reshape(flat, &[2, 3, 4]), x[0]].map(|x| b.unary(UnaryOp::Sin, x));
        let moved = [
            b.transpose(turned, &[0, 2, 1]),
            b.transpose(block, &[2, 0, 1]),
        ];
        [sines, moved].concat()
    });
    check("simplify_chains", &program);
}

/// Of three carries the first is used, the second feeds it, and the third feeds only itself.
fn three_carries(params: &str, ys: bool) -> Arc<Program> {
    program(params, |b, x| {
        let carries = [b.add(x[2], x[3]), b.mul(x[3], x[1]), b.mul(x[4], x[0])];
        [&carries[..], if ys { &x[5..] } else { &[] }].concat()
    })
}

#[test]
fn loops_lose_what_nothing_needs() {
    let five = "f32[] ".repeat(5);
    let cond = program(&five, |b, x| vec![b.compare_scalar(CompareOp::Lt, x[3], 9)]);
    let loop_ = Op::While(While {
        cond,
        body: three_carries(&five, false),
        constants: 2,
    });
    let scan = Op::Scan(scan(three_carries(&"f32[] ".repeat(7), true), 2, 3, 4));
    let program = program(&format!("{five} f32[4] f32[4]"), |b, x| {
        let scanned = b.apply(scan, x);
        vec![scanned[0], scanned[4], b.apply(loop_, &x[..5])[0]]
    });
    check("simplify_loops", &program);
}

fn calls() -> Arc<Program> {
    let pair = |first: usize| {
        program("f32[] f32[] f32[]", |b, x| {
            vec![b.unary(UnaryOp::Sin, x[first]), x[2]]
        })
    };
    program("i32[] f32[] f32[] f32[] f32[2]", |b, x| {
        let mapped = Pmap {
            mapped: vec![false, true, false],
            ..pmap("i", 2, pair(1))
        };
        vec![
            b.apply(Op::Cond(vec![pair(0), pair(1)]), &x[..4])[0],
            b.apply(Op::Pmap(mapped), &[x[1], x[4], x[3]])[0],
            b.apply(
                Op::Custom(Custom {
                    captures: 0,
                    primal: pair(0),
                    jvp: no_rule(),
                }),
                &x[1..4],
            )[0],
            b.apply(checkpoint(pair(0), false), &x[1..4])[0],
            b.apply(checkpoint(pair(0), true), &x[1..4])[0],
            b.apply(checkpoint(pair(0), true), &x[1..4])[0],
            b.emit(Op::StopGradient, &x[1..2]),
        ]
    })
}

#[test]
fn calls_narrow_but_keep_their_meaning_for_transforms() {
    snapshot("simplify_calls", simplify(&calls()).to_string());
}

#[test]
fn two_traces_are_equal_once_stripped() {
    let trace = || {
        program("i32[] f32[] f32[] f32[] f32[2]", |b, x| {
            b.apply(Op::Scan(scan(calls(), 5, 0, 1)), x)
        })
    };
    assert_ne!(trace(), trace());
    assert_eq!(strip(&trace()), strip(&trace()));
    let stripped = strip(&calls());
    let names: Vec<_> = stripped
        .instructions()
        .iter()
        .map(|i| i.op.name())
        .collect();
    assert_eq!(
        names,
        ["cond", "pmap", "sin", "sin", "checkpoint", "checkpoint"]
    );
}

#[test]
fn sources_survive() {
    let source = |scope: &str| Source {
        location: Some(Location::caller()),
        scope: Some(scope.into()),
        node: None,
    };
    let program = program("f32[]", |b, x| {
        let ops = [UnaryOp::Sin, UnaryOp::Cos, UnaryOp::Exp];
        let results = ops.map(|op| {
            b.source = source(op.name());
            b.unary(op, x[0])
        });
        results[1..].to_vec()
    });
    for program in [simplify(&program), strip(&prune(&program, &[true, true]).0)] {
        let sources: Vec<_> = program
            .instructions()
            .iter()
            .map(|i| i.source.clone())
            .collect();
        assert_eq!(sources, [source("cos"), source("exp")]);
    }
}

#[test]
fn prune_reports_the_parameters_that_remain() {
    let program = three_carries(&"f32[] ".repeat(5), false);
    let (pruned, params) = prune(&program, &[false, true, false]);
    assert_eq!(params, [false, true, false, true, false]);
    assert_eq!(
        pruned,
        *crate::program("f32[] f32[]", |b, x| vec![b.mul(x[1], x[0])])
    );
}

#[test]
fn long_programs_take_linear_time() {
    let program = program("f32[2]", |b, x| {
        let step = |y, _| {
            let [first, second] = [(); 2].map(|()| b.unary(UnaryOp::Sin, y));
            let same = b.reshape(first, &[2, 1]);
            let same = b.reshape(same, &[2]);
            b.add(same, second)
        };
        vec![(0..20_000).fold(x[0], step)]
    });
    assert_eq!(program.instructions().len(), 100_000);
    assert_eq!(simplify(&program).instructions().len(), 40_000);
}

/// Each loop passes its carries on by one place, so a fixed point would take a round for each
/// carry at each depth.
#[test]
fn nested_loops_take_no_exponential_time() {
    let params = "f32[] ".repeat(9);
    let nest = |inner: Arc<Program>, _| {
        program(&params, |b, x| {
            let mut carries = b.apply(Op::Scan(scan(inner, 0, 9, 2)), x);
            carries[..8].rotate_left(1);
            carries
        })
    };
    let nested = (0..40).fold(program(&params, |_, x| x.to_vec()), nest);
    let first = program(&params, |b, x| b.inline(&nested, x)[..1].to_vec());
    let (pruned, params) = prune(&simplify(&first), &[true]);
    verify(&pruned).unwrap();
    assert_eq!(
        params,
        [true, true, true, true, true, true, true, true, false]
    );
}
