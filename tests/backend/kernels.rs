//! Each kernel against its body, with each set of vector instructions, on one thread and on
//! several.
//!
//! The kernels are called directly, with the settings and the operands that lowering gave them.

use crate::cases::{Case, Sheet, images, movement::dims, products};
use crate::device::run;
use std::collections::BTreeSet;
use traxel_fused::Vectors;
use traxel_ir::testing::{Rng, assert_close};
use traxel_ir::*;
use traxel_kernels::{Alone, Isa, Machine, Threads};
use traxel_lowering::{Kernels, Options, Target};

/// Three threads, with work cut as for a large machine.
struct Three;

impl Threads for Three {
    fn count(&self) -> usize {
        32
    }

    fn share(&self, _: usize, work: &(dyn Fn(usize) + Sync)) {
        std::thread::scope(|scope| {
            for thread in 0..3 {
                scope.spawn(move || work(thread));
            }
        });
    }
}

/// Bytes, aligned for any element type.
fn aligned(bytes: &[u8]) -> Vec<u64> {
    let mut words = vec![0; bytes.len().div_ceil(8)];
    bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
    words
}

/// The instructions that a kernel or a fused loop runs with.
#[derive(Clone, Copy, Debug)]
enum Instructions {
    Kernel(Isa),
    Fused(Vectors),
}

/// All that this processor has for the call of this name.
fn instructions(name: &str) -> Vec<Instructions> {
    if name == traxel_fused::NAME {
        let all = [Vectors::Avx2, Vectors::Avx512].into_iter();
        return all
            .filter(|it| it.are_present())
            .map(Instructions::Fused)
            .collect();
    }
    let mut all = Vec::from(Isa::all());
    if name.ends_with("_product") {
        all.push(traxel_runtime::best_isa());
    }
    all.into_iter().map(Instructions::Kernel).collect()
}

fn call(
    settings: &[u64],
    instructions: Instructions,
    threads: &dyn Threads,
    args: &[Literal],
    types: &[Type],
) -> Vec<Literal> {
    let stored: Vec<_> = args.iter().map(|arg| aligned(arg.bytes())).collect();
    let args: Vec<&[u8]> = stored
        .iter()
        .zip(args)
        .map(|(x, arg)| &bytemuck::cast_slice(x)[..arg.bytes().len()])
        .collect();
    // A kernel must write all of its results, which start as NaN.
    let size = |ty: &Type| ty.count() * ty.dtype.size();
    let mut written: Vec<_> = types
        .iter()
        .map(|ty| aligned(&vec![u8::MAX; size(ty)]))
        .collect();
    let mut results: Vec<&mut [u8]> = written
        .iter_mut()
        .zip(types)
        .map(|(y, ty)| &mut bytemuck::cast_slice_mut(y)[..size(ty)])
        .collect();
    let settings = bytemuck::cast_slice(settings);
    let on = |isa| Machine { isa, threads };
    match instructions {
        Instructions::Kernel(isa) => traxel_kernels::run(settings, on(isa), &args, &mut results),
        Instructions::Fused(vectors) => {
            let machine = on(Isa::best());
            traxel_runtime::run_fused(settings, vectors, machine, &args, &mut results).unwrap();
        }
    }
    types
        .iter()
        .zip(results)
        .map(|(ty, bytes)| Literal::from_bytes(ty.clone(), &*bytes))
        .collect()
}

/// Checks each call of a kernel that lowering makes of `case`, and then the whole through XLA.
/// `tolerance` is a share of the largest element. Gives the kernels' names.
#[track_caller]
pub fn check(case: &Case, kernels: Kernels, tolerance: f64) -> BTreeSet<&'static str> {
    check_by(case, kernels, |actual, expected| {
        for (actual, expected) in actual.chunks(1).zip(expected.chunks(1)) {
            let sizes = expected[0]
                .to_vec::<f64>()
                .into_iter()
                .map(f64::abs)
                .filter(|&x| x < 1e30);
            let largest = if tolerance > 0.0 {
                sizes.fold(1.0, f64::max)
            } else {
                0.0
            };
            assert_close(actual, expected, tolerance * largest);
        }
    })
}

