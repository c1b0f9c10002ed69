//! The triangular factorisations, and their derivatives.

use super::systems::{Triangle, in_order};
use super::{
    bodies, hermitian_part, identity, matrix, on_diagonal, padded, phase, plain, routine, square,
    zeros,
};
use crate::transforms::with_rule;
use crate::{DType, Tensor, concatenate};

/// The lower triangular `l` for which `l lᴴ` is the Hermitian part of `a`. It is NaN unless that is
/// positive definite.
///
/// ```
/// use traxel::{Tensor, linalg};
///
/// let a = Tensor::new(&[4f32, 2.0, 2.0, 10.0], [2, 2]);
/// assert_eq!(linalg::cholesky(&a).to_vec::<f32>()?, [2.0, 0.0, 1.0, 3.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn cholesky(a: &Tensor) -> Tensor {
    plain("cholesky", [a], |[a]| {
        square(&a).map(|size| {
            if size == 0 {
                a
            } else {
                root(hermitian_part(&a))
            }
        })
    })
}

/// `l⁻¹ da l⁻ᴴ` is `l⁻¹ dl` plus its adjoint.
fn root(a: Tensor) -> Tensor {
    let rule = |a, change: Tensor| {
        let l = root(a);
        let both = Triangle::LOWER.solve(&l, &Triangle::LOWER.adjoint().solve_right(&l, &change));
        let half = on_diagonal(&l).select(&both * 0.5, &both);
        (l.clone(), bodies::lower_product(&l, &half))
    };
    with_rule(|a| bodies::cholesky(&a), rule)(a)
}

/// `(p, l, u)` with `a = p l u`, by partial pivoting. `p` is a permutation, and `l` has ones on its
/// diagonal.
#[track_caller]
pub fn lu(a: &Tensor) -> (Tensor, Tensor, Tensor) {
    let parts = routine("lu", [a], |[a]| {
        let [rows, columns] = matrix(&a)?;
        let [factors, order] = packed_lu(a.clone());
        let size = rows.min(columns);
        let p = Tensor::arange(rows)
            .expand_dims(1)
            .equal(order.expand_dims(-2))
            .cast(a.dtype().real());
        Ok([
            p,
            factors.slice(-1, ..size).tril(-1) + identity(&a, [rows, size]),
            factors.slice(-2, ..size).triu(0),
        ])
    });
    parts.into()
}

/// Both factors in one matrix, and the row of `a` that each stands for. `l⁻¹ da u⁻¹` is `l⁻¹ dl +
/// du u⁻¹`.
pub(super) fn packed_lu(a: Tensor) -> [Tensor; 2] {
    let [rows, columns] = [-2, -1].map(|axis| a.dim(axis));
    if rows.min(columns) == 0 {
        return [
            a.clone(),
            zeros(&a, &[rows], DType::I32) + Tensor::arange(rows),
        ];
    }
    let rule = move |a: Tensor, change: Tensor| {
        let [factors, order] = packed_lu(a);
        let size = rows.min(columns);
        // Ones make each factor square.
        let l =
            padded(&factors.slice(-1, ..size).tril(-1), [rows; 2]) + identity(&factors, [rows; 2]);
        let ones =
            identity(&factors, [columns; 2]) - padded(&identity(&factors, [size; 2]), [columns; 2]);
        let u = padded(&factors.slice(-2, ..size).triu(0), [columns; 2]) + ones;
        let both = Triangle::UPPER.solve_right(
            &u,
            &Triangle::LOWER
                .unit_diagonal()
                .solve(&l, &in_order(&change, &order)),
        );
        (
            [factors, order.clone()],
            [l.matmul(&both.tril(-1)) + both.triu(0).matmul(&u), order],
        )
    };
    with_rule(|a| bodies::lu(&a), rule)(a)
}

/// `(q, r)` with `a = q r`, where `q` has orthonormal columns, as many as `a`'s shorter side, and
/// `r` is upper triangular with a real diagonal. Its derivatives need full rank.
#[track_caller]
pub fn qr(a: &Tensor) -> (Tensor, Tensor) {
    routine("qr", [a], |[a]| matrix(&a).map(|_| reduced_qr(a))).into()
}

/// [`qr`] with a square `q`, whose further columns are any that complete it.
#[track_caller]
pub fn qr_complete(a: &Tensor) -> (Tensor, Tensor) {
    let parts = routine("qr_complete", [a], |[a]| {
        let sizes = matrix(&a)?;
        let [q, r] = reduced_qr(a);
        Ok([completed(&q), padded(&r, sizes)])
    });
    parts.into()
}

fn reduced_qr(a: Tensor) -> [Tensor; 2] {
    let [rows, columns] = [-2, -1].map(|axis| a.dim(axis));
    if rows.min(columns) == 0 {
        return [[rows, 0], [0, columns]].map(|sizes| zeros(&a, &sizes, a.dtype()));
    }
    if rows < columns {
        let [q, r] = reduced_qr(a.slice(-1, ..rows));
        let rest = q.adjoint().matmul(&a.slice(-1, rows..));
        return [q, concatenate([r, rest], -1)];
    }
    let value = |a: Tensor| {
        let [q, r] = bodies::qr(&a);
        if !a.dtype().is_complex() {
            return [q, r];
        }
        let turns = phase(&r.diagonal(0)) * phase(&r.diagonal(0).real());
        let r = r * turns.conj().expand_dims(-1);
        [
            q * turns.expand_dims(-2),
            on_diagonal(&r).select(r.real(), &r),
        ]
    };
    // `qᴴ da r⁻¹` is the skew `qᴴ dq` plus the triangular `dr r⁻¹`.
    let rule = |a, change: Tensor| {
        let [q, r] = reduced_qr(a);
        let divided = Triangle::UPPER.solve_right(&r, &change);
        let both = q.adjoint().matmul(&divided);
        let upper = on_diagonal(&r).select(both.real(), both.triu(1) + both.tril(-1).adjoint());
        (
            [q.clone(), r.clone()],
            [divided - q.matmul(&upper), upper.matmul(&r)],
        )
    };
    with_rule(value, rule)(a)
}

/// Orthonormal columns, and as many more as make them square. Those follow the first as they move,
/// to second order.
pub(super) fn completed(q: &Tensor) -> Tensor {
    let [rows, columns] = [-2, -1].map(|axis| q.dim(axis));
    if rows == columns {
        return q.clone();
    }
    let rest = bodies::qr(&padded(&q.stop_gradient(), [rows; 2]))[0].slice(-1, columns..);
    let overlap = q.adjoint().matmul(&rest);
    let moved = &rest - q.matmul(&overlap) + rest.matmul(&overlap.adjoint()).matmul(&overlap) * 0.5;
    concatenate([q, &moved], -1)
}
