//! Fused loops against their bodies, with each set of vector instructions and through XLA.

use crate::cases::{Case, Sheet, movement::dims};
use crate::device::run;
use crate::kernels::{check, check_by, is_exact, window};
use traxel_ir::DType::{Bf16, Bool, F16, F32, I32};
use traxel_ir::testing::assert_close;
use traxel_ir::*;
use traxel_lowering::{Kernels, Options, Target, lower};

const FUSED: &str = "traxel_fused";

fn sum(axes: &[usize]) -> Op {
    Op::Reduce {
        op: ReduceOp::Sum,
        axes: dims(axes),
    }
}

fn hlo(case: &Case, options: &Options) -> String {
    lower(&simplify(&case.program), options).unwrap().to_text()
}

fn on_cpu() -> Options {
    Options::new(Target::Cpu).kernels(Kernels::All)
}

#[test]
fn each_function_is_within_three_roundings_everywhere() {
    use UnaryOp::{Erf, Exp, Log, Logistic, Tanh};
    let edges = [f32::INFINITY, f32::MAX, -0.0, 1.0, 3.92, 88.72, 88.73];
    let all = (0..u32::MAX).step_by(16_411).map(f32::from_bits);
    let all = all.chain(edges).chain(edges.map(|x| -x));
    let values = Vec::from_iter(all.filter(|x| !x.is_subnormal()));
    let case = Case::new(0, |s| {
        let x = s.input(Literal::from_slice(&values, &[values.len()]));
        for op in [Exp, Log, Tanh, Logistic, Erf] {
            s.show(Op::Unary(op), &[x]);
        }
    });
    let close = |actual: &[Literal], expected: &[Literal]| {
        for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
            let pairs = actual
                .to_vec::<f32>()
                .into_iter()
                .zip(expected.to_vec::<f32>());
            for ((actual, expected), x) in pairs.zip(&values) {
                let room = (3.0 * f32::EPSILON * expected.abs()).max(f32::MIN_POSITIVE);
                let is_close = expected.is_finite() && (actual - expected).abs() <= room;
                let is_same = actual == expected || actual.is_nan() && expected.is_nan();
                assert!(
                    is_close || is_same,
                    "function {index} of {x:e} is {actual:e}, not {expected:e}"
                );
            }
        }
    };
    assert!(check_by(&case, Kernels::All, close).contains(FUSED));
}

#[test]
fn a_row_of_any_length_in_any_type_is_read_and_written_to_its_end() {
    for width in (8..25).chain([31, 47, 65, 130]) {
        is_exact(FUSED, |s| {
            let shape = [4096 / width + 1, width];
            for dtype in [F32, Bf16, F16, Bool, I32] {
                let x = s.small(dtype, &shape);
                let column = s.small(dtype, &shape[..1]);
                let columns = s.b.broadcast(column, &shape, &[0]);
                let least = s.b.binary(BinaryOp::Min, x, columns);
                s.show(Op::Binary(BinaryOp::Max), &[least, x]);
                for op in [ReduceOp::Max, ReduceOp::Min] {
                    let axes = dims(&[1]);
                    s.show(Op::Reduce { op, axes }, &[least]);
                }
            }
        });
    }
}

#[test]
fn more_values_than_registers_are_live_at_once() {
    is_exact(FUSED, |s| {
        let shape = [70, 100];
        let x = s.small(F32, &shape);
        let terms = Vec::from_iter((0..90).map(|k| s.b.binary_scalar(BinaryOp::Mul, x, k + 2)));
        let mut total = x;
        for &term in terms.iter().chain(terms.iter().rev()) {
            let is_less = s.b.compare(CompareOp::Lt, term, total);
            let other = s.b.sub(term, total);
            total = s.b.select(is_less, term, other);
        }
        s.show(sum(&[1]), &[total]);
        s.show(Op::Unary(UnaryOp::Neg), &[total]);
    });
}

/// An input of this shape that is a part, a transpose, a broadcast or a gather of another.
fn view(s: &mut Sheet, shape: [usize; 4]) -> Var {
    match s.below(5) {
        0 => {
            let steps = [1 + s.below(2), 1, 1 + s.below(3), 1];
            let starts = shape.map(|_| s.below(3));
            let ranges = (0..4).map(|axis| Range {
                start: starts[axis],
                end: starts[axis] + shape[axis] * steps[axis],
                step: steps[axis],
            });
            let ranges = Vec::from_iter(ranges);
            let whole = s.small(F32, &Vec::from_iter(ranges.iter().map(|it| it.end + 1)));
            let whole = s.b.binary_scalar(BinaryOp::Add, whole, 1);
            s.b.slice(whole, ranges)
        }
        1 => {
            let x = s.small(Bf16, &[shape[2], shape[0], shape[1], shape[3]]);
            let x = s.b.convert(x, F32);
            s.b.transpose(x, &[1, 2, 0, 3])
        }
        2 => {
            let axes = Vec::from_iter((0..4).filter(|_| s.below(2) == 0));
            let x = s.small(F32, &Vec::from_iter(axes.iter().map(|&axis| shape[axis])));
            s.b.broadcast(x, &shape, &axes)
        }
        3 => {
            let table = s.small(F32, &[shape[2] + 5, shape[3] + 4]);
            let starts = (0..shape[0] * shape[1] * 2).map(|_| s.below(9) as i32 - 2);
            let starts = Vec::from_iter(starts);
            let starts = s.indices(&starts, &[shape[0], shape[1], 2]);
            let gather = Op::Gather {
                axes: dims(&[1, 0]),
                sizes: dims(&shape[2..]),
            };
            s.b.emit(gather, &[table, starts])
        }
        _ => s.small(F32, &shape),
    }
}

