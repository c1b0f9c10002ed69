//! Fourier transforms.

use crate::case::{Op, op};
use traxel::{DType, Tensor, fft};

pub fn ops() -> Vec<Op> {
    vec![
        op("fft::fft", |[x]| fft::fft(x, -1)),
        op("fft::ifft", |[x]| fft::ifft(x, 0)),
        op("fft::rfft", |[x]| fft::rfft(x, 0)),
        op("fft::irfft", |[x]| {
            [6, 7, 3, 10, 1].map(|n| fft::irfft(x, n, 1))
        }),
        op("fft::irfft/long", |[x]| long(x)),
        op("fft::fftn", |[x]| fft::fftn(x, ..)),
        op("fft::ifftn", |[x]| fft::ifftn(x, [2, 0])),
        op("fft::rfftn", |[x]| fft::rfftn(x, [2, 1])),
        op("fft::rfftn/four axes", |[x]| {
            (fft::rfftn(x, ..), fft::irfftn(&fft::rfftn(x, ..), 3, ..))
        }),
        op("fft::irfftn", |[x]| [6, 7].map(|n| fft::irfftn(x, n, ..))),
        op("fft::fftfreq", |[]| {
            [4, 5, 1].map(|n| fft::fftfreq(n, 0.1, DType::F32))
        }),
        op("fft::rfftfreq", |[]| {
            [4, 5].map(|n| fft::rfftfreq(n, 0.1, DType::F32))
        }),
        op("fft::stft", |[x, window]| fft::stft(x, window, 3)),
        op("fft::fftshift", |[x]| fft::fftshift(x, ..)),
        op("fft::ifftshift", |[x]| fft::ifftshift(x, 0)),
    ]
}

fn long(x: &Tensor) -> Tensor {
    let spectrum = fft::rfft(&((Tensor::arange(997) * x.index(0)).sin() / 20), 0);
    fft::irfft(&spectrum.slice(0, ..400).square(), 601, 0).slice(0, traxel::Step(.., 100))
}
