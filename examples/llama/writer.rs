//! Generating for a batch of prompts. One compiled function reads them, and then each new token.

use anyhow::{Result, ensure};
use traxel::layers::{Buckets, KeyValues, Sampler};
use traxel::random::{Key, Keys};
use traxel::{DType, Jit, Static, Tensor, Tree, jit};

use crate::model::Llama;

/// A longer prompt is read in pieces.
const PIECE: usize = 256;

#[derive(Tree)]
struct State {
    caches: Vec<KeyValues>,
    keys: Keys,
    /// The token that follows each row.
    next: Tensor,
}

pub struct Writer {
    /// From a key, a batch's size and a cache's.
    start: Jit<(Key, Static<[usize; 2]>), State>,
    /// It takes padded tokens, and how many each row has.
    read: Jit<(State, (Tensor, Tensor)), (State, Tensor)>,
    /// The most tokens in a row.
    context: usize,
}

impl Writer {
    pub fn new(model: Llama, sampler: Sampler, context: usize) -> Self {
        let layers = model.layers.clone();
        let dtype = model.dtype;
        let start = jit(
            move |(key, Static([batch, room])): (Key, Static<[usize; 2]>)| State {
                caches: layers
                    .iter()
                    .map(|it| it.self_attn.cache(batch, room, dtype))
                    .collect(),
                keys: Keys::new(key),
                next: Tensor::zeros([batch], DType::I32),
            },
        );
        let read = jit(
            move |(mut state, (tokens, counts)): (State, (Tensor, Tensor))| {
                let lengths = state.caches[0].filled() + &counts;
                let features = model.features(&tokens, &mut state.caches);
                state
                    .caches
                    .iter_mut()
                    .for_each(|cache| cache.truncate(&lengths));
                let last = features.index((Tensor::arange(tokens.dim(0)), &counts - 1));
                let drawn = sampler.sample(&state.keys.next(), &model.logits(&last));
                state.next = counts.greater(0).select(drawn, &state.next);
                let next = state.next.clone();
                (state, next)
            },
        );
        Self {
            start: start.boxed(),
            read: read.boxed(),
            context,
        }
    }

    /// Gives `emit` the next token of every row, at most `most` times, and until it gives false.
    pub fn write(
        &self,
        prompts: &[Vec<u32>],
        (most, key): (usize, Key),
        mut emit: impl FnMut(&[u32]) -> Result<bool>,
    ) -> Result<()> {
        let longest = prompts.iter().map(Vec::len).max().unwrap_or(0);
        let context = self.context;
        ensure!(
            prompts.iter().all(|it| !it.is_empty()),
            "a prompt is empty\n  help: give it some text"
        );
        ensure!(
            longest.saturating_add(most) <= context,
            "the prompt is too long: its {longest} tokens and {most} new ones do not fit a cache \
             of {context}\n  help: shorten it, or lower --tokens"
        );
        // Every step reads the whole cache, so it is no larger than it must be.
        // It has room for whole pieces, with their padding.
        let room = Buckets::doubling(PIECE, context.next_multiple_of(PIECE)).fit(longest + most)?;
        let mut state = self.start.call((key, Static([prompts.len(), room])))?;
        let mut unread = prompts.to_vec();
        for _ in 0..most {
            let mut next = Vec::new();
            while unread.iter().any(|row| !row.is_empty()) {
                let piece = unread
                    .iter_mut()
                    .map(|row| Vec::from_iter(row.drain(..row.len().min(PIECE))));
                let padded = Buckets::new([1, 64, PIECE]).pad(&Vec::from_iter(piece), 0)?;
                next = self.read.update_with(&mut state, padded)?.to_vec()?;
            }
            if !emit(&next)? {
                break;
            }
            unread = next.iter().map(|&token| vec![token]).collect();
        }
        Ok(())
    }
}
