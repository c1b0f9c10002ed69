//! Square systems of equations, and inverses.

use super::factors::packed_lu;
use super::{batch, bodies, identity, plain, routine, square};
use crate::ops::{common_shape, refuse};
use crate::transforms::with_rule;
use crate::{Result, Tensor};
use traxel_ir::{Routine, Solve};

/// Which part of a matrix [`solve_triangular`] reads, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Triangle(Solve);

impl Triangle {
    /// The diagonal and what is below it.
    pub const LOWER: Self = Self(Solve {
        lower: true,
        unit: false,
        transposed: false,
        right: false,
    });
    /// The diagonal and what is above it.
    pub const UPPER: Self = Self(Solve {
        lower: false,
        ..Self::LOWER.0
    });

    /// Takes the diagonal to be all ones, without reading it.
    pub fn unit_diagonal(self) -> Self {
        Self(Solve {
            unit: true,
            ..self.0
        })
    }

    /// Solves with the triangle's conjugate transpose.
    pub fn adjoint(self) -> Self {
        Self(Solve {
            transposed: !self.0.transposed,
            ..self.0
        })
    }

    /// `a⁻¹ b`, for matrices with one batch.
    pub(super) fn solve(self, a: &Tensor, b: &Tensor) -> Tensor {
        bodies::solve(
            &if self.0.transposed {
                a.conj()
            } else {
                a.clone()
            },
            b,
            self.0,
        )
    }

    /// `b a⁻¹`.
    pub(super) fn solve_right(self, a: &Tensor, b: &Tensor) -> Tensor {
        Self(Solve {
            right: true,
            ..self.0
        })
        .solve(a, b)
    }
}

/// `solve` of matrices with one batch, for a `b` that may be a vector or have another.
fn system([a, b]: [Tensor; 2], solve: impl FnOnce(Tensor, Tensor) -> Tensor) -> Result<Tensor> {
    let size = square(&a)?;
    let sides = if b.rank() == 1 {
        b.expand_dims(-1)
    } else {
        b.clone()
    };
    let columns = columns_of(&sides, size)?;
    let shape = [
        &common_shape([batch(&a), batch(&sides)])?[..],
        &[size, columns],
    ]
    .concat();
    let x = if shape.contains(&0) {
        Tensor::zeros(shape, a.dtype())
    } else {
        // Along an axis of the batch that shares one matrix, the sides become more columns.
        let rows = shape.len() - 2;
        let missing = shape.len() - a.rank();
        let is_own = |axis: &usize| *axis >= missing && a.shape()[axis - missing] > 1;
        let (own, shared): (Vec<_>, Vec<_>) = (0..rows).partition(is_own);
        let order = [&own[..], &[rows], &shared, &[rows + 1]].concat();
        let sides = sides.broadcast_to(shape).transpose(&order[..]);
        let matrices = a.reshape([&sides.shape()[..own.len()], &[size, size]].concat());
        let mut inverse = Vec::from_iter(0..order.len());
        inverse.sort_by_key(|&axis| order[axis]);
        solve(matrices, sides.flatten(own.len() as isize + 1))
            .reshape(sides.shape())
            .transpose(&inverse[..])
    };
    Ok(if b.rank() == 1 { x.squeeze(-1) } else { x })
}

/// How many right-hand sides there are, if they have so many rows.
pub(super) fn columns_of(sides: &Tensor, rows: usize) -> Result<usize> {
    match sides.shape().last_chunk() {
        Some(&[own, columns]) if own == rows => Ok(columns),
        _ => refuse(
            format!("the right-hand side does not have the matrix's {rows} rows"),
            format!(
                "give one vector [{rows}], or columns [..., {rows}, k]; `expand_dims(-1)` makes \
                 those of a batch of vectors"
            ),
        ),
    }
}

/// The rows of `x` in this order. A gather's transpose could not be fused into a loop, so tiny ones
/// go by a mask.
pub(super) fn in_order(x: &Tensor, order: &Tensor) -> Tensor {
    let [rows, columns] = [-2, -1].map(|axis| x.dim(axis));
    if rows <= Routine::TINY {
        let is_chosen = order
            .expand_dims(-1)
            .equal(Tensor::arange(rows))
            .expand_dims(-1);
        return is_chosen.select(x.expand_dims(-3), 0).sum(-2);
    }
    let starts = Tensor::arange(order.size() / rows).reshape([batch(x), &[1]].concat()) * rows;
    x.reshape([order.size(), columns]).index(starts + order)
}

/// The `x` for which `a x = b`, with a triangle of `a` in its place. `b` is as for [`solve`].
#[track_caller]
pub fn solve_triangular(a: &Tensor, b: &Tensor, triangle: Triangle) -> Tensor {
    let [x] = routine("solve_triangular", [a, b], |both| {
        Ok([system(both, |a, b| triangle.solve(&a, &b))?])
    });
    x
}

/// [`solve`], given the matrix's [`cholesky`](super::cholesky) factor.
#[track_caller]
pub fn cho_solve(lower: &Tensor, b: &Tensor) -> Tensor {
    let solve = |l, b| {
        Triangle::LOWER
            .adjoint()
            .solve(&l, &Triangle::LOWER.solve(&l, &b))
    };
    plain("cho_solve", [lower, b], |both| system(both, solve))
}

/// The `x` for which `a x = b`. `b` is one vector, or columns `[..., rows, k]` whose batch
/// broadcasts with `a`'s.
///
/// ```
/// use traxel::{Tensor, linalg};
///
/// let a = Tensor::new(&[2f32, 1.0, 1.0, 3.0], [2, 2]);
/// let x = linalg::solve(&a, &Tensor::from(vec![4f32, 7.0])).to_vec::<f32>()?;
/// assert!((x[0] - 1.0).abs() < 1e-5 && (x[1] - 2.0).abs() < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn solve(a: &Tensor, b: &Tensor) -> Tensor {
    plain("solve", [a, b], |both| {
        system(both, |a, b| solved((a.clone(), packed_lu(a), b)))
    })
}

pub(super) fn by_factors([factors, order]: &[Tensor; 2], b: &Tensor) -> Tensor {
    Triangle::UPPER.solve(
        factors,
        &Triangle::LOWER
            .unit_diagonal()
            .solve(factors, &in_order(b, order)),
    )
}

/// The first derivative needs none of the factors', though a second one does.
fn solved(operands: (Tensor, [Tensor; 2], Tensor)) -> Tensor {
    let rule = |operands: (Tensor, [Tensor; 2], Tensor), (da, _, db): (Tensor, _, Tensor)| {
        let x = solved(operands.clone());
        (x.clone(), by_factors(&operands.1, &(db - da.matmul(&x))))
    };
    with_rule(|(_, factors, b)| by_factors(&factors, &b), rule)(operands)
}

/// The inverse. To apply it, [`solve`] is faster and more exact.
#[track_caller]
pub fn inv(a: &Tensor) -> Tensor {
    plain("inv", [a], |[a]| {
        square(&a).map(|size| solve(&a, &identity(&a, [size; 2])))
    })
}
