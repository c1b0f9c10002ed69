//! Chooses the scales and the codes of a matrix.

use super::{GROUP, Quantization, Quantized, TILE};
use crate::transforms::fuse;
use crate::{DType, Error, ErrorKind, Keep, Tensor, concatenate, map};

/// About so many weights are rounded at once, so that their copies in f32 stay small.
const PART_WEIGHTS: usize = 1 << 18;
/// A larger matrix is rounded in slices of about so many, each by a call of its own. For a loop
/// over an array in `bf16`, XLA copies it whole to f32.
const SLICE_WEIGHTS: usize = 1 << 24;

impl Quantization {
    /// The scales that are tried, each as the steps from 0 to a group's largest weight. One that
    /// clips that weight a little has finer steps for the others.
    fn reaches(self) -> &'static [f64] {
        match self {
            Quantization::Int8 => &[127.0],
            Quantization::Int6 => &[30.0, 30.5, 31.0, 31.5, 32.0, 32.5],
            Quantization::Int5 => &[15.0, 15.4, 15.7, 16.0, 16.4, 16.8],
            Quantization::Int4 => &[7.0, 7.4, 7.7, 8.0, 8.3, 8.6, 9.0],
        }
    }
}

impl Quantized {
    #[track_caller]
    pub(super) fn rounded(weight: &Tensor, inputs_axis: usize, quantization: Quantization) -> Self {
        let shape = match weight.shape()[..] {
            [rows, columns] if weight.dtype().is_float() => match inputs_axis {
                0 => [rows, columns],
                _ => [columns, rows],
            },
            _ => {
                let title = format!("{} is no matrix of floats to quantise", weight.ty());
                let error = Error::new(ErrorKind::Type, title);
                let failed = weight.fail(error.help("quantise each layer before you stack them"));
                return Quantized {
                    codes: failed.clone(),
                    scales: failed,
                    offsets: None,
                    quantization,
                    shape: [1, 1],
                    dtype: DType::F32,
                };
            }
        };
        let (codes, scales) = in_slices(weight, inputs_axis, quantization);
        Quantized {
            codes,
            scales,
            offsets: None,
            quantization,
            shape,
            dtype: weight.dtype(),
        }
    }
}

/// The codes and the scales, from a call for each slice of the outputs.
fn in_slices(weight: &Tensor, inputs_axis: usize, quantization: Quantization) -> (Tensor, Tensor) {
    let outputs_axis = 1 - inputs_axis as isize;
    let outputs = weight.dim(outputs_axis);
    let slices = weight.size().div_ceil(SLICE_WEIGHTS).max(1);
    let width = outputs.div_ceil(slices).max(1).next_multiple_of(TILE);
    let slice = |start: usize| {
        fuse(
            (weight.clone(), Tensor::scalar(start as i32)),
            |(weight, first)| {
                let part =
                    weight.dynamic_slice_in_dim(&first, width.min(outputs - start), outputs_axis);
                in_parts(&part.stop_gradient(), inputs_axis, quantization)
            },
        )
    };
    if slices == 1 {
        return slice(0);
    }
    let (codes, scales): (Vec<_>, Vec<_>) = (0..outputs).step_by(width).map(slice).unzip();
    (concatenate(codes, 0), concatenate(scales, 0))
}

/// The codes and the scales, from a loop over some tiles at a time.
fn in_parts(weight: &Tensor, inputs_axis: usize, quantization: Quantization) -> (Tensor, Tensor) {
    let outputs_axis = 1 - inputs_axis;
    let [inputs, outputs] = [inputs_axis, outputs_axis].map(|axis| weight.shape()[axis]);
    let padded = inputs.next_multiple_of(GROUP);
    let tiles = outputs.div_ceil(TILE);
    let most = (PART_WEIGHTS / TILE / padded.max(1)).clamp(1, tiles.max(1));
    let together = (1..=most)
        .rfind(|&it| tiles.is_multiple_of(it))
        .unwrap_or(1);

    let mut padding = [(0, 0); 2];
    padding[inputs_axis].1 = padded - inputs;
    padding[outputs_axis].1 = tiles * TILE - outputs;
    let weight = weight.pad(padding, 0);
    let starts = Tensor::arange(tiles / together) * (together * TILE);
    let (codes, scales) = map(starts, |start| {
        let part = weight.dynamic_slice_in_dim(&start, together * TILE, outputs_axis as isize);
        let rows = part.cast(DType::F32).move_axis(outputs_axis as isize, 0);
        let groups = rows.reshape([together, TILE, padded / GROUP, GROUP]);
        rounded(&groups.transpose([0, 2, 3, 1]), quantization)
    });
    (
        codes.reshape([tiles, quantization.words(padded), TILE]),
        scales.reshape([tiles, padded / GROUP, TILE]),
    )
}

/// The words and the scales of weights `[tiles, groups, group, lanes]`.
fn rounded(weights: &Tensor, quantization: Quantization) -> (Tensor, Tensor) {
    let zero = quantization.zero();
    let steps_of = |weights: &Tensor, scales: &Tensor| {
        let divisors = scales.equal(0).select(1, scales);
        (weights / divisors).round().clip(-zero, zero - 1)
    };
    // There is one more negative step than positive ones, and the largest weight takes that side.
    let [least, most] = [weights.min(Keep(2)), weights.max(Keep(2))];
    let largest = most.greater(-&least).select(most, least);
    // From here on no square leaves the range of f32.
    let shares = weights / largest.equal(0).select(1, -&largest);

    let fit = |&reach: &f64| {
        let steps = (&shares * reach).round().clip(-zero, zero - 1);
        let along = (&steps * &shares).sum(Keep(2));
        let scales = &along / steps.square().sum(Keep(2)).maximum(1);
        // The squared error is less by this than that of all zeros.
        (&scales * along, scales)
    };
    let better = |(gain, scales): (Tensor, Tensor), (other_gain, other): (Tensor, Tensor)| {
        let is_better = other_gain.greater(&gain);
        (gain.maximum(other_gain), is_better.select(other, scales))
    };
    let best = quantization.reaches().iter().map(fit).reduce(better);
    let (_, scales) = best.expect("there is a scale to try");
    // In bf16 a scale has the range of any weight. The codes make up for its few digits.
    let scales = (scales * -largest).cast(DType::Bf16);

    let codes = (steps_of(weights, &scales.cast(DType::F32)) + zero).cast(DType::U32);
    (quantization.packed(&codes), scales)
}
