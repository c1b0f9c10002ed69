//! Images with their labels, kept as the flat bytes that go to a device unchanged.

use std::fmt;
use std::sync::Arc;

use crate::Result;
use crate::error::bad_input;

/// The size of one image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImageShape {
    /// Rows of pixels.
    pub height: usize,
    /// Pixels in a row.
    pub width: usize,
    /// Bytes in a pixel.
    pub channels: usize,
}

impl ImageShape {
    /// The bytes in `count` images, or `None` on overflow.
    fn bytes(self, count: usize) -> Option<usize> {
        [self.height, self.width, self.channels]
            .into_iter()
            .try_fold(count, usize::checked_mul)
    }
}

impl fmt::Display for ImageShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.height, self.width, self.channels)
    }
}

/// The training, validation or test part of a data set. Clones share the pixels.
#[derive(Clone, PartialEq)]
pub struct Split {
    shape: ImageShape,
    images: Arc<Vec<u8>>,
    floats: Option<Arc<Vec<f32>>>,
    labels: Vec<i32>,
}

/// Its floats are finite.
impl Eq for Split {}

impl Split {
    /// Pairs NHWC `images` with one label each.
    ///
    /// # Errors
    /// If the shape has no pixels, or `images` is not one image for each label.
    pub fn new(shape: ImageShape, images: Vec<u8>, labels: Vec<i32>) -> Result<Self> {
        let count = labels.len();
        let (Some(1..), Some(expected)) = (shape.bytes(1), shape.bytes(count)) else {
            return Err(bad_input(
                format!("images cannot have the shape {shape}"),
                "height, width and channels must each be at least 1, and fit in memory",
            ));
        };
        if images.len() != expected {
            let found = images.len();
            return Err(bad_input(
                format!("{count} images of {shape} take {expected} bytes, but {found} were given"),
                "pass one image for each label",
            ));
        }
        Ok(Self {
            shape,
            images: images.into(),
            floats: None,
            labels,
        })
    }

    /// Pairs NHWC `images` with one label each. Pixels are from 0 to 255, and need not be whole.
    ///
    /// # Errors
    /// If the shape has no pixels, `images` is not one image for each label, or a pixel is not
    /// finite.
    pub fn from_floats(shape: ImageShape, images: Vec<f32>, labels: Vec<i32>) -> Result<Self> {
        if let Some(pixel) = images.iter().find(|pixel| !pixel.is_finite()) {
            return Err(bad_input(
                format!("a pixel is {pixel}"),
                "replace it by a number",
            ));
        }
        let bytes = images.iter().map(|pixel| pixel.round() as u8).collect();
        Ok(Self {
            floats: Some(images.into()),
            ..Self::new(shape, bytes, labels)?
        })
    }

    /// The number of examples.
    pub fn len(&self) -> usize {
        self.labels.len()
    }

    /// Whether there are no examples.
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty()
    }

    /// The size of each image.
    pub fn shape(&self) -> ImageShape {
        self.shape
    }

    /// All pixels, in NHWC order.
    pub fn images(&self) -> &[u8] {
        &self.images
    }

    /// The pixels of which [`Split::images`] are the roundings, if they are not bytes already.
    pub fn floats(&self) -> Option<&[f32]> {
        self.floats.as_ref().map(|floats| &floats[..])
    }

    /// The class of each image.
    pub fn labels(&self) -> &[i32] {
        &self.labels
    }

    /// The examples at these positions, in that order.
    ///
    /// # Panics
    /// If there is no such example.
    #[must_use]
    pub fn select(&self, rows: &[usize]) -> Self {
        fn pick<T: Copy>(all: &[T], size: usize, rows: &[usize]) -> Arc<Vec<T>> {
            Vec::from_iter(rows.iter().map(|row| &all[row * size..][..size]))
                .concat()
                .into()
        }
        let size = self.images.len() / self.len().max(1);
        Self {
            shape: self.shape,
            images: pick(&self.images, size, rows),
            floats: self.floats().map(|all| pick(all, size, rows)),
            labels: rows.iter().map(|&row| self.labels[row]).collect(),
        }
    }

    /// Each channel's mean and population standard deviation, of `pixel / 255`.
    ///
    /// A deviation of 0 is given as 1, so that it is always safe to divide by.
    pub fn channel_stats(&self) -> (Vec<f32>, Vec<f32>) {
        let channels = self.shape.channels;
        let of = |channel| match self.floats() {
            Some(all) => float_moments(all.iter().skip(channel).step_by(channels)),
            None => moments(&self.histogram(channel)),
        };
        (0..channels).map(of).unzip()
    }

    fn histogram(&self, channel: usize) -> [u64; 256] {
        let pixels = self.images.as_slice();
        let step = self.shape.channels;
        let mut counts = [0; 256];
        // An iterator would cost several calls a pixel in a debug build.
        let mut at = channel;
        let end = pixels.len();
        while at < end {
            counts[pixels[at] as usize] += 1;
            at += step;
        }
        counts
    }

    pub(crate) fn limit(self, n: usize) -> Self {
        if n < self.len() {
            self.select(&Vec::from_iter(0..n))
        } else {
            self
        }
    }
}

/// Leaves the pixels out: there may be hundreds of millions.
impl fmt::Debug for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Split")
            .field("shape", &self.shape)
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

/// The variance is (n Σx² − (Σx)²) / n², whose numerator is exact in integers.
fn moments(histogram: &[u64; 256]) -> (f32, f32) {
    let power_sum = |power| -> u128 {
        (0u128..)
            .zip(histogram)
            .map(|(x, &count)| x.pow(power) * u128::from(count))
            .sum()
    };
    let n = power_sum(0);
    let sum = power_sum(1);
    let squares = power_sum(2);
    let scale = 255.0 * n.max(1) as f64;
    let deviation = match n * squares - sum * sum {
        0 => 1.0,
        spread => (spread as f64).sqrt() / scale,
    };
    ((sum as f64 / scale) as f32, deviation as f32)
}

fn float_moments<'a>(pixels: impl ExactSizeIterator<Item = &'a f32> + Clone) -> (f32, f32) {
    let count = pixels.len().max(1) as f64;
    let pixels = pixels.map(|&x| f64::from(x));
    let mean = pixels.clone().sum::<f64>() / count;
    let variance = pixels.map(|x| (x - mean) * (x - mean)).sum::<f64>() / count;
    let deviation = (variance.sqrt() / 255.0) as f32;
    (
        (mean / 255.0) as f32,
        if deviation.is_normal() {
            deviation
        } else {
            1.0
        },
    )
}
