//! Points where finite differences say nothing. The expected gradients are JAX's, except
//! that JAX lets a pool's padding win a tie at infinity, and so loses that cotangent.

use crate::check::{grad, program, run};
use crate::forms::*;
use traxel_ir::*;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// Compares the gradient of the sum of `f`'s result at some vectors.
#[track_caller]
fn check(at: &[&[f64]], f: impl FnOnce(&mut Builder, &[Var]) -> Var, expected: &[&[f64]]) {
    let args: Vec<_> = at
        .iter()
        .map(|x| Literal::from_slice(x, &[x.len()]))
        .collect();
    let shapes: Vec<_> = args.iter().map(|x| &x.ty().shape[..]).collect();
    let gradient = run(&grad(&program(&shapes, |b, x| vec![f(b, x)])), &args);
    let gradient: Vec<_> = gradient.iter().map(Literal::to_vec::<f64>).collect();
    assert_eq!(gradient.len(), expected.len());
    let same = |(x, y): (&f64, &f64)| x == y || (x.is_nan() && y.is_nan());
    let agrees = gradient.concat().iter().zip(&expected.concat()).all(same);
    assert!(agrees, "{gradient:?} should be {expected:?}");
}

fn op(op: Op) -> impl FnOnce(&mut Builder, &[Var]) -> Var {
    |b, x| b.emit(op, x)
}

#[test]
fn elementwise() {
    let pairs: &[&[f64]] = &[&[1., 2., NAN, INF], &[1., 1., 0., INF]];
    check(
        pairs,
        op(Op::Binary(BinaryOp::Max)),
        &[&[0.5, 1., 0., 0.5], &[0.5, 0., 0., 0.5]],
    );
    check(
        pairs,
        op(Op::Binary(BinaryOp::Min)),
        &[&[0.5, 0., 0., 0.5], &[0.5, 1., 0., 0.5]],
    );
    check(
        &[&[0., -0., -2.]],
        op(Op::Unary(UnaryOp::Abs)),
        &[&[1., 1., -1.]],
    );
    check(&[&[0.]], op(Op::Unary(UnaryOp::Sqrt)), &[&[INF]]);
    check(&[&[INF, -INF]], op(Op::Unary(UnaryOp::Tanh)), &[&[0., 0.]]);
    let powers: &[&[f64]] = &[&[0., 0., 0., -2.], &[2., 1., 0., 2.]];
    check(
        powers,
        op(Op::Binary(BinaryOp::Pow)),
        &[&[0., 1., 0., -4.], &[0., 0., 0., NAN]],
    );
    check(
        &[&[-2.]],
        |b, x| b.binary_scalar(BinaryOp::Pow, x[0], 2),
        &[&[-4.]],
    );
}

#[test]
fn stop_gradient_and_conversions() {
    let times = |op: Op| {
        |b: &mut Builder, x: &[Var]| {
            let y = b.emit(op, x);
            let y = b.convert(y, DType::F64);
            b.mul(y, x[0])
        }
    };
    check(&[&[3.]], times(Op::StopGradient), &[&[3.]]);
    check(&[&[3.]], times(Op::Convert(DType::Bf16)), &[&[6.]]);
    check(&[&[3.]], times(Op::Convert(DType::I8)), &[&[3.]]);
}

#[test]
fn reductions() {
    let reduce = |kind| {
        op(Op::Reduce {
            op: kind,
            axes: [0][..].into(),
        })
    };
    check(&[&[2., 1., 2.]], reduce(ReduceOp::Max), &[&[0.5, 0., 0.5]]);
    check(&[&[-INF, -INF]], reduce(ReduceOp::Max), &[&[0.5, 0.5]]);
    check(&[&[NAN, 1.]], reduce(ReduceOp::Min), &[&[NAN, NAN]]);
    check(&[&[2., 0., 3.]], reduce(ReduceOp::Prod), &[&[0., 6., 0.]]);
    check(&[&[0., 0., 3.]], reduce(ReduceOp::Prod), &[&[0., 0., 0.]]);
}

#[test]
fn a_sort_keeps_ties_in_order() {
    let weighted = |b: &mut Builder, x: &[Var]| {
        let sorted = b.emit(Op::Sort(0), x);
        let weights = b.iota(DType::F64, &[4], 0);
        b.mul(sorted, weights)
    };
    check(&[&[2., NAN, 2., 1.]], weighted, &[&[1., 3., 2., 0.]]);
}

#[test]
fn scatters() {
    let into = |op| {
        move |b: &mut Builder, x: &[Var]| {
            let at = indices(b, &[0, 0, 1, 1], &[4, 1]);
            let updates = b.reshape(x[1], &[4, 1]);
            b.emit(scatter(op), &[x[0], at, updates])
        }
    };
    let at: &[&[f64]] = &[&[5., 0., NAN], &[5., 1., 2., 2.]];
    check(
        at,
        into(ScatterOp::Max),
        &[&[0.5, 0., 1.], &[0.5, 0., 0.5, 0.5]],
    );
    check(
        at,
        into(ScatterOp::Set),
        &[&[0., 0., 1.], &[0., 1., 0., 1.]],
    );
}

#[test]
fn a_pool_picks_the_first_extreme_and_never_the_padding() {
    let max = |window| op(pool(ReduceOp::Max, &[window]));
    check(
        &[&[1., 1., 0., 2.]],
        max(window(2, 2)),
        &[&[1., 0., 0., 1.]],
    );
    check(&[&[1., 1., 1.]], max(window(2, 1)), &[&[1., 1., 0.]]);
    check(
        &[&[-INF, -INF]],
        max(Window {
            low: 1,
            high: 1,
            ..window(2, 2)
        }),
        &[&[1., 1.]],
    );
    check(
        &[&[-INF, -INF]],
        max(Window {
            low: 1,
            high: 1,
            ..window(2, 1)
        }),
        &[&[2., 1.]],
    );
    check(
        &[&[-INF, -INF]],
        max(Window {
            low: 18,
            ..window(20, 20)
        }),
        &[&[1., 0.]],
    );
    let square = |b: &mut Builder, x: &[Var]| {
        let image = b.reshape(x[0], &[2, 2]);
        b.emit(pool(ReduceOp::Min, &[window(2, 2); 2]), &[image])
    };
    check(&[&[1., 0., 0., 0.]], square, &[&[0., 1., 0., 0.]]);
}
