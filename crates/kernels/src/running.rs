//! Running sums, products and extremes along any axis. Sums and products are carried in `f64`.

use crate::functions::{larger, smaller};
use crate::machine::{TASK_ELEMENTS, task_rows};
use crate::rectangles::tasks;
use crate::simd::{Isa, fetch};
use crate::{Kernel, Machine, floats, floats_mut};

/// The elements of a row that are taken together, and how far ahead the next are asked for.
const GROUP: usize = 8;
const AHEAD: usize = 512;
/// A task's columns come in multiples of this.
const COLUMNS: usize = 64;

crate::settings! {
    /// How elements are combined. An extreme keeps a NaN.
    pub enum Combine { Sum, Product, Max, Min }
}

crate::settings! {
    /// `([outer, length, inner]) -> the same`, from the end if `reverse` is 1.
    pub struct Running {
        pub length: usize,
        pub inner: usize,
        pub combine: Combine,
        pub reverse: usize,
    }
}

impl Combine {
    fn identity(self) -> f64 {
        match self {
            Combine::Sum => -0.0,
            Combine::Product => 1.0,
            Combine::Max => f64::NEG_INFINITY,
            Combine::Min => f64::INFINITY,
        }
    }
}

/// Evaluates `$body` with `$f` as the function that combines two totals.
macro_rules! with_function {
    ($combine:expr, $f:ident => $body:expr) => {
        match $combine {
            Combine::Sum => {
                let $f = |x: f64, y: f64| x + y;
                $body
            }
            Combine::Product => {
                let $f = |x: f64, y: f64| x * y;
                $body
            }
            Combine::Max => {
                let $f = |x: f64, y: f64| f64::from(larger(x as f32, y as f32));
                $body
            }
            Combine::Min => {
                let $f = |x: f64, y: f64| f64::from(smaller(x as f32, y as f32));
                $body
            }
        }
    };
}

/// A part of the result, and the same part of the operand.
type Both<'a> = (&'a mut [f32], &'a [f32]);

impl Kernel for Running {
    const NAME: &str = "traxel_running";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let size = self.length * self.inner;
        let x = floats(args[0]);
        let y = floats_mut(results[0]);
        let threads_each = (machine.threads.count() / (x.len() / size)).min(size / TASK_ELEMENTS);
        // Segments that are taken at once are each gone through twice.
        if self.inner == 1 && threads_each > 2 && self.segment() < size {
            let rows = y.chunks_mut(size).zip(x.chunks(size));
            return rows.for_each(|row| self.segments_at_once(machine, row));
        }
        if self.inner >= 2 * COLUMNS && threads_each > 1 {
            return self.columns_at_once(machine, (y, x), threads_each);
        }
        let together = task_rows(size) * size;
        let tasks = y.chunks_mut(together).zip(x.chunks(together));
        machine.each_with(tasks, Vec::new, |totals, (y, x)| {
            let all = y.chunks_mut(size).zip(x.chunks(size));
            if self.inner == 1 {
                return self.along_rows(machine.isa, all);
            }
            for (y, x) in all {
                let rows = y.chunks_mut(self.inner).zip(x.chunks(self.inner));
                self.down_columns(machine.isa, rows, totals);
            }
        });
    }
}

impl Running {
    /// A row is totalled in segments of this length. A product has one, since a segment's own could
    /// overflow where the row's does not.
    fn segment(&self) -> usize {
        match self.combine {
            Combine::Product => self.length,
            Combine::Sum | Combine::Max | Combine::Min => TASK_ELEMENTS,
        }
    }

    /// The items in the order in which they are combined.
    #[inline(always)]
    fn ordered<I: DoubleEndedIterator>(&self, mut items: I) -> impl Iterator<Item = I::Item> {
        let is_reversed = self.reverse == 1;
        std::iter::from_fn(move || match is_reversed {
            true => items.next_back(),
            false => items.next(),
        })
    }

