//! The compiled step, which reads some tokens of each row into the caches and draws the next.

use traxel_layers::{Buckets, KeyValues};
use traxel_tracer::{DType, Jit, Precision, Result, Tensor, Tree, jit, random, with_precision};

use super::GenerateOptions;
use crate::Decoder;

/// How many tokens of a row are read at once. Each length is compiled.
const PIECES: [usize; 3] = [1, 64, 256];
/// The caches' capacity doubles from this. Each capacity is compiled too.
const LEAST_CAPACITY: usize = 256;

#[derive(Tree)]
#[tree(crate = traxel_tracer)]
struct Piece {
    /// `[batch, positions]`, with padding at the end.
    tokens: Tensor,
    /// For each row, how many positions of the caches come before its tokens.
    starts: Tensor,
    /// For each row, how many of its tokens are not padding.
    counts: Tensor,
    /// All the tokens of each row, some of them repeated, if repeating one has a penalty.
    seen: Option<Tensor>,
    /// It differs in each call, so that the draws do.
    number: Tensor,
}

/// Each block's keys and values. The host knows how much of them is filled.
type Caches = Vec<[Tensor; 2]>;

fn contents(cache: &KeyValues) -> [Tensor; 2] {
    cache.contents().map(Tensor::clone)
}

pub(super) struct Reader {
    pub decoder: Decoder,
    step: Jit<(Caches, Piece), (Caches, Tensor)>,
    has_penalty: bool,
    calls: u32,
    caches: Caches,
    /// The tokens that each row of the caches holds.
    held: Vec<Vec<u32>>,
}

impl Reader {
    pub fn new(decoder: Decoder, options: &GenerateOptions) -> Reader {
        let &GenerateOptions {
            sampler,
            repetition_penalty,
            seed,
            precision,
            ..
        } = options;
        let precision = precision.or(decoder.is_quantized().then_some(Precision::Tf32));
        let model = decoder.clone();
        let step = move |(caches, piece): (Caches, Piece)| {
            let resumed = |it| KeyValues::from_contents(it, &piece.starts);
            let mut caches = Vec::from_iter(caches.into_iter().map(resumed));
            let features = model.extend(&piece.tokens, &mut caches);
            let rows = Tensor::arange(piece.tokens.dim(0));
            let last = features.index((&rows, (piece.counts - 1).maximum(0)));
            let mut logits = model.head(&last);
            if let Some(seen) = piece.seen {
                logits = penalized(&logits, &seen, repetition_penalty);
            }
            let key = random::fold_in(&random::key(seed), piece.number);
            let caches = Vec::from_iter(caches.iter().map(contents));
            (caches, sampler.sample(&key, &logits))
        };
        let step = jit(move |args| match precision {
            Some(precision) => with_precision(precision, || step(args)),
            None => step(args),
        });
        Reader {
            decoder,
            step: step.name("generate").boxed(),
            has_penalty: repetition_penalty != 1.0,
            calls: 0,
            caches: Vec::new(),
            held: Vec::new(),
        }
    }

    /// Keeps of the caches what these rows start with, short of each one's last token.
    pub fn start(&mut self, rows: &[Vec<u32>]) {
        if self.held.len() != rows.len() {
            self.clear(rows.len());
        }
        for (held, row) in self.held.iter_mut().zip(rows) {
            let pairs = held.iter().zip(&row[..row.len() - 1]);
            held.truncate(pairs.take_while(|(old, new)| old == new).count());
        }
        // Every step reads the whole cache, so one that is too large is not kept for a few tokens.
        let longest = rows.iter().map(Vec::len).max().unwrap_or(0);
        let is_too_large = self.capacity() >= (2 * longest).max(2 * LEAST_CAPACITY);
        if is_too_large && self.longest_held() < LEAST_CAPACITY / 2 {
            self.clear(rows.len());
        }
    }

    /// How many tokens the caches hold, in all their rows.
    pub fn held(&self) -> usize {
        self.held.iter().map(Vec::len).sum()
    }

