//! The ops that hold no program: one line each, run with every operand batched at every axis.

use crate::support::*;
use traxel_ir::*;
use traxel_transforms::vmap;

#[track_caller]
fn case(op: Op, operands: &[Type]) {
    check(&single(op, operands));
}

fn dims(dims: &[usize]) -> Dims {
    dims.into()
}

fn number(domain: Domain, shape: &[usize]) -> Type {
    if domain.contains(DType::F64) {
        f(shape)
    } else {
        int(shape)
    }
}

#[test]
fn nullary() {
    case(Op::Constant(Literal::from_slice(&[1, 2], &[2])), &[]);
    case(
        Op::Iota {
            ty: int(&[2, 3]),
            axis: 1,
        },
        &[],
    );
}

#[test]
fn elementwise() {
    for &op in UnaryOp::ALL {
        case(Op::Unary(op), &[number(op.domain(), &[2, 3])]);
    }
    for &op in BinaryOp::ALL {
        case(
            Op::Binary(op),
            &[number(op.domain(), &[2, 3]), number(op.domain(), &[2, 3])],
        );
    }
    for &op in CompareOp::ALL {
        case(Op::Compare(op), &[int(&[2]), int(&[2])]);
    }
    case(
        Op::Select,
        &[Type::new(DType::Bool, &[2, 3]), f(&[2, 3]), f(&[2, 3])],
    );
    case(Op::Convert(DType::I8), &[f(&[2])]);
    case(Op::Bitcast(DType::U64), &[f(&[2])]);
    case(Op::StopGradient, &[f(&[])]);
}

#[test]
fn shapes() {
    let pad = |low, high, interior| Padding {
        low,
        high,
        interior,
    };
    case(
        Op::Broadcast {
            shape: dims(&[4, 2, 2, 3, 2]),
            axes: dims(&[1, 3]),
        },
        &[f(&[2, 3])],
    );
    case(
        Op::Broadcast {
            shape: dims(&[2, 0]),
            axes: dims(&[]),
        },
        &[f(&[])],
    );
    case(Op::Reshape(dims(&[3, 2, 2, 2])), &[f(&[2, 3, 4])]);
    case(Op::Reshape(dims(&[])), &[f(&[1, 1])]);
    case(Op::Reshape(dims(&[0, 7])), &[f(&[2, 0, 3])]);
    case(Op::Transpose(dims(&[2, 0, 1])), &[f(&[2, 3, 4])]);
    case(Op::Reverse(dims(&[0, 2])), &[f(&[2, 3, 4])]);
    case(
        Op::Slice(vec![
            Range::new(1, 2),
            Range {
                start: 1,
                end: 6,
                step: 2,
            },
        ]),
        &[f(&[3, 6])],
    );
    case(
        Op::Pad(vec![pad(1, 0, 1), pad(0, 2, 0)]),
        &[f(&[2, 3]), f(&[])],
    );
    case(Op::Pad(vec![pad(1, 1, 1)]), &[f(&[0]), f(&[])]);
    case(Op::Pad(vec![]), &[f(&[]), f(&[])]);
    case(Op::Concat(1), &[f(&[2, 3]), f(&[2, 0]), f(&[2, 1])]);
}

#[test]
fn gathers() {
    let gather = |axes, sizes| Op::Gather {
        axes: dims(axes),
        sizes: dims(sizes),
    };
    case(gather(&[0], &[1, 3]), &[f(&[4, 3]), int(&[2, 1])]);
    case(
        gather(&[2, 0], &[2, 1, 2]),
        &[f(&[4, 2, 3]), int(&[2, 3, 2])],
    );
    case(gather(&[1], &[2, 2]), &[f(&[2, 4]), int(&[1])]);
    case(gather(&[], &[]), &[f(&[]), int(&[2, 0])]);
    case(gather(&[0], &[0]), &[f(&[0]), int(&[2, 1])]);
}

#[test]
fn scatters() {
    let scatter = |op, axes: &[usize]| Op::Scatter {
        op,
        axes: dims(axes),
    };
    for op in [ScatterOp::Add, ScatterOp::Max, ScatterOp::Min] {
        case(
            scatter(op, &[0]),
            &[f(&[4, 3]), int(&[2, 1]), f(&[2, 1, 3])],
        );
    }
    case(
        scatter(ScatterOp::Add, &[1, 0]),
        &[f(&[4, 3]), int(&[2, 3, 2]), f(&[2, 3, 2, 1])],
    );
    case(
        scatter(ScatterOp::Set, &[1]),
        &[f(&[2, 4]), int(&[1]), f(&[1, 2])],
    );
    case(
        scatter(ScatterOp::Add, &[]),
        &[f(&[]), int(&[2, 0]), f(&[2])],
    );
}

