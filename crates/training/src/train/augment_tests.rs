//! Each augmentation beside the same thing written as loops.

use super::*;

/// Two images of 8x16 whose pixels count from 1.
fn images() -> (Tensor, impl Fn(usize, usize, usize) -> f32) {
    let pixels: Vec<f32> = (1..=256).map(|x| x as f32).collect();
    (Tensor::new(&pixels, [2, 8, 16, 1]), move |image, y, x| {
        pixels[image * 128 + y * 16 + x]
    })
}

fn assert_pixels(found: Tensor, expected: impl Fn(usize, usize, usize) -> f32) {
    let expected: Vec<_> = (0..256)
        .map(|i| expected(i / 128, i / 16 % 8, i % 16))
        .collect();
    assert_eq!(found.to_vec::<f32>().unwrap(), expected);
}

#[test]
fn a_crop_reaches_both_ends_of_the_reflected_margin() {
    let (images, pixel) = images();
    let chance = Tensor::new(&[0.0, 0.999, 0.999, 0.4f32], [2, 2]);
    let reflect = |at: usize, by: isize, last: isize| {
        (last - (last - (at as isize + by).abs()).abs()) as usize
    };
    let shifts = [(-1, 2), (1, 0)];
    assert_pixels(crop(&images, &chance), |i, y, x| {
        pixel(i, reflect(y, shifts[i].0, 7), reflect(x, shifts[i].1, 15))
    });
}

#[test]
fn a_flip_is_left_to_right() {
    let (images, pixel) = images();
    let flipped = flip(&images, &Tensor::new(&[0.49, 0.5f32], [2]));
    assert_pixels(flipped, |i, y, x| pixel(i, y, [15 - x, x][i]));
}

#[test]
fn a_cutout_lies_inside_the_image() {
    let (images, pixel) = images();
    let chance = Tensor::new(&[0.0, 0.999, 0.999, 0.0f32], [2, 2]);
    let blanks = [(0..2, 12..16), (6..8, 0..4)];
    assert_pixels(cutout(&images, &chance), |i, y, x| {
        if blanks[i].0.contains(&y) && blanks[i].1.contains(&x) {
            0.0
        } else {
            pixel(i, y, x)
        }
    });
}

#[test]
fn mixup_pairs_neighbours() {
    let [values, chance] = [[8.0, 16.0, 32.0], [0.25, 0.5, 0.75f32]].map(|x| Tensor::new(&x, [3]));
    let workers = Workers::new(&crate::train::TrainOptions::new()).unwrap();
    assert_eq!(
        mixup(&values, &chance, &workers).to_vec::<f32>().unwrap(),
        [14.0, 12.0, 32.0]
    );
}
