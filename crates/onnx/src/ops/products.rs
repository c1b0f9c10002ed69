//! Matrix products.

use super::indexing::gather;
use super::{Op, binary, op, unary};
use crate::call::{Call, required};
use traxel_base::Result;
use traxel_tracer::{Tensor, einsum, linalg, nn};

pub fn ops() -> Vec<Op> {
    vec![
        binary("MatMul(a, b)", nn::matmul_or_attention),
        op("Gemm(a, b, c; alpha, beta, transA, transB)", gemm),
        op("Einsum(x...; equation)", |n| {
            let equation = n.texts("equation")?.and_then(<[String]>::first);
            Ok(einsum(required(equation, "equation")?, n.tensors()?))
        }),
        op("GroupedMatMul(x, weights, groups, bias; transB)", grouped),
        unary("Det(x)", linalg::det),
    ]
}

/// An input, with its last two axes swapped if the attribute `flag` is set.
pub fn factor(n: &Call, position: usize, flag: &str) -> Result<Tensor> {
    let x = n.input(position)?;
    Ok(match n.flag(flag)? && x.rank() > 1 {
        true => x.swap_axes(-1, -2),
        false => x.clone(),
    })
}

/// `x` times a number, which leaves integers exact if it is 1.
pub fn scaled(x: Tensor, factor: f64) -> Tensor {
    if factor == 1.0 { x } else { x * factor }
}

pub fn gemm(n: &Call) -> Result<Tensor> {
    let product = factor(n, 0, "transA")?.matmul(&factor(n, 1, "transB")?);
    let mut y = scaled(product, n.float_or("alpha", 1.0)?);
    let beta = n.float_or("beta", 1.0)?;
    if let Some(c) = n.optional(2)?.filter(|_| beta != 0.0) {
        y += scaled(c.clone(), beta);
    }
    Ok(y.cast(n.input(0)?.dtype()))
}

/// Each row meets every group, and keeps the products that it chose. That stores no copy of the
/// weights for each row.
fn grouped(n: &Call) -> Result<Tensor> {
    let weights = factor(n, 1, "transB")?;
    let groups = super::indexing::inside(n.input(2)?, weights.dim(0))?;
    let all = einsum("mk,gkn->mgn", [n.input(0)?, &weights]);
    let chosen = all.take_along_axis(&groups.expand_dims(-1), 1);
    match n.optional(3)? {
        Some(bias) => Ok(chosen + gather(bias, &groups, 0)?),
        None => Ok(chosen),
    }
}
