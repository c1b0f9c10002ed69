//! Row-major indexing, so that every op can be written as a formula over indices.

use crate::{Dims, Literal, Scalar, Type};

/// Every index into `shape`, in row-major order.
pub(super) fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> + '_ {
    (0..shape.iter().product()).map(move |mut position: usize| {
        let mut index = vec![0; shape.len()];
        for axis in (0..shape.len()).rev() {
            index[axis] = position % shape[axis];
            position /= shape[axis];
        }
        index
    })
}

/// The row-major position of `index` in `shape`.
pub(super) fn position(shape: &[usize], index: &[usize]) -> usize {
    index
        .iter()
        .zip(shape)
        .fold(0, |position, (i, size)| position * size + i)
}

/// The entries of `values` at `axes`.
pub(super) fn pick(values: &[usize], axes: &[usize]) -> Dims {
    axes.iter().map(|&axis| values[axis]).collect()
}

/// The index whose entries at `axes`, which name every axis once, are `values`.
pub(super) fn place(values: &[usize], axes: &[usize]) -> Vec<usize> {
    let mut index = vec![0; axes.len()];
    for (&axis, &value) in axes.iter().zip(values) {
        index[axis] = value;
    }
    index
}

pub(super) fn element(x: &Literal, index: &[usize]) -> Scalar {
    x.get(position(&x.ty().shape, index))
}

/// An element as bytes, which keep a NaN's payload.
pub(super) fn element_bytes<'a>(x: &'a Literal, index: &[usize]) -> &'a [u8] {
    let size = x.ty().dtype.size();
    &x.bytes()[position(&x.ty().shape, index) * size..][..size]
}

/// The array whose element at each index has the bytes that `source` gives.
pub(super) fn assemble<'a>(ty: &Type, mut source: impl FnMut(Vec<usize>) -> &'a [u8]) -> Literal {
    let mut bytes = Vec::new();
    for index in indices(&ty.shape) {
        bytes.extend_from_slice(source(index));
    }
    Literal::from_bytes(ty.clone(), bytes)
}

/// `x[i]`.
pub(super) fn row(x: &Literal, i: usize) -> Literal {
    let size = x.bytes().len() / x.ty().shape[0];
    Literal::from_bytes(x.ty().without_axis(0), &x.bytes()[i * size..][..size])
}

/// The array of `ty` with these rows.
pub(super) fn stack(rows: &[Literal], ty: &Type) -> Literal {
    Literal::from_bytes(
        ty.clone(),
        rows.iter().map(Literal::bytes).collect::<Vec<_>>().concat(),
    )
}
