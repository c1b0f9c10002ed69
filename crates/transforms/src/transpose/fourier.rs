//! The transposes of Fourier transforms. The matrix of a complex one is symmetric.

use traxel_ir::{BinaryOp, Builder, CompareOp, DType, Fft, FftKind, Op, Padding, Var};

pub(super) fn transposed(b: &mut Builder, fft: &Fft, ct: Var) -> Var {
    let of_kind = |kind| {
        Op::Fft(Fft {
            kind,
            ..fft.clone()
        })
    };
    let last = b.ty(ct).rank() - 1;
    let length = fft.lengths[fft.lengths.len() - 1];
    match fft.kind {
        FftKind::Forward | FftKind::Inverse => b.emit(of_kind(fft.kind), &[ct]),
        FftKind::FromReal => {
            let mut padding = vec![Padding::default(); last + 1];
            padding[last].high = length - b.shape(ct)[last];
            let whole = b.pad(ct, padding, 0);
            let signal = b.emit(of_kind(FftKind::Forward), &[whole]);
            b.emit(Op::Real, &[signal])
        }
        // A frequency counts twice, unless it is its own mirror image.
        FftKind::ToReal => {
            let spectrum = b.emit(of_kind(FftKind::FromReal), &[ct]);
            let frequencies = b.iota(DType::I64, &b.shape(spectrum), last);
            let twice = b.add(frequencies, frequencies);
            let apart = b.binary_scalar(BinaryOp::Rem, twice, length);
            let is_own = b.compare_scalar(CompareOp::Eq, apart, 0);
            let count = fft.lengths.iter().product::<usize>() as f64;
            let [once, twice] = [1.0, 2.0].map(|times| b.full_like(spectrum, times / count));
            let weights = b.select(is_own, once, twice);
            let spectrum = b.conj(spectrum);
            b.mul(spectrum, weights)
        }
    }
}
