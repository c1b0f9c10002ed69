//! Ops on quantised integers. Their products are exact, and are computed in `f64`.

use super::convolution::convolve;
use super::windows::per_channel;
use super::{Op, op, several};
use crate::call::{Call, refuse, size};
use traxel_base::{DType, Result};
use traxel_tracer::Tensor;

pub fn ops() -> Vec<Op> {
    vec![
        op(
            "QuantizeLinear(x, =scale, zero; axis, block_size, output_dtype, precision, saturate)",
            quantize_linear,
        ),
        op(
            "DequantizeLinear(x, =scale, zero; axis, block_size, output_dtype)",
            dequantize_linear,
        ),
        several("DynamicQuantizeLinear(x)", |n| {
            Ok(quantise_by_range(n.input(0)?).into())
        }),
        op("MatMulInteger(a, b, a_zero, b_zero)", |n| {
            Ok(product(n, [0, 2], [1, 3])?.cast(DType::I32))
        }),
        op(
            "QLinearMatMul(a, =a_scale, a_zero, b, =b_scale, b_zero, =y_scale, y_zero)",
            |n| {
                let scale = per_row(n.input(1)?) * n.input(4)?;
                requantise(n, &product(n, [0, 2], [3, 5])?, &scale)
            },
        ),
        op(
            "ConvInteger(x, w, x_zero, w_zero; auto_pad, dilations, group, kernel_shape, pads, \
             strides)",
            |n| Ok(convolution(n, [0, 2], [1, 3])?.cast(DType::I32)),
        ),
        op(
            "QLinearConv(x, =x_scale, x_zero, w, =w_scale, w_zero, =y_scale, y_zero, bias; \
             auto_pad, dilations, group, kernel_shape, pads, strides)",
            linear_convolution,
        ),
        op(
            "com.microsoft.MatMulIntegerToFloat(a, b, =a_scale, =b_scale, a_zero, b_zero, bias)",
            |n| {
                let scale = per_row(n.input(2)?) * n.input(3)?;
                n.plus(product(n, [0, 4], [1, 5])?.cast(scale.dtype()) * scale, 6)
            },
        ),
        op(
            "com.microsoft.DynamicQuantizeMatMul(a, b, =b_scale, b_zero, bias)",
            dynamic_product,
        ),
        op(
            "com.microsoft.MatMulNBits(a, b, =scales, zeros, groups, bias; K, N, bits, block_size, \
             accuracy_level)",
            blocked_product,
        ),
    ]
}

/// A scale or a zero point, which is for all of `x`, for each index along an axis, or for blocks.
fn spread(n: &Call, position: usize) -> Result<Option<Tensor>> {
    let x = n.input(0)?;
    let Some(given) = n.optional(position)? else {
        return Ok(None);
    };
    if given.size() == 1 {
        return Ok(Some(given.reshape([0usize; 0])));
    }
    let axis = n.axis(1, x.rank())?;
    let along = axis as isize;
    Ok(Some(match size(n.int_or("block_size", 0)?)? {
        0 => per_channel(given, x.rank() - axis + 1),
        block => given.repeat(block, along).slice(along, ..x.shape()[axis]),
    }))
}

/// Whole floats, as the nearest that an integer type has.
fn saturated(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if !dtype.is_integer() {
        return refuse(format!("cannot quantise to {dtype}"));
    }
    Ok(x.cast(dtype))
}

fn quantize_linear(n: &Call) -> Result<Tensor> {
    let scale = crate::call::required(spread(n, 1)?, "y_scale")?;
    let zero = spread(n, 2)?;
    let given = n.dtype("output_dtype")?;
    let dtype = zero.as_ref().map(Tensor::dtype).or(given);
    let precision = n.dtype("precision")?.unwrap_or(scale.dtype());
    let steps = n.input(0)?.cast(precision) / scale.cast(precision);
    let whole = steps.cast(precision.widened()).round() + zero.unwrap_or(0.into());
    saturated(&whole, dtype.unwrap_or(DType::U8))
}

fn dequantize_linear(n: &Call) -> Result<Tensor> {
    let scale = crate::call::required(spread(n, 1)?, "x_scale")?;
    let steps = n.input(0)?.cast(DType::F32) - spread(n, 2)?.unwrap_or(0.into());
    let dtype = n.dtype("output_dtype")?.unwrap_or(scale.dtype());
    Ok((steps * scale).cast(dtype))
}

