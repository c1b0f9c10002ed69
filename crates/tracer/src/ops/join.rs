//! Ops that join arrays.

use super::layout::reshape;
use super::promote::{common, convert};
use super::{emit, op, refuse, resolve_axis};
use crate::{Result, Tensor};
use traxel_ir::Op;

/// The primitive, without the parts that add nothing.
pub(super) fn concat(parts: &[&Tensor], axis: usize) -> Result<Tensor> {
    let full: Vec<_> = parts
        .iter()
        .copied()
        .filter(|part| part.shape()[axis] > 0)
        .collect();
    match full[..] {
        [] => Ok(parts[0].clone()),
        [only] => Ok(only.clone()),
        _ => emit(Op::Concat(axis), &full),
    }
}

/// Promotes and joins `parts`, each after `prepare`.
fn join(
    parts: &[&Tensor],
    axis: usize,
    prepare: impl Fn(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let kind = common(parts);
    let parts = parts.iter().map(|part| prepare(convert(part, kind)?));
    concat(
        &parts
            .collect::<Result<Vec<_>>>()?
            .iter()
            .collect::<Vec<_>>(),
        axis,
    )
}

fn first<'a>(parts: &[&'a Tensor]) -> Result<&'a Tensor> {
    match parts.first() {
        Some(first) => Ok(first),
        None => refuse("there are no tensors to join", "pass at least one"),
    }
}

/// Fails unless the shapes are the same, but for one axis.
fn agree(parts: &[&Tensor], except: Option<usize>, help: &str) -> Result<()> {
    let shape = parts[0].shape();
    let differs = |part: &&Tensor| {
        part.rank() != shape.len()
            || (0..shape.len()).any(|i| Some(i) != except && part.shape()[i] != shape[i])
    };
    let Some(i) = parts.iter().position(differs) else {
        return Ok(());
    };
    refuse(
        format!(
            "tensor {i} has shape {:?}, but tensor 0 has {shape:?}",
            parts[i].shape()
        ),
        help,
    )
}

/// Joins tensors end to end along an axis that they have.
///
/// ```
/// use traxel::{Tensor, concatenate};
///
/// let joined = concatenate([Tensor::from(vec![1, 2]), Tensor::from(vec![3])], 0);
/// assert_eq!(joined.to_vec::<i32>()?, [1, 2, 3]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn concatenate(tensors: impl IntoIterator<Item: Into<Tensor>>, axis: isize) -> Tensor {
    let tensors: Vec<Tensor> = tensors.into_iter().map(Into::into).collect();
    let parts: Vec<_> = tensors.iter().collect();
    op("concatenate", &parts, || {
        let axis = resolve_axis(axis, first(&parts)?.rank())?;
        agree(
            &parts,
            Some(axis),
            &format!("the shapes may differ only along axis {axis}"),
        )?;
        join(&parts, axis, Ok)
    })
}

/// Joins tensors of one shape along a new axis.
///
/// ```
/// use traxel::{Tensor, stack};
///
/// let columns = stack([Tensor::from(vec![1, 2, 3]), Tensor::from(vec![4, 5, 6])], 1);
/// assert_eq!(columns.shape(), [3, 2]);
/// assert_eq!(columns.to_vec::<i32>()?, [1, 4, 2, 5, 3, 6]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn stack(tensors: impl IntoIterator<Item: Into<Tensor>>, axis: isize) -> Tensor {
    let tensors: Vec<Tensor> = tensors.into_iter().map(Into::into).collect();
    let parts: Vec<_> = tensors.iter().collect();
    op("stack", &parts, || {
        let axis = resolve_axis(axis, first(&parts)?.rank() + 1)?;
        agree(
            &parts,
            None,
            "give them one shape, or join them with `concatenate`",
        )?;
        join(&parts, axis, |part| {
            reshape(&part, &part.ty().with_axis(axis, 1).shape)
        })
    })
}
