//! Pools, over `[batch, channels, spatial...]`.

use super::indexing::inside;
use super::layout::product;
use super::windows::Windows;
use super::{Op, op, several};
use crate::call::{Call, positive, refuse, required, sizes, widely};
use traxel_base::{DType, Error, Result};
use traxel_tracer::nn::{self, Padding, PoolOptions};
use traxel_tracer::{Keep, Tensor};

pub fn ops() -> Vec<Op> {
    vec![
        op(
            "AveragePool(x; auto_pad, ceil_mode, dilations, kernel_shape, pads, strides, \
             count_include_pad)",
            average,
        ),
        op(
            "LpPool(x; auto_pad, ceil_mode, dilations, kernel_shape, pads, strides, p)",
            norm,
        ),
        several(
            "MaxPool(x; auto_pad, ceil_mode, dilations, kernel_shape, pads, strides, \
             storage_order)",
            largest,
        ),
        op(
            "MaxUnpool(x, indices, #output_shape; kernel_shape, pads, strides)",
            unpool,
        ),
        op("GlobalAveragePool(x)", |n| {
            Ok(n.input(0)?.mean(spatial_axes(n)?))
        }),
        op("GlobalMaxPool(x)", |n| {
            Ok(n.input(0)?.max(spatial_axes(n)?))
        }),
        op("GlobalLpPool(x; p)", |n| {
            let axes = spatial_axes(n)?;
            p_norm(n, |powers| powers.sum(axes))
        }),
    ]
}

fn spatial_axes(n: &Call) -> Result<Keep<Vec<usize>>> {
    Ok(Keep((2..n.ranked(0, 2)?.rank()).collect()))
}

fn window(n: &Call) -> Result<Vec<usize>> {
    sizes(required(n.ints("kernel_shape")?, "kernel_shape")?)
}

struct Pool {
    /// Their padding includes what `ceil_mode` adds.
    windows: Windows,
    /// The padding that the model asked for.
    own_pads: Vec<(usize, usize)>,
}

impl Pool {
    fn of(n: &Call) -> Result<Pool> {
        let image = &n.ranked(0, 3)?.shape()[2..];
        let mut windows = Windows::over(n, &window(n)?, image)?;
        let own_pads = windows.pads.clone();
        let rounds_up = n.flag("ceil_mode")?;
        for (axis, &size) in image.iter().enumerate().filter(|_| rounds_up) {
            let (low, high) = own_pads[axis];
            let span = windows.span(axis);
            let room = (size + low + high).saturating_sub(span);
            let last_start = room.next_multiple_of(windows.strides[axis]);
            // No window starts in the padding after the image.
            if last_start < size + low {
                windows.pads[axis].1 = high.max((last_start + span).saturating_sub(size + low));
            }
        }
        Ok(Pool { windows, own_pads })
    }

    fn apply(&self, pool: fn(&Tensor, &PoolOptions) -> Tensor, x: &Tensor) -> Tensor {
        let options = self.options().padding(self.windows.padding());
        pool(&x.move_axis(1, -1), &options).move_axis(-1, 1)
    }

    fn options(&self) -> PoolOptions {
        PoolOptions::new(&self.windows.sizes)
            .stride(&self.windows.strides[..])
            .dilation(&self.windows.dilations[..])
    }
}

fn average(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let pool = Pool::of(n)?;
    let counts_padding = n.flag("count_include_pad")?;

    let is_dilated = pool.windows.dilations.iter().any(|&it| it > 1);
    if counts_padding && is_dilated && pool.own_pads != pool.windows.pads {
        return Err(
            Error::mismatch("a dilated window hangs over the end of the padding")
                .note("ONNX's reference counts that part in the mean, and ONNX Runtime does not")
                .help("export it without `ceil_mode`, or without `count_include_pad`"),
        );
    }

    // Each mean is divided by the share of its window that counts.
    let mut counted = Vec::new();
    let mut others = Vec::new();
    for (axis, &(low, high)) in pool.windows.pads.iter().enumerate() {
        let (before, after) = match counts_padding {
            true => pool.own_pads[axis],
            false => (0, 0),
        };
        counted.push(before + x.shape()[axis + 2] + after);
        others.push((low - before, high - after));
    }
    counted.push(1);
    Ok(widely(x, |x| {
        let means = pool.apply(nn::avg_pool, x);
        if others.iter().all(|&pads| pads == (0, 0)) {
            return means;
        }
        let options = pool.options().padding(Padding::Explicit(others));
        means / nn::avg_pool(&Tensor::ones(counted, x.dtype()), &options).squeeze(-1)
    }))
}

/// The `p`th root of what `sum` makes of the input's `p`th powers.
fn p_norm(n: &Call, sum: impl FnOnce(Tensor) -> Tensor) -> Result<Tensor> {
    let p = positive(n.int_or("p", 2)?)?;
    let norm = |x: &Tensor| sum(x.abs().pow(p)).pow(1.0 / p as f64);
    Ok(widely(n.input(0)?, norm))
}

fn norm(n: &Call) -> Result<Tensor> {
    let pool = Pool::of(n)?;
    let count = product(&pool.windows.sizes) as f64;
    p_norm(n, |powers| pool.apply(nn::avg_pool, &powers) * count)
}

fn largest(n: &Call) -> Result<Vec<Tensor>> {
    let x = n.input(0)?;
    let pool = Pool::of(n)?;
    let y = pool.apply(nn::max_pool, x);
    if !n.wants(1) {
        return Ok(vec![y]);
    }
    let image = &x.shape()[2..];
    let positions = pool.windows.positions(image);
    let elements = x.flatten(2).index((.., .., &positions));
    let is_winner = elements.equal(y.expand_dims(-1)) | elements.is_nan();
    let winner = (is_winner & positions.greater_equal(0)).argmax(Keep(-1));
    let all = positions.broadcast_to(elements.shape());
    let mut found = all.take_along_axis(&winner, -1).squeeze(-1);
    if n.flag("storage_order")? {
        let reversed = Vec::from_iter(image.iter().rev().copied());
        let column_major = Tensor::arange(product(image)).reshape(reversed);
        let order = Vec::from_iter((0..image.len()).rev());
        found = column_major.transpose(order).flatten(0).index(found);
    }
    let iota = |axis| Tensor::iota(y.shape(), axis, DType::I64);
    let indices = (iota(0) * x.dim(1) + iota(1)) * product(image) + found;
    Ok(vec![y, indices])
}

fn unpool(n: &Call) -> Result<Tensor> {
    let x = n.ranked(0, 3)?;
    let windows = Windows::over(n, &window(n)?, &x.shape()[2..])?;
    let mut shape = x.shape().to_vec();
    for (axis, (low, high)) in windows.pads.iter().enumerate() {
        let last_start = shape[axis + 2].saturating_sub(1) * windows.strides[axis];
        shape[axis + 2] = (last_start + windows.sizes[axis]).saturating_sub(low + high);
    }
    if let Some(wanted) = n.list(2, "output_shape")? {
        shape = sizes(&wanted)?;
    }
    if shape.len() != x.rank() {
        return refuse(format!("cannot unpool to {shape:?}"));
    }
    let flat = Tensor::zeros([product(&shape)], x.dtype());
    let indices = inside(n.input(1)?, flat.size())?;
    Ok(flat.at(indices).set(x).reshape(shape))
}
