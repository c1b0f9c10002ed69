//! Which pixel of the input lies under which tap of the window, for each pixel of the output.

use std::ops::Range;

use super::{Axis, Convolution};

/// Output pixels side by side that all have an input pixel under one tap.
#[derive(Clone, Copy)]
pub struct Run {
    pub tap: usize,
    /// The first of them, counted through the whole batch.
    pub output: usize,
    pub count: usize,
    /// The pixel under the first, and the distance to that under the next.
    pub input: usize,
    pub stride: usize,
}

impl Axis {
    /// Where in the input a tap is, with the window at this position.
    pub(super) fn under(&self, position: usize, tap: usize) -> Option<usize> {
        let at = (position * self.stride + tap * self.dilation).wrapping_sub(self.low as usize);
        (at < self.input).then_some(at)
    }

    /// The positions at which a tap is inside the input.
    fn inside(&self, tap: usize) -> Range<usize> {
        let before = self.low - (tap * self.dilation) as isize;
        let [start, end] = [before, before + self.input as isize].map(|at| at.max(0) as usize);
        start.div_ceil(self.stride)..end.div_ceil(self.stride)
    }
}

impl Convolution {
    /// Sets `runs` to those of these output pixels and taps.
    pub(super) fn runs(&self, pixels: Range<usize>, taps: Range<usize>, runs: &mut Vec<Run>) {
        let [depth, rows, columns] = self.axes;
        runs.clear();
        let lines = pixels.start / columns.output..pixels.end.div_ceil(columns.output);
        for tap in taps {
            let (plane, across) = (tap / columns.window, tap % columns.window);
            let (back, down, inside) =
                (plane / rows.window, plane % rows.window, columns.inside(across));
            let run = |line: usize| {
                let (image, first) = (line / rows.output / depth.output, line * columns.output);
                let z = depth.under(line / rows.output % depth.output, back)?;
                let y = rows.under(line % rows.output, down)?;
                let output = pixels.start.max(first + inside.start);
                let end = pixels.end.min(first + inside.end.min(columns.output));
                let count = end.checked_sub(output).filter(|&count| count > 0)?;
                let x = columns.under(output - first, across)?;
                let input = ((image * depth.input + z) * rows.input + y) * columns.input + x;
                Some(Run { tap, output, count, input, stride: columns.stride })
            };
            runs.extend(lines.clone().filter_map(run));
        }
    }
}
