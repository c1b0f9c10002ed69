//! Ops that make a tensor: constants, shapes, ranges and random numbers.

use super::{Op, op, several, unary};
use crate::call::{Call, known, only, refuse, required, size, sizes};
use traxel_base::{DType, Result};
use traxel_tracer::{Tensor, random};

pub fn ops() -> Vec<Op> {
    vec![
        op(
            "Constant(; value, value_float, value_floats, value_int, value_ints)",
            constant,
        ),
        op("ConstantOfShape(#shape; value)", constant_of_shape),
        op("EyeLike(~like; dtype, k)", eye_like),
        op("NonZero(!x)", non_zero),
        op("OneHot(indices, #depth, values; axis)", one_hot),
        op("Range(#start, #limit, #delta; stash_type)", range),
        op("Shape(~x; start, end)", shape),
        unary("Size(~x)", |x| Tensor::scalar(x.size() as i64)),
        op("Bernoulli(p; dtype, seed)", bernoulli),
        several("Dropout(x, #ratio, #training_mode; ratio, seed)", dropout),
        op("RandomNormal(; shape, dtype, mean, scale, seed)", normal),
        op("RandomNormalLike(~like; dtype, mean, scale, seed)", normal),
        op("RandomUniform(; shape, dtype, low, high, seed)", uniform),
        op("RandomUniformLike(~like; dtype, low, high, seed)", uniform),
    ]
}

fn constant(n: &Call) -> Result<Tensor> {
    if let Some(value) = n.float("value_float")? {
        Ok(Tensor::scalar(value as f32))
    } else if let Some(value) = n.int("value_int")? {
        Ok(Tensor::scalar(value))
    } else if let Some(values) = n.floats("value_floats")? {
        Ok(Tensor::from(values).as_constant())
    } else if let Some(values) = n.ints("value_ints")? {
        Ok(Tensor::from(values).as_constant())
    } else {
        required(n.tensor("value")?, "value")
    }
}

fn constant_of_shape(n: &Call) -> Result<Tensor> {
    let value = n.tensor("value")?.unwrap_or(Tensor::scalar(0f32));
    Ok(value
        .reshape([0usize; 0])
        .broadcast_to(sizes(&n.known(0)?)?))
}

fn eye_like(n: &Call) -> Result<Tensor> {
    let like = n.input(0)?;
    let [rows, columns] = [0, 1].map(|axis| Tensor::iota(like.shape(), axis, DType::I64));
    let diagonal = (columns - rows).equal(n.int_or("k", 0)?);
    Ok(diagonal.cast(n.dtype("dtype")?.unwrap_or(like.dtype())))
}

fn non_zero(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let flags: Vec<bool> = known(&x.not_equal(0))?;
    let found: Vec<_> = (0..flags.len()).filter(|&at| flags[at]).collect();
    let mut indices = Vec::new();
    let mut stride = flags.len();
    for &size in x.shape().iter().filter(|_| !found.is_empty()) {
        stride /= size;
        indices.extend(found.iter().map(|at| (at / stride % size) as i64));
    }
    Ok(Tensor::new(&indices, [x.rank(), found.len()]).as_constant())
}

fn one_hot(n: &Call) -> Result<Tensor> {
    let indices = n.input(0)?.cast(DType::I64);
    let depth = size(only(&n.known(1)?)?)?;
    let values = n.input(2)?;
    let axis = n.axis(-1, indices.rank() + 1)?;
    let wrapped = indices.less(0).select(&indices + depth, &indices);
    let classes = Tensor::iota([depth], 0, DType::I64);
    let is_on = wrapped.expand_dims(-1).equal(classes);
    let chosen = is_on.select(values.index(1), values.index(0));
    Ok(chosen.move_axis(-1, axis as isize))
}

fn range(n: &Call) -> Result<Tensor> {
    let start = n.input(0)?;
    let dtype = start.dtype();
    let number = |position| only::<f64>(&n.known(position)?);
    let whole = |position| only::<i64>(&n.known(position)?).map(i128::from);
    let span = match dtype.is_integer() {
        true => (whole(1)? - whole(0)?) as f64,
        false => number(1)? - number(0)?,
    };
    let count = (span / number(2)?).ceil();
    if !count.is_finite() {
        return refuse("the range has no end");
    }
    let steps = Tensor::iota([size(count.max(0.0) as i64)?], 0, dtype.widened());
    Ok((steps * n.input(2)? + start).cast(dtype))
}

fn shape(n: &Call) -> Result<Tensor> {
    let all = n.input(0)?.shape();
    let rank = all.len() as i64;
    let place = |bound: i64| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize;
    let start = place(n.int_or("start", 0)?);
    let end = place(n.int_or("end", rank)?).max(start);
    let sizes = all[start..end].iter().map(|&size| size as i64);
    Ok(Tensor::from(Vec::from_iter(sizes)).as_constant())
}

fn bernoulli(n: &Call) -> Result<Tensor> {
    let p = n.input(0)?;
    let drawn = random::bernoulli(&n.replay.key()?, p, p.shape());
    Ok(drawn.cast(n.dtype("dtype")?.unwrap_or(p.dtype())))
}

fn dropout(n: &Call) -> Result<Vec<Tensor>> {
    let x = n.input(0)?;
    let ratio = n.known_one(1)?.unwrap_or(0.5);
    let is_training = n.known_one(2)?.unwrap_or(false);
    if !is_training || ratio == 0.0 {
        return Ok(vec![x.clone(), Tensor::ones(x.shape(), DType::Bool)]);
    }
    let share: f64 = 1.0 - ratio;
    let is_kept = random::bernoulli(&n.replay.key()?, share, x.shape());
    let y = is_kept.select(x / share, 0).cast(x.dtype());
    Ok(vec![y, is_kept])
}

/// The shape and type of a draw.
fn drawn_type(n: &Call) -> Result<(Vec<usize>, DType)> {
    let (shape, dtype) = match n.optional(0)? {
        Some(like) => (like.shape().to_vec(), like.dtype()),
        None => (sizes(required(n.ints("shape")?, "shape")?)?, DType::F32),
    };
    Ok((shape, n.dtype("dtype")?.unwrap_or(dtype)))
}

fn normal(n: &Call) -> Result<Tensor> {
    let (shape, dtype) = drawn_type(n)?;
    let standard = random::normal(&n.replay.key()?, shape, dtype);
    Ok(standard * n.float_or("scale", 1.0)? + n.float_or("mean", 0.0)?)
}

fn uniform(n: &Call) -> Result<Tensor> {
    let (shape, dtype) = drawn_type(n)?;
    let low = n.float_or("low", 0.0)?;
    let high = n.float_or("high", 1.0)?;
    let key = n.replay.key()?;
    Ok(random::uniform_between(&key, low, high, shape, dtype))
}
