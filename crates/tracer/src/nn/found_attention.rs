//! Attention that was written as separate ops, by hand or by an exporter, found in the trace.

use super::attend;
use crate::trace::{at, here, origin, precision};
use crate::{DType, Keep, Tensor};
use traxel_ir::{BinaryOp, Call, CallKind, CompareOp, Op, Scoring};

/// How many masks and scales may lie on each side of the softmax.
const MOST_STEPS: usize = 4;
/// With fewer queries or keys, the scores are about as small as what they are made from.
const LEAST_POSITIONS: usize = 16;
/// With queries that are more times wider than the values, the scores are most of the work, and a
/// softmax that is used again should not be computed again.
const MOST_WIDER: usize = 4;
/// A score that is replaced by this or less is hidden, unless all its query's scores are. It is
/// the usual -1e9, as any type rounds that.
const HIDDEN: f32 = -9.9e8;

/// `queries · keysᵀ · scale + bias`.
struct Scores {
    queries: Tensor,
    keys: Tensor,
    scale: Option<Tensor>,
    bias: Option<Tensor>,
}

/// The shares that are `kept` of a softmax, times a factor, as dropout leaves them.
struct Shares {
    softmax: Tensor,
    kept: Option<Tensor>,
    factor: Option<Tensor>,
}

/// `shares.matmul(values)` as one call of attention, if `shares` is a softmax of scores.
#[track_caller]
pub(crate) fn written_attention(shares: &Tensor, values: &Tensor) -> Option<Tensor> {
    let &[.., queries, keys] = &shares.shape()[..] else {
        return None;
    };
    if queries.min(keys) < LEAST_POSITIONS {
        return None;
    }
    at(here(), || {
        found(before_dropout(shares, values)?, values, f64::NAN)
    })
}

/// `shares.matmul(values)`, for an imported model.
///
/// PyTorch's exporters replace NaN shares by zeros, for a query whose keys are all hidden. Such a
/// query gives zeros here too, but a NaN that comes from the queries or the keys stays.
#[doc(hidden)]
pub fn matmul_or_attention(shares: &Tensor, values: &Tensor) -> Tensor {
    let attention =
        before_dropout(shares, values).and_then(|shares| match before_guard(&shares.softmax) {
            Some(softmax) => found(Shares { softmax, ..shares }, values, 0.0),
            None => found(shares, values, f64::NAN),
        });
    attention.unwrap_or_else(|| shares.matmul(values))
}

/// What `x` was before any dropout, if it and the values have the types that attention takes.
fn before_dropout(x: &Tensor, values: &Tensor) -> Option<Shares> {
    let ([batch @ .., _, keys], [same @ .., rows, _]) = (&x.shape()[..], &values.shape()[..])
    else {
        return None;
    };
    let are_floats = x.dtype() == values.dtype() && is_usual(x);
    if batch != same || keys != rows || !are_floats || x.size() == 0 {
        return None;
    }
    let mut shares = Shares {
        softmax: unconverted(x, values),
        kept: None,
        factor: None,
    };
    for _ in 0..MOST_STEPS {
        let Some((inner, step)) = dropout_step(&shares.softmax) else {
            break;
        };
        shares.softmax = unconverted(&inner, values);
        match step.dtype() {
            DType::Bool => shares.kept = Some(shares.kept.map_or(step.clone(), |it| it & step)),
            _ => shares.factor = Some(shares.factor.map_or(step.clone(), |it| it * step)),
        }
    }
    Some(shares)
}

/// If `x` is another array times one number, or with only some flagged elements kept: both of them.
fn dropout_step(x: &Tensor) -> Option<(Tensor, Tensor)> {
    let flags = |x: &Tensor| before_conversion(x).filter(|it| it.dtype() == DType::Bool);
    let factor = |x: &Tensor| Some(scalar(x)?.cast(DType::F32));
    let (op, operands) = origin(x)?;
    if op == Op::Select && known_number(&operands[2]) == Some(0.0) {
        return Some((operands[1].clone(), operands[0].clone()));
    }
    if op == Op::Binary(BinaryOp::Div) {
        return Some((operands[0].clone(), 1.0 / factor(&operands[1])?));
    }
    (0..2)
        .filter(|_| op == Op::Binary(BinaryOp::Mul))
        .find_map(|side| {
            let other = &operands[1 - side];
            Some((
                operands[side].clone(),
                flags(other).or_else(|| factor(other))?,
            ))
        })
}

/// Whether it is `f32` or `bf16`. In `f16`, queries could overflow when they are scaled.
fn is_usual(x: &Tensor) -> bool {
    matches!(x.dtype(), DType::F32 | DType::Bf16)
}

