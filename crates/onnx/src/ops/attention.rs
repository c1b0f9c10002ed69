//! Attention and rotary positions, as the standard defines them. The fused ops share their parts.

use super::indexing::gather;
use super::products::scaled;
use super::reductions::softmax;
use super::{Op, op, several};
use crate::call::{Call, positive, refuse, size};
use traxel_base::{DType, Result};
use traxel_tracer::{Keep, ProductOptions, Step, Tensor, concatenate, nn, stack};

pub fn ops() -> Vec<Op> {
    vec![
        several(
            "Attention(q, k, v, mask, past_key, past_value, key_lengths; is_causal, kv_num_heads, \
             q_num_heads, qk_matmul_output_mode, scale, softcap, softmax_precision, \
             left_window_size, right_window_size)",
            attention,
        ),
        op(
            "ai.onnx.preview.FlexAttention(q, k, v; prob_mod, score_mod, scale, softmax_precision)",
            flex_attention,
        ),
        op(
            "RotaryEmbedding(x, =cos, =sin, positions; interleaved, num_heads, \
             rotary_embedding_dim)",
            rotary_embedding,
        ),
    ]
}

/// `[batch, positions, heads * size]` as `[batch, heads, positions, size]`.
pub fn split_heads(x: &Tensor, heads: usize) -> Tensor {
    let [batch, length, width] = x.dims();
    let split = x.reshape([batch, length, heads, width / heads.max(1)]);
    split.swap_axes(1, 2)
}

pub fn join_heads(x: &Tensor) -> Tensor {
    x.swap_axes(1, 2).flatten(2)
}

/// `x` after the positions of an input that holds earlier ones, if the node has it.
pub fn after_past(n: &Call, position: usize, x: Tensor) -> Result<Tensor> {
    Ok(match n.optional(position)? {
        Some(past) => concatenate([past, &x], 2),
        None => x,
    })
}

/// Attention over `[batch, heads, positions, size]`. Keys and values can have fewer heads.
pub struct Attention {
    pub queries: Tensor,
    pub keys: Tensor,
    pub values: Tensor,
    /// `None` or 0 for the usual one.
    pub scale: Option<f64>,
    /// The bound that a `tanh` puts on the scores, or 0 for none.
    pub cap: f64,
    /// Which keys each query sees. A query that sees none gives zeros.
    pub is_seen: Option<Tensor>,
    /// What is added to the scores.
    pub bias: Option<Tensor>,
    /// Whether the scores are rounded to `f16`, as the standard op's are unless it says otherwise.
    is_half: bool,
}

impl Attention {
    pub fn new(n: &Call, [queries, keys, values]: [Tensor; 3]) -> Result<Attention> {
        let [_, heads, _, _] = queries.dims();
        let [_, key_heads, _, _] = keys.dims();
        if heads == 0 || key_heads == 0 || heads % key_heads != 0 {
            return refuse(format!("{heads} heads cannot share {key_heads} of keys"));
        }
        Ok(Attention {
            queries,
            keys,
            values,
            scale: n.float("scale")?,
            cap: n.float_or("softcap", 0.0)?,
            is_seen: None,
            bias: None,
            is_half: false,
        })
    }

    /// Hides the keys where `is_seen` is false.
    pub fn restrict(&mut self, is_seen: Tensor) {
        self.is_seen = Some(match &self.is_seen {
            Some(earlier) => earlier & is_seen,
            None => is_seen,
        });
    }

    /// The position of each key, along the last axis.
    pub fn key_positions(&self) -> Tensor {
        Tensor::iota([self.keys.dim(2)], 0, DType::I32)
    }

    /// How far each key lies after each query, if the first query is at `offset`.
    pub fn distances(&self, offset: impl Into<Tensor>) -> Tensor {
        let shape = [self.queries.dim(2), self.keys.dim(2)];
        let [queries, keys] = [0, 1].map(|axis| Tensor::iota(shape, axis, DType::I32));
        keys - queries - offset
    }

    fn group(&self) -> usize {
        self.queries.dim(1) / self.keys.dim(1).max(1)
    }

    /// The scale, over the usual one.
    fn factor(&self) -> f64 {
        let scale = self.scale.filter(|&scale| scale != 0.0);
        let factor = scale.map_or(1.0, |it| it * (self.queries.dim(3) as f64).sqrt());
        if factor as f32 == 1.0 { 1.0 } else { factor }
    }

