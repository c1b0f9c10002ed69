//! Ops that move elements by amounts that are known while tracing.

use super::{Op, op, several};
use crate::call::{Call, axes, refuse, required, size, sizes};
use traxel_base::{DType, Result};
use traxel_tracer::{PadMode, Step, Tensor, concatenate};

/// More copies of an axis than any real padding needs.
const MOST_REFLECTIONS: usize = 1024;

pub fn ops() -> Vec<Op> {
    vec![
        op("CenterCropPad(x, #shape; axes)", center_crop_pad),
        op("Concat(x...; axis)", |n| {
            let axis = n.axis(0, n.input(0)?.rank())?;
            Ok(concatenate(n.tensors()?, axis as isize))
        }),
        op("DepthToSpace(x; blocksize, mode)", depth_to_space),
        op("Expand(x, #shape)", expand),
        op("Flatten(x; axis)", |n| {
            as_matrix(n.input(0)?, n.int_or("axis", 1)?)
        }),
        op("Pad(x, #pads, value, #axes; mode, pads, value)", pad),
        op("Reshape(x, #shape; allowzero)", reshape),
        op(
            "Slice(x, #starts, #ends, #axes, #steps; starts, ends, axes)",
            slice,
        ),
        op("SpaceToDepth(x; blocksize, mode)", space_to_depth),
        several("Split(x, #split; axis, num_outputs, split)", split),
        op("Squeeze(x, #axes; axes)", squeeze),
        op("Tile(x, #repeats)", tile),
        op("Transpose(x; perm)", |n| {
            let x = n.input(0)?;
            let reversed = Vec::from_iter((0..x.rank() as i64).rev());
            Ok(x.transpose(n.ints("perm")?.unwrap_or(&reversed)))
        }),
        op("Trilu(x, k; upper)", triangle),
        op("Unsqueeze(x, #axes; axes)", |n| {
            let axes = required(n.list(1, "axes")?, "axes")?;
            Ok(n.input(0)?.expand_dims(axes))
        }),
    ]
}

/// A product of sizes, which saturates.
pub fn product(sizes: &[usize]) -> usize {
    sizes.iter().copied().fold(1, usize::saturating_mul)
}

/// `x` with the axes before `axis` as its rows, and the others as its columns.
pub fn as_matrix(x: &Tensor, axis: i64) -> Result<Tensor> {
    let at = match axis == x.rank() as i64 {
        true => x.rank(),
        false => crate::call::axis(axis, x.rank())?,
    };
    let (rows, columns) = x.shape().split_at(at);
    Ok(x.reshape([product(rows), product(columns)]))
}

/// The axes in a list, or else the first `count`.
pub fn axes_or_first(list: Option<&[i64]>, count: usize, rank: usize) -> Result<Vec<usize>> {
    let first = Vec::from_iter(0..count as i64);
    let list = list.unwrap_or(&first);
    if list.len() != count {
        return refuse(format!("there are {count} values for {} axes", list.len()));
    }
    axes(list, rank)
}

fn reshape(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let mut shape: Vec<i64> = n.known(1)?;
    if !n.flag("allowzero")? {
        for (size, &old) in shape.iter_mut().zip(x.shape().iter()) {
            if *size == 0 {
                *size = old as i64;
            }
        }
    }
    Ok(x.reshape(shape))
}

/// Either side can be the one of size 1.
fn expand(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let given = sizes(&n.known(1)?)?;
    let mut shape = vec![1; x.rank().saturating_sub(given.len())];
    shape.extend(given);
    for (size, &own) in shape.iter_mut().rev().zip(x.shape().iter().rev()) {
        if *size == 1 {
            *size = own;
        }
    }
    Ok(x.broadcast_to(shape))
}

fn tile(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    if n.input(1)?.shape() != [x.rank()] {
        return refuse("the repeats must be a list with one number for each axis");
    }
    Ok(x.tile(sizes(&n.known(1)?)?))
}

fn squeeze(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    Ok(match n.list(1, "axes")? {
        Some(axes) => x.squeeze(axes),
        None => x.reshape(Vec::from_iter(
            x.shape().iter().copied().filter(|&it| it != 1),
        )),
    })
}

fn slice(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let starts = required(n.list(1, "starts")?, "starts")?;
    let ends = required(n.list(2, "ends")?, "ends")?;
    let steps = n.list(4, "steps")?.unwrap_or(vec![1; starts.len()]);
    let axes = axes_or_first(n.list(3, "axes")?.as_deref(), starts.len(), x.rank())?;
    if ends.len() != starts.len() || steps.len() != starts.len() {
        return refuse("the starts, ends and steps differ in number");
    }
    let mut y = x.clone();
    for (index, axis) in axes.into_iter().enumerate() {
        // Unlike Python, a backward slice that starts before the first element takes it.
        let start = starts[index].max(-(x.shape()[axis] as i64));
        y = y.slice(
            axis as isize,
            Step(start..ends[index], steps[index] as isize),
        );
    }
    Ok(y)
}

