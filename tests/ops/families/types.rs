//! Promotion, casts, and tensors made from a shape.

use crate::case::{Op, op};
use traxel::DType::*;
use traxel::DType::{self};
use traxel::Tensor;
use traxel::ops::promote_types;

pub fn ops() -> Vec<Op> {
    vec![
        op("cast", |[x]| [F16, I32, Bool].map(|dtype| x.cast(dtype))),
        op("cast/all", |[x]| each_type(x)),
        op("cast/promote_types", |[]| {
            pairs(|a, b| Tensor::new::<f32>(&[], [0]).cast(promote_types(a, b)))
        }),
        op("cast/promotion", |[]| {
            pairs(|a, b| Tensor::zeros([0], a) * Tensor::zeros([0], b))
        }),
        op("cast/weak scalars", |[x]| (x + 1, x * 0.1, x + true)),
        op("cast/weak int64", |[x]| x + (1i64 << 40)),
        op("cast/stays weak", |[x]| {
            (
                Tensor::from(2.0).exp() * x,
                (Tensor::from(2) + 1) * x,
                Tensor::from(3).broadcast_to([5]) + x,
            )
        }),
        op("cast/no longer weak", |[x]| {
            (Tensor::from(2.0).cast(F32) * x, Tensor::scalar(2i32) * x)
        }),
        op("cast/64 bits to floats", |[x]| {
            (x.sqrt(), x / 2, x.mean(..))
        }),
        op("bitcast", |[x]| x.bitcast(U32)),
        op("bitcast/16 bits", |[x]| x.bitcast(Bf16)),
        op("stop_gradient", |[x]| x * x.stop_gradient()),
        op("zeros", |[]| {
            (Tensor::zeros([2, 3], F32), Tensor::zeros([], Bool))
        }),
        op("ones", |[]| {
            (Tensor::ones([2], U8), Tensor::ones([0, 2], F16))
        }),
        op("full", |[x]| Tensor::full([2, 5], x, F32)),
        op("full/scalar", |[]| Tensor::full([2], 2.7, I8)),
        op("zeros_like", |[x]| x.zeros_like()),
        op("zeros_as", |[x]| x.zeros_as(DType::F16)),
        op("ones_like", |[x]| x.ones_like()),
        op("full_like", |[x, y]| x.full_like(y)),
        op("arange", |[]| [4, 1, 0].map(Tensor::arange)),
        op("iota", |[]| Tensor::iota([2, 3, 2], -2, F16)),
    ]
}

fn each_type(x: &Tensor) -> Vec<Tensor> {
    DType::ALL.iter().map(|&dtype| x.cast(dtype)).collect()
}

fn pairs(f: fn(DType, DType) -> Tensor) -> Vec<Tensor> {
    DType::ALL
        .iter()
        .flat_map(|&a| DType::ALL.iter().map(move |&b| f(a, b)))
        .collect()
}
