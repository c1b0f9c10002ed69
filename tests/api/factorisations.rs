//! Factorisations of hard matrices, judged by their residuals, which are computed in 64 bits.
//!
//! The sizes lie on both sides of those at which traxel or `faer` changes its method.

use crate::common::*;
use traxel::DType::{self, *};
use traxel::linalg::{self, Triangle};
use traxel::{Exported, Keep, Tensor, grad, hessian, jit, jvp, random, stack};

const FAMILIES: [&str; 14] = [
    "random",
    "zero",
    "ones",
    "two blocks",
    "four blocks",
    "a picture",
    "repeated pixels",
    "rank 3",
    "graded rows",
    "graded values",
    "clustered values",
    "sparse",
    "tiny",
    "huge",
];

/// A matrix of each family, in this type.
fn families([rows, columns]: [usize; 2], dtype: DType) -> Tensor {
    let made = jit(|key| {
        let noise = random::normal(&key, [3, rows, columns], F64);
        let dense = match dtype.is_complex() {
            true => Tensor::complex(noise.index(0), noise.index(1)),
            false => noise.index(0),
        };
        let [i, j] = [0, 1].map(|axis| Tensor::iota([rows, columns], axis, I32));
        let down = i.cast(F64) / rows;
        let across = j.cast(F64) / columns;
        let blocks = |count| (&down * count).floor().equal((&across * count).floor());
        let inside = down.greater(0.2) & down.less(0.5) & across.greater(0.14) & across.less(0.67);
        // A reflection on each side hides a diagonal.
        let hidden = |values: Tensor| {
            let reflect =
                |v: Tensor, a: Tensor| &a - v.outer(&v.conj().matmul(&a)) * 2 / v.norm(0).square();
            let left = reflect(
                dense.index((.., 0)),
                i.equal(&j).select(values, 0).cast(dense.dtype()),
            );
            reflect(dense.index(0), left.adjoint()).adjoint()
        };
        let scale = if dtype.real() == F64 { 1e280 } else { 1e28 };
        let all = [
            dense.clone(),
            dense.zeros_like(),
            dense.ones_like(),
            blocks(2),
            blocks(4),
            inside + (down.greater(0.33) & across.greater(0.5)).cast(F64) * 0.5,
            dense.index((&i >> 1, &j >> 1)),
            dense.slice(1, ..3).matmul(&dense.slice(0, ..3)),
            &dense * (&down * -30).exp(),
            hidden((&across * -30).exp()),
            hidden((&j % 3).cast(F64) + &across * 1e-13),
            noise.index(2).greater(2).select(&dense, 0),
            &dense / scale,
            &dense * scale,
        ];
        stack(all.map(|a| a.cast(dtype)), 0)
    });
    made.call(random::key((rows * 1000 + columns) as u64))
        .unwrap()
}

fn wide(x: &Tensor) -> Tensor {
    x.cast(x.dtype().double())
}

/// Each matrix's largest element, or 1 for zeros.
fn unit(a: &Tensor) -> Tensor {
    let largest = wide(a).abs().max(Keep([-2, -1]));
    largest.equal(0).select(1, &largest)
}

/// How far each of `b` is from its `a`, as a share of that one's norm.
fn off(b: Tensor, a: &Tensor) -> Tensor {
    ((b - wide(a)) / unit(a)).norm([-2, -1]) / (wide(a) / unit(a)).norm([-2, -1]).maximum(1)
}

fn skew(q: &Tensor) -> Tensor {
    let identity = Tensor::eye(q.dim(-1), q.dtype()).broadcast_to([q.dim(0), q.dim(-1), q.dim(-1)]);
    off(wide(q).adjoint().matmul(&wide(q)), &identity)
}

const MEASURES: [&str; 16] = [
    "u s vh",
    "u",
    "vh",
    "the order of s",
    "svdvals",
    "a pinv a",
    "q r",
    "q",
    "p l u",
    "v w vh",
    "v",
    "the order of w",
    "eigvalsh",
    "cholesky",
    "solve",
    "solve_triangular",
];

