//! Any convolution as products with a matrix of patches, a few pixels' worth at a time.

use std::ops::Range;

use super::Convolution;
use super::runs::Run;
use crate::Machine;
use crate::matrix::{Matrix, Multiplier, parts};
use crate::scratch::Scratch;
use crate::simd::{Isa, LANES, Math, Work};
use crate::sums::add_up;

/// The output pixels whose patches exist at once.
const PIXELS: usize = 240;
/// The elements of each of those patches, unless one tap has more.
const DEPTH: usize = 256;

/// One thread's memory.
struct Worker<'a> {
    conv: &'a Convolution,
    isa: Isa,
    multiplier: Multiplier,
    runs: Vec<Run>,
    patches: Scratch<f32>,
}

/// Some output pixels, some taps, and a group.
type Part = (Range<usize>, Range<usize>, usize);

impl Convolution {
    /// How many taps are taken at once.
    fn together(&self) -> usize {
        self.taps().div_ceil(self.taps().div_ceil((DEPTH / self.inputs).max(1)))
    }

    /// All the parts for these pixels.
    fn parts(&self, pixels: Range<usize>, taps: Range<usize>) -> impl Iterator<Item = Part> {
        let shifted = |all: Range<usize>, size| {
            parts(all.len(), size).map(move |it| all.start + it.start..all.start + it.end)
        };
        let (taps, groups) = (shifted(taps, self.together()), self.groups);
        let pairs =
            shifted(pixels, PIXELS).flat_map(move |p| taps.clone().map(move |t| (p.clone(), t)));
        pairs.flat_map(move |(p, t)| (0..groups).map(move |group| (p.clone(), t.clone(), group)))
    }

    /// These rows of the kernel or of the output, in one group's channels.
    fn in_group<'a>(&self, array: &'a [f32], rows: Range<usize>, group: usize) -> Matrix<'a> {
        let all = Matrix::of(array, self.groups * self.outputs);
        all.rows(rows).columns(group * self.outputs..(group + 1) * self.outputs)
    }

    fn weights<'a>(&self, kernel: &'a [f32], (_, taps, group): &Part) -> Matrix<'a> {
        self.in_group(kernel, taps.start * self.inputs..taps.end * self.inputs, *group)
    }

    /// The rows of a part of the kernel or of the output, from one group's channels on.
    fn rows<'a>(&self, array: &'a mut [f32], group: usize) -> Vec<&'a mut [f32]> {
        array
            .chunks_mut(self.groups * self.outputs)
            .map(|row| &mut row[group * self.outputs..])
            .collect()
    }
}

impl<'a> Worker<'a> {
    fn new(conv: &'a Convolution, isa: Isa) -> Self {
        let patches = Scratch::new(PIXELS * conv.together() * conv.inputs);
        Worker { conv, isa, multiplier: Multiplier::new(isa), runs: Vec::new(), patches }
    }

    /// Copies a part's patches out of the images, or adds them into those from pixel `first` on.
    fn exchange(&mut self, part: &Part, images: Images) {
        if part.2 == 0 {
            self.conv.runs(part.0.clone(), part.1.clone(), &mut self.runs);
        }
        let patches = &mut self.patches[..part.0.len() * part.1.len() * self.conv.inputs];
        self.isa.run(Exchange { conv: self.conv, part, runs: &self.runs, patches, images });
    }

    /// A part's patches, each in a row, and what multiplies them.
    fn gather(&mut self, part: &Part, input: &[f32]) -> (Matrix<'_>, &mut Multiplier) {
        self.exchange(part, Images::Read(input));
        let depth = part.1.len() * self.conv.inputs;
        (Matrix::of(&self.patches[..part.0.len() * depth], depth), &mut self.multiplier)
    }
}

pub fn output(
    conv: &Convolution,
    machine: Machine,
    input: &[f32],
    kernel: &[f32],
    output: &mut [f32],
) {
    let channels = conv.groups * conv.outputs;
    let tasks = parts(output.len() / channels, PIXELS).zip(output.chunks_mut(PIXELS * channels));
    machine.each_with(
        tasks,
        || Worker::new(conv, machine.isa),
        |worker, (pixels, output)| {
            for part in conv.parts(pixels, 0..conv.taps()) {
                let (patches, multiplier) = worker.gather(&part, input);
                multiplier.multiply(
                    patches,
                    conv.weights(kernel, &part),
                    &mut conv.rows(output, part.2),
                    part.1.start > 0,
                );
            }
        },
    );
}

