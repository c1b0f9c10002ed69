//! Products of vectors, matrices and their batches.

use crate::case::{Op, op};
use traxel::{DType, ProductOptions, Tensor, einsum};

fn wider(x: &Tensor) -> DType {
    if x.dtype().is_float() {
        DType::F32
    } else {
        DType::I32
    }
}

pub fn ops() -> Vec<Op> {
    vec![
        op("matmul", |[x, y]| x.matmul(y)),
        op("matmul_with", |[x, y]| {
            x.matmul_with(y, &ProductOptions::new().dtype(wider(x)))
        }),
        op("dot", |[x, y]| x.dot(y)),
        op("outer", |[x, y]| x.outer(y)),
        op("tensordot", |[x, y]| x.tensordot(y, [-1, 1], [0, -1])),
        op("tensordot/no axes", |[x, y]| x.tensordot(y, [0; 0], [0; 0])),
        op("einsum", |[q, k]| einsum("bqd,bkd->bqk", [q, k])),
        op("einsum/implicit", |[x, y]| einsum("kj,ji", [x, y])),
        op("einsum/ellipsis", |[x, y]| {
            einsum("...ij,...j->...i", [x, y])
        }),
        op("einsum/one", |[x]| {
            ["ii", "ii->i", "ij->j", "ij->ji"].map(|s| einsum(s, [x]))
        }),
        op("einsum/three", |[x, w, y]| {
            einsum("i, ij, kj -> k", [x, w, y])
        }),
    ]
}
