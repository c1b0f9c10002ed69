//! Every typing rule refuses what it should, with a message that a user can act on.

use crate::*;

fn refusals(name: &str, cases: Vec<(Op, &str)>) {
    let refusal = |(op, args): (Op, &str)| {
        let args: Vec<_> = args.split_whitespace().map(ty).collect();
        let error = infer(&op, &args.iter().collect::<Vec<_>>()).expect_err(op.name());
        assert_eq!(error.kind(), ErrorKind::Type);
        error.to_string()
    };
    snapshot(
        name,
        cases
            .into_iter()
            .map(refusal)
            .collect::<Vec<_>>()
            .join("\n"),
    );
}

#[test]
fn elementwise_ops_and_movement() {
    let add = || Op::Binary(BinaryOp::Add);
    let gather = |size| Op::Gather {
        axes: dims(&[0]),
        sizes: dims(&[size]),
    };
    let cases = vec![
        (add(), "f32[2]"),
        (add(), "f32[2] f32[3]"),
        (add(), "f32[2] f16[2]"),
        (Op::Unary(UnaryOp::Exp), "i32[]"),
        (Op::Select, "i32[2] f32[2] f32[2]"),
        (Op::Bitcast(DType::I16), "f32[]"),
        (
            Op::Iota {
                ty: ty("i32[2]"),
                axis: 1,
            },
            "",
        ),
        (
            Op::Broadcast {
                shape: dims(&[2, 3]),
                axes: dims(&[0]),
            },
            "f32[3]",
        ),
        (
            Op::Broadcast {
                shape: dims(&[2, 2]),
                axes: dims(&[1, 0]),
            },
            "f32[2,2]",
        ),
        (Op::Reshape(dims(&[4])), "f32[2,3]"),
        (Op::Transpose(dims(&[0, 0])), "f32[2,3]"),
        (Op::Slice(vec![Range::new(1, 4)]), "f32[3]"),
        (
            Op::Slice(vec![Range {
                start: 0,
                end: 1,
                step: 0,
            }]),
            "f32[3]",
        ),
        (Op::Pad(vec![Padding::default()]), "f32[3] f32[1]"),
        (Op::Concat(0), ""),
        (Op::Concat(0), "f32[2,3] f32[2,4]"),
        (gather(4), "f32[3] i32[1]"),
        (gather(1), "f32[3] i64[1]"),
        (
            Op::Scatter {
                op: ScatterOp::Add,
                axes: dims(&[0]),
            },
            "f32[3] i32[2,1] f32[3,1]",
        ),
        (Op::Sort(0), "f32[3] i32[2]"),
    ];
    refusals("typing_elementwise_and_movement", cases);
}

#[test]
fn products() {
    let dot = Dot {
        contract: [dims(&[1]), dims(&[0])],
        ..Dot::default()
    };
    let conv = |groups| {
        let axes = vec![ConvAxis {
            input: 5,
            input_dilation: 1,
            window: Window::UNIT,
        }];
        Op::Conv(Box::new(Conv {
            role: ConvRole::Output,
            axes,
            groups,
            precision: Default::default(),
        }))
    };
    let cases = vec![
        (
            Op::Reduce {
                op: ReduceOp::Sum,
                axes: dims(&[0]),
            },
            "bool[2]",
        ),
        (
            Op::Pool {
                op: ReduceOp::Prod,
                windows: vec![Window::UNIT],
            },
            "f32[2]",
        ),
        (
            Op::Pool {
                op: ReduceOp::Max,
                windows: vec![Window {
                    size: 0,
                    ..Window::UNIT
                }],
            },
            "f32[2]",
        ),
        (Op::Dot(Box::new(dot)), "f32[2,3] f32[4,5]"),
        (conv(1), "f32[5,3] f32[1,3,4]"),
        (conv(1), "f32[1,5,3] f32[1,2,4]"),
        (conv(3), "f32[1,5,3] f32[1,1,4]"),
        (conv(1), "f32[1,6,3] f32[1,3,4]"),
    ];
    refusals("typing_products", cases);
}

#[test]
fn control_flow_and_collectives() {
    let same = || program("f32[]", |_, x| x.to_vec());
    let narrows = || program("f32[]", |b, x| vec![b.convert(x[0], DType::F16)]);
    let cases = vec![
        (Op::Scan(scan(narrows(), 0, 1, 3)), "f32[]"),
        (Op::Scan(scan(same(), 0, 0, 3)), "f32[4]"),
        (Op::Scan(scan(same(), 1, 1, 3)), "f32[]"),
        (
            Op::While(While {
                cond: same(),
                body: same(),
                constants: 0,
            }),
            "f32[]",
        ),
        (Op::Cond(vec![]), "i32[]"),
        (Op::Cond(vec![same()]), "bool[] f32[]"),
        (Op::Cond(vec![same(), narrows()]), "i32[] f32[]"),
        (checkpoint(same(), false), "f64[]"),
        (Op::Pmap(pmap("i", 2, same())), "f32[3]"),
        (named(Collective::AllToAll, "i", 2), "f32[]"),
        (named(Collective::Permute(vec![(0, 2)]), "i", 2), "f32[]"),
        (
            named(Collective::Permute(vec![(0, 1), (1, 1)]), "i", 2),
            "f32[]",
        ),
    ];
    refusals("typing_control", cases);
}
