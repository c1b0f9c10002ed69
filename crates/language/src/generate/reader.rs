//! Gives the compiled step what the caches lack of each row, and keeps track of what they hold.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use traxel_layers::{Buckets, KeyValues};
use traxel_tracer::{Result, Tensor};

use super::GenerateOptions;
use super::step::{self, Caches, MOST_DRAWS, Piece, Step, contents};
use crate::Decoder;

/// How many tokens of a row are read at once. Each length is compiled.
const PIECES: [usize; 3] = [1, 64, 256];
/// The caches' capacity doubles from this. Each capacity is compiled too.
const LEAST_CAPACITY: usize = 256;
/// A call draws as many tokens as take about so long. For a small model, a call's own cost is a good
/// part of a token's.
const CALL_TIME: Duration = Duration::from_millis(50);

/// A token for each row, and the pieces that it follows.
struct Draw {
    pieces: Vec<Vec<u32>>,
    tokens: Vec<u32>,
}

pub(super) struct Reader {
    pub decoder: Decoder,
    step: Step,
    has_penalty: bool,
    /// How many draws have been used.
    number: u32,
    caches: Caches,
    /// The tokens that each row of the caches holds.
    held: Vec<Vec<u32>>,
    /// The draws that have been made and not used yet. The caches have their pieces too.
    ahead: VecDeque<Draw>,
    /// How many draws fit a call's time.
    pace: usize,
}

impl Reader {
    pub fn new(decoder: Decoder, options: &GenerateOptions) -> Reader {
        Reader {
            step: step::compile(decoder.clone(), options.clone()),
            decoder,
            has_penalty: options.repetition_penalty != 1.0,
            number: 0,
            caches: Vec::new(),
            held: Vec::new(),
            ahead: VecDeque::new(),
            pace: 1,
        }
    }

    /// Keeps of the caches what these rows start with, short of each one's last token.
    pub fn start(&mut self, rows: &[Vec<u32>]) {
        self.ahead.clear();
        self.pace = 1;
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
    /// row is shorter than the context. At most so many `draws` are wanted from here on.
    pub fn read(&mut self, rows: &[Vec<u32>], draws: usize) -> Result<Vec<Option<u32>>> {
        let mut next = vec![None; rows.len()];
        while let Some(length) = self.next_length(rows) {
            let unread = |(row, held): (&Vec<u32>, &Vec<u32>)| {
                row[held.len()..row.len().min(held.len() + length)].to_vec()
            };
            let pieces = Vec::from_iter(rows.iter().zip(&self.held).map(unread));
            if !self.ahead.front().is_some_and(|it| it.follows(&pieces)) {
                let ahead = self.read_pieces(rows, &pieces, length, draws);
                // A call that fails may have taken the caches.
                self.ahead = ahead.inspect_err(|_| self.clear(rows.len()))?;
            }
            let drawn = self.ahead.pop_front().expect("a call draws once").tokens;
            self.number = self.number.wrapping_add(1);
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
        self.ahead.clear();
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
        draws: usize,
    ) -> Result<VecDeque<Draw>> {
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
        let room = capacity.min(self.decoder.context()) - self.longest_held();
        let mut pairs = rows.iter().zip(&self.held);
        let is_last_piece = pairs.all(|(row, held)| row.len() <= held.len() + 1);
        let most = if is_last_piece { self.pace } else { 1 };
        let piece = Piece {
            tokens,
            starts: starts.into(),
            counts,
            seen,
            number: Tensor::scalar(self.number.wrapping_add(1)),
            draws: Tensor::scalar(draws.min(room).min(most) as i32),
        };
        let began = Instant::now();
        let drawn = self.step.update_with(&mut self.caches, piece)?.to_vec()?;
        let ahead = Draw::all(pieces, &drawn);
        if length == 1 {
            let calls = CALL_TIME.div_duration_f64(began.elapsed());
            self.pace = ((calls * ahead.len() as f64) as usize).clamp(1, MOST_DRAWS);
        }
        Ok(ahead)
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

impl Draw {
    /// From what a call gives for these pieces.
    fn all(pieces: &[Vec<u32>], drawn: &[i32]) -> VecDeque<Draw> {
        let mut pieces = pieces.to_vec();
        let made = drawn.chunks(pieces.len()).take_while(|it| it[0] >= 0);
        let draw = |tokens: &[i32]| {
            let draw = Draw {
                pieces: pieces.clone(),
                tokens: tokens.iter().map(|&it| it as u32).collect(),
            };
            for (piece, &token) in pieces.iter_mut().zip(&draw.tokens) {
                *piece = Vec::from_iter(piece.first().map(|_| token));
            }
            draw
        };
        made.map(draw).collect()
    }

    /// Whether it was drawn after these pieces, in every row that has not ended.
    fn follows(&self, pieces: &[Vec<u32>]) -> bool {
        let mut pairs = pieces.iter().zip(&self.pieces);
        pairs.all(|(piece, own)| piece.is_empty() || piece == own)
    }
}
