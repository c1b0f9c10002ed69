//! A data set as Keras keeps them: a `.npz` file with `x_train`, `y_train`, `x_test` and `y_test`.

use std::path::Path;

use crate::error::bad_file;
use crate::npy::{self, Array};
use crate::{Dataset, ImageShape, Result, Skipped, Split, Survey, check_room};

const NAMES: [&str; 4] = ["x_train", "y_train", "x_test", "y_test"];
/// A larger label is a mistake, and would ask for a vast last layer.
const MAX_CLASSES: f64 = 100_000.0;
/// The share of their range by which floats may overshoot it, as arithmetic leaves them.
const SLACK: f64 = 0.01;
const RANGES: &str = "save pixels from 0 to 255, or floats from 0 to 1, and clip any that \
                      overshoot; training normalises them";

pub(crate) fn load(path: &Path) -> Result<Dataset> {
    let mut survey = Survey::default();
    let arrays = npy::load_archive(path, |name| {
        let is_used = NAMES.contains(&&*name.to_lowercase());
        let skipped = Skipped {
            path: path.join(name),
            reason: "not one of the four arrays",
        };
        survey.skipped.extend((!is_used).then_some(skipped));
        is_used
    })?;
    if let Some((name, _)) = arrays.iter().find(|(_, array)| array.kind == 'c') {
        let problem = format!("has complex numbers in `{name}`");
        return Err(bad_file(
            path,
            problem,
            "convert them to integers or floats",
        ));
    }
    let mut arrays: Vec<_> = arrays.into_iter().collect();
    let [x_train, y_train, x_test, y_test] = NAMES.map(|name| {
        let at = arrays
            .iter()
            .position(|(found, _)| found.eq_ignore_ascii_case(name));
        let help = format!("save it with the names {}", NAMES.join(", "));
        at.map(|at| arrays.remove(at).1)
            .ok_or_else(|| bad_file(path, format!("lacks `{name}`"), help))
    });
    let x_train = x_train?;
    let x_test = x_test?;
    let scales = scales(path, [&x_train, &x_test])?;
    for (name, _) in ["x_train", "x_test"]
        .iter()
        .zip(scales)
        .filter(|&(_, scale)| scale > 1.0)
    {
        survey
            .notes
            .push(format!("`{name}` has pixels from 0 to 1"));
    }
    let train = split(path, "train", x_train, y_train?, scales[0])?;
    let test = split(path, "test", x_test, y_test?, scales[1])?;
    let largest = train
        .labels()
        .iter()
        .chain(test.labels())
        .max()
        .copied()
        .unwrap_or(0);
    Ok(Dataset::new(train, test, largest as usize + 1)?.with_survey(survey))
}

/// What brings the training and the test pixels to the range from 0 to 255.
fn scales(path: &Path, arrays: [&Array; 2]) -> Result<[f64; 2]> {
    if arrays.iter().all(|array| is_bytes(array)) {
        return Ok([1.0; 2]);
    }
    let train = range(path, "x_train", arrays[0])?;
    let test = range(path, "x_test", arrays[1])?;
    // A split may only be dark. Then scaling it takes its mean further from the other's.
    let scale = |(is_unit, mean): (bool, f64), (other_is_unit, other_mean): (bool, f64)| {
        let is_scaled = other_is_unit || other_mean > 255f64.sqrt() * mean;
        let has_floats = arrays.iter().any(|array| array.kind == 'f');
        if has_floats && is_unit && is_scaled {
            255.0
        } else {
            1.0
        }
    };
    Ok([scale(train, test), scale(test, train)])
}

