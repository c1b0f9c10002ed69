//! Sums down the columns of a tall matrix, as batch norm and a bias's gradient take them.
//!
//! XLA first writes out every product that is to be summed, and then reads that with a stride.

use crate::machine::TASK_ELEMENTS;
use crate::simd::{Math, Work};
use crate::{Kernel, Machine, floats, floats_mut};

/// Narrow rows are taken several at a time, to make a line of at least this many elements.
const LINE: usize = 256;
/// The lines of one task, and so the most terms that are added in `f32`.
const TASK_LINES: usize = 128;

crate::settings! {
    /// `(matrix, row) -> row`: the sum down each column of the matrix less the row. With a second
    /// such pair, it is the sum of their elementwise product.
    pub struct ColumnSums {
        pub columns: usize,
    }
}

impl Kernel for ColumnSums {
    const NAME: &str = "traxel_sums";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let centred = |pair: &[_]| Centred { matrix: floats(pair[0]), centre: floats(pair[1]) };
        let sums = &mut floats_mut(results[0])[..self.columns];
        column_sums(machine, centred(args), args.chunks(2).nth(1).map(centred), sums);
    }
}

/// A matrix, less one row from each of its rows.
#[derive(Clone, Copy)]
struct Centred<'a> {
    matrix: &'a [f32],
    centre: &'a [f32],
}

/// Sets `totals` to the sum of the few like arrays in `parts`, taken in order.
pub fn add_up(machine: Machine, parts: &[f32], totals: &mut [f32]) {
    let size = totals.len();
    machine.each(totals.chunks_mut(TASK_ELEMENTS).enumerate(), |(task, totals)| {
        totals.copy_from_slice(&parts[task * TASK_ELEMENTS..][..totals.len()]);
        machine.isa.loops(
            #[inline(always)]
            || {
                for part in parts.chunks(size).skip(1) {
                    for (total, term) in totals.iter_mut().zip(&part[task * TASK_ELEMENTS..]) {
                        *total += term;
                    }
                }
            },
        );
    });
}

fn column_sums(machine: Machine, x: Centred, y: Option<Centred>, sums: &mut [f32]) {
    let (columns, size) = (sums.len(), x.matrix.len());
    let fits = |it: &Centred| it.matrix.len() == size && it.centre.len() == columns;
    assert!(size.is_multiple_of(columns) && fits(&x) && y.iter().all(fits));
    let rows = LINE.div_ceil(columns);
    let centres = [x, y.unwrap_or(x)].map(|it| it.centre.repeat(rows));
    let task = TASK_LINES * rows * columns;
    let mut parts = vec![0.0; size.div_ceil(task) * rows * columns];
    machine.each(parts.chunks_mut(rows * columns).enumerate(), |(index, sums)| {
        let range = index * task..size.min((index + 1) * task);
        let x = Centred { matrix: &x.matrix[range.clone()], centre: &centres[0] };
        let y = y.map(|y| Centred { matrix: &y.matrix[range], centre: &centres[1] });
        machine.isa.run(Lines { x, y, sums });
    });
    let mut totals = vec![0f64; columns];
    for part in parts.chunks(columns) {
        totals.iter_mut().zip(part).for_each(|(total, &term)| *total += f64::from(term));
    }
    sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum = total as f32);
}

struct Lines<'a> {
    x: Centred<'a>,
    y: Option<Centred<'a>>,
    sums: &'a mut [f32],
}

impl Work for Lines<'_> {
    /// The compiler vectorises these loops by itself.
    #[inline(always)]
    fn run<M: Math>(self, _: M) {
        let (width, Self { x, y, sums }) = (self.sums.len(), self);
        for (index, line) in x.matrix.chunks(width).enumerate() {
            let terms = sums.iter_mut().zip(line.iter().zip(x.centre));
            let Some(y) = y else {
                for (sum, (x, centre)) in terms {
                    *sum += x - centre;
                }
                continue;
            };
            let factors = y.matrix[index * width..].iter().zip(y.centre);
            for ((sum, (x, x_centre)), (y, y_centre)) in terms.zip(factors) {
                *sum += (x - x_centre) * (y - y_centre);
            }
        }
    }
}
