//! Functions of one or two `f32`s, in forms that vectorise. Each is within a few roundings.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

/// `ln 2` in two parts, of which the first has so few bits that its multiples are exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];

/// The larger, or a NaN.
#[inline(always)]
pub fn larger(x: f32, y: f32) -> f32 {
    if (y > x) | y.is_nan() { y } else { x }
}

#[inline(always)]
pub fn smaller(x: f32, y: f32) -> f32 {
    if (y < x) | y.is_nan() { y } else { x }
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) as u32) << 23)
}

/// `exp(x)` as `2^exponent * (1 + excess)`.
#[inline(always)]
fn in_octaves(x: f32) -> (i32, f32) {
    // Added to this, a number is rounded to a whole one, which the lowest bits then hold.
    const SHIFT: f32 = 12_582_912.0;
    let shifted = x.mul_add(LOG2_E, SHIFT);
    let halvings = SHIFT - shifted;
    let rest = halvings.mul_add(LN_2[1], halvings.mul_add(LN_2[0], x));
    let mut series = 1.0f32 / 5040.0;
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0] {
        series = series.mul_add(rest, 1.0 / factorial);
    }
    (
        shifted.to_bits().wrapping_sub(SHIFT.to_bits()) as i32,
        series.mul_add(rest * rest, rest),
    )
}

/// For `x` below 88.
#[inline(always)]
pub fn bounded_exp(x: f32) -> f32 {
    let (exponent, excess) = in_octaves(x);
    if x < -87.3 {
        0.0
    } else {
        excess.mul_add(power_of_two(exponent), power_of_two(exponent))
    }
}

#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let (exponent, excess) = in_octaves(x);
    let scaled = f32::from_bits(
        (excess + 1.0)
            .to_bits()
            .wrapping_add((exponent as u32) << 23),
    );
    // Between these bounds the result is a normal number.
    let result = if x <= 88.722_83 {
        scaled
    } else {
        x * f32::INFINITY
    };
    if x < -87.336_54 { 0.0 } else { result }
}

#[inline(always)]
pub fn logistic(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let (exponent, excess) = in_octaves(if x.abs() > 10.0 { 20.0 } else { 2.0 * x.abs() });
    let less_one = excess.mul_add(power_of_two(exponent), power_of_two(exponent) - 1.0);
    (less_one / (less_one + 2.0)).copysign(x)
}

/// A subnormal number counts as 0, as it does in XLA.
#[inline(always)]
pub fn log(x: f32) -> f32 {
    let exponent = (x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32) >> 23;
    let excess = f32::from_bits(x.to_bits().wrapping_sub((exponent as u32) << 23)) - 1.0;
    // `ln(1 + excess) = 2 atanh(ratio)`, and `2 ratio = excess - ratio * excess`.
    let ratio = excess / (excess + 2.0);
    let square = ratio * ratio;
    let mut series = 2.0f32 / 9.0;
    for odd in [7.0, 5.0, 3.0] {
        series = series.mul_add(square, 2.0 / odd);
    }
    let near = ratio.mul_add(series.mul_add(square, -excess), excess);
    let result = (exponent as f32).mul_add(LN_2[0], (exponent as f32).mul_add(LN_2[1], near));
    let usual = if x < f32::INFINITY { result } else { x };
    let unusual = if x > -f32::MIN_POSITIVE {
        f32::NEG_INFINITY
    } else {
        f32::NAN
    };
    if x < f32::MIN_POSITIVE {
        unusual
    } else {
        usual
    }
}

/// The nearest `bf16`, or of two the even one.
#[inline(always)]
pub fn to_bf16(x: f32) -> f32 {
    let rounded = x.to_bits().wrapping_add(0x7fff + (x.to_bits() >> 16 & 1));
    f32::from_bits(
        if x.is_nan() {
            x.to_bits() | 0x40_0000
        } else {
            rounded
        } & 0xffff_0000,
    )
}

#[test]
fn each_is_within_three_roundings_of_f64_everywhere() {
    type Pair = (fn(f32) -> f32, fn(f64) -> f64);
    let pairs: [Pair; 4] = [
        (exp, f64::exp),
        (log, f64::ln),
        (tanh, f64::tanh),
        (logistic, |x| 1.0 / (1.0 + (-x).exp())),
    ];
    let edges = [
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::MAX,
        -0.0,
        1.0,
        88.72,
        88.73,
    ];
    let all = (0..u32::MAX).step_by(4099).map(f32::from_bits).chain(edges);
    for x in all.filter(|x| !x.is_subnormal()) {
        for (index, (ours, exact)) in pairs.into_iter().enumerate() {
            let actual = ours(x);
            let expected = exact(x.into()) as f32;
            let room = (3.0 * f32::EPSILON * expected.abs()).max(f32::MIN_POSITIVE);
            let is_close = expected.is_finite() && (actual - expected).abs() <= room;
            let is_same = actual == expected || actual.is_nan() && expected.is_nan();
            assert!(
                is_close || is_same,
                "function {index} of {x:e} is {actual:e}, not {expected:e}"
            );
        }
    }
}
