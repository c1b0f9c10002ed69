//! Functions of one or two `f32`s, in forms that vectorise. Each is within a few roundings.

use std::f32::consts::LOG2_E;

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

/// From `exp(-2|x|) - 1`, which keeps its digits near 0.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let (exponent, excess) = in_octaves(-2.0 * smaller(20.0, x.abs()));
    let power = power_of_two(exponent);
    let less_one = excess.mul_add(power, power - 1.0);
    (less_one / (less_one + 2.0)).copysign(x)
}

#[test]
fn tanh_is_within_four_roundings_of_f64() {
    let edges = [f32::INFINITY, f32::NEG_INFINITY];
    for x in (0..u32::MAX).step_by(4099).map(f32::from_bits).chain(edges) {
        let expected = f64::from(x).tanh() as f32;
        let room = (4.0 * f32::EPSILON * expected.abs()).max(f32::MIN_POSITIVE);
        let is_close = (tanh(x) - expected).abs() <= room;
        assert!(is_close || x.is_nan() && tanh(x).is_nan(), "at {x:e}");
    }
}

#[test]
fn exp_is_within_three_roundings_of_f64() {
    for x in (0..u32::MAX).step_by(4099).map(f32::from_bits) {
        let expected = f64::from(x).exp() as f32;
        let room = (3.0 * f32::EPSILON * expected).max(2.0 * f32::MIN_POSITIVE);
        let is_close = (bounded_exp(x) - expected).abs() <= room;
        assert!(is_close || x >= 88.0 || x.is_nan(), "at {x:e}");
    }
}
