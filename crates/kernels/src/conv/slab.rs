//! A small copy of the pixels that some windows cover, with their padding. In it, the pixel under
//! any tap of any window is at the sum of two numbers, so that a convolution is a matrix product.

use std::ops::Range;

use super::Axis;
use crate::matrix::parts;
use crate::scratch::Scratch;

/// Some positions along the batch and each of the three axes. They are side by side in memory.
pub type Part = [Range<usize>; 4];

pub fn pixels(part: &Part) -> usize {
    part.iter().map(Range::len).product()
}

/// Cuts an array of these sizes into parts of about `wanted` pixels, in order.
pub fn cut(sizes: [usize; 4], wanted: usize) -> Vec<Part> {
    let inner = |axis: usize| sizes[axis + 1..].iter().product::<usize>();
    let axis = (0..3)
        .find(|&axis| inner(axis) <= wanted * 3 / 2)
        .unwrap_or(3);
    let length = sizes[axis].div_ceil((sizes[axis] / wanted.div_ceil(inner(axis))).max(1));
    let outers = 0..sizes[..axis].iter().product();
    let all =
        outers.flat_map(|outer: usize| parts(sizes[axis], length).map(move |range| (outer, range)));
    let part = |(mut outer, range)| {
        let mut part = sizes.map(|size| 0..size);
        for before in (0..axis).rev() {
            part[before] = outer % sizes[before]..outer % sizes[before] + 1;
            outer /= sizes[before];
        }
        part[axis] = range;
        part
    };
    all.map(part).collect()
}

/// Sets `sums` to every sum of a multiple of each step, for counts and steps in row-major order.
pub fn lattice(axes: [(usize, usize); 4], sums: &mut Vec<usize>) {
    let [images, planes, lines, (count, step)] = axes;
    let along =
        |(count, step): (usize, usize), from: usize| (0..count).map(move |i| from + i * step);
    sums.clear();
    for line in along(images, 0)
        .flat_map(|at| along(planes, at))
        .flat_map(|at| along(lines, at))
    {
        sums.extend(along((count, step), line));
    }
}

#[derive(Default)]
pub struct Slab {
    memory: Option<Scratch<f32>>,
    /// Where each window starts, and each tap's distance from there.
    pub windows: Vec<usize>,
    pub taps: Vec<usize>,
}

impl Slab {
    pub fn values(&self) -> &[f32] {
        self.memory.as_deref().unwrap_or_default()
    }

    /// Copies from `source` what the windows of `axes` cover.
    pub fn fill(&mut self, source: &[f32], channels: usize, axes: [Axis; 4]) {
        let mut windows = [(0, 0); 4];
        let mut taps = [(0, 0); 4];
        let mut size = channels;
        let mut under: [Vec<Option<usize>>; 4] = Default::default();
        for (index, axis) in axes.iter().enumerate().rev() {
            let &Axis {
                input,
                output,
                window,
                stride,
                dilation,
                low,
            } = axis;
            let span = (output - 1) * stride + (window - 1) * dilation + 1;
            // With gaps between the taps, each window has pixels of its own.
            let is_dense = span <= output * window;
            let (count, steps) = if is_dense {
                (span, [stride, dilation])
            } else {
                (output * window, [window, 1])
            };
            let place = |at: usize| {
                if is_dense {
                    at
                } else {
                    at / window * stride + at % window * dilation
                }
            };
            under[index] = (0..count)
                .map(|at| Some(place(at).wrapping_sub(low as usize)).filter(|&at| at < input))
                .collect();
            (windows[index], taps[index]) = ((output, steps[0] * size), (window, steps[1] * size));
            size *= count;
        }
        lattice(windows, &mut self.windows);
        lattice(taps, &mut self.taps);

        let memory = self
            .memory
            .take()
            .filter(|it| it.len() >= size)
            .unwrap_or_else(|| Scratch::new(size));
        let [images, planes, lines, columns] = &under;
        let runs: Vec<_> = columns
            .chunk_by(|x, y| x.map(|x| x + 1) == *y)
            .map(|run| (run[0], run.len() * channels))
            .collect();
        let mut rest = &mut self.memory.insert(memory)[..];
        let join = |outer: Option<usize>, inner: &Option<usize>, axis: usize| {
            Some(outer? * axes[axis].input + (*inner)?)
        };
        let planes = images
            .iter()
            .flat_map(|&image| planes.iter().map(move |plane| join(image, plane, 1)));
        for line in planes.flat_map(|plane| lines.iter().map(move |line| join(plane, line, 2))) {
            for (first, length) in &runs {
                let run = rest
                    .split_off_mut(..*length)
                    .expect("the slab has its size");
                match join(line, first, 3) {
                    Some(pixel) => run.copy_from_slice(&source[pixel * channels..][..*length]),
                    None => run.fill(0.0),
                }
            }
        }
    }
}