/// Bytes that span the range of `x` and 0, with their scale and their zero point.
fn quantise_by_range(x: &Tensor) -> [Tensor; 3] {
    let low = x.min(..).minimum(0);
    let span = x.max(..).maximum(0) - &low;
    let scale = span.equal(0).select(1, span / 255);
    let zero = (-low / &scale).round().cast(DType::U8);
    let bytes = ((x / &scale).round() + &zero).cast(DType::U8);
    [bytes, scale, zero]
}

fn per_row(x: &Tensor) -> Tensor {
    match x.rank() == 1 && x.size() > 1 {
        true => x.expand_dims(-1),
        false => x.clone(),
    }
}

/// An operand less its zero point, by the positions of the two. `shaped` makes that broadcast.
fn centred(n: &Call, [x, zero]: [usize; 2], shaped: impl Fn(&Tensor) -> Tensor) -> Result<Tensor> {
    let zero = n.optional(zero)?.map_or(0.into(), shaped);
    Ok(n.input(x)?.cast(DType::F64) - zero)
}

fn product(n: &Call, a: [usize; 2], b: [usize; 2]) -> Result<Tensor> {
    Ok(centred(n, a, per_row)?.matmul(&centred(n, b, Tensor::clone)?))
}

fn convolution(n: &Call, x: [usize; 2], kernel: [usize; 2]) -> Result<Tensor> {
    let rank = n.input(kernel[0])?.rank();
    let kernel = centred(n, kernel, |zero| per_channel(zero, rank + 1))?;
    convolve(n, &centred(n, x, Tensor::clone)?, &kernel)
}

/// Sums in units of `scale`, as the integers that the node's inputs 7 and 8 describe.
fn requantise(n: &Call, sums: &Tensor, scale: &Tensor) -> Result<Tensor> {
    let zero = n.input(7)?;
    let steps = sums * (scale / n.input(6)?);
    saturated(&(steps.round() + zero), zero.dtype())
}

fn linear_convolution(n: &Call) -> Result<Tensor> {
    let rank = n.input(0)?.rank();
    let mut sums = convolution(n, [0, 2], [3, 5])?;
    if let Some(bias) = n.optional(8)? {
        sums += per_channel(bias, rank);
    }
    requantise(n, &sums, &(n.input(1)? * per_channel(n.input(4)?, rank)))
}

fn dynamic_product(n: &Call) -> Result<Tensor> {
    let [bytes, scale, zero] = quantise_by_range(n.input(0)?);
    let sums = (bytes.cast(DType::F64) - zero).matmul(&centred(n, [1, 3], Tensor::clone)?);
    n.plus(sums.cast(scale.dtype()) * (scale * n.input(2)?), 4)
}

/// The rows of `packed` with a byte for each code. A byte's first code is in its low bits.
fn codes(packed: &Tensor, rows: usize, bits: usize) -> Tensor {
    let shifts = Tensor::iota([8 / bits], 0, DType::U8) * bits;
    let shifted = packed.reshape((rows, -1, 1)) >> shifts;
    (shifted & ((1usize << bits) - 1)).flatten(1)
}

fn blocked_product(n: &Call) -> Result<Tensor> {
    let a = n.input(0)?;
    let rows = n.count("N")?;
    let block = n.count("block_size")?;
    let blocks = n.count("K")?.div_ceil(block);
    let bits = size(n.int_or("bits", 4)?)?;
    if ![2, 4, 8].contains(&bits) || n.optional(4)?.is_some() {
        return refuse("traxel takes codes of 2, 4 or 8 bits, in groups that are in order");
    }
    let per_block = |x: &Tensor| x.reshape([rows, blocks, 1]).cast(a.dtype());
    let zeros = match n.optional(3)? {
        None => Tensor::from(1usize << (bits - 1)),
        Some(zeros) if zeros.dtype().is_float() => per_block(zeros),
        Some(packed) => per_block(&codes(packed, rows, bits).slice(1, ..blocks)),
    };
    let steps = codes(n.input(1)?, rows, bits).reshape([rows, blocks, block]);
    let weights = (steps.cast(a.dtype()) - zeros) * per_block(n.input(2)?);
    let weights = weights.flatten(1).slice(1, ..n.count("K")?);
    n.plus(a.matmul(&weights.t()), 5)
}
