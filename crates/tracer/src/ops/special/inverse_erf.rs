//! The inverse of the error function.

use crate::transforms::with_rule;
use crate::{DType, Tensor};
use std::f64::consts::FRAC_2_SQRT_PI;

/// A polynomial in `w - center`, or in `sqrt(w) - center` after the first, that serves below `end`.
struct Piece {
    end: f64,
    center: f64,
    /// Highest power first.
    coefficients: &'static [f64],
}

/// The inverse of `erf`: `x` times a polynomial in `w = -log(1 - x²)`.
///
/// From Giles, "Approximating the erfinv function" (2010), which is also what XLA uses.
pub(crate) fn erf_inv(x: &Tensor) -> Tensor {
    if crate::trace::finds_only_shapes() {
        return x.stand_in(Clone::clone);
    }
    let value = |x: Tensor| {
        let (wide, pieces) = match x.dtype() {
            DType::F64 => (x.clone(), DOUBLE),
            _ => (x.cast(DType::F32), SINGLE),
        };
        let w = -(-(&wide * &wide)).log1p();
        let mut factor = Tensor::scalar(f32::INFINITY).cast(wide.dtype());
        for (index, piece) in pieces.iter().enumerate().rev() {
            let t = if index == 0 { w.clone() } else { w.sqrt() } - piece.center;
            let highest = piece.coefficients[0];
            let rest = &piece.coefficients[1..];
            let sum = rest[1..]
                .iter()
                .fold(&t * highest + rest[0], |sum, &next| sum * &t + next);
            factor = w.less(piece.end).select(sum, factor);
        }
        (factor * wide).cast(x.dtype())
    };
    let rule = |x: Tensor, tangent: Tensor| {
        let y = erf_inv(&x);
        let tangent = tangent * (&y * &y).exp() / FRAC_2_SQRT_PI;
        (y, tangent)
    };
    with_rule(value, rule)(x.clone())
}

#[rustfmt::skip]
const SINGLE: &[Piece] = &[
    Piece { end: 5.0, center: 2.5, coefficients: &[
        2.81022636e-8, 3.43273939e-7, -3.5233877e-6, -4.39150654e-6, 0.00021858087, -0.00125372503,
        -0.00417768164, 0.246640727, 1.50140941,
    ] },
    Piece { end: f64::INFINITY, center: 3.0, coefficients: &[
        -0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
        -0.0076224613, 0.00943887047, 1.00167406, 2.83297682,
    ] },
];

#[rustfmt::skip]
const DOUBLE: &[Piece] = &[
    Piece { end: 6.25, center: 3.125, coefficients: &[
        -3.64441206401782e-21, -1.6850591381820166e-19, 1.28584807152564e-18,
        1.1157877678025181e-17, -1.333171662854621e-16, 2.0972767875968562e-17,
        6.637638134358324e-15, -4.054566272975207e-14, -8.151934197605472e-14,
        2.6335093153082323e-12, -1.2975133253453532e-11, -5.415412054294628e-11,
        1.0512122733215323e-9, -4.112633980346984e-9, -2.9070369957882005e-8, 4.2347877827932404e-7,
        -1.3654692000834679e-6, -1.3882523362786469e-5, 0.00018673420803405714,
        -0.000740702534166267, -0.006033670871430149, 0.24015818242558962, 1.6536545626831027,
    ] },
    Piece { end: 16.0, center: 3.25, coefficients: &[
        2.2137376921775787e-9, 9.075656193888539e-8, -2.7517406297064545e-7, 1.8239629214389228e-8,
        1.5027403968909828e-6, -4.013867526981546e-6, 2.9234449089955446e-6, 1.2475304481671779e-5,
        -4.7318229009055734e-5, 6.828485145957318e-5, 2.4031110387097894e-5, -0.0003550375203628475,
        0.0009532893797373805, -0.0016882755560235047, 0.002491442096107851, -0.003751208507569241,
        0.005370914553590064, 1.0052589676941592, 3.0838856104922208,
    ] },
    Piece { end: f64::INFINITY, center: 5.0, coefficients: &[
        -2.7109920616438573e-11, -2.555641816996525e-10, 1.5076572693500548e-9,
        -3.789465440126737e-9, 7.61570120807834e-9, -1.496002662714924e-8, 2.914795345090108e-8,
        -6.771199775845234e-8, 2.2900482228026655e-7, -9.9298272942317e-7, 4.526062597223154e-6,
        -1.968177810553167e-5, 7.599527703001776e-5, -0.00021503011930044477,
        -0.00013871931833623122, 1.0103004648645344, 4.849906401408584,
    ] },
];
