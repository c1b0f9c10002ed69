//! Powers. Whole exponents are multiplied out, which is exact, fast, and smooth at 0.

use super::binary::{align, binary, binary_in};
use super::promote::{as_floats, cast, common, convert, kind, numeric};
use super::{op, refuse};
use crate::{Result, Tensor};
use traxel_ir::{BinaryOp, Scalar};

/// `x^n` by repeated squaring.
fn multiplied(x: &Tensor, n: u128) -> Tensor {
    match n {
        0 => x.ones_like(),
        1 => x.clone(),
        _ if n % 2 == 1 => x * multiplied(&x.square(), n / 2),
        _ => multiplied(&x.square(), n / 2),
    }
}

fn to_constant(x: &Tensor, n: i128) -> Result<Tensor> {
    match (x.dtype().is_inexact(), n < 0) {
        // Inverting first keeps the derivative at 0 infinite, where the other order gives NaN.
        (true, true) => as_floats(x, |x| Ok(multiplied(&x.reciprocal(), n.unsigned_abs()))),
        (true, false) if n > 2 => as_floats(x, |x| Ok(multiplied(x, n.unsigned_abs()))),
        (false, true) => refuse(
            format!("cannot raise integers to the negative power {n}"),
            "`cast` them to floats, or write the exponent as a float",
        ),
        _ => Ok(multiplied(x, n.unsigned_abs())),
    }
}

/// Repeated squaring over every bit of the exponents. A negative power is truncated.
fn of_integers(x: &Tensor, n: &Tensor) -> Tensor {
    let mut power = x.ones_like();
    let mut square = x.clone();
    for bit in 0..8 * n.dtype().size() {
        power = ((n >> bit) & 1).select(&power * &square, &power);
        square = square.square();
    }
    (n.less(0) & x.abs().not_equal(1)).select(0, power)
}

fn pow(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let both = numeric(common(&[x, y]));
    if y.dtype().is_inexact() {
        return binary(BinaryOp::Pow, x, y);
    }
    if let Some(Scalar::Int(n)) = y.exact() {
        return to_constant(
            &convert(x, if y.is_weak() { numeric(kind(x)) } else { both })?,
            n,
        );
    }
    if !both.0.is_inexact() {
        let [x, y] = align(x, y, both)?;
        return Ok(of_integers(&x, &y));
    }
    // 16 bits would round an odd exponent to an even one. `x^0` has derivative 0 even at 0.
    let wide = (both.0.widened(), false);
    let [x, y] = align(&cast(x, both.0)?, y, wide)?;
    convert(
        &binary_in(wide, BinaryOp::Pow, &y.equal(0).select(1, x), &y)?,
        both,
    )
}

impl Tensor {
    /// Each element to the power of `exponent`. A Rust integer is multiplied out.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// let x = Tensor::from(vec![4f32, 9.0]);
    /// assert_eq!(x.pow(2).to_vec::<f32>()?, [16.0, 81.0]);
    /// assert_eq!(x.pow(0.5).round().to_vec::<f32>()?, [2.0, 3.0]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn pow(&self, exponent: impl Into<Tensor>) -> Tensor {
        let exponent = exponent.into();
        op("pow", &[self, &exponent], || pow(self, &exponent))
    }
}