/// Whether the pixels go up to 1 only, and their mean.
fn range(path: &Path, name: &str, images: &Array) -> Result<(bool, f64)> {
    let mut least = 0f64;
    let mut most = 0f64;
    let mut sum = 0.0;
    let mut lit = 0u64;
    let mut above_one = 0u64;
    for pixel in numbers(images) {
        least = if pixel < least || pixel.is_nan() {
            pixel
        } else {
            least
        };
        (most, sum) = (most.max(pixel), sum + pixel);
        lit += u64::from(pixel > 0.0);
        above_one += u64::from(pixel > 1.0 + SLACK);
    }
    let slack = if images.kind == 'f' { SLACK } else { 0.0 };
    let is_unit = above_one == 0;
    let stray = if least.is_nan() || least < -slack * most.min(255.0) {
        format!("{} in `{name}`", least as f32)
    } else if most > 255.0 * (1.0 + slack) {
        format!("{} in `{name}`", most as f32)
    } else if images.kind == 'f' && !is_unit && (most < 2.0 || above_one * 10 < lit) {
        format!(
            "{} in `{name}`, whose others seem to run from 0 to 1",
            most as f32
        )
    } else {
        return Ok((
            is_unit,
            sum / (images.bytes.len() / images.width).max(1) as f64,
        ));
    };
    Err(bad_file(path, format!("has the pixel {stray}"), RANGES))
}

fn is_bytes(array: &Array) -> bool {
    (array.kind, array.width) == ('u', 1)
}

fn split(path: &Path, name: &str, images: Array, labels: Array, scale: f64) -> Result<Split> {
    let refuse = |problem: String, help: &str| Err(bad_file(path, problem, help));
    let (count, shape) = match images.shape[..] {
        [count, height, width] => (
            count,
            ImageShape {
                height,
                width,
                channels: 1,
            },
        ),
        [count, height, width, channels] if channels <= 4 || height > 4 => (
            count,
            ImageShape {
                height,
                width,
                channels,
            },
        ),
        _ => {
            let help = "images are (count, height, width), with channels as an optional last axis";
            return refuse(format!("has `x_{name}` of shape {:?}", images.shape), help);
        }
    };
    if labels.shape != [count] && labels.shape != [count, 1] {
        let problem = format!(
            "has {count} images in `x_{name}`, but `y_{name}` is {:?}",
            labels.shape
        );
        return refuse(
            problem,
            "give one class number for each image; take `argmax` of one-hot labels",
        );
    }
    if let Some(label) =
        numbers(&labels).find(|x| !(0.0..MAX_CLASSES).contains(x) || x.fract() != 0.0)
    {
        let help = "labels are whole numbers from 0, below 100,000";
        return refuse(format!("has the label {label} in `y_{name}`"), help);
    }
    let labels = numbers(&labels).map(|label| label as i32).collect();
    if is_bytes(&images) && scale == 1.0 {
        return Split::new(shape, images.bytes, labels);
    }
    // A float and a byte for each pixel.
    check_room(path, (images.bytes.len() / images.width) as u64 * 5)?;
    let pixels: Vec<_> = numbers(&images)
        .map(|pixel| (pixel * scale) as f32)
        .collect();
    // Bytes that were divided by 255 are bytes again, and take a quarter of the memory.
    let rounding = 1e-6 * pixels.iter().copied().fold(0.0, f32::max);
    if pixels
        .iter()
        .all(|pixel| (pixel - f32::from(pixel.round() as u8)).abs() <= rounding)
    {
        return Split::new(
            shape,
            pixels.iter().map(|pixel| pixel.round() as u8).collect(),
            labels,
        );
    }
    Split::from_floats(shape, pixels, labels)
}

fn numbers(array: &Array) -> impl Iterator<Item = f64> {
    array.bytes.chunks(array.width).map(|bytes| {
        let bits = npy::little_endian(bytes);
        let unused = 64 - 8 * array.width;
        match (array.kind, array.width) {
            ('f', 2) => half::f16::from_bits(bits as u16).into(),
            ('f', 4) => f32::from_bits(bits as u32).into(),
            ('f', _) => f64::from_bits(bits),
            ('i', _) => ((bits << unused) as i64 >> unused) as f64,
            _ => bits as f64,
        }
    })
}
