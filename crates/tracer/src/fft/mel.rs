//! Mel spectrograms: a short-time Fourier transform, summed into bands that are even in pitch.

use std::f64::consts::PI;

use super::stft;
use crate::ops::{PadMode, inexact_type, op, refuse};
use crate::{DType, Result, Tensor};

/// The filters are made on the host, so their size has a limit.
const MOST_WEIGHTS: usize = 1 << 27;

/// Slaney's scale is linear up to this frequency, and logarithmic from there.
const KNEE_HERTZ: f64 = 1000.0;
const KNEE_MELS: f64 = 15.0;

/// The periodic Hann window, as `torch.hann_window` gives it.
///
/// ```
/// use traxel::{DType, fft};
///
/// let window = fft::hann_window(4, DType::F32);
/// assert_eq!((window * 2).round().to_vec::<i32>()?, [0, 1, 2, 1]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn hann_window(length: usize, dtype: DType) -> Tensor {
    op("hann_window", &[], || {
        if !dtype.is_float() {
            let problem = format!("a window has floats, not {dtype}");
            return refuse(problem, "ask for a float type");
        }
        if length <= 1 {
            return Ok(Tensor::ones([length], dtype));
        }
        let angles = Tensor::iota([length], 0, dtype.widened()) * (PI / length as f64);
        Ok(angles.sin().square().cast(dtype))
    })
}

/// How a frequency becomes a pitch in mels.
///
/// ```
/// use traxel::fft::{MelScale, MelSpectrogram};
///
/// // These are the filters of librosa and of Whisper.
/// let mel = MelSpectrogram::new(16_000, 400, 160, 80).scale(MelScale::Slaney).normalize(true);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MelScale {
    /// `2595 log10(1 + hertz / 700)`, which is torchaudio's default.
    Htk,
    /// Linear up to 1 kHz and logarithmic above, which is librosa's default.
    Slaney,
}

impl MelScale {
    fn mels(self, hertz: f64) -> f64 {
        match self {
            Self::Htk => 2595.0 * (1.0 + hertz / 700.0).log10(),
            Self::Slaney if hertz < KNEE_HERTZ => hertz / KNEE_HERTZ * KNEE_MELS,
            Self::Slaney => KNEE_MELS + 27.0 * (hertz / KNEE_HERTZ).log(6.4),
        }
    }

    fn hertz(self, mels: f64) -> f64 {
        match self {
            Self::Htk => 700.0 * (10f64.powf(mels / 2595.0) - 1.0),
            Self::Slaney if mels < KNEE_MELS => mels / KNEE_MELS * KNEE_HERTZ,
            Self::Slaney => KNEE_HERTZ * 6.4f64.powf((mels - KNEE_MELS) / 27.0),
        }
    }
}

/// The power of a signal in each mel band, frame by frame. Its defaults are torchaudio's.
///
/// ```
/// use traxel::fft::MelSpectrogram;
/// use traxel::{DType, Tensor};
///
/// let seconds = Tensor::linspace(0.0, 1.0, 16_000, DType::F32);
/// let tone = (seconds * (440.0 * std::f64::consts::TAU)).sin();
/// let bands = MelSpectrogram::new(16_000, 400, 160, 40).forward(&tone);
/// assert_eq!(bands.shape(), [101, 40]);
/// assert_eq!(bands.sum(0).argmax(0).item::<i32>()?, 7);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct MelSpectrogram {
    sample_rate: usize,
    length: usize,
    hop: usize,
    bands: usize,
    low: f64,
    high: f64,
    scale: MelScale,
    normalize: bool,
    window: Option<Tensor>,
    center: bool,
    power: f64,
}

impl MelSpectrogram {
    /// For `sample_rate` samples a second, frames of `length` samples that start `hop` apart, and
    /// this many bands. Other libraries call the last three `n_fft`, `hop_length` and `n_mels`.
    pub fn new(sample_rate: usize, length: usize, hop: usize, bands: usize) -> Self {
        Self {
            sample_rate,
            length,
            hop,
            bands,
            low: 0.0,
            high: sample_rate as f64 / 2.0,
            scale: MelScale::Htk,
            normalize: false,
            window: None,
            center: true,
            power: 2.0,
        }
    }

    /// The range of the bands in hertz; by default from 0 to half the sample rate.
    pub fn frequencies(self, low: f64, high: f64) -> Self {
        Self { low, high, ..self }
    }

    /// The scale on which the bands are evenly spaced; [`MelScale::Htk`] by default.
    pub fn scale(self, scale: MelScale) -> Self {
        Self { scale, ..self }
    }

    /// Whether each band's filter has an area of 1, as with `norm="slaney"`. By default its peak is
    /// 1.
    pub fn normalize(self, normalize: bool) -> Self {
        Self { normalize, ..self }
    }

