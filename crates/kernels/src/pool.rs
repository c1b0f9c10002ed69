//! The gradient of a pool of extremes, whose windows may overlap.

use crate::machine::task_rows;
use crate::simd::{Block, LANES, Math, Work};
use crate::{Axis, Kernel, Machine, floats, floats_mut};

crate::settings! {
    /// `(input, output's gradient) -> input's gradient`, with channels last. Each window's goes to
    /// its first extreme, except that a NaN takes over from the elements before it, and gives way
    /// to the next.
    pub struct PoolGradient {
        pub axes: [Axis; 2],
        pub channels: usize,
        /// 1 for the least, and 0 for the largest.
        pub least: usize,
    }
}

impl Kernel for PoolGradient {
    const NAME: &str = "traxel_pool_gradient";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let [rows, columns] = self.axes;
        let line = columns.input * self.channels;
        // The windows at a band's edges are gone through twice, so it has many more.
        let height = task_rows(line).max(8 * rows.span());
        let inputs = floats(args[0]).chunks(rows.input * line);
        let outputs = floats(args[1]).chunks(rows.output * columns.output * self.channels);
        let images = floats_mut(results[0])
            .chunks_mut(rows.input * line)
            .zip(inputs.zip(outputs));
        let bands = images.flat_map(|(sums, (input, output))| {
            let bands = sums
                .chunks_mut(height * line)
                .zip((0..).step_by(height * columns.input));
            bands.map(move |(sums, first)| Band {
                pool: self,
                input,
                output,
                sums,
                first,
            })
        });
        machine.each(bands, |band| machine.isa.run(band));
    }
}

impl Axis {
    fn span(&self) -> usize {
        (self.window - 1) * self.dilation + 1
    }

    /// The places under the window at this position that are not padding.
    fn under(&self, position: usize) -> impl Iterator<Item = usize> {
        let start = (position * self.stride).wrapping_sub(self.low as usize);
        let all = (0..self.window).map(move |tap| start.wrapping_add(tap * self.dilation));
        all.filter(|&at| at < self.input)
    }
}

/// Some rows of one image's gradient, from the pixel `first` on.
struct Band<'a> {
    pool: &'a PoolGradient,
    input: &'a [f32],
    output: &'a [f32],
    sums: &'a mut [f32],
    first: usize,
}

impl Work for Band<'_> {
    #[inline(always)]
    fn run<M: Math>(self, math: M) {
        let &PoolGradient {
            axes: [rows, columns],
            channels,
            least,
        } = self.pool;
        let own = self.first..self.first + self.sums.len() / channels;
        let sign = if least == 1 { -1.0 } else { 1.0 };
        let mut pixels = Vec::new();
        self.sums.fill(0.0);
        for (row, line) in self.output.chunks(columns.output * channels).enumerate() {
            if !rows
                .under(row)
                .any(|at| own.contains(&(at * columns.input)))
            {
                continue;
            }
            for (column, terms) in line.chunks(channels).enumerate() {
                pixels.clear();
                for at in rows.under(row) {
                    pixels.extend(
                        columns
                            .under(column)
                            .map(|across| at * columns.input + across),
                    );
                }
                for start in (0..channels).step_by(LANES) {
                    let mut best = Block([f32::NAN; LANES]);
                    let mut winners = [0; LANES];
                    for (tap, pixel) in (0u32..).zip(&pixels) {
                        let next =
                            math.store(math.read(&self.input[pixel * channels..][start..channels]));
                        for lane in 0..LANES {
                            let holds = best.0[lane] >= sign * next.0[lane];
                            winners[lane] = if holds { winners[lane] } else { tap };
                            best.0[lane] = if holds {
                                best.0[lane]
                            } else {
                                sign * next.0[lane]
                            };
                        }
                    }
                    let terms = math.store(math.read(&terms[start..]));
                    for (tap, pixel) in (0u32..).zip(&pixels).filter(|it| own.contains(it.1)) {
                        let mut won = Block::default();
                        for lane in 0..LANES {
                            won.0[lane] = if winners[lane] == tap {
                                terms.0[lane]
                            } else {
                                0.0
                            };
                        }
                        let sums =
                            &mut self.sums[(pixel - self.first) * channels..][start..channels];
                        math.put(math.load(&won), sums, true);
                    }
                }
            }
        }
    }
}
