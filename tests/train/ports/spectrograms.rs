//! Mel spectrograms in the conventions of Whisper, torchaudio and librosa.

use traxel::fft::{self, MelScale, MelSpectrogram};
use traxel::{DType, Tensor, grad, jit, stack};

use super::{check, expected};
use crate::common::{assert_mentions, four_devices, values};

#[test]
fn whispers_features_match_transformers() {
    let mel = MelSpectrogram::new(16_000, 400, 160, 80);
    let mel = mel.scale(MelScale::Slaney).normalize(true);
    let features = jit(|signal: Tensor| {
        let bands = mel.forward(&signal.pad([(0, 480)], 0)).slice(0, ..-1);
        let logs = bands.maximum(1e-10).log10();
        (logs.maximum(logs.max(..) - 8.0) + 4.0) / 4.0
    });
    check("whisper", &features.call(expected("signal")).unwrap(), 1e-4);
}

#[test]
fn both_scales_match_transformers() {
    let signal = expected("signal");
    let batch = stack([signal.zeros_like(), signal.clone()], 0);
    let htk = MelSpectrogram::new(16_000, 256, 100, 12);
    check("htk", &htk.forward(&batch).index(1), 1e-5);
    check("htk", &htk.forward(&signal.cast(DType::F64)), 1e-6);

    let slaney = MelSpectrogram::new(16_000, 128, 90, 10)
        .scale(MelScale::Slaney)
        .normalize(true)
        .frequencies(200.0, 7000.0)
        .window(fft::hann_window(101, DType::F32))
        .center(false)
        .power(1.0);
    check("slaney", &slaney.forward(&signal.pad([(64, 64)], 0)), 1e-7);
    let slopes = jit(grad(|x: Tensor| slaney.forward(&x).sum(..)));
    let of_silence = slopes.call(signal.zeros_like()).unwrap();
    assert_eq!(values(&of_silence), [0.0; 800]);
}

#[test]
fn settings_that_cannot_be_are_named() {
    four_devices();
    let signal = Tensor::zeros([64], DType::F32);
    let mel = || MelSpectrogram::new(8000, 16, 4, 3);
    for (mel, problem) in [
        (MelSpectrogram::new(8000, 16, 4, 0), "0 mel bands"),
        (MelSpectrogram::new(8000, usize::MAX, 4, 3), "3 mel bands"),
        (MelSpectrogram::new(8000, 16, 0, 3), "0 apart"),
        (
            MelSpectrogram::new(8000, 99, 4, 3).center(false),
            "64 samples",
        ),
        (mel().frequencies(900.0, 100.0), "from 900 to 100 Hz"),
        (mel().power(0.0), "power of 0"),
        (mel().window(signal.clone()), "frames of 16"),
    ] {
        let error = mel.forward(&signal).wait().unwrap_err();
        assert_mentions(error, &[problem, file!(), "help: "]);
    }
}
