//! Sequences of tensors and optional values, whose structure is known while tracing.

use super::{Op, op, values};
use crate::call::{Call, axis, only, positive, refuse, required, sizes};
use crate::replay::Value;
use traxel_base::Result;
use traxel_tracer::{Tensor, concatenate, stack};

/// The most tensors that one is split into.
const MOST_PARTS: usize = 1 << 14;

pub fn ops() -> Vec<Op> {
    vec![
        values("SequenceEmpty(; dtype)", |_| sequence(Vec::new())),
        values("SequenceConstruct(x...)", |n| {
            sequence(n.tensors()?.into_iter().cloned().collect())
        }),
        op("SequenceLength(~sequence)", |n| {
            Ok(Tensor::scalar(items(n)?.len() as i64))
        }),
        op("SequenceAt(sequence, #position)", |n| {
            Ok(items(n)?[position(n)?].clone())
        }),
        values("SequenceErase(sequence, #position)", |n| {
            let mut rest = items(n)?.to_vec();
            drop(rest.remove(position(n)?));
            sequence(rest)
        }),
        values("SequenceInsert(sequence, x, #position)", insert),
        values("SplitToSequence(x, #split; axis, keepdims)", split),
        op("ConcatFromSequence(sequence; axis, new_axis)", join),
        values("Optional(x)", |n| Ok(vec![n.value(0).clone()])),
        values("OptionalGetElement(x)", |n| match n.value(0) {
            Value::Absent => refuse("the optional value holds nothing"),
            value => Ok(vec![value.clone()]),
        }),
        op("OptionalHasElement(~x)", |n| {
            Ok((!matches!(n.value(0), Value::Absent)).into())
        }),
    ]
}

fn sequence(items: Vec<Tensor>) -> Result<Vec<Value>> {
    Ok(vec![Value::Sequence(items)])
}

fn items<'a>(n: &'a Call) -> Result<&'a [Tensor]> {
    match n.value(0) {
        Value::Sequence(items) => Ok(items),
        _ => refuse("the op needs a sequence"),
    }
}

/// The item that the second input names, or else the last.
fn position(n: &Call) -> Result<usize> {
    let count = items(n)?.len();
    let given = n.known_one(1)?.unwrap_or(-1);
    axis(given, count).or_else(|_| refuse(format!("a sequence of {count} has no item {given}")))
}

fn insert(n: &Call) -> Result<Vec<Value>> {
    let mut all = items(n)?.to_vec();
    if all.len() == MOST_PARTS {
        return refuse(format!("a sequence has more than {MOST_PARTS} items"));
    }
    let position = match n.known_one::<i64>(2)? {
        Some(given) if given != all.len() as i64 => axis(given, all.len())?,
        _ => all.len(),
    };
    all.insert(position, n.input(1)?.clone());
    sequence(all)
}

fn split(n: &Call) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = n.axis(0, x.rank())? as isize;
    let given = n.optional(1)?;
    if given.is_some_and(|it| it.rank() > 0) {
        return sequence(x.split_sizes(sizes(&n.known(1)?)?, axis));
    }
    let part = match given {
        Some(_) => positive(only(&n.known(1)?)?)?,
        None => 1,
    };
    if x.dim(axis) / part > MOST_PARTS {
        return refuse(format!("a sequence has more than {MOST_PARTS} items"));
    }
    if given.is_none() && n.int_or("keepdims", 1)? == 0 {
        return sequence(x.unstack(axis));
    }
    let starts = (0..x.dim(axis)).step_by(part);
    sequence(starts.map(|at| x.slice(axis, at..at + part)).collect())
}

fn join(n: &Call) -> Result<Tensor> {
    let axis = required(n.int("axis")?, "axis")? as isize;
    Ok(match n.flag("new_axis")? {
        true => stack(items(n)?, axis),
        false => concatenate(items(n)?, axis),
    })
}
