//! Linear algebra on the matrices in the last two axes, real or complex. Leading axes are a batch.
//!
//! A matrix that is singular or not positive definite gives infinities or NaN, and no error.
//! Integers become floats, and 16-bit floats are computed in `f32`.

pub(crate) mod bodies;
mod determinants;
mod factors;
mod functions;
mod iterative;
mod least_squares;
mod spectra;
mod systems;

pub use determinants::{det, slogdet};
pub use factors::{cholesky, lu, qr, qr_complete};
pub use functions::{Norm, cross, expm, kron, matrix_norm};
pub use iterative::{cg, cg_with_residual};
pub use least_squares::{lstsq, lstsq_with, pinv, pinv_with};
pub use spectra::{eigh, eigvalsh, svd, svd_full, svdvals};
pub use systems::{Triangle, cho_solve, inv, solve, solve_triangular};

use crate::ops::{inexact_type, op_n, plain_op, refuse};
use crate::{DType, Precision, Result, Tensor, with_precision};

/// `f` of the operands in one type of at least 32 bits, with matmuls at full precision.
fn widened<const N: usize, const M: usize>(
    operands: [&Tensor; N],
    f: impl FnOnce([Tensor; N]) -> Result<[Tensor; M]>,
) -> Result<[Tensor; M]> {
    let own = inexact_type(&operands);
    let results = with_precision(
        Precision::F32,
        || f(operands.map(|x| x.cast(own.widened()))),
    )?;
    results.iter().try_for_each(Tensor::check)?;
    Ok(results.map(|y| {
        if y.dtype() == DType::F32 {
            y.cast(own.real())
        } else {
            y
        }
    }))
}

/// The body of a public function.
#[track_caller]
fn routine<const N: usize, const M: usize>(
    name: &'static str,
    operands: [&Tensor; N],
    f: impl FnOnce([Tensor; N]) -> Result<[Tensor; M]>,
) -> [Tensor; M] {
    op_n(name, &operands, || widened(operands, f))
}

/// The body of a public function that has one result and no settings.
#[track_caller]
fn plain<const N: usize>(
    name: &'static str,
    operands: [&Tensor; N],
    f: impl FnOnce([Tensor; N]) -> Result<Tensor>,
) -> Tensor {
    plain_op(name, &operands, || {
        widened(operands, |all| Ok([f(all)?])).map(|[y]| y)
    })
}

/// The rows and the columns.
fn matrix(a: &Tensor) -> Result<[usize; 2]> {
    let lacking = || {
        refuse(
            format!("a tensor of rank {} holds no matrix", a.rank()),
            "give it at least two axes",
        )
    };
    a.shape().last_chunk().copied().map_or_else(lacking, Ok)
}

fn square(a: &Tensor) -> Result<usize> {
    match matrix(a)? {
        [rows, columns] if rows == columns => Ok(rows),
        [rows, columns] => refuse(
            format!("expected a square matrix, found one of {rows} by {columns}"),
            "the matrices are in the last two axes; for others, there are `lstsq`, `pinv`, `qr` \
             and `svd`",
        ),
    }
}

fn batch(a: &Tensor) -> &[usize] {
    &a.shape()[..a.rank().max(2) - 2]
}

/// Zeros with `a`'s batch, and then these sizes.
fn zeros(a: &Tensor, sizes: &[usize], dtype: DType) -> Tensor {
    Tensor::zeros([batch(a), sizes].concat(), dtype)
}

/// Ones on the diagonal, with `a`'s batch and type.
fn identity(a: &Tensor, [rows, columns]: [usize; 2]) -> Tensor {
    let ones = Tensor::arange(rows)
        .expand_dims(1)
        .equal(Tensor::arange(columns));
    ones.cast(a.dtype())
        .broadcast_to([batch(a), &[rows, columns]].concat())
}

/// Where the diagonal of a square matrix is.
fn on_diagonal(a: &Tensor) -> Tensor {
    Tensor::eye(a.dim(-1), DType::Bool)
}

/// `a` with zeros below it and to its right, up to these sizes.
fn padded(a: &Tensor, [rows, columns]: [usize; 2]) -> Tensor {
    a.pad(
        [
            &vec![(0, 0); batch(a).len()][..],
            &[(0, rows - a.dim(-2)), (0, columns - a.dim(-1))],
        ]
        .concat(),
        0,
    )
}

fn hermitian_part(a: &Tensor) -> Tensor {
    a * 0.5 + a.adjoint() * 0.5
}

/// The number of size 1 in the direction of each element, or 1 for a zero.
fn phase(x: &Tensor) -> Tensor {
    x.equal(0).select(1, x).sign()
}

/// The distance from 1 to the next float.
fn epsilon(a: &Tensor) -> f64 {
    if a.dtype().real() == DType::F64 {
        f64::EPSILON
    } else {
        f32::EPSILON.into()
    }
}
