//! Each op without a body, against finite differences.

use crate::check::{Shapes, check, check_program, program};
use crate::forms::*;
use traxel_ir::*;

#[track_caller]
fn check_op(op: Op, shapes: Shapes) {
    check_program(&program(shapes, |b, x| b.apply(op, x)));
}

#[test]
fn elementwise() {
    for &op in UnaryOp::ALL
        .iter()
        .filter(|op| op.domain().contains(DType::F64))
    {
        check_op(Op::Unary(op), &[&[5]]);
    }
    for &op in BinaryOp::ALL
        .iter()
        .filter(|op| op.domain().contains(DType::F64))
    {
        check_op(Op::Binary(op), &[&[6], &[6]]);
        check(&[&[2]], |b, x| b.binary_scalar(op, x[0], -0.4));
    }
    check(&[&[6], &[6]], |b, x| {
        let difference = b.sub(x[0], x[1]);
        b.unary(UnaryOp::Abs, difference)
    });
    check(&[&[6], &[6]], |b, x| {
        let less = b.compare(CompareOp::Lt, x[0], x[1]);
        b.select(less, x[0], x[1])
    });
    check(&[&[6]], |b, x| {
        let whole = b.convert(x[0], DType::I32);
        let back = b.convert(whole, DType::F64);
        b.mul(back, x[0])
    });
}

#[test]
fn movement() {
    let range = |start, end, step| Range { start, end, step };
    let padding = |low, high, interior| Padding {
        low,
        high,
        interior,
    };
    check(&[&[2, 3]], |b, x| b.broadcast(x[0], &[2, 4, 3, 1], &[0, 2]));
    check(&[&[2, 3]], |b, x| b.reshape(x[0], &[3, 1, 2]));
    check(&[&[2, 3, 4]], |b, x| b.transpose(x[0], &[1, 2, 0]));
    check(&[&[2, 3]], |b, x| b.reverse(x[0], &[1]));
    check_op(Op::Slice(vec![range(1, 7, 2), range(1, 2, 9)]), &[&[8, 3]]);
    check_op(Op::Slice(vec![range(2, 2, 3)]), &[&[4]]);
    check_op(
        Op::Pad(vec![padding(1, 2, 1), padding(0, 1, 0)]),
        &[&[3, 2], &[]],
    );
    check_op(Op::Pad(vec![padding(1, 2, 1)]), &[&[0], &[]]);
    check_op(Op::Concat(1), &[&[2, 1], &[2, 0], &[2, 3]]);
    check_op(Op::Sort(0), &[&[4, 3], &[4, 3]]);
    check_op(Op::Sort(1), &[&[2, 5]]);
    check_op(Op::Sort(0), &[&[0]]);
}

#[test]
fn indexing_with_blocks_that_overlap_or_are_clamped() {
    for starts in [&[1][..], &[0, 1, 9, 1], &[]] {
        let at = |b: &mut Builder| indices(b, starts, &[starts.len(), 1]);
        check(&[&[5, 2]], |b, x| {
            let at = at(b);
            let op = Op::Gather {
                axes: [0][..].into(),
                sizes: [2, 2][..].into(),
            };
            let [first, second] = [op.clone(), op].map(|op| b.emit(op, &[x[0], at]));
            b.mul(first, second)
        });
        for op in [
            ScatterOp::Set,
            ScatterOp::Add,
            ScatterOp::Max,
            ScatterOp::Min,
        ] {
            check(&[&[5, 2], &[starts.len(), 2, 2]], |b, x| {
                let at = at(b);
                b.emit(scatter(op), &[x[0], at, x[1]])
            });
        }
    }
}

#[test]
fn reductions() {
    for &op in ReduceOp::ALL {
        check(&[&[3, 2, 3]], |b, x| b.reduce(op, x[0], &[0, 2]));
        check(&[&[2, 1]], |b, x| b.reduce(op, x[0], &[1]));
        check(&[&[0, 2]], |b, x| b.reduce(op, x[0], &[1]));
    }
    check(&[&[2, 0]], |b, x| b.reduce(ReduceOp::Prod, x[0], &[1]));
}

#[test]
fn pools() {
    let padded = |low, high, window| Window {
        low,
        high,
        ..window
    };
    for op in [ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min] {
        check_op(
            pool(op, &[Window::UNIT, window(2, 2), window(2, 2)]),
            &[&[2, 4, 5]],
        );
        check_op(pool(op, &[padded(1, 2, window(3, 3))]), &[&[7]]);
        check_op(pool(op, &[window(4, 1), window(5, 5)]), &[&[4, 10]]);
        check_op(pool(op, &[window(257, 257)]), &[&[257]]);
        check_op(
            pool(op, &[padded(1, 1, window(3, 2)), window(2, 1)]),
            &[&[6, 3]],
        );
        check_op(
            pool(
                op,
                &[
                    Window {
                        dilation: 2,
                        ..window(2, 2)
                    },
                    window(1, 2),
                ],
            ),
            &[&[6, 3]],
        );
        check_op(pool(op, &[Window::UNIT]), &[&[3]]);
        check_op(pool(op, &[window(4, 1)]), &[&[3]]);
    }
}

#[test]
fn dots() {
    check_op(dot([&[], &[]], [&[1], &[0]]), &[&[2, 3], &[3, 4]]);
    check_op(dot([&[], &[]], [&[0], &[1]]), &[&[3, 2], &[4, 3]]);
    check_op(dot([&[], &[]], [&[], &[]]), &[&[2], &[3]]);
    check_op(
        dot([&[1], &[2]], [&[3, 0], &[0, 3]]),
        &[&[2, 2, 2, 2], &[2, 2, 2, 2]],
    );
    check_op(
        dot([&[2, 0], &[0, 1]], [&[1], &[2]]),
        &[&[2, 4, 3], &[3, 2, 4]],
    );
    check_op(
        dot([&[], &[]], [&[0, 1, 2], &[1, 2, 0]]),
        &[&[2, 3, 4], &[4, 2, 3]],
    );
}

#[test]
fn convolutions_in_each_role() {
    let strided = Window {
        size: 2,
        stride: 2,
        dilation: 2,
        low: 1,
        high: 0,
    };
    let axes = vec![
        ConvAxis {
            input: 4,
            input_dilation: 1,
            window: strided,
        },
        ConvAxis {
            input: 2,
            input_dilation: 2,
            window: window(2, 1),
        },
    ];
    for role in [ConvRole::Output, ConvRole::Input, ConvRole::Kernel] {
        let shapes = role.operands().map(|role| match role {
            ConvRole::Input => &[1, 4, 2, 2][..],
            ConvRole::Kernel => &[2, 2, 1, 4],
            ConvRole::Output => &[1, 2, 2, 4],
        });
        check_op(
            Op::Conv(
                Conv {
                    role,
                    axes: axes.clone(),
                    groups: 2,
                    precision: Default::default(),
                }
                .into(),
            ),
            &shapes,
        );
    }
}

#[test]
fn results_that_are_parameters_constants_or_repeats() {
    check_program(&program(&[&[2], &[2]], |b, x| {
        let y = sin(b, x[0]);
        let count = b.iota(DType::I32, &[2], 0);
        vec![x[0], y, count, y, b.full_like(y, 3)]
    }));
}
