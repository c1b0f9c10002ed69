//! Resizing images, and sampling them on a grid.

use super::layout::axes_or_first;
use super::{Op, op};
use crate::call::{Call, refuse, size, sizes};
use traxel_base::{DType, Result};
use traxel_tracer::nn::{self, GridPadding, GridSampleOptions, Interpolation, Resampling};
use traxel_tracer::{Tensor, einsum, stack};

pub fn ops() -> Vec<Op> {
    vec![
        op(
            "Resize(x, #roi, #scales, #sizes; antialias, axes, coordinate_transformation_mode, \
             cubic_coeff_a, exclude_outside, extrapolation_value, keep_aspect_ratio_policy, mode, \
             nearest_mode)",
            resize,
        ),
        op("Upsample(x, #scales; mode, scales)", resize),
        op(
            "GridSample(x, grid; align_corners, mode, padding_mode)",
            grid_sample,
        ),
        op("AffineGrid(theta, #size; align_corners)", affine_grid),
    ]
}

fn interpolation(n: &Call, default: &'static str) -> Result<Interpolation> {
    let modes = [default, "nearest", "linear", "bilinear", "cubic", "bicubic"];
    Ok(match n.choice("mode", &modes)? {
        "nearest" => Interpolation::Nearest,
        "linear" | "bilinear" => Interpolation::Linear,
        _ => Interpolation::Cubic,
    })
}

/// How one axis is resized.
struct Stretch {
    axis: usize,
    old: usize,
    new: usize,
    /// It need not be the ratio of the two sizes, since those are whole.
    scale: f64,
    /// The part of the axis that `tf_crop_and_resize` reads, from 0 to 1.
    region: [f64; 2],
}

impl Stretch {
    /// Where a new pixel lies among the old ones.
    fn position(&self, mode: &str, pixel: usize) -> f64 {
        let pixel = pixel as f64;
        let [old, new] = [self.old, self.new].map(|size| size as f64);
        let centred = (pixel + 0.5) / self.scale - 0.5;
        let [start, end] = self.region;
        match mode {
            "align_corners" | "pytorch_half_pixel" if self.new == 1 => 0.0,
            "align_corners" => pixel * (old - 1.0) / (new - 1.0),
            "asymmetric" => pixel / self.scale,
            "half_pixel_symmetric" => centred + (old - new / self.scale) / 2.0,
            "tf_half_pixel_for_nn" => centred + 0.5,
            "tf_crop_and_resize" if self.new == 1 => (start + end) * (old - 1.0) / 2.0,
            "tf_crop_and_resize" => (start + pixel * (end - start) / (new - 1.0)) * (old - 1.0),
            _ => centred,
        }
    }
}

/// A static input's numbers. An empty one counts as left out.
fn numbers(n: &Call, position: usize) -> Result<Option<Vec<f64>>> {
    let given = n.optional(position)?.filter(|it| it.size() > 0);
    given.map(|_| n.known(position)).transpose()
}

fn stretches(n: &Call) -> Result<Vec<Stretch>> {
    let x = n.input(0)?;
    let is_old = n.node.opset < 11;
    let listed = n
        .floats("scales")?
        .map(|it| it.iter().map(|&it| it.into()).collect());
    let scales = numbers(n, if is_old { 1 } else { 2 })?.or(listed);
    let wanted = numbers(n, 3)?;
    let Some(given) = wanted.as_ref().or(scales.as_ref()) else {
        return refuse("a resize needs scales or sizes");
    };
    let axes = axes_or_first(n.ints("axes")?, given.len(), x.rank())?;
    let regions = numbers(n, 1)?.filter(|it| !is_old && it.len() == 2 * axes.len());

    let mut stretches = Vec::new();
    for (index, (&axis, &number)) in axes.iter().zip(given).enumerate() {
        let old = x.shape()[axis];
        // The product is one of `f32`s, in which 0.7 times 10 is 7.
        let (new, scale) = match wanted {
            Some(_) => (number as i64, number / old as f64),
            None => ((number as f32 * old as f32) as i64, number),
        };
        let region = regions
            .as_ref()
            .map(|it| [it[index], it[axes.len() + index]]);
        stretches.push(Stretch {
            axis,
            old,
            new: size(new)?,
            scale,
            region: region.unwrap_or([0.0, 1.0]),
        });
    }

    let policies = ["stretch", "not_larger", "not_smaller"];
    let scales = stretches.iter().map(|it| it.scale);
    let common = match n.choice("keep_aspect_ratio_policy", &policies)? {
        "not_larger" => scales.reduce(f64::min),
        "not_smaller" => scales.reduce(f64::max),
        _ => None,
    };
    if let Some(scale) = common.filter(|_| wanted.is_some()) {
        for stretch in &mut stretches {
            stretch.scale = scale;
            stretch.new = size((scale * stretch.old as f64).round() as i64)?;
        }
    }
    Ok(stretches)
}

