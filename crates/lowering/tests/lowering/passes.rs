//! Each pass keeps a program's results, by the interpreter, and has something to do.

use crate::cases::{Case, FAMILIES, collectives, images, movement::dims, products};
use std::collections::BTreeSet;
use traxel_ir::{
    BinaryOp, Call, CallKind, DType, Dot, Literal, Op, Padding, Program, ReduceOp, ScatterOp,
    UnaryOp, interpret_replicas,
};
use traxel_lowering::{Kernels, Options, Target};

/// Compares values, since the sign of a zero depends on the order of a sum.
fn same(x: &Literal, y: &Literal) -> bool {
    x == y || x.ty() == y.ty() && x.scalars().eq(y.scalars())
}

#[test]
fn every_pass_keeps_the_results() {
    let dtypes = [DType::Bool, DType::I8, DType::F16, DType::Bf16, DType::F32];
    let families = FAMILIES
        .iter()
        .flat_map(|&(_, family)| dtypes.map(|t| Case::of(family, t)));
    let convolutions =
        (0..150).map(|seed| Case::new(seed, |s| products::random_conv(s, DType::F32)));
    let pointwise = (1..=3).map(|stride| {
        let axes = [products::axis(6, 1, stride, 0), products::axis(3, 1, 2, 0)];
        Case::new(0, |s| {
            products::conv_roles(s, DType::F32, &axes, [2, 1, 3, 4])
        })
    });
    let in_pytorchs_layout = Case::new(0, |s| {
        images::one_convolution(s, &[products::axis(5, 3, 2, 1)], [2, 2, 3, 4]);
    });
    let replicated = dtypes.map(|t| Case::new(0, |s| collectives::along(s, t, 1, 2)));

    // What the passes for XLA's algebra and for long sums look for.
    let hazards = Case::new(0, |s| {
        let x = s.small(DType::F32, &[4]);
        let long = s.small(DType::F32, &[2, 4099]);
        let half = s.b.binary_scalar(BinaryOp::Div, x, 2);
        let third = s.b.full_like(x, 3);
        s.show(Op::Binary(BinaryOp::Div), &[half, third]);
        let most = s.b.reduce(ReduceOp::Max, half, &[0]);
        let most = s.b.broadcast(most, &[4], &[]);
        s.show(Op::Binary(BinaryOp::Sub), &[half, most]);
        let dot = Dot {
            contract: [dims(&[1]), dims(&[1])],
            ..Dot::default()
        };
        s.show(Op::Dot(dot.into()), &[long, long]);
        let wide = s.input(Literal::from_slice(&[0.0, 1e-20, 1.0, -1.0], &[4]));
        s.show(Op::Unary(UnaryOp::Log1p), &[wide]);
        let parts = [(x, 5, 1), (half, 1, 5)].map(|(part, low, high)| {
            s.b.pad(
                part,
                vec![Padding {
                    low,
                    high,
                    ..Padding::default()
                }],
                0,
            )
        });
        s.show(Op::Binary(BinaryOp::Add), &parts);
    });

    let call = Case::new(0, |s| {
        let Case { program, args } = Case::of(products::dot, DType::F32);
        let args: Vec<_> = args.into_iter().map(|arg| s.input(arg)).collect();
        s.show(
            Op::Call(Call {
                name: "dots",
                kind: CallKind::Plain,
                body: program.into(),
            }),
            &args,
        );
    });

    // One branch updates an array twice, and the other once.
    let updates = (0..2).map(|branch| {
        Case::new(0, |s| {
            let table = s.small(DType::F32, &[70]);
            let place = s.indices(&[80], &[1]);
            let block = s.small(DType::F32, &[1]);
            let ops = [&[ScatterOp::Set, ScatterOp::Add][..], &[ScatterOp::Add]];
            let branches = ops.map(|ops| {
                let body = Program::build(s.b.types(&[table, place, block]), |b, params| {
                    let update = |x, &op| {
                        let axes = dims(&[0]);
                        b.emit(Op::Scatter { op, axes }, &[x, params[1], params[2]])
                    };
                    Ok(vec![ops.iter().fold(params[0], update)])
                });
                body.unwrap().into()
            });
            let branch = s.indices(&[branch], &[]);
            s.show(Op::Cond(branches.into()), &[branch, table, place, block]);
        })
    });

    let passes = Options::new(Target::Cpu).passes();
    let mut idle: BTreeSet<_> = passes.iter().map(|pass| pass.name()).collect();
    for Case { mut program, args } in families
        .chain(convolutions)
        .chain(pointwise)
        .chain((0..300).map(|seed| Case::new(seed, images::random_ops)))
        .chain([in_pytorchs_layout])
        .chain(replicated)
        .chain(updates)
        .chain([hazards, call])
    {
        let reversed = |x: &Literal| {
            Literal::from_scalars(x.ty().clone(), (0..x.ty().count()).rev().map(|i| x.get(i)))
        };
        let args = [args.iter().map(reversed).collect(), args];
        let expected = interpret_replicas(&program, &args).unwrap().concat();
        for pass in &passes {
            let rewritten = pass.run(&program).unwrap();
            if rewritten.to_string() != program.to_string() {
                idle.remove(pass.name());
                let actual = interpret_replicas(&rewritten, &args).unwrap().concat();
                let kept = actual.len() == expected.len()
                    && actual.iter().zip(&expected).all(|(x, y)| same(x, y));
                assert!(kept, "{} turned\n{program}\ninto\n{rewritten}", pass.name());
            }
            program = rewritten;
        }
    }
    assert!(idle.is_empty(), "nothing exercises {idle:?}");
}

#[test]
fn only_an_accelerator_keeps_top_k() {
    let case = Case::new(0, crate::cases::movement::top_k);
    for (target, is_kept) in [
        (Target::Cpu, false),
        (Target::Gpu, true),
        (Target::Tpu, true),
    ] {
        let text = traxel_lowering::lower(&case.program, &Options::new(target))
            .unwrap()
            .to_text();
        assert_eq!(
            (text.contains(" topk("), text.contains(" sort(")),
            (is_kept, !is_kept)
        );
    }
}

#[test]
fn channels_stay_last_between_convolutions() {
    let axes = [products::axis(4, 3, 1, 1); 2];
    let case = Case::new(0, |s| {
        let x = s.small(DType::F32, &[2, 3, 4, 4]);
        let y = images::convolve(s, x, &axes, [1, 6]);
        // The mean of each of two groups of channels is taken off, as in a group norm.
        let grouped = s.b.reshape(y, &[2, 2, 48]);
        let sums = s.b.reduce(ReduceOp::Sum, grouped, &[2]);
        let sums = s.b.broadcast(sums, &[2, 2, 48], &[0, 1]);
        let centred = s.b.sub(grouped, sums);
        let centred = s.b.reshape(centred, &[2, 6, 4, 4]);
        let residual = s.b.add(centred, y);
        let z = images::convolve(s, residual, &axes, [1, 6]);
        s.show(Op::Unary(UnaryOp::Neg), &[z]);
    });
    let program = Options::new(Target::Cpu)
        .kernels(Kernels::All)
        .rewrite(&case.program)
        .unwrap();
    let ops = program.instructions().iter().map(|it| &it.op);
    // Those of the input and of the result. The kernels are read as they are stored.
    let transposes = ops.filter(|op| matches!(op, Op::Transpose(_))).count();
    assert_eq!(transposes, 2, "{program}");
}
