//! Chooses the scales and the codes of a matrix.

use std::ops::Range;

use super::{GROUP, Quantization, Quantized, TILE};
use crate::transforms::fuse;
use crate::{DType, Error, ErrorKind, Keep, Result, Tensor, concatenate, map, tree};

/// About so many weights are rounded at once, so that their copies in f32 stay small.
const PART_WEIGHTS: usize = 1 << 18;
/// A larger matrix is rounded in slices of up to so many, each by a call of its own. For a loop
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
    /// As [`of_transposed`](Self::of_transposed), for a table of this shape that is never whole in
    /// floats. `read` gives a range of its rows.
    ///
    /// ```
    /// use traxel::layers::{Quantization, Quantized};
    /// use traxel::{DType, Tensor};
    ///
    /// let read = |rows: std::ops::Range<usize>| Ok(Tensor::ones([rows.len(), 64], DType::Bf16));
    /// let table = Quantized::of_rows([1000, 64], Quantization::Int8, read)?;
    /// assert_eq!(table.shape(), [64, 1000]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `read` fails, or gives anything but floats of the shape that it was asked for.
    #[track_caller]
    pub fn of_rows(
        [outputs, inputs]: [usize; 2],
        quantization: Quantization,
        mut read: impl FnMut(Range<usize>) -> Result<Tensor>,
    ) -> Result<Self> {
        let mut parts = Vec::new();
        for rows in slices(inputs, outputs) {
            let shape = [rows.len(), inputs];
            let floats = read(rows)?;
            floats.check()?;
            if floats.shape() != shape {
                let title = format!("{} is not the {shape:?} that was asked for", floats.ty());
                return Err(Error::new(ErrorKind::Type, title).help("give the rows of the range"));
            }
            let part = Self::of_transposed(&floats, quantization);
            // The floats can then be freed before the next ones are read.
            tree::wait(&part)?;
            parts.push(part);
        }
        let matrix = Quantized {
            codes: concatenate(parts.iter().map(|it| &it.codes), 0),
            scales: concatenate(parts.iter().map(|it| &it.scales), 0),
            offsets: None,
            shape: [inputs, outputs],
            ..parts[0]
        };
        tree::wait(&matrix).map(|()| matrix)
    }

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

/// The outputs of each slice of a matrix. There is at least one, and each starts a tile.
fn slices(inputs: usize, outputs: usize) -> Vec<Range<usize>> {
    let most = (SLICE_WEIGHTS / inputs.max(1)).max(TILE) / TILE * TILE;
    let count = outputs.div_ceil(most).max(1);
    let width = outputs.div_ceil(count).max(1).next_multiple_of(TILE);
    let starts = (0..outputs.max(1)).step_by(width);
    starts.map(|it| it..outputs.min(it + width)).collect()
}

/// The codes and the scales, from a call for each slice of the outputs.
fn in_slices(weight: &Tensor, inputs_axis: usize, quantization: Quantization) -> (Tensor, Tensor) {
    let outputs_axis = 1 - inputs_axis as isize;
    let slice = |outputs: Range<usize>| {
        let first = Tensor::scalar(outputs.start as i32);
        fuse((weight.clone(), first), |(weight, first)| {
            let part = weight.dynamic_slice_in_dim(&first, outputs.len(), outputs_axis);
            in_parts(&part.stop_gradient(), inputs_axis, quantization)
        })
    };
    let slices = slices(weight.shape()[inputs_axis], weight.dim(outputs_axis));
    if let [only] = &slices[..] {
        return slice(only.clone());
    }
    let (codes, scales): (Vec<_>, Vec<_>) = slices.into_iter().map(slice).unzip();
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
