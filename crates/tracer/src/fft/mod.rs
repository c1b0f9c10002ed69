//! Discrete Fourier transforms of any length, with NumPy's conventions: only an inverse divides by
//! the length.
//!
//! `f64` and `c128` are transformed in `c128`, and other types in `c64`. Axes that are not named
//! are a batch.
//!
//! ```
//! use traxel::{Tensor, fft};
//!
//! // A cosine with one period in four samples has only frequency 1.
//! let signal = Tensor::from(vec![1f32, 0.0, -1.0, 0.0]);
//! let spectrum = fft::rfft(&signal, 0);
//! assert_eq!(spectrum.real().to_vec::<f32>()?, [0.0, 2.0, 0.0]);
//! assert_eq!(fft::irfft(&spectrum, 4, 0).to_vec::<f32>()?, [1.0, 0.0, -1.0, 0.0]);
//! # Ok::<(), traxel::Error>(())
//! ```

mod mel;

pub use mel::{MelScale, MelSpectrogram, hann_window};

use crate::ops::{IntoAxes, emit, inexact_type, op, refuse, resolve_axes};
use crate::{DType, Result, Tensor, stack, trace};
use traxel_ir::{Dims, Fft, FftKind, Op, dims_except};

/// XLA takes at most so many axes at once.
const MOST_AXES: usize = 3;

/// A real transform is real along the last of `axes`, where the signal has this `length`.
fn along(kind: FftKind, x: &Tensor, axes: &[usize], length: Option<usize>) -> Result<Tensor> {
    let (others, own) = axes.split_at(axes.len().saturating_sub(MOST_AXES));
    let mut x = x.clone();
    if kind == FftKind::ToReal && !others.is_empty() {
        x = along(FftKind::Inverse, &x, others, None)?;
    }
    let order = [&dims_except(x.rank(), own)[..], own].concat();
    let mut lengths = traxel_ir::Dims::from_iter(own.iter().map(|&axis| x.shape()[axis]));
    x = x.transpose(&order[..]);
    if let Some(length) = length {
        let given = std::mem::replace(&mut lengths[own.len() - 1], length);
        let wanted = length / 2 + 1;
        let mut widths = vec![(0, 0); x.rank()];
        widths[x.rank() - 1].1 = wanted.saturating_sub(given);
        x = x.slice(-1, ..wanted.min(given)).pad(widths, 0);
    }
    if lengths.contains(&0) {
        return refuse(
            "a signal of no elements has no Fourier transform",
            "check the sizes",
        );
    }
    let back =
        Vec::from_iter((0..order.len()).filter_map(|axis| order.iter().position(|&it| it == axis)));
    let y = trace::apply(Op::Fft(Fft { kind, lengths }), &[&x])?.transpose(&back[..]);
    match kind {
        _ if others.is_empty() || kind == FftKind::ToReal => Ok(y),
        FftKind::Inverse => along(kind, &y, others, None),
        _ => along(FftKind::Forward, &y, others, None),
    }
}

#[track_caller]
fn transform(
    name: &'static str,
    kind: FftKind,
    x: &Tensor,
    axes: impl IntoAxes,
    length: Option<usize>,
) -> Tensor {
    op(name, &[x], || {
        let axes = resolve_axes(&axes, x.rank())?;
        let dtype = inexact_type(&[x]).complex();
        if axes.is_empty() {
            return refuse("there is no axis to transform", "give it at least one");
        }
        if kind == FftKind::FromReal && x.dtype().is_complex() {
            return refuse(
                "expected a real signal",
                "use `fft`, or take its `real` part",
            );
        }
        along(
            kind,
            &x.cast(if kind == FftKind::FromReal {
                dtype.real()
            } else {
                dtype
            }),
            &axes,
            length,
        )
    })
}

macro_rules! transforms {
    ($($(#[$doc:meta])* $name:ident $kind:ident ($($length:ident)?) $axes:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(x: &Tensor, $($length: usize,)? $axes: $type) -> Tensor {
            transform(stringify!($name), FftKind::$kind, x, $axes, None $(.or(Some($length)))?)
        }
    )*};
}

transforms! {
    /// The discrete Fourier transform along one axis.
    fft Forward () axis: isize;
    /// The inverse discrete Fourier transform along one axis.
    ifft Inverse () axis: isize;
    /// The first `length / 2 + 1` frequencies of a real signal, which decide the others.
    rfft FromReal () axis: isize;
    /// The inverse of [`rfft`]: the real signal of this `length` that has these frequencies. Extra
    /// ones are dropped, and missing ones are zeros.
    irfft ToReal (length) axis: isize;
    /// The discrete Fourier transform along several axes.
    fftn Forward () axes: impl IntoAxes;
    /// The inverse discrete Fourier transform along several axes.
    ifftn Inverse () axes: impl IntoAxes;
    /// [`rfft`] along the last of `axes`, and [`fft`] along the others.
    rfftn FromReal () axes: impl IntoAxes;
    /// The inverse of [`rfftn`], with this `length` along the last of `axes`.
    irfftn ToReal (length) axes: impl IntoAxes;
}