#[track_caller]
pub fn check_by(
    case: &Case,
    kernels: Kernels,
    close: impl Fn(&[Literal], &[Literal]),
) -> BTreeSet<&'static str> {
    let options = Options::new(Target::Cpu).kernels(kernels);
    let mut names = BTreeSet::new();
    let lowered = options
        .passes()
        .iter()
        .fold(simplify(&case.program), |it, pass| pass.run(&it).unwrap());
    let expected = lowered.evaluate(case.args.clone(), |instruction, args| {
        let types = args.iter().map(|arg| arg.ty().clone());
        let alone = Program::build(types, |b, params| {
            Ok(b.apply(instruction.op.clone(), params))
        })?;
        let expected = interpret(&alone, &args)?;
        if let Op::Call(Call {
            name,
            kind: CallKind::Kernel(kernel),
            body,
        }) = &instruction.op
        {
            names.insert(*name);
            for isa in instructions(name) {
                println!("{name} of {:?} with {isa:.9?}", body.param_types());
                let [one, three] = [&Alone as &dyn Threads, &Three].map(|threads| {
                    call(&kernel.settings, isa, threads, &args, &body.result_types())
                });
                assert!(one == three, "the results depend on the threads");
                close(&one, &expected);
            }
        }
        Ok::<_, Error>(expected)
    });
    close(
        &run(&case.program, std::slice::from_ref(&case.args), options)[0],
        &expected.unwrap(),
    );
    names
}

fn random(s: &mut Sheet, dtype: DType, shape: &[usize]) -> Var {
    let seed = s.below(1 << 20) as u64;
    s.input(Rng::new(seed).literal(&Type::new(dtype, shape)))
}

/// On small whole numbers a sum is exact in any order.
#[track_caller]
pub fn is_exact(name: &str, fill: impl FnOnce(&mut Sheet)) {
    assert!(
        check(&Case::new(0, fill), Kernels::NoWinograd, 0.0).contains(name),
        "no {name}"
    );
}

/// Checks a batched product with the sum along either axis of each operand.
/// `operand` is given the number of the layout and a shape.
fn is_exact_in_every_layout(
    [batch, rows, depth, columns]: [usize; 4],
    operand: impl Fn(&mut Sheet, usize, &[usize]) -> Var,
) {
    is_exact("traxel_product", |s| {
        for layout in 0..4 {
            let [x, y] = [(layout & 1, rows), (layout >> 1, columns)].map(|(is_last, free)| {
                let shape = [[batch, depth, free], [batch, free, depth]][is_last];
                (operand(s, layout, &shape), 1 + is_last)
            });
            let dot = Dot {
                batch: [dims(&[0]), dims(&[0])],
                contract: [dims(&[x.1]), dims(&[y.1])],
                precision: Default::default(),
            };
            s.show(Op::Dot(dot.into()), &[x.0, y.0]);
        }
    });
}

#[test]
fn products_of_every_shape_layout_and_format() {
    // Batch, rows, depth and columns: vectors, thin, tiny, and past each size of tile.
    let sizes = [
        [1, 1, 517, 131],
        [1, 1, 70, 1100],
        [1, 3, 301, 250],
        [1, 203, 33, 1],
        [1, 1, 2000, 3],
        [5, 1, 40, 23],
        [70, 4, 4, 4],
        [300, 8, 8, 8],
        [90, 31, 5, 16],
        [40, 1, 32, 7],
        [3, 13, 17, 33],
        [1, 50, 259, 17],
        [1, 5, 1024, 40],
        [1, 7, 9, 790],
        [1, 790, 5, 9],
        [1, 100, 130, 97],
        // Few rows, with a matrix too large to be read at once; a long sum; and packed tiles.
        [1, 20, 300, 203],
        [1, 60, 1100, 50],
        [1, 203, 270, 150],
        // Past a block of the sum and of the columns, and far enough to be asked for ahead.
        [1, 330, 530, 270],
    ];
    for (index, sizes) in sizes.into_iter().enumerate() {
        is_exact_in_every_layout(sizes, |s, layout, shape| {
            let dtype = [DType::F32, DType::Bf16, DType::F32, DType::F16][(index + layout) % 4];
            s.small(dtype, shape)
        });
    }
}

#[test]
fn products_of_bf16_in_pairs() {
    // Past a block of the sum and of the columns, a long sum, a batch, and odd sizes.
    for sizes in [
        [1, 101, 600, 401],
        [1, 60, 1100, 50],
        [3, 14, 18, 34],
        [3, 13, 18, 33],
    ] {
        is_exact_in_every_layout(sizes, |s, _, shape| {
            let x = s.small(DType::Bf16, shape);
            s.b.widen(x)
        });
    }
}

