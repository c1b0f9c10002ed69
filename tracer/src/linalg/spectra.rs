//! Eigenvalues and singular values, their derivatives, and least squares.

use super::factors::completed;
use super::systems::columns_of;
use super::{bodies, epsilon, hermitian_part, matrix, on_diagonal, plain, routine, square, zeros};
use crate::Tensor;
use crate::transforms::with_rule;

/// `1 / (x[j] - x[i])` at `[i, j]`, and zeros on the diagonal.
fn over_gaps(x: &Tensor) -> Tensor {
    let is_own = on_diagonal(x);
    is_own.select(0, 1 / is_own.select(1, x.expand_dims(-2) - x.expand_dims(-1)))
}

/// The ascending eigenvalues of the Hermitian part of `a`, and unit eigenvectors as columns, of any sign or phase.
/// The vectors' derivatives need distinct values.
#[track_caller]
pub fn eigh(a: &Tensor) -> (Tensor, Tensor) {
    let parts = routine("eigh", [a], |[a]| {
        let parts = square(&a).map(|_| eigen(hermitian_part(&a), true))?;
        Ok([0, 1].map(|index| parts[index].clone()))
    });
    parts.into()
}

/// The values of [`eigh`], in less time.
#[track_caller]
pub fn eigvalsh(a: &Tensor) -> Tensor {
    plain("eigvalsh", [a], |[a]| square(&a).map(|_| eigen(hermitian_part(&a), false).remove(0)))
}

fn eigen(a: Tensor, vectors: bool) -> Vec<Tensor> {
    if a.dim(-1) == 0 {
        return vec![zeros(&a, &[0], a.dtype().real()), a];
    }
    let rule = move |a, change: Tensor| {
        let mut parts = eigen(a, true);
        let (v, turned) = (&parts[1], change.matmul(&parts[1]));
        let mut changes = vec![(v.conj() * &turned).sum(-2).real()];
        changes.extend(
            vectors.then(|| v.matmul(&(over_gaps(&parts[0]) * v.adjoint().matmul(&turned)))),
        );
        parts.truncate(changes.len());
        (parts, changes)
    };
    with_rule(|a| bodies::eigh(&a, vectors), rule)(a)
}

/// `(u, s, vh)` with `a = u diag(s) vh`, and `s` descending. There are as many as `a`'s shorter side: JAX's
/// `full_matrices=False`. The vectors' derivatives need values that are distinct and not zero.
#[track_caller]
pub fn svd(a: &Tensor) -> (Tensor, Tensor, Tensor) {
    let parts = routine("svd", [a], |[a]| {
        let parts = matrix(&a).map(|_| singular(a, true))?;
        Ok([parts[1].clone(), parts[0].clone(), parts[2].adjoint()])
    });
    parts.into()
}

/// [`svd`] with `u` and `vh` square. The further vectors are any that complete them.
#[track_caller]
pub fn svd_full(a: &Tensor) -> (Tensor, Tensor, Tensor) {
    let parts = routine("svd_full", [a], |[a]| {
        let parts = matrix(&a).map(|_| singular(a, true))?;
        Ok([completed(&parts[1]), parts[0].clone(), completed(&parts[2]).adjoint()])
    });
    parts.into()
}

/// The values of [`svd`], in less time.
#[track_caller]
pub fn svdvals(a: &Tensor) -> Tensor {
    plain("svdvals", [a], |[a]| matrix(&a).map(|_| singular(a, false).remove(0)))
}

/// The values, and then `u` and `v`.
fn singular(a: Tensor, vectors: bool) -> Vec<Tensor> {
    let [rows, columns] = [-2, -1].map(|axis| a.dim(axis));
    if rows < columns {
        let mut parts = singular(a.adjoint(), vectors);
        parts[1..].reverse();
        return parts;
    }
    if columns == 0 {
        return vec![zeros(&a, &[0], a.dtype().real()), a.clone(), zeros(&a, &[0, 0], a.dtype())];
    }
    let rule = move |a, change: Tensor| {
        let parts = singular(a, true);
        let (s, u, v) = (&parts[0], &parts[1], &parts[2]);
        let turned = change.matmul(v);
        let ds = (u.conj() * &turned).sum(-2).real();
        if !vectors {
            return (vec![s.clone()], vec![ds]);
        }
        let (inner, gaps, row) =
            (u.adjoint().matmul(&turned), over_gaps(&s.square()), s.expand_dims(-2));
        let mixed = |x: Tensor| &gaps * (x.adjoint() + x);
        let over = row.equal(0).select(0, 1 / row.equal(0).select(1, &row));
        let phases = on_diagonal(s).select((&inner - inner.real()) * &over, 0);
        let mut du = u.matmul(&(mixed(&inner * &row) + phases));
        if rows > columns {
            du += (turned - u.matmul(&inner)) / row;
        }
        let dv = v.matmul(&mixed(s.expand_dims(-1) * inner));
        (parts.clone(), vec![ds, du, dv])
    };
    with_rule(|a| bodies::svd(&a, vectors), rule)(a)
}

