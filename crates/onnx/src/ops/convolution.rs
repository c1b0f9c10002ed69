//! Convolutions. ONNX has the channels first, and traxel's have them last.

use super::layout::product;
use super::windows::{Windows, auto_pad, per_axis, per_channel};
use super::{Op, op, several};
use crate::call::{Call, positive, refuse, size, sizes, widely};
use traxel_base::Result;
use traxel_tracer::nn::{self, ConvOptions, Padding};
use traxel_tracer::{Tensor, concatenate};

pub fn ops() -> Vec<Op> {
    vec![
        op(
            "Conv(x, w, bias; auto_pad, dilations, group, kernel_shape, pads, strides)",
            conv,
        ),
        op(
            "ConvTranspose(x, w, bias; auto_pad, dilations, group, kernel_shape, pads, strides, \
             output_padding, output_shape)",
            conv_transpose,
        ),
        op(
            "Col2Im(x, #image_shape, #block_shape; dilations, pads, strides)",
            columns_to_image,
        ),
        several(
            "CausalConvWithState(x, w, bias, state; activation, dilation)",
            causal,
        ),
    ]
}

/// A kernel of `[out, in, window...]` as `[window..., in, out]`.
fn window_first(kernel: &Tensor) -> Tensor {
    kernel.transpose(Vec::from_iter((2..kernel.rank()).chain([1, 0])))
}

fn options(n: &Call, windows: &Windows) -> Result<ConvOptions> {
    Ok(ConvOptions::new()
        .stride(&windows.strides[..])
        .dilation(&windows.dilations[..])
        .padding(windows.padding())
        .groups(positive(n.int_or("group", 1)?)?))
}

/// The node's convolution of these operands, with no bias.
pub fn convolve(n: &Call, x: &Tensor, kernel: &Tensor) -> Result<Tensor> {
    let ([_, _, image @ ..], [_, _, window @ ..]) = (&x.shape()[..], &kernel.shape()[..]) else {
        return refuse("a convolution's operands have too few axes");
    };
    let options = options(n, &Windows::over(n, window, image)?)?;
    let y = nn::conv(&x.move_axis(1, -1), &window_first(kernel), &options);
    Ok(y.move_axis(-1, 1))
}

fn plus_bias(n: &Call, y: Tensor) -> Result<Tensor> {
    Ok(match n.optional(2)? {
        Some(bias) => &y + per_channel(bias, y.rank()),
        None => y,
    })
}

pub fn conv(n: &Call) -> Result<Tensor> {
    plus_bias(n, convolve(n, n.input(0)?, n.input(1)?)?)
}

fn conv_transpose(n: &Call) -> Result<Tensor> {
    let x = n.ranked(0, 3)?;
    let kernel = n.ranked(1, x.rank())?;
    let image = &x.shape()[2..];
    let mut windows = Windows::explicit(n, &kernel.shape()[2..])?;
    let extra = per_axis(n, "output_padding", image.len(), 0)?;
    let wanted = n.ints("output_shape")?.filter(|it| it.len() >= image.len());
    let wanted = wanted.map(|it| sizes(&it[it.len() - image.len()..]));
    let wanted = wanted.transpose()?;
    let mode = auto_pad(n)?;

    // What is cut from each end of the whole result. Zeros are added where that is negative.
    let mut zeros = vec![(0, 0); x.rank()];
    for (axis, &length) in image.iter().enumerate() {
        let stride = windows.strides[axis];
        let whole = positive(length as i64)? * stride - stride + windows.span(axis) + extra[axis];
        let same = mode.starts_with("SAME").then_some(length * stride);
        let (before, after) = match wanted.as_ref().map(|it| it[axis]).or(same) {
            None => (windows.pads[axis].0 as i64, windows.pads[axis].1 as i64),
            Some(wanted) => match whole as i64 - wanted as i64 {
                total if mode == "SAME_UPPER" || total < 0 => (total / 2, total - total / 2),
                total => (total - total / 2, total / 2),
            },
        };
        let after = after - extra[axis] as i64;
        windows.pads[axis] = (size(before.max(0))?, size(after.max(0))?);
        zeros[axis + 2] = (size(-before.min(0))?, size(-after.min(0))?);
    }
    let options = options(n, &windows)?.transpose_kernel(true);
    let y = nn::conv_transpose(&x.move_axis(1, -1), &window_first(kernel), &options);
    plus_bias(n, y.move_axis(-1, 1).pad(zeros, 0))
}

fn columns_to_image(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let [batch, rows, count] = x.dims();
    let image = sizes(&n.known(1)?)?;
    let windows = Windows::over(n, &sizes(&n.known(2)?)?, &image)?;
    let block = product(&windows.sizes);
    let channels = rows / block;
    let positions = windows.positions(&image).reshape([count, block]).t();
    // Position -1, of the padding, is one more element that is then left out.
    let sums = Tensor::zeros(
        [batch, channels, product(&image).saturating_add(1)],
        x.dtype(),
    );
    let blocks = x.reshape([batch, channels, block, count]);
    let sums = sums.at((.., .., positions)).add(blocks).slice(2, ..-1);
    Ok(sums.reshape([&[batch, channels], &image[..]].concat()))
}

fn causal(n: &Call) -> Result<Vec<Tensor>> {
    let x = n.input(0)?;
    let kernel = n.input(1)?;
    let [batch, channels, length] = x.dims();
    let dilation = positive(n.int_or("dilation", 1)?)?;
    let history = (positive(kernel.dim(2) as i64)? - 1) * dilation;
    let before = match n.optional(3)? {
        Some(state) => state.clone(),
        None => Tensor::zeros([batch, channels, history], x.dtype()),
    };
    let joined = concatenate([&before, x], 2);
    let options = ConvOptions::new()
        .dilation(dilation)
        .padding(Padding::Valid)
        .groups(channels);
    let y = nn::conv(&joined.move_axis(1, -1), &window_first(kernel), &options);
    let mut y = plus_bias(n, y.move_axis(-1, 1))?;
    if n.choice("activation", &["none", "silu", "swish"])? != "none" {
        y = widely(&y, nn::silu);
    }
    Ok(vec![y, joined.slice(2, length..)])
}
