//! Comparing results, with a message that says where they differ.

use crate::{DType, Literal, Scalar};

/// Panics unless types, integers, infinities and NaNs match, and each other float is within
/// `tolerance * (1 + |expected|)`.
#[track_caller]
pub fn assert_close(actual: &[Literal], expected: &[Literal], tolerance: f64) {
    if let Err(fault) = close(actual, expected, tolerance) {
        panic!("{fault}");
    }
}

/// Where the results differ by more than `tolerance`, as an error that [`assert_close`] would show.
pub fn close(actual: &[Literal], expected: &[Literal], tolerance: f64) -> Result<(), String> {
    compare(actual, expected, |_| tolerance)
}

/// [`assert_close`] with, for each element type, the rounding error that a random program may
/// gather.
#[track_caller]
pub fn assert_close_to_rounding(actual: &[Literal], expected: &[Literal]) {
    if let Err(fault) = close_to_rounding(actual, expected) {
        panic!("{fault}");
    }
}

/// Where the results differ by more than a random program's rounding errors, as an error.
pub fn close_to_rounding(actual: &[Literal], expected: &[Literal]) -> Result<(), String> {
    compare(actual, expected, |dtype| match dtype {
        DType::Bf16 => 6e-2,
        DType::F16 => 8e-3,
        DType::F32 => 2e-5,
        _ => 1e-12,
    })
}

fn compare(
    actual: &[Literal],
    expected: &[Literal],
    tolerance: impl Fn(DType) -> f64,
) -> Result<(), String> {
    assert_eq!(
        actual.len(),
        expected.len(),
        "the numbers of results differ"
    );
    for (number, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert_eq!(
            actual.ty(),
            expected.ty(),
            "the types of result {number} differ"
        );
        let tolerance = tolerance(actual.ty().dtype);
        if let Some(at) = first_difference(actual, expected, tolerance) {
            let [shown, wanted] = [actual, expected].map(|x| format!("{x:?}"));
            return Err(format!(
                "element {at} of result {number} is {}, not {} (tolerance {tolerance:e})\n  \
                 actual:   {shown:.400}\n  expected: {wanted:.400}",
                actual.show(at),
                expected.show(at),
            ));
        }
    }
    Ok(())
}

fn first_difference(actual: &Literal, expected: &Literal, tolerance: f64) -> Option<usize> {
    let close = |pair| match pair {
        (Scalar::Float(x), Scalar::Float(y)) if y.is_nan() => x.is_nan(),
        (Scalar::Float(x), Scalar::Float(y)) if y.is_finite() => {
            (x - y).abs() <= tolerance * (1.0 + y.abs())
        }
        (x, y) => x == y,
    };
    actual
        .scalars()
        .zip(expected.scalars())
        .position(|pair| !close(pair))
}
