//! Running sums, products and extremes along any axis. Sums and products are carried in `f64`.

use crate::functions::{larger, smaller};
use crate::machine::task_rows;
use crate::simd::fetch;
use crate::{Kernel, Machine, floats, floats_mut};

/// The elements of a row that are taken together, and how far ahead the next are asked for.
const GROUP: usize = 8;
const AHEAD: usize = 512;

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

impl Kernel for Running {
    const NAME: &str = "traxel_running";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let size = self.length * self.inner;
        let x = floats(args[0]);
        let y = floats_mut(results[0]);
        let tasks = y
            .chunks_mut(task_rows(size) * size)
            .zip(x.chunks(task_rows(size) * size));
        let extreme = |pick: fn(f32, f32) -> f32| move |x, y| f64::from(pick(x as f32, y as f32));
        machine.each_with(
            tasks,
            || vec![0.0; self.inner],
            |totals, (y, x)| {
                machine.isa.loops(
                    #[inline(always)]
                    || {
                        for arrays in y.chunks_mut(size).zip(x.chunks(size)) {
                            match self.combine {
                                Combine::Sum => self.scan(arrays, totals, -0.0, |x, y| x + y),
                                Combine::Product => self.scan(arrays, totals, 1.0, |x, y| x * y),
                                Combine::Max => {
                                    self.scan(arrays, totals, f64::NEG_INFINITY, extreme(larger))
                                }
                                Combine::Min => {
                                    self.scan(arrays, totals, f64::INFINITY, extreme(smaller))
                                }
                            }
                        }
                    },
                );
            },
        );
    }
}

impl Running {
    #[inline(always)]
    fn scan(
        &self,
        (y, x): (&mut [f32], &[f32]),
        totals: &mut [f64],
        identity: f64,
        combine: impl Fn(f64, f64) -> f64,
    ) {
        let step = |total: &mut f64, (y, &x): (&mut f32, &f32)| {
            *total = combine(*total, x.into());
            *y = *total as f32;
        };
        let mut total = identity;
        match (self.inner, self.reverse) {
            (1, 0) => {
                // Only the last of each group waits for the one before.
                let (groups, y) = y.as_chunks_mut::<GROUP>();
                let (from, x) = x.as_chunks::<GROUP>();
                for (y, x) in groups.iter_mut().zip(from) {
                    fetch(x, AHEAD);
                    let mut own = [0.0; GROUP];
                    for lane in 0..GROUP {
                        own[lane] = x[lane].into();
                    }
                    for distance in [1, 2, 4] {
                        let mut before = [identity; GROUP];
                        before[distance..].copy_from_slice(&own[..GROUP - distance]);
                        for lane in 0..GROUP {
                            own[lane] = combine(before[lane], own[lane]);
                        }
                    }
                    for lane in 0..GROUP {
                        y[lane] = combine(total, own[lane]) as f32;
                    }
                    total = combine(total, own[GROUP - 1]);
                }
                y.iter_mut().zip(x).for_each(|pair| step(&mut total, pair));
            }
            (1, _) => y
                .iter_mut()
                .zip(x)
                .rev()
                .for_each(|pair| step(&mut total, pair)),
            _ => {
                totals.fill(identity);
                for index in 0..self.length {
                    let start = if self.reverse == 0 {
                        index
                    } else {
                        self.length - 1 - index
                    } * self.inner;
                    for (total, pair) in totals
                        .iter_mut()
                        .zip(y[start..].iter_mut().zip(&x[start..]))
                    {
                        step(total, pair);
                    }
                }
            }
        }
    }
}