/// The short-time Fourier transform of signals along the last axis: `[..., frames, frequencies]`.
///
/// Frames are as long as `window`, which multiplies them, and start `hop` samples apart. Nothing is
/// padded: for PyTorch's `center=True`, first reflect half a window at each end with
/// [`pad_with`](Tensor::pad_with). A real signal gives the frequencies of [`rfft`], and a complex
/// one those of [`fft`].
///
/// ```
/// use traxel::{DType, Tensor, fft};
///
/// let signal = Tensor::ones([16_000], DType::F32);
/// let spectrogram = fft::stft(&signal, &Tensor::ones([400], DType::F32), 160).abs();
/// assert_eq!(spectrogram.shape(), [98, 201]);
/// ```
#[track_caller]
pub fn stft(x: &Tensor, window: &Tensor, hop: usize) -> Tensor {
    op("stft", &[x, window], || {
        let (Some(&samples), &[length]) = (x.shape().last(), &window.shape()[..]) else {
            let help = "give signals along the last axis, and a window with one axis";
            return refuse("the signal or the window has the wrong rank", help);
        };
        if hop == 0 || length == 0 || length > samples {
            return refuse(
                format!("cannot take frames of {length} from {samples} samples, {hop} apart"),
                "give a hop and a window of at least 1, and a signal as long as the window",
            );
        }
        let windowed = frames(x, length, hop)? * window;
        Ok(match windowed.dtype().is_complex() {
            true => fft(&windowed, -1),
            false => rfft(&windowed, -1),
        })
    })
}

/// Blocks of this `length` along the last axis, `hop` apart: `[..., frames, length]`.
fn frames(x: &Tensor, length: usize, hop: usize) -> Result<Tensor> {
    let mut shape = x.shape().to_vec();
    let samples = shape.pop().expect("it has an axis");
    let mut sizes = Dims::from_elem(1, shape.len());
    sizes.push(length);
    shape.push((samples - length) / hop + 1);
    if shape.contains(&0) {
        return Ok(Tensor::zeros([&shape[..], &[length]].concat(), x.dtype()));
    }
    let index = |axis| Tensor::iota(&shape[..], axis as isize, DType::I32);
    let mut starts = Vec::from_iter((0..shape.len()).map(index));
    starts[shape.len() - 1] *= hop.min(samples);
    let axes = (0..shape.len()).collect();
    let blocks = emit(Op::Gather { axes, sizes }, &[x, &stack(starts, -1)])?;
    Ok(blocks.reshape([&shape[..], &[length]].concat()))
}

#[track_caller]
fn frequencies(
    name: &'static str,
    span: f64,
    dtype: DType,
    turns: impl FnOnce() -> Tensor,
) -> Tensor {
    op(name, &[], || match dtype.is_inexact() {
        true => Ok((turns().cast(dtype.widened()) / span).cast(dtype)),
        false => refuse(
            format!("frequencies are floats, not {dtype}"),
            "ask for a float type",
        ),
    })
}

/// The frequency of each element of [`fft`], for samples that are `spacing` apart.
#[track_caller]
pub fn fftfreq(length: usize, spacing: f64, dtype: DType) -> Tensor {
    let turns = || (Tensor::arange(length) - length / 2).roll(length - length / 2, 0);
    frequencies("fftfreq", length as f64 * spacing, dtype, turns)
}

/// The frequency of each element of [`rfft`], for `length` samples that are `spacing` apart.
#[track_caller]
pub fn rfftfreq(length: usize, spacing: f64, dtype: DType) -> Tensor {
    frequencies("rfftfreq", length as f64 * spacing, dtype, || {
        Tensor::arange(length / 2 + 1)
    })
}

#[track_caller]
fn shifted(name: &'static str, x: &Tensor, axes: impl IntoAxes, by: fn(usize) -> usize) -> Tensor {
    op(name, &[x], || {
        let roll = |x: Tensor, &axis: &usize| x.roll(by(x.shape()[axis]), axis as isize);
        Ok(resolve_axes(&axes, x.rank())?.iter().fold(x.clone(), roll))
    })
}

/// A spectrum with its frequencies in ascending order, and 0 in the middle.
#[track_caller]
pub fn fftshift(x: &Tensor, axes: impl IntoAxes) -> Tensor {
    shifted("fftshift", x, axes, |length| length / 2)
}

/// Undoes [`fftshift`].
#[track_caller]
pub fn ifftshift(x: &Tensor, axes: impl IntoAxes) -> Tensor {
    shifted("ifftshift", x, axes, |length| length.div_ceil(2))
}
