//! Least squares and the pseudo-inverse, which leave out the singular values that are only rounding
//! errors.

use super::spectra::singular;
use super::systems::columns_of;
use super::{epsilon, matrix, routine};
use crate::ops::refuse;
use crate::transforms::with_rule;
use crate::{Keep, Result, Tensor};

/// Which singular values count as zero.
#[derive(Clone, Copy)]
enum Cutoff {
    /// Those that rounding explains, in a matrix whose longer side is this.
    Rounding(usize),
    /// Those up to this share of the largest.
    Share(f64),
}

impl Cutoff {
    fn new(a: &Tensor, share: Option<f64>) -> Result<Cutoff> {
        let [rows, columns] = matrix(a)?;
        match share {
            None => Ok(Cutoff::Rounding(rows.max(columns))),
            Some(share) if share >= 0.0 => Ok(Cutoff::Share(share)),
            Some(share) => refuse(format!("the cutoff is {share}"), "give a share from 0 up"),
        }
    }
}

/// The reciprocals of the values that count, and zeros for the others.
fn inverted(s: &Tensor, cutoff: Cutoff) -> Tensor {
    if s.dim(-1) == 0 {
        return s.clone();
    }
    let fixed = s.stop_gradient();
    let largest = fixed.slice(-1, ..1);
    let noise = match cutoff {
        Cutoff::Share(share) => largest * share,
        // Rounding the elements moves a value by under ε of their norm, however many rows there
        // are. Only the factorisation's own error can grow with those, and on a CPU that is
        // of 64 bits.
        Cutoff::Rounding(side) => (fixed.norm(Keep(-1)) * (4.0 * epsilon(s)))
            .maximum(largest * (side as f64 * f64::EPSILON)),
    };
    let is_noise = fixed.less_equal(noise);
    is_noise.select(0, 1 / is_noise.select(1, s))
}

/// By Golub and Pereyra (1973), its derivative holds wherever the rank is constant, equal values or
/// not.
fn pseudo_inverse(a: Tensor, cutoff: Cutoff) -> Tensor {
    let value = |a| {
        let parts = singular(a, true);
        (&parts[2] * inverted(&parts[0], cutoff).expand_dims(-2)).matmul(&parts[1].adjoint())
    };
    let rule = move |a: Tensor, change: Tensor| {
        let p = pseudo_inverse(a.clone(), cutoff);
        // In this order, no product is square in the longer side of a tall matrix.
        let left = p.matmul(&p.adjoint()).matmul(&change.adjoint());
        let right = change.adjoint().matmul(&p.adjoint()).matmul(&p);
        let inside =
            p.matmul(&change).matmul(&p) + left.matmul(&a).matmul(&p) + p.matmul(&a).matmul(&right);
        (p, left + right - inside)
    };
    match a.dim(-2) < a.dim(-1) {
        true => pseudo_inverse(a.adjoint(), cutoff).adjoint(),
        false => with_rule(value, rule)(a),
    }
}

/// The pseudo-inverse. It drops the singular values that rounding explains: those up to `4 ε` of
/// the matrix's Frobenius norm, or `max(rows, columns) 2.2e-16` of the largest.
#[track_caller]
pub fn pinv(a: &Tensor) -> Tensor {
    inverse("pinv", a, None)
}

/// [`pinv`], which drops the singular values up to `cutoff` times the largest: NumPy's `rcond`.
#[track_caller]
pub fn pinv_with(a: &Tensor, cutoff: f64) -> Tensor {
    inverse("pinv_with", a, Some(cutoff))
}

#[track_caller]
fn inverse(name: &'static str, a: &Tensor, share: Option<f64>) -> Tensor {
    let [p] = routine(name, [a], |[a]| {
        Ok([pseudo_inverse(a.clone(), Cutoff::new(&a, share)?)])
    });
    p
}

/// Least squares: the shortest `x` that brings `a x` nearest to `b`, each column's squared
/// residual, `a`'s `i32` rank, and its singular values. It drops the singular values that [`pinv`]
/// does. `b` is one vector, or columns `[..., rows, k]`.
///
/// ```
/// use traxel::{Tensor, linalg};
///
/// // The line through (0, 1), (1, 3) and (2, 5) has slope 2 and intercept 1.
/// let a = Tensor::new(&[0f32, 1.0, 1.0, 1.0, 2.0, 1.0], [3, 2]);
/// let (line, _, rank, _) = linalg::lstsq(&a, &Tensor::from(vec![1f32, 3.0, 5.0]));
/// let line = line.to_vec::<f32>()?;
/// assert!((line[0] - 2.0).abs() < 1e-5 && (line[1] - 1.0).abs() < 1e-5);
/// assert_eq!(rank.item::<i32>()?, 2);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn lstsq(a: &Tensor, b: &Tensor) -> (Tensor, Tensor, Tensor, Tensor) {
    fit("lstsq", [a, b], None).into()
}

/// [`lstsq`], which drops the singular values up to `cutoff` times the largest: NumPy's `rcond`.
#[track_caller]
pub fn lstsq_with(a: &Tensor, b: &Tensor, cutoff: f64) -> (Tensor, Tensor, Tensor, Tensor) {
    fit("lstsq_with", [a, b], Some(cutoff)).into()
}

#[track_caller]
fn fit(name: &'static str, operands: [&Tensor; 2], share: Option<f64>) -> [Tensor; 4] {
    routine(name, operands, |[a, b]| {
        let cutoff = Cutoff::new(&a, share)?;
        let sides = if b.rank() == 1 {
            b.expand_dims(-1)
        } else {
            b.clone()
        };
        columns_of(&sides, a.dim(-2))?;
        let factors = singular(a.clone(), true);
        let held = factors.iter().map(Tensor::stop_gradient).collect();
        let x = nearest((a.clone(), sides.clone(), held), cutoff);
        let residuals = (sides - a.matmul(&x)).power().sum(-2);
        let values = factors[0].clone();
        let rank = inverted(&values, cutoff).not_equal(0).sum(-1);
        Ok([
            if b.rank() == 1 { x.squeeze(-1) } else { x },
            residuals,
            rank,
            values,
        ])
    })
}

/// A matrix, the right-hand sides, and the matrix's [`singular`] values and vectors.
type System = (Tensor, Tensor, Vec<Tensor>);

/// The least-squares solution. Its derivative comes from the matrix, and not from the factors.
fn nearest(system: System, cutoff: Cutoff) -> Tensor {
    // Applying the factors in turn leaves a smaller residual than their product would.
    let value = |(_, b, factors): System| {
        let [s, u, v] = [0, 1, 2].map(|index| &factors[index]);
        v.matmul(&(inverted(s, cutoff).expand_dims(-1) * u.adjoint().matmul(&b)))
    };
    let rule = move |system: System, (a_tangent, b_tangent, _): System| {
        let x = nearest(system.clone(), cutoff);
        let (a, b, _) = system;
        let product = |(a, b): (Tensor, Tensor)| pseudo_inverse(a, cutoff).matmul(&b);
        let (_, tangent) = crate::jvp(product, (a, b), (a_tangent, b_tangent));
        (x, tangent)
    };
    with_rule(value, rule)(system)
}