#[test]
fn convolutions_whose_windows_do_not_overlap_are_products() {
    let axis = products::axis;
    for axes in [
        &[axis(17, 4, 4, 0), axis(14, 3, 3, 0)][..],
        &[axis(9, 1, 2, 0), axis(16, 8, 8, 0)],
        &[axis(103, 5, 5, 0)],
    ] {
        let case = Case::new(0, |s| {
            products::conv_roles(s, DType::F32, axes, [6, 1, 3, 20])
        });
        let names = check(&case, Kernels::All, 0.0);
        assert!(names.contains("traxel_product") && !names.contains("traxel_conv"));
    }
}

#[test]
fn products_round_alike_on_any_number_of_threads() {
    for [rows, depth, columns] in [[20, 300, 700], [400, 90, 56], [60, 300, 260], [9, 2000, 70]] {
        let case = Case::new(0, |s| {
            let [x, y] = [[rows, depth], [depth, columns]].map(|it| random(s, DType::F32, &it));
            let dot = Dot {
                contract: [dims(&[1]), dims(&[0])],
                ..Dot::default()
            };
            s.show(Op::Dot(dot.into()), &[x, y]);
        });
        assert!(check(&case, Kernels::NoWinograd, 1e-5).contains("traxel_product"));
    }
}

#[test]
fn products_of_transposed_repeated_and_interleaved_axes() {
    is_exact("traxel_product", |s| {
        let x = s.small(DType::F32, &[3, 20, 4, 9]);
        let y = s.small(DType::F32, &[9, 21]);
        let row = s.small(DType::F32, &[9]);
        let heads = s.b.transpose(x, &[0, 2, 1, 3]);
        let dot = |batch: [&[usize]; 2], contract: [&[usize]; 2]| {
            Op::Dot(
                Dot {
                    batch: batch.map(dims),
                    contract: contract.map(dims),
                    precision: Default::default(),
                }
                .into(),
            )
        };
        let repeated = [
            s.b.broadcast(y, &[3, 4, 9, 21], &[2, 3]),
            s.b.broadcast(row, &[3, 4, 9, 21], &[2]),
        ];
        repeated
            .into_iter()
            .for_each(|y| s.show(dot([&[0, 1]; 2], [&[3], &[2]]), &[heads, y]));
        s.show(dot([&[]; 2], [&[3], &[0]]), &[heads, y]);
        s.show(dot([&[3]; 2], [&[0, 2]; 2]), &[x, x]);
        s.show(dot([&[]; 2], [&[3, 1], &[3, 2]]), &[x, heads]);
    });
}

#[test]
fn every_half_is_read_exactly() {
    for dtype in [DType::F16, DType::Bf16] {
        is_exact("traxel_product", |s| {
            // XLA's threads take a subnormal `f32` as 0.
            let is_normal = |bits: &u16| dtype == DType::F16 || bits & 0x7f80 != 0;
            let bits: Vec<_> = (0..=u16::MAX)
                .filter(is_normal)
                .flat_map(|bits| [bits, 0])
                .collect();
            let all = s.input(Literal::from_bytes(
                Type::new(dtype, &[bits.len() / 2, 2]),
                bytemuck::cast_slice(&bits),
            ));
            let all = s.b.convert(all, DType::F32);
            let ones = s.input(Literal::from_slice(&[1f32; 2], &[2]));
            s.show(
                Op::Dot(
                    Dot {
                        contract: [dims(&[1]), dims(&[0])],
                        ..Dot::default()
                    }
                    .into(),
                ),
                &[all, ones],
            );
        });
    }
}

