//! The interpreter against the values that `jax_values.py` takes from JAX.

use crate::*;

#[test]
fn every_op_gives_what_jax_gives() {
    let mut wrong = Vec::new();
    for line in include_str!("jax_values.txt").lines() {
        let (call, expected) = line.split_once(" -> ").unwrap();
        let mut parts = call.split(" | ");
        let name = parts.next().unwrap();
        let args: Vec<_> = parts.map(array).collect();
        let expected: Vec<_> = expected.split(" | ").map(array).collect();

        let types: Vec<_> = args.iter().map(|arg| arg.ty().clone()).collect();
        let op = op(name, &types, expected[0].ty());
        let program = Program::build(types, |b, args| Ok(b.apply(op, args))).unwrap();
        let actual = interpret(&program, &args).unwrap();
        if actual.len() != expected.len() || !actual.iter().zip(&expected).all(agree) {
            wrong.push(format!("{call}\n  gives {actual:?}\n  not   {expected:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Equal to two units in the last place, with the same signs on zeros.
fn agree((actual, expected): (&Literal, &Literal)) -> bool {
    let epsilon = match actual.ty().dtype {
        DType::Bf16 => half::bf16::EPSILON.into(),
        DType::F16 => half::f16::EPSILON.into(),
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    };
    let close = |pair| match pair {
        (Scalar::Float(x), Scalar::Float(y)) if y.is_nan() => x.is_nan(),
        (Scalar::Float(x), Scalar::Float(y)) if y.is_normal() => {
            (x / y - 1.0).abs() <= 2.0 * epsilon
        }
        (Scalar::Float(x), Scalar::Float(y)) => x.to_bits() == y.to_bits(),
        (x, y) => x == y,
    };
    actual.ty() == expected.ty() && actual.scalars().zip(expected.scalars()).all(close)
}

/// The op that the script's case of this name stands for.
fn op(name: &str, args: &[Type], result: &Type) -> Op {
    let unary = UnaryOp::ALL.iter().map(|&op| Op::Unary(op));
    let binary = BinaryOp::ALL.iter().map(|&op| Op::Binary(op));
    let compare = CompareOp::ALL.iter().map(|&op| Op::Compare(op));
    let conv = [ConvRole::Output, ConvRole::Input, ConvRole::Kernel].map(conv);
    if let Some(op) = unary
        .chain(binary)
        .chain(compare)
        .chain(conv)
        .find(|op| op.name() == name)
    {
        return op;
    }
    if let Some((axis, name)) = name.split_once('.') {
        return nested_collective(name, axis, &args[0]);
    }
    let combiner = || {
        *ReduceOp::ALL
            .iter()
            .find(|op| name.ends_with(op.name()))
            .unwrap()
    };
    let scatter = |op| Op::Scatter {
        op,
        axes: dims(&[2, 0]),
    };
    match name {
        "convert" => Op::Convert(result.dtype),
        "bitcast" => Op::Bitcast(result.dtype),
        "iota" => Op::Iota {
            ty: result.clone(),
            axis: 1,
        },
        "select" => Op::Select,
        "broadcast" => Op::Broadcast {
            shape: dims(&[3, 2, 4]),
            axes: dims(&[0, 2]),
        },
        "reshape" => Op::Reshape(dims(&[6, 4])),
        "transpose" => Op::Transpose(dims(&[1, 2, 0])),
        "reverse" => Op::Reverse(dims(&[0, 2])),
        "slice" => {
            let ranges = [(1, 2, 1), (0, 3, 2), (1, 4, 2)];
            Op::Slice(
                ranges
                    .map(|(start, end, step)| Range { start, end, step })
                    .into(),
            )
        }
        "pad" => Op::Pad(vec![
            Padding {
                low: 1,
                high: 0,
                interior: 2,
            },
            Padding {
                low: 0,
                high: 2,
                interior: 1,
            },
        ]),
        "concat" => Op::Concat(1),
        "sort" => Op::Sort(0),
        "gather" => Op::Gather {
            axes: dims(&[2, 0]),
            sizes: dims(&[1, 2, 2]),
        },
        "scatter" => scatter(ScatterOp::Set),
        "scatter_add" => scatter(ScatterOp::Add),
        "scatter_max" => scatter(ScatterOp::Max),
        "scatter_min" => scatter(ScatterOp::Min),
        _ if name.starts_with("reduce") => Op::Reduce {
            op: combiner(),
            axes: dims(&[0, 2]),
        },
        _ if name.starts_with("pool") => {
            let rows = Window {
                size: 2,
                stride: 2,
                dilation: 1,
                low: 2,
                high: 1,
            };
            let columns = Window {
                size: 2,
                stride: 1,
                dilation: 3,
                low: 0,
                high: 1,
            };
            Op::Pool {
                op: combiner(),
                windows: vec![rows, columns],
            }
        }
        "dot" => Op::Dot(Box::new(Dot {
            batch: [dims(&[1]), dims(&[3])],
            contract: [dims(&[3, 0]), dims(&[0, 2])],
            ..Dot::default()
        })),
        "scan" | "scan_reverse" => {
            let body = program("f64[2] f64[2] f64[2]", |b, x| {
                let scaled = b.mul(x[1], x[0]);
                vec![b.add(scaled, x[2]), x[1]]
            });
            Op::Scan(Scan {
                reverse: name != "scan",
                ..scan(body, 1, 1, args[2].shape[0])
            })
        }
        "pmap_while" => {
            let cond = program("f64[] f64[]", |b, x| {
                vec![b.compare(CompareOp::Lt, x[1], x[0])]
            });
            let body = program("f64[] f64[]", |b, x| vec![b.add(x[1], x[1])]);
            let op = Op::While(While {
                cond,
                body,
                constants: 1,
            });
            let instance = program("f64[] f64[]", |b, x| b.apply(op, x));
            Op::Pmap(Pmap {
                mapped: vec![false, true],
                ..pmap("i", 3, instance)
            })
        }
        "pmap_cond" => {
            let branch = |op| program("f64[]", |b, x| vec![b.unary(op, x[0])]);
            let op = Op::Cond(
                [UnaryOp::Neg, UnaryOp::Sign, UnaryOp::Abs]
                    .map(branch)
                    .into(),
            );
            Op::Pmap(pmap("i", 3, program("i32[] f64[]", |b, x| b.apply(op, x))))
        }
        _ => panic!("no op for the case {name}"),
    }
}

fn conv(role: ConvRole) -> Op {
    let rows = Window {
        size: 2,
        stride: 2,
        dilation: 2,
        low: 1,
        high: 2,
    };
    let columns = Window {
        size: 3,
        stride: 1,
        dilation: 1,
        low: 0,
        high: 1,
    };
    let axes = vec![
        ConvAxis {
            input: 5,
            input_dilation: 1,
            window: rows,
        },
        ConvAxis {
            input: 3,
            input_dilation: 2,
            window: columns,
        },
    ];
    Op::Conv(Box::new(Conv {
        role,
        axes,
        groups: 2,
        precision: Default::default(),
    }))
}

/// A collective over one axis of 2 by 3 instances.
fn nested_collective(name: &str, axis: &str, operand: &Type) -> Op {
    let size = operand.shape[2];
    let rotation = Collective::Permute((0..size).map(|i| (i, (i + 1) % size)).collect());
    let all = [
        Collective::Index,
        Collective::Gather,
        Collective::ReduceScatter,
    ];
    let all = all.into_iter().chain([Collective::AllToAll, rotation]);
    let all = all.chain(ReduceOp::ALL.iter().map(|&op| Collective::Reduce(op)));
    let op = all
        .map(|op| named(op, axis, size))
        .find(|op| op.name() == name)
        .unwrap();
    let operands = usize::from(name != "axis_index");
    let instance = program(&format!("f64[{size},2]"), |b, x| {
        b.apply(op, &x[..operands])
    });
    let inner = Op::Pmap(pmap("inner", 3, instance));
    Op::Pmap(pmap(
        "outer",
        2,
        program(&format!("f64[3,{size},2]"), |b, x| b.apply(inner, x)),
    ))
}