    #[inline(always)]
    fn segments<'a>(&self, (y, x): Both<'a>) -> impl Iterator<Item = Both<'a>> {
        self.ordered(y.chunks_mut(self.segment()).zip(x.chunks(self.segment())))
    }

    fn along_rows<'a>(&self, isa: Isa, rows: impl Iterator<Item = Both<'a>>) {
        isa.loops(
            #[inline(always)]
            || {
                with_function!(self.combine, f => for row in rows {
                    let mut before = self.combine.identity();
                    for segment in self.segments(row) {
                        before = f(before, self.scan(segment, before, f));
                    }
                })
            },
        );
    }

    fn segments_at_once(&self, machine: Machine, (y, x): Both) {
        let mut totals = vec![self.combine.identity(); x.len().div_ceil(self.segment())];
        // Each total goes in as what comes before its segment, and comes out as the segment's own.
        let mut scan_all = |totals: &mut [f64]| {
            machine.each(self.segments((y, x)).zip(totals), |(segment, total)| {
                machine.isa.loops(
                    #[inline(always)]
                    || *total = with_function!(self.combine, f => self.scan(segment, *total, f)),
                );
            });
        };
        scan_all(&mut totals);
        let mut before = self.combine.identity();
        for total in &mut totals {
            let own = std::mem::replace(total, before);
            before = with_function!(self.combine, f => f(before, own));
        }
        scan_all(&mut totals);
    }

    fn columns_at_once(&self, machine: Machine, (y, x): Both, wanted: usize) {
        let &Running { length, inner, .. } = self;
        let width = inner.div_ceil(wanted).next_multiple_of(COLUMNS);
        let tasks = tasks(y, [length, inner], [length, width], 1);
        machine.each_with(tasks, Vec::new, |totals, mut task| {
            let y = task.take_result();
            let x = x[task.item * length * inner..].chunks(inner).take(length);
            let x = x.map(|row| &row[task.columns.clone()]);
            self.down_columns(machine.isa, y.into_iter().zip(x), totals);
        });
    }

    fn down_columns<'a>(
        &self,
        isa: Isa,
        rows: impl DoubleEndedIterator<Item = Both<'a>>,
        totals: &mut Vec<f64>,
    ) {
        totals.clear();
        totals.resize(self.inner, self.combine.identity());
        isa.loops(
            #[inline(always)]
            || {
                with_function!(self.combine, f => for (y, x) in self.ordered(rows) {
                    for (total, (y, &x)) in totals.iter_mut().zip(y.iter_mut().zip(x)) {
                        *total = f(*total, x.into());
                        *y = *total as f32;
                    }
                })
            },
        );
    }

    /// Writes a segment's running totals, combined with the total `before` it. Gives its own.
    #[inline(always)]
    fn scan(&self, (y, x): Both, before: f64, combine: impl Fn(f64, f64) -> f64) -> f64 {
        let identity = self.combine.identity();
        let step = |total: f64, (y, &x): (&mut f32, &f32)| {
            let total = combine(total, x.into());
            *y = combine(before, total) as f32;
            total
        };
        if self.reverse == 1 {
            return y.iter_mut().zip(x).rev().fold(identity, step);
        }
        // Only the last of each group waits for the one before.
        let mut total = identity;
        let (groups, y) = y.as_chunks_mut::<GROUP>();
        let (from, x) = x.as_chunks::<GROUP>();
        for (y, x) in groups.iter_mut().zip(from) {
            fetch(x, AHEAD);
            let mut own = [0.0; GROUP];
            for lane in 0..GROUP {
                own[lane] = x[lane].into();
            }
            for distance in [1, 2, 4] {
                let mut earlier = [identity; GROUP];
                earlier[distance..].copy_from_slice(&own[..GROUP - distance]);
                for lane in 0..GROUP {
                    own[lane] = combine(earlier[lane], own[lane]);
                }
            }
            let so_far = combine(before, total);
            for lane in 0..GROUP {
                y[lane] = combine(so_far, own[lane]) as f32;
            }
            total = combine(total, own[GROUP - 1]);
        }
        y.iter_mut().zip(x).fold(total, step)
    }
}