/// The reciprocals of the values above this share of the largest, and zeros for the others.
fn inverted(s: &Tensor, share: f64) -> Tensor {
    if s.dim(-1) == 0 {
        return s.clone();
    }
    let is_noise = s.less_equal(s.slice(-1, ..1) * share);
    is_noise.select(0, 1 / is_noise.select(1, s))
}

/// By Golub and Pereyra (1973), its derivative holds wherever the rank is constant, equal values or not.
fn pseudo_inverse(a: Tensor, share: f64) -> Tensor {
    let value = |a| {
        let parts = singular(a, true);
        (&parts[2] * inverted(&parts[0], share).expand_dims(-2)).matmul(&parts[1].adjoint())
    };
    let rule = move |a: Tensor, change: Tensor| {
        let p = pseudo_inverse(a.clone(), share);
        // In this order, no product is square in the longer side of a tall matrix.
        let left = p.matmul(&p.adjoint()).matmul(&change.adjoint());
        let right = change.adjoint().matmul(&p.adjoint()).matmul(&p);
        let inside =
            p.matmul(&change).matmul(&p) + left.matmul(&a).matmul(&p) + p.matmul(&a).matmul(&right);
        (p, left + right - inside)
    };
    match a.dim(-2) < a.dim(-1) {
        true => pseudo_inverse(a.adjoint(), share).adjoint(),
        false => with_rule(value, rule)(a),
    }
}

/// The pseudo-inverse. As in JAX, it drops singular values below `10 max(rows, columns) ε` of the largest.
#[track_caller]
pub fn pinv(a: &Tensor) -> Tensor {
    plain("pinv", [a], |[a]| {
        let share =
            matrix(&a).map(|[rows, columns]| 10.0 * rows.max(columns) as f64 * epsilon(&a))?;
        Ok(pseudo_inverse(a, share))
    })
}

/// The shortest `x` that brings `a x` nearest to `b`, each column's squared residual, `a`'s `i32` rank, and its singular
/// values. Those below `max(rows, columns) ε` of the largest are dropped. `b` is as for [`solve`](super::solve).
#[track_caller]
pub fn lstsq(a: &Tensor, b: &Tensor) -> (Tensor, Tensor, Tensor, Tensor) {
    let parts = routine("lstsq", [a, b], |[a, b]| {
        let ([rows, columns], sides) =
            (matrix(&a)?, if b.rank() == 1 { b.expand_dims(-1) } else { b.clone() });
        columns_of(&sides, rows)?;
        let (share, parts) = (rows.max(columns) as f64 * epsilon(&a), singular(a.clone(), true));
        let weights = inverted(&parts[0], share);
        let x = nearest((a.clone(), sides.clone()), share);
        let residuals = (sides - a.matmul(&x)).power().sum(-2);
        Ok([
            if b.rank() == 1 { x.squeeze(-1) } else { x },
            residuals,
            weights.not_equal(0).sum(-1),
            parts[0].clone(),
        ])
    });
    parts.into()
}

/// Applying the factors in turn leaves a smaller residual than their product would.
fn nearest(operands: (Tensor, Tensor), share: f64) -> Tensor {
    let value = |(a, b): (Tensor, Tensor)| {
        let parts = singular(a, true);
        parts[2]
            .matmul(&(inverted(&parts[0], share).expand_dims(-1) * parts[1].adjoint().matmul(&b)))
    };
    let rule = move |operands: (Tensor, Tensor), changes| {
        let product = |(a, b): (Tensor, Tensor)| pseudo_inverse(a, share).matmul(&b);
        (nearest(operands.clone(), share), crate::jvp(product, operands, changes).1)
    };
    with_rule(value, rule)(operands)
}