#[test]
fn convolutions_of_any_geometry() {
    for seed in 0..60 {
        check(
            &Case::new(seed, |s| products::random_conv(s, DType::F32)),
            Kernels::NoWinograd,
            0.0,
        );
    }
    let axis = products::axis;
    let transposed = |input, size| ConvAxis {
        input_dilation: 2,
        ..axis(input, size, 1, 2)
    };
    let dilated = ConvAxis {
        window: Window {
            dilation: 2,
            high: 4,
            ..axis(5, 2, 3, 0).window
        },
        ..axis(5, 2, 3, 0)
    };
    // Batch, groups, inputs and outputs, with more than one task, part and vector of each.
    let cases: [(&[ConvAxis], [usize; 4]); 12] = [
        (&[axis(5, 3, 1, 1), axis(4, 3, 1, 1)], [1, 2, 350, 70]),
        (&[axis(9, 5, 1, 2), axis(8, 5, 1, 2)], [2, 119, 1, 1]),
        (&[axis(8, 3, 1, 1), axis(7, 3, 1, 1)], [3, 1, 17, 40]),
        (&[axis(9, 7, 2, 3), dilated], [3, 1, 16, 65]),
        (&[axis(1, 3, 1, 2), axis(13, 1, 1, 0)], [3, 1, 3, 16]),
        (&[axis(700, 5, 1, 2)], [2, 1, 70, 9]),
        (
            &[axis(6, 3, 1, 1), axis(7, 2, 2, 0), axis(9, 3, 1, 1)],
            [2, 1, 20, 5],
        ),
        (&[axis(17, 3, 1, 1), axis(18, 3, 1, 1)], [2, 3, 5, 18]),
        (&[axis(23, 3, 1, 1), axis(24, 3, 2, 1)], [5, 37, 1, 1]),
        (&[axis(4, 2, 1, 0), axis(3, 2, 1, 0)], [2, 1, 300, 3]),
        (&[transposed(9, 4), transposed(8, 3)], [4, 1, 10, 17]),
        (&[transposed(30, 4)], [2, 2, 3, 5]),
    ];
    for (axes, channels) in cases {
        is_exact("traxel_conv", |s| {
            products::conv_roles(s, DType::F32, axes, channels)
        });
        is_exact("traxel_conv", |s| {
            images::one_convolution(s, axes, channels)
        });
    }
}

#[test]
fn random_ops_on_images_with_their_channels_first() {
    for seed in 0..40 {
        check(&Case::new(seed, images::random_ops), Kernels::All, 0.0);
    }
}

#[test]
fn winograds_gradients_for_any_size_padding_and_channels() {
    let axis = |input, low, high| ConvAxis {
        input,
        input_dilation: 1,
        window: Window {
            size: 3,
            low,
            high,
            ..Window::UNIT
        },
    };
    for (batch, axes, inputs, outputs) in [
        (8, [axis(4, 1, 1), axis(8, 1, 1)], 3, 8),
        (8, [axis(7, 0, 0), axis(3, 2, 2)], 16, 32),
        (8, [axis(3, 2, 0), axis(5, 0, 1)], 70, 83),
        // More tiles than one product takes, and more images than one task.
        (7, [axis(26, 1, 1), axis(27, 1, 2)], 5, 17),
        (41, [axis(3, 1, 1), axis(3, 1, 1)], 18, 8),
        // More of a transformed kernel than exists at once.
        (16, [axis(3, 0, 0), axis(3, 1, 0)], 100, 520),
    ] {
        let case = Case::new(0, |s| {
            products::conv_roles(s, DType::F32, &axes, [batch, 1, inputs, outputs])
        });
        assert!(check(&case, Kernels::All, 1e-5).contains("traxel_conv"));
    }
}

#[test]
fn sums_down_columns_of_differences_and_their_products() {
    for shape in [[70_000, 1], [4100, 17], [300, 260], [9, 5000]] {
        is_exact("traxel_fused", |s| {
            let [x, y, row] =
                [&shape[..], &shape, &shape[1..]].map(|shape| s.small(DType::F32, shape));
            let rows = s.b.broadcast(row, &shape, &[1]);
            let [x, y] = [x, y].map(|x| s.b.sub(x, rows));
            for terms in [x, s.b.mul(x, y)] {
                s.show(
                    Op::Reduce {
                        op: ReduceOp::Sum,
                        axes: dims(&[0]),
                    },
                    &[terms],
                );
            }
        });
    }
}

/// Rows of numbers, with every special value here and there in the first ones.
fn with_edges(s: &mut Sheet, dtype: DType, shape: [usize; 2]) -> Var {
    let ty = Type::new(dtype, &shape);
    let edges = crate::cases::edges(dtype);
    let mut values: Vec<_> = Rng::new(1).literal(&ty).scalars().collect();
    for edge in edges.scalars().chain(edges.scalars()) {
        values[s.below(ty.count().div_ceil(2))] = edge;
    }
    s.input(Literal::from_scalars(ty, values))
}

#[test]
fn totals_and_extremes_of_rows() {
    for shape in [[700, 33], [3, 5000], [80, 64]] {
        is_exact("traxel_fused", |s| {
            let x = s.small(DType::F32, &shape);
            let y = s.small(DType::F32, &shape);
            let edges = with_edges(s, DType::F32, shape);
            let product = s.b.mul(x, y);
            for (op, terms) in [
                (ReduceOp::Sum, x),
                (ReduceOp::Sum, product),
                (ReduceOp::Max, edges),
                (ReduceOp::Min, edges),
            ] {
                s.show(
                    Op::Reduce {
                        op,
                        axes: dims(&[1]),
                    },
                    &[terms],
                );
            }
        });
    }
}

