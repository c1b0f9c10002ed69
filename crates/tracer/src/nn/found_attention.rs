//! Attention that was written as separate ops, as an exporter writes it, found in the trace.

use super::attend;
use crate::trace::origin;
use crate::{DType, Keep, Tensor};
use traxel_ir::{BinaryOp, Call, CallKind, CompareOp, Op};

/// How many masks and scales may lie between the first matmul and the softmax.
const MOST_STEPS: usize = 4;

/// `queries · keysᵀ + bias`.
struct Scores {
    queries: Tensor,
    keys: Tensor,
    bias: Option<Tensor>,
}

/// `shares.matmul(values)`, as one call of attention if `shares` is a softmax of scores.
///
/// PyTorch's exporters replace NaN shares by zeros, for a query whose keys are all hidden. Such a
/// query gives zeros here too, but a NaN that comes from the queries or the keys stays.
#[doc(hidden)]
pub fn matmul_or_attention(shares: &Tensor, values: &Tensor) -> Tensor {
    found(shares, values).unwrap_or_else(|| shares.matmul(values))
}

fn found(shares: &Tensor, values: &Tensor) -> Option<Tensor> {
    let ([batch @ .., _, keys], [same @ .., rows, _]) = (&shares.shape()[..], &values.shape()[..])
    else {
        return None;
    };
    let are_floats = [shares.dtype(), values.dtype()] == [DType::F32; 2];
    if batch != same || keys != rows || !are_floats || shares.size() == 0 {
        return None;
    }
    let unguarded = before_guard(shares);
    let (softmax, operands) = origin(unguarded.as_ref().unwrap_or(shares))?;
    let Op::Call(Call {
        kind: CallKind::Softmax { log: false },
        ..
    }) = softmax
    else {
        return None;
    };
    let Scores {
        queries,
        keys,
        bias,
    } = scores(&operands[0], MOST_STEPS)?;

    // Attention divides by this itself.
    let queries = &queries * (queries.dim(-1) as f64).sqrt();
    let y = attend(&queries, &keys, values, bias.as_ref());
    let Some(bias) = bias else { return Some(y) };
    let sees_any = bias.not_equal(f64::NEG_INFINITY).any(Keep(-1));
    Some(sees_any.select(y, if unguarded.is_some() { 0.0 } else { f64::NAN }))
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
    let is_zero = scalar(zeros)?.known(16)?.item::<f32>().ok()? == 0.0;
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
            && [&dot.contract[0][..], &dot.contract[1]] == [[last], [last - 1]];
        return is_plain.then(|| Scores {
            queries: operands[0].clone(),
            keys: operands[1].swap_axes(-1, -2),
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
