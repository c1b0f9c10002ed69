//! Linear algebra. Where a sign or a phase is free, what does not depend on it is compared.

use crate::case::{Op, op};
use traxel::linalg::{self, Norm, Triangle};
use traxel::{DType, Ellipsis, Tensor as T};

pub fn ops() -> Vec<Op> {
    vec![
        op("linalg::cholesky", |[a]| linalg::cholesky(a)),
        op("linalg::cholesky/complex", |[a]| linalg::cholesky(a)),
        op("linalg::cholesky/not definite", |[a]| linalg::cholesky(a)),
        op(
            "linalg::cholesky/in the hundreds, with the others",
            |[shift]| large_ones(shift),
        ),
        op("linalg::solve_triangular", |[a, b]| triangles(a, b)),
        op("linalg::solve_triangular/complex", |[a, b]| triangles(a, b)),
        op("linalg::cho_solve", |[a, b]| linalg::cho_solve(a, b)),
        op("linalg::lu", |[a]| linalg::lu(a)),
        op("linalg::lu/singular", |[a]| linalg::lu(a)),
        op("linalg::solve", |[a, b]| linalg::solve(a, b)),
        op("linalg::solve/complex", |[a, b]| linalg::solve(a, b)),
        op("linalg::inv", |[a]| linalg::inv(a)),
        op("linalg::det", |[a]| linalg::det(a)),
        op("linalg::det/singular", |[a]| {
            (linalg::det(a), linalg::slogdet(a))
        }),
        op("linalg::slogdet", |[a]| linalg::slogdet(a)),
        op("linalg::slogdet/complex", |[a]| linalg::slogdet(a)),
        op("linalg::qr", |[a]| signed(linalg::qr(a))),
        op("linalg::qr/complex", |[a]| signed(linalg::qr(a))),
        op("linalg::qr/signs and shapes", |[a]| linalg::qr(a)),
        op("linalg::qr_complete", |[a]| {
            onto(&linalg::qr_complete(a).0.slice(-1, 3..))
        }),
        op("linalg::eigh", |[a]| eigh(a)),
        op("linalg::eigh/complex", |[a]| eigh(a)),
        op("linalg::eigvalsh", |[a]| linalg::eigvalsh(a)),
        op("linalg::svd", |[a]| svd(a)),
        op("linalg::svd/complex", |[a]| svd(a)),
        op("linalg::svd_full", |[a]| {
            onto(&linalg::svd_full(a).0.slice(-1, 3..))
        }),
        op("linalg::svdvals", |[a]| linalg::svdvals(a)),
        op("linalg::pinv", |[a]| linalg::pinv(a)),
        op("linalg::pinv_with", |[a]| linalg::pinv_with(a, 1e-3)),
        op("linalg::lstsq_with", |[a, b]| {
            linalg::lstsq_with(a, b, 1e-3).0
        }),
        op("linalg::lstsq", |[a, b]| linalg::lstsq(a, b)),
        op("linalg::lstsq/low rank", |[a, b]| linalg::lstsq(a, b)),
        op("linalg::expm", |[a]| linalg::expm(a)),
        op("linalg::matrix_norm", |[a]| {
            [
                Norm::Frobenius,
                Norm::Nuclear,
                Norm::One,
                Norm::Two,
                Norm::Infinity,
            ]
            .map(|norm| linalg::matrix_norm(a, norm))
        }),
        op("linalg::kron", |[a, b]| linalg::kron(a, b)),
        op("linalg::cross", |[a, b]| linalg::cross(a, b)),
    ]
}

fn triangles(a: &T, b: &T) -> [T; 3] {
    [
        Triangle::LOWER,
        Triangle::UPPER.adjoint(),
        Triangle::UPPER.unit_diagonal(),
    ]
    .map(|it| linalg::solve_triangular(a, b, it))
}

/// With a positive diagonal.
fn signed((q, r): (T, T)) -> [T; 2] {
    let sign = r.diagonal(0).real().sign();
    [q * sign.expand_dims(-2), r * sign.expand_dims(-1)]
}

fn onto(columns: &T) -> T {
    columns.matmul(&columns.adjoint())
}

fn eigh(a: &T) -> [T; 2] {
    let (w, v) = linalg::eigh(a);
    [
        w.clone(),
        (&v * w.sin().expand_dims(-2)).matmul(&v.adjoint()),
    ]
}

fn svd(a: &T) -> [T; 2] {
    let (u, s, vh) = linalg::svd(a);
    [s.clone(), (u * s.sin().expand_dims(-2)).matmul(&vh)]
}

fn large(shift: &T, rows: usize, columns: usize) -> T {
    let noise = T::arange(rows * columns)
        .cast(DType::F64)
        .square()
        .sin()
        .reshape([rows, columns]);
    &noise / 20
        + T::eye(rows, DType::F64).slice(1, ..columns) * shift.index(0)
        + noise.square() * shift.index(1) / 200
}

fn large_ones(shift: &T) -> (Vec<[T; 3]>, (T, T)) {
    let a = large(shift, 170, 170);
    let tall = large(shift, 260, 130);
    let mut parts = vec![
        linalg::cholesky(&a),
        linalg::solve(&a, &tall.slice(0, ..170)),
        linalg::lu(&tall).1,
    ];
    parts.extend(signed(linalg::qr(&tall)));
    parts.extend([
        eigh(&a)[1].clone(),
        svd(&tall)[1].clone(),
        linalg::expm(&a),
        linalg::pinv(&tall.t()),
    ]);
    let corner = |x: &T| {
        [
            x.index((-2.., ..2)),
            x.index((..2, Ellipsis, -2..)),
            x.norm(..),
        ]
    };
    (parts.iter().map(corner).collect(), linalg::slogdet(&a))
}
