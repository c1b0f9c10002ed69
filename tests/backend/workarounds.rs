//! For each workaround, a program that XLA gets right with it and wrong without it.
//!
//! When a newer plugin makes the second half fail, that workaround can go.

use crate::cases::{Case, Sheet, movement, movement::dims, products};
use crate::device::{CLIENT, compile_options, download, on_mesh, try_run, upload};
use std::sync::Arc;
use traxel_ir::testing::close;
use traxel_ir::*;
use traxel_lowering::{Options, Target, Workaround, lower};
use traxel_runtime::Driver;

fn floats(s: &mut Sheet, dtype: DType, values: &[f64]) -> Var {
    let ty = Type::new(dtype, &[values.len()]);
    s.input(Literal::from_scalars(
        ty,
        values.iter().map(|&x| Scalar::Float(x)),
    ))
}

fn show(s: &mut Sheet, x: Var) {
    s.show(Op::StopGradient, &[x]);
}

fn block(s: &mut Sheet, x: Var, start: i32, size: usize) -> Var {
    let start = s.indices(&[start], &[1]);
    s.b.emit(
        Op::Gather {
            axes: dims(&[0]),
            sizes: dims(&[size]),
        },
        &[x, start],
    )
}

fn square() -> Mesh {
    Mesh::new([("a", 2), ("b", 2)]).unwrap()
}

fn halved(s: &mut Sheet, x: Var, axis: usize) -> Var {
    let sharding = square().sharding("a").after(axis);
    s.b.emit(traxel_transforms::constraint(s.b.ty(x), &sharding), &[x])
}

