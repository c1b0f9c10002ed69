//! The ops that move elements: each says where an element of the result comes from.

use super::array::{assemble, element, element_bytes, indices, pick, place, position};
use super::elements::binary;
use crate::{Element, Literal, Padding, Range, Scalar, ScatterOp, Type};

pub(super) fn select(condition: &Literal, on_true: &Literal, on_false: &Literal) -> Literal {
    assemble(on_true.ty(), |at| {
        let holds = bool::from_scalar(element(condition, &at));
        element_bytes(if holds { on_true } else { on_false }, &at)
    })
}

pub(super) fn broadcast(x: &Literal, axes: &[usize], ty: &Type) -> Literal {
    assemble(ty, |at| element_bytes(x, &pick(&at, axes)))
}

pub(super) fn transpose(x: &Literal, permutation: &[usize], ty: &Type) -> Literal {
    assemble(ty, |at| element_bytes(x, &place(&at, permutation)))
}

pub(super) fn reverse(x: &Literal, axes: &[usize]) -> Literal {
    assemble(x.ty(), |mut at| {
        for &axis in axes.iter() {
            at[axis] = x.ty().shape[axis] - 1 - at[axis];
        }
        element_bytes(x, &at)
    })
}

pub(super) fn slice(x: &Literal, ranges: &[Range], ty: &Type) -> Literal {
    assemble(ty, |mut at| {
        for (i, range) in at.iter_mut().zip(ranges) {
            *i = range.start + *i * range.step;
        }
        element_bytes(x, &at)
    })
}

/// Which of `size` elements stands at `padded`, once they start at `low` and are `step` apart.
pub(super) fn unpadded(padded: usize, low: usize, step: usize, size: usize) -> Option<usize> {
    let i = padded.checked_sub(low)?;
    (i % step == 0 && i / step < size).then_some(i / step)
}

pub(super) fn pad(x: &Literal, value: &Literal, padding: &[Padding], ty: &Type) -> Literal {
    assemble(ty, |at| {
        let source = padding.iter().enumerate().map(|(axis, padding)| {
            unpadded(
                at[axis],
                padding.low,
                padding.interior.saturating_add(1),
                x.ty().shape[axis],
            )
        });
        source
            .collect::<Option<Vec<_>>>()
            .map_or(value.bytes(), |at| element_bytes(x, &at))
    })
}

pub(super) fn concat(parts: &[Literal], axis: usize, ty: &Type) -> Literal {
    let rows = parts
        .iter()
        .flat_map(|part| (0..part.ty().shape[axis]).map(move |i| (part, i)));
    let rows: Vec<_> = rows.collect();
    assemble(ty, |mut at| {
        let part;
        (part, at[axis]) = rows[at[axis]];
        element_bytes(part, &at)
    })
}

/// The index into `x` of the element `at` of the `blocks`, `[batch..., sizes...]`, at `starts`.
fn in_block(x: &Type, starts: &Literal, axes: &[usize], blocks: &Type, at: &[usize]) -> Vec<usize> {
    let (batch, within) = at.split_at(at.len() - x.rank());
    let mut index = within.to_vec();
    for (k, &axis) in axes.iter().enumerate() {
        let start = i32::from_scalar(element(starts, &[batch, &[k]].concat()));
        let last = x.shape[axis] - blocks.shape[batch.len() + axis];
        index[axis] += usize::try_from(start).unwrap_or(0).min(last);
    }
    index
}

pub(super) fn gather(x: &Literal, starts: &Literal, axes: &[usize], ty: &Type) -> Literal {
    assemble(ty, |at| {
        element_bytes(x, &in_block(x.ty(), starts, axes, ty, &at))
    })
}

/// Of two blocks that `Set` the same element, the later wins here.
pub(super) fn scatter(
    op: ScatterOp,
    x: &Literal,
    starts: &Literal,
    updates: &Literal,
    axes: &[usize],
) -> Literal {
    let ty = x.ty();
    let mut values: Vec<Scalar> = x.scalars().collect();
    for (at, update) in indices(&updates.ty().shape).zip(updates.scalars()) {
        let index = in_block(ty, starts, axes, updates.ty(), &at);
        let value = &mut values[position(&ty.shape, &index)];
        *value = match op.binary() {
            Some(op) => binary(op, ty.dtype, *value, update),
            None => update,
        };
    }
    Literal::from_scalars(ty.clone(), values)
}

pub(super) fn sort(operands: &[Literal], axis: usize) -> Vec<Literal> {
    let key = &operands[0];
    let lines = key.ty().without_axis(axis).shape;
    let order_of = |line: Vec<usize>| {
        let key_at = |i| element(key, &[&line[..axis], &[i], &line[axis..]].concat());
        let mut order: Vec<_> = (0..key.ty().shape[axis]).map(|i| (key_at(i), i)).collect();
        order.sort_by(|(x, _), (y, _)| {
            x.partial_cmp(y)
                .unwrap_or_else(|| x.to_f64().is_nan().cmp(&y.to_f64().is_nan()))
        });
        order
    };
    let orders: Vec<_> = indices(&lines).map(order_of).collect();
    let reorder = |x: &Literal| {
        assemble(x.ty(), |mut at| {
            let i = at.remove(axis);
            at.insert(axis, orders[position(&lines, &at)][i].1);
            element_bytes(x, &at)
        })
    };
    operands.iter().map(reorder).collect()
}
