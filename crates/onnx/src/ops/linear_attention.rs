//! Linear attention, whose state is a matrix for each head, as a scan over positions.

use super::{Op, several};
use crate::call::{Call, size};
use traxel_base::{DType, Result};
use traxel_tracer::{Tensor, einsum, scan};

pub fn ops() -> Vec<Op> {
    vec![several(
        "LinearAttention(q, k, v, state, decay, beta; chunk_size, kv_num_heads, q_num_heads, \
         v_num_heads, scale, update_rule)",
        linear_attention,
    )]
}

/// `[batch, positions, heads * size]` as `[positions, batch, heads, size]`.
fn by_position(x: &Tensor, heads: usize) -> Tensor {
    let [batch, length, width] = x.dims();
    let split = x.reshape([batch, length, heads, width / heads]);
    split.swap_axes(0, 1).cast(DType::F32)
}

fn linear_attention(n: &Call) -> Result<Vec<Tensor>> {
    let key_heads = n.count("kv_num_heads")?;
    let heads = size(n.int_or("v_num_heads", 0)?)?.max(key_heads);
    let queries = by_position(n.input(0)?, n.count("q_num_heads")?).repeat(heads / key_heads, 2);
    let keys = by_position(n.input(1)?, key_heads).repeat(heads / key_heads, 2);
    let values = by_position(n.input(2)?, heads);
    let [length, batch, query_heads, key_size] = queries.dims();
    let queries = queries.reshape([length, batch, heads, query_heads / heads, key_size]);

    // The rule says no more than which of these two the node has.
    let rules = ["gated_delta", "linear", "gated", "delta"];
    let rule = n.choice("update_rule", &rules)?;
    let decay = rule.contains("gated").then(|| n.input(4)).transpose()?;
    let decay = decay.map(|decay| by_position(decay, heads).exp().expand_dims(-1));
    let beta = rule.contains("delta").then(|| n.input(5)).transpose()?;
    let beta = beta.map(|beta| beta.swap_axes(0, 1).expand_dims(-1).cast(DType::F32));

    let zeros = Tensor::zeros([batch, heads, key_size, values.dim(3)], n.input(0)?.dtype());
    let first = n.optional(3)?.unwrap_or(&zeros);
    let keeps_states = n.wants(2);
    let step = |mut state: Tensor, ([q, k, mut v], [decay, beta]): Step| {
        if let Some(decay) = decay {
            state *= decay;
        }
        if let Some(beta) = beta {
            v = beta * (v - einsum("bhkv,bhk->bhv", [&state, &k]));
        }
        state += k.expand_dims(-1) * v.expand_dims(-2);
        let read = einsum("bhgk,bhkv->bhgv", [&q, &state]);
        (state.clone(), (read, keeps_states.then_some(state)))
    };
    let steps = ([queries, keys, values], [decay, beta]);
    let (last, (reads, states)) = scan(first.cast(DType::F32), steps, step);

    let scale = n.float("scale")?.filter(|&scale| scale != 0.0);
    let scale = scale.unwrap_or(1.0 / (key_size as f64).sqrt());
    let y = (reads * scale).swap_axes(0, 1).flatten(2);
    let mut results = vec![y.cast(zeros.dtype()), last.cast(first.dtype())];
    results.extend(states.map(|it| it.swap_axes(0, 1).cast(first.dtype())));
    Ok(results)
}

/// One position's query, key and value, and its decay and rate of update.
type Step = ([Tensor; 3], [Option<Tensor>; 2]);
