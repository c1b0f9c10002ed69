//! Which of the arena's addresses are in use, and which are free but still have memory.

use std::collections::HashMap;
use std::mem::{replace, take};
use std::ops::Range;

use rangemap::RangeSet;

/// Every block starts at a multiple of this, which is what XLA asks for.
pub const ALIGNMENT: usize = 64;
/// The gap after each block. Arrays whose sizes are powers of two would otherwise compete for the
/// same sets of the cache.
const SKEW: usize = 9 * ALIGNMENT;

pub struct Ranges {
    free: RangeSet<usize>,
    /// The end of each block, by its start.
    blocks: HashMap<usize, usize>,
    /// Free ranges that still have memory: those freed since the last sweep, and those before it.
    recent: RangeSet<usize>,
    stale: RangeSet<usize>,
    /// The bytes of new memory that blocks have taken while more than the `slack` was idle.
    grown: usize,
    slack: usize,
}

impl Ranges {
    pub fn new(addresses: Range<usize>) -> Ranges {
        Ranges {
            grown: 0,
            slack: addresses.len() / 32,
            free: RangeSet::from([addresses]),
            blocks: HashMap::new(),
            recent: RangeSet::new(),
            stale: RangeSet::new(),
        }
    }

    /// The start of a block, in the smallest gap that has room.
    pub fn allocate(&mut self, size: usize) -> Option<usize> {
        let size = size.checked_next_multiple_of(ALIGNMENT)?;
        let size = size.checked_add(SKEW)?;
        let fitting = self.free.iter().filter(|gap| gap.len() >= size);
        let start = fitting.min_by_key(|gap| gap.len())?.start;
        let before = self.idle_bytes();
        for ranges in [&mut self.free, &mut self.recent, &mut self.stale] {
            ranges.remove(start..start + size);
        }
        let idle = self.idle_bytes();
        self.grown = match idle > self.slack {
            true => self.grown + size - (before - idle),
            false => 0,
        };
        self.blocks.insert(start, start + size);
        Some(start)
    }

    pub fn free(&mut self, start: usize) {
        if let Some(end) = self.blocks.remove(&start) {
            self.free.insert(start..end);
            self.recent.insert(start..end);
        }
    }

    pub fn idle_bytes(&self) -> usize {
        let idle = self.recent.iter().chain(self.stale.iter());
        idle.map(Range::len).sum()
    }

    /// The free ranges that have memory, which the caller is to release.
    pub fn take_idle(&mut self) -> RangeSet<usize> {
        let mut idle = take(&mut self.stale);
        idle.extend(take(&mut self.recent));
        idle
    }

    /// As [`Ranges::take_idle`], but only if the blocks that are asked for do not fit them. Idle
    /// memory counts as available, so much of it must not stay while the arena grows.
    pub fn take_unusable(&mut self) -> RangeSet<usize> {
        if self.grown <= self.slack {
            return RangeSet::new();
        }
        self.grown = 0;
        self.take_idle()
    }

    /// As [`Ranges::take_idle`], but only those that were idle at the last such call too.
    pub fn take_stale(&mut self) -> RangeSet<usize> {
        replace(&mut self.stale, take(&mut self.recent))
    }
}

#[test]
fn no_block_overlaps_another_or_a_range_that_is_released() {
    let mut ranges = Ranges::new(4096..1 << 20);
    let mut live: Vec<Range<usize>> = Vec::new();
    let is_apart = |x: &Range<usize>, y: &Range<usize>| x.end <= y.start || y.end <= x.start;
    let mut refusals = 0;
    for step in 0..5000usize {
        let number = step * step * 7919 % 100_003;
        if number % 5 < 2 && !live.is_empty() {
            ranges.free(live.swap_remove(number % live.len()).start);
        } else if let Some(start) = ranges.allocate(number) {
            let block = start..start + number;
            assert!(start.is_multiple_of(ALIGNMENT) && start >= 4096 && block.end <= 1 << 20);
            assert!(live.iter().all(|other| is_apart(other, &block)));
            live.push(block);
        } else {
            refusals += 1;
        }
        if step % 7 == 0 {
            for stale in ranges.take_stale() {
                assert!(live.iter().all(|block| is_apart(block, &stale)));
            }
        }
    }
    assert!(refusals > 0 && ranges.allocate(usize::MAX).is_none());
    for block in live {
        ranges.free(block.start);
    }
    assert_eq!(ranges.allocate((1 << 20) - 4096 - SKEW), Some(4096));
}

#[test]
fn a_range_is_stale_only_after_a_whole_period_without_use() {
    let mut ranges = Ranges::new(0..1 << 20);
    for _ in 0..3 {
        let start = ranges.allocate(1024).unwrap();
        ranges.free(start);
        assert!(ranges.take_stale().is_empty());
    }
    let stale = Vec::from_iter(ranges.take_stale().into_iter().map(|it| [it.start, it.end]));
    assert_eq!(stale, [[0, 1024 + SKEW]]);
    assert_eq!(ranges.idle_bytes(), 0);
}

#[test]
fn idle_memory_goes_back_when_new_blocks_do_not_fit_it() {
    let mut ranges = Ranges::new(0..1 << 24);
    let starts = Vec::from_iter((0..100).map(|_| ranges.allocate(1 << 16).unwrap()));
    starts
        .iter()
        .step_by(2)
        .for_each(|&start| ranges.free(start));
    for _ in 0..20 {
        ranges.allocate(1 << 16).unwrap();
        assert!(ranges.take_unusable().is_empty());
    }
    ranges.allocate(1 << 20).unwrap();
    assert_eq!(ranges.take_unusable().len(), 30);
    assert_eq!(ranges.idle_bytes(), 0);
}
