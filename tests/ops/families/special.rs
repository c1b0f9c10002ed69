//! Special functions, and the logarithms of densities. Those in `f32` are compared with JAX in
//! `f64`.

use crate::case::{Op, op};
use traxel::{DType, Tensor as T, nn, stats};

pub fn ops() -> Vec<Op> {
    vec![
        op("lgamma", |[x]| x.lgamma()),
        op("digamma", |[x]| x.digamma()),
        op("erfc", |[x]| x.erfc()),
        op("erfinv", |[x]| x.erfinv()),
        op("ndtr", |[x]| x.ndtr()),
        op("log_ndtr", |[x]| x.log_ndtr()),
        op("ndtri", |[x]| x.ndtri()),
        op("i0e", |[x]| x.i0e()),
        op("i1e", |[x]| x.i1e()),
        op("xlogy", |[x, y]| x.xlogy(y)),
        op("xlog1py", |[x, y]| x.xlog1py(y)),
        op("betaln", |[a, b]| a.betaln(b)),
        op("gammainc", |[a, x]| a.gammainc(x)),
        op("gammaincc", |[a, x]| a.gammaincc(x)),
        op("betainc", |[x]| {
            T::from(2.5).betainc(T::from(vec![0.3f32, 1.0, 2.0, 7.5, 12.0]), x)
        }),
        op("stats::norm::logpdf", |[x, mean, scale]| {
            stats::norm::logpdf(x, mean, scale)
        }),
        op("stats::gamma::logpdf", |[x, a, scale]| {
            stats::gamma::logpdf(x, a, scale)
        }),
        op("stats::beta::logpdf", |[x, a, b]| {
            stats::beta::logpdf(x, a, b)
        }),
        op("stats::t::logpdf", |[x, freedom, centre, scale]| {
            stats::t::logpdf(x, freedom, centre, scale)
        }),
        op("stats::poisson::logpmf", |[k, rate]| {
            stats::poisson::logpmf(k, rate)
        }),
        op("stats::binom::logpmf", |[k, p]| {
            stats::binom::logpmf(k, 30, p)
        }),
        op("stats::dirichlet::logpdf", |[x, alpha]| {
            stats::dirichlet::logpdf(&nn::softmax(x, -1), alpha)
        }),
        op("stats::multivariate_normal::logpdf", |[x, mean, a]| {
            stats::multivariate_normal::logpdf(x, mean, &(a.matmul(&a.t()) + T::eye(4, DType::F32)))
        }),
        op("stats::gamma::logpdf/out of range", |[x]| {
            [
                stats::gamma::logpdf(x, 2, 1),
                stats::beta::logpdf(x, 2, 1),
                stats::poisson::logpmf(x, 2),
                stats::binom::logpmf(&x.floor(), 2, 0.5),
            ]
        }),
        op("lgamma/SciPy", |[x]| sized(x.lgamma())),
        op("digamma/SciPy", |[x]| sized(x.digamma())),
        op("erfc/SciPy", |[x]| sized(x.erfc())),
        op("erfinv/SciPy", |[x]| sized(x.erfinv())),
        op("log_ndtr/SciPy", |[x]| sized(x.log_ndtr())),
        op("ndtri/SciPy", |[x]| sized(x.ndtri())),
        op("i0e/SciPy", |[x]| sized(x.i0e())),
        op("i1e/SciPy", |[x]| sized(x.i1e())),
        op("xlogy/SciPy", |[x, y]| sized(x.xlogy(y))),
        op("betaln/SciPy", |[a, b]| sized(a.betaln(b))),
        op("gammainc/SciPy", |[a, x]| sized(a.gammainc(x))),
        op("gammaincc/SciPy", |[a, x]| sized(a.gammaincc(x))),
        op("betainc/SciPy", |[a, b, x]| sized(a.betainc(b, x))),
    ]
}

/// So that a tiny value must have all its digits too.
fn sized(y: T) -> [T; 2] {
    [y.sign(), y.abs().log()]
}
