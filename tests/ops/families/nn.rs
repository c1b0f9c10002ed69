//! Activations, softmax, convolutions and pools.

use crate::case::{Op, op};
use traxel::layers::{AttentionOptions, attention, attention_with};
use traxel::nn::GridPadding::{Border, Reflection};
use traxel::nn::Interpolation::{Cubic, Nearest};
use traxel::nn::Padding::{Explicit, Same};
use traxel::nn::*;
use traxel::{DType, Tensor};

pub fn ops() -> Vec<Op> {
    vec![
        op("nn::relu", |[x]| relu(x)),
        op("nn::relu6", |[x]| relu6(x)),
        op("nn::hard_tanh", |[x]| hard_tanh(x)),
        op("nn::sigmoid", |[x]| sigmoid(x)),
        op("nn::log_sigmoid", |[x]| log_sigmoid(x)),
        op("nn::softplus", |[x]| softplus(x)),
        op("nn::soft_sign", |[x]| soft_sign(x)),
        op("nn::selu", |[x]| selu(x)),
        op("nn::hard_sigmoid", |[x]| hard_sigmoid(x)),
        op("nn::silu", |[x]| silu(x)),
        op("nn::mish", |[x]| mish(x)),
        op("nn::gelu", |[x]| gelu(x)),
        op("nn::hard_silu", |[x]| hard_silu(x)),
        op("nn::gelu_exact", |[x]| gelu_exact(x)),
        op("nn::leaky_relu", |[x]| leaky_relu(x, 0.2)),
        op("nn::elu", |[x]| elu(x, 0.7)),
        op("nn::celu", |[x]| celu(x, 0.7)),
        op("nn::glu", |[x]| glu(x, -1)),
        op("nn::softmax", |[x]| softmax(x, -1)),
        op("nn::softmax/axes", |[x]| softmax(x, [0, -1])),
        op("nn::log_softmax", |[x]| log_softmax(x, -1)),
        op("nn::log_softmax/all", |[x]| log_softmax(x, ..)),
        op("nn::one_hot", |[x]| one_hot(x, 4, DType::F32)),
        op("nn::one_hot/many", |[x]| {
            one_hot(x, 300, DType::Bool).sum(-1)
        }),
        op("nn::conv", |[x, k]| {
            conv(x, k, &ConvOptions::new().padding(Same))
        }),
        op("nn::conv/valid", |[x, k]| conv(x, k, &ConvOptions::new())),
        op("nn::conv/3x3", |[x, k]| {
            conv(x, k, &ConvOptions::new().padding(Same))
        }),
        op("nn::conv, strided", |[x, k]| {
            conv(x, k, &ConvOptions::new().stride([2, 3]).padding(Same))
        }),
        op("nn::conv, strided/padded", |[x, k]| {
            conv(
                x,
                k,
                &ConvOptions::new().stride(3).padding(Explicit(vec![(4, 1)])),
            )
        }),
        op("nn::conv, dilated", |[x, k]| {
            conv(x, k, &ConvOptions::new().dilation(2).padding(Same))
        }),
        op("nn::conv, dilated/input", |[x, k]| {
            conv(
                x,
                k,
                &ConvOptions::new()
                    .input_dilation(3)
                    .dilation(2)
                    .stride(2)
                    .padding(Explicit(vec![(1, 2)])),
            )
        }),
        op("nn::conv, grouped", |[x, k]| {
            conv(x, k, &ConvOptions::new().groups(2))
        }),
        op("nn::conv, NCHW", |[x, k]| {
            conv(
                x,
                k,
                &ConvOptions::new()
                    .layout("NCHW", "OIHW", "NCHW")
                    .stride([2, 1]),
            )
        }),
        op("nn::conv, NCHW/scrambled", |[x, k]| {
            conv(
                x,
                k,
                &ConvOptions::new()
                    .layout("HCNW", "WOIH", "CWHN")
                    .stride([2, 1]),
            )
        }),
        op("nn::conv_transpose", |[x, k]| {
            conv_transpose(x, k, &ConvOptions::new().stride(2).padding(Same))
        }),
        op("nn::conv_transpose/valid", |[x, k]| {
            conv_transpose(x, k, &ConvOptions::new().stride([1, 3]))
        }),
        op("nn::conv_transpose/dilated", |[x, k]| {
            conv_transpose(
                x,
                k,
                &ConvOptions::new().stride(2).dilation(2).padding(Same),
            )
        }),
        op("nn::conv_transpose/cut", |[x, k]| {
            conv_transpose(
                x,
                k,
                &ConvOptions::new().stride(2).padding(Explicit(vec![(1, 4)])),
            )
        }),
        op("nn::conv_transpose/as PyTorch", |[x, k]| {
            conv_transpose(
                x,
                k,
                &ConvOptions::new()
                    .stride(2)
                    .layout("NCHW", "OIHW", "NCHW")
                    .transpose_kernel(true),
            )
        }),
        op("nn::conv_transpose/grouped", |[x, k]| {
            conv_transpose(
                x,
                k,
                &ConvOptions::new()
                    .stride(2)
                    .padding(Same)
                    .groups(2)
                    .transpose_kernel(true),
            )
        }),
        op("nn::max_pool", |[x]| max_pool(x, &PoolOptions::new([2, 2]))),
        op("nn::max_pool/nan", |[x]| {
            max_pool(x, &PoolOptions::new([2]))
        }),
        op("nn::max_pool/overlapping", |[x]| {
            max_pool(x, &PoolOptions::new([3, 3]).stride(2).padding(Same))
        }),
        op("nn::max_pool/dilated", |[x]| {
            max_pool(x, &PoolOptions::new([2]).stride(1).dilation(3))
        }),
        op("nn::max_pool/NCHW", |[x]| {
            max_pool(x, &PoolOptions::new([2, 1]).layout("NCHW"))
        }),
        op("nn::max_pool/no batch", |[x]| {
            max_pool(x, &PoolOptions::new([2]).padding(Explicit(vec![(1, 0)])))
        }),
        op("nn::avg_pool", |[x]| avg_pool(x, &PoolOptions::new([2, 2]))),
        op("nn::avg_pool/padded", |[x]| {
            avg_pool(x, &PoolOptions::new([3]).stride(2).padding(Same))
        }),
        op("nn::avg_pool/inside", |[x]| {
            avg_pool(
                x,
                &PoolOptions::new([3, 2])
                    .stride(1)
                    .padding(Same)
                    .count_padding(false),
            )
        }),
        op("nn::avg_pool/dilated", |[x]| {
            avg_pool(x, &PoolOptions::new([2]).dilation(3))
        }),
        op("nn::attention", |[q, k, v]| attention(q, k, v, None)),
        op("nn::attention/causal", |[q, k, v]| {
            let causal = Tensor::ones([8, 8], DType::Bool).tril(0);
            attention(q, k, v, Some(&causal))
        }),
        op("nn::attention_with", |[q, k, v, bias]| {
            let options = AttentionOptions::new().scale(0.8).soft_cap(1.5).bias(bias);
            attention_with(q, k, v, &options)
        }),
        op("nn::ragged_matmul", |[x, weights, sizes]| {
            ragged_matmul(x, weights, sizes)
        }),
        op("nn::resize", |[x]| {
            resize(x, [1, 5, 3], &ResizeOptions::new())
        }),
        op("nn::resize/nearest", |[x]| {
            resize(x, [6, 3], &ResizeOptions::new().interpolation(Nearest))
        }),
        op("nn::resize/antialiased", |[x]| {
            resize(x, [2, 7], &ResizeOptions::new().antialias(true))
        }),
        op("nn::resize/cubic", |[x]| {
            let options = ResizeOptions::new().antialias(true).interpolation(Cubic);
            resize(x, [2, 7], &options)
        }),
        op("nn::resize/corners", |[x]| {
            resize(x, [4], &ResizeOptions::new().align_corners(true))
        }),
        op("nn::grid_sample", |[x, grid]| {
            grid_sample(x, grid, &GridSampleOptions::new())
        }),
        op("nn::grid_sample/border", |[x, grid]| {
            grid_sample(x, grid, &GridSampleOptions::new().padding(Border))
        }),
        op("nn::grid_sample/reflection", |[x, grid]| {
            grid_sample(x, grid, &GridSampleOptions::new().padding(Reflection))
        }),
        op("nn::grid_sample/nearest", |[x, grid]| {
            grid_sample(x, grid, &GridSampleOptions::new().interpolation(Nearest))
        }),
    ]
}
