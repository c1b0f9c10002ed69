//! The compiled step, which reads some tokens of each row into the caches and draws the next.

use traxel_layers::KeyValues;
use traxel_tracer::{DType, Jit, Precision, Tensor, Tree, jit, random, while_loop, with_precision};

use super::GenerateOptions;
use crate::Decoder;

/// The most tokens that one call draws for a row.
pub(super) const MOST_DRAWS: usize = 16;

/// Each block's keys and values. The host knows how much of them is filled.
pub(super) type Caches = Vec<[Tensor; 2]>;

/// It gives the tokens `[draws, batch]`, and -1 for the draws that it has not made.
pub(super) type Step = Jit<(Caches, Piece), (Caches, Tensor)>;

#[derive(Tree)]
#[tree(crate = traxel_tracer)]
pub(super) struct Piece {
    /// `[batch, positions]`, with padding at the end.
    pub tokens: Tensor,
    /// For each row, how many positions of the caches come before its tokens.
    pub starts: Tensor,
    /// For each row, how many of its tokens are not padding.
    pub counts: Tensor,
    /// All the tokens of each row, some of them repeated, if repeating one has a penalty.
    pub seen: Option<Tensor>,
    /// It differs in each draw, so that the draws do.
    pub number: Tensor,
    /// With one position, each token that is drawn is read in turn, until so many have been drawn.
    pub draws: Tensor,
}

pub(super) fn contents(cache: &KeyValues) -> [Tensor; 2] {
    cache.contents().map(Tensor::clone)
}

pub(super) fn compile(decoder: Decoder, options: GenerateOptions) -> Step {
    let usual = decoder.is_quantized().then_some(Precision::Tf32);
    let precision = options.precision.or(usual);
    let model = Model { decoder, options };
    let step = move |(caches, piece): (Caches, Piece)| {
        if piece.tokens.dim(1) == 1 {
            return model.draw_several(caches, piece);
        }
        let (caches, drawn) = model.draw(caches, &piece);
        (caches, drawn.expand_dims(0))
    };
    let step = jit(move |args| match precision {
        Some(precision) => with_precision(precision, || step(args)),
        None => step(args),
    });
    step.name("generate").boxed()
}

struct Model {
    decoder: Decoder,
    options: GenerateOptions,
}

impl Model {
    fn draw(&self, caches: Caches, piece: &Piece) -> (Caches, Tensor) {
        let Model { decoder, options } = self;
        let resumed = |it| KeyValues::from_contents(it, &piece.starts);
        let mut caches = Vec::from_iter(caches.into_iter().map(resumed));
        let features = decoder.extend(&piece.tokens, &mut caches);
        let rows = Tensor::arange(piece.tokens.dim(0));
        let last = features.index((&rows, (&piece.counts - 1).maximum(0)));
        let mut logits = decoder.head(&last);
        if let Some(seen) = &piece.seen {
            logits = penalized(&logits, seen, options.repetition_penalty);
        }
        let key = random::fold_in(&random::key(options.seed), &piece.number);
        let drawn = options.sampler.sample(&key, &logits);
        (caches.iter().map(contents).collect(), drawn)
    }

    /// It stops early once every row has drawn an end token.
    fn draw_several(&self, caches: Caches, piece: Piece) -> (Caches, Tensor) {
        let none = Tensor::zeros([MOST_DRAWS, piece.tokens.dim(0)], DType::I32) - 1;
        let (caches, _, all, _) = while_loop(
            (caches, piece, none, Tensor::scalar(0)),
            |(_, piece, _, made)| made.less(&piece.draws) & piece.counts.greater(0).any(..),
            |(caches, piece, all, made)| {
                let (caches, drawn) = self.draw(caches, &piece);
                let all = all.dynamic_update_slice_in_dim(&drawn.expand_dims(0), &made, 0);
                (caches, self.after(piece, &drawn), all, made + 1)
            },
        );
        (caches, all)
    }

    /// The piece that reads what has been `drawn` after this one.
    fn after(&self, piece: Piece, drawn: &Tensor) -> Piece {
        let tokens = drawn.cast(piece.tokens.dtype()).expand_dims(1);
        let ends = Tensor::from(self.options.end_tokens.clone()).cast(tokens.dtype());
        let starts = piece.starts + &piece.counts;
        let seen = piece.seen.map(|seen| {
            let is_next = Tensor::arange(seen.dim(1)).equal(starts.expand_dims(1));
            is_next.select(tokens.cast(seen.dtype()), seen)
        });
        Piece {
            counts: tokens.equal(ends).any(1).select(0, piece.counts),
            number: piece.number + 1u32,
            draws: piece.draws,
            tokens,
            starts,
            seen,
        }
    }
}

/// `logits` with those of the tokens that each row has `seen` lowered.
fn penalized(logits: &Tensor, seen: &Tensor, penalty: f64) -> Tensor {
    let rows = Tensor::iota([seen.dim(0), 1], 0, DType::I32);
    let own = logits.take_along_axis(seen, -1);
    let lowered = own.less(0).select(&own * penalty, &own / penalty);
    logits.at((&rows, seen)).set(lowered)
}
