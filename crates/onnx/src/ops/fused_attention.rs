//! ONNX Runtime's forms of attention.

use super::attention::{
    Attention, after_past, join_heads, per_example, rotary_result, rotate, split_heads,
};
use super::indexing::{gather, inside};
use super::{Op, op, several};
use crate::call::{Call, refuse, size, sizes};
use traxel_base::{DType, Result};
use traxel_tracer::{Tensor, concatenate, stack};

pub fn ops() -> Vec<Op> {
    vec![
        several(
            "com.microsoft.Attention(x, weights, bias, mask, past, score_bias; num_heads, scale, \
             mask_filter_value, qkv_hidden_sizes, unidirectional)",
            projected_attention,
        ),
        several(
            "com.microsoft.MultiHeadAttention(q, k, v, bias, mask, score_bias, past_key, \
             past_value; num_heads, scale, mask_filter_value, unidirectional)",
            multi_head_attention,
        ),
        several(
            "com.microsoft.GroupQueryAttention(q, k, v, past_key, past_value, last_positions, \
             #total_length, =cos, =sin, positions, score_bias; num_heads, kv_num_heads, scale, \
             softcap, local_window_size, do_rotary, rotary_interleaved, smooth_softmax)",
            group_query_attention,
        ),
        op(
            "com.microsoft.RotaryEmbedding(x, positions, =cos, =sin; interleaved, num_heads, \
             rotary_embedding_dim, scale, is_packed_batching)",
            rotary_embedding,
        ),
    ]
}

/// The joined heads' result, with the mask, bias and past keys that are these inputs.
fn attend(n: &Call, operands: [Tensor; 3], [mask, bias, past]: [usize; 3]) -> Result<Tensor> {
    let mut attention = Attention::new(n, operands)?;
    attention.bias = n.optional(bias)?.cloned();
    if let Some(mask) = n.optional(mask)? {
        let batch = attention.queries.dim(0);
        let keys = attention.key_positions();
        let is_seen = match mask.shape()[..] {
            [count] if count == batch => keys.less(per_example(mask)),
            [count] if count == 2 * batch => {
                let [ends, starts] = mask.split(0).map(|it| per_example(&it));
                keys.less(ends) & keys.greater_equal(starts)
            }
            [_, _] => mask.greater(0).expand_dims([1, 2]),
            [_, _, _] => mask.greater(0).expand_dims(1),
            _ => return refuse(format!("traxel takes no mask of shape {:?}", mask.shape())),
        };
        let hidden = is_seen.select(0.0, n.float_or("mask_filter_value", -10_000.0)?);
        let hidden = hidden.cast(attention.queries.dtype());
        attention.bias = Some(n.plus(hidden, bias)?);
    }
    if n.flag("unidirectional")? {
        let past = n.optional(past)?.map_or(0, |past| past.dim(-2));
        if attention.keys.dim(2) != past + attention.queries.dim(2) {
            return refuse("causal attention needs one new key for each query");
        }
        attention.restrict(attention.distances(past).less_equal(0));
    }
    Ok(join_heads(&attention.result()))
}

/// The last axis in three parts, of these sizes.
fn three(x: &Tensor, widths: &[usize]) -> Result<[Tensor; 3]> {
    let parts = x.split_sizes(widths, -1).try_into();
    parts.or_else(|_| refuse("queries, keys and values need three sizes"))
}

fn projected_attention(n: &Call) -> Result<Vec<Tensor>> {
    let projected = n.plus(n.input(0)?.matmul(n.input(1)?), 2)?;
    let widths = match n.ints("qkv_hidden_sizes")? {
        Some(given) => sizes(given)?,
        None => vec![projected.dim(-1) / 3; 3],
    };
    let heads = n.count("num_heads")?;
    let [queries, mut keys, mut values] =
        three(&projected, &widths)?.map(|x| split_heads(&x, heads));
    if let Some(past) = n.optional(4)? {
        keys = concatenate([past.index(0), keys], 2);
        values = concatenate([past.index(1), values], 2);
    }
    let present = n.wants(1).then(|| stack([&keys, &values], 0));
    let y = attend(n, [queries, keys, values], [3, 5, 4])?;
    Ok([y].into_iter().chain(present).collect())
}

