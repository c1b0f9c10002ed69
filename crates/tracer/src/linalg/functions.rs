//! Functions of matrices that are formulas in the others.

use super::{epsilon, identity, matrix, plain, routine, solve, square, svdvals};
use crate::ops::{op, refuse};
use crate::{Tensor, cond, fori_loop};

/// As in JAX. Each is a step of a loop, which reverse mode keeps.
const MOST_SQUARINGS: usize = 16;

/// The matrix exponential, by Higham's scaling and squaring (2005). It is NaN if a column's sizes
/// add up to more than about 250,000.
#[track_caller]
pub fn expm(a: &Tensor) -> Tensor {
    plain("expm", [a], |[a]| {
        let size = square(&a)?;
        // The degree of Padé's approximant, and the norm up to which it is as exact as the type.
        let (degree, reach) = if epsilon(&a) < 1e-10 {
            (13, 5.37)
        } else {
            (7, 3.92)
        };
        let norm = matrix_norm(&a.stop_gradient(), Norm::One).expand_dims([-2, -1]);
        let halvings = (norm / reach).log2().ceil().maximum(0);
        let x = &a * (-&halvings).exp2();
        let mut coefficient = 1.0;
        let square = x.matmul(&x);
        let mut power = identity(&a, [size; 2]);
        let mut sums = [a.zeros_like(), a.zeros_like()];
        for k in 0..=degree {
            if k % 2 == 0 && k > 0 {
                power = if k == 2 {
                    square.clone()
                } else {
                    power.matmul(&square)
                };
            }
            sums[k % 2] += &power * coefficient;
            coefficient *= (degree - k) as f64 / ((2 * degree - k) * (k + 1)) as f64;
        }
        let even = &sums[0];
        let odd = x.matmul(&sums[1]);
        let y = fori_loop(
            0,
            MOST_SQUARINGS,
            solve(&(even - &odd), &(even + &odd)),
            |done, y| {
                let is_due = halvings.greater(done);
                cond(
                    &is_due.any(..),
                    || is_due.select(is_due.select(&y, 0).matmul(&y), &y),
                    || y.clone(),
                )
            },
        );
        Ok(halvings.less_equal(MOST_SQUARINGS).select(y, f64::NAN))
    })
}

/// A measure of a matrix's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// The square root of the sum of squares.
    Frobenius,
    /// The sum of the singular values.
    Nuclear,
    /// The largest sum of a column's absolute values.
    One,
    /// The largest singular value.
    Two,
    /// The largest sum of a row's absolute values.
    Infinity,
}

/// The norm of each matrix. For vectors, there is [`Tensor::norm`].
///
/// ```
/// use traxel::linalg::{self, Norm};
/// use traxel::Tensor;
///
/// let a = Tensor::new(&[1f32, -2.0, 2.0, 4.0], [2, 2]);
/// assert_eq!(linalg::matrix_norm(&a, Norm::Frobenius).item::<f32>()?, 5.0);
/// assert_eq!(linalg::matrix_norm(&a, Norm::One).item::<f32>()?, 6.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn matrix_norm(a: &Tensor, norm: Norm) -> Tensor {
    let [size] = routine("matrix_norm", [a], |[a]| {
        Ok([match norm {
            _ if matrix(&a)?.contains(&0) => a.norm([-2, -1]),
            Norm::Frobenius => a.norm([-2, -1]),
            Norm::Nuclear => svdvals(&a).sum(-1),
            Norm::One => a.abs().sum(-2).max(-1),
            Norm::Two => svdvals(&a).max(-1),
            Norm::Infinity => a.abs().sum(-1).max(-1),
        }])
    });
    size
}

/// The Kronecker product of two matrices, with a copy of `b` for each element of `a`, or of two
/// vectors.
#[track_caller]
pub fn kron(a: &Tensor, b: &Tensor) -> Tensor {
    op("kron", &[a, b], || {
        if a.rank() == 1 && b.rank() == 1 {
            return Ok(a.outer(b).flatten(0));
        }
        let [p, q] = matrix(a)?;
        let [r, s] = matrix(b)?;
        let blocks = a.expand_dims([-3, -1]) * b.expand_dims([-4, -2]);
        blocks.check()?;
        Ok(blocks.reshape([&blocks.shape()[..blocks.rank() - 4], &[p * r, q * s]].concat()))
    })
}

/// The cross product of the vectors in the last axis.
#[track_caller]
pub fn cross(a: &Tensor, b: &Tensor) -> Tensor {
    op("cross", &[a, b], || {
        if !a.shape().ends_with(&[3]) || !b.shape().ends_with(&[3]) {
            return refuse(
                "expected vectors of 3 elements",
                "put them in the last axis",
            );
        }
        Ok(a.roll(-1, -1) * b.roll(1, -1) - a.roll(1, -1) * b.roll(-1, -1))
    })
}
