//! Eigenvalues and singular values, and their derivatives.

use super::factors::completed;
use super::{bodies, epsilon, hermitian_part, matrix, on_diagonal, plain, routine, square, zeros};
use crate::Tensor;
use crate::transforms::{self_transposed, with_rule};

/// `change / divisor`, where 0 over 0 is 0, and so it is for a cotangent. Then a vector that has no
/// derivative spoils only what reads it.
fn divided(change: &Tensor, divisor: &Tensor) -> Tensor {
    let quotient = |divisor: &Tensor, change: &Tensor| {
        change / (change.equal(0) & divisor.equal(0)).select(1, divisor)
    };
    self_transposed(quotient, &divisor.broadcast_to(change.shape()), change)
}

/// `change[i, j] / (x[j] + sign x[i])`, and zeros on the diagonal.
fn over_pairs(change: &Tensor, x: &Tensor, sign: i32) -> Tensor {
    let is_own = on_diagonal(x);
    let divisor = is_own.select(1, x.expand_dims(-2) + sign * x.expand_dims(-1));
    divided(&is_own.select(0, change), &divisor)
}

/// The values, each a rounding error higher if another equals it. A function that weights the
/// vectors by the values, and has a root at such a pair, would otherwise seem not to read them, and
/// get a wrong gradient.
fn off_roots(values: &Tensor) -> Tensor {
    let fixed = values.stop_gradient();
    let is_tied = fixed
        .expand_dims(-1)
        .equal(fixed.expand_dims(-2))
        .sum(-1)
        .greater(1);
    let nudge = (fixed.abs() * (0.6 * epsilon(values))).maximum(1e-30);
    values + is_tied.select(nudge, 0)
}

/// The ascending eigenvalues of the Hermitian part of `a`, and unit eigenvectors as columns, of any
/// sign or phase. A vector whose value is repeated has no derivative, and a gradient that reads one
/// is not finite.
///
/// ```
/// use traxel::{Tensor, linalg};
///
/// let (values, _) = linalg::eigh(&Tensor::new(&[2f32, 1.0, 1.0, 2.0], [2, 2]));
/// let values = values.to_vec::<f32>()?;
/// assert!((values[0] - 1.0).abs() < 1e-5 && (values[1] - 3.0).abs() < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn eigh(a: &Tensor) -> (Tensor, Tensor) {
    let parts = routine("eigh", [a], |[a]| {
        let parts = square(&a).map(|_| eigen(hermitian_part(&a), true))?;
        Ok([0, 1].map(|index| parts[index].clone()))
    });
    parts.into()
}

/// The ascending eigenvalues of the Hermitian part of `a`, in less time than [`eigh`] takes.
#[track_caller]
pub fn eigvalsh(a: &Tensor) -> Tensor {
    plain("eigvalsh", [a], |[a]| {
        square(&a).map(|_| eigen(hermitian_part(&a), false).remove(0))
    })
}

fn eigen(a: Tensor, vectors: bool) -> Vec<Tensor> {
    if a.dim(-1) == 0 {
        return vec![zeros(&a, &[0], a.dtype().real()), a];
    }
    let rule = move |a, change: Tensor| {
        let mut parts = eigen(a, true);
        let v = &parts[1];
        let turned = change.matmul(&parts[1]);
        let mut changes = vec![(v.conj() * &turned).sum(-2).real()];
        if vectors {
            changes.push(v.matmul(&over_pairs(&v.adjoint().matmul(&turned), &parts[0], -1)));
            parts[0] = off_roots(&parts[0]);
        }
        parts.truncate(changes.len());
        (parts, changes)
    };
    with_rule(|a| bodies::eigh(&a, vectors), rule)(a)
}

/// `(u, s, vh)` with `a = u diag(s) vh`, and `s` descending. There are as many as `a`'s shorter
/// side: JAX's `full_matrices=False`. The vectors of a value that is repeated or zero have no
/// derivative, and a gradient that reads one is not finite.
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
        Ok([
            completed(&parts[1]),
            parts[0].clone(),
            completed(&parts[2]).adjoint(),
        ])
    });
    parts.into()
}

/// The descending singular values of `a`, in less time than [`svd`] takes.
#[track_caller]
pub fn svdvals(a: &Tensor) -> Tensor {
    plain("svdvals", [a], |[a]| {
        matrix(&a).map(|_| singular(a, false).remove(0))
    })
}

/// The values, and then `u` and `v`.
pub(super) fn singular(a: Tensor, vectors: bool) -> Vec<Tensor> {
    let [rows, columns] = [-2, -1].map(|axis| a.dim(axis));
    if rows < columns {
        let mut parts = singular(a.adjoint(), vectors);
        parts[1..].reverse();
        return parts;
    }
    if columns == 0 {
        return vec![
            zeros(&a, &[0], a.dtype().real()),
            a.clone(),
            zeros(&a, &[0, 0], a.dtype()),
        ];
    }
    let rule = move |a, change: Tensor| {
        let parts = singular(a, true);
        let s = &parts[0];
        let u = &parts[1];
        let v = &parts[2];
        let turned = change.matmul(v);
        let ds = (u.conj() * &turned).sum(-2).real();
        if !vectors {
            return (vec![s.clone()], vec![ds]);
        }
        // The Hermitian part turns `u` and `v` the same way, and the skew part turns them apart.
        let inner = u.adjoint().matmul(&turned);
        let row = s.expand_dims(-2);
        let together = over_pairs(&hermitian_part(&inner), s, -1);
        let apart = over_pairs(&(&inner - hermitian_part(&inner)), s, 1);
        let over = row.equal(0).select(0, 1 / row.equal(0).select(1, &row));
        let phases = on_diagonal(s).select((&inner - inner.real()) * &over, 0);
        let mut du = u.matmul(&(&together + &apart + phases));
        if rows > columns {
            du += divided(&(turned - u.matmul(&inner)), &row);
        }
        let dv = v.matmul(&(together - apart));
        (vec![off_roots(s), u.clone(), v.clone()], vec![ds, du, dv])
    };
    with_rule(|a| bodies::svd(&a, vectors), rule)(a)
}
