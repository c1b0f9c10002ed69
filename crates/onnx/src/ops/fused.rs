//! ONNX Runtime's fused ops, other than attention. Each is written as the ops that it stands for.

use super::convolution::conv;
use super::elementwise::{activation, swish};
use super::indexing::gather;
use super::norms::{over_rms, standardise};
use super::products::{factor, gemm, scaled};
use super::{Op, op, several, unary};
use crate::call::Call;
use traxel_base::{DType, Result};
use traxel_tracer::{Tensor, nn};

pub fn ops() -> Vec<Op> {
    vec![
        unary("com.microsoft.Gelu(x)", nn::gelu_exact),
        op("com.microsoft.BiasGelu(x, bias)", |n| {
            Ok(nn::gelu_exact(&(n.input(0)? + n.input(1)?)))
        }),
        op("com.microsoft.FastGelu(x, bias)", |n| {
            Ok(nn::gelu(&n.plus(n.input(0)?.clone(), 1)?))
        }),
        op("com.microsoft.QuickGelu(x; alpha)", |n| {
            Ok(swish(n.input(0)?, n.float_or("alpha", 1.702)?))
        }),
        op(
            "com.microsoft.FusedMatMul(a, b; alpha, transA, transB, transBatchA, transBatchB)",
            fused_matmul,
        ),
        op(
            "com.microsoft.FusedGemm(a, b, c; alpha, beta, transA, transB, activation, \
             activation_alpha, activation_beta)",
            |n| {
                let alpha = n.float("activation_alpha")?;
                activate(n, &gemm(n)?, alpha, n.float("activation_beta")?)
            },
        ),
        op(
            "com.microsoft.FusedConv(x, w, bias, residual; auto_pad, dilations, group, \
             kernel_shape, pads, strides, activation, activation_params)",
            fused_conv,
        ),
        several(
            "com.microsoft.SkipLayerNormalization(x, skip, scale, offset, bias; epsilon)",
            skip_layer_norm,
        ),
        several(
            "com.microsoft.SkipSimplifiedLayerNormalization(x, skip, scale, bias; epsilon)",
            skip_rms_norm,
        ),
        several(
            "com.microsoft.EmbedLayerNormalization(tokens, segments, token_table, position_table, \
             segment_table, scale, offset, mask, positions; epsilon, mask_index_type)",
            embed_layer_norm,
        ),
    ]
}

fn activate(n: &Call, x: &Tensor, alpha: Option<f64>, beta: Option<f64>) -> Result<Tensor> {
    let name = n.texts("activation")?.and_then(<[String]>::first);
    name.map_or(Ok(x.clone()), |name| activation(name, x, alpha, beta))
}

fn fused_conv(n: &Call) -> Result<Tensor> {
    let params = n.floats("activation_params")?.unwrap_or(&[]);
    let param = |index: usize| params.get(index).map(|&it| it.into());
    activate(n, &n.plus(conv(n)?, 3)?, param(0), param(1))
}

fn fused_matmul(n: &Call) -> Result<Tensor> {
    let operand = |position, swaps: &str, moves: &str| {
        if !n.flag(moves)? {
            return factor(n, position, swaps);
        }
        // The first axis is that of the rows, and the batch comes after it.
        let x = n.input(position)?.move_axis(0, -2);
        Ok(if n.flag(swaps)? {
            x.swap_axes(-1, -2)
        } else {
            x
        })
    };
    let a = operand(0, "transA", "transBatchA")?;
    let b = operand(1, "transB", "transBatchB")?;
    Ok(scaled(a.matmul(&b), n.float_or("alpha", 1.0)?))
}

fn epsilon(n: &Call) -> Result<f64> {
    n.float_or("epsilon", 1e-12)
}

/// The norm along the last axis, with the scale at this position and any offset after it. Then the
/// mean, and the inverse of the deviation.
fn layer_norm(n: &Call, x: &Tensor, scale: usize) -> Result<Vec<Tensor>> {
    let standard = standardise(x, &[x.rank().saturating_sub(1)], epsilon(n)?);
    let y = n.plus(standard.values * n.input(scale)?, scale + 1)?;
    let inverse_deviation = (standard.variance + epsilon(n)?).rsqrt();
    Ok(vec![y.cast(x.dtype()), standard.mean, inverse_deviation])
}

fn skip_layer_norm(n: &Call) -> Result<Vec<Tensor>> {
    let sum = n.plus(n.input(0)? + n.input(1)?, 4)?;
    Ok([layer_norm(n, &sum, 2)?, vec![sum]].concat())
}

fn skip_rms_norm(n: &Call) -> Result<Vec<Tensor>> {
    let sum = n.plus(n.input(0)? + n.input(1)?, 3)?;
    let y = over_rms(&sum, &[sum.rank().saturating_sub(1)], epsilon(n)?) * n.input(2)?;
    let squares = sum.cast(DType::F32).square().mean(traxel_tracer::Keep(-1));
    let inverse_rms = (squares + epsilon(n)?).rsqrt();
    Ok(vec![y, inverse_rms.zeros_like(), inverse_rms, sum])
}

fn embed_layer_norm(n: &Call) -> Result<Vec<Tensor>> {
    let tokens = n.input(0)?;
    let [batch, length] = tokens.dims();
    let in_order = Tensor::arange(length);
    let positions = n.optional(8)?.unwrap_or(&in_order);
    let mut sum = gather(n.input(2)?, tokens, 0)? + gather(n.input(3)?, positions, 0)?;
    if let Some(segments) = n.optional(1)? {
        sum += gather(n.input(4)?, segments, 0)?;
    }
    let lengths = match n.optional(7)? {
        Some(mask) => mask.equal(1).sum(1),
        None => Tensor::zeros([batch], DType::I32),
    };
    Ok(vec![layer_norm(n, &sum, 5)?.remove(0), lengths, sum])
}
