//! Attention as one op, so that a target can compute it without storing the scores.

use super::softmax;
use crate::ops::{common_shape, refuse};
use crate::trace::attempt;
use crate::transforms::{call, fuse};
use crate::{AttentionOptions, DType, Keep, ProductOptions, Result, Tensor, promote_types, random};
use traxel_ir::{CallKind, Dims, Scoring};

fn scores(queries: &Tensor, keys: &Tensor, mask: Option<&Tensor>, scoring: Scoring) -> Tensor {
    // In 16 bits, a large score would overflow or lose the digits that its share depends on.
    let dtype = promote_types(promote_types(DType::F32, queries.dtype()), keys.dtype());
    let products =
        queries.matmul_with(&keys.swap_axes(-1, -2), &ProductOptions::new().dtype(dtype));
    let mut scores = match scoring.scale() {
        Some(scale) => products * scale,
        None => products / (queries.dim(-1) as f64).sqrt(),
    };
    if let Some(cap) = scoring.soft_cap() {
        scores = (scores / cap).tanh() * cap;
    }
    match mask {
        None => scores,
        Some(bias) if bias.dtype().is_inexact() => {
            let is_seen = bias.not_equal(f64::NEG_INFINITY);
            let is_blind = if bias.rank() == 0 {
                !&is_seen
            } else {
                !is_seen.any(Keep(-1))
            };
            // The lowest float is a usual bias, and must still win over a hidden key.
            let hidden = is_blind.select(f32::MIN, f64::NEG_INFINITY);
            is_seen.select(scores + bias.cast(dtype), hidden)
        }
        Some(mask) => mask.select(scores, f32::MIN),
    }
}

/// The values, weighted by the softmax of the scores. `matmul` would take that for attention again.
fn mixed(scores: &Tensor, values: &Tensor, kept: Option<&Tensor>) -> Tensor {
    let mut shares = softmax(scores, -1).cast(values.dtype());
    if let Some(kept) = kept {
        shares = kept.select(shares, 0);
    }
    shares.matmul_with(values, &ProductOptions::new())
}

/// The shape of the scores, if all three are matrices of one type, `f32` or narrower, in batches
/// that broadcast to the queries', and the mask does not add to it.
fn usual_shape([queries, keys, values]: [&Tensor; 3], mask: Option<&Tensor>) -> Option<Vec<usize>> {
    let ([batch @ .., count, size], [.., seen, key_size], [.., valued, _]) =
        (&queries.shape()[..], &keys.shape()[..], &values.shape()[..])
    else {
        return None;
    };
    let fits = |shape: &[usize], to: &[usize]| {
        shape.len() <= to.len()
            && shape
                .iter()
                .rev()
                .zip(to.iter().rev())
                .all(|(&m, &n)| m == n || m == 1)
    };
    let shape = [batch, &[*count, *seen]].concat();
    let suits = |x: &&Tensor| {
        (x.dtype(), x.dtype().widened()) == (queries.dtype(), DType::F32)
            && fits(&x.shape()[..x.rank() - 2], batch)
    };
    let is_masked_well =
        mask.is_none_or(|mask| !mask.dtype().is_complex() && fits(mask.shape(), &shape));
    let sizes_agree = size == key_size && seen == valued;
    let all_suit = [queries, keys, values].iter().all(suits);
    (sizes_agree && all_suit && is_masked_well).then_some(shape)
}

/// Scaled dot-product attention: `softmax(queries · keysᵀ / √size) · values`, each
/// `[..., positions, size]`.
///
/// `mask` broadcasts to `[..., queries, keys]`. A mask of bools or integers is true, or not zero,
/// where a query may attend. A mask of floats is added to the scores and has a gradient, and minus
/// infinity there hides a key. A query that may attend to no key gives the mean of the values, and
/// no NaN.
///
/// In `f32` on a CPU, neither it nor its gradient stores the scores, and it skips masked blocks.
/// The same goes for attention that is written as two matmuls and an `nn::softmax`, with a scale, a
/// bias, a mask or dropout between them.
///
/// ```
/// use traxel::layers::attention;
/// use traxel::{DType, Tensor};
///
/// // With equal scores and a causal mask, each position gets the mean of the values so far.
/// let zeros = Tensor::zeros([2, 4], DType::F32);
/// let values = Tensor::new(&[1f32, 3.0], [2, 1]);
/// let causal = Tensor::ones([2, 2], DType::Bool).tril(0);
/// assert_eq!(attention(&zeros, &zeros, &values, Some(&causal)).to_vec::<f32>()?, [1.0, 2.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn attention(
    queries: &Tensor,
    keys: &Tensor,
    values: &Tensor,
    mask: Option<&Tensor>,
) -> Tensor {
    crate::layer("attention", || {
        attend([queries, keys, values], mask, None, Scoring::default())
    })
}

