//! Work on a tensor's bytes on the host, so that a file's tensor need never be in memory twice.

use half::{bf16, f16};
use traxel_tracer::DType;

/// The columns that [`scatter`] takes at once.
pub(super) const TILE: usize = 32;

pub(crate) fn all_finite(bytes: &[u8], dtype: DType) -> bool {
    !any_beyond(bytes, dtype, 0)
}

pub(crate) fn has_nan(bytes: &[u8], dtype: DType) -> bool {
    any_beyond(bytes, dtype, 1)
}

/// Whether any float's bits, without the sign, are at least `beyond` more than infinity's.
fn any_beyond(bytes: &[u8], dtype: DType, beyond: u8) -> bool {
    macro_rules! any {
        ($word:ty, $infinity:expr) => {{
            let words = bytes
                .as_chunks()
                .0
                .iter()
                .map(|&it| <$word>::from_le_bytes(it) << 1 >> 1);
            // With no early exit, it vectorises.
            words.fold(false, |any, size| {
                any | (size >= $infinity.to_bits() + <$word>::from(beyond))
            })
        }};
    }
    match dtype.real() {
        DType::F16 => any!(u16, f16::INFINITY),
        DType::Bf16 => any!(u16, bf16::INFINITY),
        DType::F32 => any!(u32, f32::INFINITY),
        DType::F64 => any!(u64, f64::INFINITY),
        _ => false,
    }
}

/// Floats of one type as those of another, rounded to the nearest.
pub(super) fn cast(bytes: &[u8], from: DType, to: DType) -> Vec<u8> {
    fn all<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f64, to: DType) -> Vec<u8> {
        let values = bytes.as_chunks().0.iter().map(|&it| value(it));
        match to {
            DType::F16 => Vec::from_iter(values.map(|x| f16::from_f32(x as f32).to_le_bytes()))
                .into_flattened(),
            DType::Bf16 => Vec::from_iter(values.map(|x| bf16::from_f32(x as f32).to_le_bytes()))
                .into_flattened(),
            DType::F32 => Vec::from_iter(values.map(|x| (x as f32).to_le_bytes())).into_flattened(),
            _ => Vec::from_iter(values.map(f64::to_le_bytes)).into_flattened(),
        }
    }
    match from {
        DType::F16 => all(bytes, |it| f16::from_le_bytes(it).to_f32().into(), to),
        DType::Bf16 => all(bytes, |it| bf16::from_le_bytes(it).to_f32().into(), to),
        DType::F32 => all(bytes, |it| f32::from_le_bytes(it).into(), to),
        _ => all(bytes, f64::from_le_bytes, to),
    }
}

/// Copies `rows`, which have the axes `shape`, to where `strides` puts each element of `size`
/// bytes.
pub(super) fn scatter(
    rows: &[u8],
    size: usize,
    shape: &[usize],
    strides: &[usize],
    out: &mut [u8],
) {
    fn all<const N: usize>(rows: &[u8], shape: &[usize], strides: &[usize], out: &mut [u8]) {
        let rows = rows.as_chunks::<N>().0;
        let out = out.as_chunks_mut::<N>().0;
        let width = rows.len() / shape[0];
        let mut place = vec![0; shape.len()];
        let mut at = 0;
        // Rows whose length is a power of two would evict one another from the cache. So a few
        // columns are first copied side by side, and then each is written where it belongs.
        let mut tile = vec![[[0; N]; TILE]; shape[0]];
        for first in (0..width).step_by(TILE) {
            let columns = TILE.min(width - first);
            for (copy, row) in tile.iter_mut().zip(rows.chunks_exact(width)) {
                copy[..columns].copy_from_slice(&row[first..first + columns]);
            }
            for column in 0..columns {
                if strides[0] == 1 {
                    for (target, row) in out[at..].iter_mut().zip(&tile) {
                        *target = row[column];
                    }
                } else {
                    for (index, row) in tile.iter().enumerate() {
                        out[at + index * strides[0]] = row[column];
                    }
                }
                for axis in (1..shape.len()).rev() {
                    place[axis] += 1;
                    at += strides[axis];
                    if place[axis] < shape[axis] {
                        break;
                    }
                    place[axis] = 0;
                    at -= shape[axis] * strides[axis];
                }
            }
        }
    }
    match size {
        1 => all::<1>(rows, shape, strides, out),
        2 => all::<2>(rows, shape, strides, out),
        4 => all::<4>(rows, shape, strides, out),
        _ => all::<8>(rows, shape, strides, out),
    }
}
