//! Weights in 8-bit floats: their values, and the scales that they are stored with.

use safetensors::Dtype;
use serde_json::Value;
use traxel_tracer::{ErrorKind, Result};

use super::Repository;

/// What follows a weight's name in the name of its scale. Both kinds multiply the weight.
pub(super) const SCALE_SUFFIXES: [&str; 2] = ["_scale", "_scale_inv"];

/// A layer's scales for inputs in 8 bits. They have no use once its weight is widened.
pub(super) const INPUT_SCALES: [&str; 2] = ["input_scale", "activation_scale"];

/// Whether this type, as `Stored::types` names it, is one of the two that weights have.
pub(super) fn is_fp8(dtype: &str) -> bool {
    matches!(dtype, "f8_e4m3" | "f8_e5m2")
}

/// The value of each byte, if `dtype` is a float of 8 bits. What is not finite is NaN.
pub(super) fn values(dtype: Dtype) -> Option<[f32; 256]> {
    let value: fn(u8) -> f32 = match dtype {
        Dtype::F8_E4M3 => |byte| signed(byte, 3, 0x7f),
        Dtype::F8_E5M2 => |byte| signed(byte, 2, 0x7c),
        // Only scales have this type, which is all exponent.
        Dtype::F8_E8M0 => |byte| match byte {
            0xff => f32::NAN,
            _ => 2f64.powi(i32::from(byte) - 127) as f32,
        },
        _ => return None,
    };
    Some(std::array::from_fn(|byte| value(byte as u8)))
}

/// A sign, an exponent and a fraction. Without the sign, bytes from `first_special` are no numbers.
fn signed(byte: u8, fraction_bits: i32, first_special: u8) -> f32 {
    let unsigned = byte & 0x7f;
    if unsigned >= first_special {
        return f32::NAN;
    }
    let bias = (1 << (6 - fraction_bits)) - 1;
    let exponent = i32::from(unsigned >> fraction_bits);
    let mut significand = unsigned & ((1 << fraction_bits) - 1);
    if exponent > 0 {
        significand |= 1 << fraction_bits;
    }
    let size = f32::from(significand) * 2f32.powi(exponent.max(1) - bias - fraction_bits);
    if byte == unsigned { size } else { -size }
}

/// The rows and columns that share a scale, if the model's `config.json` gives them.
pub(super) fn configured_block(repository: &Repository) -> Result<Option<[usize; 2]>> {
    let text = match repository.text("config.json") {
        Err(error) if error.kind() == ErrorKind::Input => return Ok(None),
        text => text?,
    };
    let config: Value = text.parse().unwrap_or_default();
    let places = [
        "/quantization_config/weight_block_size",
        "/quantization_config/config_groups/group_0/weights/block_structure",
    ];
    let mut given = places.into_iter().filter_map(|place| config.pointer(place));
    Ok(given.find_map(|block| serde_json::from_value(block.clone()).ok()))
}

/// One axis of a weight, in blocks that share a scale. The last block may be short.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    block: usize,
}

impl Axis {
    /// The axis in `count` blocks, if just one likely size of block gives so many.
    fn split(size: usize, count: usize, configured: Option<usize>) -> Option<Self> {
        let fits = |block: &usize| *block > 0 && size.div_ceil(*block) == count;
        let block = if count == 1 {
            size.max(1)
        } else if count == size {
            1
        } else if let Some(block) = configured {
            Some(block).filter(fits)?
        } else {
            let even = size.checked_div(count)?;
            let power_of_two = size.div_ceil(count).checked_next_power_of_two()?;
            let mut blocks = [even, power_of_two].into_iter().filter(fits);
            let first = blocks.next()?;
            blocks.all(|other| other == first).then_some(first)?
        };
        Some(Self { size, block })
    }

    fn count(self) -> usize {
        self.size.div_ceil(self.block)
    }
}

/// The factors of a weight's elements: one for all, one for each channel, or one for each block.
pub(super) struct Scales {
    factors: Vec<f32>,
    /// The weight's axes before its last, in the file's order.
    rows: Vec<Axis>,
    columns: Axis,
}

impl Scales {
    /// `factors`, of the shape `counts`, for a weight of this `shape`, if they fit it in one way.
    pub fn new(
        factors: Vec<f32>,
        counts: &[usize],
        shape: &[usize],
        configured: Option<[usize; 2]>,
    ) -> Option<Self> {
        let counts = if factors.len() == 1 { &[] } else { counts };
        // With fewer axes than the weight, they are for its first ones, and not for blocks.
        if counts.len() != shape.len() && !shape.starts_with(counts) {
            return None;
        }
        let mut rows = Vec::new();
        for (axis, &size) in shape.iter().enumerate() {
            let block = match shape.len() - axis {
                1 => configured.map(|[_, columns]| columns),
                2 => configured.map(|[rows, _]| rows),
                _ => None,
            };
            let count = counts.get(axis).copied().unwrap_or(1);
            rows.push(Axis::split(size, count, block)?);
        }
        let columns = rows.pop().unwrap_or(Axis { size: 1, block: 1 });
        Some(Self {
            factors,
            rows,
            columns,
        })
    }

    /// Multiplies `values`, which are the weight's elements from the one at `first`.
    pub fn apply(&self, mut values: &mut [f32], mut first: usize) {
        let Axis { size, block } = self.columns;
        while !values.is_empty() {
            let column = first % size;
            let length = (block - column % block).min(size - column);
            let (run, rest) = values.split_at_mut(length.min(values.len()));
            let factor = self.factors[self.start_of_row(first / size) + column / block];
            run.iter_mut().for_each(|value| *value *= factor);
            first += run.len();
            values = rest;
        }
    }

    /// Where the factors for this row of the weight start.
    fn start_of_row(&self, mut row: usize) -> usize {
        let mut start = 0;
        let mut stride = self.columns.count();
        for axis in self.rows.iter().rev() {
            start += row % axis.size / axis.block * stride;
            stride *= axis.count();
            row /= axis.size;
        }
        start
    }
}