    /// Reads what is new in each row, and gives the token after each that has anything new. Every
    /// row is shorter than the context.
    pub fn read(&mut self, rows: &[Vec<u32>]) -> Result<Vec<Option<u32>>> {
        let mut next = vec![None; rows.len()];
        while let Some(length) = self.next_length(rows) {
            let unread = |(row, held): (&Vec<u32>, &Vec<u32>)| {
                row[held.len()..row.len().min(held.len() + length)].to_vec()
            };
            let pieces = Vec::from_iter(rows.iter().zip(&self.held).map(unread));
            let drawn = self.read_pieces(rows, &pieces, length);
            // A call that fails may have taken the caches.
            let drawn = drawn.inspect_err(|_| self.clear(rows.len()))?;
            for (row, piece) in pieces.into_iter().enumerate() {
                if !piece.is_empty() {
                    next[row] = Some(drawn[row]);
                }
                self.held[row].extend(piece);
            }
        }
        Ok(next)
    }

    fn clear(&mut self, batch: usize) {
        self.caches.clear();
        self.held = vec![Vec::new(); batch];
    }

    fn capacity(&self) -> usize {
        self.caches.first().map_or(0, |[keys, _]| keys.dim(2))
    }

    fn longest_held(&self) -> usize {
        self.held.iter().map(Vec::len).max().unwrap_or(0)
    }

    /// How many positions to read at once. Padding must stay within the context too.
    fn next_length(&self, rows: &[Vec<u32>]) -> Option<usize> {
        let unread = (rows.iter().zip(&self.held)).map(|(row, held)| row.len() - held.len());
        let most = unread.max().filter(|&count| count > 0)?;
        let room = self.decoder.context() - self.longest_held();
        let mut lengths = PIECES.into_iter().filter(|&length| length <= room);
        let enough = lengths.clone().find(|&length| length >= most);
        enough.or_else(|| lengths.next_back())
    }

    fn read_pieces(
        &mut self,
        rows: &[Vec<u32>],
        pieces: &[Vec<u32>],
        length: usize,
    ) -> Result<Vec<u32>> {
        let longest = rows.iter().map(Vec::len).max().unwrap_or(0);
        self.make_room(longest.max(self.longest_held() + length))?;
        let (tokens, counts) = Buckets::new([length]).pad(pieces, 0)?;
        let starts = Vec::from_iter(self.held.iter().map(|it| it.len() as i32));
        let capacity = self.capacity();
        let seen = self.has_penalty.then(|| {
            let repeated = rows
                .iter()
                .flat_map(|row| row.iter().cycle().take(capacity));
            Tensor::new(&Vec::from_iter(repeated.copied()), [rows.len(), capacity])
        });
        self.calls = self.calls.wrapping_add(1);
        let piece = Piece {
            tokens,
            starts: starts.into(),
            counts,
            seen,
            number: Tensor::scalar(self.calls),
        };
        self.step.update_with(&mut self.caches, piece)?.to_vec()
    }

    fn make_room(&mut self, positions: usize) -> Result<()> {
        if positions <= self.capacity() {
            return Ok(());
        }
        let capacity = Buckets::doubling(LEAST_CAPACITY, self.decoder.context()).fit(positions)?;
        if self.caches.is_empty() {
            let empty = self.decoder.caches(self.held.len(), capacity);
            self.caches = empty.iter().map(contents).collect();
            return Ok(());
        }
        for stored in &mut self.caches {
            let mut cache = KeyValues::from_contents(stored.clone(), &Tensor::scalar(0));
            cache.grow(capacity);
            *stored = contents(&cache);
        }
        Ok(())
    }
}

/// `logits` with those of the tokens that each row has `seen` lowered.
fn penalized(logits: &Tensor, seen: &Tensor, penalty: f64) -> Tensor {
    let rows = Tensor::iota([seen.dim(0), 1], 0, DType::I32);
    let own = logits.take_along_axis(seen, -1);
    let lowered = own.less(0).select(&own * penalty, &own / penalty);
    logits.at((&rows, seen)).set(lowered)
}
