//! Attention that was written as separate ops, by hand or by an exporter, found in the trace.

use super::attend;
use crate::trace::{origin, precision};
use crate::{DType, Keep, Tensor};
use traxel_ir::{BinaryOp, Call, CallKind, CompareOp, Op};

/// How many masks and scales may lie between the first matmul and the softmax.
const MOST_STEPS: usize = 4;
/// With fewer queries or keys, the scores are about as small as what they are made from.
const LEAST_POSITIONS: usize = 16;
/// A score that is replaced by this or less is hidden, unless all its query's scores are.
const HIDDEN: f32 = -1e9;

/// `queries · keysᵀ + bias`.
struct Scores {
    queries: Tensor,
    keys: Tensor,
    bias: Option<Tensor>,
}

/// `shares.matmul(values)` as one call of attention, if `shares` is a softmax of scores.
pub(crate) fn written_attention(shares: &Tensor, values: &Tensor) -> Option<Tensor> {
    let &[.., queries, keys] = &shares.shape()[..] else {
        return None;
    };
    if queries.min(keys) < LEAST_POSITIONS {
        return None;
    }
    found(shares, values, f64::NAN)
}

/// `shares.matmul(values)`, for an imported model.
///
/// PyTorch's exporters replace NaN shares by zeros, for a query whose keys are all hidden. Such a
/// query gives zeros here too, but a NaN that comes from the queries or the keys stays.
#[doc(hidden)]
pub fn matmul_or_attention(shares: &Tensor, values: &Tensor) -> Tensor {
    let attention = match before_guard(shares) {
        Some(unguarded) => found(&unguarded, values, 0.0),
        None => found(shares, values, f64::NAN),
    };
    attention.unwrap_or_else(|| shares.matmul(values))
}

/// A query whose scores are all minus infinity gives `if_blind`.
fn found(shares: &Tensor, values: &Tensor, if_blind: f64) -> Option<Tensor> {
    let ([batch @ .., _, keys], [same @ .., rows, _]) = (&shares.shape()[..], &values.shape()[..])
    else {
        return None;
    };
    let are_floats = [shares.dtype(), values.dtype()] == [DType::F32; 2];
    if batch != same || keys != rows || !are_floats || shares.size() == 0 {
        return None;
    }
    let (softmax, operands) = origin(shares)?;
    let Op::Call(Call {
        kind: CallKind::Softmax { log: false },
        ..
    }) = softmax
    else {
        return None;
    };
    let masked = before_mask(&operands[0]);
    let unmasked = masked.as_ref().map_or(&operands[0], |it| &it.scores);
    let Scores {
        queries,
        keys,
        bias,
    } = scores(unmasked, MOST_STEPS)?;

    // Where all of a query's scores are replaced by one number, attention's mean of values is right.
    let (mask, is_seen) = match (bias, masked) {
        (Some(_), Some(_)) => return None,
        (Some(bias), None) => (Some(bias.clone()), Some(bias.not_equal(f64::NEG_INFINITY))),
        (None, Some(Masked { is_seen, level, .. })) => (
            Some(is_seen.clone()),
            level.is_infinite().then_some(is_seen),
        ),
        (None, None) => (None, None),
    };
    // Attention divides by this itself.
    let queries = &queries * (queries.dim(-1) as f64).sqrt();
    let y = attend(&queries, &keys, values, mask.as_ref());
    Some(match is_seen {
        Some(is_seen) => is_seen.any(Keep(-1)).select(y, if_blind),
        None => y,
    })
}

/// `is_seen.select(scores, level)`.
struct Masked {
    is_seen: Tensor,
    scores: Tensor,
    level: f32,
}

fn before_mask(x: &Tensor) -> Option<Masked> {
    let (Op::Select, operands) = origin(x)? else {
        return None;
    };
    let hiding = |x: &Tensor| known_number(x).filter(|&level| level <= HIDDEN);
    let flags = unrepeated(&operands[0]);
    let (is_seen, scores, level) = match hiding(&operands[2]) {
        Some(level) => (flags, &operands[1], level),
        None => (!flags, &operands[2], hiding(&operands[1])?),
    };
    Some(Masked {
        is_seen,
        scores: scores.clone(),
        level,
    })
}

/// `x`, if this is `x` with zeros for its NaNs.
fn before_guard(guarded: &Tensor) -> Option<Tensor> {
    let (Op::Select, operands) = origin(guarded)? else {
        return None;
    };
    let [condition, zeros, x] = &operands[..] else {
        return None;
    };
    let (Op::Compare(CompareOp::Ne), compared) = origin(condition)? else {
        return None;
    };
    let is_zero = known_number(zeros)? == 0.0;
    (is_zero && compared.iter().all(|it| it.is_same_traced(x))).then(|| x.clone())
}

fn scores(x: &Tensor, steps: usize) -> Option<Scores> {
    let (op, operands) = origin(x)?;
    if let Op::Dot(dot) = &op {
        let last = x.rank() - 1;
        let is_batch = |axes: &[usize]| axes.iter().copied().eq(0..last - 1);
        let is_plain = dot.batch.iter().all(|it| is_batch(it))
            && operands
                .iter()
                .all(|it| it.rank() == x.rank() && it.size() > 0)
            && dot.contract[0][..] == [last]
            && dot.precision == precision();
        let keys = match dot.contract[1][..] {
            [axis] if is_plain && axis == last => operands[1].clone(),
            [_] if is_plain => operands[1].swap_axes(-1, -2),
            _ => return None,
        };
        return Some(Scores {
            queries: operands[0].clone(),
            keys,
            bias: None,
        });
    }
    let (Op::Binary(op), [first, second]) = (op, &operands[..]) else {
        return None;
    };
    let steps = steps.checked_sub(1)?;
    let (inner, other) = match scores(first, steps) {
        Some(inner) => (inner, second),
        None if op == BinaryOp::Div => return None,
        None => (scores(second, steps)?, first),
    };
    if op == BinaryOp::Add {
        let term = unrepeated(other);
        let bias = Some(inner.bias.map_or(term.clone(), |bias| bias + term));
        return Some(Scores { bias, ..inner });
    }
    let factor = scalar(other).filter(|_| inner.bias.is_none())?;
    let queries = match op {
        BinaryOp::Mul => inner.queries * factor,
        BinaryOp::Div => inner.queries / factor,
        _ => return None,
    };
    Some(Scores { queries, ..inner })
}

/// `x` with size 1 along the axes that a broadcast gave it.
fn unrepeated(x: &Tensor) -> Tensor {
    let Some((Op::Broadcast { shape, axes }, operands)) = origin(x) else {
        return x.clone();
    };
    let size = |axis| if axes.contains(&axis) { shape[axis] } else { 1 };
    operands[0].reshape(Vec::from_iter((0..shape.len()).map(size)))
}

/// The one number that `x` repeats.
fn scalar(x: &Tensor) -> Option<Tensor> {
    Some(unrepeated(x)).filter(|it| it.size() == 1)
}

/// That number, if it is a constant.
fn known_number(x: &Tensor) -> Option<f32> {
    scalar(x)?.known(16)?.item().ok()
}
