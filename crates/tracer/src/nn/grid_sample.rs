//! Reading images at positions that are themselves computed, with gradients for both.

use super::interpolation::{Interpolation, SHARP_CUBIC, cubic};
use crate::ops::{inexact_type, op, refuse};
use crate::{DType, Ellipsis, NewAxis, Tensor};

/// Each more axis multiplies the pixels that make a result.
const MOST_AXES: usize = 3;

/// What [`grid_sample`] finds outside an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GridPadding {
    /// Zeros.
    #[default]
    Zeros,
    /// The nearest pixel of the image.
    Border,
    /// The image, mirrored at its edges.
    Reflection,
}

/// How [`grid_sample`] reads an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct GridSampleOptions {
    interpolation: Interpolation,
    padding: GridPadding,
    align_corners: bool,
}

impl GridSampleOptions {
    /// Linear interpolation, with zeros around the image.
    pub fn new() -> Self {
        Self::default()
    }

    /// How a value between pixels is made.
    pub fn interpolation(self, interpolation: Interpolation) -> Self {
        Self {
            interpolation,
            ..self
        }
    }

    /// What lies outside the image.
    pub fn padding(self, padding: GridPadding) -> Self {
        Self { padding, ..self }
    }

    /// Whether -1 and 1 are the centres of the first and last pixels, and not their outer edges.
    pub fn align_corners(self, align_corners: bool) -> Self {
        Self {
            align_corners,
            ..self
        }
    }

    /// A position in pixels, moved into an axis of `size` unless zeros lie outside it.
    fn padded(&self, position: &Tensor, size: usize) -> Tensor {
        let last = (size - 1) as f64;
        let margin = if self.align_corners { 0.0 } else { 0.5 };
        let span = last + 2.0 * margin;
        match self.padding {
            GridPadding::Zeros => position.clone(),
            GridPadding::Reflection if span > 0.0 => {
                let phase = (position + margin) % (2.0 * span);
                (span - margin - (phase - span).abs()).clip(0.0, last)
            }
            GridPadding::Reflection | GridPadding::Border => position.clip(0.0, last),
        }
    }

    /// The pixels along one axis that make the values at these coordinates.
    fn taps(&self, coordinate: &Tensor, size: usize) -> Vec<Tap> {
        let position = match self.align_corners {
            true => (coordinate + 1.0) / 2.0 * (size - 1),
            false => ((coordinate + 1.0) * size - 1.0) / 2.0,
        };
        let tap = |pixel: Tensor, weight: Tensor| Tap {
            is_inside: pixel.greater_equal(0) & pixel.less(size),
            pixels: vec![pixel.cast(DType::I32)],
            weight,
        };
        if self.interpolation == Interpolation::Cubic {
            let before = position.floor();
            let neighbour = |offset: i32| {
                let distance = match offset > 0 {
                    true => offset - (&position - &before),
                    false => &position - &before - offset,
                };
                let [first, rest @ ..] = cubic(SHARP_CUBIC, !(0..=1).contains(&offset));
                let horner = |sum: Tensor, coefficient| sum * &distance + coefficient;
                let weight = rest.into_iter().fold(first.into(), horner);
                tap(self.padded(&(&before + offset), size), weight)
            };
            return (-1..=2).map(neighbour).collect();
        }
        let position = self.padded(&position, size);
        if self.interpolation == Interpolation::Nearest {
            return vec![tap(position.round(), position.ones_like())];
        }
        let before = position.floor();
        let share = &position - &before;
        vec![tap(before.clone(), 1.0 - &share), tap(before + 1, share)]
    }
}

/// One of the pixels that make each value, by its index along some axes.
struct Tap {
    pixels: Vec<Tensor>,
    weight: Tensor,
    is_inside: Tensor,
}

impl Tap {
    fn and(&self, other: &Tap) -> Tap {
        Tap {
            pixels: [&self.pixels[..], &other.pixels].concat(),
            weight: &self.weight * &other.weight,
            is_inside: &self.is_inside & &other.is_inside,
        }
    }
}

/// Reads each image of `x` at the positions in `grid`, as PyTorch's `grid_sample`.
///
/// `x` is `[batch, spatial..., channels]` with 1 to 3 spatial axes, `grid` is
/// `[batch, positions..., coordinates]`, and the result is `[batch, positions..., channels]`.
/// Coordinates run from -1 to 1 across the image, and the last spatial axis comes first: `x, y`.
///
/// ```
/// use traxel::Tensor;
/// use traxel::nn::{self, GridSampleOptions};
///
/// let image = Tensor::new(&[1f32, 2.0, 3.0, 6.0], [1, 2, 2, 1]);
/// let centre = Tensor::new(&[0f32, 0.0], [1, 1, 2]);
/// assert_eq!(nn::grid_sample(&image, &centre, &GridSampleOptions::new()).item::<f32>()?, 3.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn grid_sample(x: &Tensor, grid: &Tensor, options: &GridSampleOptions) -> Tensor {
    op("grid_sample", &[x, grid], || {
        let help = "give [batch, spatial..., channels] with 1 to 3 spatial axes, none empty, and \
                    [batch, positions..., a coordinate for each]";
        let ([batch, sizes @ .., _], [grids, .., coordinates]) =
            (&x.shape()[..], &grid.shape()[..])
        else {
            return refuse("the images or the grid have too few axes", help);
        };
        let has_pixels = (1..=MOST_AXES).contains(&sizes.len()) && !sizes.contains(&0);
        if batch != grids || *coordinates != sizes.len() || !has_pixels {
            return refuse("the grid does not fit the images", help);
        }

        let dtype = inexact_type(&[x]);
        let grid = grid.cast(inexact_type(&[x, grid]).real().widened());
        let positions = &grid.shape()[..grid.rank() - 1];
        let mut taps = vec![Tap {
            pixels: vec![Tensor::iota(positions, 0, DType::I32)],
            weight: Tensor::ones(positions, grid.dtype()),
            is_inside: true.into(),
        }];
        for (axis, &size) in sizes.iter().enumerate() {
            let coordinate = grid.index((Ellipsis, sizes.len() - 1 - axis));
            let along = options.taps(&coordinate, size);
            let crossed = taps.iter().flat_map(|a| along.iter().map(|b| a.and(b)));
            taps = crossed.collect();
        }

        let mut sum = Tensor::from(0.0);
        for tap in taps {
            let values = x.index(tap.pixels).cast(dtype.widened());
            let term = values * tap.weight.index((Ellipsis, NewAxis));
            sum += tap.is_inside.index((Ellipsis, NewAxis)).select(term, 0.0);
        }
        Ok(sum.cast(dtype))
    })
}