/// Rows shorter than a vector, several to a tile, one to a tile, and over several tiles.
const MATRICES: [[usize; 2]; 4] = [[701, 9], [130, 48], [7, 1000], [3, 2500]];

#[test]
fn every_step_of_the_fused_kernel_at_every_special_value() {
    use {BinaryOp as B, CompareOp as C, DType::*, UnaryOp as U};
    let unary = [
        U::Neg,
        U::Abs,
        U::Exp,
        U::Log,
        U::Sqrt,
        U::Rsqrt,
        U::Tanh,
        U::Logistic,
        U::Erf,
        U::Sign,
        U::Floor,
        U::Ceil,
        U::Round,
    ];
    let binary = [B::Add, B::Sub, B::Mul, B::Div, B::Max, B::Min];
    for (shape, dtype) in MATRICES.into_iter().zip([F32, Bf16, F32, F32]) {
        let case = Case::new(0, |s| {
            let [x, y] = [0, 1].map(|_| with_edges(s, dtype, shape));
            let [i, j] = [0, 1].map(|_| with_edges(s, I32, shape));
            let mut all = Vec::from(unary.map(|op| s.b.unary(op, x)));
            all.extend(binary.map(|op| s.b.binary(op, x, y)));
            for op in [C::Eq, C::Ne, C::Lt, C::Le, C::Gt, C::Ge] {
                let [first, second] = [s.b.compare(op, x, y), s.b.compare(op, i, j)];
                all.extend([B::And, B::Or].map(|op| s.b.binary(op, first, second)));
                all.extend([s.b.unary(U::Not, first), s.b.select(second, x, y)]);
                all.push(s.b.select(first, i, j));
            }
            all.extend([
                s.b.convert(i, F32),
                s.b.convert(x, if dtype == F32 { Bf16 } else { F32 }),
            ]);
            for value in all {
                s.show(Op::Reshape(dims(&[shape[0] * shape[1]])), &[value]);
                for op in [ReduceOp::Max, ReduceOp::Min] {
                    s.show(
                        Op::Reduce {
                            op,
                            axes: dims(&[1]),
                        },
                        &[value],
                    );
                }
            }
        });
        // One rounding to `bf16` may go either way.
        let tolerance = if dtype == Bf16 { 1.0 / 128.0 } else { 1e-6 };
        let close = |actual: &[_], expected: &[_]| assert_close(actual, expected, tolerance);
        assert!(check_by(&case, Kernels::NoWinograd, close).contains("traxel_fused"));
    }
}

#[test]
fn a_rows_totals_come_back_along_it() {
    for (shape, stored) in
        MATRICES
            .into_iter()
            .zip([DType::F32, DType::F16, DType::Bf16, DType::F32])
    {
        is_exact("traxel_fused", |s| {
            let x = s.small(stored, &shape);
            let row = s.small(DType::F32, &shape[1..]);
            let column = s.small(DType::F32, &shape[..1]);
            let mut x = s.b.convert(x, DType::F32);
            let rows = s.b.broadcast(row, &shape, &[1]);
            for op in [ReduceOp::Max, ReduceOp::Min, ReduceOp::Max] {
                let total = s.b.reduce(op, x, &[1]);
                let total = s.b.add(total, column);
                let spread = s.b.broadcast(total, &shape, &[0]);
                let difference = s.b.sub(x, spread);
                x = s.b.add(difference, rows);
                s.show(Op::Unary(UnaryOp::Neg), &[total]);
                s.show(
                    Op::Reduce {
                        op,
                        axes: dims(&[0]),
                    },
                    &[x],
                );
            }
            s.show(Op::Unary(UnaryOp::Abs), &[x]);
        });
    }
}

#[test]
fn reductions_over_every_set_of_axes() {
    for shape in [[5, 37, 3, 20], [3, 2, 130, 9], [40, 50, 2, 2]] {
        is_exact("traxel_fused", |s| {
            let x = s.small(DType::F32, &shape);
            let squares = s.b.mul(x, x);
            for set in 1..16 {
                let axes: Dims = (0..4).filter(|axis| set >> axis & 1 == 1).collect();
                s.show(
                    Op::Reduce {
                        op: ReduceOp::Sum,
                        axes: axes.clone(),
                    },
                    &[squares],
                );
                s.show(
                    Op::Reduce {
                        op: ReduceOp::Max,
                        axes,
                    },
                    &[x],
                );
            }
        });
    }
}

