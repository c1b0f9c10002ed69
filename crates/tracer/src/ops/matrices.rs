//! Diagonals and triangles of the matrices in an array's last two axes.

use super::binary::select;
use super::create::iota;
use super::layout::{reshape, transpose};
use super::promote::{cast, constant};
use super::slice::slice;
use super::{Step, op, refuse};
use crate::{DType, Result, Tensor};
use traxel_ir::dims_except;

/// The last two axes' sizes.
fn matrix(x: &Tensor) -> Result<[usize; 2]> {
    match x.shape().last_chunk() {
        Some(&sizes) => Ok(sizes),
        None => refuse(
            format!("a tensor of rank {} holds no matrix", x.rank()),
            "give it at least two axes; `diag` makes a matrix of a vector",
        ),
    }
}

/// For each element of a matrix, the number of its diagonal: column minus row.
fn offsets(shape: [usize; 2]) -> Result<Tensor> {
    Ok(iota(&shape, 1)? - iota(&shape, 0)?)
}

/// An offset that no comparison with an `i32` wraps.
fn narrowed(offset: isize) -> i32 {
    offset.clamp(i32::MIN as isize, i32::MAX as isize) as i32
}

/// `x` where `mask` holds, and zeros elsewhere.
fn masked(x: &Tensor, mask: &Tensor) -> Result<Tensor> {
    mask.check()?;
    select(mask, x, &constant(0, x.dtype()))
}

/// A diagonal over two axes, as a new last axis. In the flattened matrix it is a strided slice.
pub(super) fn diagonal(x: &Tensor, axes: [usize; 2], offset: isize) -> Result<Tensor> {
    let [rows, columns] = axes.map(|axis| x.shape()[axis]);
    let others = dims_except(x.rank(), &axes);
    let x = transpose(x, &[&others[..], &axes].concat())?;
    let flat = reshape(
        &x,
        &[&x.shape()[..others.len()], &[rows * columns]].concat(),
    )?;
    let row = offset.min(0).unsigned_abs().min(rows);
    let column = (offset.max(0) as usize).min(columns);
    let start = row * columns + column;
    let length = (rows - row).min(columns - column);
    let step = columns + 1;
    slice(
        &flat,
        others.len(),
        Step(start..start + length * step, step as isize),
    )
}

fn last_diagonal(x: &Tensor, offset: isize) -> Result<Tensor> {
    matrix(x)?;
    diagonal(x, [x.rank() - 2, x.rank() - 1], offset)
}

impl Tensor {
    /// The identity matrix with `size` rows.
    #[track_caller]
    pub fn eye(size: usize, dtype: DType) -> Tensor {
        op("eye", &[], || cast(&offsets([size, size])?.equal(0), dtype))
    }

    /// The lower triangle: zeroes what is above a diagonal. `offset` 0 is the main diagonal, and
    /// positive offsets are above it.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// let x = Tensor::new(&[1, 2, 3, 4], [2, 2]);
    /// assert_eq!(x.tril(0).to_vec::<i32>()?, [1, 0, 3, 4]);
    /// assert_eq!(x.triu(1).to_vec::<i32>()?, [0, 2, 0, 0]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn tril(&self, offset: isize) -> Tensor {
        op("tril", &[self], || {
            masked(self, &offsets(matrix(self)?)?.less_equal(narrowed(offset)))
        })
    }

    /// The upper triangle: zeroes what is below a diagonal. `offset` 0 is the main diagonal, and
    /// positive offsets are above it.
    #[track_caller]
    pub fn triu(&self, offset: isize) -> Tensor {
        op("triu", &[self], || {
            masked(
                self,
                &offsets(matrix(self)?)?.greater_equal(narrowed(offset)),
            )
        })
    }

    /// A diagonal of the last two axes. `offset` 0 is the main one, and positive offsets are above
    /// it.
    #[track_caller]
    pub fn diagonal(&self, offset: isize) -> Tensor {
        op("diagonal", &[self], || last_diagonal(self, offset))
    }

    /// The sum of the main diagonal of the last two axes.
    #[track_caller]
    pub fn trace(&self) -> Tensor {
        op("trace", &[self], || Ok(last_diagonal(self, 0)?.sum(-1)))
    }

    /// The square matrix with this vector on its diagonal.
    #[track_caller]
    pub fn diag(&self) -> Tensor {
        op("diag", &[self], || match **self.shape() {
            [size] => masked(self, &offsets([size, size])?.equal(0)),
            _ => refuse(
                "expected a vector",
                "read a matrix's diagonal with `diagonal`",
            ),
        })
    }
}
