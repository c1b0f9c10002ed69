//! Fourier transforms and their windows. ONNX has a complex number's parts along the last axis.

use super::{Op, op};
use crate::call::{Call, axis, only, positive, refuse, required};
use std::f64::consts::TAU;
use traxel_base::{DType, Result};
use traxel_tracer::{Ellipsis, Tensor, fft, stack};

pub fn ops() -> Vec<Op> {
    vec![
        op("DFT(x, #length, #axis; axis, inverse, onesided)", dft),
        op("STFT(signal, #hop, =window, #length; onesided)", stft),
        op("HannWindow(#size; output_datatype, periodic)", |n| {
            cosine_window(n, [0.5, 0.5, 0.0])
        }),
        op("BlackmanWindow(#size; output_datatype, periodic)", |n| {
            cosine_window(n, [0.42, 0.5, 0.08])
        }),
        op(
            "HammingWindow(#size; output_datatype, periodic, alpha, beta)",
            hamming,
        ),
    ]
}

/// A real or a complex signal, from its parts.
fn joined(parts: &Tensor) -> Result<Tensor> {
    let part = |which| parts.index((Ellipsis, which)).cast(parts.dtype().widened());
    match parts.dim(-1) {
        1 => Ok(part(0)),
        2 => Ok(Tensor::complex(part(0), part(1))),
        count => refuse(format!("a number has 1 or 2 parts, not {count}")),
    }
}

fn parts(spectrum: &Tensor, dtype: DType) -> Tensor {
    stack([spectrum.real(), spectrum.imag()], -1).cast(dtype)
}

fn dft(n: &Call) -> Result<Tensor> {
    let x = n.ranked(0, 2)?;
    let default = if n.node.opset < 20 { 1 } else { -2 };
    let given = n.list(2, "axis")?.unwrap_or(vec![default]);
    let axis = axis(only(&given)?, x.rank())?;
    let along = axis as isize;
    let signal = joined(x)?;
    let length = n.known_one(1)?.map(positive).transpose()?;
    let is_inverse = n.flag("inverse")?;
    let is_one_sided = n.flag("onesided")?;
    if is_inverse && is_one_sided {
        let length = length.unwrap_or(2 * x.shape()[axis].saturating_sub(1));
        let real = fft::irfft(&signal, length, along);
        return Ok(real.expand_dims(-1).cast(x.dtype()));
    }

    let length = length.unwrap_or(x.shape()[axis]);
    let mut widths = vec![(0, 0); x.rank()];
    widths[axis].1 = length.saturating_sub(x.shape()[axis]);
    widths.pop();
    let signal = signal.slice(along, ..length).pad(widths, 0);
    if is_inverse {
        return Ok(parts(&fft::ifft(&signal, along), x.dtype()));
    }
    let mut spectrum = fft::fft(&signal, along);
    if !signal.dtype().is_complex() {
        // A real signal's spectrum is its own mirror image, and rounding must not spoil that.
        let mirrored = spectrum.flip(along).roll(1, along).conj();
        spectrum = (spectrum + mirrored) / 2;
    }
    if is_one_sided {
        spectrum = spectrum.slice(along, ..=length / 2);
    }
    Ok(parts(&spectrum, x.dtype()))
}

fn stft(n: &Call) -> Result<Tensor> {
    let x = n.input(0)?;
    // PyTorch's older exporter leaves out the axis of the parts.
    let mut signal = if x.rank() == 2 { x.clone() } else { joined(x)? };
    let hop = positive(only(&n.known(1)?)?)?;
    let window = match n.optional(2)? {
        Some(window) => window.clone(),
        None => {
            let length = positive(required(n.known_one(3)?, "frame_length")?)?;
            Tensor::ones([length], x.dtype())
        }
    };
    if n.int_or("onesided", 1)? == 0 {
        signal = signal.cast(signal.dtype().complex());
    }
    let mut spectrum = fft::stft(&signal, &window, hop);
    if n.int_or("onesided", 1)? != 0 {
        spectrum = spectrum.slice(-1, ..=window.size() / 2);
    }
    Ok(parts(&spectrum, x.dtype()))
}

fn hamming(n: &Call) -> Result<Tensor> {
    let constant = if n.node.opset < 29 { 25.0 / 46.0 } else { 0.54 };
    let alpha = n.float_or("alpha", constant)?;
    cosine_window(n, [alpha, n.float_or("beta", 1.0 - constant)?, 0.0])
}

/// `a - b cos(t) + c cos(2 t)`, as `t` makes one turn.
fn cosine_window(n: &Call, [a, b, c]: [f64; 3]) -> Result<Tensor> {
    let size = positive(only(&n.known(0)?)?)?;
    let period = size - usize::from(n.int_or("periodic", 1)? == 0);
    let angles = Tensor::iota([size], 0, DType::F64) * (TAU / period as f64);
    let window = a - angles.cos() * b + (angles * 2).cos() * c;
    Ok(window.cast(n.dtype("output_datatype")?.unwrap_or(DType::F32)))
}