/// Adds the program that needs the workaround, as one replica has it.
fn fill(workaround: Workaround, s: &mut Sheet, replica: usize) {
    use DType::*;
    let counting: Vec<_> = (0..10).map(f64::from).collect();
    let result = match workaround {
        Workaround::ClampedStarts => {
            let x = floats(s, F32, &counting);
            let inner = block(s, x, 9, 4);
            block(s, inner, 0, 1)
        }
        Workaround::EmptyArrays => return movement::empty(s, F32),
        // The array keeps the loop from becoming a function, which would hide its start too.
        Workaround::UncountedLoops => {
            let args = [s.b.scalar(I32, 0), s.small(F32, &[2048])];
            let part = |f: fn(&mut Builder, &[Var]) -> Vec<Var>| {
                Arc::new(Program::build(s.b.types(&args), |b, state| Ok(f(b, state))).unwrap())
            };
            let cond = part(|b, state| vec![b.compare_scalar(CompareOp::Lt, state[0], 1)]);
            let body = part(|b, state| {
                state
                    .iter()
                    .map(|&x| b.binary_scalar(BinaryOp::Add, x, 2))
                    .collect()
            });
            return s.show(
                Op::While(While {
                    cond,
                    body,
                    constants: 0,
                }),
                &args,
            );
        }
        Workaround::ZeroDivisors => {
            let x = s.indices(&[0, 3], &[2]);
            s.b.div(x, x)
        }
        Workaround::CutPadding => {
            let mut axis = products::axis(3, 2, 1, 3);
            axis.window.high = 0;
            return products::conv_roles(s, F32, &[axis], [3, 1, 4, 4]);
        }
        Workaround::WideHalves => {
            let [x, ones] = [&[0.0][..], &[1.0; 512]].map(|values| floats(s, Bf16, values));
            let rows = s.indices(&[0; 512], &[512, 1]);
            let ones = s.b.reshape(ones, &[512, 1]);
            s.b.emit(
                Op::Scatter {
                    op: ScatterOp::Add,
                    axes: dims(&[0]),
                },
                &[x, rows, ones],
            )
        }
        Workaround::WrappingIntegers => {
            let x = s.input(Literal::from_slice(&[12i8, 7, -128], &[3]));
            let square = s.b.mul(x, x);
            s.b.compare_scalar(CompareOp::Lt, square, 0)
        }
        Workaround::KeptOrder => {
            let [x, y] = [6e4, 300.0].map(|value| floats(s, F16, &[value]));
            let quotient = s.b.div(x, y);
            let quotient = s.b.div(quotient, y);
            s.b.unary(UnaryOp::Ceil, quotient)
        }
        Workaround::RoundedShifts => {
            let x = floats(s, F32, &[1.1e10, 0.0]);
            let scaled = s.b.binary_scalar(BinaryOp::Mul, x, 3.3);
            let most = s.b.reduce(ReduceOp::Max, scaled, &[0]);
            let most = s.b.broadcast(most, &[2], &[]);
            let shifted = s.b.sub(scaled, most);
            s.b.unary(UnaryOp::Exp, shifted)
        }
        Workaround::TrueQuotients => {
            let x = floats(s, F32, &[41.0, 82.0]);
            let quotient = s.b.binary_scalar(BinaryOp::Div, x, 41);
            s.b.unary(UnaryOp::Floor, quotient)
        }
        Workaround::PreciseLog1p => {
            let x = floats(
                s,
                F64,
                &[
                    -0.414_189_2,
                    1e-20,
                    3e-16,
                    0.3,
                    -1.0,
                    -2.0,
                    1e300,
                    f64::INFINITY,
                ],
            );
            s.b.unary(UnaryOp::Log1p, x)
        }
        Workaround::ZeroAngles => {
            let x = floats(s, F32, &[1.0, 0.0]);
            let is_set = s.b.compare_scalar(CompareOp::Ne, x, 0);
            let never = s.b.binary(BinaryOp::Xor, is_set, is_set);
            let zeros = s.b.convert(never, F32);
            s.b.binary(BinaryOp::Atan2, zeros, zeros)
        }
        Workaround::FinishedUpdates => {
            let x = floats(s, F32, &counting);
            let head = s.b.slice(x, vec![Range::new(0, 9)]);
            let one = s.indices(&[1], &[1]);
            let set = Op::Scatter {
                op: ScatterOp::Set,
                axes: dims(&[0]),
            };
            let shifted = s.b.emit(set, &[x, one, head]);
            s.b.reshape(shifted, &[1, 10])
        }
        Workaround::GatheredExtremes => {
            let x = floats(s, F32, &[[f64::NAN, 1.0], [1.0, f64::NAN]][replica]);
            let op = Collective::Reduce(ReduceOp::Max);
            let axis = Axis::Replicas { stride: 1, size: 2 };
            s.b.emit(Op::Collective { op, axis }, &[x])
        }
        Workaround::KeptNans => {
            let [x, y] = [[f64::NAN, 1.0], [1.0, f64::NAN]].map(|values| floats(s, F32, &values));
            s.b.binary(BinaryOp::Max, x, y)
        }
        // The ones are lost beside 2^24, unless they are added up first.
        Workaround::LongSums => {
            let mut terms = vec![1.0; 4096];
            terms[..1024].fill(0.0);
            terms[0] = 4096.0;
            let x = floats(s, F32, &terms);
            s.b.emit(
                Op::Dot(
                    Dot {
                        contract: [dims(&[0]), dims(&[0])],
                        ..Dot::default()
                    }
                    .into(),
                ),
                &[x, x],
            )
        }
        Workaround::NoReshapeMover => {
            let constant = Literal::from_slice(&[1f32, 4.0, 9.0, 16.0, 25.0, 36.0], &[2, 3]);
            let constant = s.b.emit(Op::Constant(constant), &[]);
            let roots = s.b.unary(UnaryOp::Sqrt, constant);
            let transposed = s.b.transpose(roots, &[1, 0]);
            s.b.add(transposed, transposed)
        }
        Workaround::NoXnnpack => unreachable!("it needs two runs"),
        Workaround::SaturatedErf => {
            let x = floats(s, F32, &[5.0, -100.0]);
            s.b.unary(UnaryOp::Erf, x)
        }
        Workaround::UnroundedMoves => {
            let [x, y] = [1.0, 1e-3].map(|value| floats(s, Bf16, &[value]));
            let sum = s.b.add(x, y);
            s.b.convert(sum, F32)
        }
        Workaround::WholeWindows => {
            let x = s.input(Literal::from_slice(&[1f32, 2.0, 3.0, 4.0], &[2, 2]));
            let starts = s.indices(&[0, 1, 1, 1, 1, 0], &[3, 2]);
            let args = [x, starts].map(|it| halved(s, it, 1));
            s.b.emit(
                Op::Gather {
                    axes: dims(&[1, 0]),
                    sizes: dims(&[1, 1]),
                },
                &args,
            )
        }
        Workaround::ShardedNans => {
            let x = floats(s, F32, &[f64::NAN, 1.0, 1.0, f64::NAN]);
            let x = s.b.reshape(x, &[2, 2]);
            let x = halved(s, x, 0);
            s.b.reduce(ReduceOp::Max, x, &[0])
        }
        Workaround::DistinctSlices => {
            let x = floats(s, F32, &counting[..6]);
            let x = halved(s, x, 0);
            let x = s.b.mul(x, x);
            show(s, x);
            let most = s.b.slice(x, vec![Range::new(0, 5)]);
            let whole = square().sharding(());
            s.b.emit(traxel_transforms::constraint(s.b.ty(most), &whole), &[most])
        }
        Workaround::RowMajorTransforms => {
            let x = floats(s, F64, &counting[..8]);
            let x = s.b.reshape(x, &[4, 2]);
            let x = halved(s, x, 1);
            let z = s.b.emit(Op::Complex, &[x, x]);
            let z = s.b.emit(
                Op::Fft(Fft {
                    kind: FftKind::Forward,
                    lengths: dims(&[2]),
                }),
                &[z],
            );
            let y = s.b.emit(Op::Real, &[z]);
            let y = s.b.add(y, x);
            let y = halved(s, y, 1);
            s.b.unary(UnaryOp::Round, y)
        }
    };
    show(s, result);
}