fn multi_head_attention(n: &Call) -> Result<Vec<Tensor>> {
    let heads = n.count("num_heads")?;
    let width = n.input(0)?.dim(-1);
    let operand = |position: usize| -> Result<Tensor> {
        let x = n.input(position)?;
        // Keys and values that are split already have their bias too.
        if position > 0 && x.rank() == 4 {
            return Ok(x.clone());
        }
        let start = position * width;
        let bias = n
            .optional(3)?
            .map(|it| it.slice(0, start..start + x.dim(-1)));
        Ok(split_heads(&bias.map_or(x.clone(), |bias| x + bias), heads))
    };
    let keys = after_past(n, 6, operand(1)?)?;
    let values = after_past(n, 7, operand(2)?)?;
    let y = attend(n, [operand(0)?, keys.clone(), values.clone()], [4, 5, 6])?;
    Ok(vec![y, keys, values])
}

fn group_query_attention(n: &Call) -> Result<Vec<Tensor>> {
    if n.int_or("smooth_softmax", 0)? == 1 {
        return n.only_default("smooth_softmax", 0).map(|()| Vec::new());
    }
    let x = n.input(0)?;
    let [batch, length, width] = x.dims();
    let heads = n.count("num_heads")?;
    let key_heads = n.count("kv_num_heads")?;
    let [queries, keys, values] = match n.optional(1)? {
        Some(keys) => [x, keys, n.input(2)?].map(Tensor::clone),
        None => {
            let size = width / (heads + 2 * key_heads);
            three(x, &[heads * size, key_heads * size, key_heads * size])?
        }
    };
    let mut queries = split_heads(&queries, heads);
    let mut keys = split_heads(&keys, key_heads);
    let values = split_heads(&values, key_heads);

    // The first call's examples start at 0, and may be padded after their ends.
    let total = size(crate::call::only(&n.known(6)?)?)?;
    let ends = n.input(5)?.reshape([-1, 1]) + 1;
    let starts = match total == length {
        true => ends.zeros_like(),
        false => &ends - length,
    };
    let places = &starts + Tensor::arange(length);
    if n.flag("do_rotary")? {
        let positions = n.optional(9)?.unwrap_or(&places);
        let angles = [
            gather(n.input(7)?, positions, 0)?,
            gather(n.input(8)?, positions, 0)?,
        ];
        let is_interleaved = n.flag("rotary_interleaved")?;
        queries = rotate(&queries, angles.clone(), is_interleaved);
        keys = rotate(&keys, angles, is_interleaved);
    }
    let cached = |past: usize, new: Tensor| -> Result<Tensor> {
        let Some(past) = n.optional(past)? else {
            return Ok(new);
        };
        let more = total.saturating_sub(past.dim(2));
        let cache = past.pad([(0, 0), (0, 0), (0, more), (0, 0)], 0);
        let rows = Tensor::iota([batch, 1], 0, DType::I32);
        let places = inside(&places, cache.dim(2))?;
        Ok(cache.at((rows, .., places)).set(new.swap_axes(1, 2)))
    };
    let keys = cached(3, keys)?;
    let values = cached(4, values)?;

    let [seen_keys, seen_values] = [&keys, &values].map(|x| x.slice(2, ..total));
    let mut attention = Attention::new(n, [queries, seen_keys, seen_values])?;
    attention.bias = n.optional(10)?.cloned();
    let distances = attention.distances(per_example(&starts));
    attention.restrict(distances.less_equal(0));
    if let window @ 1.. = n.int_or("local_window_size", -1)? {
        attention.restrict(distances.greater(-window.min(i32::MAX.into())));
    }
    Ok(vec![join_heads(&attention.result()), keys, values])
}

fn rotary_embedding(n: &Call) -> Result<Tensor> {
    n.only_default("is_packed_batching", 0)?;
    if n.float_or("scale", 1.0)? != 1.0 {
        return refuse("traxel takes no scale for rotary positions");
    }
    let x = n.input(0)?;
    let mut positions = n.input(1)?.clone();
    // One number is the position of the first.
    if positions.size() == 1 {
        positions = positions.reshape([1, 1]) + Tensor::arange(x.dim(-2));
    }
    let angles = [
        gather(n.input(2)?, &positions, 0)?,
        gather(n.input(3)?, &positions, 0)?,
    ];
    let heads = match size(n.int_or("num_heads", 0)?)? {
        0 => x.dim(-1) / angles[0].dim(-1).max(1) / 2,
        heads => heads,
    };
    rotary_result(n, angles, heads)
}
