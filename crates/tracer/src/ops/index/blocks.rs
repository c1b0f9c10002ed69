//! From a user's index tensors to the `i32` rows of starts that gather and scatter take.

use crate::ops::create::countable;
use crate::ops::join::concat;
use crate::ops::layout::{broadcast, spread};
use crate::ops::promote::cast;
use crate::ops::refuse;
use crate::{DType, Result, Tensor};
use traxel_ir::Dims;

/// Indices along an axis of `size` as `i32`, the negative ones counted from the end. Those that
/// were outside the axis are still outside, on the same side.
pub(super) fn wrapped(indices: &Tensor, size: usize) -> Result<Tensor> {
    let dtype = indices.dtype();
    if !dtype.is_integer() {
        let help = match dtype {
            DType::Bool => "a mask would make the shape depend on the data: use `select`",
            _ => "convert them with `cast`",
        };
        return refuse(format!("indices must be integers, not {dtype}"), help);
    }
    countable(size)?;
    let narrowed = match dtype {
        DType::I64 => indices.clip(i32::MIN, i32::MAX),
        DType::U32 | DType::U64 => indices.minimum(i32::MAX),
        _ => indices.clone(),
    };
    let indices = cast(&narrowed, DType::I32)?;
    Ok(match indices.exact() {
        _ if dtype.is_unsigned() => indices,
        Some(index) if index.to_f64() >= 0.0 => indices,
        _ => indices.less(0).select(&indices + size, &indices),
    })
}

/// `[batch..., k]`, from `k` columns of starts that broadcast to `batch`.
pub(super) fn rows(columns: &[Tensor], batch: &[usize]) -> Result<Tensor> {
    let (shape, axes): (_, Dims) = ([batch, &[1]].concat(), (0..batch.len()).collect());
    let column = |column| spread(&broadcast(column, batch)?, &shape, &axes);
    let columns = columns.iter().map(column).collect::<Result<Vec<_>>>()?;
    concat(&columns.iter().collect::<Vec<_>>(), batch.len())
}

/// Repeats a flag for each block over the blocks' elements.
pub(super) fn over_blocks(flags: &Tensor, blocks: &Tensor) -> Result<Tensor> {
    blocks.check()?;
    spread(flags, blocks.shape(), &(0..flags.rank()).collect::<Dims>())
}
