//! What happens between an attention layer's projections.

use traxel_tracer::{AttentionOptions, DType, Tensor, attention_with};

use super::{KeyValues, Rotary};
use crate::{RmsNorm, refuse};

/// With fewer queries than this, the time goes into reading the keys and values.
const FEW_QUERIES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Heads {
    count: usize,
    pub rotary: Option<Rotary>,
    pub window: Option<usize>,
    pub scale: Option<f64>,
    pub soft_cap: Option<f64>,
}

/// Which keys a query may attend to.
pub(super) enum Masking<'a> {
    /// Those that the mask allows, or all.
    Given(Option<&'a Tensor>),
    /// Those up to its own position.
    Causal,
    /// Those up to its own position, the cache's included.
    Cached(&'a mut KeyValues),
}

impl Heads {
    pub fn new(count: usize) -> Self {
        Self {
            count,
            rotary: None,
            window: None,
            scale: None,
            soft_cap: None,
        }
    }

    /// How many heads the keys and values have, if projections of these widths divide among them.
    fn key_heads(&self, [queries, keys, values]: [usize; 3]) -> Option<usize> {
        let head_size = exact_quotient(queries, self.count)?;
        let key_heads = exact_quotient(keys, head_size)?;
        exact_quotient(self.count, key_heads)?;
        exact_quotient(values, key_heads)?;
        Some(key_heads)
    }

    #[track_caller]
    pub fn cache(
        &self,
        widths: [usize; 3],
        batch: usize,
        length: usize,
        dtype: DType,
    ) -> KeyValues {
        // Widths that do not divide are refused when the cache is used.
        let heads = self.key_heads(widths).unwrap_or(1);
        let keys = Tensor::zeros([batch, heads, length, widths[1] / heads], dtype);
        let values = Tensor::zeros([batch, heads, length, widths[2] / heads], dtype);
        KeyValues::empty(keys, values)
    }

    /// From queries, keys and values `[..., positions, heads * size]` to a result of that form.
    pub fn attend(
        &self,
        projected: [Tensor; 3],
        [query_norm, key_norm]: [Option<&RmsNorm>; 2],
        masking: Masking,
    ) -> Tensor {
        if let Some(x) = projected.iter().find(|x| x.rank() < 2) {
            let problem = format!(
                "attention needs positions and features, not {:?}",
                x.shape()
            );
            return refuse(x, problem, "give it `[..., positions, features]`");
        }
        let widths = projected.each_ref().map(|x| x.dim(-1));
        let Some(key_heads) = self.key_heads(widths) else {
            let problem = format!(
                "queries, keys and values of widths {widths:?} do not suit {} heads",
                self.count
            );
            let help = "the heads must divide the features, and the keys' heads must divide those";
            return refuse(&projected[0], problem, help);
        };
        let [queries, keys, values] = &projected;
        let mut queries = split_heads(queries, self.count);
        let mut keys = split_heads(keys, key_heads);
        let mut values = split_heads(values, key_heads);
        if let Some(norm) = query_norm {
            queries = norm.forward(&queries);
        }
        if let Some(norm) = key_norm {
            keys = norm.forward(&keys);
        }

        let mut query_positions = Tensor::arange(queries.dim(-2));
        let mut key_positions = Tensor::arange(keys.dim(-2));
        if let Masking::Cached(cache) = &masking {
            if let Some(failed) = cache.misfit(&keys) {
                return failed;
            }
            query_positions += cache.filled().expand_dims([-2, -1]);
            key_positions = query_positions.clone();
        }
        if let Some(rotary) = &self.rotary {
            queries = rotary.forward(&queries, &query_positions);
            keys = rotary.forward(&keys, &key_positions);
        }

        let query_positions = query_positions.expand_dims(-1);
        let mut mask = match masking {
            // With the axes of the input, a mask has none for the heads.
            Masking::Given(Some(mask)) if (3..queries.rank()).contains(&mask.rank()) => {
                Some(mask.expand_dims(-3))
            }
            Masking::Given(mask) => mask.cloned(),
            Masking::Causal => Some(key_positions.less_equal(&query_positions)),
            Masking::Cached(cache) => {
                if let Some(failed) = cache.push(&keys, &values) {
                    return failed;
                }
                [keys, values] = cache.contents().map(|x| x.cast(queries.dtype()));
                Some(Tensor::arange(keys.dim(-2)).less_equal(&query_positions))
            }
        };
        if let Some(window) = self.window {
            let offsets = Tensor::arange(keys.dim(-2)) - query_positions;
            mask = Some(within_window(mask, &offsets, window));
        }

        let mut options = AttentionOptions::new();
        if let Some(scale) = self.scale {
            options = options.scale(scale);
        }
        if let Some(cap) = self.soft_cap {
            options = options.soft_cap(cap);
        }
        let y = grouped_attention(&queries, &keys, &values, mask, &options);
        if y.failure().is_some() {
            y
        } else {
            y.swap_axes(-2, -3).flatten(-2)
        }
    }
}

fn exact_quotient(whole: usize, part: usize) -> Option<usize> {
    whole
        .checked_div(part)
        .filter(|quotient| quotient * part == whole)
}

/// From `[..., positions, heads * size]` to `[..., heads, positions, size]`.
fn split_heads(x: &Tensor, heads: usize) -> Tensor {
    let outer = &x.shape()[..x.rank() - 1];
    x.reshape([outer, &[heads, x.dim(-1) / heads]].concat())
        .swap_axes(-2, -3)
}

/// `mask`, which also hides each key whose offset from the query is `window` or more.
fn within_window(mask: Option<Tensor>, offsets: &Tensor, window: usize) -> Tensor {
    let window = window.min(i32::MAX as usize) as i32;
    let is_near = offsets.less(window) & offsets.greater(-window);
    match mask {
        None => is_near,
        Some(bias) if bias.dtype().is_inexact() => is_near.select(bias, f64::NEG_INFINITY),
        Some(mask) => mask.logical_and(is_near),
    }
}

/// Attention in which each head of the keys and values serves a group of the queries' heads.
fn grouped_attention(
    queries: &Tensor,
    keys: &Tensor,
    values: &Tensor,
    mask: Option<Tensor>,
    options: &AttentionOptions,
) -> Tensor {
    let attention = |queries: &Tensor, keys: &Tensor, values: &Tensor, mask: Option<&Tensor>| {
        let mut options = options.clone();
        if let Some(mask) = mask {
            options = options.mask(mask);
        }
        attention_with(queries, keys, values, &options)
    };
    // Only a failed tensor lacks these axes, and the sum passes its error on.
    let [ref batch @ .., heads, query_count, size] = queries.shape()[..] else {
        return queries + keys;
    };
    let [ref key_batch @ .., key_heads, key_count, _] = keys.shape()[..] else {
        return queries + keys;
    };
    let group = heads / key_heads;
    if group == 1 {
        return attention(queries, keys, values, mask.as_ref());
    }
    let shape = |heads, rows, columns| [batch, &[heads, rows, columns]].concat();

    if query_count < FEW_QUERIES && key_batch == batch {
        // A group's queries become rows of one head, which then reads its keys once.
        let as_rows = |x: &Tensor, columns| {
            let whole = x.broadcast_to(shape(heads, query_count, columns));
            whole.reshape(shape(key_heads, group * query_count, columns))
        };
        let mask = mask.map(|mask| as_rows(&mask, key_count));
        let y = attention(&as_rows(queries, size), keys, values, mask.as_ref());
        return y.reshape(shape(heads, query_count, values.dim(-1)));
    }

    // A group gets an axis of its own, along which its keys and values have size 1.
    let with_group_axis = |x: &Tensor| match x.shape()[..] {
        [ref outer @ .., own_heads, rows, columns] if own_heads == heads => {
            x.reshape([outer, &[key_heads, group, rows, columns]].concat())
        }
        [.., _, _, _] => x.expand_dims(-3),
        _ => x.clone(),
    };
    // A mask for neither one head nor all fails here, as it does with no groups.
    let mask = mask.map(|mask| match mask.shape()[..] {
        [.., own_heads, _, _] if own_heads != 1 && own_heads != heads => {
            mask.broadcast_to(shape(heads, query_count, key_count))
        }
        _ => mask,
    });
    let [queries, keys, values] = [queries, keys, values].map(with_group_axis);
    let mask = mask.as_ref().map(with_group_axis);
    let y = attention(&queries, &keys, &values, mask.as_ref());
    match y.shape()[..] {
        [ref outer @ .., _, _, rows, columns] => {
            y.reshape([outer, &[heads, rows, columns]].concat())
        }
        // It has failed.
        _ => y,
    }
}