    fn mask(&self) -> Option<Tensor> {
        match (&self.is_seen, &self.bias) {
            (Some(is_seen), Some(bias)) => Some(is_seen.select(bias, f64::NEG_INFINITY)),
            (is_seen, bias) => is_seen.clone().or(bias.clone()),
        }
    }

    /// `y`, with zeros for each query that sees no key.
    fn unless_blind(&self, y: Tensor) -> Tensor {
        let is_seen = match self.mask() {
            None => return y,
            Some(mask) if mask.dtype() == DType::Bool => mask,
            Some(bias) => bias.not_equal(f64::NEG_INFINITY),
        };
        is_seen.any(Keep(-1)).select(y, 0)
    }

    fn scores(&self) -> Tensor {
        let keys = self.keys.repeat(self.group(), 1).swap_axes(2, 3);
        let scale = self.factor() / (self.queries.dim(3) as f64).sqrt();
        if self.is_half {
            return (&self.queries * scale.sqrt()).matmul(&(keys * scale.sqrt()));
        }
        let wide = ProductOptions::new().dtype(self.queries.dtype().widened());
        self.queries.matmul_with(&keys, &wide) * scale
    }

    fn capped(&self) -> Tensor {
        match self.cap > 0.0 {
            true => (self.scores() / self.cap).tanh() * self.cap,
            false => self.scores(),
        }
    }

    fn masked(&self) -> Tensor {
        match self.mask() {
            None => self.capped(),
            Some(mask) if mask.dtype() == DType::Bool => {
                mask.select(self.capped(), f64::NEG_INFINITY)
            }
            Some(bias) => self.capped() + bias,
        }
    }

    fn shares(&self) -> Tensor {
        self.unless_blind(softmax(&self.unless_blind(self.masked()), 3))
    }

    fn weighted(&self, shares: &Tensor) -> Tensor {
        let values = self.values.repeat(self.group(), 1);
        let y = shares.cast(self.queries.dtype()).matmul(&values);
        y.cast(self.queries.dtype())
    }

    pub fn result(&self) -> Tensor {
        if self.cap > 0.0 || self.is_half {
            return self.weighted(&self.shares());
        }
        // The heads of a group get an axis of their own, so their keys are not copied.
        let [batch, heads, length, _] = self.queries.dims();
        let grouped = |x: &Tensor| {
            let shape = [batch, self.keys.dim(1), self.group(), length, x.dim(-1)];
            x.broadcast_to([batch, heads, length, x.dim(-1)])
                .reshape(shape)
        };
        let queries = grouped(&scaled(self.queries.clone(), self.factor()));
        let [keys, values] = [&self.keys, &self.values].map(|x| x.expand_dims(2));
        let mask = self.mask().map(|mask| match mask.rank() {
            0..=2 => mask,
            _ if mask.dim(-3) == 1 => mask.expand_dims(-3),
            _ => grouped(&mask),
        });
        let y = traxel_tracer::attention(&queries, &keys, &values, mask.as_ref());
        let y = y.reshape([batch, heads, length, self.values.dim(3)]);
        self.unless_blind(y.cast(self.queries.dtype()))
    }
}

/// A number for each example, shaped to broadcast over scores.
pub fn per_example(numbers: &Tensor) -> Tensor {
    numbers.reshape([-1, 1, 1, 1]).cast(DType::I32)
}

fn attention(n: &Call) -> Result<Vec<Tensor>> {
    let is_joined = n.input(0)?.rank() == 3;
    let heads = |position, name| -> Result<Tensor> {
        let x = n.input(position)?;
        Ok(match is_joined {
            true => split_heads(x, n.count(name)?),
            false => x.clone(),
        })
    };
    let queries = heads(0, "q_num_heads")?;
    let keys = after_past(n, 4, heads(1, "kv_num_heads")?)?;
    let values = after_past(n, 5, heads(2, "kv_num_heads")?)?;
    let mut attention = Attention::new(n, [queries, keys, values])?;
    let precision = n.dtype("softmax_precision")?;
    attention.is_half = precision.unwrap_or(attention.queries.dtype()) == DType::F16;
    mask(n, &mut attention)?;

    let y = attention.result();
    let y = if is_joined { join_heads(&y) } else { y };
    let mut results = vec![y, attention.keys.clone(), attention.values.clone()];
    if n.wants(3) {
        let stage = match n.int_or("qk_matmul_output_mode", 0)? {
            0 => attention.scores(),
            1 => attention.capped(),
            2 => attention.masked(),
            _ => attention.shares(),
        };
        results.push(stage.cast(attention.queries.dtype()));
    }
    Ok(results)
}