/// `x` before any conversions between the usual types, if the values are narrow. In attention on
/// `f32`, a rounding must be meant.
fn unconverted(x: &Tensor, values: &Tensor) -> Tensor {
    match before_conversion(x).filter(|it| is_usual(it) && values.dtype() == DType::Bf16) {
        Some(before) => unconverted(&before, values),
        None => x.clone(),
    }
}

fn before_conversion(x: &Tensor) -> Option<Tensor> {
    let (Op::Convert(_), mut operands) = origin(x)? else {
        return None;
    };
    operands.pop()
}

/// A query whose scores are all minus infinity gives `if_blind`.
fn found(shares: Shares, values: &Tensor, if_blind: f64) -> Option<Tensor> {
    let (softmax, operands) = origin(&shares.softmax)?;
    let Op::Call(Call {
        kind: CallKind::Softmax { log: false },
        ..
    }) = softmax
    else {
        return None;
    };
    let masked = before_mask(&unconverted(&operands[0], values));
    let unmasked = masked.as_ref().map_or(&operands[0], |it| &it.scores);
    let Scores {
        queries,
        keys,
        scale,
        bias,
    } = scores(unmasked, values, MOST_STEPS)?;
    if queries.dtype() != values.dtype() || queries.dim(-1) > MOST_WIDER * values.dim(-1) {
        return None;
    }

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
    let root = Tensor::scalar((queries.dim(-1) as f32).sqrt());
    let queries = times(&queries, &scale.map_or(root.clone(), |scale| scale * root));
    let y = attend(
        [&queries, &keys, values],
        mask.as_ref(),
        shares.kept.as_ref(),
        Scoring::default(),
    );
    let y = shares.factor.map_or(y.clone(), |factor| times(&y, &factor));
    // Zeroing shares is also how people get rid of a blind query's NaNs.
    let rows = [(is_seen, if_blind), (shares.kept, 0.0)].into_iter();
    Some(rows.fold(y, |y, (flags, otherwise)| match flags {
        Some(flags) => unrepeated(&flags).any(Keep(-1)).select(y, otherwise),
        None => y,
    }))
}

/// With one rounding.
fn times(x: &Tensor, factor: &Tensor) -> Tensor {
    (x.cast(DType::F32) * factor).cast(x.dtype())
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

fn scores(x: &Tensor, values: &Tensor, steps: usize) -> Option<Scores> {
    let (op, operands) = origin(&unconverted(x, values))?;
    if let Op::Dot(dot) = &op {
        let last = x.rank() - 1;
        let is_batch = |axes: &[usize]| axes.iter().copied().eq(0..last - 1);
        let is_plain = dot.batch.iter().all(|it| is_batch(it))
            && operands
                .iter()
                .all(|it| it.rank() == x.rank() && it.size() > 0)
            && dot.contract[0][..] == [last]
            && dot.precision == precision();
        let [(queries, first), (keys, second)] = [0, 1].map(|side| before_scale(&operands[side]));
        let keys = match dot.contract[1][..] {
            [axis] if is_plain && axis == last => keys,
            [_] if is_plain => keys.swap_axes(-1, -2),
            _ => return None,
        };
        return Some(Scores {
            queries,
            keys,
            scale: first.into_iter().chain(second).reduce(|x, y| x * y),
            bias: None,
        });
    }
    let (Op::Binary(op), [first, second]) = (op, &operands[..]) else {
        return None;
    };
    let steps = steps.checked_sub(1)?;
    let (inner, other) = match scores(first, values, steps) {
        Some(inner) => (inner, second),
        None if op == BinaryOp::Div => return None,
        None => (scores(second, values, steps)?, first),
    };
    if op == BinaryOp::Add {
        let term = unrepeated(other);
        let bias = Some(inner.bias.map_or(term.clone(), |bias| bias + term));
        return Some(Scores { bias, ..inner });
    }
    let factor = scalar(other).filter(|_| inner.bias.is_none())?;
    let factor = match op {
        BinaryOp::Mul => factor.cast(DType::F32),
        BinaryOp::Div => 1.0 / factor.cast(DType::F32),
        _ => return None,
    };
    let scale = Some(inner.scale.map_or(factor.clone(), |scale| scale * factor));
    Some(Scores { scale, ..inner })
}

/// What `x` was before it was multiplied by one number, if it was, and that number. An exporter
/// scales keys that it has transposed, and the transposes cancel only if they meet.
fn before_scale(x: &Tensor) -> (Tensor, Option<Tensor>) {
    if let Some((Op::Binary(BinaryOp::Mul), operands)) = origin(x)
        && let Some(factor) = scalar(&operands[1])
    {
        return (operands[0].clone(), Some(factor.cast(DType::F32)));
    }
    (x.clone(), None)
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
