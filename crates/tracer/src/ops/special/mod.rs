//! Special functions, as formulas. Each has a rule for its derivative, so that the cases of a
//! formula need not be smooth.

mod bessel;
mod gamma;
mod incomplete;
mod inverse_erf;
mod normal;
pub(crate) mod weights;

pub(crate) use incomplete::gamma_draw_slope;
pub(crate) use inverse_erf::erf_inv;
pub(crate) use normal::upper_quantile;

use super::binary::binary_methods;
use super::layout::{broadcast, common_shape};
use super::promote::{common, convert, inexact, require};
use super::unary::unary_methods;
use crate::transforms::with_rule;
use crate::{DType, Result, Tensor, trace};
use traxel_ir::Domain;

/// `f` of real operands in one float type of at least 32 bits, rounded to their own.
pub(crate) fn of_reals<const N: usize>(
    operands: [&Tensor; N],
    f: impl Fn([Tensor; N]) -> Tensor,
) -> Result<Tensor> {
    let kind = inexact(common(&operands));
    require(Domain::Float, kind.0)?;
    common_shape(operands.map(|x| &**x.shape()))?;
    let compute = |operands: [Tensor; N]| {
        let kind = inexact(common(&operands.each_ref()));
        // Rust numbers alone keep all their digits, since the result may yet meet an `f64`.
        let are_numbers = kind.1 && operands.iter().all(|x| x.rank() == 0);
        let dtype = if are_numbers {
            DType::F64
        } else {
            kind.0.widened()
        };
        let y = f(operands.map(|x| x.cast(dtype))).into_weak(kind.1);
        convert(&y, kind).unwrap_or_else(trace::fail)
    };
    let y = trace::in_both_widths(compute, operands.map(Tensor::clone), &trace::here());
    y.check().map(|()| y)
}

/// The operands with one shape.
fn aligned<const N: usize>(operands: [Tensor; N]) -> [Tensor; N] {
    let shape = common_shape(operands.each_ref().map(|x| &**x.shape()));
    operands.map(|x| {
        shape
            .clone()
            .and_then(|shape| broadcast(&x, &shape))
            .unwrap_or_else(trace::fail)
    })
}

/// `value(x)`, whose derivative is `slope(x, value(x))`.
fn with_slope(
    x: &Tensor,
    value: fn(&Tensor) -> Tensor,
    slope: fn(&Tensor, &Tensor) -> Tensor,
) -> Tensor {
    let rule = move |x: Tensor, tangent: Tensor| {
        let y = with_slope(&x, value, slope);
        (y.clone(), tangent * slope(&x, &y))
    };
    with_rule(|x| value(&x), rule)(x.clone())
}

fn is_double(x: &Tensor) -> bool {
    x.dtype() == DType::F64
}

/// Chebyshev's series in `(x - middle) / (x + middle)`, for a function from 0 to infinity. The
/// coefficients come from its values, to 40 digits, at 70 nodes.
struct Series {
    middle: f64,
    coefficients: &'static [f64],
}

impl Series {
    /// By Clenshaw's recurrence, without the terms that the type would lose.
    fn at(&self, x: &Tensor) -> Tensor {
        let least = if is_double(x) { 0.0 } else { 1e-8 };
        let last = self
            .coefficients
            .iter()
            .rposition(|it| it.abs() > least)
            .unwrap_or(0);
        let twice = 2 - 4.0 * self.middle / (x + self.middle);
        let step =
            |(next, after): (Tensor, Tensor), &term: &f64| (&twice * &next - after + term, next);
        let (next, after) = self.coefficients[1..=last]
            .iter()
            .rev()
            .fold((x.zeros_like(), x.zeros_like()), step);
        twice * 0.5 * next - after + self.coefficients[0]
    }
}

fn of_one(x: &Tensor, f: fn(&Tensor) -> Tensor) -> Result<Tensor> {
    of_reals([x], |[x]| f(&x))
}

/// `x * log(y)`, where `log` is infinite at `pole` and NaN below it.
fn times_log([x, y]: [Tensor; 2], pole: f64, log: fn(&Tensor) -> Tensor) -> Tensor {
    let is_ignored = x.equal(0) & (y.less_equal(pole) | y.is_infinite());
    x * log(&is_ignored.select(pole + 1.0, y))
}

unary_methods! {
    /// The logarithm of the gamma function's absolute value.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// // Γ(5) is 4!.
    /// assert!((Tensor::scalar(5f32).lgamma().item::<f32>()? - 24f32.ln()).abs() < 1e-5);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    lgamma(x) of_one(x, gamma::lgamma);
    /// The derivative of [`Tensor::lgamma`].
    digamma(x) of_one(x, gamma::digamma);
    /// `1 - erf(x)`, accurate far into its tail.
    erfc(x) of_one(x, normal::erfc);
    /// The inverse of [`Tensor::erf`].
    erfinv(x) of_one(x, |x| erf_inv(x) + x.abs().greater(1).select(f64::NAN, -0.0));
    /// The cumulative distribution function (CDF) of the standard normal distribution.
    ndtr(x) of_one(x, normal::ndtr);
    /// The logarithm of the standard normal CDF, accurate in both tails.
    log_ndtr(x) of_one(x, normal::log_ndtr);
    /// The inverse of the standard normal CDF: the quantile function.
    ndtri(x) of_one(x, normal::ndtri);
    /// `exp(-|x|)` times the modified Bessel function of order 0.
    i0e(x) of_one(x, bessel::i0e);
    /// `exp(-|x|)` times the modified Bessel function of order 1.
    i1e(x) of_one(x, bessel::i1e);
}

binary_methods! {
    /// `self * log(other)`, which is 0 where `self` is.
    xlogy(x, y) of_reals([x, y], |both| times_log(both, 0.0, Tensor::log));
    /// `self * log1p(other)`, which is 0 where `self` is.
    xlog1py(x, y) of_reals([x, y], |both| times_log(both, -1.0, Tensor::log1p));
    /// The logarithm of the beta function.
    betaln(a, b) of_reals([a, b], |[a, b]| gamma::betaln(&a, &b));
    /// The regularised lower incomplete gamma function of order `self`, at `other`.
    gammainc(a, x) of_reals([a, x], |both| incomplete::gamma::<false>(aligned(both)));
    /// `1 - gammainc`, accurate far into its tail.
    gammaincc(a, x) of_reals([a, x], |both| incomplete::gamma::<true>(aligned(both)));
}

impl Tensor {
    /// The regularised incomplete beta function of orders `self` and `b`, at `x`. An order over
    /// 1e10 gives NaN.
    #[track_caller]
    pub fn betainc(&self, b: impl Into<Tensor>, x: impl Into<Tensor>) -> Tensor {
        let operands = [self, &b.into(), &x.into()];
        super::op("betainc", &operands, || {
            of_reals(operands, |all| incomplete::beta(aligned(all)))
        })
    }
}
