//! Loops, branches and callbacks under `vmap`.

use crate::support::*;
use std::panic::Location;
use std::sync::Arc;
use traxel_ir::testing::Rng;
use traxel_ir::*;
use traxel_transforms::vmap;

/// `(w, p, q, x) -> (q, sin(p * w + x), p, w)`: what is batched takes two steps to spread.
pub fn recurrence() -> Program {
    build(&[f(&[2]), f(&[2]), f(&[2]), f(&[2])], |b, x| {
        let scaled = b.mul(x[1], x[0]);
        let sum = b.add(scaled, x[3]);
        vec![x[2], b.unary(UnaryOp::Sin, sum), x[1], x[0]]
    })
}

#[test]
fn scans() {
    for (length, reverse) in [(3, false), (3, true), (0, false)] {
        let body = Arc::new(recurrence());
        let op = Op::Scan(Scan {
            body,
            constants: 1,
            carries: 2,
            length,
            reverse,
            unroll: 1,
        });
        check(&single(op, &[f(&[2]), f(&[2]), f(&[2]), f(&[length, 2])]));
    }
    // A carry that comes back with its batch axis elsewhere, and one that is overwritten.
    let body = build(&[f(&[2, 2]), f(&[])], |b, x| {
        vec![
            b.emit(
                Op::Dot(Box::new(Dot {
                    contract: [[1][..].into(), [0][..].into()],
                    ..Dot::default()
                })),
                &[x[0], x[0]],
            ),
            b.scalar(DType::F64, 1),
        ]
    });
    check(&single(scan(body, 0, 2, 2), &[f(&[2, 2]), f(&[])]));
}

#[test]
fn a_carry_that_no_batched_value_reaches_stays_shared() {
    let body = build(&[f(&[]), f(&[])], |b, x| {
        vec![b.add(x[0], x[0]), b.add(x[0], x[1])]
    });
    let program = single(scan(body, 0, 2, 3), &[f(&[]), f(&[])]);
    assert_eq!(
        vmap(&program, 4, None, &[None, Some(0)]).unwrap().1,
        [None, Some(0)]
    );
}

/// `(limit, n, x)`: while `n < limit`, adds 1 to `n` and replaces `x` by `step(n, x)`.
pub fn counting(step: impl FnOnce(&mut Builder, Var, Var) -> Var) -> Program {
    let types = [int(&[]), int(&[]), f(&[2])];
    let below = build(&types, |b, x| vec![b.compare(CompareOp::Lt, x[1], x[0])]);
    let body = build(&types, |b, x| {
        vec![b.binary_scalar(BinaryOp::Add, x[1], 1), step(b, x[1], x[2])]
    });
    single(while_loop(below, body, 1), &types)
}

#[test]
fn while_loops() {
    check(&counting(|b, _, x| b.unary(UnaryOp::Cos, x)));
}

#[test]
fn conds() {
    let types = [f(&[2]), f(&[2])];
    let branches = [
        build(&types, |b, x| vec![b.add(x[0], x[1]), x[1]]),
        build(&types, |b, x| vec![b.full_like(x[0], 7), x[0]]),
        build(&types, |b, x| vec![x[1], b.mul(x[0], x[0])]),
    ];
    check(&single(
        cond(branches.clone()),
        &[int(&[]), f(&[2]), f(&[2])],
    ));
    check(&single(
        cond([branches[0].clone()]),
        &[int(&[]), f(&[2]), f(&[2])],
    ));
}

#[test]
fn a_loop_in_a_branch_runs_only_on_operands_that_take_it() {
    // Halving never brings 0 to an odd number.
    let even = build(&[int(&[])], |b, x| {
        let low_bit = b.binary_scalar(BinaryOp::And, x[0], 1);
        vec![b.compare_scalar(CompareOp::Eq, low_bit, 0)]
    });
    let halve = build(&[int(&[])], |b, x| {
        vec![b.binary_scalar(BinaryOp::Div, x[0], 2)]
    });
    let branches = [
        build(&[int(&[])], |_, x| x.to_vec()),
        single(while_loop(even, halve, 0), &[int(&[])]),
    ];
    let program = build(&[int(&[])], |b, x| b.apply(cond(branches), &[x[0], x[0]]));
    let (batched, _) = vmap(&program, 3, None, &[Some(0)]).unwrap();
    let run = |x: [i32; 3]| {
        interpret(&batched, &[Literal::from_slice(&x, &[3])]).unwrap()[0].to_vec::<i32>()
    };
    assert_eq!(run([12, 0, 40]), [3, 0, 5]);
    assert_eq!(run([0, 0, 0]), [0, 0, 0]);
}

