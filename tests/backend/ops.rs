//! Compiled equals interpreted, for every op and element type.

use crate::cases::{Case, FAMILIES, control, edges, movement::dims, products};
use crate::device::{TARGETS, check, run};
use traxel_ir::BinaryOp;
use traxel_ir::{DType, Dot, Literal, Op, ReduceOp, Scalar, Type, Window};
use traxel_lowering::{Kernels, Options, Target, lower};

fn every_family(dtype: DType) {
    for &(name, family) in FAMILIES {
        let case = Case::of(family, dtype);
        let text = |target| {
            lower(&case.program, &Options::new(target))
                .unwrap()
                .to_text()
        };
        let forms = if text(Target::Cpu) == text(Target::Gpu) {
            1
        } else {
            2
        };
        check(&format!("{name} {dtype}"), &[case], &TARGETS[..forms]);
    }
}

macro_rules! every_family_on {
    ($($test:ident $dtype:ident),*) => {$(
        #[test]
        fn $test() {
            every_family(DType::$dtype);
        }
    )*};
}

every_family_on!(bool Bool, i8 I8, i16 I16, i32 I32, i64 I64, u8 U8, u16 U16, u32 U32, u64 U64);
every_family_on!(f16 F16, bf16 Bf16, f32 F32, f64 F64);

/// The error of a part, or of a transform's element, goes with the size of the whole.
#[test]
fn complex_numbers_and_ffts() {
    for (dtype, epsilon) in [
        (DType::F32, f32::EPSILON.into()),
        (DType::F64, f64::EPSILON),
    ] {
        let case = Case::of(crate::cases::elementwise::complex, dtype);
        let args = [case.args];
        let expected = traxel_ir::interpret_replicas(&case.program, &args)
            .unwrap()
            .remove(0);
        for target in TARGETS {
            let actual = crate::device::run(&case.program, &args, Options::new(target)).remove(0);
            for (number, (x, y)) in actual.iter().zip(&expected).enumerate() {
                let pairs = (0..y.ty().count()).map(|i| [x, y].map(|it| it.get(i).to_complex()));
                let size = pairs.clone().map(|[_, y]| y.norm()).fold(0.0, f64::max);
                for [x, y] in pairs {
                    let is_near = (x - y).norm() <= 16.0 * epsilon * size;
                    assert!(
                        is_near,
                        "{dtype}, {target:?}: result {number} has {x}, not {y}"
                    );
                }
            }
        }
    }
}

#[test]
fn top_k_keeps_our_order() {
    check(
        "top_k",
        &[Case::new(0, crate::cases::movement::top_k)],
        &TARGETS,
    );
}

#[test]
fn convolutions_of_any_geometry() {
    for seed in 0..40 {
        let dtype = if seed % 8 == 0 {
            DType::F64
        } else {
            DType::F32
        };
        let case = Case::new(seed, |s| {
            (0..2).for_each(|_| products::random_conv(s, dtype))
        });
        check(
            &format!("seed {seed}:\n{}", case.program),
            &[case],
            &TARGETS,
        );
    }
}

#[test]
fn scans_of_any_length_direction_and_unrolling() {
    for (length, unroll) in [
        (0, 1),
        (0, 3),
        (1, 1),
        (2, 1),
        (3, 7),
        (4, 3),
        (6, 3),
        (11, 4),
    ] {
        let case = Case::new(0, |s| {
            control::scan_of(s, DType::I32, length, unroll, false);
            control::scan_of(s, DType::I32, length, unroll, true);
        });
        check(
            &format!("length {length}, unroll {unroll}"),
            &[case],
            &[Target::Cpu],
        );
    }
}

#[test]
fn a_branch_index_is_clamped() {
    for branches in 1..=3 {
        let indices = [i32::MIN, -1, 0, 1, 2, 3, i32::MAX];
        let case = Case::new(0, |s| {
            indices
                .into_iter()
                .for_each(|i| control::cond_at(s, DType::F32, branches, i));
        });
        check(&format!("{branches} branches"), &[case], &[Target::Cpu]);
    }
}