/// A donated matrix keeps its address from run to run. Only large products go to XNNPACK.
fn sees_new_numbers(options: Options) -> bool {
    let ones = |shape: &[usize]| {
        let ty = Type::new(DType::F32, shape);
        Literal::from_scalars(ty.clone(), (0..ty.count()).map(|_| Scalar::Int(1)))
    };
    let Case { program, args } = Case::new(0, |s| {
        let w = s.input(ones(&[784, 300]));
        let x = s.input(ones(&[128, 784]));
        let dot = Dot {
            contract: [dims(&[1]), dims(&[0])],
            ..Dot::default()
        };
        let product = s.b.emit(Op::Dot(dot.into()), &[x, w]);
        let most = s.b.reduce(ReduceOp::Max, product, &[0, 1]);
        let one = s.b.unary(UnaryOp::Sign, most);
        let ones = s.b.broadcast(one, &[784, 300], &[]);
        s.show(Op::Binary(BinaryOp::Add), &[w, ones]);
        show(s, most);
    });
    let options = options.donate(&[true, false]);
    let module = lower(&program, &options).unwrap();
    let mut settings = compile_options(&options);
    if CLIENT.driver() == Driver::Plugin {
        // Otherwise XLA chooses XNNPACK only on the processors that it has a cost model for.
        let anywhere = "XNN_GRAPH_FUSION_MODE_BYPASS_COST_MODEL";
        settings = settings.xla_option("xla_cpu_experimental_xnn_graph_fusion_mode", anywhere);
    }
    let executable = CLIENT.compile(&module.to_proto(), &settings).unwrap();
    let mut w = upload(&args[0], 0);
    let x = upload(&args[1], 0);
    (1..=6).all(|count| {
        let mut results = executable.run(&[&w, &x]).unwrap();
        let most = download(&results, &program)[1].get(0).to_f64();
        w = results.remove(0);
        most == 784.0 * f64::from(count)
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Right,
    WrongValues,
    /// XLA gave an error, when it compiled the program or when it ran it.
    Refused,
}

/// A panic is a fault of the test or of traxel, and so is no outcome.
fn outcome(workaround: Workaround, options: Options, is_on_mesh: bool) -> Outcome {
    let judged = |is_right| {
        if is_right {
            Outcome::Right
        } else {
            Outcome::WrongValues
        }
    };
    if workaround == Workaround::NoXnnpack {
        return judged(sees_new_numbers(options));
    }
    let replicas = if workaround == Workaround::GatheredExtremes {
        2
    } else {
        1
    };
    let cases: Vec<_> = (0..replicas)
        .map(|i| Case::new(0, |s| fill(workaround, s, i)))
        .collect();
    let args: Vec<_> = cases.iter().map(|case| case.args.clone()).collect();
    let expected = interpret_replicas(&cases[0].program, &args)
        .unwrap()
        .concat();
    let actual = match is_on_mesh {
        true => {
            let (program, options) = on_mesh(&cases[0].program, &square(), options);
            try_run(&program, &vec![args[0].clone(); 4], options).map(|it| it.unwrap().remove(0))
        }
        false => try_run(&cases[0].program, &args, options).map(|it| it.unwrap().concat()),
    };
    match actual {
        Ok(actual) => judged(close(&actual, &expected, 2.0 * f64::EPSILON).is_ok()),
        Err(error) => {
            println!("{error}");
            Outcome::Refused
        }
    }
}

#[test]
fn each_is_needed_and_enough() {
    use Workaround::*;
    let mut surprises = Vec::new();
    for &workaround in Workaround::ALL {
        // The CPU's own forms of a convolution would hide these two.
        let target = if matches!(workaround, CutPadding | EmptyArrays) {
            Target::Gpu
        } else {
            Target::Cpu
        };
        println!("{workaround:?}");
        let mut trials = vec![(Options::new(target), false, Outcome::Right)];
        if CLIENT.driver() == Driver::Plugin && workaround != GatheredExtremes {
            trials.push((Options::new(target), true, Outcome::Right));
        }
        // The pinned plugin has all the faults but one, which the newer XLA of xla-rs has.
        if (CLIENT.driver() == Driver::Plugin) != (workaround == ZeroDivisors) {
            let needs_mesh = matches!(
                workaround,
                WholeWindows | ShardedNans | DistinctSlices | RowMajorTransforms
            );
            let fault = match workaround {
                EmptyArrays | WholeWindows | DistinctSlices | RowMajorTransforms => {
                    Outcome::Refused
                }
                _ => Outcome::WrongValues,
            };
            trials.push((Options::new(target).without(workaround), needs_mesh, fault));
        }
        for (options, is_on_mesh, expected) in trials {
            let found = outcome(workaround, options, is_on_mesh);
            if found != expected {
                surprises.push(format!(
                    "{workaround:?}: {found:?}, not {expected:?} (mesh: {is_on_mesh})"
                ));
            }
        }
    }
    assert!(surprises.is_empty(), "{surprises:#?}");
}

#[test]
fn the_manual_lists_each() {
    for workaround in Workaround::ALL {
        assert!(
            include_str!("../../docs/xla.md").contains(&format!("`{workaround:?}`")),
            "{workaround:?}"
        );
    }
}
