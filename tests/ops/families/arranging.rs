//! Padding, repeating and splitting, and the parts of matrices.

use crate::case::{Op, op};
use traxel::DType::{Bool, F32, I32};
use traxel::Tensor;
use traxel::ops::PadMode;

const MODES: [PadMode; 4] = [
    PadMode::Edge,
    PadMode::Reflect,
    PadMode::Symmetric,
    PadMode::Wrap,
];

pub fn ops() -> Vec<Op> {
    vec![
        op("pad", |[x, value]| x.pad([(1, 0), (2, 3)], value)),
        op("pad/one pair", |[x]| x.pad([(0, 2)], 0)),
        op("pad_with", |[x]| {
            MODES.map(|mode| x.pad_with([(0, 2), (3, 1)], mode))
        }),
        op("pad_with/long", |[x]| {
            MODES.map(|mode| x.pad_with([(7, 12)], mode))
        }),
        op("tile", |[x]| (x.tile([2]), x.tile([2, 1, 3]))),
        op("repeat", |[x]| (x.repeat(3, -1), x.repeat(0, 0))),
        op("roll", |[x]| (x.roll(1, -1), x.roll(-7, 0))),
        op("roll/traced", |[x, n]| x.roll(n, 0)),
        op("split", |[x]| x.split::<2>(-1)),
        op("split_sizes", |[x]| x.split_sizes([1, 0, 3], -1)),
        op("unstack", |[x]| x.unstack(-1)),
        op("tril", |[x]| [0, 1, -9].map(|k| x.tril(k))),
        op("triu", |[x]| [0, -1, 9].map(|k| x.triu(k))),
        op("diagonal", |[x]| [0, 2, -1, 9].map(|k| x.diagonal(k))),
        op("trace", |[x]| x.trace()),
        op("diag", |[x]| x.diag()),
        op("eye", |[x]| {
            (
                x.matmul(&Tensor::eye(4, F32)),
                Tensor::eye(2, Bool),
                Tensor::eye(0, F32),
            )
        }),
        op("linspace", |[x]| x + Tensor::linspace(-1.0, 2.0, 5, F32)),
        op("linspace/short", |[]| {
            [0, 1, 2].map(|n| Tensor::linspace(3.0, 9.0, n, F32))
        }),
        op("linspace/integers", |[]| {
            Tensor::linspace(-3.0, 7.0, 5, I32)
        }),
    ]
}
