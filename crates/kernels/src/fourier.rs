//! Fourier transforms, an axis at a time, by `rustfft`. XLA's own use no wider vectors than SSE's.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use num_complex::Complex;
use parking_lot::Mutex;
use realfft::RealFftPlanner;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

use crate::machine::task_rows;
use crate::scratch::Scratch;
use crate::{Kernel, Machine};

/// Columns are turned into rows so many at a time, which fill a line of the cache or two.
const COLUMNS: usize = 8;

crate::settings! {
    /// The IR's transform over the last three axes. The flags are 1 or 0.
    pub struct Fourier {
        pub lengths: [usize; 3],
        pub inverse: usize,
        pub real: usize,
        pub double: usize,
    }
}

/// The planners start afresh once they have more lengths than this, and more elements in all.
const FEW_LENGTHS: usize = 8;
const FEW_ELEMENTS: usize = 1 << 20;

/// They keep the plan for each length, which takes a few times a signal's memory.
struct Planners<T: FftNum> {
    complex: FftPlanner<T>,
    real: RealFftPlanner<T>,
    lengths: BTreeSet<usize>,
}

impl<T: FftNum> Planners<T> {
    fn new() -> Self {
        Planners {
            complex: FftPlanner::new(),
            real: RealFftPlanner::new(),
            lengths: BTreeSet::new(),
        }
    }

    /// Takes note of a length that is about to be planned.
    fn for_length(&mut self, length: usize) -> &mut Self {
        if self.lengths.insert(length)
            && self.lengths.len() > FEW_LENGTHS
            && self.lengths.iter().sum::<usize>() > FEW_ELEMENTS
        {
            *self = Planners::new();
            self.lengths.insert(length);
        }
        self
    }
}

impl Kernel for Fourier {
    const NAME: &str = "traxel_fourier";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        static SINGLE: LazyLock<Mutex<Planners<f32>>> = LazyLock::new(|| Planners::new().into());
        static DOUBLE: LazyLock<Mutex<Planners<f64>>> = LazyLock::new(|| Planners::new().into());
        match self.double {
            0 => self.transform(&SINGLE, machine, args[0], results[0]),
            _ => self.transform(&DOUBLE, machine, args[0], results[0]),
        }
    }
}

fn zeros<T: Pod>(count: usize) -> Vec<Complex<T>> {
    vec![Zeroable::zeroed(); count]
}

impl Fourier {
    fn transform<T: FftNum + Pod>(
        &self,
        planners: &Mutex<Planners<T>>,
        machine: Machine,
        x: &[u8],
        y: &mut [u8],
    ) {
        let [planes, rows, length] = self.lengths;
        let is_inverse = self.inverse == 1;
        let direction = if is_inverse {
            FftDirection::Inverse
        } else {
            FftDirection::Forward
        };
        let plan = |length| {
            let mut planners = planners.lock();
            planners
                .for_length(length)
                .complex
                .plan_fft(length, direction)
        };
        let width = if self.real == 1 {
            length / 2 + 1
        } else {
            length
        };
        let count = task_rows(length);
        let other_axes = |all: &mut [Complex<T>]| {
            let axes = [(rows, width), (planes, rows * width)]
                .into_iter()
                .filter(|axis| axis.0 > 1);
            axes.for_each(|(size, width)| by_columns(machine, &plan(size), all, width));
        };
        let scale = T::from_f64(1.0 / (planes * rows * length) as f64).expect("it is a float");
        let finish = |parts: &mut [T]| {
            parts
                .iter_mut()
                .filter(|_| is_inverse)
                .for_each(|part| *part = *part * scale)
        };
        if self.real == 0 {
            let plan = plan(length);
            let y = cast_slice_mut(y);
            let tasks = cast_slice(x)
                .chunks(count * length)
                .zip(y.chunks_mut(count * length));
            machine.each_with(
                tasks,
                || zeros(plan.get_inplace_scratch_len()),
                |room, (x, y)| {
                    y.copy_from_slice(x);
                    plan.process_with_scratch(y, room);
                    finish(cast_slice_mut(y));
                },
            );
            other_axes(y);
        } else if is_inverse {
            let plan = planners
                .lock()
                .for_length(length)
                .real
                .plan_fft_inverse(length);
            let mut all = Scratch::new(x.len() / size_of::<Complex<T>>());
            all.copy_from_slice(cast_slice(x));
            other_axes(&mut all);
            let tasks = all
                .chunks_mut(count * width)
                .zip(cast_slice_mut(y).chunks_mut(count * length));
            machine.each_with(
                tasks,
                || plan.make_scratch_vec(),
                |room, (x, y)| {
                    for (x, y) in x.chunks_mut(width).zip(y.chunks_mut(length)) {
                        // It only says that it has ignored the imaginary parts that no real signal
                        // has.
                        let _ = plan.process_with_scratch(x, y, room);
                        finish(y);
                    }
                },
            );
        } else {
            let plan = planners
                .lock()
                .for_length(length)
                .real
                .plan_fft_forward(length);
            let y = cast_slice_mut(y);
            let tasks = cast_slice(x)
                .chunks(count * length)
                .zip(y.chunks_mut(count * width));
            machine.each_with(
                tasks,
                || (plan.make_input_vec(), plan.make_scratch_vec()),
                |(row, room), (x, y)| {
                    for (x, y) in x.chunks(length).zip(y.chunks_mut(width)) {
                        row.copy_from_slice(x);
                        plan.process_with_scratch(row, y, room)
                            .expect("the sizes are the plan's");
                    }
                },
            );
            other_axes(y);
        }
    }
}

/// Transforms each column of the matrices of this `width`, in place.
fn by_columns<T: FftNum + Pod>(
    machine: Machine,
    plan: &Arc<dyn Fft<T>>,
    all: &mut [Complex<T>],
    width: usize,
) {
    let height = plan.len();
    let band = task_rows(plan.len()).next_multiple_of(COLUMNS);
    let bands = all.chunks_mut(height * width).flat_map(|matrix| {
        let mut bands =
            Vec::from_iter((0..width.div_ceil(band)).map(|_| Vec::with_capacity(height)));
        for row in matrix.chunks_mut(width) {
            bands
                .iter_mut()
                .zip(row.chunks_mut(band))
                .for_each(|(band, part)| band.push(part));
        }
        bands
    });
    let start = || {
        (
            zeros(COLUMNS * height),
            zeros(plan.get_inplace_scratch_len()),
        )
    };
    machine.each_with(bands, start, |(turned, room), mut rows| {
        for first in (0..rows[0].len()).step_by(COLUMNS) {
            let columns = first..rows[0].len().min(first + COLUMNS);
            for (at, row) in rows.iter().enumerate() {
                row[columns.clone()]
                    .iter()
                    .enumerate()
                    .for_each(|(column, x)| turned[column * height + at] = *x);
            }
            plan.process_with_scratch(&mut turned[..columns.len() * height], room);
            for (at, row) in rows.iter_mut().enumerate() {
                row[columns.clone()]
                    .iter_mut()
                    .enumerate()
                    .for_each(|(column, y)| *y = turned[column * height + at]);
            }
        }
    });
}
