//! Ops that read or write at indices that are data. An index outside its axis is an error.

use super::{Op, op};
use crate::call::{Call, axis, if_known, refuse, size};
use traxel_base::{DType, Error, Result};
use traxel_tracer::{Ellipsis, Tensor};

const HELP: &str = "check the model's inputs, such as token ids and their number";

pub fn ops() -> Vec<Op> {
    vec![
        op("Gather(x, indices; axis)", |n| {
            let x = n.input(0)?;
            gather(x, n.input(1)?, n.axis(0, x.rank())?)
        }),
        op("GatherElements(x, indices; axis)", |n| {
            Ok(n.input(0)?.index(element_indices(n)?))
        }),
        op("GatherND(x, indices; batch_dims)", |n| {
            let batch = size(n.int_or("batch_dims", 0)?)?;
            Ok(n.input(0)?.expand_dims(0).index(tuple_indices(n, batch)?))
        }),
        op("Scatter(x, indices, updates; axis)", scatter_elements),
        op(
            "ScatterElements(x, indices, updates; axis, reduction)",
            scatter_elements,
        ),
        op("ScatterND(x, indices, updates; reduction)", |n| {
            let x = n.input(0)?.expand_dims(0);
            Ok(scatter(n, &x, tuple_indices(n, 0)?)?.squeeze(0))
        }),
        op(
            "ReverseSequence(x, lengths; batch_axis, time_axis)",
            reverse_sequence,
        ),
        op(
            "TensorScatter(cache, update, starts; axis, mode)",
            tensor_scatter,
        ),
    ]
}

/// `indices`, which must lie in an axis of `size`. A negative one counts from its end.
pub fn inside(indices: &Tensor, size: usize) -> Result<Tensor> {
    let message = format!("index {{}} is outside an axis of size {size}");
    let range = -(size as i64)..size as i64;
    let Some(known) = if_known::<i64>(indices) else {
        let wide = indices.cast(DType::I64);
        let is_inside = wide.greater_equal(range.start) & wide.less(range.end);
        return Ok(indices.checked(&is_inside, &format!("{message}\nhelp: {HELP}"), indices));
    };
    match known.into_iter().find(|index| !range.contains(index)) {
        Some(index) => Err(Error::mismatch(message.replace("{}", &index.to_string())).help(HELP)),
        None => Ok(indices.clone()),
    }
}

pub fn gather(x: &Tensor, indices: &Tensor, axis: usize) -> Result<Tensor> {
    let indices = inside(indices, x.dim(axis as isize))?;
    let before = vec![..; axis];
    if indices.rank() == 0
        && let Some(&[position]) = if_known::<i64>(&indices).as_deref()
    {
        return Ok(x.index((before, position)));
    }
    Ok(x.index((before, indices)))
}

/// For each axis of the data, its index at each position of `indices`.
fn element_indices(n: &Call) -> Result<Vec<Tensor>> {
    let x = n.input(0)?;
    let indices = n.input(1)?;
    let axis = n.axis(0, x.rank())?;
    let fits = |other: usize| other == axis || indices.shape()[other] <= x.shape()[other];
    if indices.rank() != x.rank() || !(0..x.rank()).all(fits) {
        let [indices, x] = [indices, x].map(Tensor::shape);
        return refuse(format!("indices of shape {indices:?} do not fit {x:?}"));
    }
    let own = |other| Tensor::iota(indices.shape(), other as isize, DType::I32);
    let mut all: Vec<_> = (0..x.rank()).map(own).collect();
    all[axis] = inside(indices, x.shape()[axis])?;
    Ok(all)
}

/// The tuples along the last axis of `indices`, as indices of the data with a new first axis. That
/// axis gives even empty tuples their shape.
fn tuple_indices(n: &Call, batch: usize) -> Result<Vec<Tensor>> {
    let x = n.input(0)?;
    let indices = n.ranked(1, batch + 1)?;
    let positions = &indices.shape()[..indices.rank() - 1];
    let count = indices.dim(-1);
    if batch + count > x.rank() || positions[..batch] != x.shape()[..batch] {
        let [indices, x] = [indices, x].map(Tensor::shape);
        return refuse(format!("indices of shape {indices:?} do not fit {x:?}"));
    }
    let mut all = vec![Tensor::zeros(positions, DType::I32)];
    all.extend((0..batch).map(|axis| Tensor::iota(positions, axis as isize, DType::I32)));
    for place in 0..count {
        let along = indices.index((Ellipsis, place));
        all.push(inside(&along, x.shape()[batch + place])?);
    }
    Ok(all)
}

fn scatter_elements(n: &Call) -> Result<Tensor> {
    scatter(n, n.input(0)?, element_indices(n)?)
}

fn scatter(n: &Call, x: &Tensor, indices: Vec<Tensor>) -> Result<Tensor> {
    let updates = n.input(2)?;
    let at = x.at(indices.clone());
    let reductions = ["none", "add", "mul", "max", "min", "mean"];
    Ok(match n.choice("reduction", &reductions)? {
        "none" => at.set(updates),
        "add" => at.add(updates),
        "mul" => at.mul(updates),
        "max" => at.max(updates),
        "min" => at.min(updates),
        _ => {
            let is_float = x.dtype().is_float();
            let wide = if is_float { DType::F64 } else { DType::I64 };
            let sums = x.cast(wide).at(indices.clone()).add(updates);
            let counts = sums.ones_like().at(indices).add(1);
            let means = match is_float {
                true => sums / counts,
                false => sums.floor_divide(counts),
            };
            means.cast(x.dtype())
        }
    })
}

fn reverse_sequence(n: &Call) -> Result<Tensor> {
    let x = n.ranked(0, 2)?;
    let time = axis(n.int_or("time_axis", 0)?, 2)?;
    let mut along_batch = vec![1; x.rank()];
    along_batch[axis(n.int_or("batch_axis", 1)?, 2)?] = -1;
    let lengths = inside(n.input(1)?, x.shape()[time] + 1)?.reshape(along_batch);
    let steps = Tensor::iota(x.shape(), time as isize, DType::I64);
    let sources = steps.less(&lengths).select(&lengths - 1 - &steps, &steps);
    Ok(x.take_along_axis(&sources, time as isize))
}

fn tensor_scatter(n: &Call) -> Result<Tensor> {
    let cache = n.input(0)?;
    let axis = n.axis(-2, cache.rank())? as isize;
    let update = n.ranked(1, 2)?.move_axis(axis, 1);
    let length = cache.dim(axis);
    let block = [update.dim(0), update.dim(1)];
    let mut positions = Tensor::iota(block, 1, DType::I64);
    if let Some(starts) = n.optional(2)? {
        positions += starts.expand_dims(-1);
    }
    if n.choice("mode", &["linear", "circular"])? == "circular" {
        positions %= length;
    }
    let rows = Tensor::iota(block, 0, DType::I32);
    let written = cache
        .move_axis(axis, 1)
        .at((rows, inside(&positions, length)?));
    Ok(written.set(update).move_axis(1, axis))
}