#[test]
fn sums_over_a_long_axis_and_a_short_last_one() {
    is_exact("traxel_fused", |s| {
        let shape = [3, 70, 5, 6];
        let x = s.small(DType::F32, &shape);
        let means = s.small(DType::F32, &[3, 5]);
        let scales = s.small(DType::F32, &[5, 6]);
        let [means, scales] =
            [(means, [0, 2]), (scales, [2, 3])].map(|(x, axes)| s.b.broadcast(x, &shape, &axes));
        let centred = s.b.sub(x, means);
        let terms = s.b.mul(centred, scales);
        s.show(
            Op::Reduce {
                op: ReduceOp::Sum,
                axes: dims(&[1, 3]),
            },
            &[terms],
        );
    });
}

pub fn window(size: usize, stride: usize, dilation: usize, low: usize, high: usize) -> Window {
    Window {
        size,
        stride,
        dilation,
        low,
        high,
    }
}

#[test]
fn a_pools_gradient_goes_to_the_first_extreme_of_each_window() {
    // The first has several bands.
    for (shape, windows) in [
        (
            [2, 61, 19, 37],
            [window(3, 2, 1, 1, 1), window(3, 2, 1, 0, 1)],
        ),
        (
            [3, 9, 30, 3],
            [window(2, 3, 2, 0, 0), window(4, 1, 1, 3, 5)],
        ),
        ([2, 1, 50, 16], [Window::UNIT, window(30, 7, 1, 0, 0)]),
    ] {
        for op in [ReduceOp::Max, ReduceOp::Min] {
            is_exact("traxel_pool_gradient", |s| {
                let windows = vec![Window::UNIT, windows[0], windows[1], Window::UNIT];
                let pool = Program::build([Type::new(DType::F32, &shape)], |b, x| {
                    Ok(b.apply(Op::Pool { op, windows }, x))
                });
                let passes = traxel_transforms::vjp(&pool.unwrap(), &[true], &[true]).unwrap();
                let edges = with_edges(s, DType::F32, [shape.iter().product(), 1]);
                for x in [s.small(DType::F32, &shape), s.b.reshape(edges, &shape)] {
                    let made = s.b.inline(&passes.forward, &[x]);
                    let weights = s.small(DType::F32, &s.b.shape(made[0]));
                    let gradient =
                        s.b.inline(&passes.backward, &[&made[1..], &[weights]].concat());
                    s.show(Op::Unary(UnaryOp::Neg), &gradient);
                }
            });
        }
    }
}

#[test]
fn sorts_are_stable_along_any_axis() {
    for (dtype, shape) in [
        (DType::F32, [30, 150]),
        (DType::I32, [2, 3000]),
        (DType::U32, [9, 7]),
        // Rows that threads share.
        (DType::F32, [2, 40_001]),
    ] {
        is_exact("traxel_sort", |s| {
            let keys = with_edges(s, dtype, shape);
            let ties = s.small(dtype, &shape);
            let values = random(s, DType::F32, &shape);
            s.show(Op::Sort(1), &[keys, values, ties]);
            s.show(Op::Sort(0), &[ties, values]);
        });
    }
}

#[test]
fn rows_are_added_into_a_table_at_clamped_indices() {
    for [count, rows, length] in [
        [2000, 3, 1],
        [9000, 300, 40],
        [900, 50, 70],
        [400, 700, 100],
        [1500, 9, 37],
    ] {
        is_exact("traxel_add_rows", |s| {
            let indices: Vec<_> = (0..count).map(|_| s.below(rows + 4) as i32 - 2).collect();
            let indices = s.indices(&indices, &[count, 1]);
            let updates = s.small(DType::F32, &[count, 1, length]);
            let table = s.small(DType::F32, &[rows, length]);
            let wanted = s.small(DType::Bool, &[count]);
            let wanted = s.b.broadcast(wanted, &[count, 1, length], &[0]);
            for (table, updates) in [
                (table, updates),
                (s.b.full_like(table, 0), s.b.mask(wanted, updates)),
            ] {
                s.show(
                    Op::Scatter {
                        op: ScatterOp::Add,
                        axes: dims(&[0]),
                    },
                    &[table, indices, updates],
                );
            }
        });
    }
}