/// Exact ops on views, with totals that come back, and results that are moved or joined.
fn random_loops(s: &mut Sheet) {
    let width = [8, 16, 21, 64, 100, 600][s.below(6)];
    let mut shape = [1 + s.below(6), 1 + s.below(9), 1 + s.below(7), width];
    shape[s.below(3)] *= (6000 + s.below(20_000)).div_ceil(shape.iter().product());
    let mut values = Vec::from_iter((0..3).map(|_| view(s, shape)));
    for _ in 0..8 {
        let [x, y] = [0, 1].map(|_| values[s.below(values.len())]);
        let axes = Vec::from_iter((0..4).filter(|_| s.below(3) == 0));
        let value = match s.below(6) {
            0 => s.b.add(x, y),
            1 => s.b.sub(x, y),
            2 => s.b.binary(BinaryOp::Min, x, y),
            3 => {
                let is_less = s.b.compare(CompareOp::Lt, x, y);
                s.b.mask(is_less, y)
            }
            _ => {
                let largest = s.b.reduce(ReduceOp::Max, x, &axes);
                let repeated = s.b.broadcast(largest, &shape, &dims_except(4, &axes));
                s.b.sub(y, repeated)
            }
        };
        values.push(value);
        let axis = s.below(4);
        match s.below(7) {
            0 if !axes.is_empty() => s.show(sum(&axes), &[value]),
            1 => s.show(Op::Concat(axis), &[value, x]),
            2 => s.show(Op::Transpose(dims(&[2, 1, 0, 3])), &[value]),
            _ => {}
        }
    }
    s.show(Op::Binary(BinaryOp::Max), &[values[10], values[9]]);
}

#[test]
fn random_loops_over_views() {
    let mut fused = 0;
    let mut in_place = 0;
    for seed in 0..60 {
        println!("seed {seed}");
        let case = Case::new(seed, random_loops);
        fused += usize::from(check(&case, Kernels::All, 0.0).contains(FUSED));
        let options = on_cpu().donate(&vec![true; case.args.len()]);
        in_place += hlo(&case, &options).matches("output_to_operand").count();
        let actual = run(&case.program, std::slice::from_ref(&case.args), options);
        assert_close(
            &actual[0],
            &interpret(&case.program, &case.args).unwrap(),
            0.0,
        );
    }
    assert!(fused > 50, "only {fused} programs had a loop");
    assert!(in_place > 10, "only {in_place} loops were in place");
}

#[test]
fn long_rows_are_cut_among_tasks() {
    is_exact(FUSED, |s| {
        let shape = [5, 70_001];
        let x = s.small(F32, &shape);
        let row = s.small(Bf16, &shape[1..]);
        let row = s.b.convert(row, F32);
        let rows = s.b.broadcast(row, &shape, &[1]);
        let product = s.b.mul(x, rows);
        s.show(sum(&[0]), &[product]);
        s.show(Op::Convert(F16), &[product]);
    });
}

#[test]
fn pools_of_small_windows() {
    for pair in [
        [window(3, 2, 1, 0, 0), window(3, 2, 1, 1, 1)],
        [window(2, 3, 2, 1, 0), window(5, 1, 1, 0, 4)],
    ] {
        is_exact(FUSED, |s| {
            let x = s.small(F32, &[3, 29, 30, 20]);
            for op in [ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min] {
                let windows = vec![Window::UNIT, pair[0], pair[1], Window::UNIT];
                s.show(Op::Pool { op, windows }, &[x]);
            }
        });
    }
}

#[test]
fn pairwise_terms_with_a_short_last_axis_are_never_stored() {
    let case = Case::new(0, |s| {
        let shape = [70, 90, 3];
        let [x, y] = [0, 1].map(|axis| {
            let points = s.small(F32, &[shape[axis], 3]);
            s.b.broadcast(points, &shape, &[axis, 2])
        });
        let differences = s.b.sub(x, y);
        let squares = s.b.mul(differences, differences);
        for axes in [&[0][..], &[1], &[1, 2], &[0, 1]] {
            s.show(sum(axes), &[squares]);
        }
    });
    assert!(check(&case, Kernels::All, 0.0).contains(FUSED));
    assert!(!hlo(&case, &on_cpu()).contains("f32[70,90"));
}

