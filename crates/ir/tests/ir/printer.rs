//! How programs read.

use crate::*;

#[test]
fn array_ops() {
    let program = program("f32[8,6,6,3] f32[3,3,3,4] i32[5,1]", |b, x| {
        let conv = |window, input_dilation| {
            let axes = vec![
                ConvAxis {
                    input: 6,
                    input_dilation,
                    window
                };
                2
            ];
            Op::Conv(Box::new(Conv {
                role: ConvRole::Output,
                axes,
                groups: 1,
                precision: Default::default(),
            }))
        };
        let same = Window {
            size: 3,
            low: 1,
            high: 1,
            ..Window::UNIT
        };
        b.emit(
            conv(
                Window {
                    stride: 2,
                    low: 2,
                    ..same
                },
                2,
            ),
            &x[..2],
        );
        let y = b.emit(conv(same, 1), &x[..2]);
        let y = b.binary_scalar(BinaryOp::Max, y, 0);
        let unit = Window::UNIT;
        let pair = Window {
            size: 2,
            stride: 2,
            ..Window::UNIT
        };
        let y = b.emit(
            Op::Pool {
                op: ReduceOp::Max,
                windows: vec![unit, pair, pair, unit],
            },
            &[y],
        );
        let y = b.reduce(ReduceOp::Sum, y, &[1, 2]);
        let ones = b.full(&ty("f32[4,2]"), 1);
        let dot = Dot {
            contract: [dims(&[1]), dims(&[0])],
            ..Dot::default()
        };
        let y = b.emit(Op::Dot(Box::new(dot)), &[y, ones]);
        let rows = b.emit(
            Op::Gather {
                axes: dims(&[0]),
                sizes: dims(&[1, 2]),
            },
            &[y, x[2]],
        );
        let y = b.emit(
            Op::Scatter {
                op: ScatterOp::Add,
                axes: dims(&[0]),
            },
            &[y, x[2], rows],
        );
        let y = b.slice_axis(
            y,
            0,
            Range {
                start: 1,
                end: 8,
                step: 2,
            },
        );
        let padding = vec![
            Padding {
                low: 1,
                ..Padding::default()
            },
            Padding::default(),
        ];
        let y = b.pad(y, padding, f64::NEG_INFINITY);
        let y = b.transpose(y, &[1, 0]);
        let order = b.iota(DType::I32, &[2, 5], 1);
        let sorted = b.apply(Op::Sort(1), &[y, order]);
        b.scalar(DType::Bool, 1);
        let table = b.emit(Op::Constant(array("f32[3] 0.1 -0 1e-9")), &[]);
        vec![sorted[1], table, ones]
    });
    snapshot("print_array_ops", program.display("step").to_string());
}

#[test]
fn nested_programs_and_user_text() {
    let name = "a \"b\"\n";
    let step = program("f32[] f32[]", |b, x| {
        let sum = b.emit(named(Collective::Reduce(ReduceOp::Sum), name, 2), &x[1..]);
        b.apply(Op::Callback(Callback::new(|_| Ok(()))), &[sum]);
        vec![b.add(x[0], sum), x[0]]
    });
    let instance = program("f32[3]", |b, x| {
        let zero = b.scalar(DType::F32, 0);
        b.apply(
            Op::Scan(Scan {
                reverse: true,
                ..scan(step, 0, 1, 3)
            }),
            &[zero, x[0]],
        )
    });
    let cond = program("i32[]", |b, x| {
        vec![b.compare_scalar(CompareOp::Lt, x[0], 9)]
    });
    let body = program("i32[]", |b, x| vec![b.add(x[0], x[0])]);
    let program = program("f32[2,3] i32[]", |b, x| {
        let mapped = b.apply(Op::Pmap(pmap(name, 2, instance)), &x[..1]);
        let n = b.emit(
            Op::While(While {
                cond,
                body: body.clone(),
                constants: 0,
            }),
            &x[1..],
        );
        vec![
            mapped[0],
            b.emit(Op::Cond(vec![body.clone(), body]), &[n, n]),
        ]
    });
    snapshot("print_nested", program.to_string());
}

#[test]
fn names_are_unique_and_never_read_as_values() {
    let text = program(&"f32[] ".repeat(7000), |_, _| vec![]).to_string();
    let params = text
        .split(['(', ')'])
        .nth(1)
        .unwrap()
        .replace(": f32[]", "");
    let names: std::collections::HashSet<_> = params.split(", ").collect();
    assert_eq!(names.len(), 7000);
    assert!(names.contains("ing") && !names.contains("inf"));
}