/// Applies the standard op's mask, lengths, causality and window.
fn mask(n: &Call, attention: &mut Attention) -> Result<()> {
    if let Some(mask) = n.optional(3)? {
        // A mask that is too short hides the keys after its end.
        let mut widths = vec![(0, 0); mask.rank().saturating_sub(1)];
        widths.push((0, attention.keys.dim(2).saturating_sub(mask.dim(-1))));
        if mask.dtype() == DType::Bool {
            attention.restrict(mask.pad(widths, false));
        } else {
            let bias = mask.cast(attention.queries.dtype());
            attention.bias = Some(bias.pad(widths, f64::NEG_INFINITY));
        }
    }
    let mut offset = Tensor::from(n.optional(4)?.map_or(0, |past| past.dim(2)));
    if let Some(lengths) = n.optional(6)?.map(per_example) {
        attention.restrict(attention.key_positions().less(&lengths));
        offset = lengths - attention.queries.dim(2);
    }
    let distances = attention.distances(offset);
    if n.flag("is_causal")? {
        attention.restrict(distances.less_equal(0));
    }
    if let left @ 0.. = n.int_or("left_window_size", -1)? {
        attention.restrict(distances.greater_equal(-left.min(i32::MAX.into())));
    }
    if let right @ 0.. = n.int_or("right_window_size", -1)? {
        attention.restrict(distances.less_equal(right.min(i32::MAX.into())));
    }
    Ok(())
}

fn flex_attention(n: &Call) -> Result<Tensor> {
    let operands = [n.input(0)?, n.input(1)?, n.input(2)?].map(Tensor::clone);
    let attention = Attention::new(n, operands)?;
    let modified = |name, x: Tensor| match n.graph(name)? {
        None => Ok(x),
        Some(graph) => match &n.replay.run(graph, vec![x.into()])?[..] {
            [result] => result.tensor().cloned(),
            _ => refuse(format!("`{name}` must have one output")),
        },
    };
    let scores = attention.scores();
    let precision = n.dtype("softmax_precision")?.unwrap_or(scores.dtype());
    let scores = modified("score_mod", scores.cast(precision))?;
    let shares = modified("prob_mod", nn::softmax(&scores, -1))?;
    Ok(attention.weighted(&shares))
}

/// Rotates pairs among the first features of `[batch, heads, positions, size]`. The cosines and
/// sines are `[batch, positions, pairs]`.
pub fn rotate(x: &Tensor, [cos, sin]: [Tensor; 2], is_interleaved: bool) -> Tensor {
    let pairs = cos.dim(-1);
    let end = pairs.saturating_mul(2);
    let [cos, sin] = [cos, sin].map(|angles| angles.expand_dims(-3));
    let [a, b] = match is_interleaved {
        true => [0, 1].map(|first| x.slice(-1, Step(first..end, 2))),
        false => [x.slice(-1, ..pairs), x.slice(-1, pairs..end)],
    };
    let turned = [&a * &cos - &b * &sin, &a * &sin + &b * &cos];
    let turned = stack(turned, if is_interleaved { -1 } else { -2 }).flatten(3);
    concatenate([turned, x.slice(-1, end..)], -1)
}

/// The rotary op's result, in its input's layout, from `[batch, positions, pairs]` of angles.
pub fn rotary_result(n: &Call, angles: [Tensor; 2], heads: usize) -> Result<Tensor> {
    let x = n.input(0)?;
    let pairs = match size(n.int_or("rotary_embedding_dim", 0)?)? {
        0 => angles[0].dim(-1),
        features => features / 2,
    };
    let angles = angles.map(|it| it.slice(-1, ..pairs));
    let is_interleaved = n.flag("interleaved")?;
    if x.rank() == 4 {
        return Ok(rotate(x, angles, is_interleaved));
    }
    let split = split_heads(x, positive(heads as i64)?);
    Ok(join_heads(&rotate(&split, angles, is_interleaved)))
}

fn rotary_embedding(n: &Call) -> Result<Tensor> {
    let angles = |position| match n.optional(3)? {
        Some(positions) => gather(n.input(position)?, positions, 0),
        None => n.input(position).cloned(),
    };
    let heads = size(n.int_or("num_heads", 0)?)?;
    rotary_result(n, [angles(1)?, angles(2)?], heads)
}