    /// What multiplies each frame, in place of a [`hann_window`]. A window that is shorter than a
    /// frame goes in its middle.
    pub fn window(self, window: Tensor) -> Self {
        let window = Some(window);
        Self { window, ..self }
    }

    /// Whether half a frame is reflected at each end of the signal, as it is by default. To pad
    /// with zeros as librosa does, turn this off and call [`pad`](Tensor::pad) first.
    pub fn center(self, center: bool) -> Self {
        Self { center, ..self }
    }

    /// The exponent of each frequency's magnitude; 2 by default.
    pub fn power(self, power: f64) -> Self {
        Self { power, ..self }
    }

    /// The triangular filters, as `[length / 2 + 1, bands]` of a float type.
    #[track_caller]
    pub fn filters(&self, dtype: DType) -> Tensor {
        op("mel filters", &[], || {
            self.check()?;
            if !dtype.is_float() {
                let problem = format!("filters have floats, not {dtype}");
                return refuse(problem, "ask for a float type");
            }
            let weights = self.weights();
            let shape = [self.length / 2 + 1, self.bands];
            if dtype == DType::F64 {
                return Ok(Tensor::new(&weights, shape));
            }
            let weights = Vec::from_iter(weights.iter().map(|&weight| weight as f32));
            Ok(Tensor::new(&weights, shape).cast(dtype))
        })
    }

    /// Maps real signals `[..., samples]` to `[..., frames, bands]`, in at least `f32`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        op("mel spectrogram", &[x], || {
            self.check()?;
            if x.rank() == 0 || x.dtype().is_complex() {
                return refuse(
                    "expected real signals",
                    "give their samples along the last axis",
                );
            }
            let dtype = inexact_type(&[x]).widened();
            let mut x = x.cast(dtype);
            if self.center {
                let mut widths = vec![(0, 0); x.rank()];
                widths[x.rank() - 1] = (self.length / 2, self.length / 2);
                x = x.pad_with(widths, PadMode::Reflect);
            }
            let spectrum = stft(&x, &self.whole_window(dtype)?, self.hop);
            let mut power = spectrum.real().square() + spectrum.imag().square();
            if self.power != 2.0 {
                // A root's slope is infinite at silence.
                let is_silent = power.equal(0);
                power = is_silent.select(0, is_silent.select(1, power).pow(self.power / 2.0));
            }
            Ok(power.matmul(&self.filters(dtype)))
        })
    }

    fn check(&self) -> Result<()> {
        let Self {
            sample_rate,
            length,
            bands,
            low,
            high,
            power,
            ..
        } = *self;
        let weights = (length / 2 + 1).saturating_mul(bands);
        if [sample_rate, length, bands].contains(&0) || weights > MOST_WEIGHTS {
            return refuse(
                format!("cannot make {bands} mel bands of {length} samples at {sample_rate} Hz"),
                "give sizes of at least 1, such as `new(16_000, 400, 160, 80)`",
            );
        }
        if !(0.0 <= low && low < high && high.is_finite()) {
            return refuse(
                format!("mel bands cannot go from {low} to {high} Hz"),
                "give the lower frequency first, and none below 0",
            );
        }
        if !(power > 0.0 && power.is_finite()) {
            return refuse(
                format!("a spectrogram cannot have a power of {power}"),
                "give 2 for power, or 1 for magnitude",
            );
        }
        Ok(())
    }

    /// The window, as long as a frame.
    fn whole_window(&self, dtype: DType) -> Result<Tensor> {
        let length = self.length;
        let Some(window) = &self.window else {
            return Ok(hann_window(length, dtype));
        };
        window.check()?;
        match window.shape()[..] {
            [size] if (1..=length).contains(&size) => {
                let spare = length - size;
                Ok(window.cast(dtype).pad([(spare / 2, spare.div_ceil(2))], 0))
            }
            _ => refuse(
                format!(
                    "a window of {} does not fit frames of {length}",
                    window.ty()
                ),
                "give one with one axis, and no longer than a frame",
            ),
        }
    }

    /// Each filter rises from the middle of the band below, and falls to that of the band above.
    fn weights(&self) -> Vec<f64> {
        let first = self.scale.mels(self.low);
        let step = (self.scale.mels(self.high) - first) / (self.bands + 1) as f64;
        let corner = |index: usize| self.scale.hertz(first + step * index as f64);
        let corners = Vec::from_iter((0..self.bands + 2).map(corner));
        let mut weights = Vec::new();
        for bin in 0..=self.length / 2 {
            let hertz = bin as f64 * self.sample_rate as f64 / self.length as f64;
            for band in corners.windows(3) {
                let rising = (hertz - band[0]) / (band[1] - band[0]);
                let falling = (band[2] - hertz) / (band[2] - band[1]);
                let mut weight = rising.min(falling).max(0.0);
                if self.normalize {
                    weight *= 2.0 / (band[2] - band[0]);
                }
                weights.push(weight);
            }
        }
        weights
    }
}