/// [`attention`] with a scale, a soft cap, a bias, a mask or dropout.
///
/// ```
/// use traxel::Tensor;
/// use traxel::layers::{AttentionOptions, attention_with};
///
/// // The products are 0 and 100. Capped at ln 3, they give weights of 1/4 and 3/4.
/// let queries = Tensor::new(&[10f32], [1, 1]);
/// let keys = Tensor::new(&[0f32, 10.0], [2, 1]);
/// let options = AttentionOptions::new().scale(0.5).soft_cap(3f64.ln());
/// let y = attention_with(&queries, &keys, &keys, &options);
/// assert!((y.item::<f32>()? - 7.5).abs() < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn attention_with(
    queries: &Tensor,
    keys: &Tensor,
    values: &Tensor,
    options: &AttentionOptions,
) -> Tensor {
    let arrays = [queries, keys, values];
    crate::layer("attention", || {
        attempt(&arrays, || attend_with(arrays, options))
    })
}

fn attend_with(arrays: [&Tensor; 3], options: &AttentionOptions) -> Result<Tensor> {
    options.check()?;
    let mask = options.biased_mask();
    let mask = mask.as_ref();
    mask.map_or(Ok(()), Tensor::check)?;
    let Some((key, rate)) = options.dropout.as_ref().filter(|(_, rate)| *rate > 0.0) else {
        return Ok(attend(arrays, mask, None, options.scoring()));
    };
    let shape = shape_of_scores(arrays[0], arrays[1], mask)?;
    let kept = random::bernoulli(key, 1.0 - rate, &shape[..]);
    let y = attend(arrays, mask, Some(&kept), options.scoring());
    // Dividing by 0 would turn the zeros into NaN.
    let factor = if *rate < 1.0 { 1.0 / (1.0 - rate) } else { 0.0 };
    Ok((y.cast(y.dtype().widened()) * factor).cast(y.dtype()))
}

fn shape_of_scores(queries: &Tensor, keys: &Tensor, mask: Option<&Tensor>) -> Result<Dims> {
    let ([batch @ .., count, _], [key_batch @ .., seen, _]) =
        (&queries.shape()[..], &keys.shape()[..])
    else {
        let problem = "attention with dropout needs matrices of queries and keys";
        return refuse(problem, "give each as `[..., positions, size]`");
    };
    let rows = [batch, &[*count, 1]].concat();
    let columns = [key_batch, &[1, *seen]].concat();
    let masked = mask.map_or(&[][..], |mask| &mask.shape()[..]);
    common_shape([&rows[..], &columns[..], masked])
}

/// [`attention`] outside any name scope. With dropout, only the shares that are `kept` count.
#[track_caller]
pub(crate) fn attend(
    [queries, keys, values]: [&Tensor; 3],
    mask: Option<&Tensor>,
    kept: Option<&Tensor>,
    scoring: Scoring,
) -> Tensor {
    let is_call = |shape: &Vec<usize>| {
        let (batch, scores) = shape.split_at(shape.len() - 2);
        let is_ready = |x: &Tensor| x.dtype() == DType::F32 && x.shape()[..x.rank() - 2] == *batch;
        scores[0] >= CallKind::FEW_QUERIES || kept.is_none() && is_ready(keys) && is_ready(values)
    };
    let Some(shape) = usual_shape([queries, keys, values], mask).filter(is_call) else {
        return mixed(&scores(queries, keys, mask, scoring), values, kept);
    };
    let whole = |([queries, keys, values], mask, kept): ([Tensor; 3], Tensor, Option<Tensor>)| {
        let scores = scores(&queries, &keys, Some(&mask), scoring);
        (
            mixed(&scores, &values, kept.as_ref()),
            scores.stop_gradient().logsumexp(-1),
        )
    };
    fuse(
        (
            [queries, keys, values].map(Tensor::clone),
            mask.cloned(),
            kept.cloned(),
        ),
        |(arrays, mask, kept)| {
            // A group of heads that shares its keys and values gets no copies of them.
            let mut batch = shape[..shape.len() - 2].to_vec();
            let is_shared = arrays[1..].iter().all(|x| x.rank() < 3 || x.dim(-3) == 1);
            if let Some(heads) = batch.last_mut().filter(|_| is_shared) {
                *heads = 1;
            }
            let [queries, keys, values] = arrays;
            let spread = |x: Tensor| x.broadcast_to([&batch, &x.shape()[x.rank() - 2..]].concat());
            let arrays = [queries, spread(keys), spread(values)];
            let mask = mask.unwrap_or_else(|| true.into());
            let dtype = if mask.dtype().is_float() {
                DType::F32
            } else {
                DType::Bool
            };
            let mask = mask.cast(dtype).broadcast_to(&shape[..]);
            let kept = kept.map(|it| it.broadcast_to(&shape[..]));
            let kind = CallKind::Attention {
                drops: kept.is_some(),
                scoring,
            };
            call("attention", kind, (arrays, mask, kept), whole).0
        },
    )
}
