//! Examples on the device, and the shifted and mirrored views that the network sees of them.

use traxel::data::{Outline, Split};
use traxel::random::{self, Key};
use traxel::{DType, Tensor, Tree};

/// The most pixels by which a training image moves along each axis.
const FARTHEST_SHIFT: i32 = 2;

/// A whole split, and what normalises it.
#[derive(Clone, Tree)]
pub struct Examples {
    /// `[examples, height, width, channels]`, from 0 to 255.
    images: Tensor,
    pub labels: Tensor,
    /// Those of each channel in the training set, on a scale from 0 to 1.
    mean: Tensor,
    deviation: Tensor,
}

/// Which examples to take, and how to show each. The fields have the same leading axes.
#[derive(Clone, Tree)]
pub struct Views {
    pub rows: Tensor,
    /// Down and across, along a last axis of 2.
    pub shifts: Tensor,
    pub flips: Tensor,
}

impl Examples {
    pub fn new(split: &Split, data: Outline, (mean, deviation): &(Vec<f32>, Vec<f32>)) -> Self {
        let shape = [
            split.len(),
            data.shape.height,
            data.shape.width,
            data.shape.channels,
        ];
        let images = match split.floats() {
            Some(floats) => Tensor::new(floats, shape),
            None if data.has_floats => Tensor::new(split.images(), shape).cast(DType::F32),
            None => Tensor::new(split.images(), shape),
        };
        Self {
            images,
            labels: Tensor::new(split.labels(), [split.len()]),
            mean: Tensor::new(mean, [mean.len()]),
            deviation: Tensor::new(deviation, [mean.len()]),
        }
    }

    pub fn placeholder(count: usize, data: Outline) -> Self {
        let shape = [
            count,
            data.shape.height,
            data.shape.width,
            data.shape.channels,
        ];
        Self {
            images: Tensor::placeholder(
                shape,
                if data.has_floats {
                    DType::F32
                } else {
                    DType::U8
                },
            ),
            labels: Tensor::placeholder([count], DType::I32),
            mean: Tensor::placeholder([data.shape.channels], DType::F32),
            deviation: Tensor::placeholder([data.shape.channels], DType::F32),
        }
    }

    pub fn count(&self) -> usize {
        self.labels.dim(0)
    }

    /// Up to `count` of the first images, normalised.
    pub fn first(&self, count: usize) -> Tensor {
        self.normalized(&self.images.slice(0, ..count.min(self.count())))
    }

    /// A batch of normalised images. One gather picks, shifts and mirrors them.
    pub fn show(&self, views: &Views) -> Tensor {
        let [_, height, width, _] = self.images.dims();
        let [down, across] = views.shifts.split(-1);
        let columns = Tensor::arange(width);
        let columns = views.flips.expand_dims(1).select(columns.flip(0), &columns);
        let image = views.rows.expand_dims([1, 2]);
        let y = reflected(Tensor::arange(height) + down, height).expand_dims(2);
        let x = reflected(columns + across, width).expand_dims(1);
        self.normalized(&self.images.index((&image, &y, &x)))
    }

    fn normalized(&self, images: &Tensor) -> Tensor {
        (images.cast(DType::F32) / 255.0 - &self.mean) / &self.deviation
    }
}

/// Positions that lie past either end of an axis, mirrored at that end.
fn reflected(positions: Tensor, size: usize) -> Tensor {
    let last = size as i32 - 1;
    last - (last - positions.abs()).abs()
}

impl Views {
    /// The `[steps, batch]` views of one epoch over `count` examples.
    ///
    /// Each image is mirrored in every other epoch, so any two epochs in a row show both its sides.
    pub fn of_epoch(key: &Key, epoch: &Tensor, count: usize, batch: usize) -> Self {
        let steps = count / batch;
        let own = random::fold_in(key, epoch);
        let rows = random::permutation(&own, count).slice(0, ..steps * batch);
        let rows = rows.reshape([steps, batch]);

        let least = -FARTHEST_SHIFT;
        let end = FARTHEST_SHIFT + 1;
        let shift_key = random::fold_in(&own, u32::MAX);
        let shifts = random::randint(&shift_key, least, end, [steps, batch, 2], DType::I32);

        let starts_mirrored = random::bernoulli(&random::fold_in(key, u32::MAX - 1), 0.5, [count]);
        let flips = starts_mirrored.index(&rows) ^ (epoch % 2).equal(1);
        Self {
            rows,
            shifts,
            flips,
        }
    }
}

/// The views of a test image whose logits are averaged, a row for each.
#[derive(Clone, Tree)]
pub struct Ensemble {
    /// Along both axes.
    pub shift: Tensor,
    pub flip: Tensor,
    pub weight: Tensor,
}

impl Ensemble {
    /// The image as it is.
    pub fn plain() -> Self {
        Self::of(&[0], &[false], &[1.0])
    }

    /// Both sides of the image, in place and moved a pixel either way along the diagonal.
    pub fn augmented() -> Self {
        Self::of(
            &[0, 0, -1, -1, 1, 1],
            &[false, true, false, true, false, true],
            &[0.25, 0.25, 0.125, 0.125, 0.125, 0.125],
        )
    }

    fn of(shifts: &[i32], flips: &[bool], weights: &[f32]) -> Self {
        let count = [shifts.len()];
        Self {
            shift: Tensor::new(shifts, count),
            flip: Tensor::new(flips, count),
            weight: Tensor::new(weights, count),
        }
    }
}
