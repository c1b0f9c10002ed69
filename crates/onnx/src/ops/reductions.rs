//! Ops that combine, order or accumulate the elements along axes.

use super::layout::as_matrix;
use super::{Op, op, several};
use crate::call::{Call, axes, axis, only, required, size, widely};
use traxel_base::{DType, Result};
use traxel_tracer::{Keep, Tensor, associative_scan, nn, promote_types};

/// The row of a reduction, all of which have one signature.
macro_rules! reduction {
    ($name:literal, $rule:expr) => {
        op(
            concat!($name, "(x, #axes; axes, keepdims, noop_with_empty_axes)"),
            |n| reduce(n, $rule),
        )
    };
}

pub fn ops() -> Vec<Op> {
    vec![
        reduction!("ReduceL1", |x, axes| x.abs().sum(axes)),
        reduction!("ReduceL2", |x, axes| x.norm(axes)),
        reduction!("ReduceLogSum", |x, axes| x.sum(axes).log()),
        reduction!("ReduceLogSumExp", |x, axes| {
            let [largest, rest] = log_sum_exp(x, axes);
            (largest + rest).squeeze(axes)
        }),
        reduction!("ReduceMax", |x, axes| or_limit(x, axes, -1.0).max(axes)),
        reduction!("ReduceMean", |x, axes| x.mean(axes)),
        reduction!("ReduceMin", |x, axes| or_limit(x, axes, 1.0).min(axes)),
        reduction!("ReduceProd", |x, axes| x.prod(axes)),
        reduction!("ReduceSum", |x, axes| x.sum(axes)),
        reduction!("ReduceSumSquare", |x, axes| x.square().sum(axes)),
        op("ArgMax(x; axis, keepdims, select_last_index)", |n| {
            position(n, |x, axis| x.argmax(axis))
        }),
        op("ArgMin(x; axis, keepdims, select_last_index)", |n| {
            position(n, |x, axis| x.argmin(axis))
        }),
        op("CumSum(x, #axis; exclusive, reverse)", |n| {
            running(n, Tensor::cumsum, 0)
        }),
        op("CumProd(x, #axis; exclusive, reverse)", |n| {
            running(n, Tensor::cumprod, 1)
        }),
        op("LogCumSumExp(x; axis)", log_running_sum),
        op("Softmax(x; axis)", |n| normalise(n, softmax)),
        op("LogSoftmax(x; axis)", |n| normalise(n, log_softmax)),
        op("Hardmax(x; axis)", |n| normalise(n, hardmax)),
        several("TopK(x, #k; axis, largest, sorted, k)", top_k),
    ]
}

fn reduce(n: &Call, rule: fn(&Tensor, &[usize]) -> Tensor) -> Result<Tensor> {
    let x = n.input(0)?;
    let mut gone = axes(&n.list(1, "axes")?.unwrap_or_default(), x.rank())?;
    if gone.is_empty() && !n.flag("noop_with_empty_axes")? {
        gone.extend(0..x.rank());
    }
    gone.sort_unstable();
    gone.dedup();
    let reduced = widely(x, |x| rule(x, &gone));
    Ok(match n.int_or("keepdims", 1)? {
        0 => reduced,
        _ => reduced.expand_dims(gone),
    })
}

/// `x`, with the type's limit of this sign in each of `axes` that is empty.
fn or_limit(x: &Tensor, axes: &[usize], sign: f64) -> Tensor {
    let mut widths = vec![(0, 0); x.rank()];
    for &axis in axes {
        widths[axis].1 = usize::from(x.shape()[axis] == 0);
    }
    let limit = match x.dtype() {
        DType::Bool => Tensor::from(sign > 0.0),
        _ => Tensor::from(sign * f64::INFINITY),
    };
    x.pad(widths, limit)
}

fn position(n: &Call, first: fn(&Tensor, usize) -> Tensor) -> Result<Tensor> {
    let x = n.input(0)?;
    let axis = n.axis(0, x.rank())?;
    let found = match n.flag("select_last_index")? {
        true => -first(&x.flip(axis), axis) + x.shape()[axis] - 1,
        false => first(x, axis),
    };
    Ok(match n.int_or("keepdims", 1)? {
        0 => found.cast(DType::I64),
        _ => found.cast(DType::I64).expand_dims(axis),
    })
}