fn split(n: &Call) -> Result<Vec<Tensor>> {
    let x = n.input(0)?;
    let axis = n.axis(0, x.rank())?;
    let parts = match n.list(1, "split")? {
        Some(given) => sizes(&given)?,
        None => {
            let length = x.shape()[axis];
            let count = n.node.outputs.len().max(1);
            let part = length.div_ceil(count);
            let from = |index: usize| part.min(length.saturating_sub(index * part));
            (0..count).map(from).collect()
        }
    };
    if parts.len() != n.node.outputs.len() {
        return refuse("the split has more or fewer sizes than outputs");
    }
    Ok(x.split_sizes(parts, axis as isize))
}

/// The parts of margins that have this sign, as widths.
fn widths(margins: &[[i64; 2]], sign: i64) -> Result<Vec<(usize, usize)>> {
    let width = |margin: i64| size(margin.saturating_mul(sign).max(0));
    let both = |&[before, after]: &[i64; 2]| Ok((width(before)?, width(after)?));
    margins.iter().map(both).collect()
}

/// `x` without the elements that negative margins cut off.
fn cropped(x: &Tensor, margins: &[[i64; 2]]) -> Result<Tensor> {
    let mut y = x.clone();
    for (axis, (before, after)) in (0..).zip(widths(margins, -1)?) {
        y = y.slice(axis, before..y.dim(axis).saturating_sub(after));
    }
    Ok(y)
}

fn pad(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let pads = required(n.list(1, "pads")?, "pads")?;
    let (before, after) = pads.split_at(pads.len() / 2);
    let axes = axes_or_first(n.list(3, "axes")?.as_deref(), after.len(), x.rank())?;
    let mut margins = vec![[0; 2]; x.rank()];
    for ((&axis, &before), &after) in axes.iter().zip(before).zip(after) {
        margins[axis] = [before, after];
    }
    let widths = widths(&margins, 1)?;
    let mode = match n.choice("mode", &["constant", "edge", "reflect", "wrap"])? {
        "edge" => PadMode::Edge,
        "reflect" => PadMode::Reflect,
        "wrap" => PadMode::Wrap,
        _ => {
            let value = match n.optional(2)?.filter(|value| value.size() > 0) {
                Some(value) => value.reshape([0usize; 0]),
                None => n.float_or("value", 0.0)?.into(),
            };
            return cropped(&x.pad(widths, value), &margins);
        }
    };
    let y = cropped(x, &margins)?;
    let is_excessive =
        |(width, size): (&(usize, usize), &usize)| width.0.max(width.1) / MOST_REFLECTIONS > *size;
    if widths.iter().zip(y.shape().iter()).any(is_excessive) {
        return refuse("the padding is far longer than its axis");
    }
    Ok(y.pad_with(widths, mode))
}

fn center_crop_pad(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let wanted = sizes(&n.known(1)?)?;
    let axes = axes_or_first(n.ints("axes")?, wanted.len(), x.rank())?;
    let mut margins = vec![[0; 2]; x.rank()];
    for (axis, size) in axes.into_iter().zip(wanted) {
        let more = size as i64 - x.shape()[axis] as i64;
        margins[axis] = [more / 2, more - more / 2];
    }
    cropped(&x.pad(widths(&margins, 1)?, 0), &margins)
}

fn triangle(n: &Call) -> Result<Tensor> {
    let x = n.ranked(0, 2)?;
    let matrix = [x.dim(-2), x.dim(-1)];
    let [rows, columns] = [0, 1].map(|axis| Tensor::iota(matrix, axis, DType::I64));
    let offset = n.optional(1)?.cloned().unwrap_or(0.into());
    let is_kept = match n.int_or("upper", 1)? {
        0 => (columns - rows).less_equal(offset),
        _ => (columns - rows).greater_equal(offset),
    };
    Ok(is_kept.select(x, x.zeros_like()))
}

fn depth_to_space(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let [batch, channels, height, width] = x.dims();
    let block = n.count("blocksize")?;
    let depth = channels / (block * block);
    let blocks = match n.choice("mode", &["DCR", "CRD"])? {
        "DCR" => x
            .reshape([batch, block, block, depth, height, width])
            .transpose([0, 3, 4, 1, 5, 2]),
        _ => x
            .reshape([batch, depth, block, block, height, width])
            .transpose([0, 1, 4, 2, 5, 3]),
    };
    let [height, width] = [height, width].map(|size| size.saturating_mul(block));
    Ok(blocks.reshape([batch, depth, height, width]))
}

fn space_to_depth(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let [batch, channels, height, width] = x.dims();
    let block = n.count("blocksize")?;
    let blocks = x.reshape([batch, channels, height / block, block, width / block, block]);
    let order = match n.choice("mode", &["DCR", "CRD"])? {
        "DCR" => [0, 3, 5, 1, 2, 4],
        _ => [0, 1, 3, 5, 2, 4],
    };
    let depth = product(&[channels, block, block]);
    let shape = [batch, depth, height / block, width / block];
    Ok(blocks.transpose(order).reshape(shape))
}
