//! What generating keeps of the positions so far.

use traxel_tracer::{DType, OutOfRange, Tensor, Tree, layer};

use crate::refuse;

/// The keys and values of the positions so far, in room of a fixed size, so that a loop can carry it.
///
/// For prompts of unequal lengths, pad them at the end, extend by them all, and then
/// [`truncate`](KeyValues::truncate) each row to its own length.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct KeyValues {
    keys: Tensor,
    values: Tensor,
    filled: Tensor,
}

impl KeyValues {
    /// How many positions it holds, in i32: a scalar if its rows have one length, or else `[batch]`.
    pub fn filled(&self) -> &Tensor {
        &self.filled
    }

    /// Forgets each row's positions from its entry of `lengths` on. With 0, a row is free for another sequence.
    #[track_caller]
    pub fn truncate(&mut self, lengths: &Tensor) {
        self.filled = layer("truncate", || {
            let batch = self.keys.dim(0);
            if !lengths.dtype().is_integer() || lengths.rank() > 0 && lengths.shape() != [batch] {
                let problem = format!(
                    "{}{:?} are no lengths of {batch} rows",
                    lengths.dtype(),
                    lengths.shape()
                );
                return refuse(lengths, problem, "give one integer for each row, or one for all");
            }
            self.filled.minimum(lengths.cast(DType::I32)).maximum(0)
        });
    }

    /// Each is `[batch, heads, room, size]`.
    pub(super) fn empty(keys: Tensor, values: Tensor) -> Self {
        Self { keys, values, filled: Tensor::scalar(0) }
    }

    pub(super) fn contents(&self) -> [&Tensor; 2] {
        [&self.keys, &self.values]
    }

    /// A failure, if these keys could never be added.
    pub(super) fn misfit(&self, keys: &Tensor) -> Option<Tensor> {
        let ([batch, heads, room, size], given) = (self.keys.dims(), keys.shape());
        let problem = match given[..] {
            [rows, own, count, last] if [rows, own, last] == [batch, heads, size] => (count > room)
                .then(|| format!("{count} positions do not fit a cache with room for {room}"))?,
            _ => format!("keys of {given:?} do not fit a cache of {:?}", self.keys.shape()),
        };
        Some(refuse(
            keys,
            problem,
            "make this layer's `cache` for the batch and its longest sequence",
        ))
    }

    /// Adds `[batch, heads, positions, size]` after each row's last. Gives a failure if a row has no room.
    pub(super) fn push(&mut self, keys: &Tensor, values: &Tensor) -> Option<Tensor> {
        let ([batch, _, room, _], count) = (self.keys.dims(), keys.dim(2));
        let message = format!(
            "the cache is full: a row has {{}} of its {room} positions, and no room for {count} more\n\
             help: make a longer `cache`, with room for any padding, or `truncate` the rows that have ended"
        );
        let filled = &self.filled + count as i32;
        let filled = filled.checked(&filled.less_equal(room), &message, &self.filled);
        if filled.failure().is_some() {
            return Some(filled);
        }
        let places = Tensor::arange(count) + self.filled.expand_dims(-1);
        for (stored, new) in [(&mut self.keys, keys), (&mut self.values, values)] {
            *stored = if self.filled.rank() == 0 {
                stored.dynamic_update_slice_in_dim(new, &self.filled, 2)
            } else {
                let rows = Tensor::iota([batch, 1], 0, DType::I32);
                // Clipping is cheaper than dropping, and the check has seen to the range.
                let place = stored.at((&rows, .., &places)).out_of_range(OutOfRange::Clip);
                place.set(new.swap_axes(1, 2))
            };
        }
        self.filled = filled;
        None
    }
}