/// Each of the measures for each matrix. Only a square one has the last seven.
fn residuals(a: Tensor) -> Tensor {
    let diagonal = |values: &Tensor| wide(values).expand_dims(-2);
    let (u, s, vh) = linalg::svd(&a);
    let (q, r) = linalg::qr(&a);
    let (p, l, upper) = linalg::lu(&a);
    // A pseudo-inverse's own rounding is as much larger as it is.
    let inverse = wide(&linalg::pinv(&a));
    let growth =
        ((&inverse * unit(&a)).norm([-2, -1]) * (wide(&a) / unit(&a)).norm([-2, -1])).maximum(1);
    let mut all = vec![
        off((wide(&u) * diagonal(&s)).matmul(&wide(&vh)), &a),
        skew(&u),
        skew(&vh.adjoint()),
        s.diff(1, -1).greater(0).any(-1) | s.less(0).any(-1),
        off(diagonal(&linalg::svdvals(&a)), &diagonal(&s)),
        off(wide(&a).matmul(&inverse).matmul(&wide(&a)), &a) / growth,
        off(wide(&q).matmul(&wide(&r.triu(0))), &a),
        skew(&q),
        off(wide(&p).matmul(&wide(&l)).matmul(&wide(&upper)), &a),
    ];
    if a.dim(-1) == a.dim(-2) {
        let hermitian = (&a + a.adjoint()) * 0.5;
        let (w, v) = linalg::eigh(&hermitian);
        let shift =
            hermitian.abs().sum(Keep(-1)).max(Keep(-2)) * 1.001 + a.equal(0).all(Keep([-2, -1]));
        let definite = &hermitian + Tensor::eye(a.dim(-1), a.dtype()) * shift;
        let lower = linalg::cholesky(&definite);
        let backward = |matrix: &Tensor, x: Tensor, b: &Tensor| {
            let size = (wide(matrix) / unit(matrix)).norm([-2, -1]) * wide(&x).norm([-2, -1]);
            ((wide(matrix).matmul(&wide(&x)) - wide(b)) / unit(matrix)).norm([-2, -1])
                / size.maximum(1e-9)
        };
        let sides = lower.slice(-1, ..3);
        all.extend([
            off(
                (wide(&v) * diagonal(&w)).matmul(&wide(&v).adjoint()),
                &hermitian,
            ),
            skew(&v),
            w.diff(1, -1).less(0).any(-1),
            off(diagonal(&linalg::eigvalsh(&hermitian)), &diagonal(&w)),
            off(wide(&lower).matmul(&wide(&lower).adjoint()), &definite),
            backward(&definite, linalg::solve(&definite, &a), &a),
            backward(
                &lower,
                linalg::solve_triangular(&lower, &sides, Triangle::LOWER),
                &sides,
            ),
        ]);
    }
    stack(all.iter().map(|x| x.cast(F64)), 0)
}

