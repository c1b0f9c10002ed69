//! Augmentation on the device, over NHWC images. Chance comes as uniform numbers, a row an image.

use traxel_tracer::{DType, PadMode, Tensor, all_gather, vmap};

use super::workers::Workers;

/// Pads each image by reflection and crops it again, by `[images, 2]`.
pub fn crop(images: &Tensor, chance: &Tensor) -> Tensor {
    let [_, height, width, channels] = images.dims();
    let [down, across] = [height / 8, width / 8];
    let padded = images.pad_with(
        [(0, 0), (down, down), (across, across), (0, 0)],
        PadMode::Reflect,
    );
    let starts = (
        below(chance, 0, 2 * down + 1),
        below(chance, 1, 2 * across + 1),
    );
    let cut = |(image, (top, left)): (Tensor, (Tensor, Tensor))| {
        image.dynamic_slice([top, left, 0.into()], [height, width, channels])
    };
    vmap(cut)((padded, starts))
}

/// Mirrors half the images, by `[images]`.
pub fn flip(images: &Tensor, chance: &Tensor) -> Tensor {
    chance
        .less(0.5)
        .reshape([-1, 1, 1, 1])
        .select(images.flip(2), images)
}

/// Sets a square in each image to 0, which is the mean once they are normalised, by `[images, 2]`.
pub fn cutout(images: &Tensor, chance: &Tensor) -> Tensor {
    let covered = |column: isize| {
        let size = images.dim(column + 1);
        let start = below(chance, column, size - size / 4 + 1).expand_dims(1);
        let offset = Tensor::arange(size) - start;
        offset.greater_equal(0) & offset.less((size / 4) as i32)
    };
    (covered(0).expand_dims([2, 3]) & covered(1).expand_dims([1, 3])).select(0, images)
}

/// Mixes each row with its neighbour in the batch, by `[images]`. In a batch of odd size the last
/// has none.
pub fn mixup(values: &Tensor, chance: &Tensor, workers: &Workers) -> Tensor {
    let rows = values.dim(0);
    let (pool, first) = match workers.axis().filter(|_| rows % 2 == 1) {
        // A pair lies on two devices.
        Some(axis) => {
            let all = [&[rows * workers.devices()], &values.shape()[1..]].concat();
            (
                all_gather(values, axis).reshape(all),
                workers.local_index() * rows as i32,
            )
        }
        None => (values.clone(), 0.into()),
    };
    let neighbours = ((Tensor::arange(rows) + first) ^ 1).minimum(pool.dim(0) as i32 - 1);
    let weight = chance.reshape([&[rows][..], &vec![1; values.rank() - 1]].concat());
    &weight * values + (1.0 - &weight) * pool.index(&neighbours)
}

/// A column of `chance` as whole numbers below `count`.
fn below(chance: &Tensor, column: isize, count: usize) -> Tensor {
    (chance.index((.., column)) * count as f64)
        .cast(DType::I32)
        .minimum(count as i32 - 1)
}

#[cfg(test)]
#[path = "augment_tests.rs"]
mod tests;
