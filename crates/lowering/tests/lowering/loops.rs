//! Which `while` loops an accelerator is given as scans.

use std::sync::Arc;
use traxel_ir::{BinaryOp, CompareOp, DType, Op, Program, Type, While, interpret};
use traxel_lowering::{Options, Target};

/// Counts its own turns. The bound is an operand, and comes first in the comparison if `is_turned`.
fn counting(
    [start, bound, step]: [i32; 3],
    op: BinaryOp,
    test: CompareOp,
    is_turned: bool,
) -> Program {
    let types = vec![Type::scalar(DType::I32); 3];
    let cond = Program::build(types.clone(), |b, state| {
        let [left, right] = if is_turned {
            [state[0], state[1]]
        } else {
            [state[1], state[0]]
        };
        Ok(vec![b.compare(test, left, right)])
    });
    let body = Program::build(types, |b, state| {
        Ok(vec![
            b.binary_scalar(op, state[1], step),
            b.binary_scalar(BinaryOp::Add, state[2], 1),
        ])
    });
    let cond = Arc::new(cond.unwrap());
    let body = Arc::new(body.unwrap());
    let whole = Program::build([], |b, _| {
        let args = [bound, start, 0].map(|value| b.scalar(DType::I32, value));
        Ok(b.apply(
            Op::While(While {
                cond,
                body,
                constants: 1,
            }),
            &args,
        ))
    });
    whole.unwrap()
}

fn as_scan(program: &Program) -> Option<Program> {
    let passes = Options::new(Target::Gpu).passes();
    let pass = passes
        .iter()
        .find(|pass| pass.name() == "counted_loops")
        .unwrap();
    let rewritten = pass.run(program).unwrap();
    rewritten
        .find(&|op| matches!(op, Op::Scan(_)).then_some(()))
        .map(|()| rewritten)
}

#[test]
fn a_counted_loop_takes_as_many_turns_as_before() {
    use CompareOp::{Ge, Gt, Le, Lt};
    for (distance, stride) in
        (1..8).flat_map(|distance| (1..5).map(move |stride| (distance, stride)))
    {
        let up = [-2, distance - 2, stride];
        let down = [3, 3 - distance, stride];
        let cases = [
            (up, BinaryOp::Add, [Lt, Le], false),
            (up, BinaryOp::Add, [Gt, Ge], true),
            (down, BinaryOp::Sub, [Gt, Ge], false),
            ([down[0], down[1], -stride], BinaryOp::Add, [Lt, Le], true),
        ];
        for (numbers, op, tests, is_turned) in cases {
            for program in tests.map(|test| counting(numbers, op, test, is_turned)) {
                let scan = as_scan(&program).unwrap();
                assert_eq!(
                    interpret(&scan, &[]).unwrap(),
                    interpret(&program, &[]).unwrap(),
                    "{program}"
                );
            }
        }
    }
}

#[test]
fn a_loop_that_wraps_or_does_not_count_is_left() {
    let cases = [
        ([0, i32::MAX, 2], BinaryOp::Add, CompareOp::Lt),
        ([0, i32::MAX, 1], BinaryOp::Add, CompareOp::Le),
        ([0, 5, -1], BinaryOp::Add, CompareOp::Lt),
        ([0, 5, 0], BinaryOp::Add, CompareOp::Lt),
        ([9, 5, 1], BinaryOp::Add, CompareOp::Lt),
        ([1, 50, 2], BinaryOp::Mul, CompareOp::Lt),
    ];
    for (numbers, op, test) in cases {
        assert!(
            as_scan(&counting(numbers, op, test, false)).is_none(),
            "{numbers:?}"
        );
    }
}