/// An export has none of our kernels, so it runs the plain ops that a mesh and a TPU do.
#[track_caller]
fn are_small(shapes: &[[usize; 2]], dtypes: &[DType], is_exported: bool) {
    start();
    let mut faults = Vec::new();
    for (&shape, &dtype) in shapes
        .iter()
        .flat_map(|it| dtypes.iter().map(move |dtype| (it, dtype)))
    {
        let a = families(shape, dtype);
        let measure = jit(residuals);
        let found = match is_exported {
            true => Exported::new(&measure, &a)
                .unwrap()
                .without_ir()
                .call(&a)
                .unwrap()
                .remove(0),
            false => measure.call(a).unwrap(),
        };
        let epsilon = if dtype.real() == F64 {
            f64::EPSILON
        } else {
            f32::EPSILON.into()
        };
        // LAPACK's own tests allow 30 n ε.
        let limit = 10.0 * (shape[0].max(shape[1]) + 10) as f64 * epsilon;
        for (index, residual) in found.to_vec::<f64>().unwrap().into_iter().enumerate() {
            if residual > limit || residual.is_nan() {
                let measure = MEASURES[index / FAMILIES.len()];
                let family = FAMILIES[index % FAMILIES.len()];
                faults.push(format!(
                    "{measure} of {family}, {dtype}{shape:?}: {residual:.1e}"
                ));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn small_matrices() {
    are_small(
        &[[8, 8], [9, 9], [17, 17], [49, 49], [40, 9]],
        &[F32, F64],
        false,
    );
}

#[test]
fn large_matrices() {
    are_small(
        &[
            [127, 127],
            [129, 129],
            [160, 160],
            [320, 320],
            [250, 140],
            [135, 260],
        ],
        &[F64],
        false,
    );
}

#[test]
fn complex_and_single_matrices() {
    are_small(&[[16, 16], [130, 130]], &[C64, C128, F32], false);
}

#[test]
fn in_plain_ops() {
    are_small(&[[12, 12], [33, 33], [70, 10]], &[F32, F64], true);
    are_small(&[[64, 64], [300, 40]], &[F32], true);
}

#[test]
#[ignore = "slow"]
fn slow_matrices_of_every_size() {
    let squares = [
        3, 7, 15, 16, 31, 32, 33, 48, 63, 64, 65, 128, 192, 255, 256, 257, 480, 513,
    ]
    .map(|n| [n, n]);
    let others = [[234, 128], [236, 128], [600, 130], [2000, 20], [129, 400]];
    are_small(&[&squares[..], &others].concat(), &[F32, F64, C128], false);
}

#[test]
#[ignore = "slow"]
fn slow_matrices_in_plain_ops() {
    are_small(&[[64, 64], [129, 129], [300, 40]], &[F32, F64, C64], true);
}

#[test]
fn least_squares_keeps_every_value_that_is_not_rounding() {
    start();
    for rows in [100, 100_000, 900_000] {
        let t = Tensor::linspace(0.0, 100.0, rows, F32);
        let a = stack([t.ones_like(), t.clone()], 1);
        let b = &t * 2.0 + 50.0;
        for line in [linalg::lstsq(&a, &b).0, linalg::pinv(&a).matmul(&b)] {
            let line = line.to_vec::<f32>().unwrap();
            assert!(
                (line[0] - 50.0).abs() < 0.01 && (line[1] - 2.0).abs() < 1e-3,
                "{line:?}"
            );
        }
        // A column that is the others' sum, but for rounding, adds no rank.
        let three = stack([t.ones_like(), t.sin(), t.sin() * 0.3 + 0.7], 1);
        assert_values(&linalg::lstsq(&three, &b).2, &[2.0]);
        assert_values(&linalg::lstsq_with(&a, &b, 0.1).2, &[1.0]);
    }
    let graded = (counting(&[300]) / -26.0).exp();
    assert_values(
        &(linalg::pinv(&graded.diag()).diagonal(0) * graded).min(..),
        &[1.0],
    );
}

/// The central difference of `f` along `direction`.
fn difference(f: impl Fn(Tensor) -> Tensor, a: &Tensor, direction: &Tensor, step: f64) -> Tensor {
    (f(a + direction * step) - f(a - direction * step)) / (2.0 * step)
}

#[test]
fn a_determinant_curves_rightly_at_and_near_any_rank() {
    start();
    let noise = random::normal(&random::key(0), [3, 5, 5], F64);
    let slopes = grad(|a: Tensor| linalg::det(&a));
    for (rank, nearness) in [
        (5, 0.0),
        (4, 0.0),
        (4, 1e-13),
        (3, 0.0),
        (3, 1e-7),
        (2, 0.0),
        (0, 0.0),
    ] {
        let whole = (noise.index(0) * 2).round();
        let a =
            whole.slice(1, ..rank).matmul(&whole.slice(0, ..rank)) / 4 + noise.index(1) * nearness;
        let expected = difference(&slopes, &a, &noise.index(2), 1e-5);
        assert_same(&jvp(&slopes, a, noise.index(2)).1, &expected);
    }
}

#[test]
fn equal_values_spoil_only_the_gradients_that_read_their_vectors() {
    start();
    let direction = random::normal(&random::key(1), [4, 4], F64);
    type Loss = fn(Tensor) -> Tensor;
    let unread: [Loss; 3] = [
        |a| linalg::svd(&a).0.index((.., 0)).sum(..).square(),
        |a| {
            linalg::svd(&a.pad([(0, 2), (0, 0)], 0))
                .0
                .index((.., 0))
                .sum(..)
                .square()
        },
        |a| linalg::eigh(&a).1.index((.., 3)).sum(..).square() + linalg::eigh(&a).0.sum(..),
    ];
    // These are smooth functions of the matrix, but their gradients are not those of their parts.
    let read: [Loss; 3] = [
        |a| {
            Some(linalg::svd(&a))
                .map(|(u, s, vh)| (u * s).matmul(&vh).index((2, 3)))
                .unwrap()
        },
        |a| {
            Some(linalg::eigh(&a))
                .map(|(w, v)| (&v * w).matmul(&v.t()).index((2, 3)))
                .unwrap()
        },
        |a| {
            Some(linalg::eigh(&a))
                .map(|(w, v)| (&v * (w - 1)).matmul(&v.t()).sum(..))
                .unwrap()
        },
    ];
    for tied in [0.0, 1.0] {
        let a = Tensor::from(vec![3f64, 2.0, tied, tied]).diag();
        for loss in unread {
            let expected = difference(loss, &a, &direction, 1e-6);
            assert_same(&(grad(loss)(a.clone()) * &direction).sum(..), &expected);
            assert_same(&jvp(loss, a.clone(), direction.clone()).1, &expected);
        }
        for loss in read {
            assert_values(&grad(loss)(a.clone()).is_finite().all(..), &[0.0]);
        }
    }
}

#[test]
fn second_derivatives_scale_with_the_matrix() {
    start();
    let a = Tensor::new(&[5f32, 1.0, 2.0, 3.0], [2, 2]);
    let curvature = hessian(|a: Tensor| linalg::svdvals(&a).sum(..));
    for scale in [1e-20, 1e20] {
        assert_same(&(curvature(&a * scale) * scale), &curvature(a.clone()));
    }
}