fn running(n: &Call, accumulate: fn(&Tensor, isize) -> Tensor, start: i32) -> Result<Tensor> {
    let x = n.input(0)?;
    let axis = axis(only(&n.known(1)?)?, x.rank())?;
    let is_reversed = n.flag("reverse")?;
    let turn = |x: &Tensor| if is_reversed { x.flip(axis) } else { x.clone() };
    let mut terms = turn(x);
    if n.flag("exclusive")? {
        let mut widths = vec![(0, 0); x.rank()];
        widths[axis] = (1, 0);
        terms = terms.pad(widths, start).slice(axis as isize, ..-1);
    }
    Ok(turn(&accumulate(&terms, axis as isize)))
}

fn log_running_sum(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let axis = n.axis(0, x.rank())? as isize;
    let sums = |x: &Tensor| associative_scan(x.clone(), axis, |a, b| a.logaddexp(b));
    Ok(widely(x, sums))
}

/// Before opset 13, these ops work on all the axes from `axis` on.
fn normalise(n: &Call, rule: fn(&Tensor, usize) -> Tensor) -> Result<Tensor> {
    let x = n.input(0)?;
    let is_old = n.node.opset < 13;
    let axis = n.axis(if is_old { 1 } else { -1 }, x.rank())?;
    if is_old && axis + 1 < x.rank() {
        return Ok(rule(&as_matrix(x, axis as i64)?, 1).reshape(x.shape()));
    }
    Ok(rule(x, axis))
}

/// ONNX defines it by steps in the input's own type, and in `f16` their rounding shows.
pub fn softmax(x: &Tensor, axis: usize) -> Tensor {
    if x.dtype() != DType::F16 || x.size() == 0 {
        return nn::softmax(x, axis);
    }
    let powers = (x - x.stop_gradient().max(Keep(axis))).exp();
    // More than 65,504 powers could overflow the sum.
    let total = powers.cast(DType::F32).sum(Keep(axis));
    let rounded = total.cast(DType::F16);
    (powers / rounded.is_finite().select(rounded, total)).cast(DType::F16)
}

/// The logarithm of a sum of powers, as its largest term and the rest, with `axes` kept.
///
/// The largest power is left out of the sum, so the rest keeps its digits however small it is.
fn log_sum_exp(x: &Tensor, axes: &[usize]) -> [Tensor; 2] {
    let x = or_limit(&x.cast(promote_types(x.dtype(), DType::F32)), axes, -1.0);
    let largest = x.stop_gradient().max(Keep(axes));
    let largest = largest.is_finite().select(&largest, 0);
    let is_largest = x.equal(&largest).cast(x.dtype());
    let others = ((x - &largest).exp() - &is_largest).sum(Keep(axes));
    [largest, (others + (is_largest.sum(Keep(axes)) - 1)).log1p()]
}

pub fn log_softmax(x: &Tensor, axis: usize) -> Tensor {
    let [largest, rest] = log_sum_exp(x, &[axis]);
    (x - largest - rest).cast(x.dtype())
}

fn hardmax(x: &Tensor, axis: usize) -> Tensor {
    let positions = Tensor::iota(x.shape(), axis as isize, DType::I32);
    positions.equal(x.argmax(Keep(axis))).cast(x.dtype())
}

fn top_k(n: &Call) -> Result<Vec<Tensor>> {
    let x = n.input(0)?;
    let axis = n.axis(-1, x.rank())? as isize;
    let k = size(only(&required(n.list(1, "k")?, "k")?)?)?;
    let rows = x.move_axis(axis, -1);
    let keys = match n.int_or("largest", 1)? {
        0 if x.dtype().is_float() => rows.is_nan().select(f64::NEG_INFINITY, -&rows),
        0 => !&rows,
        _ => rows.clone(),
    };
    let (_, positions) = keys.top_k(k);
    let results = [
        rows.take_along_axis(&positions, -1),
        positions.cast(DType::I64),
    ];
    Ok(results.map(|y| y.move_axis(-1, axis)).into())
}