const COORDINATES: [&str; 7] = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

const ROUNDINGS: [&str; 4] = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];

fn resize(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let interpolation = interpolation(n, "nearest")?;
    let is_nearest = interpolation == Interpolation::Nearest;
    let mut mode = n.choice("coordinate_transformation_mode", &COORDINATES)?;
    let mut rounding = n.choice("nearest_mode", &ROUNDINGS)?;
    if n.node.opset < 11 {
        mode = "asymmetric";
        rounding = "floor";
    }
    let is_cropped = mode == "tf_crop_and_resize";
    let antialiases = n.flag("antialias")?;

    let mut y = x.clone();
    if !is_nearest {
        y = x.cast(traxel_tracer::promote_types(x.dtype(), DType::F32));
    }
    let mut is_inside = Tensor::from(true);
    for stretch in stretches(n)? {
        if stretch.scale == 1.0 && stretch.region == [0.0, 1.0] {
            continue;
        }
        let resampling = Resampling {
            interpolation,
            cubic_slope: n.float_or("cubic_coeff_a", -0.75)?,
            width: if antialiases {
                stretch.scale.recip().max(1.0)
            } else {
                1.0
            },
            repeats_edge: !n.flag("exclude_outside")?,
        };
        let position = |pixel| match (stretch.position(mode, pixel), rounding) {
            (at, _) if !is_nearest => at,
            // A position that is whole or halfway must not be rounded from just beside that.
            (at, "round_prefer_floor") => (at as f32 - 0.5).ceil().into(),
            (at, "floor") => (at as f32).floor().into(),
            (at, "ceil") => (at as f32).ceil().into(),
            (at, _) => (at as f32).into(),
        };
        y = resampling.apply(&y, stretch.axis, stretch.new, &position)?;
        if is_cropped {
            let range = 0.0..=stretch.old as f64 - 1.0;
            let inside = (0..stretch.new).map(|it| range.contains(&stretch.position(mode, it)));
            let mut shape = vec![1; x.rank() - stretch.axis];
            shape[0] = stretch.new;
            is_inside &= Tensor::new(&Vec::from_iter(inside), shape);
        }
    }
    if is_cropped {
        y = is_inside.select(y, n.float_or("extrapolation_value", 0.0)?);
    }
    Ok(if x.dtype().is_integer() { y.round() } else { y }.cast(x.dtype()))
}

fn grid_sample(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    let padding = match n.choice("padding_mode", &["zeros", "border", "reflection"])? {
        "zeros" => GridPadding::Zeros,
        "border" => GridPadding::Border,
        _ => GridPadding::Reflection,
    };
    let options = GridSampleOptions::new()
        .interpolation(interpolation(n, "linear")?)
        .padding(padding)
        .align_corners(n.flag("align_corners")?);
    let y = nn::grid_sample(&x.move_axis(1, -1), n.input(1)?, &options);
    Ok(y.move_axis(-1, 1).cast(x.dtype()))
}

fn affine_grid(n: &Call) -> Result<Tensor> {
    let theta = n.input(0)?;
    let shape = sizes(&n.known(1)?)?;
    let Some(image @ ([_, _] | [_, _, _])) = shape.get(2..) else {
        return refuse(format!("a grid has 2 or 3 spatial axes, unlike {shape:?}"));
    };
    let dtype = theta.dtype().widened();
    let aligns_corners = n.flag("align_corners")?;
    let mut coordinates = Vec::new();
    for (axis, &size) in image.iter().enumerate().rev() {
        let pixels = Tensor::iota(image, axis as isize, dtype);
        coordinates.push(match aligns_corners {
            true => pixels * 2 / size.saturating_sub(1).max(1) - 1,
            false => (pixels * 2 + 1) / size - 1,
        });
    }
    coordinates.push(Tensor::ones(image, dtype));
    let grid = einsum("nij,...j->n...i", [theta, &stack(coordinates, -1)]);
    Ok(grid.cast(theta.dtype()))
}