/// A scan whose kernels take rows of its inputs, and give its carry and the rows of its stacks.
fn recurrence(s: &mut Sheet, dtype: DType, reverse: bool, unroll: usize) {
    let state = Type::new(dtype, &[64, 64]);
    let body = Program::build(vec![state.clone(); 3], |b, params| {
        let dot = Dot {
            contract: [dims(&[1]), dims(&[0])],
            ..Dot::default()
        };
        let product = b.emit(Op::Dot(dot.into()), &params[1..]);
        let is_less = b.compare(CompareOp::Lt, product, params[0]);
        let next = b.select(is_less, params[1], params[0]);
        let flat = b.reshape(is_less, &[4096]);
        let other = b.sub(next, params[2]);
        Ok(vec![next, next, flat, other, product, other, params[0]])
    });
    let scan = Scan {
        body: body.unwrap().into(),
        constants: 0,
        carries: 1,
        length: 5,
        reverse,
        unroll,
    };
    let args = [&state.shape[..], &[5, 64, 64], &[5, 64, 64]].map(|it| s.small(dtype, it));
    s.show(Op::Scan(scan), &args);
}

#[test]
fn a_scans_kernels_read_and_write_rows_where_they_lie() {
    for (dtype, reverse, unroll) in [(F32, false, 1), (Bf16, true, 1), (F32, true, 2)] {
        let case = Case::new(0, |s| recurrence(s, dtype, reverse, unroll));
        let actual = run(&case.program, std::slice::from_ref(&case.args), on_cpu());
        assert_close(
            &actual[0],
            &interpret(&case.program, &case.args).unwrap(),
            0.0,
        );
        if unroll == 1 {
            // Only the old carry, and the second copy of a row, are left to XLA.
            let updates = hlo(&case, &on_cpu())
                .matches(" dynamic-update-slice(")
                .count();
            assert_eq!(updates, 2);
        }
    }
}

#[test]
fn a_kernel_reads_a_dynamic_slice_at_its_clamped_start() {
    for start in [-3, 2, 100] {
        is_exact("traxel_product", |s| {
            let table = s.small(F32, &[30, 50]);
            let weights = s.small(F32, &[50, 40]);
            let start = s.indices(&[start], &[1]);
            let gather = Op::Gather {
                axes: dims(&[0]),
                sizes: dims(&[7, 50]),
            };
            let rows = s.b.emit(gather, &[table, start]);
            let dot = Dot {
                contract: [dims(&[1]), dims(&[0])],
                ..Dot::default()
            };
            s.show(Op::Dot(dot.into()), &[rows, weights]);
        });
    }
}

#[test]
fn short_last_axes_are_joined_into_a_row() {
    let shapes: [&[usize]; 4] = [&[40, 13, 3, 3], &[70, 61, 1, 1], &[1500, 3], &[9, 100, 5]];
    for shape in shapes {
        let case = Case::new(0, |s| {
            let [x, y] = [(); 2].map(|()| s.small(F32, shape));
            let first = s.small(F32, &shape[..1]);
            let firsts = s.b.broadcast(first, shape, &[0]);
            let last = s.small(F32, &shape[shape.len() - 1..]);
            let lasts = s.b.broadcast(last, shape, &[shape.len() - 1]);
            let product = s.b.binary(BinaryOp::Mul, x, y);
            s.show(Op::Binary(BinaryOp::Add), &[product, x]);
            s.show(Op::Binary(BinaryOp::Sub), &[x, firsts]);
            s.show(Op::Binary(BinaryOp::Sub), &[y, lasts]);
        });
        assert!(check(&case, Kernels::All, 0.0).contains(FUSED), "{shape:?}");
    }
}

#[test]
fn a_stored_transpose_that_moves_the_last_axis_has_a_kernel() {
    let cases: [(&[usize], &[usize]); 7] = [
        (&[70, 300], &[1, 0]),
        (&[37, 29, 3, 3], &[2, 3, 1, 0]),
        (&[3, 3, 250, 17], &[3, 2, 0, 1]),
        (&[2, 19, 11, 13], &[0, 2, 3, 1]),
        (&[2, 11, 13, 19], &[0, 3, 1, 2]),
        (&[300, 8, 9, 1], &[3, 0, 2, 1]),
        (&[3, 5, 2, 10, 16], &[2, 0, 4, 3, 1]),
    ];
    for (shape, order) in cases {
        is_exact("traxel_transpose", |s| {
            // As `f32`s, these would be subnormals and NaNs.
            let count: usize = shape.iter().product();
            let values = Vec::from_iter((0..count as i32).map(|it| it - 2000));
            let x = s.input(Literal::from_slice(&values, shape));
            s.show(Op::Transpose(dims(order)), &[x]);
        });
    }
}