#[test]
fn long_sums_of_halves_are_rounded_once() {
    const N: usize = 5000;
    for dtype in [DType::F16, DType::Bf16] {
        let case = Case::new(0, |s| {
            let ones = vec![Scalar::Int(1); N];
            let x = s.input(Literal::from_scalars(Type::new(dtype, &[N]), ones));
            s.show(
                Op::Reduce {
                    op: ReduceOp::Sum,
                    axes: dims(&[0]),
                },
                &[x],
            );
            let windows = vec![Window {
                size: N,
                ..Window::UNIT
            }];
            s.show(
                Op::Pool {
                    op: ReduceOp::Sum,
                    windows,
                },
                &[x],
            );
            let dot = Dot {
                contract: [dims(&[0]), dims(&[0])],
                ..Dot::default()
            };
            s.show(Op::Dot(dot.into()), &[x, x]);
            products::conv_roles(s, dtype, &[products::axis(N, 3, 1, 1)], [2, 1, 1, 2]);
        });
        check(&dtype.to_string(), &[case], &[Target::Cpu]);
    }
}

/// Winograd's transforms only add and halve, so on small whole numbers both methods are exact.
#[test]
fn winograd_gradients_of_whole_numbers_are_exact() {
    let axes = [products::axis(8, 3, 1, 1), products::axis(7, 3, 1, 1)];
    let case = Case::new(0, |s| {
        products::conv_roles(s, DType::F32, &axes, [16, 1, 64, 128])
    });
    let [tiled, direct] = [Kernels::All, Kernels::Off].map(|kernels| {
        let options = Options::new(Target::Cpu).kernels(kernels);
        run(&case.program, std::slice::from_ref(&case.args), options).remove(0)
    });
    for (tiled, direct) in tiled.iter().zip(&direct) {
        assert_eq!(tiled.to_vec::<f32>(), direct.to_vec::<f32>());
    }
}

/// One call reads the matrices once for all the sums.
#[test]
fn our_column_sums_are_exact() {
    let case = Case::new(0, |s| {
        let mut whole = |shape: &[usize], modulus: usize| {
            let ty = Type::new(DType::F32, shape);
            let values = (0..ty.count()).map(|i| Scalar::Int((i * i % modulus) as i128));
            s.input(Literal::from_scalars(ty.clone(), values))
        };
        let x = whole(&[256, 256], 7);
        let y = whole(&[256, 256], 5);
        let line = whole(&[256], 3);
        for axis in [1, 0] {
            let spread = s.b.broadcast(line, &[256, 256], &[axis]);
            let difference = s.b.sub(x, spread);
            let product = s.b.mul(y, difference);
            for (terms, axes) in [
                (difference, &[0][..]),
                (product, &[0]),
                (product, &[0, 1]),
                (product, &[1]),
            ] {
                s.show(
                    Op::Reduce {
                        op: ReduceOp::Sum,
                        axes: dims(axes),
                    },
                    &[terms],
                );
            }
        }
    });
    let options = Options::new(Target::Cpu).kernels(Kernels::NoWinograd);
    assert_eq!(
        lower(&case.program, &options)
            .unwrap()
            .to_text()
            .matches("traxel_fused")
            .count(),
        1
    );
    let expected = traxel_ir::interpret(&case.program, &case.args).unwrap();
    assert!(run(&case.program, &[case.args], options)[0] == expected);
}

#[test]
fn pointwise_convolutions_with_strides() {
    for (input, stride) in [(4, 1), (5, 2), (6, 2), (5, 3)] {
        let axes = [
            products::axis(input, 1, stride, 0),
            products::axis(3, 1, 1, 0),
        ];
        let case = Case::new(0, |s| {
            products::conv_roles(s, DType::F32, &axes, [2, 1, 3, 4])
        });
        assert!(
            !lower(&case.program, &Options::new(Target::Cpu))
                .unwrap()
                .to_text()
                .contains("convolution(")
        );
        check(&format!("{input} by {stride}"), &[case], &[Target::Cpu]);
    }
}

/// XLA simplifies these by algebra, which must hold at zero and at the ends of the range too.
#[test]
fn integer_ops_on_a_repeated_or_constant_operand() {
    for dtype in [DType::I8, DType::I32, DType::U32] {
        let case = Case::new(0, |s| {
            let x = s.input(edges(dtype));
            for op in [BinaryOp::Div, BinaryOp::Rem, BinaryOp::Shl, BinaryOp::Shr] {
                s.show(Op::Binary(op), &[x, x]);
                for value in [0, 1, -1, 2, -2, 32]
                    .map(Scalar::Int)
                    .into_iter()
                    .chain([Scalar::lowest(dtype)])
                {
                    let constant = s.b.full_like(x, value);
                    s.show(Op::Binary(op), &[x, constant]);
                    s.show(Op::Binary(op), &[constant, x]);
                }
            }
        });
        check(&dtype.to_string(), &[case], &[Target::Cpu]);
    }
}