pub fn input_gradient(
    conv: &Convolution,
    machine: Machine,
    output: &[f32],
    kernel: &[f32],
    input: &mut [f32],
) {
    let [inputs, outputs] = conv.pixels();
    // Patches overlap, so a task has whole images.
    let images = (PIXELS / outputs).max(1);
    let tasks = parts(conv.batch, images)
        .zip(input.chunks_mut(images * inputs * conv.groups * conv.inputs));
    machine.each_with(
        tasks,
        || Worker::new(conv, machine.isa),
        |worker, (images, input)| {
            input.fill(0.0);
            for part in conv.parts(images.start * outputs..images.end * outputs, 0..conv.taps()) {
                let (left, right) = (
                    conv.in_group(output, part.0.clone(), part.2),
                    conv.weights(kernel, &part).transposed(),
                );
                let mut patches: Vec<_> =
                    worker.patches.chunks_mut(right.shape[1]).take(part.0.len()).collect();
                worker.multiplier.multiply(left, right, &mut patches, false);
                worker.exchange(&part, Images::Add(input, images.start * inputs));
            }
        },
    );
}

pub fn kernel_gradient(
    conv: &Convolution,
    machine: Machine,
    input: &[f32],
    output: &[f32],
    kernel: &mut [f32],
) {
    let (all, together) = (conv.batch * conv.pixels()[1], conv.together());
    // With few sets of taps, the pixels are divided too.
    let pixels =
        all.div_ceil(16usize.div_ceil(conv.taps().div_ceil(together))).next_multiple_of(PIXELS);
    let (mut sums, size) =
        (Scratch::new(all.div_ceil(pixels) * kernel.len()), kernel.len() / conv.taps());
    let tasks = parts(all, pixels).zip(sums.chunks_mut(kernel.len())).flat_map(|(pixels, sums)| {
        parts(conv.taps(), together)
            .zip(sums.chunks_mut(together * size))
            .map(move |it| (pixels.clone(), it))
    });
    machine.each_with(
        tasks,
        || Worker::new(conv, machine.isa),
        |worker, (pixels, (taps, sums))| {
            for part in conv.parts(pixels.clone(), taps) {
                let (patches, multiplier) = worker.gather(&part, input);
                let right = conv.in_group(output, part.0.clone(), part.2);
                multiplier.multiply(
                    patches.transposed(),
                    right,
                    &mut conv.rows(sums, part.2),
                    part.0.start > pixels.start,
                );
            }
        },
    );
    add_up(machine, &sums, kernel);
}

enum Images<'a> {
    Read(&'a [f32]),
    /// With the number of its first pixel.
    Add(&'a mut [f32], usize),
}

struct Exchange<'a, 'i> {
    conv: &'a Convolution,
    part: &'a Part,
    runs: &'a [Run],
    patches: &'a mut [f32],
    images: Images<'i>,
}

impl Work for Exchange<'_, '_> {
    #[inline(always)]
    fn run<M: Math>(mut self, math: M) {
        let ((pixels, taps, group), Convolution { groups, inputs, .. }) = (self.part, *self.conv);
        if let Images::Read(_) = self.images {
            self.patches.fill(0.0);
        }
        for run in self.runs {
            for index in 0..run.count {
                let place = (run.output + index - pixels.start) * taps.len() + run.tap - taps.start;
                let patch = self.patches[place * inputs..][..inputs].chunks_mut(LANES);
                let start = |first: usize| {
                    ((run.input + index * run.stride - first) * groups + group) * inputs
                };
                match &mut self.images {
                    Images::Read(images) => {
                        for (to, from) in patch.zip(images[start(0)..][..inputs].chunks(LANES)) {
                            math.write(math.read(from), to);
                        }
                    }
                    Images::Add(images, first) => {
                        for (from, to) in
                            patch.zip(images[start(*first)..][..inputs].chunks_mut(LANES))
                        {
                            math.write(math.add_scaled(math.read(to), 1.0, math.read(from)), to);
                        }
                    }
                }
            }
        }
    }
}
