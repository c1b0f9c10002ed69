//! Where the windows of a convolution or a pool go, by its attributes.

use super::layout::product;
use crate::call::{Call, positive, refuse, sizes};
use traxel_base::{DType, Result};
use traxel_tracer::Tensor;
use traxel_tracer::nn::Padding;

/// One entry for each spatial axis.
pub struct Windows {
    pub sizes: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub pads: Vec<(usize, usize)>,
}

/// An attribute with `count` sizes, each `default` if it is missing.
pub fn per_axis(n: &Call, name: &str, count: usize, default: usize) -> Result<Vec<usize>> {
    match n.ints(name)? {
        None | Some([]) => Ok(vec![default; count]),
        Some(values) if values.len() == count => sizes(values),
        Some(values) => refuse(format!("`{name}` has {} values, not {count}", values.len())),
    }
}

pub fn auto_pad(n: &Call) -> Result<&'static str> {
    n.choice(
        "auto_pad",
        &["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"],
    )
}

impl Windows {
    /// With the padding that `pads` gives.
    pub fn explicit(n: &Call, window: &[usize]) -> Result<Windows> {
        let count = window.len();
        let pads = per_axis(n, "pads", 2 * count, 0)?;
        let windows = Windows {
            sizes: window.to_vec(),
            strides: per_axis(n, "strides", count, 1)?,
            dilations: per_axis(n, "dilations", count, 1)?,
            pads: (0..count).map(|at| (pads[at], pads[count + at])).collect(),
        };
        for &size in window
            .iter()
            .chain(&windows.strides)
            .chain(&windows.dilations)
        {
            positive(size as i64)?;
        }
        Ok(windows)
    }

    /// Over an input with these spatial sizes, and with the padding that `auto_pad` may choose.
    pub fn over(n: &Call, window: &[usize], input: &[usize]) -> Result<Windows> {
        if window.len() != input.len() {
            return refuse(format!(
                "a window of {window:?} cannot slide over {input:?}"
            ));
        }
        let mut windows = Windows::explicit(n, window)?;
        let mode = auto_pad(n)?;
        for (axis, &size) in input.iter().enumerate() {
            let stride = windows.strides[axis];
            let last_start = size.saturating_sub(1) / stride * stride;
            let total = (last_start + windows.span(axis)).saturating_sub(size);
            windows.pads[axis] = match mode {
                "VALID" => (0, 0),
                "SAME_UPPER" => (total / 2, total.div_ceil(2)),
                "SAME_LOWER" => (total.div_ceil(2), total / 2),
                _ => windows.pads[axis],
            };
        }
        Ok(windows)
    }

    /// The distance that a window covers along an axis.
    pub fn span(&self, axis: usize) -> usize {
        (self.sizes[axis] - 1) * self.dilations[axis] + 1
    }

    pub fn padding(&self) -> Padding {
        Padding::Explicit(self.pads.clone())
    }

    /// For each window over an image, the row-major position of each of its elements, or -1 in the
    /// padding: `[windows..., elements]`.
    pub fn positions(&self, image: &[usize]) -> Tensor {
        let mut counts = Vec::new();
        for (axis, &size) in image.iter().enumerate() {
            let (low, high) = self.pads[axis];
            let room = (size + low + high).checked_sub(self.span(axis));
            counts.push(room.map_or(0, |room| room / self.strides[axis] + 1));
        }
        let shape = [&counts[..], &self.sizes].concat();
        let iota = |axis: usize| Tensor::iota(&shape, axis as isize, DType::I64);
        let mut position = Tensor::zeros(&shape, DType::I64);
        let mut is_inside = Tensor::from(true);
        for (axis, &size) in image.iter().enumerate() {
            let start = iota(axis) * self.strides[axis] - self.pads[axis].0;
            let index = start + iota(image.len() + axis) * self.dilations[axis];
            is_inside &= index.greater_equal(0) & index.less(size);
            position = position * size + index;
        }
        counts.push(product(&self.sizes));
        is_inside.select(position, -1).reshape(counts)
    }
}

/// A vector for each channel, shaped to broadcast over `[batch, channels, spatial...]`.
pub fn per_channel(vector: &Tensor, rank: usize) -> Tensor {
    let mut shape = vec![1; rank.saturating_sub(1).max(1)];
    shape[0] = -1;
    vector.reshape(shape)
}