#[test]
fn reductions() {
    let window = Window {
        size: 2,
        stride: 2,
        dilation: 2,
        low: 1,
        high: 0,
    };
    for &op in ReduceOp::ALL {
        case(
            Op::Reduce {
                op,
                axes: dims(&[0, 2]),
            },
            &[f(&[2, 3, 4])],
        );
        case(
            Op::Reduce {
                op,
                axes: dims(&[1]),
            },
            &[f(&[2, 0])],
        );
    }
    for op in [ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min] {
        case(
            Op::Pool {
                op,
                windows: vec![window, Window::UNIT],
            },
            &[f(&[6, 2])],
        );
    }
    case(Op::Sort(0), &[int(&[4, 2]), f(&[4, 2])]);
    case(Op::Sort(1), &[f(&[2, 4])]);
}

fn dot(batch: [&[usize]; 2], contract: [&[usize]; 2]) -> Op {
    Op::Dot(Box::new(Dot {
        batch: batch.map(dims),
        contract: contract.map(dims),
        precision: Default::default(),
    }))
}

#[test]
fn products() {
    case(dot([&[], &[]], [&[1], &[0]]), &[f(&[2, 3]), f(&[3, 4])]);
    case(dot([&[], &[]], [&[], &[]]), &[f(&[]), f(&[2])]);
    case(
        dot([&[1], &[3]], [&[2], &[1]]),
        &[f(&[2, 3, 4, 1]), f(&[1, 4, 2, 3])],
    );
}

/// A convolution of 2 examples, with 2 channels into each group and 3 out.
fn conv(role: ConvRole, axes: &[ConvAxis], groups: usize) -> Program {
    let ty = |role| {
        let along = |size: fn(&ConvAxis) -> usize| axes.iter().map(size).collect::<Vec<_>>();
        f(&match role {
            ConvRole::Input => [vec![2], along(|a| a.input), vec![groups * 2]].concat(),
            ConvRole::Kernel => [along(|a| a.window.size), vec![2, groups * 3]].concat(),
            ConvRole::Output => [vec![2], along(|a| a.output()), vec![groups * 3]].concat(),
        })
    };
    single(
        Op::Conv(Box::new(Conv {
            role,
            axes: axes.to_vec(),
            groups,
            precision: Default::default(),
        })),
        &role.operands().map(ty),
    )
}

const ROLES: [ConvRole; 3] = [ConvRole::Output, ConvRole::Input, ConvRole::Kernel];
const PLAIN: ConvAxis = ConvAxis {
    input: 2,
    input_dilation: 1,
    window: Window {
        size: 2,
        ..Window::UNIT
    },
};

#[test]
fn convolutions() {
    let window = Window {
        size: 2,
        stride: 2,
        dilation: 2,
        low: 1,
        high: 0,
    };
    let strided = ConvAxis {
        input: 3,
        input_dilation: 2,
        window,
    };
    for role in ROLES {
        check(&conv(role, &[strided], 2));
        check(&conv(role, &[PLAIN, PLAIN], 1));
    }
}

/// How many broadcasts and transposes batching `program` at `axes` takes.
fn copies(program: &Program, axes: &[Option<usize>]) -> [usize; 2] {
    let (batched, _) = vmap(program, 5, None, axes).unwrap();
    [
        count(&batched, &["broadcast"]),
        count(&batched, &["transpose"]),
    ]
}

#[test]
fn nothing_is_copied_without_need() {
    let product = single(dot([&[], &[]], [&[1], &[0]]), &[f(&[2, 3]), f(&[3, 4])]);
    for axes in all_axes(&product.param_types()) {
        assert_eq!(copies(&product, &axes), [0, 0]);
    }
    for program in ROLES.map(|role| conv(role, &[PLAIN], 2)) {
        assert!(
            all_axes(&program.param_types())
                .iter()
                .all(|axes| copies(&program, axes)[0] == 0)
        );
    }
    assert_eq!(
        copies(&conv(ConvRole::Output, &[PLAIN], 2), &[Some(0), None]),
        [0, 0]
    );
    assert_eq!(
        copies(
            &single(Op::Reshape(dims(&[6, 4])), &[f(&[2, 3, 4])]),
            &[Some(2)]
        ),
        [0, 0]
    );
}

#[test]
fn bad_axes_are_errors() {
    let program = single(Op::StopGradient, &[f(&[2])]);
    let error = |axes: &[_]| vmap(&program, 3, None, axes).unwrap_err().to_string();
    assert_eq!(error(&[]), "vmap has 0 axes for 1 arguments");
    assert_eq!(error(&[Some(2)]), "vmap cannot put axis 2 into f64[2]");
}
