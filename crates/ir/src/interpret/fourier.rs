//! The discrete Fourier transform, as the sum that defines it.

use super::array::{element, indices};
use crate::{Complex, Fft, FftKind, Literal, Scalar, Type};
use std::f64::consts::TAU;

pub(super) fn fft(Fft { kind, lengths }: &Fft, x: &Literal, ty: &Type) -> Literal {
    let first = ty.rank() - lengths.len();
    let (sign, scale) = match kind {
        FftKind::Forward | FftKind::FromReal => (-1.0, 1.0),
        FftKind::Inverse | FftKind::ToReal => (1.0, lengths.iter().product::<usize>() as f64),
    };
    let total = |at: Vec<usize>| {
        let term = |from: Vec<usize>| {
            let axes = from.iter().zip(&at[first..]).zip(lengths);
            let turns: f64 = axes.map(|((j, k), &n)| (j * k % n) as f64 / n as f64).sum();
            // A term of a half spectrum also stands for its mirror image, unless it is that.
            let last = lengths.len() - 1;
            let is_twice =
                *kind == FftKind::ToReal && !(2 * from[last]).is_multiple_of(lengths[last]);
            let size = if is_twice { 2.0 } else { 1.0 } / scale;
            let value = element(x, &[&at[..first], &from].concat()).to_complex();
            value * Complex::from_polar(size, sign * TAU * turns)
        };
        Scalar::from(
            indices(&x.ty().shape[first..])
                .map(term)
                .sum::<Complex<f64>>(),
        )
    };
    Literal::from_scalars(ty.clone(), indices(&ty.shape).map(total))
}
