//! What resizing and sampling share: the ways to make a value between pixels.

/// How a value between pixels is made from its neighbours along each axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// The nearest pixel.
    Nearest,
    /// A line through the two nearest: bilinear on an image.
    #[default]
    Linear,
    /// Keys' cubic through the four nearest: bicubic on an image.
    Cubic,
}

impl Interpolation {
    /// How many pixels count on each side of a position.
    pub(super) fn reach(self) -> usize {
        match self {
            Interpolation::Nearest | Interpolation::Linear => 1,
            Interpolation::Cubic => 2,
        }
    }
}

/// The cubic's slope at a distance of 1, in PyTorch and OpenCV.
pub(super) const SHARP_CUBIC: f64 = -0.75;

/// The same in JAX and Pillow, and in PyTorch when it antialiases.
pub(super) const SMOOTH_CUBIC: f64 = -0.5;

/// A pixel's weight as a polynomial of its distance, from the highest power down: for a distance of
/// up to 1, or if `is_far` from 1 to 2.
pub(super) fn cubic(slope: f64, is_far: bool) -> [f64; 4] {
    if is_far {
        [slope, -5.0 * slope, 8.0 * slope, -4.0 * slope]
    } else {
        [slope + 2.0, -(slope + 3.0), 0.0, 1.0]
    }
}
