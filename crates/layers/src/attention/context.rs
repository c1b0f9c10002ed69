//! The keys and values of a sequence that is attended to many times.

use traxel_tracer::{Tensor, Tree};

/// A context's keys and values for one layer's cross-attention, from
/// [`project_context`](crate::MultiHeadAttention::project_context).
///
/// A decoder attends to its encoder's output at every token, and needs to project it only once.
/// This is a tree, so a `jit` can take it and a loop can carry it.
///
/// ```
/// use traxel::layers::{AttentionOptions, MultiHeadAttention};
/// use traxel::{DType, random, scan};
///
/// let layer = MultiHeadAttention::new(&random::key(0), 32, 4, 4);
/// let encoded = random::normal(&random::key(1), [1, 20, 32], DType::F32);
/// let tokens = random::normal(&random::key(2), [3, 1, 1, 32], DType::F32);
///
/// let context = layer.project_context(&encoded);
/// let ((), steps) = scan((), tokens.clone(), |(), token| {
///     ((), layer.cross_projected(&token, &context, &AttentionOptions::new()))
/// });
/// let last = layer.cross(&tokens.index(2), &encoded, None);
/// assert!((steps.index(2) - last).abs().max(..).item::<f32>()? < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct ProjectedContext {
    /// `[..., heads, positions, size]`, after any norm and rotary embedding.
    pub(super) keys: Tensor,
    /// `[..., heads, positions, size]`.
    pub(super) values: Tensor,
}

impl ProjectedContext {
    /// One that passes on the error of a failed tensor.
    pub(super) fn failed(failed: Tensor) -> Self {
        Self {
            keys: failed.clone(),
            values: failed,
        }
    }
}