#[test]
fn checkpoints_survive() {
    let op = Op::Checkpoint(Checkpoint {
        body: Arc::new(recurrence()),
        recomputed: true,
    });
    let program = single(op, &recurrence().param_types());
    check(&program);
    let (batched, _) = vmap(&program, 2, None, &[Some(0); 4]).unwrap();
    assert!(matches!(
        batched.instructions()[0].op,
        Op::Checkpoint(Checkpoint {
            recomputed: true,
            ..
        })
    ));
}

/// The batched program makes the calls that a loop would, in the same order.
#[track_caller]
fn check_calls(program: &Program, log: &Log) {
    for axes in all_axes(&program.param_types()) {
        for size in [0, 5] {
            check_at(program, None, size, &axes);
            let calls = log.take();
            let (batched, looped) = calls.split_at(calls.len() / 2);
            assert_eq!(batched, looped, "axes {axes:?}");
            assert!(size > 0 || calls.is_empty());
        }
    }
}

#[test]
fn callbacks_run_for_each_instance_in_order() {
    let log = Log::default();
    check_calls(&single(log.callback(), &[int(&[2]), int(&[])]), &log);
    check_calls(&single(log.callback(), &[]), &log);

    let (inner, _) = vmap(&single(log.callback(), &[int(&[])]), 2, None, &[Some(0)]).unwrap();
    let (outer, _) = vmap(&inner, 2, None, &[Some(0)]).unwrap();
    interpret(&outer, &[Literal::from_slice(&[1, 2, 3, 4], &[2, 2])]).unwrap();
    assert_eq!(log.take(), [[1], [2], [3], [4]]);
}

#[test]
fn callbacks_run_only_for_the_instances_that_reach_them() {
    let log = Log::default();
    let quiet = build(&[int(&[])], |_, x| x.to_vec());
    let loud = build(&[int(&[])], |b, x| {
        b.apply(log.callback(), x);
        vec![b.unary(UnaryOp::Neg, x[0])]
    });
    check_calls(&single(cond([quiet, loud]), &[int(&[]), int(&[])]), &log);

    let program = counting(|b, n, x| {
        b.apply(log.callback(), &[n]);
        x
    });
    let (batched, _) = vmap(&program, 3, None, &[Some(0), None, None]).unwrap();
    let limits = Literal::from_slice(&[2, 0, 1], &[3]);
    let args = [
        limits,
        Literal::scalar(DType::I32, 0),
        Rng::new(0).literal(&f(&[2])),
    ];
    assert_eq!(
        interpret(&batched, &args).unwrap()[0].to_vec::<i32>(),
        [2, 0, 1]
    );
    assert_eq!(log.take(), [[0], [1], [0]]);
}

#[test]
fn a_callback_beside_a_collective_in_a_batched_loop_is_refused() {
    let program = counting(|b, n, x| {
        b.apply(Log::default().callback(), &[n]);
        b.emit(over("i", 3, Collective::Reduce(ReduceOp::Sum)), &[x])
    });
    let error = vmap(&program, 3, Some("i"), &[Some(0), None, None]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("help: move the collective"));
}

#[test]
fn every_instruction_keeps_a_source() {
    fn placed(program: &Program, source: &Source) -> bool {
        program.instructions().iter().all(|instruction| {
            instruction.source == *source
                && instruction
                    .op
                    .programs()
                    .iter()
                    .all(|body| placed(body, source))
        })
    }
    fn place(program: &Program, source: &Source) -> Program {
        build(&program.param_types(), |b, x| {
            b.source = source.clone();
            let copy = |b: &mut Builder, instruction: &Instruction, args: Vec<Var>| {
                Ok::<_, Error>(
                    b.apply(
                        instruction
                            .op
                            .map_programs(|body| Ok(place(body, source)))?,
                        &args,
                    ),
                )
            };
            b.translate(program, x.to_vec(), copy).unwrap()
        })
    }
    let source = Source {
        location: Some(Location::caller()),
        scope: Some("layer".into()),
        node: None,
    };
    let inner = counting(|b, _, x| b.unary(UnaryOp::Cos, x));
    let program = build(&inner.param_types(), |b, x| {
        b.apply(Log::default().callback(), x);
        b.apply(cond([inner.clone(), inner.clone()]), &[&x[..1], x].concat())
    });
    let (batched, _) = vmap(&place(&program, &source), 2, None, &[Some(0); 3]).unwrap();
    assert!(placed(&batched, &source));
    let mapped = place(&pmap("i", 2, pmap("j", 2, program.clone())), &source);
    assert!(placed(&replicated(&mapped, None, &[]).unwrap().0, &source));
}
