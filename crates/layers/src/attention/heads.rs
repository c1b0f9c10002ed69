//! What happens between an attention layer's projections.

use traxel_tracer::{AttentionOptions, DType, Tensor};

use super::groups::{grouped_attention, map_masks};
use super::{KeyValues, ProjectedContext, Rotary};
use crate::{RmsNorm, refuse};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Heads {
    count: usize,
    pub rotary: Option<Rotary>,
    pub window: Option<usize>,
    pub scale: Option<f64>,
    pub soft_cap: Option<f64>,
}

/// Which keys a query may attend to, before any mask or window.
pub(super) enum Masking<'a> {
    All,
    /// Those up to its own position.
    Causal,
    /// Those up to its own position, the cache's included.
    Cached(&'a mut KeyValues),
}

impl Masking<'_> {
    /// The positions of the rows of `x`, which is `[..., positions, size]`.
    fn positions(&self, x: &Tensor) -> Tensor {
        let own = Tensor::arange(x.dim(-2));
        match self {
            Masking::All | Masking::Causal => own,
            Masking::Cached(cache) => own + cache.filled().expand_dims([-2, -1]),
        }
    }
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

    /// From keys and values `[..., positions, heads * size]`, for queries of this width.
    pub fn context(
        &self,
        query_width: usize,
        [keys, values]: [&Tensor; 2],
        norm: Option<&RmsNorm>,
        masking: &Masking,
    ) -> ProjectedContext {
        if let Some(failed) = unfit(keys).or_else(|| unfit(values)) {
            return ProjectedContext::failed(failed);
        }
        let widths = [query_width, keys.dim(-1), values.dim(-1)];
        let Some(key_heads) = self.key_heads(widths) else {
            let problem = format!(
                "queries, keys and values of widths {widths:?} do not suit {} heads",
                self.count
            );
            let help = "the heads must divide the features, and the keys' heads must divide those";
            return ProjectedContext::failed(refuse(keys, problem, help));
        };
        let keys = split_heads(keys, key_heads);
        if let Masking::Cached(cache) = masking
            && let Some(failed) = cache.misfit(&keys)
        {
            return ProjectedContext::failed(failed);
        }
        ProjectedContext {
            keys: self.normed_and_rotated(keys, norm, masking),
            values: split_heads(values, key_heads),
        }
    }

    fn normed_and_rotated(
        &self,
        mut x: Tensor,
        norm: Option<&RmsNorm>,
        masking: &Masking,
    ) -> Tensor {
        if let Some(norm) = norm {
            x = norm.forward(&x);
        }
        if let Some(rotary) = &self.rotary {
            x = rotary.forward(&x, &masking.positions(&x));
        }
        x
    }

    /// A failure, if these queries cannot attend to the context.
    fn misfit(&self, queries: &Tensor, context: &ProjectedContext) -> Option<Tensor> {
        let ProjectedContext { keys, values } = context;
        if let Some(failed) = [queries, keys, values].into_iter().find_map(unfit) {
            return Some(failed);
        }
        if let [.., key_heads, _, size] = keys.shape()[..]
            && exact_quotient(self.count, key_heads).is_some()
            && exact_quotient(queries.dim(-1), self.count) == Some(size)
        {
            return None;
        }
        let problem = format!(
            "keys of {:?} do not suit {} heads of queries of width {}",
            keys.shape(),
            self.count,
            queries.dim(-1)
        );
        let help = "make the context with this layer's `project_context`";
        Some(refuse(queries, problem, help))
    }

    /// From queries `[..., positions, heads * size]` to a result of that form.
    pub fn attend(
        &self,
        queries: &Tensor,
        norm: Option<&RmsNorm>,
        context: &ProjectedContext,
        masking: Masking,
        options: &AttentionOptions,
    ) -> Tensor {
        if let Some(failed) = self.misfit(queries, context) {
            return failed;
        }
        let queries = self.normed_and_rotated(split_heads(queries, self.count), norm, &masking);
        let query_positions = masking.positions(&queries).expand_dims(-1);
        let is_causal = !matches!(masking, Masking::All);
        let [keys, values] = match masking {
            Masking::All | Masking::Causal => [context.keys.clone(), context.values.clone()],
            Masking::Cached(cache) => {
                if let Some(failed) = cache.push(&context.keys, &context.values) {
                    return failed;
                }
                cache.contents().map(|x| x.cast(queries.dtype()))
            }
        };

        // With the axes of the input, a mask has none for the heads.
        let mut options = map_masks(options, |mask| match mask.rank() {
            rank if (3..queries.rank()).contains(&rank) => mask.expand_dims(-3),
            _ => mask.clone(),
        });
        options.scale = options.scale.or(self.scale);
        options.soft_cap = options.soft_cap.or(self.soft_cap);
        let key_positions = || Tensor::arange(keys.dim(-2));
        if is_causal {
            let is_past = key_positions().less_equal(&query_positions);
            options.mask = Some(narrowed(options.mask.take(), is_past));
        }
        if let Some(window) = self.window {
            let window = window.min(i32::MAX as usize) as i32;
            let offsets = key_positions() - query_positions;
            let is_near = offsets.less(window) & offsets.greater(-window);
            options.mask = Some(narrowed(options.mask.take(), is_near));
        }

        let y = grouped_attention(&queries, &keys, &values, &options);
        if y.failure().is_some() {
            y
        } else {
            y.swap_axes(-2, -3).flatten(-2)
        }
    }
}

/// A failure, if `x` has failed or has no positions.
fn unfit(x: &Tensor) -> Option<Tensor> {
    if x.failure().is_none() && x.rank() >= 2 {
        return None;
    }
    let problem = format!(
        "attention needs positions and features, not {:?}",
        x.shape()
    );
    Some(refuse(x, problem, "give it `[..., positions, features]`"))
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

/// `mask`, which also hides each key that is not `allowed`.
fn narrowed(mask: Option<Tensor>, allowed: Tensor) -> Tensor {
    match mask {
        None => allowed,
        Some(bias) if bias.dtype().is_inexact() => allowed.select(bias, f64::NEG_INFINITY),
        Some(mask) => mask.logical_and(allowed),
    }
}
