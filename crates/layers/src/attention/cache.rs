//! The KV cache, which spares generation from computing earlier positions again.

use traxel_tracer::{DType, OutOfRange, Tensor, Tree, layer};

use crate::{earliest, refuse};

/// A KV cache: the keys and values of the positions so far. It has a fixed capacity, so that a loop
/// can carry it.
///
/// For prompts of unequal lengths, pad them at the end, extend by them all, and then
/// [`truncate`](KeyValues::truncate) each row to its own length.
///
/// ```
/// use traxel::layers::Attention;
/// use traxel::{DType, random};
///
/// let layer = Attention::new(&random::key(0), 8, 2);
/// let x = random::normal(&random::key(1), [1, 5, 8], DType::F32);
///
/// // Four positions at once and then the fifth give what all five do together.
/// let mut cache = layer.cache(1, 16, DType::F32);
/// let _prompt = layer.extend(&x.slice(1, ..4), &mut cache);
/// let fifth = layer.extend(&x.slice(1, 4..), &mut cache);
/// assert_eq!(cache.filled().item::<i32>()?, 5);
/// assert!((fifth - layer.causal(&x).slice(1, 4..)).abs().max(..).item::<f32>()? < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct KeyValues {
    keys: Tensor,
    values: Tensor,
    filled: Tensor,
}

impl KeyValues {
    /// How many positions it holds, in i32: a scalar if its rows have one length, or else
    /// `[batch]`.
    pub fn filled(&self) -> &Tensor {
        &self.filled
    }

    /// How many positions each row has room for.
    pub fn capacity(&self) -> usize {
        self.keys.dim(2)
    }

    /// Makes room for `capacity` positions in each row, and keeps the contents. A cache that has
    /// that much room stays as it is. A `jit` that takes the cache compiles for each capacity.
    ///
    /// ```
    /// use traxel::layers::Attention;
    /// use traxel::{DType, Tensor, random};
    ///
    /// let layer = Attention::new(&random::key(0), 8, 2);
    /// let mut cache = layer.cache(1, 4, DType::F32);
    /// let _prompt = layer.extend(&Tensor::ones([1, 4, 8], DType::F32), &mut cache);
    /// cache.grow(2 * cache.capacity());
    /// assert_eq!(cache.capacity(), 8);
    /// assert_eq!(cache.filled().item::<i32>()?, 4);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn grow(&mut self, capacity: usize) {
        let more = capacity.saturating_sub(self.capacity());
        if more == 0 {
            return;
        }
        for stored in [&mut self.keys, &mut self.values] {
            *stored = stored.pad([(0, 0), (0, 0), (0, more), (0, 0)], 0);
        }
    }

    /// Forgets each row's positions from its entry of `lengths` on. With 0, a row is free for
    /// another sequence.
    #[track_caller]
    pub fn truncate(&mut self, lengths: &Tensor) {
        self.filled = layer("truncate", || {
            let batch = self.keys.dim(0);
            let has_fitting_shape = lengths.rank() == 0 || lengths.shape() == [batch];
            if !lengths.dtype().is_integer() || !has_fitting_shape {
                let problem = format!(
                    "{}{:?} are no lengths of {batch} rows",
                    lengths.dtype(),
                    lengths.shape()
                );
                return refuse(
                    lengths,
                    problem,
                    "give one integer for each row, or one for all",
                );
            }
            self.filled.minimum(lengths.cast(DType::I32)).maximum(0)
        });
    }

    /// A cache of these keys and values, each `[batch, heads, capacity, size]`, of which each row
    /// has `filled` its first positions. Layers whose caches are given one tensor for that compute
    /// their masks and angles only once.
    #[track_caller]
    pub fn from_contents([keys, values]: [Tensor; 2], filled: &Tensor) -> Self {
        let capacity = match (&keys.shape()[..], &values.shape()[..]) {
            ([own @ .., _], [other @ .., _]) if own.len() == 3 && own == other => own[2],
            (own, other) => {
                let problem = format!("keys of {own:?} and values of {other:?} are no cache");
                let help = "give each as `[batch, heads, capacity, size]`";
                let failed = refuse(earliest(&[&keys, &values]), problem, help);
                return Self::empty(failed.clone(), failed);
            }
        };
        let mut cache = Self {
            keys,
            values,
            filled: Tensor::scalar(capacity as i32),
        };
        cache.truncate(filled);
        cache
    }

    pub(super) fn empty(keys: Tensor, values: Tensor) -> Self {
        Self {
            keys,
            values,
            filled: Tensor::scalar(0),
        }
    }

    /// The keys and the values, with the positions that are not filled.
    pub fn contents(&self) -> [&Tensor; 2] {
        [&self.keys, &self.values]
    }

    /// A failure, if these keys could never be added.
    pub(super) fn misfit(&self, keys: &Tensor) -> Option<Tensor> {
        if self.keys.failure().is_some() {
            return Some(self.keys.clone());
        }
        let [batch, heads, capacity, size] = self.keys.dims();
        let problem = match keys.shape()[..] {
            [rows, key_heads, count, last] if [rows, key_heads, last] == [batch, heads, size] => {
                if count <= capacity {
                    return None;
                }
                format!("{count} positions do not fit a cache with room for {capacity}")
            }
            _ => {
                format!(
                    "keys of {:?} do not fit a cache of {:?}",
                    keys.shape(),
                    self.keys.shape()
                )
            }
        };
        let help = "make this layer's `cache` for the batch and its longest sequence";
        Some(refuse(keys, problem, help))
    }

    /// The rows' lengths after `count` more positions, checked against the cache's capacity.
    fn filled_after(&self, count: usize) -> Tensor {
        let capacity = self.capacity();
        // The sizes are in the text. As tensors they would be further results of every step.
        let message = format!(
            "the cache is full: a row has {{}} of its {capacity} positions, and no room for \
             {count} more\nhelp: make a longer `cache`, with room for any padding, or `truncate` \
             the rows that have ended"
        );
        let filled = &self.filled + count as i32;
        filled.checked(&filled.less_equal(capacity), &message, &self.filled)
    }

    /// Adds `[batch, heads, positions, size]` after each row's last position. Gives a failed tensor
    /// if a row has no room.
    pub(super) fn push(&mut self, keys: &Tensor, values: &Tensor) -> Option<Tensor> {
        let batch = self.keys.dim(0);
        let count = keys.dim(2);
        let filled = self.filled_after(count);
        if filled.failure().is_some() {
            return Some(filled);
        }
        let places = Tensor::arange(count) + self.filled.expand_dims(-1);
        for (stored, new) in [(&mut self.keys, keys), (&mut self.values, values)] {
            *stored = if self.filled.rank() == 0 || batch == 1 {
                stored.dynamic_update_slice_in_dim(new, self.filled.squeeze(..), 2)
            } else {
                let rows = Tensor::iota([batch, 1], 0, DType::I32);
                // Clipping is cheaper than dropping, and the check has seen to the range.
                let place = stored
                    .at((&rows, .., &places))
                    .out_of_range(OutOfRange::Clip);
                place.set(new.swap_axes(1, 2))
            };
        }
        self.filled = filled;
        None
    }
}
