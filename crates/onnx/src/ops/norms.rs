//! Normalisations. Their statistics have at least 32 bits.

use super::windows::per_channel;
use super::{Op, op, several};
use crate::call::{Call, axes, widely};
use traxel_base::Result;
use traxel_tracer::nn::{self, Padding, PoolOptions};
use traxel_tracer::{Keep, Tensor};

pub fn ops() -> Vec<Op> {
    vec![
        several(
            "BatchNormalization(x, scale, bias, =mean, =variance; epsilon, momentum, \
             training_mode)",
            batch,
        ),
        op(
            "GroupNormalization(x, scale, bias; epsilon, num_groups, stash_type)",
            group,
        ),
        op("InstanceNormalization(x, scale, bias; epsilon)", instance),
        several(
            "LayerNormalization(x, scale, bias; axis, epsilon, stash_type)",
            layer,
        ),
        op("RMSNormalization(x, scale; axis, epsilon, stash_type)", rms),
        op(
            "SimplifiedLayerNormalization(x, scale; axis, epsilon, stash_type)",
            rms,
        ),
        op("LpNormalization(x; axis, p)", unit_length),
        op("LRN(x; alpha, beta, bias, size)", local_response),
        op("MeanVarianceNormalization(x; axes, epsilon)", mean_variance),
    ]
}

/// An array with zero mean and unit variance along some axes, in at least 32 bits.
pub struct Standardised {
    pub values: Tensor,
    pub mean: Tensor,
    pub variance: Tensor,
}

pub fn standardise(x: &Tensor, axes: &[usize], epsilon: f64) -> Standardised {
    let x = x.cast(x.dtype().widened());
    let mean = x.mean(Keep(axes));
    let centred = x - &mean;
    let variance = centred.square().mean(Keep(axes));
    Standardised {
        values: centred * (&variance + epsilon).rsqrt(),
        mean,
        variance,
    }
}

/// `x` over its root mean square along `axes`, in its own type.
pub fn over_rms(x: &Tensor, axes: &[usize], epsilon: f64) -> Tensor {
    widely(x, |x| x * (x.square().mean(Keep(axes)) + epsilon).rsqrt())
}

fn epsilon(n: &Call) -> Result<f64> {
    n.float_or("epsilon", 1e-5)
}

/// Scales and shifts each channel by the node's second and third inputs.
fn affine(n: &Call, values: &Tensor) -> Result<Tensor> {
    let scale = per_channel(n.input(1)?, values.rank());
    let bias = per_channel(n.input(2)?, values.rank());
    Ok((values * scale + bias).cast(n.input(0)?.dtype()))
}

fn batch(n: &Call) -> Result<Vec<Tensor>> {
    let x = n.input(0)?;
    let mean = n.input(3)?;
    let variance = n.input(4)?;
    // Before opset 14, a node that trains is known by its outputs.
    if !n.flag("training_mode")? && !n.wants(1) {
        let wide = variance.cast(variance.dtype().widened());
        let factor = per_channel(&(wide + epsilon(n)?).rsqrt(), x.rank());
        let values = (x.cast(x.dtype().widened()) - per_channel(mean, x.rank())) * factor;
        return Ok(vec![affine(n, &values)?]);
    }
    let others = Vec::from_iter((0..x.rank()).filter(|&axis| axis != 1));
    let batch = standardise(x, &others, epsilon(n)?);
    let momentum = n.float_or("momentum", 0.9)?;
    let running = |old: &Tensor, new: &Tensor| {
        (old * momentum + new.flatten(0) * (1.0 - momentum)).cast(old.dtype())
    };
    Ok(vec![
        affine(n, &batch.values)?,
        running(mean, &batch.mean),
        running(variance, &batch.variance),
    ])
}

fn group(n: &Call) -> Result<Tensor> {
    let x = n.ranked(0, 2)?;
    let groups = n.count("num_groups")?;
    let grouped = x.reshape((x.dim(0), groups, -1));
    let values = standardise(&grouped, &[2], epsilon(n)?).values;
    // Before opset 21, the scale and the bias can have one element for each group.
    if n.input(1)?.size() == groups {
        return Ok(affine(n, &values)?.reshape(x.shape()));
    }
    affine(n, &values.reshape(x.shape()))
}

fn instance(n: &Call) -> Result<Tensor> {
    let x = n.ranked(0, 2)?;
    let spatial = Vec::from_iter(2..x.rank());
    affine(n, &standardise(x, &spatial, epsilon(n)?).values)
}

fn trailing_axes(n: &Call) -> Result<Vec<usize>> {
    let rank = n.input(0)?.rank();
    Ok((n.axis(-1, rank)?..rank).collect())
}

fn layer(n: &Call) -> Result<Vec<Tensor>> {
    let x = n.input(0)?;
    let standard = standardise(x, &trailing_axes(n)?, epsilon(n)?);
    let y = n.plus(standard.values * n.input(1)?, 2)?.cast(x.dtype());
    let stash = n.dtype("stash_type")?.unwrap_or(traxel_base::DType::F32);
    let inverse_deviation = (standard.variance + epsilon(n)?).rsqrt();
    Ok(vec![
        y,
        standard.mean.cast(stash),
        inverse_deviation.cast(stash),
    ])
}

fn rms(n: &Call) -> Result<Tensor> {
    let scale = n.input(1)?;
    let values = over_rms(n.input(0)?, &trailing_axes(n)?, epsilon(n)?);
    Ok(values.cast(scale.dtype()) * scale)
}

fn unit_length(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let axis = Keep(n.axis(-1, x.rank())?);
    let is_sum = n.int_or("p", 2)? == 1;
    if !is_sum {
        n.only_default("p", 2)?;
    }
    Ok(widely(x, |x| {
        let length = if is_sum {
            x.abs().sum(axis)
        } else {
            x.norm(axis)
        };
        x / length.equal(0).select(1, &length)
    }))
}

fn local_response(n: &Call) -> Result<Tensor> {
    let size = n.count("size")?;
    let alpha = n.float_or("alpha", 1e-4)?;
    let beta = n.float_or("beta", 0.75)?;
    let bias = n.float_or("bias", 1.0)?;
    // A longer window has all the channels wherever it stands.
    let length = size.min(2 * n.input(0)?.dim(1) + 1);
    let window = PoolOptions::new([length]).stride(1).padding(Padding::Same);
    let alpha = alpha * length as f64 / size as f64;
    Ok(widely(n.input(0)?, |x| {
        let squares = x.square().move_axis(1, -1).expand_dims(-1);
        let means = nn::avg_pool(&squares, &window).squeeze(-1).move_axis(-1, 1);
        x / (means * alpha + bias).pow(beta)
    }))
}

fn mean_variance(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let mut axes = axes(n.ints("axes")?.unwrap_or(&[0, 2, 3]), x.rank())?;
    if axes.is_empty() {
        axes.extend(0..x.rank());
    }
    let epsilon = n.float_or("epsilon", 1e-9)?;
    let axes = Keep(&axes[..]);
    Ok(widely(x, |x| (x - x.mean(axes)) / (x.std(axes) + epsilon)))
}
