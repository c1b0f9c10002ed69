//! What is computed from each row of a matrix by itself: totals, extremes and softmax.
//!
//! XLA reduces a row in several passes, and without vectors.

use crate::machine::task_rows;
use crate::simd::{Block, LANES, exp};
use crate::{Kernel, Machine, floats, floats_mut};

/// The most terms that are added in `f32`, in sixteen lanes.
const PART: usize = 1024;

crate::settings! {
    /// How elements are combined. An extreme keeps a NaN.
    pub enum Combine { Sum, Product, Max, Min }
}

#[inline(always)]
pub fn larger(x: f32, y: f32) -> f32 {
    if y > x || y.is_nan() { y } else { x }
}

#[inline(always)]
pub fn smaller(x: f32, y: f32) -> f32 {
    if y < x || y.is_nan() { y } else { x }
}

/// Combines `term` of each pair of elements, starting from `identity`.
#[inline(always)]
fn fold(
    [x, y]: [&[f32]; 2],
    term: impl Fn(f32, f32) -> f32,
    identity: f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    let mut lanes = Block([identity; LANES]);
    let ((x, x_rest), (y, y_rest)) = (x.as_chunks::<LANES>(), y.as_chunks::<LANES>());
    for (x, y) in x.iter().zip(y) {
        for lane in 0..LANES {
            lanes.0[lane] = combine(lanes.0[lane], term(x[lane], y[lane]));
        }
    }
    let mut total = lanes.fold(&combine);
    for (&x, &y) in x_rest.iter().zip(y_rest) {
        total = combine(total, term(x, y));
    }
    total
}

#[inline(always)]
pub fn largest(row: &[f32]) -> f32 {
    fold([row; 2], |x, _| x, f32::NEG_INFINITY, larger)
}

/// The sum of `term` of each pair of elements.
#[inline(always)]
pub fn sum_of([x, y]: [&[f32]; 2], term: impl Fn(f32, f32) -> f32 + Copy) -> f32 {
    let mut total = 0.0;
    for (x, y) in x.chunks(PART).zip(y.chunks(PART)) {
        total += f64::from(fold([x, y], term, 0.0, |x, y| x + y));
    }
    total as f32
}

/// Sets each element to `exp(element - shift)`, and gives their sum.
#[inline(always)]
pub fn exponentiate(row: &mut [f32], shift: f32) -> f32 {
    for x in row.iter_mut() {
        *x = exp(*x - shift);
    }
    sum_of([row; 2], |x, _| x)
}

crate::settings! {
    /// `(matrix) -> column`. A sum can take a second matrix, and is then that of their product.
    pub struct RowTotals {
        pub length: usize,
        pub combine: Combine,
    }
}

impl Kernel for RowTotals {
    const NAME: &str = "traxel_totals";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let (length, rows) = (self.length, task_rows(self.length));
        let [x, y] = [args[0], args[args.len() - 1]].map(|x| floats(x).chunks(rows * length));
        machine.each(floats_mut(results[0]).chunks_mut(rows).zip(x.zip(y)), |(totals, (x, y))| {
            machine.isa.loops(
                #[inline(always)]
                || {
                    for (total, (x, y)) in
                        totals.iter_mut().zip(x.chunks(length).zip(y.chunks(length)))
                    {
                        *total = match self.combine {
                            Combine::Sum if args.len() == 1 => sum_of([x, y], |x, _| x),
                            Combine::Sum => sum_of([x, y], |x, y| x * y),
                            Combine::Product => fold([x, y], |x, _| x, 1.0, |x, y| x * y),
                            Combine::Max => largest(x),
                            Combine::Min => fold([x, y], |x, _| x, f32::INFINITY, smaller),
                        };
                    }
                },
            );
        });
    }
}

crate::settings! {
    /// `(matrix) -> matrix`, or with `log` set to 1 its logarithm.
    pub struct Softmax {
        pub length: usize,
        pub log: usize,
    }
}

impl Kernel for Softmax {
    const NAME: &str = "traxel_softmax";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let (length, size) = (self.length, task_rows(self.length) * self.length);
        machine.each(
            floats_mut(results[0]).chunks_mut(size).zip(floats(args[0]).chunks(size)),
            |(y, x)| {
                machine.isa.loops(
                    #[inline(always)]
                    || {
                        for (y, x) in y.chunks_mut(length).zip(x.chunks(length)) {
                            let most = largest(x);
                            for (y, x) in y.iter_mut().zip(x) {
                                *y = exp(x - most);
                            }
                            let total = sum_of([y; 2], |y, _| y);
                            if self.log == 1 {
                                let log = total.ln();
                                for (y, x) in y.iter_mut().zip(x) {
                                    *y = x - most - log;
                                }
                            } else {
                                let share = total.recip();
                                for y in y {
                                    *y *= share;
                                }
                            }
                        }
                    },
                );
            },
        );
    }
}
